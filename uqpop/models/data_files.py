"""Notice the data files that a Python function reads as it runs."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any

from uqpop.errors import UqpopError
from uqpop.models.identity import file_digest
from uqpop.models.own_code import is_library_file

# Code is in the fingerprint, and the system's own files are no part of a model.
_CODE = (".py", ".pyc")
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/")
_watch = threading.local()


@contextmanager
def watching() -> Iterator[dict[str, str]]:
    """Afterwards holds, by path, the digest of each file that this thread read and left as it was.

    Python reports every file that it opens. Compiled code and other programs go unseen.
    """
    _listen()
    found: dict[str, str] = {}
    began, _watch.opened = time.time_ns(), {}
    try:
        yield found
    finally:
        opened, _watch.opened = _watch.opened, None
    for path, written in opened.items():
        if written or path.endswith(_CODE) or path.startswith(_SYSTEM) or is_library_file(path):
            continue
        if digest := current_digest(path, changed_before=began):
            found[path] = digest


def current_digest(path: str, changed_before: float = float("inf")) -> str | None:
    """The digest of a regular file that can be read."""
    with suppress(OSError, UqpopError):
        status = os.stat(path)
        if S_ISREG(status.st_mode) and status.st_ctime_ns < changed_before:
            if time.time_ns() - status.st_ctime_ns < 2e9:  # too lately for its times to tell
                return file_digest(Path(path)).hex()
            return _settled_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)
    return None


@lru_cache(maxsize=1024)
def _settled_digest(path: str, *state: int) -> str:
    return file_digest(Path(path)).hex()


@cache
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (opened := getattr(_watch, "opened", None)) is not None:
        name, _, flags = arguments
        with suppress(OSError, TypeError):  # a descriptor has no name
            path = os.path.abspath(os.fsdecode(name))
            opened[path] = opened.get(path) or bool(flags & (os.O_WRONLY | os.O_RDWR))
