"""Individuals who lie where the outputs stop responding.

A capped output says only that the individual is somewhere past the cap. Data-consistent inversion
spreads it there as the initial distribution does, which no likelihood can say.
"""

from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.population.deconvolution.draws import Drawn, drawn_in_batches, normals
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.fitting.fit import Fit

# A fit on the brink of a plateau shows it within this distance, in normal scores.
BRINK = 0.05


@dataclass(frozen=True)
class Plateaus:
    """The individuals at `rows`, each placed at one draw from its plateau."""

    rows: IntArray
    fits: Fits

    def put_in(self, fits: Fits) -> Fits:
        """Everyone's quadratics, with these in place."""
        (fits := fits.copy()).put(self.rows, self.fits)
        return fits

    def among(self, drawn: Drawn) -> Drawn:
        """Everyone's posteriors, with these in place."""
        kept = ~np.isin(drawn.rows, self.rows)
        return replace(
            drawn,
            fits=self.put_in(drawn.fits),
            rows=drawn.rows[kept],
            scores=drawn.scores[kept],
            weights=drawn.weights[kept],
        )


def on_plateaus(fit: Fit, fits: Fits, rng: np.random.Generator) -> Plateaus:
    """Those who are on one, given everyone's quadratics."""
    axes, size, level = fit.directions.axes, fit.size, _level(fit)
    fixed, unit = fit.scores @ (np.eye(size) - axes @ axes.T), np.eye(axes.shape[1])
    picks: FloatArray = np.full(fixed.shape, np.nan)
    if len(chosen := np.flatnonzero(level.any(axis=1))):
        means, covariances = fits.along(axes).given(0 * unit[0], unit)
        covariances = np.where(level[:, :, None] | level[:, None], unit, covariances)
        priors, proposal = fit.priors(fixed, axes @ axes.T), normals(fit, fixed, means, covariances)
        measurements = fit.noise.exact(fit.squares)
        for rows, _, own in drawn_in_batches(fit, measurements, priors, proposal, chosen):
            rows, own = rows[served := own.effective_size > 1], own[served]
            # Picks are spread evenly over the individuals' quantiles, which removes most chance.
            points, each = own.scores[..., :size], np.arange(len(rows))
            order = np.argsort(points @ axes.sum(axis=1))
            levels = (rng.permutation(each) + rng.random()) / max(len(rows), 1)
            below = own.weights[each[:, None], order].cumsum(axis=1)[:, :-1] < levels[:, None]
            picks[rows] = points[each, order[each, below.sum(axis=1)]]
    rows = np.flatnonzero(~np.isnan(picks[:, 0]))
    return Plateaus(rows, Fits(picks[rows], np.zeros(size), axes @ axes.T / BRINK**2))


def _level(fit: Fit) -> BoolArray:
    """Along which axes each individual's fit is on a plateau, shape (individuals, axes)."""
    axes, size, sites = fit.directions.axes, fit.size, ReferenceSites(fit)
    # Where others' readings still respond, they show how the population goes on.
    points = fit.scores + np.multiply.outer([[1, 2], [-1, -2]], BRINK * axes.T)[..., None, :]
    outputs = sites(points.reshape(-1, size)).reshape(*points.shape[:-1], -1)
    level = (outputs[:, 0] == outputs[:, 1]).all(axis=-1).any(axis=0).T
    # What the readings never respond to is no plateau, and nor is an integer's step.
    points = fit.scores + np.multiply.outer([1, -1], 3 * axes.T)[..., None, :]
    away = sites(points.reshape(-1, size)).reshape(outputs[:, 0].shape)
    level &= (away != outputs[:, 0]).any(axis=(0, 3)).T
    return level & ~np.abs(axes[fit.table.model.initial.discrete]).any(axis=0)
