"""Each individual's best parameters under the initial distribution, whatever a few readings say."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.data.measurements import Measurements, NoiseGroup
from uqpop.errors import UqpopError
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.noise import Student
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.likelihood.samples import Samples
from uqpop.population.fitting.integers import integer_starts, neighbours
from uqpop.population.fitting.table_noise import FIRST_GUESS, FLOOR, LEAST, WorkingNoise
from uqpop.population.inversion.directions import RESOLUTION
from uqpop.population.reading.gaps import gauge_step, on_grid
from uqpop.population.reading.table import Table
from uqpop.sampling.gauss_newton import Peaks
from uqpop.sampling.mixture import Mixture

# Of fits that are this close in log density, the one like a typical individual's is taken.
AS_GOOD = 5.0
# The tails under which a first fit ignores a wild reading.
FREEDOM = 4.0
# Everyone is also fitted from the fits of so many others.
NEIGHBOURS = 3
# A surrogate's error is averaged over the fits of so many.
PLACES = 8
# The integers are moved so many times in turn.
INTEGER_SWEEPS = 3
# So many nats show that the noise grows with the output, or that it does not.
GROWTH_MARGIN = 2.5
# The fits are weighted for a scatter that grows from one of these quantiles of the outputs on, if
# that gains so many nats; which fall to none for readings that span so many decades.
KNEES, PLAIN, DECADES = (0.95, 0.6, 0.3, 0.1, 0.02), 10.0, 3.0
# This score lies 0.02% of a uniform range from its end.
EDGE = 3.5
# Noise that a gauge resolves leaves fewer than this share of its readings with one value.
HEAP = 0.25
# An output's noise can be learned from this many readings that the parameters do not take up.
LEAST_SPARE = 4


def slopes_of(table: Table, scores: FloatArray, step: float) -> tuple[FloatArray, FloatArray]:
    """The model's tangent at each individual's readings: its values, and its slopes last."""
    size, (here, above, below) = scores.shape[1], neighbours(table.model.initial, scores, step)
    ends = (
        np.where(np.eye(size, dtype=bool), end[:, None], here[:, None]) for end in (above, below)
    )
    outputs = table.sites.at(Samples(table.model, np.hstack([here[:, None], *ends])))
    with np.errstate(invalid="ignore"):
        ahead = (outputs[:, 1 : size + 1] - outputs[:, :1]) / (above - here)[..., None]
        behind = (outputs[:, :1] - outputs[:, size + 1 :]) / (here - below)[..., None]
    # Beside a place where the model is undefined, one side serves.
    slopes = np.where(
        np.isnan(ahead), behind, np.where(np.isnan(behind), ahead, (ahead + behind) / 2)
    )
    slopes = np.nan_to_num(slopes.mT) * table.rows[1][..., None]
    return outputs[:, 0] + np.vecdot(slopes, (scores - here)[:, None]), slopes


@dataclass(frozen=True)
class FirstFits:
    """Arrays over readings are flat, in the table's order."""

    table: Table
    scores: FloatArray
    step: float  # that serves for finite differences
    values: FloatArray  # the readings, less any known bias
    growths: FloatArray  # by output, one over the size from which the scatter is a share of it

    @cached_property
    def linear(self) -> tuple[FloatArray, FloatArray]:
        """The outputs and their slopes, short of the ends of uniform ranges; integers are held."""
        initial = self.table.model.initial
        scores = np.where(initial.uniform, self.scores.clip(-EDGE, EDGE), self.scores)
        outputs, slopes = slopes_of(self.table, neighbours(initial, scores, 0)[0], self.step)
        return outputs, slopes * ~initial.discrete

    @cached_property
    def truth(self) -> FloatArray:
        """The fitted value of each reading."""
        samples = Samples(self.table.model, self.scores[:, None])
        return self.table.sites.at(samples)[:, 0][self.table.rows[1]]

    @property
    def residuals(self) -> FloatArray:
        """The readings less their fits; 0 for a range."""
        return (self.values - self.truth) * ~self.table.measurements.ranged

    @cached_property
    def resting(self) -> BoolArray:
        """The readings on a plateau of the model, if many of those are one and the same value.

        Like a 0 before a crack starts, that records that nothing was found, and shows no noise.
        """
        table = self.table
        level = ~(self.linear[1][table.rows[1]].any(axis=1) | table.measurements.ranged)
        for output in np.unique(table.output[level]):
            mine = level & (table.output == output)
            ties = np.unique(self.values[mine], return_counts=True)[1].max()
            level[mine] = ties > max(2, HEAP * mine.sum())
        return level

    @property
    def rounding(self) -> FloatArray:
        """Each reading's sd from its gauge's steps; 0 if it has none, or the fits lie on them."""
        table, found = self.table, np.zeros(len(self.values))
        for output in np.unique(table.output):
            mine = table.output == output
            step = gauge_step(table.measurements.values[mine & ~table.measurements.ranged])
            found[mine] = step / np.sqrt(12) * (step and not on_grid(self.residuals[mine] / step))
        return found

    def left_over(self, weights: FloatArray, own: Any = True) -> tuple[FloatArray, FloatArray]:
        """The share of each weighted reading that the `own` parameters do not take up.

        Second comes its weighted residual, once the initial distribution's pull is undone.
        """
        index, read = self.table.rows
        slopes = self.linear[1] * own * weights[index][..., None]
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-300)
        left, sizes, _ = np.linalg.svd(slopes, full_matrices=False)
        left *= (sizes > RESOLUTION)[:, None]
        misses = (self.residuals * weights)[index] * read
        misses -= np.vecdot(left, misses[:, None] @ left)
        return (1 - np.vecdot(left, left)[read]).clip(0).round(9) * (weights > 0), misses[read]

    @cached_property
    def spare(self) -> FloatArray:
        """That share of each exact reading, for these fits, in which even shared ones are free."""
        weights = ~self.table.measurements.ranged / self.table.spread / self.profile
        return self.left_over(weights)[0] * ~self.resting

    def spare_among(self, readings: Any) -> np.ndarray:
        """By output, how many of these readings the individuals' own parameters do not take up."""
        table = self.table
        spare = self.left_over((readings & ~self.resting) / table.spread, ~table.shared)[0]
        return np.bincount(table.output, spare, len(table.model.layout.shapes))

    @cached_property
    def exact_spare(self) -> np.ndarray:
        """The same for the readings that are not ranges."""
        return self.spare_among(~self.table.measurements.ranged)

    def scales(self, share: float = 0.8, at_zero: bool = False) -> FloatArray:
        """By output, the scatter of this share about the fits; about the spread if none shows.

        A scatter that grows may be taken `at_zero`.
        """
        table, scales = self.table, np.ones(len(self.growths))
        sizes = np.abs(self.residuals) / np.sqrt(self.spare.clip(0.02)) / self.profile**at_zero
        for output in np.unique(table.output):
            mine = (table.output == output) & (self.spare > 0.02)
            spread = table.spread[table.output == output][0]
            spread /= np.hypot(1, at_zero * self.growths[output] * spread)
            scales[output] = (
                max(
                    np.quantile(sizes[mine], share) / special.ndtri((1 + share) / 2), FLOOR * spread
                )
                if mine.any()
                else FIRST_GUESS * spread
            )
        return scales

    @cached_property
    def profile(self) -> FloatArray:
        """How many times as much each reading scatters as one of zero would."""
        return np.hypot(1, self.growths[self.table.output] * self.truth)

    @cached_property
    def sds(self) -> FloatArray:
        """The scatter of each reading about its fit."""
        return self.scales(at_zero=True)[self.table.output] * self.profile

    @cached_property
    def _growth_gains(self) -> tuple[FloatArray, FloatArray]:
        """Growths from none up, by output; and the nats that each gains under heavy tails.

        These residuals owe nothing to the fitted values, unlike those of a population's fit.
        """
        tried, gains = np.zeros((2, len(self.growths), 1 + len(KNEES)))
        exact = ~self.table.measurements.ranged & (self.truth != 0)
        for output in np.unique(self.table.output[exact]):
            mine = exact & (self.table.output == output)
            sizes = np.maximum(np.abs(self.truth), LEAST * self.table.spread)[mine]
            tried[output, 1:] = 1 / np.quantile(sizes, KNEES)
            low, high = np.sort(np.abs(ends := np.quantile(self.values[mine], [0.05, 0.95])))
            # A steady noise would hide the least of readings that span decades on one side of zero.
            if np.sign(ends).prod() > 0:
                gains[output, 1:] = PLAIN * np.log10(high / low) / DECADES
            if (mine := mine & (self.spare > 0.02)).any():
                sds = np.hypot(1, tried[output, :, None] * self.truth[mine])
                sizes = np.abs(self.residuals[mine]) / np.sqrt(self.spare[mine])
                sds *= np.median(sizes / sds, axis=1, keepdims=True).clip(1e-150)
                tails = (FREEDOM + 1) * np.log(np.hypot(sizes / sds, np.sqrt(FREEDOM)))
                costs = (np.log(sds) + tails) @ self.spare[mine]
                gains[output] += costs[0] - costs
        return tried, gains

    def may_grow(self) -> BoolArray:
        """By output, whether the scatter about the fits leaves open that it grows with them."""
        gains = self._growth_gains[1]
        return (gains.max(axis=1) > GROWTH_MARGIN) | (gains[:, -2] > -GROWTH_MARGIN)

    def with_growths(self) -> "FirstFits":
        """With any growth of the scatter that is plain to see; of equal ones, the steepest."""
        tried, gains = (own[:, ::-1] for own in self._growth_gains)
        growths = tried[np.arange(len(tried)), (gains - PLAIN * (tried > 0)).argmax(axis=1)]
        return replace(self, growths=growths) if (growths != self.growths).any() else self


