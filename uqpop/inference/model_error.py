"""How far the true outputs may lie from those that the model gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.inference.noise import Noise
from uqpop.inference.noise.independent import Independent
from uqpop.inference.readings import Readings, Sites
from uqpop.models import Model
from uqpop.population.learned_error import LearnedError
from uqpop.population.samples import Samples
from uqpop.population.trend import Trend
from uqpop.storable import storable

# A surrogate's error changes sign several times across each input's range. This is the distance,
# in normal scores of the conditions, over which it is taken to stay alike.
CORRELATION_LENGTH = 0.5
# At one in a thousand, Student's t with 4 degrees of freedom, the usual stand-in for heavy tails,
# lies this many times as far out as a normal of the same variance.
TAIL_WIDENING = 1.85


@dataclass(frozen=True)
class _CorrectedSites(Sites):
    trend: Trend
    slopes: FloatArray  # (sites, terms)

    def at(self, samples: Samples) -> FloatArray:
        return super().at(samples) + self.trend.terms(samples.scores) @ self.slopes.T


@storable
@dataclass(frozen=True)
class ModelError:
    """A normal error in the outputs, which repeated readings of one site share."""

    model: Model
    learned: LearnedError | None = None  # what a population's curves showed

    @property
    def notes(self) -> list[str]:
        """A line about the learned error, if there is one."""
        return [self.learned.summary] if self.learned else []

    @property
    def cautious(self) -> "ModelError":
        """The error to judge by, before an individual is called unlike its population.

        A table shows the size of the model's error, but not its far tail. Were that tail taken as
        normal, an unusual error would be blamed on the individual's parameters.
        """
        if not self.learned:
            return self
        return replace(self, learned=replace(self.learned, widening=TAIL_WIDENING))

    def beside(self, readings: Sequence[Readings]) -> "ModelError":
        """The error that remains once these readings' own noise is allowed for."""
        if not self.learned:
            return self
        columns = np.concatenate([group.sites.columns for group in readings])
        variances = [_variances(group.noise, group.values) for group in readings]
        return self.beside_variances(columns, np.concatenate(variances))

    def beside_noise(self, entries: Mapping[str, tuple[IntArray, Noise]]) -> "ModelError":
        """The same for new readings, whose noise is given as by `noise_by_name`."""
        if not self.learned or not entries:
            return self
        columns = np.concatenate([own for own, _ in entries.values()])
        variances = [_variances(noise, np.zeros(len(own))) for own, noise in entries.values()]
        return self.beside_variances(columns, np.concatenate(variances))

    def beside_variances(self, columns: IntArray, variances: FloatArray) -> "ModelError":
        """The same for noise of these variances in these columns."""
        if not self.learned:
            return self
        return replace(self, learned=self.learned.beside(columns, variances))

    def corrected(self, sites: Sites) -> Sites:
        """These sites, with outputs that include the part of the error that follows the parameters.

        `mean`, `sd` and `covariance` describe the rest, so the model is always read through this.
        """
        if not (self.learned and self.learned.trend):
            return sites
        slopes = self.learned.slopes_at(sites.columns, sites.settings)
        return _CorrectedSites(sites.columns, sites.settings, self.learned.trend, slopes)

    def mean(self, sites: Sites) -> FloatArray:
        """The error's mean, shape (sites,)."""
        if not self.learned:
            return np.zeros(len(sites))
        return self.learned.at(sites.columns, sites.settings)[0]

    def sd(self, sites: Sites) -> FloatArray:
        """The error's standard deviation, shape (sites,)."""
        sd = self.model.error_sd(sites.columns)
        if not self.learned:
            return sd
        _, loadings, variance = self.learned.at(sites.columns, sites.settings)
        return np.sqrt(sd**2 + (loadings**2).sum(axis=1) + variance)

    def covariance(self, sites: Sites) -> FloatArray:
        """The error's covariance, shape (sites, sites)."""
        columns, index = np.unique(sites.columns, return_inverse=True)
        covariance = self.model.error_covariance(columns)[np.ix_(index, index)]
        for scores in self.model.conditions.to_scores(sites.settings).T:
            covariance *= np.exp(
                -0.5 * (np.subtract.outer(scores, scores) / CORRELATION_LENGTH) ** 2
            )
        if self.learned:
            _, loadings, variance = self.learned.at(sites.columns, sites.settings)
            site = Sites.distinct([sites])[1][0]
            covariance += loadings @ loadings.T + np.equal.outer(site, site) * variance
        return covariance


def _variances(noise: Noise, values: FloatArray) -> FloatArray:
    """How much of a table's independent scatter this noise can stand for, in each reading."""
    while isinstance(wrapped := getattr(noise, "noise", None), Noise):
        noise = wrapped
    if not isinstance(noise, Independent):
        return np.zeros(len(values))
    if noise.unknowns(""):  # a level that is inferred takes up all of it
        return np.full(len(values), np.inf)
    return np.broadcast_to(noise.resolution(values, np.zeros((1, 0))), len(values)) ** 2


def square_root(covariance: FloatArray) -> FloatArray:
    """A matrix F of shape (size, rank) with F Fᵀ = `covariance`, which may be singular."""
    scale = np.sqrt(np.diag(covariance).clip(0))
    divisor = np.where(scale > 0, scale, 1.0)
    variances, axes = np.linalg.eigh(covariance / np.outer(divisor, divisor))
    kept = variances > 1e-10
    return scale[:, None] * axes[:, kept] * np.sqrt(variances[kept])
