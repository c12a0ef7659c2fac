"""What each individual's readings say of its parameters, made exact by importance sampling.

A quadratic at the peak misleads where the model bends, or a reading is a range. It is replaced by
the one that gives the exact posterior's mean and covariance, as in expectation propagation.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements
from uqpop.likelihood.batches import batches
from uqpop.likelihood.drawing import Drawing
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.fitting.fit import Fit
from uqpop.sampling.mixture import Mixture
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
# Information is kept above this share of the prior's, so that a move of the mean can be stated.
LEAST_INFORMATION = 0.01
# A fit on the brink of a plateau shows it within this distance, in normal scores.
BRINK = 0.05

# The log density of a population at some individuals' scores, shape (individuals, draws, scores).
Shape = Callable[[IntArray, FloatArray], FloatArray]


def linear_fits(fit: Fit) -> Fits:
    """The quadratics of the linearised model, with each individual's error integrated out."""
    mixed, size = fit.mixed, fit.size
    covariance = mixed.covariance.copy()
    covariance[:size] = 0
    information, slope, _, _ = mixed.through(covariance)
    about = np.hstack([fit.scores, mixed.centres[:, size:]]) - mixed.effects.offset
    return Fits(
        fit.scores,
        (slope - np.vecdot(information, about[:, None]))[:, :size],
        information[:, :size, :size],
    )


def _count(measurements: Measurements) -> int:
    return 2 ** int(np.log2(np.clip(ROOM / len(measurements.row), LEAST_DRAWS, MOST_DRAWS)))


def _samples(
    fit: Fit, measurements: Measurements, priors: Priors, proposal: Mixture, chosen: IntArray
) -> Iterator[tuple[IntArray, WeightedSample]]:
    """Draws of the chosen individuals' exact posteriors, batch by batch."""
    for seed, rows in enumerate(batches(measurements, chosen)):
        likelihood = Likelihood.of(measurements[rows], fit.model_error[rows])
        posteriors, own = Posteriors(priors[rows], likelihood), proposal[rows]
        own = posteriors.whole(own)
        if all(group.kind.elementwise for group in likelihood.others) and not len(
            likelihood.unknowns
        ):
            posteriors = posteriors.near().near(own.means)
        else:
            posteriors, peaks = posteriors.climbed(own.means, fit.step)
            own = peaks.laplace
        # An error common to all would swamp what they say together of a weakly seen parameter.
        yield rows, Drawing(_count(measurements), fit.step, seed, apart=True)(posteriors, own)[0]


class Draws:
    """Draws of each individual's parameters, which serve again while its prior changes little."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.measurements = fit, fit.noise.exact(fit.squares)
        count, draws = len(self.measurements), _count(self.measurements)
        self.scores = np.zeros((count, fit.size, draws)).mT
        self.bare = np.zeros((count, draws))  # the log weights, less the log prior
        self.needed = np.full(count, np.inf)  # the effective size below which they are drawn anew

    def update(self, priors: Priors, proposal: Mixture, chosen: IntArray) -> None:
        """Find the `weights` under these priors, of the chosen `rows` that have enough draws."""
        levels = self.bare[chosen] + priors.mixture[chosen].log_density(self.scores[chosen])
        weights = special.softmax(levels, axis=1)
        stale = chosen[effective_size(weights) < self.needed[chosen]]
        for rows, drawn in _samples(self.fit, self.measurements, priors, proposal, stale):
            self.scores[rows] = scores = drawn.scores[..., : self.fit.size]
            self.bare[rows] = np.log(drawn.weights + 1e-300)
            self.bare[rows] -= priors.mixture[rows].log_density(scores)
            self.needed[rows] = np.maximum(KEPT * drawn.effective_size, LEAST_EFFECTIVE)
            weights[np.searchsorted(chosen, rows)] = drawn.weights
        served = effective_size(weights) > LEAST_EFFECTIVE
        self.rows, self.weights, self.proposal = chosen[served], weights[served], proposal

    def deviations(self, centres: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Everyone's weighted draws along the axes; of the proposal for those who have none."""
        scores, weights = self.scores.copy(), np.full(self.bare.shape, 1 / self.bare.shape[1])
        others = np.setdiff1d(np.arange(len(centres)), self.rows)
        scores[others] = self.proposal[others].draw_each(weights.shape[1])
        weights[self.rows] = self.weights
        return (scores - centres[:, None]) @ self.fit.directions.axes, weights


