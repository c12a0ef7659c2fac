"""Runs whose result is no result: a −1 that stands for a failure, or a slip of the keyboard.

A plain polynomial names suspects. They are left out only if a proper fit to the other runs misses
them by far more than it misses any of its own held-out runs, and they are not a feature of the
model: a floor or a cap, or a region of their own behind a jump.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.surrogate.axes import Coordinates
from uqpop.surrogate.expansion import basis_matrix, tabulate
from uqpop.surrogate.failures import clustering, quantiles
from uqpop.surrogate.indices import graded
from uqpop.surrogate.response import column_scales

# With fewer runs, or a larger share of suspects, the others are too few to judge them by.
LEAST_RUNS, LARGEST_SHARE = 10, 0.4
# The polynomial that names suspects has at most this many terms, and a quarter as many as runs.
MOST_TERMS, MOST_SUSPECTS = 120, 64
# A suspect lies this many of that polynomial's standard errors out: once in 10⁹ by chance.
SUSPICIOUS = 6.0
# A lone suspect is missed by this many times the worst miss among the other runs. Even the tail of
# a Cauchy law leaves such a gap only one time in ten. Runs that share one exact value need less.
LONE_GAP, SHARED_GAP = 10.0, 2.0
# Suspects that lie together by a chance below this are a region of the model.
REGION_LEVEL = 0.02
# Values that programs write for "no result". In a region of their own they are still failures.
PLACEHOLDERS = (-1, -9, -99, -999, -9999, -99999, 999, 9999, 99999, 1e30, -1e30, 1e99, -1e99)

# Given the rows to fit and the rows to predict: the misses of held-out runs, and the predictions.
Refit = Callable[[IntArray, IntArray], tuple[FloatArray, FloatArray]]


class GrossErrors(NamedTuple):
    """Some runs, what the others predict for them, and whether their place is beyond suspicion."""

    rows: IntArray
    predicted: FloatArray  # shape (rows, columns)
    scattered: bool


def gross_errors(
    coordinates: Coordinates, points: FloatArray, values: FloatArray, refit: Refit, lone: bool
) -> Iterator[GrossErrors]:
    """The sets of gross errors among the runs of one output.

    Without `lone`, only runs that share one exact value count: a model that can be run again is
    better asked about a lone surprise.
    """
    left = np.arange(len(points))
    while len(left) >= max(LEAST_RUNS, (1 - LARGEST_SHARE) * len(points)):
        cube = quantiles(coordinates.inputs, points[left])
        for suspects in _suspects(coordinates, points[left], values[left], lone):
            rows, rest = left[suspects], left[~suspects]
            shared = len(rows) > 1 and not np.ptp(values[rows], axis=0).any()
            marked = shared and bool(np.isin(values[rows], PLACEHOLDERS).all())
            marked = marked and len(np.unique(values[rest], axis=0)) > len(rest) / 2
            region = clustering(cube, suspects) < REGION_LEVEL
            if (region and not marked) or _own_level(coordinates, points[left], suspects):
                continue
            misses, predicted = refit(rest, rows)
            if _stand_out(values[rows], predicted, values[rest], misses, shared):
                yield GrossErrors(rows, predicted, len(rows) > 1 and not region)
                left = rest
                break
        else:
            return


def _own_level(coordinates: Coordinates, points: FloatArray, suspects: BoolArray) -> bool:
    """Whether a suspect has a value of a discrete input that no other run has."""
    columns = points.T[coordinates.inputs.discrete]
    return any(not np.isin(column[suspects], column[~suspects]).all() for column in columns)


def _stand_out(
    found: FloatArray, predicted: FloatArray, others: FloatArray, misses: FloatArray, shared: bool
) -> bool:
    scales = column_scales(others)
    scales = np.where(np.isfinite(scales), scales, np.abs(others[0]) + np.finfo(float).tiny)
    off, usual = (np.abs(each / scales).max(axis=1) for each in (found - predicted, misses))
    if not shared:
        return bool(off.min() > max(LONE_GAP * usual.max(), 1.0))
    # A floor or a cap lies between the other runs and what they predict beyond it.
    beyond = ((predicted - found) * (np.median(others, axis=0) - found) < 0).all(axis=1)
    outside = ((found[0] <= others.min(axis=0)) | (found[0] >= others.max(axis=0))).all()
    if outside and beyond.mean() >= 0.5:
        return False
    return bool(np.median(off) > max(SHARED_GAP * np.quantile(usual, 0.95), 0.1))


def _suspects(
    coordinates: Coordinates, points: FloatArray, values: FloatArray, lone: bool
) -> Iterator[BoolArray]:
    """Sets of runs to try leaving out: those of one value, then the farthest from a polynomial."""
    _, groups, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
    tied = groups == counts.argmax()
    # Where rounding makes many values repeat, one that does is nothing special.
    special = 1 < counts.max() <= LARGEST_SHARE * len(values) and np.sort(counts)[-2] < counts.max()
    special = special and len(np.unique(points[tied], axis=0)) > 1
    if special:
        yield tied
    if lone and (far := _farthest(coordinates, points, values)).any():
        yield far


def _farthest(coordinates: Coordinates, points: FloatArray, values: FloatArray) -> BoolArray:
    """Delete the worst run again and again, and return those up to the last that stood out.

    Going on past one that does not stand out uncovers errors that mask each other (Rosner, 1983).
    """
    degrees = tuple(min(axis.degree, 4) for axis in coordinates.axes)
    indices = graded(degrees, 4, min(MOST_TERMS, len(points) // 4))[0]
    basis = basis_matrix(tabulate(coordinates, coordinates(points), degrees), indices).T
    centred = values - np.median(values, axis=0)
    spreads = np.median(np.abs(centred), axis=0) / 0.6745
    targets = (centred / np.where(spreads > 0, spreads, np.inf)).clip(-1e6, 1e6)
    kept, suspects = np.ones(len(points), bool), np.zeros(len(points), bool)
    for _ in range(min(MOST_SUSPECTS, len(points) // 4)):
        inverse = np.linalg.pinv(basis[kept].T @ basis[kept], hermitian=True)
        residuals = targets - basis @ (inverse @ (basis[kept].T @ targets[kept]))
        slack = np.maximum(1 - ((basis @ inverse) * basis).sum(axis=1), 1e-6)
        squares = (residuals**2).sum(axis=1) * kept
        worst = int((squares / slack).argmax())
        drop = squares[worst] / slack[worst]
        if np.abs(residuals[worst]).max() / slack[worst] < 1:  # within the output's own spread
            break
        kept[worst] = False
        if drop * (kept.sum() - len(indices)) > SUSPICIOUS**2 * (squares.sum() - drop):
            suspects = ~kept
    return suspects
