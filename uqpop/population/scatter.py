"""How readings depart from the model: a mean, a few shared patterns, and independent scatter."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.population.records import Records

# Finite differences cannot fit an exact table closer than this share of its spread.
FLOOR = 1e-4
# Before anything is learned, the model is taken to miss by this share of the spread.
FIRST_GUESS = 0.1
MOST_ANCHORS, MOST_ANCHORED = 16, 100_000
# A group of settings is cut in two while each half keeps this many individuals: few if each of
# them is read on both sides, and more if the cut parts the individuals themselves.
LEAST_WITHIN, LEAST_BETWEEN = 5, 30


@dataclass(frozen=True)
class Cells:
    """Groups of readings that share an error: one column, at settings near one anchor.

    Arrays over cells have shape (anchors × columns,).
    """

    records: Records
    anchors: FloatArray  # (anchors, conditions), in normal scores
    index: IntArray  # each reading's cell

    @classmethod
    def of_records(cls, records: Records) -> "Cells":
        """Cells made by cutting the table's settings at medians."""
        who = np.nonzero(records.taken)[0]
        points = records.model.conditions.to_scores(records.settings[records.taken])
        most = min(MOST_ANCHORS, MOST_ANCHORED // records.model.layout.width)
        groups = [np.arange(len(who))]
        whole: list[IntArray] = []
        while groups and len(groups) + len(whole) < most:
            group = groups.pop(0)
            if (upper := _cut(points[group], who[group])) is None:
                whole.append(group)
            else:
                groups += [group[~upper], group[upper]]
        groups += whole
        labels, nearest = np.empty(len(who), np.intp), np.zeros(records.taken.shape, np.intp)
        for label, group in enumerate(groups):
            labels[group] = label
        nearest[records.taken] = labels
        width = len(records.columns)
        index = (nearest[:, :, None] * width + np.arange(width)).reshape(len(records), -1)
        return cls(records, np.array([points[group].mean(axis=0) for group in groups]), index)

    def __len__(self) -> int:
        return len(self.anchors) * len(self.records.columns)

    def of_columns(self, values: FloatArray) -> FloatArray:
        """A value for each column, as one for each cell."""
        return np.tile(values, len(self.anchors))

    def total(self, values: FloatArray) -> FloatArray:
        """The sum in each cell of a value for each reading."""
        return np.bincount(self.index.ravel(), (values * self.records.seen).ravel(), len(self))

    def by_individual(self, values: FloatArray) -> FloatArray:
        """The same for each individual alone, shape (individuals, cells)."""
        count = len(self.records)
        places = self.index + len(self) * np.arange(count)[:, None]
        sums = np.bincount(places.ravel(), (values * self.records.seen).ravel(), count * len(self))
        return sums.reshape(count, -1)

    @cached_property
    def incidence(self) -> FloatArray:
        """The number of each individual's readings in each cell."""
        return self.by_individual(np.ones(self.index.shape))

    @cached_property
    def counts(self) -> FloatArray:
        """The number of readings in each cell."""
        return self.incidence.sum(axis=0)

    @cached_property
    def outputs(self) -> list[IntArray]:
        """The cells of each output that have readings."""
        owners = np.where(self.counts > 0, np.tile(self.records.owners, len(self.anchors)), -1)
        return [np.flatnonzero(owners == owner) for owner in np.unique(self.records.owners)]

    @cached_property
    def known(self) -> FloatArray:
        """The variance that the stated noise and a surrogate's error account for."""
        records = self.records
        error = records.model.error_sd(records.columns)
        return self.of_columns(records.noise**2 + error**2 + (FLOOR * records.spread) ** 2)


def _cut(points: FloatArray, who: IntArray) -> BoolArray | None:
    """Which of a group's settings lie above its best cut, if it can spare one."""
    options = []
    for values in points.T:
        distinct = np.unique(values)
        if len(distinct) < 2:
            continue
        below = np.searchsorted(np.sort(values), distinct[1:]) / len(values)
        # A gap near the middle is best: it keeps together readings planned for the same time.
        upper = values > distinct[(np.diff(distinct) * (below * (1 - below)) ** 8).argmax()]
        sides = np.unique(who[upper]), np.unique(who[~upper])
        shared = len(np.intersect1d(*sides))
        fewest = min(map(len, sides))
        if (shared >= LEAST_WITHIN and 2 * shared > fewest) or fewest >= LEAST_BETWEEN:
            options.append((shared, np.ptp(values), upper))
    return max(options, key=lambda option: option[:2])[2] if options else None


@dataclass(frozen=True)
class Scatter:
    """A normal law of the misses in each cell, with covariance `loadings` loadingsᵀ + diagonal."""

    cells: Cells
    mean: FloatArray
    loadings: FloatArray  # (cells, patterns)
    variance: FloatArray  # of the independent part, with the stated noise in it

    @classmethod
    def stated(cls, cells: Cells, guess: float = 0.0) -> "Scatter":
        """The stated noise, and an error of this share of the spread."""
        variance = cells.known + cells.of_columns(guess * cells.records.spread) ** 2
        return cls(cells, np.zeros(len(cells)), np.zeros((len(cells), 0)), variance)

    @cached_property
    def scales(self) -> FloatArray:
        """One over each reading's independent standard deviation; 0 where none was taken."""
        return self.cells.records.seen / np.sqrt(self.variance)[self.cells.index]

    @cached_property
    def patterns(self) -> FloatArray:
        """The loadings in those units, shape (individuals, readings, patterns)."""
        return self.loadings[self.cells.index] * self.scales[:, :, None]

    @cached_property
    def _inverse(self) -> FloatArray:
        return np.linalg.inv(self.patterns.mT @ self.patterns + np.eye(self.loadings.shape[1]))

    def whitened(self, scores: FloatArray, rows: IntArray) -> FloatArray:
        """Residuals whose squares sum to these individuals' generalised least-squares misfit."""
        misses = self.cells.records.misses(scores, rows) - self.mean[self.cells.index[rows]]
        white = misses * self.scales[rows]
        if not self.loadings.size:
            return white
        patterns = self.patterns[rows]
        amounts = self._inverse[rows] @ (patterns.mT @ white[:, :, None])
        return np.hstack([white - (patterns @ amounts)[:, :, 0], amounts[:, :, 0]])

    def draw(self, cells: IntArray, count: int, rng: np.random.Generator) -> FloatArray:
        """`count` individuals' misses in these cells."""
        shared = rng.standard_normal((count, self.loadings.shape[1])) @ self.loadings[cells].T
        own = rng.standard_normal((count, len(cells))) * np.sqrt(self.variance[cells])
        return self.mean[cells] + shared + own
