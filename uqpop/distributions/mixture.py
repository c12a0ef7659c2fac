"""A mixture of normal distributions, such as a kernel density estimate."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions.base import Law, normal_log_density, normal_scores
from uqpop.distributions.joint import cholesky
from uqpop.distributions.tabulated import tabulate
from uqpop.files import Record

# Points times components times quantities worked on at once.
BATCH_CELLS = 2**19


class MixtureLaw(Law):
    """Components with `means` (components, dimension), and a covariance each or one in all.

    Every point meets every component, so time grows as their product, except in the first
    quantity, which is tabulated.
    """

    def __init__(
        self, means: FloatArray, covariances: FloatArray, weights: FloatArray, label: str
    ) -> None:
        self.means, self.dimension = np.array(means, float), means.shape[1]
        self.covariances = np.array(covariances, float).reshape(-1, self.dimension, self.dimension)
        self.weights, self._label = np.array(weights, float), label
        self._factors = cholesky(self.covariances, label)
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(self.weights / self.weights.sum())
        self.low, self.high = np.full(self.dimension, -np.inf), np.full(self.dimension, np.inf)

    @cached_property
    def _first(self) -> Law:
        alone = MixtureLaw(self.means[:, :1], self.covariances[:, 0, 0], self.weights, self._label)
        quartiles = alone._walk(special.ndtri([[0.25], [0.5], [0.75]]), solve_from=0)[0][:, 0]

        def cdf(values: FloatArray) -> FloatArray:
            return special.ndtr(alone.to_scores(values[:, None])[:, 0])

        return tabulate((-np.inf, np.inf), self._label, alone.log_density, cdf, quartiles)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        first = self._first.from_scores(scores[:, :1])
        if self.dimension == 1:
            return first
        return self._batched(lambda part: self._walk(part, 1)[0], np.c_[first, scores[:, 1:]])

    def to_scores(self, values: FloatArray) -> FloatArray:
        return self._batched(lambda part: self._walk(part, self.dimension, True)[1], values)

    def _log_density(self, values: FloatArray) -> FloatArray:
        return self._batched(lambda part: self._walk(part, self.dimension)[2], values)

    def _batched(self, work: Callable[[FloatArray], FloatArray], rows: FloatArray) -> FloatArray:
        size = max(1, BATCH_CELLS // self.means.size)
        return np.concatenate([work(rows[at : at + size]) for at in range(0, len(rows) or 1, size)])

    def _walk(
        self, given: FloatArray, solve_from: int, score: bool = False
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Values, scores (if asked to `score`) and log density, conditioning column by column.

        `given` holds values before the column `solve_from`, and scores from there on.
        """
        values, scores = given.copy(), given.copy()
        log_weights = np.tile(self._log_weights, (len(given), 1))
        white: list[FloatArray] = []
        for index in range(self.dimension):
            row = self._factors[:, index]
            means = self.means[:, index] + sum(row[:, k] * w for k, w in enumerate(white))
            if index >= solve_from:
                weights = special.softmax(log_weights, axis=1)
                values[:, index] = _quantile(weights, means, row[:, index], given[:, index])
            white.append((values[:, index, None] - means) / row[:, index])
            if score:
                weights = special.softmax(log_weights, axis=1)
                sides = ((weights * special.ndtr(side * white[-1])).sum(1) for side in (1, -1))
                scores[:, index] = normal_scores(*sides)
            log_weights += normal_log_density(white[-1]) - np.log(row[:, index])
        return values, scores, special.logsumexp(log_weights, axis=1)

    def to_record(self) -> Record:
        return {
            "law": "mixture",
            "means": self.means,
            "covariances": self.covariances,
            "weights": self.weights,
        }


def _quantile(
    weights: FloatArray, means: FloatArray, sds: FloatArray, scores: FloatArray
) -> FloatArray:
    """For each row's mixture, the value at its score. Upper tails are mirrored into lower ones."""
    side = np.where(scores > 0, -1.0, 1.0)
    means, target = side[:, None] * means, -abs(scores)

    def miss(values: FloatArray, rows: IntArray) -> FloatArray:
        below = (weights[rows] * special.ndtr((values[:, None] - means[rows]) / sds)).sum(axis=1)
        return special.ndtri(np.clip(below, 1e-300, 1 - 1e-16)) - target[rows]

    # The mixture's quantile lies among those of its components.
    own = means + sds * target[:, None]
    bracket = own.min(axis=1) - sds.max(), own.max(axis=1) + sds.max()
    found = find_root(miss, bracket, args=(np.arange(len(scores)),), tolerances={"fatol": 1e-10})
    return side * found.x
