"""Distributions and functions of one quantity, as tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, special

from uqpop.arrays import FloatArray
from uqpop.distributions import Law
from uqpop.distributions.piecewise import Piecewise
from uqpop.sampling.mixture import LOG_ROOT_2PI, Mixture

# A law's table stops at probabilities of 1e-12, where differences of probabilities still resolve.
LAW_SCORES = np.linspace(-7, 7, 4001)
# A sample's table stops this many points short of each end, and goes on straight to FAR_SCORE.
END_POINTS, FAR_SCORE = 12, 30.0
SAMPLE_KNOTS = 41


@dataclass(frozen=True)
class Curve:
    """A piecewise linear log density. Past its ends it is −∞ if `closed`, else level."""

    knots: FloatArray
    values: FloatArray
    closed: bool = False

    @cached_property
    def _lines(self) -> Piecewise:
        """The pieces. A single knot is given a second, with the same value."""
        knots = self.knots if len(self.knots) > 1 else np.r_[self.knots, 2 * abs(self.knots) + 1]
        values = np.resize(self.values, len(knots))
        return Piecewise([np.diff(values) / np.diff(knots).clip(1e-300), values[:-1]], knots)

    def log_density(self, points: FloatArray) -> FloatArray:
        """The values at `points` of shape (points, 1)."""
        inner = points[:, 0].clip(self.knots[0], self.knots[-1])
        values = self._lines.within(inner)
        return np.where(inner == points[:, 0], values, -np.inf) if self.closed else values


@dataclass(frozen=True)
class Marginal:
    """A continuous distribution, as rising values and their normal scores."""

    values: FloatArray
    scores: FloatArray

    @classmethod
    def through(cls, values: FloatArray, scores: FloatArray) -> "Marginal":
        """The table through these pairs, less those that rounding has made useless."""
        finite = np.isfinite(values) & np.isfinite(scores)
        values, tied = np.unique(values[finite], return_inverse=True)
        scores = np.bincount(tied, scores[finite]) / np.bincount(tied)
        rising = np.diff(np.maximum.accumulate(scores), prepend=-np.inf) > 1e-9
        return cls(values[rising], scores[rising])

    @classmethod
    def of_law(cls, law: Law) -> "Marginal":
        """The table of a continuous law."""
        return cls.through(law.from_scores(LAW_SCORES[:, None])[:, 0], LAW_SCORES)

    @classmethod
    def of_masses(cls, values: FloatArray, masses: FloatArray) -> "Marginal":
        """The table with these masses between successive values."""
        masses = np.concatenate([[0], masses / masses.sum(), [0]])
        return cls._of_tails(values, np.cumsum(masses)[:-1], np.cumsum(masses[::-1])[-2::-1])

    @classmethod
    def of_mixture(cls, mixture: Mixture) -> "Marginal":
        """The table of a mixture of one coordinate."""
        means, sds = mixture.means, mixture.factors[:, 0]
        values = np.unique(means + sds * LAW_SCORES[:: len(means)])
        standard = (values - means) / sds
        below, above = (mixture.weights @ special.ndtr(side) for side in (standard, -standard))
        return cls._of_tails(values, below, above)

    @classmethod
    def _of_tails(cls, values: FloatArray, below: FloatArray, above: FloatArray) -> "Marginal":
        scores = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        # The last value on each side of the table's reach becomes its end.
        inside = np.flatnonzero(np.abs(scores) < LAW_SCORES[-1])
        kept = slice(max(0, inside[0] - 1), inside[-1] + 2)
        return cls.through(values[kept], scores[kept].clip(LAW_SCORES[0], LAW_SCORES[-1]))

    @classmethod
    def of_samples(cls, samples: FloatArray) -> "Marginal":
        """A smooth table of equally weighted samples, with open ends."""
        reach = -special.ndtri(min(0.1, END_POINTS / len(samples)))
        scores = np.linspace(-reach, reach, SAMPLE_KNOTS)
        positions = (special.ndtr(scores) * len(samples)).astype(int)
        coarse = cls.through(np.sort(samples)[positions], scores)
        if len(coarse.values) < 2:
            width = np.ptp(samples) or 1.0
            return cls(coarse.values + width * np.array([-1, 1]), np.array([-FAR_SCORE, FAR_SCORE]))
        scores = np.linspace(coarse.scores[0], coarse.scores[-1], 8 * SAMPLE_KNOTS)
        values = interpolate.pchip_interpolate(coarse.scores, coarse.values, scores)
        slopes = np.diff(coarse.values) / np.diff(coarse.scores)
        low = values[0] - slopes[0] * (FAR_SCORE + scores[0])
        high = values[-1] + slopes[-1] * (FAR_SCORE - scores[-1])
        return cls.through(np.r_[low, values, high], np.r_[-FAR_SCORE, scores, FAR_SCORE])

    def to_scores(self, values: FloatArray) -> FloatArray:
        """The normal scores of these values."""
        return np.interp(values, self.values, self.scores)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        """The values at these normal scores."""
        return np.interp(scores, self.scores, self.values)

    def cdf(self, values: FloatArray) -> FloatArray:
        """The probability below each value."""
        return special.ndtr(np.interp(values, self.values, self.scores, -np.inf, np.inf))

    def folded(self, low: float, high: float) -> "Marginal":
        """The distribution with its mass outside these ends reflected back between them."""
        mirrors = self.values, 2 * low - self.values, 2 * high - self.values
        values = np.unique(np.clip(np.concatenate(mirrors), low, high))
        inside, below, above = (
            np.diff(self.cdf(x)) for x in (values, 2 * low - values, 2 * high - values)
        )
        return self.of_masses(values, inside - below - above)

    def log_slope(self, values: FloatArray) -> FloatArray:
        """The log of the derivative of `to_scores`."""
        return np.interp(values, (self.values[1:] + self.values[:-1]) / 2, self._log_slopes)

    def exact_log_slope(self, values: FloatArray) -> FloatArray:
        """The same in steps, as the table has it. A smoothed one is no density beside a gap."""
        return self._log_slopes[self.values[1:-1].searchsorted(values)]

    @property
    def _log_slopes(self) -> FloatArray:
        return np.log(np.diff(self.scores)) - np.log(np.diff(self.values))

    def density(self) -> Curve:
        """The log density, which is −∞ past the table."""
        knots = np.r_[self.values[0], (self.values[1:] + self.values[:-1]) / 2, self.values[-1]]
        log_normal = -0.5 * self.to_scores(knots) ** 2 - LOG_ROOT_2PI
        return Curve(knots, log_normal + self.log_slope(knots), closed=True)


def stratified_scores(count: int) -> FloatArray:
    """The normal scores at the middles of `count` equally likely strata."""
    return special.ndtri((np.arange(count) + 0.5) / count)
