"""The rows of a text file or a workbook, and the choice of separator or sheet."""

import csv
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

from uqpop.data.dialect import EXCEL, Dialect, suffix_of
from uqpop.data.header import Names, Row, extent, find_header, looks_measured
from uqpop.data.markup import Markup
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.files import PathLike

if TYPE_CHECKING:
    from uqpop.data.workbook import Workbook

# Titles and notes above a header are a few lines; a longer preamble needs the option `header`.
ROWS_SEARCHED = 60
SEPARATORS = ",;\t| "

File: TypeAlias = "TextFile | Workbook"


class TextFile:
    """A file of separated values. It has no markup."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.markup = path, Markup()

    def rows(self, dialect: Dialect) -> Generator[Sequence[str], None, None]:
        """Every row, empty ones included."""
        return _text_rows(self.path, dialect)


def open_file(path: PathLike) -> File:
    """The file, by its suffix. openpyxl is imported only for a workbook."""
    if suffix_of(path) not in EXCEL:
        return TextFile(path)
    from uqpop.data.workbook import Workbook

    return Workbook(path)


def settle(file: File, dialect: Dialect, names: Names) -> Dialect:
    """`dialect` with its separator or sheet, and its header row, filled in from the file."""
    if not isinstance(file, TextFile):
        file.select(sheet := _choose_sheet(file, dialect, names))
        dialect = replace(dialect, sheet=sheet)
    elif dialect.separator is None:
        options = [replace(dialect, separator=separator) for separator in SEPARATORS]
        dialect = max(options, key=lambda option: _merit(file, option, names))
    rows, header = _top(file, dialect, names)
    if not any(map(any, rows)):
        raise UqpopError(f"{file.path} is empty.")
    if header is None:
        raise UqpopError(
            f"{file.path} has no row of column names. Add one, or give its number in the option "
            "header."
        )
    return replace(dialect, header=header + 1)


def _top(file: File, dialect: Dialect, names: Names) -> tuple[list[Row], int | None]:
    """The first rows, and the index of the header among them."""
    with closing(file.rows(dialect)) as rows:
        top = islice(rows, (dialect.header or 0) + ROWS_SEARCHED)
        cells: list[Row] = [[cell.strip() for cell in row] for row in top]
    if dialect.header is None:
        return cells, find_header(cells, names)
    return cells, dialect.header - 1 if dialect.header <= len(cells) else None


def _merit(file: File, dialect: Dialect, names: Names) -> tuple[int, int, int]:
    """How well a separator fits: wanted columns found, numbers below the header, and width."""
    try:
        rows, header = _top(file, dialect, names)
    except UqpopError:
        return -1, 0, 0  # if every separator fails, reading with the first gives the cause
    if header is None:
        return -1, 0, 0
    width = len(rows[header])
    fitting = [row for row in rows[header + 1 :] if extent(row) <= width]
    numbers = sum(looks_measured(cell) for row in fitting for cell in row)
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


def _choose_sheet(book: "Workbook", dialect: Dialect, names: Names) -> str:
    if dialect.sheet is not None:
        require_known([dialect.sheet], book.titles, f"sheet of {book.path}")
        return dialect.sheet
    if len(book.visible) == 1:
        return book.visible[0]
    merits = {}
    for title in book.visible:
        rows, header = _top(book, replace(dialect, sheet=title), names)
        merits[title] = -1 if header is None else names.count_in(rows[header])
    best = [title for title in merits if merits[title] == max(merits.values())]
    if len(best) > 1 and merits[best[0]] >= 0:
        raise UqpopError(
            f"{book.path} has the sheets {quoted(best)}. Choose one with the option sheet."
        )
    return (best or book.titles)[0]
