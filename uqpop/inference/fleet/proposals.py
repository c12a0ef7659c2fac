"""Amortised inference: a map from readings to a proposal, learned on simulated individuals.

Those are the prior's samples, with their outputs. Readings are sorted into cells, and a cell's
proposal keeps each sample with a chance that is learned from the first few. A sample is weighted
by the number that it stands for, so a poor proposal costs precision and adds no bias.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uqpop.arrays import FloatArray, IntArray

# A sample is wanted by this power of its weight. At 1 the tails, which set an interval's ends,
# would get too few; at 0 the proposal would be the prior.
FLATTENING = 0.5
# Every sample has this share of the greatest chance, so that a part of a posterior which the fit
# missed shows as heavy weights.
DEFENSIVE = 1 / 64
# Outputs may be multiples of each other, so the fit's equations are stiffened by this share.
RIDGE = 1e-9
# A weight below this log counts as zero, so that no square of one is subnormal.
FLOOR = -40.0


class Proposal(NamedTuple):
    """The samples that are kept, and the log of the number that each stands for."""

    rows: IntArray
    log_counts: FloatArray


def cells(points: FloatArray, rows: IntArray, size: int) -> Iterator[IntArray]:
    """These `rows` of the points as the leaves of a k-d tree, all but one with `size` of them."""
    if len(rows) <= size:
        yield from [rows] if len(rows) else []
        return
    own, half = points.take(rows, axis=1), size * (-(-len(rows) // size) // 2)
    for part in np.split(rows[np.argpartition(own[own.var(axis=1).argmax()], half)], [half]):
        yield from cells(points, part, size)


def proposal(features: FloatArray, log_ranks: FloatArray, log_weights: FloatArray) -> Proposal:
    """The samples whose ranks, which lie evenly between 0 and 1, are below their chances.

    The log chance is linear in the `features`, shape (some, samples), of which the second is 1.
    `log_weights` has each individual's at the first samples, shape (individuals, first), shifted
    so that it needs all samples where that is 0.
    """
    first = features[:, : log_weights.shape[1]].astype(float)
    wanted = FLATTENING * log_weights.max(axis=0)
    top = float(wanted.max())
    least = min(top, 0) + float(np.log(DEFENSIVE))
    weighted = first * np.exp((wanted - min(top, 0)).clip(max=0))
    gram = weighted @ first.T
    slopes = np.linalg.solve(gram + np.diag(RIDGE * gram.diagonal() + 1e-100), weighted @ wanted)
    # A fit serves the average, so it is raised until it serves the individual whom it suits least.
    weights = log_weights - log_weights.max(axis=1, keepdims=True)
    np.exp(weights.clip(FLOOR, 0, out=weights), out=weights)
    lacking = np.exp(wanted.clip(max=1) - (slopes @ first).clip(least), dtype=weights.dtype)
    slopes[1] += np.log((weights @ lacking / weights.sum(axis=1)).max(initial=1))
    levels = (slopes.astype(features.dtype) @ features).clip(least, top)
    rows = np.flatnonzero(log_ranks < levels)
    chances, ranks = np.exp(levels[rows]), np.exp(log_ranks[rows])
    # Weights taper to nothing as a rank nears its chance: a sharp edge would undo the evenness of
    # Sobol's points. The divisor is the taper's integral over the ranks.
    reach = np.minimum(chances, 1)
    tapers = (1 - (ranks / chances) ** 2) / (reach - reach * (reach / chances) ** 2 / 3)
    return Proposal(rows, np.log(tapers.clip(1e-9)))
