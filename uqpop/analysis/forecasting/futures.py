"""Weighted samples of parts' remaining lives, which reach far into the chance of an early failure.

The engine's samples describe the bulk of each posterior. A second set is spread along the direction
of the earliest failure, and the two are joined by the balance heuristic (Veach and Guibas, 1995).
With limits on several outputs, each has such a set.
Arrays have an axis over parts in front, or none for a part that is taken alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from uqpop.analysis.forecasting.paths import Paths, Track
from uqpop.arrays import FloatArray, seeded_sobol
from uqpop.distributions import SCORE_LIMIT
from uqpop.inference.error_draws import Scores
from uqpop.inference.methods import Solution
from uqpop.inference.state import State
from uqpop.likelihood.samples import Samples
from uqpop.sampling.mixture import LOG_ROOT_2PI, log_standard_normal
from uqpop.sampling.target import WeightedSample

BULK, TAIL = 1024, 1024
# The second set's law along its direction, in standard deviations towards a longer life: the edges
# of three even stretches, and the share below each. The last serves parts that are near failure.
EDGES, SHARES = np.array([-6.5, -1.0, 1.0, 4.0]), np.array([0.0, 0.8, 0.85, 1.0])
# Across that direction it is wider than the posterior, by this over the root of the dimension.
WIDENING = 0.3
# A correlation below this cannot be told from none with `BULK` samples.
CHANCE = 0.04
# A part is past its limit if the chance that it is not is below this.
LEAST_SURVIVAL = 1e-3


@dataclass(frozen=True)
class Futures:
    """Samples of shape (..., samples) in order of life, weighted given survival until now."""

    lives: FloatArray
    weights: FloatArray
    past: FloatArray  # (...), the chance that the limit has been passed, were survival not known
    scores: FloatArray  # (..., samples, dimension): the posterior's, and then the `Track`'s
    dimension: int  # of the posterior's
    readings: FloatArray | None  # (..., samples, knots)

    @property
    def is_past(self) -> Any:
        """Whether each part's readings put it past its limit."""
        return self.past > 1 - LEAST_SURVIVAL

    def moments(self) -> tuple[FloatArray, FloatArray]:
        """The scores' means, and their covariances with the normal score of the life."""
        means = (self.weights[..., None, :] @ self.scores)[..., 0, :]
        return means, (_weighted_ranks(self.weights)[..., None, :] @ self.scores)[..., 0, :]


def sample_futures(
    state: State,
    track: Track,
    log_tilt: Callable[[FloatArray], FloatArray] | None,
    seed: int,
    noise: Any = None,
) -> Futures:
    """From the state's samples, and from more if `log_tilt` gives log(ratio × likelihood)."""
    weighted = state.solution.weighted
    count, size = weighted.scores.shape[-2:]
    # The engine's samples take two more Sobol dimensions than they have.
    draw = Scores(
        lambda first, last: seeded_sobol(count, size + 2 + last, seed)[:, first - last :], count
    )
    paths = track.follow(state, draw, noise)
    spare = np.broadcast_to(draw.taken, (*weighted.weights.shape, draw.used))
    scores, weights = np.concatenate([weighted.scores, spare], axis=-1), weighted.weights
    if log_tilt:
        proposals = [_Proposal.of(scores, weights, size, early) for early in paths.early]
        more = np.concatenate([proposal.draw(seed) for proposal in proposals], axis=-2)
        inner = more[..., :size].clip(-SCORE_LIMIT, SCORE_LIMIT)
        tilts = np.where((inner == more[..., :size]).all(axis=-1), log_tilt(inner), -np.inf)
        even = WeightedSample(inner, np.full(tilts.shape, 1 / tilts.shape[-1]), tilts)
        others = replace(state, solution=Solution(Samples(state.model, inner), even, "importance"))
        paths = _joined(paths, track.follow(others, Scores.of(more[..., size:]), noise))
        scores = np.concatenate([scores, more], axis=-2)
        tilts = np.concatenate([weighted.log_tilt, tilts], axis=-1)
        levels = tilts - np.asarray(weighted.log_evidence)[..., None] + log_standard_normal(scores)
        proposed = reduce(np.logaddexp, (proposal.log_density(scores) for proposal in proposals))
        with np.errstate(invalid="ignore"):
            odds = levels - proposed + np.log(count / TAIL)
        share = np.nan_to_num(special.expit(odds))
        weights = np.concatenate([weights, np.full(even.weights.shape, 1 / count)], -1) * share
    past = np.vecdot(weights, paths.past) / weights.sum(axis=-1)
    weights, order = weights * ~paths.past, np.argsort(paths.order)
    weights = np.take_along_axis(weights / weights.sum(-1, keepdims=True).clip(1e-300), order, -1)
    return Futures(
        *(np.take_along_axis(paths.lives, order, -1), weights, past, _sorted(scores, order), size),
        None if paths.readings is None else _sorted(paths.readings, order),
    )


