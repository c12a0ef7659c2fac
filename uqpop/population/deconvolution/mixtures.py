"""A population that is not normal, from individuals who each have their own uncertainty.

This is extreme deconvolution (Bovy, Hogg and Roweis, 2011), in the normal scores.
"""

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.population.deconvolution.likelihoods import Likelihoods
from uqpop.population.inversion.predictive import predictive
from uqpop.population.inversion.smoothing import MOST_COMPONENTS
from uqpop.sampling.mixture import Mixture, shares
from uqpop.sampling.mixture_fit import fit_mixture, relative_axes

ROWS_PER_COMPONENT = 5  # for each parameter, and once more
# Every start gets a few steps, and the best two all that they need.
TRIAL_STEPS, MOST_STEPS = 15, 200
# Splitting misses a small group, which shows as a gap of this share of a standard deviation.
WIDE_GAP = 0.3
# Iteration stops when the mean log likelihood gains less than this.
TOLERANCE = 1e-4
# The least variance of a score, which keeps a population with no spread invertible.
LEAST_VARIANCE = 1e-12
# The doubt about a spread is held in groups of draws that end at these shares, widest last, by the
# most individuals that they suit.
GROUPS = {60: (0.25, 0.55, 0.8, 0.93, 0.985), 300: (0.5, 0.9), np.inf: ()}


def deconvolved(
    each: Likelihoods, mixture: Mixture, steps: int = MOST_STEPS, goal: float = -np.inf
) -> tuple[Mixture, float]:
    """The likeliest mixture near this one, and its mean log likelihood.

    The search is given up once its steps, which grow shorter, could not bring that to the `goal`.
    """
    size, level = mixture.means.shape[1], -np.inf
    for left in range(steps, 0, -1):
        levels, centres, spreads = each.under(mixture)
        weights, totals = shares(levels)
        previous, level = level, float(totals.mean())
        if level - previous < max(TOLERANCE, (goal - level) / left):
            break
        counts = weights.sum(axis=1)
        weights /= counts[:, None]
        means = np.einsum("ki,kia->ka", weights, centres)
        gaps = centres - means[:, None]
        covariances = np.einsum("ki,kiab->kab", weights, spreads)
        covariances += (gaps.mT * weights[:, None]) @ gaps + LEAST_VARIANCE * np.eye(size)
        mixture = Mixture(counts / counts.sum(), means, (covariances + covariances.mT) / 2)
    return mixture, level


def mixture_starts(each: Likelihoods, normal: Mixture) -> list[Mixture]:
    """Mixtures that the individuals' means under this `normal` hint at; perhaps none."""
    _, (centres,), (spreads,) = each.under(normal)
    most = min(MOST_COMPONENTS, len(centres) // (ROWS_PER_COMPONENT * (centres.shape[1] + 1)))
    starts = [_parted(centres, centres.shape[1] + 2)] * (most > 1)
    # Means lie along the lines on which few readings leave them, and so hint at too many groups.
    while len((own := fit_mixture(centres, most, iterations=50)).weights) > 1:
        starts, most = [*starts, own], len(own.weights) * 2 // 3
    return [own.blurred(spreads.mean(axis=0)) for own in starts if len(own.weights) > 1]


def best_mixture(
    each: Likelihoods, normal: Mixture, starts: list[Mixture]
) -> tuple[Mixture, float]:
    """The likeliest normal, or a mixture that Schwarz's criterion prefers; and by how many nats.

    A thin component can fit lucky draws, so each is judged by draws that it has not seen.
    """
    (seen, unseen), count, size = each.halves(), len(each), normal.means.shape[1]
    (normal, usual), cost = deconvolved(seen, normal), (size + 1) * (size + 2) / 4 * np.log(count)
    level = unseen.log_evidences(normal).sum()

    def gain(own: Mixture) -> float:
        real = own.weights.min() * count > size + 1.5 and np.abs(own.means).max() < SCORE_LIMIT
        found = unseen.log_evidences(own).sum() - level - cost * (len(own.weights) - 1)
        return found if real else -np.inf

    trials = sorted((deconvolved(seen, start, TRIAL_STEPS)[0] for start in starts), key=gain)
    found = (deconvolved(seen, own, goal=usual + cost / count)[0] for own in trials[::-1][:2])
    return next(((own, nats) for own in found if (nats := gain(own)) > 0), (normal, 0.0))


def _parted(points: FloatArray, least: int) -> Mixture:
    """The groups of at least `least` on the two sides of the widest gap, if that is wide at all."""
    ordered = np.sort(points, axis=0)[least - 1 : len(points) - least + 1]
    gaps, groups = np.diff(ordered, axis=0) / points.std(axis=0).clip(1e-300), [points]
    if gaps.max(initial=0) > WIDE_GAP:
        place = np.unravel_index(gaps.argmax(), gaps.shape)
        groups = [
            points[side] for side in np.equal.outer([0, 1], points[:, place[1]] > ordered[place])
        ]
    spreads = [np.atleast_2d(np.cov(group.T)) for group in groups]
    sizes, means = np.array(list(map(len, groups))), [group.mean(axis=0) for group in groups]
    return Mixture(sizes / len(points), np.array(means), np.array(spreads))


def next_individual(
    each: Likelihoods,
    mixture: Mixture,
    rng: np.random.Generator,
    integers: BoolArray | bool = False,
) -> Mixture:
    """The scores of one more individual, with the mixture's means and spreads integrated out.

    Where on its step one of the `integers` lies is no doubt about it.
    """
    (levels, _, spreads), smooth = each.under(mixture), np.logical_not(integers)
    spreads = spreads * np.outer(smooth, smooth)
    parts = []
    for own, spread, mean, covariance in zip(
        shares(levels)[0], spreads, mixture.means, mixture.covariances, strict=True
    ):
        # Fits with one common noise would tell as much as these do with their several noises.
        axes, left = relative_axes(covariance, np.average(spread, axis=0, weights=own))
        total = axes / (1 - left).clip(1e-9) @ axes.T
        seen = Mixture(np.ones(1), mean[None], total[None])
        part = predictive(seen, round(own.sum()), total - covariance, rng)
        # Doubt about a spread never makes it wider than the initial distribution's.
        sizes, axes = np.linalg.eigh(part.covariances)
        widest = np.maximum(1, 2 * np.einsum("kab,ac,kcb->kb", axes, covariance, axes))
        covariances = (axes * sizes.clip(LEAST_VARIANCE, widest)[:, None, :]) @ axes.mT
        part = thinned(Mixture(part.weights, part.means, covariances), 2 * own.sum())
        parts.append((own.mean() * part.weights, part.means, part.covariances))
    return Mixture(*map(np.concatenate, zip(*parts, strict=True)))


def thinned(draws: Mixture, count: float) -> Mixture:
    """A few components for many, each with the moments of draws that are about as wide."""
    order = np.argsort(np.linalg.slogdet(draws.covariances)[1])
    ends = next(ends for most, ends in GROUPS.items() if count <= most)
    groups = (
        np.digitize(np.cumsum(draws.weights[order]) - draws.weights[order] / 2, ends)
        if ends
        else 0 * order
    )
    parts = []
    for group in np.unique(groups):
        own = draws[order[groups == group]]
        share = own.weights.sum()
        parts.append((share, *Mixture(own.weights / share, own.means, own.covariances).moments))
    return Mixture(*map(np.array, zip(*parts, strict=True)))
