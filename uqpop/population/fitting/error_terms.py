"""The fixed effects of a model error: its mean, and how that moves between individuals."""

from collections.abc import Hashable

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, square_root
from uqpop.population.fitting.error_basis import ErrorBasis, varying_conditions
from uqpop.population.fitting.fit import PINNED, Fit, steady_conditions
from uqpop.population.fitting.shrinkage import Term

# Covariates and parameters move the error in its smoothest shapes only.
SHAPES = 5
# Estimated parameters hold their readings' own errors, and so seem to explain some of them. A trend
# must gain this many nats for each individual; a weaker one is found when the covariance is freed.
TREND_COST = 0.5


def error_terms(fit: Fit, error: ErrorBasis) -> dict[Hashable, Term]:
    """The error's fixed effects, in shapes that no change of the parameters can mimic.

    Its mean may take the place of a population's mean that is pinned, since that could be wrong.
    """
    table, size, mixed = fit.table, fit.size, fit.mixed
    covariance = mixed.covariance.copy()
    covariance[:size] = 0
    seen = np.hstack([fit.directions.axes, fit.directions.shared])
    mimicked = seen.T @ mixed.through(covariance)[0][:, :size, size:].sum(axis=0)

    def shapes(kernel: FloatArray, mimicked: FloatArray, most: int | None) -> FloatArray:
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
        mimicked,
        SHAPES * len(np.unique(table.output)),
    )
    free = np.ones(len(mimicked), bool)
    free[: len(fit.anchor)] = fit.hold < 1 / PINNED
    terms: dict[Hashable, Term] = {
        "error mean": Term(
            shapes(kernels.sum(axis=0), mimicked[free], None), ones, 2.0, "mean", 0.05
        )
    }
    for place, family in enumerate(table.coding.families):
        codes = table.codes[:, table.coding.owners == place]
        terms["error", place] = Term(smooth, codes, 0.5, f"error by {family}")
    for place in np.flatnonzero(
        ~varying_conditions(table) & (np.ptp(table.settings, axis=0) > 0)
    ).tolist():
        own = steady_conditions(table)[:, [place]]
        terms["drift", place] = Term(
            smooth, (own - own.mean()) / own.std(), 0.5, "error by covariates"
        )
    if fit.trend:
        # These estimates owe nothing to the trend, whose fit would otherwise feed on itself.
        values = fit.trend.terms(mixed.latent[:, :size])
        terms["trend"] = Term(smooth, values, 0.5, "trend", cost=TREND_COST * len(table))
    return terms
