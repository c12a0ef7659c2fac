"""Derivatives and least-squares solutions for many points at once."""

from collections.abc import Callable

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.models import SCORE_LIMIT
from uqpop.sampling.target import Map

# In normal scores: small against any feature of a model, large against its rounding.
STEP = 1e-5
# Levenberg's damping, as a share of the largest curvature.
LEAST_DAMPING, MOST_DAMPING = 1e-12, 1e3
# A longer step, in normal scores, would run into the flat ends of a bounded parameter.
LONGEST_STEP = 1.5


def jacobian(
    function: Map, scores: FloatArray, values: FloatArray, directions: FloatArray | None = None
) -> FloatArray:
    """Forward differences of `function`, shape (points, values, directions); 0 where undefined.

    `values` is the function at `scores`. `directions` has one per row; by default, the axes.
    """
    directions = np.eye(scores.shape[1]) if directions is None else directions
    with np.errstate(invalid="ignore", over="ignore"):
        slopes = np.stack([function(scores + STEP * row) - values for row in directions], axis=2)
        return np.nan_to_num(slopes / STEP, nan=0.0, posinf=0.0, neginf=0.0)


def least_squares(
    residuals: Callable[[FloatArray, IntArray], FloatArray],
    starts: FloatArray,
    tolerance: float,
    iterations: int = 30,
) -> tuple[FloatArray, FloatArray]:
    """Scores that minimise each row's residuals, by Levenberg-Marquardt, and those residuals.

    `residuals(scores, rows)` has shape (rows, values). Each step is the shortest that serves, so a
    solution keeps the start's position along directions that the residuals do not see. A row
    stops when the norm of its residuals is below `tolerance` or no longer falls.
    """
    scores, active = starts.copy(), np.arange(len(starts))
    misses = residuals(scores, active)
    costs = _cost(misses)
    damping = np.full(len(scores), 1e-6)
    for _ in range(iterations):
        active = active[(costs[active] > tolerance**2) & np.isfinite(costs[active])]
        if not len(active):
            break
        slopes = jacobian(lambda z, rows=active: residuals(z, rows), scores[active], misses[active])  # type: ignore[misc]
        trial = scores[active] - _damped_step(slopes, misses[active], damping[active])
        trial = trial.clip(-SCORE_LIMIT, SCORE_LIMIT)
        trial_misses = residuals(trial, active)
        trial_costs = _cost(trial_misses)
        better = trial_costs < costs[active]
        stalled = better & (trial_costs > (1 - 1e-5) * costs[active])
        moved = active[better]
        scores[moved], misses[moved] = trial[better], trial_misses[better]
        costs[moved] = trial_costs[better]
        damping[active] = np.maximum(damping[active] * np.where(better, 0.1, 30), LEAST_DAMPING)
        active = active[~stalled & (damping[active] < MOST_DAMPING)]
    return scores, misses


def _cost(misses: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.nan_to_num(np.einsum("ij,ij->i", misses, misses), nan=np.inf, posinf=np.inf)


def _damped_step(slopes: FloatArray, misses: FloatArray, damping: FloatArray) -> FloatArray:
    curvature = slopes.mT @ slopes
    ridge = damping * np.trace(curvature, axis1=1, axis2=2) + np.finfo(float).tiny ** 0.5
    curvature += ridge[:, None, None] * np.eye(slopes.shape[2])
    step = np.linalg.solve(curvature, slopes.mT @ misses[:, :, None])[:, :, 0]
    return step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP)
