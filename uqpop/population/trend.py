"""The part of the model's error that follows an individual's parameters.

A law with a missing term misses a fast individual by more than a slow one. Taken for chance, that
would cost as much accuracy as the error is large.
"""

from dataclasses import dataclass, replace
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.population.flattening import monomials
from uqpop.population.learning import Misses, learn_scatter
from uqpop.population.scatter import Scatter
from uqpop.sampling.newton import STEP, jacobian
from uqpop.storable import storable

DEGREES = (1, 2)
# A degree is tried with this many individuals for each coefficient, and this many more.
INDIVIDUALS_PER_TERM, SPARE = 2, 4
# A degree is kept if chance would give its gain less often than this, and under half of that gain.
# The bar is low, since a trend that is missed makes intervals narrow and a false one costs little.
CHANCE, LEAST_SHARE = 0.05, 0.5
# The trend is level past this many of the population's standard deviations.
REACH = 3.5


@storable
@dataclass(frozen=True)
class Trend:
    """Polynomials of the parameters, orthonormal over the population."""

    uniform: BoolArray  # these are taken as they are, and other parameters as their scores
    centre: FloatArray
    whitener: FloatArray
    degree: int
    basis: FloatArray  # (monomials, terms)

    @classmethod
    def of_scores(cls, scores: FloatArray, uniform: BoolArray, degree: int) -> "Trend":
        """The terms up to this degree, without the constant."""
        points = _points(scores, uniform)
        centre = points.mean(axis=0)
        whitener = _whitener(points - centre)
        raw = monomials(((points - centre) @ whitener).clip(-REACH, REACH), degree)[:, 1:]
        basis = _whitener(raw - raw.mean(axis=0))
        return cls(uniform, centre, whitener, degree, np.vstack([-raw.mean(axis=0) @ basis, basis]))

    def terms(self, scores: FloatArray) -> FloatArray:
        """The terms at these scores, shape (points, terms)."""
        white = (_points(scores, self.uniform) - self.centre) @ self.whitener
        return monomials(white.clip(-REACH, REACH), self.degree) @ self.basis


def _points(scores: FloatArray, uniform: BoolArray) -> FloatArray:
    return np.where(uniform, special.ndtr(scores), scores)


def _whitener(deviations: FloatArray) -> FloatArray:
    """The matrix that takes deviations to unit covariance, in the directions where they vary."""
    _, sizes, axes = np.linalg.svd(deviations / np.sqrt(len(deviations)), full_matrices=False)
    kept = sizes > 1e-6 * sizes[:1]
    return axes[kept].T / sizes[kept]


class Parts(NamedTuple):
    """A scatter, the share of its mean that was kept, and any trend that it lies about."""

    scatter: Scatter
    share: float
    trend: Trend | None
    slopes: FloatArray  # (cells, terms)


def with_trend(plain: Parts, scores: FloatArray, axes: FloatArray) -> Parts:
    """The parts with the trend of the highest degree that stands out from chance, if any does.

    `scores` are the fits under the plain parts, and `axes` the directions that the table sees.
    """
    scatter, cells, best = plain.scatter, plain.scatter.cells, plain
    if not (scatter.loadings.size or (scatter.variance > cells.known).any()):
        return plain
    misses, scores = Misses.at(cells, scores), scores @ axes @ axes.T
    split = misses.split(scatter)
    errors = split.left + (scatter.loadings[cells.index] @ split.amounts[:, :, None])[:, :, 0]
    totals, held = cells.by_individual(errors), np.zeros(errors.shape)
    for degree in DEGREES:
        if INDIVIDUALS_PER_TERM * comb(scores.shape[1] + degree, degree) + SPARE > len(scores):
            break
        trend = Trend.of_scores(scores, cells.records.model.initial.uniform, degree)
        terms = trend.terms(scores)
        if (added := terms.shape[1] - best.slopes.shape[1]) < 1:
            break
        squares = np.einsum("ic,ia,ib->cab", cells.incidence, terms, terms, optimize=True)
        inverse = np.linalg.inv(squares + 0.1 * np.eye(terms.shape[1]))
        slopes = (inverse @ (totals.T @ terms)[:, :, None])[:, :, 0]
        fitted = np.take_along_axis(terms @ slopes.T, cells.index, axis=1)
        # An error in a fit moves the trend too, and that is not the model's error.
        steeper = misses.slopes + slopes[cells.index] @ jacobian(
            trend.terms, scores, terms, step=STEP
        )
        # A polynomial bends towards its outermost individuals, so the scatter about it is taken
        # from what it would miss in each one if that one were left out.
        leverage = cells.incidence * np.array([inverse @ own @ own for own in terms])
        rest = Misses(cells, errors - fitted, steeper)
        unseen = rest.values / (1 - np.take_along_axis(leverage, cells.index, axis=1))
        left = learn_scatter(replace(rest, values=unseen))[0]
        gain = replace(rest, values=errors - held).split(left).misfit - rest.split(left).misfit
        size = added * misses.width(split)
        freedom = len(scores) - 1 - terms.shape[1]
        if size < (1 - LEAST_SHARE) * gain and special.fdtrc(size, freedom, gain / size) < CHANCE:
            loadings = _unfitted(left.loadings, misses, scatter, steeper)
            left = replace(left, mean=left.mean + scatter.mean, loadings=loadings)
            best, held = Parts(left, plain.share, trend, slopes), fitted
    return best


def _unfitted(
    loadings: FloatArray, misses: Misses, scatter: Scatter, slopes: FloatArray
) -> FloatArray:
    """The patterns, moved along these `slopes` until the plain fits take up none of them.

    The table cannot tell such patterns apart. The prior describes the plain fits, so any part that
    they take up would count twice.
    """
    cells, moved = scatter.cells, loadings.copy()
    for pattern in moved.T:
        steps = replace(misses, values=(pattern + scatter.mean)[cells.index]).split(scatter).steps
        pattern -= cells.total((slopes @ steps[:, :, None])[:, :, 0]) / np.maximum(cells.counts, 1)
    return moved
