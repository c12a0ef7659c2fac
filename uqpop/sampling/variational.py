"""Variational inference: the member of a family with the highest evidence lower bound.

The bound is a mean over one fixed set of draws, so L-BFGS maximises it with no step size to tune
(Giordano, Ingram and Broderick, 2024).
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
from scipy import optimize

from uqpop.arrays import FloatArray, sobol_normal
from uqpop.sampling.adaptation import Slope
from uqpop.sampling.approximation import Approximation, corrected, frame, mirrored
from uqpop.sampling.laplace import WALL
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.target import Target, WeightedSample

DRAWS, MOST_ITERATIONS = 1024, 300
# From the log density's gradient at each pushed point to the bound's, by the coefficients.
Pullback: TypeAlias = Callable[[FloatArray], FloatArray]


class Family(Protocol):
    """Maps of standard normal points. With all `size` coefficients at 0, the identity."""

    size: int

    def push(
        self, coefficients: FloatArray, points: FloatArray
    ) -> tuple[FloatArray, FloatArray, Pullback]:
        """The points' images, the log Jacobian at each, and the way to the bound's gradient."""


class Gaussians:
    """A shift and a lower triangular matrix, whose diagonal is held as logs."""

    def __init__(self, dimension: int) -> None:
        self.dimension, self.below = dimension, np.tril_indices(dimension, -1)
        self.size = 2 * dimension + len(self.below[0])

    def push(
        self, coefficients: FloatArray, points: FloatArray
    ) -> tuple[FloatArray, FloatArray, Pullback]:
        shift, log_diagonal, below = np.split(coefficients, [self.dimension, 2 * self.dimension])
        matrix = np.diag(np.exp(log_diagonal))
        matrix[self.below] = below

        def pullback(gradient: FloatArray) -> FloatArray:
            outer = gradient.T @ points / len(points)
            return np.r_[gradient.mean(axis=0), np.diag(outer * matrix) + 1, outer[self.below]]

        return shift + points @ matrix.T, np.full(len(points), log_diagonal.sum()), pullback


def best_member(
    family: Family,
    names: tuple[str, str],
    target: Target,
    slope: Slope,
    guide: WeightedSample,
    rng: np.random.Generator,
) -> tuple[WeightedSample, Approximation]:
    """The family's best approximation, corrected. The search starts at the guide's moments."""
    examples, centre, factor = frame(guide, rng)
    points = mirrored(sobol_normal(max(DRAWS // 2, 4 * len(centre)), len(centre), rng))
    typical, log_volume = np.median(target.log_density(examples)), np.log(np.diag(factor)).sum()

    def cost(coefficients: FloatArray) -> tuple[float, FloatArray]:
        images, log_jacobian, pullback = family.push(coefficients, points)
        level, gradient = slope(centre + images @ factor.T)
        # Where the density is zero the bound is −∞, which gives a search nothing to follow.
        level = np.where(np.isfinite(level), level - typical, -WALL)
        return -float((level + log_jacobian).mean()), -pullback(gradient @ factor)

    options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-6}
    with np.errstate(over="ignore", invalid="ignore"):
        found = optimize.minimize(
            cost, np.zeros(family.size), jac=True, method="L-BFGS-B", options=options
        )

    def push(points: FloatArray) -> tuple[FloatArray, FloatArray]:
        images, log_jacobian, _ = family.push(found.x, points)
        return centre + images @ factor.T, log_jacobian + log_volume

    bound = float(typical + log_volume - found.fun - log_standard_normal(points).mean())
    return corrected(target, guide, push, names, bound, rng)


def variational(
    target: Target, slope: Slope, guide: WeightedSample, rng: np.random.Generator
) -> tuple[WeightedSample, Approximation]:
    """The best normal distribution of the scores, with a full covariance."""
    names = "variational", "Variational normal"
    return best_member(Gaussians(len(target.uniform)), names, target, slope, guide, rng)
