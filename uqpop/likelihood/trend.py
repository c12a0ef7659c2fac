"""The part of the model's error that follows an individual's parameters.

A law with a missing term misses a fast individual by more than a slow one. Taken for chance, that
would cost as much accuracy as the error is large.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, monomials, product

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
    def linear(cls, centres: FloatArray, covariance: FloatArray, axes: FloatArray) -> "Trend":
        """The scores along these `axes`, for individuals with this covariance about `centres`."""
        between = np.atleast_2d(np.cov(centres.T, bias=True))
        root = np.linalg.cholesky(axes.T @ (covariance + between) @ axes)
        whitener, uniform = axes @ np.linalg.inv(root).T, np.zeros(len(axes), bool)
        return cls(uniform, centres.mean(axis=0), whitener, 1, np.eye(1 + len(root))[:, 1:])

    def terms(self, scores: FloatArray) -> FloatArray:
        """The terms at these scores, shape (..., terms)."""
        if self.uniform.any():
            scores = np.where(self.uniform, special.ndtr(scores), scores)
        white = product(scores - self.centre, self.whitener).clip(-REACH, REACH)
        return product(monomials(white, self.degree), self.basis)
