"""A folder that keeps finished runs.

    store.json                      the format's version, and the folders that 0.1.0 made
    <fingerprint>/<key>.npz         a run: an archive of its inputs and outputs
    <fingerprint>/<key>.failed.json a failed run: its inputs and its error
    <fingerprint>/<key>.read.json   a data file that runs have read, and its digest
    <fingerprint>-2/, -3/, ...      runs of the same code on other data
    <fingerprint>.same.json         another fingerprint of the same model

A key is a digest of the exact inputs. Every file is written whole or not at all, and says the same
whoever writes it, so processes share a store without locks.
"""

import hashlib
import itertools
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike, Record, atomic_path, read_archive, write_archive
from uqpop.models.data_files import current_digest
from uqpop.models.external import External
from uqpop.models.format1 import Format1Digests, was_machine_fault
from uqpop.models.identity import fingerprint
from uqpop.models.layout import Layout
from uqpop.models.model import Model
from uqpop.models.outputs import Outputs
from uqpop.models.timing import has_more_time

STORE_VERSION = 1
_RUN, _FAILURE, _READ = ".npz", ".failed.json", ".read.json"
_SAME, _BUSY = ".same.json", ".busy"
_FOLDER = re.compile(r"[0-9a-f]{20}(-\d+)?")


class Store:
    """One model's runs in a store. Opening it writes nothing."""

    def __init__(self, path: PathLike, model: Model) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UqpopError(f"store must be the path of a folder, not {path!r}.")
        self.root, self._model = Path(os.path.abspath(path)), model
        if self.root.exists() and not self.root.is_dir():
            raise UqpopError(f"The store {path} is a file. Name a folder.")
        self._earlier = self._earlier_folders()
        self._unmatched = False  # whether one of those may be this model's without it showing
        self._name = self._find_name()
        for number in itertools.count(1):
            self.folder = self.root / (self._name + f"-{number}" * (number > 1))
            self._files = _listing(self.folder)
            if all(self._unchanged(name) for name in self._files if name.endswith(_READ)):
                break
        self.has_runs = any(name.endswith(_RUN) and name[0] != "." for name in self._files)

    def _earlier_folders(self) -> list[str]:
        """The folders that uqpop 0.1.0 made. A store of a later format is refused."""
        folders = sorted(name for name in _listing(self.root) if _FOLDER.fullmatch(name))
        header = _read_json(self.root / "store.json")
        version = header.get("format", STORE_VERSION)
        if not isinstance(version, int) or version > STORE_VERSION:
            raise UqpopError(
                f"The store {self.root} has format {version}; this release reads up to format "
                f"{STORE_VERSION}. Upgrade uqpop."
            )
        listed = header.get("earlier")
        return [name for name in folders if not isinstance(listed, list) or name in listed]

    def _find_name(self) -> str:
        name = self._alias(fingerprint(self._model))
        if not self._earlier or (self.root / name).exists():
            return name
        digests = Format1Digests(strict=self._model.version is None)
        with suppress(UqpopError):  # then that release stored nothing for it either
            if (earlier := self._alias(digests.of_model(self._model))) in self._earlier:
                return earlier
        self._unmatched = not digests.exact
        return name

    def _alias(self, name: str) -> str:
        same = str(_read_json(self.root / (name + _SAME)).get("fingerprint"))
        return same if re.fullmatch("[0-9a-f]+", same) else name

    def refuse_to_repeat(self, points: FloatArray) -> None:
        """Refuse to run points that an earlier folder has, if that may be this model's own."""
        if not self._unmatched:
            return
        runs = {_key(point) + _RUN for point in points}
        found = []
        for name in self._earlier:
            for file in sorted(runs & _listing(self.root / name))[:1]:
                outputs = read_archive(self.root / name / file, {"run": _outputs})
                found.append(f'"{name}" (with {quoted(outputs)})')
        if found:
            raise UqpopError(
                f"In the store {self.root}, uqpop 0.1.0 left runs at these points under "
                f"{', '.join(found)}. The function uses a surrogate or a prior, so this release "
                "cannot tell whether they are its own. If they are, rename their folder to "
                f'"{self._name}". If not, create an empty folder of that name.'
            )

    def _unchanged(self, name: str) -> bool:
        """A data file that is not here, as when only the workers have it, cannot be checked."""
        read = _read_json(self.folder / name)
        return bool(read) and current_digest(self._place(read)) in (None, read.get("digest"))

    def _place(self, read: Mapping[str, Any]) -> str:
        """Where a data file is now: it has moved with the store, or stayed where it was."""
        moved = os.path.normpath(self.root / str(read.get("path")))
        return moved if os.path.exists(moved) else str(read.get("absolute"))

    def data_digests(self) -> dict[str, str]:
        """The digest of each data file that the stored runs have read, by its path."""
        notes = (_read_json(self.folder / name) for name in self._files if name.endswith(_READ))
        return {self._place(note): str(note.get("digest")) for note in notes}

    def data_files(self) -> list[str]:
        """The paths of those files."""
        return sorted(self.data_digests())

    def note_data(self, digests: Mapping[str, str]) -> None:
        """Keep the digests of the data files that a run read. Their paths move with the store."""
        for absolute, digest in digests.items():
            path = absolute
            with suppress(ValueError):  # on another drive
                path = os.path.relpath(absolute, self.root)
            name = hashlib.sha256(os.fsencode(path + digest)).hexdigest()[:32] + _READ
            if name not in self._files:
                note = {"path": path, "absolute": absolute, "digest": digest}
                _write_json(self.folder / name, note)
                self._files.add(name)

    def holds(self, point: FloatArray) -> bool:
        """Whether `get` would find this point, without opening a run's file."""
        return _key(point) + _RUN in self._files or self.get(point) is not None

    def get(self, point: FloatArray) -> Outputs | str | None:
        """A run's outputs, a failed run's error, or None if it is missing or damaged.

        Failures count only once some run has worked. Until then they point to a fault in the
        set-up, such as a missing licence, and are tried again. So is a run that now has more time.
        """
        key = _key(point)
        if key + _RUN in self._files:
            with suppress(UqpopError):
                return read_archive(self.folder / (key + _RUN), {"run": _outputs})
        elif self.has_runs and key + _FAILURE in self._files:
            error = _read_json(self.folder / (key + _FAILURE)).get("error")
            if not deserves_retry(str(error), self._model.timeout):
                return error
        return None

    def put(self, point: FloatArray, result: Outputs | str) -> None:
        """Keep a run's outputs, or the error of one that failed."""
        key, inputs = _key(point), dict(zip(self._model.inputs.names, point.tolist(), strict=True))
        if isinstance(result, str):
            _write_json(self.folder / (key + _FAILURE), {"inputs": inputs, "error": result})
            return
        record = {
            "inputs": list(inputs.items()),
            "outputs": [[name, value.shape] for name, value in result.items()],
            "values": np.concatenate([value.ravel() for value in result.values()]),
        }
        write_archive(self.folder / (key + _RUN), "run", record, STORE_VERSION)

    @property
    def was_killed(self) -> bool:
        """Whether a process died while it was running this model itself."""
        return any(name.endswith(_BUSY) for name in self._files)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wraps the making of new runs. A store that cannot be written is refused before any."""
        _write_json(self.root / "store.json", {"earlier": self._earlier})
        if not self.has_runs:  # these failures do not count, and must not once a run has worked
            for name in self._files:
                if name.endswith(_FAILURE):
                    (self.folder / name).unlink(missing_ok=True)
        try:
            yield
        finally:
            # A function may change itself as it runs, by filling a cache or counting its calls.
            with suppress(UqpopError):
                external = isinstance(self._model.function, External)
                name = self._name if external else fingerprint(self._model)
                if name != self._name and not (self.root / name).exists():
                    _write_json(self.root / (name + _SAME), {"fingerprint": self._name})

    @contextmanager
    def at_risk(self) -> Iterator[None]:
        """Wraps runs in this process, leaving a mark for `was_killed` if one of them ends it."""
        mark = self.folder / (secrets.token_hex(8) + _BUSY)
        _write_json(mark, {})
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)


def deserves_retry(error: str, timeout: float | None) -> bool:
    """Whether a stored failure was for lack of time that a run now has, or not the model's."""
    return has_more_time(error, timeout) or was_machine_fault(error)


def count_stored(model: Model, points: FloatArray, store: PathLike) -> int:
    """Count the runs that a store would save.

    Parameters
    ----------
    model : Model
    points : array of shape (points, inputs)
        With columns in the order of `model.inputs.names`.
    store : path
        The store's folder, which is left as it is.

    Returns
    -------
    int
        How many of `points` need no run.
    """
    return sum(map(Store(store, model).holds, np.asarray(points, float)))


def _listing(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder)) if folder.exists() else set()
    except OSError as error:
        raise UqpopError(f"Cannot read {folder}: {error.strerror}.") from error


def _key(point: FloatArray) -> str:
    # Adding zero turns -0.0 into 0.0.
    return hashlib.sha256((point + 0.0).astype("<f8").tobytes()).hexdigest()[:32]


def _outputs(record: Record) -> Outputs:
    layout = Layout(dict(record["outputs"]))
    values = record["values"].reshape(layout.width)
    return {name: np.asarray(value) for name, value in layout.split(values).items()}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"format": STORE_VERSION} | content, indent=1) + "\n")
