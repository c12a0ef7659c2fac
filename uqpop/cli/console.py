"""What a command prints, as text or as one JSON object, and the code that it exits with."""

import json
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import IntEnum
from pathlib import Path
from typing import Any

import typer

from uqpop.display import visible_lines
from uqpop.errors import UqpopError
from uqpop.version import __version__

JSON_FORMAT = 1


class Exit(IntEnum):
    """The exit codes. Typer itself gives 2 for a mistake in the command line."""

    DONE = 0
    REFUSED = 1
    UNUSABLE = 3
    FAULT = 4
    INTERRUPTED = 130


class Console:
    """A command's findings so far."""

    def __init__(self, as_json: bool) -> None:
        self.as_json, self.code = as_json, Exit.DONE
        self.findings: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.folder: Path | None = None  # of the user's code

    def tell(self, text: str, **findings: Any) -> None:
        """Print `text` for a person, or keep `findings` for the JSON object."""
        self.findings |= findings
        if not self.as_json:
            print(visible_lines(text), flush=True)

    def warn(self, message: object, *_: object) -> None:
        """Show a warning without the line of source that gave it."""
        self.warnings.append(str(message))
        print(visible_lines(f"warning: {message}"), file=sys.stderr)

    def fail(self, code: Exit, message: str) -> None:
        """End with this code and cause."""
        self.code, self.findings["error"] = code, message
        print(visible_lines(f"uqpop: {message}"), file=sys.stderr)

    def explain(self, error: BaseException) -> tuple[Exit, str]:
        """The exit code and the message for whatever stopped the command."""
        if isinstance(error, UqpopError):
            return Exit.REFUSED, str(error)
        if isinstance(error, KeyboardInterrupt):
            return Exit.INTERRUPTED, "Interrupted. The same command goes on from the finished runs."
        if self.folder:
            from uqpop.study.function import described

            if message := described(error, self.folder):
                return Exit.REFUSED, message
        if isinstance(error, OSError | MemoryError):
            return Exit.REFUSED, str(error) or "Out of memory."
        return Exit.FAULT, (
            f"An unexpected {type(error).__name__}: {error}. This is a fault in uqpop; set "
            "UQPOP_TRACEBACK=1 to see where it arose."
        )


@contextmanager
def console(command: str, as_json: bool) -> Iterator[Console]:
    """Run a command's body, and turn anything that it raises into a message and an exit code."""
    out = Console(as_json)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = out.warn  # type: ignore[assignment]
        if as_json:
            stack.enter_context(_stdout_to_stderr())
        try:
            yield out
        except BrokenPipeError:
            raise  # the reader has gone, and Typer ends quietly
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if os.environ.get("UQPOP_TRACEBACK"):
                traceback.print_exc()
            out.fail(*out.explain(error))
    if as_json:
        from uqpop.study.state import strict

        head = {"format": JSON_FORMAT, "uqpop": __version__, "command": command}
        content = {**head, "exit_code": int(out.code), **out.findings, "warnings": out.warnings}
        print(json.dumps(strict(content), indent=2, allow_nan=False), flush=True)
    raise typer.Exit(out.code)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep out of the JSON whatever a model prints, from Python, from C or from a worker."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
