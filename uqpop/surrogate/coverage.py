"""Whether runs that someone else designed cover the initial distribution.

Held-out runs say nothing about a region that no run visits, so a large one is refused.
"""

import numpy as np
from scipy import special, stats
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.surrogate.building import grid_inputs
from uqpop.surrogate.design import Sampling
from uqpop.surrogate.failures import quantiles

# An unvisited share of the initial distribution above this is refused; a smaller end is cut off.
LARGE_GAP = 0.1
# A gap counts only if random runs would leave it less often than this.
GAP_LEVEL = 1e-4
# Inputs whose ranks correlate more than this leave two corners empty.
STRONG_CORRELATION = 0.6
# A hole is this many times as wide as the widest that shuffling the runs' values leaves.
HOLE = 1.5
MOST_RUNS_COMPARED, PROBES, DRAWS = 2000, 512, 4096
# Crowding is judged in this many cells of the initial distribution.
CELLS = 64
# Runs closer than this share of an even design's spacing are at one place.
SAME_PLACE = 0.05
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
        _require_joint_changes(inputs, points)
        _require_independence(inputs, some)
        _require_no_holes(inputs, some)
    return low, high


def table_sampling(inputs: Initial, points: FloatArray) -> Sampling:
    """Weights that undo any crowding of these runs, and labels for those that nearly coincide.

    Either would flatter the error: a held-out run is easy to predict from a close neighbour.
    """
    distinct, rows = np.unique(points, axis=0, return_inverse=True)
    cube, draws = quantiles(inputs, distinct), quantiles(inputs, _draws(inputs))
    cells, drawn = (cdist(part, draws[:CELLS]).argmin(axis=1) for part in (cube, draws))
    counts = np.bincount(cells)[cells]
    expected = len(cube) * (np.bincount(drawn, minlength=CELLS)[cells] + 1) / len(draws)
    crowded = stats.poisson.sf(counts - 1, expected) < GAP_LEVEL / CELLS
    weights = np.where(crowded, expected / counts, 1.0)
    width = SAME_PLACE * len(cube) ** (-1 / len(inputs))
    # The offset keeps round numbers, which tables favour, off the edges of the boxes.
    places = np.unique(np.floor(cube / width + 1 / np.pi), axis=0, return_inverse=True)[1]
    return Sampling(weights[rows], np.zeros(len(points), bool), places[rows])


def _draws(inputs: Initial) -> FloatArray:
    return inputs.from_scores(sobol_normal(DRAWS, len(inputs), generator(0)))


def _missed_by_chance(runs: int, places: int) -> float:
    """The share that random runs miss, in any of so many places, with probability `GAP_LEVEL`."""
    return 1 - (GAP_LEVEL / places) ** (1 / runs)


def _discrete_ends(inputs: Initial, points: FloatArray, column: int) -> FloatArray:
    sample, values = _draws(inputs)[:, column], points[:, column]
    return np.array([np.mean(sample < values.min()), np.mean(sample > values.max())])


def _require_joint_changes(inputs: Initial, points: FloatArray) -> None:
    """Refuse a study of one input at a time, which shows no interaction and no error either."""
    usual = stats.mode(points).mode
    sample = _draws(inputs)
    changed, expected = (points != usual).astype(float), (sample != usual).astype(float)
    shares = expected.T @ expected / len(sample)
    large = max(LARGE_GAP, _missed_by_chance(len(points), len(inputs) ** 2))
    if len(pairs := np.argwhere((changed.T @ changed == 0) & (shares > large))):
        one, other = (f'"{inputs.names[i]}" from {usual[i]:.6g}' for i in pairs[0])
        raise UqpopError(
            f"No run changes both {one} and {other}, so nothing shows how they act together. "
            "Add runs that vary the inputs at once, as a Latin hypercube does."
        )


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
