"""Sort a table's rows into groups, and answer each group in the quickest way that is right."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.inference.fleet.group import Group
from uqpop.inference.fleet.individuals import Individuals
from uqpop.inference.fleet.interpolation import Solved, interpolate
from uqpop.inference.fleet.question import MEASURES, STATISTICS, Answers, Question
from uqpop.inference.fleet.together import answer_group
from uqpop.inference.likelihood import NEGLIGIBLE
from uqpop.inference.noise import Additive, Unknown
from uqpop.inference.readings import Sites

# Fewer rows than this do not repay sorting the samples for them.
LEAST_TOGETHER = 4
# Past these, single precision cannot hold the weights, or the sorted samples outgrow the memory.
MOST_SITES, MOST_PREDICTED = 64, 64


def answer_rows(
    question: Question, individuals: Individuals, advance: Callable[[int], None]
) -> Answers:
    """Every row's answer. `advance` is told how many more rows are finished."""
    answers = question.blank(len(individuals))
    answers.status[:] = individuals.faults
    usable = individuals.faults == ""
    advance(int((~usable).sum()))
    for rows in _groups(question, individuals, np.flatnonzero(usable)):
        places = np.flatnonzero(~np.isnan(individuals.values[rows[0]]))
        if len(places):
            rows = rows[np.argsort(individuals.values[rows, places[0]])]
        if group := _as_group(question, individuals, rows, places):
            # Whatever stops the group is some row's refusal, which `infer` will give.
            with suppress(UqpopError, np.linalg.LinAlgError):
                found = answer_group(question, group)
                answers.put(rows, found)
                left = rows[found.status == ""]
                advance(len(rows) - len(left))
                rows = left
        if len(rows):
            answers.put(rows, _one_by_one(question, individuals, rows, places, advance))
    return answers


def _groups(question: Question, individuals: Individuals, rows: IntArray) -> Iterator[IntArray]:
    """Sets of rows with the same outputs measured, under the same conditions."""
    repeated = np.zeros(len(individuals))
    repeated[list(individuals.repeats)] = 1 + np.arange(len(individuals.repeats))
    patterns = np.packbits(np.isnan(individuals.values[rows]), axis=1)
    keys = [*patterns.T, *individuals.settings[rows].T, repeated[rows]]
    if question.predicted and _error_counts(question, individuals, rows):
        keys += list(np.nan_to_num(individuals.sds[rows]).T)
    if not (keys := [key for key in keys if (key != key[:1]).any()]):
        yield from [rows] if len(rows) else []
        return
    table = pd.DataFrame(dict(enumerate(keys)))
    for members in table.groupby(list(table)).indices.values():
        yield rows[members]


def _error_counts(question: Question, individuals: Individuals, rows: IntArray) -> bool:
    """Whether readings reveal the model's error, so that predictions depend on their noise."""
    error, columns = question.prior.background.error, individuals.columns
    counts = error.model.error_sd(columns) > NEGLIGIBLE * individuals.sds[rows]
    return bool(error.learned or counts.any())


def _as_group(
    question: Question, individuals: Individuals, rows: IntArray, places: IntArray
) -> Group | None:
    """The rows as a `Group`, if they can be answered as one."""
    if (
        len(rows) < LEAST_TOGETHER
        or len(places) > MOST_SITES
        or len(question.predicted) > MOST_PREDICTED
        or question.prior.likelihood
        or question.method != "auto"
        or np.isnan(individuals.sds[rows[0], places]).any()
    ):
        return None
    settings = np.tile(individuals.settings[rows[0]], (len(places), 1))
    values, sds = (part[rows][:, places] for part in (individuals.values, individuals.sds))
    sites = Sites(individuals.columns[places], settings)
    return Group.of(sites, values, sds, question.prior.background.error)


def _one_by_one(
    question: Question,
    individuals: Individuals,
    rows: IntArray,
    places: IntArray,
    advance: Callable[[int], None],
) -> Answers:
    """By `infer`; for some rows only, if they differ in one reading and the rest lie between."""
    solved = 0

    def solve(chosen: IntArray) -> Solved:
        nonlocal solved
        answers = question.blank(len(chosen))
        for place, row in enumerate(rows[chosen]):
            answers.numbers[[place]], answers.status[[place]] = question.answer(individuals, row)
            advance(1)
        solved += len(chosen)
        return Solved(answers.numbers, answers.status)

    reach = _reach(question, individuals, rows, places)
    readings = individuals.values[rows, places[0] if len(places) else 0]
    answers = Answers(*interpolate(readings, reach, solve, _scales))
    advance(len(rows) - solved)
    return answers


def _reach(
    question: Question, individuals: Individuals, rows: IntArray, places: IntArray
) -> float | None:
    """The noise's width, if it is the same for all these rows and each has one reading."""
    if len(places) != 1 or len(rows) == 1:
        return None
    sds = individuals.sds[rows, places[0]]
    if not np.isnan(sds[0]):
        return float(sds[0]) if (sds == sds[0]).all() else None
    label = list(question.prior.model.layout.columns)[individuals.columns[places[0]]]
    noise = individuals.laws.get(label) or individuals.laws.get(label.partition("[")[0])
    if type(noise) is Additive:
        return float(np.ptp(noise.law.from_scores(np.array([[-0.5], [0.5]]))))
    if type(noise) is Unknown:
        return float(noise.distribution.from_scores(np.array([[-1.0]]))[0, 0])
    return None


def _scales(numbers: FloatArray) -> FloatArray:
    sds = numbers[:, 1 : -len(MEASURES) : len(STATISTICS)].repeat(len(STATISTICS), axis=1)
    gain, p = numbers[:, -2:].T
    return np.column_stack([sds, np.ones(len(numbers)), 1 + np.abs(gain), np.sqrt(p) / 2])
