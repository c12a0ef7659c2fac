"""Categories whose individuals scatter more or less than others, as a careless supplier's do."""

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.fitting.fit import Fit

# The chance of a false finding, over all parameters and covariates.
CHANCE = 0.01
# A category with fewer individuals is not tested. Each one's variance is drawn to the whole
# population's as by so many more.
LEAST, PULL = 5, 2
STEPS = 30


def scatter_by_category(
    fit: Fit, fits: Fits, centres: FloatArray, spread: FloatArray
) -> FloatArray | None:
    """What each code adds to the factor on each score's variance, (codes, parameters); or None.

    A parameter follows the one covariate that Brown and Forsythe's test finds clearest, if any.
    """
    coding, axes, codes = fit.table.coding, fit.directions.axes, fit.table.codes
    owns = [coding.owners == i for i, own in enumerate(coding.covariates) if len(own.levels) > 1]
    if not owns:
        return None
    fits, centres = fits.held_at(centres, axes).along(axes), centres @ axes
    means, covariances = fits.given(centres, spread)
    # With one spread for all, these have one variance, however well each individual was read.
    shown = np.diag(spread) - covariances.diagonal(0, 1, 2)
    standard, marks = (means - centres) / np.sqrt(shown.clip(1e-300)), {}
    for axis in np.flatnonzero(np.isclose(np.abs(axes).max(axis=0), 1)).tolist():
        chances = [_chance(standard[:, axis], codes[:, own] > 0) for own in owns]
        if min(chances) * len(owns) * len(spread) < CHANCE:
            marks[axis] = owns[np.argmin(chances)]
    if not marks:
        return None
    scatter, factors = np.zeros((coding.width, len(spread))), np.ones(means.shape)
    for _ in range(STEPS):
        squares = ((means - centres) ** 2 + covariances.diagonal(0, 1, 2)) / np.diag(spread)
        for axis, own in marks.items():
            among = codes[:, own] > 0
            levels = (squares[:, axis] @ among + PULL) / (among.sum(axis=0) + PULL)
            scatter[own, axis] = levels / np.average(levels, weights=among.sum(axis=0))
            factors[:, axis] = np.where(among.any(axis=1), among @ levels, 1)
        sds = np.sqrt(factors)
        means, covariances = fits.given(centres, sds[:, :, None] * spread * sds[:, None])
    return scatter @ axes.T**2


def widths(scatter: FloatArray | None, codes: FloatArray, size: int) -> FloatArray:
    """The factor on each score's standard deviation, shape (individuals, `size`)."""
    return np.ones((len(codes), size)) if scatter is None else np.sqrt(1 + codes @ scatter)


def _chance(values: FloatArray, among: np.ndarray) -> float:
    groups = [values[own] for own in among.T if own.sum() >= LEAST]
    return float(stats.levene(*groups).pvalue) if len(groups) > 1 else 1.0
