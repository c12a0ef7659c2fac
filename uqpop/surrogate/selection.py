"""Choose how to fit an output, by a contest of transforms, coordinates and methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.distributions import Initial
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.axes import Axis, Coordinates, axis_choices
from uqpop.surrogate.contest import Contest, Data
from uqpop.surrogate.response import Recipe, Response

# A field's recipe is chosen on this many of its columns.
JUDGED_COLUMNS = 128
# Each further method is tried above the error at which it starts to win: the less smooth the
# output, the more that shrinkage, caution and at last a kernel help.
RIDGE_ABOVE, BCS_ABOVE, LARS_ABOVE, PROCESS_ABOVE = 1e-5, 1e-4, 3e-3, 0.02
# Ridge regression and a Gaussian process need runs to tune their priors, and cost their cube.
RIDGE_RUNS = range(20, 1025)
PROCESS_RUNS, PROCESS_INPUTS = range(20, 2001), 12
# Among so few runs a greedy search finds terms that fit by chance, so least squares goes first.
FEW_RUNS = 20
# With more blocks of inputs than this, their axes are switched together and not one by one.
MOST_SWITCHED_SINGLY = 8


@dataclass(frozen=True)
class Settings:
    """The user's choices of method, transform and highest total order."""

    method: str
    transform: str
    order: int


@dataclass(frozen=True)
class Choice:
    """The best recipe for an output, its fit to every run, and the signs of its error."""

    recipe: Recipe
    response: Response
    predicted: FloatArray  # held out, for the rows of the folds in their order
    swing: FloatArray  # shape (columns,): see `Contest.swing`


class Selector:
    """Finds the recipe for each output of one set of runs."""

    def __init__(self, inputs: Initial, settings: Settings) -> None:
        self.inputs, self.settings = inputs, settings
        self.choices = [axis_choices(block.law) for block in inputs.blocks]
        self.first = self._coordinates([choices[0] for choices in self.choices])

    def _coordinates(self, blocks: Sequence[tuple[Axis, ...]]) -> Coordinates:
        return Coordinates(self.inputs, [axis for block in blocks for axis in block])

    def select(self, data: Data, folds: list[IntArray], hopeless: float) -> Choice:
        """The best recipe. The slower methods are not tried on an error above `hopeless`."""
        width = data.values.shape[1]
        judged = np.sort(generator(0).permutation(width)[:JUDGED_COLUMNS])
        cheap = None if data.coarse is None else data.coarse(data.points)
        transforms = self._transforms(data.values, cheap)
        contest = self._contest(data.restricted(judged), folds, transforms, hopeless)
        best = contest.best
        if len(judged) == width:
            predicted = contest.honest_predictions()
            return Choice(best, contest.whole(best), predicted, contest.swing(best))
        predicted = data.held_out(best, folds)
        # All the columns share the swing in proportion to their held-out errors.
        errors = root_mean_square(predicted - data.values[np.concatenate(folds)])
        shares = errors / (root_mean_square(errors[judged]) or np.inf)
        swing = shares * root_mean_square(contest.swing(best))
        return Choice(best, data.fit(best), predicted, swing)

    def _contest(
        self, data: Data, folds: list[IntArray], transforms: list[str], hopeless: float
    ) -> Contest:
        method, runs = self.settings.method, len(data.points)
        automatic = method == "auto"
        if automatic:
            method = "least_squares" if runs < FEW_RUNS else "omp"
        opening = Recipe(method, transforms[0], self.first, self.settings.order)
        contest = Contest(opening, data, folds)
        for transform in transforms[1:]:
            contest.challenge(replace(contest.best, transform=transform))
        self._try_axes(contest, transforms)
        if automatic:
            for transform in transforms if runs < FEW_RUNS else []:
                contest.challenge(replace(contest.best, method="omp", transform=transform))
            self._try_methods(contest, runs, hopeless)
        return contest

    def _try_methods(self, contest: Contest, runs: int, hopeless: float) -> None:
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

    def _try_axes(self, contest: Contest, transforms: list[str]) -> None:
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
