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

# Imported code is in the fingerprint, and the system's own files are no part of a model.
_CODE = (".py", ".pyc")
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/")
_EVENTS = frozenset({"open", "subprocess.Popen", "os.system"})
_watch = threading.local()


@contextmanager
def recording_reads() -> Iterator[dict[str, str]]:
    """Afterwards holds, by path, the digest of each file that this thread read and left as it was.

    Python reports every file that it opens, and the command of every program that it starts.
    What compiled code and those programs open goes unseen.
    """
    _listen()
    found: dict[str, str] = {}
    outer = getattr(_watch, "opened", None)
    began, _watch.opened = time.time_ns(), {}
    try:
        yield found
    finally:
        opened, _watch.opened = _watch.opened, outer
    for path, written in opened.items():
        if not written and is_own_file(path) and (digest := current_digest(path, began)):
            found[path] = digest


def is_own_file(path: str) -> bool:
    """Whether a file is the user's, and not the system's or an installed package's."""
    return not (path.startswith(_SYSTEM) or is_library_file(path))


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
    if event not in _EVENTS or (opened := getattr(_watch, "opened", None)) is None:
        return
    with suppress(OSError, TypeError, ValueError):  # a descriptor has no name
        if event == "open":
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if not path.endswith(_CODE):
                opened[path] = opened.get(path) or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            return
        words, folder = (arguments, None) if event == "os.system" else arguments[1:3]
        for word in map(os.fsdecode, words):
            for part in {word, *word.split()}:  # a shell's command is one word
                opened.setdefault(os.path.abspath(os.path.join(folder or "", part)), False)
