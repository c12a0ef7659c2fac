"""Whether the scatter about the first fits grows with the output.

Those residuals owe nothing to the fitted values, unlike the ones of a population's fit.
"""

from dataclasses import replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.population.fitting.first_fits import FREEDOM, FirstFits
from uqpop.population.fitting.table_noise import LEAST

# So many nats show that the noise grows with the output, or that it does not.
GROWTH_MARGIN = 2.5
# The fits are weighted for a scatter that grows from one of these quantiles of the outputs on, if
# that gains so many nats; which fall to none for readings that span so many decades.
KNEES, PLAIN, DECADES = (0.95, 0.6, 0.3, 0.1, 0.02), 10.0, 3.0


def may_grow(fits: FirstFits) -> BoolArray:
    """By output, whether the scatter leaves open that it grows."""
    gains = _gains(fits)[1]
    return (gains.max(axis=1) > GROWTH_MARGIN) | (gains[:, -2] > -GROWTH_MARGIN)


def with_growths(fits: FirstFits) -> FirstFits:
    """With any growth of the scatter that is plain to see; of equal ones, the steepest."""
    tried, gains = (own[:, ::-1] for own in _gains(fits))
    growths = tried[np.arange(len(tried)), (gains - PLAIN * (tried > 0)).argmax(axis=1)]
    return replace(fits, growths=growths) if (growths != fits.growths).any() else fits


def _gains(fits: FirstFits) -> tuple[FloatArray, FloatArray]:
    """Growths from none up, by output; and the nats that each gains under heavy tails."""
    tried, gains = np.zeros((2, len(fits.growths), 1 + len(KNEES)))
    exact = ~fits.table.measurements.ranged & (fits.truth != 0)
    for output in np.unique(fits.table.output[exact]):
        mine = exact & (fits.table.output == output)
        sizes = np.maximum(np.abs(fits.truth), LEAST * fits.table.spread)[mine]
        tried[output, 1:] = 1 / np.quantile(sizes, KNEES)
        low, high = np.sort(np.abs(ends := np.quantile(fits.values[mine], [0.05, 0.95])))
        # A steady noise would hide the least of readings that span decades on one side of zero.
        if np.sign(ends).prod() > 0:
            gains[output, 1:] = PLAIN * np.log10(high / low) / DECADES
        if (mine := mine & (fits.spare > 0.02)).any():
            sds = np.hypot(1, tried[output, :, None] * fits.truth[mine])
            sizes = np.abs(fits.residuals[mine]) / np.sqrt(fits.spare[mine])
            sds *= np.median(sizes / sds, axis=1, keepdims=True).clip(1e-150)
            tails = (FREEDOM + 1) * np.log(np.hypot(sizes / sds, np.sqrt(FREEDOM)))
            costs = (np.log(sds) + tails) @ fits.spare[mine]
            gains[output] += costs[0] - costs
    return tried, gains
