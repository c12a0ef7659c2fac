"""Functions of a whole history, such as a patient's doses or a part's blocks of load."""

from typing import Any, Protocol

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.models.evaluation import NO_ANSWER
from uqpop.models.layout import Layout
from uqpop.models.outputs import OutputError, Outputs, checked, error_text


class HistoryModel(Protocol):
    """What is needed here of a `Model`."""

    function: Any
    vectorized: bool
    initial: Initial
    conditions: Initial
    inputs: Initial

    def named(self, columns: list[Any]) -> dict[str, Any]:
        """The function's keywords, from a value or array for each input."""


def run_history(model: HistoryModel, values: FloatArray, rows: FloatArray) -> Outputs:
    """Each output, shape (samples, rows, ...), at `values` of shape (samples, parameters).

    A function that is not vectorised takes one sample.
    """
    parameters = list(values.T[:, :, None].copy()) if model.vectorized else list(values[0])
    try:
        with np.errstate(all="ignore"):
            result = model.function(**model.named([*parameters, *rows.T.copy()]))
    except (UqpopError, *NO_ANSWER):
        raise
    except Exception as error:
        raise UqpopError(f"The model failed on a history: {error_text(error)}") from error
    outputs, wanted = checked(result, model.inputs.names), (len(values), len(rows))
    for name, value in outputs.items():
        found = value if model.vectorized else np.atleast_1d(value)[None]
        if found.ndim < 2 or found.shape[0] != wanted[0] or found.shape[1] not in (1, wanted[1]):
            raise OutputError(
                f'With history=True, "{name}" must have a value for each row: shape '
                f"{wanted[not model.vectorized :]}, not {value.shape}."
            )
        outputs[name] = found if found.shape[1] == wanted[1] else found.repeat(wanted[1], axis=1)
    return outputs


def history_layout(model: HistoryModel) -> Layout:
    """The outputs' shapes in one row, from a short history in the middle of the ranges."""
    values = model.initial.from_scores(np.zeros((1 + model.vectorized, len(model.initial))))
    rows = model.conditions.from_scores(np.outer([-0.5, 0, 0.5], np.ones(len(model.conditions))))
    try:
        outputs = run_history(model, values, rows)
    except NO_ANSWER as error:
        raise UqpopError(f"The model failed on a trial history: {error_text(error)}") from error
    return Layout({name: value.shape[2:] for name, value in outputs.items()})
