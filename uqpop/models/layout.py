"""How a model's outputs, which may be curves or fields, lie in the columns of one array."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UnknownNameError, unknown_name


class Layout:
    """Each output's shape. A number is one column; a curve `u` has columns `u[0]`, `u[1]`, ...

    Parameters
    ----------
    shapes : mapping
        Each output's shape, in the order of the columns; `()` for a number.
    """

    def __init__(self, shapes: Mapping[str, Iterable[int]]) -> None:
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self.spans: dict[str, slice] = {}
        self.width = 0
        for name, shape in self.shapes.items():
            self.spans[name] = slice(self.width, self.width + prod(shape))
            self.width += prod(shape)

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each column's position, by its name."""
        names = (
            f"{name}[{','.join(map(str, index))}]" if shape else name
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        )
        return {name: position for position, name in enumerate(names)}

    def locate(self, names: Iterable[str]) -> IntArray:
        """The positions of these columns; the name of a curve stands for all of its columns."""
        positions: list[int] = []
        for name in names:
            if name in self.spans:
                positions += range(self.width)[self.spans[name]]
            elif name in self.columns:
                positions.append(self.columns[name])
            elif self.shapes.get(curve := str(name).partition("[")[0]):
                own = list(self.columns)[self.spans[curve]]
                raise UnknownNameError(
                    f'Unknown output "{name}". The columns of "{curve}" are "{own[0]}" to '
                    f'"{own[-1]}".'
                )
            else:
                raise unknown_name(name, self.shapes, "output")
        return np.array(positions, np.intp)

    def split(self, values: FloatArray) -> dict[str, Any]:
        """An array of shape (..., width) as {output: array of shape (..., *its shape)}."""
        return {
            name: values[..., self.spans[name]].reshape(values.shape[:-1] + shape)[()]
            for name, shape in self.shapes.items()
        }

    def join(self, outputs: Mapping[str, FloatArray]) -> FloatArray:
        """One run's outputs as a row of shape (width,)."""
        return np.concatenate([outputs[name].ravel() for name in self.shapes])
