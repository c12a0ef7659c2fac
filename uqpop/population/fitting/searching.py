"""The search for each individual's best parameters, whatever a few of its readings say."""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.data.measurements import Measurements, NoiseGroup
from uqpop.errors import UqpopError
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.noise import Student
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.population.fitting.first_fits import FREEDOM, FirstFits
from uqpop.population.fitting.growing_scatter import with_growths
from uqpop.population.fitting.integers import integer_starts
from uqpop.population.fitting.table_noise import FIRST_GUESS, WorkingNoise
from uqpop.population.reading.table import Table
from uqpop.sampling.gauss_newton import Peaks
from uqpop.sampling.mixture import Mixture

# Of fits that are this close in log density, the one like a typical individual's is taken.
AS_GOOD = 5.0
# Everyone is also fitted from the fits of so many others.
NEIGHBOURS = 3
# A surrogate's error is averaged over the fits of so many.
PLACES = 8
# The integers are moved so many times in turn.
INTEGER_SWEEPS = 3


def first_fits(table: Table, growing: bool = True) -> FirstFits:
    """Everyone's best fit, sought over the whole initial range and from the others' fits.

    Readings are weighted for a scatter that is `growing` with the output, where that shows.
    """
    if table.model.has_local_error and table.places is None:
        # Its average over all the range can be a hundred times that where the population lies.
        table = _roughly(table)[0].table
    fits, starts, typical = _roughly(table)
    table = fits.table
    fits = with_growths(fits) if growing else fits
    robust = _robust(fits)
    # Everyone is fitted twice in one batch: from all these starts, and from the typical one alone.
    starts, twice = np.vstack([starts, typical + 0 * starts]), np.tile(np.arange(len(table)), 2)
    both = _climbed(table, robust[twice], starts)
    best, alike = _over_integers(table, robust, both[: len(table)]), both[len(table) :]
    if (lost := np.isinf(np.maximum(best.levels[:, 0], alike.levels[:, 0]))).any():
        raise _undefined(int(lost.sum()))
    # Where the model has mirror images, all individuals must be fitted on the same side.
    chosen = _misfits(alike) < _misfits(best) + AS_GOOD
    scores = np.where(chosen[:, None], alike.points[:, 0], best.points[:, 0])
    fits = replace(fits, scores=scores, step=best.step)
    return with_growths(fits) if growing else fits


def _roughly(table: Table) -> tuple[FirstFits, FloatArray, FloatArray]:
    """Fits under a guess at the noise; each one's starts for better ones; and a typical fit."""
    noise = WorkingNoise.of(table, False)
    stated = np.sqrt(noise.known + noise.slack)
    rough = replace(noise.as_normal(np.zeros(0)), sd=np.hypot(stated, FIRST_GUESS * table.spread))
    peaks = _climbed(table, rough, None)
    if (lost := np.isinf(peaks.levels[:, 0])).all():
        raise _undefined(len(table))
    scores = peaks.points[:, 0]
    ranked = np.flatnonzero(~lost)[np.argsort((peaks.levels[:, 0] / np.diff(rough.offsets))[~lost])]
    middle, better = np.median(scores[~lost], axis=0), scores[ranked[len(ranked) // 2 :]]
    typical = better[np.abs(better - middle).sum(axis=1).argmin()]
    others = np.tile(better[:: -(-len(better) // NEIGHBOURS)], (len(table), 1, 1))
    scores = np.where(lost[:, None], typical, scores)
    if table.model.has_local_error:
        table = replace(table, places=scores[table.spaced(PLACES)])
    steady = np.zeros(len(table.model.layout.shapes))
    fits = FirstFits(table, scores, peaks.step, noise.values, steady)
    return fits, np.hstack([peaks.points, others]), typical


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
    own = Posteriors(Priors(prior or Mixture.standard(len(table.model.initial))), likelihood)
    return own.condensed().climbed(starts, hits=0)[1]  # any twin will do


def _over_integers(table: Table, measurements: Measurements, peaks: Peaks) -> Peaks:
    """An integer has no slope to follow, so its other values are tried."""
    for _ in range(INTEGER_SWEEPS * table.model.initial.discrete.any()):
        starts = integer_starts(table.model.initial, peaks.points[:, 0])
        peaks = _climbed(table, measurements, np.hstack([peaks.points[:, :1], starts]))
    return peaks
