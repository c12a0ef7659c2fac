"""Read the outputs that an external program wrote."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uqpop.errors import UqpopError

_NAME, _SIGN = rb"\s*([A-Za-z_][\w.\[\]()/-]*)", rb"(?:\s*[:=,;]\s*|\s+)"
_PAIR = re.compile(
    _NAME + _SIGN + rb"([-+]?(?:\d+[.]?\d*|[.]\d+)(?:[eEdD][-+]?\d+)?|nan|inf)\s*", re.I
)
_PAIR_HEADER = re.compile(_NAME + _SIGN + rb"value\s*", re.I)


def read_outputs(path: Path, ignored: Collection[str] = ()) -> dict[str, Any]:
    """`{output: number or array}` from a JSON object or a table, without text or `ignored` names.

    A table has a column for each output, with one row for numbers or several for curves; or a
    column of names and one of values, as in lines of `name = value`.
    """
    try:
        content = path.read_bytes()
        if path.suffix.lower() == ".json" or content.lstrip().startswith(b"{"):
            found = _from_json(json.loads(content), "")
        else:
            found = iter(_from_lines(content) or _from_table(path, content))
        outputs = {}
        for name, value in found:
            if name in outputs:
                raise ValueError(f'"{name}" appears twice')
            if name not in ignored:
                outputs[name] = value
        if not outputs:
            raise ValueError("it holds no named numbers")
    except (UqpopError, ValueError) as error:
        reason = str(error).replace(str(path), path.name)
        raise ChildProcessError(f"Cannot read the program's {path.name}: {reason}") from error
    return outputs


def _from_json(content: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Members of inner objects are named `outer.inner`. A null is NaN."""
    if not isinstance(content, dict):
        raise ValueError('it must be an object, such as {"y": 1.0}')
    for key, value in content.items():
        name = prefix + key.strip()
        if isinstance(value, dict):
            yield from _from_json(value, f"{name}.")
            continue
        try:
            numbers = np.array(value, float)
        except (TypeError, ValueError):
            if any(isinstance(item, int | float | list) for item in np.array(value, object).flat):
                raise ValueError(f'"{name}" is not a regular array of numbers') from None
        else:
            if numbers.size:
                yield name, numbers


def _from_lines(content: bytes) -> list[tuple[str, float]]:
    """The outputs of a file whose every line is a name and a number; none for any other file."""
    lines = [line for line in content.splitlines() if line.strip()]
    if lines and _PAIR_HEADER.fullmatch(lines[0]):
        del lines[0]
    pairs = [pair for line in lines if (pair := _PAIR.fullmatch(line))]
    if len(pairs) < len(lines):
        return []
    return [(pair[1].decode(), float(pair[2].lower().replace(b"d", b"e"))) for pair in pairs]


def _from_table(path: Path, content: bytes) -> Iterator[tuple[str, Any]]:
    from uqpop.data import read_table

    # Programs do not group thousands, so between semicolons a lone kind of mark is the decimal one.
    marks = set(re.findall(rb"\d([.,])\d", content)) if b";" in content else set()
    decimal = marks.pop().decode() if len(marks) == 1 else None
    table = read_table(path, decimal=decimal, keep_summaries=True)
    numbers = {str(name): _numbers(str(name), column) for name, column in table.items()}
    text = [name for name, column in numbers.items() if column is None]
    values = [name for name in numbers if name not in text]
    stated = [name for name in values if name.casefold() == "value"]
    if text and len(stated or values) == 1:
        [value] = stated or values
        label = next((name for name in text if name.casefold() == "name"), text[0])
        headless = _is_number(value.replace(",", "."))
        if headless:
            yield label, float(value.replace(",", "."))
        # Otherwise the text is a remark beside one output.
        if headless or stated or (len(table) > 1 and table[label].is_unique):
            yield from zip(table[label].astype(str), numbers[value], strict=True)
            return
    for name in values:
        yield name, numbers[name][0] if len(table) == 1 else numbers[name]


def _numbers(name: str, column: Any) -> Any:
    """A column as an array, or None if it is text. Fortran's **** among numbers is neither."""
    cells = column.tolist()
    readable = [_is_number(cell) for cell in cells]
    if cells and all(readable):
        return np.array(cells, float)
    if any(readable) or any(re.fullmatch(r"\*+", str(cell)) for cell in cells):
        raise ValueError(f'"{name}" holds {cells[readable.index(False)]!r} among its numbers')
    return None


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True
