"""What every noise model offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Law, as_law
from uqpop.errors import UqpopError
from uqpop.models import Model

# A quantity of a noise model: known, or with this prior.
Quantity: TypeAlias = float | Law
_PROBES = np.array([[-2.0], [-0.5], [0.0], [2.0]])


@dataclass(frozen=True)
class Places:
    """Where a group of readings lies."""

    name: str
    model: Model
    own: IntArray  # the output columns for which the noise was given
    positions: IntArray  # (readings,), among those columns
    repeats: IntArray  # (readings,); the points of one measured curve share a number
    settings: FloatArray  # (readings, conditions)


class Noise(ABC):
    """The noise of a group of readings.

    `values` has shape (readings,). `truth`, the outputs that they measure, has shape (samples,
    readings), and `unknowns` holds the noise's own parameters, (samples, unknowns). Noise that
    is `elementwise` also takes one more axis in front, over individuals.
    """

    @property
    def independent(self) -> bool:
        """Whether each reading has a density of its own, which `log_densities` gives."""
        return False

    @property
    def elementwise(self) -> bool:
        """Whether that density is the same wherever the reading lies."""
        return self.independent and not self.listed

    @property
    def only_level(self) -> bool:
        """Whether it is plain normal noise, whose one unknown is its standard deviation."""
        return False

    @property
    def listed(self) -> bool:
        """Whether it holds a list of standard deviations."""
        return False

    @property
    def has_density(self) -> bool:
        """Whether `log_likelihood` means anything."""
        return True

    @property
    def has_slopes(self) -> bool:
        """Whether `residuals` are smooth and cheap, and hold all that the outputs decide."""
        return True

    @property
    def can_draw(self) -> bool:
        """Whether readings can be simulated."""
        return True

    def unknowns(self, name: str) -> dict[str, Law]:
        """The noise's own parameters and their priors, when it is the noise of `name`."""
        return {}

    def at(self, positions: IntArray) -> "Noise":
        """The noise with any values that it holds for each point of a curve picked out."""
        return self

    def placed(self, places: Places) -> "Noise":
        """The noise of the readings at these places, after `at`."""
        return self

    def accepted(self, values: FloatArray, name: str) -> FloatArray:
        """The readings as this noise understands them, or a refusal."""
        return values

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> FloatArray | float:
        """About one standard deviation of each reading, for one row of `unknowns`."""
        truth = values[None]
        low, high = (self.draw(truth, unknowns, np.full(truth.shape, z)) for z in (-0.5, 0.5))
        return np.abs(high - low)[0]

    def variance_stated(self, values: FloatArray) -> FloatArray | float:
        """How much of a table's unexplained scatter this noise accounts for, in each reading.

        NaN, for a noise that cannot say, counts as all that the table's own noise did.
        """
        return np.nan

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        """The log density of each `independent` reading, shape (samples, readings)."""
        raise NotImplementedError

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        """The log density of the readings, shape (samples,)."""
        return self.log_densities(values, truth, unknowns).sum(axis=-1)

    @abstractmethod
    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The readings' departures in units of the noise; smooth, even where it is bounded."""

    def as_normal(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray, step: FloatArray
    ) -> tuple[FloatArray, Any]:
        """Values and variances of normal readings that pull on this `truth` as these do.

        `step` is a change of the truth that serves for differences.
        """
        before, after = (self.residuals(values, own, unknowns) for own in (truth, truth + step))
        slope = (before - after) / step
        return truth + before / slope, slope**-2.0

    @abstractmethod
    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        """Simulated readings, from standard normal `scores` of the same shape as `truth`."""

    def sample(
        self, truth: FloatArray, unknowns: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Simulated readings, at random."""
        return self.draw(truth, unknowns, rng.standard_normal(truth.shape))

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The readings as standard normal scores: the inverse of `draw`."""
        return self.residuals(values, truth, unknowns)


def as_number(given: Any, label: str, positive: bool = True) -> float:
    """A user's finite number."""
    real = isinstance(given, Real) and not isinstance(given, bool)
    if not (real and np.isfinite(float(given)) and (float(given) > 0 or not positive)):
        kind = "positive" if positive else "finite"
        raise UqpopError(f"{label} must be a {kind} number, not {given!r:.80}.")
    return float(given)


def as_quantity(given: Any, label: str, positive: bool = True) -> Quantity:
    """A user's number, or the prior of one."""
    if given is None or np.isscalar(given) or isinstance(given, list | tuple | np.ndarray):
        return as_number(given, label, positive)
    law = as_law(given, label)
    if law.dimension != 1 or law.discrete or (positive and law.low[0] < 0):
        wanted = " and positive, such as scipy.stats.loguniform(low, high)" * positive
        raise UqpopError(f"The prior of {label} must be continuous{wanted}.")
    return law


def priors(name: str, **quantities: Quantity) -> dict[str, Law]:
    """Those of `quantities` that are unknown, as `<keyword>_<name>`."""
    return {f"{key}_{name}": law for key, law in quantities.items() if isinstance(law, Law)}


def resolve(unknowns: FloatArray, *quantities: Quantity) -> tuple[FloatArray, list[Any]]:
    """The columns left over, and each quantity as a number or one of the last columns."""
    first = unknowns.shape[-1] - sum(isinstance(quantity, Law) for quantity in quantities)
    columns = (unknowns[..., place, None] for place in range(first, unknowns.shape[-1]))
    return unknowns[..., :first], [next(columns) if isinstance(q, Law) else q for q in quantities]


def same(one: Any, other: Any) -> bool:
    """Whether two noise models, or two parts of them, are equal."""
    if one is other:
        return True
    if isinstance(one, Law) and isinstance(other, Law):
        return same(one.to_record(), other.to_record()) or np.array_equal(
            one.from_scores(_PROBES), other.from_scores(_PROBES)
        )
    if type(one) is not type(other):
        return False
    if isinstance(one, Noise) and is_dataclass(one):
        return all(same(getattr(one, part.name), getattr(other, part.name)) for part in fields(one))
    if isinstance(one, dict):
        return same(tuple(one.items()), tuple(other.items()))
    if isinstance(one, tuple | list):
        return len(one) == len(other) and all(map(same, one, other))
    return np.array_equal(one, other) if isinstance(one, np.ndarray) else bool(one == other)


def settle(noise: Noise, /, **checked: Any) -> None:
    """Replace the fields of a frozen noise model by their checked forms."""
    for name, value in checked.items():
        object.__setattr__(noise, name, value)


class Wrapping(Noise):
    """Noise around another, which is its `noise`."""

    noise: Any

    @property
    def listed(self) -> bool:
        return self.noise.listed

    def variance_stated(self, values: FloatArray) -> FloatArray | float:
        return self.noise.variance_stated(values)
