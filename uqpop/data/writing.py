"""Atomic writing of tables, in which text stays text."""

import codecs
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from uqpop.data.dialect import EXCEL, FORMULA_START, PARQUET, suffix_of
from uqpop.data.numbers import is_number
from uqpop.data.ranges import holds_ranges, spelled
from uqpop.errors import UqpopError
from uqpop.files import PathLike, atomic_path
from uqpop.progress import showing

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767
# Marks a column of text that spells numbers and ranges.
_READINGS = {b"uqpop": b"readings"}


@showing("Writing the table")
def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Save a table, replacing any file at `path` only once the new one is complete.

    Parameters
    ----------
    table
        Numbers, text and `pandas.Interval`s, which are written as `>5000`, `<0.1` or `3 to 5`.
        A named index becomes the first column.
    path
        A name that ends in `.csv`, `.tsv`, `.xlsx` or `.parquet`.

    Examples
    --------
    >>> from uqpop.tables import write_table
    >>> write_table(table, "parts.xlsx")
    """
    write_chunks([table], path)


def write_chunks(chunks: Iterable[pd.DataFrame], path: PathLike) -> None:
    """Save a table that comes in pieces.

    Parameters
    ----------
    chunks
        DataFrames with the same columns, each as for `write_table`.
    path
        As for `write_table`. It changes only after the last piece.

    Examples
    --------
    >>> from uqpop.tables import write_chunks
    >>> write_chunks([table[:30], table[30:]], "parts.csv")
    """
    suffix = suffix_of(path)
    if suffix not in (".csv", ".tsv", ".xlsx", *PARQUET):
        raise UqpopError(f"Cannot write {path}: end its name in .csv, .tsv, .xlsx or .parquet.")
    tables = (_as_arrow(chunk, path) for chunk in chunks)
    if (first := next(tables, None)) is None:
        raise UqpopError(f"Cannot write {path}: there is no table to write.")
    alike = (_like(first.schema, table, path, suffix) for table in chain([first], tables))
    with atomic_path(path) as scratch:
        if suffix in EXCEL:
            _write_excel(alike, first.column_names, scratch, path)
        elif suffix in PARQUET:
            _write_parquet(alike, first.schema, scratch)
        else:
            _write_text(alike, first.column_names, scratch, "\t" if suffix == ".tsv" else ",")


def _as_arrow(table: pd.DataFrame, path: PathLike) -> pa.Table:
    """Columns of numbers as they are, and all others as text."""
    index = [(name, table.index.get_level_values(name)) for name in table.index.names if name]
    fields, columns = [], []
    for name, column in [*index, *table.items()]:
        ranged = holds_ranges(column)
        if pd.api.types.is_any_real_numeric_dtype(column):
            columns.append(pa.array(column, from_pandas=True))
        else:
            cells = list(map(spelled, column)) if ranged else column.astype("string").fillna("")
            columns.append(pa.array(cells, pa.large_string(), from_pandas=True))
        fields.append(pa.field(str(name), columns[-1].type, metadata=_READINGS if ranged else None))
    names = [field.name for field in fields]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UqpopError(f'Cannot write {path}: two columns are named "{twice}". Rename one.')
    return pa.table(columns, schema=pa.schema(fields))


def _like(schema: pa.Schema, table: pa.Table, path: PathLike, suffix: str) -> pa.Table:
    """`table` with the first piece's types. Only Parquet needs ranges to be in that piece."""
    try:
        if suffix not in PARQUET:
            pairs = zip(schema, table.schema, strict=True)
            schema = pa.schema(
                new.with_name(old.name) if _READINGS in (old.metadata, new.metadata) else old
                for old, new in pairs
            )
        return table.cast(schema)
    except (ValueError, pa.ArrowException) as error:
        raise UqpopError(
            f"Cannot write {path}: its pieces differ in their columns, or in what one holds."
        ) from error


def _inert(cells: Any, readings: bool = False) -> Any:
    if cells.type != pa.large_string():
        return cells
    text = pc.replace_substring_regex(cells, f"^({FORMULA_START})", r"'\1")
    return pc.if_else(is_number(cells, "."), cells, text) if readings else text


def _write_text(tables: Iterator[pa.Table], names: list[str], path: Path, separator: str) -> None:
    from pyarrow import csv

    header, plain = _inert(pa.array(names, pa.large_string())).to_pylist(), True
    with path.open("wb") as file:
        for index, table in enumerate(tables):
            options = csv.WriteOptions(include_header=index == 0, delimiter=separator)
            columns = [_inert(table[f.name], f.metadata == _READINGS) for f in table.schema]
            csv.write_csv(pa.table(columns, header), file, options)
            texts = [cells for cells in columns if cells.type == pa.large_string()]
            plain &= all(pc.all(pc.string_is_ascii(c), min_count=0).as_py() for c in texts)
    # Excel takes a file for UTF-8 only if it starts with this mark, which some programs trip on.
    if not (plain and "".join(names).isascii()):
        with atomic_path(path) as marked, marked.open("wb") as target, path.open("rb") as source:
            target.write(codecs.BOM_UTF8)
            shutil.copyfileobj(source, target)


def _write_parquet(tables: Iterator[pa.Table], schema: pa.Schema, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    with path.open("wb") as file, ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _values(table: pa.Table, field: pa.Field) -> list[Any]:
    """A column's cells. The numbers among ranges stay numbers."""
    cells = table[field.name].to_pylist()
    if field.metadata != _READINGS:
        return cells
    numbers = is_number(table[field.name], ".")
    return [float(cell) if number else cell for cell, number in zip(cells, numbers, strict=True)]


def _write_excel(
    tables: Iterator[pa.Table], names: list[str], scratch: Path, path: PathLike
) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    def cell(value: Any) -> Any:
        if value is None or value == "":
            return None
        text = str(value)
        if len(text) > EXCEL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
            raise UqpopError(f"Cannot write {path}: Excel cannot hold {text[:40]!r}. Use CSV.")
        # Typing the cell ourselves keeps "=1" text, and a number's 17th digit.
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s" if isinstance(value, str) or not isfinite(value) else "n"
        return written

    book, count = Workbook(write_only=True), 1
    sheet = book.create_sheet("table")
    try:
        sheet.append(list(map(cell, names)))
        for table in tables:
            count += len(table)
            if count > EXCEL_ROWS or len(names) > EXCEL_COLUMNS:
                raise UqpopError(
                    f"Cannot write {path}: a sheet holds {EXCEL_ROWS:,} rows and "
                    f"{EXCEL_COLUMNS:,} columns. Use CSV or Parquet."
                )
            for row in zip(*(_values(table, field) for field in table.schema), strict=True):
                sheet.append(list(map(cell, row)))
    finally:
        book.save(scratch)  # which also removes openpyxl's temporary file
