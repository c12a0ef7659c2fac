"""Hierarchical Bayes: a normal population of scores whose mean and covariance are unknown.

The mean has a normal prior, and the standard deviations have the half-t priors of Huang and Wand
(2013). Together they give about the initial distribution where the table says nothing.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.population.deconvolution import deconvolved
from uqpop.population.fits import Fits, best_scores
from uqpop.population.scatter import Scatter
from uqpop.sampling.mixture import Mixture

MEAN_VARIANCE, SPREAD_SCALE, FREEDOM = 0.5, 0.5, 4
STARTING_ROUNDS = 2
WARM_UP, SWEEPS, NODES, WANDERING = 200, 400, 32, 30
# Several chains run side by side while they hold no more than this many individuals in all.
MOST_CHAINS, ROOM = 8, 512
# With this many readings for each parameter, a likelihood is taken to be its quadratic.
MANY_READINGS = 50
# The sizes of an individual's moves, as shares of a fresh draw. Short ones follow curved ridges.
REACHES = np.array([1.0, 1.0, 0.5, 0.15])


def hierarchical(
    scatter: Scatter, fits: Fits, rng: np.random.Generator
) -> tuple[Mixture, FloatArray]:
    """The scores of one more individual, and one posterior draw of each known individual's."""
    count, size = fits.scores.shape
    chains = int(np.clip(ROOM // count, 1, MOST_CHAINS))
    rows = np.tile(np.arange(count), chains)
    # Fits that are each loose along a curve lie on a line across those curves. A chain would take
    # thousands of sweeps to spread them, so they first wander under the likeliest normal.
    for _ in range(STARTING_ROUNDS):
        normal = deconvolved(fits)[0]
        fits = Fits.at(scatter, best_scores(scatter, fits.scores, prior=normal)[0])
    state = first = fits.subset(rows)
    long = np.median(scatter.cells.records.seen.sum(axis=1)) >= MANY_READINGS * size
    local = first.moved if long else lambda scores: Fits.at(scatter, scores, rows)
    mean, precision = (
        part.repeat(chains, 0) for part in (normal.means, np.linalg.inv(normal.covariances))
    )
    means, covariances = [], []
    for sweep in range(WARM_UP + SWEEPS):
        covariance = np.linalg.inv(precision)
        state = _move(state, local, mean.repeat(count, 0), covariance.repeat(count, 0), rng)
        if sweep < WANDERING:
            continue
        scores = state.scores.reshape(chains, count, size)
        spread = np.linalg.inv(count * precision + np.eye(size) / MEAN_VARIANCE)
        centre = (spread @ precision @ scores.sum(axis=1)[:, :, None])[:, :, 0]
        if sweep >= WARM_UP:  # with the population's mean integrated out
            means.append(centre)
            covariances.append(covariance + spread)
        normals = rng.standard_normal((chains, size, 1))
        mean = centre + (np.linalg.cholesky(spread) @ normals)[:, :, 0]
        precision = _precision(scores - mean[:, None], precision, rng)
    return _thinned(np.concatenate(means), np.concatenate(covariances)), state.scores[:count]


def _thinned(means: FloatArray, covariances: FloatArray) -> Mixture:
    """A mixture of a few components, each with the moments of draws that are about as wide."""
    groups = np.array_split(np.argsort(np.linalg.slogdet(covariances)[1]), NODES)
    centres = np.array([means[group].mean(axis=0) for group in groups])
    pooled = [
        covariances[group].mean(axis=0) + np.cov(means[group].T, bias=True) for group in groups
    ]
    return Mixture(np.array(list(map(len, groups))) / len(means), centres, np.array(pooled))


def wandered(
    scatter: Scatter, scores: FloatArray, rows: IntArray, rng: np.random.Generator
) -> FloatArray:
    """A draw of each of these individuals' scores from its posterior under the initial density."""
    local, size = partial(Fits.at, scatter, rows=rows), scores.shape[1]
    state, covariance = local(scores), np.tile(np.eye(size), (len(rows), 1, 1))
    for _ in range(WANDERING):
        state = _move(state, local, 0 * scores, covariance, rng)
    return state.scores


def _precision(gaps: FloatArray, precision: FloatArray, rng: np.random.Generator) -> FloatArray:
    """A Gibbs draw of each chain's precision, given its individuals' gaps from its mean."""
    chains, count, size = gaps.shape
    rates = FREEDOM * np.diagonal(precision, axis1=1, axis2=2) + SPREAD_SCALE**-2
    scales = rng.gamma((FREEDOM + size) / 2, 1 / rates)
    squares = gaps.mT @ gaps + 2 * FREEDOM * scales[:, :, None] * np.eye(size)
    normals = rng.standard_normal((chains, size, FREEDOM + size - 1 + count))
    roots = np.linalg.solve(np.linalg.cholesky(squares).mT, normals)
    return roots @ roots.mT


def _move(
    state: Fits,
    local: Callable[[FloatArray], Fits],
    mean: FloatArray,
    covariance: FloatArray,
    rng: np.random.Generator,
) -> Fits:
    """A Metropolis step for each individual, proposed from its posterior's local quadratic."""
    reach = rng.choice(REACHES, (len(mean), 1))
    precision = np.linalg.inv(covariance)

    def proposal(start: Fits) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Its centre, the root of its precision, and the log posterior density at the start."""
        centre = start.given(mean, covariance)[0]
        gaps = start.scores - mean
        level = -(start.misfit + np.einsum("ia,iab,ib->i", gaps, precision, gaps)) / 2
        root = np.linalg.cholesky(start.information + precision).mT / reach[:, :, None]
        return centre + np.sqrt(1 - reach**2) * (start.scores - centre), root, level

    centre, root, level = proposal(state)
    normals = rng.standard_normal(mean.shape)
    scores = centre + np.linalg.solve(root, normals[:, :, None])[:, :, 0]
    inside = (np.abs(scores) < SCORE_LIMIT).all(axis=1)
    trial = local(np.where(inside[:, None], scores, state.scores))
    # Where a model runs away, its slopes are too steep to factorise; no such move is taken.
    inside &= np.isfinite(trial.misfit) & (trial.misfit < state.misfit + 1e4)
    trial = _chosen(inside, trial, state)
    back_centre, back_root, trial_level = proposal(trial)
    back = (back_root @ (state.scores - back_centre)[:, :, None])[:, :, 0]
    log_odds = trial_level - level + ((normals**2).sum(axis=1) - (back**2).sum(axis=1)) / 2
    log_odds += np.log(np.diagonal(back_root, 0, 1, 2) / np.diagonal(root, 0, 1, 2)).sum(axis=1)
    return _chosen(-rng.exponential(size=len(mean)) < log_odds, trial, state)


def _chosen(taken: BoolArray, trial: Fits, state: Fits) -> Fits:
    pairs = zip(vars(trial).values(), vars(state).values(), strict=True)
    return Fits(*(np.where(taken, new.T, old.T).T for new, old in pairs))
