"""A table of individuals as arrays, with the reason why any row cannot be used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference.fleet.cells import Cells
from uqpop.inference.noise import Noise, Normal
from uqpop.inference.noise.entries import noise_by_name, positions_in
from uqpop.inference.noise.independent import as_noise
from uqpop.models import Model
from uqpop.population.samples import one_setting

Arguments: TypeAlias = tuple[dict[str, Any], dict[Any, Any], dict[str, Any]]


@dataclass(frozen=True)
class Individuals:
    """What was measured of each individual, how well, and under what conditions."""

    columns: IntArray  # (measured,), the model's output columns that the table has
    values: FloatArray  # (rows, measured); NaN is not measured
    sds: FloatArray  # (rows, measured); NaN where the noise is in `laws`
    laws: dict[Any, Noise]  # all noise but the normal kind with a known level
    settings: FloatArray  # (rows, conditions)
    faults: np.ndarray  # (rows,) of text, empty for a usable row
    # By row: the data, noise and conditions of those whose repeats do not fit in the arrays.
    repeats: dict[int, Arguments] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def part(self, start: int, stop: int) -> "Individuals":
        """These rows alone."""
        values, sds, settings, faults = (
            whole[start:stop] for whole in (self.values, self.sds, self.settings, self.faults)
        )
        repeats = {row - start: own for row, own in self.repeats.items() if start <= row < stop}
        return Individuals(self.columns, values, sds, self.laws, settings, faults, repeats)

    def arguments(self, model: Model, row: int, more: Mapping[str, Any] | None = None) -> Arguments:
        """One row's data, with any `more`, and its noise and conditions, as `infer` takes them."""
        if row in self.repeats:
            return self.repeats[row]
        layout = model.layout
        values, sds = np.full((2, layout.width), np.nan)
        values[self.columns], sds[self.columns] = self.values[row], self.sds[row]
        data = {name: v for name, v in layout.split(values).items() if not np.isnan(v).all()}
        data |= more or {}
        noise: dict[str, Any] = dict(self.laws)
        for name in data:
            own = sds[layout.locate([name])]
            if name not in noise:
                noise[name] = np.where(own > 0, own, 1.0)  # 1 stands where nothing was read
            elif (own > 0).any():
                points = list(layout.columns)[layout.spans[name]]
                noise |= {point: sd for point, sd in zip(points, own, strict=True) if sd > 0}
        return data, noise, dict(zip(model.conditions.names, self.settings[row], strict=True))


def read_individuals(
    model: Model,
    table: pd.DataFrame,
    noise: Mapping[str, Any],
    conditions: Mapping[str, float] | None,
    faults: pd.Series | None = None,
) -> Individuals:
    """The rows of `table`. A mistake in the arguments is refused; one in a row is only noted."""
    cells = Cells(table, faults)
    readings = _readings(model, cells)
    columns = np.array(sorted(readings), np.intp)
    values = np.array([readings[column] for column in columns]).T
    measured = ~np.isnan(values)
    for row, repeated in cells.repeats.items():
        for name, repeats in repeated.items():
            read = ~np.isnan(repeats.reshape(len(repeats), -1)).all(axis=0)
            measured[row, np.searchsorted(columns, model.layout.locate([name]))] = read
    sds, laws = _noise(model, cells, noise, columns, measured)
    names = np.array(list(model.layout.columns))[columns]
    cells.blame(~measured.any(axis=1), f"Nothing was measured: it has no {quoted(names)}.")
    settings = _settings(model, cells, {} if conditions is None else conditions)
    individuals = Individuals(columns, values, sds, laws, settings, cells.faults)
    for row, repeated in cells.repeats.items():
        individuals.repeats[row] = individuals.arguments(model, row, repeated)
    return individuals


