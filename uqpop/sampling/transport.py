"""A triangular transport map from a standard normal to the posterior (Marzouk and others, 2016).

Coordinate k is shift + scale × sinh((asinh xₖ + skew) × tail), where the shift and the log scale
are polynomials in the earlier coordinates. So the map is monotone whatever its coefficients.
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.sampling.adaptation import Slope
from uqpop.sampling.approximation import Approximation
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.variational import Pullback, best_member

# A shift has the highest degree, up to the first of these, that needs no more terms than the other.
MOST_DEGREE, MOST_TERMS = 4, 40
# The scale sees the earlier coordinates through tanh(x / this), so it cannot explode in a tail.
SATURATION = 2.0


def _hermite_terms(points: FloatArray, degree: int) -> FloatArray:
    """Every orthonormal Hermite product up to this total degree, shape (points, terms)."""
    orders = np.arange(degree + 1)
    table = np.polynomial.hermite_e.hermevander(points, degree) / np.sqrt(special.factorial(orders))
    terms = []
    for order in range(degree + 1):
        for factors in combinations_with_replacement(range(points.shape[1]), order):
            axes, powers = np.unique(np.array(factors, np.intp), return_counts=True)
            terms.append(table[:, axes, powers].prod(axis=1))
    return np.array(terms).T


def _basis(earlier: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The terms of one coordinate's shift, and of its log scale."""
    count, soft = earlier.shape[1], np.tanh(earlier / SATURATION)
    fitting = (d for d in range(MOST_DEGREE, 1, -1) if comb(count + d, d) <= MOST_TERMS)
    if degree := next(fitting, 0):
        shift = _hermite_terms(earlier, degree)
    else:
        shift = np.column_stack([np.ones(len(earlier)), earlier, (earlier**2 - 1) / np.sqrt(2)])
    return shift, np.column_stack([np.ones(len(earlier)), soft, soft**2])


class Triangular:
    """The family of such maps."""

    def __init__(self, dimension: int) -> None:
        bases = (_basis(np.zeros((1, k))) for k in range(dimension))
        self.ends = np.cumsum([[shift.size, scale.size, 2] for shift, scale in bases])
        self.size = int(self.ends[-1])

    def push(
        self, coefficients: FloatArray, points: FloatArray
    ) -> tuple[FloatArray, FloatArray, Pullback]:
        parts = np.split(coefficients, self.ends[:-1])
        images, log_jacobian = np.empty(points.shape), np.zeros(len(points))
        for k in range(points.shape[1]):
            shift_terms, scale_terms = _basis(points[:, :k])
            shift, scale, (skew, log_tail) = parts[3 * k : 3 * k + 3]
            log_scale = scale_terms @ scale
            angle = (np.arcsinh(points[:, k]) + skew) * np.exp(log_tail)
            images[:, k] = shift_terms @ shift + np.exp(log_scale) * np.sinh(angle)
            log_jacobian += (
                log_scale + log_tail + np.log(np.cosh(angle) / np.hypot(1, points[:, k]))
            )
        return images, log_jacobian, lambda gradient: self._pullback(parts, points, gradient)

    @staticmethod
    def _pullback(parts: list[FloatArray], points: FloatArray, gradient: FloatArray) -> FloatArray:
        result = []
        for k, pull in enumerate(gradient.T):
            shift_terms, scale_terms = _basis(points[:, :k])
            _, scale, (skew, log_tail) = parts[3 * k : 3 * k + 3]
            angle = (np.arcsinh(points[:, k]) + skew) * np.exp(log_tail)
            scaled = pull * np.exp(scale_terms @ scale)
            by_angle = scaled * np.cosh(angle) + np.tanh(angle)
            result += [pull @ shift_terms, (scaled * np.sinh(angle) + 1) @ scale_terms]
            result.append([by_angle.sum() * np.exp(log_tail), (by_angle * angle + 1).sum()])
        return np.concatenate(result) / len(points)


def transport(
    target: Target, slope: Slope, guide: WeightedSample, rng: np.random.Generator
) -> tuple[WeightedSample, Approximation]:
    """The best such map, which can follow a skewed or curved posterior."""
    names = "transport", "Transport map"
    return best_member(Triangular(len(target.uniform)), names, target, slope, guide, rng)
