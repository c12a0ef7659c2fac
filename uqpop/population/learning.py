"""Learning what the model cannot reproduce: a factor analysis of the misses of the fits.

Each individual's parameters are left free, as in restricted maximum likelihood, so only what no
change of them explains counts as error. Each part must stand out from chance to be kept.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.population.scatter import FIRST_GUESS, Cells, Scatter
from uqpop.sampling.newton import jacobian

# A part of the error is kept if chance would give it less often than this.
CHANCE = 0.01
# The 99% point of the Tracy-Widom law, which the largest eigenvalue of pure noise follows.
TRACY_WIDOM = 2.02
MOST_PATTERNS, SEARCHES, STEPS = 10, 4, 5
# Fewer spare readings than this, in all, cannot show an error.
LEAST_FREEDOM = 4.0
# Slopes below the root of this share of the largest are the rounding of finite differences.
RIDGE = 1e-8


@dataclass(frozen=True)
class Split:
    """Each individual's misses, split among its parameters, the patterns and what is left."""

    steps: FloatArray  # of the parameters, (individuals, parameters)
    amounts: FloatArray  # of each pattern, (individuals, patterns)
    covariance: FloatArray  # of the parameters' steps and then the amounts
    left: FloatArray  # for each reading, in its units
    freedom: FloatArray  # for each reading, 1 less its leverage
    misfit: float


@dataclass(frozen=True)
class Misses:
    """The misses of the fits, with the model taken to be linear about each."""

    cells: Cells
    values: FloatArray
    slopes: FloatArray  # (individuals, readings, parameters)

    @classmethod
    def at(cls, cells: Cells, scores: FloatArray) -> "Misses":
        """The misses at these scores."""
        records, everyone = cells.records, np.arange(len(scores))
        values = records.misses(scores, everyone)
        slopes = -jacobian(lambda z: records.misses(z, everyone), scores, values)
        return cls(cells, np.nan_to_num(values), slopes)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.slopes.shape[2]

    def width(self, split: Split) -> float:
        """The number of cells, less those that each individual's parameters take up."""
        return float((self.cells.total(split.freedom) / np.maximum(self.cells.counts, 1)).sum())

    def split(self, scatter: Scatter) -> Split:
        """The misses' likeliest parts under this scatter."""
        scales, size = scatter.scales, self.size
        design = np.concatenate([self.slopes * scales[:, :, None], scatter.patterns], axis=2)
        precision, axes = design.mT @ design, np.arange(design.shape[2])
        ridge = RIDGE * np.trace(precision[:, :size, :size], axis1=1, axis2=2) + RIDGE
        precision[:, axes, axes] += np.where(axes < size, ridge[:, None], 1.0)
        covariance = np.linalg.inv(precision)
        white, gain = (self.values - scatter.mean[self.cells.index]) * scales, design @ covariance
        found = (white[:, None, :] @ gain)[:, 0]
        white = white - (design @ found[:, :, None])[:, :, 0]
        freedom = (1 - np.einsum("ikj,ikj->ik", gain, design)).clip(0) * (scales > 0)
        misfit = float((white**2).sum() + (found[:, size:] ** 2).sum())
        left = white * np.sqrt(scatter.variance)[self.cells.index]
        return Split(found[:, :size], found[:, size:], covariance, left, freedom, misfit)

    def step(self, scatter: Scatter) -> Scatter:
        """One step of expectation-maximisation, with the amounts rescaled to hasten it."""
        cells, split, size = self.cells, self.split(scatter), self.size
        count, patterns = split.amounts.shape
        terms = np.column_stack([np.ones(count), split.amounts])
        moments = terms[:, :, None] * terms[:, None, :]
        moments[:, 1:, 1:] += split.covariance[:, size:, size:]
        doubt = self.slopes @ split.covariance[:, :size, size:]
        doubt += scatter.loadings[cells.index] @ split.covariance[:, size:, size:]
        cross = cells.by_individual(split.left).T @ terms
        for pattern in range(patterns):
            cross[:, 1 + pattern] -= cells.total(doubt[:, :, pattern])
        sums = (cells.incidence.T @ moments.reshape(count, -1)).reshape(-1, *moments.shape[1:])
        change = np.linalg.solve(sums + 1e-3 * np.eye(1 + patterns), cross[:, :, None])[:, :, 0]
        loadings, centre = scatter.loadings + change[:, 1:], split.amounts.mean(axis=0)
        root = np.linalg.cholesky(moments.mean(axis=0)[1:, 1:] - np.outer(centre, centre))
        left = split.left - change[cells.index, 0]
        variance = self.variance(left, split.freedom, 1 + patterns)
        return Scatter(
            cells, scatter.mean + change[:, 0] + loadings @ centre, loadings @ root, variance
        )

    def variance(self, left: FloatArray, freedom: FloatArray, spent: int) -> FloatArray:
        """The independent variance in each cell, after `spent` coefficients were fitted to it."""
        cells = self.cells
        squares = cells.total(left**2)
        degrees = cells.total(freedom) * (1 - spent / np.maximum(cells.counts, max(spent, 1)))
        variance = cells.known.copy()
        for own in cells.outputs:
            known, judged = cells.known[own], degrees[own] > 1e-3
            if not judged.any():
                continue
            ratios, free = (squares[own] / known)[judged], degrees[own][judged]
            alone = len(free) * special.chdtrc(free, ratios).min()
            if min(alone, special.chdtrc(free.sum(), ratios.sum())) < CHANCE / 2:
                # A point that is always met, such as a curve's start, tells nothing of the others.
                varies = ~judged | (squares[own] > 1e-3 * known * degrees[own])
                pooled = _pooled(squares[own][varies], degrees[own][varies])
                variance[own[varies]] = np.maximum(known[varies], pooled)
        return variance

    def new_patterns(self, scatter: Scatter) -> FloatArray:
        """Loadings for what is left over and stands above the largest eigenvalue of noise."""
        cells, split, held = self.cells, self.split(scatter), scatter.loadings.shape[1]
        rows, width = len(self.values) - 1 - held, self.width(split)
        room = int(min(MOST_PATTERNS - held, rows - 3, width - 0.5))
        if room < 1:
            return np.zeros((len(cells), 0))
        readers = np.maximum((cells.incidence > 0).sum(axis=0), 1)
        # Each column has unit variance, with its gaps, if the scatter is as it is taken to be.
        units = np.sqrt(scatter.variance * readers / len(self.values))
        table = cells.by_individual(split.left) / np.sqrt(np.maximum(cells.incidence, 1)) / units
        if len(table) < len(cells):
            sizes, axes = np.linalg.eigh(table @ table.T)
            axes = table.T @ axes[:, -room:] / np.sqrt(sizes[-room:].clip(1e-12))
        else:
            sizes, axes = np.linalg.eigh(table.T @ table)
        sizes, axes = sizes[-room:], axes[:, -room:]
        edge = np.sqrt(rows) + np.sqrt(width)
        kept = sizes > edge**2 + TRACY_WIDOM * edge * (rows**-0.5 + width**-0.5) ** (1 / 3)
        return axes[:, kept] * np.sqrt(sizes[kept] / rows - 1) * units[:, None]

    def mean_share(self, scatter: Scatter) -> float:
        """The James-Stein share of the mean that is not chance."""
        split = self.split(scatter)
        gain = self.split(replace(scatter, mean=0 * scatter.mean)).misfit - split.misfit
        size = self.width(split)
        if gain <= size or (special.chdtrc(size, gain) > CHANCE and not scatter.loadings.size):
            return 0.0
        return float(1 - size / gain)


