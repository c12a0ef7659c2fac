"""Readings known only to lie in a range: `>5000`, `<0.1` and `3 to 5`, or a column of flags."""

import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from uqpop.arrays import BoolArray, FloatArray
from uqpop.data.numbers import is_missing, is_number, matches

# In brackets a comma parts the ends only if there is no semicolon, and no doubt which comma.
_SPELLINGS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?:>=?|=>|[≥⩾＞])\s*(?P<low>.+)",
        r"(?:<=?|[≤⩽＜])\s*(?P<high>.+)",
        r"[\[(](?P<low>.+);(?P<high>.+)[\])]",
        r"[\[(](?P<low>.+), (?P<high>.+)[\])]",
        r"[\[(](?P<low>[^,]+),(?P<high>[^,]+)[\])]",
        r"(?P<low>.+?)(?:\sto\s|\s-\s|\.\.\.?|[…–])(?P<high>.+)",
    )
]
# Only such cells are worth the slower search above.
_POSSIBLE = r"[-+−<=>≥⩾＞≤⩽＜\[(.,0-9].{1,98}"
_SIGN = r".*([<>≥⩾＞≤⩽＜\[(…–]|[\s\pZ](to|-)[\s\pZ]|\.\.).*"
_YES = r"true|t|yes|y|1([.,]0*)?|x|[✓✔]|wahr|ja|vrai|oui|censored|running|suspended|run[ -]?out"
_NO = r"false|f|no|n|0([.,]0*)?|falsch|nein|faux|non|failed|failure"


def ends_of(cell: str) -> tuple[str, str] | None:
    """The text of the lower and upper ends, if a cell is spelled like a range."""
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(cell):
            ends = found.groupdict()
            return ends.get("low", "-inf").strip(), ends.get("high", "inf").strip()
    return None


def split_ranges(cells: pa.Array) -> tuple[BoolArray, pa.Array, pa.Array]:
    """Where the cells are ranges of numbers; and for those cells, the text of both ends."""
    where = matches(cells, _SIGN)
    if not where.any():
        return where, cells[:0], cells[:0]
    where = where & matches(cells, _POSSIBLE)
    ends = [ends_of(cell) or ("", "") for cell in cells.filter(where).to_pylist()]
    lows, highs = (pa.array([end[side] for end in ends], cells.type) for side in (0, 1))
    valid = np.all([is_number(end, ".") | is_number(end, ",") for end in (lows, highs)], axis=0)
    where[where] = valid
    return where, lows.filter(valid), highs.filter(valid)


def with_ranges(values: Any, where: BoolArray, lows: FloatArray, highs: FloatArray) -> Any:
    """`values` as objects, with a `pd.Interval` at each of `where`. Equal ends are a number."""
    if not where.any():
        return values
    values = values.astype(object)
    values[where] = [
        pd.Interval(low, high) if low < high else low
        for low, high in zip(lows.tolist(), highs.tolist(), strict=True)
    ]
    return values


def parse_flags(cells: pa.Array, name: str) -> tuple[BoolArray, BoolArray]:
    """Where the column `name` says yes, as its own name does too; and where it says neither."""
    cells = cells.cast(pa.large_string()).fill_null("")
    named = pc.equal(pc.utf8_lower(cells), name.lower()).to_numpy(zero_copy_only=False)
    yes = matches(cells, _YES) | named
    return yes, ~(yes | matches(cells, _NO) | is_missing(cells))


def holds_ranges(column: Any) -> bool:
    """Whether a column or an index has ranges of numbers, and nothing else but numbers."""
    if column.dtype != object and not isinstance(column.dtype, pd.IntervalDtype):
        return False
    cells = column.dropna().tolist()
    return any(isinstance(cell, pd.Interval) for cell in cells) and all(
        isinstance(cell.left if isinstance(cell, pd.Interval) else cell, Real) for cell in cells
    )


def spelled(cell: Any) -> str:
    """A range, a number or a missing value as a file holds it."""
    if not isinstance(cell, pd.Interval):
        return "" if pd.isna(cell) else repr(float(cell))
    low, high = (repr(float(end)).removesuffix(".0") for end in (cell.left, cell.right))
    return f">{low}" if high == "inf" else f"<{high}" if low == "-inf" else f"{low} to {high}"
