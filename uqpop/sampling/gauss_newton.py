"""The peaks of many densities at once, from several starts for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.newton import LONGEST_STEP, serving_step

# `evaluate(points, targets)` takes points of shape (some, points, dimension), each row for one of
# the targets. It gives their log densities, and residuals whose squares are most of −2 times those.
Evaluate: TypeAlias = Callable[[FloatArray, IntArray], tuple[FloatArray, FloatArray]]

# Most climbs take a few steps, but one that follows a bent ridge takes many short ones.
MOST_STEPS = 150
# A climb ends within about 0.05 standard deviations of its peak.
LEAST_GAIN = 1e-3
# A climb is given up if this many times its next gain would leave it this far below another.
HOPE, HOPELESS = 30.0, 20.0
# A peak with less than this share of the mass is left to the proposal's defensive part.
LEAST_SHARE = 1e-5
# Climbs that differ by a tenth in a held coordinate count as apart.
HELD_CURVATURE = 100.0


@dataclass(frozen=True)
class Peaks:
    """Each target's distinct peaks, highest first. Arrays start with axes (targets, peaks)."""

    points: FloatArray
    levels: FloatArray  # the log density; −∞ fills the places that are left
    precisions: FloatArray  # Gauss and Newton's curvature
    step: float  # that serves for finite differences

    def __getitem__(self, targets: Any) -> "Peaks":
        parts = self.points[targets], self.levels[targets], self.precisions[targets]
        return Peaks(*parts, self.step)

    def laplace(self) -> Mixture:
        """A normal at each peak that counts, weighted by its mass; the heaviest comes first."""
        sizes, axes = np.linalg.eigh(self.precisions)
        sizes = np.maximum(sizes, 1e-14 * sizes[..., -1:]).clip(1e-2)
        masses = np.maximum(self.levels, -1e300) - np.log(sizes).sum(axis=-1) / 2
        weights = np.exp(masses - masses.max(axis=1, keepdims=True)) * np.isfinite(self.levels)
        weights[weights < LEAST_SHARE] = 0
        weights[~weights.any(axis=1), 0] = 1
        order = np.argsort(-weights, axis=1)[:, : (weights > 0).sum(axis=1).max(initial=1)]
        mixture = Mixture(
            weights / weights.sum(axis=1, keepdims=True),
            self.points,
            (axes / sizes[..., None, :]) @ axes.mT,
        )
        return mixture[np.arange(len(order))[:, None], order]


def climb(
    evaluate: Evaluate, starts: FloatArray, held: IntArray, step: float | None = None
) -> Peaks:
    """The peaks reached from `starts`, shape (targets, starts, dimension), by Levenberg's method.

    The gradient is that of the whole log density, so the peaks are exact for any noise. The
    coordinates that are `held`, such as those of integers, keep the values that they start with.
    """
    count, each, size = starts.shape
    owners = np.arange(count).repeat(each)
    points = starts.reshape(-1, size).clip(1 - SCORE_LIMIT, SCORE_LIMIT - 1)
    step = step or _step(
        evaluate, points[:: 1 + len(points) // 16], owners[:: 1 + len(points) // 16]
    )
    levels, slopes, curvatures = _local(evaluate, points, owners, held, step)
    damping, active = np.zeros(len(points)), np.flatnonzero(np.isfinite(levels))
    for _ in range(MOST_STEPS):
        moves, gains = _moves(slopes[active], curvatures[active], damping[active])
        best = levels.reshape(count, each).max(axis=1)[owners[active]]
        beaten = (levels[active] + HOPE * gains < best - HOPELESS) | _joined(
            points, levels, curvatures, active, moves, each
        )
        levels[active[beaten]] = -np.inf
        going = ~beaten & (gains > LEAST_GAIN)
        if not len(active := active[going]):
            break
        moves = moves[going]
        trial = (points[active] + moves).clip(step - SCORE_LIMIT, SCORE_LIMIT - step)
        found = _local(evaluate, trial, owners[active], held, step)
        better = found[0] > levels[active]
        # This much more damping about halves a step that failed.
        along = np.vecdot(slopes[active], moves) / np.vecdot(moves, moves)
        damping[active] = np.where(better, damping[active] / 5, 2 * damping[active] + along)
        for whole, part in zip((points, levels, slopes, curvatures), (trial, *found), strict=True):
            whole[active[better]] = part[better]
    order = np.argsort(-levels.reshape(count, each), axis=1, kind="stable")
    order = order[:, : np.isfinite(levels).reshape(count, each).sum(axis=1).max(initial=1)]
    order += each * np.arange(count)[:, None]
    return Peaks(points[order], levels[order], curvatures[order], step)


def _step(evaluate: Evaluate, points: FloatArray, owners: IntArray) -> float:
    def residuals(scores: FloatArray) -> FloatArray:
        return evaluate(scores[:, None], owners)[1][:, 0]

    return serving_step(residuals, points, residuals(points))


def _local(
    evaluate: Evaluate, points: FloatArray, owners: IntArray, held: IntArray, step: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The log density, its gradient and its curvature at each point."""
    size = points.shape[1]
    levels, residuals = evaluate(points[:, None] + step * np.eye(size + 1, size, -1), owners)
    with np.errstate(all="ignore"):
        # What the squares leave out is differenced alone, so that no large curvature biases it.
        rest = levels + np.vecdot(residuals, residuals) / 2
        jacobian, rise = ((part[:, 1:] - part[:, :1]) / step for part in (residuals, rest))
        jacobian[~np.isfinite(jacobian)] = 0
        slopes = np.where(np.isfinite(rise), rise, 0.0) - np.vecdot(jacobian, residuals[:, :1])
        curvatures = jacobian @ jacobian.mT
        sound = np.isfinite(levels[:, 0] + slopes.sum(axis=1) + curvatures.sum(axis=(1, 2)))
    curvatures[~sound] = np.eye(size)
    slopes[:, held], curvatures[:, held], curvatures[:, :, held] = 0, 0, 0
    curvatures[:, held, held] = HELD_CURVATURE
    return np.where(sound, levels[:, 0], -np.inf), slopes, curvatures


def _moves(
    slopes: FloatArray, curvatures: FloatArray, damping: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Each damped step, and the gain that it would bring were it not cut short."""
    diagonal = 1e-13 * curvatures.diagonal(0, 1, 2) + damping[:, None] + 1e-9
    damped = curvatures + diagonal[:, None] * np.eye(slopes.shape[1])
    moves = np.linalg.solve(damped, slopes[..., None])[..., 0]
    lengths = np.abs(moves).max(axis=1, keepdims=True, initial=0)
    return moves / np.maximum(1, lengths / LONGEST_STEP), np.vecdot(moves, slopes) / 2


def _joined(
    points: FloatArray,
    levels: FloatArray,
    curvatures: FloatArray,
    active: IntArray,
    moves: FloatArray,
    each: int,
) -> Any:
    """Which climbs are about to come within a standard deviation of a higher one."""
    if each == 1:
        return False
    others = (active - active % each)[:, None] + np.arange(each)
    gaps = (points[active] + moves)[:, None] - points[others]
    with np.errstate(all="ignore"):
        near = np.vecdot((curvatures[others] @ gaps[..., None])[..., 0], gaps) < 1
    tied = (levels[others] == levels[active, None]) & (others < active[:, None])
    return (near & ((levels[others] > levels[active, None]) | tied)).any(axis=1)
