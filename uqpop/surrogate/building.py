"""From runs to a surrogate: the steps that `fit` and `train` share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from uqpop.arrays import BoolArray, FloatArray, IntArray, Seed, generator
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, require_count, require_known
from uqpop.files import Record
from uqpop.models import Layout, Model, Runs
from uqpop.surrogate.accuracy import measure_accuracy, relative_errors, root_mean_square
from uqpop.surrogate.axes import MOST_DEGREE
from uqpop.surrogate.cross_validation import (
    ENOUGH_HELD_OUT,
    GOOD_ENOUGH,
    Data,
    leading_folds,
    make_folds,
)
from uqpop.surrogate.design import Sampling, widened_sobol
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.failures import failed_regions, quantiles
from uqpop.surrogate.gradients import split_gradients
from uqpop.surrogate.gross_errors import gross_errors
from uqpop.surrogate.local_error import LocalError, fit_local_error
from uqpop.surrogate.moments import SAMPLES
from uqpop.surrogate.residuals import HeldOut
from uqpop.surrogate.response import Response, column_scales, column_spreads
from uqpop.surrogate.selection import Choice, Selector, Settings, one_sign
from uqpop.surrogate.surrogate import History, Surrogate
from uqpop.surrogate.tails import lacks_variance
from uqpop.version import __version__

METHODS = ("auto", "least_squares", "ridge", "omp", "lars", "bcs", "gaussian_process", "projection")
TRANSFORMS = ("auto", "none", "log")
# With fewer runs, holding one out leaves too few to say anything about the error.
LEAST_RUNS = 4
MOST_RUNS, MOST_INPUTS = 100_000, 100
# Ridge regression and a Gaussian process factorise a matrix with a row for each run.
MOST_KERNEL_RUNS = 4000
# Runs × output columns: 0.8 GB, of which fitting holds a few copies.
MOST_VALUES = 100_000_000
# A grid's error between its levels shows only when a whole level is held out.
MOST_GRID_LEVELS, LEVELS_HELD_OUT = 12, 3
# Fits are compared at this many points, which reach well past the runs into each tail.
FRESH_POINTS = 1024
# The local error is estimated from at most this many runs, since it costs their cube.
LOCAL_RUNS = 2048
# Below the first relative error a fit's own tails can be believed; above the second, not at all.
FAITHFUL, UNTAMED = 1e-4, 0.25
# Runs whose quantiles are this close are at one point, which a table may have rounded.
SAME_POINT = 1e-4


def read_settings(
    method: str, transform: str, order: int | None, inputs: Initial, gradients: bool = False
) -> Settings:
    """The options that `fit` and `train` share, checked."""
    require_known([method], METHODS, "method")
    require_known([transform], TRANSFORMS, "transform")
    require_count(len(inputs), "The number of inputs", 1, MOST_INPUTS)
    highest = MOST_DEGREE if order is None else require_count(order, "order", 0, MOST_DEGREE)
    if not isinstance(gradients, bool | np.bool_):
        raise UqpopError(f"gradients must be True or False, not {gradients!r:.80}.")
    if gradients and method in ("gaussian_process", "projection"):
        raise UqpopError(f'The method "{method}" takes no gradients. Choose another.')
    return Settings(method, transform, highest, bool(gradients))


def require_size(runs: int, width: int, settings: Settings) -> None:
    """Refuse more runs than the method, or memory, allows."""
    most = MOST_KERNEL_RUNS if settings.method in ("ridge", "gaussian_process") else MOST_RUNS
    require_count(runs, "The number of runs", LEAST_RUNS, most)
    if runs * width > MOST_VALUES:
        raise UqpopError(
            f"{runs:,} runs of {width:,} output values pass the limit of {MOST_VALUES:,} in all. "
            "Use fewer runs, or keep fewer points of the field."
        )


class Builder:
    """Fits every output of a set of runs, and measures the error on held-out ones."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        coarse: Surrogate | None,
        seed: Seed,
        trained: tuple[FloatArray, FloatArray] | None = None,
        describe: Callable[[int], str] = "Run {}".format,
    ) -> None:
        """`trained` is each input's lowest and highest trusted value, if not its whole range.

        It is given for a table, whose runs cannot be made again. `describe` names a row.
        """
        self.table, self.describe = trained is not None, describe
        self.model, self.inputs = model, model.inputs
        self.settings, self.coarse = settings, coarse
        self.seed = int(generator(seed).integers(2**62))
        self.selector = Selector(model, settings)
        self.trained = trained or (self.inputs.low, self.inputs.high)
        if coarse is not None:
            _require_same_inputs(coarse, self.inputs)

    def build(self, runs: Runs, sampling: Sampling, hopeless: float = np.inf) -> Surrogate:
        """The surrogate of these runs. Little effort is spent on an error above `hopeless`."""
        # Threads only slow the many small products down, and would make rounding vary.
        with threadpool_limits(1):
            gradients: dict[str, FloatArray] = {}
            if self.settings.gradients:
                runs, gradients = split_gradients(runs, self.inputs)
            runs, scattered = self._screened(runs, sampling)
            return self._build(runs, sampling, gradients, self.domain(runs, scattered), hopeless)

    def _screened(self, runs: Runs, sampling: Sampling) -> tuple[Runs, list[int]]:
        """The runs with their gross errors counted as failed, and those that lie at random."""
        good, groups = self._usable(runs, sampling)
        points, errors, scattered = runs.points[good], dict(runs.errors), []
        for name, span in runs.layout.spans.items():
            values = runs.values[good, span]
            refit = partial(self._refit, points, values, groups)
            for wrong in gross_errors(self.selector.first, points, values, refit, self.table):
                rows = good[wrong.rows].tolist()
                scattered += rows * wrong.scattered
                for row, found, due in zip(rows, values[wrong.rows], wrong.predicted, strict=True):
                    worst = int(np.abs(found - due).argmax())
                    label = list(runs.layout.columns)[span.start + worst] if len(due) > 1 else name
                    errors[row] = (
                        f'{self.describe(row)}: "{label}" is {found[worst]:.6g} where the other '
                        f"runs give {due[worst]:.4g}, so it is taken for a gross error."
                    )
        return replace(runs, errors=dict(sorted(errors.items()))), scattered

    def _refit(
        self,
        points: FloatArray,
        values: FloatArray,
        groups: IntArray,
        kept: IntArray,
        rest: IntArray,
    ) -> tuple[FloatArray, FloatArray]:
        """A quick fit to the rows `kept`: its held-out misses, and its values at the `rest`."""
        labels = np.unique(groups[kept], return_inverse=True)[1]
        folds = leading_folds(make_folds(labels, generator(self.seed)), ENOUGH_HELD_OUT)
        fresh = points[kept[:FRESH_POINTS]]
        weights = np.full(len(fresh), 1 / len(fresh))
        data = Data(points[kept], values[kept], None, fresh, weights, np.ones(len(kept)))
        selector = Selector(self.model, Settings("auto", "auto", MOST_DEGREE))
        choice = selector.select(data, folds, 0.0)
        return choice.own - data.values[np.concatenate(folds)], choice.response(points[rest])

    def _build(
        self,
        runs: Runs,
        sampling: Sampling,
        gradients: dict[str, FloatArray],
        domain: Domain,
        hopeless: float,
    ) -> Surrogate:
        good, groups = self._usable(runs, sampling)
        points, values = runs.points[good], runs.values[good]
        every = make_folds(groups, generator(self.seed))
        folds = leading_folds(every, ENOUGH_HELD_OUT)
        rows = np.concatenate(folds)
        predicted, least = np.empty((len(rows), runs.layout.width)), np.zeros(runs.layout.width)
        fresh, weights = self._fresh_points(domain, points)
        emphasis = np.ones(len(good)) if sampling.emphasis is None else sampling.emphasis[good]
        responses, local, levels = {}, {}, _grid_levels(points, self.inputs)
        hidden = self._hidden_errors(points)
        for name, span in runs.layout.spans.items():
            output, coarse = values[:, span], self._coarse_response(name, runs.layout)
            if self.settings.transform == "log" and not one_sign(output):
                raise UqpopError(f'"{name}" reaches or crosses zero, so it has no logarithm.')
            slopes = gradients[name][good] if name in gradients else None
            data = Data(points, output, coarse, fresh, weights, emphasis, slopes, hidden.get(name))
            choice = self.selector.select(data, folds, hopeless)
            responses[name], predicted[:, span] = choice.response, choice.predicted
            unseen = data.inherited(choice.response)
            for grid in levels:
                misses = data.held_out(choice.recipe, grid) - output[np.concatenate(grid)]
                unseen = np.maximum(unseen, root_mean_square(misses))
            least[span] = np.maximum(choice.instability, unseen)
            misses = root_mean_square(choice.own - output[rows])
            if (np.maximum(misses, least[span]) > GOOD_ENOUGH * column_scales(output)).any():
                held = _held_out(data, choice, every, len(folds))
                local[name] = fit_local_error(
                    choice.response, held, domain, (fresh, weights), choice.instability, unseen
                )
        return self.finish(runs, sampling, responses, good[rows], predicted, domain, least, local)

    def finish(
        self,
        runs: Runs,
        sampling: Sampling,
        responses: dict[str, Response],
        rows: IntArray,
        predicted: FloatArray,
        domain: Domain,
        least_error: FloatArray | float = 0.0,
        local: dict[str, LocalError] | None = None,
    ) -> Surrogate:
        """The surrogate with these responses, whose held-out predictions of `rows` are given."""
        failed = runs.failed
        actual, layout, errors = runs.values[rows], runs.layout, {}
        spreads = column_spreads(
            runs.values[~failed], (sampling.weights * ~sampling.focused)[~failed] + 1e-300
        )
        for focused in np.unique(sampling.focused[rows]).tolist():
            part = sampling.focused[rows] == focused
            weights = sampling.weights[rows[part], None]
            misses = (predicted[part] - actual[part]) * np.sqrt(weights / weights.mean())
            errors[focused] = root_mean_square(misses)
        rmse = np.maximum(np.max(list(errors.values()), axis=0), least_error) * (spreads > 0)
        relative = relative_errors(rmse, spreads, layout)
        history = History(
            runs.points,
            dict(runs.errors),
            relative,
            relative_errors(errors[True], spreads, layout) if True in errors else None,
            self._provenance(),
            [n for n in relative if _heavy_tailed(runs, sampling, n, responses[n], relative[n])],
        )
        accuracy = measure_accuracy(rows, actual, predicted, rmse, layout)
        named = self.model.initial, self.model.conditions, self.model.units
        return Surrogate(*named, layout, responses, accuracy, domain, history, local or {})

    def _fresh_points(self, domain: Domain, run: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Weighted points that stand for the trusted distribution; the runs, if that is tiny."""
        points, weights = widened_sobol(self.inputs, FRESH_POINTS, self.seed)
        if not (known := domain.trusted(points)).any():
            return run, np.full(len(run), 1 / len(run))
        return points[known], weights[known] / weights[known].sum()

    def _usable(self, runs: Runs, sampling: Sampling) -> tuple[IntArray, IntArray]:
        """The rows to fit, and a label for each that rows at the same point share."""
        good = np.flatnonzero(~runs.failed)
        _, first, groups = np.unique(
            runs.points[good], axis=0, return_index=True, return_inverse=True
        )
        if self.inputs.discrete.all():
            groups = np.arange(len(good))  # here a new draw does often repeat an old point
        elif len(first) < len(good):
            new = (runs.values[good] != runs.values[good[first[groups]]]).any(axis=1)
            new[first] = True
            good, groups = good[new], groups[new]
        if sampling.places is not None and not self.inputs.discrete.all():
            labels, merged = np.unique(sampling.places[good], return_inverse=True)
            groups = merged if len(labels) < len(first) else groups
        if (count := len(set(groups.tolist()))) < LEAST_RUNS:
            cause = f" The first failure: {next(iter(runs.errors.values()))}" if runs.errors else ""
            raise UqpopError(
                f"A surrogate needs at least {LEAST_RUNS} good runs at different points, and "
                f"{len(runs.points)} runs gave {count}.{cause}"
            )
        return good, groups

    def _coarse_response(self, name: str, layout: Layout) -> Response | None:
        if self.coarse is None:
            return None
        if self.coarse.layout.shapes.get(name) != layout.shapes[name]:
            raise UqpopError(
                f'The coarse model needs an output "{name}" of shape {layout.shapes[name]}, like '
                f"the fine one. It has {self.coarse.layout.shapes}."
            )
        return self.coarse.responses[name]

    def _hidden_errors(self, points: FloatArray) -> dict[str, FloatArray]:
        """By output, the coarse surrogate's error, for the share of runs that lie at its own."""
        if self.coarse is None:
            return {}
        tree = KDTree(quantiles(self.inputs, self.coarse.history.points))
        gaps = tree.query(quantiles(self.inputs, points), distance_upper_bound=SAME_POINT)[0]
        layout, share = self.coarse.layout, np.isfinite(gaps).mean()
        errors = np.sqrt(share) * self.coarse.error_sd(np.arange(layout.width))
        return {name: errors[span] for name, span in layout.spans.items()}

    def domain(self, runs: Runs, ignored: Sequence[int] = ()) -> Domain:
        """Where a surrogate of these runs may be believed. `ignored` rows say nothing of that."""
        rows = np.delete(np.arange(len(runs.points)), list(ignored))
        points, failed = runs.points[rows], runs.failed[rows]
        regions = failed_regions(quantiles(self.inputs, points), failed) if failed.any() else []
        low, high = self.trained
        if self.coarse is not None:
            other = self.coarse.domain
            low, high = np.maximum(low, other.low), np.minimum(high, other.high)
            regions += other.regions
        return Domain(self.inputs, low, high, regions)

    def _provenance(self) -> Record:
        packages = ("numpy", "scipy", "chaospy", "scikit-learn")
        return {
            **vars(self.settings),
            "versions": {"uqpop": __version__} | {name: version(name) for name in packages},
            "coarse": self.coarse and self.coarse.provenance | {"runs": self.coarse.runs},
        }


def with_provenance(surrogate: Surrogate, **entries: Any) -> Surrogate:
    """The same surrogate, with more on record about how it was made."""
    history = replace(surrogate.history, provenance=surrogate.provenance | entries)
    parts = surrogate.layout, surrogate.responses, surrogate.accuracy, surrogate.domain, history
    return Surrogate(
        surrogate.initial, surrogate.conditions, surrogate.units, *parts, surrogate.local_errors
    )


def _heavy_tailed(
    runs: Runs, sampling: Sampling, output: str, response: Response, error: float
) -> bool:
    """Whether an output's widest column has no variance, though its fit, which is tamer, has."""
    rows = ~runs.failed & ~sampling.focused & (sampling.weights > 0)
    values = runs.values[rows, runs.layout.spans[output]]
    widest = np.array([column_spreads(values).argmax()])
    if error < FAITHFUL or not lacks_variance(values[:, widest[0]], sampling.weights[rows], 1.0):
        return False
    # A few runs of a lognormal look as heavy, but a fit that follows them shows the tail thinning.
    points, weights = widened_sobol(response.core.coordinates.inputs, SAMPLES, 0)
    return error > UNTAMED or lacks_variance(response(points, widest)[:, 0], weights)


def _held_out(data: Data, choice: Choice, folds: list[IntArray], done: int) -> HeldOut:
    """Up to `LOCAL_RUNS` runs, each predicted without its fold. The first folds are `done`."""
    folds = leading_folds(folds, LOCAL_RUNS)
    rest = [data.held_out(choice.recipe, folds[done:])] if folds[done:] else []
    rows, predicted = np.concatenate(folds)[:LOCAL_RUNS], np.vstack([choice.own, *rest])
    places = np.split(np.arange(len(rows)), np.cumsum([*map(len, folds[:-1])]))
    return HeldOut(data.points[rows], data.values[rows], places, predicted[: len(rows)])


def grid_inputs(points: FloatArray) -> BoolArray:
    """Which inputs the runs take at only a few levels, each of them several times."""
    levels = np.array([len(np.unique(column)) for column in points.T])
    return (levels <= MOST_GRID_LEVELS) & (2 * levels <= len(points))


def _grid_levels(points: FloatArray, inputs: Initial) -> list[list[IntArray]]:
    """For each continuous input on a grid, the rows of a few levels, inner ones if it has any."""
    grids = []
    for column in points.T[grid_inputs(points) & ~inputs.discrete]:
        levels = np.unique(column)
        levels = levels[1:-1] if len(levels) > 2 else levels
        chosen = np.unique(np.linspace(0, len(levels) - 1, LEVELS_HELD_OUT).round().astype(int))
        grids.append([np.flatnonzero(column == level) for level in levels[chosen]])
    return grids


def _require_same_inputs(coarse: Surrogate, inputs: Initial) -> None:
    if not isinstance(coarse, Surrogate):
        raise UqpopError(f"coarse must be a Surrogate of the cheaper model, not {coarse!r}.")
    probe = np.outer([-2.0, 0.3, 2.0], np.ones(len(inputs)))
    if coarse.inputs.names != inputs.names or not np.allclose(
        coarse.inputs.from_scores(probe), inputs.from_scores(probe), rtol=1e-12, atol=0
    ):
        raise UqpopError(
            "The coarse model must have the fine one's inputs, in the same order and with the "
            "same distributions."
        )