def _readings(model: Model, cells: Cells) -> dict[int, FloatArray]:
    """The values in each of the model's output columns that the table has."""
    layout, readings = model.layout, dict[int, FloatArray]()
    for name in dict.fromkeys(cells.table.columns):
        if name in layout.shapes or name in layout.columns:
            places = layout.locate([name]).tolist()
            if not readings.keys().isdisjoint(places):
                raise UqpopError(f'The table gives "{name}" both whole and point by point.')
            readings |= zip(places, cells.output(name, layout.shapes.get(name, ())).T, strict=True)
        elif isinstance(name, str):
            _require_unlike(name, model, cells.table)
    if not readings:
        raise UqpopError(
            f"The table has no column named after an output: it has {quoted(cells.table.columns)}, "
            f"and the outputs are {quoted(layout.shapes)}."
        )
    return readings


def _require_unlike(name: str, model: Model, table: pd.DataFrame) -> None:
    """Refuse to pass over a column that is an output's or a condition's but for its spelling."""
    if name in model.inputs.names:
        return
    stem, bracket, index = name.strip().partition("[")
    for known in (*model.layout.shapes, *model.conditions.names):
        if known.casefold() == stem.strip().casefold() and known + bracket + index not in table:
            raise UqpopError(
                f'The column "{name}" is not one of the model\'s, but is much like "{known}". '
                "Rename it, or drop it if it is something else."
            )


def _noise(
    model: Model, cells: Cells, noise: Any, columns: IntArray, measured: Any
) -> tuple[FloatArray, dict[Any, Noise]]:
    """Each reading's standard deviation where that is known, and all other noise by name."""
    labels = list(model.layout.columns)
    sds, laws = np.full(measured.shape, np.nan), dict[Any, Noise]()
    owners: list[Any] = [None] * len(columns)
    entries = noise_by_name(model, dict.fromkeys(noise, 1.0) if hasattr(noise, "keys") else noise)
    keys = {"_".join(key) if isinstance(key, tuple) else key: key for key in noise}
    for name, (own, _) in entries.items():
        stated = _levels(cells, name, noise[keys[name]], [labels[column] for column in own])
        if isinstance(stated, Noise):
            laws[keys[name]], stated = stated, np.full((1, 1), np.nan)
        places = np.flatnonzero(np.isin(columns, own))
        each = stated.shape[1] > 1
        sds[:, places] = stated[:, positions_in(own, columns[places])] if each else stated
        for place in places.tolist():
            owners[place] = keys[name]
    for place, (column, owner) in enumerate(zip(columns, owners, strict=True)):
        if owner is None and measured[:, place].any():
            raise UqpopError(
                f'No noise is given for "{labels[column]}". Add its standard deviation, or drop '
                "that column of the table."
            )
        if owner not in laws:
            fault = f'The noise of "{labels[column]}" must be a positive standard deviation.'
            cells.blame(measured[:, place] & ~(sds[:, place] > 0), fault)
    return sds, laws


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


def completed(model: Model, given: Mapping[str, float]) -> FloatArray:
    """Some of the conditions, checked, with the others at the middles of their ranges."""
    known = model.conditions
    middle = dict(zip(known.names, known.from_scores(np.zeros((1, len(known))))[0], strict=True))
    return one_setting(model, {**middle, **given} if hasattr(given, "keys") else given)


def _settings(model: Model, cells: Cells, shared: Mapping[str, float]) -> FloatArray:
    """Each row's conditions: from its own cells, or else the shared ones."""
    known = model.conditions
    usual = completed(model, shared)
    settings = np.tile(usual, (len(cells.table), 1))
    for place, (name, low, high) in enumerate(zip(known.names, known.low, known.high, strict=True)):
        what = f'The condition "{name}"'
        if name not in cells.table:
            if name not in shared:
                raise UqpopError(f"{what} needs a column of that name, or a value in conditions=.")
            continue
        values = cells.numbers(cells.column(name), what)
        if name not in shared:
            cells.blame(np.isnan(values), f"{what} is empty. Fill it in.")
        cells.blame((values < low) | (values > high), f"{what} is outside {low:g} to {high:g}.")
        settings[:, place] = np.where(np.isnan(values), usual[place], values)
    return settings
