"""Run a model on a design that grows until its surrogate is good enough."""

import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, Seed, generator
from uqpop.errors import UqpopError, quoted, require_count
from uqpop.files import PathLike
from uqpop.models import Model, Runs, run_points
from uqpop.models.parallel import worker_count
from uqpop.progress import showing
from uqpop.surrogate.batches import GrowingDesign
from uqpop.surrogate.building import (
    LEAST_RUNS,
    MOST_RUNS,
    MOST_VALUES,
    Builder,
    read_settings,
    require_size,
    with_provenance,
)
from uqpop.surrogate.design import Design
from uqpop.surrogate.extremes import Extremes, find_extremes
from uqpop.surrogate.focus import Focus
from uqpop.surrogate.projection import project
from uqpop.surrogate.surrogate import Surrogate

TOLERANCE = 1e-4
# The error is an estimate, so training goes on until it is under this share of the tolerance.
SAFETY = 0.5
# Each batch adds this share of the runs so far, so a tolerance costs at most that much too many.
FIRST_RUNS, GROWTH = 32, 0.5
# Batches are multiples of this, so 1, 2, 4 or 8 workers are all kept busy by the same design.
BATCH_UNIT = 8
BUDGET_PER_INPUT, LEAST_BUDGET, MOST_BUDGET = 64, 256, 2048
# One failure cannot show whether it was chance or the edge of a region; this many runs can.
RUNS_AFTER_A_FAILURE = 128
# No slower method closes a gap to the tolerance wider than this, so more runs come first.
HOPELESS = 10
# Training ends with up to this many runs at the extremes, and at most one in so many of the budget.
EXTREME_RUNS, EXTREME_SHARE = 8, 5


