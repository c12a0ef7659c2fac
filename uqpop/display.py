"""Results by name, and the short tables that they print as."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from math import floor, isfinite, log10
from typing import TypeVar
from unicodedata import category

from uqpop.errors import UqpopError, unknown_name

Value = TypeVar("Value")

# A field has thousands of columns; a printed table shows only the first few.
MOST_ROWS_SHOWN = 30


class ByName(dict[str, Value]):
    """A dictionary that explains a missing key: a misspelling, or a reason given in `refusals`."""

    def __init__(self, values: Mapping[str, Value], refusals: Mapping[str, str] | None = None):
        super().__init__(values)
        self._refusals = dict(refusals or {})

    def __missing__(self, name: str) -> Value:
        if name in self._refusals:
            raise UqpopError(self._refusals[name])
        raise unknown_name(name, self, "name")


def visible(text: object) -> str:
    """A user's text without the control characters that a terminal would obey."""
    return "".join(
        c if c.isprintable() or category(c) == "Zs" else repr(c)[1:-1] for c in str(text)
    )


def visible_lines(text: str) -> str:
    """`visible` for a message, which keeps its lines and tabs."""
    return re.sub("[^\n\t]+", lambda part: visible(part[0]), text)


def number(value: float, spread: float | None = None) -> str:
    """`value` to four digits, or to as many as show the second digit of `spread`."""
    digits = 4
    if value and spread and isfinite(value) and isfinite(spread):
        digits = min(15, max(digits, floor(log10(abs(value))) - floor(log10(abs(spread))) + 2))
    return f"{value + 0.0:.{digits}g}"  # adding zero turns -0 into 0


class Printable:
    """A result that prints as a title, a table and notes, in a terminal and in a notebook."""

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        """The title; the table's rows, header first; and the lines below it."""
        raise NotImplementedError

    def _shortened(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        title, rows, notes = self._display()
        hidden = len(rows) - 1 - MOST_ROWS_SHOWN
        cut = [f"... and {hidden:,} more rows"] if hidden > 0 else []
        shown = [list(map(visible, row)) for row in rows[: MOST_ROWS_SHOWN + 1]]
        return visible(title), shown, [*cut, *map(visible_lines, notes)]

    def __repr__(self) -> str:
        title, rows, notes = self._shortened()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        return "\n".join([title, *lines, *notes])

    def _repr_html_(self) -> str:
        title, rows, notes = self._shortened()
        body = ""
        for index, row in enumerate(rows):
            tag = "td" if index else "th"
            body += "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        lines = "<br>".join(map(escape, notes))
        return f"<p><b>{escape(title)}</b></p><table>{body}</table><p>{lines}</p>"
