"""The parts from which a ratio is built."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from uqpop.population.inversion.check import misplaced_mass
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.kde import binned_kde
from uqpop.population.inversion.matching import match
from uqpop.sampling.target import WeightedSample


@pytest.mark.parametrize(("width", "tolerance"), [(1, 2e-4), (2, 1e-3), (3, 0.03)])
def test_the_binned_estimate_is_scipys(width, tolerance):
    rng = np.random.default_rng(0)
    points = rng.gamma(4, size=(2000, width)) @ rng.normal(size=(width, width))
    found = np.exp(binned_kde(points).log_density(points[:200]))
    np.testing.assert_allclose(
        found,
        stats.gaussian_kde(points.T)(points[:200].T),
        rtol=tolerance,
        atol=tolerance * found.max(),
    )


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.floats(-1, 1), st.floats(0.3, 1), st.integers(0, 100))
def test_matching_finds_the_ratio_of_two_normal_densities(mean, sd, seed):
    values = np.sort(np.random.default_rng(seed).normal(size=50_000))
    cumulative = np.r_[0, stats.norm.cdf((values[1:] + values[:-1]) / 2, mean, sd), 1]
    curve = match(values, np.full(len(values), -np.log(len(values))), cumulative)
    points = mean + sd * np.linspace(-1, 1, 9)
    truth = stats.norm.logpdf(points, mean, sd) - stats.norm.logpdf(points)
    np.testing.assert_allclose(curve.log_density(points[:, None]), truth, atol=0.15)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(-3, 3), st.floats(0.1, 1.5))
def test_flattening_can_be_undone_and_its_slope_is_its_jacobian(bend, skew):
    a, b = np.random.default_rng(0).normal(size=(2, 20_000))
    outputs = np.c_[np.exp(skew * a), bend * a * a + b]
    flattening, points = (
        Flattening.of_samples(outputs),
        outputs[(np.abs(a) < 2) & (np.abs(b) < 2)][:200],
    )
    _, flat, log_slope = flattening.forward(points)
    np.testing.assert_allclose(flattening.backward(flat), points, atol=1e-6)
    slopes = [(flattening.forward(points + 1e-6 * step)[1] - flat) / 1e-6 for step in np.eye(2)]
    assert np.median(np.abs(np.linalg.slogdet(np.stack(slopes, axis=2))[1] - log_slope)) < 0.02


def test_the_check_sees_a_wrong_dependence_that_marginals_and_moments_miss():
    rng = np.random.default_rng(1)
    reference, same = rng.normal(size=(2, 20_000, 2))
    crossed = same[:, :1] * np.c_[np.ones(20_000), rng.choice([-1, 1], 20_000)]
    weighted = WeightedSample.of_initial(same)
    assert misplaced_mass(same, weighted, reference, 20_000) < 0.025
    assert misplaced_mass(crossed, weighted, reference, 20_000) > 0.4
