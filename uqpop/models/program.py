"""An external program as a model."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.models.commands import Commands, read_commands
from uqpop.models.external import External
from uqpop.models.faults import Cause, MachineError, exit_cause, exit_text
from uqpop.models.identity import file_digest
from uqpop.models.model import Model
from uqpop.models.processes import Process, end_tree, time_limit
from uqpop.models.program_outputs import read_outputs
from uqpop.models.templates import fill, require_placeholders
from uqpop.models.text_outputs import TextOutput
from uqpop.models.timing import overdue, require_timeout

_TEMPLATE_SUFFIX = ".template"
_LOGS = ("stdout.txt", "stderr.txt")
# The end of a log nearly always holds the reason for a failure.
LOG_BYTES_QUOTED = 1000
_running: dict[Process, "Launcher"] = {}

Templates = PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None
Reader = Callable[[Path], Mapping[str, Any]]
OutputSource = PathLike | Mapping[str, str | Mapping[str, Any]] | Reader


class Program(Model):
    """A solver that reads input files and writes its results, run in a fresh folder each time.

    Parameters
    ----------
    command : str or sequence
        A line or a list of words; or several commands to run in turn, joined by `&&` or as a list
        of lists. There is no shell. Placeholders are filled, and files that it names are copied in.
    template : path, sequence of paths, mapping or None
        Input files in which `{{E}}`, `{{2 * r}}` or `{{E:12.5e}}` stands for a value. A mapping
        gives each its name in the folder; otherwise a `.template` ending is dropped.
    initial : mapping
        As for `Model`.
    outputs : path, mapping or callable
        The JSON file or table that the program writes; or a function that takes the run's folder
        and returns `{output: value}`; or, for each output, where it stands in a text:

        - `file`: by default `"stdout.txt"`, which holds what the commands print.
        - `pattern`: a regular expression with one group, the number. Or else:
        - `marker`: some words. The number is in `column` (from 1) of `row`, where 0 is the rest
          of the marker's line and blank lines do not count. `rows` takes that many, as a curve.
        - `occurrence`: `"last"` (the default), `"first"`, a count from 1, or `"all"` for a curve.
        - `separator` and `decimal`: for columns that are not set off by blanks, and for `","`.
    timeout : float, optional
        Seconds for all of a run's commands, after which they and all that they started are ended.
    conditions : mapping, optional
        As for `Model`.
    files : iterable of paths
        Other files and folders to copy in.
    keep : path, optional
        A folder in which to keep the runs' folders, which are otherwise deleted.
    directory : path
        Where relative paths start.
    units, parallel, version
        As for `Model`.

    Notes
    -----
    What the commands print goes to `stdout.txt` and `stderr.txt`. A run fails if a command ends
    with an exit code other than 0, runs out of time or leaves no readable output, and the error
    quotes the end of its log. On Windows, backslashes and apostrophes in a line are literal, and
    only double quotes group words.

    Examples
    --------
    >>> import sys
    >>> from uqpop.models import Program
    >>> command = [sys.executable, "-c", "print('area =', {{r}} ** 2)"]
    >>> program = Program(command, None, {"r": stats.uniform(1, 3)}, {"area": {"marker": "area"}})
    >>> print(program(r=3)["area"])
    9.0
    """

    def __init__(
        self,
        command: Commands,
        template: Templates,
        initial: Mapping[Any, Any] | Initial,
        outputs: OutputSource = "outputs.json",
        timeout: float | None = None,
        conditions: Mapping[Any, Any] | Initial | None = None,
        *,
        files: Iterable[PathLike] = (),
        keep: PathLike | None = None,
        directory: PathLike = ".",
        units: Mapping[str, str] | None = None,
        parallel: bool = True,
        version: str | None = None,
    ) -> None:
        self.launcher = Launcher(command, template, outputs, timeout, files, keep, directory)
        super().__init__(
            self.launcher,
            initial,
            conditions=conditions,
            units=units,
            parallel=parallel,
            version=version,
            timeout=timeout,
        )
        words = [os.fsencode(word) for words in self.launcher.commands for word in words]
        require_placeholders([*self.launcher.templates.values(), *words], self.inputs)


class Launcher(External):
    """The function of a `Program`: one call is one run, in a folder of its own."""

    def __init__(
        self,
        command: Commands,
        template: Templates,
        outputs: OutputSource,
        timeout: float | None,
        files: Iterable[PathLike],
        keep: PathLike | None,
        directory: PathLike,
    ) -> None:
        base = Path(directory).absolute()
        self.timeout, self.keep = require_timeout(timeout), None if keep is None else base / keep
        self.outputs = _output_source(outputs)
        self.runs_user_code = callable(self.outputs)
        self._written: list[str] = []  # the files that the outputs are known to be read from
        if isinstance(self.outputs, str):
            self._written = [self.outputs]
        elif isinstance(self.outputs, dict):
            self._written = list(dict.fromkeys(output.file for output in self.outputs.values()))
        self.templates = _read_templates(template, base)
        self.files: dict[str, Path] = {}
        for path in [files] if isinstance(files, str | os.PathLike) else files:
            if not (base / path).exists():
                raise UqpopError(f"files names {base / path}, which does not exist.")
            self.files[os.fspath(path) if _is_inside(path) else Path(path).name] = base / path
        self.commands: list[list[str]] = []
        self._built: dict[str, str] = {}  # programs that an earlier command may write to the folder
        for program, *arguments in read_commands(command):
            buildable = bool(self.commands and os.path.dirname(program)) and _is_inside(program)
            unbuilt = buildable and not (base / program).exists()
            found = program if unbuilt else _executable(program, base)
            if buildable:
                self._built[found] = program
            self.commands.append([found, *(self._place(word, base) for word in arguments)])

    def _place(self, word: str, base: Path) -> str:
        """An argument as the run sees it. A file that it names is brought within reach."""
        if os.path.normpath(word) in (*self._written, *self.templates):
            return word
        if not os.path.isfile(base / word):
            return word
        if not _is_inside(word):
            return os.path.abspath(base / word)
        self.files[os.path.normpath(word)] = base / word
        return word

    def fingerprint_parts(self) -> object:
        """Files count by their content, so a study can move to another folder and keep its runs."""
        commands = [
            [file_digest(Path(w)) if os.path.isabs(w) and os.path.isfile(w) else w for w in words]
            for words in self.commands
        ]
        files = {name: file_digest(path) for name, path in self.files.items()}
        outputs: object = self.outputs
        if isinstance(outputs, dict):
            usual = asdict(TextOutput()).items()  # left out, so that a new key changes nothing
            outputs = {name: sorted(asdict(o).items() - usual) for name, o in outputs.items()}
        return commands[0] if len(commands) == 1 else commands, self.templates, files, outputs

    def sources(self) -> list[str]:
        """The files in the fingerprint that each run reads anew."""
        named = [Path(word) for words in self.commands for word in words if os.path.isabs(word)]
        inner = [file for path in self.files.values() for file in (path, *path.rglob("*"))]
        files = filter(os.path.isfile, [*named, *inner])
        return [os.path.abspath(file) for file in files if "__pycache__" not in file.parts]

    def stop(self) -> bool:
        """End the runs that other threads of this process have under way."""
        for process, owner in list(_running.items()):
            if owner is self:
                end_tree(process)
        return True

    def __call__(self, /, **inputs: Any) -> Mapping[str, Any]:
        commands = [
            [os.fsdecode(fill(os.fsencode(word), inputs)) for word in words]
            for words in self.commands
        ]
        with ExitStack() as stack:
            try:
                folder = self._new_folder(stack)
                self._prepare(folder, inputs)
            except OSError as error:
                raise MachineError(f"Cannot set up the run's folder: {error}.") from error
            deadline = self.timeout and time.monotonic() + self.timeout
            for words in commands:
                self._execute(words, folder, deadline)
            try:
                return self._read(folder, inputs)
            except _NoOutput as error:  # many solvers end with exit code 0 whatever happened
                culprit = commands[0] if len(commands) == 1 else ["The commands"]
                raise self._failure(culprit, str(error), folder, (0, 0), 0) from None

    def _new_folder(self, stack: ExitStack) -> Path:
        if self.keep is None:
            folder = tempfile.TemporaryDirectory(prefix="uqpop-", ignore_cleanup_errors=True)
            return Path(stack.enter_context(folder))
        self.keep.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="run-", dir=self.keep))

    def _prepare(self, folder: Path, inputs: Mapping[str, Any]) -> None:
        for name in (*self.files, *self.templates, *self._written):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in self.files.items():
            if source.is_dir():
                shutil.copytree(source, folder / name, dirs_exist_ok=True)
            else:
                shutil.copy(source, folder / name)
        # A copied folder may hold an earlier result, which must not pass for this run's.
        for name in (*self._written, *_LOGS) if self.files else ():
            (folder / name).unlink(missing_ok=True)
        for name, text in self.templates.items():
            (folder / name).write_bytes(fill(text, inputs))

    def _execute(self, words: list[str], folder: Path, deadline: float | None) -> None:
        """Run one command to its end, and raise if anything went wrong."""
        program = words[0]
        if program in self._built and (folder / self._built[program]).exists():
            program = str(folder / self._built[program])
        try:
            with (folder / _LOGS[0]).open("ab") as out, (folder / _LOGS[1]).open("ab") as err:
                starts = out.tell(), err.tell()
                process = subprocess.Popen(
                    [program, *words[1:]],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    process_group=0,
                )
        except OSError as error:
            kind = MachineError if os.path.isabs(words[0]) else ChildProcessError
            raise kind(f"Cannot start {words[0]}: {error.strerror}.") from error
        try:
            _running[process] = self
            with time_limit(process, deadline and max(deadline - time.monotonic(), 0)) as late:
                code = process.wait()
        finally:
            end_tree(process)
            del _running[process]
        if code and late.is_set():
            raise self._failure(words, overdue(self.timeout), folder, starts, 0)
        if code:
            raise self._failure(words, exit_text(code), folder, starts, code)

    def _failure(
        self, words: list[str], fault: str, folder: Path, starts: tuple[int, int], code: int
    ) -> Exception:
        """The error for a command's `fault`, with the end of what it printed after `starts`."""
        out, err = (_tail(folder / log, start) for log, start in zip(_LOGS, starts, strict=True))
        where = f" in {folder}" if self.keep else ""
        message = f"{Path(words[0]).name} {fault}{where}. {err or out}".strip()
        cause = exit_cause(code, err + out)
        return ChildProcessError(message) if cause is Cause.MODEL else MachineError(message, cause)

    def _read(self, folder: Path, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if callable(self.outputs):
            try:
                return self.outputs(folder)
            except FileNotFoundError as error:
                if str(folder) not in str(error):
                    raise
                raise _NoOutput(f"left a file unwritten ({error})") from None
        for name in self._written:
            if not (folder / name).is_file():
                raise _NoOutput(f"wrote no {name}")
        if isinstance(self.outputs, str):
            return read_outputs(folder / self.outputs, ignored=inputs)
        texts = {name: (folder / name).read_text("utf-8-sig", "replace") for name in self._written}
        found = {}
        for name, output in self.outputs.items():
            try:
                found[name] = output.read(texts[output.file])
            except ValueError as error:
                raise _NoOutput(f'gave no "{name}" in {output.file}: {error}') from None
        return found


class _NoOutput(Exception):
    """The commands ended well, but an output is not there."""


def _tail(log: Path, start: int) -> str:
    if not log.is_file():  # a solver may tidy its folder
        return ""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - LOG_BYTES_QUOTED))
        return file.read().decode(errors="replace").strip()


