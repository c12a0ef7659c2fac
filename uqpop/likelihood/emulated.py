"""A polynomial in place of a costly model along a ridge, by which to shape a proposal."""

from dataclasses import dataclass, replace
from math import comb
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, generator, monomials, sobol_normal, upper_triangle
from uqpop.distributions import SCORE_LIMIT
from uqpop.likelihood.condensed import Condensed
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.models import Model

MOST_DEGREE, MOST_TERMS, RUNS_PER_TERM = 5, 130, 1.1
# The runs spread this much wider than the posterior. The first do so in no direction less than this
# share of the widest, since a bent ridge leaves its tangent.
WIDENING, LEAST_SHARE = 1.6, 0.1
# A run is foreseen if it is missed by under one noise width, plus this share of its own misfit.
SLACK, LEAST_FORESEEN = 0.2, 0.95


def _places(samples: Samples) -> FloatArray:
    """The scores, but the shares of bounded parameters' ranges: no polynomial levels off."""
    initial = samples.model.initial
    bounded = np.isfinite(spans := initial.high - initial.low)
    return np.where(bounded, samples.values / np.where(bounded, spans, 1), samples.scores)


@dataclass(frozen=True)
class Emulated:
    """A likelihood whose outputs are `coefficients` times the monomials of whitened places.

    Arrays have an axis over individuals in front.
    """

    likelihood: Likelihood | Condensed
    centres: FloatArray  # (1, parameters), in the coordinates of `_places`
    whiteners: FloatArray
    coefficients: FloatArray  # (terms, outputs)
    degree: int

    def __getitem__(self, individuals: Any) -> "Emulated":
        parts = self.likelihood, self.centres, self.whiteners, self.coefficients
        return Emulated(*(part[individuals] for part in parts), self.degree)  # type: ignore[call-arg, arg-type]

    @property
    def width(self) -> int:
        """About how many numbers one sample takes."""
        return self.likelihood.width + self.coefficients.shape[1]

    def terms(self, samples: Samples) -> FloatArray:
        """The monomials at these samples."""
        return monomials((_places(samples) - self.centres) @ self.whiteners, self.degree)

    def expected(self, samples: Samples) -> FloatArray:
        """As `Likelihood.expected`."""
        return self.terms(samples) @ self.coefficients

    def residuals(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """As `Likelihood.residuals`."""
        return self.likelihood.residuals(outputs, extra)

    def log_density(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """As `Likelihood.log_density`."""
        return self.likelihood.log_density(outputs, extra)


class Training:
    """The runs so far, and the `emulated` likelihood that is fitted to them."""

    def __init__(
        self,
        likelihood: Likelihood | Condensed,
        model: Model,
        peaks: FloatArray,
        spreads: FloatArray,
    ) -> None:
        """`peaks` has shape (individuals, 1, scores and extra ones); `spreads` are covariances."""
        self.model, size = model, len(model.initial)
        degree = 1 + sum(comb(size + d, d) <= MOST_TERMS for d in range(2, MOST_DEGREE + 1))
        variances, axes = np.linalg.eigh(spreads[:, :size, :size])
        widths = np.sqrt(np.maximum(variances, LEAST_SHARE**2 * variances[:, -1:]))[:, None]
        self.count, self.extra = int(RUNS_PER_TERM * comb(size + degree, degree)), peaks[..., size:]
        self.runs: list[tuple[FloatArray, FloatArray]] = []
        first = peaks[..., :size] + self.design(size) @ (axes * widths).mT
        places = _places(Samples(model, first))
        centres = places.mean(axis=1, keepdims=True)
        whiteners = np.linalg.pinv(upper_triangle((places - centres) / np.sqrt(self.count)))
        self.emulated = Emulated(likelihood, centres, whiteners, peaks, degree)
        self.add(first)

    def design(self, size: int) -> FloatArray:
        """Widened normal scores for the next runs."""
        return WIDENING * sobol_normal(self.count, size, generator(len(self.runs)))

    def add(self, points: FloatArray) -> BoolArray:
        """Run the model at these points and fit again. Gives for whom the last fit foresaw them."""
        own, samples = self.emulated, Samples(self.model, points.clip(-SCORE_LIMIT, SCORE_LIMIT))
        outputs, extra = own.likelihood.expected(samples), self.extra.repeat(self.count, axis=1)
        with np.errstate(all="ignore"):
            residuals = own.residuals(outputs, extra)
            squares = np.nan_to_num(np.vecdot(residuals, residuals), nan=np.inf)
            misfits = np.sqrt(squares - squares.min(axis=1, keepdims=True))
            guesses = own.residuals(own.expected(samples), extra) if self.runs else np.inf
            foreseen = ~(np.linalg.norm(guesses - residuals, axis=2) > 1 + SLACK * misfits)
        weights = np.nan_to_num(1 / (1 + SLACK * misfits))[..., None]
        self.runs.append((own.terms(samples) * weights, np.nan_to_num(outputs) * weights))
        terms, outputs = (np.concatenate(part, axis=1) for part in zip(*self.runs, strict=True))
        self.emulated = replace(own, coefficients=np.linalg.pinv(terms) @ outputs)
        return foreseen.mean(axis=1) >= LEAST_FORESEEN
