"""How a reading departs from the true output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.models import SCORE_LIMIT, Model
from uqpop.models.laws import Law, as_law
from uqpop.sampling.mixture import LOG_ROOT_2PI, log_standard_normal
from uqpop.storable import storable


class Noise(ABC):
    """The noise of a group of readings.

    `values` has shape (readings,). `truth`, the outputs that they measure, has shape (samples,
    readings), and `unknowns` holds the noise's own parameters, shape (samples, unknowns).
    """

    def unknowns(self, name: str) -> dict[str, Law]:
        """The noise's own parameters and their priors, when it is the noise of `name`."""
        return {}

    def at(self, positions: IntArray) -> "Noise":
        """The noise of readings at these positions along a curve."""
        return self

    @abstractmethod
    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        """The log density of the readings, shape (samples,)."""

    @abstractmethod
    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The readings' departures in units of the noise; smooth, even where it is bounded."""

    @abstractmethod
    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        """Simulated readings, from standard normal `scores` of the same shape as `truth`."""

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The readings as standard normal scores: the inverse of `draw`."""
        return self.residuals(values, truth, unknowns)


@storable
@dataclass(frozen=True)
class Normal(Noise):
    """Normal noise with a known standard deviation: one for all readings, or one each."""

    sd: FloatArray

    def at(self, positions: IntArray) -> "Normal":
        return replace(self, sd=self.sd[positions]) if len(self.sd) > 1 else self

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        log_sd = len(values) * np.log(self.sd).mean()
        return log_standard_normal(self.residuals(values, truth, unknowns)) - log_sd

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return (values - truth) / self.sd

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth + self.sd * scores


@storable
@dataclass(frozen=True)
class Additive(Noise):
    """Noise with any continuous law, added to the output."""

    law: Law

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        return (
            self.law.log_density((values - truth).reshape(-1, 1)).reshape(truth.shape).sum(axis=1)
        )

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        low, middle, high = self.law.from_scores(np.array([[-1.0], [0.0], [1.0]]))[:, 0]
        return (values - truth - middle) / ((high - low) / 2)

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth + self.law.from_scores(scores.reshape(-1, 1)).reshape(truth.shape)

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.law.to_scores((values - truth).reshape(-1, 1)).reshape(truth.shape)


@storable
@dataclass(frozen=True)
class Unknown(Noise):
    """Normal noise whose standard deviation has this prior. It is inferred as `noise_<output>`."""

    distribution: Any

    def __post_init__(self) -> None:
        law = as_law(self.distribution, "an unknown noise level")
        if law.dimension != 1 or law.discrete or law.low[0] < 0:
            raise UqpopError(
                "The prior of an unknown noise level must be continuous and positive, such as "
                "scipy.stats.loguniform(low, high)."
            )
        object.__setattr__(self, "distribution", law)

    def unknowns(self, name: str) -> dict[str, Law]:
        return {f"noise_{name}": self.distribution}

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        squares = (self.residuals(values, truth, unknowns) ** 2).sum(axis=1)
        return -0.5 * squares - len(values) * (np.log(unknowns[:, 0]) + LOG_ROOT_2PI)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return (values - truth) / unknowns

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth + unknowns * scores


def as_noise(given: Any, name: str, width: int) -> Noise:
    """A user's noise for `name`, which has `width` columns, as a `Noise`."""
    if isinstance(given, Noise):
        return given
    if not (np.isscalar(given) or given is None or isinstance(given, list | tuple | np.ndarray)):
        law = as_law(given, f'the noise of "{name}"')
        if law.dimension != 1 or law.discrete:
            raise UqpopError(f'The noise of "{name}" must be one continuous quantity.')
        return Additive(law)
    sd = np.asarray(given).ravel()
    if (
        sd.dtype.kind not in "iuf"
        or len(sd) not in (1, width)
        or not (np.isfinite(sd) & (sd > 0)).all()
    ):
        each = f", or {width} of them" if width > 1 else ""
        raise UqpopError(
            f'The noise of "{name}" must be a positive standard deviation{each}, not {given!r}.'
        )
    return Normal(sd.astype(float))


def noise_by_name(model: Model, noise: Any) -> dict[str, tuple[IntArray, Noise]]:
    """Each entry of `{output: noise}` with its columns. A column's entry overrides its curve's."""
    if not hasattr(noise, "items"):
        raise UqpopError(
            "noise must map each output to its noise, as in "
            f'{{"{next(iter(model.layout.shapes))}": '
            f"0.1}}, not {noise!r}."
        )
    entries = {}
    for name, given in sorted(noise.items(), key=lambda entry: entry[0] not in model.layout.spans):
        columns = model.layout.locate([name])
        entries[name] = columns, as_noise(given, name, len(columns))
    return entries


def owners(model: Model, entries: Mapping[str, tuple[IntArray, Noise]]) -> IntArray:
    """For each output column, the position of the entry that gives its noise, or −1."""
    owner = np.full(model.layout.width, -1)
    for position, (columns, _) in enumerate(entries.values()):
        owner[columns] = position
    return owner


def noise_moments(model: Model, noise: Any) -> dict[int, tuple[float, float]]:
    """The mean and standard deviation of a population table's noise, by output column."""
    result: dict[int, tuple[float, float]] = {}
    # Zero is meaningful here: that column is exact.
    if hasattr(noise, "items"):
        noise = {
            name: given for name, given in noise.items() if not (np.isscalar(given) and given == 0)
        }
    for name, (columns, kind) in noise_by_name(model, noise).items():
        if isinstance(kind, Normal):
            means, sds = np.zeros(len(columns)), np.broadcast_to(kind.sd, len(columns))
        elif isinstance(kind, Additive):
            scores = np.linspace(-SCORE_LIMIT, SCORE_LIMIT, 1601)
            weights = np.exp(-0.5 * scores**2) / np.exp(-0.5 * scores**2).sum()
            values = kind.law.from_scores(scores[:, None])[:, 0]
            means = np.full(len(columns), weights @ values)
            sds = np.full(len(columns), np.sqrt(weights @ (values - means[0]) ** 2))
        else:
            raise UqpopError(
                f'The noise of the population\'s "{name}" must be a standard deviation or a '
                "distribution: a table cannot tell other noise from its own spread."
            )
        result.update(zip(columns.tolist(), zip(means, sds, strict=True), strict=True))
    return result
