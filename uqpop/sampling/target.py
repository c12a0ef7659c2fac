"""What every sampler is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.weights import effective_size, expectation, exponentials

Map: TypeAlias = Callable[[FloatArray], FloatArray]
# A log density below this counts as zero, so that its square cannot overflow.
VANISHING = -1e100
# The fields of a weighted sample that have an axis over targets, if there are many.
EACH = ("scores", "weights", "log_tilt", "log_evidence", "log_evidence_error")


@dataclass(frozen=True)
class Target:
    """The density φ × ratio × likelihood over normal scores of shape (points, dimension).

    `log_terms` gives the log ratio and log likelihood, each of shape (points,) and never NaN.
    `residuals` gives the quantities through which they act, shape (points, quantities), each
    centred on its likely value and divided by its tolerance. `uniform` marks the scores that stand
    for uniform parameters. `levels` lists those that set the tolerances and may range widely, which
    makes the density a funnel. `quantities` gives the leading scores in their own units, if
    their variances are wanted.
    """

    log_terms: Callable[[FloatArray], tuple[FloatArray, FloatArray]]
    residuals: Map
    uniform: BoolArray
    levels: tuple[int, ...] = ()
    quantities: Map | None = None

    def evaluate(self, scores: FloatArray) -> FloatArray:
        """Both terms, shape (points, 2); −∞ past the limit of the scores, where no model is run."""
        inside = np.abs(scores) <= SCORE_LIMIT
        rows = slice(None) if inside.all() else inside.all(axis=1)
        terms = np.full((len(scores), 2), -np.inf)
        if len(held := scores[rows]):
            terms[rows, 0], terms[rows, 1] = self.log_terms(held)
        return np.where(terms > VANISHING, terms, -np.inf)

    def log_density(self, scores: FloatArray) -> FloatArray:
        """The log of φ × ratio × likelihood, shape (points,)."""
        known = np.nan_to_num(scores, nan=np.inf, posinf=np.inf).clip(-1e3, 1e3)
        return log_standard_normal(known) + self.evaluate(known).sum(axis=1)


@dataclass(frozen=True)
class WeightedSample:
    """Weighted samples of a target. With one more axis in front, of one for each of many."""

    scores: FloatArray  # (samples, dimension)
    weights: FloatArray  # (samples,), summing to 1
    log_tilt: FloatArray  # log of ratio × likelihood at each sample
    log_evidence: Any = 0.0  # log of the mean of ratio × likelihood under φ
    log_evidence_error: Any = 0.0
    efficiency: float = 1.0  # below 1 where the samples are correlated

    @classmethod
    def of_initial(cls, scores: FloatArray) -> "WeightedSample":
        """Equally weighted samples of φ itself."""
        return cls(scores, np.full(len(scores), 1 / len(scores)), np.zeros(len(scores)))

    @classmethod
    def stacked(cls, parts: list["WeightedSample"]) -> "WeightedSample":
        """The samples of all the parts' targets."""
        if len(parts) == 1:
            return parts[0]
        each: list[Any] = [np.concatenate([getattr(p, name) for p in parts]) for name in EACH]
        return cls(*each)

    def __getitem__(self, targets: Any) -> "WeightedSample":
        return WeightedSample(*(getattr(self, name)[targets] for name in EACH))

    def put(self, targets: Any, other: "WeightedSample") -> None:
        """Take the `other` samples in place of these targets'."""
        for name in EACH:
            getattr(self, name)[targets] = getattr(other, name)

    @property
    def effective_size(self) -> Any:
        """The number of independent samples that these are worth."""
        return self.efficiency * effective_size(self.weights)

    @property
    def kl(self) -> Any:
        """The Kullback-Leibler divergence of the target from φ, in nats."""
        return np.maximum(0.0, expectation(self.log_tilt, self.weights) - self.log_evidence)

    def reweighted(self, log_factor: FloatArray) -> "WeightedSample":
        """The same samples, for the target multiplied by a factor of shape (samples,)."""
        held = log_factor if self.weights.all() else np.where(self.weights > 0, log_factor, -np.inf)
        weights, log_scale = exponentials(held)
        weights *= self.weights
        total = float(weights.sum())
        if total == 0:
            return WeightedSample(self.scores, weights, self.log_tilt + log_factor, -np.inf, np.inf)
        weights *= 1 / total
        change = weights - self.weights
        return WeightedSample(
            self.scores,
            weights,
            self.log_tilt + log_factor,
            self.log_evidence + float(log_scale + np.log(total)),
            float(np.sqrt(self.log_evidence_error**2 + change @ change / self.efficiency)),
            self.efficiency,
        )