def train(
    model: Model,
    runs: int | None = None,
    store: PathLike | None = None,
    *,
    tolerance: float = TOLERANCE,
    budget: int | None = None,
    method: str = "auto",
    transform: str = "auto",
    order: int | None = None,
    focus: Any = None,
    limit: Mapping[str, float] | None = None,
    gradients: bool = False,
    coarse: Model | None = None,
    seed: Seed = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    retry: bool = False,
) -> Surrogate:
    """Run a model and fit its surrogate.

    Parameters
    ----------
    model
        The model to stand in for.
    runs
        Exactly this many runs: a scrambled Sobol design, unless there is a focus or a limit. By
        default, batches are added, half of each where the error is largest.
    store
        A folder that keeps finished runs.
    tolerance, budget
        Without `runs`, training ends when each output's relative error is within `tolerance`, or
        after `budget` runs (64 per input, from 256 to 2,048), with a warning.
    method, transform, order, gradients
        As for `fit`. `method` may also be "projection".
    focus
        Where most runs go, and the tolerance applies: a prior or posterior; distributions by
        input; or a function that makes a prior or posterior from each batch's surrogate.
    limit
        `{output: value}`. Most runs go where the output may equal the value, in the places that
        the focus, or else the initial distribution, makes likeliest, however unlikely those are.
    coarse
        A cheaper version of the model, or its surrogate, which these runs correct.
    seed
        Scrambles the design and deals the folds.
    workers, scheduler, progress, retry
        As for `uqpop.models.run_points`. Each batch is a multiple of `workers`.

    Returns
    -------
    Surrogate
        Its `converged` says whether the tolerance was met.

    Notes
    -----
    Training starts with a Sobol design of at least 32 runs. Before it stops it makes a few runs at
    the extremes, to find a yield point or a rare case that the design missed, and after a failure
    it makes at least 128, within the budget, to see the pattern. Designs are nested, so a larger
    budget repeats no stored run. One, two, four and eight workers get the same design.

    With `focus` or `limit` it starts with 16 runs, and three quarters of each later batch go there.
    The tolerance then applies to `focus_error`, while `error` covers the whole initial range. If a
    `focus` function raises `UqpopError`, that batch has no focus.

    With `coarse`, the fine model is ρ × coarse + an expansion, or coarse × an expansion, or the
    coarse one is ignored, whichever predicts held-out runs best. Both need the same inputs and
    output shapes. A coarse `Model` is first trained in the store's `coarse` folder.

    "projection" takes tensor or Smolyak Gauss nodes, up to 2,000 terms, and 24 more runs to measure
    the error. It needs continuous inputs and a model that never fails.

    Examples
    --------
    >>> uq.train(model, runs=16).error["depth"] < 1e-6
    True
    """
    if not isinstance(model, Model):
        raise UqpopError(f"train needs a uqpop.Model, not {model!r}. For a table of runs, use fit.")
    settings = read_settings(method, transform, order, model.inputs, gradients)
    most = most_runs(runs, budget, tolerance, len(model.inputs))
    require_size(most, 1, settings)
    options: dict[str, Any] = {
        "workers": workers,
        "scheduler": scheduler,
        "progress": progress,
        "retry": retry,
    }
    number = int(seed) if isinstance(seed, Integral) else None
    rng = generator(seed)
    design = seeded_design(model, rng)
    aim = Focus(model, focus, limit, design.seed)
    if method == "projection" and (aim.wanted or coarse is not None or transform == "log"):
        raise UqpopError("Projection has fixed nodes, so no focus, limit, coarse or transform.")
    unit = 1 if workers is None else worker_count(workers)
    if isinstance(coarse, Model) and not isinstance(coarse, Surrogate):
        # Its own design, so that the fine runs also meet the coarse surrogate's error.
        beside = None if store is None else Path(store, "coarse")
        coarse = train(coarse, None, beside, tolerance=tolerance, seed=design.seed + 1, **options)
    builder = Builder(model, settings, coarse, rng)
    runner = _Runner(model, store, options)
    with showing("Training", progress):
        if method == "projection":
            is_good = (
                partial(_is_good, tolerance=tolerance) if runs is None and order is None else None
            )
            surrogate = project(builder, runner, design, most, is_good)
        elif runs is None or aim.wanted:
            growing = GrowingDesign(model.inputs, design, aim)
            surrogate = _in_batches(
                builder, runner, growing, most, unit, None if runs else tolerance
            )
            if aim.wanted and not growing.focused.any():
                warnings.warn(f"No run went to the focus or limit. {aim.obstacle}", stacklevel=2)
        else:
            points, sampling = design.first(most)
            made = runner(points)
            require_size(most, made.layout.width, settings)
            surrogate = builder.build(made, sampling)
    errors = surrogate.focus_error or surrogate.error
    missed = [name for name, error in errors.items() if error > tolerance]
    if missed and runs is None:
        warnings.warn(
            f"After {surrogate.runs:,} runs the error of {quoted(missed)} is up to "
            f"{max(errors.values()):.2g}, above the tolerance of {tolerance:.2g}. Inference allows "
            "for it. To lower it, raise budget; with a store, no run is repeated.",
            stacklevel=2,
        )
    name = getattr(model.function, "__name__", type(model.function).__name__)
    record = {"source": name, "model_version": model.version, "seed": number, "budget": most}
    goal = {"tolerance": float(tolerance), "converged": not missed} if runs is None else {}
    return with_provenance(surrogate, **record, **goal)


def seeded_design(model: Model, rng: np.random.Generator) -> Design:
    """The Sobol sequence that `train` follows when its seed gives `rng`."""
    return Design(model.inputs, int(rng.integers(2**62)))


def most_runs(runs: int | None, budget: int | None, tolerance: float, inputs: int) -> int:
    """The most runs that `train` makes with these options, which it checks."""
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 < tolerance < np.inf:
        raise UqpopError(f"tolerance must be a positive number, not {tolerance!r}.")
    if runs is not None and budget is not None:
        raise UqpopError("Give runs, for exactly that many, or budget, for at most that many.")
    if runs is not None:
        return require_count(runs, "runs", LEAST_RUNS, MOST_RUNS)
    if budget is not None:
        return require_count(budget, "budget", LEAST_RUNS, MOST_RUNS)
    return default_budget(inputs)


