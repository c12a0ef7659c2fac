"""Bayesian ridge regression, for smooth outputs whose many coefficients decay but are not sparse.

Each coefficient is normal, and the log of its variance is linear in a few features of its term:
the degree in each input, whether each input appears, and factorials that let the decay speed up
or slow down. Those few weights and the noise maximise the evidence, and rank the terms to keep.
"""

from functools import partial

import numpy as np
from scipy import linalg, special

from uqpop.arrays import FloatArray, IntArray
from uqpop.surrogate.expansion import Basis
from uqpop.surrogate.indices import graded, widened

MOST_TERMS, TERMS_PER_RUN = 1500, 3
ROUNDS, STEPS = 3, 7
# No step changes the log variance of a term that the runs determine by more than this.
LARGEST_STEP = 4.0
# A step that changes none by more than this ends the round.
SMALLEST_STEP = 0.2
# The precision of the weights' own prior, which keeps those of idle inputs finite.
RESTRAINT = 0.05
# The least noise variance that a Cholesky factor resolves, relative to the signal's and per run.
LEAST_NOISE = 4e-16
# The smallest terms are dropped while together they stay under this share of the error.
NEGLIGIBLE = 0.03


def _features(indices: IntArray) -> FloatArray:
    """What each term's log variance is linear in, shape (terms, 2 × inputs + 3)."""
    factorials = special.gammaln(1.0 + np.column_stack([indices, indices.sum(axis=1)]))
    ones, own = np.ones(len(indices)), factorials[:, :-1].sum(axis=1)
    return np.column_stack([indices, indices > 0, ones, own, factorials[:, -1]])


def _log_variances(weights: FloatArray, indices: IntArray) -> FloatArray:
    return _features(indices) @ weights


def fit_ridge(
    basis: Basis, targets: FloatArray, degrees: tuple[int, ...], order: int
) -> tuple[IntArray, FloatArray]:
    """The terms and the posterior mean of their coefficients, for `targets` of unit variance."""
    inputs, most = len(degrees), min(MOST_TERMS, max(60, TERMS_PER_RUN * len(targets)))
    indices = graded(degrees, order, max(most, inputs + 1))[0]
    usual = np.r_[np.full(inputs, -2.0), np.zeros(inputs + 3)]
    weights, noise = usual, 1e-4
    for round_ in range(ROUNDS):
        if round_:
            indices = widened(indices, partial(_log_variances, weights), degrees, order, most)
        matrix, features = basis(indices), _features(indices)
        for _ in range(STEPS):
            variances = np.exp(np.minimum(features @ weights, 5.0))
            variances[0] = 1.0
            means, determined, dual, inverse = _posterior(matrix, targets, variances, noise)
            # MacKay's fixed point, as a Newton step in the weights.
            surprise = (means**2).sum(axis=1) / np.maximum(variances, 1e-300) - determined
            curvature = (features.T * determined) @ features + RESTRAINT * np.eye(len(weights))
            step = np.linalg.solve(curvature, surprise @ features - RESTRAINT * (weights - usual))
            change = np.abs(features @ step * np.sqrt(determined)).max()
            weights = weights + step / max(1.0, change / LARGEST_STEP)
            noise *= np.clip((dual**2).sum() / inverse.sum(), 0.03, 30)
            noise = float(np.clip(noise, LEAST_NOISE, 1.0))
            if change < SMALLEST_STEP:
                break
    left_out = np.mean(((dual / inverse[:, None]) ** 2).sum(axis=1))
    sizes = np.r_[np.inf, (means[1:] ** 2).sum(axis=1)]
    rising = np.argsort(sizes)
    kept = np.sort(rising[np.cumsum(sizes[rising]) > NEGLIGIBLE**2 * left_out])
    return indices[kept], means[kept]


def _posterior(
    matrix: FloatArray, targets: FloatArray, variances: FloatArray, noise: float
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """The means, how far the runs determine each, K⁻¹ targets and the diagonal of K⁻¹.

    K, the covariance of the runs, is matrixᵀ variances matrix + noise.
    """
    scaled = matrix * np.sqrt(variances)[:, None]
    covariance = scaled.T @ scaled
    covariance[np.diag_indices(len(targets))] += (
        noise + LEAST_NOISE * len(targets) * covariance.diagonal()
    )
    root = linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=1)[0]
    whitened = linalg.blas.dtrmm(1.0, root, scaled.T, lower=1, overwrite_b=1).T
    white = root @ targets
    means = np.sqrt(variances)[:, None] * (whitened @ white)
    determined = np.einsum("tr,tr->t", whitened, whitened)
    return means, determined, root.T @ white, (root**2).sum(axis=0)
