"""The part of the model's error that follows an individual's parameters.

A law with a missing term misses a fast individual by more than a slow one. Taken for chance, that
would cost as much accuracy as the error is large.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, monomials

# The trend is level past this many of the population's standard deviations.
REACH = 3.5


@dataclass(frozen=True)
class Trend:
    """Polynomials of the parameters, orthonormal over the population, in rising degree."""

    uniform: BoolArray  # taken as they are, not as scores; only files of format 1 have any
    centre: FloatArray
    whitener: FloatArray
    degree: int
    basis: FloatArray  # (monomials, terms)

    @classmethod
    def of_scores(cls, points: FloatArray, degree: int) -> "Trend":
        """The terms up to this degree, without the constant."""
        centre, uniform = points.mean(axis=0), np.zeros(points.shape[1], bool)
        whitener = _whitener(points - centre)
        raw = monomials(((points - centre) @ whitener).clip(-REACH, REACH), degree)
        basis, linear = np.eye(raw.shape[1]), 1 + whitener.shape[1]
        basis[:linear, linear:] = -np.linalg.lstsq(raw[:, :linear], raw[:, linear:])[0]
        higher = basis[:, linear:] @ _whitener(raw @ basis[:, linear:])
        return cls(uniform, centre, whitener, degree, np.hstack([basis[:, 1:linear], higher]))

    def terms(self, scores: FloatArray) -> FloatArray:
        """The terms at these scores, shape (..., terms)."""
        white = (np.where(self.uniform, special.ndtr(scores), scores) - self.centre) @ self.whitener
        return monomials(white.clip(-REACH, REACH), self.degree) @ self.basis


def _whitener(deviations: FloatArray) -> FloatArray:
    """The matrix that takes deviations to unit covariance, in the directions where they vary."""
    _, sizes, axes = np.linalg.svd(deviations / np.sqrt(len(deviations)), full_matrices=False)
    kept = sizes > 1e-4 * sizes[:1]
    return axes[kept].T / sizes[kept]
