"""A model's parameters and outputs at sets of normal scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models import Model
from uqpop.storable import storable

# A run gives all its outputs at once, so up to this many are kept whichever were asked for.
FEW_COLUMNS = 32
# Remembered outputs are limited to this many numbers (128 MB).
MOST_REMEMBERED = 2**24


def condition_values(model: Model, given: Mapping[str, Any] | None) -> list[FloatArray]:
    """The values given for each of the model's conditions, each an array of one or more."""
    given = {} if given is None else given
    if not hasattr(given, "keys"):
        raise UqpopError(f"conditions must map each condition to its value, not {given!r}.")
    known = model.conditions
    require_known(given.keys(), known.names, "condition")
    if missing := [name for name in known.names if name not in given]:
        raise UqpopError(f"The model needs the condition {quoted(missing)}: pass conditions=.")
    values = []
    for name, low, high in zip(known.names, known.low, known.high, strict=True):
        try:
            value = np.array(given[name], float).ravel()
        except (TypeError, ValueError):
            value = np.array([])
        if not (len(value) and np.isfinite(value).all()):
            raise UqpopError(f'The condition "{name}" must be a number, not {given[name]!r}.')
        if len(outside := value[(value < low) | (value > high)]):
            raise UqpopError(
                f'The condition "{name}" is {outside[0]:g}, outside its range of {low:g} to '
                f"{high:g}. Widen the range, and train again if the model is a surrogate."
            )
        values.append(value)
    return values


def one_setting(model: Model, given: Mapping[str, Any] | None) -> FloatArray:
    """One value of each of the model's conditions, shape (conditions,)."""
    values = condition_values(model, given)
    for name, value in zip(model.conditions.names, values, strict=True):
        if len(value) > 1:
            raise UqpopError(f'The condition "{name}" takes one value here, not {len(value)}.')
    return np.array([value[0] for value in values])


class Samples:
    """A model at fixed scores. Its outputs are computed when first needed and then remembered.

    Scores have shape (samples, parameters); any further columns are ignored.
    """

    def __init__(self, model: Model, scores: FloatArray) -> None:
        self.model, self.scores = model, scores[:, : len(model.initial)]
        self.remembered: dict[tuple[bytes, int], FloatArray] = {}

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def values(self) -> FloatArray:
        """The parameters in the user's units, shape (samples, parameters)."""
        return self.model.initial.from_scores(self.scores)

    def points(self, setting: FloatArray) -> FloatArray:
        """The model's inputs with the conditions at `setting`, shape (samples, inputs)."""
        if not setting.size:
            return self.values
        return np.hstack([self.values, np.broadcast_to(setting, (len(self), setting.shape[-1]))])

    def outputs(self, columns: IntArray, setting: FloatArray) -> FloatArray:
        """These output columns, shape (samples, columns), with NaN where the model has none."""
        key, wanted = setting.tobytes(), columns.tolist()
        missing = [column for column in wanted if (key, column) not in self.remembered]
        if missing:
            if self.model.layout.width <= FEW_COLUMNS:
                missing = list(range(self.model.layout.width))
            values = self.model.evaluate(self.points(setting), np.array(missing, np.intp))
            values = np.asfortranarray(np.where(np.isfinite(values), values, np.nan))
            self.remembered.update(
                {(key, column): values[:, i] for i, column in enumerate(missing)}
            )
        result = np.array([self.remembered[key, column] for column in wanted]).T
        while len(self.remembered) * len(self) > MOST_REMEMBERED:
            del self.remembered[next(iter(self.remembered))]
        return result


@storable
@dataclass(frozen=True)
class Probe:
    """Some of a model's output columns at one setting of its conditions."""

    model: Model
    columns: IntArray
    setting: FloatArray

    @property
    def labels(self) -> list[str]:
        """The columns' names."""
        names = list(self.model.layout.columns)
        return [names[column] for column in self.columns]

    def at(self, samples: Samples) -> FloatArray:
        """The outputs at these samples, shape (samples, columns)."""
        return samples.outputs(self.columns, self.setting)

    def __call__(self, scores: FloatArray) -> FloatArray:
        return self.at(Samples(self.model, scores))

    def subset(self, positions: IntArray | list[int]) -> "Probe":
        """The probe of some of these columns."""
        return Probe(self.model, self.columns[positions], self.setting)
