"""Finding the row that names the columns, the columns that are wanted, and their units."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from unicodedata import normalize

from uqpop.data.numbers import MISSING, looks_numeric
from uqpop.data.ranges import ends_of

Row = Sequence[str]

_WITH_UNIT = re.compile(r"(.+?)\s*(?:\((.*)\)|\[(?![\d,\s]+\]$)(.*)\])", re.S)
_OF_CURVE = re.compile(r"(.+?)\s*(\[[\d,\s]+\])", re.S)
_SYMBOL = (
    "[pnuμmcdhkMGT]?(?:m|g|s|A|K|N|Pa|J|W|V|Hz|l|L|mol|bar|Ω|ohm|rad|strain|ε|cycles?|Nm|Wh)"
    "|in|inch(?:es)?|ft|mil|lbf?|kip|[kM]?[ps]si|psi|ksi|h|hr|hours?|min|sec|d|days?|yr|years?"
    "|(?:°|deg ?)[CF]?|C|F|rpm|ppm|dB|%|1|-"
)
_UNIT = re.compile(rf"(?:{_SYMBOL})(?:\^?-?\d)?(?:[/*·. ](?:{_SYMBOL})(?:\^?-?\d)?)*")


def looks_measured(cell: str) -> bool:
    """Whether a cell could be a number or a range."""
    if looks_numeric(cell):
        return True
    ends = ends_of(cell) if len(cell) < 100 else None
    return ends is not None and all(looks_numeric(end) or end in ("inf", "-inf") for end in ends)


@lru_cache(maxsize=4096)  # each cell of the first rows is tried under every separator
def fold(name: str) -> str:
    """A name without its letter case, spaces, underscores and invisible characters."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", normalize("NFKC", name).casefold())


def plain_unit(unit: str) -> str:
    """A unit without brackets and spaces; empty for a pure number."""
    unit = re.sub(r"[\s^]", "", normalize("NFKC", unit)).strip("()[]").replace("μ", "u")
    return "" if unit.lower() in (*MISSING, "1") else unit


def is_unit(cell: str) -> bool:
    """Whether a cell is a common unit, or anything in brackets."""
    bracketed = cell[:1] + cell[-1:] in ("()", "[]")
    return bracketed or _UNIT.fullmatch(normalize("NFKC", cell)) is not None


def unit_in(name: str) -> str:
    """The common unit that ends a name such as "tip (mm)". The "6 h" of "u (6 h)" is none."""
    part = _WITH_UNIT.fullmatch(name) if len(name) < 200 else None
    unit = (part[2] or part[3] or "").strip() if part else ""
    return plain_unit(unit) if is_unit(unit) and not re.match(r"1[ .]", unit) else ""


class Names:
    """The wanted column names, and which of them a header cell means."""

    def __init__(self, wanted: Collection[str]) -> None:
        self.wanted = dict.fromkeys(wanted)
        counts = Counter(map(fold, self.wanted))
        # Names that differ only in case, such as k and K, must be typed exactly.
        self.folded = {fold(name): name for name in self.wanted if counts[fold(name)] == 1}

    def _whole(self, cell: str) -> str | None:
        if cell in self.wanted:
            return cell
        # Dakota and MATLAB start a header with the sign of a comment.
        return self.folded.get(fold(cell)) or (
            self._whole(cell.lstrip("%")) if cell[:1] == "%" else None
        )

    def _column(self, cell: str) -> str | None:
        if name := self._whole(cell):
            return name
        if (part := _OF_CURVE.fullmatch(cell)) and (curve := self._whole(part[1])):
            return curve + fold(part[2])
        return None

    def meaning(self, cell: str) -> tuple[str | None, str]:
        """The wanted column that a cell names, and the unit if it reads like "E (Pa)"."""
        if name := self._column(cell):
            return name, ""
        if len(cell) < 200 and (part := _WITH_UNIT.fullmatch(cell)):
            return self._column(part[1]), part[2] or part[3] or ""
        return None, ""

    def count_in(self, row: Row) -> int:
        """How many different wanted columns a row names."""
        return len({self.meaning(cell)[0] for cell in row if cell} - {None})


def extent(row: Row) -> int:
    """The number of cells up to the last filled one."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1]), 0)


def find_header(rows: Sequence[Row], names: Names) -> int | None:
    """The index of the header among a file's first rows."""
    best, most = None, 0
    for index, row in enumerate(rows):
        if best is not None and sum(map(looks_measured, row)) > 20:
            break  # wide data have begun, and are slow to search
        if (count := names.count_in(row)) > most or (
            best is not None and count == most and _is_title(rows[best], row)
        ):
            best, most = index, count
    return _header_by_shape(rows) if best is None else best


def _is_title(upper: Row, lower: Row) -> bool:
    """Whether `upper`, which names as many wanted columns as `lower`, is only a note above it."""
    return extent(upper) < extent(lower) or (
        any(map(looks_measured, upper)) and not any(map(looks_measured, lower))
    )


def _header_by_shape(rows: Sequence[Row]) -> int | None:
    """The first fullest row of words above the data, unless a gap sets it off as a title."""
    with_numbers = [row for row in rows if any(map(looks_measured, row))]
    extents = Counter(map(extent, with_numbers or filter(any, rows)))
    if not extents:
        return None
    usual = max(extents, key=lambda width: (extents[width], width))
    full = [i for i, row in enumerate(rows) if extent(row) >= usual and not is_comment(row)]
    best = None
    for index in full:
        cells = [cell for cell in rows[index] if cell]
        if any(looks_measured(cell) or cell.lower() in MISSING for cell in cells):
            if best is not None:
                break
        elif best is None or len(cells) > sum(map(bool, rows[best])):
            best = index
        elif not with_numbers:
            break
        elif not any(rows[best + 1]) and not all(map(is_unit, cells)):
            best = index
    first = full[0] if full else None
    if first is not None and best is not None and best - first <= len(full) // 2:
        return best
    if first is None or all(looks_measured(cell) for cell in rows[first] if cell):
        return None
    return first


def is_comment(row: Row) -> bool:
    """Whether a row is a remark such as "# exported on Monday"."""
    return bool(row) and row[0].startswith(("# ", "##"))
