"""Make a model's runs, and make again those that the machine cut short."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.models.batch import Batch, run_batch
from uqpop.models.data_files import DataFiles, Reads, current_digest
from uqpop.models.dispatch import Dispatcher
from uqpop.models.external import External
from uqpop.models.faults import Cause, Failure
from uqpop.models.isolation import guard_of
from uqpop.models.model import Model
from uqpop.models.outputs import Outputs, UnavailableError, point_text
from uqpop.models.store import Store

# Seconds to wait before each new attempt. Attempts are few, since each may cost a whole run.
BACK_OFF = (0.5, 2.0)
# With this many runs put off and none settled between them, no others start until they are.
MOST_IN_A_ROW = 16


# A row; its outputs, or why it has none; and whether any machine would find the same, so that it
# may be stored.
Result: TypeAlias = tuple[int, Outputs | str, bool]


class Schedule:
    """The runs of a model at some of `points`."""

    def __init__(
        self,
        model: Model,
        points: FloatArray,
        store: Store | None,
        workers: int | None,
        scheduler: Any,
    ) -> None:
        self._model, self._points, self._store = model, points, store
        function, guard = model.function, guard_of(model, workers)
        # A guard's worker outlasts this schedule, and the next may have a store.
        record = store is not None or scheduler is not None or guard is not None
        sources: list[str] = function.sources() if record and isinstance(function, External) else []
        self._sources = {path: digest for path in sources if (digest := current_digest(path))}
        self._data = DataFiles((store.data_digests() if store else {}) | self._sources)
        record &= not isinstance(function, External) or function.runs_user_code
        call = partial(run_batch, model, self._data.began if record else None, sources)
        self._dispatcher = Dispatcher(model, points, call, store, workers, scheduler, guard)
        self._postponed: dict[int, tuple[Failure, str | None]] = {}  # by row, with its worker
        self._proven: set[str] = set()  # the Dask workers on which a run has worked
        self._refusal: UqpopError | None = None

    def run(self, rows: list[int]) -> Generator[Result, None, None]:
        """Each row's result, as soon as it has one. Runs under way end before any refusal."""
        waiting = deque(rows)
        while waiting:
            yield from self._attempt(waiting, again=False)
            for seconds in BACK_OFF:
                if not (again := deque(filter(self._may_yet_work, self._postponed))):
                    break
                time.sleep(seconds)
                yield from self._attempt(again, again=True)
            yield from self._give_up()

    def _may_yet_work(self, row: int) -> bool:
        return self._postponed[row][0].cause is not Cause.MODEL_OR_SETUP or bool(self._proven)

    def _attempt(self, waiting: deque[int], again: bool) -> Iterator[Result]:
        in_a_row = 0
        with closing(self._dispatcher.run(waiting, [*self._proven] if again else [])) as batches:
            for rows, batch, worker in batches:
                settled = self._judge(rows, batch, worker)
                in_a_row = 0 if settled else in_a_row + 1
                if self._refusal or (in_a_row >= MOST_IN_A_ROW and not again):
                    self._dispatcher.paused = True
                yield from settled
        if self._refusal:
            raise self._refusal

    def _judge(self, rows: list[int], batch: Batch, worker: str | None) -> list[Result]:
        """The results that a batch settles: its own, and failures that it shows to be real."""
        worked = dict in map(type, batch.results)
        if batch.reads and not self._admit(batch.reads, worked, worker):
            return []
        settled = self._prove(worker) if worker and worked else []
        for row, result in zip(rows, batch.results, strict=True):
            self._postponed.pop(row, None)
            if not isinstance(result, Failure):
                settled.append((row, result, True))
                continue
            if batch.reads and self._data.lacked_data(result.missing, batch.reads):
                result = Failure(result.reason, Cause.MACHINE)
            if result.cause is Cause.UNAVAILABLE:
                self._refusal = self._refusal or UnavailableError(result.reason)
            elif self._is_real(result, worker):
                settled.append((row, result.reason, True))
            else:
                self._postponed[row] = result, worker
        return settled

    def _admit(self, reads: Reads, worked: bool, worker: str | None) -> bool:
        """Whether a batch read the same data as the others. If so, the store notes them."""
        try:
            data = self._data.admit(reads.from_this_folder() if worker else reads, worked, worker)
        except UqpopError as error:
            self._refusal = self._refusal or error
            return False
        if self._store:
            self._store.note_data({p: d for p, d in data.items() if p not in self._sources})
        return True

    def _is_real(self, failure: Failure, worker: str | None) -> bool:
        """A worker on which nothing has worked may lack a file, a library or a licence."""
        sound = worker is None or worker in self._proven
        return failure.cause is Cause.MODEL or (failure.cause is Cause.MODEL_OR_SETUP and sound)

    def _prove(self, worker: str) -> list[Result]:
        if worker in self._proven:
            return []
        self._proven.add(worker)
        real = [row for row, held in self._postponed.items() if self._is_real(*held)]
        return [(row, self._postponed.pop(row)[0].reason, True) for row in real]

    def _give_up(self) -> Iterator[Result]:
        postponed, self._postponed = self._postponed, {}
        for row, (failure, worker) in postponed.items():
            if failure.cause is Cause.MACHINE:
                point = point_text(self._model.arguments(self._points[row]))
                where = f", last on the Dask worker {worker}" if worker else ""
                raise UnavailableError(
                    f"A fault of the machine stopped the run at {point} {len(BACK_OFF) + 1} "
                    f"times{where}: {failure.reason.rstrip('.')}. It does not count as a failure "
                    "of the model. Put that right and run again; a store keeps the finished runs."
                )
        for row, (failure, _) in postponed.items():
            yield row, failure.reason, False
