"""A triangular map from standard normal points onto a curved ridge or a funnel.

The coordinates are drawn in stages, the widest first. After each stage the rest are moved to their
peak given those before, and take the curvature there. What a stage does depends only on the earlier
ones, so the map's Jacobian is known exactly, however rough those peaks are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, IntArray, product
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.newton import LONGEST_STEP

# `residuals(points, targets)` takes points of shape (some, points, dimension).
Residuals: TypeAlias = Callable[[FloatArray, IntArray], FloatArray]
# A stage takes the directions that are within this factor as wide as the widest left.
ALIKE, MOST_STAGES = 5.0, 4
# A step that would gain less than this is the last of its stage.
LEAST_GAIN, MOST_STEPS = 2.0, 6


@dataclass(frozen=True)
class Triangular:
    """Arrays have an axis over targets in front, and act on rows."""

    residuals: Residuals
    centres: FloatArray  # (targets, 1, dimension)
    axes: FloatArray  # (targets, directions, dimension), each one standard deviation at the centre
    cuts: tuple[int, ...]  # the number of directions drawn before each stage, and in all
    reach: FloatArray  # (targets, directions): what spans the prior in the widest, and else 1
    step: float

    @classmethod
    def of(
        cls,
        residuals: Residuals,
        peaks: Mixture,
        prior: Mixture,
        noise: tuple[int, bool],
        step: float,
    ) -> "Triangular":
        """For one normal at each peak.

        `noise` says how many last coordinates set the others' widths, and whether they vary enough
        to need a stage of their own. They are drawn first, since residuals do not show their peak.
        """
        covariances, (count, apart) = peaks.covariances[:, 0], noise
        rest, levels = np.split(np.arange(covariances.shape[1]), [covariances.shape[1] - count])
        across = covariances[:, levels]
        first = np.linalg.solve(np.linalg.cholesky(across[:, :, levels]), across)
        root = np.linalg.cholesky(prior.covariances[:, 0][:, rest][:, :, rest])
        given = np.linalg.solve(root, (covariances - first.mT @ first)[:, rest][:, :, rest])
        variances, turns = np.linalg.eigh(np.linalg.solve(root, given.mT))
        widths = np.sqrt(np.maximum(variances, 1e-15 * variances[:, -1:]))[:, ::-1]
        axes = np.concatenate([first, np.zeros((len(first), len(rest), len(rest) + count))], axis=1)
        axes[:, count:, rest] = (root @ turns[..., ::-1] * widths[:, None]).mT
        typical, cuts = np.median(widths / widths[:, :1], axis=0), [0]
        while cuts[-1] < len(rest):
            last = len(cuts) == MOST_STAGES
            cuts.append(len(rest) if last else int((typical * ALIKE > typical[cuts[-1]]).sum()))
        reach = np.ones(axes.shape[:2])
        reach[:, :count] = 2
        reach[:, count : count + cuts[1]] = 1 / widths[:, : cuts[1]].clip(max=1)
        if count and apart:  # a funnel's mouth can hold most of a variance, and widens by itself
            reach = reach.clip(max=2)
            reach[:, :count] = (1 / first[:, :, levels].diagonal(0, 1, 2)).clip(2)
        stages = tuple(sorted({0, *(cut + count for cut in cuts[not apart :])}))
        return cls(residuals, peaks.means, axes, stages, reach, step)

    @property
    def cost(self) -> int:
        """About how many evaluations a draw takes."""
        return 1 + sum(2 * (self.cuts[-1] - cut + 1) for cut in self.cuts[1:-1])

    def __call__(self, base: FloatArray, targets: IntArray) -> tuple[FloatArray, FloatArray]:
        """The points of these targets, and the log of the factor by which volumes grow there."""
        axes, first = self.axes[targets], self.cuts[1]
        points = self.centres[targets] + product(base[..., :first], axes[:, :first])
        log_volume = np.linalg.slogdet(axes)[1][:, None]
        for start, end in pairwise(self.cuts[1:]):
            roots = self._settle(points, targets, axes[:, start:])[..., : end - start]
            points += product(np.einsum("...ij,...j", roots, base[..., start:end]), axes[:, start:])
            log_volume = log_volume + np.log(roots.diagonal(0, 2, 3)).sum(axis=2)
        return points, log_volume

    def inverse(self, points: FloatArray, targets: IntArray) -> FloatArray:
        """The standard points that the map takes to these."""
        axes, first = self.axes[targets], self.cuts[1]
        inverse = np.linalg.inv(axes)
        base = (points - self.centres[targets]) @ inverse
        reached = self.centres[targets] + base[..., :first] @ axes[:, :first]
        for start, end in pairwise(self.cuts[1:]):
            roots = self._settle(reached, targets, axes[:, start:])[..., : end - start]
            gaps = ((points - reached) @ inverse)[..., start:end, None]
            base[..., start:end] = np.linalg.solve(roots[..., : end - start, :], gaps)[..., 0]
            reached += np.vecdot(roots, base[..., None, start:end]) @ axes[:, start:]
        return base

    def _settle(self, points: FloatArray, targets: IntArray, axes: FloatArray) -> FloatArray:
        """Move the points to their peaks along the axes, and give the covariances' lower roots."""
        size, lengths = axes.shape[1], np.abs(axes).max(axis=2, keepdims=True)
        steps = np.pad(self.step * axes / lengths, ((0, 0), (1, 0), (0, 0))).transpose(2, 0, 1)
        # Targets and draws go on the last axes, since NumPy is slow over many small matrices.
        flat, scales = np.moveaxis(points, 2, 0).reshape(len(steps), -1), lengths.swapaxes(0, 1)
        roots, going = np.empty((size, size, flat.shape[1])), np.ones(points.shape[:2], bool)
        for _ in range(MOST_STEPS):
            if not len(who := np.flatnonzero(going.any(axis=1))):
                break
            # Each target's unfinished draws come first, and others fill the rectangle.
            draws = np.argsort(~going[who], axis=1, kind="stable")[:, : going.sum(axis=1).max()]
            place = draws + points.shape[1] * who[:, None]
            around = flat.take(place, axis=1)[:, :, None] + steps.take(who, axis=1)[..., None]
            with np.errstate(all="ignore"):
                laid = around.reshape(len(flat), len(who), -1).transpose(1, 2, 0)
                found = self.residuals(laid, targets[who]).reshape(*around[0].shape, -1)
                found[:, 1:] -= found[:, :1]
                products = np.einsum("tinr,tjnr->ijtn", found[:, 1:], found).copy()
                products *= scales[:, None, who] / self.step
                products[:, 1:] *= scales[:, who] / self.step
                lost = ~(np.abs(products).max(axis=(0, 1)) < 1e100)
            products[..., lost] = np.eye(size, size + 1, 1)[..., None]
            root = _covariance_roots(products[:, 1:])
            pulls = -(root * products[:, :1]).sum(axis=0)
            moves = np.einsum("itn,tid->dtn", (root * pulls).sum(axis=1), axes[who], order="C")
            moves /= np.maximum(1, np.abs(moves).max(axis=0) / LONGEST_STEP)
            place = place[open_ := going.take(place)]
            flat[:, place] += moves[:, open_]
            roots[..., place] = root[..., open_]
            going.put(place, (pulls**2).sum(axis=0)[open_] > 2 * LEAST_GAIN)
        points[:] = flat.T.reshape(points.shape)
        return roots.transpose(2, 0, 1).reshape(*going.shape, size, size)


def _covariance_roots(rest: FloatArray) -> FloatArray:
    """Lower triangular L with L Lᵀ = the inverse of each (size, size, ...), which is used up."""
    least, roots = 1e-12 * np.einsum("ii...->i...", rest) + 1e-12, np.zeros(rest.shape)
    for last in range(len(rest) - 1, -1, -1):
        pivot = np.sqrt(rest[last, last].clip(0) + least[last])
        column, roots[last, last] = rest[:last, last] / pivot, 1
        rest[:last, :last] -= column[:, None] * column
        roots[last:, last] /= pivot
        roots[last:, :last] -= roots[last:, last, None] * column
    return roots
