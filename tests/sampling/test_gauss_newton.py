"""Climbs to the peaks of many densities."""

import numpy as np
import pytest
from scipy import optimize

from uqpop.sampling.gauss_newton import Surface, climb


@pytest.mark.parametrize("bend", [0.45, 0.49, 0.5, 0.6])
def test_a_climb_whose_steps_overshoot_twofold_does_not_zigzag(bend):
    """A misfit that stays large doubles the curvature that its slopes show."""
    calls = []

    def misses(x):
        return np.concatenate([10 * x - 0.5, 10 * (1 + bend * x**2)], axis=-1)

    def evaluate(points, _):
        calls.append(len(points))
        return -(misses(points) ** 2).sum(axis=-1) / 2, misses(points)

    none = np.zeros(0, int)
    peaks = climb(Surface(evaluate, none, none, 1e-6, np.ones(1)), np.array([[[0.4]]]))
    best = optimize.minimize(lambda x: (misses(x) ** 2).sum(), [0.0], tol=1e-10).x[0]
    assert peaks.points[0, 0, 0] == pytest.approx(best, abs=0.005)
    assert len(calls) <= 12
