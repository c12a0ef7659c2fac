"""A table's individuals, each split into the readings that are given and those to predict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqpop.analysis.scoring import LEVELS, regression
from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.measurements import Measurements, offsets_of
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Prior
from uqpop.inference.fleet.predicting import predict_rows
from uqpop.inference.fleet.question import Options, Question
from uqpop.likelihood.arguments import no_noise
from uqpop.likelihood.clock import checked_order
from uqpop.likelihood.noise.entries import noise_by_name, owners
from uqpop.likelihood.sites import ranks
from uqpop.likelihood.table import from_table
from uqpop.models import Model
from uqpop.population.reading.covariates import Coding

# Individuals are predicted in groups whose quantiles take up to this many numbers, 128 MB.
ROOM = 2**24

# One individual's quantiles at `LEVELS`, shape (targets, levels); or why it has none.
Outcome = FloatArray | str


@dataclass(frozen=True)
class Trials:
    """`given` and `wanted` mark readings of the `measurements`, which are the whole table's."""

    model: Model
    table: pd.DataFrame
    conditions: Mapping[str, Any] | None
    measurements: Measurements
    labels: pd.Index
    given: BoolArray
    wanted: BoolArray

    @classmethod
    def of_table(
        cls,
        model: Model,
        table: pd.DataFrame,
        given: tuple[str | Sequence[str], Any],
        target: tuple[str, Any],
        conditions: Mapping[str, Any] | None,
        covariates: Sequence[str],
    ) -> "Trials":
        """`given` and `target` each name outputs, and mark the rows that count or are None."""
        read, labels = from_table(model, table, {}, conditions, covariates)
        read = checked_order(model, read, ())
        if len(faulty := np.flatnonzero(read.faults != "")):
            word = "Row" if len(labels) == len(table) else "Individual"
            raise UqpopError(f"{word} {labels[faulty[0]]} of the table: {read.faults[faulty[0]]}")
        marks = [
            _rows(table, rows, f"{word}_rows")[read.origin[read.row]]
            & np.isin(read.column, columns_among(model, outputs, read.column, word))
            for word, (outputs, rows) in (("given", given), ("target", target))
        ]
        if (marks[0] & marks[1]).any():
            raise UqpopError("Some readings are both given and the target. Keep them apart.")
        return cls(model, table, conditions, read, labels, marks[0], marks[1])

    @cached_property
    def testable(self) -> BoolArray:
        """Which individuals have both a given reading and one to predict."""
        who, everyone = self.measurements.individual, np.arange(len(self.labels))
        return np.isin(everyone, who[self.given]) & np.isin(everyone, who[self.wanted])

    def rows_of(self, people: IntArray) -> IntArray:
        """These individuals' rows of the table."""
        return np.sort(self.measurements.origin[np.isin(self.measurements.owner, people)])

    def targets(self, who: int) -> IntArray:
        """The positions of this individual's readings to predict."""
        start, end = self.measurements.offsets[who : who + 2]
        return start + np.flatnonzero(self.wanted[start:end])

    def require_noise(self, noise: Mapping[Any, Any]) -> None:
        """Refuse noise that does not cover the given readings."""
        columns = np.unique(self.measurements.column[self.given])
        if len(bare := columns[owners(self.model, noise_by_name(self.model, noise))[columns] < 0]):
            raise no_noise(np.array(list(self.model.layout.columns))[bare])

    def predicted(
        self, prior: Prior, people: IntArray, noise: Mapping[Any, Any], informed: bool, seed: int
    ) -> Iterator[Outcome]:
        """Each one's targets under the prior; if `informed`, after its given readings."""
        model, density = self.model, prior.density
        whole = from_table(model, self.table, noise, self.conditions, density.covariate_names)[0]
        needed, columns = self._needed_rows, np.unique(whole.column[self.wanted])
        known = whole.only(self.given & informed)
        known = replace(
            known,
            owner=known.owner[needed],
            settings=known.settings[needed],
            origin=known.origin[needed],
            row=(np.cumsum(needed) - 1)[known.row],
        )
        names = np.array(list(model.layout.columns))[columns].tolist()
        options = Options(predict=names, predict_noise=noise or None, seed=seed)
        question = replace(Question.of(density, None, options), quantiles=tuple(LEVELS))
        size = max(1, ROOM // (np.diff(known.row_offsets).max() * len(columns) * len(LEVELS)))
        for group in np.split(people, range(size, len(people), size)):
            part = known[group]
            results = predict_rows(question, part, lambda count: None)
            found = results.numbers.reshape(len(part.owner), len(columns), -1)[..., -len(LEVELS) :]
            for who, start, end in zip(group, part.row_offsets, part.row_offsets[1:], strict=False):
                own = self.targets(who)
                rows = start + np.searchsorted(part.origin[start:end], whole.origin[whole.row[own]])
                status = results.status[rows[0]]
                answered = status in ("ok", "atypical")
                yield found[rows, columns.searchsorted(whole.column[own])] if answered else status

    @cached_property
    def _needed_rows(self) -> BoolArray:
        """The rows with a given reading or a target; in a history, all up to the last of them."""
        read = self.measurements
        marked, rows = read.row[self.given | self.wanted], np.arange(len(read.owner))
        if not self.model.has_history:
            return np.isin(rows, marked)
        last = np.full(len(read), -1)
        np.maximum.at(last, read.owner[marked], marked)
        return rows <= last[read.owner]

    def regressed(self, people: IntArray, others: IntArray) -> Iterator[Outcome]:
        """Each one's targets by least squares on the `others`.

        The features are the given readings, matched by their order, the covariates, and the
        conditions that stay the same within each individual.
        """
        for who in people:
            readings, responses = (_alike(*part, who, others) for part in self._stacks)
            features = np.hstack([readings, self._traits[np.r_[who, others]]])
            features = features[:, np.isfinite(features[0])]
            try:
                yield np.array(
                    [regression(features[1:], each, features[0]) for each in responses[1:].T]
                )
            except UqpopError as refusal:
                yield str(refusal)

    @cached_property
    def _stacks(self) -> list[tuple[FloatArray, IntArray]]:
        return [_stacked(self.measurements.only(marks)) for marks in (self.given, self.wanted)]

    @cached_property
    def _traits(self) -> FloatArray:
        """The steady conditions and the coded covariates, shape (individuals, traits)."""
        read = self.measurements
        firsts = np.fmin.reduceat(read.settings, read.row_offsets[:-1])
        lasts = np.fmax.reduceat(read.settings, read.row_offsets[:-1])
        steady = ~(lasts > firsts).any(axis=0) & (np.nanmax(firsts, 0) > np.nanmin(firsts, 0))
        codes = Coding.of(read.covariates, self.labels).coded(read.covariates, len(read))
        return np.hstack([firsts[:, steady], codes])


def _stacked(read: Measurements) -> tuple[FloatArray, IntArray]:
    """Each individual's readings by turn and column, in one row; and how many turns it has."""
    turn, first = ranks(read.individual, read.repeat)
    starts = offsets_of(read.individual[first], len(read))
    columns, place = np.unique(read.column, return_inverse=True)
    stack = np.full((len(read), np.diff(starts).max(), len(columns)), np.nan)
    stack[read.individual, turn - starts[read.individual], place] = read.values
    return stack.reshape(len(read), -1), np.diff(starts)


def _alike(stack: FloatArray, turns: IntArray, who: int, others: IntArray) -> FloatArray:
    """One individual's readings, then the others' matching ones; NaN if their turns differ."""
    people = np.r_[who, others]
    values = stack[np.ix_(people, np.isfinite(stack[who]))]
    return np.where((turns[people] == turns[who])[:, None], values, np.nan)


def columns_among(
    model: Model, outputs: str | Sequence[str], present: IntArray, word: str
) -> IntArray:
    """The model's columns of these outputs, each of which must have one among those `present`."""
    found = [np.zeros(0, np.intp)]
    for output in outputs if isinstance(outputs, list | tuple | pd.Index) else [outputs]:
        found.append(model.layout.locate([str(output)]))
        if not np.isin(found[-1], present).any():
            raise UqpopError(f"{word} names {quoted([output])}, which the table lacks.")
    return np.concatenate(found)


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
