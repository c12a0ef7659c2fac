"""Scores of a predictive distribution against what happened, and regression as a rival."""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.sampling.weights import quantiles

QUANTILES = 2000


def scores(
    values: FloatArray, weights: FloatArray, truth: float, level: float
) -> dict[str, float | bool]:
    """A weighted sample's mean, central interval and continuous ranked probability score."""
    order = np.argsort(values)
    values, weights = values[order], weights[order] / weights.sum()
    low, high = quantiles(values, weights, np.array([1 - level, 1 + level]) / 2)
    # E|X − X′| / 2, from each value's weight below it less its weight above it.
    spread = weights @ ((values - truth) * (2 * np.cumsum(weights) - weights - 1))
    return {
        "mean": float(weights @ values),
        "low": float(low),
        "high": float(high),
        "crps": float(weights @ np.abs(values - truth) - spread),
        "held": bool(low <= truth <= high),
    }


def regression(features: FloatArray, responses: FloatArray, own: FloatArray) -> FloatArray:
    """Equally weighted quantiles of Student's predictive, for least squares with an intercept.

    `features` has shape (individuals, features), and `own` is those of the one to predict.
    """
    complete = np.isfinite(features).all(axis=1) & np.isfinite(responses)
    features, responses = features[complete], responses[complete]
    if len(responses) < features.shape[1] + 3:
        raise UqpopError(
            f"Regression on {features.shape[1]} readings needs {features.shape[1] + 3} individuals "
            f"that have them all, not {len(responses)}."
        )
    centre, scale = features.mean(axis=0), features.std(axis=0)
    scale = np.where(np.ptp(features, axis=0) > 0, scale, np.inf)
    design, point = (features - centre) / scale, (own - centre) / scale
    inverse = np.linalg.pinv(design, 1e-10)
    slopes = inverse @ (responses - responses.mean())
    freedom = len(responses) - 1 - round(np.trace(inverse @ design))
    variance = ((responses - responses.mean() - design @ slopes) ** 2).sum() / freedom
    variance *= 1 + 1 / len(responses) + ((point @ inverse) ** 2).sum()
    steps = special.stdtrit(freedom, (np.arange(QUANTILES) + 0.5) / QUANTILES)
    return responses.mean() + point @ slopes + np.sqrt(variance) * steps
