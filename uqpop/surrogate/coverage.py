"""Whether runs that someone else designed cover the initial distribution.

Held-out runs say nothing about a region that no run visits, so a large one is refused.
"""

import numpy as np
from scipy import special, stats
from scipy.spatial import KDTree

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.errors import UqpopError
from uqpop.models import Initial
from uqpop.surrogate.building import grid_inputs
from uqpop.surrogate.failures import quantiles

# An unvisited share of the initial distribution above this is refused; a smaller end is cut off.
LARGE_GAP = 0.1
# A gap counts only if random runs would leave it less often than this.
GAP_LEVEL = 1e-4
# Inputs whose ranks correlate more than this leave two corners empty.
STRONG_CORRELATION = 0.6
# A hole is this many times as wide as the widest that shuffling the runs' values leaves.
HOLE = 1.5
MOST_RUNS_COMPARED, PROBES = 2000, 512
_REMEDY = "Add runs there, or narrow `initial` to what the runs cover."


def trained_range(inputs: Initial, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The lowest and highest value of each input that these runs vouch for."""
    points = np.unique(points, axis=0)
    cube, grid = quantiles(inputs, points), grid_inputs(points)
    low, high = inputs.low.copy(), inputs.high.copy()
    for column, name in enumerate(inputs.names):
        values, ranks = np.sort(points[:, column]), np.sort(cube[:, column])
        seen = f'The runs have "{name}" only from {values[0]:.6g} to {values[-1]:.6g}'
        if values[0] == values[-1]:
            raise UqpopError(f'Every run has "{name}" = {values[0]:.6g}. Vary it, or leave it out.')
        ends = np.array([ranks[0], 1 - ranks[-1]])
        if inputs.discrete[column]:  # a rank is the middle of its value's step
            ends = _discrete_ends(inputs, points, column)
        ends[ends < _missed_by_chance(len(points), 2 * len(inputs))] = 0.0
        if ends.sum() > LARGE_GAP:
            raise UqpopError(
                f"{seen}, which leaves {ends.sum():.0%} of its distribution unvisited. {_REMEDY}"
            )
        low[column] = values[0] if ends[0] else low[column]
        high[column] = values[-1] if ends[1] else high[column]
        widest = int(np.diff(ranks).argmax())
        gap = ranks[widest + 1] - ranks[widest]
        by_chance = _missed_by_chance(len(np.unique(values)), len(inputs) * len(points))
        if gap > max(by_chance, LARGE_GAP) and not (grid[column] or inputs.discrete[column]):
            raise UqpopError(
                f'No run has "{name}" between {values[widest]:.6g} and {values[widest + 1]:.6g}, '
                f"which is {gap:.0%} of its distribution. {_REMEDY}"
            )
    if len(inputs) > 1:
        some = generator(0).permutation(cube)[:MOST_RUNS_COMPARED]
        _require_independence(inputs, some)
        _require_no_holes(inputs, some)
    return low, high


def _missed_by_chance(runs: int, places: int) -> float:
    """The share that random runs miss, in any of so many places, with probability `GAP_LEVEL`."""
    return 1 - (GAP_LEVEL / places) ** (1 / runs)


def _discrete_ends(inputs: Initial, points: FloatArray, column: int) -> FloatArray:
    sample = inputs.from_scores(sobol_normal(4096, len(inputs), generator(0)))[:, column]
    values = points[:, column]
    return np.array([np.mean(sample < values.min()), np.mean(sample > values.max())])


def _require_independence(inputs: Initial, cube: FloatArray) -> None:
    level, runs = GAP_LEVEL / len(inputs) ** 2, len(cube)
    if special.gammaln(runs + 1) < -np.log(level):
        return  # so few runs fall in perfect order by chance
    correlation = np.triu(np.corrcoef(stats.rankdata(cube, axis=0).T), 1)
    first, second = np.unravel_index(np.abs(correlation).argmax(), correlation.shape)
    strongest, chance = correlation[first, second], -special.ndtri(level) / np.sqrt(runs - 3)
    if abs(strongest) > max(STRONG_CORRELATION, np.tanh(chance)):
        raise UqpopError(
            f'In the runs "{inputs.names[first]}" and "{inputs.names[second]}" move together (rank '
            f"correlation {strongest:.2f}) more than `initial` says, so much of it is unvisited. "
            "Add runs that vary them separately, or give their joint distribution."
        )


def _require_no_holes(inputs: Initial, cube: FloatArray) -> None:
    """Compare the runs with the same values shuffled, which fill the cube as well as they can."""
    rng = generator(0)
    probes = special.ndtr(sobol_normal(PROBES, len(inputs), rng))

    def reach(runs: FloatArray) -> float:
        return float(np.quantile(KDTree(runs).query(probes)[0], 1 - LARGE_GAP))

    if reach(cube) > HOLE * max(reach(rng.permuted(cube, axis=0)) for _ in range(8)):
        farthest = inputs.from_scores(special.ndtri(probes))[KDTree(cube).query(probes)[0].argmax()]
        where = ", ".join(f"{n} = {x:.4g}" for n, x in zip(inputs.names, farthest, strict=True))
        raise UqpopError(
            f"The runs leave over {LARGE_GAP:.0%} of the initial distribution unvisited, around "
            f"{where}. {_REMEDY}"
        )
