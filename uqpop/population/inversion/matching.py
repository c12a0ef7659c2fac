"""The smooth factor that makes weighted samples of one quantity follow a given distribution.

Blocks of sorted samples each ask for the log of their wanted mass over their present one. Taken as
they are, these would copy the sampling noise into the ratio. So a broken line is fitted to them,
and gains a knot only where they depart from it by more than that noise.
"""

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, IntArray
from uqpop.population.inversion.marginal import Curve

BLOCK = 64
# Blocks shrink toward the ends, where a density changes fastest.
END_BLOCKS = np.array([8, 16, 32])
# The log of a count below this is too far from normal to fit.
LEAST_ROWS = 10
# Noise alone takes a segment's running misfit past the first bound about one time in twenty, and
# a single block past the second almost never.
RUNNING_MISFIT, LONE_MISFIT = 0.9, 4.5


def match(
    values: FloatArray,
    log_weights: FloatArray,
    cumulative: FloatArray,
    rows: float = np.inf,
    efficiency: float = 1.0,
) -> Curve:
    """The log factor, as a function of sorted `values` with finite `log_weights`.

    `cumulative`, one longer than they are, is the wanted mass before each sample and after the
    last. It was counted on `rows` individuals. `efficiency` is below 1 for correlated samples.
    """
    starts = _block_starts(values, cumulative, rows)
    sizes = np.diff(starts, append=len(values))
    peaks = np.maximum.reduceat(log_weights, starts)
    weights = np.exp(np.maximum(log_weights - np.repeat(peaks, sizes), -300))
    totals = np.add.reduceat(weights, starts)
    centres = np.add.reduceat(weights * values, starts) / totals
    wanted = np.diff(cumulative[np.r_[starts, len(values)]])
    kept = wanted > 0
    if kept.sum() < 3:
        return Curve(centres[:1], np.zeros(1))
    variances = np.add.reduceat(weights * weights, starts)[kept] / totals[kept] ** 2 / efficiency
    variances += 1 / (rows * wanted[kept])
    asked = np.log(wanted[kept] / totals[kept]) - peaks[kept]
    return Curve(centres[kept], _broken_line(asked, 1 / variances))


def counted(values: FloatArray, reference: FloatArray) -> FloatArray:
    """The `cumulative` of `match` for sorted `values`, counted on sorted `reference` values."""
    middles = (values[1:] + values[:-1]) / 2
    return np.r_[0, np.searchsorted(reference, middles), len(reference)] / len(reference)


def _block_starts(values: FloatArray, cumulative: FloatArray, rows: float) -> IntArray:
    count = len(values)
    starts = np.r_[0, END_BLOCKS, BLOCK : count - BLOCK // 2 : BLOCK, count - END_BLOCKS]
    starts = starts[(starts >= 0) & (starts < count)]
    starts = np.unique(np.searchsorted(values, values[starts]))  # ties stay in one block
    if np.isinf(rows):
        return starts
    before = cumulative[starts] * rows
    starts = starts[(before <= rows - LEAST_ROWS) | (starts == 0)]
    return starts[np.unique(before[: len(starts)] // LEAST_ROWS, return_index=True)[1]]


def _broken_line(asked: FloatArray, precisions: FloatArray) -> FloatArray:
    """The values of a broken line with as few knots as fit `asked` within its noise."""
    knots = np.array([0, len(asked) - 1])
    while True:
        line = _fit_line(asked, precisions, knots)
        misfit = precisions * (asked - line)
        segment = np.searchsorted(knots[1:-1], np.arange(len(asked)), side="right")
        running = np.cumsum(misfit) - misfit / 2
        running -= (running - misfit / 2)[knots[:-1]][segment]
        scale = np.sqrt(np.bincount(segment, precisions))[segment]
        excess = np.maximum(
            np.abs(running) / scale / RUNNING_MISFIT,
            np.abs(misfit) / np.sqrt(precisions) / LONE_MISFIT,
        )
        excess[knots] = 0
        worst = (excess > 1) & (excess == np.maximum.reduceat(excess, knots[:-1])[segment])
        if not worst.any():
            return line
        knots = np.union1d(knots, np.flatnonzero(worst))


def _fit_line(asked: FloatArray, precisions: FloatArray, knots: IntArray) -> FloatArray:
    """Weighted least squares on the hat functions of these knots."""
    positions = np.arange(len(asked))
    left = np.searchsorted(knots[1:-1], positions, side="right")
    rise = (positions - knots[left]) / np.diff(knots)[left]

    def gather(at_left: FloatArray, at_right: FloatArray) -> FloatArray:
        sums = np.bincount(left, precisions * at_left, len(knots))
        return sums + np.bincount(left + 1, precisions * at_right, len(knots)).astype(float)

    bands = [gather(0 * rise, rise * (1 - rise)), gather((1 - rise) ** 2, rise**2)]
    heights = linalg.solveh_banded(bands, gather((1 - rise) * asked, rise * asked))
    return np.interp(positions, knots, heights)
