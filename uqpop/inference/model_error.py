"""How far the true outputs may lie from those that the model gives."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.inference.readings import Sites
from uqpop.models import Model
from uqpop.storable import storable

# A surrogate's error changes sign several times across each input's range. This is the distance,
# in normal scores of the conditions, over which it is taken to stay alike.
CORRELATION_LENGTH = 0.5


@storable
@dataclass(frozen=True)
class ModelError:
    """A normal error in the outputs, which repeated readings of one site share."""

    model: Model

    def mean(self, sites: Sites) -> FloatArray:
        """The error's mean, shape (sites,)."""
        return np.zeros(len(sites))

    def sd(self, sites: Sites) -> FloatArray:
        """The error's standard deviation, shape (sites,)."""
        return self.model.error_sd(sites.columns)

    def covariance(self, sites: Sites) -> FloatArray:
        """The error's covariance, shape (sites, sites)."""
        columns, index = np.unique(sites.columns, return_inverse=True)
        covariance = self.model.error_covariance(columns)[np.ix_(index, index)]
        for scores in self.model.conditions.to_scores(sites.settings).T:
            covariance *= np.exp(
                -0.5 * (np.subtract.outer(scores, scores) / CORRELATION_LENGTH) ** 2
            )
        return covariance


def square_root(covariance: FloatArray) -> FloatArray:
    """A matrix F of shape (size, rank) with F Fᵀ = `covariance`, which may be singular."""
    scale = np.sqrt(np.diag(covariance).clip(0))
    divisor = np.where(scale > 0, scale, 1.0)
    variances, axes = np.linalg.eigh(covariance / np.outer(divisor, divisor))
    kept = variances > 1e-10
    return scale[:, None] * axes[:, kept] * np.sqrt(variances[kept])
