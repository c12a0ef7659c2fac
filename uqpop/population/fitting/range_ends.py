"""The ends of ranges, as a linearised model must have them.

Linearised, a lognormal life falls short of a survivor's age one time in twenty, however long it
is. So each bound moves to the same quantile of the linear model's readings as it has of the
model's. A range with two ends holds the fit near it, and stays.
"""

import numpy as np

from uqpop.arrays import FloatArray, seeded_sobol, square_root
from uqpop.distributions import SCORE_LIMIT
from uqpop.likelihood.samples import Samples
from uqpop.population.fitting.first_fits import slopes_of
from uqpop.population.fitting.fit import Fit

# So many draws of each fit, made so many times as wide, reach about four standard deviations.
DRAWS, WIDENING = 64, 1.75


def linear_ends(fit: Fit, fitted: FloatArray) -> FloatArray:
    """Both ends of each range, shape (2, ranges), given every reading's `fitted` truth."""
    table, mixed, size, noise = fit.table, fit.mixed, fit.size, fit.noise
    ranged = table.measurements.ranged
    ends = np.array([table.measurements.low[ranged], table.measurements.high[ranged]])
    if not (bounds := np.isinf(ends).any(axis=0)).any():
        return ends
    roots = square_root(mixed.latent_covariance[:, :size, :size])
    normals = WIDENING * seeded_sobol(DRAWS, 1 + size, 0)
    steps = normals[:, 1 : 1 + roots.shape[2]] @ roots.mT
    scores = (mixed.latent[:, None, :size] + steps).clip(-SCORE_LIMIT, SCORE_LIMIT)
    outputs, slopes = slopes_of(table, fit.scores, fit.step)
    tangent = outputs[..., None] + slopes @ (scores - fit.scores[:, None]).mT
    bends = np.nan_to_num(table.sites.at(Samples(table.model, scores)).mT - tangent)
    sds = np.sqrt(noise.scatter(fit.squares))
    linear = (fitted[:, None] + fit.flat(slopes @ steps.mT) + np.outer(sds, normals[:, 0]))[ranged]
    true = np.sort(linear + fit.flat(bends)[ranged])
    gaps, rows = np.sort(linear) - true, np.arange(len(true))
    above = (true < ends[..., None]).sum(axis=2).clip(1, DRAWS - 1)
    first, last = true[rows, above - 1], true[rows, above]
    share = (ends.clip(first, last) - first) / (last - first).clip(1e-300)
    return ends + bounds * ((1 - share) * gaps[rows, above - 1] + share * gaps[rows, above])
