"""Coordinates in which a target is nearly normal, so that a sampler can take long steps."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.newton import LONGEST_STEP, jacobian, serving_step
from uqpop.sampling.target import Map, Target

# A direction is thin if the residuals hold it to less than a third of its initial spread.
THIN = 3.0
NEWTON_STEPS = 8
# In units of the residuals' tolerance.
NEWTON_TOLERANCE = 1e-4


class Coordinates(Protocol):
    """A change of variables from normal scores. Arrays have shape (points, dimension)."""

    def forward(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The coordinates of these scores, and the log Jacobian determinant there."""

    def backward(self, coordinates: FloatArray, origins: FloatArray) -> FloatArray:
        """The scores at these coordinates, sought from `origins`; NaN where there are none."""


@dataclass(frozen=True)
class Cube:
    """The marked scores as probabilities. A linear model of uniform ones is linear here."""

    marked: BoolArray

    def forward(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        coordinates = scores.copy()
        coordinates[:, self.marked] = special.ndtr(scores[:, self.marked])
        return coordinates, log_standard_normal(scores[:, self.marked])

    def backward(self, coordinates: FloatArray, origins: FloatArray) -> FloatArray:
        scores = coordinates.copy()
        scores[:, self.marked] = special.ndtri(coordinates[:, self.marked])
        return scores


@dataclass(frozen=True)
class Ridge:
    """The residuals themselves across a thin, curved ridge, and the scores along it.

    Going backward takes Newton's method, which may find another solution or none. A step counts
    only if the same method leads back (Zappa, Holmes-Cerfon and Goodman, 2018). A target's `levels`
    are the last coordinates, so a funnel is as wide in its neck as in its mouth.
    """

    SAME_POINT: ClassVar[float] = 1e-3  # in normal scores

    residuals: Map
    combinations: FloatArray  # (residuals, thin directions)
    across: FloatArray  # (thin directions, dimension)
    along: FloatArray  # (other directions, dimension)
    step: float  # for finite differences

    @classmethod
    def near(cls, target: Target, examples: FloatArray, rng: np.random.Generator) -> "Ridge | None":
        """The coordinates of the ridge near one of `examples`; None if no direction is thin."""
        # The slope over a neighbourhood serves more chains than the slope at one point, and unlike
        # the mean slope it does not vanish on a ring.
        distances = ((examples - examples[rng.integers(len(examples))]) ** 2).sum(axis=1)
        points = examples[np.argsort(distances)[: len(examples) // 4 : 8]]
        residuals, levels, axes = target.residuals, list(target.levels), np.eye(points.shape[1])
        free = np.delete(axes, levels, axis=0)
        points[:, levels] = points[:, levels].min(axis=0)
        values = residuals(points)
        step = serving_step(residuals, points, values)
        slopes = jacobian(residuals, points, values, free, step).mean(axis=0)
        # Dependent residuals are many, and their full set of combinations would be huge.
        left, sizes, right = np.linalg.svd(slopes, full_matrices=len(slopes) < slopes.shape[1])
        thin = int((sizes > THIN).sum())
        across, along = right[:thin] @ free, np.vstack([right[thin:] @ free, axes[levels]])
        return cls(residuals, left[:, :thin], across, along, step) if thin else None

    def _offsets(self, scores: FloatArray) -> FloatArray:
        with np.errstate(invalid="ignore"):
            return self.residuals(scores) @ self.combinations

    def forward(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        offsets = self._offsets(scores)
        slopes = jacobian(self._offsets, scores, offsets, self.across, self.step)
        return np.hstack([offsets, scores @ self.along.T]), np.linalg.slogdet(slopes)[1]

    def backward(self, coordinates: FloatArray, origins: FloatArray) -> FloatArray:
        scores = self.solve(coordinates, origins)
        found = np.flatnonzero(np.isfinite(scores[:, 0]))
        if len(found):
            homes = origins[found]
            back = self.solve(
                np.hstack([self._offsets(homes), homes @ self.along.T]), scores[found]
            )
            scores[found[~(np.abs(back - homes).max(axis=1) < self.SAME_POINT)]] = np.nan
        return scores

    def solve(self, coordinates: FloatArray, origins: FloatArray) -> FloatArray:
        """`backward` without the check that the way leads back."""
        thin = len(self.across)
        scores = origins @ self.across.T @ self.across + coordinates[:, thin:] @ self.along
        solved, active = np.full(scores.shape, np.nan), np.arange(len(scores))
        for _ in range(NEWTON_STEPS):
            active = active[np.abs(scores[active]).max(axis=1) <= SCORE_LIMIT]
            if not len(active):
                break
            offsets = self._offsets(scores[active])
            misses = offsets - coordinates[active, :thin]
            worst = np.abs(misses).max(axis=1)
            done = active[worst < NEWTON_TOLERANCE]
            solved[done] = scores[done]
            going = (worst >= NEWTON_TOLERANCE) & np.isfinite(worst)
            active = active[going]
            if not len(active):
                break
            slopes = jacobian(self._offsets, scores[active], offsets[going], self.across, self.step)
            regular = np.linalg.slogdet(slopes)[0] != 0
            active = active[regular]
            steps = np.linalg.solve(slopes[regular], misses[going][regular, :, None])[:, :, 0]
            steps /= np.maximum(1, np.abs(steps).max(axis=1, keepdims=True) / LONGEST_STEP)
            scores[active] -= steps @ self.across
        return solved
