"""The kinds of table file, and the options that settle what a file leaves open."""

from dataclasses import dataclass
from pathlib import Path

from uqpop.errors import UqpopError, require_count
from uqpop.files import PathLike

EXCEL = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")

# A spreadsheet runs text that starts like this as a formula. An apostrophe in front stops it, and
# text that already has apostrophes there gets one more, so that reading can take one off.
FORMULA_START = r"'*[\s\pZ]*[=+\-@＝＋－＠]"


def suffix_of(path: PathLike) -> str:
    """The lower-case suffix, unless it is that of a spreadsheet that uqpop does not handle."""
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_SPREADSHEETS:
        raise UqpopError(f"{path}: uqpop does not handle {suffix} files. Use .xlsx or .csv.")
    return suffix


@dataclass(frozen=True)
class Dialect:
    """How a file was saved. What is `None` is found from the file.

    `header` is the number of the row that names the columns, counted from 1.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    header: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UqpopError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UqpopError(f'separator must be one character, like ";", not {self.separator!r}.')
        if self.header is not None:
            require_count(self.header, "header", 1, 10_000)
