"""Readings with normal noise and a shared normal error, which is integrated out exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, finite, product
from uqpop.sampling.mixture import LOG_ROOT_2PI


@dataclass(frozen=True)
class NormalReadings:
    """means = truth + loadings @ amounts + widths × noise, with standard normal amounts and noise.

    The fields hold the singular value decomposition of loadings / widths. A site with no reading
    has an infinite width. `truth` has shape (..., samples, sites).
    """

    means: FloatArray  # (..., sites)
    widths: FloatArray
    left: FloatArray  # (..., sites, rank)
    sizes: FloatArray  # (..., rank)
    right: FloatArray  # (..., rank, patterns)

    @classmethod
    def of(cls, means: FloatArray, widths: FloatArray, loadings: FloatArray) -> "NormalReadings":
        """From loadings of shape (..., sites, patterns)."""
        return cls(means, widths, *np.linalg.svd(loadings / widths[..., None], full_matrices=False))

    def __getitem__(self, individuals: Any) -> "NormalReadings":
        parts = self.means, self.widths, self.left, self.sizes, self.right
        return NormalReadings(*(part[individuals] for part in parts))

    @property
    def log_shrinkage(self) -> FloatArray:
        """The log of the factor by which the readings shrink the amounts' volume."""
        return 0.5 * np.log1p(self.sizes**2).sum(axis=-1)

    @property
    def log_peak(self) -> FloatArray:
        """The log density of readings that equal the truth."""
        logs = np.log(self.widths) + LOG_ROOT_2PI
        return -np.where(np.isfinite(logs), logs, 0.0).sum(axis=-1) - self.log_shrinkage

    def scaled(self, truth: FloatArray) -> FloatArray:
        """The misses over their widths."""
        misses = self.means[..., None, :] - truth
        misses *= 1 / self.widths[..., None, :]
        return misses

    def whitened(self, scaled: FloatArray) -> FloatArray:
        """`scaled` misses as independent standard normal ones."""
        return self._shrunk(scaled, self.left.mT)

    def kept(self, squares: Any = 1.0) -> FloatArray:
        """The share of the amounts' variance that stays, shape (..., samples or 1, rank).

        Here and below, each sample may multiply the noise's variances by its own `squares`.
        """
        return squares / (squares + self.sizes[..., None, :] ** 2)

    def amounts(self, scaled: FloatArray, squares: Any = 1.0) -> FloatArray:
        """The amounts' mean given these `scaled` misses, shape (..., samples, patterns)."""
        gains = self.sizes[..., None, :] / squares * self.kept(squares)
        return product(product(finite(scaled), self.left) * gains, self.right)

    def scatter(self, scores: FloatArray, squares: Any = 1.0) -> FloatArray:
        """Normal scores, as deviations of the amounts from that mean."""
        return self._shrunk(scores, self.right, squares)

    def _shrunk(self, values: FloatArray, axes: FloatArray, squares: Any = 1.0) -> FloatArray:
        if not self.sizes.size:
            return values
        return values - product(product(values, axes.mT) * (1 - np.sqrt(self.kept(squares))), axes)
