"""Check what a model's function returns, and put its failures into words."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted

Outputs = dict[str, FloatArray]
Shapes = dict[str, tuple[int, ...]]

# A solver can put its whole log into an error.
LONGEST_ERROR = 2000


class OutputError(UqpopError):
    """The function returned something that is not a model's outputs."""


class UnavailableError(UqpopError):
    """The model cannot be run just now at any point, so no run is to blame."""


class ShippingError(UnavailableError):
    """The function cannot be sent to a worker, or cannot be loaded there."""


def checked(result: Any, inputs: Collection[str], count: int | None = None) -> Outputs:
    """A copy of `result` as arrays of floats. A vectorised function's has `count` rows."""
    if not hasattr(result, "items") or not len(result):
        raise OutputError(
            'The function must return a mapping of output names to numbers, such as {"y": 1.0}, '
            f"not {result!r:.80}."
        )
    outputs = {}
    for name, value in result.items():
        if not isinstance(name, str) or not name.strip():
            raise OutputError(f"An output's name must be text, not {name!r}.")
        if name in inputs:
            raise OutputError(f'The output "{name}" has the name of an input. Rename one of them.')
        outputs[name] = array = _numbers(name, value)
        if count is not None and array.shape[:1] != (count,):
            raise OutputError(
                f'The function is vectorized, so for inputs of length {count:,} "{name}" must have '
                f"that length too, not shape {array.shape}. A curve has one row for each point, "
                "and a constant needs numpy.full."
            )
    return outputs


def _numbers(name: str, value: Any) -> FloatArray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise OutputError(f'The output "{name}" has rows of different lengths.') from None
    if array.dtype.kind == "c":
        raise OutputError(
            f'The output "{name}" is complex. Return its real and imaginary parts as two outputs.'
        )
    numeric = array.dtype.kind in "biuf" or (
        array.dtype.kind == "O"
        and all(hasattr(item, "__float__") and not np.ndim(item) for item in array.flat)
    )
    if not numeric or not array.size:
        raise OutputError(f'The output "{name}" must hold numbers, not {value!r:.80}.')
    if np.ma.is_masked(value):
        return np.where(value.mask, np.nan, array.astype(float))
    return array.astype(float)


def shapes_of(outputs: Outputs) -> Shapes:
    """Each output's shape."""
    return {name: value.shape for name, value in outputs.items()}


def difference(found: Shapes, usual: Shapes) -> str:
    """How one run's outputs differ from those of others."""
    if found.keys() != usual.keys():
        return f"one run returned {quoted(found)} and another {quoted(usual)}"
    name = next(name for name in usual if found[name] != usual[name])
    return f'"{name}" has shape {found[name]} in one run and {usual[name]} in another'


def changing_outputs(found: Shapes, usual: Shapes) -> OutputError:
    """The refusal of a function whose outputs differ between runs."""
    return OutputError(
        f"The model's outputs change: {difference(found, usual)}. Return the same outputs every "
        "time, with curves interpolated to fixed positions."
    )


def not_finite(outputs: Outputs) -> list[str]:
    """The outputs that hold NaN or infinity."""
    return [name for name, value in outputs.items() if not np.isfinite(value).all()]


def error_text(error: BaseException) -> str:
    """An error as it is kept with a failed run."""
    text = str(error) if isinstance(error, UqpopError) else f"{type(error).__name__}: {error}"
    half = LONGEST_ERROR // 2
    return text if len(text) <= LONGEST_ERROR else f"{text[:half]} ... {text[-half:]}"


def point_text(inputs: Mapping[str, Any]) -> str:
    """A point as `E=2e+11, nu=0.3`."""
    return ", ".join(
        f"{name}={value if isinstance(value, str) else format(value, '.6g')}"
        for name, value in inputs.items()
    )
