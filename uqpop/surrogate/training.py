"""Run a model on a design that grows until its surrogate is good enough."""

import warnings
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray, Seed, generator
from uqpop.errors import UqpopError, quoted, require_count
from uqpop.files import PathLike
from uqpop.models import Model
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
from uqpop.surrogate.projection import projections
from uqpop.surrogate.surrogate import Surrogate

if TYPE_CHECKING:
    from uqpop.models.runner import Runs

TOLERANCE = 1e-4
# The error is an estimate, so training goes on until it is under this share of the tolerance.
SAFETY = 0.5
FIRST_RUNS, GROWTH = 32, 1.5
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
    coarse: Model | None = None,
    seed: Seed = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    retry: bool = False,
) -> Surrogate:
    """The surrogate of `model`, from `runs` runs on a scrambled Sobol design.

    Without `runs`, it adds runs until each output's relative error is within `tolerance` or the
    `budget` is spent (64 runs per input, from 256 to 2,048); `converged` says which, and a miss
    is also a warning. `store` is a folder that keeps finished runs. `focus` is a prior: most runs
    go where it has its mass, and the tolerance applies there. `coarse` is a cheaper version of the
    model, or its surrogate, which these runs correct. `method`, `transform` and `order` are as in
    `fit`, and `method` may also be "projection". The last four options go to `run_points`.
    """
    if not isinstance(model, Model):
        raise UqpopError(f"train needs a uqpop.Model, not {model!r}. For a table of runs, use fit.")
    settings = read_settings(method, transform, order, model.inputs)
    most = most_runs(runs, budget, tolerance, len(model.inputs))
    require_size(most, 1, settings)
    if method == "projection" and (focus is not None or coarse is not None or transform == "log"):
        raise UqpopError("Projection has fixed nodes, and takes no focus, coarse or transform.")
    options: dict[str, Any] = {
        "workers": workers,
        "scheduler": scheduler,
        "progress": progress,
        "retry": retry,
    }
    number = int(seed) if isinstance(seed, Integral) else None
    rng = generator(seed)
    design = seeded_design(model, focus, rng)
    if isinstance(coarse, Model) and not isinstance(coarse, Surrogate):
        # Its own design, so that the fine runs also meet the coarse surrogate's error.
        beside = None if store is None else Path(store, "coarse")
        coarse = train(coarse, None, beside, tolerance=tolerance, seed=design.seed + 1, **options)
    builder = Builder(model, settings, coarse, rng)
    runner = _Runner(model, store, options)
    if method == "projection":
        for surrogate in projections(builder, runner, design, most, runs is None and order is None):
            if _is_good(surrogate, tolerance):
                break
    elif runs is None:
        surrogate = _regressions(builder, runner, design, most, tolerance)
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


def seeded_design(model: Model, focus: Any, rng: np.random.Generator) -> Design:
    """The design that `train` runs when its seed gives `rng`."""
    return Design(model.inputs, model.initial.names, focus, int(rng.integers(2**62)))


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

    def __call__(self, points: FloatArray) -> "Runs":
        from uqpop.models.runner import Runs, run_points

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


def _regressions(
    builder: Builder, runner: _Runner, design: Design, most: int, tolerance: float
) -> Surrogate:
    """The surrogate from ever more runs, until the tolerance holds at the extremes too."""
    # A coarse model leaves the fine runs little to explain, so they start from fewer.
    count = FIRST_RUNS // 4 if builder.coarse else max(FIRST_RUNS, 2 * len(builder.inputs))
    spare = min(count // 2, EXTREME_RUNS, most // EXTREME_SHARE)
    extremes: Extremes | None = None
    while True:
        room = most - (len(extremes.points) if extremes else spare)
        points, sampling = design.first(count := min(count, room))
        if extremes:
            points, sampling = extremes.after(points, sampling)
        runs = runner(points)
        require_size(len(runs.points), runs.layout.width, builder.settings)
        most = min(most, MOST_VALUES // runs.layout.width)
        last = count >= room
        if last or (~runs.failed).sum() >= 2 * LEAST_RUNS:
            hopeless = np.inf if last else HOPELESS * tolerance
            surrogate = builder.build(runs, sampling, hopeless)
            good = _is_good(surrogate, tolerance)
            if extremes and (good or last):
                return surrogate
            if not extremes and (good or count * GROWTH >= room):
                extremes = find_extremes(surrogate, builder.seed, spare)
            if good:
                continue
        count = int(count * GROWTH)


def _is_good(surrogate: Surrogate, tolerance: float) -> bool:
    failures_understood = not surrogate.history.errors or surrogate.runs >= RUNS_AFTER_A_FAILURE
    errors = surrogate.focus_error or surrogate.error
    return failures_understood and max(errors.values()) <= SAFETY * tolerance
