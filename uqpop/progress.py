"""One display on a terminal for all long work: the outermost job, and a bar for what is counted."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from uqpop.threads import one_thread

PATIENCE, REFRESH = 1.5, 0.1  # seconds


@dataclass
class Job:
    """What one line shows. Whoever does the job keeps `done` and `note` up to date."""

    label: str
    done: int | None = None
    total: int | None = None
    note: str = ""
    ended: bool = False

    def advance(self, count: int) -> None:
        """Count so many more as done."""
        self.done = (self.done or 0) + count


_jobs: list[Job] = []
_shown = threading.Lock()


@contextmanager
def showing(
    label: str, wanted: bool | None = None, done: int | None = None, total: int | None = None
) -> Iterator[Job]:
    """A block that shows its label if it lasts; by default, only on a terminal.

    Of those within it, only the counted get a line.
    """
    job, over = Job(label, done, total), threading.Event()
    if not (_shown.locked() or _is_terminal() if wanted is None else wanted):
        yield job
        return
    display = threading.Thread(target=_show, args=(over, bool(wanted)), daemon=True)
    if outermost := _shown.acquire(blocking=False):
        _jobs[:] = [job]
    elif done is not None:
        _jobs.append(job)
    try:
        if outermost:
            display.start()
        yield job
    finally:
        job.ended = True
        over.set()
        if outermost:
            _shown.release()
        if display.is_alive():
            display.join()


@contextmanager
def working(label: str) -> Iterator[None]:
    """The same for uqpop's own sums, which are quickest on one BLAS thread."""
    with one_thread(), showing(label):
        yield


def _is_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # standard error may be a logger, absent or closed
        return sys.stderr.isatty()
    return False


def _show(over: threading.Event, lasting: bool) -> None:
    if not lasting and over.wait(PATIENCE):
        return
    from rich import progress
    from rich.console import Console

    bar = progress.BarColumn(), "{task.fields[count]}", progress.TimeElapsedColumn()
    with progress.Progress(
        *("{task.description}", *bar, progress.TimeRemainingColumn(), "{task.fields[note]}"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=not lasting,
        redirect_stdout=False,
        speed_estimate_period=float("inf"),
    ) as lines:
        last = False
        while not last:
            last = over.wait(REFRESH)
            for place, job in enumerate(_jobs.copy()):
                if place == len(lines.tasks):
                    lines.add_task(job.label, True, job.total, job.done or 0, visible=False)
                counts = "" if job.done is None else f"{job.done}/{job.total or '?'}"
                task, visible = lines.task_ids[place], lasting or not (place and job.ended)
                lines.update(task, completed=job.done, visible=visible, count=counts, note=job.note)
            lines.refresh()