def default_budget(inputs: int) -> int:
    """The most runs that `train` makes, unless told otherwise, for this many inputs."""
    return min(max(BUDGET_PER_INPUT * inputs, LEAST_BUDGET), MOST_BUDGET)


class _Runner:
    """Runs the model at the points it has not been run at yet."""

    def __init__(self, model: Model, store: PathLike | None, options: dict[str, Any]) -> None:
        self.model, self.store, self.options = model, store, options
        self.results: dict[bytes, FloatArray | str] = {}

    def __call__(self, points: FloatArray) -> Runs:
        keys = [point.tobytes() for point in points]
        new = {key: row for row, key in enumerate(keys) if key not in self.results}
        if new:
            done = run_points(
                self.model, points[list(new.values())], store=self.store, **self.options
            )
            self.layout = done.layout
            for row, key in enumerate(new):
                self.results[key] = done.errors.get(row, done.values[row])
        found = [self.results[key] for key in keys]
        failed = np.full(self.layout.width, np.nan)
        values = np.array([failed if isinstance(result, str) else result for result in found])
        errors = {row: result for row, result in enumerate(found) if isinstance(result, str)}
        return Runs(points, values, errors, self.layout, 0)


def _in_batches(
    builder: Builder,
    runner: _Runner,
    design: GrowingDesign,
    most: int,
    workers: int,
    tolerance: float | None,
) -> Surrogate:
    """The surrogate from ever more runs: `most`, or until a tolerance holds at the extremes too."""
    # A coarse model leaves the fine runs little to explain, and a focus needs early guidance.
    size = max(FIRST_RUNS // (2 if design.focus.wanted else 1), 2 * len(builder.inputs))
    size = FIRST_RUNS // 4 if builder.coarse else size
    spare = min(size // 2, EXTREME_RUNS, most // EXTREME_SHARE) if tolerance else 0
    extremes: Extremes | None = None
    surrogate: Surrogate | None = None
    while True:
        room = most - (len(extremes.points) if extremes else spare)
        if size:
            drawn = design.grow(
                surrogate, _multiple(size, workers), max(0, room - len(design.points))
            )
        count = len(design.points)
        points, sampling = (
            extremes.after(design.points, drawn) if extremes else (design.points, drawn)
        )
        runs = runner(points)
        require_size(len(runs.points), runs.layout.width, builder.settings)
        most = min(most, MOST_VALUES // runs.layout.width)
        last, size = count >= room, _multiple(int(count * GROWTH), BATCH_UNIT)
        if not last and (~runs.failed).sum() < 2 * LEAST_RUNS:
            continue
        surrogate = builder.build(runs, sampling, np.inf if last else HOPELESS * (tolerance or 0))
        # Until some runs have gone to the focus, nothing shows the error there.
        good = tolerance is not None and _is_good(surrogate, tolerance)
        good &= (
            not design.focus.wanted or bool(design.focused.any()) or count >= RUNS_AFTER_A_FAILURE
        )
        if (good or last) and (extremes or not tolerance):
            return surrogate
        if tolerance and not extremes and (good or count + _multiple(size, workers) >= room):
            extremes = find_extremes(surrogate, builder.seed, spare)
        size = 0 if good or last else size


def _multiple(count: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `count`."""
    return -(-count // unit) * unit


def _is_good(surrogate: Surrogate, tolerance: float) -> bool:
    failures_understood = not surrogate.history.errors or surrogate.runs >= RUNS_AFTER_A_FAILURE
    errors = surrogate.focus_error or surrogate.error
    return failures_understood and max(errors.values()) <= SAFETY * tolerance
