"""A table of results, shortened for a terminal."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from uqpop.display import MOST_ROWS_SHOWN, Printable, number
from uqpop.report.style import unit_of, visible

# What fits a terminal's width, and a glance. The table file has everything.
MOST_QUANTITIES_SHOWN, MOST_REASONS_SHOWN = 4, 5


class Overview(Printable):
    """The first rows of a table of results, as a person wants to read them."""

    def __init__(self, table: pd.DataFrame, units: Mapping[str, str]) -> None:
        self.table, self.units = table, units
        kinds = table["status"].where(table["status"].isin(["ok", "atypical"]), "refused")
        self.counts = {kind: int((kinds == kind).sum()) for kind in ("ok", "atypical", "refused")}
        self.kinds = kinds

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        names = [name.removesuffix("_mean") for name in self.table if name.endswith("_mean")]
        if len(names) > MOST_QUANTITIES_SHOWN:
            names = [*names[: MOST_QUANTITIES_SHOWN - 1], names[-1]]
        units = [unit_of(name, self.units) for name in names]
        labels = [f"{n} ({unit})" if unit else n for n, unit in zip(names, units, strict=True)]
        rows = [[str(self.table.index.name), *labels, "gain", "status"]]
        shown = self.table.head(MOST_ROWS_SHOWN)
        for (name, row), kind in zip(shown.iterrows(), self.kinds, strict=False):
            cells = [_plus_minus(row[f"{n}_mean"], row[f"{n}_sd"]) for n in names]
            gain = row["information_gain"]
            rows.append([visible(name), *cells, f"{gain:.0%}" if np.isfinite(gain) else "", kind])
        hidden = len(self.table) - len(shown)
        refused = self.table["status"][self.kinds == "refused"].head(MOST_REASONS_SHOWN)
        notes = [f"... and {hidden:,} more rows"] if hidden else []
        notes += [visible(f"{name}: {reason}") for name, reason in refused.items()]
        if self.counts["atypical"]:
            notes.append("Atypical individuals are unlike the population, and get ordinary Bayes.")
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items() if count)
        return f"Individuals, mean ± sd: {counts}", rows, notes


def _plus_minus(mean: float, sd: float) -> str:
    return f"{number(mean, sd)} ± {sd:.3g}" if np.isfinite(mean) else ""
