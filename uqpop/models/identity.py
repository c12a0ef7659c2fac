"""A digest of everything in Python that decides a model's results."""

import dis
import hashlib
import importlib.util
import inspect
import io
import json
import logging
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from uqpop.errors import UqpopError
from uqpop.models.model import Model
from uqpop.models.own_code import is_library_file, is_own_module

_PLAIN = (type(None), bool, int, float, complex, str, range, type(...))
# These take no part in a result.
_INERT = (
    io.IOBase,
    logging.Logger,
    threading.Event,
    threading.local,
    type(threading.Lock()),
    type(threading.RLock()),
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# Every frozen SciPy distribution holds NumPy's global generator, whose state is no part of it.
_GLOBAL_RANDOM_STATE = stats.norm.random_state
# An upgrade of these changes no result beyond rounding, and must not cost the stored runs.
STEADY = {"numpy", "pandas", "scipy", "uqpop", *sys.stdlib_module_names}


def fingerprint(model: Model) -> str:
    """The name under which a store keeps a model's runs.

    It covers the function's code, defaults, closure, and the globals and helpers that it names,
    through all of the user's own modules; installed libraries count by name and version, and
    uqpop's own objects by what they would save. Comments and the place of the file do not count,
    nor do data files, which a store checks by itself.

    Parameters
    ----------
    model : Model

    Returns
    -------
    str
        Text that is the same, in any process, for as long as the model and its range are.
    """
    return Digests(strict=model.version is None).of_model(model)


def _model_parts(model: Model) -> tuple[Any, ...]:
    kind = type(model) if is_own_module(type(model).__module__) else None
    parts = model.function, kind, model.vectorized, model.version, model.inputs.to_record()
    return (*parts, "history") if model.has_history else parts


def file_digest(path: Path) -> Any:
    """The digest of a file, or those of all the files in a folder."""
    if path.is_dir():
        inner = sorted(item for item in path.iterdir() if item.name != "__pycache__")
        return {item.name: file_digest(item) for item in inner}
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UqpopError(f"Cannot read {path}: {error.strerror}.") from error


class Digests:
    """Digests of objects by content. A class's `fingerprint_parts()` can say what counts."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._known: dict[int, tuple[Any, bytes]] = {}  # holds each object, so its id stays its own

    def of_model(self, model: Model) -> str:
        """A model's fingerprint."""
        try:
            return self.of(_model_parts(model)).hex()[:20]
        except RecursionError:
            raise UqpopError(
                "The model's function refers to data nested too deeply to tell when it changes. "
                "Load that data inside the function."
            ) from None

    def origin(self, module: str | None, name: str = "") -> tuple[str, str | None]:
        """What stands for the library that defines `name`. uqpop's inner layout does not count."""
        return library("uqpop" if (module or "").startswith("uqpop.") else module)

    def note_own(self, names: set[str], file: str | None = None) -> None:
        """Called with the names that the user's own code uses, and the file of each own module."""

    def stated_parts(self, value: Any) -> list[Any] | None:
        """What counts of an object whose attributes do not, if this is one."""
        kind = type(value)
        if hasattr(kind, "fingerprint_parts"):
            return [value.fingerprint_parts()]
        if kind.__module__.startswith("uqpop.") and hasattr(kind, "to_record"):
            return [_as_saved(value.to_record())]
        if isinstance(value, Model):
            common = vars(Model(dict, value.initial))
            own = self.attributes(value, vars(value)) if is_own_module(kind.__module__) else {}
            added = {name: item for name, item in own.items() if name not in common}
            return [_model_parts(value), value.initial.names, added]
        return None

    def attributes(self, value: Any, state: dict[str, Any]) -> dict[str, Any]:
        """Those of an object's attributes that count: all but what it has cached."""
        kind = type(value)
        cached = {n for n in state if isinstance(getattr(kind, str(n), None), cached_property)}
        return {name: item for name, item in state.items() if name not in cached}

    def of(self, value: Any) -> bytes:
        """The digest of any object."""
        if type(value) in _PLAIN:
            return repr(value).encode(errors="backslashreplace")
        if type(value) is bytes:
            return hashlib.sha256(value).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"cycle %d" % len(self._known)
            digest = hashlib.sha256()
            for part in self._parts(value):
                piece = self.of(part)
                digest.update(b"%d:%b" % (len(piece), piece))
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield kind.__name__
        if kind in (list, tuple):
            yield from value
        elif kind in (dict, types.MappingProxyType):
            yield from (part for item in list(value.items()) for part in item)
        elif kind in (set, frozenset):
            yield from sorted(type(self)(self._strict).of(item) for item in value)
        elif kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            yield from (str(value.dtype), value.shape)
            yield value.tolist() if value.dtype.hasobject else value.tobytes()
        elif isinstance(value, types.CodeType):
            yield from _code_parts(value)
        elif isinstance(value, types.FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, types.ModuleType):
            yield self._module_parts(value, None)
        elif isinstance(value, type):
            yield from self._class_parts(value)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, cached_property):
            yield value.func
        elif not (isinstance(value, _INERT) or value is _GLOBAL_RANDOM_STATE):
            yield from self._object_parts(value)

    def _function_parts(self, function: types.FunctionType) -> Iterator[Any]:
        if str(function.__module__).startswith("uqpop."):  # whose wrappers only show progress
            function = inspect.unwrap(function)
        code, space = function.__code__, function.__globals__
        codes = list(_nested(code))
        used = {name for inner in codes for name in inner.co_names}
        values = [function.__defaults__, function.__kwdefaults__, *_closure(function)]
        if is_library_file(space.get("__file__") or code.co_filename):
            yield self.origin(space.get("__name__"), code.co_qualname), code.co_qualname
            if "<" not in code.co_qualname:
                return
            # A library made this one at run time, perhaps around the user's function or data.
        else:
            self.note_own(used)
            yield from _code_parts(code)
            steps = [step for inner in codes for step in dis.get_instructions(inner)]
            loaded = {s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
            values += [space[name] for name in sorted(loaded) if name in space]
            if self._strict and used & {"environ", "getenv"}:
                values.append(_settings(codes))
            values += [*_imports(steps, space.get("__package__"), self.origin), vars(function)]
        for value in values:
            yield self._module_parts(value, used) if isinstance(value, types.ModuleType) else value

    def _object_parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if (stated := self.stated_parts(value)) is not None:
            yield from stated
            return
        yield kind
        if isinstance(value, np.vectorize):
            yield from (value.pyfunc, value.otypes, value.signature, value.excluded)
            return
        if not is_own_module(kind.__module__):
            for wrapped in ("py_func", "__wrapped__"):  # compiled by numba, cached, or a method
                if callable(inner := getattr(value, wrapped, None)):
                    yield inner
                    return
        try:
            recipe = value.__reduce_ex__(4)
        except Exception as error:
            if isinstance(value, np.ufunc):
                recipe = value.__name__
            elif self._strict:
                raise UqpopError(
                    f"The model uses a {kind.__name__}, and uqpop cannot tell when that changes. "
                    'To store runs, pass Model(..., version="1") and change it when the results do.'
                ) from error
            else:
                return
        if isinstance(recipe, str):
            module = sys.modules.get(getattr(value, "__module__", None) or "")
            yield recipe, module
            return
        build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        if isinstance(state, dict):
            state = self.attributes(value, state)
        yield from (build, arguments, state, list(items or ()), list(pairs or ()))

    def _module_parts(self, module: types.ModuleType, used: set[str] | None, path: str = "") -> Any:
        """Of the user's own module, the members whose names a function uses, or else its file."""
        if not is_own_module(module.__name__, module):
            return self.origin(module.__name__)
        self.note_own(set(), file := getattr(module, "__file__", None))
        if used is None or "getattr" in used or (file and not file.endswith(".py")):
            return file and file_digest(Path(file))
        members = {name: vars(module)[name] for name in sorted(used) if name in vars(module)}
        path += f" {module.__name__} "
        for name, member in members.items():
            if isinstance(member, types.ModuleType):
                inside = f" {member.__name__} " in path
                members[name] = None if inside else self._module_parts(member, used, path)
        return members

    def _class_parts(self, kind: type) -> Iterator[Any]:
        yield kind.__name__
        if not is_own_module(kind.__module__):
            yield self.origin(kind.__module__, kind.__name__)
            return
        yield kind.__bases__
        for name, member in sorted(vars(kind).items()):
            if isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc_")):
                yield name, member


def _as_saved(record: Any) -> tuple[str, list[Any]]:
    """A record's text and arrays, the same before saving as after loading, without its history."""
    arrays = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(np.array(value))  # a copy, so that it does not matter which are shared
        return "array"

    def filled(entries: dict[str, Any]) -> dict[str, Any]:
        """Without empty entries, such as a later format may add."""
        return {name: part for name, part in entries.items() if part not in (None, [], {})}

    if isinstance(record, dict):
        record = {name: part for name, part in record.items() if name != "history"}
    plain = json.loads(json.dumps(record, default=set_aside, sort_keys=True), object_hook=filled)
    return json.dumps(plain), arrays


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _code_parts(code: types.CodeType) -> Iterator[Any]:
    """Compiled code is what runs, even if its source has been edited since, or never had a file."""
    yield from (code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames)
    loaded = {step.arg for step in dis.get_instructions(code) if step.opcode in dis.hasconst}
    for index, constant in enumerate(code.co_consts):
        yield constant if index in loaded else None  # a docstring is never loaded


def _settings(codes: list[types.CodeType]) -> dict[str, str]:
    """The environment variables that this code names."""
    texts = {text for code in codes for text in code.co_consts if isinstance(text, str)}
    return {name: os.environ[name] for name in sorted(texts & os.environ.keys())}


def _closure(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None


def _imports(
    steps: list[dis.Instruction], package: str | None, origin: Callable[[str], Any]
) -> Iterator[Any]:
    """The modules that a function imports as it runs. Only the user's own are imported here."""
    for index, step in enumerate(steps):
        if step.opname != "IMPORT_NAME":
            continue
        level, members = [s.argval for s in steps[:index] if s.opname != "EXTENDED_ARG"][-2:]
        name = importlib.util.resolve_name("." * level + step.argval, package)
        top = name.partition(".")[0]
        if top in STEADY:
            continue
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if not (is_own_module(top) or (place and not is_library_file(place))):
            yield origin(top)
            continue
        try:
            __import__(name, fromlist=members or ())
            yield from (sys.modules[top], sys.modules[name])
        except ImportError:  # it needs something that only the workers have
            yield place and file_digest(Path(place))


@cache
def library(module: str | None) -> tuple[str, str | None]:
    """A library's package and, where an upgrade may change results, its version."""
    from importlib import metadata

    top = (module or "").partition(".")[0]
    if top in STEADY:
        return module or "", None
    try:
        return top, metadata.version(top)
    except (metadata.PackageNotFoundError, ValueError):
        owners = metadata.packages_distributions().get(top, ())
        return top, " ".join(sorted(map(metadata.version, owners)))
