"""Run a model at many points, keeping every result and every failure."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.models.layout import Layout
from uqpop.models.model import Model


@dataclass(frozen=True)
class Runs:
    """A model's results at some points."""

    points: FloatArray  # shape (runs, inputs), in the order of `model.inputs.names`
    values: FloatArray  # shape (runs, layout.width); a failed run is a row of NaN
    errors: Mapping[int, str]  # why each failed run failed, by its row
    layout: Layout
    reused: int  # how many rows came from the store


def run_points(
    model: Model,
    points: FloatArray,
    *,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Runs:
    """Run `model` at `points` of shape (runs, inputs)."""
    results, errors = {}, {}
    for row, point in enumerate(points):
        try:
            outputs = model.run(point)
            if not all(np.isfinite(value).all() for value in outputs.values()):
                raise ArithmeticError("an output is not finite")
            results[row] = outputs
        except Exception as error:
            errors[row] = f"{type(error).__name__}: {error}"
    if not results:
        raise UqpopError(f"Every run failed. The first: {errors[0]}")
    layout = model.layout = Layout({k: v.shape for k, v in next(iter(results.values())).items()})
    values = np.full((len(points), layout.width), np.nan)
    for row, outputs in results.items():
        values[row] = np.concatenate([outputs[name].ravel() for name in layout.spans])
    return Runs(points, values, errors, layout, 0)
