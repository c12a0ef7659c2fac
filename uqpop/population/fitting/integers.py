"""Integer parameters in a fit that is otherwise linear.

An integer's score stands at the middle of its step, and its slope is the secant between its
neighbours. Where it is certain, that it takes no score in between acts as one more reading.
"""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Initial
from uqpop.likelihood.samples import Samples
from uqpop.population.fitting.mixed import Linear, Mixed
from uqpop.population.reading.table import Table

# A search tries each integer with its score moved by these.
SHIFTS = np.outer([-1, 1], np.geomspace(0.03, 1.5, 9)).ravel()
# An integer that is certain is read to the first variance, and one that is in doubt to the second.
CERTAIN, VAGUE = 1e-10, 1e2
# It is certain if its step is this many standard deviations wide, so that 1 in 370 is mistaken.
WIDE = 6.0
# An integer is ordered if this share of the outputs' moves with it adds up, at so many values.
ONE_WAY, TRIED = 0.9, 16


def _middles(initial: Initial) -> dict[int, FloatArray]:
    """By the position of each integer, the rising scores that stand for its values."""
    shares = {place: special.ndtr(edges) for place, edges in initial.steps.items()}
    return {place: special.ndtri((own[1:] + own[:-1]) / 2) for place, own in shares.items()}


def _ranks(middles: FloatArray, scores: FloatArray) -> IntArray:
    return np.searchsorted((middles[1:] + middles[:-1]) / 2, scores)


def neighbours(initial: Initial, scores: FloatArray, step: float) -> FloatArray:
    """The scores, and each one's neighbours above and below, shape (3, individuals, parameters).

    An integer's are the middles of steps, and at the end of its range one of them is its own.
    """
    found = scores + step * np.array([0, 1, -1])[:, None, None]
    for place, middles in _middles(initial).items():
        own = initial.to_scores(initial.from_scores(scores))[:, place]
        ranks = _ranks(middles, own) + np.array([[0], [1], [-1]])
        found[..., place] = middles[ranks.clip(0, len(middles) - 1)]
    return found


def integer_starts(initial: Initial, scores: FloatArray) -> FloatArray:
    """The scores with each integer moved, shape (individuals, starts, parameters)."""
    moves = np.multiply.outer(SHIFTS, np.eye(len(initial))[initial.discrete])
    return scores[:, None] + moves.reshape(-1, len(initial))


def _is_ordered(table: Table, scores: FloatArray, place: int, middles: FloatArray) -> bool:
    """Whether the readings of a few individuals each move one way with this integer."""
    few = table.spaced(TRIED)
    points = scores[few, None].repeat(len(some := middles[:: 1 + len(middles) // TRIED]), axis=1)
    points[..., place] = some
    rises = np.nan_to_num(np.diff(table.sites[few].at(Samples(table.model, points)), axis=1))
    return bool(np.abs(rises.sum(axis=1)).sum() >= ONE_WAY * np.abs(rises).sum())


def with_steps(linear: Linear, table: Table, scores: FloatArray, last: Mixed | None) -> Linear:
    """With a reading of each integer at its step, wherever the `last` fit leaves no doubt of it.

    A category that has no order has no secant either, and is read at its best value, in `scores`.
    Fits with and without a model error must have the same readings, so the first keep the second's.
    """
    (count, _, size), initial = linear.design.shape, table.model.initial
    for row, (place, middles) in enumerate(_middles(initial).items(), linear.values.shape[1]):
        values, variances = np.zeros(count), np.full(count, VAGUE)
        if not _is_ordered(table, scores, place, middles):
            values, variances = neighbours(initial, scores, 0)[0, :, place], np.full(count, CERTAIN)
        elif last and size > len(initial):
            values, variances = last.linear.values[:, row], last.linear.fixed[:, row]
        elif last:
            own, mean = last.weights[:, row], last.latent[:, place]
            others = (1 / last.latent_covariance[:, place, place].clip(1e-100) - own).clip(1e-3)
            ranks = _ranks(middles, mean + own * (mean - last.linear.values[:, row]) / others)
            certain = np.gradient(middles)[ranks] * np.sqrt(others) > WIDE
            values, variances = middles[ranks], np.where(certain, CERTAIN, VAGUE)
        linear = Linear(
            np.column_stack([linear.values, values]),
            np.hstack([linear.design, np.broadcast_to(np.eye(size)[place], (count, 1, size))]),
            np.column_stack([linear.fixed, variances]),
            np.pad(linear.parts, ((0, 0), (0, 1), (0, 0))),
        )
    return linear