def first_fits(table: Table, growing: bool = True) -> FirstFits:
    """Everyone's best fit, sought over the whole initial range and from the others' fits.

    Readings are weighted for a scatter that is `growing` with the output, where that shows.
    """
    noise = WorkingNoise.of(table, False)
    stated = np.sqrt(noise.known + noise.slack)
    rough = replace(noise.as_normal(np.zeros(0)), sd=np.hypot(stated, FIRST_GUESS * table.spread))
    peaks = _climbed(table, rough, None)
    if (lost := np.isinf(peaks.levels[:, 0])).all():
        raise _undefined(len(table))
    scores = peaks.points[:, 0]
    ranked = np.flatnonzero(~lost)[np.argsort((peaks.levels[:, 0] / np.diff(rough.offsets))[~lost])]
    middle = np.median(scores[~lost], axis=0)
    typical = (better := ranked[len(ranked) // 2 :])[
        np.abs(scores[better] - middle).sum(axis=1).argmin()
    ]
    others = np.tile(
        scores[[typical, *better[:: -(-len(better) // NEIGHBOURS)]]], (len(table), 1, 1)
    )
    scores = np.where(lost[:, None], scores[typical], scores)
    if table.model.has_local_error:  # which can be a hundredth of its average over all the range
        located = replace(table, places=scores[table.spaced(PLACES)])
        shares = located.error_sd / table.error_sd.clip(1e-300)
        counts = np.maximum(table.error_sd, located.error_sd) > FIRST_GUESS * table.spread
        if table.places is None and (counts & (np.abs(np.log2(shares.clip(1e-9))) > 1)).any():
            return first_fits(located, growing)
        table, noise = located, WorkingNoise.of(located, False)
    steady = np.zeros(len(table.model.layout.shapes))
    fits = FirstFits(table, scores, peaks.step, noise.values, steady)
    robust = _robust(fits := fits.with_growths() if growing else fits)
    # Everyone is fitted twice in one batch: from all these starts, and from the typical one alone.
    starts, twice = np.hstack([peaks.points, others[:, 1:]]), np.tile(np.arange(len(table)), 2)
    starts = np.vstack([starts, others[:, :1].repeat(starts.shape[1], axis=1)])
    both = _climbed(table, robust[twice], starts)
    best, alike = _over_integers(table, robust, both[: len(table)]), both[len(table) :]
    if (lost := np.isinf(np.maximum(best.levels[:, 0], alike.levels[:, 0]))).any():
        raise _undefined(int(lost.sum()))
    # Where the model has mirror images, all individuals must be fitted on the same side.
    chosen = _misfits(alike) < _misfits(best) + AS_GOOD
    scores = np.where(chosen[:, None], alike.points[:, 0], best.points[:, 0])
    fits = replace(fits, scores=scores, step=best.step)
    return fits.with_growths() if growing else fits


def among_others(fits: FirstFits, chosen: BoolArray) -> FirstFits:
    """With the chosen individuals fitted again, under a prior as wide as the usual fits are."""
    low, middle, high = np.quantile(fits.scores, special.ndtr([-1, 0, 1]), axis=0)
    prior = Mixture(np.ones(1), middle[None], np.diag((high - low) ** 2 / 4 + fits.step)[None])
    scores = fits.scores.copy()
    starts = np.stack(np.broadcast_arrays(scores[chosen], middle), axis=1)
    peaks = _climbed(fits.table, _robust(fits)[np.flatnonzero(chosen)], starts, prior)
    scores[chosen] = peaks.points[:, 0]
    return replace(fits, scores=scores)


def _misfits(peaks: Peaks) -> FloatArray:
    return -peaks.levels[:, 0] - (peaks.points[:, 0] ** 2).sum(axis=1) / 2


def _undefined(count: int) -> UqpopError:
    return UqpopError(
        f"The model has no finite outputs at the readings of {count} of the population's "
        "individuals, for any parameters tried. Check their conditions, and narrow the initial "
        "range to where the model is defined."
    )


def _robust(fits: FirstFits) -> Measurements:
    """The exact readings with heavy-tailed noise, of about the size that these fits show."""
    table, noise = fits.table, WorkingNoise.of(fits.table, False)
    # A slip spoils all the residuals of its individual's fit, so only the median one counts.
    scales = fits.scales(0.5, at_zero=True)
    sds = np.hypot(np.sqrt(noise.known + noise.slack), scales[table.output] * fits.profile)
    groups = []
    for output, (name, span) in enumerate(table.model.layout.spans.items()):
        own = (sds / fits.profile)[table.output == output]
        floor = float(np.median(own)) if len(own) else 1.0
        kind = Student(floor, FREEDOM, floor * float(fits.growths[output]))
        groups.append(NoiseGroup(name, kind, np.arange(span.start, span.stop)))
    sds = np.where(table.measurements.ranged, sds, np.nan)
    return replace(noise.as_normal(np.zeros(0)), noises=tuple(groups), group=table.output, sd=sds)


def _climbed(
    table: Table, readings: Measurements, starts: FloatArray | None, prior: Mixture | None = None
) -> Peaks:
    likelihood = Likelihood.of(readings, ModelError(table.model, surrogate=False))
    priors = Priors(prior or Mixture.standard(len(table.model.initial)))
    return Posteriors(priors, likelihood).climbed(starts, hits=0)[1]  # any twin will do


def _over_integers(table: Table, measurements: Measurements, peaks: Peaks) -> Peaks:
    """An integer has no slope to follow, so its other values are tried."""
    for _ in range(INTEGER_SWEEPS * table.model.initial.discrete.any()):
        starts = integer_starts(table.model.initial, peaks.points[:, 0])
        peaks = _climbed(table, measurements, np.hstack([peaks.points[:, :1], starts]))
    return peaks
