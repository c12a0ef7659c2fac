"""Worker processes that each make one call at a time, so that a crash has only one culprit.

The pools of joblib and of the standard library will not do: they cannot end one late call, do not
report a worker's exit code, and cannot be started inside a Dask worker.
"""

import faulthandler
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any, cast

import cloudpickle

from uqpop.errors import UqpopError
from uqpop.models.faults import Cause, Failure, exit_cause, exit_text
from uqpop.models.outputs import ShippingError, error_text
from uqpop.models.pickling import PickledFunction
from uqpop.models.processes import Process, end_descendants, end_tree, time_limit
from uqpop.models.timing import overdue

_START = (
    "import json, sys; sys.path[:], sys.argv[:] = json.loads(sys.argv[1]); "
    "from uqpop.models.workers import serve; serve()"
)
_READY = b"uqpop worker\n"


class WorkerPool:
    """Calls `function` in an idle worker, or else in a new one. Threads may share the pool.

    A call that kills its worker, or lasts longer than `timeout` seconds, returns a `Failure`.
    """

    def __init__(
        self,
        function: PickledFunction,
        timeout: float | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._function, self._timeout, self._environment = function, timeout, environment
        self._all: set[Process] = set()
        self._idle: list[Process] = []

    def __call__(self, item: Any) -> Any:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = self._start()
        healthy = False
        try:
            with time_limit(worker, self._timeout) as late:
                reply = _exchange(worker, item)
            healthy = reply is not None and not late.is_set()
            if reply is None and not late.is_set():
                code = worker.wait()
                return Failure(f"The worker process {exit_text(code)}.", exit_cause(code))
        finally:
            self._idle.append(worker) if healthy else self._discard(worker)
        if reply is None:
            return Failure(f"The run {overdue(self._timeout)}.", Cause.MODEL)
        result, error = reply
        if error is not None:
            raise error
        return result

    def _start(self) -> Process:
        state = json.dumps([list(map(str, sys.path)), sys.argv])
        worker = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, state],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            process_group=0,  # which also leaves Ctrl-C to this process
        )
        self._all.add(worker)
        try:
            # Python's start-up files may print before the worker has its pipe to itself.
            ready = any(line.endswith(_READY) for line in cast(IO[bytes], worker.stdout))
            reply = _exchange(worker, self._function) if ready else None
            if reply is None:
                raise ShippingError(f"A worker process {exit_text(worker.wait())} as it started.")
            if reply[1] is not None:
                raise reply[1]
        except BaseException:
            self._discard(worker)
            raise
        return worker

    def _discard(self, worker: Process) -> None:
        end_tree(worker)
        self._all.discard(worker)
        for pipe in filter(None, (worker.stdin, worker.stdout)):
            with suppress(OSError):
                pipe.close()

    def close(self) -> None:
        """End every worker, with any call that it has under way. The pool can be used again."""
        idle, self._idle = self._idle, []
        for worker in list(self._all):
            self._discard(worker) if worker in idle else end_tree(worker)


def _exchange(worker: Process, request: Any) -> tuple[Any, BaseException | None] | None:
    """The worker's result and error, or None if it has died."""
    message = cloudpickle.dumps(request)
    try:
        _send(cast(IO[bytes], worker.stdin), message)
    except OSError:
        return None
    reply = _receive(cast(IO[bytes], worker.stdout))
    return None if reply is None else pickle.loads(reply)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes | None:
    size = int.from_bytes(head := pipe.read(8))
    message = pipe.read(size) if len(head) == 8 else b""
    return message if size and len(message) == size else None


def serve() -> None:
    """A worker's whole life. Its standard streams lead to the parent, so prints go to stderr."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    faulthandler.enable()  # so that a crash shows the line that caused it
    if hasattr(os, "register_at_fork"):  # a fork that held the pipe would hide this worker's death
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, replies.fileno()))
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        while message := _receive(requests):
            inbox.put(message)
        end_descendants(os.getpid())  # the parent has gone
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    replies.write(_READY)
    replies.flush()
    function = None
    while True:
        try:
            request, result = pickle.loads(inbox.get()), None
            if function is None:
                function = request.load()
            else:
                result = function(request)
            reply = cloudpickle.dumps((result, None))
        except Exception as error:
            reply = _pickled_error(error)
        sys.stdout.flush()
        _send(replies, reply)


def _pickled_error(error: Exception) -> bytes:
    if not isinstance(error, UqpopError):
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        pickle.loads(reply := cloudpickle.dumps((None, error)))
    except Exception:
        return cloudpickle.dumps((None, RuntimeError(error_text(error))))
    return reply
