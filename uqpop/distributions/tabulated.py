"""A continuous law of one quantity as a table, which is quick to use and can be saved."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import astuple

import numpy as np
from scipy import special
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from uqpop.arrays import FloatArray
from uqpop.distributions.axis import Axis
from uqpop.distributions.base import Law, invalid, normal_log_density
from uqpop.distributions.integral import NEGLIGIBLE, Integral
from uqpop.distributions.piecewise import Piecewise
from uqpop.files import Record

Curve = Callable[[FloatArray], FloatArray]

# A table's error, in normal scores.
TOLERANCE = 1e-9
# Knots are at most this far apart in score, wherever the law lies on its axis.
WIDEST_STEP = 0.05
FEWEST_KNOTS, USUAL_KNOTS, MOST_KNOTS = 4, 4000, 500_000
# How far a table reaches, in scores. A cumulative probability is mostly rounding error past 7.
DENSITY_REACH, CDF_REACH = 9.0, 7.0
# A density that misses 1, or its own cumulative distribution, by more than this is not believed.
MASS_TOLERANCE = 1e-6
_TINY_SCORE = 1e-14


class TabulatedLaw(Law):
    """Monotone cubics between positions on an axis and normal scores, continued by lines."""

    def __init__(
        self, low: float, high: float, axis: Axis, positions: FloatArray, scores: FloatArray
    ) -> None:
        self.low, self.high = np.array([low], float), np.array([high], float)
        self.axis, self.positions, self.scores = axis, positions, scores
        self._score, self._position = _interpolants(positions, scores)
        self._ends = axis.ends()
        self.exact_log_density: Curve | None = None  # known only until the law is saved

    def from_scores(self, scores: FloatArray) -> FloatArray:
        positions = np.clip(_continued(self._position, scores), *self._ends)
        return np.clip(self.axis.value(positions), self.low, self.high)

    def to_scores(self, values: FloatArray) -> FloatArray:
        return _continued(self._score, self.axis.position(values))

    def _log_density(self, values: FloatArray) -> FloatArray:
        if self.exact_log_density is not None:
            return self.exact_log_density(values[:, 0])
        positions = np.clip(self.axis.position(values[:, 0]), *self._ends)
        slope = self._score(np.clip(positions, *self.positions[[0, -1]]), 1)
        scores = _continued(self._score, positions)
        return normal_log_density(scores) + np.log(slope / self.axis.slope(positions))

    def to_record(self) -> Record:
        return {
            "law": "table",
            "support": np.r_[self.low, self.high],
            "axis": np.array(astuple(self.axis)),
            "positions": self.positions,
            "scores": self.scores,
        }

    @classmethod
    def from_record(cls, record: Record) -> "TabulatedLaw":
        """The law that `to_record` described."""
        low, high = record["support"]
        return cls(low, high, Axis(*record["axis"]), record["positions"], record["scores"])


def _interpolants(positions: FloatArray, scores: FloatArray) -> tuple[Piecewise, Piecewise]:
    """Score by position, and its inverse. Across a gap in the law, the inverse jumps."""
    ramp = _TINY_SCORE * np.arange(len(scores))
    rising = np.maximum.accumulate(scores - ramp) + ramp
    slopes = np.maximum(CubicSpline(positions, scores)(positions, 1), 1e-300)
    return _monotone(positions, scores, slopes), _monotone(rising, positions, 1 / slopes)


def _monotone(knots: FloatArray, values: FloatArray, slopes: FloatArray) -> Piecewise:
    """Cubics that never fall, by Hyman's (1983) limit on the slopes."""
    chords = np.diff(values) / np.diff(knots)
    inner = np.minimum(slopes[1:-1], 3 * np.minimum(chords[:-1], chords[1:]))
    ends = np.clip(slopes[[0, -1]], chords[[0, -1]] / 1.1, chords[[0, -1]] * 1.1)
    return Piecewise(CubicHermiteSpline(knots, values, np.r_[ends[0], inner, ends[1]]).c, knots)


def _continued(curve: Piecewise, at: FloatArray) -> FloatArray:
    inner = np.clip(at, curve.x[0], curve.x[-1])
    result = curve.within(inner)
    if (beyond := inner != at).any():
        slope = np.maximum(curve(inner[beyond], 1), np.finfo(float).tiny)
        result[beyond] += (at - inner)[beyond] * slope
    return result


def tabulate(
    support: tuple[float, float],
    label: str,
    log_density: Curve | None,
    cdf: Curve | None,
    quartiles: FloatArray | None = None,
) -> TabulatedLaw:
    """The table of a law, from whichever of its log density and cumulative distribution it has.

    The density is preferred, because it resolves both tails. `quartiles` need only be rough.
    """
    low, high = map(float, support)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the law is probed far outside its usual range
        if quartiles is None:
            assert cdf is not None
            quartiles = _quartiles(cdf, low, high)
        first, centre, third = map(float, quartiles)
        if not (low <= first < third <= high and np.isfinite(third - first)):
            raise invalid(label, "has no spread: check its bounds and parameters.")
        axis = Axis.around(low, high, centre, third - first)
        start, stop = np.clip(axis.position(np.array([low, high])), *axis.ends())

        def density(values: FloatArray) -> FloatArray:
            assert log_density is not None
            return np.exp(log_density(values))

        for edges in _panels(density, axis, start, stop, cdf is None) if log_density else ():
            integral = Integral(density, axis, edges)
            if _believable(integral, axis, cdf):
                knots = _knots(integral.scores, axis, integral.edges, DENSITY_REACH, label)
                law = TabulatedLaw(low, high, axis, *knots)
                law.exact_log_density = log_density
                return law
        if cdf is None:
            raise invalid(
                label,
                f"has a density that integrates to {integral.total:.7g}, not 1. Normalise it; if "
                "it is very narrow, state its bounds or its cumulative distribution.",
            )

        def scores(positions: FloatArray) -> FloatArray:
            return special.ndtri(_probability(cdf, axis.value(positions), centre))

        edges = np.linspace(start, stop, 257)
        return TabulatedLaw(low, high, axis, *_knots(scores, axis, edges, CDF_REACH, label))


