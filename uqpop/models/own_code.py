"""Tell the user's own code, which may change at any time, from installed libraries."""

import os
import site
import sys
import sysconfig
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType


@cache
def _library_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]
    return tuple(Path(folder).resolve() for folder in folders)


@lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Whether this file belongs to Python, to an installed package or to uqpop."""
    if path.startswith("<frozen "):
        return True
    resolved = Path(os.path.realpath(path))
    return any(resolved.is_relative_to(folder) for folder in _library_folders())


def is_own_module(name: str, module: ModuleType | None = None) -> bool:
    """Whether the module of this name is the user's: a script, a notebook or a local import."""
    module = module or sys.modules.get(name)
    space = getattr(module, "__dict__", {})
    if place := space.get("__file__") or next(iter(space.get("__path__", ())), None):
        return name == "__main__" or not is_library_file(str(place))
    # A compiled library's inner modules have no file, but their package has.
    top = name.partition(".")[0]
    return top not in sys.stdlib_module_names and (top == name or is_own_module(top))
