"""The peaks of posteriors with integer parameters, found for every choice of those in turn."""

from itertools import product
from math import prod

import numpy as np

from uqpop.distributions import Initial
from uqpop.likelihood.posteriors import Posteriors
from uqpop.likelihood.ranges import moments_between
from uqpop.sampling.gauss_newton import Peaks

# Each integer wastes a share of the draws.
MOST_INTEGERS, MOST_CHOICES = 3, 64
# A step that lies further out than this in a prior is drawn as if it lay there.
FAR = 30.0


def are_few(initial: Initial) -> bool:
    """Whether the integers, if there are any, have few enough choices to try them all."""
    counts = [len(edges) - 1 for edges in initial.steps.values()]
    return len(counts) <= MOST_INTEGERS and prod(counts) <= MOST_CHOICES


def over_integers(posteriors: Posteriors) -> tuple[Posteriors, Peaks]:
    """As `Posteriors.climbed`. An integer's score has its prior's moments on the step."""
    steps, count = posteriors.likelihood.error.model.initial.steps, len(posteriors)
    held = np.array(list(steps))
    ends = np.array(list(product(*(np.c_[edges[:-1], edges[1:]] for edges in steps.values()))))
    prior, owners = posteriors.whole(posteriors.priors.normal), np.arange(count).repeat(len(ends))
    centres, sds = prior.means[..., held], np.sqrt(prior.covariances[..., held, held])
    means, variances = moments_between(*((ends[..., side] - centres) / sds for side in (0, 1)))
    scores = (centres + sds * means).clip(ends[..., 0], ends[..., 1]).reshape(-1, 1, len(held))
    starts = posteriors.near().starts()[owners, ::2]
    starts[..., held] = scores
    each = posteriors[owners].climbed(starts)[1]
    each.precisions[..., held, held] = 1 / (sds**2 * variances.clip(FAR**-2)).reshape(scores.shape)
    parts = (
        own.reshape(count, -1, *own.shape[2:])
        for own in (each.points, each.levels, each.precisions)
    )
    points, levels, precisions = parts
    ends, hits = (own.reshape(count, -1).max(axis=1) for own in (each.ends, each.hits))
    peaks = Peaks(points, levels, precisions, ends, hits, each.step).highest_first()
    return posteriors.near().near(peaks.points[:, :1]), peaks
