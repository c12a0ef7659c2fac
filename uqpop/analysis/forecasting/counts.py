"""The number of failures: independent given what all parts share, and averaged over that."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, special, stats

from uqpop.analysis.forecasting.common import Common
from uqpop.arrays import FloatArray, generator
from uqpop.inference.summary import Summary
from uqpop.models import Layout
from uqpop.sampling.weights import comb

# Up to this many parts in doubt are convolved exactly. Of more, a sample of this size gives the
# count's mean and variance, and a binomial distribution its shape.
MOST_EXACT = 2048
# Parts are taken as certain while that moves the expected count by less than this.
NEGLIGIBLE = 1e-12
# So many parts are convolved directly, and those blocks by a transform that rounds by this much.
BLOCK, ROUNDING = 64, 1e-14
# Newton's method is given so many steps, and a count lies within so many sds of its mean.
NEWTON_STEPS, REACH = 20, 12


class Failures(Summary):
    """The distribution of a number of failures, under the name "failures"."""

    def __init__(self, chances: FloatArray, title: str, notes: Sequence[str]) -> None:
        counts = np.flatnonzero(chances)
        self._counts, self.weights = counts.astype(float), chances[counts] / chances.sum()
        self.layout, self._title, self._notes = Layout({"failures": ()}), title, notes

    @property
    def values(self) -> FloatArray:
        return self._counts[:, None]

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        return self._title, self._table(), self._notes


def count_chances(probabilities: FloatArray, slopes: FloatArray, common: Common) -> FloatArray:
    """The chance of each count from 0, for parts with these `probabilities` and `slopes`."""
    doubts = probabilities * (1 - probabilities)
    unsure = doubts > NEGLIGIBLE * min(1.0, doubts.sum()) / max(len(doubts), 1)
    certain, rows = round(probabilities[~unsure].sum()), np.flatnonzero(unsure)
    if len(rows) <= MOST_EXACT:
        chances = _convolved(_given_each(probabilities[rows], slopes[rows], common))
    else:
        picks = comb(doubts, rows[np.argsort(probabilities[rows])], MOST_EXACT, generator(None))
        each = _given_each(probabilities[picks], slopes[picks], common)
        weights = doubts[rows].sum() / MOST_EXACT / doubts[picks]
        means = probabilities[rows].sum() + weights @ (each - probabilities[picks, None])
        chances = _binomials(means, weights @ (each * (1 - each)), len(rows))
    return np.r_[np.zeros(certain), chances]


def _given_each(probabilities: FloatArray, slopes: FloatArray, common: Common) -> FloatArray:
    """Each part's chance given each draw, (parts, draws), which averages to its own chance."""
    if not slopes.size:
        return probabilities[:, None]
    shifts, sds = common.given_each(slopes)
    wanted = special.ndtri(probabilities)[:, None]
    low, high = (end(shifts + sds * wanted, axis=1, keepdims=True) for end in (np.min, np.max))
    edges, rows = wanted.clip(low, high), np.arange(len(wanted))
    for _ in range(NEWTON_STEPS):
        scores = (edges[rows] - shifts[rows]) / sds[rows]
        chances = special.ndtr(scores).mean(axis=1, keepdims=True)
        found = special.ndtri(chances.clip(1e-300, 1 - 1e-16))
        slope = (np.exp((found**2 - scores**2) / 2) / sds[rows]).mean(axis=1, keepdims=True)
        miss = found - wanted[rows]
        low[rows] = np.where(miss < 0, edges[rows], low[rows])
        high[rows] = np.where(miss > 0, edges[rows], high[rows])
        step = edges[rows] - miss / slope.clip(1e-9)
        inside = (step >= low[rows]) & (step <= high[rows])
        edges[rows] = np.where(inside, step, (low[rows] + high[rows]) / 2)
        if not len(rows := rows[np.abs(miss[:, 0]) > 1e-3]):
            break
    return special.ndtr((edges - shifts) / sds)


def _convolved(each: FloatArray) -> FloatArray:
    """The Poisson-binomial distribution, averaged over the draws."""
    parts, draws = each.shape
    blocks = np.pad(each, ((0, -parts % BLOCK), (0, 0))).reshape(-1, BLOCK, draws)
    # Counts wrap around a window, which is then placed about each draw's mean.
    reach = REACH * (1 + np.sqrt(np.vecdot(each.T, 1 - each.T).max()))
    size = fft.next_fast_len(max(BLOCK + 1, min(parts + 1, int(2 * reach))), real=True)
    spectrum = np.ones((draws, size // 2 + 1), complex)
    for block in blocks:
        chances = np.eye(BLOCK + 1, 1).repeat(draws, axis=1)
        for done, chance in enumerate(block, 1):
            moved = chances[:done] * chance
            chances[:done] -= moved
            chances[1 : done + 1] += moved
        spectrum *= fft.rfft(chances.T, size)
    starts = (each.sum(axis=0) - size / 2).clip(0, max(parts + 1 - size, 0)).astype(np.intp)
    counts = starts[:, None] + (np.arange(size) - starts[:, None]) % size
    chances = fft.irfft(spectrum, size)
    return np.bincount(counts.ravel(), (chances * (chances > ROUNDING)).ravel()) / draws


def _binomials(means: FloatArray, variances: FloatArray, most: int) -> FloatArray:
    """The average of binomial distributions with these moments, counted from the nearer end."""
    chances = np.zeros(most + 1)
    for mean, variance in zip(means.clip(1e-300, most - 1e-9), variances, strict=True):
        fewer = min(mean, most - mean)
        trials = np.ceil(fewer / np.clip(1 - variance / fewer, fewer / most, 1))
        reach = REACH * (1 + np.sqrt(variance))
        counts = np.arange(int(max(0, fewer - reach)), int(min(most, fewer + reach)) + 1)
        chances[counts if fewer == mean else most - counts] += stats.binom.pmf(
            counts, trials, fewer / trials
        )
    return chances / len(means)
