"""A block of cells as a DataFrame of numbers, ranges and text, and the faults of its rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.cells import Block, Source
from uqpop.data.numbers import ambiguity, is_missing, is_number, matches
from uqpop.data.ranges import parse_flags, split_ranges, with_ranges
from uqpop.errors import UqpopError

# Most columns hold only such cells, and one search shows that they have no range and no text.
_PLAIN = r"|-?([0-9]*[.,][0-9]+|0|[1-9][0-9]{0,15})(e[-+]?[0-9]+)?"


@dataclass(frozen=True)
class Roles:
    """What the columns hold. Any that is not named here holds readings."""

    keys: Collection[str] = ()  # filled in every row; the first is the identifier
    text: Collection[str] = ()
    guessed: Collection[str] = ()  # readings if every cell is one, and otherwise text
    censored: Mapping[str, str] = field(default_factory=dict)  # readings, and their flags


class Parsed:
    """The `table` of a block, indexed by row number, and the `faults` of its rows.

    `numbers` are its columns of readings, with NaN for a range. Unless `every_fault`, only each
    column's first fault is noted.
    """

    def __init__(self, source: Source, block: Block, roles: Roles, every_fault: bool) -> None:
        self.source, self.rows, self.most = source, block.rows, None if every_fault else 1
        self.faults = dict(block.faults)
        flags = set(roles.censored.values())
        columns = {name: cells for name, cells in block.columns.items() if name not in flags}
        typed = [
            name
            for name, cells in columns.items()
            if name not in roles.text and cells.type == pa.large_string()
        ]
        ranges = {
            name: split_ranges(columns[name])
            for name in typed
            if not matches(columns[name], _PLAIN).all()
        }
        words = {n for n in ranges if n in roles.guessed and _is_text(columns[n], ranges[n][0])}
        readings = [columns[name] for name in typed if name not in words]
        ends = [end for name in ranges.keys() - words for end in ranges[name][1:]]
        source.decimal = source.decimal.informed_by([*readings, *filter(len, ends)])
        data: dict[str, Any] = {}
        for name, cells in columns.items():
            if name in roles.text or name in words:
                data[name] = cells.cast(pa.large_string()).fill_null("").to_pandas().array
            elif cells.type != pa.large_string():
                data[name] = cells.to_numpy(zero_copy_only=False).astype(float)
            elif name in roles.keys or name not in ranges:
                data[name] = self._numbers(name, cells, self.rows)
            else:
                data[name] = self._readings(name, cells, *ranges[name])
        self.numbers = [
            _exact(data[name]) for name in data if name not in roles.text and name not in words
        ]
        for name, flag in roles.censored.items():
            data[name] = self._censored(name, data[name], flag, block.columns[flag])
        for name, values in data.items():
            if values.dtype == object:  # pandas would give ranges alone a type of their own
                data[name] = pd.Series(values, block.rows, object)
        self.table = pd.DataFrame(data, index=block.rows)
        for name in roles.keys:
            self._require_filled(name, name in roles.text, name == next(iter(roles.keys)))

    def _note(self, row: int, name: str, cause: str) -> None:
        self.faults.setdefault(row, f'row {row}, column "{name}": {cause}')

    def _numbers(self, name: str, cells: pa.Array, rows: IntArray) -> Any:
        values, bad, ambiguous = self.source.decimal.parse(cells)
        if ambiguous.any():
            index = ambiguous.argmax()
            cause = ambiguity(cells[index].as_py())
            raise UqpopError(f'{self.source.path}, row {rows[index]}, column "{name}": {cause}')
        for index in np.flatnonzero(bad)[: self.most]:
            self._note(rows[index], name, self.source.decimal.objection(cells[index].as_py()))
        return values

    def _readings(self, name: str, cells: pa.Array, where: BoolArray, *ends: pa.Array) -> Any:
        values = np.full(len(cells), np.nan)
        values[~where] = self._numbers(name, cells.filter(~where), self.rows[~where])
        lows, highs = (self._numbers(name, end, self.rows[where]) for end in ends)
        for index in np.flatnonzero(where)[lows > highs][: self.most]:
            cause = f'"{cells[index]}" has its ends swapped. Put the lower one first.'
            self._note(self.rows[index], name, cause)
        return with_ranges(values, where, np.where(lows <= highs, lows, np.nan), highs)

    def _censored(self, name: str, values: Any, flag: str, cells: pa.Array) -> Any:
        running, unclear = parse_flags(cells, flag)
        for index in np.flatnonzero(unclear)[: self.most]:
            cause = f'"{cells[index]}" is neither yes nor no. Use yes where "{name}" is a bound.'
            self._note(self.rows[index], flag, cause)
        for index in np.flatnonzero(running) if values.dtype == object else ():
            if isinstance(cell := values[index], pd.Interval):
                running[index] = False
                if cell.right < np.inf:
                    cause = f'it has an upper end, but "{flag}" says that it is a lower bound.'
                    self._note(self.rows[index], name, cause)
        lows = values[running].astype(float)
        return with_ranges(values, running, lows, np.full(len(lows), np.inf))

    def _require_filled(self, name: str, text: bool, identifies: bool) -> None:
        blank = self.table[name] == "" if text else self.table[name].isna()
        for row in self.table.index[blank]:
            self._note(row, name, "it is empty. Fill it in.")
        if identifies and blank.any():
            raise UqpopError(f"{self.source.path}, {self.faults[blank.idxmax()]}")


def _exact(readings: Any) -> FloatArray:
    if readings.dtype != object:
        return readings
    return np.array([cell if isinstance(cell, float) else np.nan for cell in readings], float)


def _is_text(cells: pa.Array, ranges: BoolArray) -> bool:
    """Whether any cell is no reading. 007 and 17-digit serials are identifiers."""
    numbers = is_number(cells, ".") | is_number(cells, ",") | ranges
    if not np.all(numbers | is_missing(cells)) or matches(cells, "0[0-9]+|[0-9]{17,}").any():
        return True
    return not (numbers.any() or matches(cells, "").all())
