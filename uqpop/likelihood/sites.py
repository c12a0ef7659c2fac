"""Places where a model is read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements, offsets_of, padded
from uqpop.likelihood.samples import Samples
from uqpop.models.rows import evaluate_rows


@dataclass(frozen=True)
class Sites:
    """Each is an output column in one row of a `table` of conditions.

    With one more axis in front, these are the sites of many individuals. Those that have fewer
    sites or rows than the most repeat their last.
    """

    columns: IntArray  # (sites,)
    rows: IntArray  # (sites,)
    table: FloatArray  # (rows, conditions); for a model of histories, the whole history
    lengths: Any  # the number of rows that are the individual's own

    @classmethod
    def grid(cls, columns: IntArray, table: FloatArray, lengths: Any = None) -> "Sites":
        """Every column in every row, with the columns changing fastest."""
        count = table.shape[-2]
        shape = (*table.shape[:-2], count * len(columns))
        columns, rows = np.tile(columns, count), np.arange(count).repeat(len(columns))
        lengths = np.full(shape[:-1], count) if lengths is None else lengths
        return cls(np.broadcast_to(columns, shape), np.broadcast_to(rows, shape), table, lengths)

    @classmethod
    def of(cls, columns: IntArray, settings: FloatArray) -> "Sites":
        """One individual's, each with its own conditions of shape (sites, conditions)."""
        rows, first = ranks(*settings.T, np.zeros(len(columns)))
        return cls(columns, rows, settings[first], len(first))

    @classmethod
    def of_readings(cls, measurements: Measurements, history: bool) -> tuple["Sites", IntArray]:
        """Each individual's distinct sites, and the position of each reading's among them."""
        count, who, row = len(measurements), measurements.individual, measurements.row
        settings, starts = measurements.settings, measurements.row_offsets
        if not history:
            row, first = ranks(who, *settings[row].T)
            settings, starts = settings[measurements.row[first]], offsets_of(who[first], count)
        site, first = ranks(row, measurements.column)
        offsets = offsets_of(who[first], count)
        sites, own = padded(offsets)
        table, rows = settings[padded(starts)[0]], row[first][sites] - starts[:-1, None]
        if len(first) == len(settings) and not history:  # then the filling can stay in step
            rows = np.broadcast_to(np.arange(own.shape[1]), own.shape)
        columns = measurements.column[first][sites]
        return cls(columns, rows, table, np.diff(starts)), site - offsets[who]

    def __len__(self) -> int:
        return self.columns.shape[-1]

    def __getitem__(self, individuals: Any) -> "Sites":
        parts = self.columns, self.rows, self.table, self.lengths
        return Sites(*(part[individuals] for part in parts))

    @cached_property
    def settings(self) -> FloatArray:
        """Each site's conditions, shape (sites, conditions)."""
        return np.take_along_axis(self.table, self.rows[..., None], axis=-2)

    @property
    def key(self) -> tuple[bytes, bytes]:
        """Equal for equal sites, and hashable."""
        return self.columns.tobytes(), self.settings.tobytes()

    def subset(self, positions: Any) -> "Sites":
        """Some of the sites."""
        columns, rows = self.columns[..., positions], self.rows[..., positions]
        return Sites(columns, rows, self.table, self.lengths)

    def picked(self, positions: IntArray) -> "Sites":
        """Each individual's sites at its own positions."""
        columns, rows = (
            np.take_along_axis(a, positions, axis=1) for a in (self.columns, self.rows)
        )
        return Sites(columns, rows, self.table, self.lengths)

    def after(self, past: "Sites") -> "Sites":
        """One individual's sites, as the continuation of the history in `past`."""
        table = np.vstack([past.table[: past.lengths], self.table])
        return Sites(self.columns, self.rows + past.lengths, table, past.lengths + self.lengths)

    def are_known(self, samples: Samples) -> bool:
        """Whether the samples remember all of one individual's outputs here."""
        return bool(samples.remembered) and all(
            samples.knows(self.columns[self.rows == row], self.table[row])
            for row in np.unique(self.rows)
        )

    def at(self, samples: Samples) -> FloatArray:
        """The model's outputs here, shape (samples, sites); NaN where it has none."""
        if not len(self):
            return np.zeros((*samples.scores.shape[:-1], 0))
        if self.columns.ndim == 2:
            return self._evaluated(samples, samples.values)
        if len(self.table) == 1 and not samples.model.has_history:
            return samples.outputs(self.columns, self.table[0])
        if self.are_known(samples):
            pairs = zip(self.columns[:, None], self.settings, strict=True)
            return np.hstack([samples.outputs(column, setting) for column, setting in pairs])
        lifted = self.columns[None], self.rows[None], self.table[None], np.array([self.lengths])
        return Sites(*lifted)._evaluated(samples, samples.values[None])[0]

    def _evaluated(self, samples: Samples, values: FloatArray) -> FloatArray:
        columns = np.flatnonzero(np.bincount(self.columns.ravel()))
        if self.table.shape[1:] == (1, 0) and samples.flat.knows(columns, self.table):
            outputs = samples.flat.outputs(columns, self.table)
        else:  # no output depends on a later row
            lengths = np.minimum(self.lengths, self.rows.max(axis=1) + 1)
            table = self.table[:, : self.rows.max() + 1]
            outputs = evaluate_rows(samples.model, values, table, lengths, columns)
        places = self.rows * len(columns) + np.searchsorted(columns, self.columns)
        return gathered(outputs.reshape(*values.shape[:2], -1), places)


def gathered(values: FloatArray, places: IntArray) -> FloatArray:
    """`values` of shape (..., samples, some) at each individual's own `places`, (..., others)."""
    if places.shape[-1] == values.shape[-1] and (places == np.arange(places.shape[-1])).all():
        return values
    if places.ndim == 1 or (places == places[0]).all():
        return values[..., places if places.ndim == 1 else places[0]]
    return values[np.arange(len(places))[:, None], :, places].mT


def ranks(*keys: np.ndarray) -> tuple[IntArray, IntArray]:
    """Each item's rank among the distinct keys, the first leading; and one item of each rank."""
    order = np.lexsort(keys[::-1])
    new = np.zeros(len(order), bool)
    new[:1] = True
    for key in keys:
        new[1:] |= key[order[1:]] != key[order[:-1]]
    rank = np.empty(len(order), np.intp)
    rank[order] = np.cumsum(new) - 1
    return rank, order[new]
