"""A smooth density through a table's rows."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.ratio import FLAT_LIMIT
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture, relative_axes

MOST_COMPONENTS = 8
ROWS_PER_COMPONENT = 15
# Noise below this share of the variance changes a standard deviation by under 1%.
SLIGHT = 0.02
# Outputs are taken in their own units unless the flattened ones fit better by this many nats.
FLAT_MARGIN = 1.0
# A column in which more than this share of the values is tied has been rounded.
TIED = 0.1


class SpillError(UqpopError):
    """No smooth density in the outputs serves this table, though its rows may be within reach."""

    def __init__(self, description: Description) -> None:
        super().__init__(
            f"The model's {quoted(description.probe.labels)} lie in a region too thin or curved "
            "for this table to show the population's shape in it. Use fewer outputs, or more rows."
        )


@dataclass(frozen=True)
class Smooth:
    """A mixture for some rows, with their noise still in it."""

    mixture: Mixture
    flattening: Flattening | None  # its coordinates, if not the outputs themselves
    exact: bool  # whether the noise is slight in every direction of every component


def smooth(rows: FloatArray, noise: FloatArray, flattening: Flattening | None) -> Smooth:
    """The better of a mixture in the outputs and, if the rows are exact, one in the flattening."""
    count, width = rows.shape
    most = min(MOST_COMPONENTS, max(1, count // (ROWS_PER_COMPONENT * width)))
    iterations = int(np.clip(2e5 / count, 20, 200))
    # Rows can scatter less than their noise by chance, and that shows a small true spread.
    floor = noise / (1 + 4 * np.sqrt(2 / count)) if noise.any() else None
    raw = fit_mixture(rows, most, iterations=iterations, floor=floor)
    exact = bool(relative_axes(raw.covariances, noise[None])[1].max() < SLIGHT)
    rows = rows[np.isfinite(rows).all(axis=1)]
    if flattening is None or not exact or len(rows) < max(width + 2, count / 2):
        return Smooth(raw, None, exact)
    _, flat, log_slope = flattening.forward(rows)
    if (np.abs(flat) > FLAT_LIMIT).mean() > 0.001:
        return Smooth(raw, None, exact)
    other = fit_mixture(flat, most, iterations=iterations)
    gain = (other.log_density(flat) + log_slope - raw.log_density(rows)).sum()
    extra = (len(other.weights) - len(raw.weights)) * (width + 1) * (width + 2) / 4
    better = gain > FLAT_MARGIN + extra * np.log(len(rows))
    return Smooth(other, flattening, exact) if better else Smooth(raw, None, exact)


def unrounded(rows: FloatArray, fixed: BoolArray, rng: np.random.Generator) -> FloatArray:
    """Rows spread over their last digit where rounding has tied them, except in `fixed` cells."""
    if len(rows) < ROWS_PER_COMPONENT * 2:
        return rows
    rows = rows.copy()
    for column, loose in zip(rows.T, (np.isfinite(rows) & ~fixed).T, strict=True):
        distinct, counts = np.unique(column[loose], return_counts=True)
        levels = distinct[counts > 1]
        if len(levels) < 2 or len(distinct) > (1 - TIED) * loose.sum():
            continue
        # The last digit's size can change along a column, and a wide gap is not a digit.
        gaps = np.diff(levels)
        gaps = np.minimum(gaps, ndimage.median_filter(gaps, 5, mode="mirror"))
        gaps = np.r_[gaps[0], gaps, gaps[-1]]
        tied = loose & np.isin(column, levels)
        level = np.searchsorted(levels, column[tied])
        column[tied] += rng.uniform(-gaps[level] / 2, gaps[level + 1] / 2)
    return rows


def require_enough(description: Description) -> None:
    """Refuse a table that cannot show the population's spread."""
    rows, labels = description.rows, description.probe.labels
    seen = np.isfinite(rows).astype(float)
    together, least = seen.T @ seen, rows.shape[1] + 2
    if together.min() < least:
        pair = dict.fromkeys(labels[i] for i in np.unravel_index(together.argmin(), together.shape))
        raise UqpopError(
            f"Only {together.min():.0f} rows of the population have {quoted(pair)}; with "
            f"{len(labels)} outputs it takes {least}. Add individuals or leave a column out."
        )
    for label, column, noise in zip(labels, rows.T, np.diag(description.noise), strict=True):
        values = column[np.isfinite(column)]
        if not noise and np.ptp(values) == 0:
            raise UqpopError(
                f'Every row of the population has the same "{label}", {values[0]:g}. State the '
                "noise or the rounding of that column with noise=."
            )
        scatter = len(values) * values.var()
        if noise and np.ptp(values) and special.chdtr(len(values) - 1, scatter / noise) < 1e-6:
            raise UqpopError(
                f'The population\'s "{label}" has a standard deviation of {values.std():.3g}, well '
                f"below the {np.sqrt(noise):.3g} that its stated noise and any surrogate's error "
                "would give. Check the noise and its units, and the surrogate's error."
            )
