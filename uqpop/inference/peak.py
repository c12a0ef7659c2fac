"""The most probable parameters."""

from itertools import product

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.distributions import SCORE_LIMIT, Initial
from uqpop.inference.density import PriorDensity
from uqpop.inference.linear import Linear, conjugate_noise
from uqpop.inference.methods import Solution
from uqpop.inference.problem import peaks_of
from uqpop.likelihood.likelihood import Likelihood
from uqpop.sampling.gauss_newton import Surface, climb, smooth_step
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.weights import resample

# Climbs start from the best few of so many samples. The highest peak may hold too little mass for
# any, so they start from those that a search finds too.
STARTS, EXAMPLES = 6, 4096
# In log density: the gain at which the last climbs end, and how close to the best they must start.
LEAST_GAIN, CLOSE = 1e-9, 0.5


def most_probable(density: PriorDensity, likelihood: Likelihood, solution: Solution) -> FloatArray:
    """The parameters and the noise's unknowns with the highest density in the user's units."""
    if noise := conjugate_noise(likelihood):
        fit = Linear(density, likelihood).regression
        variance = (fit.freedom + fit.misfit) / (fit.freedom + fit.count + len(fit.mean) + 1)
        parameters = density.model.initial.from_scores(fit.mean[None])[0]
        return np.r_[parameters, noise.sd * np.sqrt(variance)]
    named = Initial(density.model.initial.laws | likelihood.unknowns.laws)
    target, size = density.target(likelihood), len(named)

    def change_of_units(scores: FloatArray) -> FloatArray:
        scores = scores[:, :size].clip(-SCORE_LIMIT, SCORE_LIMIT)
        values = named.from_scores(scores)
        log_densities = (block.law.log_density(values[:, block.columns]) for block in named.blocks)
        return sum(log_densities, -log_standard_normal(scores))

    def evaluate(points: FloatArray, _: IntArray) -> tuple[FloatArray, FloatArray]:
        scores, shape = points.reshape(-1, points.shape[2]), (*points.shape[:2], -1)
        residuals = np.hstack([target.residuals(scores), scores]).reshape(shape)
        return (target.log_density(scores) + change_of_units(scores)).reshape(shape[:2]), residuals

    weighted, summits = solution.weighted, peaks_of(density, likelihood, solution.peaks)[:STARTS]
    examples = weighted.scores[resample(weighted.weights, EXAMPLES, generator(None))]
    starts = examples[
        np.argsort(-target.log_density(examples) - change_of_units(examples))[:STARTS]
    ]
    starts = np.vstack([starts, np.pad(summits, ((0, 0), (0, starts.shape[1] - summits.shape[1])))])
    held, levels = np.flatnonzero(named.discrete), np.array(target.levels, np.intp)
    step = smooth_step(
        lambda *own: evaluate(*own)[1][..., : -starts.shape[1]],
        starts[None],
        len(density.model.initial),
    )
    surface = Surface(evaluate, held, levels, step, np.full(len(starts), likelihood.count))
    best, height, rough = starts[0], -np.inf, climb(surface, starts[None])
    starts = rough.points[0, rough.levels[0] >= rough.levels.max() - CLOSE]
    # A climb leaves a discrete parameter as it is, so whole numbers are tried in turn.
    while len(starts):
        peaks = climb(surface, starts[:, None], LEAST_GAIN)  # apart, since neighbours would join
        if not peaks.levels.max() > height + LEAST_GAIN:
            break
        best, height = peaks.points[peaks.levels.argmax(), 0], peaks.levels.max()
        starts = np.array(_neighbours(named, best))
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
