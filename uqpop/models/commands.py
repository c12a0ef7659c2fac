"""Read a program's commands as lists of words. No shell is involved."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike

Commands: TypeAlias = str | Sequence[PathLike] | Sequence[str | Sequence[PathLike]]

_SHELL_WORDS = {"|", "||", ";", "<", ">", ">>", "2>", "2>&1"}
# What must come through splitting as it is: placeholders, which may hold spaces, and the
# backslashes of paths. On POSIX a backslash escapes, but before a letter it has nothing to escape.
_LITERAL = {False: r"\\\\|(\{\{[^{}\"']*\}\}|\\(?=\w))", True: r"(\{\{[^{}\"']*\}\}|[\\'])"}


def read_commands(command: Commands) -> list[list[str]]:
    """The words of each command: of a line with `&&`, of a list of words, or of a list of lists."""
    try:
        if isinstance(command, str):
            commands = _from_line(command)
        elif any(isinstance(step, list | tuple) for step in command):
            commands = [words for step in command for words in read_commands(_step(step))]
        else:
            commands = [list(map(str, command))]
    except (TypeError, ValueError) as error:
        raise UqpopError(f"Cannot read the command {command!r}: {error}.") from error
    if not commands or not all(commands):
        raise UqpopError("command is empty. Give the program and its arguments.")
    return commands


def _step(step: PathLike | Sequence[PathLike]) -> Commands:
    return [step] if isinstance(step, os.PathLike) else step


def _from_line(line: str) -> list[list[str]]:
    words = split_line(line)
    if operators := _SHELL_WORDS.intersection(words):
        raise UqpopError(
            f"The command runs without a shell, so {quoted(sorted(operators))} has no effect. "
            'Join several commands with &&. What they print is saved as "stdout.txt".'
        )
    return [list(group) for joint, group in groupby(words, "&&".__eq__) if not joint]


def split_line(line: str, windows: bool = os.name == "nt") -> list[str]:
    """A line's words. On Windows only double quotes group them, and backslashes are literal."""
    kept: list[str] = []

    def hide(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        kept.append(found[1])
        return "\0"  # which no command can hold

    if "\0" in line:
        raise ValueError("it holds a null character")
    words = shlex.split(re.sub(_LITERAL[windows], hide, line))
    return [re.sub("\0", lambda _: kept.pop(0), word) for word in words]
