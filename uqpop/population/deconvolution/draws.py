"""Weighted draws of each individual's exact posterior under a fitted population."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements
from uqpop.likelihood.batches import batches
from uqpop.likelihood.drawing import Drawing
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.fitting.fit import Fit
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import effective_size

# Each individual gets the most draws that keep all to about this many outputs, within these bounds.
ROOM, LEAST_DRAWS, MOST_DRAWS = 2**21, 256, 512
# Moments from fewer effective draws would add more error than they remove.
LEAST_EFFECTIVE = 50
# Draws are weighted anew under a changed prior while they keep this share of their effective size.
KEPT = 0.9


def _count(measurements: Measurements) -> int:
    return 2 ** int(np.log2(np.clip(ROOM / len(measurements.row), LEAST_DRAWS, MOST_DRAWS)))


def drawn_in_batches(
    fit: Fit, measurements: Measurements, priors: Priors, proposal: Mixture, chosen: IntArray
) -> Iterator[tuple[IntArray, Posteriors, WeightedSample]]:
    """The chosen individuals' exact posteriors, and draws of them."""
    for seed, rows in enumerate(batches(measurements, chosen)):
        likelihood = Likelihood.of(measurements[rows], fit.model_error[rows])
        posteriors = Posteriors(priors[rows], likelihood)
        own = posteriors.whole(proposal[rows])
        plain = all(group.kind.elementwise for group in likelihood.others)
        if plain and not (len(likelihood.unknowns) or fit.table.shared.any()):
            posteriors = posteriors.near().near(own.means)
        else:
            posteriors, peaks = posteriors.climbed(own.means, fit.step)
            own = peaks.laplace
        # An error common to all would swamp what they say together of a weakly seen parameter.
        drawing = Drawing(_count(measurements), fit.step, seed, apart=True)
        yield rows, posteriors, drawing(posteriors, own)[0]


class Draws:
    """Draws of each individual's parameters, which serve again while its prior changes little.

    For each who `slides`, it also holds a `local` quadratic; and the log likelihood's `slopes` at
    each draw, along `paths` on which a shared parameter moves and its own make up for that.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.measurements = fit, fit.noise.exact(fit.squares)
        count, draws, shared = len(self.measurements), _count(self.measurements), fit.table.shared
        self.scores = np.zeros((count, fit.size, draws)).mT
        self.bare = np.zeros((count, draws))  # the log weights, less the log prior
        self.needed = np.full(count, np.inf)  # the effective size below which they are drawn anew
        # Slopes miss what crosses the hard edge of a range, or an integer's step.
        self.slides = (
            np.bincount(self.measurements.individual, self.measurements.ranged, count) == 0
        )
        self.slides &= shared.any() and not fit.table.model.initial.discrete[shared].any()
        self.paths = np.zeros((count, shared.sum(), fit.size))
        self.slopes = np.zeros((count, shared.sum(), draws))
        none = np.zeros((count, fit.size))
        self.local = Fits(none, none.copy(), np.zeros((count, fit.size, fit.size)))

    def update(
        self, centres: FloatArray, spread: FloatArray, proposal: Mixture, chosen: IntArray
    ) -> None:
        """Find the `weights` under this population, of the chosen `rows` that have enough draws."""
        axes = self.fit.directions.axes
        priors = self.fit.priors(centres, axes @ spread @ axes.T)
        self.centres, self.spread, self.proposal = centres, spread, proposal
        levels = self.bare[chosen] + priors.mixture[chosen].log_density(self.scores[chosen])
        weights = special.softmax(levels, axis=1)
        stale = chosen[effective_size(weights) < self.needed[chosen]]
        for rows, own, drawn in drawn_in_batches(
            self.fit, self.measurements, priors, proposal, stale
        ):
            self.scores[rows] = scores = drawn.scores[..., : self.fit.size]
            self.bare[rows] = np.log(drawn.weights + 1e-300) - own.priors.mixture.log_density(
                scores
            )
            self.needed[rows] = np.maximum(KEPT * drawn.effective_size, LEAST_EFFECTIVE)
            weights[np.searchsorted(chosen, rows)] = drawn.weights
            if self.slides[rows].any():
                self._slide(rows, own, drawn)
        served = effective_size(weights) > LEAST_EFFECTIVE
        self.chosen, self.rows, self.weights = chosen, chosen[served], weights[served]

    def _slide(self, rows: IntArray, own: Posteriors, drawn: WeightedSample) -> None:
        """The mean slope is the same along any path, but scatters least along the posterior's."""
        fit, size, everyone = self.fit, self.fit.size, np.arange(len(rows))
        axes, shared = fit.directions.axes, fit.directions.shared
        own = replace(own, priors=Priors(Mixture.standard(size)))
        points = drawn.scores[..., : size + len(own.likelihood.unknowns)]
        middles = np.vecdot(points.mT, drawn.weights[:, None])
        middles, _, slopes, curvatures = own.surface(fit.step).at(middles, everyone)
        information = curvatures[:, :size, :size] - np.eye(size)
        self.local.put(rows, Fits(middles[:, :size], (slopes + middles)[:, :size], information))
        precision = axes.T @ information @ axes + np.linalg.inv(self.spread)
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

    def deviations(self) -> tuple[FloatArray, FloatArray]:
        """Everyone's weighted draws less their centres, along the axes.

        Those who have none get draws of their proposal.
        """
        scores, weights = self.scores.copy(), np.full(self.bare.shape, 1 / self.bare.shape[1])
        others = np.setdiff1d(np.arange(len(scores)), self.rows)
        scores[others] = self.proposal[others].draw_each(weights.shape[1])
        weights[self.rows] = self.weights
        return (scores - self.centres[:, None]) @ self.fit.directions.axes, weights

    def log_evidences(self, population: Mixture, effects: FloatArray) -> FloatArray:
        """Each individual's, up to a constant, if its scores less its `effects` follow this law.

        It is 0 for one whose draws have failed.
        """
        gaps, weights = self.deviations()
        normal = Mixture(np.ones(1), np.zeros((1, gaps.shape[2])), self.spread[None])
        scores = gaps + ((self.centres - effects) @ self.fit.directions.axes)[:, None]
        levels = population.log_density(scores) - normal.log_density(gaps)
        levels[np.setdiff1d(self.chosen, self.rows)] = 0
        return special.logsumexp(levels, axis=1, b=weights)
