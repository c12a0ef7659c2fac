"""Choose how to fit an output, by errors on runs that each fit never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.models import Initial
from uqpop.surrogate.axes import Axis, Coordinates, axis_choices
from uqpop.surrogate.regression import Search
from uqpop.surrogate.response import Recipe, Response, column_scales, learn

# This many held-out runs fix the error well enough; further folds are not fitted.
ENOUGH_HELD_OUT = 400
# A field's recipe is chosen on this many of its columns.
JUDGED_COLUMNS = 128
# Below this relative error, nothing else is worth trying.
GOOD_ENOUGH = 1e-7
# Each further method is tried above the error at which it starts to win: the less smooth the
# output, the more that shrinkage, caution and at last a kernel help.
RIDGE_ABOVE, BCS_ABOVE, LARS_ABOVE, PROCESS_ABOVE = 1e-5, 1e-4, 3e-3, 0.02
# Ridge regression and a Gaussian process need runs to tune their priors, and cost their cube.
RIDGE_RUNS = range(20, 1025)
PROCESS_RUNS, PROCESS_INPUTS = range(20, 2001), 12
# A challenger must bring the squared error down to this share, or the difference may be chance.
CLEAR_WIN = 0.8
# It is dropped as soon as it trails, or wins as soon as it leads by this factor, on enough runs.
ROUT, FAIR_TRIAL = 10.0, 24
# With more blocks of inputs than this, their axes are switched together and not one by one.
MOST_SWITCHED_SINGLY = 8


@dataclass(frozen=True)
class Settings:
    """The user's choices of method, transform and highest total order."""

    method: str
    transform: str
    order: int


