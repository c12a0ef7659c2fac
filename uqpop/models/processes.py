"""End child processes, with all that they started."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import psutil

Process: TypeAlias = "subprocess.Popen[bytes]"


def end_descendants(pid: int) -> None:
    """Kill what a living process has started, including what left its group, as under mpirun."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def end_tree(process: Process) -> None:
    """Kill a process that was started with `process_group=0`, and all that it started."""
    if process.poll() is None:
        with suppress(psutil.Error):
            psutil.Process(process.pid).suspend()  # or a script would go on to its next step
        end_descendants(process.pid)
        process.kill()
    if hasattr(os, "killpg"):  # only the group still holds those whose parent has ended
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def time_limit(process: Process, seconds: float | None) -> Iterator[threading.Event]:
    """End the process's tree if the block lasts longer than `seconds`, and set the event."""
    passed = threading.Event()
    if seconds is None:
        yield passed
        return

    def end() -> None:
        passed.set()
        end_tree(process)

    timer = threading.Timer(seconds, end)
    timer.daemon = True
    timer.start()
    try:
        yield passed
    finally:
        timer.cancel()
        if passed.is_set():
            timer.join()
