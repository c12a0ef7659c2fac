"""The report's first section: each individual's predictions and parameters."""

from collections.abc import Sequence
from math import ceil, floor, log10
from typing import NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element

import pandas as pd

from uqpop.display import number
from uqpop.plots.fleets import quantities_of
from uqpop.plots.page import Cell, add, add_table
from uqpop.plots.style import prefixed, unit_of
from uqpop.study.outputs import curve_of
from uqpop.study.report.results import Results

# A page stays this size however large the fleet. The table of results has everything.
MOST_ROWS, MOST_QUANTITIES, POINTS_OF_A_CURVE = 200, 24, 3
# A fleet larger than this is first summed up.
MOST_ROWS_AT_A_GLANCE = 30


class Column(NamedTuple):
    """A quantity in a table, in the unit that suits it."""

    name: str
    heading: Cell
    factor: float

    @classmethod
    def of(cls, name: str, results: Results) -> "Column":
        """The column of this parameter or prediction."""
        size = pd.to_numeric(results.table[f"{name}_mean"]).abs().max()
        unit, factor = prefixed(unit_of(name, results.vocabulary.units), size)
        label, where = results.label(name)
        label = "Predicted " * (name in results.predicted) + label + f" ({unit})" * bool(unit)
        return cls(name, Cell(label, where), factor)

    def text(self, value: float, sd: float) -> str:
        """A value, as far as the second digit of its standard deviation."""
        value, sd = value / self.factor, sd / self.factor
        if not (1e-5 < sd < 1e5 and abs(value) < 1e7):
            return number(value, sd)
        return f"{value:z.{max(0, 1 - floor(log10(sd)))}f}"

    def cell(self, row: pd.Series) -> Cell:
        """One individual's mean, above its interval."""
        mean, sd, low, high = (row[f"{self.name}_{part}"] for part in ("mean", "sd", "low", "high"))
        if pd.isna(mean):
            return Cell("–")
        return Cell(self.text(mean, sd), f"{self.text(low, sd)} to {self.text(high, sd)}")


def headline(results: Results) -> str:
    """What the study answered, in one sentence."""
    if results.table.empty:
        return "This study names no individuals."
    counts = results.kinds.value_counts()
    words = {"ok": "answered", "atypical": "atypical", "refused": "refused"}
    parts = [f"{counts[kind]:,} {word}" for kind, word in words.items() if counts.get(kind)]
    total = len(results.table)
    return f"{total:,} individual{'s' * (total > 1)}: {', '.join(parts)}."


def shown_quantities(results: Results) -> list[str]:
    """The predictions, with a few points of each curve that include its last; then the rest."""
    curves: dict[str, list[str]] = {}
    for column in results.predicted:
        curves.setdefault(curve_of(column), []).append(column)
    points = [
        columns[place]
        for columns in curves.values()
        for place in range(len(columns) - 1, -1, -ceil(len(columns) / POINTS_OF_A_CURVE))
    ]
    known = quantities_of(results.table)
    predicted = set(results.predicted)
    others = [name for name in known if name not in predicted]
    points = points[: max(MOST_QUANTITIES - len(others), MOST_QUANTITIES // 2)]
    return [name for name in [*points, *others] if name in known][:MOST_QUANTITIES]


def write(section: Element, results: Results) -> None:
    """The individuals' table; for a study without any, the prior or the surrogate."""
    if results.table.empty:
        add_printed(section, results.prior or results.model)
        return
    spec, table, names = results.study.spec, results.table, shown_quantities(results)
    columns = [Column.of(name, results) for name in names]
    if len(table) > MOST_ROWS_AT_A_GLANCE:
        _add_spread(section, table, columns)
    text = f"Each cell gives the mean, and below it the {100 * spec.infer.interval:.4g}% interval."
    if spec.predict:
        what = "a new measurement" if spec.predict.noise else "the true value, without noise"
        at = ", ".join(f"{name} = {value:g}" for name, value in spec.predict.conditions.items())
        text += f" Predictions are of {what}{f', at {at}' * bool(at)}."
    add(section, "p", text)
    header: list[Cell | str] = [
        str(table.index.name),
        "Status",
        *(column.heading for column in columns),
    ]
    rows: list[list[Cell | str]] = [
        [str(name), _status(kind), *(column.cell(row) for column in columns)]
        for (name, row), kind in zip(table.head(MOST_ROWS).iterrows(), results.kinds, strict=False)
    ]
    add_table(section, header, rows, "figures" + " long" * (len(rows) > MOST_ROWS_AT_A_GLANCE))
    cuts = [f"the first {MOST_ROWS} of {len(table):,} individuals"] * (len(table) > MOST_ROWS)
    known = len(quantities_of(table))
    cuts += [f"{len(names)} of {known:,} quantities"] * (len(names) < known)
    start = f"This shows {' and '.join(cuts)}. " if cuts else ""
    line = add(section, "p", f"{start}The full table is ", "note")
    add(
        line, "a", spec.infer.table, href=f"./{quote(spec.infer.table)}"
    ).tail = ", beside this file."


def add_printed(section: Element, result: object) -> None:
    """The table that a result prints."""
    title, (header, *rows), notes = result._shortened()  # type: ignore[attr-defined]
    add(section, "h3", title)
    add_table(section, header, rows, "figures")
    for note in notes:
        add(section, "p", note, "note")


def _add_spread(section: Element, table: pd.DataFrame, columns: Sequence[Column]) -> None:
    rows: list[list[Cell | str]] = []
    for column in columns:
        means, sd = table[f"{column.name}_mean"], table[f"{column.name}_sd"].median()
        if means.notna().any():
            figures = [*means.quantile([0, 0.05, 0.5, 0.95, 1]), sd]
            rows.append([column.heading, *(column.text(value, sd) for value in figures)])
    if rows:
        add(section, "p", "The individuals' means across the fleet:")
        header = ["", "Least", "5%", "Median", "95%", "Most", "Median sd of one individual"]
        add_table(section, header, rows, "figures")


def _status(kind: str) -> Cell:
    return Cell(kind, kind="" if kind == "ok" else "doubt")
