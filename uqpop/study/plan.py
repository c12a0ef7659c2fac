"""A study's `[forecast]` and `[limits]`, as the arguments of `forecast`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.data.long import targets
from uqpop.errors import UqpopError, require_known
from uqpop.inference.life import MOST_TIMES, time_grid
from uqpop.likelihood.samples import completed
from uqpop.models import Model
from uqpop.study.distributions import distribution
from uqpop.study.file import Study
from uqpop.study.outputs import Vocabulary, curve_of
from uqpop.study.schema import LEARNED, Column, Forecast, NoiseColumn, StudyFile

# A crossing is interpolated between two times, and this many steps make that error slight.
STEPS = 400


@dataclass(frozen=True)
class Plan:
    """In `limit` and `conditions`, text names a category, or else a column of the table."""

    section: Forecast
    output: str
    limit: Any  # None if it is to be learned
    other_limits: dict[str, Any]
    clock: str | None  # the condition that is the time
    grid: FloatArray
    conditions: dict[str, Any]
    unit: str  # of time, or else its name

    @classmethod
    def of(cls, study: Study, model: Model, vocabulary: Vocabulary) -> "Plan":
        """The study's plan, checked as far as that needs no run of the model."""
        spec = study.spec
        if not (section := spec.forecast):
            raise UqpopError(
                f"{study.path.name} has no [forecast] and [limits]. `uqpop init --forecast` writes "
                "a study that has them."
            )
        limits = {}
        for name, given in spec.limits.items():
            with study.about(f"limits.{name}"):
                vocabulary.require_outputs([name])
                limits[name] = None if given == LEARNED else _value(given)
        limit = limits.pop(output := next(iter(limits)))
        with study.about("forecast"):
            clock, grid, name = _times(spec, section, model, vocabulary, output)
            others = [name for name in vocabulary.conditions if name != clock]
            require_known(section.conditions, others, "condition")
            conditions = {name: _value(each) for name, each in section.conditions.items()}
            for key, values in (section.conditions | ({clock: grid} if clock else {})).items():
                if not isinstance(values, Column | dict):
                    require_in_range(model, key, values)
        return cls(
            section,
            output,
            limit,
            limits,
            clock,
            grid,
            conditions,
            vocabulary.units.get(name, name),
        )

    @property
    def limits(self) -> dict[str, Any]:
        """Every output's limit."""
        return {self.output: self.limit} | self.other_limits

    @property
    def times(self) -> Any:
        """The argument `times`."""
        return {self.clock: self.grid} if self.clock else self.grid


def require_in_range(model: Model, name: str, values: Any) -> None:
    """Refuse values of one condition that the model does not take."""
    if len(codes := np.ravel(model.conditions.encode(name, values))):
        for extreme in codes.min(), codes.max():
            completed(model, {name: model.conditions.decode(name, extreme)})


def planned_columns(spec: StudyFile) -> list[str]:
    """The columns of the individuals' table that hold limits and future conditions."""
    entries = [*spec.limits.values(), *(spec.forecast.conditions.values() if spec.forecast else ())]
    return [entry.column for entry in entries if isinstance(entry, Column)]


def columns_like(spec: StudyFile) -> dict[str, str]:
    """The columns of limits, futures, ends and noise, each with the name whose unit it has."""
    entries: list[tuple[str, Any]] = [*spec.limits.items(), *spec.noise.items()]
    entries += spec.forecast.conditions.items() if spec.forecast else []
    like = {own.column: name for name, own in entries if isinstance(own, Column | NoiseColumn)}
    if spec.forecast and spec.forecast.time:
        like.setdefault(spec.forecast.ends, spec.forecast.time)
    return {column: curve_of(name) for column, name in like.items()}


def planned_names(spec: StudyFile, vocabulary: Vocabulary) -> list[str]:
    """Those of them that hold the names of categories."""
    futures = spec.forecast.conditions if spec.forecast else {}
    entries = [futures.get(name) for name in vocabulary.categories]
    return [entry.column for entry in entries if isinstance(entry, Column)]


def _value(entry: Any) -> Any:
    if isinstance(entry, Column):
        return entry.column
    return distribution(entry) if isinstance(entry, dict) else entry


def _times(
    spec: StudyFile, section: Forecast, model: Model, vocabulary: Vocabulary, output: str
) -> tuple[str | None, FloatArray, str]:
    """The condition that is the time, if one is; the times; and the time's name."""
    table, times = spec.individuals, section.times
    position = (table.position if table else None) or "units of time"
    if section.time is None:
        if times is None and table and isinstance(table.at.get(output), list):
            times = list(targets(output, table.at[output]).values())
        if times is None:
            raise UqpopError(
                'Name the condition that is the time, as in time = "hours"; or, if '
                f'"{output}" is a curve, list the time of each of its points in times.'
            )
        points = len(vocabulary.columns(output))
        if vocabulary.layout and not spec.model.history and points != len(times):
            raise UqpopError(f'"{output}" has {points} points, but there are {len(times)} times.')
        return None, time_grid(times, points)[1], position
    require_known([section.time], vocabulary.conditions, "condition")
    if times is None:
        place = model.conditions.names.index(section.time)
        start, end = model.conditions.low[place], model.conditions.high[place]
        end = end if section.until is None else section.until
        if not (np.isfinite([start, end]).all() and start < end):
            raise UqpopError(
                f'The times would run from {start:g} to {end:g}. Give "{section.time}" a low and a '
                "high in [conditions], and set until between them."
            )
        step = section.step or (end - start) / STEPS
        if not 1 <= (steps := np.floor((end - start) / step + 1e-9)) < MOST_TIMES:
            raise UqpopError(f"step gives {steps:,.0f} steps; it may give 1 to {MOST_TIMES - 1:,}.")
        times = np.minimum(start + step * np.arange(steps + 1), end).tolist()
    grid = time_grid({section.time: times}, len(vocabulary.columns(output)))[1]
    return section.time, grid, section.time
