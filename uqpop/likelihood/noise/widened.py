"""A noise that also stands for an error of the model which each reading has to itself.

Sampled instead, that error would add a dimension for every reading.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray
from uqpop.likelihood.noise.base import Noise, Wrapping, settle
from uqpop.likelihood.noise.correlated import Autocorrelated, Correlated
from uqpop.likelihood.noise.independent import Additive, Independent, Lognormal, Scaled, Student
from uqpop.likelihood.noise.sensors import Biased, Censored

NONE = np.zeros((1, 0))  # of the noise's own unknowns
# Below this share of the error's sd, an output has no lognormal noise to speak of.
SLIGHT = 1e-6


def can_widen(noise: Noise) -> bool:
    """Whether a noise has a known size, and meets the error in the output's own units."""
    if isinstance(noise, Wrapping):
        plain = isinstance(noise, Censored) or (isinstance(noise, Biased) and noise.gain == 1)
        return plain and noise.independent and can_widen(noise.noise)
    return isinstance(noise, Independent | Correlated | Autocorrelated) and not noise.unknowns("")


def widened(noise: Noise, excess: FloatArray) -> Noise:
    """The noise with so much more variance in each reading, whose bias and scale's ends stay."""
    if isinstance(noise, Wrapping):
        settle(own := copy(noise), noise=widened(noise.noise, excess))
        return own
    if isinstance(noise, Scaled):
        return _Wider(noise, excess)
    if noise.independent:
        return _Stretched(_without_edges(noise), excess)
    root = noise.draw(np.zeros(2 * excess.shape), NONE, np.eye(len(excess)))
    return Correlated(root.T @ root + np.diag(excess)).as_one_curve()


def equivalent_variance(noise: Noise, truth: FloatArray) -> Any:
    """About that of a normal noise that says as much: one over Fisher's information."""
    if isinstance(noise, Wrapping):
        return equivalent_variance(noise.noise, truth)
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
class _Wider(Scaled):
    noise: Scaled
    excess: FloatArray

    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return np.sqrt(self.noise.scale(truth, unknowns) ** 2 + self.excess)


@dataclass(frozen=True)
class _Stretched(Independent):
    """The `noise`, stretched about its median until it says as little as with the error."""

    noise: Noise
    excess: FloatArray

    def _parts(self, truth: FloatArray) -> tuple[FloatArray, Any, Any]:
        """The truth as the noise can take it, the noise's median, and the factor."""
        if isinstance(self.noise, Lognormal):
            truth = np.maximum(truth, SLIGHT * np.sqrt(self.excess))
        centre = self.noise.centre if isinstance(self.noise, Additive) else 0.0
        return truth, centre, np.sqrt(1 + self.excess / equivalent_variance(self.noise, truth))

    def _shrunk(self, values: FloatArray, truth: FloatArray) -> tuple[FloatArray, FloatArray, Any]:
        """The values and the truth for the `noise`, and the factor."""
        own, centre, factor = self._parts(truth)
        return own + centre + (values - truth - centre) / factor, own, factor

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        values, truth, factor = self._shrunk(values, truth)
        return self.noise.log_densities(values, truth, unknowns) - np.log(factor)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.noise.residuals(*self._shrunk(values, truth)[:2], unknowns)

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.noise.to_scores(*self._shrunk(values, truth)[:2], unknowns)

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        own, centre, factor = self._parts(truth)
        return truth + centre + (self.noise.draw(own, unknowns, scores) - own - centre) * factor
