"""A table of results, shortened for a terminal."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from uqpop.display import MOST_ROWS_SHOWN, Printable, number, visible
from uqpop.plots.fleets import quantities_of
from uqpop.plots.style import unit_of

# What fits a terminal's width, and a glance. The table file has everything.
MOST_QUANTITIES_SHOWN, MOST_REASONS_SHOWN = 4, 5


def kinds_of(table: pd.DataFrame) -> pd.Series:
    """For each row of a table of results, whether it is ok, atypical or refused."""
    status = table["status"].astype(str)
    return status.where(status.isin(["ok", "atypical"]), "refused")


class Overview(Printable):
    """The first rows of a table of results, as a person wants to read them."""

    def __init__(self, table: pd.DataFrame, units: Mapping[str, str], notes: Sequence[str]) -> None:
        self.table, self.units, self.notes = table, units, notes
        kinds = kinds_of(table)
        self.counts = {kind: int((kinds == kind).sum()) for kind in ("ok", "atypical", "refused")}
        self.kinds = kinds

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        names = known = quantities_of(self.table)
        if len(names) > MOST_QUANTITIES_SHOWN:
            names = [*names[: MOST_QUANTITIES_SHOWN - 1], names[-1]]
        units = [unit_of(name, self.units) for name in names]
        labels = [f"{n} ({unit})" if unit else n for n, unit in zip(names, units, strict=True)]
        rows = [[str(self.table.index.name), *labels, "gain", "status"]]
        shown = self.table.head(MOST_ROWS_SHOWN)
        for (name, row), kind in zip(shown.iterrows(), self.kinds, strict=False):
            cells = [_plus_minus(row[f"{n}_mean"], row[f"{n}_sd"]) for n in names]
            gain = row["information_gain"]
            rows.append([str(name), *cells, f"{gain:.0%}" if np.isfinite(gain) else "", kind])
        hidden = len(self.table) - len(shown)
        refused = self.table["status"][self.kinds == "refused"].head(MOST_REASONS_SHOWN)
        notes = [f"... and {hidden:,} more rows"] if hidden else []
        if len(names) < len(known):
            notes.append(f"This shows {len(names)} of {len(known):,} quantities.")
        notes += [visible(f"{name}: {reason}") for name, reason in refused.items()]
        if self.counts["atypical"]:
            notes.append("Atypical individuals are unlike the population, and get ordinary Bayes.")
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items() if count)
        return f"Mean ± sd: {counts}", rows, [*notes, *self.notes]


def _plus_minus(mean: float, sd: float) -> str:
    return f"{number(mean, sd)} ± {sd:.3g}" if np.isfinite(mean) else ""
