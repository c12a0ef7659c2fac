import numpy as np
import pytest
from scipy import stats

from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture

TWO = Mixture(
    np.array([0.3, 0.7]),
    np.array([[-2.0, 1.0], [2.0, 0.0]]),
    np.array([[[0.5, 0.3], [0.3, 1.0]], [[0.2, -0.1], [-0.1, 0.4]]]),
)


def test_the_density_is_the_weighted_sum_of_scipys():
    points = np.random.default_rng(0).normal(0, 2, (50, 2))
    parts = zip(TWO.weights, TWO.means, TWO.covariances, strict=True)
    truth = sum(weight * stats.multivariate_normal(*law).pdf(points) for weight, *law in parts)
    np.testing.assert_allclose(TWO.log_density(points), np.log(truth))


@pytest.mark.parametrize("empty", [0, 0.2])
def test_a_fit_recovers_the_mixture_that_was_drawn(empty):
    rng = np.random.default_rng(1)
    points = TWO.draw(8192, rng)
    points[rng.random(points.shape) < empty] = np.nan
    fitted = fit_mixture(points, 8, iterations=60)
    order = np.argsort(fitted.means[:, 0])
    np.testing.assert_allclose(fitted.weights[order], TWO.weights, atol=0.01)
    np.testing.assert_allclose(fitted.means[order], TWO.means, atol=0.03)
    np.testing.assert_allclose(fitted.covariances[order], TWO.covariances, atol=0.04)


def test_peaks_along_a_short_axis_are_found_among_many_long_ones():
    rng = np.random.default_rng(2)
    points = rng.normal(size=(3000, 12))
    points[:, 5] = rng.choice([-0.1, 0.1], 3000) + rng.normal(0, 0.01, 3000)
    assert sorted(fit_mixture(points, 8).means[:, 5]) == pytest.approx([-0.1, 0.1], abs=0.002)


def test_no_covariance_falls_below_the_floor():
    points = np.random.default_rng(3).normal(size=(4000, 2)) * [0.1, 2]
    fitted = fit_mixture(points, 1, floor=np.eye(2))
    np.testing.assert_allclose(fitted.covariances[0], np.diag([1, 4]), atol=0.2)
