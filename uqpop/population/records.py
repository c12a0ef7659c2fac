"""A population table as each individual's readings, whatever their conditions and gaps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.models import Model
from uqpop.population.description import LEAST_ROWS, numeric_column, table_outputs
from uqpop.population.probes import SiteProbe
from uqpop.population.samples import Probe, condition_values, one_setting

if TYPE_CHECKING:
    import pandas as pd

# A long table is thinned to about this many readings, within these numbers of individuals. With
# the most, a mean is known to 0.016 standard deviations.
ROOM, FEWEST_KEPT, MOST_KEPT = 1_000_000, 200, 4000
MOST_READINGS_EACH = 20_000


@dataclass(frozen=True)
class Records:
    """Each individual has some turns, the table's rows, and each turn has the table's columns.

    Arrays over readings have shape (individuals, turns × columns).
    """

    model: Model
    columns: IntArray
    settings: FloatArray  # (individuals, turns, conditions)
    values: FloatArray  # NaN where nothing was read
    noise: FloatArray  # each column's stated standard deviation; 0 if none

    def __len__(self) -> int:
        return len(self.values)

    @property
    def turns(self) -> int:
        """The most rows that one individual has."""
        return self.settings.shape[1]

    @cached_property
    def seen(self) -> BoolArray:
        """Which readings were taken."""
        return np.isfinite(self.values)

    @cached_property
    def taken(self) -> BoolArray:
        """Which turns have any reading, shape (individuals, turns)."""
        return self.seen.reshape(len(self), self.turns, -1).any(axis=2)

    @cached_property
    def one_setting(self) -> bool:
        """Whether all readings share their conditions."""
        return not np.ptp(self.settings[self.taken], axis=0).any()

    @cached_property
    def owners(self) -> IntArray:
        """For each column, the position of its output among the model's."""
        ends = [span.stop for span in self.model.layout.spans.values()]
        return np.searchsorted(ends, self.columns, side="right")

    @cached_property
    def spread(self) -> FloatArray:
        """Each column's standard deviation, or a stand-in for it where that is zero."""
        values = self.values.reshape(-1, len(self.columns))
        spread, size = np.nanstd(values, axis=0), np.nanmax(np.abs(values), axis=0)
        for owner in np.unique(self.owners):
            mine = self.owners == owner
            typical = spread[mine].mean() + 1e-6 * size[mine].max() or 1.0
            spread[mine] = np.where(spread[mine] > 1e-6 * typical, spread[mine], typical)
        return spread

    def outputs(self, scores: FloatArray, rows: IntArray) -> FloatArray:
        """The model at the sites of the individuals in `rows`, each with its own `scores`."""
        who, turn = np.nonzero(self.taken[rows])
        points = np.hstack(
            [self.model.initial.from_scores(scores)[who], self.settings[rows[who], turn]]
        )
        outputs = np.zeros((len(rows), self.turns, len(self.columns)))
        outputs[who, turn] = self.model.evaluate(points, self.columns)
        return outputs.reshape(len(rows), -1)

    def misses(self, scores: FloatArray, rows: IntArray) -> FloatArray:
        """Readings less the model: 0 where there is no reading, and NaN where it has no answer."""
        misses = self.values[rows] - self.outputs(scores, rows)
        return np.where(self.seen[rows], np.where(np.isfinite(misses), misses, np.nan), 0.0)

    def probe(self, who: IntArray, readings: IntArray) -> Probe:
        """The probe of the sites of these individuals' readings."""
        turn, column = np.divmod(readings, len(self.columns))
        settings = self.settings[who, turn]
        if self.one_setting:
            return Probe(self.model, self.columns[column], settings[0])
        return SiteProbe(self.model, self.columns[column], settings[0], settings)


def individuals(table: "pd.DataFrame") -> IntArray:
    """Each row's individual, numbered from 0. Rows with one label of a named index share theirs."""
    if table.index.is_unique or not any(name is not None for name in table.index.names):
        return np.arange(len(table))
    return table.index.factorize(use_na_sentinel=False)[0]


def is_plain(model: Model, table: "pd.DataFrame") -> bool:
    """Whether the table has one row for each individual, all under the same conditions."""
    given = [name for name in model.conditions.names if name in table.columns]
    alike = all(np.ptp(_condition(model, table, name)) == 0 for name in given)
    return alike and individuals(table).max(initial=-1) == len(table) - 1


def read_records(
    model: Model,
    table: "pd.DataFrame",
    noise: Mapping[int, tuple[float, float]],
    conditions: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Records:
    """The records of a table. `noise` gives the mean and sd of the noise, by output column."""
    columns, values, sds = table_outputs(model, table, noise)
    settings = row_settings(model, table, conditions)
    who = individuals(table)
    if not table.index.is_unique and who.max() == len(who) - 1 and np.ptp(settings, axis=0).any():
        raise UqpopError(
            "The population's index repeats and has no name. If rows with one label are one "
            'individual, name it, as in table.rename_axis("subject"); if not, use reset_index.'
        )
    used = np.flatnonzero(np.isfinite(values).any(axis=1))
    who = np.unique(who[used], return_inverse=True)[1]
    counts = np.bincount(who)
    if len(counts) < LEAST_ROWS:
        raise UqpopError(
            f"The population has {len(counts)} individuals, and needs at least {LEAST_ROWS}."
        )
    if (width := counts.max() * len(columns)) > MOST_READINGS_EACH:
        raise UqpopError(
            f"An individual of the population has {width:,} readings; the limit is "
            f"{MOST_READINGS_EACH:,}. Thin or average them."
        )
    size = min(len(counts), int(np.clip(ROOM // width, FEWEST_KEPT, MOST_KEPT)))
    kept = np.sort(rng.choice(len(counts), size, replace=False))
    turns, starts = np.arange(counts[kept].max()), np.cumsum(counts) - counts
    places = starts[kept, None] + np.minimum(turns, counts[kept, None] - 1)
    rows = used[np.argsort(who, kind="stable")][places]
    values = np.where((turns < counts[kept, None])[:, :, None], values[rows], np.nan)
    read = np.isfinite(values).any(axis=(0, 1))  # thinning can empty a sparse column
    return Records(
        model, columns[read], settings[rows], values[:, :, read].reshape(size, -1), sds[read]
    )


def row_settings(
    model: Model, table: "pd.DataFrame", conditions: Mapping[str, Any] | None
) -> FloatArray:
    """Each row's conditions, shape (rows, conditions), from its columns or else `conditions`."""
    names = model.conditions.names
    own = {name: _condition(model, table, name) for name in names if name in table.columns}
    firsts = {name: values[0] for name, values in own.items()}
    shared = one_setting(model, {**(conditions or {}), **firsts})
    given = dict(zip(names, shared, strict=True)) | own
    settings = np.empty((len(table), len(names)))
    for position, values in enumerate(condition_values(model, given)):
        settings[:, position] = values
    return settings


def _condition(model: Model, table: "pd.DataFrame", name: str) -> FloatArray:
    values = numeric_column(table, name)
    if (empty := np.isnan(values)).any():
        outputs = table.drop(columns=[c for c in model.conditions.names if c in table.columns])
        if (needed := empty & outputs.notna().any(axis=1).to_numpy()).any():
            raise UqpopError(
                f"Row {table.index[needed.argmax()]} of the population has no value of the "
                f"condition {quoted([name])}. Fill it in, or leave the row out."
            )
        values = np.where(empty, values[~empty][0], values)
    return values
