"""Weighted draws of each individual's exact posterior under a fitted population."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.measurements import Measurements
from uqpop.likelihood.batches import batches
from uqpop.likelihood.drawing import Drawing
from uqpop.likelihood.integers import are_few, over_integers
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.fitting.fit import Fit
from uqpop.population.fitting.integers import neighbours
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import effective_size

# Each individual gets the most draws that keep all to about this many outputs, within these bounds.
ROOM, LEAST_DRAWS, MOST_DRAWS = 2**21, 256, 512
# Moments from fewer effective draws would add more error than they remove.
LEAST_EFFECTIVE = 50
# Draws are weighted anew under a changed prior while they keep this share of their effective size.
KEPT = 0.9
# A model is as good as linear over a posterior with under this share of the population's variance.
NARROW = 0.01
# Slopes would miss what crosses a range's edge, if that were sharper than this share of the sd.
SOFT_EDGE = 0.05


def _count(measurements: Measurements) -> int:
    return 2 ** int(np.log2(np.clip(ROOM / len(measurements.row), LEAST_DRAWS, MOST_DRAWS)))


def normals(fit: Fit, centres: FloatArray, means: FloatArray, covariances: FloatArray) -> Mixture:
    """Normals with these moments along the axes, and at the `centres` across them.

    Each also spreads over its integers' steps.
    """
    axes, unit = fit.directions.axes, np.eye(fit.size)
    centres = centres + (means - centres @ axes) @ axes.T
    _, above, below = neighbours(fit.table.model.initial, centres, 0)
    steps = axes.T @ ((above - below)[..., None] ** 2 / 24 * unit) @ axes
    return fit.priors(centres, axes @ (covariances + steps) @ axes.T).mixture


def drawn_in_batches(
    fit: Fit, measurements: Measurements, priors: Priors, proposal: Mixture, chosen: IntArray
) -> Iterator[tuple[IntArray, Posteriors, WeightedSample]]:
    """The chosen individuals' exact posteriors, and draws of them."""
    initial = fit.table.model.initial
    for seed, rows in enumerate(batches(measurements, chosen)):
        likelihood = Likelihood.of(measurements[rows], fit.model_error[rows])
        posteriors = Posteriors(priors[rows], likelihood)
        own = posteriors.whole(proposal[rows])
        plain = all(group.kind.elementwise for group in likelihood.others)
        if initial.steps and are_few(initial):
            posteriors, peaks = over_integers(posteriors)
            own = peaks.laplace
        elif plain and not (len(likelihood.unknowns) or fit.table.shared.any()):
            posteriors = posteriors.near().near(own.means)
        else:
            posteriors, peaks = posteriors.climbed(own.means, fit.step)
            own = peaks.laplace
        # An error common to all would swamp what they say together of a weakly seen parameter.
        drawing = Drawing(
            _count(measurements), fit.step, seed, 0.5 ** len(initial.steps), apart=True
        )
        yield rows, posteriors, drawing(posteriors, own)[0]


