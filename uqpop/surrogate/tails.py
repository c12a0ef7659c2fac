"""Whether a sample's tails are too heavy for a mean or a variance."""

import numpy as np

from uqpop.arrays import FloatArray


def tail_shape(values: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Hill's estimate of ξ in P(|value − median| > x) ∝ x^(−1/ξ), and its standard error.

    A variance exists only for ξ < 1/2, and a mean only for ξ < 1. Both arrays have shape
    (samples,). The tail is the farthest min(n/5, 3√n) of them, as in Vehtari and others (2024).
    """
    centre = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    distances = np.abs(values - centre)
    count = int(min(len(values) / 5, 3 * np.sqrt(len(values))))
    *tail, edge = np.argsort(-distances)[: count + 1]
    if count < 2 or not distances[edge] > 0 or not weights[tail].any():
        return 0.0, np.inf
    shares = weights[tail] / weights[tail].sum()
    shape = float(shares @ np.log(distances[tail] / distances[edge]))
    return shape, shape * float(np.linalg.norm(shares))


def lacks_variance(values: FloatArray, weights: FloatArray, sureness: float = 2.0) -> bool:
    """Whether ξ passes 1/2 by this many standard errors."""
    shape, error = tail_shape(values, weights)
    return shape - sureness * error > 0.5
