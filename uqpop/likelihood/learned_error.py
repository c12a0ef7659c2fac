"""The model's error as a population showed it, at any output and any conditions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import quoted
from uqpop.likelihood.model_error import SiteError
from uqpop.likelihood.noise.process import matern
from uqpop.likelihood.trend import Trend
from uqpop.models import Model

# A line that is fitted to a parabola misses it, half a range past its end, by about this many
# times what the slopes of its error would give, over these last shares of the range.
RUNAWAY, STRETCHES = 2.0, np.linspace(0, 0.5, 5)


@dataclass(frozen=True)
class Interpolation:
    """Smooth functions that are each 1 at one anchor and 0 at the others, and fade beyond them.

    A coordinate is measured by its rank among the table's readings, from 0 to 1, so the anchors
    are dense where those are. `marks` holds its values at even steps of that rank.
    """

    marks: tuple[FloatArray, ...]  # one for each coordinate; a single mark means it is not used
    anchors: FloatArray  # (anchors, coordinates), as ranks
    length: float

    def ranked(self, points: FloatArray) -> FloatArray:
        """Points of shape (points, coordinates) as ranks, which go on straight past both ends."""
        ranks = np.zeros(points.shape)
        for rank, values, marks in zip(ranks.T, points.T, self.marks, strict=True):
            if (steps := len(marks) - 1) > 0:
                rank += np.interp(values, marks, np.linspace(0, 1, len(marks)))
                rank += (values - values.clip(marks[0], marks[-1])) / np.diff(marks).max() / steps
        return ranks

    @cached_property
    def _inverse(self) -> FloatArray:
        return np.linalg.inv(self._near(self.anchors))

    def _near(self, ranks: FloatArray) -> FloatArray:
        return matern(cdist(ranks, self.anchors) / self.length)

    def __call__(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The functions, shape (points, anchors); and the share of a variance that they miss."""
        if len(self.anchors) == 1:
            return np.ones((len(points), 1)), np.zeros(len(points))
        ranks = self.ranked(points)
        kept = matern(np.linalg.norm(ranks - ranks.clip(0, 1), axis=1) / self.length)
        return kept[:, None] * self._near(ranks) @ self._inverse, 1 - kept**2

    def runaway(self, points: FloatArray, values: FloatArray) -> FloatArray:
        """How far a wrong law may be off at each point, if it errs by `values` at the anchors.

        That grows past the table, by the root mean square slope of the error on the way out.
        """
        ends = (ranks := self.ranked(points)).clip(0, 1)
        found = np.linalg.norm(ranks - ends, axis=1)
        if len(out := np.flatnonzero(found)):
            way = ((ranks - ends)[out] / found[out, None])[:, None]
            back = (ends[out, None] - STRETCHES[:, None] * way).reshape(-1, ranks.shape[1])
            near = self._near(back) @ self._inverse
            errors = np.vecdot(near.reshape(len(out), len(STRETCHES), -1), values[out, None])
            slopes = (errors[:, 1:] - errors[:, :1]) / STRETCHES[1:]
            found[out] *= RUNAWAY * np.sqrt((slopes**2).mean(axis=1))
        return found


@dataclass(frozen=True)
class Basis:
    """The functions in which an error is expanded: shapes over columns, times `along`."""

    shapes: FloatArray  # (columns, some), in the outputs' units
    along: Interpolation  # over the conditions that vary within an individual

    def __len__(self) -> int:
        return self.shapes.shape[1] * len(self.along.anchors)

    def __call__(self, columns: IntArray, settings: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The functions, shape (..., sites, functions), and how far each site lies beyond them."""
        along, beyond = self.along(settings.reshape(columns.size, -1))
        values = self.shapes[columns.ravel(), :, None] * along[:, None, :]
        return values.reshape(*columns.shape, len(self)), beyond.reshape(columns.shape)

    def by_column(self, coefficients: FloatArray) -> FloatArray:
        """The function with these coefficients, shape (columns, anchors)."""
        return self.shapes @ coefficients.reshape(self.shapes.shape[1], len(self.along.anchors))


@dataclass(frozen=True)
class LearnedError:
    """A normal error. Its coefficients have a row for each function of the `basis`."""

    model: Model
    count: int  # the individuals that it was learned from
    basis: Basis
    mean: FloatArray
    effects: FloatArray  # of the coded covariates
    drifts: FloatArray  # with each condition that is steady within an individual
    steady: FloatArray  # (3, conditions): their mean over the table, and their least and most
    trend: Trend | None
    slopes: FloatArray  # on the trend's terms
    loadings: FloatArray  # of the patterns that an individual's sites share
    common: int  # the first so many are the doubt about the mean, which all individuals share
    size: FloatArray  # by column, the root mean square of all these over the table
    beyond: FloatArray  # by column, the variance that the basis cannot reach, over that squared
    variance: FloatArray  # by column, independent between sites
    unstated: FloatArray  # by column, the table's scatter if no noise was stated for it
    link: FloatArray | None  # by column

    @property
    def summary(self) -> str:
        """The error's size in one line."""
        return summary_of(self.model, self.count, self.size**2 + self.variance)

    @cached_property
    def _means(self) -> FloatArray:
        return self.basis.by_column(self.mean)

    @property
    def patterns_in_common(self) -> int:
        """How many of the first patterns that `at` gives are the same in all individuals."""
        return self.common + bool(len(self.basis))

    def at(
        self, columns: IntArray, settings: FloatArray, covariates: FloatArray, stated: FloatArray
    ) -> SiteError:
        """The error at these sites. Scatter that a better gauge cannot explain is part of it."""
        functions, beyond = self.basis(columns, settings)
        mean, loadings = functions @ self.mean, list[FloatArray]()
        if len(self.basis):
            means = self._means[columns.ravel()]
            runaway = self.basis.along.runaway(settings.reshape(columns.size, -1), means)
            loadings.append(runaway.reshape(*columns.shape, 1))
        loadings.append(functions @ self.loadings)
        if self.drifts.any():
            centre, least, most = self.steady
            mean += np.vecdot(functions @ self.drifts, settings.clip(least, most) - centre)
        if self.effects.size:
            effects = functions @ self.effects
            mean += np.vecdot(effects, covariates[..., :1, :])
            unknown = covariates[..., 1, :].reshape(-1, effects.shape[-1]).any(axis=0)
            loadings.append((effects * np.sqrt(covariates[..., 1:, :]))[..., unknown])
        # Past the table the error's size is still known, but not its sign.
        if (beyond := np.maximum(beyond, self.beyond[columns]) * self.size[columns] ** 2).any():
            loadings.append(np.sqrt(beyond)[..., None])
        # A level of noise that is inferred takes up all the scatter.
        variance = self.variance[columns] * ~np.isposinf(stated) + np.fmax(
            self.unstated[columns] - stated, 0
        )
        slopes = functions @ self.slopes
        link = None if self.link is None else self.link[columns]
        return SiteError(
            mean, slopes, np.concatenate(loadings, axis=-1), variance, self.trend, link
        )


def summary_of(model: Model, count: int, squares: FloatArray) -> str:
    """A line on an error with this mean square in each column; nothing if all are zero."""
    spans = model.layout.spans.items()
    sizes = [(name, np.sqrt(squares[span].mean())) for name, span in spans if squares[span].any()]
    parts = ", ".join(f"{size:.2g} in {quoted([name])}" for name, size in sizes[:3])
    return parts and f"Model error learned from {count:,} individuals (RMS): {parts}."
