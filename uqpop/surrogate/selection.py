"""Choose how to fit an output, by cross-validation of transforms, coordinates and methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.models import Model
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.axes import SCORED, Axis, Coordinates, axis_choices, root_choices
from uqpop.surrogate.cross_validation import CrossValidation, Data
from uqpop.surrogate.gaussian_process import FORMS
from uqpop.surrogate.response import Recipe, Response

# A field's recipe is chosen on this many of its columns.
JUDGED_COLUMNS = 128
# Each further method is tried above the error at which it starts to help: the less smooth the
# output, the more that shrinkage, caution and at last a kernel help.
RIDGE_ABOVE, BCS_ABOVE, LARS_ABOVE = 1e-5, 1e-4, 3e-3
# A kernel's error falls about as the square of the spacing of the runs, and is seldom below this
# share of it.
PROCESS_ABOVE = 0.03
# Ridge regression and a Gaussian process need runs to tune their priors, and cost their cube.
RIDGE_RUNS = range(20, 1025)
PROCESS_RUNS, PROCESS_INPUTS = range(12, 2001), 12
# Among so few runs a greedy search finds terms that fit by chance, so least squares goes first.
FEW_RUNS = 20
# With more blocks of inputs than this, their axes are switched together and not one by one.
MOST_SWITCHED_SINGLY = 8


@dataclass(frozen=True)
class Settings:
    """The user's choices: method, transform, highest total order, and whether to use slopes."""

    method: str
    transform: str
    order: int
    gradients: bool = False


@dataclass(frozen=True)
class Choice:
    """The best recipe for an output, its fit to every run, and the signs of its error."""

    recipe: Recipe
    response: Response
    predicted: FloatArray  # held out, for the rows of the folds in their order
    own: FloatArray  # the same, but all by this recipe
    instability: FloatArray  # shape (columns,): see `CrossValidation.instability`


class Selector:
    """Finds the recipe for each output of one set of runs."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.inputs, self.settings = model.inputs, settings
        self.choices = [axis_choices(block.law) for block in model.initial.blocks]
        for block in model.conditions.blocks:
            roots = [] if settings.transform == "none" else root_choices(block.law)
            self.choices.append(axis_choices(block.law) + roots)
        self.first = self._coordinates([choices[0] for choices in self.choices])

    def _coordinates(self, blocks: Sequence[tuple[Axis, ...]]) -> Coordinates:
        return Coordinates(self.inputs, [axis for block in blocks for axis in block])

    def select(self, data: Data, folds: list[IntArray], hopeless: float) -> Choice:
        """The best recipe. The slower methods are not tried on an error above `hopeless`."""
        width = data.values.shape[1]
        judged = np.sort(generator(0).permutation(width)[:JUDGED_COLUMNS])
        cheap = None if data.coarse is None else data.coarse(data.points)
        transforms = self._transforms(data.values, cheap)
        validation = self._compare(data.restricted(judged), folds, transforms, hopeless)
        best = validation.best
        if len(judged) == width:
            predicted = validation.nested_predictions()
            own = np.vstack(validation.entries[best].predictions)
            return Choice(
                best, validation.whole(best), predicted, own, validation.instability(best)
            )
        predicted = data.held_out(best, folds)
        # All the columns share the instability in proportion to their held-out errors.
        errors = root_mean_square(predicted - data.values[np.concatenate(folds)])
        shares = errors / (root_mean_square(errors[judged]) or np.inf)
        instability = shares * root_mean_square(validation.instability(best))
        return Choice(best, data.fit(best), predicted, predicted, instability)

    def _compare(
        self, data: Data, folds: list[IntArray], transforms: list[str], hopeless: float
    ) -> CrossValidation:
        method, runs = self.settings.method, len(data.points)
        equations = runs
        if data.gradients is not None:
            equations += int(np.isfinite(data.gradients).all(axis=1).sum())
        automatic = method == "auto"
        if automatic:
            method = "least_squares" if equations < FEW_RUNS else "omp"
        opening = Recipe(method, transforms[0], self.first, self.settings.order, equations > runs)
        validation = CrossValidation(opening, data, folds)
        for transform in transforms[1:]:
            validation.consider(replace(validation.best, transform=transform))
        self._try_axes(validation, transforms)
        if automatic:
            for transform in transforms if equations < FEW_RUNS else []:
                validation.consider(replace(validation.best, method="omp", transform=transform))
            self._try_methods(validation, runs, equations, hopeless, {})
            # A greedy polynomial's stray terms blow up in the exponent, and may have hidden a log.
            if "log" in transforms and validation.best.transform != "log":
                self._try_methods(validation, runs, equations, hopeless, {"transform": "log"})
            # A greedy polynomial is also a poor judge of what a root does for the other methods.
            rooted = [block for block, own in enumerate(self.choices) if own[-1][0].kind == "root"]
            self._switch(validation, rooted[:MOST_SWITCHED_SINGLY])
        # Derivatives that are wrong or noisy do harm.
        validation.consider(replace(validation.best, gradients=False))
        return validation

    def _try_methods(
        self, validation: CrossValidation, runs: int, equations: int, hopeless: float, changes: dict
    ) -> None:
        def best(**more: Any) -> Recipe:
            return replace(validation.best, **changes, **more)

        validation.consider(best(method="least_squares"))
        if equations in RIDGE_RUNS:
            validation.consider(best(method="ridge"), RIDGE_ABOVE)
        hopeful = not validation.exceeds(hopeless)
        if hopeful:
            validation.consider(best(method="bcs"), BCS_ABOVE)
            validation.consider(best(method="lars"), LARS_ABOVE)
        if runs in PROCESS_RUNS and len(self.inputs) <= PROCESS_INPUTS:
            # Even far from the tolerance, the rougher kernel shows best where the next runs belong.
            for smoothness in FORMS if hopeful else [min(FORMS)]:
                process = best(
                    method="gaussian_process",
                    smoothness=smoothness,
                    gradients=False,
                )
                reach = PROCESS_ABOVE * runs ** (-2 / len(self.inputs))
                validation.consider(process, max(reach, RIDGE_ABOVE))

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

    def _try_axes(self, validation: CrossValidation, transforms: list[str]) -> None:
        """Try the other axes: all blocks' values at once, then block by block."""
        flexible = [block for block, choices in enumerate(self.choices) if len(choices) > 1]
        if not flexible:
            return
        for coordinates in self._all_of_a_kind():
            for transform in transforms:
                validation.consider(
                    replace(validation.best, coordinates=coordinates, transform=transform)
                )
        self._switch(validation, flexible if 1 < len(flexible) <= MOST_SWITCHED_SINGLY else [])

    def _switch(self, validation: CrossValidation, blocks: list[int]) -> None:
        for block in blocks:
            span = self.inputs.blocks[block].columns
            for choice in self.choices[block]:
                axes = list(validation.best.coordinates.axes)
                if axes[span.start] is not choice[0]:
                    axes[span] = choice
                    switched = Coordinates(self.inputs, axes)
                    validation.consider(replace(validation.best, coordinates=switched))

    def _all_of_a_kind(self) -> Iterator[Coordinates]:
        for kind in ("value", *SCORED, "root"):
            blocks = [
                next((choice for choice in choices if choice[0].kind == kind), choices[0])
                for choices in self.choices
            ]
            if (coordinates := self._coordinates(blocks)).axes != self.first.axes:
                yield coordinates


def one_sign(values: FloatArray) -> bool:
    """Whether the values are all positive or all negative, so that they have a logarithm."""
    return bool(values.min() > 0 or values.max() < 0)
