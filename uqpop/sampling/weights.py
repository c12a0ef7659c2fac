"""Arithmetic on weighted samples."""

import numpy as np

from uqpop.arrays import FloatArray, IntArray

# Below this a weight is subnormal: it counts for nothing and makes arithmetic very slow.
LEAST_LOG_WEIGHT = -300.0


def normalise(log_weights: FloatArray) -> tuple[FloatArray, float]:
    """Weights that sum to 1, and the log of their former sum; zeros and −∞ if all vanish."""
    peak = float(log_weights.max())
    if peak == -np.inf:
        return np.zeros(len(log_weights)), -np.inf
    shifted = log_weights - peak
    weights = np.exp(np.maximum(shifted, LEAST_LOG_WEIGHT))
    weights *= shifted > LEAST_LOG_WEIGHT
    total = weights.sum()
    weights /= total
    return weights, peak + float(np.log(total))


def effective_size(weights: FloatArray) -> float:
    """Kish's (Σw)² / Σw² for weights of shape (samples,)."""
    total = weights.sum()
    return float(total**2 / (weights @ weights)) if total else 0.0


def expectation(values: FloatArray, weights: FloatArray) -> float:
    """The weighted mean of `values`, which may be undefined where the weight is zero."""
    return float(weights @ np.where(weights > 0, values, 0.0))


def moments(points: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and covariance of `points`, shape (samples, dimension), under normalised weights."""
    mean = weights @ points
    deviations = points - mean
    return mean, (deviations.T * weights) @ deviations


def quantiles(values: FloatArray, weights: FloatArray, levels: FloatArray) -> FloatArray:
    """The smallest of `values`, shape (samples,), with at least each level of weight up to it."""
    held = np.flatnonzero(weights)
    order = held[np.argsort(values[held])]
    cumulative = np.cumsum(weights[order])
    positions = np.searchsorted(cumulative, levels * cumulative[-1])
    return values[order[np.minimum(positions, len(order) - 1)]]


def resample(weights: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """`count` equally weighted rows in random order, by systematic resampling."""
    # A regular comb would beat against the regular pattern of a Sobol sequence.
    return rng.permutation(comb(weights, rng.permutation(np.flatnonzero(weights)), count, rng))


def comb(weights: FloatArray, order: IntArray, count: int, rng: np.random.Generator) -> IntArray:
    """`count` of the rows in `order`, at even steps of their weight. Any run gets its share ±1."""
    cumulative = np.cumsum(weights[order])
    teeth = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return order[np.minimum(np.searchsorted(cumulative, teeth), len(order) - 1)]
