"""From the residuals of held-out runs to the error of the whole fit at new points.

A held-out run lies in a gap that the whole fit does not have, so its residual overstates the error
there: tenfold for an interpolant of one input. Kriging says by how much. Each residual is divided
by the kriging deviation that its run had when held out, the ratios are smoothed, and the result
multiplies the kriging deviation at the new point (compare Le Gratiet and Cannamela, 2015).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, stats
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, IntArray
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.expansion import Expansion
from uqpop.surrogate.kinks import kink_error
from uqpop.surrogate.response import Response
from uqpop.surrogate.variance_function import local_variance

# A smaller nugget, relative to the signal's variance, is lost in the rounding of the kriging.
LEAST_NUGGET = 1e-12
# This share of an expansion's residual is put down to its next terms, which rule beyond the runs.
OMITTED = 0.25
# A polynomial spreads its error everywhere, so a square below this share of the median is luck.
LUCKY = 0.02
# The inputs along which the residuals change most are each tried as a projection.
SINGLE_INPUTS = 3
# Kriging takes the function to be as rough as its kernel, all through every gap. Most of it is
# smoother, and gains more from a narrower gap: there the variance is scaled by `SMOOTH` times the
# gain to the power `FASTER`. Where the roughness gathers it is a kink or an edge, which gains less:
# that adds `PEAK` times the ratio to the mean. The three were set on `benchmarks/local_error.py`.
SMOOTH, FASTER, PEAK = 1.3, 0.8, 0.65


@dataclass(frozen=True)
class HeldOut:
    """Some runs of one output, and what fits without their folds predicted."""

    points: FloatArray  # shape (runs, inputs), of all the runs that the geometry is taken from
    values: FloatArray  # shape (runs, columns)
    folds: list[IntArray]
    predicted: FloatArray  # for the rows of the folds, in their order


def principal_directions(response: Response, t: FloatArray) -> FloatArray:
    """The mean slope's direction, and two in which the slope changes most; shape (inputs, ≤ 3).

    A kink or a front lies across one of the last two, and a cap on the output across the first.
    """
    if t.shape[1] == 1:
        return np.empty((1, 0))
    slopes = response.core.slopes(t)
    mean = slopes.mean(axis=0)
    changes = (slopes - mean).reshape(-1, t.shape[1])
    return np.hstack([np.linalg.eigh(g.T @ g)[1][:, -k:] for g, k in ((mean, 1), (changes, 2))])


def local_sd(
    response: Response,
    runs: HeldOut,
    points: FloatArray,
    pairs: tuple[FloatArray, FloatArray],
    directions: FloatArray,
    domain: Domain,
) -> FloatArray:
    """The error's standard deviation at `points`, shape (points, columns).

    The first points lie halfway between `pairs`. Kriging's deviation drops to nothing at each run,
    which would put spikes in a likelihood, so it is kept near its value at the nearest of those.
    """
    core, rows = response.core, np.concatenate(runs.folds)
    held = runs.points[rows]
    fitted = response.transformed(runs.points, runs.values)
    held_variance, variance, nugget, own_misses = _kriging(response, runs, fitted, points)
    if isinstance(core, Expansion):
        misses = response.transformed(held, runs.predicted) - fitted[rows]
    else:
        # Each fold's kernel has other lengths, and so other ripples, than the whole fit's. These
        # residuals are the whole fit's own, raised for the lengths, size and nugget that it tuned.
        misses = own_misses * (1 + (len(core.lengths) + 2) / len(rows))
    size = np.abs(misses).max(axis=0) + np.finfo(float).tiny
    t, new = core.coordinates(held), core.coordinates(points)
    between = slice(len(pairs[0]))
    distances = cdist(new / core.lengths, new[between] / core.lengths)
    nearest = distances.argmin(axis=1)
    variance = np.maximum(variance, variance[between][nearest] / 2)
    squares = (misses / size) ** 2 / held_variance[:, None]
    if isinstance(core, Expansion):
        squares = np.maximum(squares, LUCKY * np.median(squares, axis=0))
    views = [np.eye(t.shape[1])[:, inputs] for inputs in _telling_inputs(t, squares)]
    views += [direction[:, None] for direction in directions.T]
    projections: list[tuple[FloatArray, FloatArray]] = [(t @ view, new @ view) for view in views]
    if t.shape[1] > 1:
        projections.append((core(held)[:, :1], core(points)[:, :1]))
    local = local_variance(squares, projections)
    prominence = local / (local[between].mean(axis=0) + np.finfo(float).tiny)
    near = KDTree(t / core.lengths).query(new / core.lengths, 2)[1]
    gain = np.minimum(1, (variance + nugget) / np.sqrt(held_variance[near].prod(axis=1)))
    roughness = SMOOTH * gain[:, None] ** FASTER + PEAK * np.minimum(prominence, len(rows))
    local *= nugget + variance[:, None] * roughness
    gaps = np.linalg.norm((core.coordinates(pairs[1]) - new[between]) / core.lengths, axis=1)
    tent = (1 - distances.min(axis=1) / (gaps[nearest] + np.finfo(float).eps)).clip(0)
    kinks = kink_error(response, *pairs, domain)[nearest] * tent[:, None]
    return np.maximum(size * np.sqrt(local) * response.sensitivity(points), kinks)


def _telling_inputs(t: FloatArray, squares: FloatArray) -> list[list[int]]:
    """All the inputs; and alone and as a pair, those that the residuals' size follows most."""
    if t.shape[1] == 1:
        return [[0]]
    sizes = stats.rankdata(squares, axis=0) - (len(t) + 1) / 2
    angles = np.pi * stats.rankdata(t, axis=0) / (len(t) + 1)
    waves = [np.cos(k * angles) for k in (1, 2, 3)]
    order = np.argsort(-sum(((wave.T @ sizes) ** 2).sum(axis=1) for wave in waves)).tolist()
    return [order, *([order[:2]] if len(order) > 2 else []), *([i] for i in order[:SINGLE_INPUTS])]


