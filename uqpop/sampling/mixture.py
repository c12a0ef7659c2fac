"""Mixtures of normal distributions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, seeded_sobol, sobol_normal
from uqpop.sampling.weights import LEAST_LOG_WEIGHT, pieces

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))
# A point counts for no more numbers than this in a cached run, since short runs would not pay.
WIDEST = 2**11


def log_standard_normal(scores: FloatArray) -> FloatArray:
    """The standard normal log density at `scores` of shape (..., dimension)."""
    return -0.5 * np.einsum("...j,...j->...", scores, scores) - scores.shape[-1] * LOG_ROOT_2PI


def shares(log_parts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each part's share of its column, and each column's log total, for (..., parts, points)."""
    peak = log_parts.max(axis=-2, keepdims=True)
    parts = log_parts - peak
    np.exp(parts.clip(LEAST_LOG_WEIGHT, 0, out=parts), out=parts)
    total = parts.sum(axis=-2, keepdims=True)
    return np.divide(parts, total, out=parts), (peak + np.log(total))[..., 0, :]


@dataclass(frozen=True)
class Mixture:
    """A normal mixture. Points have shape (points, dimension).

    With one more axis in front, it is a mixture for each of many individuals.
    """

    weights: FloatArray  # (components,)
    means: FloatArray  # (components, dimension)
    covariances: FloatArray  # (components, dimension, dimension)

    @cached_property
    def factors(self) -> FloatArray:
        """The Cholesky factor of each covariance."""
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def whiteners(self) -> FloatArray:
        """The inverse of each factor."""
        # Rows are scaled first, since the coordinates may have very different units.
        scales = np.linalg.norm(self.factors, axis=-1, keepdims=True)
        return np.linalg.inv(self.factors / scales) / scales.mT

    @property
    def precisions(self) -> FloatArray:
        """The inverse of each covariance."""
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def log_peaks(self) -> FloatArray:
        """The log of each component's weight times its density at its mean."""
        diagonals = np.diagonal(self.factors, axis1=-2, axis2=-1)
        return np.log(self.weights.clip(1e-300)) - (np.log(diagonals) + LOG_ROOT_2PI).sum(axis=-1)

    @cached_property
    def moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and covariance of the whole."""
        mean = (self.weights[..., None] * self.means).sum(axis=-2)
        gaps = (self.means - mean[..., None, :])[..., None]
        spreads = self.covariances + gaps * gaps.mT
        return mean, (self.weights[..., None, None] * spreads).sum(axis=-3)

    @classmethod
    def standard(cls, dimension: int) -> "Mixture":
        """The standard normal."""
        return cls(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])

    def __getitem__(self, individuals: Any) -> "Mixture":
        """These individuals' mixtures, with whatever has been factorised."""
        part = Mixture(*(own[individuals] for own in (self.weights, self.means, self.covariances)))
        known = vars(self).keys() & {"factors", "whiteners", "log_peaks"}
        vars(part).update({name: vars(self)[name][individuals] for name in known})
        return part

    def distances(self, points: FloatArray) -> FloatArray:
        """The squared Mahalanobis distance from each component, shape (components, points)."""
        *each, count, size = self.means.shape
        whiteners = np.broadcast_to(self.whiteners, (*each, count, size, size))
        white = whiteners.reshape(*each, count * size, size) @ points.mT
        white = white.reshape(*white.shape[:-2], count, size, points.shape[-2])
        white -= whiteners @ self.means[..., None]
        return np.einsum("...dn,...dn->...n", white, white)

    def distance_terms(self, origin: FloatArray) -> FloatArray:
        """The same as coefficients of `monomials(points - origin, 2)`, (components, terms)."""
        precisions, means = self.precisions, self.means - origin
        pulls, (row, column) = np.vecdot(precisions, means[:, None]), np.triu_indices(len(origin))
        squares = precisions[:, row, column] * (2 - (row == column))
        return np.column_stack([np.vecdot(pulls, means), -2 * pulls, squares])

    def log_parts(self, points: FloatArray) -> FloatArray:
        """The log of weight times density for each component, shape (components, points)."""
        return self.log_peaks[..., None] - 0.5 * self.distances(points)

    def log_density(self, points: FloatArray) -> FloatArray:
        """The log density, shape (points,)."""
        if points.ndim > self.means.ndim == 2:  # one large product is quicker than many small ones
            return self.log_density(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
        if self.weights.shape[-1] == 1:
            return self.log_parts(points)[..., 0, :]
        runs = pieces(points.shape[-2] or 1, min(self.means.size, WIDEST))
        return np.concatenate([shares(self.log_parts(points[..., r, :]))[1] for r in runs], -1)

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

    def draw_each(self, count: int, seed: int = 0) -> FloatArray:
        """`count` quasi-random points for each individual, (individuals, count, dimension)."""
        scores = seeded_sobol(count, self.means.shape[-1] + 1, seed)
        return self.placed(special.ndtr(scores[:, -1]), scores[:, :-1])

    def draw_apart(self, count: int, rng: np.random.Generator) -> FloatArray:
        """The same at random, and so independent from one individual to the next."""
        choice = rng.random((len(self.weights), count))
        return self.placed(choice, rng.standard_normal((*choice.shape, self.means.shape[-1])))

    def placed(self, choice: FloatArray, standard: FloatArray) -> FloatArray:
        """For each individual, `standard` points moved to the components that uniforms choose."""
        edges, (count, _, size) = np.cumsum(self.weights, axis=1), self.means.shape
        # Each coordinate lies together in memory, which makes NumPy's inner loops long.
        points = np.empty((size, count, standard.shape[-2])).swapaxes(0, 1)
        standard, means = standard.mT, self.means[..., None]
        np.add(np.matmul(self.factors[:, 0], standard, out=points), means[:, 0], out=points)
        edges[:, -1] = np.inf
        for component in range(1, edges.shape[1]):
            mine = (choice >= edges[:, component - 1, None]) & (choice < edges[:, component, None])
            some = np.flatnonzero(mine.any(axis=0))
            drawn = self.factors[:, component] @ standard[..., some] + means[:, component]
            points[..., some] = np.where(mine[:, None, some], drawn, points[..., some])
        return points.mT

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
            np.concatenate([(1 - share) * self.weights, share * other.weights], axis=-1),
            np.concatenate([self.means, other.means], axis=-2),
            np.concatenate([self.covariances, other.covariances], axis=-3),
        )
