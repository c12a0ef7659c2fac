"""Decide where a model's runs go, and in what batches."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

from uqpop.arrays import FloatArray
from uqpop.errors import quoted
from uqpop.models.data_files import recording_reads
from uqpop.models.evaluation import BATCH_CELLS, isolate_failures
from uqpop.models.model import Model
from uqpop.models.outputs import Outputs, ShippingError, UnavailableError, error_text, not_finite
from uqpop.models.parallel import Crash, as_finished, on_threads, worker_count
from uqpop.models.program import Program
from uqpop.models.store import Store

Results: TypeAlias = Generator[tuple[int, Outputs | str], None, None]

# Starting processes takes a second or two, so less work than this stays in the calling process.
WORTH_PROCESSES = 5.0
# Runs quicker than this cost more to send than to make.
WORTH_SENDING = 0.002
# A vectorised model's batches grow to about this many seconds, the most that a kill can lose.
BATCH_SECONDS = 10.0


class _Batch(NamedTuple):
    results: list[Outputs | str]  # each run's outputs, or why it has none
    seconds: float
    data: dict[str, str]  # the digests of the files that were read


class Schedule:
    """The `rows` of `points` that are still to be run."""

    def __init__(self, model: Model, points: FloatArray, rows: list[int], store: Store | None):
        self._model, self._points, self._store = model, points, store
        self._waiting = deque(rows)
        self._size = 1  # of the next batch
        # A program's files are in its fingerprint already.
        self._call = partial(_attempt, model, store is not None and not isinstance(model, Program))

    def run(self, workers: int | None, scheduler: Any) -> Results:
        """Each row with its outputs or its error, as soon as it has them."""
        model = self._model
        if not model.parallel or (workers == 1 and scheduler is None):
            yield from self._here()
        elif scheduler is not None or workers is not None or isinstance(model, Program):
            yield from self._elsewhere(workers, scheduler)
        else:
            if not (self._store and self._store.was_killed):
                yield from self._here(while_quick=True)
            try:
                yield from self._elsewhere(None, None)
            except ShippingError:  # nobody asked for other processes
                yield from self._here()

    def _batch(self, most: int) -> list[int]:
        return [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]

    def _note(self, batch: _Batch) -> None:
        """Learn from a batch what runs read, how long they take, and how many to make next."""
        results, seconds, data = batch
        if self._store:
            self._store.note_data(data)
        worked = [result for result in results if not isinstance(result, str)]
        if worked:
            self._model.run_time.seconds = seconds / len(results)
        if self._model.vectorized and worked and len(results) >= self._size:
            width = sum(value.size for value in worked[0].values())
            growth = 4 if seconds < BATCH_SECONDS / 4 else 2 if seconds < BATCH_SECONDS else 1
            self._size = max(1, min(growth * len(results), BATCH_CELLS // width))

    def _is_slow(self) -> bool:
        seconds = self._model.run_time.seconds or 0.0
        # A vectorised model's first, small batches mostly time the call itself.
        settled = not self._model.vectorized or seconds * self._size > WORTH_PROCESSES
        return (
            settled and seconds > WORTH_SENDING and seconds * len(self._waiting) > WORTH_PROCESSES
        )

    def _here(self, while_quick: bool = False) -> Results:
        with self._store.at_risk() if self._store and while_quick else nullcontext():
            count = 0
            while self._waiting:
                # One slow run may be an import or a compilation, unless it is very slow.
                sure = count > 1 or (self._model.run_time.seconds or 0) > WORTH_PROCESSES
                if while_quick and sure and self._is_slow():
                    return
                rows = self._batch(self._size)
                batch = self._call(self._points[rows])
                self._note(batch)
                count += 1
                yield from zip(rows, batch.results, strict=True)

    def _elsewhere(self, workers: int | None, scheduler: Any) -> Results:
        """A batch that kills its worker comes back one point at a time, to find the culprit."""
        suspects: list[int] = []
        if self._waiting:
            yield from self._send(workers, scheduler, suspects)
        if suspects:
            self._waiting.extend(suspects)
            yield from self._send(workers, scheduler, None)

    def _send(self, workers: int | None, scheduler: Any, suspects: list[int] | None) -> Results:
        model, count = self._model, worker_count(workers)
        sent: dict[int, list[int]] = {}

        def batches() -> Iterator[FloatArray]:
            for index in itertools.count():
                if not self._waiting:
                    return
                share = -(-len(self._waiting) // count)
                sent[index] = self._batch(1 if suspects is None else min(self._size, share))
                yield self._points[sent[index]]

        if scheduler is None and isinstance(model, Program):
            finished = on_threads(self._call, batches(), count, model.launcher.stop)
        else:
            finished = as_finished(self._call, batches(), workers=count, scheduler=scheduler)
        try:
            with closing(finished):
                for index, found in finished:
                    rows = sent.pop(index)
                    if not isinstance(found, Crash):
                        self._note(found)
                        yield from zip(rows, found.results, strict=True)
                    elif suspects is not None and len(rows) > 1:
                        suspects += rows
                    else:
                        yield rows[0], found.reason
        finally:
            self._waiting.extend(row for rows in sent.values() for row in rows)


def _attempt(model: Model, watch: bool, points: FloatArray) -> _Batch:
    """Run a batch wherever this is called, and `watch` which data files it reads."""
    with ExitStack() as stack:
        data = stack.enter_context(recording_reads()) if watch else {}
        began = perf_counter()
        found = _vectorized(model, points) if model.vectorized else _one_by_one(model, points)
        results = list(map(_judged, found))
        seconds = perf_counter() - began
    return _Batch(results, seconds, data)


def _vectorized(model: Model, points: FloatArray) -> Iterator[Outputs | BaseException]:
    for rows, found in isolate_failures(model, points, (Exception, SystemExit)):
        if isinstance(found, BaseException):
            yield found
            continue
        for row in range(rows.stop - rows.start):
            yield {name: value[row, ...] for name, value in found.items()}


def _one_by_one(model: Model, points: FloatArray) -> Iterator[Outputs | BaseException]:
    for point in points:
        try:
            yield model.run(point)
        except UnavailableError:
            raise
        except (Exception, SystemExit) as error:
            yield error


def _judged(found: Outputs | BaseException) -> Outputs | str:
    if isinstance(found, BaseException):
        return error_text(found)
    return f"NaN or infinity in {quoted(names)}" if (names := not_finite(found)) else found
