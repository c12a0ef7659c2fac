"""Ragged individuals in batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from uqpop.arrays import IntArray
from uqpop.data.measurements import Measurements
from uqpop.likelihood.condensed import node_count
from uqpop.likelihood.sites import ranks
from uqpop.models import Model

# A batch holds at most this many individuals and readings; its draws take some tens of megabytes.
MOST_INDIVIDUALS, MOST_READINGS = 128, 2**14
# Short histories are filled up to a batch's longest. That may multiply its readings by this much,
# and add so many more, which take as long as another batch would.
FILLING, SPARE = 1.4, 128
# A reading costs this many times less, all told, where a long curve's likelihood is condensed.
CHEAPER = 1.8


def batches(
    measurements: Measurements, chosen: IntArray, apart: Any = 0, model: Model | None = None
) -> Iterator[IntArray]:
    """The chosen individuals, in sets that one `Likelihood` can hold with little to spare.

    Those with different values of `apart` go in different sets. A caller who condenses long curves
    gives their `model`.
    """
    if len(measurements) == 1:
        yield from [chosen][: len(chosen)]
        return
    counts = np.diff(measurements.offsets)
    special = np.isnan(measurements.sd) | measurements.ranged
    keys = [counts > 0]
    alone, plain = np.zeros(len(measurements), bool), not special.any()
    for number in np.unique(measurements.group[special]):
        mine = measurements.individual[special & (measurements.group == number)]
        keys.append(np.bincount(mine, minlength=len(measurements)) > 0)
        alone |= keys[-1] & (not measurements.noises[number].noise.elementwise)
    keys.append(np.where(alone, np.arange(len(measurements)), -1))
    keys.append(0 * counts + apart)
    kinds = ranks(*(key[chosen] for key in keys))[0]
    order = np.lexsort((counts[chosen], kinds))
    for rows in np.split(chosen[order], 1 + np.flatnonzero(np.diff(kinds[order]))):
        while len(rows):
            longest = counts[rows[: -MOST_INDIVIDUALS - 1 : -1]]
            cheap = model is not None and plain and node_count(model, longest[0]) > 0
            filled = longest[0] * np.arange(1, len(longest) + 1) / (CHEAPER if cheap else 1)
            fits = filled <= np.minimum(FILLING * np.cumsum(longest) + SPARE, MOST_READINGS)
            size = max(1, int(np.logical_and.accumulate(fits).sum()))
            yield rows[-size:]
            rows = rows[:-size]
