"""The distribution of one reading under a prior, for any level of normal noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.sampling.weights import quantiles

# No bin but an atom holds more than 1.5% of the mass, or, in a tail, 15% of what lies beyond it.
# That bounds the error however small the noise; matching each bin's variance makes it far less.
LEVELS = special.ndtr(np.linspace(-4.5, 4.5, 241))
# So many of the widest gaps are cut too, and so many readings are taken at a time.
GAPS, BATCH = 31, 128
# Bins within this share of the noise act as one, to a thousandth of a probability of 0.001.
BLURRED = 1 / 8
# A reading with less than this share of the mass near it may lie between two peaks.
LONELY = 0.005
SPREAD = np.linspace(-4.5, 4.5, 19)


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
        edges = values[np.searchsorted(np.cumsum(weights)[:-1], LEVELS)]
        # Cutting on both sides of each edge gives an atom a bin of its own. Cuts at the widest
        # gaps keep two peaks out of one bin.
        sides = [np.searchsorted(values, edges, side) for side in ("left", "right")]
        heavy = sides[1] - sides[0] > 1
        gaps = 1 + np.argpartition(np.diff(values, append=[values[-1]] * GAPS), -GAPS)[-GAPS:]
        starts = np.unique(np.r_[0, sides[0], sides[1][heavy], gaps])
        return cls(weights, values, 0 * values)._merged(starts[starts < len(values)])

    def _merged(self, starts: IntArray) -> "Predictive":
        """With each run of bins from one of these `starts` as one."""
        masses = np.add.reduceat(self.masses, starts)
        means = np.add.reduceat(self.masses * self.means, starts) / masses
        gaps = self.means - means.repeat(np.diff(starts, append=len(self.means)))
        squares = np.add.reduceat(self.masses * (gaps**2 + self.sds**2), starts)
        return Predictive(masses, means, np.sqrt(squares / masses))

    def _widths(self, sds: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return sds[:, None] * np.sqrt(1 + (self.sds / sds[:, None]).clip(max=1e100) ** 2)

    @cached_property
    def _reach(self) -> float:
        """A small share of the distribution's width."""
        ends = (
            quantiles(self.means, self.masses, np.array([0.1, 0.9])) if len(self.means) else [0, 0]
        )
        return float(np.ptp(ends)) / 50

    def below(self, readings: FloatArray, sds: FloatArray) -> FloatArray:
        """The probability of a lower reading, for each reading and its noise."""
        result, own = np.empty(len(readings)), self
        with np.errstate(over="ignore", invalid="ignore"):
            if len(readings) > BATCH and len(self.means):
                cells = np.floor(self.means / (BLURRED * sds.min()))
                own = self._merged(np.flatnonzero(np.diff(cells, prepend=np.nan)))
            for rows in (slice(start, start + BATCH) for start in range(0, len(readings), BATCH)):
                scores = (readings[rows, None] - own.means) / own._widths(sds[rows])
                result[rows] = np.einsum("ij,j", special.ndtr(scores), own.masses)
        return result

    def p_values(self, readings: FloatArray, sds: FloatArray) -> FloatArray:
        """The two-sided tail; between two peaks, twice the mass where the density is lower."""
        below = self.below(readings, sds).clip(0, 1)
        p = 2 * np.minimum(below, 1 - below)
        reach = self._reach
        inner = np.flatnonzero((p > LONELY) & (sds < 25 * reach))
        near = self.below(readings[inner] + reach, sds[inner]) - below[inner]
        for row in inner[near < LONELY / 10]:
            p[row] = min(p[row], 2 * self._mass_lower_than(readings[row], sds[[row]]))
        return p

    def _mass_lower_than(self, reading: float, sd: FloatArray) -> float:
        """The mass where the density is lower than at this reading."""
        widths = self._widths(sd)
        # A bin's readings spread to both sides of it.
        points = np.sort(self.means + SPREAD[:, None] * widths, axis=None)[:: len(SPREAD) // 4]
        points = np.unique(np.r_[points, reading])
        scores = (points[:, None] - self.means) / widths
        heights, below = np.exp(-0.5 * scores**2) / widths @ self.masses, special.ndtr(scores)
        gaps = heights[points == reading] - heights
        shares = np.maximum(gaps[1:], gaps[:-1]) / np.abs(np.diff(gaps)).clip(1e-200)
        return float(np.diff(below @ self.masses) @ shares.clip(0, 1))
