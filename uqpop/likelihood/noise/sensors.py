"""A sensor's faults, around any other noise: a bias, a gain and the ends of its scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.distributions import Law
from uqpop.errors import UqpopError
from uqpop.likelihood.noise.base import (
    Places,
    Wrapping,
    as_number,
    as_quantity,
    priors,
    resolve,
    settle,
)
from uqpop.likelihood.noise.discrepancy import KennedyOHagan
from uqpop.likelihood.noise.embedded import Embedded
from uqpop.likelihood.noise.independent import Conjugate, as_noise, inner


@dataclass(frozen=True)
class Biased(Wrapping):
    """A sensor that sees `gain` × true output + `bias`, and then adds `noise`.

    Parameters
    ----------
    noise : float or noise model
    bias, gain : float or distribution
        If unknown, they are inferred as `bias_<output>` and `gain_<output>`.
    sensor : str, optional
        Outputs that name the same one share them, as `bias_<sensor>` and `gain_<sensor>`.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Biased(0.02, bias=stats.norm(0, 0.05))}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).names[-1]
    'bias_depth'
    """

    noise: Any
    bias: Any = 0.0
    gain: Any = 1.0
    sensor: str | None = None

    def __post_init__(self) -> None:
        noise = as_noise(self.noise)
        if (
            isinstance(noise, Biased | Conjugate | KennedyOHagan | Embedded)
            or not noise.has_density
        ):
            raise UqpopError(f"Biased cannot hold {type(noise).__name__} noise.")
        if not isinstance(self.sensor, str | None):
            raise UqpopError(f"sensor must be a name, not {self.sensor!r:.80}.")
        bias, gain = (as_quantity(getattr(self, key), key, False) for key in ("bias", "gain"))
        settle(self, noise=noise, bias=bias, gain=gain)

    @property
    def can_draw(self) -> bool:
        return self.noise.can_draw

    @property
    def independent(self) -> bool:
        return self.noise.independent

    @property
    def has_slopes(self) -> bool:
        return self.noise.has_slopes

    def unknowns(self, name: str) -> dict[str, Law]:
        own = priors(self.sensor or name, bias=self.bias, gain=self.gain)
        return self.noise.unknowns(name) | own

    def placed(self, places: Places) -> "Biased":
        return replace(self, noise=inner(self.noise, places))

    def accepted(self, values: FloatArray, name: str) -> FloatArray:
        return self.noise.accepted(values, name)

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> FloatArray | float:
        rest, (_, gain) = resolve(unknowns, self.bias, self.gain)
        return self.noise.resolution(values, rest) / max(float(np.abs(gain).max()), 1e-100)

    def _seen(self, truth: FloatArray, unknowns: FloatArray) -> tuple[FloatArray, FloatArray]:
        rest, (bias, gain) = resolve(unknowns, self.bias, self.gain)
        return gain * truth + bias, rest

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        return self.noise.log_densities(values, *self._seen(truth, unknowns))

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        return self.noise.log_likelihood(values, *self._seen(truth, unknowns))

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.noise.residuals(values, *self._seen(truth, unknowns))

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return self.noise.draw(*self._seen(truth, unknowns), scores)

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.noise.to_scores(values, *self._seen(truth, unknowns))


@dataclass(frozen=True)
class Censored(Wrapping):
    """`noise` on a scale that stops. A reading at or past `low` or `high` says only that.

    Parameters
    ----------
    noise : float or noise model
        Any whose readings are independent. For a bias too, write `Biased(Censored(...), ...)`.
    low, high : float, optional
        The scale's ends, in the output's units.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Censored(0.02, low=0.15)}
    >>> prior.infer({"depth": [0.15, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    noise: Any
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        noise = as_noise(self.noise)
        if not noise.independent or isinstance(noise, Wrapping):
            raise UqpopError(
                f"Censored cannot hold {type(noise).__name__} noise: it needs independent "
                "readings. For a bias as well, write Biased(Censored(...), ...)."
            )
        low, high = (
            None if end is None else as_number(end, name, False)
            for name, end in (("low", self.low), ("high", self.high))
        )
        if low is high or not (low is None or high is None or low < high):
            raise UqpopError("Censored needs low=, high= or both, with low below high.")
        settle(self, noise=noise, low=low, high=high)

    @property
    def independent(self) -> bool:
        return True

    def unknowns(self, name: str) -> dict[str, Law]:
        return self.noise.unknowns(name)

    def placed(self, places: Places) -> "Censored":
        return replace(self, noise=inner(self.noise, places))

    def accepted(self, values: FloatArray, name: str) -> FloatArray:
        return self.noise.accepted(np.clip(values, self.low, self.high), name)

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> FloatArray | float:
        return self.noise.resolution(values, unknowns)

    def _ends(self, values: FloatArray) -> tuple[BoolArray, BoolArray]:
        return values == self.low, values == self.high

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        terms, (low, high) = self.noise.log_densities(values, truth, unknowns), self._ends(values)
        if (stopped := np.broadcast_to(low | high, terms.shape)).any():
            scores = np.where(low, 1, -1) * self.noise.to_scores(values, truth, unknowns)
            terms[stopped] = special.log_ndtr(scores[stopped])
        return terms

    def _one_sided(self, values: FloatArray, departures: FloatArray) -> FloatArray:
        """An output past the end of the scale does not depart from a reading at that end."""
        low, high = self._ends(values)
        return np.where((low & (departures > 0)) | (high & (departures < 0)), 0.0, departures)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self._one_sided(values, self.noise.residuals(values, truth, unknowns))

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self._one_sided(values, self.noise.to_scores(values, truth, unknowns))

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return self.noise.draw(truth, unknowns, scores).clip(self.low, self.high)
