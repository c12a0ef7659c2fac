"""Rows that differ in one reading alone: solve a few, and interpolate wherever that checks out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray

# The error allowed at the middle of a span, as a share of each number's scale. The middle then
# becomes a knot too, which leaves about a quarter of this.
TOLERANCE = 0.008


class Solved(NamedTuple):
    """Numbers for some rows, and a verdict on each that interpolation must never cross."""

    numbers: FloatArray  # (rows, some)
    verdicts: np.ndarray  # (rows,)


def interpolate(
    readings: FloatArray,
    reach: float | None,
    solve: Callable[[IntArray], Solved],
    scales: Callable[[FloatArray], FloatArray],
) -> Solved:
    """What `solve(rows)` would give for all of `readings`, which are in rising order.

    Spans between solved rows are halved until the solved row nearest the middle agrees with the
    straight line, given `scales(its numbers)`. No span is wider than `reach`, within which the
    noise smooths every answer; with None, every row is solved. Only real rows are solved, so at
    worst this costs what solving all of them would.
    """
    if reach is None or not len(readings):
        return solve(np.arange(len(readings)))
    first = np.flatnonzero(np.r_[True, readings[1:] > readings[:-1]])
    values = readings[first]
    with np.errstate(over="ignore"):
        cells = np.floor(values / reach * 2)
    knots = np.flatnonzero(np.r_[True, cells[1:-1] > cells[:-2], True][: len(values)])
    known = solve(first[knots])
    spans = np.arange(len(knots) - 1)[:, None] + [0, 1]  # positions in `knots`
    while len(spans := spans[knots[spans[:, 1]] - knots[spans[:, 0]] > 1]):
        middles = _middles(values, *knots[spans].T)
        triples = np.column_stack([spans[:, 0], len(knots) + np.arange(len(spans)), spans[:, 1]])
        knots = np.r_[knots, middles]
        known = Solved(*map(np.concatenate, zip(known, solve(first[middles]), strict=True)))
        bent = triples[~_is_straight(values[knots[triples]], known, triples, reach, scales)]
        spans = np.r_[bent[:, :2], bent[:, 1:]]
    rising = np.argsort(knots)
    return _between(readings, first[knots[rising]], Solved(*(part[rising] for part in known)))


def _middles(values: FloatArray, low: IntArray, high: IntArray) -> IntArray:
    """The position of the value nearest the middle of each span."""
    centre = values[low] / 2 + values[high] / 2
    above = np.searchsorted(values, centre).clip(low + 1, high - 1)
    return above - ((above - 1 > low) & (centre - values[above - 1] < values[above] - centre))


def _is_straight(
    at: FloatArray,
    known: Solved,
    triples: IntArray,
    reach: float,
    scales: Callable[[FloatArray], FloatArray],
) -> BoolArray:
    """Whether each triple's middle lies on the line through the outer two."""
    (left, middle, right), verdicts = known.numbers[triples.T], known.verdicts[triples]
    with np.errstate(invalid="ignore", over="ignore"):
        share = ((at[:, 1] - at[:, 0]) / (at[:, 2] - at[:, 0]))[:, None]
        # Over a small share of the reach, what is left is the samples' own roughness.
        allowed = TOLERANCE * np.where(at[:, 2:] - at[:, :1] < reach / 8, 2.5, 1) * scales(middle)
        close = np.abs(left + share * (right - left) - middle) <= allowed
        level = np.isclose([left, right], middle, 1e-12, 0, equal_nan=True).all(axis=0)
        narrow = at[:, 2] - at[:, 0] <= reach
    return (close | level).all(axis=1) & (verdicts == verdicts[:, :1]).all(axis=1) & narrow


def _between(readings: FloatArray, knots: IntArray, known: Solved) -> Solved:
    """Each reading's numbers, on the line from the knot at or below it to the next."""
    counts, columns = np.diff(knots, append=len(readings)), known.numbers.T
    with np.errstate(invalid="ignore", over="ignore"):
        slopes = np.diff(columns, append=0) / np.diff(readings[knots], append=np.inf)
    numbers = np.where(np.isfinite(slopes), slopes, 0.0).repeat(counts, axis=1)
    numbers *= readings - readings[knots].repeat(counts)
    numbers += columns.repeat(counts, axis=1)
    return Solved(numbers.T, known.verdicts.repeat(counts))