def _output_source(outputs: OutputSource) -> str | dict[str, TextOutput] | Reader:
    if callable(outputs):
        return outputs
    if not isinstance(outputs, Mapping) or not outputs:
        return _inside(outputs, "outputs")
    found = {}
    for name, given in outputs.items():
        try:
            output = TextOutput.of(given)
            found[name] = replace(output, file=_inside(output.file, "file"))
        except UqpopError as error:
            raise UqpopError(f'The output "{name}": {error}') from None
    return found


def _is_inside(path: PathLike) -> bool:
    return not Path(path).is_absolute() and ".." not in Path(path).parts


def _inside(path: Any, argument: str) -> str:
    if not isinstance(path, str | os.PathLike) or not Path(path).name or not _is_inside(path):
        raise UqpopError(f"{argument} must name a file inside the run's folder, not {path!r}.")
    return os.path.normpath(path)


def _read_templates(template: Templates, base: Path) -> dict[str, bytes]:
    """Each template's content, by the name that it gets in a run's folder."""
    if not isinstance(template, Mapping):
        paths = [template] if isinstance(template, str | os.PathLike) else list(template or ())
        template = {Path(path).name.removesuffix(_TEMPLATE_SUFFIX): path for path in paths}
        if len(template) < len(paths):
            raise UqpopError("Two templates have one name. Pass {name in the run: template path}.")
    try:
        return {_inside(k, "template"): (base / path).read_bytes() for k, path in template.items()}
    except OSError as error:
        raise UqpopError(f"Cannot read the template {error.filename}: {error.strerror}.") from error


def _executable(program: str, base: Path) -> str:
    on_path = None if os.path.dirname(program) else shutil.which(program)
    if found := on_path or shutil.which(base / program):
        return os.path.abspath(found)
    hint = " Several commands are joined by &&, or are a list of lists." * (" " in program)
    raise UqpopError(
        f'The program "{program}" is not an executable file in {base} or on the PATH.{hint}'
    )
