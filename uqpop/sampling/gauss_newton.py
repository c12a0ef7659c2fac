"""The peaks of many densities at once, from several starts for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.newton import LONGEST_STEP, smoothest

# `evaluate(points, targets)` takes points of shape (some, points, dimension), each row for one of
# the targets. It gives their log densities, and residuals whose squares are most of −2 times those.
Evaluate: TypeAlias = Callable[[FloatArray, IntArray], tuple[FloatArray, FloatArray]]

# Most climbs take a few steps. One that follows a bent ridge takes many, and corrects each.
MOST_STEPS, CORRECTIONS = 150, 3
# A climb ends within about 0.05 standard deviations of its peak.
LEAST_GAIN = 1e-3
# Steps are damped unless they gain this share of what they promise.
KEPT_PROMISE = 0.25
# A climb is given up if this many times its next gain would leave it this far below another.
HOPE, HOPELESS = 30.0, 20.0
# A peak with less than this share of the mass is left to the proposal's defensive part.
LEAST_SHARE = 1e-5
# Climbs that differ by a tenth in a held coordinate count as apart.
HELD_CURVATURE = 100.0
ROUNDING = 1e-15  # of a curvature, as a share of the greatest


@dataclass(frozen=True)
class Peaks:
    """Each target's distinct peaks, highest first. Arrays start with axes (targets, peaks)."""

    points: FloatArray
    levels: FloatArray  # the log density; −∞ fills the places that are left
    precisions: FloatArray  # Gauss and Newton's curvature
    ends: IntArray  # how many climbs joined no other, those that were given up included
    hits: IntArray  # how many reached the highest peak
    step: float  # that serves for finite differences

    def __getitem__(self, targets: Any) -> "Peaks":
        parts = self.points[targets], self.levels[targets], self.precisions[targets]
        return Peaks(*parts, self.ends[targets], self.hits[targets], self.step)

    @property
    def count(self) -> IntArray:
        """The number of each target's peaks that are within a thousandth as high as its highest."""
        return (self.levels > self.levels[:, :1] - np.log(1e3)).sum(axis=1)

    @property
    def resolved(self) -> Any:
        """Whether rounding leaves anything of the least curvature at each highest peak."""
        sizes = np.linalg.eigvalsh(self.precisions[:, 0])
        return sizes[:, 0] > ROUNDING * sizes[:, -1]

    def replaced(self, targets: IntArray, other: "Peaks") -> "Peaks":
        """With the `other` peaks in place of these targets'."""
        places = np.arange(max(self.levels.shape[1], other.levels.shape[1]))
        whole, part = self._filled(places), other._filled(places)
        for one, another in zip(whole, part, strict=True):
            one[targets] = another
        return Peaks(*whole, self.step)  # type: ignore[call-arg]

    def as_in(self, parts: list["Peaks"]) -> "Peaks":
        """The same search, with all the peaks of these parts in place of its own."""
        each = ((own.points, own.levels, own.precisions) for own in parts)
        points, levels, precisions = map(np.hstack, zip(*each, strict=True))
        return replace(self, points=points, levels=levels, precisions=precisions).highest_first()

    def highest_first(self) -> "Peaks":
        """The same, put in order after peaks from several searches were set side by side."""
        order = np.arange(len(self.levels))[:, None], np.argsort(-self.levels, axis=1)
        parts = self.points[order], self.levels[order], self.precisions[order]
        return Peaks(*parts, self.ends, self.hits, self.step)

    def _filled(self, places: IntArray) -> list[Any]:
        own = places.clip(max=self.levels.shape[1] - 1)
        levels = np.where(own == places, self.levels[:, own], -np.inf)
        counts = self.ends.copy(), self.hits.copy()
        return [self.points[:, own], levels, self.precisions[:, own], *counts]

    @cached_property
    def laplace(self) -> Mixture:
        """A normal at each peak that counts, weighted by its mass; the heaviest comes first."""
        sizes, axes = np.linalg.eigh(self.precisions)
        sizes = np.maximum(sizes, ROUNDING * sizes[..., -1:]).clip(1e-2)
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


@dataclass(frozen=True)
class Surface:
    """Log densities, and how their slopes are taken.

    The coordinates that are `held`, such as those of integers, keep the values that they start
    with. Those at `levels` set the size of the noise, of which each target has so many `readings`.
    """

    evaluate: Evaluate
    held: IntArray
    levels: IntArray
    step: float
    readings: IntArray

    def at(self, points: FloatArray, owners: IntArray) -> list[FloatArray]:
        """The points, and the log density, its gradient and its curvature at each."""
        size, step, held = points.shape[1], self.step, self.held
        points = points.clip(step - SCORE_LIMIT, SCORE_LIMIT - step)
        levels, residuals = self.evaluate(
            points[:, None] + step * np.eye(size + 1, size, -1), owners
        )
        with np.errstate(all="ignore"):
            # What the squares leave out is differenced alone, so that no large curvature biases it.
            rest = levels + np.vecdot(residuals, residuals) / 2
            jacobian, rise = ((part[:, 1:] - part[:, :1]) / step for part in (residuals, rest))
            jacobian[~np.isfinite(jacobian)], rise[~np.isfinite(rise)] = 0, 0
            slopes = rise - np.vecdot(jacobian, residuals[:, :1])
            curvatures = jacobian @ jacobian.mT
            # The residuals show half of Fisher's information about a noise level.
            readings = self.readings[owners, None]
            curvatures[:, self.levels, self.levels] += rise[:, self.levels] ** 2 / readings
            sound = np.isfinite(levels[:, 0] + slopes.sum(axis=1) + curvatures.sum(axis=(1, 2)))
        curvatures[~sound], slopes[~sound] = np.eye(size), 0
        slopes[:, held], curvatures[:, held], curvatures[:, :, held] = 0, 0, 0
        curvatures[:, held, held] = HELD_CURVATURE
        return [points, np.where(sound, levels[:, 0], -np.inf), slopes, curvatures]


