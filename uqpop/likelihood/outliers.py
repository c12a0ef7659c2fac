"""Gross errors: single readings that no noise and no parameters explain."""

import numpy as np
from scipy import special

from uqpop.arrays import IntArray
from uqpop.likelihood.posteriors import Posteriors
from uqpop.sampling.gauss_newton import Peaks

# A reading is wild if chance would give one as far out, among all its individual's, this seldom.
CHANCE = 1e-6
# Noise of unknown size has tails that nobody has checked, so there it must be this seldom.
CHANCE_IF_UNKNOWN = 1e-12
# It takes this many more readings than parameters to tell which one is wrong.
LEAST_SPARE = 4
# If more than this share of the readings is wild, the fault is not in single ones.
MOST_GROSS = 0.1


def wildest(posteriors: Posteriors, peaks: Peaks) -> IntArray:
    """Each individual's wildest reading, as a position among its own; −1 if none is wild."""
    likelihood, measurements = posteriors.likelihood, posteriors.likelihood.source
    _, outputs, extra = posteriors.at(peaks.points[:, :1])
    truth = likelihood.truth(outputs, extra)
    if not likelihood.others:
        amounts = likelihood.normal.amounts(likelihood.normal.scaled(outputs))
        truth = outputs + amounts @ likelihood.at_sites.loadings.mT
    places = measurements.individual, likelihood.site
    with np.errstate(all="ignore"):
        widths = np.hypot(measurements.sd, np.sqrt(likelihood.at_sites.variance[places]))
        sizes = np.abs(measurements.low - truth[:, 0][places]) / widths
        for group, own, unknowns in likelihood.seen_by_others(outputs, truth, extra):
            sizes[group.reading[group.taken]] = np.abs(
                group.to_scores(own, unknowns)[:, 0][group.taken]
            )
    sizes = np.nan_to_num(sizes, posinf=np.inf)
    worst = np.lexsort((sizes, measurements.individual))[measurements.offsets[1:] - 1]
    size, count = sizes[worst], likelihood.count
    tail, least = special.ndtr(-size), CHANCE
    if len(likelihood.unknowns):
        # A level that is inferred grows to hide a wild reading, which the others' scatter shows.
        sizes[worst] = 0
        others = np.bincount(measurements.individual, sizes.clip(max=1e100) ** 2)
        freedom = (count - 1 - peaks.points.shape[2]).clip(1)
        with np.errstate(all="ignore"):
            tail = np.fmin(tail, special.stdtr(freedom, -size * np.sqrt(freedom / others)))
        least = CHANCE_IF_UNKNOWN
    wild = 2 * tail * count < least
    return np.where(wild & np.isfinite(peaks.levels[:, 0]), worst - measurements.offsets[:-1], -1)
