"""Digests of content, by which a stage knows whether what it was made from has changed."""

import ast
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from uqpop.errors import UqpopError
from uqpop.models.data_files import current_digest, is_cache, is_own_file
from uqpop.models.identity import file_digest

_READS = re.compile(r"(load\w*|read\w*|genfromtxt|fromfile|open)\(")
_WRITES = re.compile(r"(write\w*|save\w*|to_csv|dump|unlink|touch)\(|(, |=|open\()'[wax][bt+]*'")


def digest(*parts: object) -> str:
    """A digest of JSON values, in which a `Path` stands for what the file or folder holds."""

    def stand_in(value: object) -> object:
        if isinstance(value, Path):
            return file_digest(value)
        return value.hex() if isinstance(value, bytes) else str(value)

    return hashlib.sha256(json.dumps(parts, default=stand_in).encode()).hexdigest()


def content_digest(path: Path) -> str | None:
    """A file's digest, or None if it cannot be read. Comments in Python do not count."""
    with suppress(UqpopError):
        if path.suffix == ".py":
            return digest(ast.unparse(_parse(path)))
    return current_digest(str(path))


def python_sources(file: Path, anywhere: bool = False) -> dict[Path, ast.Module]:
    """A Python file and the modules beside it that it imports, however indirectly. None is run.

    With `anywhere`, the user's modules in other places that Python now searches count too.
    """
    trees, waiting = {}, [file]
    while waiting:
        if (path := waiting.pop()) not in trees:
            trees[path] = _parse(path)
            waiting += _imported(trees[path], path, file.parent, anywhere)
    return trees


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path)
    except OSError as error:
        raise UqpopError(f"Cannot read {path}: {error.strerror}.") from error
    except SyntaxError as error:
        raise UqpopError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}.") from error
    except ValueError as error:
        raise UqpopError(f"{path} is not Python source: {error}.") from error


def _imported(tree: ast.Module, path: Path, root: Path, anywhere: bool) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level, names = node.level, [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            place = path.parents[min(level, len(path.parents)) - 1] if level else root
            if anywhere and not level:
                place = _home(name.partition(".")[0]) or root
            for part in filter(None, name.split(".")):
                place /= part
                yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))


def _home(name: str) -> Path | None:
    """The folder from which Python imports this module or package, if it is the user's own."""
    with suppress(ImportError, ValueError):
        if not (spec := find_spec(name)):
            return None
        for place in spec.submodule_search_locations or [spec.origin or ""]:
            if os.path.exists(place) and is_own_file(os.path.abspath(place)):
                home = Path(os.path.abspath(place)).parent
                return None if home.name == "site-packages" else home  # as on a cluster's path
    return None


def without_caches(paths: Iterable[str], folder: Path) -> list[Path]:
    """These files, but for those that libraries keep in hidden folders, as seen from `folder`."""
    return sorted(Path(path) for path in paths if not is_cache(path, folder))


def data_files(trees: Iterable[ast.Module], folders: Iterable[Path]) -> list[Path]:
    """Files that the code names and evidently reads, and does not write, such as coefficients."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    variables: dict[str, set[str]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                names, values = (getattr(side, "elts", [side]) for side in (target, node.value))
                for name, value in zip(names, values, strict=False):
                    variables[ast.unparse(name)] = _texts(value, variables)
    read: set[str] = set()
    written: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Call):
            if _WRITES.search(call := ast.unparse(node)):
                written |= _texts(node.func, variables) or _texts(
                    node.args[0] if node.args else node, variables
                )
            elif _READS.search(call):
                read |= _texts(node, variables)
    paths = {folder / name for folder in folders for name in read - written}
    return sorted(filter(os.path.isfile, paths))


def _texts(node: ast.AST, variables: dict[str, set[str]]) -> set[str]:
    """The strings in an expression and in its variables, and the paths that / makes of them."""
    found: set[str] = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            found.add(part.value)
        elif isinstance(part, ast.Name):
            found |= variables.get(part.id, set())
        elif isinstance(part, ast.BinOp) and isinstance(part.right, ast.Constant):
            found |= {f"{start}/{part.right.value!s}" for start in _texts(part.left, variables)}
    return found
