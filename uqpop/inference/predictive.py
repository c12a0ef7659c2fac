"""The distribution of one reading under a prior, for any level of normal noise."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.sampling.weights import quantiles

# No bin but an atom holds more than 1.5% of the mass, or, in a tail, 15% of what lies beyond it.
# That bounds the error however small the noise; matching each bin's variance makes it far less.
LEVELS = special.ndtr(np.linspace(-4.5, 4.5, 241))
BATCH = 512


@dataclass(frozen=True)
class Predictive:
    """An output's weighted samples, as each bin's mass, mean and standard deviation."""

    masses: FloatArray
    means: FloatArray
    sds: FloatArray

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray) -> "Predictive":
        """From samples of shape (samples,), leaving out those that are undefined."""
        usable = np.flatnonzero(np.isfinite(values) & (weights > 0))
        if not len(usable):
            return cls(np.zeros(0), np.zeros(0), np.zeros(0))
        usable = usable[np.argsort(values[usable])]
        values, weights = values[usable], weights[usable] / weights[usable].sum()
        edges = quantiles(values, weights, LEVELS)
        # Cutting on both sides of each edge gives an atom a bin of its own. Cuts at the widest
        # gaps keep two peaks out of one bin.
        sides = [np.searchsorted(values, edges, side) for side in ("left", "right")]
        heavy = sides[1] - sides[0] > 1
        gaps = 1 + np.argsort(np.diff(values))[-len(LEVELS) // 8 :]
        starts = np.unique(np.r_[0, sides[0], sides[1][heavy], gaps])
        starts = starts[starts < len(values)]
        masses = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights * values, starts) / masses
        deviations = values - means.repeat(np.diff(starts, append=len(values)))
        return cls(
            masses, means, np.sqrt(np.add.reduceat(weights * deviations**2, starts) / masses)
        )

    def below(self, readings: FloatArray, sds: FloatArray) -> FloatArray:
        """The probability of a lower reading, for each reading and its noise."""
        result = np.empty(len(readings))
        with np.errstate(over="ignore"):
            for start in range(0, len(readings), BATCH):
                rows = slice(start, start + BATCH)
                noise = sds[rows, None]
                widths = noise * np.sqrt(1 + (self.sds / noise).clip(max=1e100) ** 2)
                scores = (readings[rows, None] - self.means) / widths
                result[rows] = special.ndtr(scores) @ self.masses
        return result
