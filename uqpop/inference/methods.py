"""The ways to sample a posterior, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, require_known
from uqpop.inference.background import Background
from uqpop.inference.gradients import posterior_slope
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.linear import Linear, conjugate_noise
from uqpop.inference.running import at_prior_samples
from uqpop.inference.simulation import by_simulation
from uqpop.population.samples import Samples
from uqpop.sampling.approximation import Approximation
from uqpop.sampling.ensemble import ensemble
from uqpop.sampling.hamiltonian import hamiltonian
from uqpop.sampling.langevin import langevin
from uqpop.sampling.laplace import laplace
from uqpop.sampling.metropolis import metropolis
from uqpop.sampling.rejection import rejection
from uqpop.sampling.smc import sequential_monte_carlo
from uqpop.sampling.subspace import subspace
from uqpop.sampling.target import Cloud, Target
from uqpop.sampling.transport import transport
from uqpop.sampling.variational import variational
from uqpop.storable import storable

# Each of these is guided by the automatic method's samples of the same target.
SAMPLERS: dict[str, Callable[[Target, Cloud, np.random.Generator], Cloud]] = {
    "rejection": rejection,
    "emcee": ensemble,
    "metropolis": metropolis,
}
WITH_GRADIENTS = {"langevin": langevin, "hamiltonian": hamiltonian}
APPROXIMATIONS = {"laplace": laplace, "variational": variational, "transport": transport}
UNGUIDED = ("linear", "subspace", "abc")
METHODS = ("auto", "reweight", "smc", *SAMPLERS, *WITH_GRADIENTS, *APPROXIMATIONS, *UNGUIDED)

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
    approximation: Approximation | None = None

    @property
    def extra(self) -> FloatArray:
        """The scores of the likelihood's own unknowns."""
        return self.cloud.scores[:, self.samples.scores.shape[1] :]


def enough(dimension: int) -> int:
    """The effective sample size at which reweighting serves."""
    return ENOUGH_IN_FEW if dimension <= FEW_DIMENSIONS else ENOUGH


def chosen(likelihood: Likelihood, method: str) -> str:
    """The method asked for, or the only one that this noise allows."""
    require_known([method], METHODS, "method")
    if likelihood.has_density and not conjugate_noise(likelihood):
        return method
    only, reason = "linear", "Conjugate noise is solved in closed form"
    if not likelihood.has_density:
        only, reason = "abc", "A simulated output has no likelihood"
    if method not in ("auto", only) or (only == "abc" and conjugate_noise(likelihood)):
        raise UqpopError(f'{reason}. Use method="{only}", with no other noise that needs its own.')
    return only


def solve(
    background: Background, likelihood: Likelihood, method: str, rng: np.random.Generator
) -> Solution:
    """The posterior by this method. "auto" reweights while that serves, and then tempers."""
    method, approximation = chosen(likelihood, method), None
    if method == "linear":
        cloud = Linear(background, likelihood).cloud(rng)
    elif method == "abc":
        start = _start(background, likelihood)
        cloud, approximation = by_simulation(background, likelihood, start, rng)
    elif method == "subspace":
        target, slope = background.target(likelihood), posterior_slope(background, likelihood)
        cloud, approximation = subspace(target, slope, _start(background, likelihood), rng)
    elif method in ("auto", "reweight", "smc"):
        return _reweight_or_temper(background, likelihood, method, rng)
    else:
        guide = _reweight_or_temper(background, likelihood, "auto", rng).cloud
        target, slope = background.target(likelihood), posterior_slope(background, likelihood)
        if method in SAMPLERS:
            cloud = SAMPLERS[method](target, guide, rng)
        elif method in WITH_GRADIENTS:
            cloud = WITH_GRADIENTS[method](target, slope, guide, rng)
        else:
            cloud, approximation = APPROXIMATIONS[method](target, slope, guide, rng)
    return Solution(Samples(background.model, cloud.scores), cloud, method, approximation)


def _start(background: Background, likelihood: Likelihood) -> Cloud:
    """The prior's samples, with scores for the likelihood's own unknowns."""
    start, extra = background.cloud, background.extra_scores(likelihood.extra_count)
    return replace(start, scores=np.hstack([start.scores, extra])) if extra.size else start


def _reweight_or_temper(
    background: Background, likelihood: Likelihood, method: str, rng: np.random.Generator
) -> Solution:
    start, log_likelihood = _start(background, likelihood), at_prior_samples(background, likelihood)
    cloud = start.reweighted(log_likelihood)
    if method == "reweight" and cloud.effective_size < LEAST_REWEIGHTED:
        raise UqpopError(
            f"Reweighting leaves {cloud.effective_size:.0f} effective samples, too few for an "
            'answer. The data are too precise for it: use method="auto".'
        )
    serves = method == "auto" and cloud.effective_size >= enough(start.scores.shape[1])
    if method == "reweight" or serves:
        return Solution(background.samples, cloud, "reweight")
    cloud = sequential_monte_carlo(
        background.target(likelihood), start, log_likelihood, ENOUGH, rng
    )
    return Solution(Samples(background.model, cloud.scores), cloud, "smc")
