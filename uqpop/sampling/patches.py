"""Importance sampling of one target that no map can straighten, from a patchwork of local normals.

Each patch is the Laplace approximation of the target within a window. New patches go where the
weights are heaviest (Raftery and Bao, 2010), and all take the share of the mass that they were
found to cover (Douc and others, 2007). Weights cannot show a stretch of ridge that no draw reaches,
so a sample is offered only if fresh points on the ridge all lie under patches.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, monomials, seeded_sobol
from uqpop.sampling.adaptive import DEFENSIVE, weighted_by
from uqpop.sampling.gauss_newton import Surface
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import exponentials, pieces, resample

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
# A point counts if the ridge there is within so many nats of its heaviest. It lies under no patch
# if it has this many times the mean weight. The search ends when such are found so many times.
COUNTED, BARE, MOST_BARE = 9.0, 50.0, 3
# Rounding must leave a squared distance right to about 0.001.
LARGEST_SQUARE = 1e12
ONLY = np.zeros(1, np.intp)


def patchwork(
    surface: Surface,
    weigh: Callable[[FloatArray], tuple[FloatArray, ...]],
    on_ridge: Callable[[], FloatArray],
    prior: Mixture,
    wanted: int,
    rng: np.random.Generator,
    rough: bool,
) -> Iterator[WeightedSample]:
    """Ever better samples of about the `wanted` effective size, for the caller to judge.

    `on_ridge` gives new points from all over the target's ridges. A `rough` sample is not tested
    at them.
    """
    patches, count, failures = _patches(surface, on_ridge()), 0, 0
    for turn in range(1, MOST_ROUNDS + 1):
        proposal = patches.beside(prior, DEFENSIVE)
        points = _drawn(proposal, count or TRIAL, rng)
        scores, log_tilt, level = weigh(points)
        log_weights, covered = _weighed(proposal, points, level[0])
        drawn = weighted_by(scores, log_tilt, log_weights[None])[0]
        share, heaviest = drawn.effective_size / len(points), drawn.weights.argsort()[-ADDED:]
        if not share > 0:
            return
        centres = points[heaviest]
        tested = count and not rough
        if tested and len(bare := _bare(surface, proposal, on_ridge(), drawn.log_evidence)):
            centres, failures = np.vstack([bare, centres])[: 2 * ADDED], failures + 1
            if failures == MOST_BARE:
                return
        elif count:
            yield drawn
        ready = share >= (LOW_SHARE if turn == MOST_ROUNDS - 1 else GOOD_SHARE)
        count = max(TRIAL, int(wanted / share)) if ready and turn >= LEAST_ROUNDS else 0
        covered = covered[:-1] + patches.weights
        kept = np.argsort(covered)[len(centres) - MOST_PATCHES :]
        patches = replace(patches[kept], weights=covered[kept] / covered[kept].sum())
        patches = patches.beside(_patches(surface, centres), drawn.weights[heaviest].sum() / 2)


def _bare(surface: Surface, proposal: Mixture, points: FloatArray, evidence: float) -> FloatArray:
    """Those of these points on a ridge that count, and that the proposal does not cover."""
    points, levels, _, curvatures = surface.at(points, ONLY.repeat(len(points)))
    masses = levels - np.linalg.slogdet(curvatures)[1] / 2
    weights = _weighed(proposal, points, levels)[0] - evidence
    return points[(masses > masses.max() - COUNTED) & (weights > np.log(BARE))]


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
    size, chosen = mixture.means.shape[1], resample(mixture.weights, count, rng)
    stretch = np.sqrt((POWER - size) / rng.chisquare(POWER - size, (count, 1, 1)))
    standard = stretch * rng.standard_normal((count, 1, size))
    return mixture.means[chosen] + np.vecdot(mixture.factors[chosen], standard)


def _weighed(mixture: Mixture, points: FloatArray, levels: FloatArray) -> tuple[FloatArray, ...]:
    """The target's `levels` less the log density of Student's t; and each component's share of it.

    The distances are expanded in monomials, so that one matrix product gives them all. The density
    is infinite if rounding rules it, which leaves the points no weight.
    """
    size, origin = points.shape[1], mixture.means[mixture.weights.argmax()]
    terms, powers = mixture.distance_terms(origin) / (POWER - size), monomials(points - origin, 2)
    terms[:, 0] += 1
    (peaks, top), half = exponentials(mixture.log_peaks), (POWER - size) / 2
    top += special.gammaln(POWER / 2) - special.gammaln(half) - size / 2 * np.log(half)
    squares = np.vecdot(mixture.precisions.diagonal(0, 1, 2), (mixture.means - origin) ** 2)
    if squares.max() > LARGEST_SQUARE * (POWER - size):
        top = np.inf
    target, total, covered = exponentials(levels)[0], np.empty(len(points)), 0 * peaks
    for some in pieces(len(points), 4 * len(peaks)):
        heights = terms @ powers[some].T
        np.reciprocal(heights.clip(1, 1e30, out=heights), out=heights)
        for _ in range(int(np.log2(POWER / 2))):
            heights *= heights
        total[some] = peaks @ heights
        covered += peaks * (heights @ (target[some] / total[some].clip(1e-140) ** 2))
    return levels - np.log(total) - top, covered / covered.sum().clip(1e-300)
