"""Outputs that only restate another, as in a second unit or as a share of a thickness.

They hold the same noise twice, which would pass for two gauges that agree.
"""

from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites
from uqpop.population.reading.baselines import ERRORS, ROUNDING, TRIED
from uqpop.population.reading.gaps import last_digit
from uqpop.population.reading.table import Table

# So many pairs of readings are compared after a first few, and over this share must agree.
COMPARED, FIRST, AGREEING = 128, 3, 0.94
# Two gauges with noise of their own seldom put so many different readings in the same order.
LEAST_ALIKE = 12
# One output is interpolated from another between so many samples, or fewer for a plain function, to
# this share of its spread.
KNOTS, COSTLY_KNOTS, INTERPOLATED = 2048, 256, 1e-4
# Rounding moves a reading by up to half of its last digit. At a half, neighbours would agree too.
HALF_DIGIT = 0.49


def without_derived(table: Table, initial: Samples) -> Table:
    """Without readings that follow from another output's in their row, as the model has them do."""
    measurements, layout = table.measurements, table.model.layout
    knots = KNOTS if table.model.vectorized else COSTLY_KNOTS
    rough, ties = _Ties(table, initial[:TRIED]), _Ties(table, initial[:knots])
    starts, values = np.array([span.start for span in layout.spans.values()]), measurements.values
    keys = measurements.row * layout.width + measurements.column - starts[table.output]
    kept = {output: np.flatnonzero(table.output == output) for output in np.unique(table.output)}

    def paired(ones: IntArray, others: IntArray) -> IntArray:
        _, first, second = np.intersect1d(keys[ones], keys[others], return_indices=True)
        return np.array([ones[first], others[second]])

    for source, copy in permutations(kept, 2):
        some = paired(kept[source][:TRIED], kept[copy][:TRIED])
        if not (some.size and rough.holds(*some[:, -1]) and any(ties.agreeing(some, FIRST, 1))):
            continue
        pairs = paired(kept[source], kept[copy])
        distinct = [len(np.unique(own)) for own in values[pairs]]
        ordered = distinct[1] >= LEAST_ALIKE and _follows(values[pairs])
        # Within a surrogate's error two gauges would agree too, so there the order must show it.
        if ordered or not ties.error(pairs[1, 0]):
            # The finer column is kept, unless the other gives it exactly.
            digits = np.array([distinct[0] >= distinct[1], 1]) * (1 if ordered else HALF_DIGIT)
            agree = ties.agreeing(pairs, COMPARED, digits)
            if len(agree) >= LEAST_ALIKE and np.mean(agree) > AGREEING:
                kept[copy] = np.setdiff1d(kept[copy], pairs[1])
    if not (copies := len(keys) - sum(map(len, kept.values()))):
        return table
    return replace(
        table,
        measurements=measurements.only(np.sort(np.concatenate(list(kept.values())))),
        findings=replace(table.findings, copies=table.findings.copies + copies),
    )


@dataclass(frozen=True)
class _Ties:
    """How the model ties two outputs together, under the conditions of each row."""

    table: Table
    samples: Samples
    _known: dict[int, tuple[FloatArray, IntArray]] = field(default_factory=dict)

    def error(self, reading: int) -> float:
        """The most by which a surrogate may miss this reading."""
        return ERRORS * self.table.model.error_sd(self.table.measurements.column[[reading]]).item()

    def holds(self, source: int, copy: int) -> bool:
        """Whether the model has the second reading follow from the first."""
        slack = ROUNDING * self.table.spread[copy] + self.error(copy)
        return _follows(self._both(source, copy), slack)

    def agreeing(self, pairs: IntArray, count: int, digits: FloatArray | int) -> list[bool]:
        """For some pairs, whether one reading gives the other to these shares of their last digits.

        Those that lie past all that the model gives are left out.
        """
        found = []
        for source, copy in pairs[:, :: 1 + pairs.shape[1] // count].T.tolist():
            both, values = self._both(source, copy), self.table.measurements.values
            if not (both.size and both[0, 0] < values[source] < both[0, -1]):
                continue
            steps = digits * last_digit(values[[source, copy]])
            ends = np.interp(values[source] + steps[0] * np.array([-1, 1]), *both) - values[copy]
            slack = steps[1] + INTERPOLATED * self.table.spread[copy] + self.error(copy)
            found.append(abs(ends.mean()) < np.ptp(ends) / 2 + slack and self.holds(source, copy))
        return found

    def _both(self, source: int, copy: int) -> FloatArray:
        (one, order), other = self._modelled(source), self._modelled(copy)[0]
        return np.array([one[order], other[order]])

    def _modelled(self, reading: int) -> tuple[FloatArray, IntArray]:
        """The samples' outputs at a reading, and the order of those that are finite."""
        if reading not in self._known:
            table, who = self.table, self.table.measurements.individual[reading]
            sites = table.sites[who].subset([reading - table.measurements.offsets[who]])
            if not table.model.has_history:  # then the earlier rows need no runs
                sites = Sites.grid(sites.columns, sites.settings)
            outputs = sites.at(self.samples)[:, 0]
            self._known[reading] = outputs, np.argsort(outputs)[: np.isfinite(outputs).sum()]
        return self._known[reading]


def _follows(pairs: FloatArray, slack: float = 0.0) -> bool:
    """Whether the second row of values only rises, or only falls, as the first rises."""
    one, other = pairs
    ordered = (own[np.lexsort((own, one))] for own in (other, -other))
    return any((np.diff(own) >= -slack).all() for own in ordered)
