"""Mixtures of normal distributions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, sobol_normal
from uqpop.sampling.weights import LEAST_LOG_WEIGHT
from uqpop.storable import storable

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))
# Densities are computed this many numbers at a time, which keeps the work in the cache.
BATCH = 2**17


def log_standard_normal(scores: FloatArray) -> FloatArray:
    """The standard normal log density at `scores` of shape (points, dimension)."""
    return -0.5 * np.einsum("ij,ij->i", scores, scores) - scores.shape[1] * LOG_ROOT_2PI


def shares(log_parts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each part's share of its column, and each column's log total, for shape (parts, points)."""
    peak = log_parts.max(axis=0)
    parts = np.exp(np.maximum(log_parts - peak, LEAST_LOG_WEIGHT))
    total = parts.sum(axis=0)
    return parts / total, peak + np.log(total)


@storable
@dataclass(frozen=True)
class Mixture:
    """A normal mixture. Points have shape (points, dimension)."""

    weights: FloatArray  # (components,)
    means: FloatArray  # (components, dimension)
    covariances: FloatArray  # (components, dimension, dimension)

    @cached_property
    def factors(self) -> FloatArray:
        """The Cholesky factor of each covariance."""
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def _whiteners(self) -> FloatArray:
        # Rows are scaled first, since the coordinates may have very different units.
        scales = np.linalg.norm(self.factors, axis=2, keepdims=True)
        return np.linalg.inv(self.factors / scales) / scales.mT

    @cached_property
    def log_peaks(self) -> FloatArray:
        """The log of each component's weight times its density at its mean."""
        diagonals = np.diagonal(self.factors, axis1=1, axis2=2)
        return np.log(self.weights) - (np.log(diagonals) + LOG_ROOT_2PI).sum(axis=1)

    def log_parts(self, points: FloatArray) -> FloatArray:
        """The log of weight times density for each component, shape (components, points)."""
        white = self._whiteners @ (np.ascontiguousarray(points.T) - self.means[:, :, None])
        return self.log_peaks[:, None] - 0.5 * np.einsum("kdn,kdn->kn", white, white)

    def log_density(self, points: FloatArray) -> FloatArray:
        """The log density, shape (points,)."""
        step = max(256, BATCH // self.means.size)
        starts = range(0, max(len(points), 1), step)
        return np.concatenate([shares(self.log_parts(points[i : i + step]))[1] for i in starts])

    def colour(self, components: IntArray, scores: FloatArray) -> FloatArray:
        """Standard normal `scores` as deviations from the mean of each one's component."""
        deviations = np.empty(scores.shape)
        for component, factor in enumerate(self.factors):
            rows = np.flatnonzero(components == component)
            deviations[rows] = scores.take(rows, axis=0) @ factor.T
        return deviations

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        """`count` quasi-random points."""
        scores = sobol_normal(count, self.means.shape[1] + 1, rng)
        components = np.searchsorted(np.cumsum(self.weights)[:-1], special.ndtr(scores[:, 0]))
        return self.means.take(components, axis=0) + self.colour(components, scores[:, 1:].copy())

    def marginal(self, kept: BoolArray | IntArray) -> "Mixture":
        """The mixture of these coordinates alone."""
        return Mixture(self.weights, self.means[:, kept], self.covariances[:, kept][:, :, kept])

    def blurred(self, covariance: FloatArray) -> "Mixture":
        """The mixture after independent normal noise with this covariance is added."""
        return Mixture(self.weights, self.means, self.covariances + covariance)

    def with_tails(self, share: float, widening: float) -> "Mixture":
        """The mixture with `share` of its mass moved to copies `widening` times as wide."""
        return self.beside(Mixture(self.weights, self.means, widening**2 * self.covariances), share)

    def beside(self, other: "Mixture", share: float) -> "Mixture":
        """The mixture with `share` of its mass moved to `other`."""
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.covariances, other.covariances]),
        )
