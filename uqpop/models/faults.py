"""Tell a fault of the machine, which says nothing about a point, from a failure of the model."""

import errno
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from uqpop.models.outputs import OutputError, UnavailableError, error_text
from uqpop.models.timing import has_more_time


class Cause(Enum):
    """What is to blame for a run that has no outputs, and so what becomes of it."""

    MODEL = auto()  # it fails, and is stored
    MODEL_OR_SETUP = auto()  # the same, once another run has worked on that Dask worker
    MEMORY = auto()  # it is tried again, and at last fails without being stored
    MACHINE = auto()  # it is tried again, and at last stops all runs
    UNAVAILABLE = auto()  # it stops all runs


class MachineError(UnavailableError):
    """A run was cut short from outside, and may well work if it is tried again."""

    def __init__(self, message: str, cause: Cause = Cause.MACHINE) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Failure:
    """In place of a run's outputs. `missing` has the names of a file that it did not find."""

    reason: str
    cause: Cause = Cause.MODEL
    missing: tuple[str, ...] = ()


# What people and batch queues send. A process brings the other signals on itself.
_FROM_OUTSIDE = {"SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGXCPU"}
_SIGNALS = {member.value: member.name for member in signal.Signals}
# "Try again later" in sysexits.h; a shell's "cannot run" and "not found"; and on Windows, Ctrl-C
# and a missing DLL.
_MACHINE_CODES = {75, 126, 127, 0xC000013A, 0xC0000135}
_MACHINE_ERRNOS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE, errno.EACCES),
    *(errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ETIMEDOUT),
}


def exit_cause(code: int, log: str = "") -> Cause:
    """The cause of a process's end, from its exit code and the end of what it printed."""
    name = _SIGNALS.get(-code if code < 0 else code - 128)  # a shell adds 128 to a signal
    if name == "SIGKILL":
        return Cause.MEMORY
    disk_full = any(os.strerror(number) in log for number in (errno.ENOSPC, errno.EDQUOT))
    outside = name in _FROM_OUTSIDE or code in _MACHINE_CODES or disk_full
    return Cause.MACHINE if outside else Cause.MODEL


def exit_text(code: int) -> str:
    """How a process ended, in words that follow its name."""
    if code < 0:
        return f"was ended by signal {-code} ({_SIGNALS.get(-code, 'unknown')})"
    return f"ended with exit code {code}"


def failure_from(error: BaseException) -> Failure:
    """What an error that a run raised amounts to."""
    reason, missing = error_text(error), list[str]()
    for link in _chain(error):
        if (cause := _machine_cause(link)) is not Cause.MODEL:
            return Failure(reason, cause)
        if isinstance(link, FileNotFoundError):
            missing += _names(link)
    about_the_point = isinstance(error, ArithmeticError | ValueError | OutputError)
    about_the_point |= has_more_time(reason, None)
    return Failure(reason, Cause.MODEL if about_the_point else Cause.MODEL_OR_SETUP, (*missing,))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error and its causes. Network libraries wrap one OSError in another, without `from`."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (error.__context__ if isinstance(error, OSError) else None)


def _machine_cause(error: BaseException) -> Cause:
    match error:
        case MachineError():
            return error.cause
        case UnavailableError():
            return Cause.UNAVAILABLE
        case MemoryError():
            return Cause.MEMORY
        case subprocess.CalledProcessError():
            return exit_cause(error.returncode)
        case BrokenPipeError():  # a solver died while it was being fed
            return Cause.MODEL
        case ConnectionError() | ImportError() | PermissionError():
            return Cause.MACHINE
        case OSError() if error.errno in _MACHINE_ERRNOS:
            return Cause.MACHINE
    return Cause.MODEL


def _names(error: FileNotFoundError) -> list[str]:
    """NumPy, h5py and others give the file only in their message."""
    if isinstance(error.filename, str | bytes | os.PathLike):
        return [os.fsdecode(error.filename)]
    message = str(error)
    quoted = re.findall(r"""['"](.+?)['"]""", message)
    return [message.removesuffix(" not found."), *quoted, *message.split()]