def _pooled(squares: FloatArray, degrees: FloatArray) -> FloatArray:
    """Variances drawn towards their common value, as far as their differences may be chance."""
    usable = (degrees > 0.5) & (squares > 0)
    if usable.sum() < 3:
        common = squares.sum() / max(degrees.sum(), 1e-3)
        return np.full(len(squares), common)
    half = degrees[usable] / 2
    logs = np.log(squares[usable] / 2) - special.digamma(half)
    chance = special.polygamma(1, half)
    centre = np.average(logs, weights=1 / chance)
    between = np.average((logs - centre) ** 2 - chance, weights=1 / chance)
    if between <= 0:
        return np.full(len(squares), squares.sum() / degrees.sum())
    pooled = np.full(len(squares), centre)
    pooled[usable] += (logs - centre) * between / (between + chance)
    # The level is set so that the residuals have just the size expected of them.
    return np.exp(pooled) * (squares / np.exp(pooled)).sum() / degrees.sum()


def learn_scatter(misses: Misses) -> tuple[Scatter, float]:
    """The readings' scatter about the fits, and the share of its mean that is kept."""
    cells = misses.cells
    scatter = Scatter.stated(cells, FIRST_GUESS)
    split = misses.split(scatter)
    if split.freedom.sum() * (1 - 1 / len(misses.values)) < LEAST_FREEDOM:
        return Scatter.stated(cells), 0.0
    # Points that the model misses count for less in the fits, so its error stays where it arises.
    for _ in range(2):
        scatter = replace(scatter, variance=misses.variance(split.left, split.freedom, 0))
        split = misses.split(scatter)
    for search in range(SEARCHES + 1):
        for _ in range(STEPS if search else 2):
            scatter = misses.step(scatter)
        if search == SEARCHES or not (new := misses.new_patterns(scatter)).size:
            break
        scatter = replace(scatter, loadings=np.hstack([scatter.loadings, new]))
    share = misses.mean_share(scatter)
    return replace(scatter, mean=share * scatter.mean), share
