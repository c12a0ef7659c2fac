"""A row of results for each individual: from the engine, or by a shortcut to the same answers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError
from uqpop.inference.engine import Answer, answer, log_evidence, relative_gain
from uqpop.inference.fleet.interpolation import Solved, interpolate
from uqpop.inference.fleet.question import MEASURES, Question, Results, statuses
from uqpop.inference.fleet.reweighting import Reweighting
from uqpop.inference.typicality import ATYPICAL
from uqpop.likelihood.sites import ranks
from uqpop.sampling.weights import statistics

# Fewer individuals than this do not repay a shortcut.
LEAST_TOGETHER = 16
# So many whose readings are too precise for it repay learning a map from readings to parameters.
WORTH_LEARNING = 128
# A quantity whose sd is less than this share of its mean is known but for rounding.
CERTAIN = 1e-10

Advance = Callable[[int], None]


def header(question: Question) -> list[str]:
    """The names of the numbers in each row."""
    return [*question.header((*question.inferred, *question.predicted)), *MEASURES]


def answer_individuals(question: Question, measurements: Measurements, advance: Advance) -> Results:
    """Every individual's row. `advance` is told how many more are finished."""
    results = Results.blank(len(measurements), len(header(question)))
    left = np.ones(len(measurements), bool)
    for rows in _shared_designs(question, measurements):
        part = measurements[rows]
        shortcut = None
        with suppress(UqpopError, np.linalg.LinAlgError):
            shortcut = Reweighting.of(question, part)
        solve = partial(_some, question, part, shortcut, results, rows, advance)
        found = interpolate(
            part.low[part.offsets[:-1]], _reach(part), solve, partial(_scales, question)
        )
        results.numbers[rows], results.status[rows], left[rows] = *found, False
    if len(rows := np.flatnonzero(left)):
        found = _some(question, measurements, None, results, np.arange(len(left)), advance, rows)
        results.numbers[rows], results.status[rows] = found
    return results


def _shared_designs(question: Question, measurements: Measurements) -> Iterator[IntArray]:
    """Sets of individuals with one row, the same outputs and the same conditions."""
    if len(measurements) < LEAST_TOGETHER or question.earlier or measurements.covariates:
        return
    counts = np.diff(measurements.offsets)
    plain = (np.diff(measurements.row_offsets) == 1) & (measurements.faults == "")
    plain[measurements.individual[measurements.ranged | (measurements.repeat > 0)]] = False
    for count in np.flatnonzero(np.bincount(counts[plain]) >= LEAST_TOGETHER):
        rows = np.flatnonzero(plain & (counts == count))
        readings = measurements.offsets[rows, None] + np.arange(count)
        keys = [
            *measurements.column[readings].T,
            *measurements.settings[measurements.row_offsets[rows]].T,
        ]
        keys = [key for key in keys if (key != key[0]).any()]
        kinds = ranks(*keys)[0] if keys else np.zeros(len(rows), np.intp)
        for kind in np.flatnonzero(np.bincount(kinds) >= LEAST_TOGETHER):
            mine = np.flatnonzero(kinds == kind)
            yield rows[mine[np.argsort(measurements.low[readings[mine, 0]])]]


