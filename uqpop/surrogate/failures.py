"""The regions where a model fails, as far as its runs show.

Distances are taken between quantiles, where the initial distribution is uniform on a unit cube.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.distributions import Initial

NEIGHBOURS = 4
# Failures have a pattern if chance would cluster them so tightly less often than this.
PATTERN_LEVEL = 1e-3
# With fewer failures than this, the lack of a pattern does not show that they are random.
ENOUGH_TO_FORGIVE = 5
# Between a failure and a success the boundary is unknown; trust ends this much nearer the success.
MARGIN = 1.5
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


def clustering(cube: FloatArray, marked: BoolArray) -> float:
    """A bound on the chance that runs marked at random would lie so close together."""
    if marked.sum() < 2:
        return 1.0
    chances = [_chance(_neighbours(cube @ view, marked), marked) for view in _views(cube, marked)]
    return min(chances) * len(chances)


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
    """The regions of failures that do not cluster."""
    inputs, count = cube.shape[1], int(failed.sum())
    identity, good, lone = np.eye(inputs), cube[~failed], cube[failed]
    # In many dimensions, failures on one side or far out may yet be far from each other.
    shift = (lone.mean(axis=0) - cube.mean(axis=0)) / (cube.std(axis=0) + 1e-12)
    lopsided = special.chdtrc(inputs, count * shift @ shift) < PATTERN_LEVEL
    radii = ((cube - 0.5) ** 2).sum(axis=1)
    outer = np.sqrt(count) * (radii[failed].mean() - radii.mean()) / (radii.std() + 1e-12)
    chance = count >= ENOUGH_TO_FORGIVE and not lopsided and special.ndtr(-outer) > PATTERN_LEVEL
    regions, explained = [], np.zeros(count, bool)
    for view in [*identity, *([shift] if lopsided else [])]:
        # No run has succeeded this far along the direction.
        along, reached = lone @ view, good @ view
        beyond = (along > reached.max()) | (along < reached.min())
        if beyond.sum() > (1 if chance else 0):
            regions.append(
                FailedRegion(view[:, None], along[beyond, None], reached[:, None], MARGIN)
            )
            explained |= beyond
    if not chance and not explained.all():
        regions.append(FailedRegion(identity, lone[~explained], good, 1.0))
    return regions
