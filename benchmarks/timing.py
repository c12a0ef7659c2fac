"""What every comparison shares: CPU time, a check that stops the run, and one row of the table."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Ratio(NamedTuple):
    """uqpop and a peer on one piece of work. The peer should take `target` times as long."""

    work: str
    peer: str
    seconds: float
    peer_seconds: float
    target: float | None
    check: str

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def verdict(self) -> str:
        if self.peer and np.isnan(self.peer_seconds):
            return "not installed"
        return "" if self.target is None else "met" if self.ratio >= self.target else "MISSED"


def timed(
    work: Callable[..., Any], repeats: int = 1, fresh: Callable[[], tuple] = tuple
) -> tuple[float, Any]:
    """The least CPU seconds of `work(*fresh())`, and its last result. `fresh` is not timed."""
    times = []
    for _ in range(repeats):
        arguments, start = fresh(), time.process_time()
        result = work(*arguments)
        times.append(time.process_time() - start)
    return min(times), result


def checked(name: str, error: float, allowed: float) -> float:
    """`error`, in standard deviations, unless it is more than is allowed."""
    if not error <= allowed:
        raise ArithmeticError(f"{name} is off by {error:.3f} sd; {allowed} is allowed.")
    return float(error)
