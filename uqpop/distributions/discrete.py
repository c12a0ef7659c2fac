"""A discrete law of one quantity as a list of values and their probabilities."""

from collections.abc import Callable

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions.base import Law, invalid, normal_scores
from uqpop.distributions.integral import NEGLIGIBLE
from uqpop.distributions.tabulated import MASS_TOLERANCE
from uqpop.files import Record

MOST_VALUES = 2**20


class DiscreteLaw(Law):
    """Increasing `values` with these `masses`, both of shape (values,)."""

    discrete = True

    def __init__(self, values: FloatArray, masses: FloatArray, label: str) -> None:
        self.values, self.masses = np.asarray(values, float)[masses > 0], masses[masses > 0]
        if len(self.values) < 2:
            raise invalid(label, "has no spread. Make a constant part of the function instead.")
        self.integer = bool((self.values == np.round(self.values)).all())
        self.low, self.high = self.values[:1], self.values[-1:]
        shares = self.masses / self.masses.sum()
        self._below = np.r_[0, np.cumsum(shares)]
        self._above = np.r_[np.cumsum(shares[::-1])[::-1], 0]
        self._steps = normal_scores(self._below, self._above)[1:-1]

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return self.values[np.searchsorted(self._steps, scores)]

    def to_scores(self, values: FloatArray) -> FloatArray:
        before = np.searchsorted(self.values, values, "left")
        after = np.searchsorted(self.values, values, "right")
        below, above = (side[before] + side[after] for side in (self._below, self._above))
        return np.where(np.isnan(values), np.nan, normal_scores(below / 2, above / 2))

    def _log_density(self, values: FloatArray) -> FloatArray:
        index = np.searchsorted(self.values, values[:, 0])
        return np.log(self.masses[index] * (self.values[index] == values[:, 0]))

    def to_record(self) -> Record:
        return {"law": "discrete", "values": self.values, "masses": self.masses}


def list_values(
    mass: Callable[[FloatArray], FloatArray], support: tuple[float, float], start: float, label: str
) -> DiscreteLaw:
    """The law with this `mass` at whole steps from `start`."""
    low, high = support
    reach = 64
    while reach <= MOST_VALUES:
        values = start + np.arange(max(low - start, -reach), min(high - start, reach) + 1.0)
        with np.errstate(all="ignore"):
            masses = np.nan_to_num(mass(values))
        ended = (values[[0, -1]] == support) | (masses[[0, -1]] < NEGLIGIBLE)
        if ended.all() and abs(masses.sum() - 1) < MASS_TOLERANCE:
            return DiscreteLaw(values, masses, label)
        reach *= 4
    raise invalid(
        label,
        f"does not have all its probability on {MOST_VALUES:,} values or fewer. Bound it, or use "
        "a continuous distribution.",
    )
