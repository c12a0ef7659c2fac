"""Faults that only the model can find in a table, traced to their rows in the file."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqpop.data import read_table
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError
from uqpop.likelihood.clock import checked_order, clocks
from uqpop.likelihood.table import from_table
from uqpop.models import Model
from uqpop.population.reading.covariates import Coding
from uqpop.study.file import Study
from uqpop.study.schema import Table
from uqpop.study.tables import DIALECT, FAULT

# The summary of a stage lists this many outliers, and counts the rest.
MOST_OUTLIERS_LISTED = 100


@dataclass(frozen=True)
class Origin:
    """The file behind a `table`, which has all its rows in their order."""

    study: Study
    section: Table
    table: pd.DataFrame

    @cached_property
    def numbers(self) -> list[int | None]:
        """Each row's number in the file. A long table's rows are merged, and have none."""
        section, unknown = self.section, [None] * len(self.table)
        if section.position:
            return list(unknown)
        keys = [section.identifier] if section.identifier else None
        try:
            found = read_table(
                self.study.locate(section.table or ""),
                keys and (),
                text=keys or (),
                faults=FAULT,
                row_numbers=True,
                keep_summaries=True,
                **section.given(*DIALECT),
            )
        except UqpopError:  # a fault in a column that the study does not use
            return list(unknown)
        return found.index.tolist() if len(found) == len(self.table) else list(unknown)

    def place(self, row: int) -> str:
        """The file, the row and the individual at this position in the table."""
        parts, identifier = [str(self.section.table)], self.section.identifier
        parts += [f"row {self.numbers[row]}"] * (self.numbers[row] is not None)
        parts += [f'{identifier} "{self.table.index[row]}"'] * bool(identifier)
        return ", ".join(parts)


def faults(
    origin: Origin, model: Model, conditions: Mapping[str, Any], covariates: Sequence[str]
) -> tuple[int, Iterator[str]]:
    """How many individuals the model cannot read, and for each the place and the cause."""
    table = origin.table

    def read(rows: Any) -> Measurements:
        return from_table(model, table.iloc[rows], {}, conditions, covariates)[0]

    whole = read(slice(None))
    known = clocks(model, whole)
    causes = checked_order(model, whole, known).faults

    def described(who: int) -> str:
        rows = whole.origin[whole.owner == who]

        def shows(last: int) -> bool:
            return bool(
                checked_order(model, read(rows[: last + 1]), known).faults[0] == causes[who]
            )

        first = bisect_left(range(len(rows) - 1), True, key=shows)
        return f"{origin.place(rows[first])}: {causes[who]}"

    faulty = np.flatnonzero(causes != "")
    return len(faulty), map(described, faulty.tolist())


def require_sound_population(
    origin: Origin, model: Model, conditions: Mapping[str, Any], covariates: Sequence[str]
) -> None:
    """Refuse the first individual that the model cannot read, or whose category is misspelt."""
    for fault in faults(origin, model, conditions, covariates)[1]:
        raise UqpopError(fault)
    if covariates:
        read = from_table(model, origin.table, {}, conditions, covariates)[0]
        try:
            Coding.of(read.covariates, range(len(read)))
        except UqpopError:  # again, with the places that are too slow to list for nothing
            Coding.of(read.covariates, [f"in {origin.place(row)}" for row in _firsts(read)])


def _firsts(read: Measurements) -> list[int]:
    return read.origin[read.row_offsets[:-1]].tolist()


def outlier_records(origin: Origin | None, outliers: Sequence[Any]) -> dict[str, Any]:
    """Their `count`, and the first `rows` with the numbers that they have in the file."""
    rows = [
        {
            "individual": str(who),
            "output": output,
            "row": origin.numbers[row] if origin else None,
            "value": value,
        }
        for who, output, row, value in outliers[:MOST_OUTLIERS_LISTED]
    ]
    return {"count": len(outliers), "rows": rows}
