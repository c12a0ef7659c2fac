"""Samples of every posterior in a batch, each by the cheapest way that passes its own check."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.errors import UqpopError
from uqpop.inference.methods import (
    ENOUGH,
    ENOUGH_IN_FEW,
    SHARE_FOR_KL,
    Solution,
    chosen,
    reweighted,
    solve,
)
from uqpop.inference.problem import Problem
from uqpop.inference.refusals import IMPOSSIBLE, fit_probability, require_in_range
from uqpop.likelihood.drawing import Drawing, patched
from uqpop.likelihood.posteriors import HITS
from uqpop.likelihood.samples import Samples
from uqpop.sampling.patches import MOST_DIMENSIONS
from uqpop.sampling.smc import from_approximation
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.walker import MANY
from uqpop.sampling.weights import effective_size

# For up to this many readings in all, or this many individuals, the prior's own samples are
# weighted for each one before any peak is sought.
SMALL, FEW = 100, 8
# Draws for each individual, by the most readings of its own that they suit, and by the readings in
# all. Many of its own make a posterior nearly normal, and Sobol points then do several times better
# than their number says. A large fleet's means are right to about 0.01 standard deviations, and its
# intervals' ends to 0.03.
IN_ALL = (SMALL, 400, 2000, 8000)
DRAWS = {
    4: (32768, 4096, 4096, 1280),
    16: (16384, 4096, 4096, 1280),
    64: (8192, 2048, 2048, 1024),
    np.inf: (4096, 1280, 1280, 640),
}
# A function that is not vectorised is run at no more draws than this.
MOST_UNVECTORISED = 1280
# Draws are kept if this share of them is effective, and no weight is this many times the usual one.
# A KL is content with the third number times that.
LEAST_SHARE, HEAVIEST, ROUGH_EASE = 1 / 5, 25, 2 / 3
# Past the first of these weights, the second share of a variance may be in doubt at `ENOUGH` draws,
# which is twice a normal's. Patches can do better in up to so many dimensions.
UNEVEN, MOST_DOUBT, FEW_FOR_PATCHES = 4, 0.07, 5
# This share of the draws around an integer's step counts, so more are made.
ON_STEP = 0.6
# A search that finds this many peaks has probably missed more, unless it found them repeatedly.
# Over the second number of peaks would spread the draws too thin.
RUGGED, MOST_PEAKS = 7, 24

# The rows of a problem with their solution, or one row with its solution or its refusal.
Found: TypeAlias = tuple[Any, Solution | UqpopError]


@dataclass(frozen=True)
class Request:
    """How to sample."""

    method: str = "auto"
    check: bool = True
    seed: int = 0
    readings: int = 0  # in all, which the draws are shared among; by default, those that are given
    draws: int = 0  # for each individual; by default, what the readings afford
    gain: bool = False  # whether the KL of ordinary Bayes is wanted too
    rough: bool = False  # whether only a KL is wanted, which takes fewer draws and checks
    starts: FloatArray | None = None  # near the peaks of a fleet of one, if those are known
    forecasting: bool = False  # then a wild latest reading may be news, and is not set aside

    def count(self, width: int) -> int:
        """The draws for an individual with so many readings."""
        row = next(row for most, row in DRAWS.items() if width <= most)
        count = np.exp2(np.interp(np.log(max(self.readings, 1)), np.log(IN_ALL), np.log2(row)))
        return self.draws or round(count * (SHARE_FOR_KL if self.rough else 1))


def solutions(problem: Problem, request: Request) -> Iterator[Found]:
    """Each row's posterior: by reweighting, around its peaks, from patches, or by tempering."""
    left, method = np.arange(len(problem)), chosen(problem.likelihood, request.method)
    afforded = request.readings <= SMALL or len(left) <= FEW or not problem.can_climb
    if method == "auto" and problem.shares_samples and afforded:
        found = [reweighted(*problem.alone(row)) for row in left.tolist()]
        yield from ((row, solution) for row, solution in enumerate(found) if solution)
        left = left[[solution is None for solution in found]]
    if method in ("auto", "importance", "amortized") and len(left) and problem.can_climb:
        served, solution = _by_importance(problem[left], request)
        if solution:
            yield from _with_tails(problem, left[served], solution, request)
        left = np.delete(left, served)
    for row in left.tolist():
        try:
            yield row, _alone(problem, row, method, request)
        except UqpopError as refusal:
            yield row, refusal


def _with_tails(
    problem: Problem, rows: IntArray, solution: Solution, request: Request
) -> Iterator[Found]:
    """The solution, with patches in place of any draws that leave a variance to a few of them.

    Those are the first of a tail that the draws miss.
    """
    weighted, kept = solution.weighted, np.ones(len(rows), bool)
    affordable = problem.density.model.vectorized and not request.rough
    patchable = affordable and weighted.scores.shape[2] <= FEW_FOR_PATCHES
    for place in np.flatnonzero(~_are_even(weighted, HEAVIEST / UNEVEN) & patchable):
        weights, values = weighted.weights[place], solution.samples.values[place].T.copy()
        parts = weights * (values - (values @ weights)[:, None]) ** 2
        doubt = np.max(np.sqrt(np.vecdot(parts, parts)) / parts.sum(axis=1).clip(1e-300))
        if doubt > MOST_DOUBT * np.sqrt(ENOUGH / min(effective_size(weights), ENOUGH)) and (
            better := _by_patches(problem[rows[[place]]], request, generator(request.seed))
        ):
            kept[place] = False
            yield rows[place], better
    if kept.any():
        yield rows[kept], solution if kept.all() else solution[kept]


