"""The ways to sample a posterior, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, require_known
from uqpop.inference.density import PriorDensity
from uqpop.inference.gradients import posterior_slope
from uqpop.inference.linear import Linear, conjugate_noise
from uqpop.inference.simulation import by_simulation
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.sampling.approximation import Approximation
from uqpop.sampling.ensemble import ensemble
from uqpop.sampling.hamiltonian import hamiltonian
from uqpop.sampling.langevin import langevin
from uqpop.sampling.laplace import laplace
from uqpop.sampling.metropolis import metropolis
from uqpop.sampling.rejection import rejection
from uqpop.sampling.smc import sequential_monte_carlo
from uqpop.sampling.subspace import subspace
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.transport import transport
from uqpop.sampling.variational import variational
from uqpop.sampling.weights import resample

# Each of these is guided by the automatic method's samples of the same target.
SAMPLERS: dict[str, Callable[[Target, WeightedSample, np.random.Generator], WeightedSample]] = {
    "rejection": rejection,
    "emcee": ensemble,
    "metropolis": metropolis,
}
WITH_GRADIENTS = {"langevin": langevin, "hamiltonian": hamiltonian}
APPROXIMATIONS = {"laplace": laplace, "variational": variational, "transport": transport}
UNGUIDED = ("linear", "subspace", "abc")
METHODS = (
    "auto",
    "reweight",
    "importance",
    "amortized",
    "smc",
    *SAMPLERS,
    *WITH_GRADIENTS,
    *APPROXIMATIONS,
    *UNGUIDED,
)

# The effective samples that reweighting must keep. In a few dimensions Sobol points do several
# times better than their number says; in more, 4,000 give means to 0.016 standard deviations.
FEW_DIMENSIONS, ENOUGH_IN_FEW, ENOUGH = 3, 1000, 4000
LEAST_REWEIGHTED = 100
# Ordinary Bayes is needed only for its KL, which this share of the samples fixes to 1 or 2%.
SHARE_FOR_KL = 1 / 6
# Tempering starts from no more samples than hold about this many outputs, and no fewer than this.
MOST_STARTING, LEAST_STARTING = 2**22, 2**12


@dataclass(frozen=True)
class Solution:
    """Weighted samples of one posterior or of many, and the method that gave them."""

    samples: Samples
    weighted: WeightedSample
    method: str
    approximation: Approximation | None = None
    peaks: FloatArray | None = None  # (..., peaks, scores), if the samples were drawn around them

    @classmethod
    def of_prior(cls, density: PriorDensity) -> "Solution":
        """The prior's own samples."""
        return cls(density.samples, density.weighted, "reweight")

    @property
    def extra(self) -> FloatArray:
        """The scores of the likelihood's own unknowns."""
        return self.weighted.scores[..., self.samples.scores.shape[-1] :]

    def __getitem__(self, individuals: Any) -> "Solution":
        peaks = None if self.peaks is None else self.peaks[individuals]
        samples, weighted = self.samples[individuals], self.weighted[individuals]
        return Solution(samples, weighted, self.method, None, peaks)

    def subset(self, rows: IntArray) -> "Solution":
        """These samples of one posterior, equally weighted."""
        return Solution(
            self.samples[rows], WeightedSample.of_initial(self.weighted.scores[rows]), self.method
        )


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
    density: PriorDensity, likelihood: Likelihood, method: str, rng: np.random.Generator
) -> Solution:
    """One individual's posterior by this method. "auto" reweights if that serves, or tempers."""
    method, approximation = chosen(likelihood, method), None
    if method in ("auto", "reweight", "smc"):
        return _reweight_or_temper(density, likelihood, method, rng)
    target, slope = density.target(likelihood), posterior_slope(density, likelihood)
    if method == "linear":
        weighted = Linear(density, likelihood).weighted(rng)
    elif method == "abc":
        weighted, approximation = by_simulation(
            density, likelihood, _start(density, likelihood), rng
        )
    elif method == "subspace":
        weighted, approximation = subspace(target, slope, _start(density, likelihood), rng)
    else:
        guide = _reweight_or_temper(density, likelihood, "auto", rng).weighted
        if method in SAMPLERS:
            weighted = SAMPLERS[method](target, guide, rng)
        elif method in WITH_GRADIENTS:
            weighted = WITH_GRADIENTS[method](target, slope, guide, rng)
        else:
            weighted, approximation = APPROXIMATIONS[method](target, slope, guide, rng)
    return Solution(Samples(density.model, weighted.scores), weighted, method, approximation)


def _start(density: PriorDensity, likelihood: Likelihood) -> WeightedSample:
    """The prior's samples, with scores for the likelihood's own unknowns."""
    start, extra = density.weighted, density.extra_scores(likelihood.extra_count)
    return replace(start, scores=np.hstack([start.scores, extra])) if extra.size else start


def _at_start(density: PriorDensity, likelihood: Likelihood) -> FloatArray:
    extra = density.extra_scores(likelihood.extra_count)
    return likelihood.over(likelihood.log_density, density.samples, extra)


def reweighted(density: PriorDensity, likelihood: Likelihood) -> Solution | None:
    """The prior's own samples under the likelihood, if enough of them count."""
    weighted = _start(density, likelihood).reweighted(_at_start(density, likelihood))
    serves = weighted.effective_size >= enough(weighted.scores.shape[1])
    return Solution(density.samples, weighted, "reweight") if serves else None


def _reweight_or_temper(
    density: PriorDensity, likelihood: Likelihood, method: str, rng: np.random.Generator
) -> Solution:
    start = _start(density, likelihood)
    most = max(LEAST_STARTING, MOST_STARTING // max(likelihood.width, 1))
    if (
        method != "reweight"
        and len(start.weights) > most
        and not likelihood.sites.are_known(density.samples)
    ):
        rows = resample(start.weights, most, rng)
        start = replace(
            WeightedSample.of_initial(start.scores[rows]), log_tilt=start.log_tilt[rows]
        )
        log_likelihood = density.target(likelihood).evaluate(start.scores)[:, 1]
    else:
        log_likelihood = _at_start(density, likelihood)
        weighted = start.reweighted(log_likelihood)
        if method == "reweight" and weighted.effective_size < LEAST_REWEIGHTED:
            raise UqpopError(
                f"Reweighting leaves {weighted.effective_size:.0f} effective samples, too few for "
                'an answer. The data are too precise for it: use method="auto".'
            )
        serves = method == "auto" and weighted.effective_size >= enough(start.scores.shape[1])
        if method == "reweight" or serves:
            return Solution(density.samples, weighted, "reweight")
    weighted = sequential_monte_carlo(
        density.target(likelihood), start, log_likelihood, ENOUGH, rng
    )
    return Solution(Samples(density.model, weighted.scores), weighted, "smc")
