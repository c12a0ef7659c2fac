"""The report's first section: each individual's predictions and parameters."""

from collections.abc import Iterator, Sequence
from math import ceil, floor, log10
from typing import Any, NamedTuple

import pandas as pd

from uqpop.display import number
from uqpop.plots.fleets import quantities_of
from uqpop.plots.style import prefixed, unit_of
from uqpop.study.outputs import curve_of
from uqpop.study.report.page import Cell
from uqpop.study.report.results import Results

# A page stays this size however large the fleet. The table of results has everything.
MOST_ROWS, MOST_QUANTITIES, POINTS_OF_A_CURVE = 200, 24, 3
# A fleet larger than this is first summed up.
MOST_ROWS_AT_A_GLANCE = 30
_PARTS = ("mean", "sd", "low", "high")
# Beside a part's name, "ok" would read as "fit for service".
_STATUS = {
    "ok": Cell("answered"),
    "atypical": Cell("atypical", kind="doubt"),
    "refused": Cell("refused", kind="doubt"),
}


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
        mean, sd, low, high = (row[f"{self.name}_{part}"] for part in _PARTS)
        if pd.isna(mean):
            return Cell("–")
        return Cell(self.text(mean, sd), f"{self.text(low, sd)} to {self.text(high, sd)}")


def headline(results: Results) -> str:
    """What the study answered, in one sentence."""
    if results.table.empty:
        return "This study names no individuals."
    counts = results.kinds.value_counts()
    parts = [f"{counts[kind]:,} {cell.text}" for kind, cell in _STATUS.items() if counts.get(kind)]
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


def content(results: Results) -> dict[str, Any]:
    """What `answer.html` shows: the individuals, or without any, the prior or the surrogate."""
    if results.table.empty:
        return {"printed": printed(results.prior or results.model)}
    spec, table, names = results.study.spec, results.table, shown_quantities(results)
    columns = [Column.of(name, results) for name in names]
    long = len(table) > MOST_ROWS_AT_A_GLANCE
    known = len(quantities_of(table))
    cuts = [f"the first {MOST_ROWS} of {len(table):,} individuals"] * (len(table) > MOST_ROWS)
    cuts += [f"{len(names)} of {known:,} quantities"] * (len(names) < known)
    shown = zip(table.head(MOST_ROWS).iterrows(), results.kinds, strict=False)
    return {
        "long": long,
        "spread": list(_spread(table, columns)) if long else [],
        "share": f"{100 * spec.infer.interval:.4g}",
        "predict": spec.predict,
        "header": [str(table.index.name), "Inference", *(column.heading for column in columns)],
        "rows": [
            [str(name), _STATUS[kind], *(column.cell(row) for column in columns)]
            for (name, row), kind in shown
        ],
        "cuts": cuts,
        "file": spec.infer.table,
    }


def printed(result: Any) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
    """The title, the rows and the notes that a result prints."""
    return result._shortened()


def _spread(table: pd.DataFrame, columns: Sequence[Column]) -> Iterator[list[Cell | str]]:
    for column in columns:
        mean, sd, low, high = (table[f"{column.name}_{part}"] for part in _PARTS)
        if mean.notna().any():
            figures = [low.min(), *mean.quantile([0, 0.5, 1]), high.max(), usual := sd.median()]
            yield [column.heading, *(column.text(value, usual) for value in figures)]
