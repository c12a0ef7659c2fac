"""Stated noise that the table refutes, as when a gauge's tolerance is given as its sd.

Taken out of the spread between individuals, it would leave the population too narrow.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.likelihood.noise import Lognormal, Noise, Normal, Relative
from uqpop.population.fitting.first_fits import LEAST_SPARE, FirstFits
from uqpop.population.fitting.searching import first_fits
from uqpop.population.fitting.table_noise import CHANCE, FLOOR, WorkingNoise

# Fits under noise that is cut to less than this share are made again.
STALE = 0.5
SIZES = {Normal: ("sd",), Relative: ("share", "floor"), Lognormal: ("sd",)}


def with_believable_noise(fits: FirstFits) -> FirstFits:
    """With each output's stated noise cut to the most that the scatter about the fits allows."""
    table, measurements = fits.table, fits.table.measurements
    scalable = [_scaled(entry.noise, 1.0) is not None for entry in measurements.noises]
    stated = np.array([*scalable, False])[measurements.group]
    if not stated.any() or (shares := _allowed(fits, stated)).min() == 1:
        return fits
    noises = list(measurements.noises)
    for number, entry in enumerate(noises):
        share = shares[measurements.group == number].min(initial=1)
        noises[number] = replace(entry, noise=_scaled(entry.noise, float(share)) or entry.noise)
    cut = replace(measurements, sd=measurements.sd * shares, noises=tuple(noises))
    table = replace(table, measurements=cut)
    if shares.min() < STALE:
        return with_believable_noise(first_fits(table))
    return replace(fits, table=table)


def _allowed(fits: FirstFits, stated: BoolArray) -> FloatArray:
    """For each reading, the share of its noise that chance could make scatter so little."""
    table = fits.table
    used = stated & ~(table.measurements.ranged | fits.resting)
    sds = np.sqrt(replace(WorkingNoise.of(table, False), lenient=False).at(fits.truth).known)
    spare, misses = fits.left_over(used / sds)
    squares = np.bincount(table.output, misses**2 + spare * (FLOOR * table.spread / sds) ** 2)
    freedom = np.bincount(table.output, spare)
    least = special.chdtri(freedom.clip(1), 1 - CHANCE)
    shares = np.where(freedom < LEAST_SPARE, 1, np.sqrt(squares / least).clip(max=1))
    return np.where(stated, shares[table.output], 1.0)


def _scaled(noise: Noise, share: float) -> Noise | None:
    """The noise with this share of its size, if it has one that is stated."""
    sizes = {name: getattr(noise, name) for name in SIZES.get(type(noise), ())}
    if not sizes or noise.unknowns(""):
        return None
    return replace(noise, **{name: share * size for name, size in sizes.items()})  # type: ignore[type-var]
