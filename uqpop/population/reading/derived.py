"""Outputs that only restate another, as in a second unit or as its logarithm.

They hold the same noise twice, which would pass for two gauges that agree.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy.interpolate import PchipInterpolator

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.population.reading.table import ERRORS, ROUNDING, TRIED, Table

# Two gauges with noise of their own seldom put so many different readings in the same order.
LEAST_ALIKE = 12
# One output is interpolated from another to this share of its spread.
INTERPOLATED = 1e-4


def without_derived(table: Table, initial: Samples) -> Table:
    """Without readings that follow from another output's in their row, as the model has them do."""
    spans = list(table.model.layout.spans.values())
    for source, copy in permutations(np.unique(table.output), 2):
        measurements, starts = table.measurements, np.array([span.start for span in spans])
        keys = measurements.row * spans[-1].stop + measurements.column - starts[table.output]
        ones, others = (np.flatnonzero(table.output == own) for own in (source, copy))
        _, first, second = np.intersect1d(keys[ones], keys[others], return_indices=True)
        values = measurements.values[pairs := np.array([ones[first], others[second]])]
        distinct = [len(np.unique(own)) for own in values]
        alike = distinct[0] >= distinct[1] >= LEAST_ALIKE and _follows(values[0], values[1], 0.0)
        if alike and _as_in_model(table, pairs[:, :: len(first) // LEAST_ALIKE], initial):
            kept = measurements.only(np.delete(np.arange(len(keys)), pairs[1]))
            findings = replace(table.findings, copies=table.findings.copies + len(first))
            table = replace(table, measurements=kept, findings=findings)
    return table


def _as_in_model(table: Table, pairs: IntArray, initial: Samples) -> bool:
    """Whether the model gives the second readings from the first, to their last digit."""
    measurements, scores = table.measurements, initial.scores[:TRIED]
    who, spread = measurements.individual[pairs[0]], table.spread[pairs[1, 0]]
    sites = table.sites[who].picked((pairs - measurements.offsets[who]).T)
    outputs = sites.at(Samples(table.model, np.broadcast_to(scores, (len(who), *scores.shape))))
    one, other = outputs[np.isfinite(outputs).all(axis=2)].T
    error = ERRORS * table.model.error_sd(measurements.column[pairs[1]]).max()
    knots, places = np.unique(one, return_index=True)
    if len(knots) < LEAST_ALIKE or not _follows(one, other, ROUNDING * spread + error):
        return False
    tie, (first, second) = PchipInterpolator(knots, other[places]), measurements.values[pairs]
    slack = _last_digit(second) + np.abs(tie(first, 1)) * _last_digit(first)
    return bool(np.mean(np.abs(tie(first) - second) < slack + INTERPOLATED * spread + error) > 0.7)


def _follows(one: FloatArray, other: FloatArray, slack: float) -> bool:
    """Whether the `other` values only rise, or only fall, as these rise."""
    ordered = (own[np.lexsort((own, one))] for own in (other, -other))
    return any((np.diff(own) >= -slack).all() for own in ordered)


def _last_digit(values: FloatArray) -> FloatArray:
    """The worth of each number's last digit that is not zero."""
    parts = (np.format_float_scientific(abs(value), trim="-").split("e") for value in values)
    return np.array([10.0 ** (int(power) - len(digits[2:])) for digits, power in parts])
