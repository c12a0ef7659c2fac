"""A population described by a few of its fitted outputs, in place of its parameters.

Parameters that trade off against each other, such as a growth curve's limit and its midpoint, lie
along a bent ridge. A normal in the scores cuts across the bend, and gives curves that no individual
has. In the outputs the same population is often close to normal, and so is each likelihood.
"""

import numpy as np
from scipy.spatial import KDTree

from uqpop.arrays import FloatArray, IntArray, sobol_normal
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.deconvolution.likelihoods import Likelihoods
from uqpop.population.deconvolution.mixtures import (
    best_mixture,
    deconvolved,
    mixture_starts,
    next_individual,
)
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.fitting.fit import Fit
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.newton import jacobian, least_squares
from uqpop.sampling.target import Map

# The outputs are used if they make the whole table likelier than the scores do by this many nats.
MARGIN = 2.0
# They are tried only if a usual individual adds this share of the prior's precision on every axis.
LEAST_SEEN = 0.05
# A component's outputs may have this many times the variance of the whole population's.
WIDEST = 1.25
DRAWS, TRIAL_DRAWS, MOST_COMPONENTS = 4096, 128, 16
# A draw is solved back to within this share of the population's spread. One that the model cannot
# reach stops near the end of the range, as the fit of such an individual would.
SLACK = 0.03
# Finite differences cannot invert slopes whose sizes differ by more than this factor.
WORST_CONDITION = 1e5


def in_outputs(fit: Fit, fits: Fits, rng: np.random.Generator) -> Mixture | None:
    """One more individual's scores along the axes, if outputs describe the `fits` better."""
    sites, axes, model = ReferenceSites(fit), fit.directions.axes, fit.table.model
    if model.has_history or model.initial.discrete.any() or fit.table.shared.any():
        return None
    # The linear fits know only the size of a noise that is not stated reading by reading.
    if fit.directions.pinned is not None or not fit.table.has_plain_noise:
        return None
    if len(pivots := sites.pivots(axes.shape[1])) < axes.shape[1]:
        return None
    spread = fit.mixed.variances.spread(fit.mixed.theta)
    if np.median(np.linalg.eigvals(fits.information @ spread).real.min(axis=1)) < LEAST_SEEN:
        return None
    probe = sites.probe.subset(pivots)
    outputs = probe(fits.scores @ axes.T)
    slopes = jacobian(probe, fits.scores @ axes.T, outputs, axes.T)
    # These coordinates are linear in the outputs, and about as large as the scores.
    centre, scale = outputs.mean(axis=0), np.linalg.pinv(slopes.mean(axis=0), 0)
    # Outputs that stall, fold or wind round among the individuals cannot tell them apart.
    if not (np.isfinite(scale).all() and np.linalg.eigvals(scale @ slopes).real.min() > 0):
        return None
    if np.linalg.cond(scale @ slopes).max() > WORST_CONDITION:
        return None
    back = np.linalg.inv(scale @ slopes)
    places, gradient = (outputs - centre) @ scale.T, (fits.gradient[:, None] @ back)[:, 0]
    own = Likelihoods(Fits(places, gradient, back.mT @ fits.information @ back))
    normal, level = deconvolved(own, start := Mixture.standard(len(centre)))
    if len(outputs) * (level - deconvolved(Likelihoods(fits), start)[1]) <= MARGIN:
        return None
    found = best_mixture(own, normal, mixture_starts(own, normal))[0]
    points = next_individual(own, found, rng).draw(DRAWS, rng)
    whitener = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))).T / SLACK

    def residuals(scores: FloatArray, rows: IntArray) -> FloatArray:
        with np.errstate(over="ignore", invalid="ignore"):
            misses = (probe(scores @ axes.T) - centre) @ scale.T - points[rows]
            return np.hstack([misses @ whitener, scores])

    nearest = KDTree(places @ whitener).query(points @ whitener)[1]
    solved = least_squares(residuals, fits.scores[nearest], 0.0)[0]
    mixture = fit_mixture(solved, MOST_COMPONENTS, iterations=30)
    return _within(mixture, lambda scores: SLACK * probe(scores @ axes.T) @ scale.T @ whitener, rng)


def _within(mixture: Mixture, white: Map, rng: np.random.Generator) -> Mixture:
    """With any component drawn in that cuts across a bend, and so has too wide `white` outputs."""
    normals = sobol_normal(TRIAL_DRAWS, mixture.means.shape[1], rng)
    for _ in range(3):
        points = mixture.means[:, None] + normals @ mixture.factors.mT
        with np.errstate(all="ignore"):
            outputs = white(points.reshape(-1, points.shape[2])).reshape(points.shape)
            widths = np.nan_to_num(outputs.var(axis=1).sum(axis=1) / points.shape[2])
        shrunk = mixture.covariances / np.sqrt((widths / WIDEST).clip(1, 100))[:, None, None]
        mixture = Mixture(mixture.weights, mixture.means, shrunk)
    return mixture
