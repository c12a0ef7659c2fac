"""A model's function, from a Python file beside the study."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from uqpop.errors import UqpopError, require_known
from uqpop.models.data_files import recording_reads
from uqpop.models.own_code import is_library_file
from uqpop.study.content import content_digest, digest, python_sources, without_caches


@dataclass(frozen=True)
class _Loaded:
    module: ModuleType
    read: dict[Path, str | None]  # the digests of the modules and data files that loading used


_loaded: dict[tuple[Path, str], _Loaded] = {}  # by file and version


class FileFunction:
    """The function `name` in `file`, whose sources have the digest `version`.

    It travels to workers as the file's text, so they need not find the file, or find it unedited.
    `read` lists the modules that it imports and, with `follows_data`, the data that it reads as it
    loads.
    """

    # Training runs it in worker processes only, so that a crash fails one run and no more.
    isolated = True

    def __init__(self, file: Path, name: str, version: str, follows_data: bool) -> None:
        self.file, self.source, self.follows_data = file, file.read_bytes(), follows_data
        self.__name__, self.version = name, version
        loaded = _loaded.get((file, version))
        self.read = [*python_sources(file), *(loaded.read if loaded else ())]
        if not loaded or any(content_digest(path) != was for path, was in loaded.read.items()):
            loaded = _loaded[file, version] = self._run_file()
        self.read, self.version = list(loaded.read), digest(version, list(loaded.read.values()))
        _loaded[file, self.version] = loaded
        self.load()

    def load(self) -> Callable[..., Any]:
        """The function itself."""
        if (key := (self.file, self.version)) not in _loaded:
            _loaded[key] = self._run_file()
        content = vars(_loaded[key].module)
        if not callable(content.get(self.__name__)):
            functions = [name for name, item in content.items() if callable(item)]
            require_known([self.__name__], functions, "function")
        return content[self.__name__]

    def __call__(self, /, *arguments: Any, **inputs: Any) -> Any:
        return self.load()(*arguments, **inputs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.load())

    def fingerprint_parts(self) -> object:
        """What the store of runs knows this function by."""
        return self.version

    def _run_file(self) -> _Loaded:
        file = self.file
        # A notebook or a cluster's worker may hold an older copy of a module that the file imports.
        own = {str(path) for path in self.read if not is_library_file(str(path))}
        for name, held in list(sys.modules.items()):
            place = getattr(held, "__dict__", {}).get("__file__")
            if name != "__main__" and isinstance(place, str) and os.path.abspath(place) in own:
                del sys.modules[name]
        module = ModuleType(f"uqpop_model_{self.version[:12]}")
        module.__file__ = str(file)
        sys.modules[module.__name__] = module  # dataclasses look their module up
        if str(file.parent) not in sys.path:
            sys.path.insert(0, str(file.parent))  # as when Python runs the file itself
        try:
            with recording_reads() as opened:
                exec(compile(self.source, file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise UqpopError(described(error, file.parent) or f"{file}: {error}") from error
        data = without_caches(opened.digests, file.parent) if self.follows_data else []
        imported = python_sources(file, anywhere=True) if file.is_file() else {}
        return _Loaded(module, {path: content_digest(path) for path in [*imported, *data]})


def described(error: BaseException, folder: Path) -> str | None:
    """The error with its file and line, if it arose in the user's code in `folder`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.suffix == ".py" and path.is_relative_to(folder) and not is_library_file(str(path)):
            return f"{path.name}, line {frame.lineno}: {type(error).__name__}: {error}"
    return None
