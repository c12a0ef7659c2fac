"""Run a batch of points in whichever process is handed it, and say what became of each."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from time import perf_counter
from typing import NamedTuple

from uqpop.arrays import FloatArray
from uqpop.errors import quoted
from uqpop.models.data_files import Reads, current_digest, recording_reads
from uqpop.models.evaluation import isolate_failures
from uqpop.models.faults import Cause, Failure, failure_from
from uqpop.models.model import Model
from uqpop.models.outputs import Outputs, UnavailableError, not_finite


class Batch(NamedTuple):
    """What became of some runs."""

    results: list[Outputs | Failure]
    seconds: float
    reads: Reads | None = None  # if they were recorded


def run_batch(model: Model, since: int | None, sources: Sequence[str], points: FloatArray) -> Batch:
    """The runs at `points`, with the digests of `sources`. With `since`, reads are recorded."""
    if since is None and not sources:
        return Batch(*_timed(model, points))
    with recording_reads(since) if since else nullcontext(Reads()) as reads:
        results, seconds = _timed(model, points)
    for path in sources:
        if digest := current_digest(path):
            reads.digests[path] = digest
        else:
            missing = Failure(f'The program\'s file "{path}" is missing.', Cause.MACHINE)
            results[:] = [missing] * len(points)
    return Batch(results, seconds, reads)


def _timed(model: Model, points: FloatArray) -> tuple[list[Outputs | Failure], float]:
    began = perf_counter()
    found = _vectorized(model, points) if model.vectorized else _one_by_one(model, points)
    return list(map(_judged, found)), perf_counter() - began


def _vectorized(model: Model, points: FloatArray) -> Iterator[Outputs | BaseException]:
    done = 0
    try:
        for rows, found in isolate_failures(model, points, (Exception, SystemExit)):
            done = rows.stop
            if isinstance(found, BaseException):
                yield found
                continue
            for row in range(rows.stop - rows.start):
                yield {name: value[row, ...] for name, value in found.items()}
    except UnavailableError as error:
        yield from [error] * (len(points) - done)


def _one_by_one(model: Model, points: FloatArray) -> Iterator[Outputs | BaseException]:
    for point in points:
        try:
            yield model.run(point)
        except (Exception, SystemExit) as error:
            yield error


def _judged(found: Outputs | BaseException) -> Outputs | Failure:
    if isinstance(found, BaseException):
        return failure_from(found)
    return Failure(f"NaN or infinity in {quoted(names)}") if (names := not_finite(found)) else found
