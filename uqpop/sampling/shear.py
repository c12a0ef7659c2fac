"""A map that bends straight draws onto a curved ridge, and keeps every volume.

Precise readings of few quantities leave a thin ridge of parameters. Each draw is moved across the
ridge by an amount that depends only on its place along it, so its density does not change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, IntArray

# `residuals(points, targets)` takes points of shape (some, points, dimension).
Residuals: TypeAlias = Callable[[FloatArray, IntArray], FloatArray]
STEP, CHORD_STEPS = 1e-3, 2


@dataclass(frozen=True)
class Shear:
    """Arrays have an axis over targets in front, and act on rows."""

    residuals: Residuals
    centres: FloatArray  # (targets, 1, dimension), on the ridge
    at_centres: FloatArray
    along: FloatArray  # projects a deviation on the ridge's tangent
    across: FloatArray  # from a change of the residuals to the move that undoes it

    @classmethod
    def of(cls, residuals: Residuals, centres: FloatArray, factors: FloatArray) -> "Shear":
        """For ridges through these centres, in priors with these roots of their covariances."""
        steps = np.concatenate([0 * centres, STEP * factors.mT], axis=1)
        found = residuals(centres + steps, np.arange(len(centres)))
        slopes = np.nan_to_num((found[:, 1:] - found[:, :1]) / STEP).clip(-1e50, 1e50)
        left, sizes, right = np.linalg.svd(slopes, full_matrices=False)
        # The thin directions are those nearer the thinnest than the widest, by their ratios.
        thin = (sizes**2 > sizes[:, :1] * sizes[:, -1:])[..., None]
        axes = left.mT @ factors.mT
        along = np.linalg.inv(axes) @ (axes * ~thin)
        across = right.mT @ (axes * thin / sizes.clip(1e-300)[..., None])
        return cls(residuals, centres, found[:, :1], along, across)

    def __call__(self, points: FloatArray, targets: IntArray) -> FloatArray:
        """The points of these targets, moved."""
        centres, shift = self.centres[targets], np.zeros(points.shape)
        tangent = centres + (points - centres) @ self.along[targets]
        for _ in range(CHORD_STEPS):
            with np.errstate(all="ignore"):
                changes = self.residuals(tangent + shift, targets) - self.at_centres[targets]
                shift -= np.nan_to_num(changes @ self.across[targets]).clip(-3, 3)
        return points + shift
