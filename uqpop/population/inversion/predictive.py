"""The distribution of the next individual, given a small or noisy table of others."""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, sobol_normal
from uqpop.population.inversion.marginal import stratified_scores
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import relative_axes

NODES = 32
# Nodes are spread this much wider than the scores they stand for, to reach the tails.
NODE_SPREAD = 1.4
# When a spread is known to within this share of itself, one node stands for all.
KNOWN = 0.05


def predictive(fitted: Mixture, count: int, noise: FloatArray, rng: np.random.Generator) -> Mixture:
    """The true outputs of a new individual, from a mixture fitted to `count` noisy rows.

    Each component's mean and spread are integrated out. Along each axis the total variance T has
    the prior 1/T, cut off below the noise variance σ², and a new individual has the variance
    T − σ² plus that of the estimated mean. Without noise this is Student's predictive.
    """
    weights, means, covariances = [], [], []
    for weight, mean, total in zip(fitted.weights, fitted.means, fitted.covariances, strict=True):
        axes, noise_shares = relative_axes(total, noise)
        node_weights, variances = _spreads(weight * count, noise_shares.clip(0), rng)
        weights.append(weight * node_weights)
        means.append(np.tile(mean, (len(node_weights), 1)))
        covariances.append((axes * variances[:, None, :]) @ axes.T)
    return Mixture(np.concatenate(weights), np.concatenate(means), np.concatenate(covariances))


def _spreads(
    count: float, noise_shares: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Weights (nodes,) and variances (nodes, axes), as shares of the fitted total variance."""
    dimension = len(noise_shares)
    # Each axis is a regression on the earlier ones, and loses a degree of freedom to each.
    spent = np.arange(1, dimension + 1)
    freedom = np.maximum(count - spent, 2)
    if dimension == 1:
        scores = NODE_SPREAD * stratified_scores(NODES)[:, None]
        weights = np.exp(-0.5 * (1 - NODE_SPREAD**-2) * scores[:, 0] ** 2)
    else:
        half = sobol_normal(NODES // 2, dimension, rng)
        scores, weights = np.vstack([half, -half]), np.ones(NODES)
    weights /= weights.sum()
    # count / T is chi-squared, and T is at least the noise.
    allowed = special.gammainc(freedom / 2, count / np.maximum(noise_shares, 1e-100) / 2)
    totals = count / (2 * special.gammaincinv(freedom / 2, allowed * special.ndtr(scores)))
    variances = totals * (1 + spent / count) - noise_shares
    mean = weights @ variances
    if (np.sqrt(weights @ (variances - mean) ** 2) < 2 * KNOWN * mean).all():
        return np.ones(1), mean[None]
    return weights, variances
