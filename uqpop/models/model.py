"""A function of named inputs, with their initial distribution."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models.initial import Initial
from uqpop.models.layout import Layout


class Model:
    """A map from named parameters to named outputs.

    `function` takes one keyword per parameter and condition and returns `{output: value}`. With
    `vectorized=True` it takes and returns equal-length arrays. `initial` maps a parameter, or a
    tuple of them, to its distribution. `conditions` does the same for inputs that are known for
    each individual, such as a dose, and so are never inferred. `units` labels inputs and outputs
    in pictures. `parallel=False` keeps every run in the calling process. `version` is text that
    changes whenever the function's results do, so that stored runs are not reused.
    """

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        initial: Mapping[Any, Any] | Initial,
        vectorized: bool = False,
        conditions: Mapping[Any, Any] | Initial | None = None,
        *,
        units: Mapping[str, str] | None = None,
        parallel: bool = True,
        version: str | None = None,
    ) -> None:
        self.function, self.vectorized = function, vectorized
        self.units, self.parallel, self.version = dict(units or {}), parallel, version
        self.initial = Initial(initial)
        self.conditions = Initial(conditions or {})
        self.inputs = Initial(self.initial.laws | self.conditions.laws)

    @cached_property
    def layout(self) -> Layout:
        """The outputs' names and shapes. Finding them costs one run."""
        centre = self.inputs.from_scores(np.zeros((1, len(self.inputs))))
        return Layout({name: np.shape(value) for name, value in self.run(centre[0]).items()})

    def __call__(self, **inputs: Any) -> dict[str, Any]:
        """`{output: value}` at these inputs, which are numbers or arrays."""
        require_known(inputs, self.inputs.names, "parameter")
        if missing := [name for name in self.inputs.names if name not in inputs]:
            raise UqpopError(f"The model also needs a value for {quoted(missing)}.")
        points = np.stack(np.broadcast_arrays(*(inputs[name] for name in self.inputs.names)), -1)
        values = self.evaluate(points.reshape(-1, len(self.inputs)).astype(float))
        return self.layout.split(values.reshape(*points.shape[:-1], -1))

    def run(self, point: FloatArray) -> dict[str, FloatArray]:
        """One run at a point of shape (inputs,). A crash is raised as it is."""
        values = point[:, None] if self.vectorized else point
        with np.errstate(all="ignore"):
            outputs = self.function(**dict(zip(self.inputs.names, values, strict=True)))
        return {
            name: np.asarray(value, float)[0 if self.vectorized else ...]
            for name, value in outputs.items()
        }

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        """These columns of `layout` (all by default) at `points` of shape (points, inputs).

        The shape is (points, columns), with NaN or infinity where the model has no answer.
        """
        names, layout = self.inputs.names, self.layout
        values = np.empty((len(points), layout.width), order="F")
        with np.errstate(all="ignore"):
            if self.vectorized:
                runs = self.function(**dict(zip(names, points.T.copy(), strict=True)))
            else:
                rows = [self.function(**dict(zip(names, row, strict=True))) for row in points]
                runs = {name: [row[name] for row in rows] for name in layout.spans}
        for name, span in layout.spans.items():
            values[:, span] = np.reshape(runs[name], (len(points), span.stop - span.start))
        return values if columns is None else values[:, columns]

    def error_covariance(self, columns: IntArray) -> FloatArray:
        """The covariance of the error in these columns, in their units: zero for a full model."""
        return np.zeros((len(columns), len(columns)))

    def error_sd(self, columns: IntArray) -> FloatArray:
        """The root of that covariance's diagonal, without forming the matrix."""
        return np.zeros(len(columns))

    def trusted(self, points: FloatArray) -> BoolArray:
        """Where `evaluate` can be believed, shape (points,): everywhere, for a full model."""
        return np.ones(len(points), bool)