def corrected(
    draws: Draws, fits: Fits, centres: FloatArray, spread: FloatArray
) -> tuple[Fits, FloatArray]:
    """The quadratics that are exact under normal priors with these centres and `spread`.

    None can give a posterior wider than its prior. The sum of what they so lack comes second.
    """
    fit, axes, measurements = draws.fit, draws.fit.directions.axes, draws.measurements
    fixed = np.eye(fit.size) - axes @ axes.T
    fits = fits.moved(fits.scores + (centres - fits.scores) @ fixed)
    means, covariances = fits.along(axes).given(centres @ axes, spread)
    root = np.linalg.cholesky(spread)
    whitener = np.linalg.inv(root)
    plain = (
        np.bincount(
            measurements.individual, np.isnan(measurements.sd) | measurements.ranged, len(means)
        )
        == 0
    )
    plain &= not fit.table.model.initial.discrete.any()
    narrow = np.linalg.eigvalsh(whitener @ covariances @ whitener.T)[:, -1] < NARROW
    priors = fit.priors(centres, axes @ spread @ axes.T)
    proposal = _normals(fit, centres, means, covariances)
    chosen = np.flatnonzero(~(plain & narrow) & (np.diff(measurements.offsets) > 0))
    information = fits.information.copy()
    gradient = fits.gradient.copy()
    scores = fits.scores.copy()
    draws.update(priors, proposal, chosen)
    rows, weights = draws.rows, draws.weights
    points = whitener @ axes.T @ (draws.scores[rows] - centres[rows, None]).mT
    mean = np.vecdot(points, weights[:, None])
    points -= mean[..., None]
    sizes, turns = np.linalg.eigh((points * weights[:, None]) @ points.mT)
    own = (turns * (1 / sizes.clip(1e-14) - 1).clip(LEAST_INFORMATION)[:, None]) @ turns.mT
    lacking = (sizes - 1 / (1 + LEAST_INFORMATION)).clip(0)
    excess = root @ ((turns * lacking[:, None]) @ turns.mT).sum(axis=0) @ root.T
    # The readings fix a mix of the axes and the shared parameters, and that mix is what moves.
    old, about = fits[rows], centres[rows] + mean @ (axes @ root).T
    inner = np.linalg.pinv(axes.T @ old.information @ axes, 1e-10, hermitian=True)
    mix = axes.T + inner @ axes.T @ old.information @ fixed
    rest, white = np.eye(fit.size) - axes @ mix, whitener @ mix
    moved, scores[rows] = old.moved(about), about
    information[rows] = rest.mT @ old.information @ rest + white.mT @ own @ white
    gradient[rows] = (moved.gradient[:, None] @ rest + mean[:, None] @ white)[:, 0]
    return Fits(scores, gradient, information), excess


