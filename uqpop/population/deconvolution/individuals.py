"""What each individual's readings say of its parameters, made exact by importance sampling.

A quadratic at the peak misleads where the model bends, or a reading is a range. It is replaced by
the one that gives the exact posterior's mean and covariance, as in expectation propagation.
"""

from collections.abc import Iterator

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.population.deconvolution.draws import (
    LEAST_EFFECTIVE,
    Drawn,
    Draws,
    drawn_in_batches,
    normals,
)
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.deconvolution.scatter import scatter_by_category, widths
from uqpop.population.fitting.fit import Fit
from uqpop.sampling.target import WeightedSample

# Information is kept above this share of the prior's, so that a move of the mean can be stated.
LEAST_INFORMATION = 0.01
# The same for a shared parameter, in its scores.
FAINT = 1e-5
# Quasi-random draws give a smooth slope's mean as well as so many times more random ones would.
SMOOTH_GAIN = 10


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


def drawn_under(
    fit: Fit, spreads: FloatArray, chosen: IntArray
) -> Iterator[tuple[IntArray, WeightedSample]]:
    """The chosen individuals' posteriors under the fitted means, with these covariances."""
    axes, centres = fit.directions.axes, fit.mixed.centres[:, : fit.size]
    moments = linear_fits(fit).held_at(centres, axes).along(axes).given(centres @ axes, spreads)
    priors, proposal = fit.priors(centres, axes @ spreads @ axes.T), normals(fit, centres, *moments)
    measurements = fit.noise.exact(fit.squares)
    chosen = chosen[np.diff(measurements.offsets)[chosen] > 0]
    for rows, _, drawn in drawn_in_batches(fit, measurements, priors, proposal, chosen):
        yield rows, drawn


def log_evidences(fit: Fit) -> FloatArray:
    """Each individual's exact one under the fitted population; NaN where its draws fail."""
    mixed, found = fit.mixed, np.full(len(fit.table), np.nan)
    centres, spread = mixed.centres[:, : fit.size], mixed.variances.spread(mixed.theta)
    scatter = scatter_by_category(fit, linear_fits(fit), centres, spread)
    sds = widths(scatter, fit.table.codes, fit.size) @ fit.directions.axes**2
    spreads = sds[:, :, None] * spread * sds[:, None]
    whole = np.bincount(fit.table.measurements.individual, fit.noise.gross) == 0
    for rows, drawn in drawn_under(fit, spreads, np.flatnonzero(whole)):
        found[rows] = np.where(drawn.effective_size > LEAST_EFFECTIVE, drawn.log_evidence, np.nan)
    return found


def corrected(draws: Draws, drawn: Drawn) -> tuple[Fits, FloatArray]:
    """The quadratics that give the posteriors that were `drawn`.

    None can give a posterior wider than its prior. The sum of what they so lack comes second.
    """
    fit, axes, rows, weights = draws.fit, draws.fit.directions.axes, drawn.rows, drawn.weights
    fixed, root = np.eye(fit.size) - axes @ axes.T, np.linalg.cholesky(drawn.spread)
    centres, whitener = drawn.centres, np.linalg.inv(root)
    points = whitener @ axes.T @ (drawn.scores - centres[rows, None]).mT
    mean = np.vecdot(points, weights[:, None])
    points -= mean[..., None]
    sizes, turns = np.linalg.eigh((points * weights[:, None]) @ points.mT)
    own = (turns * (1 / sizes.clip(1e-14) - 1).clip(LEAST_INFORMATION)[:, None]) @ turns.mT
    lacking = (sizes - 1 / (1 + LEAST_INFORMATION)).clip(0)
    excess = root @ ((turns * lacking[:, None]) @ turns.mT).sum(axis=0) @ root.T
    # The readings fix a mix of the axes and the shared parameters, and that mix is what moves.
    old = (draws.local if draws.slides else drawn.fits)[rows]
    about = centres[rows] + mean @ (axes @ root).T
    inner = np.linalg.inv(
        axes.T @ old.information @ axes + LEAST_INFORMATION * whitener.T @ whitener
    )
    mix = axes.T + inner @ axes.T @ old.information @ fixed
    rest, white = np.eye(fit.size) - axes @ mix, whitener @ mix
    information = rest.mT @ old.information @ rest + white.mT @ own @ white
    gradient = (old.moved(about).gradient[:, None] @ rest + mean[:, None] @ white)[:, 0]
    fits, new = drawn.fits.copy(), Fits(about, gradient, information)
    fits.put(rows, _with_exact_slopes(draws, drawn, new) if draws.slides else new)
    return fits, excess


def _with_exact_slopes(draws: Draws, drawn: Drawn, fits: Fits) -> Fits:
    """The quadratics, with the mean slope of the draws along each shared parameter.

    Where that scatters by more than one individual shows, as on a thin bent ridge, theirs stays.
    """
    rows, weights, directions = drawn.rows, drawn.weights[:, None], draws.fit.directions
    paths, slopes, shared = draws.paths[rows], draws.slopes[rows], directions.shared
    pulls = paths @ directions.axes @ np.linalg.inv(drawn.spread) @ directions.axes.T
    whole = slopes - pulls @ drawn.scores.mT
    whole -= np.vecdot(whole, weights)[..., None]
    doubts = np.vecdot(whole**2, weights**2) / SMOOTH_GAIN
    shown = np.vecdot(paths @ fits.information + pulls, paths)
    shown = shown.sum(axis=0) / max(len(rows), 1) + FAINT
    gaps = np.vecdot(slopes, weights) - np.vecdot(paths, fits.gradient[:, None])
    gradient = fits.gradient + gaps * shown / (shown + doubts) @ shared.T
    return Fits(fits.scores, gradient, fits.information + FAINT * shared @ shared.T)