def make_folds(groups: IntArray, rng: np.random.Generator) -> list[IntArray]:
    """The rows to hold out in turn. Rows with the same entry in `groups` leave together.

    Error can fall steeply with the number of runs, so small designs give up few runs at a time.
    """
    count = int(groups.max()) + 1
    folds = min(count, 16 if count <= 128 else 10 if count <= 1000 else 5)
    fold_of = (rng.permutation(count) % folds)[groups]
    used = min(folds, -(-ENOUGH_HELD_OUT * folds // count))
    return [np.flatnonzero(fold_of == fold) for fold in range(used)]


def held_out(
    recipe: Recipe,
    points: FloatArray,
    values: FloatArray,
    coarse: Response | None,
    fold: IntArray,
    searches: list[Search] | None = None,
) -> FloatArray:
    """Predictions for the rows in `fold`, from a fit that starts afresh without them."""
    rest = np.delete(points, fold, axis=0), np.delete(values, fold, axis=0)
    return learn(recipe, *rest, coarse, searches)(points[fold])


class _Contest:
    """Recipes challenge the best so far, fold by fold, and stop as soon as the outcome is clear."""

    def __init__(
        self,
        first: Recipe,
        points: FloatArray,
        values: FloatArray,
        coarse: Response | None,
        folds: list[IntArray],
    ) -> None:
        self.best, self.runs, self.folds = first, (points, values, coarse), folds
        self.values, self.scales = values, column_scales(values)
        self.predictions: dict[Recipe, list[FloatArray]] = {}
        self.searches: dict[tuple[Recipe, int], list[Search]] = {}
        seen = np.cumsum([len(fold) for fold in folds])
        self.trial = min(len(folds), int(np.searchsorted(seen, FAIR_TRIAL)) + 1)

    def losses(self, recipe: Recipe, count: int) -> FloatArray:
        """The relative squared error, summed over each of the first `count` folds."""
        done = self.predictions.setdefault(recipe, [])
        for fold in range(len(done), count):
            searches = self.searches.setdefault((replace(recipe, method=""), fold), [])
            done.append(held_out(recipe, *self.runs, self.folds[fold], searches))
        misses = (p - self.values[fold] for p, fold in zip(done[:count], self.folds, strict=False))
        with np.errstate(over="ignore"):
            return np.array([((miss / self.scales) ** 2).mean(axis=1).sum() for miss in misses])

    def exceeds(self, error: float) -> bool:
        """Whether the best recipe's relative error is above this. The first folds may show it."""
        return any(
            self.losses(self.best, count).sum() > error**2 * sum(map(len, self.folds[:count]))
            for count in (self.trial, len(self.folds))
        )

    def challenge(self, recipe: Recipe, above: float = GOOD_ENOUGH) -> None:
        """Make `recipe` the best if it clearly is, unless the error is not `above` this."""
        if recipe == self.best or not self.exceeds(above):
            return
        for count in range(self.trial, len(self.folds) + 1):
            new, old = self.losses(recipe, count).sum(), self.losses(self.best, count).sum()
            # The fewer folds that are in, the more benefit of the doubt; and the best recipe's
            # error may lie in a fold that the challenger has yet to reach.
            usual = count * self.losses(self.best, len(self.predictions[self.best])).mean()
            if not new < CLEAR_WIN * max(old, usual) * (1 + 2 / count - 2 / len(self.folds)):
                return
            if new * ROUT < old:
                break
        self.best = recipe

    def honest_predictions(self) -> FloatArray:
        """Held-out predictions that carry no luck of the winner's.

        Each fold is predicted by the finalist that did best on the *other* folds.
        """
        count = len(self.folds)
        self.losses(self.best, count)
        finalists = [recipe for recipe, done in self.predictions.items() if len(done) == count]
        losses = np.array([self.losses(recipe, count) for recipe in finalists])
        losses[finalists.index(self.best)] *= CLEAR_WIN
        chosen = [np.delete(losses, fold, axis=1).sum(axis=1).argmin() for fold in range(count)]
        return np.vstack([self.predictions[finalists[c]][fold] for fold, c in enumerate(chosen)])


class Selector:
    """Finds the recipe for each output of one set of runs."""

    def __init__(self, inputs: Initial, settings: Settings) -> None:
        self.inputs, self.settings = inputs, settings
        self.choices = [axis_choices(block.law) for block in inputs.blocks]
        self.first = self._coordinates([choices[0] for choices in self.choices])

    def _coordinates(self, blocks: Sequence[tuple[Axis, ...]]) -> Coordinates:
        return Coordinates(self.inputs, [axis for block in blocks for axis in block])

    def select(
        self,
        points: FloatArray,
        values: FloatArray,
        coarse: Response | None,
        folds: list[IntArray],
        hopeless: float,
    ) -> tuple[Recipe, FloatArray]:
        """The best recipe, and held-out predictions for the rows of `folds`, in their order.

        The slower methods are not tried on an error above `hopeless`.
        """
        method, width = self.settings.method, values.shape[1]
        first, *others = self._transforms(values, None if coarse is None else coarse(points))
        judged = np.sort(generator(0).permutation(width)[:JUDGED_COLUMNS])
        contest = _Contest(
            Recipe("omp" if method == "auto" else method, first, self.first, self.settings.order),
            points,
            values[:, judged],
            coarse and coarse.restricted(judged),
            folds,
        )
        for transform in others:
            contest.challenge(replace(contest.best, transform=transform))
        self._try_axes(contest, [first, *others])
        if method == "auto":
            self._try_methods(contest, len(points), hopeless)
        if len(judged) == width:
            return contest.best, contest.honest_predictions()
        return contest.best, np.vstack(
            [held_out(contest.best, points, values, coarse, fold) for fold in folds]
        )

    def _try_methods(self, contest: _Contest, runs: int, hopeless: float) -> None:
        contest.challenge(replace(contest.best, method="least_squares"))
        if runs in RIDGE_RUNS:
            contest.challenge(replace(contest.best, method="ridge"), RIDGE_ABOVE)
        if contest.exceeds(hopeless):
            return
        contest.challenge(replace(contest.best, method="bcs"), BCS_ABOVE)
        contest.challenge(replace(contest.best, method="lars"), LARS_ABOVE)
        if runs in PROCESS_RUNS and len(self.inputs) <= PROCESS_INPUTS:
            contest.challenge(replace(contest.best, method="gaussian_process"), PROCESS_ABOVE)

    def _transforms(self, values: FloatArray, coarse: FloatArray | None) -> list[str]:
        if self.settings.transform != "auto":
            return [self.settings.transform]
        transforms = ["none", "log"] if one_sign(values) else ["none"]
        if coarse is None:
            return transforms
        # A ratio is safe only where the coarse output keeps well away from zero.
        steady = (np.abs(coarse.mean(axis=0)) > 2 * coarse.std(axis=0)).all()
        signed = (coarse * coarse[0] > 0).all()
        return ["difference", *(["ratio"] if steady and signed else []), *transforms]

    def _try_axes(self, contest: _Contest, transforms: list[str]) -> None:
        """Try the other axes: all blocks' values at once, then block by block."""
        flexible = [block for block, choices in enumerate(self.choices) if len(choices) > 1]
        if not flexible:
            return
        for coordinates in self._all_of_a_kind():
            for transform in transforms:
                contest.challenge(
                    replace(contest.best, coordinates=coordinates, transform=transform)
                )
        for block in flexible if 1 < len(flexible) <= MOST_SWITCHED_SINGLY else []:
            span = self.inputs.blocks[block].columns
            for choice in self.choices[block]:
                axes = list(contest.best.coordinates.axes)
                if axes[span.start] is not choice[0]:
                    axes[span] = choice
                    switched = Coordinates(self.inputs, axes)
                    contest.challenge(replace(contest.best, coordinates=switched))

    def _all_of_a_kind(self) -> Iterator[Coordinates]:
        for kind in ("value", "score", "quantile"):
            blocks = [
                next((choice for choice in choices if choice[0].kind == kind), choices[0])
                for choices in self.choices
            ]
            if (coordinates := self._coordinates(blocks)).axes != self.first.axes:
                yield coordinates


def one_sign(values: FloatArray) -> bool:
    """Whether the values are all positive or all negative, so that they have a logarithm."""
    return bool(values.min() > 0 or values.max() < 0)