def _alone(problem: Problem, row: int, method: str, request: Request) -> Solution:
    (density, likelihood), own = problem.alone(row), problem[np.array([row])]
    method, rng = "auto" if method == "amortized" else method, generator(request.seed)
    near = method in ("auto", "importance") and own.can_climb and _are_likely(own)[0]
    if near and (solution := _by_patches(own, request, rng)):
        return solution
    # A fleet's share of the draws can fail by chance, where those of one alone would serve.
    alone = replace(request, readings=int(likelihood.count))
    more = near and alone.count(likelihood.width) > request.count(likelihood.width)
    if more and (solution := _by_importance(own, alone)[1]):
        return solution[0]
    if request.check and method != "linear":  # which is quicker than this look
        require_in_range(density, likelihood)
    if method == "importance":
        raise UqpopError(
            "Importance sampling does not serve these data: their posterior has many peaks or a "
            'long thin ridge, or no slopes to follow. Use method="auto".'
        )
    if near and len(density.model.initial) > MANY and not likelihood.loadings.size:
        normal = own.climbed[1].laplace[0]
        weighted = from_approximation(density.target(likelihood), normal, ENOUGH_IN_FEW, rng)
        return Solution(Samples(density.model, weighted.scores), weighted, "smc")
    return solve(density, likelihood, method, rng)


def _by_patches(one: Problem, request: Request, rng: np.random.Generator) -> Solution | None:
    (posteriors, peaks), model = one.climbed, one.density.model
    if peaks.points.shape[2] > MOST_DIMENSIONS:
        return None
    # A sampled error is drawn as it lies at the peak, and patches are slow to find the mouth of a
    # funnel that no spare readings close. That is near enough only for a KL.
    gaping = len(one.likelihood.levels) and one.likelihood.count[0] <= peaks.points.shape[2]
    if (one.likelihood.loadings.size or gaping) and not request.rough:
        return None
    wanted = min(ENOUGH, request.count(one.likelihood.width) // 2)
    for drawn in patched(posteriors, peaks, wanted, rng, request.rough):
        if drawn.effective_size >= wanted / 2 and _are_even(drawn):
            samples = Samples(model, drawn.scores)
            return Solution(samples, drawn, "importance", None, peaks.points[0])
    return None


def _are_even(drawn: WeightedSample, ease: float = 1.0) -> Any:
    return drawn.weights.max(axis=-1) * np.minimum(drawn.effective_size, ENOUGH) * ease < HEAVIEST


def _are_likely(problem: Problem) -> BoolArray:
    """Whose peaks are probably all that there are."""
    (posteriors, peaks), likelihood = problem.climbed, problem.likelihood
    # A peak that does not fit may not be the highest, and only tempering can tell. That takes a
    # million runs, which a plain function is spared if a wider search found little else.
    likely = fit_probability(likelihood, posteriors.misfit_at(peaks)) >= IMPOSSIBLE
    likely |= (peaks.ends < RUGGED) & (not problem.density.model.vectorized)
    likely &= np.isfinite(peaks.levels[:, 0])
    found = (peaks.laplace.weights > 0).sum(axis=1)
    searched = peaks.ends < RUGGED
    if problem.is_smooth:
        searched = (found < RUGGED) | (peaks.hits >= HITS)
    return likely & peaks.resolved & searched & (found <= MOST_PEAKS)


def _by_importance(problem: Problem, request: Request) -> tuple[IntArray, Solution | None]:
    """The rows that draws around their peaks serve, and those draws."""
    (posteriors, peaks), likelihood = problem.climbed, problem.likelihood
    model, proposal = problem.density.model, peaks.laplace
    on_steps = ON_STEP ** model.initial.discrete.sum()
    count = request.count(likelihood.width)
    count = max(count, round(min(count, ENOUGH) / on_steps))
    ease = on_steps * (ROUGH_EASE if request.rough else 1)
    count = count if model.vectorized else min(count, MOST_UNVECTORISED)
    peaks_found, likely = (proposal.weights > 0).sum(axis=1), _are_likely(problem)
    rows, parts = [np.zeros(0, np.intp)], []
    drawing = Drawing(count, peaks.step, request.seed, ease, probing=not request.rough)
    for number in np.unique(peaks_found[likely]):
        mine = np.flatnonzero(likely & (peaks_found == number))
        drawn, shares = drawing(posteriors[mine], proposal[mine, :number])
        size = drawn.effective_size
        served = (shares >= LEAST_SHARE * ease) | ((size >= ENOUGH) & (shares > 0))
        served &= _are_even(drawn, ease)
        rows.append(mine[served])
        parts.append(drawn if served.all() else drawn[served])
    if not len(served := np.concatenate(rows)):
        return served, None
    weighted, summits = WeightedSample.stacked(parts), peaks.points[served]
    return served, Solution(Samples(model, weighted.scores), weighted, "importance", None, summits)
