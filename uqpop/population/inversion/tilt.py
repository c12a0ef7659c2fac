"""The gentlest factor that gives weighted samples the means and covariances of a reference."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, monomials
from uqpop.population.inversion.marginal import Marginal
from uqpop.sampling.weights import moments, normalise

# The factor is level past this normal score of the reference, so that no tail can explode.
REACH = 4.0
# Keeps the coefficients finite where the samples cannot match the reference.
PENALTY = 1e-4
NEWTON_STEPS = 12


@dataclass(frozen=True)
class Tilt:
    """A factor whose log is quadratic in the reference's normal scores."""

    marginals: tuple[Marginal, ...]
    coefficients: FloatArray

    def log_density(self, points: FloatArray) -> FloatArray:
        """The log factor at `points` of shape (points, columns)."""
        return _products(self.marginals, points) @ self.coefficients


def _products(marginals: tuple[Marginal, ...], points: FloatArray) -> FloatArray:
    scores = np.array([m.to_scores(x) for m, x in zip(marginals, points.T, strict=True)])
    return monomials(scores.T.clip(-REACH, REACH), 2)[:, 1:]


def fit_tilt(points: FloatArray, weights: FloatArray, reference: FloatArray) -> Tilt:
    """The maximum-entropy tilt, by Newton's method on its convex dual."""
    marginals = tuple(map(Marginal.of_samples, reference.T))
    held = weights > 1e-12 / len(weights)
    gaps = _products(marginals, points[held]) - _products(marginals, reference).mean(axis=0)
    log_weights = np.log(weights[held])

    def tilted(coefficients: FloatArray) -> tuple[FloatArray, float]:
        shares, log_total = normalise(log_weights + gaps @ coefficients)
        return shares, log_total + PENALTY / 2 * float(coefficients @ coefficients)

    coefficients = np.zeros(gaps.shape[1])
    shares, cost = tilted(coefficients)
    for _ in range(NEWTON_STEPS):
        slope, curvature = moments(gaps, shares)
        slope += PENALTY * coefficients
        step = np.linalg.solve(curvature + PENALTY * np.eye(len(slope)), slope)
        if step @ slope < 1e-6:
            break
        while (trial := tilted(coefficients - step))[1] > cost and np.abs(step).max() > 1e-9:
            step /= 2
        coefficients, (shares, cost) = coefficients - step, trial
    return Tilt(marginals, coefficients)
