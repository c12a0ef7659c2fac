"""A sign of life on a terminal, for work whose length is not known."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from uqpop.threads import one_thread

PATIENCE = 1.5  # seconds
_shown = threading.Lock()


@contextmanager
def working(label: str) -> Iterator[None]:
    """A block on one BLAS thread. If it lasts, the outermost one shows its label and its time."""
    with one_thread():
        if not (sys.stderr is not None and sys.stderr.isatty() and _shown.acquire(blocking=False)):
            yield
            return
        done = threading.Event()
        (display := threading.Thread(target=_show, args=(label, done), daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            _shown.release()
            display.join()


def _show(label: str, done: threading.Event) -> None:
    if done.wait(PATIENCE):
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.SpinnerColumn(), label, progress.TimeElapsedColumn())
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        bar.add_task("")
        done.wait()
