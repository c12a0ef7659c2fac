"""The compiled sums behind `Pool`. Only that class imports it, and only when it pays.

Indices are unsigned or run from zero so that the loops hold no test for negative ones, and
vectorise.
"""

import numba
import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.compiled import compiled
from uqpop.inference.fleet.pool import BLOCK, FLOOR

# Rows at a time: each block of samples is fetched once for all of them.
ROWS = 64
# This many sites with independent noise are handled in registers, with no pass of their own.
FUSED = 3
# 2^x on [−½, ½], interpolated at Chebyshev points: right to 4 parts in a million.
_POWER = np.polynomial.Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5])
_C0, _C1, _C2, _C3, _C4 = _POWER.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32)
_LOG2_E, _FLOOR, _HALF, _ZERO = np.array([1 / np.log(2), FLOOR, 0.5, 0], np.float32)
_MATH = {"nnan", "ninf", "nsz", "contract", "reassoc"}
_inlined = numba.njit(inline="always", fastmath=_MATH)


@_inlined
def _weight(log_weight: np.float32, misfit: np.float32) -> np.float32:
    """exp(log_weight − misfit / 2). The library's exponential does not vectorise."""
    exponent = log_weight - _HALF * misfit
    power = max(exponent, _FLOOR) * _LOG2_E
    whole = np.rint(power)
    x = power - whole
    scale = np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)
    weight = scale * (_C0 + x * (_C1 + x * (_C2 + x * (_C3 + x * _C4))))
    return weight if exponent > _FLOOR else _ZERO


@_inlined
def _fused(slopes: np.ndarray, shifts: np.ndarray, row: int, site: int) -> tuple:
    """A fused site's position, slope and shift; with zeros if there is no such site."""
    if slopes.shape[2] == 1 and site < shifts.shape[1]:
        return np.uint64(site), slopes[row, site, 0], shifts[row, site]
    return np.uint64(0), _ZERO, _ZERO


@_inlined
def _misfit(outputs: np.ndarray, block: int, i: int, a: tuple, b: tuple, c: tuple) -> np.float32:
    """The fused sites' part of one sample's misfit."""
    first = a[1] * outputs[a[0], block, i] - a[2]
    second = b[1] * outputs[b[0], block, i] - b[2]
    third = c[1] * outputs[c[0], block, i] - c[2]
    return first * first + second * second + third * third


@numba.njit(fastmath=_MATH)
def _others(
    outputs: np.ndarray, block: int, slopes: np.ndarray, shifts: np.ndarray, spare: np.ndarray
) -> None:
    """Put the other sites' part of one row's misfits in `spare[0]`."""
    full = slopes.shape[1] > 1
    for i in range(BLOCK):
        spare[0, i] = _ZERO
    for site in range(0 if full else FUSED, len(outputs)):
        shift = shifts[site]
        for i in range(BLOCK):
            spare[1, i] = -shift
        for other in range(0 if full else site, site + 1):
            slope, column = slopes[site, other if full else 0], np.uint64(other)
            for i in range(BLOCK):
                spare[1, i] += slope * outputs[column, block, i]
        for i in range(BLOCK):
            spare[0, i] += spare[1, i] * spare[1, i]


@compiled(nogil=True, fastmath=_MATH, error_model="numpy")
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
    blocks, more = len(centres), slopes.shape[2] > 1 or len(outputs) > FUSED
    spare, sums = np.zeros((2, BLOCK), np.float32), np.empty((ROWS, blocks, 3))
    for start in range(0, len(shifts), ROWS):
        count = min(ROWS, len(shifts) - start)
        for block in range(blocks):
            for k in range(count):
                row = start + k
                if more:
                    _others(outputs, block, slopes[row], shifts[row], spare)
                a, b = _fused(slopes, shifts, row, 0), _fused(slopes, shifts, row, 1)
                c = _fused(slopes, shifts, row, 2)
                mass = first = second = squares = missed = tilted = _ZERO
                if len(extras):
                    for i in range(BLOCK):
                        misfit = spare[0, i] + _misfit(outputs, block, i, a, b, c)
                        weight = _weight(log_weights[block, i], misfit)
                        moment = weight * offsets[block, i]
                        mass += weight
                        first += moment
                        second += moment * offsets[block, i]
                        squares += weight * weight
                        missed += weight * misfit
                        tilted += weight * log_ratio[block, i]
                    extras[row, 0] += mass
                    extras[row, 1] += squares
                    extras[row, 2] += missed
                    extras[row, 3] += tilted
                else:
                    for i in range(BLOCK):
                        misfit = spare[0, i] + _misfit(outputs, block, i, a, b, c)
                        weight = _weight(log_weights[block, i], misfit)
                        moment = weight * offsets[block, i]
                        mass += weight
                        first += moment
                        second += moment * offsets[block, i]
                sums[k, block, 0], sums[k, block, 1], sums[k, block, 2] = mass, first, second
        for k in range(count):
            row, total = start + k, _moments(sums[k], centres, moments[start + k])
            a, b = _fused(slopes, shifts, row, 0), _fused(slopes, shifts, row, 1)
            c = _fused(slopes, shifts, row, 2)
            for end in range(len(levels)):
                block, rest = _reached(sums[k, :, 0], levels[end] * total)
                if more:
                    _others(outputs, block, slopes[row], shifts[row], spare)
                for i in range(BLOCK):
                    misfit = spare[0, i] + _misfit(outputs, block, i, a, b, c)
                    spare[1, i] = _weight(log_weights[block, i], misfit)
                ranks[row, end] = block * BLOCK + _reached(spare[1], rest)[0]


@_inlined
def _reached(weights: np.ndarray, wanted: float) -> tuple[int, float]:
    """The first place at which the weights add up to `wanted`, and how much of it is left there."""
    place = 0
    while place < len(weights) - 1 and wanted > weights[place]:
        wanted -= weights[place]
        place += 1
    return place, wanted


@_inlined
def _moments(sums: FloatArray, centres: FloatArray, moments: FloatArray) -> float:
    """Fill in the mean and variance from one row's sums by block, and return its total weight."""
    total = mean = variance = 0.0
    for block in range(len(centres)):
        total += sums[block, 0]
        mean += sums[block, 0] * centres[block] + sums[block, 1]
    total = max(total, 1e-300)
    mean /= total
    for block in range(len(centres)):
        away = centres[block] - mean
        variance += (sums[block, 0] * away + 2 * sums[block, 1]) * away + sums[block, 2]
    moments[0], moments[1] = mean, variance / total
    return total
