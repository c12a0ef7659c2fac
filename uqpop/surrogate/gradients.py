"""Derivatives that a solver or a table supplies, as outputs named like `dy/da`."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.models import Layout, Runs


def derivative_names(layout: Layout, inputs: Initial) -> dict[str, tuple[str, int]]:
    """For each output that is a derivative: the output that it is of, and the input's position."""
    found = {
        name: (output, column)
        for output in layout.shapes
        for column, variable in enumerate(inputs.names)
        if (name := f"d{output}/d{variable}") in layout.shapes
    }
    if not found:
        example = f"d{next(iter(layout.shapes))}/d{inputs.names[0]}"
        raise UqpopError(f'With gradients, some output must be a derivative, such as "{example}".')
    for name, (output, column) in found.items():
        if layout.shapes[name] != layout.shapes[output] or output in found:
            raise UqpopError(f'"{name}" must be a first derivative in the shape of "{output}".')
        if inputs.discrete[column]:
            raise UqpopError(f'"{name}" is a derivative by a discrete input. Leave it out.')
    return found


def split_gradients(runs: Runs, inputs: Initial) -> tuple[Runs, dict[str, FloatArray]]:
    """The runs without their derivatives, and those by output, shape (runs, columns, inputs).

    A derivative that was not supplied is NaN.
    """
    names, spans = derivative_names(runs.layout, inputs), runs.layout.spans
    gradients: dict[str, FloatArray] = {}
    for name, (output, column) in names.items():
        values = runs.values[:, spans[name]]
        gradients.setdefault(output, np.full((*values.shape, len(inputs)), np.nan))
        gradients[output][..., column] = np.where(np.isfinite(values), values, np.nan)
    layout = Layout({name: s for name, s in runs.layout.shapes.items() if name not in names})
    values = runs.values[:, runs.layout.locate(layout.shapes)]
    return replace(runs, values=values, layout=layout), gradients