def smooth_step(
    residuals: Callable[[FloatArray, IntArray], FloatArray], starts: FloatArray, size: int
) -> float:
    """The step that serves for differences of the readings' `residuals` near these starts.

    Only the first `size` coordinates move, since the others are smooth however a model rounds.
    """
    every = 1 + starts[..., 0].size // 8
    points = starts.reshape(-1, starts.shape[2])[::every].clip(1 - SCORE_LIMIT, SCORE_LIMIT - 1)
    owners = np.arange(len(starts)).repeat(starts.shape[1])[::every]

    def around(move: FloatArray) -> FloatArray:
        moves = np.outer([1, 0, -1], move) @ np.eye(size, starts.shape[2])
        return residuals(points[:, None] + moves, owners).swapaxes(0, 1)

    return smoothest(around, size)


def climb(surface: Surface, starts: FloatArray, least_gain: float = LEAST_GAIN) -> Peaks:
    """The peaks reached from `starts`, shape (targets, starts, dimension), by Levenberg's method.

    The gradient is that of the whole log density, so the peaks are exact for any noise.
    """
    count, each, size = starts.shape
    owners = np.arange(count).repeat(each)
    state = surface.at(starts.reshape(-1, size).clip(1 - SCORE_LIMIT, SCORE_LIMIT - 1), owners)
    points, levels, slopes, curvatures = state
    damping, active = np.zeros(len(points)), np.flatnonzero(np.isfinite(levels))
    started, leaders = np.isfinite(levels), np.arange(len(points))
    for _ in range(MOST_STEPS):
        moves, gains = _moves(slopes[active], curvatures[active], damping[active])
        best = levels.reshape(count, each).max(axis=1)[owners[active]]
        leaders[active] = _joined(points, levels, curvatures, active, moves, each)
        beaten = (leaders[active] != active) | (levels[active] + HOPE * gains < best - HOPELESS)
        levels[active[beaten]] = -np.inf
        going = ~beaten & (gains > least_gain)
        if not len(active := active[going]):
            break
        moves = moves[going]
        # This much more damping about halves a step.
        along = np.vecdot(slopes[active], moves) / np.vecdot(moves, moves)
        found = surface.at(points[active] + moves, owners[active])
        steps = moves * (np.sqrt(along.clip(0)) / np.linalg.norm(moves, axis=1))[:, None]
        _regain_ridges(surface, found, levels[active], steps, owners[active])
        better = found[1] > levels[active]
        # A step that gains little of what it promised has overshot, and the next would swing back.
        easy = found[1] - levels[active] > KEPT_PROMISE * np.vecdot(slopes[active], moves) / 2
        damping[active] = np.where(easy, damping[active] / 5, 2 * damping[active] + along)
        for whole, part in zip(state, found, strict=True):
            whole[active[better]] = part[better]
    order = np.argsort(-levels.reshape(count, each), axis=1, kind="stable")
    order = order[:, : np.isfinite(levels).reshape(count, each).sum(axis=1).max(initial=1)]
    order += each * np.arange(count)[:, None]
    ends = np.bincount(owners[started & (leaders == np.arange(len(points)))], minlength=count)
    for _ in range(each.bit_length()):  # a climb may have joined one that joined another
        leaders = leaders[leaders]
    hits = (leaders.reshape(count, each) == order[:, :1]).sum(axis=1)
    return Peaks(points[order], levels[order], curvatures[order], ends, hits, surface.step)


def _regain_ridges(
    surface: Surface, found: list[FloatArray], former: FloatArray, steps: FloatArray, owners: Any
) -> None:
    """Bring back, across their `steps`, those climbs that have left a bent ridge and so fallen.

    Each step is scaled so that its square is the damping that would halve it.
    """
    rows = np.flatnonzero(found[1] <= former)
    for _ in range(CORRECTIONS * bool(len(rows))):
        stiff = found[3][rows] + 100 * steps[rows, None] * steps[rows, :, None]
        moves, gains = _moves(found[2][rows], stiff, np.vecdot(steps[rows], steps[rows]) / 10)
        hopeful = (found[1][rows] <= former[rows]) & (found[1][rows] + 1.1 * gains > former[rows])
        if not len(rows := rows[hopeful]):
            break
        again = surface.at(found[0][rows] + moves[hopeful], owners[rows])
        for whole, part in zip(found, again, strict=True):
            whole[rows] = part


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
) -> IntArray:
    """For each climb, a higher one that it is about to come within an sd of; or else itself."""
    if each == 1:
        return active
    others = (active - active % each)[:, None] + np.arange(each)
    # One product for each higher climb serves all of its target's, which saves many small ones.
    targets, which = np.unique(active // each, return_inverse=True)
    own = each * targets[:, None] + np.arange(each)
    place = np.arange(len(active)) - np.searchsorted(which, which)
    ahead = np.zeros((len(targets), 1, place.max(initial=0) + 1, points.shape[1]))
    ahead[which, 0, place] = points[active] + moves
    with np.errstate(all="ignore"):
        gaps = ahead - points[own][:, :, None]
        near = np.einsum("...i,...i", gaps @ curvatures[own], gaps)[which, :, place] < 1
    tied = (levels[others] == levels[active, None]) & (others < active[:, None])
    near &= (levels[others] > levels[active, None]) | tied
    return np.where(near.any(axis=1), others[:, 0] + near.argmax(axis=1), active)
