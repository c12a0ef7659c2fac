"""Evaluate a model's function on a batch of points, in this process."""

from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.models.layout import Layout
from uqpop.models.outputs import (
    OutputError,
    Outputs,
    UnavailableError,
    changing_outputs,
    checked,
    error_text,
    not_finite,
    point_text,
    shapes_of,
)
from uqpop.models.timing import RunTime, Timing

# These say that a point has no answer. Any other error is a mistake in the function.
NO_ANSWER = (ArithmeticError, ValueError, RuntimeError, ChildProcessError)
# Points times outputs held at once: 16 MB.
BATCH_CELLS = 2**21


class Evaluable(Protocol):
    """What this file needs of a `Model`."""

    function: Callable[..., Mapping[str, Any]]
    inputs: Initial
    vectorized: bool

    @property
    def layout(self) -> Layout: ...
    @property
    def run_time(self) -> RunTime: ...
    def arguments(self, points: FloatArray) -> dict[str, Any]: ...
    def run_batch(self, points: FloatArray) -> Outputs: ...


def evaluate(model: Evaluable, points: FloatArray, columns: IntArray | None) -> FloatArray:
    """The body of `Model.evaluate`."""
    layout, timing = model.layout, Timing(model.run_time)
    most = max(1, BATCH_CELLS // layout.width)
    if model.vectorized:
        _rehearse(model, points, most)
    values = np.empty((len(points), layout.width if columns is None else len(columns)), order="F")
    start = 0
    while start < len(points):
        # Parts of a plain function's batch grow from one run, so that a slow one shows at once.
        size = most if model.vectorized else min(most, max(1, start))
        part, began = points[start : start + size], perf_counter()
        rows = slice(start, start + len(part))
        block = values[rows] if columns is None else np.empty((len(part), layout.width), order="F")
        (_fill_at_once if model.vectorized else _fill_by_row)(model, part, block)
        if columns is not None:
            values[rows] = block[:, columns]
        start += len(part)
        timing.note(len(part), perf_counter() - began, len(points) - start)
    return values


def _rehearse(model: Evaluable, points: FloatArray, most: int) -> None:
    """Time ever longer calls until the batch is known to be affordable, or is refused."""
    timing, size, earlier = Timing(model.run_time), 1, 0.0
    while size <= min(most, len(points) // 8) and not model.run_time.affords(len(points)):
        began = perf_counter()
        _fill_at_once(model, points[:size], np.empty((size, model.layout.width)))
        seconds = perf_counter() - began
        if seconds < 2 * earlier:  # the cost is that of the call, not of its points
            timing = Timing(model.run_time)
        timing.note(size, seconds, len(points))
        size, earlier = 4 * size, seconds


def _fill_at_once(model: Evaluable, points: FloatArray, block: FloatArray) -> None:
    layout = model.layout
    for rows, outputs in isolate_failures(model, points, NO_ANSWER):
        if isinstance(outputs, BaseException):
            block[rows] = np.nan
            continue
        if (shapes := {name: value.shape[1:] for name, value in outputs.items()}) != layout.shapes:
            raise changing_outputs(shapes, layout.shapes)
        for name, span in layout.spans.items():
            block[rows, span] = outputs[name].reshape(-1, span.stop - span.start)


def isolate_failures(
    model: Evaluable, points: FloatArray, caught: tuple[type[BaseException], ...], start: int = 0
) -> Iterator[tuple[slice, Outputs | BaseException]]:
    """A vectorised function's outputs by rows, halving a batch that raises to find the culprits."""
    rows = slice(start, start + len(points))
    try:
        outputs: Outputs | BaseException = model.run_batch(points)
    except (OutputError, UnavailableError):
        raise
    except caught as error:
        outputs = error.with_traceback(None)
    except UqpopError:
        raise
    except Exception as error:
        raise UqpopError(f"The model failed on a batch: {error_text(error)}") from error
    if len(points) == 1 or not isinstance(outputs, BaseException):
        yield rows, outputs
        return
    half, failed = len(points) // 2, False
    for part, offset in ((points[:half], start), (points[half:], start + half)):
        for found in isolate_failures(model, part, caught, offset):
            failed |= isinstance(found[1], BaseException)
            yield found
    if len(points) == 2 and not failed and isinstance(outputs, ValueError | TypeError):
        raise OutputError(
            "The function fails on two points together but on neither alone "
            f"({error_text(outputs)}). Make it work on arrays, or pass vectorized=False."
        )


def _fill_by_row(model: Evaluable, points: FloatArray, block: FloatArray) -> None:
    layout, function, names = model.layout, model.function, model.inputs.names
    scalars = [] if any(layout.shapes.values()) else list(layout.shapes)
    with np.errstate(all="ignore"):
        for row, point in enumerate(points):
            try:
                result = function(**model.arguments(point))
            except NO_ANSWER:
                block[row] = np.nan
            except UqpopError:
                raise
            except Exception as error:
                raise failure(model, point, error) from error
            else:
                plain = _plain_numbers(result, scalars)
                block[row] = plain or _flattened(checked(result, names), layout)


def _plain_numbers(result: Any, names: list[str]) -> list[Any] | None:
    """The usual result, a dictionary of floats, needs no further checks."""
    if type(result) is dict and len(result) == len(names):
        values = [value for name in names if isinstance(value := result.get(name), float | int)]
        if len(values) == len(names):
            return values
    return None


def _flattened(outputs: Outputs, layout: Layout) -> FloatArray | float:
    if shapes_of(outputs) == layout.shapes:
        return layout.join(outputs)
    if not_finite(outputs):  # a run that gave up need not keep the shapes
        return np.nan
    raise changing_outputs(shapes_of(outputs), layout.shapes)


def failure(model: Evaluable, point: FloatArray, error: Exception) -> UqpopError:
    """The refusal that reports the function's `error` at a point."""
    where = point_text(model.arguments(point))
    return UqpopError(f"The model failed at {where}: {error_text(error)}")
