"""Decide where a model's runs go, and in what batches."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from functools import partial
from time import perf_counter
from typing import Any, TypeAlias

from uqpop.arrays import FloatArray
from uqpop.errors import quoted
from uqpop.models.evaluation import BATCH_CELLS, isolate_failures
from uqpop.models.model import Model
from uqpop.models.outputs import Outputs, ShippingError, UnavailableError, error_text, not_finite
from uqpop.models.program import Program
from uqpop.models.spreading import Crash, as_finished, on_threads, worker_count
from uqpop.models.store import Store

Results: TypeAlias = Generator[tuple[int, Outputs | str], None, None]

# Starting processes takes a second or two, so less work than this stays in the calling process.
WORTH_PROCESSES = 5.0
# Runs quicker than this cost more to send than to make.
WORTH_SENDING = 0.002
# A vectorised model's batches grow to about this many seconds, the most that a kill can lose.
BATCH_SECONDS = 10.0


class Schedule:
    """The `rows` of `points` that are still to be run."""

    def __init__(self, model: Model, points: FloatArray, rows: list[int], store: Store | None):
        self._model, self._points, self._store = model, points, store
        self._waiting = deque(rows)
        self._size = 1  # of the next batch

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

    def _note(self, results: list[Outputs | str], seconds: float) -> None:
        """Learn from a batch how long runs take, and how large the next batch should be."""
        worked = [result for result in results if not isinstance(result, str)]
        if worked:
            self._model.pace.seconds = seconds / len(results)
        if self._model.vectorized and worked and len(results) >= self._size:
            width = sum(value.size for value in worked[0].values())
            growth = 4 if seconds < BATCH_SECONDS / 4 else 2 if seconds < BATCH_SECONDS else 1
            self._size = max(1, min(growth * len(results), BATCH_CELLS // width))

    def _is_slow(self) -> bool:
        seconds = self._model.pace.seconds or 0.0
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
                sure = count > 1 or (self._model.pace.seconds or 0) > WORTH_PROCESSES
                if while_quick and sure and self._is_slow():
                    return
                rows = self._batch(self._size)
                results, seconds = attempt(self._model, self._points[rows])
                self._note(results, seconds)
                count += 1
                yield from zip(rows, results, strict=True)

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

        call = partial(attempt, model)
        if scheduler is None and isinstance(model, Program):
            finished = on_threads(call, batches(), count, model.launcher.stop)
        else:
            finished = as_finished(call, batches(), workers=count, scheduler=scheduler)
        try:
            with closing(finished):
                for index, found in finished:
                    rows = sent.pop(index)
                    if not isinstance(found, Crash):
                        self._note(*found)
                        yield from zip(rows, found[0], strict=True)
                    elif suspects is not None and len(rows) > 1:
                        suspects += rows
                    else:
                        yield rows[0], found.reason
        finally:
            self._waiting.extend(row for rows in sent.values() for row in rows)


def attempt(model: Model, points: FloatArray) -> tuple[list[Outputs | str], float]:
    """Each run's outputs or the reason that it has none, and the seconds that they all took."""
    results: list[Outputs | str] = []
    began = perf_counter()
    if model.vectorized:
        for rows, found in isolate_failures(model, points, (Exception, SystemExit)):
            if isinstance(found, BaseException):
                results.append(error_text(found))
            else:
                count = rows.stop - rows.start
                results += [{k: v[row, ...] for k, v in found.items()} for row in range(count)]
    for point in () if model.vectorized else points:
        try:
            results.append(model.run(point))
        except UnavailableError:
            raise
        except (Exception, SystemExit) as error:
            results.append(error_text(error))
    for row, result in enumerate(results):
        if not isinstance(result, str) and (names := not_finite(result)):
            results[row] = f"NaN or infinity in {quoted(names)}"
    return results, perf_counter() - began
