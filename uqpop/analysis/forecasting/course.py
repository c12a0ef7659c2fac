"""What lies ahead of each part: the times, and the conditions that it will meet."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements
from uqpop.distributions import Law, as_law
from uqpop.errors import UqpopError, require_known
from uqpop.inference.life import time_grid
from uqpop.inference.prediction import output_names
from uqpop.likelihood.samples import completed, condition_values
from uqpop.likelihood.sites import Sites
from uqpop.models import Model

# The share of a random condition that may lie outside its range, as in `predict`.
MOST_OUTSIDE = 0.001


@dataclass(frozen=True)
class Course:
    """The `grid` holds values of the condition `clock`, or the times of a curve's points.

    For a history without a clock, it holds the times of the next rows, counted from the last one.
    The three mappings go by the condition's position.
    """

    model: Model
    output: str
    columns: IntArray
    grid: FloatArray
    clock: int | None
    scheduled: dict[int, FloatArray]  # a value for each time
    planned: dict[int, FloatArray]  # a value for each row of the user's table
    random: dict[int, Law]

    @classmethod
    def of(
        cls, model: Model, table: pd.DataFrame, output: str, times: Any, conditions: Any
    ) -> "Course":
        """The user's arguments, checked."""
        if len(output_names(output, "output")) != 1 or not isinstance(output, str):
            raise UqpopError(f"output must name the one output that has a limit, not {output!r}.")
        columns, names = model.layout.locate([output]), model.conditions.names
        name, grid = time_grid(times, len(columns))
        if name is None and len(columns) != (1 if model.has_history else len(grid)):
            raise UqpopError(
                f'"{output}" has {len(columns)} points, but there are {len(grid)} times. Give one '
                "for each point, or times={condition: times} if time is a condition."
            )
        if not hasattr(given := {} if conditions is None else conditions, "keys"):
            raise UqpopError(f"conditions must map each condition to its future, not {given!r}.")
        require_known([*given.keys(), *times] if name else given.keys(), names, "condition")
        if name in given:
            raise UqpopError(f'"{name}" is the time. Leave it out of conditions.')
        clock = None if name is None else names.index(name)
        course = cls(model, output, columns, grid, clock, {}, {}, {})
        if name:
            _encoded(model, name, grid)
        for key, value in dict(given).items():
            course._add(table, key, value)
        return course

    def _add(self, table: pd.DataFrame, name: str, value: Any) -> None:
        model, place = self.model, self.model.conditions.names.index(name)
        category = isinstance(value, str) and value in model.conditions.categories.get(name, ())
        if is_distribution(value):
            self.random[place] = _law_within_range(model, name, value)
        elif isinstance(value, pd.Series | str) and not category:
            own = by_row(table, value, f'The future of "{name}"')
            self.planned[place] = np.full(len(own), np.nan)
            if (known := pd.notna(own)).any():
                self.planned[place][known] = _encoded(model, name, own[known])
        elif len(values := _encoded(model, name, value)) in (1, len(self.grid)):
            self.scheduled[place] = np.broadcast_to(values, self.grid.shape)
        else:
            raise UqpopError(
                f'"{name}" has {len(values)} values, but there are {len(self.grid)} times. Give '
                "one value, or one for each time."
            )

    @property
    def is_pointwise(self) -> bool:
        """Whether the output at any one time can be had without the others."""
        return self.clock is not None and not self.model.has_history

    def row_times(self, measurements: Measurements) -> FloatArray:
        """The time of each row; for a curve, that of the last point read in it."""
        if self.clock is not None:
            return measurements.settings[:, self.clock]
        if self.model.has_history:
            return np.zeros(len(measurements.owner))
        times, own = np.full(len(measurements.owner), self.grid[0]), self.points(measurements)
        np.maximum.at(times, measurements.row[own >= 0], self.grid[own[own >= 0]])
        return times

    def points(self, measurements: Measurements) -> IntArray:
        """Each reading's position along the output, or −1 if it is of another output."""
        point = measurements.column - self.columns[0]
        return np.where((point >= 0) & (point < len(self.columns)), point, -1)

    def present(self, measurements: Measurements) -> IntArray:
        """The row of each part's last reading, or its last row if it has none."""
        ends = measurements.row_offsets[1:] - 1
        if self.model.has_history and self.clock is None:
            return ends
        read = np.bincount(measurements.row, minlength=len(measurements.owner)) > 0
        times = np.nan_to_num(self.row_times(measurements), nan=-np.inf)
        return np.lexsort((times, read, measurements.owner))[ends]

    def checked(self, measurements: Measurements) -> Measurements:
        """The measurements, with a fault for each part whose future is not defined."""
        faults = measurements.faults.copy()
        owner = measurements.owner
        rows = self.present(measurements)
        now, last = self.row_times(measurements)[rows], measurements.settings[rows]

        def blame(parts: Any, fault: str) -> None:
            faults[parts & (faults == "")] = fault

        for place, name in enumerate(self.model.conditions.names):
            blame(np.isnan(last[:, place]), f'The condition "{name}" is empty. Fill it in.')
            if place in self.planned:
                empty = np.isnan(self.planned[place][measurements.origin[rows]])
                blame(empty, f'The future of "{name}" is empty in its last row. Fill it in.')
            elif place not in (self.clock, *self.scheduled, *self.random):
                changes = np.abs(measurements.settings[:, place] - last[owner, place]) > 0
                blame(
                    np.bincount(owner, changes, len(faults)) > 0,
                    f'"{name}" differs between its rows, so its future is not known. Give a '
                    "value, a column or a distribution in conditions=.",
                )
        blame(now >= self.grid[-1], f"It is past the last time, {self.grid[-1]:g}. Extend times.")
        return replace(measurements, faults=faults)

    def known_past(self, measurements: Measurements) -> Sites | None:
        """As `so_far`, with the present alone for a part whose conditions have changed.

        A history has none, since its part may have been repaired.
        """
        if self.model.has_history:
            return None
        settings, owner = measurements.settings, measurements.owner
        changes = settings != settings[self.present(measurements)[owner]]
        changes &= np.arange(settings.shape[1]) != self.clock
        changed = np.bincount(owner, changes.any(axis=1), len(measurements)) > 0
        sites = self.so_far(measurements)
        return sites.picked(np.where(changed[:, None], len(sites) - 1, np.arange(len(sites))))

    def so_far(self, measurements: Measurements) -> Sites:
        """Parts' sites from the first of the times until now; or those of one part's history."""
        if self.model.has_history:
            return Sites.grid(self.columns, measurements.settings[None])
        rows = self.present(measurements)
        now, last = self.row_times(measurements)[rows, None], measurements.settings[rows, None]
        times = np.minimum(self.grid[: 1 + np.searchsorted(self.grid, now.max())], now)
        if self.clock is None:
            sites = Sites.grid(self.columns[: times.shape[1]], last)
            return replace(sites, columns=self.columns[np.searchsorted(self.grid, times)])
        table = last.repeat(times.shape[1], axis=1)
        table[..., self.clock] = times
        return Sites.grid(self.columns[:1], table)

    def ahead(self, measurements: Measurements) -> tuple[Sites, FloatArray]:
        """Each part's sites from now on, and their times from now, shape (parts, sites).

        The first site is the present. Times that have passed stand at the present too, so that all
        parts have as many. Histories differ in length, so they come one at a time.
        """
        rows, times = self.present(measurements), self.row_times(measurements)
        now, last = times[rows, None], measurements.settings[rows, None]
        table = last.repeat(len(self.grid), axis=1)
        for place, values in self.scheduled.items():
            table[..., place] = values
        for place, values in self.planned.items():
            table[..., place] = values[measurements.origin[rows], None]
        for place, law in self.random.items():
            table[..., place] = law.from_scores(np.zeros((1, 1)))[0, 0]
        later = np.maximum(self.grid, now)
        if self.clock is not None:
            table[..., self.clock] = later
        if self.model.has_history:
            new = self.grid > times[-1]
            whole = np.vstack([measurements.settings, table[0, new]])
            sites = Sites.grid(self.columns, whole[None]).subset(slice(rows[0], None))
            return sites, np.r_[times[rows[0] :], self.grid[new]][None] - now
        table, later = np.hstack([last, table]), np.hstack([now, later])
        sites = Sites.grid(self.columns[:1], table)
        if self.clock is None:
            sites = replace(sites, columns=self.columns[np.searchsorted(self.grid, later)])
            if not np.ptp(table[:, 1:], axis=1).any():  # one run then gives the whole curve
                kept = 1 + bool((table[:, 0] != table[:, 1]).any())
                lengths = np.full(len(table), kept)
                sites = Sites(sites.columns, sites.rows.clip(0, kept - 1), table[:, :kept], lengths)
        return sites, later - now


