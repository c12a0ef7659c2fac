"""A change of variable that opens out a law's bounds and draws in its heavy tails."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray

# Measuring from a bound more spreads away than this would round off the detail of the law.
FARTHEST_BOUND = 1e3
# Positions stay where their exponentials, and the squares of those, are finite.
FARTHEST_POSITION = 340.0


@dataclass(frozen=True)
class Axis:
    """Values to *positions* on the whole real line: a logit, a logarithm or an inverse sinh."""

    low: float
    high: float
    centre: float
    spread: float

    @classmethod
    def around(cls, low: float, high: float, centre: float, spread: float) -> "Axis":
        """The axis for a law with these bounds, and roughly this centre and spread."""
        reach = FARTHEST_BOUND * spread
        return cls(
            low if centre - low < reach else -np.inf,
            high if high - centre < reach else np.inf,
            centre,
            spread,
        )

    def position(self, values: FloatArray) -> FloatArray:
        """The positions of these values; infinite at or beyond a bound."""
        if np.isinf(self.low) and np.isinf(self.high):
            return np.arcsinh((values - self.centre) / self.spread)
        positions = np.zeros(np.shape(values))
        with np.errstate(divide="ignore"):
            if np.isfinite(self.low):
                positions += np.log(np.maximum(values - self.low, 0) / self.spread)
            if np.isfinite(self.high):
                positions -= np.log(np.maximum(self.high - values, 0) / self.spread)
        return positions

    def value(self, positions: FloatArray) -> FloatArray:
        """The inverse of `position`."""
        if np.isfinite(self.low) and np.isfinite(self.high):
            gap = (self.high - self.low) * special.expit(-np.abs(positions))
            return np.where(positions < 0, self.low + gap, self.high - gap)
        if np.isfinite(self.low):
            return self.low + self.spread * np.exp(positions)
        if np.isfinite(self.high):
            return self.high - self.spread * np.exp(-positions)
        return self.centre + self.spread * np.sinh(positions)

    def slope(self, positions: FloatArray) -> FloatArray:
        """The derivative of `value`."""
        if np.isfinite(self.low) and np.isfinite(self.high):
            return (self.high - self.low) * special.expit(positions) * special.expit(-positions)
        if np.isinf(self.low) and np.isinf(self.high):
            return self.spread * np.cosh(positions)
        return self.spread * np.exp(positions if np.isfinite(self.low) else -positions)

    def ends(self) -> FloatArray:
        """The first and last positions whose values can be told from the bounds."""
        inner = np.nextafter([self.low, self.high], [self.high, self.low])
        with np.errstate(over="ignore"):
            return np.clip(self.position(inner), -FARTHEST_POSITION, FARTHEST_POSITION)

    def apart(self, left: FloatArray, right: FloatArray, steps: float) -> BoolArray:
        """Whether more than `steps` floating-point numbers separate these positions and values."""
        first, last = self.value(left), self.value(right)
        return (last - first > steps * np.spacing(np.maximum(abs(first), abs(last)))) & (
            right - left > steps * np.spacing(np.maximum(abs(left), abs(right)) + 1e-3)
        )
