"""A table as measurements. Rows that share a label of a named index are one individual."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.labels import label
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.cells import Cells
from uqpop.likelihood.samples import completed
from uqpop.likelihood.table_noise import table_noise
from uqpop.models import Model

# A column is taken for a misspelled output if it is this much alike, by difflib's measure.
ALIKE = 0.85


def individuals(index: pd.Index) -> tuple[IntArray, pd.Index]:
    """Each row's individual, numbered from 0, and each individual's label."""
    if not any(name is not None for name in index.names) or index.is_unique:
        return np.arange(len(index)), index
    return index.factorize(use_na_sentinel=False)[0], index[~index.duplicated()]


def from_table(
    model: Model,
    table: pd.DataFrame,
    noise: Any,
    conditions: Mapping[str, Any] | None = None,
    covariates: Sequence[str] = (),
    faults: pd.Series | None = None,
) -> tuple[Measurements, pd.Index]:
    """The measurements, and each individual's label.

    A mistake in the arguments is refused. One in a row, like those in `faults`, is only noted
    against its individual. A reading for which no noise is stated is in the group −1.
    """
    cells, (who, labels) = Cells(table, faults), individuals(table.index)
    if len(labels) < len(table):
        cells.blame(
            pd.isna(table.index.get_level_values(0)), "Its identifier is empty. Fill it in."
        )
    row, column, repeat, low, high = _readings(model, cells, [*covariates, *noise_columns(noise)])
    group, sd, noises = table_noise(model, cells, noise, row, column)
    for number, entry in enumerate(noises):
        exact = np.flatnonzero((group == number) & (low == high) & np.isnan(sd))
        low[exact] = high[exact] = _accepted(cells, entry, row[exact], low[exact])
    needed = np.bincount(row, minlength=len(table)) > 0 if not model.has_history else True
    settings = _settings(model, cells, {} if conditions is None else conditions, needed)
    own = {name: _covariate(cells, name, who, len(labels)) for name in covariates if name in table}
    blamed, rows = np.full(len(labels), "", object), np.argsort(who, kind="stable")
    for place in sorted(cells.faults, reverse=True):
        blamed[who[place]] = cells.faults[place]
    row = np.argsort(rows)[row]
    measurements = Measurements(
        *(blamed, who[rows], settings[rows], rows, row, column, low, high, group, sd, repeat),
        *(noises, own),
    ).only(np.lexsort((column, repeat, row)))
    turns = measurements.row - measurements.row_offsets[measurements.individual]
    return replace(
        measurements, repeat=turns * (repeat.max(initial=0) + 1) + measurements.repeat
    ), labels


def noise_columns(noise: Any) -> list[str]:
    """The columns that a `noise=` argument names."""
    return [entry for entry in getattr(noise, "values", tuple)() if isinstance(entry, str)]


def _accepted(cells: Cells, entry: Any, rows: IntArray, values: FloatArray) -> FloatArray:
    """The values as their noise understands them. Those that it refuses are sought by halving."""
    try:
        return entry.noise.accepted(values, entry.name)
    except UqpopError as error:
        if len(rows) == 1:
            cells.blame(rows, str(error))
            return values
    halves = slice(len(rows) // 2), slice(len(rows) // 2, None)
    return np.concatenate([_accepted(cells, entry, rows[half], values[half]) for half in halves])


def _readings(model: Model, cells: Cells, others: Sequence[str]) -> tuple[np.ndarray, ...]:
    """The row, output column, repeat and two ends of every reading."""
    layout, parts, taken = model.layout, [], set[int]()
    for name in dict.fromkeys(cells.table.columns):
        if name in layout.shapes or name in layout.columns:
            places = layout.locate([name])
            if not taken.isdisjoint(places.tolist()):
                raise UqpopError(f'The table gives "{name}" both whole and point by point.')
            taken.update(places.tolist())
            rows, points, *rest = cells.readings(name, layout.shapes.get(name, ()))
            parts.append((rows, places[points], *rest))
        elif isinstance(name, str) and name not in (*others, *model.inputs.names):
            _require_unlike(name, model, cells.table)
    if not parts:
        raise UqpopError(
            f"The table has no column named after an output: it has {quoted(cells.table.columns)}, "
            f"and the outputs are {quoted(layout.shapes)}."
        )
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _require_unlike(name: str, model: Model, table: pd.DataFrame) -> None:
    """Refuse to pass over a column that is an output's or a condition's but for its spelling."""
    stem, bracket, index = name.strip().partition("[")
    if bracket and model.layout.shapes.get(stem):
        model.layout.locate([name])
    names = (*model.layout.shapes, *model.conditions.names)
    absent = {known.casefold(): known for known in names if known + bracket + index not in table}
    for near in get_close_matches(stem.strip().casefold(), absent, 1, ALIKE):
        if stem.strip().casefold() == near or not (stem[-1:].isdigit() or near[-1].isdigit()):
            raise UqpopError(
                f'The column "{name}" is not the model\'s, but is much like "{absent[near]}". '
                f'Did you mean "{absent[near]}"? Rename it, or drop it if it is something else.'
            )


def _settings(model: Model, cells: Cells, shared: Mapping[str, Any], needed: Any) -> FloatArray:
    """Each row's conditions: from its own cells, or else the shared ones, or else NaN."""
    known, usual = model.conditions, completed(model, shared)
    settings = np.tile(usual, (len(cells.table), 1))
    for place, (name, low, high) in enumerate(zip(known.names, known.low, known.high, strict=True)):
        what = f'The condition "{name}"'
        if name not in cells.table:
            if name not in shared:
                raise UqpopError(
                    f'The model needs the condition "{name}". It needs a column of that name, or a '
                    "value in conditions=."
                )
            continue
        column = cells.column(name)
        if categories := known.categories.get(name):
            codes = column.astype(object).map(
                dict(zip(categories, range(len(categories)), strict=True))
            )
            cells.blame(
                codes.isna() & column.notna(), f"{what} must be one of {quoted(categories)}."
            )
            column = codes.astype(float)
        values = cells.numbers(column, what)
        if name not in shared:
            cells.blame(np.isnan(values) & needed, f"{what} is empty. Fill it in.")
        outside = f"{what} is outside {low:g} to {high:g}. Widen its range, or check the units."
        cells.blame((values < low) | (values > high), outside)
        settings[:, place] = np.where(np.isnan(values) & (name in shared), usual[place], values)
    return settings


def _covariate(cells: Cells, name: str, who: IntArray, count: int) -> np.ndarray:
    """Each individual's one value. An empty one is NaN among floats, and None among objects."""
    column = cells.column(name).infer_objects()
    if pd.api.types.is_any_real_numeric_dtype(column):
        values, own = cells.numbers(column, f'The covariate "{name}"'), np.full(count, np.nan)
        given: BoolArray = ~np.isnan(values)
    else:
        values, own = column.to_numpy(object), np.full(count, None, object)
        given = (column.astype("string").str.strip().fillna("") != "").to_numpy(bool)
    rows = np.flatnonzero(given)
    own[who[rows[::-1]]] = values[rows[::-1]]
    for row in rows[own[who[rows]] != values[rows]].tolist():
        if (first := label(own[who[row]])) != (other := label(values[row])):
            cells.blame(
                [row],
                f'The covariate "{name}" changes within this individual, from "{first}" to '
                f'"{other}". Give it one value, or make it a condition of the model.',
            )
    return own
