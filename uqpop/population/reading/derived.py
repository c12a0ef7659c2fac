"""Outputs that only restate another, as in a second unit or as its logarithm.

They hold the same noise twice, which would pass for two gauges that agree.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np
from scipy.interpolate import PchipInterpolator

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.population.reading.gaps import last_digit
from uqpop.population.reading.table import ERRORS, ROUNDING, TRIED, Table

# Two gauges with noise of their own seldom put so many different readings in the same order.
LEAST_ALIKE = 12
# One output is interpolated from another to this share of its spread.
INTERPOLATED = 1e-4


def without_derived(table: Table, initial: Samples) -> Table:
    """Without readings that follow from another output's in their row, as the model has them do."""
    measurements, layout = table.measurements, table.model.layout
    starts, values = np.array([span.start for span in layout.spans.values()]), measurements.values
    keys = measurements.row * layout.width + measurements.column - starts[table.output]
    kept = {output: np.flatnonzero(table.output == output) for output in np.unique(table.output)}

    def paired(ones: IntArray, others: IntArray) -> IntArray:
        _, first, second = np.intersect1d(keys[ones], keys[others], return_indices=True)
        return np.array([ones[first], others[second]])

    for source, copy in permutations(kept, 2):
        # Nearly every pair of outputs is out of order within its first few readings.
        if not _follows(values[paired(kept[source][:TRIED], kept[copy][:TRIED])]):
            continue
        pairs = paired(kept[source], kept[copy])
        distinct = [len(np.unique(own)) for own in values[pairs]]
        alike = distinct[0] >= distinct[1] >= LEAST_ALIKE and _follows(values[pairs])
        if alike and _as_in_model(table, pairs[:, :: pairs.shape[1] // LEAST_ALIKE], initial):
            kept[copy] = np.setdiff1d(kept[copy], pairs[1])
    if not (copies := len(keys) - sum(map(len, kept.values()))):
        return table
    return replace(
        table,
        measurements=measurements.only(np.sort(np.concatenate(list(kept.values())))),
        findings=replace(table.findings, copies=table.findings.copies + copies),
    )


def _as_in_model(table: Table, pairs: IntArray, initial: Samples) -> bool:
    """Whether the model gives the second readings from the first, to their last digit."""
    measurements, scores = table.measurements, initial.scores[:TRIED]
    who, spread = measurements.individual[pairs[0]], table.spread[pairs[1, 0]]
    sites = table.sites[who].picked((pairs - measurements.offsets[who]).T)
    outputs = sites.at(Samples(table.model, np.broadcast_to(scores, (len(who), *scores.shape))))
    one, other = both = outputs[np.isfinite(outputs).all(axis=2)].T
    error = ERRORS * table.model.error_sd(measurements.column[pairs[1]]).max()
    knots, places = np.unique(one, return_index=True)
    if len(knots) < LEAST_ALIKE or not _follows(both, ROUNDING * spread + error):
        return False
    tie, (first, second) = PchipInterpolator(knots, other[places]), measurements.values[pairs]
    slack = last_digit(second) + np.abs(tie(first, 1)) * last_digit(first)
    return bool(np.mean(np.abs(tie(first) - second) < slack + INTERPOLATED * spread + error) > 0.7)


def _follows(pairs: FloatArray, slack: float = 0.0) -> bool:
    """Whether the second row of values only rises, or only falls, as the first rises."""
    one, other = pairs
    ordered = (own[np.lexsort((own, one))] for own in (other, -other))
    return any((np.diff(own) >= -slack).all() for own in ordered)