@dataclass(frozen=True)
class Drawn:
    """Everyone's posterior under normal priors with these `centres`, and this `spread`."""

    centres: FloatArray
    spread: FloatArray
    fits: Fits  # the quadratics that stand for those who have no draws
    rows: IntArray  # those who have
    scores: FloatArray  # (rows, draws, parameters)
    weights: FloatArray  # (rows, draws)
    proposal: Mixture  # a normal for everyone

    def deviations(self, axes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Everyone's draws less their centres, along the axes; and their weights."""
        scores = self.proposal.draw_each(count := self.weights.shape[1])
        weights = np.full(scores.shape[:2], 1 / count)
        scores[self.rows], weights[self.rows] = self.scores, self.weights
        return (scores - self.centres[:, None]) @ axes, weights


class Draws:
    """A store of each individual's draws, which serve again while its prior changes little.

    If a shared parameter `slides`, it also holds each one's `local` quadratic; and the log
    likelihood's `slopes` at each draw, along `paths` on which its own parameters make up for that.
    """

    def __init__(self, fit: Fit, fits: Fits) -> None:
        soft = SOFT_EDGE * fit.spreads * fit.table.shared.any()
        self.fit, self.measurements = fit, fit.noise.exact(fit.squares, soft)
        count, draws, shared = len(self.measurements), _count(self.measurements), fit.table.shared
        self._scores = np.zeros((count, fit.size, draws)).mT
        self._bare = np.zeros((count, draws))  # the log weights, less the log prior
        self._needed = np.full(count, np.inf)  # the effective size below which they are drawn anew
        # Slopes miss what crosses an integer's step.
        self.slides = shared.any() and not fit.table.model.initial.discrete[shared].any()
        self.paths = np.zeros((count, shared.sum(), fit.size))
        self.slopes = np.zeros((count, shared.sum(), draws))
        self.local = fits.copy()

    def _having(self, readings: BoolArray) -> BoolArray:
        return np.bincount(self.measurements.individual, readings, len(self.measurements)) > 0

    def under(self, fits: Fits, centres: FloatArray, spread: FloatArray) -> Drawn:
        """The posteriors under this population, with draws wherever the `fits` may mislead."""
        fit, axes, measurements = self.fit, self.fit.directions.axes, self.measurements
        fits = fits.held_at(centres, axes)
        means, covariances = fits.along(axes).given(centres @ axes, spread)
        whitener = np.linalg.inv(np.linalg.cholesky(spread))
        needs = np.linalg.eigvalsh(whitener @ covariances @ whitener.T)[:, -1] >= NARROW
        needs |= self._having(np.isnan(measurements.sd) | measurements.ranged) | self.slides
        needs |= fit.table.model.initial.discrete.any()
        chosen = np.flatnonzero(needs & (np.diff(measurements.offsets) > 0))
        priors = fit.priors(centres, axes @ spread @ axes.T)
        proposal = normals(fit, centres, means, covariances)
        levels = self._bare[chosen] + priors.mixture[chosen].log_density(self._scores[chosen])
        weights = special.softmax(levels, axis=1)
        stale = chosen[effective_size(weights) < self._needed[chosen]]
        for rows, own, drawn in drawn_in_batches(fit, measurements, priors, proposal, stale):
            self._scores[rows] = scores = drawn.scores[..., : fit.size]
            log_prior = own.priors.mixture.log_density(scores)
            self._bare[rows] = np.log(drawn.weights + 1e-300) - log_prior
            self._needed[rows] = np.maximum(KEPT * drawn.effective_size, LEAST_EFFECTIVE)
            weights[np.searchsorted(chosen, rows)] = drawn.weights
            if self.slides:
                self._slide(rows, own, drawn, spread)
        rows = chosen[served := effective_size(weights) > LEAST_EFFECTIVE]
        return Drawn(centres, spread, fits, rows, self._scores[rows], weights[served], proposal)

    def _slide(
        self, rows: IntArray, own: Posteriors, drawn: WeightedSample, spread: FloatArray
    ) -> None:
        """The mean slope is the same along any path, but scatters least along the posterior's."""
        fit, size, everyone = self.fit, self.fit.size, np.arange(len(rows))
        axes, shared = fit.directions.axes, fit.directions.shared
        own = replace(own, priors=Priors(Mixture.standard(size)))
        points = drawn.scores[..., : size + len(own.likelihood.unknowns)]
        middles = np.vecdot(points.mT, drawn.weights[:, None])
        middles, _, slopes, curvatures = own.surface(fit.step).at(middles, everyone)
        information = curvatures[:, :size, :size] - np.eye(size)
        # A range's curvature at one point says nothing of its edge, so the linear fit's stays.
        local = Fits(middles[:, :size], (slopes + middles)[:, :size], information)
        smooth = ~self._having(self.measurements.ranged)[rows]
        self.local.put(rows[smooth], local[smooth])
        information = self.local.information[rows]
        precision = axes.T @ information @ axes + np.linalg.inv(spread)
        self.paths[rows] = (
            shared - axes @ np.linalg.solve(precision, axes.T @ information @ shared)
        ).mT

        def levels(move: FloatArray) -> FloatArray:
            moved = points + np.pad(move, ((0, 0), (0, points.shape[2] - size)))[:, None]
            spare = np.zeros((points.shape[1], own.likelihood.loadings.shape[-1]))
            return own.weigh(moved, spare, everyone)[2] - log_standard_normal(moved)

        for place, step in enumerate(fit.step * self.paths[rows].swapaxes(0, 1)):
            with np.errstate(invalid="ignore"):
                rises = (levels(step) - levels(-step)) / (2 * fit.step)
            self.slopes[rows, place] = np.where(np.isfinite(rises), rises, 0.0)
