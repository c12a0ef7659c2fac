"""Runs where a surrogate is likeliest to be wrong unseen.

A few dozen runs can miss a yield point, a stop, a tail or a rare case altogether, and then
cross-validation finds no error. Such things lie where an output is largest or smallest, or far from
every run.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.surrogate.design import Sampling, widened
from uqpop.surrogate.response import column_scales
from uqpop.surrogate.surrogate import Surrogate

# The extremes are those of this many draws, so each stands for one part in so many.
CANDIDATES = 4096
# They reach into unbounded tails about as far as the samples of a prior do.
FARTHEST_SCORE = 4.5
# A field's extremes are judged on this many of its columns.
JUDGED_COLUMNS = 64


@dataclass(frozen=True)
class Extremes:
    """Some points, and the share of the initial distribution that each stands for."""

    points: FloatArray  # shape (points, inputs)
    shares: FloatArray

    def after(self, points: FloatArray, sampling: Sampling) -> tuple[FloatArray, Sampling]:
        """A design's points and their sampling, followed by these."""
        weights = self.shares * sampling.weights[~sampling.focused].sum()
        focused = np.r_[sampling.focused, np.zeros(len(weights), bool)]
        emphasis = sampling.emphasis
        if emphasis is not None:
            emphasis = np.r_[emphasis, np.ones(len(weights))]
        joined = Sampling(np.r_[sampling.weights, weights], focused, None, emphasis)
        return np.vstack([points, self.points]), joined


def find_extremes(surrogate: Surrogate, seed: int, count: int) -> Extremes:
    """Up to `count` trusted points not yet run: half at the outputs' ends, the rest remote."""
    inputs = surrogate.inputs
    scores, logs = widened(inputs, sobol_normal(CANDIDATES, len(inputs), generator(seed)))
    points = inputs.from_scores(scores.clip(-FARTHEST_SCORE, FARTHEST_SCORE))
    trusted = surrogate.trusted(points)
    points, shares = points[trusted], special.softmax(logs)[trusted]
    if not len(points):
        return Extremes(points, shares)
    scores = inputs.to_scores(points)
    gaps = cdist(scores, inputs.to_scores(surrogate.history.points)).min(axis=1)
    ends = _ends(surrogate, points, count // 2)
    chosen: list[int] = []
    while len(chosen) < count and gaps.max() > 0:
        row = ends.pop(0) if ends else int(gaps.argmax())
        if gaps[row] > 0:
            chosen.append(row)
            gaps = np.minimum(gaps, cdist(scores, scores[[row]])[:, 0])
    return Extremes(points[chosen], shares[chosen])


def _ends(surrogate: Surrogate, points: FloatArray, count: int) -> list[int]:
    """The rows at which some column is at its highest or lowest, the most outlying first."""
    columns = np.sort(generator(0).permutation(surrogate.layout.width)[:JUDGED_COLUMNS])
    values = surrogate.evaluate(points, columns)
    scales = np.concatenate([column_scales(column[:, None]) for column in values.T])
    outlying = np.abs(values - np.median(values, axis=0)) / scales
    rows = np.unique([values.argmax(axis=0), values.argmin(axis=0)])
    return rows[np.argsort(-outlying[rows].max(axis=1), kind="stable")][:count].tolist()
