"""Amortised inference: a map from readings to parameters, learned once on simulated individuals.

It puts each proposal in place without a search. A step or two of Newton's method sharpens that, and
importance weights correct it, so the answers are as exact as any others.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import spatial, special

from uqpop.arrays import FloatArray, generator
from uqpop.distributions import SCORE_LIMIT
from uqpop.inference.density import PriorDensity
from uqpop.inference.problem import Problem
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.sampling.weights import resample

SIMULATED, NEIGHBOURS = 4096, 4
# The individuals spread this much wider than the prior. Readings do not fix the parameters if any
# has the likest other one this far away, in units of that spread.
WIDENING, FAR = 1.5, 1.5


@dataclass(frozen=True)
class InverseMap:
    """A regression of the scores on the outputs' main components, by nearest neighbours."""

    components: FloatArray  # (sites, some)
    tree: spatial.KDTree
    scores: FloatArray

    @classmethod
    def of(cls, density: PriorDensity, likelihood: Likelihood) -> "InverseMap | None":
        """For the sites of this one individual; None if several parameters give like readings."""
        rows = np.unique(resample(density.weighted.weights, SIMULATED, generator(None)))
        scores = density.samples.scores[rows]
        scores += (WIDENING - 1) * (scores - scores.mean(axis=0))
        scores = scores.clip(-SCORE_LIMIT, SCORE_LIMIT)
        outputs = likelihood.expected(Samples(density.model, scores)) / likelihood.resolution
        if not (np.isfinite(outputs).all() and np.isfinite(likelihood.resolution).all()):
            return None
        axes = np.linalg.svd(outputs - outputs.mean(axis=0), full_matrices=False)[2]
        axes = axes[: scores.shape[1] + 2].T
        tree = spatial.KDTree(outputs @ axes)
        # Near a bound, scores far apart are nearly the same value.
        places = np.where(density.model.initial.uniform, special.ndtr(scores), scores)
        gaps = np.abs(places - places[tree.query(tree.data, [2])[1][:, 0]])
        if (gaps > FAR * places.std(axis=0)).any():
            return None
        return cls(axes / likelihood.resolution[:, None], tree, scores)

    def __call__(self, readings: FloatArray) -> FloatArray:
        """The scores for readings of shape (individuals, sites), as (individuals, 1, scores)."""
        nearest = self.tree.query((readings @ self.components).clip(-1e100, 1e100), NEIGHBOURS)[1]
        return self.scores[nearest].mean(axis=1, keepdims=True)


def amortized(problem: Problem) -> Problem:
    """The problem with learned starts, if all have exact normal readings at the same sites."""
    likelihood, density = problem.likelihood, problem.density
    sites, first = likelihood.sites, likelihood[0]
    alike = (sites.columns == sites.columns[0]).all() and (sites.table == sites.table[0]).all()
    if not (alike and problem.can_climb and problem.is_smooth and density.model.vectorized):
        return problem
    if likelihood.others or likelihood.source.covariates or density.model.has_history:
        return problem
    inverse = density.remember(("inverse", first.sites.key), lambda: InverseMap.of(density, first))
    return replace(problem, starts=inverse(likelihood.normal.means)) if inverse else problem
