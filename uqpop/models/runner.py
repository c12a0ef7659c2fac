"""Run a model at many points, keeping every result and every failure."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, generator
from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike
from uqpop.models.layout import Layout
from uqpop.models.model import Model
from uqpop.models.outputs import (
    Outputs,
    Shapes,
    changing_outputs,
    difference,
    point_text,
    shapes_of,
)
from uqpop.models.parallel import worker_count
from uqpop.models.schedule import Schedule
from uqpop.models.store import Store
from uqpop.progress import showing

# If this many runs from all over the design fail before one works, the model is broken. While
# failures are quick, more are tried, in case it works in only a small part of its range.
FIRST_FAILURES, QUICK_FAILURES, QUICK_SECONDS = 16, 64, 30.0
# Up to this share of runs may come back in another shape, as when a solver stops early.
ODD_SHARE = 0.1


@dataclass(frozen=True)
class Runs:
    """A model's results at some points.

    Attributes
    ----------
    points : array of shape (runs, inputs)
        In the order of `model.inputs.names`.
    values : array of shape (runs, columns)
        A failed run is a row of NaN.
    errors : mapping
        Why each failed run failed, by its row.
    layout : Layout
        Which columns hold which output.
    reused : int
        How many rows came from the store.
    """

    points: FloatArray
    values: FloatArray
    errors: Mapping[int, str]
    layout: Layout
    reused: int

    @property
    def failed(self) -> BoolArray:
        """Which runs failed, shape (runs,)."""
        return np.isin(np.arange(len(self.points)), list(self.errors))


def run_points(
    model: Model,
    points: FloatArray,
    *,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    retry: bool = False,
) -> Runs:
    """Run a model at points of your own choosing.

    Parameters
    ----------
    model : Model
    points : array of shape (runs, inputs)
        With columns in the order of `model.inputs.names`.
    store : path, optional
        A folder that keeps each run as it ends. Runs that it has already are not made again.
    workers : int, optional
        How many runs go on at once; by default, one for each core once they prove slow.
    scheduler : str, Client or cluster, optional
        A Dask cluster to make the runs on.
    progress : bool, optional
        Whether to show a bar; by default, only on a terminal.
    retry : bool
        Whether stored failures are run again.

    Returns
    -------
    Runs
        The outputs, and the reason for each failure.

    Raises
    ------
    UqpopError
        If every run fails, or a fault of the machine does not pass.

    Notes
    -----
    A `Program` or a server gets one run for each core from the start. With a store, a function that
    crashed the calling process is run in workers the next time.

    A cluster with no workers yet is waited for, but its scheduler must answer within ten seconds.
    If one Dask worker after another is lost with the same run, as when compiled code keeps Python's
    lock past `worker-ttl`, later runs are made in child processes of the workers.

    Examples
    --------
    >>> from uqpop.models import run_points
    >>> run_points(model, np.array([[0, 0.1, 10], [0, 0.2, 10]])).values.tolist()
    [[1.0], [2.0]]
    """
    points = np.array(points, float)
    if points.ndim != 2 or points.shape[1] != len(model.inputs) or not np.isfinite(points).all():
        raise UqpopError(
            f"points must be finite, with a row a run and columns {quoted(model.inputs.names)}."
        )
    if workers is not None:
        worker_count(workers)
    kept = None if store is None else Store(store, model)
    ledger = _Ledger(model, points)
    for row, point in enumerate(points):
        result = kept.get(point) if kept else None
        if result is not None and not (retry and isinstance(result, str)):
            ledger.add(row, result)
    reused = len(ledger.results)
    if waiting := ledger.waiting():
        if kept:
            kept.refuse_to_repeat(points[waiting])
        with ExitStack() as stack:
            schedule = Schedule(model, points, kept, workers, scheduler)
            stack.enter_context(kept.writing() if kept else nullcontext())
            job = stack.enter_context(showing("Runs", progress, reused, len(points)))
            for row, result, lasting in stack.enter_context(closing(schedule.run(waiting))):
                if kept and lasting:
                    kept.put(points[row], result)
                ledger.add(row, result)
                job.done, failed = len(ledger.results), len(ledger.results) - ledger.worked
                job.note = f"{failed} failed" if failed else ""
                ledger.refuse_if_hopeless()
    return ledger.finish(reused)


class _Ledger:
    """The results so far. Rows with the same point share one run."""

    def __init__(self, model: Model, points: FloatArray) -> None:
        self._model, self._points = model, points
        self._rows_at: dict[bytes, list[int]] = {}
        for row, point in enumerate(points):
            self._rows_at.setdefault(point.tobytes(), []).append(row)
        self.results: dict[int, Outputs | str] = {}
        self.worked, self._began = 0, monotonic()
        self._forms: Counter[frozenset[Any]] = Counter()

    def waiting(self) -> list[int]:
        """The rows to run. The first are drawn at random, since a grid starts in one corner."""
        rows = [same[0] for same in self._rows_at.values() if same[0] not in self.results]
        first = generator(0).permutation(rows)[:QUICK_FAILURES].tolist()
        turns = {row: turn // FIRST_FAILURES for turn, row in enumerate(first)}
        return sorted(rows, key=lambda row: turns.get(row, QUICK_FAILURES))

    def add(self, row: int, result: Outputs | str) -> None:
        same = [r for r in self._rows_at[self._points[row].tobytes()] if r not in self.results]
        self.results |= dict.fromkeys(same, result)
        if not isinstance(result, str):
            self.worked += len(same)
            self._forms[frozenset(shapes_of(result).items())] += len(same)

    def refuse_if_hopeless(self) -> None:
        enough = QUICK_FAILURES if monotonic() - self._began < QUICK_SECONDS else FIRST_FAILURES
        if not self.worked and len(self.results) >= enough:
            raise self._all_failed()
        if len(self._forms) > 1 and self.worked >= FIRST_FAILURES:
            self._usual_shapes(odd_share=0.5)

    def _all_failed(self) -> UqpopError:
        row = min(self.results)
        where = point_text(self._model.arguments(self._points[row]))
        return UqpopError(
            f"Every run failed ({len(self.results)} tried). The first, at {where}: "
            f"{self.results[row]}"
        )

    def _usual_shapes(self, odd_share: float) -> Shapes:
        (usual, count), *others = self._forms.most_common(2)
        if self.worked - count > odd_share * self.worked:
            raise changing_outputs(dict(sorted(others[0][0])), dict(sorted(usual)))
        return dict(usual)

    def _layout(self) -> Layout:
        """The model's layout: as already known, or else that of most runs."""
        known = vars(self._model).get("layout")
        if not self.worked:
            if known is None and self.results:
                raise self._all_failed()
            return self._model.layout
        if known is not None and self.worked < FIRST_FAILURES:
            return known  # so few runs cannot show that odd ones are the rule
        usual = self._usual_shapes(ODD_SHARE)
        if known is not None and known.shapes != usual:
            raise changing_outputs(usual, known.shapes)
        runs = (self.results[row] for row in sorted(self.results))
        shapes = (shapes_of(run) for run in runs if not isinstance(run, str))
        self._model.layout = known or Layout(next(found for found in shapes if found == usual))
        return self._model.layout

    def finish(self, reused: int) -> Runs:
        layout, errors = self._layout(), {}
        values = np.full((len(self._points), layout.width), np.nan)
        for row in range(len(values)):
            result = self.results.pop(row)
            if isinstance(result, str):
                errors[row] = result
            elif shapes_of(result) != layout.shapes:
                errors[row] = f"Unusual outputs: {difference(shapes_of(result), layout.shapes)}"
            else:
                values[row] = layout.join(result)
        return Runs(self._points, values, errors, layout, reused)
