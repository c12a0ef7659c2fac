"""Numbers as people type them: decimal commas, grouped thousands and marks for "not measured"."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uqpop.arrays import BoolArray, FloatArray

MISSING = ("", "na", "n/a", "#n/a", "n.a.", "nan", "-nan", "null", "none", "-", "--", "–", "—")

_GROUPED = "[1-9][0-9]{0,2}"
_SPACES = " '’\u00a0\u2009\u202f"
_NAMES = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_LOOSE = re.compile(rf"[-+−]?([0-9][0-9.,{_SPACES}]*|[.,][0-9]+)([ed][-+−]?[0-9]+)?", re.I)


def looks_numeric(cell: str) -> bool:
    """Whether a cell could be a number under some decimal mark."""
    return _LOOSE.fullmatch(cell) is not None


def matches(cells: pa.Array, pattern: str) -> BoolArray:
    """Where a whole cell fits `pattern`, in either letter case."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def is_missing(cells: pa.Array) -> BoolArray:
    """Where a cell is empty or says that nothing was measured."""
    return pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)).to_numpy(zero_copy_only=False)


def is_number(cells: pa.Array, mark: str) -> BoolArray:
    """Where a cell is a number with this decimal mark."""
    whole = f"([0-9]+|{_GROUPED}([{_OTHER[mark]}{_SPACES}][0-9]{{3}})+)"
    digits = f"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([ed][-+−]?[0-9]+)?"
    return matches(cells, f"[-+−]?({digits}|inf|infinity)")


def _is_ambiguous(cells: pa.Array, marks: str) -> BoolArray:
    return matches(cells, f"[-+−]?{_GROUPED}[{marks}][0-9]{{3}}")


@dataclass(frozen=True)
class DecimalMark:
    """What is known of a file's decimal mark.

    A mark that the user `stated` makes the other one a thousands separator. A mark inferred from
    other cells does not, since a guess there would be wrong by a factor of 1,000. `usual` is the
    mark to assume while no cell has shown one.
    """

    mark: str | None = None
    stated: bool = False
    usual: str | None = "."

    def informed_by(self, columns: Iterable[pa.Array]) -> "DecimalMark":
        """The mark that most of the unambiguous cells show, if it was not yet known."""
        if self.mark:
            return self
        lead = 0
        for cells in columns:
            lead += int(is_number(cells, ".").sum()) - int(is_number(cells, ",").sum())
        return DecimalMark("." if lead > 0 else ",") if lead else self

    def parse(self, cells: pa.Array) -> tuple[FloatArray, BoolArray, BoolArray]:
        """The values (NaN where there is none), the non-numbers and the ambiguous cells."""
        sure = self.mark or self.usual
        mark = sure or "."
        valid = is_number(cells, mark)
        ambiguous = np.zeros(len(cells), bool)
        if not self.stated:
            ambiguous = _is_ambiguous(cells, _OTHER[sure] if sure else ".,")
        plain = pc.if_else(valid, cells, None)
        if not matches(cells, r"[-+0-9e.]*" if mark == "." else "[-+0-9e]*")[valid].all():
            plain = pc.replace_substring_regex(plain, f"[{_OTHER[mark]}{_SPACES}]", "")
            for old, new in ((",", "."), ("−", "-"), ("d", "e"), ("D", "e")):
                plain = pc.replace_substring(plain, old, new)
        values = plain.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        return values, ~valid & ~is_missing(cells), ambiguous

    def objection(self, cell: str) -> str:
        """Why `cell` was not read as a number, and what to do."""
        mark = self.mark or "."
        if is_number(pa.array([cell]), _OTHER[mark])[0]:
            return (
                f'"{cell}" has a decimal {_NAMES[_OTHER[mark]]}, but the table is read with a '
                f"decimal {_NAMES[mark]}. Use one mark throughout, or set the option decimal."
            )
        return (
            f'"{cell[:40]}" is not a number, or a range such as ">5", "<5" or "3 to 5". Correct '
            "it, or empty the cell if nothing is known."
        )


def ambiguity(cell: str) -> str:
    """The two readings of a cell such as 1,234, and the option that chooses."""
    mark = "," if "," in cell else "."
    return (
        f'"{cell}" is ambiguous. Set the option decimal = "{mark}" if it means '
        f'{cell.replace(",", ".")}, or decimal = "{_OTHER[mark]}" if it means '
        f"{cell.replace(mark, '')}."
    )
