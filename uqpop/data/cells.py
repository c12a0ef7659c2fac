"""The wanted columns of any table file, in blocks of rows, before their text becomes numbers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uqpop.arrays import BoolArray, IntArray
from uqpop.data.dialect import EXCEL, FORMULA_START, PARQUET, Dialect, suffix_of
from uqpop.data.header import (
    Names,
    Row,
    extent,
    is_comment,
    is_unit,
    looks_measured,
    plain_unit,
    unit_in,
)
from uqpop.data.numbers import MISSING, DecimalMark, matches
from uqpop.data.sources import open_file, settle
from uqpop.data.summaries import CERTAIN
from uqpop.errors import UqpopError, quoted, unknown_name
from uqpop.files import PathLike

# About 30 MB of Python strings at a time.
CELLS_PER_BLOCK = 2**19
_DAKOTA_COUNTERS = ("%eval_id", "%mcmc_id")


class MissingColumnError(UqpopError):
    """A file lacks the column `name`."""

    name = ""


@dataclass(frozen=True)
class Block:
    """Rows of a table: their numbers in the file, their cells, and any row's fault by number.

    `labels` is the text that names each row, if summaries are to be looked for.
    """

    rows: IntArray
    columns: dict[str, pa.Array]
    faults: dict[int, str] = field(default_factory=dict)
    labels: pa.Array | None = None


class Source:
    """An open table: where each wanted column is, its unit, and how to read its cells.

    With `every`, the columns that were not asked for are kept too. `units` are those expected.
    """

    def __init__(
        self,
        path: PathLike,
        dialect: Dialect,
        required: Collection[str],
        optional: Collection[str],
        *,
        every: bool,
        identifier: str | None,
        units: Mapping[str, str],
        keep_summaries: bool,
    ) -> None:
        self.path, self.suffix, self.file = path, suffix_of(path), open_file(path)
        self.identifier, self.expected, self.keep_summaries = identifier, units, keep_summaries
        self.label: int | None = None  # the place of the column that names the rows
        names = Names([*required, *optional])
        self.dialect = dialect if self.suffix in PARQUET else settle(self.file, dialect, names)
        # Where semicolons separate cells, 1.234 is as likely to mean 1234.
        usual = None if self.dialect.separator == ";" else "."
        self.decimal = DecimalMark(dialect.decimal, dialect.decimal is not None, usual)
        self.start = self.dialect.header or 0  # the number of the last row above the data
        self.header, below = self._top()
        self.places: dict[str, int] = {}
        self.units: dict[str, str] = {}
        self._locate(names, every)
        if every:
            self._set_aside_dakotas_columns(names)
        if not every:  # as asked, so that the file's order of columns changes nothing
            rank = {name: index for index, name in enumerate(names.wanted)}
            order = sorted(self.places, key=lambda name: _position(name, rank))
            self.places = {name: self.places[name] for name in order}
        self._require(required, optional)
        if below and self._are_units(below[0][1], below[-1][1], identifier):
            self.start, row = below[0]
            stated = {name: row[at] for name, at in self.places.items() if at < len(row)}
            self.units |= {name: plain_unit(unit) for name, unit in stated.items() if unit}
        for name in self.places:
            self._require_unit(name, self.units.get(name) or unit_in(name))

    def _top(self) -> tuple[Row, list[tuple[int, Row]]]:
        """The header, and the first two filled rows below it with their numbers."""
        if self.suffix in PARQUET:
            with _parquet(self.path) as file:
                return [name.strip() for name in file.schema_arrow.names], []
        with closing(self.file.rows(self.dialect)) as rows:
            header = self._text(next(islice(rows, self.start - 1, None))).to_pylist()
            stripped = enumerate(([cell.strip() for cell in row] for row in rows), self.start + 1)
            return header, list(islice((item for item in stripped if any(item[1])), 2))

    def _locate(self, names: Names, every: bool) -> None:
        for place, cell in enumerate(self.header):
            name, unit = names.meaning(cell)
            if name and name != cell and name in self.header:
                name = None  # another column has the exact name
            if not (name := name or (cell if every else None)):
                continue
            if name in self.places:
                raise UqpopError(
                    f"{self.path}: columns {self.places[name] + 1} and {place + 1} are both "
                    f'"{name}". Rename one of them.'
                )
            self.places[name] = place
            if unit and name != cell:
                self.units[name] = plain_unit(unit)

    def _set_aside_dakotas_columns(self, names: Names) -> None:
        """Dakota starts each row with the run's number and its interface. Neither is an output."""
        first = next(filter(None, self.header), "")
        counted = first in _DAKOTA_COUNTERS
        if counted and self.identifier is None and first in self.places.keys() - names.wanted:
            self.identifier = first
        interface = "interface" if counted else "%interface"
        if interface not in names.wanted:
            self.places.pop(interface, None)

    def _require(self, required: Collection[str], optional: Collection[str]) -> None:
        found = {*self.places, *(name.partition("[")[0] for name in self.places)}
        absent = [name for name in required if name not in found]
        if optional and not (found or required):
            raise UqpopError(
                f"{self.path} has none of the columns {quoted(optional)}. Its columns are "
                f"{quoted(filter(None, self.header))}."
            )
        if absent:
            cause = unknown_name(absent[0], [cell for cell in self.header if cell], "column")
            error = MissingColumnError(f"{self.path}: {cause}")
            error.name = absent[0]
            raise error

    def _are_units(self, row: Row, following: Row, identifier: str | None) -> bool:
        """Whether `row` holds units. "A" does only above a number: elsewhere it names someone."""
        if any(map(looks_measured, row)):
            return False
        if row[0].lower().strip(":") in ("unit", "units"):
            return True
        verdicts = []
        for name, at in self.places.items():
            cell, below = ("".join(cells[at : at + 1]) for cells in (row, following))
            if cell == "-" or cell.startswith(("(", "[")):
                verdicts.append(is_unit(cell))
            elif cell and (name == identifier or cell.lower() not in MISSING):
                numeric = looks_measured(below) or below.lower() in MISSING
                verdicts.append(name != identifier and numeric and is_unit(cell))
        return bool(verdicts) and all(verdicts)

    def _expected_unit(self, name: str) -> str:
        return plain_unit(self.expected.get(name) or self.expected.get(name.partition("[")[0], ""))

    def _require_unit(self, name: str, unit: str) -> None:
        if unit and (wanted := self._expected_unit(name)) and unit != wanted:
            raise UqpopError(
                f'{self.path}: column "{name}" is in {unit}, but {wanted} is expected. uqpop '
                "does not convert units: convert the column, or spell the two alike."
            )

    def _check_percentages(self) -> None:
        """A cell that shows 5% holds 0.05, and so its column is not in percent."""
        for name, place in self.places.items():
            if place not in self.file.markup.percentages:
                continue
            if self._expected_unit(name) in ("%", "percent"):
                raise UqpopError(
                    f'{self.path}: column "{name}" is expected in %, but a cell that shows 5% '
                    "holds 0.05. Multiply the column by 100, and format it as numbers."
                )
            self.units.pop(name, None)

    def blocks(self) -> Iterator[Block]:
        """The rows below the header. There is always one block, even if it is empty."""
        size = max(1, CELLS_PER_BLOCK // len(self.header))
        if self.suffix in PARQUET:
            yield from self._parquet_blocks(size)
            return
        with closing(self.file.rows(self.dialect)) as rows:
            body, first = islice(rows, self.start, None), self.start + 1
            while (batch := list(islice(body, size))) or first == self.start + 1:
                block = self._block(batch, first)
                self._check_percentages()
                yield block
                first += size

    def _text(self, cells: Sequence[str]) -> pa.Array:
        text = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))
        if self.suffix in EXCEL or not pc.any(pc.starts_with(text, "'")).as_py():
            return text
        return pc.replace_substring_regex(text, f"^'({FORMULA_START})", r"\1")

    def _block(self, batch: list[Sequence[str]], first: int) -> Block:
        width, faults = len(self.header), {}
        needed = max(self.places.values(), default=0) + 1
        for index in np.flatnonzero(np.fromiter(map(len, batch), int) != width):
            row = [cell.strip() for cell in batch[index]]
            batch[index] = [] if is_comment(row) else row[:width]
            # With a cell too many or too few, values may sit in the wrong columns.
            shifted = extent(row) > width or len(row) < needed
            if shifted and any(batch[index]) and self.suffix not in EXCEL:
                faults[first + int(index)] = (
                    f"row {first + index}: the header has {width} cells, but this row has "
                    f"{len(row)}. Give it as many, with quotation marks around any that holds "
                    f"{self.dialect.separator!r}."
                )
        columns = zip_longest(*chain([self.header], batch), fillvalue="")
        cells = [self._text(column[1:]) for column in columns]
        keep = ~_all_equal(cells, [""] * width) & ~_all_equal(cells, self.header)
        rows = first + np.flatnonzero(keep)
        kept = {name: cells[place].filter(keep) for name, place in self.places.items()}
        faults |= self._uncalculated(rows)
        if self.keep_summaries:
            return Block(rows, kept, faults)
        labels = self._labels(cells).filter(keep)
        for index in np.flatnonzero(matches(labels, CERTAIN)):
            faults[int(rows[index])] = (
                f'row {rows[index]}: "{labels[index]}" looks like a summary of other rows. Delete '
                "it; if it is data, set the option keep_summaries."
            )
        return Block(rows, kept, faults, labels)

    def _labels(self, cells: list[pa.Array]) -> pa.Array:
        """What names each row: its identifier, or else the first column that has anything."""
        if self.label is None:
            filled = (place for place, column in enumerate(cells) if not matches(column, "").all())
            self.label = self.places[self.identifier] if self.identifier else next(filled, None)
        return cells[self.label or 0]

    def _uncalculated(self, rows: IntArray) -> dict[int, str]:
        formulas = self.file.markup.uncalculated
        names = {place: name for name, place in self.places.items()}
        return {
            row: f'row {row}, column "{names[place]}": "{formula[:40]}" is not a number, but a '
            "formula that was never calculated. Recalculate the workbook (Ctrl+Alt+F9 in Excel, "
            "Ctrl+Shift+F9 in LibreOffice) and save it, or type the value."
            for row in (rows.tolist() if formulas else ())
            for place, formula in reversed(formulas.get(row, {}).items())
            if place in names
        }

    def _parquet_blocks(self, size: int) -> Iterator[Block]:
        with _parquet(self.path) as file:
            schema, first = file.schema_arrow, 1
            typed = {name: schema.names[place] for name, place in self.places.items()}
            batches = file.iter_batches(size, columns=list(typed.values()))
            if not file.metadata.num_rows:
                batches = [pa.RecordBatch.from_pylist([], schema)]
            for batch in batches:
                columns = {name: _simplified(batch[typed[name]]) for name in typed}
                yield Block(first + np.arange(len(batch)), columns)
                first += len(batch)


def _position(name: str, rank: Mapping[str, int]) -> tuple[int, ...]:
    """Where a column, or a curve and then the place in it, comes among the wanted ones."""
    if name in rank:
        return (rank[name],)
    curve, _, index = name.rpartition("[")
    return rank[curve], *map(int, re.findall(r"\d+", index))


def _all_equal(columns: Sequence[pa.Array], row: Row) -> BoolArray:
    """Where the table has exactly this row."""
    same = np.ones(len(columns[0]), bool)
    for cells, value in zip(columns, row, strict=True):
        same &= pc.equal(cells, value).to_numpy(zero_copy_only=False)
        if not same.any():
            break
    return same


def _simplified(column: pa.Array) -> pa.Array:
    """A Parquet column as numbers or as text."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    return pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("")


@contextmanager
def _parquet(path: PathLike) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        with open(path, "rb") as file:
            yield ParquetFile(file, pre_buffer=False, buffer_size=2**20)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise UqpopError(f"Cannot read {path} as Parquet: {cause}.") from error
