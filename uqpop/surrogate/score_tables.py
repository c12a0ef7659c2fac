"""A law's normal score as a piecewise Chebyshev series, for code that has no special functions."""

import heapq
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev

from uqpop.arrays import FloatArray
from uqpop.distributions import Law

TERMS = 16
# The worst piece is halved until all are right to this, a few roundings of a score. A law whose own
# scores are noisier than that, as some are far in a tail, stops at this many pieces instead.
TOLERANCE, MOST_PIECES = 5e-14, 600


@dataclass(frozen=True)
class ScoreTable:
    """Between neighbouring `edges`, a series in the position from −1 to 1."""

    edges: FloatArray  # shape (pieces + 1,)
    series: FloatArray  # shape (pieces, TERMS)


def score_table(law: Law, limit: float) -> ScoreTable:
    """The table of a continuous law of one quantity, for scores within ±`limit`."""
    nodes = (1 + chebyshev.chebpts2(3 * TERMS)) / 2

    def piece(low: float, high: float) -> tuple[float, float, float, FloatArray]:
        x = np.unique((low + (high - low) * nodes).clip(low, high))
        scores = law.to_scores(x[:, None])[:, 0].clip(-limit, limit)
        basis = chebyshev.chebvander(((x - low) - (high - x)) / (high - low), TERMS - 1)
        series = np.linalg.lstsq(basis, scores - scores[0])[0]
        series[0] += scores[0]
        miss = np.abs(basis @ series - scores).max()
        # Likely places come first, so that noise in a tail cannot use up the pieces.
        urgency = miss * np.exp(-(np.abs(scores).min() ** 2) / 2)
        return -urgency * (miss > TOLERANCE and len(x) > TERMS), low, high, series

    edges = np.unique(law.from_scores(np.linspace(-limit, limit, 33)[:, None]))
    pieces = [piece(low, high) for low, high in pairwise(edges)]
    heapq.heapify(pieces)
    while pieces[0][0] < 0 and len(pieces) < MOST_PIECES:
        _, low, high, _ = heapq.heappop(pieces)
        for half in pairwise([low, (low + high) / 2, high]):
            heapq.heappush(pieces, piece(*half))
    _, starts, _, series = zip(*sorted(pieces, key=lambda found: found[1]), strict=True)
    return ScoreTable(np.r_[starts, edges[-1]], np.array(series))
