"""How far the true outputs may lie from those that the model gives."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from uqpop.arrays import FloatArray, IntArray, product, square_root
from uqpop.likelihood.link import linked
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites, gathered
from uqpop.likelihood.trend import Trend
from uqpop.models import Model

# A surrogate's error changes sign several times across each input's range. This is the distance,
# in normal scores of the conditions, over which it is taken to stay alike.
CORRELATION_LENGTH = 0.5
# At one in a thousand, Student's t with 4 degrees of freedom, the usual stand-in for heavy tails,
# lies this many times as far out as a normal of the same variance.
TAIL_WIDENING = 1.85
# An error below this share of the noise widens an interval by less than 0.05%.
NEGLIGIBLE = 0.03
# Past this many sites a surrogate's error is taken site by site, which is right for each alone.
MOST_CORRELATED = 5000
# Its patterns leave out no more than this share of its variance.
UNRESOLVED = 1e-10


def correlation_root(model: Model, columns: IntArray) -> FloatArray:
    """A root of the correlation of a surrogate's error between these columns."""
    root = square_root(model.error_covariance(columns))
    return root / np.linalg.norm(root, axis=1, keepdims=True).clip(1e-300)


def _kernel_root(points: FloatArray) -> FloatArray:
    """A root of exp(−distance² / 2), by pivoted Cholesky, whose cost follows the rank."""
    left, rank = np.ones(points.shape[:-1]), 0
    root = np.empty((points.shape[-2], *left.shape))  # only the first rows are ever touched
    while rank < len(root) and left.max() > UNRESOLVED:
        pivot, earlier = left.argmax(axis=-1)[..., None, None], np.moveaxis(root[:rank], 0, -2)
        gaps = points - np.take_along_axis(points, pivot, -2)
        row = np.exp(-np.vecdot(gaps, gaps) / 2)[..., None, :]
        row -= np.take_along_axis(earlier, pivot, -1).mT @ earlier
        root[rank] = (row / np.sqrt(np.take_along_axis(row, pivot, -1).clip(UNRESOLVED)))[..., 0, :]
        left, rank = left - root[rank] ** 2, rank + 1
    return np.moveaxis(root[:rank], 0, -1)


@dataclass(frozen=True)
class SiteError:
    """A normal error at some sites, with covariance `loadings` loadingsᵀ + diag(`variance`)."""

    mean: FloatArray  # (..., sites)
    slopes: FloatArray  # (..., sites, terms), on the terms of the trend
    loadings: FloatArray  # (..., sites, patterns)
    variance: FloatArray  # (..., sites); repeated readings of one site share this part too
    trend: Trend | None = None
    link: FloatArray | None = None  # (..., sites, 3, 2)

    def __getitem__(self, individuals: Any) -> "SiteError":
        mean, slopes, loadings, variance = (
            part[individuals] for part in (self.mean, self.slopes, self.loadings, self.variance)
        )
        link = None if self.link is None else self.link[individuals]
        return SiteError(mean, slopes, loadings, variance, self.trend, link)

    def subset(self, sites: slice) -> "SiteError":
        """The error at some of the sites."""
        slopes, loadings = self.slopes[..., sites, :], self.loadings[..., sites, :]
        link = None if self.link is None else self.link[..., sites, :, :]
        return SiteError(
            self.mean[..., sites], slopes, loadings, self.variance[..., sites], self.trend, link
        )

    @property
    def sd(self) -> FloatArray:
        """The standard deviation at each site."""
        return np.sqrt(np.vecdot(self.loadings, self.loadings) + self.variance)

    def corrected(self, outputs: FloatArray, scores: FloatArray) -> FloatArray:
        """Outputs of shape (..., samples, sites), plus the error expected at their scores."""
        if self.link is not None:
            outputs = linked(self.link[..., None, :, :, :], outputs)
        if self.trend:
            outputs = outputs + product(self.trend.terms(scores), self.slopes.mT)
        return outputs + self.mean[..., None, :] if self.mean.any() else outputs


