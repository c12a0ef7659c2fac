"""Ragged individuals in batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from uqpop.arrays import IntArray
from uqpop.data.measurements import Measurements
from uqpop.likelihood.sites import ranks

# A batch holds at most this many individuals and readings; its draws take some tens of megabytes.
MOST_INDIVIDUALS, MOST_READINGS = 128, 2**14
# The longest history of a batch is at most this many times its shortest, which is filled up to it.
RAGGEDNESS = 2


def batches(measurements: Measurements, chosen: IntArray, apart: Any = 0) -> Iterator[IntArray]:
    """The chosen individuals, in sets that one `Likelihood` can hold with little to spare.

    Those with different values of `apart` go in different sets.
    """
    if len(measurements) == 1:
        yield from [chosen][: len(chosen)]
        return
    counts = np.diff(measurements.offsets)
    special = np.isnan(measurements.sd) | measurements.ranged
    keys = [np.ceil(np.log1p(counts) / np.log(RAGGEDNESS))]
    alone = np.zeros(len(measurements), bool)
    for number in np.unique(measurements.group[special]):
        mine = measurements.individual[special & (measurements.group == number)]
        keys.append(np.bincount(mine, minlength=len(measurements)) > 0)
        alone |= keys[-1] & (not measurements.noises[number].noise.elementwise)
    keys.append(np.where(alone, np.arange(len(measurements)), -1))
    keys.append(0 * counts + apart)
    kinds = ranks(*(key[chosen] for key in keys))[0]
    order = np.lexsort((counts[chosen], kinds))
    for rows in np.split(chosen[order], 1 + np.flatnonzero(np.diff(kinds[order]))):
        size = int(
            np.clip(MOST_READINGS // max(counts[rows].max(initial=0), 1), 1, MOST_INDIVIDUALS)
        )
        yield from np.array_split(rows, -(-len(rows) // size)) if len(rows) else ()
