"""The expected cost of running, replacing or inspecting a part over one planning period.

An inspection is valued by preposterior analysis: each sample of the future gets a reading, and the
part is replaced if that reading is past the threshold that costs least.
"""

from dataclasses import dataclass

import numpy as np

from uqpop.analysis.forecasting.fleet import Parts
from uqpop.arrays import FloatArray

# A rare miss of the inspection is dear, and takes this many samples to show.
SAMPLES = 4096
# An inspection is tried at the times by which these shares of the period's risk have accrued,
RISK_SHARES = np.array([1e-3, 1e-2, 0.03, 0.1])
# and at these shares of the period.
PERIOD_SHARES = np.array([0.0, 0.2, 0.4, 0.6, 0.8])


@dataclass(frozen=True)
class Costs:
    """The period's length, and three costs in one currency. A failure's includes the new part."""

    within: float
    inspection: float
    replacement: float
    failure: float

    def best_inspection(self, parts: Parts) -> FloatArray:
        """For each part: the least expected cost with an inspection, its time and threshold."""
        futures, sign, knots = parts.futures, parts.track.sign, parts.track.knot_times
        assert futures.readings is not None
        lives, weights = futures.lives, futures.weights
        fails = weights * (lives <= self.within)
        risks = np.cumsum(fails, axis=-1)
        early = (risks[..., None, :] < (risks[..., -1:] * RISK_SHARES)[..., None]).sum(axis=-1)
        times = np.take_along_axis(lives, early, -1).clip(0, self.within * PERIOD_SHARES[-1])
        even = np.broadcast_to(self.within * PERIOD_SHARES, (*times.shape[:-1], len(PERIOD_SHARES)))
        found = []
        for time in np.moveaxis(np.concatenate([times, even], axis=-1)[..., None], -2, 0):
            # Failure is sure to be noticed, and a reading that ran away counts as the worst.
            alive = lives > time
            worst = np.nan_to_num(-sign * _at(futures.readings, knots, time), nan=-np.inf)
            order = np.argsort(worst)
            gains = alive * (self.failure * fails - self.replacement * weights)
            gains = np.cumsum(np.take_along_axis(gains, order, -1), axis=-1)
            last = gains.argmax(axis=-1, keepdims=True)
            gain = np.take_along_axis(gains, last, -1).clip(0)
            edge = np.take_along_axis(worst, np.take_along_axis(order, last, -1), -1)
            cost = self.failure * risks[..., -1:] - gain
            cost += self.inspection * np.vecdot(weights, alive)[..., None]
            found.append(np.concatenate([cost, time, np.where(gain > 0, -sign * edge, np.nan)], -1))
        options = np.array(found)
        return np.take_along_axis(options, options[..., :1].argmin(axis=0)[None], 0)[0]


def _at(readings: FloatArray, knots: FloatArray, time: FloatArray) -> FloatArray:
    """Readings of shape (..., samples, knots), interpolated to each part's `time`, (..., 1)."""
    after = (knots <= time).sum(axis=-1, keepdims=True).clip(1, knots.shape[-1] - 1)
    start, stop = (np.take_along_axis(knots, end, -1) for end in (after - 1, after))
    left, right = (
        np.take_along_axis(readings, end[..., None], -1)[..., 0] for end in (after - 1, after)
    )
    return left + (right - left) * ((time - start) / (stop - start).clip(1e-300)).clip(0, 1)
