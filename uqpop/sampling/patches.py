"""Importance sampling of one target that no map can straighten, from a patchwork of local normals.

Each patch is the Laplace approximation of the target within a window. New patches go where the
weights are heaviest (Raftery and Bao, 2010), and all take the share of the mass that they were
found to cover (Douc and others, 2007). Every round draws afresh, so its weights are an honest test.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, monomials, seeded_sobol
from uqpop.sampling.adaptive import DEFENSIVE, Weigh, weighted_by
from uqpop.sampling.gauss_newton import Surface
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.target import WeightedSample

# Each patch takes the window, in scores, with the highest bound on its mass at so many points.
WINDOWS, TESTS = 2.0 ** np.arange(1, -8, -1), 8
# That bound favours narrow patches, and a proposal should be wider than its target.
WIDENING = 1.4
# Each round has so many draws and adds so many patches, up to a limit.
TRIAL, ADDED, MOST_PATCHES = 2048, 32, 256
# A patch spreads along a ridge in this many rounds. The last is kept at a low share of effective
# draws, for which more are made, and any before it at the higher one.
LEAST_ROUNDS, MOST_ROUNDS, LOW_SHARE, GOOD_SHARE = 5, 20, 0.08, 0.3
# Student's degrees of freedom plus the dimension. His density then takes three squarings.
POWER, MOST_DIMENSIONS = 16, 12
# A centre this far below the best in log density is on no ridge.
DEPTH = 1e3
# Rounding must leave a squared distance right to about 0.001.
LARGEST_SQUARE = 1e12
ONLY = np.zeros(1, np.intp)


def patchwork(
    surface: Surface,
    weigh: Weigh,
    seeds: FloatArray,
    prior: Mixture,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> Iterator[WeightedSample]:
    """Ever better samples, for the caller to judge, from patches that start at the `seeds`.

    `shape` has the effective size that is wanted, and the number of spare scores for `weigh`.
    """
    (wanted, spare), patches, count = shape, _patches(surface, seeds), 0
    for turn in range(1, MOST_ROUNDS + 1):
        proposal = patches.beside(prior, DEFENSIVE)
        points = _drawn(proposal, count or TRIAL, rng)
        if (heights := _heights(proposal, points)) is None:
            return
        top, more = proposal.log_peaks.max(), rng.standard_normal((len(points), spare))
        peaks = np.exp(proposal.log_peaks - top)
        (scores, log_tilt, level) = weigh(points[None], more, ONLY)
        total = (peaks @ heights).clip(1e-300)
        level -= np.log(total) + top + _log_peak(points.shape[1])
        drawn = weighted_by(scores, log_tilt, level)[0]
        if count:
            yield drawn
        if not (share := drawn.effective_size / len(points)):
            return
        ready = share >= (LOW_SHARE if turn == MOST_ROUNDS - 1 else GOOD_SHARE)
        count = max(TRIAL, int(wanted / share)) if ready and turn >= LEAST_ROUNDS else 0
        covered = (peaks * (heights @ (drawn.weights / total)))[:-1] + patches.weights
        kept = np.argsort(covered)[ADDED - MOST_PATCHES :]
        heaviest = drawn.weights.argsort()[-ADDED:]
        weights = covered[kept] / covered[kept].sum()
        patches = Mixture(weights, patches.means[kept], patches.covariances[kept]).beside(
            _patches(surface, points[heaviest]), drawn.weights[heaviest].sum() / 2
        )


def _patches(surface: Surface, centres: FloatArray) -> Mixture:
    """A normal on the ridge beside each of these points."""
    centres, levels, slopes, curvatures = surface.at(centres, ONLY.repeat(len(centres)))
    high = levels >= levels.max() - DEPTH
    centres, (sizes, axes) = centres[high], np.linalg.eigh(curvatures[high])
    sizes = np.maximum(sizes, 1e-13 * sizes[:, -1:])[:, None]
    precisions = sizes + WINDOWS[:, None] ** -2
    # Newton's step is taken across the ridge, and not along it to the peak.
    steps = slopes[high, None] @ axes * sizes / precisions**2
    half = seeded_sobol(TESTS // 2, centres.shape[1], 0)
    moves = steps[:, :, None] + np.vstack([half, -half]) / np.sqrt(precisions)[:, :, None]
    points = centres[:, None, None] + moves @ axes.mT[:, None]
    found = surface.evaluate(points.reshape(1, -1, centres.shape[1]), ONLY)[0].clip(-1e100)
    bounds = found.reshape(moves.shape[:3]).mean(axis=2) - np.log(precisions).sum(axis=2) / 2
    best = np.arange(len(centres)), bounds.argmax(axis=1)
    return Mixture(
        np.full(len(centres), 1 / len(centres)),
        centres + np.vecdot(axes, steps[best][:, None]),
        WIDENING * (axes / precisions[best][:, None]) @ axes.mT,
    )


def _drawn(mixture: Mixture, count: int, rng: np.random.Generator) -> FloatArray:
    """Draws of Student's t at the components, each of which gets its share to within one."""
    size, edges = mixture.means.shape[1], np.cumsum(mixture.weights)[:-1]
    stretch = np.sqrt((POWER - size) / rng.chisquare(POWER - size, (count, 1, 1)))
    chosen = rng.permutation(np.searchsorted(edges, (np.arange(count) + rng.random()) / count))
    standard = stretch * rng.standard_normal((count, 1, size))
    return mixture.means[chosen] + np.vecdot(mixture.factors[chosen], standard)


def _heights(mixture: Mixture, points: FloatArray) -> FloatArray | None:
    """Each component's density over its peak's, (components, points); None if rounding rules.

    The distances are expanded in monomials, so that one matrix product gives them all.
    """
    size, origin = points.shape[1], mixture.means[mixture.weights.argmax()]
    precisions, means = mixture.precisions / (POWER - size), mixture.means - origin
    pulls, (row, column) = np.vecdot(precisions, means[:, None]), np.triu_indices(size)
    if np.vecdot(precisions.diagonal(0, 1, 2), means**2).max() > LARGEST_SQUARE:
        return None
    squares = precisions[:, row, column] * (2 - (row == column))
    terms = np.column_stack([1 + np.vecdot(pulls, means), -2 * pulls, squares])
    heights = terms @ monomials(points - origin, 2).T
    np.reciprocal(heights, out=heights)
    for _ in range(int(np.log2(POWER / 2))):
        heights *= heights
    return heights


def _log_peak(size: int) -> float:
    """The log of Student's peak over that of the normal with the same scale."""
    half = (POWER - size) / 2
    return float(special.gammaln(POWER / 2) - special.gammaln(half) - size / 2 * np.log(half))
