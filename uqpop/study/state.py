"""The folder of results, and its record of what each stage was made from."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from uqpop.errors import UqpopError
from uqpop.files import atomic_path, portable_name
from uqpop.models.identity import file_digest
from uqpop.version import __version__

STATE_FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    """What a stage found: figures for programs, and text for people.

    `failed` means that it ran to its end with a result that must not be used.
    """

    summary: dict[str, Any]
    text: str
    failed: bool = False
    reused: bool = False


def strict(value: Any) -> Any:
    """`value` as strict JSON holds it: NaN and infinity become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


class State:
    """`state.json` in a folder of results. `claimed` lists the files that uqpop may replace."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "state.json"
        self.stages, self.claimed = self._read()

    def _read(self) -> tuple[dict[str, Any], list[str]]:
        try:
            content = json.loads(self.path.read_bytes())
            if content["format"] > STATE_FORMAT:
                raise UqpopError(
                    f"{self.path} has format {content['format']}; this release reads up to format "
                    f"{STATE_FORMAT}. Upgrade uqpop."
                )
            kinds = {"digest": str, "files": dict, "summary": dict, "text": str, "failed": bool}
            for entry in content["stages"].values():
                if not all(isinstance(entry[key], kind) for key, kind in kinds.items()):
                    raise TypeError("a stage has the wrong form")
            return content["stages"], list(map(str, content["claimed"]))
        except FileNotFoundError:
            return {}, []
        except OSError as error:
            raise UqpopError(f"Cannot read {self.path}: {error.strerror}.") from error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise UqpopError(
                f"{self.path} is damaged or is not uqpop's ({error}). Move it away, or set results "
                "to another folder."
            ) from error

    def _name(self, file: Path) -> str:
        return portable_name(file, self.folder)

    def _digests(self, files: Iterable[Path]) -> dict[str, str]:
        return {self._name(file): file_digest(file).hex() for file in files if file.is_file()}

    def current(self, stage: str, digest: str, files: Iterable[Path]) -> Outcome | None:
        """The stage's outcome, if it was made from this digest and its files are untouched."""
        entry = self.stages.get(stage)
        if entry is None or entry["digest"] != digest or entry["files"] != self._digests(files):
            return None
        return Outcome(entry["summary"], entry["text"], entry["failed"], reused=True)

    def is_foreign(self, file: Path) -> bool:
        """Whether something is at this path that no stage has written."""
        return file.exists() and self._name(file) not in self.claimed

    def was_edited(self, stage: str, file: Path) -> bool:
        """Whether a file holds something other than what the stage wrote there."""
        written = self.stages.get(stage, {}).get("files", {})
        return any(written.get(name, now) != now for name, now in self._digests([file]).items())

    def claim(self, files: Iterable[Path]) -> None:
        """Note the files that a stage is about to write, in case it is interrupted."""
        self.claimed = sorted({*self.claimed, *map(self._name, files)})
        self._save()

    def record(self, stage: str, digest: str, outcome: Outcome, files: Iterable[Path]) -> None:
        """Keep a finished stage."""
        self.stages[stage] = {
            "digest": digest,
            "files": self._digests(files),
            "summary": strict(outcome.summary),
            "text": outcome.text,
            "failed": outcome.failed,
        }
        self._save()

    def _save(self) -> None:
        content = {"format": STATE_FORMAT, "uqpop": __version__}
        content |= {"claimed": self.claimed, "stages": self.stages}
        with atomic_path(self.path) as scratch:
            scratch.write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")
