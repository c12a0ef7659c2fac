"""Readings that a fleet's table holds twice, which would pass for twice the evidence."""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.data.measurements import Measurements
from uqpop.models import Model
from uqpop.population.reading.copies import CHANCE
from uqpop.population.reading.gaps import last_digit

# Repeats may agree so many times better than their stated noise.
REPEATABILITY = 5.0


def checked_copies(model: Model, measurements: Measurements) -> Measurements:
    """The measurements, with a fault for each individual who has a copy of a reading."""
    if len(measurements.owner) == len(measurements):
        return measurements
    keys = measurements.column, *measurements.settings[measurements.row].T, measurements.individual
    # One sort of a blend of the keys shows that no site is read twice, as is usual.
    if np.diff(np.sort(np.cos(np.arange(len(keys))) @ keys)).all():
        return measurements
    own = measurements.only(order := np.lexsort((measurements.low, *keys)))
    again = np.r_[False, ~np.diff(np.array(keys)[:, order]).any(axis=0)] & ~own.ranged
    tied = again & ((gaps := np.diff(own.values, prepend=np.nan)) == 0)
    faults, names = measurements.faults.copy(), list(model.layout.columns)
    for column in np.unique(own.column[tied]):
        values = np.unique(own.values[own.column == column])
        # Readings do tie at the end of a scale.
        mine = again & (own.column == column) & (values[0] < own.low) & (own.low < values[-1])
        # Arithmetic hides a gauge's step in the digits, but not in the gaps between repeats.
        apart = gaps[mine & ~tied] if (mine & ~tied).any() else np.diff(values)
        steps = np.maximum(last_digit(own.low[mine]), apart.min(initial=np.inf))
        chances = REPEATABILITY * steps / (2 * np.sqrt(np.pi) * _widths(own.only(mine)))
        ties = np.flatnonzero(mine)[tied[mine] & (chances < 1)]
        if len(ties) and special.pdtrc(len(ties) - 1, chances[chances < 1].sum()) < CHANCE:
            for who, value in dict(zip(own.individual[ties], own.low[ties], strict=True)).items():
                faults[who] = faults[who] or (
                    f'Its reading {value:g} of "{names[column]}" is there twice, and the table has '
                    "more such ties than rounding explains. Drop the copied rows."
                )
    return replace(measurements, faults=faults)


def _widths(measurements: Measurements) -> FloatArray:
    """Each reading's noise, where that has a known size; else NaN."""
    widths = measurements.sd.copy()
    for number in np.unique(measurements.group[np.isnan(widths)]):
        noise, mine = measurements.noises[number].noise, measurements.group == number
        if noise.elementwise:
            variances = noise.variance_stated(measurements.low[mine])
            widths[mine] = np.sqrt(np.where(np.isinf(variances), np.nan, variances))
    return widths
