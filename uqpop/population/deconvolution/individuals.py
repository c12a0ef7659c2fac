"""What each individual's readings say of its parameters, made exact by importance sampling.

A quadratic at the peak misleads where the model bends, or a reading is a range. It is replaced by
the one that gives the exact posterior's mean and covariance, as in expectation propagation.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.population.deconvolution.draws import Draws, drawn_in_batches
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.fitting.fit import Fit
from uqpop.sampling.mixture import Mixture

# A model is as good as linear over a posterior with under this share of the population's variance.
NARROW = 0.01
# Information is kept above this share of the prior's, so that a move of the mean can be stated.
LEAST_INFORMATION = 0.01
# The same for a shared parameter, in its scores.
FAINT = 1e-5
# Quasi-random draws give a mean as well as so many times more random ones would.
QUASI_RANDOM_GAIN = 10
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
    unusual = np.isnan(measurements.sd) | measurements.ranged
    plain = np.bincount(measurements.individual, unusual, len(means)) == 0
    plain &= ~draws.slides & ~fit.table.model.initial.discrete.any()
    narrow = np.linalg.eigvalsh(whitener @ covariances @ whitener.T)[:, -1] < NARROW
    chosen = np.flatnonzero(~(plain & narrow) & (np.diff(measurements.offsets) > 0))
    draws.update(centres, spread, _normals(fit, centres, means, covariances), chosen)
    rows, weights = draws.rows, draws.weights
    points = whitener @ axes.T @ (draws.scores[rows] - centres[rows, None]).mT
    mean = np.vecdot(points, weights[:, None])
    points -= mean[..., None]
    sizes, turns = np.linalg.eigh((points * weights[:, None]) @ points.mT)
    own = (turns * (1 / sizes.clip(1e-14) - 1).clip(LEAST_INFORMATION)[:, None]) @ turns.mT
    lacking = (sizes - 1 / (1 + LEAST_INFORMATION)).clip(0)
    excess = root @ ((turns * lacking[:, None]) @ turns.mT).sum(axis=0) @ root.T
    # The readings fix a mix of the axes and the shared parameters, and that mix is what moves.
    fits, sliding = fits.copy(), rows[draws.slides[rows]]
    fits.put(sliding, draws.local[sliding])
    old = fits[rows]
    about = centres[rows] + mean @ (axes @ root).T
    inner = np.linalg.inv(
        axes.T @ old.information @ axes + LEAST_INFORMATION * whitener.T @ whitener
    )
    mix = axes.T + inner @ axes.T @ old.information @ fixed
    rest, white = np.eye(fit.size) - axes @ mix, whitener @ mix
    information = rest.mT @ old.information @ rest + white.mT @ own @ white
    gradient = (old.moved(about).gradient[:, None] @ rest + mean[:, None] @ white)[:, 0]
    fits.put(rows, Fits(about, gradient, information))
    fits.put(sliding, _with_exact_slopes(draws, sliding, fits[sliding]))
    return fits, excess


def cover(draws: Draws, fits: Fits, spread: FloatArray) -> None:
    """Draw the same individuals under another `spread`, of at most twice the initial variance."""
    fit, (sizes, turns) = draws.fit, np.linalg.eigh(spread)
    axes, centres, spread = fit.directions.axes, draws.centres, turns * sizes.clip(max=2) @ turns.T
    fits = fits.moved(fits.scores + (centres - fits.scores) @ (np.eye(fit.size) - axes @ axes.T))
    proposal = _normals(fit, centres, *fits.along(axes).given(centres @ axes, spread))
    draws.update(centres, spread, proposal, draws.chosen)


def _with_exact_slopes(draws: Draws, rows: IntArray, fits: Fits) -> Fits:
    """The quadratics, with the mean slope of the draws along each shared parameter.

    Where that scatters by more than one individual shows, as on a thin bent ridge, theirs stays.
    """
    weights, directions = draws.weights[np.isin(draws.rows, rows), None], draws.fit.directions
    paths, slopes, shared = draws.paths[rows], draws.slopes[rows], directions.shared
    pulls = paths @ directions.axes @ np.linalg.inv(draws.spread) @ directions.axes.T
    whole = slopes - pulls @ draws.scores[rows].mT
    whole -= np.vecdot(whole, weights)[..., None]
    doubts = np.vecdot(whole**2, weights**2) / QUASI_RANDOM_GAIN
    shown = np.vecdot(paths @ fits.information + pulls, paths)
    shown = shown.sum(axis=0) / max(len(rows), 1) + FAINT
    gaps = np.vecdot(slopes, weights) - np.vecdot(paths, fits.gradient[:, None])
    gradient = fits.gradient + gaps * shown / (shown + doubts) @ shared.T
    return Fits(fits.scores, gradient, fits.information + FAINT * shared @ shared.T)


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
    fits, measurements = fits.copy(), fit.noise.exact(fit.squares)
    priors, normals = fit.priors(centres, axes @ spread @ axes.T), _normals(fit, centres, *proposal)
    for rows, _, drawn in drawn_in_batches(fit, measurements, priors, normals, chosen):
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
        information = axes @ np.linalg.inv(spread) @ axes.T / width**2
        fits.put(rows, Fits(points[each, picks], np.zeros(fit.size), information))
    return fits
