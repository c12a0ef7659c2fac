"""Readings that a table holds twice, as when two exports overlap.

They would pass for repeats that agree exactly, and so for a gauge with no noise.
"""

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray
from uqpop.data.measurements import Measurements

# Ties are copies if rounding would give as many in less than this share of tables.
CHANCE = 1e-3


def copies(measurements: Measurements) -> BoolArray:
    """Among readings sorted by individual, site and value, those that are copies.

    Two true repeats tie about once in 2√π σ / step, where the step is that of their rounding.
    """
    found, values = np.zeros(len(measurements.row), bool), measurements.values
    again = (np.diff(measurements.individual) == 0) & (np.diff(measurements.column) == 0)
    places = 1 + np.flatnonzero(again)
    here, before = (measurements.settings[measurements.row[places - lag]] for lag in (0, 1))
    places = places[(here == before).all(axis=1) & ~measurements.ranged[places]]
    for column in np.unique(measurements.column[places]):
        own = places[measurements.column[places] == column]
        gaps = values[own] - values[own - 1]
        step = np.diff(np.unique(values[measurements.column == column])).min(initial=np.inf)
        # Repeats that differ by a single step set no bound on how many may tie.
        apart = np.sqrt(np.mean((gaps[gaps > 0] - step) ** 2)) if gaps.any() else np.inf
        share = step / max(np.sqrt(np.pi) * apart, step) if np.isfinite(step) else 1.0
        ties = own[gaps == 0]
        found[ties] = special.bdtrc(len(ties) - 1, len(own), share) < CHANCE
    return found
