"""Reading a study file, and the places that it names."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.study.distributions import distributions
from uqpop.study.noises import noise_models
from uqpop.study.schema import StudyFile

DEFAULT_NAME = "study.toml"

_EXPECTED = {
    "missing": "It is required.",
    "model_type": "It must be a [section] or an inline table such as {{key = 1}}, not {}.",
    "dict_type": "It must be a [section] or an inline table such as {{key = 1}}, not {}.",
    "list_type": "It must be a list, or for whole sections [[in double brackets]], not {}.",
    "string_type": "It must be text in quotation marks, not {}.",
    "float_type": "It must be a number, without quotation marks, not {}.",
    "int_type": "It must be a whole number, without quotation marks, not {}.",
    "too_short": "It must not be empty.",
    "bool_type": "It must be true or false, not {}.",
    "string_pattern_mismatch": "It must be a file name in .csv, .tsv, .xlsx or .parquet, not {}.",
}


@dataclass(frozen=True)
class Study:
    """A checked study file. The distributions are frozen SciPy ones, by name."""

    path: Path
    spec: StudyFile
    initial: dict[Any, Any]
    conditions: dict[Any, Any]
    observed: dict[Any, Any]

    @property
    def folder(self) -> Path:
        """Where the file's relative paths start."""
        return self.path.parent

    def locate(self, name: str) -> Path:
        """The path that the file calls `name`."""
        return self.folder / os.path.expanduser(name)

    @property
    def results(self) -> Path:
        """The folder of results. Each study in a folder has its own."""
        return self.locate(self.spec.results or f"results/{self.path.stem}")

    @property
    def surrogate_path(self) -> Path:
        """Where training saves the surrogate."""
        name = self.spec.train.save
        return self.locate(name) if name else self.results / "surrogate.npz"

    @property
    def store(self) -> Path:
        """The folder that keeps finished runs."""
        name = self.spec.train.store
        return self.locate(name) if name else self.results / "runs"

    @contextmanager
    def about(self, key: str) -> Iterator[None]:
        """Say in any refusal which part of the file it concerns."""
        try:
            yield
        except UqpopError as error:
            if str(error).startswith(self.path.name):
                raise
            raise UqpopError(f"{self.path.name}, {key}: {error}") from error


def read_study(path: PathLike) -> Study:
    """Read and validate a study file. No code of the model is run.

    Parameters
    ----------
    path : path
        A TOML file, or a folder with a `study.toml`.

    Returns
    -------
    Study

    Examples
    --------
    >>> from uqpop.study import read_study, start
    >>> files = start("demo")
    >>> read_study("demo").folder.name
    'demo'
    """
    file = Path(path, DEFAULT_NAME) if Path(path).is_dir() else Path(path)
    content = _content(file)
    try:
        spec = StudyFile.model_validate(content)
        observed = spec.population.observed if spec.population else {}
        noise_models(spec.noise, "noise")
        noise_models(spec.population.noise if spec.population else {}, "population.noise")
        noise_models(spec.predict.noise if spec.predict else {}, "predict.noise")
        return Study(
            file.absolute(),
            spec,
            distributions(spec.initial, "initial"),
            distributions(spec.conditions, "conditions"),
            distributions(observed, "population.observed"),
        )
    except ValidationError as error:
        lines = [f"{file.name}{mistake}" for mistake in _mistakes(error, content)]
        raise UqpopError("\n".join(lines)) from None
    except UqpopError as error:
        raise UqpopError(f"{file.name}, {error}") from None


def _content(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        content = tomllib.loads(text)
    except FileNotFoundError:
        raise UqpopError(f"There is no {file}. `uqpop init` writes a first study.") from None
    except OSError as error:
        raise UqpopError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise UqpopError(f"{file} is not UTF-8 text. Save the study file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = _without_password(text.split("\n")[int(place[1]) - 1])[:200] if place else ""
        hint = " Write a path with / in place of \\." if "\\" in line else ""
        # Escapes reveal the curly quotes and no-break spaces that a word processor leaves.
        shown = "\n    " + ascii(line)[1:-1].replace("\\\\", "\\") if line else ""
        raise UqpopError(f"{file} is not valid TOML: {error}.{hint}{shown}") from None
    if isinstance(number := content.get("format"), int) and number > 1:
        raise UqpopError(f"{file} has format {number}; this release reads format 1. Upgrade uqpop.")
    return content


def _without_password(text: str) -> str:
    return re.sub(r"://.*@", "://...@", text)


def _mistakes(error: ValidationError, content: dict[str, Any]) -> list[str]:
    """One line for each wrong key. Of a value's several forms, the one that got furthest speaks."""
    by_key: dict[str, Any] = {}
    for item in sorted(error.errors(), key=lambda item: item["type"].endswith("_type")):
        by_key.setdefault(_key(item, content), item)
    lines = []
    for key, item in by_key.items():
        if any(other.startswith((f"{key}.", f"{key} #")) for other in by_key):
            continue
        if item["type"] == "value_error":
            cause = str(item["ctx"]["error"])
        else:
            usual = item["msg"].replace("Input", "It").replace("{", "{{").replace("}", "}}")
            cause = _EXPECTED.get(item["type"], usual + ", not {}.").format(
                _without_password(repr(item["input"]))[:60]
            )
        lines.append(f", {key}: {cause}" if key else f": {cause}")
    return lines


def _key(item: Any, content: Any) -> str:
    """The dotted key of an error, without the names that pydantic gives to a value's forms."""
    key = ""
    for step in item["loc"]:
        if isinstance(step, int) and isinstance(content, list):
            key, content = f"{key} #{step + 1}", content[step]
        elif isinstance(content, dict) and step in content:
            key, content = f"{key}.{step}", content[step]
    return (f"{key}.{item['loc'][-1]}" if item["type"] == "missing" else key).lstrip(".")
