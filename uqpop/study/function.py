"""A model whose function lives in a Python file beside the study."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models import Model


class FileFunction:
    """The function `name` in `file`. It travels to workers as its path, and each loads the file."""

    def __init__(self, file: Path, name: str, version: str) -> None:
        self.file, self.__name__, self.version = file, name, version

    def load(self) -> Callable[..., Any]:
        """The function itself."""
        content = vars(_module(self.file, self.version))
        require_known([self.__name__], [k for k in content if callable(content[k])], "function")
        return content[self.__name__]

    def __call__(self, /, **inputs: Any) -> Any:
        return self.load()(**inputs)


class FileModel(Model):
    """A `Model` of a `FileFunction`, known to the store of runs by the digest of its sources."""

    def __init__(self, function: FileFunction, *arguments: Any, **options: Any) -> None:
        super().__init__(function, *arguments, version=function.version, **options)
        try:
            signature = inspect.signature(function.load())
        except ValueError:
            return  # a compiled function may not tell its arguments
        try:
            signature.bind(**dict.fromkeys(self.inputs.names))
        except TypeError as error:
            raise UqpopError(
                f"{function.__name__}{signature} cannot be called with the study's inputs, "
                f"{quoted(self.inputs.names)}: {error}."
            ) from None

    def identity(self) -> object:
        return self.version


@cache
def _module(file: Path, version: str) -> ModuleType:
    """Run the file once for each version of its content."""
    module = ModuleType(f"uqpop_model_{version[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look their module up
    if str(file.parent) not in sys.path:
        # Last, so that a neighbour named random.py or numbers.py hides nothing from uqpop.
        sys.path.append(str(file.parent))
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UqpopError(described(error, file.parent) or f"{file}: {error}") from error
    return module


def described(error: BaseException, folder: Path) -> str | None:
    """The error with its file and line, if it arose in the user's code in `folder`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        installed = "site-packages" in path.parts or path.is_relative_to(Path(__file__).parents[1])
        if path.is_relative_to(folder) and not installed and not path.is_relative_to(sys.prefix):
            return f"{path.name}, line {frame.lineno}: {type(error).__name__}: {error}"
    return None
