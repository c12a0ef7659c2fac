"""Scores of a predictive distribution against what happened, and regression as a rival."""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError

# A predictive distribution is held as its quantiles at these levels, which weigh the same.
LEVELS = (np.arange(1000) + 0.5) / 1000


def scores(values: FloatArray, truth: tuple[float, float], level: float) -> dict[str, float | bool]:
    """The mean, central interval and continuous ranked probability score of equal-weight values.

    `truth` has the two ends of a reading, which are equal unless it is a range. A range is charged
    only for the probability outside it, and is held by an interval that reaches into it.
    """
    values, (least, most) = np.sort(values), truth
    low, high = np.quantile(values, np.array([1 - level, 1 + level]) / 2, method="hazen")
    # Twice the mean pinball loss, with each value at the middle of its share of the probability.
    levels = (np.arange(len(values)) + 0.5) / len(values)
    losses = levels * (least - values).clip(0) + (1 - levels) * (values - most).clip(0)
    return {
        "mean": float(values.mean()),
        "low": float(low),
        "high": float(high),
        "crps": float(2 * losses.mean()),
        "held": bool(low <= most and least <= high),
    }


def regression(features: FloatArray, responses: FloatArray, own: FloatArray) -> FloatArray:
    """Student's predictive at `LEVELS`, for least squares with an intercept.

    `features` has shape (individuals, features), and `own` is those of the one to predict.
    """
    complete = np.isfinite(features).all(axis=1) & np.isfinite(responses)
    features, responses = features[complete], responses[complete]
    if len(responses) < features.shape[1] + 3:
        raise UqpopError(
            f"Regression on {features.shape[1]} quantities needs {features.shape[1] + 3} "
            f"individuals that have them all, not {len(responses)}."
        )
    centre, scale = features.mean(axis=0), features.std(axis=0)
    scale = np.where(np.ptp(features, axis=0) > 0, scale, np.inf)
    design, point = (features - centre) / scale, (own - centre) / scale
    inverse = np.linalg.pinv(design, 1e-10)
    slopes = inverse @ (responses - responses.mean())
    freedom = len(responses) - 1 - round(np.trace(inverse @ design))
    variance = ((responses - responses.mean() - design @ slopes) ** 2).sum() / freedom
    variance *= 1 + 1 / len(responses) + ((point @ inverse) ** 2).sum()
    steps = special.stdtrit(freedom, LEVELS)
    return responses.mean() + point @ slopes + np.sqrt(variance) * steps