def _reach(part: Measurements) -> float | None:
    """The noise's width, if these individuals differ in their one reading alone."""
    if len(part.row) > len(part):
        return None
    if not np.isnan(part.sd[0]):
        return float(part.sd[0]) if (part.sd == part.sd[0]).all() else None
    entry = part.noises[part.group[0]]
    if not entry.noise.elementwise:
        return None
    laws = entry.noise.unknowns(entry.name).values()
    cautious = np.array([[law.from_scores(np.array([[-1.0]]))[0, 0] for law in laws]])
    return float(np.min(entry.noise.resolution(part.low[:: 1 + len(part) // 1000], cautious)))


def _scales(question: Question, numbers: FloatArray) -> FloatArray:
    """What each column's error of interpolation is measured against."""
    each = 2 + len(question.levels)
    means, sds = (numbers[:, first : -len(MEASURES) : each] for first in (0, 1))
    gain, p = numbers[:, -2:].T
    sds = np.maximum(sds, CERTAIN * np.abs(means)).repeat(each, axis=1)
    of_p = np.sqrt(p * (1.05 - p)) / 2  # a two-sided p-value has a kink at 1
    return np.column_stack([sds, np.ones(len(numbers)), 1 + np.abs(gain), of_p])


def _some(
    question: Question,
    measurements: Measurements,
    shortcut: Reweighting | None,
    whole: Results,
    places: IntArray,
    advance: Advance,
    rows: IntArray,
) -> Solved:
    """The results of these `rows`. Gross errors are noted in the `whole`, at their `places`."""
    results, left = Results.blank(len(rows), whole.numbers.shape[1]), np.arange(len(rows))
    if shortcut:
        # Whatever stops the shortcut is some individual's refusal, which the engine will give.
        with suppress(UqpopError, np.linalg.LinAlgError):
            served, numbers = shortcut.answers(rows)
            results.numbers[served] = numbers
            results.status[served] = statuses(numbers[:, -1] < ATYPICAL)
            left = np.flatnonzero(results.status == "")
            advance(len(served))
    part, request = measurements[rows[left]], replace(question.request, gain=True)
    if shortcut and len(left) >= WORTH_LEARNING and len(shortcut.sharing.first.sites) > 1:
        request = replace(request, method="amortized")
    for batch in answer(question.density, part, request) if len(left) else ():
        for who, refusal in batch.refusals.items():
            results.status[left[who]] = str(refusal)
        for found in batch.answers:
            _describe(question, found, results, left)
        if len(batch.discounted.row):
            whole.discounted.append((places[rows[left[batch.who]]], batch.discounted))
        advance(len(batch.who))
    return Solved(results.numbers, results.status)


def _describe(question: Question, found: Answer, results: Results, places: IntArray) -> None:
    """Fill in the rows of one answer. If only a prediction is refused, the rest is kept."""
    solution, likelihood, rows = found.solution, found.likelihood, places[found.who]
    each, weighted = 2 + len(question.levels), found.solution.weighted
    names = (*question.density.model.initial.names, *likelihood.unknowns.names)
    order = None if len(likelihood.unknowns) or np.ndim(rows) else solution.samples.order
    values = likelihood.quantities(solution.samples, solution.extra)
    numbers = statistics(values, weighted.weights, question.levels, order)
    for name, own in zip(names, np.moveaxis(numbers, -2, 0), strict=True):
        first = each * question.inferred.index(name)
        results.numbers[rows, first : first + each] = own
    evidence = np.nan * weighted.log_evidence if solution.method == "abc" else weighted.log_evidence
    if question.earlier:
        evidence = evidence - _earlier_evidence(question, found.odds)
    gain = relative_gain(weighted.kl, found.standard_kl)
    results.numbers[rows, -len(MEASURES) :] = np.stack([evidence, gain, found.p_value], axis=-1)
    results.status[rows] = statuses(found.atypical)
    pending = list(question.apart(found)) if question.predicted else []
    if question.density.model.has_history:
        pending = [one for own in pending for one in own.singly()]
    while pending:
        rows = places[(own := pending.pop()).who]
        try:
            numbers = question.predictions(own, question.future_sites(own.likelihood.sites))
        except UqpopError as refusal:
            if np.ndim(rows):
                pending += own.singly()
            else:
                results.status[rows] = str(refusal)
            continue
        columns = slice(each * len(question.inferred), -len(MEASURES))
        results.numbers[rows, columns] = numbers.reshape(*np.shape(rows), -1)


def _earlier_evidence(question: Question, odds: float) -> float:
    assert question.earlier
    request = replace(question.request, check=False)
    make = partial(log_evidence, question.density, question.earlier, request, odds)
    return question.density.remember(
        ("earlier", question.earlier.low.tobytes(), id(question.earlier), odds), make
    )
