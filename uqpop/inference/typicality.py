"""The prior-predictive p-value: how usual an individual's data are under a prior."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, generator, monomials
from uqpop.distributions.base import normal_scores
from uqpop.inference.density import PriorDensity
from uqpop.inference.linear import Linear, conjugate_noise
from uqpop.inference.predictive import Predictive
from uqpop.inference.problem import Problem
from uqpop.inference.refusals import fit_probability
from uqpop.likelihood.likelihood import BATCH, Likelihood
from uqpop.likelihood.model_error import TAIL_WIDENING
from uqpop.sampling.mixture import Mixture, log_standard_normal, shares
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.weights import resample

# Between these p-values an answer moves from the population's to ordinary Bayes', smoothly in
# log p. Below the second the individual is called atypical.
USUAL, ATYPICAL = 0.005, 0.001
# The factor on a learned error at these p-values. It stops, so that no misfit is excused.
WIDENINGS = {USUAL: 1.0, 1e-4: TAIL_WIDENING, 1e-9: 3.0}
# A direction counts if the initial distribution moves it by this share of its noise's variance.
FAINT = 0.1
REPLICATES, FITTED, MOST_COMPONENTS = 16384, 4096, 8
# A tangent is fitted to this many samples for each of its terms.
NEAR = 32
# Values that differ by less than this share are tied.
ROUNDING = 1e-11


def ordinary_share(p: FloatArray) -> FloatArray:
    """The share of an answer that is made under the initial distribution."""
    way = np.nan_to_num(np.log(USUAL / p.clip(ATYPICAL, USUAL)) / np.log(USUAL / ATYPICAL))
    return way**2 * (3 - 2 * way)


def judged(problem: Problem) -> Iterator[tuple[Problem, FloatArray]]:
    """The problem in parts, each with its p-values. Rare readings get a wider learned error.

    A table shows the size of the model's error, but not its far tail. Were that tail taken as
    normal, an unusual error would be blamed on the parameters, and extrapolated with confidence.
    """
    p, error = p_values(problem), problem.likelihood.error
    rarity = np.ones(len(p))
    if error.notes:  # the p-value sees only what the parameters could do
        rarity = np.fmin(p, fit_probability(problem.likelihood, problem.peak_misfits()))
    rare = rarity < USUAL
    if not rare.all():
        yield problem[np.flatnonzero(~rare)], p[~rare]
    if len(rows := np.flatnonzero(rare)):
        depths, factors = -np.log(list(WIDENINGS)), list(WIDENINGS.values())
        widening = np.interp(-np.log(rarity[rows].clip(1e-300)), depths, factors)[:, None, None]
        wider = problem[rows].with_error(replace(error[rows], widening=widening))
        yield wider, np.maximum(p[rows], p_values(wider))


def p_values(problem: Problem) -> FloatArray:
    """For one site, the two-sided tail probability; for more, that of lying further out.

    It is NaN if readings cannot be simulated.
    """
    likelihood = problem.likelihood
    if not likelihood.can_draw:
        return np.full(len(problem), np.nan)
    if conjugate_noise(likelihood):
        return np.array([Linear(*problem.alone(0)).regression.p_value])
    if problem.shares_samples and len(likelihood.sites) == 1 and not likelihood.others:
        return _of_one_site(problem)
    ranged = any(group.ranged for group in likelihood.others)
    simulated = problem.shares_samples and len(likelihood.sites) == 1 and not ranged
    if likelihood.has_slopes and problem.is_smooth and not simulated:
        return _linearised(problem)
    return np.array([_simulated(*problem.alone(row)) for row in range(len(problem))])


def predictive(density: PriorDensity, likelihood: Likelihood) -> Predictive:
    """The prior's distribution of the output at one individual's one site."""
    return density.remember(
        ("predictive", likelihood.sites.key),
        lambda: Predictive.of(likelihood.expected(density.samples)[:, 0], density.weighted.weights),
    )


def _of_one_site(problem: Problem) -> FloatArray:
    likelihood, p = problem.likelihood, np.empty(len(problem))
    widths = likelihood.normal.widths[:, 0] * np.exp(likelihood.normal.log_shrinkage)
    kinds = np.column_stack([likelihood.sites.columns, likelihood.sites.settings[:, 0]])
    while len(rows := np.flatnonzero(~np.isnan(kinds[:, 0]))):
        rows = rows[(kinds[rows] == kinds[rows[0]]).all(axis=1)]
        expected = predictive(problem.density, likelihood[rows[0]])
        p[rows] = expected.p_values(likelihood.normal.means[rows, 0], widths[rows])
        kinds[rows] = np.nan
    return p


def _linearised(problem: Problem) -> FloatArray:
    """With the readings' normal scores taken as linear about each peak, as in FORM."""
    size = len(problem.density.model.initial)
    points, scores, slopes, found = (_tangents if problem.can_climb else _regressions)(problem)
    left, sizes, right = np.linalg.svd(slopes[..., :size], full_matrices=False)
    counted = (sizes**2 > FAINT) | (np.arange(sizes.shape[1]) == 0)
    # Along each direction, the readings are the parameters' image plus noise of about unit size.
    sizes = np.where(counted, sizes, 0.0)
    scale = np.hypot(sizes, 1)[..., None]
    image, others = sizes[..., None] * right / scale, left.mT @ slopes[..., size:] / scale
    others *= counted[..., None]
    seen = np.vecdot(image, points[..., :size]) + np.vecdot(others, points[..., size:])
    seen += counted * np.vecdot(left.mT, scores) / scale[..., 0]
    noise = others @ others.mT + np.eye(sizes.shape[1]) * (scale**-2 + 1e-14)
    prior = problem.priors.mixture
    covariances = image[:, None] @ prior.covariances @ image.mT[:, None] + noise[:, None]
    weights = np.broadcast_to(prior.weights, covariances.shape[:2])
    p = outside(Mixture(weights, prior.means @ image.mT, covariances), seen, counted)
    return np.where(found, p, 0.0)