@dataclass(frozen=True)
class _Proposal:
    """The normal with the posterior's moments, stretched along the unit vector `direction`."""

    mean: FloatArray  # (..., 1, size), of the posterior's scores; the others are standard
    root: FloatArray  # (..., size, size)
    direction: FloatArray  # (..., 1, dimension), in whitened scores

    @classmethod
    def of(
        cls, scores: FloatArray, weights: FloatArray, size: int, margins: FloatArray
    ) -> "_Proposal":
        own = scores[..., :size]
        mean = weights[..., None, :] @ own
        covariance = ((own - mean).mT * weights[..., None, :]) @ (own - mean)
        root = np.linalg.cholesky(covariance * (1 + 1e-9 * np.eye(size)) + 1e-24 * np.eye(size))
        ranks, rows = np.empty(weights.shape), np.argsort(margins)
        np.put_along_axis(ranks, rows, _weighted_ranks(np.take_along_axis(weights, rows, -1)), -1)
        slopes = ranks[..., None, :] @ scores
        slopes[..., :size] = np.linalg.solve(root, slopes[..., :size].mT).mT
        spare = slopes[..., size:]
        spare[np.abs(spare) < CHANCE] = 0
        slopes[..., 0] += 1e-12
        return cls(mean, root, slopes / np.linalg.norm(slopes, axis=-1, keepdims=True))

    @property
    def _width(self) -> float:
        return 1 + WIDENING / np.sqrt(self.direction.shape[-1])

    def draw(self, seed: int) -> FloatArray:
        size, normals = self.mean.shape[-1], seeded_sobol(TAIL, self.direction.shape[-1], seed + 1)
        points = self._width * normals
        points[:, 0] = np.interp(special.ndtr(normals[:, 0]), SHARES, EDGES)
        # A reflection takes the first axis, on which Sobol points are most even, to the direction.
        mirror = self.direction - np.eye(1, points.shape[1])
        mirror /= np.linalg.norm(mirror, axis=-1, keepdims=True).clip(1e-300)
        points = points - 2 * (points @ mirror.mT) * mirror
        points[..., :size] = self.mean + points[..., :size] @ self.root.mT
        return points

    def log_density(self, scores: FloatArray) -> FloatArray:
        size, across = self.mean.shape[-1], scores.shape[-1] - 1
        own = (scores[..., :size] - self.mean) @ np.linalg.inv(self.root).mT
        spare = scores[..., size:]
        along = (own @ self.direction[..., :size].mT + spare @ self.direction[..., size:].mT)[
            ..., 0
        ]
        squares = np.einsum("...j,...j", own, own) + np.einsum("...j,...j", spare, spare) - along**2
        heights = np.r_[-np.inf, np.log(np.diff(SHARES) / np.diff(EDGES)), -np.inf]
        volume = np.log(np.diagonal(self.root, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
        volume += across * (np.log(self._width) + LOG_ROOT_2PI)
        return heights[np.searchsorted(EDGES, along)] - squares / 2 / self._width**2 - volume


def _weighted_ranks(weights: FloatArray) -> FloatArray:
    """Each of these ordered weights times its normal score, so that they sum to zero."""
    middles = np.cumsum(weights, axis=-1) - weights / 2
    products = weights * special.ndtri(middles.clip(1e-12, 1 - 1e-12))
    return products - weights * products.sum(axis=-1, keepdims=True)


def _sorted(values: FloatArray, order: Any) -> FloatArray:
    rows = order + order.shape[-1] * np.arange(order.size // order.shape[-1]).reshape(
        *order.shape[:-1], 1
    )
    return values.reshape(-1, values.shape[-1]).take(rows, axis=0)


def _joined(one: Paths, other: Paths) -> Paths:
    lives, order, past, early = (
        np.concatenate([getattr(one, name), getattr(other, name)], axis=-1)
        for name in ("lives", "order", "past", "early")
    )
    if one.readings is None or other.readings is None:
        return Paths(lives, order, past, early, None)
    return Paths(lives, order, past, early, np.concatenate([one.readings, other.readings], axis=-2))
