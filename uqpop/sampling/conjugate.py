"""Bayesian linear regression in closed form, in normal scores.

The readings' departures, in units of the noise, are r(z) = `target` − `design` z, with z standard
normal. If the noise level is unknown, the variances of both r and z are multiplied by τ, which is
inverse-gamma with shape and scale `freedom` / 2: the normal-inverse-gamma prior.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, generator, sobol_normal, upper_triangle
from uqpop.sampling.approximation import mirrored
from uqpop.sampling.mixture import LOG_ROOT_2PI

# A gamma's log is nearly straight in its normal score, and so many knots give it to four digits.
KNOTS = 256


class Regression:
    """The posterior of z, for a `design` of shape (readings, dimension)."""

    def __init__(self, design: FloatArray, target: FloatArray, freedom: float = np.inf) -> None:
        self.count, dimension = design.shape
        self.freedom = freedom
        # The normal equations would square the condition number of a wide prior.
        rows = np.block([[design, target[:, None]], [np.eye(dimension), np.zeros((dimension, 1))]])
        upper = upper_triangle(rows)
        self.root = np.linalg.inv(upper[:-1, :-1])  # of the covariance, given τ = 1
        self.mean = self.root @ upper[:-1, -1]
        self.misfit = float(upper[-1, -1] ** 2)  # |r|² + |z|² at the mean

    @property
    def log_evidence(self) -> float:
        """The log density of `target`: normal, or Student's t."""
        count, freedom = self.count, self.freedom
        volume = float(np.log(np.abs(np.diag(self.root))).sum())
        if np.isinf(freedom):
            return volume - self.misfit / 2 - count * LOG_ROOT_2PI
        half = (freedom + count) / 2
        constant = special.gammaln(half) - special.gammaln(freedom / 2)
        constant -= count / 2 * np.log(freedom * np.pi)
        return float(volume + constant - half * np.log1p(self.misfit / freedom))

    @property
    def p_value(self) -> float:
        """The prior's probability of less usual data, when the noise level is unknown."""
        return float(special.fdtrc(self.count, self.freedom, self.misfit / self.count))

    def draw(
        self, count: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Draws of z and of √τ, or a single 1 if that is known, with each one's log likelihood.

        Their mean is exact, and so is their covariance when the noise level is known.
        """
        spare, normal, lengths = _standard(count, len(self.mean), int(rng.integers(2**63)))
        variance = np.ones(1)
        if np.isfinite(self.freedom):
            knots = np.linspace(spare.min(), spare.max(), KNOTS)
            logs = np.log(special.gammaincinv((self.freedom + self.count) / 2, special.ndtr(knots)))
            gamma = np.exp(np.interp(spare, knots, logs))
            variance = np.tile((self.freedom + self.misfit) / (2 * gamma), 2)
        scores = self.root @ normal * np.sqrt(variance) + self.mean[:, None]
        squares = lengths + (self.misfit - np.einsum("ij,ij->j", scores, scores)) / variance
        log_likelihood = -squares / 2 - self.count * (np.log(variance) / 2 + LOG_ROOT_2PI)
        return scores.T, np.sqrt(variance), log_likelihood


@lru_cache(maxsize=4)
def _standard(count: int, size: int, seed: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """A spare score for each mirrored pair; the normals, (size, count); their squared lengths."""
    half = sobol_normal(count // 2, size + 1, generator(seed))
    normal = np.ascontiguousarray(mirrored(half[:, 1:]).T)
    return half[:, 0], normal, (normal**2).sum(axis=0)
