"""What a table can and cannot show of the parameters. That is a property of the whole table.

One unit at one temperature cannot tell a rate from an activation energy; units at three can.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray
from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.population.fitting.first_fits import FirstFits, slopes_of
from uqpop.population.fitting.integers import neighbours
from uqpop.population.fitting.jumps import KEPT, require_no_jumps
from uqpop.population.inversion.directions import ERROR_MARGIN, RESOLUTION
from uqpop.population.reading.table import Table
from uqpop.sampling.newton import STEP

# The directions are counted at this many individuals' fits, over this many individuals' sites.
PLACES, POOLED = 8, 256


@dataclass(frozen=True)
class Directions:
    """How the scores are split. Each matrix has orthonormal columns, of shape (parameters, some).

    If what the table cannot see is a curved set, the population is fitted on a flat slice across
    it, which passes through `pinned`, and only its outputs are kept.
    """

    axes: FloatArray  # along which individuals are seen to vary
    shared: FloatArray  # that have one value for all
    unseen: FloatArray  # that keep their initial distribution
    pinned: FloatArray | None = None

    def mixing(self, initial: Initial) -> FloatArray:
        """What takes coordinates along the axes to parameters' own scores, where those differ.

        Priors on spreads and effects are put on those, so that the population need not have the
        initial distribution's correlations.
        """
        if len(initial.blocks) == len(initial) or not self.axes.size:
            return np.eye(self.axes.shape[1])
        rows = initial.mixing @ self.axes
        rows = rows[np.sort(linalg.qr(rows.T, pivoting=True)[2][: rows.shape[1]])]
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    @property
    def unpinned(self) -> "Directions":
        """With all that a slice holds fixed left to vary too."""
        if self.pinned is None:
            return self
        axes = np.eye(len(self.axes))[:, ~self.shared.any(axis=1)]
        return Directions(axes, self.shared, self.unseen)

    @property
    def offset(self) -> FloatArray:
        """The part of the scores that is not fitted."""
        return np.zeros(len(self.axes)) if self.pinned is None else self.pinned


def identify(fits: FirstFits) -> Directions:
    """The directions that all the table's readings together respond to, if any do."""
    table, initial = fits.table, fits.table.model.initial
    unit, free = np.eye(len(initial)), ~table.shared
    some = table[table.spaced(POOLED)]
    places = fits.scores[np.linspace(0, len(table) - 1, PLACES + 2).astype(np.intp)[1:-1]].clip(
        -2, 2
    )
    each = [_seen(some, place, fits.step, free) for place in places]
    rank = max(own.shape[1] for own in each)
    pooled = _seen(some, places[0], fits.step, table.shared) if table.shared.any() else unit[:, :0]
    # A difference that straddles a jump, as a long one does, takes it for a slope.
    rises = np.abs(fits.linear[1] / table.spread[table.rows[0], None]).max(axis=1) * 2 * fits.step
    hidden = np.median([(np.hstack([own, pooled]) ** 2).sum(axis=1) for own in each], axis=0) < 0.99
    if (doubtful := hidden | (np.quantile(rises, 0.75, axis=0) > KEPT) | (fits.step > STEP)).any():
        require_no_jumps(table, fits.scores, doubtful)
    if not (rank or pooled.size):
        raise UqpopError(
            "The population's outputs do not depend on the parameters, so they tell nothing about "
            "them. Use other outputs."
        )
    span = _span(each, len(initial))
    if span.shape[1] < free.sum():
        # Every fit lies where the initial density is highest along the unseen directions, so only
        # a step away from the fits shows whether those directions bend.
        aside = (free * np.cos(np.arange(len(initial)))) @ (unit - span @ span.T)
        span = _span(
            each + [_seen(some, place + aside, fits.step, free) for place in places], len(initial)
        )
    # An integer that another parameter can offset makes separate sets, and no flat one.
    shares = (span[initial.discrete] ** 2).sum(axis=1)
    if span.shape[1] == rank and np.allclose(shares, shares.round(), atol=1e-3):
        unseen = linalg.null_space(np.hstack([span, unit[:, table.shared]]).T, 1e-6)
        return Directions(span, unit[:, table.shared], unseen)
    centre = fits.scores[np.abs(fits.scores - np.median(fits.scores, axis=0)).sum(axis=1).argmin()]
    centre = neighbours(initial, centre[None], 0)[0, 0]
    axes = _seen(some, centre, fits.step, free & ~initial.discrete)
    if axes.shape[1] < rank:
        axes = _seen(some, centre, fits.step, free)
    return Directions(
        axes, unit[:, table.shared], unit[:, :0], free * centre - axes @ (axes.T @ centre)
    )


def spare_between(fits: FirstFits) -> FloatArray:
    """By output, how many readings' worth of its noise no spread of the parameters can mimic.

    Two readings of a line leave nothing to spare within an individual. Yet if the times differ
    between individuals, no covariance Σ gives each one's noise as J Σ Jᵀ, where J holds its slopes.
    """
    table = fits.table[fits.table.spaced(POOLED)]
    (index, own), place = table.rows, np.median(fits.scores, axis=0).clip(-2, 2)
    exact = (own & ~table.measurements.ranged[index]) / table.spread[index]
    slopes = slopes_of(table, np.tile(place, (len(table), 1)), fits.step)[1][..., ~table.shared]
    slopes *= exact[..., None]
    slopes /= np.linalg.norm(slopes, axis=(0, 1)).clip(1e-300)
    squares, outputs = slopes.mT @ slopes, np.arange(len(table.model.layout.shapes))
    gram = np.einsum("iac,ibd->abcd", squares, squares).reshape(2 * [squares[0].size])
    mine = (exact > 0) & (table.output[index] == outputs[:, None, None])
    overlaps = np.einsum("oir,ira,irb->oab", mine, slopes, slopes).reshape(len(outputs), -1)
    mimicked = np.vecdot(overlaps @ np.linalg.pinv(gram, RESOLUTION**2, hermitian=True), overlaps)
    return (mine.sum(axis=(1, 2)) - mimicked) * len(fits.table) / len(table)


def _seen(table: Table, place: FloatArray, step: float, chosen: np.ndarray) -> FloatArray:
    """The directions among the `chosen` parameters that would show, if all had these scores."""
    index, own = table.rows
    slopes = slopes_of(table, np.tile(place, (len(table), 1)), step)[1]
    slopes = (slopes / table.spread[index][..., None])[own] * chosen / np.sqrt(own.sum())
    _, sizes, axes = np.linalg.svd(slopes, full_matrices=False)
    # A surrogate's error does not average out along a curve, and can mimic a direction.
    error = np.sqrt(np.mean((table.error_sd / table.spread) ** 2))
    floor = max(RESOLUTION * sizes[0], min(ERROR_MARGIN * error, sizes[0] / 2))
    return axes[sizes > floor].T


def _span(each: list[FloatArray], size: int) -> FloatArray:
    """Columns that span all these, and are the parameters' own axes wherever they can be."""
    if not (whole := np.hstack(each)).size:
        return np.zeros((size, 0))
    span = linalg.orth(whole, 10 * RESOLUTION)
    projector = (span @ span.T).round(6)
    chosen = np.sort(linalg.qr(projector, pivoting=True)[2][: span.shape[1]])
    return np.linalg.qr(projector[:, chosen])[0] * np.sign(
        np.linalg.qr(projector[:, chosen])[1].diagonal()
    )
