"""Readings that hold by definition, as 0 wear at 0 hours, and would pass for a perfect gauge's."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import ranks
from uqpop.population.inversion.description import LEAST_ROWS
from uqpop.population.reading.table import Table

# The model is tried at so many initial samples. Values are equal to within this share of their
# output's spread, and a surrogate is allowed so many times its error.
TRIED, ROUNDING, ERRORS = 64, 1e-6, 5
# Noise that a gauge resolves gives one value to less than this share of the individuals, and not so
# many times as often as the next values.
HEAP, STEEP = 0.25, 5
# Values are compared to so many digits, since 100 c / c need not be 100.
DIGITS = 12


def heaped(table: Table) -> BoolArray:
    """The readings that share one value, or equal a condition, as noise would not allow."""
    values = table.measurements.values
    found = _recurring(table, values)
    for condition in table.settings.T:
        equal = np.abs(values - condition) <= 10.0**-DIGITS * table.spread
        if equal.sum() > HEAP * len(table):
            found |= equal & _recurring(table, values - condition)
    return found & ~table.measurements.ranged


def _recurring(table: Table, values: FloatArray) -> BoolArray:
    digits, powers = np.frexp(values * (np.abs(values) > 10.0**-DIGITS * table.spread))
    column = table.measurements.column
    value, first = ranks(column, np.ldexp(digits.round(DIGITS), powers))
    counts, adjacent = np.bincount(value), np.diff(column[first]) == 0
    beside = np.maximum(np.r_[1, counts[:-1] * adjacent], np.r_[counts[1:] * adjacent, 1])
    return ((counts >= STEEP * beside.clip(1)) & (counts > HEAP * len(table)))[value]


def without_constants(table: Table, initial: Samples) -> Table:
    """Without the readings of unknown noise that the model gives whatever its parameters.

    A surrogate cannot tell which those are. They lie at the edge of its range, where it may miss by
    a whole spread, and a rough one passes for constant at any faint reading. So it need only not
    refute those that are `heaped`.
    """
    model, measurements, (index, own) = table.model, table.measurements, table.rows
    unknown = [bool(entry.noise.unknowns("")) for entry in measurements.noises] + [True]
    constant = own & (np.array(unknown)[measurements.group] & ~measurements.ranged)[index]
    if inexact := model.error_sd(np.unique(measurements.column)).any():
        constant &= heaped(table)[index]
    for some in initial.scores[:2], initial.scores[:TRIED]:
        if not len(rows := np.flatnonzero(constant.any(axis=1))):
            return table
        samples = Samples(model, np.broadcast_to(some, (len(rows), *some.shape)))
        outputs, values = table.sites[rows].at(samples), measurements.low[index[rows], None].mT
        slack = ERRORS * ModelError(model, around=some).surrogate_sd(table.sites[rows])
        slack += (1 if inexact else ROUNDING) * table.spread[index[rows]]
        same = np.abs(outputs - values) <= slack[:, None]
        constant[rows] &= (same | np.isnan(outputs)).all(axis=1) & same.any(axis=1)
    less = replace(table, measurements=measurements.only(~constant[own]))
    kept = np.flatnonzero(np.diff(less.measurements.offsets))
    return less[kept] if len(kept) >= LEAST_ROWS else table