def _kriging(
    response: Response, runs: HeldOut, fitted: FloatArray, points: FloatArray
) -> tuple[FloatArray, FloatArray, float, FloatArray]:
    """The variance of each held-out run, that of the fit at `points`, the nugget, and the misses.

    An expansion counts as a process whose coefficients vary by their own size.
    """
    core, count = response.core, len(runs.points)
    own: FloatArray | float
    if isinstance(core, Expansion):
        left = fitted - response.transformed(runs.points, response(runs.points))
        spreads = np.abs(fitted - fitted[0]).max(axis=0)
        spreads = np.where(spreads > 0, spreads, np.inf)
        share = ((left / spreads) ** 2).sum() / ((fitted / spreads).var(axis=0).sum() or 1.0)
        # Ridge regression has more terms than runs, but leaves them some freedom all the same.
        nugget = float(share / max(count - len(core.indices), count / 8))
        extended = _with_omitted_terms(core, nugget)
        sizes = extended.coefficients
        old, new = (extended.basis(at) * sizes for at in (runs.points, points))
        gram, cross, own = old.T @ old, old.T @ new, (new**2).sum(axis=0)
    else:
        old, new = (core.coordinates(at) / core.lengths for at in (runs.points, points))
        gram, cross, own = core.correlation(old, old), core.correlation(old, new), 1.0
        nugget = core.nugget
    noise = np.maximum(nugget, LEAST_NUGGET * gram.diagonal())
    root = linalg.lapack.dtrtri(np.linalg.cholesky(gram + np.diag(noise)), lower=1)[0]
    # Dubrule's (1983) formulas give each fold's residuals and their covariance without a refit.
    blocks = [np.linalg.inv(root[:, fold].T @ root[:, fold]) for fold in runs.folds]
    dual = root.T @ (root @ (fitted - response.offset))
    misses = np.vstack([block @ dual[fold] for block, fold in zip(blocks, runs.folds, strict=True)])
    held = np.maximum(np.concatenate([block.diagonal() for block in blocks]), noise.min())
    variance = np.maximum(own - ((root @ cross) ** 2).sum(axis=0), 0.0)
    return held, variance, float(np.median(noise)), misses


def _with_omitted_terms(core: Expansion, nugget: float) -> Expansion:
    """The terms that may matter beyond the runs, each with its likely size as its coefficient.

    Those are the next two degrees of each input, and any lower degree that the fit skipped: among
    the runs a high degree can stand in for it, but not outside them.
    """
    sizes = np.r_[1.0, np.linalg.norm(core.coefficients[1:], axis=1)]
    indices, likely = [core.indices], [sizes]
    used = np.flatnonzero(core.indices.any(axis=0))
    for column in used:
        own = core.indices[:, column]
        alone = own == core.indices.sum(axis=1)
        top = min(int(own.max()) + 2, core.coordinates.axes[column].degree)
        degrees = np.setdiff1d(np.arange(top + 1), own[alone])
        above = (sizes * (alone & (own > degrees[:, None]))).max(axis=1)
        indices.append(np.outer(degrees, np.arange(core.indices.shape[1]) == column))
        likely.append(np.maximum(above, np.sqrt(OMITTED * nugget / (2 * len(used)))))
    return replace(core, indices=np.vstack(indices), coefficients=np.concatenate(likely)[:, None])
