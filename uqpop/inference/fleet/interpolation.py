"""Rows that differ in one reading alone: solve a few, and interpolate wherever that checks out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uqpop.arrays import FloatArray, IntArray

# The error allowed at the middle of a span, as a share of each number's scale. The middle then
# becomes a knot too, which leaves about an eighth of this, or half beside a kink.
TOLERANCE = 0.012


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
    parabola so far, given `scales(its numbers)`. No span is wider than `reach`, within which the
    noise smooths every answer; with None, every row is solved. Only real rows are solved, so at
    worst this costs what solving all of them would.
    """
    if reach is None or not len(readings):
        return solve(np.arange(len(readings)))
    first = np.flatnonzero(np.r_[True, readings[1:] > readings[:-1]])
    values = readings[first]
    knots = np.unique([0, len(values) - 1])
    known = solve(first[knots])
    spans = np.array([[0, len(knots) - 1]])  # positions in `knots`
    bends = np.zeros(known.numbers.shape)  # of the parabola that starts at each knot
    while len(spans := spans[knots[spans[:, 1]] - knots[spans[:, 0]] > 1]):
        middles = _middles(values, *knots[spans].T)
        triples = np.column_stack([spans[:, 0], len(knots) + np.arange(len(spans)), spans[:, 1]])
        knots = np.r_[knots, middles]
        known = Solved(*map(np.concatenate, zip(known, solve(first[middles]), strict=True)))
        at, (left, middle, right) = values[knots[triples]].T[..., None], known.numbers[triples.T]
        with np.errstate(all="ignore"):
            gaps = middle - left - (at[1] - at[0]) / (at[2] - at[0]) * (right - left)
            depths = (at[1] - at[0]) * (at[1] - at[2])
            close = np.abs(gaps - bends[spans[:, 0]] * depths) <= TOLERANCE * scales(middle)
            close |= np.isclose([left, right], middle, 1e-12, 0, equal_nan=True).all(axis=0)
            bends = np.r_[bends, np.nan_to_num(gaps / depths, posinf=0, neginf=0)]
            bends[spans[:, 0]], narrow = bends[triples[:, 1]], (at[2] - at[0] <= reach)[:, 0]
        verdicts = known.verdicts[triples]
        left_open = triples[
            ~(close.all(axis=1) & (verdicts[:, 0] == verdicts.T).all(axis=0) & narrow)
        ]
        spans = np.r_[left_open[:, :2], left_open[:, 1:]]
    rising = np.argsort(knots)
    known = Solved(*(part[rising] for part in known))
    return _between(readings, first[knots[rising]], known, bends[rising])


def _middles(values: FloatArray, low: IntArray, high: IntArray) -> IntArray:
    """The position of the value nearest the middle of each span."""
    centre = values[low] / 2 + values[high] / 2
    above = np.searchsorted(values, centre).clip(low + 1, high - 1)
    return above - ((above - 1 > low) & (centre - values[above - 1] < values[above] - centre))


def _between(readings: FloatArray, knots: IntArray, known: Solved, bends: FloatArray) -> Solved:
    """Each reading's numbers, on the parabola from the knot at or below it to the next."""
    counts, columns = np.diff(knots, append=len(readings)), known.numbers.T
    with np.errstate(invalid="ignore", over="ignore"):
        widths = np.diff(readings[knots], append=np.inf)
        slopes = np.diff(columns, append=0) / widths - bends.T * widths
    steps = readings - readings[knots].repeat(counts)
    numbers = bends.T.repeat(counts, axis=1)
    numbers *= steps
    numbers += np.where(np.isfinite(slopes), slopes, 0.0).repeat(counts, axis=1)
    numbers *= steps
    numbers += columns.repeat(counts, axis=1)
    return Solved(numbers.T, known.verdicts.repeat(counts))
