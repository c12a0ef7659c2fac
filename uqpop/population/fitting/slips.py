"""Gross errors in a table: readings that neither the noise nor an unusual individual explains."""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.population.fitting.first_fits import FirstFits
from uqpop.population.fitting.fit import Fit
from uqpop.population.fitting.searching import among_others
from uqpop.population.fitting.table_noise import CHANCE, MOST_GROSS, WorkingNoise

# The first fits may set aside so many readings of one individual.
FIRST_SLIPS = 3
# The odds that an individual may lie anywhere that the initial distribution allows.
UNUSUAL = 0.01
# Slips that were found make one more likelier. This share of them may be unusual individuals.
FALSE_SHARE = 0.01


def with_first_slips(noise: WorkingNoise, first: FirstFits) -> tuple[WorkingNoise, FirstFits]:
    """With the wildest misses of the first fits set aside, until the population judges them.

    Far parameters can explain a slip away, and leave a good reading to take the blame. So a fit
    like the others' takes their place, if it sets no more readings aside.
    """
    marked, who = _wildest(noise, first), first.table.measurements.individual
    if not (counts := np.bincount(who, marked.gross)).any():
        return marked, first
    usual = among_others(first, counts > 0)
    as_good = np.bincount(who, _wildest(noise, usual).gross) <= counts
    first = replace(first, scores=np.where(as_good[:, None], usual.scores, first.scores))
    return _wildest(noise, first), first


def _wildest(noise: WorkingNoise, first: FirstFits) -> WorkingNoise:
    """With these fits' wildest misses marked, lest they inflate the noise and so hide others."""
    variances = first.sds**2 + noise.known
    sizes = np.abs(first.residuals) / np.sqrt(first.spare.clip(0.02) * variances)
    wildest = sizes >= np.quantile(sizes, 1 - MOST_GROSS, method="higher")
    # These fits know the noise's size only to a factor of two.
    wild = wildest & (_chances(noise, sizes / 2) * len(sizes) < CHANCE)
    for _ in range(FIRST_SLIPS):
        noise = _marked(noise, wild, sizes)
    return noise


def with_slips(noise: WorkingNoise, fit: Fit) -> WorkingNoise:
    """With the gross errors that the fit shows.

    A reading is judged by its individual's other readings, which also tell whether that individual
    is like the rest.
    """
    mixed, axes, wide = fit.mixed, fit.directions.axes, fit.mixed.covariance.copy()
    wide[: fit.size, : fit.size] += axes @ axes.T
    both = (mixed.covariance, mixed.through_own), (wide, mixed.through(wide))
    sizes, levels = np.stack([_left_out(fit, *own) for own in both], axis=1)
    unusual = special.expit(np.log(UNUSUAL) + levels[1] - levels[0])
    by_noise, by_parameters = len(unusual) * _chances(noise, sizes) * [1 - unusual, unusual]
    wild = (by_noise < CHANCE) & (by_parameters < CHANCE + FALSE_SHARE * noise.gross.sum())
    return _marked(noise, wild, np.abs(sizes[0]))


def _chances(noise: WorkingNoise, sizes: FloatArray) -> FloatArray:
    freedom, scale = noise.student
    return 2 * special.stdtr(freedom, -np.abs(sizes) / scale)


def _marked(noise: WorkingNoise, wild: BoolArray, sizes: FloatArray) -> WorkingNoise:
    """With the wild readings that were gross already, and each individual's worst new one."""
    measurements = noise.table.measurements
    wild = wild & ~measurements.ranged
    new = np.where(wild & ~noise.gross, sizes, 0.0)
    worst = np.maximum.reduceat(new, measurements.offsets[:-1])[measurements.individual]
    gross = wild & (noise.gross | (new == worst))
    return replace(noise, gross=gross & (gross.sum() <= np.ceil(MOST_GROSS * len(gross))))


def _left_out(
    fit: Fit, covariance: FloatArray, through: tuple[FloatArray, ...]
) -> tuple[FloatArray, FloatArray]:
    """Each reading's standardised miss given its individual's others, and their log density."""
    mixed, design, weights = fit.mixed, fit.mixed.linear.design, fit.flat(fit.mixed.weights)
    information, slope, factor, volume = through
    pulls = slope - np.vecdot(information, (mixed.centres - mixed.effects.offset)[:, None])
    moves = pulls @ covariance
    misses = mixed.linear.values - np.vecdot(design, (mixed.centres + moves)[:, None])
    whole = np.vecdot(mixed.weights, misses**2) + np.vecdot(moves, pulls) + volume
    doubts = fit.flat(np.vecdot(design @ (covariance @ factor), design)).clip(0)
    misses, kept = fit.flat(misses), (1 - doubts * weights).clip(1e-6)
    others = whole[fit.table.measurements.individual] - weights * misses**2 / kept + np.log(kept)
    return misses / kept / np.sqrt(doubts / kept + fit.noise.scatter(fit.squares)), -others / 2