class Learned(Protocol):
    """An error that a population's curves showed."""

    @property
    def summary(self) -> str:
        """Its size in one line, or nothing if it has none."""

    def at(
        self, columns: IntArray, settings: FloatArray, covariates: FloatArray, stated: FloatArray
    ) -> SiteError:
        """The error at these sites, beside noise of the `stated` variances, which may be NaN.

        `covariates` holds the means and the variances of the coded ones, shape (..., 2, codes).
        """


@dataclass(frozen=True)
class ModelError:
    """A surrogate's error and any learned one, for one individual or for many."""

    model: Model
    learned: Learned | None = None
    covariates: FloatArray | None = None  # (..., 2, codes)
    around: FloatArray | None = None  # (..., points, parameters): where the individual's scores lie
    widening: Any = 1.0  # of the learned error's standard deviations: one, or (..., 1, 1)
    surrogate: bool = True  # False if the readings' noise already allows for its error

    def __getitem__(self, individuals: Any) -> "ModelError":
        own = {name: getattr(self, name) for name in ("covariates", "around", "widening")}
        return replace(self, **{k: v[individuals] for k, v in own.items() if np.ndim(v) == 3})

    @property
    def notes(self) -> list[str]:
        """A line about the learned error, if there is one."""
        return [self.learned.summary] if self.learned and self.learned.summary else []

    def at(self, sites: Sites, stated: Any = np.nan, resolution: Any = 0.0) -> SiteError:
        """The error at these sites.

        `stated` is the variance of their readings' noise, and `resolution` the least that those
        could show. A surrogate's error that is far below it is left out.
        """
        shape = sites.columns.shape
        none = np.zeros((*shape, 0))
        error = SiteError(np.zeros(shape), none, none, np.zeros(shape))
        if self.learned and len(sites):
            covariates = np.zeros((2, 0)) if self.covariates is None else self.covariates
            error = self.learned.at(sites.columns, sites.settings, covariates, stated)
        loadings = self.widening * error.loadings
        variance = (self.widening**2 * error.variance[..., None])[..., 0]
        if self.surrogate and ((sd := self.surrogate_sd(sites)) > NEGLIGIBLE * resolution).any():
            if len(sites) > MOST_CORRELATED:
                variance = variance + sd**2
            else:
                loadings = np.concatenate([loadings, sd[..., None] * self._pattern(sites)], axis=-1)
        return replace(error, loadings=loadings, variance=variance)

    def surrogate_sd(self, sites: Sites) -> FloatArray:
        """The surrogate's part of the error, where the individual lies."""
        sd = self.model.error_sd(sites.columns.ravel()).reshape(sites.columns.shape)
        if self.around is None or not self.model.has_local_error:
            return sd
        around = np.broadcast_to(self.around, (*sd.shape[:-1], *self.around.shape[-2:]))
        return sd * np.sqrt((self.local_scale(sites, Samples(self.model, around)) ** 2).mean(-2))

    def local_scale(self, sites: Sites, samples: Samples) -> FloatArray:
        """The surrogate's error over its overall one, shape (..., samples, sites)."""
        parts = samples.values[..., None, :], sites.table[..., None, :, :]
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        points = np.concatenate([np.broadcast_to(p, (*shape, p.shape[-1])) for p in parts], axis=-1)
        columns = np.unique(sites.columns)
        scale = self.model.error_scale(points.reshape(-1, points.shape[-1]), columns)
        places = sites.rows * len(columns) + np.searchsorted(columns, sites.columns)
        return gathered(scale.reshape(*shape[:-1], -1), places)

    def _pattern(self, sites: Sites) -> FloatArray:
        """A root of the correlation of the surrogate's error, shape (..., sites, rank)."""
        columns, places = np.unique(sites.columns, return_inverse=True)
        root = correlation_root(self.model, columns)[places.reshape(sites.columns.shape)]
        if sites.table.shape[-2] == 1 or not sites.table.shape[-1]:
            return root
        flat = sites.table.reshape(-1, sites.table.shape[-1])
        scores = self.model.conditions.to_scores(flat).reshape(sites.table.shape)
        along = _kernel_root(scores / CORRELATION_LENGTH)
        along = np.take_along_axis(along, sites.rows[..., None], axis=-2)
        root = (root[..., None] * along[..., None, :]).reshape(*sites.columns.shape, -1)
        return square_root(root @ root.mT) if root.shape[-1] > len(sites) else root
