"""The `noise=` argument beside a table, where a level may also differ from row to row."""

from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import NoiseGroup
from uqpop.errors import UqpopError
from uqpop.likelihood.cells import Cells
from uqpop.likelihood.noise import Noise, Normal
from uqpop.likelihood.noise.entries import noise_by_name, owners, positions_in
from uqpop.likelihood.noise.independent import as_noise
from uqpop.models import Model

_PER_READING = Normal(np.ones(1))  # stands for the levels, which the measurements hold


def table_noise(
    model: Model, cells: Cells, noise: Any, rows: IntArray, columns: IntArray
) -> tuple[IntArray, FloatArray, tuple[NoiseGroup, ...]]:
    """The group and any known level of the readings in these rows and columns; and the groups."""
    labels, sds, groups = list(model.layout.columns), np.full(len(rows), np.nan), []
    entries = noise_by_name(model, dict.fromkeys(noise, 1.0) if hasattr(noise, "keys") else noise)
    keys = {"_".join(key) if isinstance(key, tuple) else key: key for key in noise}
    group = owners(model, entries)[columns]
    for number, (name, (own, _)) in enumerate(entries.items()):
        stated = _levels(cells, name, noise[keys[name]], [labels[column] for column in own])
        groups.append(NoiseGroup(name, stated if isinstance(stated, Noise) else _PER_READING, own))
        if not isinstance(stated, Noise):
            mine = group == number
            stated = np.broadcast_to(stated, (len(cells.table), len(own)))
            sds[mine] = stated[rows[mine], positions_in(own, columns[mine])]
            fault = f'The noise of "{name}" must be a positive standard deviation.'
            cells.blame(rows[mine & ~(sds > 0)], fault)
    return group, sds, tuple(groups)


def _levels(cells: Cells, name: str, given: Any, points: list[str]) -> FloatArray | Noise:
    """One entry of `noise` as sds of shape (1 or rows, 1 or points), or as a noise model."""
    table, what = cells.table, f'The noise of "{name}"'
    if isinstance(given, str):
        each = [given + "".join(point.partition("[")[1:]) for point in points]
        if given in table or not any(column in table for column in each):
            return cells.numbers(cells.column(given), what)[:, None]
        empty = pd.Series(np.nan, table.index)
        parts = [cells.column(column) if column in table else empty for column in each]
        return np.column_stack([cells.numbers(part, what) for part in parts])
    if isinstance(given, pd.Series):
        if not given.index.equals(table.index):
            if not (given.index.is_unique and table.index.isin(given.index).all()):
                raise UqpopError(f"{what} is a Series, so it needs the table's index.")
            given = given.reindex(table.index)
        return cells.numbers(given, what)[:, None]
    if isinstance(given, list | tuple | np.ndarray):
        array = given if isinstance(given, np.ndarray) else np.array(given, object)
        if array.shape == (len(table),) == (len(points),) != (1,):
            raise UqpopError(
                f"{what} has {len(table)} values, which could be one for each row or for each "
                "point. Give a Series for rows, or an array of shape (rows, points)."
            )
        if array.shape in ((len(table),), (len(table), 1), (len(table), len(points))):
            parts = list((array[:, None] if array.ndim == 1 else array).T)
            return np.column_stack([cells.numbers(pd.Series(part), what) for part in parts])
        if array.size not in (1, len(points)):
            raise UqpopError(f"{what} has {array.size:,} values for {len(table):,} rows.")
    kind = as_noise(given, name, len(points))
    return kind.sd[None] if type(kind) is Normal else kind
