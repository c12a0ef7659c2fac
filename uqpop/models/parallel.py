"""Spread calls of one function over this machine's cores, or over a Dask cluster."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from uqpop.errors import UqpopError, require_count

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_WORKERS = 1024
# Seconds to wait for a scheduler to answer.
CONNECTION_TIMEOUT = 10.0
# Calls handed to a scheduler ahead of time, so that a cluster that adapts has reason to grow.
LEAST_QUEUE = 64
_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")


@dataclass(frozen=True)
class Crash:
    """In place of the result of a call that killed its worker."""

    reason: str


Finished: TypeAlias = Generator[tuple[int, Result | Crash], None, None]


def worker_count(workers: int | None) -> int:
    """`workers`, checked; by default, the cores that this process may use."""
    if workers is not None:
        return require_count(workers, "workers", 1, MOST_WORKERS)
    from joblib import cpu_count

    return int(cpu_count(only_physical_cores=True))


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    scheduler: Any = None,
) -> Generator[Result, None, None]:
    """`map(function, items)` on `workers` processes, or on the Dask cluster at `scheduler`.

    `function` is sent once, and `items` are drawn only as workers need them. An error in a call is
    raised here. One worker means this process.
    """
    if scheduler is None and worker_count(workers) == 1:
        yield from map(function, items)
        return
    early: dict[int, Result] = {}
    turn = 0
    with closing(as_finished(function, items, workers=workers, scheduler=scheduler)) as finished:
        for index, result in finished:
            if isinstance(result, Crash):
                raise UqpopError(f"{result.reason} It may have run out of memory.")
            early[index] = result
            while turn in early:
                yield early.pop(turn)
                turn += 1


def as_finished(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    scheduler: Any = None,
) -> Finished[Result]:
    """Each item's index with its result or its `Crash`, as each ends. Close it to stop early."""
    from uqpop.models.pickling import PickledFunction

    if scheduler is None:
        return _on_processes(PickledFunction(function), enumerate(items), worker_count(workers))
    return _on_cluster(PickledFunction(function), enumerate(items), scheduler)


def on_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    stop: Callable[[], None],
) -> Finished[Result]:
    """`as_finished` for calls that only wait for another program, which `stop` ends."""
    tasks, pool = enumerate(items), futures.ThreadPoolExecutor(workers)
    running: dict[futures.Future[Result], int] = {}
    try:
        while True:
            for index, item in islice(tasks, workers - len(running)):
                running[pool.submit(function, item)] = index
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        while futures.wait(running, timeout=0.01).not_done:
            stop()
        pool.shutdown()


def _on_processes(parcel: Any, tasks: Iterator[tuple[int, Any]], workers: int) -> Finished[Any]:
    """Each worker is a joblib pool of its own, so a crash has one culprit and no other victim."""
    from joblib import cpu_count
    from joblib.externals import loky

    threads = str(max(1, cpu_count() // workers))
    names = (f"{library}_NUM_THREADS" for library in _THREAD_SETTINGS)
    settings = {name: os.environ.get(name, threads) for name in names}
    idle: list[Any] = []
    running: dict[futures.Future[Any], tuple[int, Any]] = {}
    try:
        while True:
            for index, item in islice(tasks, workers - len(running)):
                pool = (
                    idle.pop()
                    if idle
                    else loky.ProcessPoolExecutor(
                        1, initializer=_start_worker, initargs=(parcel, os.getpid()), env=settings
                    )
                )
                running[pool.submit(_call_in_worker, item)] = index, pool
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                index, pool = running.pop(future)
                if isinstance(error := future.exception(), loky.BrokenProcessPool):
                    pool.shutdown(kill_workers=True)
                    code = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
                    yield index, Crash(f"The worker process died{f': {code[1]}' if code else ''}.")
                else:
                    idle.append(pool)
                    yield index, future.result()
    finally:
        for pool in idle + [pool for _, pool in running.values()]:
            pool.shutdown(kill_workers=True)


_worker_parcel: Any = None


def _start_worker(parcel: Any, parent: int) -> None:
    """Keep the function, leave Ctrl-C to the parent, and never outlive it."""
    global _worker_parcel
    _worker_parcel = parcel
    signal.signal(signal.SIGINT, lambda *_: None)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _call_in_worker(item: Any) -> Any:
    return _worker_parcel(item)


def _on_cluster(parcel: Any, tasks: Iterator[tuple[int, Any]], scheduler: Any) -> Finished[Any]:
    """Dask repeats the calls of a worker that dies, and gives up on those that keep killing."""
    client = _connect(scheduler)
    from distributed import KilledWorker, as_completed

    running: dict[Any, tuple[int, Any]] = {}
    suspects = []
    try:
        # Unlike scattered data, a task's result is made again if its worker is lost.
        shared, stream = client.submit(_first, [parcel], pure=False), as_completed(loop=client.loop)
        while True:
            room = max(LEAST_QUEUE, 2 * sum(client.nthreads().values())) - len(running)
            for index, item in islice(tasks, max(room, 0)):
                future = client.submit(_call, shared, _Opaque(item), pure=False)
                running[future] = index, item
                stream.add(future)
            if not running:
                break
            for future in stream.next_batch():
                index, item = running.pop(future)
                try:
                    yield index, future.result()
                except KilledWorker:
                    suspects.append((index, item))
        # Dask also blames the calls that only shared the worker, so each is tried again alone.
        for index, item in suspects:
            try:
                yield index, client.submit(_call, shared, _Opaque(item), pure=False).result()
            except KilledWorker:
                yield index, Crash("Every Dask worker that tried it died.")
    except Exception as error:
        if client.status == "running" and not isinstance(error, futures.CancelledError):
            raise
        raise UqpopError(
            f"The connection to the Dask scheduler {scheduler} was lost. Start it and run again."
        ) from error
    finally:
        if client is not scheduler:
            client.close()
        elif client.status == "running":
            client.cancel(list(running))


class _Opaque:
    """Hides an item from Dask, which would search a list or a tuple for tasks."""

    def __init__(self, item: Any) -> None:
        self.item = item


def _first(values: list[Any]) -> Any:
    return values[0]


def _call(parcel: Any, opaque: _Opaque) -> Any:
    return parcel(opaque.item)


def _connect(scheduler: Any) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise UqpopError("scheduler needs Dask: pip install dask distributed") from error
    if isinstance(scheduler, Client):
        return scheduler
    address = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(address, str) or not address.strip():
        raise UqpopError(
            f'scheduler must be an address such as "tcp://host:8786", not {address!r}.'
        )
    try:
        return Client(scheduler, timeout=CONNECTION_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UqpopError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check that it is running, and "
            "its address."
        ) from error
