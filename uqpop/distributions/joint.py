"""Laws of several quantities whose Rosenblatt transform is a formula."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy import linalg, special

from uqpop.arrays import FloatArray
from uqpop.distributions.base import Law, invalid, normal_log_density
from uqpop.files import Record

# A quantity that others fix to within this share of its spread is fixed, but for rounding.
LEAST_FREEDOM = 1e-7


def cholesky(covariance: FloatArray, label: str) -> FloatArray:
    """The lower factor of a covariance, or of a stack of them."""
    try:
        factor = np.linalg.cholesky(covariance)
        variances = np.diagonal(covariance, 0, -2, -1)
        if (np.diagonal(factor, 0, -2, -1) > LEAST_FREEDOM * np.sqrt(variances)).all():
            return factor
    except np.linalg.LinAlgError:
        pass
    raise invalid(
        label, "has a covariance that is not positive definite. Leave out any redundant quantity."
    )


class NormalLaw(Law):
    """A joint normal distribution."""

    def __init__(self, mean: FloatArray, covariance: FloatArray, label: str = "the inputs") -> None:
        self.mean, self.covariance = np.array(mean, float), np.array(covariance, float)
        self.dimension, self.factor = len(mean), cholesky(self.covariance, label)
        if not np.isfinite(self.mean).all():
            raise invalid(label, f"has a mean that is not finite: {mean}.")
        self.low, self.high = np.full(len(mean), -np.inf), np.full(len(mean), np.inf)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        # A matrix product's last bit depends on the size of the batch.
        values = np.zeros((self.dimension, len(scores)))
        for index, column in enumerate(scores.T):
            values[index:] += self.factor[index:, index, None] * column
        return values.T + self.mean

    def to_scores(self, values: FloatArray) -> FloatArray:
        centred = (values - self.mean).T
        return linalg.solve_triangular(self.factor, centred, lower=True, check_finite=False).T

    def _log_density(self, values: FloatArray) -> FloatArray:
        volume = np.log(np.diag(self.factor)).sum()
        return normal_log_density(self.to_scores(values)).sum(axis=1) - volume

    def to_record(self) -> Record:
        return {"law": "normal", "mean": self.mean, "covariance": self.covariance}


class StudentLaw(Law):
    """A joint Student t distribution. Given earlier quantities, each is again a Student t."""

    def __init__(self, shape: NormalLaw, freedom: float) -> None:
        self.shape, self.freedom, self.dimension = shape, float(freedom), shape.dimension
        self.low, self.high = shape.low, shape.high

    def from_scores(self, scores: FloatArray) -> FloatArray:
        white, radius = np.empty(scores.shape), np.full(len(scores), self.freedom)
        for index, column in enumerate(scores.T):
            freedom = self.freedom + index
            size = -special.stdtrit(freedom, special.ndtr(-abs(column)))
            white[:, index] = np.copysign(size, column) * np.sqrt(radius / freedom)
            radius += white[:, index] ** 2
        return self.shape.from_scores(white)

    def to_scores(self, values: FloatArray) -> FloatArray:
        white = self.shape.to_scores(values)
        freedom = self.freedom + np.arange(self.dimension)
        earlier = np.cumsum(np.c_[np.zeros(len(white)), white[:, :-1] ** 2], axis=1)
        size = abs(white) * np.sqrt(freedom / (self.freedom + earlier))
        return np.copysign(special.ndtri(special.stdtr(freedom, -size)), white)

    def _log_density(self, values: FloatArray) -> FloatArray:
        half = (self.freedom + self.dimension) / 2
        radius = (self.shape.to_scores(values) ** 2).sum(axis=1)
        volume = np.log(np.sqrt(np.pi * self.freedom) * np.diag(self.shape.factor)).sum()
        constant = special.gammaln(half) - special.gammaln(self.freedom / 2) - volume
        return constant - half * np.log1p(radius / self.freedom)

    def standard_marginal(self) -> "StudentLaw":
        """The law of any one quantity, with zero mean and unit scale."""
        return StudentLaw(NormalLaw(np.zeros(1), np.eye(1)), self.freedom)

    def to_record(self) -> Record:
        return {"law": "student", "shape": self.shape.to_record(), "freedom": self.freedom}


class ProductLaw(Law):
    """Independent laws side by side."""

    def __init__(self, parts: Sequence[Law]) -> None:
        self.parts = [factor for part in parts for factor in part.factors()]
        ends = [0, *accumulate(part.dimension for part in self.parts)]
        self._spans = list(zip(self.parts, (slice(*pair) for pair in pairwise(ends)), strict=True))
        self.dimension = ends[-1]
        self.discrete = all(part.discrete for part in self.parts)
        self.low = np.concatenate([part.low for part in self.parts])
        self.high = np.concatenate([part.high for part in self.parts])

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return np.hstack([part.from_scores(scores[:, span]) for part, span in self._spans])

    def to_scores(self, values: FloatArray) -> FloatArray:
        return np.hstack([part.to_scores(values[:, span]) for part, span in self._spans])

    def _log_density(self, values: FloatArray) -> FloatArray:
        return np.sum([part.log_density(values[:, span]) for part, span in self._spans], axis=0)

    def to_record(self) -> Record:
        return {"law": "product", "parts": [part.to_record() for part in self.parts]}

    def factors(self) -> list[Law]:
        return self.parts
