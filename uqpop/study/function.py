"""A model's function, from a Python file beside the study."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from uqpop.errors import UqpopError, require_known
from uqpop.models.own_code import is_library_file
from uqpop.study.content import python_sources


class FileFunction:
    """The function `name` in `file`, whose sources have the digest `version`.

    It travels to workers as the file's text, so they need not find the file, or find it unedited.
    """

    def __init__(self, file: Path, name: str, version: str) -> None:
        self.file, self.source = file, file.read_bytes()
        self.neighbours = tuple(
            str(path) for path in python_sources(file) if not is_library_file(str(path))
        )
        self.__name__, self.version = name, version
        self.load()

    def load(self) -> Callable[..., Any]:
        """The function itself."""
        content = vars(_module(self.file, self.source, self.neighbours, self.version))
        if not callable(content.get(self.__name__)):
            functions = [name for name, item in content.items() if callable(item)]
            require_known([self.__name__], functions, "function")
        return content[self.__name__]

    def __call__(self, /, **inputs: Any) -> Any:
        return self.load()(**inputs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.load())

    def fingerprint_parts(self) -> object:
        """What the store of runs knows this function by."""
        return self.version


@cache
def _module(file: Path, source: bytes, neighbours: tuple[str, ...], version: str) -> ModuleType:
    """Run the file, once for each version of its sources."""
    # A notebook or a cluster's worker may hold an older copy of a module beside it.
    for name, held in list(sys.modules.items()):
        if name != "__main__" and getattr(held, "__dict__", {}).get("__file__") in neighbours:
            del sys.modules[name]
    module = ModuleType(f"uqpop_model_{version[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))  # as when Python runs the file itself
    try:
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UqpopError(described(error, file.parent) or f"{file}: {error}") from error
    return module


def described(error: BaseException, folder: Path) -> str | None:
    """The error with its file and line, if it arose in the user's code in `folder`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.suffix == ".py" and path.is_relative_to(folder) and not is_library_file(str(path)):
            return f"{path.name}, line {frame.lineno}: {type(error).__name__}: {error}"
    return None
