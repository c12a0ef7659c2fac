"""Record the data files that a run reads, and hold all runs to the same content."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from uqpop.errors import UqpopError
from uqpop.models.identity import file_digest
from uqpop.models.own_code import is_library_file

# Imported code is in the fingerprint.
_CODE = (".py", ".pyc")
# What the operating system keeps for itself. An update of it must not cost the stored runs.
_SYSTEM = re.compile(
    r"/(proc|sys|(usr/)?s?bin)/|/usr/(share|lib)/(zoneinfo|locale|fonts|ca-certificates|ssl)/"
    r"|/etc/(ssl/|pki/|fonts/|(localtime|timezone|hosts|resolv\.conf|mime\.types)$)"
    r"|/(etc|usr/lib)/\w+-release$"
)
_EVENTS = frozenset({"open", "subprocess.Popen", "os.system", "os.chdir"})
# A file's times come from a clock that lags by up to this many nanoseconds.
CLOCK_TICK = 20_000_000
# Some file systems round times to this many nanoseconds, so a second edit within it leaves no mark.
COARSEST_TIME = 2_000_000_000
_thread = threading.local()


class _State(NamedTuple):
    changed: int  # nanoseconds since 1970
    size: int
    inode: int


@dataclass
class Reads:
    """The files that some code used, by their absolute paths."""

    digests: dict[str, str] = field(default_factory=dict)  # of those that it only read
    written: set[str] = field(default_factory=set)  # those that it opened for writing
    changed: set[str] = field(default_factory=set)  # those that something else wrote meanwhile
    solvers: set[str] = field(default_factory=set)  # those met once it started a program
    relative: dict[str, str] = field(default_factory=dict)  # the names given by a relative path
    moved: bool = False  # whether it left its folder, so that relative names mean nothing

    def from_this_folder(self) -> "Reads":
        """The same reads, had they been made in this process's working directory."""

        def here(path: str) -> str:
            return path if self.moved else os.path.abspath(self.relative.get(path, path))

        digests = {here(path): digest for path, digest in self.digests.items()}
        sets = (set(map(here, paths)) for paths in (self.written, self.changed, self.solvers))
        written, changed, solvers = sets
        return Reads(digests, written, changed, solvers, moved=self.moved)


class _Recorder:
    def __init__(self, since: int | None) -> None:
        self.reads, self._began = Reads(), time.time_ns()
        self._since = min(since or self._began, self._began)
        self._older_than, self._started_program = self._began, False
        self._found: dict[str, _State | None] = {}  # None if it was not there before the run

    def note(self, name: str, writes: bool = False) -> None:
        path = os.path.abspath(name)
        if not os.path.isabs(name):
            self.reads.relative[path] = name
        if writes:
            self.reads.written.add(path)
        elif path not in self._found:
            state = _state(path)
            self._found[path] = state if state and state.changed < self._older_than else None
            if self._started_program:
                self.reads.solvers.add(path)

    def note_command(self, words: Any, folder: Any) -> None:
        self._started_program = True
        words = [words] if isinstance(words, str | bytes) else words
        for word in map(os.fsdecode, words):
            for part in {word, *word.split()}:  # a shell's command is one word
                with suppress(ValueError):
                    self.note(os.path.join(folder or "", part))
        # What the program writes may seem a tick older than it is, but must not seem to predate
        # all the runs.
        time.sleep(max(self._since + CLOCK_TICK - time.time_ns(), 0) / 1e9)
        self._older_than = max(self._began - CLOCK_TICK, self._since)

    def finish(self) -> None:
        for path, found in self._found.items():
            if path in self.reads.written or not (state := _state(path)) or not is_own_file(path):
                continue
            if state == found and (digest := current_digest(path)):
                self.reads.digests[path] = digest
            else:
                self.reads.changed.add(path)


@contextmanager
def recording_reads(since: int | None = None) -> Iterator[Reads]:
    """Afterwards holds the files that this thread used in the block.

    Python reports every file that it opens, and the command of every program that it starts.
    What compiled code and those programs open goes unseen. `since` is the `time.time_ns()` at
    which a series of such blocks began.
    """
    _listen()
    outer, recorder = getattr(_thread, "recorder", None), _Recorder(since)
    _thread.recorder = recorder
    try:
        yield recorder.reads
    finally:
        _thread.recorder = outer
    recorder.finish()


