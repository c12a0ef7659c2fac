"""Distributions, each reduced to a map from independent standard normal scores."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.files import Record


class Law(ABC):
    """The distribution of `dimension` quantities. Arrays have shape (points, dimension)."""

    dimension: int = 1
    discrete: bool = False
    uniform: bool = False
    low: FloatArray  # the support, shape (dimension,), infinite where unbounded
    high: FloatArray

    @abstractmethod
    def from_scores(self, scores: FloatArray) -> FloatArray:
        """The values at these normal scores: the inverse Rosenblatt transform."""

    @abstractmethod
    def to_scores(self, values: FloatArray) -> FloatArray:
        """The normal scores of these values; for a discrete law, of the middle of each step."""

    @abstractmethod
    def to_record(self) -> Record:
        """What `law_from_record` needs to rebuild this law."""


class ScipyLaw(Law):
    """A frozen SciPy distribution of one quantity."""

    def __init__(self, frozen: Any, label: str) -> None:
        self.frozen = frozen
        self.discrete = isinstance(frozen.dist, stats.rv_discrete)
        self.uniform = frozen.dist.name == "uniform"
        with np.errstate(invalid="ignore"):
            self.low, self.high = (np.atleast_1d(end).astype(float) for end in frozen.support())
        if not np.all(self.low < self.high):
            raise UqpopError(
                f"The distribution of {label} is invalid: its bounds are reversed or its spread is "
                "not positive. SciPy's uniform takes the lower bound and the width."
            )

    def from_scores(self, scores: FloatArray) -> FloatArray:
        if self.uniform:
            return self.low + (self.high - self.low) * special.ndtr(scores)
        if self.frozen.dist.name == "norm":
            return self.frozen.mean() + self.frozen.std() * scores
        tail = special.ndtr(-np.abs(scores))
        values = np.empty_like(scores)
        values[scores <= 0] = self.frozen.ppf(tail[scores <= 0])
        values[scores > 0] = self.frozen.isf(tail[scores > 0])
        return values

    def to_scores(self, values: FloatArray) -> FloatArray:
        half_step = self.frozen.pmf(values) / 2 if self.discrete else 0.0
        below, above = self.frozen.cdf(values) - half_step, self.frozen.sf(values) + half_step
        return np.where(below < above, special.ndtri(below), -special.ndtri(above))

    def to_record(self) -> Record:
        frozen = self.frozen
        return {"law": "scipy", "name": frozen.dist.name, "args": frozen.args, "kwds": frozen.kwds}


class NormalLaw(Law):
    """A joint normal distribution."""

    def __init__(self, mean: FloatArray, covariance: FloatArray) -> None:
        self.mean, self.covariance, self.dimension = mean, covariance, len(mean)
        self.factor = np.linalg.cholesky(covariance)
        self.low, self.high = np.full(len(mean), -np.inf), np.full(len(mean), np.inf)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return self.mean + scores @ self.factor.T

    def to_scores(self, values: FloatArray) -> FloatArray:
        return linalg.solve_triangular(self.factor, (values - self.mean).T, lower=True).T

    def to_record(self) -> Record:
        return {"law": "normal", "mean": self.mean, "covariance": self.covariance}


def as_law(distribution: Any, label: str) -> Law:
    """A user's distribution as a `Law`. `label` names its quantities in a refusal."""
    if isinstance(distribution, Law):
        return distribution
    if isinstance(getattr(distribution, "dist", None), stats.rv_continuous | stats.rv_discrete):
        return ScipyLaw(distribution, label)
    if type(distribution).__name__ == "multivariate_normal_frozen":
        return NormalLaw(distribution.mean, distribution.cov)
    raise UqpopError(
        f"{label} needs a frozen SciPy or a chaospy distribution, such as "
        f"scipy.stats.uniform(low, high - low), not {distribution!r}."
    )


def law_from_record(record: Record) -> Law:
    """The law that `Law.to_record` described."""
    if record["law"] == "normal":
        return NormalLaw(record["mean"], record["covariance"])
    family = getattr(stats, record["name"])
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"{record['name']} is not a distribution")
    return ScipyLaw(family(*record["args"], **record["kwds"]), "a saved input")
