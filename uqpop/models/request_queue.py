"""Time a server's requests from when it starts on them, not from when they join its queue."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from uqpop.models.outputs import UnavailableError
from uqpop.models.timing import overdue

Answer = TypeVar("Answer")

# Seconds between requests that overlap, so that they reach the server in the order of sending.
SPACING = 0.1
# A server cannot be told to drop a late run. It gets this many time limits, or seconds if that is
# longer, to finish each one that stands in another's way.
PATIENCE_LIMITS, PATIENCE_SECONDS = 10, 60.0


class RequestQueue:
    """The requests that a server has yet to answer, which it is taken to start in order.

    It works on at least one at a time, and on more once it has answered one out of turn.
    """

    def __init__(self) -> None:
        self._change, self._turn = threading.Condition(), threading.Lock()
        self._open: set[object] = set()
        self._slots, self._last_sent = 1, 0.0

    def ask(self, request: Callable[[], Answer], timeout: float) -> Answer:
        """The answer to `request`, or a RuntimeError once it has been worked on for too long."""
        answer: Future[Answer] = Future()
        with self._turn, self._change:
            pause = self._last_sent + SPACING - time.monotonic()
            self._change.wait_for(lambda: not self._open, pause)
            ahead, self._last_sent = set(self._open), time.monotonic()
            self._open.add(answer)

        def send() -> None:
            try:
                answer.set_result(request())
            except Exception as error:
                answer.set_exception(error)
            with self._change:
                if answer.exception() is None:
                    self._slots = max(self._slots, len(ahead & self._open) + 1)
                self._open.remove(answer)
                self._change.notify_all()

        def has_ended() -> bool:
            return answer not in self._open

        def has_started() -> bool:
            return has_ended() or len(ahead & self._open) < self._slots

        threading.Thread(target=send, daemon=True).start()
        patience = len(ahead) * max(PATIENCE_LIMITS * timeout, PATIENCE_SECONDS)
        with self._change:
            if not self._change.wait_for(has_started, patience):
                raise UnavailableError(
                    f"After {patience:g} s the server is still busy with a run that passed its "
                    "time limit, and has answered no other. Restart it and run again."
                )
            if not self._change.wait_for(has_ended, timeout):
                raise RuntimeError(f"The server {overdue(timeout)}.")
        return answer.result()