def _tangents(problem: Problem) -> tuple[np.ndarray, ...]:
    """The peaks, the readings' scores there, how fast those fall, and who has a peak."""
    (posteriors, peaks), likelihood = problem.climbed, problem.likelihood
    points = peaks.points[:, :1]
    steps = peaks.step * np.eye(points.shape[2] + 1, points.shape[2], -1)
    _, outputs, extra = posteriors.at(points + steps)
    scores = likelihood.residuals(outputs, extra, scores=True)
    scores = np.concatenate([scores, extra[..., len(likelihood.unknowns) :]], axis=-1)
    scores = np.nan_to_num(scores).clip(-1e100, 1e100)
    slopes = (scores[:, :1] - scores[:, 1:]).mT / peaks.step
    return points, scores[:, :1], slopes, np.isfinite(peaks.levels[:, 0])


def _regressions(problem: Problem) -> tuple[np.ndarray, ...]:
    """The same from the likeliest of the prior's samples, for a model that cannot be run."""
    each = []
    for density, likelihood in map(problem.alone, range(len(problem))):
        samples, extra = density.samples, density.extra_scores(likelihood.extra_count)
        points = np.hstack([samples.scores, extra])
        levels = likelihood.over(likelihood.log_density, samples, extra)
        levels += density.weighted.log_tilt + log_standard_normal(points)
        count = min(NEAR * (points.shape[1] + 1), len(points) - 1)
        rows = np.argpartition(-levels, count)[:count]
        outputs, centre = likelihood.outputs(samples[rows], extra[rows]), points[rows].mean(axis=0)
        scores = np.nan_to_num(likelihood.residuals(outputs, extra[rows], True)).clip(-1e100, 1e100)
        fit = np.linalg.lstsq(monomials(points[rows] - centre, 1), scores)[0]
        each.append((centre[None], fit[:1], -fit[1:].T, np.isfinite(levels.max())))
    return tuple(map(np.array, zip(*each, strict=True)))


