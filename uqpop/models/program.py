"""An external program as a model."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.files import PathLike
from uqpop.models.identity import file_digest
from uqpop.models.model import Model
from uqpop.models.program_outputs import read_outputs
from uqpop.models.timing import overdue, require_timeout

# `{{E}}`, or `{{E:12.5e}}` for a fixed-width field. Templates are bytes, so any encoding survives.
_PLACEHOLDER = re.compile(
    rb"\{\{\s*([^{}:\s\"'](?:[^{}:\n,\"']*[^{}:\s,\"'])?)\s*(?::([^{}\n]*))?\}\}"
)
_TEMPLATE_SUFFIX = ".template"
_SHELL_WORDS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
# The end of a log nearly always holds the reason for a failure.
LOG_BYTES_QUOTED = 1000
# A format may round an input by up to this share of its range; the surrogate's error shows that.
BLUR = 0.05
_running: dict["subprocess.Popen[bytes]", "Launcher"] = {}

Templates = PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None


class Program(Model):
    """A program that reads input files and writes its outputs to a JSON or CSV file.

    Each run gets a fresh folder with the filled-in `template` files, in which `{{name}}` stands for
    an input's value, and with copies of `files` and of the files that `command` names. `command` is
    a list of words or one line, runs there without a shell, and may hold placeholders too.
    `outputs` is the file that it writes. A run is ended after `timeout` seconds. Run folders are
    temporary, unless `keep` names a folder to hold them. Relative paths start from `directory`.
    Other options are those of `Model`.
    """

    def __init__(
        self,
        command: str | Sequence[PathLike],
        template: Templates,
        initial: Mapping[Any, Any] | Initial,
        outputs: PathLike = "outputs.json",
        timeout: float | None = None,
        conditions: Mapping[Any, Any] | Initial | None = None,
        *,
        files: Iterable[PathLike] = (),
        keep: PathLike | None = None,
        directory: PathLike = ".",
        **options: Any,
    ) -> None:
        self.launcher = Launcher(command, template, outputs, timeout, files, keep, directory)
        super().__init__(self.launcher, initial, False, conditions, **options)
        self.launcher.require_placeholders(self.inputs)


class Launcher:
    """The function of a `Program`: one call is one run, in a folder of its own."""

    def __init__(
        self,
        command: str | Sequence[PathLike],
        template: Templates,
        outputs: PathLike,
        timeout: float | None,
        files: Iterable[PathLike],
        keep: PathLike | None,
        directory: PathLike,
    ) -> None:
        base = Path(directory).absolute()
        self.timeout, self.keep = require_timeout(timeout), None if keep is None else base / keep
        self.outputs = _inside(outputs, "outputs")
        self.templates = _read_templates(template, base)
        self.files: dict[str, Path] = {}
        for path in [files] if isinstance(files, str | os.PathLike) else files:
            if not (base / path).exists():
                raise UqpopError(f"files names {base / path}, which does not exist.")
            self.files[os.fspath(path) if _is_inside(path) else Path(path).name] = base / path
        program, *arguments = _words(command)
        self.command = [_executable(program, base), *(self._place(w, base) for w in arguments)]

    def _place(self, word: str, base: Path) -> str:
        """An argument as the run sees it. A file that it names is brought within reach."""
        if os.path.normpath(word) in (self.outputs, *self.templates):
            return word
        if not os.path.isfile(base / word):
            return word
        if not _is_inside(word):
            return os.path.abspath(base / word)
        self.files[os.path.normpath(word)] = base / word
        return word

    def require_placeholders(self, inputs: Initial) -> None:
        """Refuse a placeholder that is no input or blurs it, and an input that has none."""
        texts = [*self.templates.values(), *map(os.fsencode, self.command)]
        placeholders = [found for text in texts for found in _PLACEHOLDER.finditer(text)]
        used = [found[1].decode(errors="replace") for found in placeholders]
        require_known(used, inputs.names, "placeholder")
        if unused := [name for name in inputs.names if name not in used]:
            raise UqpopError(
                f"The program would never see {quoted(unused)}. "
                f"Write {{{{{unused[0]}}}}} in a template or in the command."
            )
        sample = inputs.from_scores(sobol_normal(16, len(inputs), generator(0)))
        for found in placeholders:
            column = inputs.names.index(found[1].decode())
            _require_digits(found, sample[:, column], inputs.integer[column])

    def fingerprint_parts(self) -> object:
        """Files count by their content, so a study can move to another folder and keep its runs."""
        command = [
            file_digest(Path(word)) if os.path.isabs(word) and os.path.isfile(word) else word
            for word in self.command
        ]
        files = {name: file_digest(path) for name, path in self.files.items()}
        return command, self.templates, files, self.outputs

    def sources(self) -> list[str]:
        """The files in the fingerprint that each run reads anew."""
        named = [Path(word) for word in self.command if os.path.isabs(word)]
        inner = [file for path in self.files.values() for file in (path, *path.rglob("*"))]
        files = filter(os.path.isfile, [*named, *inner])
        return [str(file) for file in files if "__pycache__" not in file.parts]

    def stop(self) -> None:
        """End the runs that other threads of this process have under way."""
        for process, owner in list(_running.items()):
            if owner is self:
                _end(process)

    def __call__(self, /, **inputs: float) -> dict[str, Any]:
        if self.keep is None:
            with tempfile.TemporaryDirectory(prefix="uqpop-", ignore_cleanup_errors=True) as folder:
                return self._run(Path(folder), inputs)
        self.keep.mkdir(parents=True, exist_ok=True)
        return self._run(Path(tempfile.mkdtemp(prefix="run-", dir=self.keep)), inputs)

    def _run(self, folder: Path, inputs: Mapping[str, float]) -> dict[str, Any]:
        for name in (*self.files, *self.templates, self.outputs):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in self.files.items():
            if source.is_dir():
                shutil.copytree(source, folder / name, dirs_exist_ok=True)
            else:
                shutil.copy(source, folder / name)
        # A copied folder may hold an earlier result, which must not pass for this run's.
        (folder / self.outputs).unlink(missing_ok=True)
        for name, text in self.templates.items():
            (folder / name).write_bytes(_fill(text, inputs))
        command = [os.fsdecode(_fill(os.fsencode(word), inputs)) for word in self.command]
        fault = self._execute(command, folder)
        if fault is None and not (folder / self.outputs).is_file():
            fault = f"wrote no {self.outputs}"
        if fault is None:
            return read_outputs(folder / self.outputs, ignored=inputs)
        log = _tail(folder / "stderr.txt") or _tail(folder / "stdout.txt")
        where = f" in {folder}" if self.keep else ""
        raise ChildProcessError(f"{Path(command[0]).name} {fault}{where}. {log}".strip())

    def _execute(self, command: list[str], folder: Path) -> str | None:
        """Run the command to its end, and say what went wrong, if anything did."""
        with (folder / "stdout.txt").open("wb") as out, (folder / "stderr.txt").open("wb") as err:
            process = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                process_group=0,
            )
        try:
            _running[process] = self
            code = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            return overdue(self.timeout)
        finally:
            _end(process)
            del _running[process]
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"ended with exit code {code}" if code else None


def _end(process: "subprocess.Popen[bytes]") -> None:
    """End a program along with every process that it started."""
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_BYTES_QUOTED))
        return file.read().decode(errors="replace").strip()


def _fill(text: bytes, inputs: Mapping[str, float]) -> bytes:
    def value(found: re.Match[bytes]) -> bytes:
        try:
            return format(inputs[found[1].decode()], (found[2] or b"").decode().strip()).encode()
        except ValueError as error:
            raise UqpopError(
                f"The placeholder {found[0].decode(errors='replace')} has a wrong format: {error}."
            ) from None

    return _PLACEHOLDER.sub(value, text)


def _require_digits(placeholder: re.Match[bytes], values: FloatArray, whole: bool) -> None:
    name = placeholder[1].decode()
    texts = [_fill(placeholder[0], {name: round(x) if whole else x}) for x in values.tolist()]
    with suppress(ValueError):  # a format such as % does not read back
        if whole or np.abs(np.array(texts, float) - values).max() <= BLUR * np.ptp(values):
            return
        raise UqpopError(
            f"The placeholder {placeholder[0].decode()} writes {values[0]:.8g} as "
            f'{texts[0].decode().strip()}, too coarse for the spread of "{name}". Give it more '
            "digits, or the format e."
        )


def _is_inside(path: PathLike) -> bool:
    return not Path(path).is_absolute() and ".." not in Path(path).parts


def _inside(path: PathLike, argument: str) -> str:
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


def _words(command: str | Sequence[PathLike]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except (TypeError, ValueError) as error:
        raise UqpopError(f"Cannot read the command {command!r}: {error}.") from error
    if not words:
        raise UqpopError("command is empty. Give the program and its arguments.")
    if isinstance(command, str) and (operators := _SHELL_WORDS.intersection(words)):
        raise UqpopError(
            f"The command runs without a shell, so {quoted(sorted(operators))} has no effect. Put "
            'the steps in a script. What the program prints is saved as "stdout.txt".'
        )
    return words


def _executable(program: str, base: Path) -> str:
    found = shutil.which(base / program) if os.sep in program else shutil.which(program)
    if found := found or shutil.which(base / program):
        return os.path.abspath(found)
    raise UqpopError(f'The program "{program}" is not an executable file in {base} or on the PATH.')
