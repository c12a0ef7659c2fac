"""Derivatives and least-squares solutions for many points at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.sampling.target import Map
from uqpop.sampling.weights import pieces

# Steps in normal scores, for models in double precision, in single, and with a few printed digits.
STEP = 1e-5
STEPS = (STEP, 3e-3, 1e-1)
# Over a step that serves, the slope changes by less than this share of itself.
SMOOTH = 3e-3
# Levenberg's damping, as a share of the largest curvature.
LEAST_DAMPING, MOST_DAMPING = 1e-12, 1e3
# A longer step, in normal scores, would run into the flat ends of a bounded parameter.
LONGEST_STEP = 1.5


def jacobian(
    function: Map,
    scores: FloatArray,
    values: FloatArray,
    directions: FloatArray | None = None,
    step: float | None = None,
) -> FloatArray:
    """Forward differences of `function`, shape (points, values, directions); 0 where undefined.

    `values` is the function at `scores`. `directions` has one per row; by default, the axes.
    A call may hold several steps from each point, one after another.
    """
    directions = np.eye(scores.shape[1]) if directions is None else directions
    step = step or serving_step(function, scores, values)
    slopes = np.empty((*values.shape, len(directions)))
    with np.errstate(invalid="ignore", over="ignore"):
        for some in pieces(len(directions), values.size):
            points = scores[:, None] + step * directions[some]
            ahead = function(points.reshape(-1, scores.shape[1]))
            ahead = ahead.reshape(*points.shape[:2], values.shape[1])
            slopes[..., some] = ahead.mT - values[..., None]
        return np.nan_to_num(slopes / step, nan=0.0, posinf=0.0, neginf=0.0)


def serving_step(function: Map, scores: FloatArray, values: FloatArray) -> float:
    """The shortest step over which the function is smooth; a longer one if it rounds its values."""
    return smoothest(
        lambda move: (function(scores + move), values, function(scores - move)), scores.shape[1]
    )


def smoothest(around: Callable[[FloatArray], Any], size: int) -> float:
    """The same, where `around(move)` gives the values ahead of some points, at them, and behind."""
    direction, roughness = np.cos(np.arange(size)) / np.sqrt(size), []
    for step in STEPS:
        with np.errstate(invalid="ignore", over="ignore"):
            ahead, values, behind = around(step * direction)
            ahead, behind = ahead - values, behind - values
            bend, rise = (np.nansum(np.abs(part), axis=1) for part in (ahead + behind, ahead))
        roughness.append(np.median(bend[rise > 0] / rise[rise > 0]) if rise.any() else np.inf)
        if roughness[-1] < SMOOTH:
            break
    return STEPS[int(np.argmin(np.nan_to_num(roughness, nan=np.inf)))]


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
    damping, step = np.full(len(scores), 1e-6), 0.0
    for _ in range(iterations):
        active = active[(costs[active] > tolerance**2) & np.isfinite(costs[active])]
        if not len(active):
            break
        own = partial(_for_rows, residuals, active)
        step = step or serving_step(own, scores[active], misses[active])
        slopes = jacobian(own, scores[active], misses[active], step=step)
        with np.errstate(over="ignore", invalid="ignore"):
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


def _for_rows(
    residuals: Callable[[FloatArray, IntArray], FloatArray], rows: IntArray, scores: FloatArray
) -> FloatArray:
    return residuals(scores, rows.repeat(len(scores) // len(rows)))


def _cost(misses: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.nan_to_num(np.einsum("ij,ij->i", misses, misses), nan=np.inf, posinf=np.inf)


def _damped_step(slopes: FloatArray, misses: FloatArray, damping: FloatArray) -> FloatArray:
    curvature = slopes.mT @ slopes
    ridge = damping * np.trace(curvature, axis1=1, axis2=2) + np.finfo(float).tiny ** 0.5
    curvature += ridge[:, None, None] * np.eye(slopes.shape[2])
    step = np.linalg.solve(curvature, slopes.mT @ misses[:, :, None])[:, :, 0]
    return step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP)