def outside(mixture: Mixture, points: FloatArray, counted: BoolArray) -> FloatArray:
    """The chance of lying further out than each individual's point, in the `counted` directions.

    That is a chi-squared tail after Rosenblatt's transform, which is uniform for any mixture. A
    point between two peaks is in no tail, so a bound on the mass at lower densities caps it.
    """
    factors, freedom = mixture.factors, counted.sum(axis=1)
    white = points[:, None] - mixture.means
    for axis in range(points.shape[1]):  # NumPy would solve these triangles as general matrices
        white[..., axis] /= factors[..., axis, axis]
        white[..., axis + 1 :] -= factors[..., axis + 1 :, axis] * white[..., axis, None]
    log_weights = np.log(mixture.weights.clip(1e-300))
    log_scales = np.log(factors.diagonal(0, 2, 3))
    levels = -(white**2) / 2 - log_scales
    after = log_weights[..., None] + np.cumsum(levels, axis=2)
    given, nearer = shares(after - levels)[0], special.ndtr(-np.abs(white))
    sides = (np.where(side < 0, nearer, 1 - nearer) for side in (white, -white))
    tails = (np.einsum("ikj,ikj->ij", given, side).clip(1e-300) for side in sides)
    tail = special.chdtrc(freedom, (normal_scores(*tails) ** 2 * counted).sum(axis=1))
    peaks = log_weights - log_scales.sum(axis=2)
    depths = 2 * (peaks - shares(after[..., -1:])[1]).clip(0)
    lower = np.vecdot(mixture.weights, special.chdtrc(freedom[:, None], depths))
    return np.minimum(tail, 2 * lower)


def _simulated(density: PriorDensity, likelihood: Likelihood) -> float:
    """By the rank of one individual's readings among those of simulated ones."""
    rng, count = generator(None), int(np.clip(BATCH // likelihood.width, FITTED, REPLICATES))
    if likelihood.width <= 4 and not len(density.model.conditions):
        likelihood.sites.at(density.samples)
        count = len(density.samples)
    rows = resample(density.weighted.weights, count, rng)
    extra = density.extra_scores(likelihood.extra_count)[rows]

    def simulate(outputs: FloatArray, extra: FloatArray) -> FloatArray:
        return _site_means(likelihood, *likelihood.replicate(outputs, extra, rng))

    simulated = likelihood.over(simulate, density.samples[rows], extra)
    simulated = simulated[np.isfinite(simulated).all(axis=1)]
    seen = _site_means(likelihood, *likelihood.observed)
    if len(simulated) < FITTED // 40:
        return 0.0
    both = np.column_stack(
        [_gaussian(each, own) for each, own in zip(simulated.T, seen[0], strict=True)]
    )
    if both.shape[1] == 1:
        ties = np.abs(simulated - seen) <= ROUNDING * np.abs(seen)
        tail = min(((simulated < seen) | ties).mean(), ((simulated > seen) | ties).mean())
        return float(min(1.0, 2 * tail) if tail else 2 * special.ndtr(-abs(both[-1, 0])))
    # The readings move together in no more directions than there are unknowns; the rest is noise.
    _, sizes, axes = np.linalg.svd(both[:512], full_matrices=False)
    both = both @ axes[sizes > 1e-6 * sizes[0]][: len(density.model.initial) + 1].T
    levels = fit_mixture(both[:FITTED], MOST_COMPONENTS).log_density(both)
    if lower := (levels[:-1] <= levels[-1] + ROUNDING).mean():
        return float(lower)
    return float(np.exp(levels[-1] - levels[:-1].min()) / len(levels))


def _gaussian(simulated: FloatArray, seen: float) -> FloatArray:
    """Normal scores of the simulated values and, last, of the seen one, which may lie past them."""
    distinct, index, counts = np.unique(simulated, return_inverse=True, return_counts=True)
    scores = special.ndtri((np.cumsum(counts) - counts / 2) / len(simulated))
    slope = np.ptp(scores) / (np.ptp(distinct) or 1.0)
    beyond = (seen - np.clip(seen, distinct[0], distinct[-1])) * slope
    return np.r_[scores[index], np.interp(seen, distinct, scores) + np.clip(beyond, -1e3, 1e3)]


def _site_means(likelihood: Likelihood, means: FloatArray, others: list[FloatArray]) -> FloatArray:
    """The mean at each site that is read; of the middle half, unless the noise is normal."""
    counts = 1.0 * np.isfinite(likelihood.normal.widths)
    totals = np.zeros((len(counts), len(means)))
    totals[counts > 0] = means.T
    for values, group in zip(others, likelihood.others, strict=True):
        place = group.site[group.taken]
        order = np.argsort(place)
        for same in np.split(order, 1 + np.flatnonzero(np.diff(place[order]))):
            site, repeats = place[same[0]], values[:, same]
            # Under heavy tails a plain mean is as wild as its wildest reading.
            if cut := (repeats.shape[1] + 1) // 4:
                repeats = np.sort(repeats, axis=1)[:, cut:-cut]
            totals[site] += repeats.sum(axis=1)
            counts[site] += repeats.shape[1]
    return totals[counts > 0].T / counts[counts > 0]
