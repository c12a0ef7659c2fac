"""What a sheet shows beyond its values, and the notes that tell a reader of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from uqpop.arrays import IntArray
from uqpop.errors import MOST_NAMES_LISTED, quoted


@dataclass
class Markup:
    """Rows go by their numbers, from 1, and columns by their places, from 0."""

    merged: list[tuple[int, int, range]] = field(default_factory=list)  # top, bottom, columns
    uncalculated: dict[int, dict[int, str]] = field(default_factory=dict)  # formulas, by row
    hidden_rows: list[int] = field(default_factory=list)  # a filter hides rows in the same way
    hidden_columns: set[int] = field(default_factory=set)
    percentages: set[int] = field(default_factory=set)  # among the rows read so far

    def notes(self, places: Mapping[str, int], rows: IntArray) -> list[str]:
        """How these columns and rows, as they were read, differ from what the sheet shows."""
        notes = []
        if shares := [name for name, place in places.items() if place in self.percentages]:
            notes.append(
                f"Cells shown as percentages were read as fractions, so 5% is 0.05: "
                f"{quoted(shares)}."
            )
        if self.hidden_rows and len(hidden := np.intersect1d(rows, self.hidden_rows)):
            listed = ", ".join(map(str, hidden[:MOST_NAMES_LISTED]))
            more = len(hidden) - MOST_NAMES_LISTED
            notes.append(
                f"Hidden or filtered rows were read too: row{'s' * (len(hidden) > 1)} {listed}"
                + f" and {more:,} more" * (more > 0)
                + ". To leave them out, delete them."
            )
        if unseen := [name for name, place in places.items() if place in self.hidden_columns]:
            notes.append(f"Hidden columns were read too: {quoted(unseen)}.")
        return notes
