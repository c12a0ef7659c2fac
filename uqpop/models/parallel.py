"""Make many calls of one function at once, on threads, on processes or on a Dask cluster."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

from uqpop.errors import UqpopError, require_count
from uqpop.models.cluster import Finished, on_cluster
from uqpop.models.faults import Cause, Failure
from uqpop.models.pickling import PickledFunction
from uqpop.models.workers import WorkerPool

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_WORKERS = 1024
_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")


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
    """`map(function, items)` on several processes or machines.

    Parameters
    ----------
    function : callable
        Sent to each worker once. An error in a call is raised here.
    items : iterable
        Drawn only as workers need them.
    workers : int, optional
        How many processes; one for each core by default. One means this process.
    scheduler : str, Client or cluster, optional
        A Dask cluster to use in their place.

    Returns
    -------
    generator
        The results, in the order of `items`. Close it to stop early.
    """
    if scheduler is not None:
        calls = on_cluster(function, items, scheduler)
    elif (count := worker_count(workers)) > 1:
        calls = on_processes(function, items, count)
    else:
        yield from map(function, items)
        return
    early: dict[int, Result] = {}
    turn = 0
    with closing(calls):
        for position, result, _ in calls:
            if isinstance(result, Failure):
                hint = " It may have run out of memory." * (result.cause is Cause.MEMORY)
                raise UqpopError(result.reason + hint)
            early[position] = result
            while turn in early:
                yield early.pop(turn)
                turn += 1


def on_processes(
    function: Callable[[Any], Any], items: Iterable[Any], workers: int, timeout: float | None = None
) -> Generator[Finished, None, None]:
    """Each call as it ends, from worker processes that share the cores between them."""
    from joblib import cpu_count

    threads = str(max(1, cpu_count() // workers))
    settings = {f"{library}_NUM_THREADS": threads for library in _THREAD_SETTINGS}
    pool = WorkerPool(PickledFunction(function), timeout, settings | dict(os.environ))

    def stop() -> bool:
        pool.close()
        return True

    with closing(pool):
        yield from on_threads(pool, items, workers, stop)


def on_threads(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    workers: int,
    stop: Callable[[], bool],
) -> Generator[Finished, None, None]:
    """Each call as it ends, for calls that only wait for another process or a server.

    If the generator is closed early, `stop` ends the calls under way. If it cannot, they are
    left behind, which the standard library's pool of threads would not allow.
    """
    inbox: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
    outbox: queue.SimpleQueue[Finished | BaseException] = queue.SimpleQueue()

    def work() -> None:
        while task := inbox.get():
            try:
                outbox.put(Finished(task[0], function(task[1])))
            except BaseException as error:
                outbox.put(error)

    tasks, threads, running = enumerate(items), list[threading.Thread](), 0
    try:
        while True:
            for task in islice(tasks, workers - running):
                inbox.put(task)
                running += 1
                if len(threads) < running:
                    threads.append(threading.Thread(target=work, daemon=True))
                    threads[-1].start()
            if not running:
                return
            finished = _next(outbox)
            running -= 1
            if isinstance(finished, BaseException):
                raise finished
            yield finished
    finally:
        for _ in threads:
            inbox.put(None)
        for thread in threads:
            while running and thread.is_alive() and stop():
                thread.join(0.01)


def _next(outbox: "queue.SimpleQueue[Result]") -> Result:
    while True:
        try:
            return outbox.get(timeout=0.5)  # on Windows, Ctrl-C cannot interrupt a wait
        except queue.Empty:
            continue
