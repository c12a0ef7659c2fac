"""Where a surrogate may be believed: inside its trained range, and away from failed runs.

Distances are taken between quantiles, where the initial distribution is uniform on a unit cube.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.errors import UqpopError
from uqpop.models import Initial

NEIGHBOURS = 4
# Failures have a pattern if chance would cluster them so tightly less often than this.
PATTERN_LEVEL = 1e-3
# With fewer failures than this, the lack of a pattern does not show that they are random.
ENOUGH_TO_FORGIVE = 5
# Between a failure and a success the boundary is unknown; trust ends this much nearer the success.
MARGIN = 1.5
# An unbounded input's trained range ends at this score, which one draw in 10⁹ passes.
FARTHEST_SCORE = 6.0
MOST_RUNS_COMPARED, MOST_INPUTS_PAIRED = 4000, 6


def quantiles(inputs: Initial, points: FloatArray) -> FloatArray:
    """The points in the unit cube, shape (points, inputs)."""
    return special.ndtr(inputs.to_scores(points))


@dataclass(frozen=True, eq=False)
class FailedRegion:
    """The points nearer to a failed run than to a good one, along the directions that matter."""

    view: FloatArray  # shape (inputs, directions), applied to quantiles
    failed: FloatArray  # shape (failed runs, directions)
    good: FloatArray  # shape (good runs, directions)
    margin: float

    @cached_property
    def _trees(self) -> tuple[KDTree, KDTree]:
        return KDTree(self.failed), KDTree(self.good)

    def contains(self, cube: FloatArray) -> BoolArray:
        """Which of these quantiles, shape (points, inputs), lie in the region."""
        to_failed, to_good = (tree.query(cube @ self.view)[0] for tree in self._trees)
        return to_failed < self.margin * to_good


def failed_regions(cube: FloatArray, failed: BoolArray) -> list[FailedRegion]:
    """The regions that these runs' failures mark out; none if they are scattered at random.

    Failures usually follow one or two inputs, or a mix of them. The view in which they cluster
    most is used, and the search goes on among those it leaves unexplained.
    """
    if not failed.any():
        return []
    chosen = generator(0).permutation(len(cube))[:MOST_RUNS_COMPARED]
    cube, failed = cube[chosen], failed[chosen]
    regions: list[FailedRegion] = []
    while failed.sum() > 1:
        views = list(_views(cube, failed))
        neighbours = [_neighbours(cube @ view, failed) for view in views]
        chances = [_chance(near, failed) for near in neighbours]
        best = int(np.argmin(chances))
        inside = _clustered(neighbours[best], failed)
        if chances[best] * len(views) > PATTERN_LEVEL or not inside.any():
            break
        view = views[best]
        regions.append(FailedRegion(view, cube[inside] @ view, cube[~failed] @ view, MARGIN))
        cube, failed = cube[~inside], failed[~inside]
    if failed.any():
        regions += _isolated(cube, failed)
    return regions


def _views(cube: FloatArray, failed: BoolArray) -> Iterator[FloatArray]:
    """Each input, groups of the most telling ones, and the direction that best separates."""
    inputs = cube.shape[1]
    identity = np.eye(inputs)
    yield from (identity[:, [column]] for column in range(inputs))
    if inputs == 1:
        return
    shift = cube[failed].mean(axis=0) - cube[~failed].mean(axis=0)
    narrowing = cube[failed].std(axis=0) - cube[~failed].std(axis=0)
    telling = np.argsort(-(shift**2 + 2 * narrowing**2))[:MOST_INPUTS_PAIRED]
    yield from (identity[:, list(pair)] for pair in combinations(telling, 2))
    yield from (identity[:, telling[:count]] for count in range(3, len(telling) + 1))
    if inputs > MOST_INPUTS_PAIRED:
        yield identity
    if failed.sum() > inputs:  # fewer points than that can always be separated from the rest
        yield shift[:, None]


def _neighbours(viewed: FloatArray, failed: BoolArray) -> IntArray:
    """The other runs nearest to each failed one, shape (failures, neighbours)."""
    viewed = viewed + 1e-9 * generator(0).random(viewed.shape)  # ties are broken at random
    count = min(NEIGHBOURS, int(failed.sum()) - 1)
    return KDTree(viewed).query(viewed[failed], count + 1)[1][:, 1:]


def _chance(neighbours: IntArray, failed: BoolArray) -> float:
    """The probability that random failures would have so many failed neighbours."""
    # Neighbours are mostly mutual, so each pair is counted once.
    hits, trials = failed[neighbours].sum() / 2, neighbours.size / 2
    rate = (failed.sum() - 1) / (len(failed) - 1)
    return float(special.betainc(hits, trials - hits + 1, rate)) if hits else 1.0


def _clustered(neighbours: IntArray, failed: BoolArray) -> BoolArray:
    """The failures whose neighbours mostly failed, and the failures beside those."""
    inside = np.zeros_like(failed)
    inside[failed] = failed[neighbours].mean(axis=1) > 0.5
    inside[neighbours[inside[failed]]] = True
    inside[failed] |= inside[neighbours].any(axis=1)
    return inside & failed


def _isolated(cube: FloatArray, failed: BoolArray) -> list[FailedRegion]:
    """The regions of failures that have no pattern."""
    identity, good, lone = np.eye(cube.shape[1]), cube[~failed], cube[failed]
    beyond = (lone > good.max(axis=0)) | (lone < good.min(axis=0))
    regions = [
        # No run has succeeded this far along the input.
        FailedRegion(identity[:, [i]], lone[beyond[:, i]][:, [i]], good[:, [i]], MARGIN)
        for i in np.flatnonzero(beyond.any(axis=0))
    ]
    lone = lone[~beyond.any(axis=1)]
    if failed.sum() >= ENOUGH_TO_FORGIVE and len(lone):
        # Chance explains them, unless a failure lies in a corner past all its good neighbours.
        near = good[KDTree(good).query(lone, [*range(1, min(len(good), 16) + 1)])[1]]
        outward = lone - 0.5
        lone = lone[(np.einsum("fi,fni->fn", outward, near - lone[:, None]) < 0).all(axis=1)]
    return [*regions, FailedRegion(identity, lone, good, 1.0)] if len(lone) else regions


@dataclass(frozen=True, eq=False)
class Domain:
    """The trained range of each input, less the regions where runs failed."""

    inputs: Initial
    low: FloatArray  # shape (inputs,)
    high: FloatArray
    regions: list[FailedRegion]

    def trusted(self, points: FloatArray) -> BoolArray:
        """Which points, shape (points, inputs), avoid unvisited ends and failed regions."""
        trusted = np.ones(len(points), bool)
        for column in np.flatnonzero((self.low > self.inputs.low) | (self.high < self.inputs.high)):
            values = points[:, column]
            trusted &= (values >= self.low[column]) & (values <= self.high[column])
        if self.regions:
            cube = quantiles(self.inputs, points)
            trusted &= np.isfinite(cube).all(axis=1)
            for region in self.regions:
                trusted[trusted] = ~region.contains(cube[trusted])
        return trusted

    def require_inside(self, points: FloatArray) -> None:
        """Refuse points outside the trained range or in a failed region."""
        low, high, slack = self._limits
        if (outside := ~((points >= low - slack[0]) & (points <= high + slack[1]))).any():
            row, i = np.argwhere(outside)[0]
            raise UqpopError(
                f'"{self.inputs.names[i]}" = {points[row, i]:.6g} is outside the trained range, '
                f"{low[i]:.6g} to {high[i]:.6g}. Train the surrogate on a range that holds it."
            )
        for region in self.regions:
            if (inside := region.contains(quantiles(self.inputs, points))).any():
                values = zip(self.inputs.names, points[inside.argmax()], strict=True)
                raise UqpopError(
                    f"The model is unknown at {', '.join(f'{n} = {x:.6g}' for n, x in values)}, "
                    f"because runs failed there: {self.describe(region)}. See the surrogate's "
                    "`failures`, then mend the model or narrow the range."
                )

    @cached_property
    def _limits(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The trained range with finite ends, and the rounding that a value on an end may have."""
        count = len(self.inputs)
        directions = np.vstack([np.eye(count), sobol_normal(64, count, generator(0))])
        directions *= FARTHEST_SCORE / np.linalg.norm(directions, axis=1, keepdims=True)
        far = self.inputs.from_scores(np.vstack([directions, -directions]))
        low = np.where(np.isfinite(self.low), self.low, far.min(axis=0))
        high = np.where(np.isfinite(self.high), self.high, far.max(axis=0))
        return low, high, 4 * np.spacing(np.abs([low, high]))

    def describe(self, region: FailedRegion) -> str:
        """The region's share of the initial distribution, and the ranges that hold it."""
        scores = sobol_normal(4096, len(self.inputs), generator(0))
        scores = scores[region.contains(special.ndtr(scores))]
        if not len(scores):
            return "under 0.1% of the initial distribution"
        points, weights = self.inputs.from_scores(scores), np.abs(region.view).max(axis=1)
        ranges = (
            f'"{self.inputs.names[i]}" from {points[:, i].min():.4g} to {points[:, i].max():.4g}'
            for i in np.flatnonzero(weights > weights.max() / 3)[:MOST_INPUTS_PAIRED]
        )
        return f"{len(scores) / 4096:.1%} of the initial distribution, with {' and '.join(ranges)}"
