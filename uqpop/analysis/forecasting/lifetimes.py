"""The distribution of each part's remaining life, kept as its quantiles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqpop.analysis.forecasting.futures import Futures
from uqpop.arrays import FloatArray

# The normal scores of the quantiles that are kept, from a chance of 1e-9. Between them, the time
# is taken to be linear in the score.
SCORES = np.r_[np.arange(-6, -2.6, 0.25), np.arange(-2.5, 2.55, 0.125), np.arange(2.75, 4.1, 0.25)]
LEVELS = special.ndtr(SCORES)
# The earliest so many samples say nothing of the shape of the tail. Before them the hazard is taken
# as constant, which overstates the risk of a part that wears out.
UNRESOLVED = 2
WIDTH = len(SCORES) + 2


def quantile_rows(futures: Futures, horizon: FloatArray) -> FloatArray:
    """For each part: its horizon, the chance that it fails by then, and its quantiles."""
    shape, count = horizon.shape, futures.lives.shape[-1]
    lives, weights = futures.lives.reshape(-1, count), futures.weights.reshape(-1, count)
    rows = np.zeros((len(lives), WIDTH))
    rows[:, 0], rows[:, 1] = horizon.ravel(), 1.0
    for part in np.flatnonzero(~np.ravel(futures.is_past)):
        held = np.flatnonzero(weights[part])
        times, own = lives[part, held], weights[part, held]
        ended, chances = np.searchsorted(times, np.inf), np.cumsum(own) - own / 2
        first = min(UNRESOLVED, len(held) - 1)
        reached = max(own[:ended].sum(), chances[first]) if ended < len(held) else 1.0
        last = times[-1] if ended == len(held) else rows[part, 0]
        chances, times = np.r_[0, chances[first:ended], reached], np.r_[0, times[first:ended], last]
        rows[part, 1], rows[part, 2:] = reached, np.interp(LEVELS, chances, times, right=np.inf)
    return rows.reshape(*shape, WIDTH)


@dataclass(frozen=True)
class Lifetimes:
    """Rows that `quantile_rows` made; NaN for a part with no answer."""

    rows: FloatArray

    @property
    def horizon(self) -> FloatArray:
        """The time from each part's last reading to the end of the times."""
        return self.rows[:, 0]

    @property
    def reached(self) -> FloatArray:
        """The chance of failure by then."""
        return self.rows[:, 1]

    @cached_property
    def _last_score(self) -> FloatArray:
        return special.ndtri(self.reached.clip(1e-300, 1 - 1e-16))

    def quantile(self, level: float) -> FloatArray:
        """The time by which the chance of failure reaches `level`; infinite past the horizon."""
        times, score = self.rows[:, 2:], min(special.ndtri(level), SCORES[-1])
        if level <= LEVELS[0]:
            low = np.where(np.isinf(times[:, 0]), self.horizon, times[:, 0])
            found = low * level / np.minimum(LEVELS[0], self.reached.clip(1e-300))
            return np.where(level > self.reached, np.inf, found)
        after = int(np.searchsorted(SCORES, score))
        start, cut = times[:, after - 1], np.isinf(times[:, after])
        stop = np.where(cut, self.horizon, times[:, after])
        span = np.where(cut, self._last_score, SCORES[after]) - SCORES[after - 1]
        with np.errstate(all="ignore"):
            found = start + (stop - start) * (score - SCORES[after - 1]) / span
        return np.where(level > self.reached, np.inf, found)

    def probability(self, within: FloatArray | float) -> FloatArray:
        """The chance of failure within these times, or by the horizon if that is sooner."""
        times, parts = self.rows[:, 2:], np.arange(len(self.rows))
        within = np.minimum(within, self.horizon)
        after = (times <= within[:, None]).sum(axis=1)
        before, next_ = (after - 1).clip(0), after.clip(max=len(SCORES) - 1)
        cut = np.isinf(times[parts, next_]) | (after == len(SCORES))
        start, stop = times[parts, before], np.where(cut, self.horizon, times[parts, next_])
        top = np.where(cut, self._last_score, SCORES[next_])
        with np.errstate(all="ignore"):
            share = np.where(stop > start, (within - start) / (stop - start), 1.0)
            found = special.ndtr(SCORES[before] + share * (top - SCORES[before]))
            found = np.where(after == 0, special.ndtr(top) * within / stop, found)
        return np.where(times[:, -1] == 0, 1.0, np.where(np.isnan(within), np.nan, found))
