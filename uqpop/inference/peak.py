"""The most probable parameters."""

from itertools import product
from operator import itemgetter

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.distributions import SCORE_LIMIT, Initial
from uqpop.inference.density import PriorDensity
from uqpop.inference.gradients import STEP, posterior_slope
from uqpop.inference.linear import Linear, conjugate_noise
from uqpop.likelihood.likelihood import Likelihood
from uqpop.sampling import gauss_newton
from uqpop.sampling.approximation import frame
from uqpop.sampling.laplace import climb
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.target import WeightedSample

# The best samples lie on every peak that could be the highest.
STARTS = 6
LEAST_GAIN = 1e-9  # in log density


def most_probable(
    density: PriorDensity, likelihood: Likelihood, weighted: WeightedSample
) -> FloatArray:
    """The parameters and the noise's unknowns with the highest density in the user's units."""
    if noise := conjugate_noise(likelihood):
        fit = Linear(density, likelihood).regression
        variance = (fit.freedom + fit.misfit) / (fit.freedom + fit.count + len(fit.mean) + 1)
        parameters = density.model.initial.from_scores(fit.mean[None])[0]
        return np.r_[parameters, noise.sd * np.sqrt(variance)]
    named = Initial(density.model.initial.laws | likelihood.unknowns.laws)
    slope, size = posterior_slope(density, likelihood), len(named)

    def change_of_units(scores: FloatArray) -> FloatArray:
        scores = scores[:, :size].clip(-SCORE_LIMIT, SCORE_LIMIT)
        values = named.from_scores(scores)
        log_densities = (block.law.log_density(values[:, block.columns]) for block in named.blocks)
        return sum(log_densities, -log_standard_normal(scores))

    def in_units(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        (level, gradient), steps = slope(scores), STEP * np.eye(scores.shape[1])
        with np.errstate(invalid="ignore"):
            change = change_of_units(scores + steps) - change_of_units(scores - steps)
        gradient += np.where(np.isfinite(change), change, 0.0) / (2 * STEP)
        return level + change_of_units(scores), gradient

    examples, _, factor = frame(weighted, generator(None))
    target = density.target(likelihood)
    levels = target.log_density(examples) + change_of_units(examples)

    def evaluate(points: FloatArray, _: IntArray) -> tuple[FloatArray, FloatArray]:
        scores, shape = points.reshape(-1, points.shape[2]), (*points.shape[:2], -1)
        residuals = np.hstack([target.residuals(scores), scores]).reshape(shape)
        return (target.log_density(scores) + change_of_units(scores)).reshape(shape[:2]), residuals

    if likelihood.has_slopes and not (named.discrete.any() or density.ratio):
        first = examples[None, np.argsort(-levels)[:STARTS]]
        none, step = np.zeros(0, np.intp), gauss_newton.smooth_step(evaluate, first)
        surface = gauss_newton.Surface(evaluate, none, np.array(target.levels, np.intp), step)
        peak = gauss_newton.climb(surface, first, LEAST_GAIN).points[0, :1]
        return named.from_scores(peak[:, :size])[0]
    # A climb would stall at a discrete parameter's first step, so whole numbers are tried in turn.
    factor[np.flatnonzero(named.discrete)] = 0
    starts, best, height = list(examples[np.argsort(-levels)[:STARTS]]), examples[0], -np.inf
    while starts:
        peak, level = max((climb(in_units, start, factor) for start in starts), key=itemgetter(1))
        if not level > height + LEAST_GAIN:
            break
        best, height = peak, level
        starts = [near for near in _neighbours(named, peak) if slope(near[None])[0][0] > -np.inf]
    return named.from_scores(best[None, :size])[0]


def _neighbours(named: Initial, scores: FloatArray) -> list[FloatArray]:
    """The scores with each integer parameter in turn one higher or lower, within its range."""
    values, found = named.from_scores(scores[None, : len(named)]), []
    for place, step in product(np.flatnonzero(named.integer), (-1, 1)):
        moved, near = values.copy(), scores.copy()
        moved[0, place] += step
        if named.low[place] <= moved[0, place] <= named.high[place]:
            near[place] = named.to_scores(moved)[0, place]
            found.append(near)
    return found
