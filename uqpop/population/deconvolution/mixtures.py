"""A population that is not normal, from fits that each have their own uncertainty.

This is extreme deconvolution (Bovy, Hogg and Roweis, 2011), in the normal scores.
"""

from collections.abc import Callable

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.inversion.predictive import predictive
from uqpop.population.inversion.smoothing import MOST_COMPONENTS
from uqpop.sampling.mixture import Mixture, shares
from uqpop.sampling.mixture_fit import fit_mixture

ROWS_PER_COMPONENT = 5  # for each parameter, and once more
MOST_STEPS = 200
# A quadratic holds within this many standard deviations of the posterior that it was matched to.
REACH = 3.0
# Splitting misses a small group, which shows as a gap of this share of a standard deviation.
WIDE_GAP = 0.3
# Iteration stops when the mean log likelihood gains less than this.
TOLERANCE = 1e-4
# The least variance of a score, which keeps a population with no spread invertible.
LEAST_VARIANCE = 1e-12
# The doubt about a spread is held in groups of draws that end at these shares, widest last, by the
# most individuals that they suit.
GROUPS = {60: (0.25, 0.55, 0.8, 0.93, 0.985), 300: (0.5, 0.9), np.inf: ()}


def _parts(fits: Fits, mixture: Mixture) -> tuple[FloatArray, FloatArray, FloatArray]:
    """By component and individual: the log of weight times evidence, the mean, the covariance."""
    means, covariances = mixture.means[:, None], mixture.covariances[:, None]
    centres, spreads = fits.given(means, covariances)
    steps, gaps = centres - fits.scores, centres - means
    levels = np.vecdot(steps, 2 * fits.gradient - np.vecdot(fits.information, steps[..., None, :]))
    levels -= np.vecdot(gaps @ np.linalg.inv(mixture.covariances), gaps)
    levels += np.linalg.slogdet(spreads)[1] - np.linalg.slogdet(covariances)[1]
    return np.log(mixture.weights)[:, None] + levels / 2, centres, spreads


def deconvolved(fits: Fits, start: Mixture | None = None) -> tuple[Mixture, float]:
    """The likeliest mixture near `start`, or the likeliest normal, and its mean log likelihood."""
    size, level = fits.scores.shape[1], -np.inf
    mixture = start or Mixture.standard(size)
    for _ in range(MOST_STEPS):
        levels, centres, spreads = _parts(fits, mixture)
        weights, totals = shares(levels)
        previous, level = level, float(totals.mean())
        if level - previous < TOLERANCE:
            break
        counts = weights.sum(axis=1)
        weights /= counts[:, None]
        means = np.einsum("ki,kia->ka", weights, centres)
        gaps = centres - means[:, None]
        covariances = np.einsum("ki,kiab->kab", weights, spreads)
        covariances += (gaps.mT * weights[:, None]) @ gaps + LEAST_VARIANCE * np.eye(size)
        mixture = Mixture(counts / counts.sum(), means, (covariances + covariances.mT) / 2)
    return mixture, level


def best_mixture(
    fits: Fits, penalty: float = 1.0, gain: Callable[[Mixture], float] | None = None
) -> Mixture:
    """A normal, or a mixture if Schwarz's criterion, with this share of its penalty, prefers it.

    One that takes individuals to where their quadratics say nothing needs the exact `gain` in log
    likelihood over the normal.
    """
    (count, size), (normal, level) = fits.scores.shape, deconvolved(fits)
    most = min(MOST_COMPONENTS, count // (ROWS_PER_COMPONENT * (size + 1)))
    centres, spreads = fits.given(normal.means[0], normal.covariances[0])
    starts = fit_mixture(centres, most, iterations=50), _parted(centres, size + 2)
    best, cost = normal, penalty * (size + 1) * (size + 2) / 4 * np.log(count) / count
    for start in (start for start in starts if 1 < len(start.weights) <= most):
        mixture, found = deconvolved(fits, start.blurred(spreads.mean(axis=0)))
        levels, moved, _ = _parts(fits, mixture)
        distances = np.vecdot(
            moved - centres, np.vecdot(np.linalg.inv(spreads), (moved - centres)[..., None, :])
        )
        near = np.average(distances, axis=1, weights=shares(levels)[0] + 1e-300).max() < REACH**2
        price = cost * (len(start.weights) - 1)
        better = mixture.weights.min() * count > size + 1.5 and found - price > level
        better &= np.abs(mixture.means).max() < SCORE_LIMIT or near
        if better and (near or (gain and gain(mixture) > count * price)):
            best, level = mixture, found - price
    return best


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


def next_individual(fits: Fits, mixture: Mixture, rng: np.random.Generator) -> Mixture:
    """The scores of one more individual, with the mixture's means and spreads integrated out."""
    levels, _, spreads = _parts(fits, mixture)
    parts = []
    for own, spread, mean, covariance in zip(
        shares(levels)[0], spreads, mixture.means, mixture.covariances, strict=True
    ):
        # Fits with one common noise would tell as much as these do with their several noises.
        precisions = np.linalg.solve(covariance, spread @ fits.information)
        total = np.linalg.inv(np.average(precisions, axis=0, weights=own))
        total = (total + total.T) / 2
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
