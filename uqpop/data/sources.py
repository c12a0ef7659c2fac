"""The rows of text files and workbooks as text, and the choice of separator or sheet."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from uqpop.data.dialect import EXCEL, Dialect, suffix_of
from uqpop.data.header import Names, Row, extent, find_header
from uqpop.data.numbers import looks_numeric
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.files import PathLike

# Titles and notes above a header are a few lines; a longer preamble needs the option `header`.
ROWS_SEARCHED = 60
SEPARATORS = ",;\t| "

# openpyxl has no error of its own for a damaged workbook; XML errors are SyntaxErrors.
_DAMAGE = (
    EOFError,
    LookupError,
    SyntaxError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def rows_of(path: PathLike, dialect: Dialect) -> Generator[Sequence[str], None, None]:
    """Every row of the file, empty ones included."""
    return (_sheet_rows if suffix_of(path) in EXCEL else _text_rows)(path, dialect)


def settle(path: PathLike, dialect: Dialect, names: Names) -> Dialect:
    """`dialect` with its separator or sheet, and its header row, filled in from the file."""
    if suffix_of(path) in EXCEL:
        dialect = replace(dialect, sheet=_choose_sheet(path, dialect, names))
    elif dialect.separator is None:
        options = [replace(dialect, separator=separator) for separator in SEPARATORS]
        dialect = max(options, key=lambda option: _merit(path, option, names))
    rows, header = _top(path, dialect, names)
    if not any(map(any, rows)):
        raise UqpopError(f"{path} is empty.")
    if header is None:
        raise UqpopError(
            f"{path} has no row of column names. Add one, or give its number in the option header."
        )
    return replace(dialect, header=header + 1)


def _top(path: PathLike, dialect: Dialect, names: Names) -> tuple[list[Row], int | None]:
    """The first rows, and the index of the header among them."""
    with closing(rows_of(path, dialect)) as rows:
        top = islice(rows, (dialect.header or 0) + ROWS_SEARCHED)
        cells: list[Row] = [[cell.strip() for cell in row] for row in top]
    if dialect.header is None:
        return cells, find_header(cells, names)
    return cells, dialect.header - 1 if dialect.header <= len(cells) else None


def _merit(path: PathLike, dialect: Dialect, names: Names) -> tuple[int, int, int]:
    """How well a separator fits: wanted columns found, numbers below the header, and width."""
    try:
        rows, header = _top(path, dialect, names)
    except UqpopError:
        return -1, 0, 0  # if every separator fails, reading with the first gives the cause
    if header is None:
        return -1, 0, 0
    width = len(rows[header])
    fitting = [row for row in rows[header + 1 :] if extent(row) <= width]
    numbers = sum(looks_numeric(cell) for row in fitting for cell in row)
    if dialect.separator == " ":  # words have spaces too, so only a regular grid counts
        regular = all(extent(row) in (0, extent(rows[header])) for row in rows[header:])
        return (names.count_in(rows[header]), numbers, 0) if regular else (-2, 0, 0)
    return names.count_in(rows[header]), numbers, width


def _text_rows(path: PathLike, dialect: Dialect) -> Generator[Sequence[str], None, None]:
    try:
        with open(path, encoding=dialect.encoding, newline="") as file:
            separator = dialect.separator or ","
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            yield from reader
    except csv.Error as error:
        raise UqpopError(
            f"{path}, line {reader.line_num}: {error}. Look for a stray quotation mark at or "
            "above it."
        ) from error
    except UnicodeError as error:
        raise UqpopError(
            f"{path} is not {dialect.encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or "
            'name its encoding in the option encoding, such as "cp1252" or "utf-16".'
        ) from error
    except LookupError as error:
        raise UqpopError(f'{path}: there is no text encoding "{dialect.encoding}".') from error
    except OSError as error:
        raise UqpopError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def _workbook(path: PathLike, *, values: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    try:
        with open(path, "rb") as file:
            with warnings.catch_warnings(action="ignore"):  # of styles, which are not read
                book = load_workbook(file, read_only=True, data_only=values)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record too few rows
            yield book
    except OSError as error:
        raise UqpopError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        if isinstance(error, UqpopError):
            raise
        raise UqpopError(f"{path} is damaged or is not an Excel workbook ({error}).") from error


def _choose_sheet(path: PathLike, dialect: Dialect, names: Names) -> str:
    with _workbook(path, values=False) as book:
        titles = [sheet.title for sheet in book.worksheets]
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if dialect.sheet is not None:
        require_known([dialect.sheet], titles, f"sheet of {path}")
        return dialect.sheet
    merits = {}
    for title in visible:
        rows, header = _top(path, replace(dialect, sheet=title), names)
        merits[title] = -1 if header is None else names.count_in(rows[header])
    best = [title for title in visible if merits[title] == max(merits.values())]
    if len(best) > 1 and merits[best[0]] >= 0:
        raise UqpopError(f"{path} has the sheets {quoted(best)}. Choose one with the option sheet.")
    return (best or titles)[0]


def _sheet_rows(path: PathLike, dialect: Dialect) -> Generator[Sequence[str], None, None]:
    with ExitStack() as stack:
        results = None  # openpyxl gives formulas or their results, so a formula needs a second pass
        sheet = stack.enter_context(_workbook(path, values=False))[dialect.sheet]
        for number, row in enumerate(sheet.iter_rows(min_row=1, min_col=1), 1):
            if results is None and any(cell.data_type == "f" for cell in row):
                saved = stack.enter_context(_workbook(path, values=True))[dialect.sheet]
                results = saved.iter_rows(min_row=number, min_col=1)
            shown = row if results is None else next(results)
            yield [
                _as_text(
                    cell if result.data_type == "n" and result.value is None else result, dialect
                )
                for cell, result in zip(row, shown, strict=True)
            ]


def _as_text(cell: Any, dialect: Dialect) -> str:
    """A cell as it was typed. A formula that was never calculated stays a formula."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if isinstance(value, int):
        return (
            f"{value:0{len(cell.number_format)}}"
            if set(cell.number_format) == {"0"}
            else str(value)
        )
    return repr(value).replace(".", dialect.decimal or ".")
