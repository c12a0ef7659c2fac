"""The ways to sample a posterior, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, require_known
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.population.samples import Samples
from uqpop.sampling.ensemble import ensemble
from uqpop.sampling.rejection import rejection
from uqpop.sampling.smc import sequential_monte_carlo
from uqpop.sampling.target import Cloud, Target
from uqpop.storable import storable

# Each of these is guided by the automatic method's samples of the same target.
SAMPLERS: dict[str, Callable[[Target, Cloud, np.random.Generator], Cloud]] = {
    "rejection": rejection,
    "emcee": ensemble,
}
METHODS = ("auto", "reweight", "smc", *SAMPLERS)

# The effective samples that reweighting must keep. In a few dimensions Sobol points do several
# times better than their number says; in more, 4,000 give means to 0.016 standard deviations.
FEW_DIMENSIONS, ENOUGH_IN_FEW, ENOUGH = 3, 1000, 4000
LEAST_REWEIGHTED = 100


@storable
@dataclass(frozen=True)
class Solution:
    """Weighted samples of a posterior, and the method that gave them."""

    samples: Samples
    cloud: Cloud
    method: str

    @property
    def extra(self) -> FloatArray:
        """The scores of the likelihood's own unknowns."""
        return self.cloud.scores[:, self.samples.scores.shape[1] :]


def enough(dimension: int) -> int:
    """The effective sample size at which reweighting serves."""
    return ENOUGH_IN_FEW if dimension <= FEW_DIMENSIONS else ENOUGH


def solve(
    background: Background, likelihood: Likelihood, method: str, rng: np.random.Generator
) -> Solution:
    """The posterior by this method. "auto" reweights while that serves, and then tempers."""
    require_known([method], METHODS, "method")
    start, extra = background.cloud, background.extra_scores(likelihood.extra_count)
    if extra.size:
        start = replace(start, scores=np.hstack([start.scores, extra]))
    log_likelihood = likelihood.over(likelihood.log_density, background.samples, extra)
    cloud = start.reweighted(log_likelihood)
    if method == "reweight" and cloud.effective_size < LEAST_REWEIGHTED:
        raise UqpopError(
            f"Reweighting leaves {cloud.effective_size:.0f} effective samples, too few for an "
            'answer. The data are too precise for it: use method="auto".'
        )
    serves = method != "smc" and cloud.effective_size >= enough(start.scores.shape[1])
    if method == "reweight" or (serves and method == "auto"):
        return Solution(background.samples, cloud, "reweight")
    target = background.target(likelihood)
    if not serves:
        cloud = sequential_monte_carlo(target, start, log_likelihood, ENOUGH, rng)
    if method in SAMPLERS:
        cloud = SAMPLERS[method](target, cloud, rng)
    return Solution(Samples(background.model, cloud.scores), cloud, method.replace("auto", "smc"))
