import pickle

import numpy as np
import pytest
from scipy.interpolate import PPoly

from uqpop.distributions.piecewise import Piecewise
from uqpop.population.inversion.marginal import Curve

SPACINGS = {
    "even": lambda z: np.linspace(-1, 1, len(z)),
    "crowded": lambda z: np.exp(8 * z),
    "far from zero": lambda z: 1e9 + 1e-2 * z,
}


def knots_and_points(spacing, count):
    """The points include every knot and both its neighbours."""
    rng = np.random.default_rng(0)
    knots = np.unique(SPACINGS[spacing](rng.normal(size=count)))
    between = np.interp(rng.uniform(0, count, 2000), np.arange(len(knots)), knots)
    return knots, np.r_[between, knots, np.nextafter(knots, -np.inf), np.nextafter(knots, np.inf)]


@pytest.mark.parametrize("count", [2, 500])
@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_guide_table_gives_scipys_values(spacing, count):
    knots, points = knots_and_points(spacing, count)
    points = np.r_[points.clip(knots[0], knots[-1]), np.nan]
    coefficients = np.random.default_rng(1).uniform(size=(4, len(knots) - 1))
    found = pickle.loads(pickle.dumps(Piecewise(coefficients, knots))).within(points)
    np.testing.assert_allclose(found, PPoly(coefficients, knots)(points), rtol=1e-15)


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 500])
@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_curve_is_numpys_interpolation(spacing, count, closed):
    knots, points = knots_and_points(spacing, count)
    points, values = np.r_[points, -np.inf, np.inf], np.cos(np.arange(len(knots)))
    beyond = -np.inf if closed else None
    found = Curve(knots, values, closed).log_density(points[:, None])
    np.testing.assert_allclose(found, np.interp(points, knots, values, beyond, beyond), atol=1e-14)
