"""Make calls on a Dask cluster."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from uqpop.errors import UqpopError
from uqpop.models.faults import Cause, Failure
from uqpop.models.outputs import ShippingError
from uqpop.models.pickling import PickledFunction
from uqpop.models.workers import WorkerPool

# Seconds to wait for a scheduler to answer.
CONNECTION_TIMEOUT = 10.0
# Calls handed to a scheduler ahead of time, so that a cluster that adapts has reason to grow.
LEAST_QUEUE = 64
_pools: dict[str, WorkerPool] = {}  # in a Dask worker, by the function's token


class Finished(NamedTuple):
    """A call that has ended."""

    position: int  # of its item
    result: Any  # a `Failure` if its process ended, or could not load the function
    worker: str | None = None  # the address of the Dask worker, if one made it


@dataclass(frozen=True)
class _Call:
    """Hides an item from Dask, which would search a list or a tuple for tasks."""

    position: int
    item: Any
    isolated: bool
    timeout: float | None


def on_cluster(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    scheduler: Any,
    timeout: float | None = None,
    prefer: Collection[str] = (),
) -> Generator[Finished, None, None]:
    """Each call as it ends, on the workers whose addresses are in `prefer` if there are any.

    Dask repeats the calls of a worker that it loses, and in the end gives up on them. That does
    not show a call to be at fault: its job may have been ended, it may have shared the worker, or
    it may have held Python's lock past the worker's time to live. Such calls are made again in a
    child process of the worker, where only their own crash counts; so are calls with a `timeout`.
    """
    pickled, client = PickledFunction(function), _connect(scheduler)
    from distributed import KilledWorker, as_completed

    running: dict[Any, _Call] = {}
    isolated = timeout is not None
    placement = {"workers": list(prefer), "allow_other_workers": True} if prefer else {}

    def finish(tasks: Iterator[tuple[int, Any]], lost: list[_Call]) -> Iterator[Finished]:
        nonlocal isolated
        # Unlike scattered data, a task's result is made again if its worker is lost.
        shared = client.submit(_first, [pickled], pure=False)
        stream = as_completed(loop=client.loop)
        while True:
            # Idle workers would steal from a queue that was meant for the preferred ones.
            most = len(prefer) or max(LEAST_QUEUE, 2 * sum(client.nthreads().values()))
            for position, item in islice(tasks, max(most - len(running), 0)):
                call = _Call(position, item, isolated, timeout)
                future = client.submit(_make, shared, call, pure=False, **placement)
                running[future] = call
                stream.add(future)
            if not running:
                return
            for future in stream.next_batch():
                call = running.pop(future)
                try:
                    finished = future.result()
                except KilledWorker:
                    isolated = True
                    lost.append(call)
                else:
                    future.release()  # or Dask would make it again if its worker were lost
                    yield finished

    try:
        once: list[_Call] = []
        twice: list[_Call] = []
        yield from finish(enumerate(items), once)
        if once:
            yield from finish(((call.position, call.item) for call in once), twice)
        for call in twice:
            reason = "Every Dask worker that tried it was lost. Check their logs and wall time."
            yield Finished(call.position, Failure(reason, Cause.MACHINE))
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise UqpopError(
            f"The connection to the Dask scheduler {scheduler} was lost. Start it and run again."
        ) from error
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.cancel(list(running))
                if isolated:
                    client.run(_close_pool, pickled.token, on_error="ignore")
        if client is not scheduler:
            client.close()


def _first(values: list[Any]) -> Any:
    return values[0]


def _make(function: PickledFunction, call: _Call) -> Finished:
    from distributed import get_worker

    make: Callable[[Any], Any] = function
    if call.isolated:
        make = _pools.setdefault(function.token, WorkerPool(function, call.timeout))
    try:
        result = make(call.item)
    except ShippingError as error:  # other workers may have what this one lacks
        result = Failure(str(error), Cause.MACHINE)
    return Finished(call.position, result, get_worker().address)


def _close_pool(token: str) -> None:
    if pool := _pools.pop(token, None):
        pool.close()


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