def is_distribution(value: Any) -> bool:
    """Whether a user's value is a distribution."""
    return not isinstance(value, pd.Series | pd.DataFrame) and any(
        hasattr(value, method) for method in ("ppf", "icdf", "inv", "resample")
    )


def by_row(table: pd.DataFrame, given: "str | pd.Series", what: str) -> np.ndarray:
    """A value for each row, from a column's name, or a Series over the rows or their labels."""
    if isinstance(given, str):
        require_known([given], [name for name in table if isinstance(name, str)], "column")
        given = table[given]
    if not given.index.equals(table.index):
        if not given.index.is_unique:
            raise UqpopError(f"{what} must have one value for each label of the table's index.")
        given = given.reindex(table.index)
    return given.to_numpy()


def fixed_conditions(course: Course, table: pd.DataFrame) -> Mapping[str, Any]:
    """The constant conditions that have no column, and so held in the past as well."""
    known = course.model.conditions
    steady = {known.names[p]: v[0] for p, v in course.scheduled.items() if not np.ptp(v)}
    return {name: known.decode(name, v) for name, v in steady.items() if name not in table}


def _encoded(model: Model, name: str, values: Any) -> FloatArray:
    """Values of one condition as numbers, checked against its range."""
    known = model.conditions
    usual = dict(
        zip(known.names, map(known.decode, known.names, completed(model, {})), strict=True)
    )
    return condition_values(model, usual | {name: values})[known.names.index(name)]


def _law_within_range(model: Model, name: str, distribution: Any) -> Law:
    law, place = as_law(distribution, f'the condition "{name}"'), model.conditions.names.index(name)
    if law.dimension != 1:
        raise UqpopError(f'The distribution of "{name}" must describe one quantity.')
    low, high = model.conditions.low[place], model.conditions.high[place]
    least, most = law.from_scores(ndtri([[MOST_OUTSIDE], [1 - MOST_OUTSIDE]]))[:, 0]
    if least < low or most > high:
        raise UqpopError(
            f'The distribution of "{name}" reaches from {least:.4g} to {most:.4g}, outside its '
            f"range of {low:g} to {high:g}. Widen the range, or narrow the distribution."
        )
    return law
