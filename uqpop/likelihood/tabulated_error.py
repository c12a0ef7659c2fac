"""A learned error as files of format 1 hold it: a table over columns and a few settings."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.learned_error import summary_of
from uqpop.likelihood.model_error import SiteError
from uqpop.likelihood.trend import Trend
from uqpop.models import Model

# Past the population's conditions, the error's mean fades over this distance in normal scores.
# Its square moves into the variance: the size is still known there, but not the sign.
FADING = 0.5


@dataclass(frozen=True)
class TabulatedError:
    """A normal error, interpolated between anchors. Arrays start with axes (anchors, columns)."""

    model: Model
    count: int  # the individuals that it was learned from
    anchors: FloatArray  # (anchors, conditions), in normal scores
    covered: FloatArray  # the least and greatest scores of the conditions, (2, conditions)
    mean: FloatArray
    loadings: FloatArray  # of the patterns that an individual's sites share
    trend: Trend | None
    slopes: FloatArray  # of the error on the trend's terms
    variance: FloatArray  # independent between sites
    unstated: FloatArray  # more such variance, which may have been the table's measurement noise

    @property
    def summary(self) -> str:
        """The error's size in one line."""
        shapes = np.concatenate([self.mean[..., None], self.loadings, self.slopes], axis=2)
        squares = (shapes**2).sum(axis=2) + self.variance + self.unstated
        return summary_of(self.model, self.count, squares.mean(axis=0))

    def at(
        self, columns: IntArray, settings: FloatArray, covariates: FloatArray, stated: FloatArray
    ) -> SiteError:
        """The error at these sites, beside noise of the `stated` variances."""
        shape, columns = columns.shape, columns.ravel()
        weights, reach = self._nearness(settings.reshape(len(columns), -1))
        mean, loadings, slopes, variance, unstated = (
            np.einsum("sa,as...->s...", weights, part[:, columns])
            for part in (self.mean, self.loadings, self.slopes, self.variance, self.unstated)
        )
        variance += (weights * (self.mean[:, columns].T - mean[:, None]) ** 2).sum(axis=1)
        variance += (unstated - np.nan_to_num(np.broadcast_to(stated, shape).ravel())).clip(0)
        faded = np.sqrt(1 - reach**2) * np.column_stack([mean, slopes])
        loadings = np.hstack([loadings, faded] if faded.any() else [loadings])
        return SiteError(
            (reach[:, 0] * mean).reshape(shape),
            (reach * slopes).reshape(*shape, slopes.shape[1]),
            loadings.reshape(*shape, loadings.shape[1]),
            variance.reshape(shape),
            self.trend,
        )

    def _nearness(self, settings: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each anchor's weight, by inverse distance; and how much of the mean has not faded."""
        scores, widths = self.model.conditions.to_scores(settings), np.ptp(self.covered, axis=0)
        # A condition counts for little if the anchors hardly differ in it.
        axes = (np.ptp(self.anchors, axis=0) / np.where(widths > 0, widths, 1.0)) ** 2
        weights = (((scores[:, None] - self.anchors) ** 2 * axes).sum(axis=2) + 1e-12) ** -2.0
        beyond = ((scores - scores.clip(*self.covered)) ** 2).sum(axis=1, keepdims=True)
        return weights / weights.sum(axis=1, keepdims=True), np.exp(-0.5 * beyond / FADING**2)