class DataFiles:
    """The digest that each data file had for earlier runs, by its path on this machine."""

    def __init__(self, digests: Mapping[str, str]) -> None:
        self._digests, self.began = dict(digests), time.time_ns()
        self._scratch: set[str] = set()  # the files that runs have been seen to write

    def admit(self, reads: Reads, worked: bool, worker: str | None) -> dict[str, str]:
        """The digests of the data that a batch read. Data that others read differently is refused.

        Where no run `worked`, a solver's file may be the result that another run left behind, so
        it is not taken for data. `worker` is the address of the Dask worker that ran the batch.
        """
        self._scratch |= reads.written | (reads.changed - self._digests.keys())
        doubtful = set() if worked else reads.solvers - self._digests.keys()
        data = {path: was for path, was in reads.digests.items() if path not in doubtful}
        for path in (data.keys() | reads.changed) - self._scratch:
            expected = self._digests.get(path) or (worker and current_digest(path))
            if expected and data.get(path) != expected and not is_cache(path, Path.cwd()):
                raise _mismatch(path, worker)
        self._digests |= data
        return data

    def lacked_data(self, missing: Iterable[str], reads: Reads) -> bool:
        """Whether a file that a run did not find is data, and not a solver's unwritten result."""
        names = (name for name in missing if os.path.isabs(name) or not reads.moved)
        return any(map(self._is_data, map(os.path.abspath, names)))

    def _is_data(self, path: str) -> bool:
        """Whether runs have read this file, or it has been here untouched since they began."""
        state = _state(path)
        untouched = state is not None and state.changed < self.began
        return path not in self._scratch and (path in self._digests or untouched)


def _mismatch(path: str, worker: str | None) -> UqpopError:
    if worker:
        return UqpopError(
            f'The copy of "{path}" on the Dask worker {worker} differs from the one here or the '
            "one that other runs read, so their results would not match. Give every machine the "
            "same file. If it was changed everywhere on purpose, change the model's version."
        )
    return UqpopError(
        f'"{path}" changed while the model was being run, so later runs would not match earlier '
        "ones. Start again; the earlier runs are kept for the old content. If the model writes "
        "that file itself, delete it first."
    )


def is_own_file(path: str) -> bool:
    """Whether a file is the user's, and not the operating system's or an installed package's."""
    return not (_SYSTEM.match(path) or is_library_file(path))


def is_cache(path: str, folder: Path) -> bool:
    """Whether a file is in a hidden folder, where libraries keep theirs, as seen from `folder`."""
    apart = (place.name for place in Path(path).parents if not folder.is_relative_to(place))
    return any(name.startswith(".") or name == "__pycache__" for name in apart)


def current_digest(path: str) -> str | None:
    """The digest of a regular file that can be read."""
    with suppress(UqpopError):
        if state := _state(path):
            if time.time_ns() - state.changed < COARSEST_TIME:
                return file_digest(Path(path)).hex()
            return _settled_digest(path, state)
    return None


@lru_cache(maxsize=1024)
def _settled_digest(path: str, state: _State) -> str:
    return file_digest(Path(path)).hex()


def _state(path: str) -> _State | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # st_ctime is the last change on POSIX, but the creation on Windows. st_mtime can be set at
    # will, so one in the future dates nothing.
    modified = status.st_mtime_ns if status.st_mtime_ns <= time.time_ns() + CLOCK_TICK else 0
    state = _State(max(status.st_ctime_ns, modified), status.st_size, status.st_ino)
    return state if S_ISREG(status.st_mode) else None


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (recorder := getattr(_thread, "recorder", None)) is None:
        return
    with suppress(OSError, TypeError, ValueError):  # a descriptor has no name
        if event == "os.chdir":
            recorder.reads.moved = True
        elif event != "open":
            recorder.note_command(*((arguments, None) if event == "os.system" else arguments[1:3]))
        elif not (name := os.fsdecode(arguments[0])).endswith(_CODE):
            recorder.note(name, bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
