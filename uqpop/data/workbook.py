"""An Excel workbook's sheets as rows of text, and what a sheet shows beyond its values."""

import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from posixpath import dirname, join, normpath
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from openpyxl import load_workbook
from openpyxl.utils import coordinate_to_tuple, range_boundaries

from uqpop.data.dialect import Dialect
from uqpop.data.markup import Markup
from uqpop.data.numbers import looks_numeric
from uqpop.errors import UqpopError
from uqpop.files import PathLike

# openpyxl has no error of its own for a damaged workbook; ElementTree's are SyntaxErrors.
_DAMAGE = (
    EOFError,
    LookupError,
    OSError,
    SyntaxError,
    TypeError,
    ValueError,
    expat.ExpatError,
    zipfile.BadZipFile,
    zlib.error,
)
_TRUE = ("1", "true")


class Workbook:
    """A workbook, read into memory still compressed, so that no file stays open."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        try:
            self.content = Path(path).read_bytes()
        except OSError as error:
            raise UqpopError(f"Cannot read {path}: {error.strerror}.") from error
        with self._damage_named(), warnings.catch_warnings(action="ignore"):  # of unread styles
            self.book = load_workbook(
                BytesIO(self.content), read_only=True, data_only=True, keep_links=False
            )
        sheets = self.book.worksheets
        self.titles = [sheet.title for sheet in sheets]
        self.visible = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        self.markup = Markup()

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise UqpopError(
                f"{self.path} is damaged or is not an Excel workbook ({error})."
            ) from error

    def select(self, title: str) -> None:
        """Find the markup of this sheet, which `rows` applies from now on."""
        with self._damage_named(), zipfile.ZipFile(BytesIO(self.content)) as archive:
            part, calculation = _sheet_part(archive, title)
            with archive.open(part) as xml:
                self.markup = _SheetScan(xml).markup(calculation)

    def rows(self, dialect: Dialect) -> Generator[Sequence[str], None, None]:
        """Every row of a sheet, empty ones included. A merged cell's value is in all its rows."""
        markup, header = self.markup, dialect.header or 0
        starting = defaultdict(list)
        for merge in markup.merged:
            starting[merge[0]].append(merge)
        spreading: list[tuple[int, range, str]] = []
        with self._damage_named():
            sheet = self.book[dialect.sheet]
            sheet.reset_dimensions()  # some programs record too few rows
            for number, cells in enumerate(sheet.iter_rows(min_row=1, min_col=1), 1):
                row = [_as_text(cell, dialect) for cell in cells]
                if 0 < header < number:
                    markup.percentages.update(_percentages(cells))
                for place, formula in markup.uncalculated.get(number, {}).items():
                    row[place] = formula
                for top, bottom, places in starting.get(number, ()):
                    value = "".join(row[places[0] : places[0] + 1])
                    # Words that span columns are a title or a remark, and no column's value.
                    across = 0 < header < top and looks_numeric(value)
                    last = min(bottom, header) if top <= header else bottom
                    spreading.append((last, places if across else places[:1], value))
                spreading = [merge for merge in spreading if merge[0] >= number]
                for _, places, value in spreading:
                    row += [""] * (places.stop - len(row))
                    row[places.start : places.stop] = [value] * len(places)
                yield row


def _as_text(cell: Any, dialect: Dialect) -> str:
    """A cell as it was typed."""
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


def _percentages(cells: Sequence[Any]) -> Iterator[int]:
    for place, cell in enumerate(cells):
        if type(cell.value) in (int, float) and _multiplies_by_100(cell.number_format):
            yield place


@cache
def _multiplies_by_100(number_format: str) -> bool:
    """A percent sign that is quoted or escaped is only text."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format)


def _sheet_part(archive: zipfile.ZipFile, title: str) -> tuple[str, dict[str, str]]:
    """A sheet's file in the archive, and the workbook's settings for calculation."""

    def linked(part: str) -> dict[str, tuple[str, str]]:
        folder, _, name = part.rpartition("/")
        links = ElementTree.fromstring(archive.read(join(folder, "_rels", f"{name}.rels")))
        return {
            link.attrib["Id"]: (
                link.attrib["Type"].rpartition("/")[2],
                normpath(join(dirname(part), link.attrib["Target"])).lstrip("/"),
            )
            for link in links
        }

    main = dict(linked("").values())["officeDocument"]
    book = ElementTree.fromstring(archive.read(main))
    sheet = {each.get("name"): each for each in book.iterfind("{*}sheets/*")}[title]
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    calculation = book.find("{*}calcPr")
    return linked(main)[link][1], {} if calculation is None else calculation.attrib


class _SheetScan:
    """One pass over a sheet's XML, for what openpyxl leaves out when it streams a sheet."""

    def __init__(self, xml: Any) -> None:
        self.found, self.formulas = Markup(), 0
        # Formulas by row and place: those saved with no result, and those saved with 0.
        self.empty: dict[tuple[int, int], str] = {}
        self.zero: dict[tuple[int, int], str] = {}
        # A cell may go unnamed, and then follows the one before.
        self.row, self.named, self.after, self.kind = 0, "", 0, "n"
        self.texts: dict[str, str] = {}
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.ParseFile(xml)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        match tag.rpartition(":")[2]:
            case "c":
                self.kind, self.after = attributes.get("t", "n"), self.after + 1
                if "r" in attributes:
                    self.named, self.after = attributes["r"], 0
            case "row":
                self.row = int(float(attributes.get("r", self.row + 1)))
                self.named, self.after = "", 0
                if attributes.get("hidden") in _TRUE or attributes.get("ht") == "0":
                    self.found.hidden_rows.append(self.row)
            case "col" if attributes.get("hidden") in _TRUE:
                places = range(int(attributes["min"]) - 1, int(attributes["max"]))
                self.found.hidden_columns.update(places)
            case "mergeCell":
                left, top, right, bottom = range_boundaries(attributes["ref"])
                self.found.merged.append((top, bottom, range(left - 1, right)))
            case "f" if self.row:
                self.texts = {}
                self._collect(True)

    def _collect(self, inside: bool) -> None:
        """Follow text only within a formula's cell, since most cells have none."""
        self.text = ""
        self.parser.CharacterDataHandler = self._characters if inside else None
        self.parser.EndElementHandler = self._end if inside else None

    def _characters(self, text: str) -> None:
        self.text += text

    def _end(self, tag: str) -> None:
        name = tag.rpartition(":")[2]
        self.texts[name], self.text = self.text.strip(), ""
        if name in ("f", "v", "is", "t"):
            return
        self._collect(False)
        if name != "c":  # a formula of formatting or validation
            return
        self.formulas += 1
        result = self.texts.get("v") or self.texts.get("t")
        missing = not result and self.kind in ("n", "e")
        if missing or result in ("0", "0.0"):
            column = coordinate_to_tuple(self.named)[1] if self.named else 0
            place = self.row, column + self.after - 1
            (self.empty if missing else self.zero)[place] = "=" + self.texts["f"]

    def markup(self, calculation: dict[str, str]) -> Markup:
        """What was found. Libraries that cannot calculate save 0, and ask Excel to do it."""
        pending = (
            calculation.get("fullCalcOnLoad") in _TRUE
            or calculation.get("calcCompleted", "1") not in _TRUE
            # LibreOffice keeps such zeros but drops the request. It leaves out Excel's calcId.
            or ("calcId" not in calculation and len(self.zero) == self.formulas > 1)
        )
        for (row, place), formula in (self.empty | (self.zero if pending else {})).items():
            self.found.uncalculated.setdefault(row, {})[place] = formula
        return self.found
