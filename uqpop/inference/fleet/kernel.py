"""The compiled sums behind `Pool`. Only that class imports it, and only when it pays.

Indices are unsigned or run from zero so that the loops hold no test for negative ones, and
vectorise.
"""

import numba
import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.inference.fleet.pool import BLOCK, FLOOR

# Rows at a time: each block of samples is fetched once for all of them.
ROWS = 64
# 2^x on [−½, ½], interpolated at Chebyshev points: right to 4 parts in a million.
_C0, _C1, _C2, _C3, _C4 = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)
_LOG2_E, _FLOOR, _HALF, _ZERO = np.array([np.log2(np.e), FLOOR, 0.5, 0], np.float32)
_MATH = {"nnan", "ninf", "nsz", "contract", "reassoc"}


@numba.njit(inline="always", fastmath=_MATH)
def _weight(log_weight: np.float32, misfit: np.float32) -> np.float32:
    """exp(log_weight − misfit / 2). The library's exponential does not vectorise."""
    power = max(log_weight - _HALF * misfit, _FLOOR) * _LOG2_E
    whole = np.rint(power)
    x = power - whole
    scale = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
    return scale * (_C0 + x * (_C1 + x * (_C2 + x * (_C3 + x * _C4))))


@numba.njit(inline="always", fastmath=_MATH)
def _misfits(
    outputs: np.ndarray,
    block: int,
    slopes: np.ndarray,
    shifts: np.ndarray,
    row: int,
    misfit: np.ndarray,
    white: np.ndarray,
) -> None:
    """One row's squared, whitened residuals in one block."""
    for i in range(BLOCK):
        misfit[i] = _ZERO
    for site in range(len(outputs)):
        shift = shifts[row, site]
        if slopes.shape[2] == 1:
            slope = slopes[row, site, 0]
            for i in range(BLOCK):
                residual = slope * outputs[site, block, i] - shift
                misfit[i] += residual * residual
            continue
        for i in range(BLOCK):
            white[i] = -shift
        for other in range(site + 1):
            slope = slopes[row, site, other]
            for i in range(BLOCK):
                white[i] += slope * outputs[other, block, i]
        for i in range(BLOCK):
            misfit[i] += white[i] * white[i]


@numba.njit(cache=True, nogil=True, fastmath=_MATH, error_model="numpy")
def block_sums(
    outputs: np.ndarray,
    log_weights: np.ndarray,
    log_ratio: np.ndarray,
    offsets: np.ndarray,
    centres: FloatArray,
    slopes: np.ndarray,
    shifts: np.ndarray,
    extras: FloatArray,
    levels: FloatArray,
    moments: FloatArray,
    ranks: IntArray,
) -> None:
    """Each row's weighted sums over a `View`, whose arrays are the first five arguments.

    `moments` gets the quantity's mean and variance, and `ranks` the samples at which the weight
    reaches each of `levels`. Unless it is empty, `extras` gets the sums of the weight times 1,
    itself, the misfit and the log ratio.
    """
    blocks = len(centres)
    misfit, weights = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.float32)
    sums = np.empty((ROWS, blocks, 3))
    for start in range(0, len(shifts), ROWS):
        count = min(ROWS, len(shifts) - start)
        for block in range(blocks):
            for k in range(count):
                _misfits(outputs, block, slopes, shifts, start + k, misfit, weights)
                mass = first = second = squares = missed = tilted = _ZERO
                if len(extras):
                    for i in range(BLOCK):
                        weight = _weight(log_weights[block, i], misfit[i])
                        moment = weight * offsets[block, i]
                        mass += weight
                        first += moment
                        second += moment * offsets[block, i]
                        squares += weight * weight
                        missed += weight * misfit[i]
                        tilted += weight * log_ratio[block, i]
                    extras[start + k, 0] += mass
                    extras[start + k, 1] += squares
                    extras[start + k, 2] += missed
                    extras[start + k, 3] += tilted
                else:
                    for i in range(BLOCK):
                        weight = _weight(log_weights[block, i], misfit[i])
                        moment = weight * offsets[block, i]
                        mass += weight
                        first += moment
                        second += moment * offsets[block, i]
                sums[k, block, 0], sums[k, block, 1], sums[k, block, 2] = mass, first, second
        for k in range(count):
            row, total = start + k, _moments(sums[k], centres, moments[start + k])
            for end in range(len(levels)):
                block, rest = 0, levels[end] * total
                while block < blocks - 1 and rest > sums[k, block, 0]:
                    rest -= sums[k, block, 0]
                    block += 1
                _misfits(outputs, block, slopes, shifts, row, misfit, weights)
                for i in range(BLOCK):
                    weights[i] = _weight(log_weights[block, i], misfit[i])
                place = 0
                while place < BLOCK - 1 and rest > weights[place]:
                    rest -= weights[place]
                    place += 1
                ranks[row, end] = block * BLOCK + place


@numba.njit(inline="always", fastmath=_MATH)
def _moments(sums: FloatArray, centres: FloatArray, moments: FloatArray) -> float:
    """Fill in the mean and variance from one row's sums by block, and return its total weight."""
    total = mean = variance = 0.0
    for block in range(len(centres)):
        total += sums[block, 0]
        mean += sums[block, 0] * centres[block] + sums[block, 1]
    mean /= total
    for block in range(len(centres)):
        away = centres[block] - mean
        variance += (sums[block, 0] * away + 2 * sums[block, 1]) * away + sums[block, 2]
    moments[0], moments[1] = mean, variance / total
    return total
