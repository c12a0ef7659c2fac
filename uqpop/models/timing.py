"""Limits on the time that runs take."""

import re
from dataclasses import dataclass
from math import inf
from numbers import Real

from uqpop.errors import UqpopError

LONGEST_BATCH = 600.0  # seconds
# Whoever asks for this few runs knows what they cost.
FEW_POINTS = 100
# Timings that add up to less than this many seconds may be no more than a busy machine.
LEAST_EVIDENCE = 0.25


def require_timeout(timeout: object) -> float | None:
    """A run's time limit in seconds, if it has one."""
    if timeout is None:
        return None
    if isinstance(timeout, Real) and 0 < float(timeout) < inf:
        return float(timeout)
    raise UqpopError(f"timeout must be a positive number of seconds, not {timeout!r}.")


def overdue(limit: float | None) -> str:
    """What is said of a run that was ended at its time limit."""
    return f"passed its time limit of {limit:g} s"


def has_more_time(error: str, limit: float | None) -> bool:
    """Whether a run that failed with `error` ran out of a shorter time than `limit`."""
    found = re.search(r"passed its time limit of ([\d.e+-]+) s", error)
    return found is not None and (limit is None or float(found[1]) < float(f"{limit:g}"))


@dataclass
class RunTime:
    """The seconds that one point took, when a model was last run."""

    seconds: float | None = None

    def affords(self, points: int) -> bool:
        """Whether this many points are known to be affordable."""
        known = self.seconds is not None and self.seconds * points <= LONGEST_BATCH
        return known or points <= FEW_POINTS


class Timing:
    """The timings of successive parts of one batch."""

    def __init__(self, run_time: RunTime) -> None:
        self._run_time, self._slow_parts, self._slow_seconds = run_time, 0, 0.0

    def note(self, points: int, seconds: float, remaining: int) -> None:
        """Record a part. One slow part may be a warm-up; after two, the rest is refused."""
        self._run_time.seconds = seconds / points
        if self._run_time.affords(remaining):
            self._slow_parts, self._slow_seconds = 0, 0.0
            return
        self._slow_parts += 1
        self._slow_seconds += seconds
        if self._slow_parts > 1 and self._slow_seconds > LEAST_EVIDENCE:
            raise UqpopError(
                f"The model takes {seconds / points:.2g} s a run, so {remaining:,} more runs would "
                f"take {seconds / points * remaining / 60:,.0f} minutes. Train a surrogate with "
                "uq.train(model), and use that in its place."
            )
