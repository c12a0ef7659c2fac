"""A table's individuals, each split into the readings that are given and those to predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Prior
from uqpop.inference.readings import read
from uqpop.models import Model
from uqpop.population.description import numeric_column, output_names
from uqpop.population.records import individuals, row_settings


@dataclass(frozen=True)
class Trials:
    """Arrays have the shape of the table's outputs, (rows, columns)."""

    model: Model
    names: list[str]
    values: FloatArray
    settings: FloatArray  # (rows, conditions)
    given: BoolArray
    wanted: BoolArray
    rows: list[IntArray]  # of each individual

    @classmethod
    def of_table(
        cls,
        model: Model,
        table: pd.DataFrame,
        given: tuple[str | Sequence[str], Any],
        target: tuple[str, Any],
        conditions: Mapping[str, Any] | None,
    ) -> "Trials":
        """`given` and `target` each name outputs, and mark the rows that count or are None."""
        names = output_names(model, table)
        values = np.column_stack([numeric_column(table, name, 0) for name in names])
        marks = [
            np.isfinite(values)
            & _rows(table, rows, f"{word}_rows")[:, None]
            & np.isin(names, columns_among(model, outputs, names, word))
            for word, (outputs, rows) in (("given", given), ("target", target))
        ]
        if (marks[0] & marks[1]).any():
            raise UqpopError("Some readings are both given and the target. Keep them apart.")
        who = individuals(table)
        rows = np.split(np.argsort(who, kind="stable"), np.cumsum(np.bincount(who))[:-1])
        settings = row_settings(model, table, conditions)
        return cls(model, names, values, settings, marks[0], marks[1], rows)

    @cached_property
    def testable(self) -> BoolArray:
        """Which individuals have both a given reading and one to predict."""
        given, wanted = self.given.any(axis=1), self.wanted.any(axis=1)
        return np.array([given[rows].any() and wanted[rows].any() for rows in self.rows])

    def conditions(self, rows: IntArray | int) -> dict[str, Any]:
        """The conditions of these rows."""
        return dict(zip(self.model.conditions.names, self.settings[rows].T, strict=True))

    def targets(self, who: int) -> list[tuple[int, int]]:
        """The row and column of each of this individual's readings to predict."""
        turns, columns = np.nonzero(self.wanted[self.rows[who]])
        return list(zip(self.rows[who][turns].tolist(), columns.tolist(), strict=True))

    def require_noise(self, noise: Any) -> None:
        """Refuse noise that does not cover the given readings, before any prior is built."""
        for column in np.flatnonzero(self.given.any(axis=0)):
            row = int(self.given[:, column].argmax())
            read(
                self.model,
                {self.names[column]: self.values[row, column]},
                noise,
                self.conditions(row),
            )

    def posterior(self, prior: Prior, who: int, noise: Any, seed: int) -> Prior:
        """The prior after this individual's given readings."""
        rows = self.rows[who]
        given = self.given[rows]
        # Columns that were read in the same rows share their conditions, and so one call.
        for pattern in np.unique(given[:, given.any(axis=0)], axis=1).T:
            columns = np.flatnonzero((given == pattern[:, None]).all(axis=0))
            data = {self.names[column]: self.values[rows[pattern], column] for column in columns}
            prior = prior.infer(data, noise, conditions=self.conditions(rows[pattern]), seed=seed)
        return prior

    def regressors(self, who: int, others: IntArray) -> tuple[FloatArray, FloatArray]:
        """What regression knows of `others`, and of this individual.

        That is the given readings, matched by their order, and the conditions that stay the same
        within each individual.
        """
        readings = self._stacked(self.given, [who, *others]).reshape(1 + len(others), -1)
        own = [self.settings[self.rows[i]] for i in (who, *others)]
        steady = np.all([np.ptp(settings, axis=0) == 0 for settings in own], axis=0)
        firsts = np.array([settings[0] for settings in own])
        features = np.hstack([readings, firsts[:, steady & (np.ptp(firsts, axis=0) > 0)]])
        features = features[:, np.isfinite(features[0])]
        return features[1:], features[0]

    def responses(self, who: int, others: IntArray) -> FloatArray:
        """The others' readings that match `targets(who)`, shape (others, targets)."""
        readings = self._stacked(self.wanted, [who, *others]).reshape(1 + len(others), -1)
        return readings[1:, np.isfinite(readings[0])]

    def _stacked(self, marks: BoolArray, people: Sequence[int]) -> FloatArray:
        """Marked rows, (people, rows, columns); NaN for one with more or fewer than the first."""
        marked = [self.rows[i][marks[self.rows[i]].any(axis=1)] for i in people]
        stack = np.full((len(people), len(marked[0]), len(self.names)), np.nan)
        for part, rows in zip(stack, marked, strict=True):
            if len(rows) == len(part):
                part[:] = np.where(marks[rows], self.values[rows], np.nan)
        return stack


def columns_among(
    model: Model, outputs: str | Sequence[str], names: Sequence[str], word: str
) -> list[str]:
    """Those of a table's columns that belong to these outputs, each of which must have one."""
    labels, present, found = list(model.layout.columns), set(names), []
    for output in outputs if isinstance(outputs, list | tuple | pd.Index) else [outputs]:
        own = [labels[column] for column in model.layout.locate([str(output)])]
        if present.isdisjoint(own):
            raise UqpopError(f"{word} names {quoted([output])}, which the table lacks.")
        found += [label for label in own if label in present]
    return found


def _rows(table: pd.DataFrame, marks: Any, word: str) -> BoolArray:
    if marks is None:
        return np.ones(len(table), bool)
    aligned = not isinstance(marks, pd.Series) or marks.index.equals(table.index)
    marks = np.asarray(marks)
    if not aligned or marks.dtype != bool or marks.shape != (len(table),):
        raise UqpopError(
            f'{word} must be True or False for each row of the table, as table["time"] < 3 is.'
        )
    return marks
