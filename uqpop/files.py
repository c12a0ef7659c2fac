"""Atomic writes, and the versioned archive that holds surrogates, priors and posteriors.

An archive is a NumPy `.npz` file. Its `header` entry is JSON; the other entries are the numeric
arrays that the header refers to. Nothing in it is ever executed.
"""

import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from uqpop.errors import UqpopError
from uqpop.version import __version__

PathLike: TypeAlias = str | os.PathLike[str]
Record: TypeAlias = dict[str, Any]  # JSON values and numeric arrays, nested at will
Loaded = TypeVar("Loaded")

ARCHIVE_VERSION = 2
_ARRAY = "$array"
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def _require_path(path: PathLike) -> PathLike:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise UqpopError(f"Expected the path of a file, not {path!r:.80}.")
    return path


def portable_name(file: PathLike, folder: PathLike) -> str:
    """The way from `folder` to `file`, with the forward slashes that every system reads."""
    try:
        way = os.path.relpath(file, folder)
    except ValueError:  # Windows has no way from one drive to another
        way = os.path.abspath(file)
    return way.replace(os.path.sep, "/")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A scratch path with the same suffix, which replaces `path` if the block succeeds."""
    target = Path(os.path.realpath(_require_path(path)))
    if os.path.exists(target) and not os.path.isfile(target):
        raise UqpopError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    scratch = target.with_name(f".{secrets.token_hex(8)}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.is_file():
                scratch.chmod(target.stat().st_mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        # Windows replaces no file that a program has open.
        held = isinstance(error, PermissionError) and error.filename2 is not None
        remedy = " If it is open in another program, such as Excel, close it." * held
        raise UqpopError(f"Cannot write {path}: {error.strerror or error}.{remedy}") from error


def write_archive(
    path: PathLike, kind: str, record: Record, version: int = ARCHIVE_VERSION
) -> None:
    """Save `record` as an archive of this `kind`, such as "surrogate"."""
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"An archive cannot hold a {type(value).__name__}.")
        key = f"array{len(arrays)}"
        arrays[key] = value
        return {_ARRAY: key}

    header = {"format": version, "uqpop": __version__, "kind": kind, "record": record}
    text = json.dumps(header, default=set_aside)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive(path: PathLike, builders: Mapping[str, Callable[[Record], Loaded]]) -> Loaded:
    """The object in an archive, made by the builder for its kind."""
    try:
        # Closed below; failing to open is not damage.
        file = Path(_require_path(path)).open("rb")  # noqa: SIM115
    except OSError as error:
        raise UqpopError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as entries:
            # NumPy stops at the length that an array claims, and so may never reach its checksum.
            if entries.zip is None or entries.zip.testzip():
                raise ValueError("a checksum does not match")
            header = json.loads(
                entries["header"].tobytes(),
                object_hook=lambda item: entries[item[_ARRAY]] if _ARRAY in item else item,
            )
        if header["format"] > ARCHIVE_VERSION:
            raise UqpopError(
                f"{path} has format {header['format']}, from uqpop {header['uqpop']}; this release "
                f"reads up to format {ARCHIVE_VERSION}. Upgrade uqpop."
            )
        if header["kind"] not in builders:
            raise UqpopError(f"{path} holds a {header['kind']}, not a {' or '.join(builders)}.")
        return builders[header["kind"]](header["record"])
    except _DAMAGE as error:
        raise UqpopError(
            f"{path} is damaged or is not a uqpop file ({error}). Restore it or save it again."
        ) from error
