"""Whether parameters far from a population's would give the same readings."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.population.fits import MOST_CANDIDATES, MOST_STEPS, RIVAL_STARTS
from uqpop.population.samples import Samples
from uqpop.population.watch import Watch
from uqpop.sampling.newton import least_squares

# A twin's outputs differ by less than this share of the readings' spread, root mean square, and
# its scores by more than this many of the population's standard deviations.
ALIKE, APART = 0.05, 2.0


def has_twin(sites: Watch, members: FloatArray, axes: FloatArray, initial: Samples) -> bool:
    """Whether the middle of these members' scores has a twin, elsewhere along the seen `axes`."""
    probe, middle = sites.probe, np.median(members, axis=0)
    goal = probe(middle[None])
    spread = np.sqrt(np.nanvar(probe(members), axis=0) + sites.scatter.variance[sites.cells])
    scale = spread * np.sqrt(len(spread))

    def misses(scores: FloatArray, *_: object) -> FloatArray:
        return (probe(scores) - goal) / scale

    sets = np.array_split(initial.scores[:MOST_CANDIDATES], RIVAL_STARTS)
    costs = (np.nan_to_num(np.linalg.norm(misses(each), axis=1), nan=np.inf) for each in sets)
    starts = np.array([each[cost.argmin()] for each, cost in zip(sets, costs, strict=True)])
    found, left = least_squares(misses, starts, 1e-6 * ALIKE, MOST_STEPS)
    # All the scores within one step of an integer are the same parameter.
    gaps = ((found - middle) * ~initial.model.initial.discrete) @ axes
    root = np.linalg.cholesky(np.atleast_2d(np.cov(members @ axes, rowvar=False)))
    distances = np.linalg.norm(np.linalg.solve(root, gaps.T), axis=0)
    return bool(((np.linalg.norm(left, axis=1) < ALIKE) & (distances > APART)).any())
