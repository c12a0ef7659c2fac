"""A noise that also stands for an error of the model which each reading has to itself.

Sampled instead, that error would add a dimension for every reading.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray
from uqpop.distributions import Law
from uqpop.likelihood.noise.base import Noise, Wrapping, settle
from uqpop.likelihood.noise.correlated import Autocorrelated, Correlated
from uqpop.likelihood.noise.independent import Additive, Lognormal, Scaled, Student
from uqpop.likelihood.noise.sensors import Biased, Censored


def can_widen(noise: Noise) -> bool:
    """Whether a noise has a known variance."""
    if isinstance(noise, Wrapping):
        return isinstance(noise, Biased | Censored) and can_widen(noise.noise)
    if isinstance(noise, Autocorrelated):
        return not isinstance(noise.sd, Law)
    return isinstance(
        noise, Scaled | Student | Lognormal | Additive | Correlated
    ) and not noise.unknowns("")


def widened(noise: Noise, excess: FloatArray) -> Noise:
    """The noise with so much more variance in each reading, whose bias and scale's ends stay."""
    if isinstance(noise, Biased | Censored):
        settle(own := copy(noise), noise=widened(noise.noise, excess))
        return own
    noise = _without_edges(noise)
    return _Widened(noise, excess, noise.centre if isinstance(noise, Additive) else 0.0)


def worth(noise: Noise, truth: FloatArray) -> Any:
    """About the variance of a normal noise that says as much: one over Fisher's information."""
    if isinstance(noise, Wrapping):
        return worth(noise.noise, truth)
    if isinstance(noise, Student):
        own = noise.freedom
        return (noise.sd**2 + (noise.share * truth) ** 2) * (own + 3) / (own + 1)
    noise = _without_edges(noise)
    return noise.width**2 if isinstance(noise, Additive) else noise.variance_stated(truth)


def _without_edges(noise: Noise) -> Noise:
    """The error would blur a law's edge, on which a stretched law would lean. A normal has none."""
    if isinstance(noise, Additive) and np.isfinite([noise.law.low, noise.law.high]).any():
        return Additive(stats.norm(noise.quantiles.mean(), noise.quantiles.std()))
    return noise


@dataclass(frozen=True)
class _Widened(Noise):
    """The `noise`, stretched about its `centre` until it says as little as it would with the error.

    That is exact for independent normal noise.
    """

    noise: Noise
    excess: FloatArray
    centre: float

    @property
    def independent(self) -> bool:
        return self.noise.independent

    def unknowns(self, name: str) -> dict[str, Law]:
        return self.noise.unknowns(name)

    def _factor(self, truth: FloatArray) -> Any:
        return np.sqrt(1 + self.excess / worth(self.noise, truth))

    def _shrunk(self, values: FloatArray, truth: FloatArray) -> FloatArray:
        middle = truth + self.centre
        return middle + (values - middle) / self._factor(truth)

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        own = self.noise.log_densities(self._shrunk(values, truth), truth, unknowns)
        return own - np.log(self._factor(truth))

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        own = self.noise.log_likelihood(self._shrunk(values, truth), truth, unknowns)
        return own - np.log(self._factor(truth)).sum(axis=-1)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.noise.residuals(self._shrunk(values, truth), truth, unknowns)

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.noise.to_scores(self._shrunk(values, truth), truth, unknowns)

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        middle = truth + self.centre
        return middle + (self.noise.draw(truth, unknowns, scores) - middle) * self._factor(truth)
