"""An unusual individual's prior: the population's, with some of the initial distribution in it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.inference.density import PriorDensity
from uqpop.inference.methods import Solution
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.ratio import Updated
from uqpop.sampling.target import WeightedSample


def mixed(log_population: Any, log_initial: Any, odds: Any) -> FloatArray:
    """The log of (1 − ε) × one + ε × the other, where ε has these log `odds`."""
    one, other = special.log_expit(-odds) + log_population, special.log_expit(odds) + log_initial
    with np.errstate(invalid="ignore"):  # np.logaddexp is several times slower
        return np.maximum(one, other) + np.log1p(np.exp(np.fmin(-np.abs(one - other), 0).clip(-50)))


def odds_for(share: Any, log_population: Any, log_initial: Any) -> Any:
    """The log odds of ε at which ordinary Bayes has this `share`, given the two log evidences."""
    return special.logit(share) + log_population - log_initial


@dataclass(frozen=True)
class Diluted:
    """The ratio (1 − ε) r + ε, where ε has the log `odds`."""

    density: PriorDensity
    odds: float

    @property
    def setting(self) -> FloatArray:
        """The conditions under which the population was seen."""
        assert self.density.ratio
        return self.density.ratio.setting

    def __call__(self, samples: Samples) -> FloatArray:
        return mixed(self.density.log_ratio(samples), 0.0, self.odds)

    def residuals(self, samples: Samples) -> FloatArray:
        """None, since the initial part has no tolerance to keep."""
        return samples.scores[:, :0]

    def drawn(self, initial: Samples) -> Updated:
        """The samples of both parts."""
        own, standard = map(Solution.of_prior, (self.density, self.density.standard))
        solution = blended(self.density, own, standard, float(special.expit(self.odds)))[0]
        return Updated(self, solution.samples, solution.weighted)


def diluted(density: PriorDensity, odds: float) -> PriorDensity:
    """The prior of which the initial distribution has a share with these log odds."""
    if np.isinf(odds):
        return density if odds < 0 else density.standard
    return replace(density, ratio=Diluted(density, odds), drawn=None)


def blended(
    density: PriorDensity, population: Solution, ordinary: Solution, share: float
) -> tuple[Solution, float]:
    """The posterior of which ordinary Bayes has this `share`, and the prior odds that give it."""
    one, other = population.weighted, ordinary.weighted
    odds = float(odds_for(share, one.log_evidence, other.log_evidence))
    log_evidence = float(mixed(one.log_evidence, other.log_evidence, odds))
    error = float(np.hypot((1 - share) * one.log_evidence_error, share * other.log_evidence_error))
    if population.samples is ordinary.samples:
        samples, scores = population.samples, one.scores
        weights = (1 - share) * one.weights + share * other.weights
        log_tilt = mixed(one.log_tilt, other.log_tilt, odds)
    else:
        scores = np.vstack([one.scores, other.scores])
        samples = Samples(density.model, scores)
        weights = np.r_[(1 - share) * one.weights, share * other.weights]
        known = population.samples.remembered, ordinary.samples.remembered
        samples.remembered = {
            key: np.r_[known[0][key], known[1][key]] for key in known[0].keys() & known[1].keys()
        }
        own, log_ratio = density.log_ratio(population.samples), density.log_ratio(ordinary.samples)
        with np.errstate(invalid="ignore"):
            log_likelihood = np.nan_to_num(np.r_[one.log_tilt - own, other.log_tilt], nan=-np.inf)
        log_tilt = log_likelihood + mixed(np.r_[own, log_ratio], 0.0, odds)
    efficiency = min(one.efficiency, other.efficiency)
    weighted = WeightedSample(scores, weights, log_tilt, log_evidence, error, efficiency)
    return replace(population, samples=samples, weighted=weighted), odds
