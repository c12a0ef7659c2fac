"""A Gaussian process plus white noise, for thousands of settings of its size and length at once.

Factoring a covariance for each sample would take minutes. One eigendecomposition serves every size
and noise level at one length, and the log density is interpolated between lengths.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Law
from uqpop.errors import UqpopError, require_known
from uqpop.likelihood.noise.base import Places, Quantity
from uqpop.sampling.mixture import LOG_ROOT_2PI

# Lengths this far apart in their log give a log density to about 0.01, by cubic interpolation.
SPACING = 0.2
# An unknown length takes some tens of decompositions, and a known one takes one.
MOST_READINGS, MOST_WITH_UNKNOWN_LENGTH = 2000, 500
TINY = 1e-300


def exponential(distances: FloatArray) -> FloatArray:
    """The correlation of a first-order autoregression."""
    return np.exp(-distances)


def matern(distances: FloatArray) -> FloatArray:
    """Matérn's correlation of order 5/2, which is that of a smooth function."""
    r = np.sqrt(5) * distances.clip(max=1e3)
    return (1 + r + r * r / 3) * np.exp(-r)


def as_axis(along: Any) -> Any:
    """A user's `along`: None, the names of conditions, or coordinates (points, dimensions)."""
    names = (along,) if isinstance(along, str) else along
    if along is None:
        return None
    if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
        return tuple(names)
    try:
        coordinates = np.array(along, float)
    except (TypeError, ValueError):
        coordinates = np.array(np.nan)
    if coordinates.ndim not in (1, 2) or not (coordinates.size and np.isfinite(coordinates).all()):
        raise UqpopError(
            "along must name a condition, or give the finite coordinates of each point of the "
            f"curve, not {along!r:.80}."
        )
    return coordinates.reshape(len(coordinates), -1)


def separations(places: Places, along: Any, by_repeat: bool) -> FloatArray:
    """The distance between each pair of readings; infinite where they are unrelated.

    Along a condition, different output columns are unrelated. Along a curve, so are different
    repeats if `by_repeat`; but if there is neither, distance is then counted in repeats.
    """
    conditions, width = places.model.conditions.names, len(places.own)
    if along is None and by_repeat and width == 1 and not conditions:
        return np.abs(places.repeats[:, None] - places.repeats).astype(float)
    if along is None:
        if len(conditions) + (width > 1) > 1:
            raise UqpopError(
                f'The noise of "{places.name}" needs along=: the name of a condition, or the '
                "coordinates of the curve's points."
            )
        along = conditions or np.arange(width, dtype=float)[:, None]
    if isinstance(along, tuple):
        require_known(along, conditions, "condition")
        points, strands = places.settings[:, list(map(conditions.index, along))], places.positions
    elif len(along) != width:
        raise UqpopError(f'along has {len(along)} points, but "{places.name}" has {width}.')
    else:
        points, strands = along[places.positions], places.repeats * by_repeat
    return np.where(strands[:, None] == strands, cdist(points, points), np.inf)


def require_few(places: Places, length: Quantity) -> None:
    """Refuse more readings than a process can hold."""
    most = MOST_WITH_UNKNOWN_LENGTH if isinstance(length, Law) else MOST_READINGS
    if len(places.positions) > most:
        raise UqpopError(
            f'"{places.name}" has {len(places.positions):,} correlated readings; the limit is '
            f"{MOST_READINGS:,}, or {MOST_WITH_UNKNOWN_LENGTH} with an unknown length. Thin them."
        )


def by_length(length: Any, count: int, spacing: float) -> Iterator[tuple[float, IntArray]]:
    """The rows that share each length, once unknown lengths are rounded in their log."""
    if not np.ndim(length):
        yield length, np.arange(count)
        return
    nodes = np.rint(np.log(length[:, 0].clip(TINY)) / spacing)
    for node in np.unique(nodes):
        yield float(np.exp(node * spacing)), np.flatnonzero(nodes == node)


@dataclass(frozen=True)
class Process:
    """The normal law with covariance (`white` × `sd`)² I + `size`² × kernel(distances / `length`).

    `white`, `size` and `length` are each a number or a column of shape (samples, 1). Deviations
    and scores have shape (samples, readings).
    """

    distances: FloatArray
    kernel: Callable[[FloatArray], FloatArray]
    sd: FloatArray  # (readings,)
    _axes: dict[float, tuple[FloatArray, FloatArray]] = field(default_factory=dict, repr=False)

    def _decomposed(self, length: float) -> tuple[FloatArray, FloatArray]:
        if length not in self._axes:
            if len(self._axes) > 100:
                self._axes.clear()
            scaled = self.kernel(self.distances / length) / np.outer(self.sd, self.sd)
            variances, axes = np.linalg.eigh(scaled)
            self._axes[length] = variances.clip(1e-15 * variances[-1]), axes
        return self._axes[length]

    def _spectrum(
        self, length: float, rows: IntArray, white: Any, size: Any
    ) -> tuple[FloatArray, FloatArray]:
        variances, axes = self._decomposed(length)
        white, size = (part[rows] if np.ndim(part) else part for part in (white, size))
        return white**2 + size**2 * variances, axes

    def _parts(
        self, scaled: FloatArray, length: float, rows: IntArray, white: Any, size: Any
    ) -> FloatArray:
        """The log of the quadratic form, and the log determinant, shape (2, rows)."""
        variances, axes = self._spectrum(length, rows, white, size)
        squares = ((scaled[rows] @ axes) ** 2 / variances).sum(axis=1)
        return np.array(np.broadcast_arrays(np.log(squares + TINY), np.log(variances).sum(axis=-1)))

    def log_density(self, deviations: FloatArray, white: Any, size: Any, length: Any) -> FloatArray:
        """The log density, shape (samples,)."""
        scaled = deviations / self.sd
        if np.ndim(length):
            place = np.log(length[:, 0].clip(TINY)) / SPACING
            parts, cells = np.zeros((2, len(scaled))), np.floor(place)
            for node in np.unique(np.unique(cells)[:, None] + np.arange(-1, 3)):
                rows = np.flatnonzero((cells >= node - 2) & (cells <= node + 1))
                at_node = self._parts(scaled, float(np.exp(node * SPACING)), rows, white, size)
                parts[:, rows] += _lagrange(np.abs(place[rows] - node)) * at_node
        else:
            parts = self._parts(scaled, length, np.arange(len(scaled)), white, size)
        return -0.5 * (np.exp(parts[0]) + parts[1]) - (np.log(self.sd) + LOG_ROOT_2PI).sum()

    def _raised(
        self, points: FloatArray, power: float, white: Any, size: Any, length: Any
    ) -> FloatArray:
        result = np.empty(points.shape)
        for each, rows in by_length(length, len(points), SPACING):
            variances, axes = self._spectrum(each, rows, white, size)
            result[rows] = (points[rows] @ axes * variances**power) @ axes.T
        return result

    def whiten(self, deviations: FloatArray, white: Any, size: Any, length: Any) -> FloatArray:
        """Deviations as standard normal scores, at the nearest tabulated length."""
        return self._raised(deviations / self.sd, -0.5, white, size, length)

    def colour(self, scores: FloatArray, white: Any, size: Any, length: Any) -> FloatArray:
        """The inverse of `whiten`."""
        return self._raised(scores, 0.5, white, size, length) * self.sd


def _lagrange(gap: FloatArray) -> FloatArray:
    """The weight, in cubic interpolation on a unit grid, of a node this far away."""
    return (gap - 1) * (gap - 2) * np.where(gap < 1, (gap + 1) / 2, (3 - gap) / 6)
