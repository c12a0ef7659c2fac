"""The gaps between a column's numbers: lone ones mark slips, and even ones a gauge's steps."""

import numpy as np

from uqpop.arrays import BoolArray, FloatArray

# A lone value is a slip if it lies this many times the range of the rest beyond them. It takes
# this many rows to tell.
LONE, LEAST_ROWS = 1.5, 15
# Values lie on a grid to within this share of a step, which allows for a change of units.
ON_GRID = 0.02


def wide_gaps(ordered: FloatArray, most: int) -> BoolArray:
    """Whether a wide gap parts the top 1, 2, ... `most` of these rising values from the rest.

    Values of one sign may be skewed, so their logarithms must show it too.
    """
    if ordered[0] * ordered[-1] <= 0:
        return _gaps(ordered, most)
    return _gaps(ordered, most) & _gaps(np.log(np.abs(ordered)) * np.sign(ordered), most)


def lone_values(values: FloatArray) -> BoolArray:
    """Whether each is the least or the greatest, and beyond a wide gap."""
    found, ordered = np.zeros(len(values), bool), np.sort(values[np.isfinite(values)])
    for sign in (1, -1) if len(ordered) >= LEAST_ROWS else ():
        own = ordered[::sign] * sign
        if wide_gaps(own, 1)[0]:
            found |= sign * values == own[-1]
    return found


def _gaps(ordered: FloatArray, most: int) -> BoolArray:
    tops, rest = ordered[: -most - 1 : -1], ordered[-2 : -most - 2 : -1]
    # The other end may hold slips too. An atom leaves the rest no range to measure by.
    width = (rest - ordered[most]) * len(ordered) / (len(ordered) - most)
    varied = np.count_nonzero(np.diff(ordered)) >= LEAST_ROWS - 1
    return (tops - rest > LONE * width) & (width > 0) & varied


def gauge_step(values: FloatArray) -> float:
    """The step of the grid on which nearly all values lie, if some of them recur; else 0."""
    distinct, counts = np.unique(values, return_counts=True)
    if not 1 < len(distinct) < len(values):
        return 0.0
    steps = np.quantile(np.diff(distinct), [0, 0.1, 0.5], method="lower")
    return float(
        steps[on_grid((values - distinct[counts.argmax()]) / steps[:, None])].max(initial=0)
    )


def on_grid(places: FloatArray) -> BoolArray:
    """Whether nearly all along the last axis are whole numbers."""
    return np.quantile(np.abs(places - places.round()), 0.9, axis=-1) < ON_GRID


def last_digit(values: FloatArray) -> FloatArray:
    """The worth of each number's last digit that is not zero."""
    parts = (np.format_float_scientific(abs(value), trim="-").split("e") for value in values)
    return np.array([10.0 ** (int(power) - len(digits[2:])) for digits, power in parts])