def off_plateaus(fit: Fit, fits: Fits, rng: np.random.Generator) -> Fits:
    """The fits, with those where the outputs stop responding replaced by draws from that plateau.

    A capped output says only that the individual is somewhere past the cap. Data-consistent
    inversion spreads it there as the initial distribution does, and a quadratic cannot say that.
    """
    axes, size, sites = fit.directions.axes, fit.size, ReferenceSites(fit)
    # Where others' readings still respond, they show how the population goes on.
    points = fit.scores + np.multiply.outer([[1, 2], [-1, -2]], BRINK * axes.T)[..., None, :]
    outputs = sites(points.reshape(-1, size)).reshape(*points.shape[:-1], -1)
    level = (outputs[:, 0] == outputs[:, 1]).all(axis=-1).any(axis=0).T
    # What the readings never respond to is no plateau, and nor is an integer's step.
    points = fit.scores + np.multiply.outer([1, -1], 3 * axes.T)[..., None, :]
    away = sites(points.reshape(-1, size)).reshape(outputs[:, 0].shape)
    level &= (away != outputs[:, 0]).any(axis=(0, 3)).T
    level &= ~np.abs(axes[fit.table.model.initial.discrete]).any(axis=0)
    if not len(chosen := np.flatnonzero(level.any(axis=1))):
        return fits
    fixed, unit = fit.scores @ (np.eye(size) - axes @ axes.T), np.eye(axes.shape[1])
    means, covariances = fits.along(axes).given(0 * unit[0], unit)
    proposal = means, np.where(level[:, :, None] | level[:, None], unit, covariances)
    return _imputed(fit, fits, (fixed, unit), proposal, chosen, BRINK, rng)


def within_ranges(
    fit: Fit,
    fits: Fits,
    centres: FloatArray,
    spread: FloatArray,
    shape: Shape | None,
    rng: np.random.Generator,
) -> Fits:
    """The fits, with those of individuals who have a range replaced by a draw of their posterior.

    The quadratic that stands for a range has a peak of its own, which a mixture would follow. The
    prior is the `shape`, if there is one, and else the normal with these centres and `spread`.
    """
    measurements, axes = fit.table.measurements, fit.directions.axes
    if not len(chosen := np.unique(measurements.individual[measurements.ranged])):
        return fits
    proposal = fits.along(axes).given(centres @ axes, spread)
    return _imputed(fit, fits, (centres, spread), proposal, chosen, 0.01, rng, shape)


def _normals(fit: Fit, centres: FloatArray, means: FloatArray, covariances: FloatArray) -> Mixture:
    """Normals with these moments along the axes, and at the `centres` across them."""
    axes = fit.directions.axes
    centres = centres + (means - centres @ axes) @ axes.T
    return fit.priors(centres, axes @ covariances @ axes.T).mixture


def _imputed(
    fit: Fit,
    fits: Fits,
    prior: tuple[FloatArray, FloatArray],
    proposal: tuple[FloatArray, FloatArray],
    chosen: IntArray,
    width: float,
    rng: np.random.Generator,
    shape: Shape | None = None,
) -> Fits:
    """The chosen fits as posterior draws, each known to this share of the `prior`'s width."""
    (centres, spread), axes = prior, fit.directions.axes
    scores, gradient, information = (
        part.copy() for part in (fits.scores, fits.gradient, fits.information)
    )
    priors, normals = fit.priors(centres, axes @ spread @ axes.T), _normals(fit, centres, *proposal)
    for rows, drawn in _samples(fit, fit.noise.exact(fit.squares), priors, normals, chosen):
        rows, drawn = rows[served := drawn.effective_size > 1], drawn[served]
        points, weights = drawn.scores[..., : fit.size], drawn.weights
        if shape:
            normal = Mixture(np.ones(1), np.zeros((1, len(spread))), spread[None])
            tilts = shape(rows, points) - normal.log_density((points - centres[rows, None]) @ axes)
            weights = special.softmax(np.log(weights + 1e-300) + tilts, axis=1)
        # The picks are spread evenly over the individuals' quantiles, which removes most chance.
        order, each = np.argsort(points @ axes.sum(axis=1)), np.arange(len(rows))
        levels = (rng.permutation(each) + rng.random()) / max(len(rows), 1)
        below = weights[each[:, None], order].cumsum(axis=1)[:, :-1] < levels[:, None]
        picks = order[each, below.sum(axis=1)]
        scores[rows], gradient[rows] = points[each, picks], 0
        information[rows] = axes @ np.linalg.inv(spread) @ axes.T / width**2
    return Fits(scores, gradient, information)
