"""The fixed effects of a model error: its mean, and how that moves between individuals."""

from collections.abc import Hashable
from math import comb

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, generator, sobol_normal, square_root
from uqpop.likelihood.trend import Trend
from uqpop.population.error_basis import ErrorBasis, varying_conditions
from uqpop.population.fit import Fit, steady_conditions
from uqpop.population.shrinkage import Term

# Covariates and parameters move the error in its smoothest shapes only.
SHAPES = 5
# The trend gets terms of the second degree with this many individuals for each coefficient.
INDIVIDUALS_PER_TERM, TREND_DRAWS = 4, 512


def error_terms(fit: Fit, error: ErrorBasis, trend: Trend | None) -> dict[Hashable, Term]:
    """The error's fixed effects, in shapes that no change of the parameters can mimic."""
    table, size, mixed = fit.table, fit.size, fit.mixed
    covariance = mixed.covariance.copy()
    covariance[:size] = 0
    seen = np.hstack([fit.directions.axes, fit.directions.shared])
    mimicked = seen.T @ mixed.through(covariance)[0][:, :size, size:].sum(axis=0)

    def shapes(kernel: FloatArray, most: int | None) -> FloatArray:
        root = square_root(kernel)
        overlap = mimicked @ root
        root = root @ linalg.null_space(
            overlap / np.linalg.norm(overlap, axis=1, keepdims=True).clip(1e-300), 1e-6
        )
        left, sizes, _ = np.linalg.svd(root, full_matrices=False)
        return np.vstack([np.zeros((size, len(sizes[:most]))), (left * sizes)[:, :most]])

    ones, kernels = np.ones((len(table), 1)), error.kernels
    smooth = shapes(
        kernels[1] + kernels[3] + 0.1 * (kernels[0] + kernels[2]),
        SHAPES * len(np.unique(table.output)),
    )
    terms: dict[Hashable, Term] = {
        "error mean": Term(shapes(kernels.sum(axis=0), None), ones, 2.0, "mean", 0.05)
    }
    for place in range(len(table.coding.names)):
        terms["error", place] = Term(
            smooth, table.codes[:, table.coding.owners == place], 0.5, "error"
        )
    for place in np.flatnonzero(
        ~varying_conditions(table) & (np.ptp(table.settings, axis=0) > 0)
    ).tolist():
        own = steady_conditions(table)[:, [place]]
        terms["drift", place] = Term(smooth, (own - own.mean()) / own.std(), 0.5, "error")
    if trend:
        # These estimates owe nothing to the trend, whose fit would otherwise feed on itself.
        values, linear = trend.terms(mixed.latent[:, :size]), trend.whitener.shape[1]
        terms["trend", 1] = Term(smooth, values[:, :linear], 0.5, "trend")
        terms["trend", 2] = Term(smooth, values[:, linear:], 0.25, "trend")
    return terms


def trend_of(fit: Fit) -> Trend | None:
    """Polynomials of the fits, if those are of a kind that the error can follow."""
    directions, table = fit.directions, fit.table
    if directions.pinned is not None or not (rank := directions.axes.shape[1]):
        return None
    degree = 1 + (INDIVIDUALS_PER_TERM * comb(rank + 2, 2) <= len(table))
    # The fits are drawn towards their mean, so the terms are scaled to the population itself.
    centres, root = (
        fit.mixed.centres[:, : fit.size],
        square_root(fit.mixed.covariance[: fit.size, : fit.size]),
    )
    normals = sobol_normal(max(len(table), TREND_DRAWS), root.shape[1], generator(0))
    scores = np.resize(centres, (len(normals), fit.size)) + normals @ root.T
    return Trend.of_scores(scores @ directions.axes @ directions.axes.T, degree)
