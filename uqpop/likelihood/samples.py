"""A model's parameters and outputs at sets of normal scores."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models import Model
from uqpop.sampling.weights import rising_order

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
            value = np.ravel(known.encode(name, given[name]))
        except UqpopError:
            if name in known.categories:
                raise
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


def settings_of(model: Model, given: Mapping[str, Any] | None) -> FloatArray:
    """Rows of settings, shape (rows, conditions), from conditions with one value or several."""
    values = condition_values(model, given)
    if len(lengths := {len(value) for value in values} - {1}) > 1:
        raise UqpopError(
            f"The conditions have {min(lengths)} and {max(lengths)} values. Give each one value, "
            "or all the same number."
        )
    return np.column_stack(np.broadcast_arrays(*values)) if values else np.zeros((1, 0))


def completed(model: Model, given: Mapping[str, Any]) -> FloatArray:
    """One value of some conditions, checked, with the others at the middles of their ranges."""
    known = model.conditions
    values = known.from_scores(np.zeros((1, len(known))))[0]
    middle = dict(zip(known.names, map(known.decode, known.names, values), strict=True))
    return one_setting(model, {**middle, **given} if hasattr(given, "keys") else given)


def one_setting(model: Model, given: Mapping[str, Any] | None) -> FloatArray:
    """One value of each of the model's conditions, shape (conditions,)."""
    values = condition_values(model, given)
    for name, value in zip(model.conditions.names, values, strict=True):
        if len(value) > 1:
            raise UqpopError(f'The condition "{name}" takes one value here, not {len(value)}.')
    return np.array([value[0] for value in values])


class Samples:
    """A model at fixed scores. Its outputs are computed when first needed and then remembered.

    Scores have shape (samples, parameters); any further columns are ignored. One more axis in front
    is over individuals.
    """

    def __init__(self, model: Model, scores: FloatArray, seed: int | None = None) -> None:
        self.model, self.scores = model, scores[..., : len(model.initial)]
        self.seed = seed  # if they are its generator's first Sobol points
        self.remembered: dict[tuple[bytes, int], FloatArray] = {}

    def __len__(self) -> int:
        return self.scores.shape[-2]

    def __getitem__(self, rows: IntArray | slice) -> "Samples":
        """Some of the samples, with what is known of them: a loaded function cannot run again."""
        part = Samples(self.model, self.scores[rows])
        if "values" in vars(self):
            part.values = self.values[rows]
        if len(self.remembered) * len(part) <= MOST_REMEMBERED:
            part.remembered = {key: outputs[rows] for key, outputs in self.remembered.items()}
        return part

    @cached_property
    def values(self) -> FloatArray:
        """The parameters in the user's units, shape (samples, parameters)."""
        if self.scores.ndim != 2:
            return self.flat.values.reshape(self.scores.shape)
        return self.model.initial.from_scores(self.scores)

    @cached_property
    def flat(self) -> "Samples":
        """All the individuals' samples as one set, which remembers its outputs."""
        return Samples(self.model, self.scores.reshape(-1, self.scores.shape[-1]))

    @cached_property
    def order(self) -> IntArray:
        """What sorts each parameter's values, shape (parameters, samples)."""
        return rising_order(np.ascontiguousarray(self.values.mT))

    def knows(self, columns: IntArray, setting: FloatArray) -> bool:
        """Whether these outputs are remembered."""
        key = setting.tobytes()
        return all((key, column) in self.remembered for column in columns.tolist())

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
            values = np.asfortranarray(values, float)
            values[np.isinf(values)] = np.nan
            self.remembered.update(
                {(key, column): values[:, i] for i, column in enumerate(missing)}
            )
        result = np.array([self.remembered[key, column] for column in wanted]).T
        while len(self.remembered) * len(self) > MOST_REMEMBERED:
            del self.remembered[next(iter(self.remembered))]
        return result
