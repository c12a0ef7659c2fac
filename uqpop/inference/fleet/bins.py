"""Quantities cut into bins, so that a posterior's statistics follow from its mass in each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.sampling.weights import rising_order

# So many cuts lie in the widest gaps, which keeps two peaks or atoms out of one bin.
GAP_CUTS = 32
# A quantile is sought among runs of this many bins, and then within one run.
RUN = 32
# A posterior's bins may be this many standard deviations wide, as an RMS and at each quantile. That
# leaves the statistics of a smooth density right to 0.003 of one.
WIDEST = 0.12
# A mean square loses a standard deviation to rounding if that is under this share of the mean.
CANCELLED = 1e-5


class Ranked(NamedTuple):
    """Some of so many `samples`, in rising order of each quantity: shape (quantities, some)."""

    rows: IntArray
    values: FloatArray
    samples: int

    @classmethod
    def of(cls, quantities: FloatArray, counted: BoolArray) -> "Ranked":
        """From all the samples' `quantities`, of shape (samples, quantities)."""
        rows = np.flatnonzero(counted)
        order = rows[rising_order(quantities.T.take(rows, axis=1))]
        return cls(order, np.array([*map(np.take, quantities.T, order)]), len(counted))


@dataclass(frozen=True)
class Bins:
    """Arrays have an axis over quantities in front, except for `labels`."""

    ranked: Ranked
    labels: np.ndarray  # (samples, quantities): a number below `size` that no other bin has
    starts: IntArray  # of each bin among the ranked samples, and the last one's end
    means: FloatArray  # (quantities, bins, 1), as are the next two
    variances: FloatArray
    widths: FloatArray

    @classmethod
    def of(cls, ranked: Ranked, count: int) -> "Bins":
        """`count` bins of each, a multiple of `RUN`. Samples that are not ranked share one more."""
        size, starts = len(ranked.rows), np.array([_cuts(own, count) for own in ranked.values])
        labels = np.full((ranked.samples, size), size * count, np.uint32)
        moments = np.empty((3, size, count))
        for place, own in enumerate(ranked.values):
            lengths, first = np.diff(starts[place]), starts[place, :-1]
            labels[ranked.rows[place], place] = (place * count + np.arange(count)).repeat(lengths)
            above = own - own[first].repeat(lengths)
            mean, square = (np.add.reduceat(a, first) / lengths.clip(1) for a in (above, above**2))
            width = own[first + (lengths - 1).clip(0)] - own[first]
            moments[:, place] = own[first] + mean, (square - mean**2).clip(0), width
        return cls(ranked, labels, starts, *moments[..., None])

    @property
    def size(self) -> int:
        """The number of labels."""
        return self.means.size + 1

    def statistics(
        self, masses: np.ndarray, levels: FloatArray, unreported: int = 0
    ) -> tuple[FloatArray, BoolArray]:
        """Each quantity's mean, sd and quantiles, (rows, quantities, some); and where they hold.

        `masses` has shape (`size`, rows). So many last quantities are `unreported`.
        """
        masses = masses[:-1].astype(float, copy=False).reshape(*self.means.shape[:2], -1)
        runs = masses.reshape(len(masses), -1, RUN, masses.shape[2])
        totals = np.cumsum(np.ones(RUN) @ runs, axis=1)
        whole = totals[:, -1:].clip(1e-300)
        quantity, row = np.arange(len(masses))[:, None, None], np.arange(masses.shape[2])
        terms = self.means, self.means**2 + self.variances, self.widths**2
        mean, squares, widths = (term.mT @ masses / whole for term in terms)
        sd = np.sqrt((squares - mean**2).clip(0))
        if (close := sd <= CANCELLED * np.abs(mean)).any():
            gaps = (self.means - mean) ** 2 + self.variances
            sd = np.where(close, np.sqrt((gaps * masses).sum(axis=1, keepdims=True) / whole), sd)
        wanted = levels[:, None] * totals[:, -1:]
        run = (totals[:, None, :-1] < wanted[:, :, None]).sum(axis=2)
        within = runs[quantity, run, :, row] @ np.tri(RUN).T
        within += (totals[quantity, run, row] - within[..., -1])[..., None]
        inner = (within[..., :-1] < wanted[..., None]).sum(axis=-1)
        place, reached = RUN * run + inner, np.take_along_axis(within, inner[..., None], -1)[..., 0]
        past = (reached - wanted) / masses[quantity, place, row].clip(1e-300)
        low, high = self.starts[quantity, place], self.starts[quantity, place + 1]
        rank = high - 1 - (past.clip(0, 0.999) * (high - low)).astype(np.intp)
        found = np.concatenate([mean, sd, self.ranked.values[quantity, rank]], axis=1)
        fine = np.maximum(np.sqrt(widths), self.widths[quantity, place, 0]) <= WIDEST * sd
        reported = len(found) - unreported
        return found[:reported].transpose(2, 0, 1), fine[:reported].all(axis=(0, 1))


def _cuts(values: FloatArray, count: int) -> IntArray:
    """Where `count` bins of these rising values start, and where the last ends."""
    gaps = np.diff(values, prepend=values[0], append=[values[-1]] * GAP_CUTS)
    cuts = count - GAP_CUTS
    # Even steps of this give every bin about the same number of samples times width.
    lengths = np.cumsum(np.sqrt(np.abs(gaps)))
    by_length = np.searchsorted(lengths, np.linspace(0, lengths[-1], cuts - cuts // 4, False))
    by_count = np.arange(cuts // 4) * len(values) // (cuts // 4)
    widest = np.argpartition(gaps, -GAP_CUTS)[-GAP_CUTS:]
    return np.r_[np.sort(np.r_[by_length, by_count, widest]).clip(max=len(values) - 1), len(values)]
