"""Densities of weighted samples, on grids, for drawing."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from uqpop.arrays import FloatArray
from uqpop.sampling.weights import effective_size, quantiles

LINE_BINS, PLANE_BINS = 256, 96
# A grid holds all but this share at each end, and then a margin, unless the values stop sooner.
TAIL, MARGIN = 0.001, 0.15
# A whole number with a wider range than this looks continuous.
MOST_STEPS = 60
# Past this correlation a cloud is a ridge, and is smoothed along it rather than across.
RIDGE = 0.85
# The share below the mean is 0.5 for a symmetric law and 0.63 for an exponential one.
SKEWED = 0.7
# In standard deviations: the interquartile range, and the median width of a twentieth.
_QUARTILES_OF_NORMAL, _TWENTIETH_OF_NORMAL = 1.349, 0.15


@dataclass(frozen=True)
class Marginal:
    """Weighted values of one quantity, each of shape (samples,)."""

    values: FloatArray
    weights: FloatArray
    low: float
    high: float
    spread: float  # the standard deviation, if the values were normal
    whole: bool

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray | None = None) -> "Marginal":
        """The marginal of values that are equally weighted by default, and finite or left out."""
        finite = np.isfinite(values)
        weights = finite * (1.0 if weights is None else weights)
        values, weights = np.where(finite, values, 0.0), weights / weights.sum()
        levels = np.r_[0, TAIL, np.arange(1, 20) / 20, 1 - TAIL, 1]
        least, low, *twentieths, high, most = quantiles(values, weights, levels)
        lower, upper = twentieths[4], twentieths[14]
        if high - low <= MOST_STEPS and most > least and (values == np.round(values)).all():
            return cls(values, weights, low - 0.5, high + 0.5, 1.0, True)
        if high == low:
            width = 0.01 * abs(low) or 0.5
            return cls(values, weights, low - width, high + width, 0.0, False)
        sd = np.sqrt(weights @ np.square((values - weights @ values) / (high - low))) * (high - low)
        spread = min(sd, (upper - lower) / _QUARTILES_OF_NORMAL or sd)
        # Heavy tails would leave the bulk in a few cells.
        reach = max(12 * spread, 4 * min(sd, 10 * spread))
        low, high = max(low, lower - reach), min(high, upper + reach)
        margin = MARGIN * (high - low)
        # Separate peaks are smoothed by their own width, not by the distance between them.
        spread = min(spread, np.median(np.diff(twentieths)) / _TWENTIETH_OF_NORMAL or spread)
        return cls(
            values, weights, max(low - margin, least), min(high + margin, most), spread, False
        )

    def line(self) -> tuple[FloatArray, FloatArray]:
        """Points along the density: a kernel estimate, reflected at the ends of the grid."""
        bins = round(self.high - self.low) if self.whole else LINE_BINS
        mass, edges = np.histogram(self.values, bins, (self.low, self.high), weights=self.weights)
        if self.whole:
            return np.repeat(edges, 2), np.r_[0, np.repeat(mass, 2), 0]
        cell = (self.high - self.low) / bins
        width = 0.8 * self.spread * effective_size(self.weights) ** -0.2
        density = gaussian_filter(mass, max(width / cell, 1.0)) / cell
        centres = (edges[1:] + edges[:-1]) / 2
        return np.r_[self.low, self.low, centres, self.high, self.high], np.pad(
            np.pad(density, 1, "edge"), 1
        )

    def spread_out(self) -> FloatArray:
        """The values, with each whole number spread evenly over its unit cell."""
        if not self.whole:
            return self.values
        return self.values + np.random.default_rng(0).uniform(-0.5, 0.5, len(self.values))


def plane(one: Marginal, other: Marginal, shares: tuple[float, ...]) -> tuple[FloatArray, ...]:
    """The joint density of two marginals of one sample, as `contour` takes it.

    That is x, y, the density, and its heights: one around each of the falling `shares` of the
    samples' weight, and one above the peak.
    """
    x, y, weights = one.spread_out(), other.spread_out(), one.weights * (other.weights > 0)
    slope, centre = 0.0, weights @ x
    if abs(ridge := correlation(x, y, weights)) > RIDGE:
        slope = ridge * np.sqrt(_variance(y, weights) / _variance(x, weights))
        y = y - slope * (x - centre)
        other = Marginal.of(y, weights)
    ranges = [(one.low, one.high), (other.low, other.high)]
    cells = [(high - low) / PLANE_BINS for low, high in ranges]
    columns, rows = np.floor((x - one.low) / cells[0]), np.floor((y - other.low) / cells[1])
    inside = (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < PLANE_BINS)
    places = (rows * PLANE_BINS + columns)[inside].astype(np.intp)
    mass = np.bincount(places, weights[inside], PLANE_BINS**2).reshape(PLANE_BINS, PLANE_BINS)
    # Under Scott's bandwidth: the samples are evenly spread, and more would blur a curved ridge.
    widths = 0.8 * np.array([other.spread, one.spread]) * effective_size(weights) ** (-1 / 6)
    smooth = gaussian_filter(mass, np.maximum(widths / cells[::-1], 1.0))
    order = np.argsort(-smooth, axis=None)
    held = np.cumsum(mass.ravel()[order])
    ends = np.searchsorted(held, np.minimum(shares, held[-1]))
    heights = smooth.ravel()[order[np.r_[ends, 0]]] * (1 + 1e-9 * np.arange(len(shares) + 1))
    # One more node at each end carries the contours out to the edges.
    nodes = np.r_[0, np.arange(PLANE_BINS) + 0.5, PLANE_BINS]
    across, up = np.meshgrid(one.low + nodes * cells[0], other.low + nodes * cells[1])
    return across, up + slope * (across - centre), np.pad(smooth, 1, "edge"), heights


def is_skewed(values: FloatArray, weights: FloatArray) -> bool:
    """Whether most of the weight crowds at the low end, where only a logarithm would show it."""
    return bool(weights @ (values < weights @ values) > SKEWED)


def correlation(x: FloatArray, y: FloatArray, weights: FloatArray) -> float:
    """The weighted correlation; 0 if either is constant."""
    sizes = np.sqrt(_variance(x, weights)) * np.sqrt(_variance(y, weights))
    return float(weights @ ((x - weights @ x) * (y - weights @ y)) / sizes) if sizes else 0.0


def _variance(values: FloatArray, weights: FloatArray) -> float:
    return float(weights @ np.square(values - weights @ values))