def _probability(cdf: Curve, values: FloatArray, centre: float) -> FloatArray:
    """A formula that overflows far from the centre has reached 0 or 1 there."""
    below = cdf(values)
    return np.where(np.isnan(below), values > centre, np.clip(below, 0, 1))


def _quartiles(cdf: Curve, low: float, high: float) -> FloatArray:
    """By bisection of the logarithm, which finds a law at any scale."""
    line = Axis(-np.inf, np.inf, 0.0, 1e-100)
    left, right = (np.full(3, line.position(np.clip(end, -1e100, 1e100))) for end in (low, high))
    for _ in range(56):
        middle = (left + right) / 2
        short = _probability(cdf, line.value(middle), 0.0) < [0.25, 0.5, 0.75]
        left, right = np.where(short, middle, left), np.where(short, right, middle)
    return np.clip(line.value(right), low, high)


def _panels(
    density: Curve, axis: Axis, start: float, stop: float, persist: bool
) -> Iterator[FloatArray]:
    """First panels out to where the tails end; then, to `persist`, fine ones everywhere."""
    middle = float(np.clip(axis.position(np.array(axis.centre)), start, stop))
    edges = [middle]
    for end in (start, stop):
        for distance in 1.3 ** np.arange(26) - 0.5:
            edge = np.clip([middle + np.sign(end - middle) * distance], start, stop)
            edges.append(edge[0])
            light = not density(axis.value(edge))[0] * axis.slope(edge)[0] > NEGLIGIBLE
            if edge[0] == end or (light and distance > 6):
                break
    yield np.unique(edges)
    if persist:
        yield np.unique(np.r_[edges, np.clip(np.arange(-40, 40, 1 / 256), start, stop)])


def _believable(integral: Integral, axis: Axis, cdf: Curve | None) -> bool:
    if not abs(integral.total - 1) < MASS_TOLERANCE:
        return False
    if cdf is None:
        return True
    nearest = np.searchsorted(integral.scores(integral.edges), np.arange(-3.0, 3.0))
    positions = integral.edges[np.minimum(nearest, len(integral.edges) - 1)]
    below = _probability(cdf, axis.value(positions), axis.centre)
    return bool(abs(special.ndtr(integral.scores(positions)) - below).max() < MASS_TOLERANCE)


def _knots(
    score_at: Curve, axis: Axis, positions: FloatArray, reach: float, label: str
) -> tuple[FloatArray, FloatArray]:
    """Positions and their scores, added until both interpolants hit every midpoint."""
    ends = axis.ends()

    def rounded(at: FloatArray) -> FloatArray:
        """Near a bound, few positions have a value that a floating-point number can hold."""
        return np.clip(axis.position(axis.value(at)), *ends)

    positions = np.unique(rounded(positions))
    scores = score_at(positions)
    while len(positions) < MOST_KNOTS:
        scores = np.clip(scores, -reach - 1, reach + 1)
        if (np.maximum.accumulate(scores) - scores)[abs(scores) < 5].max(initial=0) > 1e-3:
            raise invalid(label, "has a cumulative distribution that falls. Check its formula.")
        scores = np.maximum.accumulate(scores)
        first, last = np.searchsorted(scores, [-reach, reach])
        kept = slice(max(first - 1, 0), last + 1)
        positions, scores = positions[kept], scores[kept]
        if len(positions) < 2:
            break
        middle = rounded((positions[:-1] + positions[1:]) / 2)
        truth, rise = score_at(middle), np.diff(scores)
        split = rise > WIDEST_STEP
        divisible = axis.apart(positions[:-1], positions[1:], 8)
        if not (split & divisible).any():
            error = _error(positions, scores, middle, np.clip(truth, scores[:-1], scores[1:]))
            # A cumulative distribution is no more precise than its own and its argument's rounding.
            values = axis.value(positions)
            with_noise = TOLERANCE + 8 * rise * np.spacing(abs(values[1:])) / np.diff(values)
            if reach == CDF_REACH:
                with_noise += 1e-15 * np.exp(-normal_log_density(truth))
            # Any other noise would be chased for ever, so a table that keeps growing asks for less.
            allowed = with_noise * max(1, len(positions) / USUAL_KNOTS) ** 2
            split = (error > allowed) & (rise > TOLERANCE / 1e3) & (abs(truth) < reach)
        at = np.flatnonzero(split & divisible)
        if not len(at):
            break
        positions = np.insert(positions, at + 1, middle[at])
        scores = np.insert(scores, at + 1, truth[at])
    else:
        raise invalid(label, "is too rough to tabulate. Give a smoother one.")
    inside = abs(scores) < reach
    if len(np.unique(scores[inside])) < FEWEST_KNOTS:
        raise invalid(label, "is not continuous. Check its formula and its bounds.")
    return positions[inside], scores[inside]


def _error(
    positions: FloatArray, scores: FloatArray, middle: FloatArray, truth: FloatArray
) -> FloatArray:
    """The worse of the two interpolants' errors in each interval, in scores."""
    score, position = _interpolants(positions, scores)
    chords = np.diff(scores) / np.diff(positions)
    return np.maximum(abs(score(middle) - truth), abs(position(truth) - middle) * chords)
