"""One output's error as a function of the inputs, in a form that is as quick as the output itself.

`residuals` estimates the error at some thousands of points. Its logarithm is then fitted by a few
smooth bumps, so that a likelihood which carries it stays cheap and differentiable.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, IntArray, generator, sobol_normal
from uqpop.surrogate import solvers
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.domain import FARTHEST_SCORE, Domain
from uqpop.surrogate.expansion import Expansion
from uqpop.surrogate.residuals import HeldOut, local_sd, principal_directions
from uqpop.surrogate.response import Response

# A longer curve has this many patterns of error, and each column takes the one most like its own.
PATTERNS = 32
# Points between runs, and far in unbounded tails, at which the error is estimated besides the rest.
BETWEEN_RUNS, FAR_POINTS = 768, 128
# A bump costs about as much as one term of an expansion, or a quarter of a kernel's centre.
LEAST_BUMPS, MOST_BUMPS = 16, 96
# Each round offers this many new bumps, where the fit is worst, until its logarithm is this close.
ROUNDS, OFFERED, CLOSE = 4, 160, 0.12
# The weight of a point that the bumps already overshoot.
DIPS = 0.75
# No bump is narrower than this in standardised coordinates: its squares would cancel.
NARROWEST = 1e-4
# The mean of fewer squares than this is too often small by chance.
LEAST_AVERAGED = 8
# Numbers in the table of one block of points, which then stays in a core's cache.
BLOCK_NUMBERS = 2**15


@dataclass(frozen=True, eq=False)
class LocalError:
    """sd = unit × exp(Σ heights / q²), where each q is a quadratic form in t and t @ directions."""

    directions: FloatArray  # shape (inputs, directions)
    forms: FloatArray  # shape (bumps, features); the first is the constant 1
    heights: FloatArray  # shape (bumps, patterns)
    limits: FloatArray  # of the sum, shape (2, patterns): it never leaves the range that was fitted
    patterns: IntArray  # shape (columns,)
    unit: FloatArray  # shape (columns,)

    def __call__(self, t: FloatArray, columns: IntArray | slice) -> FloatArray:
        """The standard deviation at standardised coordinates, shape (points, columns)."""
        wanted, place = np.unique(self.patterns[columns], return_inverse=True)
        heights, logs = self.heights[:, wanted].T, np.empty((len(wanted), len(t)))
        size = max(512, BLOCK_NUMBERS // len(self.forms))
        for start in range(0, len(t), size):
            features = _features(t[start : start + size], self.directions)
            logs[:, start : start + size] = heights @ _bumps(self.forms, features)
        low, high = self.limits[:, wanted, None]
        np.exp(logs.clip(low, high, out=logs), out=logs)
        return logs[place].T * self.unit[columns]


def _features(t: FloatArray, directions: FloatArray) -> FloatArray:
    """1, u and u², shape (features, points), where u is t followed by t @ directions."""
    inputs, count = len(directions), sum(directions.shape)
    features = np.empty((1 + 2 * count, len(t)))
    features[0], features[1 : inputs + 1] = 1.0, t.T
    np.matmul(directions.T, features[1 : inputs + 1], out=features[inputs + 1 : count + 1])
    np.square(features[1 : count + 1], out=features[count + 1 :])
    return features


def _bumps(forms: FloatArray, features: FloatArray) -> FloatArray:
    table = forms @ features
    return np.reciprocal(np.square(table, out=table), out=table)


def fit_local_error(
    response: Response,
    runs: HeldOut,
    domain: Domain,
    fresh: tuple[FloatArray, FloatArray],
    instability: FloatArray,
    unseen: FloatArray,
) -> LocalError:
    """The local error that these held-out runs show.

    `fresh` is weighted points that stand for the trusted distribution. Over them each column's root
    mean square is at least its entry in `instability`. `unseen` is an error that single
    held-out runs cannot show, such as that between a grid's levels, and counts everywhere.
    """
    core = response.core
    misses = runs.predicted - runs.values[np.concatenate(runs.folds)]
    rmse, kept, patterns = _patterns(misses)
    pairs = _neighbours(runs.points, core.coordinates(runs.points) / core.lengths, domain)
    points = np.vstack([np.mean(pairs, axis=0), fresh[0], _far(domain)])
    directions = principal_directions(response, core.coordinates(runs.points))
    some = HeldOut(runs.points, runs.values[:, kept], runs.folds, runs.predicted[:, kept])
    sd = local_sd(response.restricted(kept), some, points, pairs, directions, domain)
    unit = np.maximum(rmse, unseen)
    relative = sd / np.where(unit > 0, unit, 1.0)[kept]
    relative = np.hypot(relative, np.sqrt(1 - (rmse / np.where(unit > 0, unit, 1.0))[kept] ** 2))
    relative = np.nan_to_num(relative, nan=np.inf).clip(1e-12, 1e12)  # of an overflowing tail

    overall = np.sqrt(fresh[1] @ relative[len(pairs[0]) :][: len(fresh[1])] ** 2)
    unit = np.maximum(unit, instability / overall[patterns])
    return _through(response, points, np.log(relative), directions, patterns, unit)


def local_error_from(
    response: Response, points: FloatArray, misses: FloatArray, runs: int
) -> LocalError:
    """The local error that follows the size of `misses`, shape (points, columns).

    A fit to so many `runs` crosses the truth about once between two of them. Such luck is not to
    be counted on, so the squares are averaged over that distance.
    """
    rmse, kept, patterns = _patterns(misses)
    t = response.core.coordinates(points)
    near = KDTree(t).query(t, max(LEAST_AVERAGED, len(t) // runs))[1]
    squares = (misses[:, kept] / np.where(rmse > 0, rmse, 1.0)[kept]) ** 2
    logs = np.log(squares[near].mean(axis=1).clip(1e-24)) / 2
    return _through(response, points, logs, principal_directions(response, t), patterns, rmse)


def _patterns(misses: FloatArray) -> tuple[FloatArray, IntArray, IntArray]:
    """Each column's root mean square; the columns that serve as patterns; each one's pattern."""
    rmse = root_mean_square(misses)
    sizes = np.abs(misses) / np.where(rmse > 0, rmse, 1.0)
    varying = np.flatnonzero(rmse > 0) if rmse.any() else np.arange(len(rmse))
    kept = np.unique(varying[np.linspace(0, len(varying) - 1, PATTERNS).round().astype(np.intp)])
    patterns = (sizes.T @ sizes[:, kept]).argmax(axis=1)
    patterns[kept] = np.arange(len(kept))
    return rmse, kept, patterns


def _through(
    response: Response,
    points: FloatArray,
    logs: FloatArray,
    directions: FloatArray,
    patterns: IntArray,
    unit: FloatArray,
) -> LocalError:
    """The local error whose logarithm over `unit` is close to `logs` at `points`."""
    core = response.core
    terms = len(core.coefficients) * (1 if isinstance(core, Expansion) else 4)
    most = int(np.clip(terms, LEAST_BUMPS, MOST_BUMPS))
    forms, heights = _fit_bumps(core.coordinates(points), logs, directions, core.lengths, most)
    limits = np.array([logs.min(axis=0), logs.max(axis=0)])
    return LocalError(directions, forms, heights, limits, patterns, unit)


def _neighbours(
    points: FloatArray, scaled: FloatArray, domain: Domain
) -> tuple[FloatArray, FloatArray]:
    """Pairs of neighbouring runs. The second takes the first one's discrete inputs."""
    if points.shape[1] == 1 and not domain.inputs.discrete.any():
        levels = np.unique(points, axis=0)  # on a line, the second nearest may lie past the first
        return levels[:-1], levels[1:]
    count = min(len(points) - 1, -(-BETWEEN_RUNS // len(points)), 2 * points.shape[1] + 1)
    starts = generator(0).permutation(len(points))[:BETWEEN_RUNS]
    ends = np.argsort(cdist(scaled[starts], scaled), axis=1)[:, 1 : count + 1]
    one, other = points[np.repeat(starts, count)], points[ends.ravel()]
    return one, np.where(domain.inputs.discrete, one, other)


def _far(domain: Domain) -> FloatArray:
    """Trusted points out to the ends of the trained range, where small probabilities lie."""
    count = len(domain.inputs)
    scores = sobol_normal(FAR_POINTS, count, generator(0))
    radii = np.linspace(FARTHEST_SCORE / 2, FARTHEST_SCORE, FAR_POINTS)[:, None]
    points = domain.inputs.from_scores(radii * scores / np.linalg.norm(scores, axis=1)[:, None])
    return points[domain.trusted(points)]


def _fit_bumps(
    t: FloatArray, logs: FloatArray, directions: FloatArray, lengths: FloatArray, most: int
) -> tuple[FloatArray, FloatArray]:
    """The forms and heights of at most `most` bumps that follow `logs`, by matching pursuit."""
    rng, features = generator(0), _features(t, directions)
    inputs, count = len(directions), sum(directions.shape)
    u = features[1 : count + 1].T
    # A bump is round in the fit's own metric, or a ridge across one input or one direction.
    ball = np.r_[lengths.min() / lengths, np.zeros(count - inputs)]
    shapes = np.vstack([ball, np.eye(count)]) / (u.std(axis=0) + NARROWEST)
    odds = np.r_[2.0, np.full(inputs, 1 / inputs), np.full(count - inputs, 1 / 3)]
    peaks = np.exp((logs - np.quantile(logs, 0.75, axis=0)).max(axis=1).clip(0, 2) / 2)
    forms, heights = np.eye(1, len(features)), logs.mean(axis=0, keepdims=True)
    left = logs - heights
    for _ in range(ROUNDS):
        # Too small an error is worse than too large a one, so peaks count for more than dips.
        weights = peaks * np.where(left.mean(axis=1) < 0, DIPS, 1.0)
        targets, misfit = logs * weights[:, None], (left**2).mean(axis=1) * weights**2
        if misfit.mean() < CLOSE**2:
            break
        centres = u[rng.choice(len(u), OFFERED, p=misfit / misfit.sum())]
        scales = shapes[rng.choice(len(shapes), OFFERED, p=odds / odds.sum())] ** 2
        distances = (scales * centres**2).sum(axis=1)[:, None] + np.hstack(
            [-2 * scales * centres, scales]
        ) @ features[1:]
        # Each reaches a random share of the points, from a few to all, evenly in the logarithm.
        reached = np.exp(rng.uniform(np.log(min(4, len(u) - 1)), np.log(len(u)), OFFERED))
        squares = np.sort(distances, axis=1)[np.arange(OFFERED), reached.astype(np.intp)]
        scales /= np.maximum(2 * squares, NARROWEST**2)[:, None]
        new = np.column_stack(
            [1 + (scales * centres**2).sum(axis=1), -2 * scales * centres, scales]
        )
        forms = np.vstack([forms, new])
        matrix = _bumps(forms, features) * weights
        sizes = root_mean_square(matrix.T)[:, None]
        solution = solvers.matching_pursuit(matrix / sizes, targets, np.zeros(len(forms)), most)
        forms, heights = forms[solution.terms], solution.coefficients / sizes[solution.terms]
        left = logs - _bumps(forms, features).T @ heights
    return forms, heights
