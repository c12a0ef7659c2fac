"""Arithmetic on weighted samples."""

from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray

# Below this a weight is subnormal: it counts for nothing and makes arithmetic very slow.
LEAST_LOG_WEIGHT = -300.0
# A running sum is slow, so a quantile is sought among runs of this many weights, and then in one.
RUN = 16
# Arrays of this many numbers stay in the cache.
CACHED = 2**17


def pieces(count: int, width: int) -> list[slice]:
    """Runs of `count` items of this width that stay in the cache."""
    step = max(1, CACHED // max(width, 1))
    return [slice(start, start + step) for start in range(0, count, step)]


def exponentials(log_weights: FloatArray) -> tuple[FloatArray, Any]:
    """Weights with a largest of 1 along the last axis, and its log; zeros and −∞ if all vanish."""
    peak = log_weights.max(axis=-1)
    weights = log_weights - np.where(peak == -np.inf, 0, peak)[..., None]
    held = weights > LEAST_LOG_WEIGHT
    # NumPy clips between two numbers three times as fast as it takes the maximum with one.
    np.exp(weights.clip(LEAST_LOG_WEIGHT, 0, out=weights), out=weights)
    return weights if held.all() else np.multiply(weights, held, out=weights), peak


def normalise(log_weights: FloatArray) -> tuple[FloatArray, float]:
    """Weights that sum to 1, and the log of their former sum; zeros and −∞ if all vanish."""
    weights, peak = exponentials(log_weights)
    total = max(weights.sum(), 1.0)
    weights /= total
    return weights, float(peak + np.log(total))


def effective_size(weights: FloatArray) -> Any:
    """Kish's (Σw)² / Σw² for weights of shape (..., samples); 0 if all vanish."""
    return weights.sum(axis=-1) ** 2 / np.maximum(np.vecdot(weights, weights), 1e-300)


def expectation(values: FloatArray, weights: FloatArray) -> Any:
    """The weighted mean of `values`, which may be undefined where the weight is zero."""
    with np.errstate(invalid="ignore"):
        mean = np.vecdot(weights, values)
    return mean if np.isfinite(mean).all() else np.vecdot(weights, np.where(weights > 0, values, 0))


def moments(points: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean and covariance of `points`, shape (samples, dimension), under normalised weights."""
    mean = weights @ points
    deviations = points - mean
    return mean, (deviations.T * weights) @ deviations


def quantiles(values: FloatArray, weights: FloatArray, levels: FloatArray) -> FloatArray:
    """The smallest of `values`, shape (samples,), with at least each level of weight up to it."""
    held = np.flatnonzero(weights)
    return np.quantile(values[held], levels, weights=weights[held], method="inverted_cdf")


def resample(weights: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """`count` equally weighted rows in random order, by systematic resampling."""
    # A regular comb would beat against the regular pattern of a Sobol sequence.
    return rng.permutation(comb(weights, rng.permutation(np.flatnonzero(weights)), count, rng))


def comb(weights: FloatArray, order: IntArray, count: int, rng: np.random.Generator) -> IntArray:
    """`count` of the rows in `order`, at even steps of their weight. Any run gets its share ±1."""
    cumulative = np.cumsum(weights[order])
    teeth = (np.arange(count) + rng.random()) / count * cumulative[-1]
    return order[np.minimum(np.searchsorted(cumulative, teeth), len(order) - 1)]


def rising_order(values: FloatArray) -> IntArray:
    """What sorts the last axis, but for values that agree to about ten digits.

    Each position takes the place of its value's last bits, since NumPy sorts three times as fast
    as it finds an order.
    """
    least, most = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
    if not np.isfinite([least, most]).all():
        return np.argsort(values)
    keys, mask = values - np.clip(0, least, most), (1 << values.shape[-1].bit_length()) - 1
    bits = keys.view(np.int64)
    bits &= ~mask
    bits |= np.arange(values.shape[-1])
    keys.sort()
    bits &= mask
    return bits


def statistics(
    values: FloatArray, weights: FloatArray, levels: FloatArray, order: IntArray | None = None
) -> FloatArray:
    """The mean, sd and quantiles of `values`, (..., samples, some), as (..., some, 2 + levels).

    Undefined values are left out. NumPy's weighted quantiles would loop over the leading axes.
    `order` sorts each quantity of one sample, shape (some, samples), if that is known.
    """
    if weights.ndim > 1 and len(parts := pieces(len(weights), values[0].size)) > 1:
        return np.concatenate([statistics(values[some], weights[some], levels) for some in parts])
    values, count = np.ascontiguousarray(values.mT, float), weights.shape[-1]
    order, weights = rising_order(values) if order is None else order, weights[..., None, :]
    if (missing := np.isnan(values)).any():
        values, weights = np.where(missing, 0.0, values), weights * ~missing
        weights = weights / weights.sum(axis=-1, keepdims=True).clip(1e-300)
    with np.errstate(invalid="ignore", over="ignore"):
        centre = np.take_along_axis(values, weights.argmax(axis=-1, keepdims=True), axis=-1)
        deviations = values - centre
        if not np.isfinite(shift := np.vecdot(weights, deviations)[..., None]).all():
            deviations = np.where(weights > 0, deviations, 0.0)
            shift = np.vecdot(weights, deviations)[..., None]
        deviations -= shift
        sd = np.sqrt(np.vecdot(weights * deviations, deviations))[..., None]
    starts = np.arange(0, weights.size, count).reshape(*weights.shape[:-1], 1)
    places = np.take_along_axis(order, _reached(weights.take(order + starts), levels), axis=-1)
    return np.concatenate([centre + shift, sd, np.take_along_axis(values, places, -1)], axis=-1)


def _reached(weights: FloatArray, levels: FloatArray) -> IntArray:
    """Where each row's running sum first reaches these shares of its total, (..., levels)."""
    count = weights.shape[-1]
    runs = np.add.reduceat(weights, np.arange(0, count, RUN), axis=-1)
    # Rows follow one another on one rising scale, so that a single search serves them all.
    edges, each = np.r_[0, np.cumsum(runs)], runs.shape[-1]
    first = np.arange(0, runs.size, each).reshape(*runs.shape[:-1], 1)
    wanted = edges[first] + levels * (edges[first + each] - edges[first])
    run = (np.searchsorted(edges, wanted) - 1).clip(first, first + each - 1)
    start, lacking = RUN * (run - first), wanted - edges[run]
    steps = np.add.outer(np.arange(RUN - 1), start + first // each * count)
    within = np.tri(RUN - 1) @ weights.take(steps.reshape(RUN - 1, -1), mode="clip")
    return (start + (within.reshape(steps.shape) < lacking).sum(axis=0)).clip(max=count - 1)
