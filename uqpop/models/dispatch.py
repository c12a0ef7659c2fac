"""Decide where a model's runs go, and in what batches."""

import itertools
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, TypeAlias

from uqpop.arrays import FloatArray
from uqpop.models.batch import Batch
from uqpop.models.cluster import on_cluster
from uqpop.models.evaluation import BATCH_CELLS
from uqpop.models.external import External
from uqpop.models.faults import Failure
from uqpop.models.isolation import Guard, is_isolated
from uqpop.models.model import Model
from uqpop.models.outputs import ShippingError
from uqpop.models.parallel import on_processes, on_threads, worker_count
from uqpop.models.store import Store

# The rows of each batch, what became of them, and the address of their Dask worker.
Batches: TypeAlias = Generator[tuple[list[int], Batch, str | None], None, None]

# Starting processes takes a second or two, so less work than this is done one run at a time.
WORTH_PROCESSES = 5.0
# Runs quicker than this cost more to send than to make.
WORTH_SENDING = 0.002
# A vectorised model's batches grow to about this many seconds, the most that a kill can lose.
BATCH_SECONDS = 10.0


class Dispatcher:
    """Hands batches of `points` to `call`, here or elsewhere. Set `paused` to start no more."""

    def __init__(
        self,
        model: Model,
        points: FloatArray,
        call: Callable[[FloatArray], Batch],
        store: Store | None,
        workers: int | None,
        scheduler: Any,
        guard: Guard | None,
    ) -> None:
        self._guard = guard
        self._model, self._points, self._call, self._store = model, points, call, store
        self._workers = workers if model.parallel else 1
        self._scheduler = scheduler if model.parallel else None
        self._waiting: deque[int] = deque()
        self._suspects: set[int] = set()  # of a batch that ended its worker; they go one by one
        self._size = 1  # of the next batch
        self.paused = False

    def run(self, waiting: deque[int], prefer: Collection[str] = ()) -> Batches:
        """Take rows from `waiting` until it is empty, for the Dask workers in `prefer` if any."""
        self._waiting, self.paused = waiting, False
        while self._has_work():
            yield from self._choose(prefer)

    def _has_work(self) -> bool:
        return bool(self._waiting) and not self.paused

    def _choose(self, prefer: Collection[str]) -> Batches:
        call, timeout, function = self._call, self._model.timeout, self._model.function
        external = function if isinstance(function, External) else None
        if self._scheduler is not None and (external is None or external.distributable):
            limit = None if external else timeout
            yield from self._send(lambda b: on_cluster(call, b, self._scheduler, limit, prefer))
        elif self._workers == 1:
            yield from self._in_turn()
        elif external:
            count = worker_count(self._workers)
            yield from self._send(lambda b: on_threads(call, b, count, external.stop))
        elif self._workers is not None:
            yield from self._on_processes()
        else:
            if not (self._store and self._store.was_killed):
                yield from self._in_turn(while_quick=True)
            try:
                yield from self._on_processes()
            except ShippingError:  # nobody asked for other processes
                yield from self._in_turn()

    def _on_processes(self) -> Batches:
        if self._guard and self._guard.stays_here:
            yield from self._in_turn()
        elif self._has_work():
            if self._guard:
                self._guard.close()
            count, timeout = worker_count(self._workers), self._model.timeout
            yield from self._send(lambda b: on_processes(self._call, b, count, timeout))

    def _in_turn(self, while_quick: bool = False) -> Batches:
        """One batch at a time: here, or in the guard's worker."""
        call = partial(self._guard.run, self._call) if self._guard else self._call
        at_risk = while_quick and not is_isolated(self._model)
        with self._store.at_risk() if self._store and at_risk else nullcontext():
            yield from self._one_after_another(call, while_quick)

    def _one_after_another(self, call: Callable[[FloatArray], Any], while_quick: bool) -> Batches:
        for count in itertools.count():
            # One slow run may be an import or a compilation, unless it is very slow.
            sure = count > 1 or (self._model.run_time.seconds or 0) > WORTH_PROCESSES
            if not self._has_work() or (while_quick and sure and self._is_slow()):
                return
            rows = self._take(self._size)
            yield from self._settle(rows, call(self._points[rows]), None)

    def _send(self, start: Callable[[Iterator[FloatArray]], Generator[Any, None, None]]) -> Batches:
        count, sent = worker_count(self._workers), dict[int, list[int]]()

        def batches() -> Iterator[FloatArray]:
            for position in itertools.count():
                if not self._has_work():
                    return
                sent[position] = self._take(min(self._size, -(-len(self._waiting) // count)))
                yield self._points[sent[position]]

        try:
            with closing(start(batches())) as calls:
                for position, result, worker in calls:
                    yield from self._settle(sent.pop(position), result, worker)
        finally:
            self._waiting.extend(row for rows in sent.values() for row in rows)

    def _take(self, most: int) -> list[int]:
        most = 1 if self._waiting[0] in self._suspects else min(most, len(self._waiting))
        return [self._waiting.popleft() for _ in range(most)]

    def _settle(self, rows: list[int], result: Batch | Failure, worker: str | None) -> Batches:
        if isinstance(result, Batch):
            self._time(result)
            yield rows, result, worker
        elif len(rows) == 1:
            yield rows, Batch([result], 0.0), worker
        else:
            self._suspects.update(rows)
            self._waiting.extendleft(reversed(rows))

    def _time(self, batch: Batch) -> None:
        """Learn from a batch how long runs take, and how many to make next."""
        model, (results, seconds, _) = self._model, batch
        worked = [result for result in results if not isinstance(result, Failure)]
        if worked:
            model.run_time.seconds = seconds / len(results)
        if model.vectorized and worked and len(results) >= self._size:
            width = sum(value.size for value in worked[0].values())
            # The time limit is for one call, and a batch may yet double.
            longest = min(BATCH_SECONDS, (model.timeout or float("inf")) / 4)
            growth = 4 if seconds < longest / 4 else 2 if seconds < longest else 1
            self._size = max(1, min(growth * len(results), BATCH_CELLS // width))

    def _is_slow(self) -> bool:
        seconds = self._model.run_time.seconds or 0.0
        # A vectorised model's first, small batches mostly time the call itself.
        settled = not self._model.vectorized or seconds * self._size > WORTH_PROCESSES
        return (
            settled and seconds > WORTH_SENDING and seconds * len(self._waiting) > WORTH_PROCESSES
        )
