"""Find numbers in the text that a solver writes, by a pattern or by a marker and a column."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

from uqpop.errors import UqpopError, quoted, require_count, require_known

# Fortran writes D for the exponent, and drops the letter before one of three digits.
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
_NO_LETTER = re.compile(r"([-+]?\d*\.\d+)([-+]\d{3})")
# In fixed-width fields a minus sign takes the place of the space: 1.0E+00-2.0E+00.
_TOUCHING = re.compile(r"(?<=\d)(?=-\d*\.\d)")
# A comma between digits may be a decimal or a thousands mark, so it separates only on request.
_SEPARATORS = re.compile(r"[\s=:;|()\[\]]+|,(?!\d)|(?<!\d),")
# Rows and columns are counted up to this, which no file reaches.
_MOST = 10**9


@dataclass(frozen=True)
class TextOutput:
    """Where one output stands in a file. `Program` describes the fields."""

    file: str = "stdout.txt"
    pattern: str | None = None
    marker: str | None = None
    row: int = 0
    column: int = 1
    rows: int | None = None
    separator: str | None = None
    decimal: str = "."
    occurrence: int | str = "last"

    @classmethod
    def of(cls, given: Any) -> "TextOutput":
        """The output that a user describes by a mapping of these fields, or by a pattern alone."""
        keys = {"pattern": given} if isinstance(given, str) else given
        if not isinstance(keys, Mapping):
            raise UqpopError(f'Give a pattern, or keys such as "marker", not {given!r:.80}.')
        require_known(keys, [field.name for field in fields(cls)], "key")
        if ("pattern" in keys) == ("marker" in keys):
            raise UqpopError('Give either a "pattern" or a "marker".')
        for key in keys.keys() & {"pattern", "marker", "separator"}:
            if not isinstance(keys[key], str) or not keys[key].strip(" \n"):
                raise UqpopError(f'"{key}" must be some text, not {keys[key]!r:.80}.')
        of_markers = keys.keys() & {"row", "rows", "column", "separator"}
        if "pattern" in keys and of_markers:
            raise UqpopError(f'{quoted(sorted(of_markers))} goes with "marker", not "pattern".')
        for key in of_markers - {"separator"}:
            require_count(keys[key], key, 0 if key == "row" else 1, _MOST)
        output = cls(**keys)
        require_known([output.decimal], [".", ","], "decimal mark")
        if isinstance(output.occurrence, str):
            require_known([output.occurrence], ["first", "last", "all"], "occurrence")
        else:
            require_count(output.occurrence, "occurrence", 1, _MOST)
        try:
            groups = output._search().groups
        except re.error as error:
            raise UqpopError(f"The pattern is not a regular expression: {error}.") from None
        if output.pattern and groups != 1:
            raise UqpopError(
                f"The pattern has {groups} groups. Put one around the number, as in "
                r"'tip = (\S+)', and write any other as (?:...)."
            )
        return output

    def _search(self) -> re.Pattern[str]:
        if self.pattern:
            return re.compile(self.pattern, re.MULTILINE)
        # A marker is whole words, so that "node 1" is not found in "node 12"; any blanks match any.
        marker = str(self.marker).strip()
        start, end = (r"\b" * bool(re.match(r"\w", edge)) for edge in (marker[0], marker[-1]))
        return re.compile(start + r"[ \t]+".join(map(re.escape, marker.split())) + end)

    def read(self, text: str) -> Any:
        """The number, or a list of them. A ValueError says what is wrong with the text."""
        matches = list(self._search().finditer(text))
        place = {"first": 1, "all": 1, "last": len(matches)}.get(str(self.occurrence))
        place = int(self.occurrence) if place is None else place
        if not 0 < place <= len(matches):
            sought = f'the marker "{self.marker}"' if self.marker else f"the pattern {self.pattern}"
            count = f"only {len(matches)} of {place} times" if matches else "nowhere"
            raise ValueError(f"{sought} is found {count}")
        value = self._captured if self.pattern else self._below
        return list(map(value, matches)) if self.occurrence == "all" else value(matches[place - 1])

    def _captured(self, match: re.Match[str]) -> float:
        word = (match[1] or "").strip()
        number = self._number(word)
        start = match.start(1) + match[1].index(word)
        before = match.string[max(start - 2, 0) : start]
        after = match.string[start + len(word) : start + len(word) + 3]
        lost_start = word[0] not in "+-" and re.search(r"(^|[^-])-$|\d\.?$", before)
        rest = r"\.?\d|\.?[eEdD][-+]?\d" + r"|,\d" * word.lstrip("+-").isdigit()
        if lost_start or re.match(rest, after):
            raise ValueError(f'the pattern takes only "{word}" out of "{before}{word}{after}"')
        return number

    def _below(self, match: re.Match[str]) -> float | list[float]:
        wanted = self.rows or 1
        lines = list(islice(_lines(match.string, match.end()), self.row, self.row + wanted))
        if len(lines) < wanted:
            raise ValueError(f"the file ends before row {self.row + wanted - 1}")
        numbers = list(map(self._in_column, lines))
        return numbers if self.rows else numbers[0]

    def _in_column(self, line: str) -> float:
        if self.separator:
            # The marker's own field ends at the first separator.
            line = line if self.row else line.lstrip(" ").removeprefix(self.separator)
            words = line.split(self.separator)
        else:
            words = list(filter(None, _SEPARATORS.split(_TOUCHING.sub(" ", line))))
        if len(words) < self.column:
            raise ValueError(f'there is no column {self.column} in "{line.strip():.200}"')
        return self._number(words[self.column - 1].strip().strip('"'))

    def _number(self, word: str) -> float:
        text = word.translate(str.maketrans(",.", ".,")) if self.decimal == "," else word
        if found := _NO_LETTER.fullmatch(text):
            return float(f"{found[1]}e{found[2]}")
        if re.fullmatch(r"[-+]?(nan|inf|infinity)", text, re.I):
            return float(text)
        if re.fullmatch(_NUMBER, text):
            return float(text.lower().replace("d", "e"))
        hint = '. Set "decimal" or "separator"' if re.search(r"\d,\d", text) else ""
        raise ValueError(f'"{word:.80}" is not a number{hint}')


def _lines(text: str, start: int) -> Iterator[str]:
    """The rest of the line at `start`, and then each line that is not blank."""
    lines = (found[0] for found in re.compile(r"[^\n]*\n?").finditer(text, start))
    yield next(lines).rstrip("\n")
    yield from (line.rstrip("\n") for line in lines if line.strip())
