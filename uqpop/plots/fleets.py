"""A fleet: every individual's interval, in rank order."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqpop.arrays import BoolArray, FloatArray
from uqpop.errors import UqpopError
from uqpop.plots import style
from uqpop.plots.style import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Up to the first count, individuals are named; up to the second, each has its own line.
MOST_NAMED, MOST_LINES = 40, 300
QUANTITIES_BY_DEFAULT = 6
_PARTS = ("_mean", "_low", "_high")
_ATYPICAL: dict[str, Any] = {"color": style.RED, "marker": "D", "linestyle": "", "zorder": 4}


def quantities_of(table: pd.DataFrame) -> list[str]:
    """The parameters and predictions in a table of results."""
    names = [str(name).removesuffix("_mean") for name in table if str(name).endswith("_mean")]
    return [name for name in names if all(name + part in table for part in _PARTS)]


def plot_fleet(
    table: pd.DataFrame,
    quantities: Sequence[str] | str | None = None,
    units: Mapping[str, str] | None = None,
) -> "Figure":
    """Each individual's mean and interval, ranked, with atypical individuals marked.

    Up to 40 are named. Past 300, a band gives the typical interval at each rank. If the fleet's
    check of the prior failed, a last panel shows how.
    """
    known = quantities_of(table)
    if not known or "status" not in table:
        raise UqpopError(
            "This table is not a fleet's result: it needs the columns <name>_mean, <name>_low, "
            "<name>_high and status."
        )
    asked = known[:QUANTITIES_BY_DEFAULT] if quantities is None else quantities
    names = style.chosen(asked, known, "parameter")
    answered = table[[f"{name}_mean" for name in names]].notna().any(axis=1).sum()
    if not answered:
        raise UqpopError("No individual has an answer to draw. The column status says why.")
    height = max(0.19 * answered + 0.9, 1.8) if answered <= MOST_NAMED else 3.6
    check = table.attrs.get("check") or {}
    failed = check.get("passed") is False
    figure, panels = style.grid(len(names) + failed, 3, (3.4, height))
    if failed:
        _check(panels.pop(), check["outputs"])
    units = table.attrs.get("units", {}) if units is None else units
    atypical = (table["status"] == "atypical").to_numpy(bool, na_value=False)
    for axes, name in zip(panels, names, strict=True):
        _ranked(axes, table, name, style.unit_of(name, units), atypical)
    title = f"{answered:,} individual{'s' * int(answered > 1)}, ranked"
    title += f"; {len(table) - answered:,} more without an answer" * int(answered < len(table))
    return style.finish(figure, title, len(names), len(known) * (quantities is None))


def _ranked(axes: "Axes", table: pd.DataFrame, name: str, unit: str, atypical: BoolArray) -> None:
    values = table[[name + part for part in _PARTS]].to_numpy(float)
    order = np.argsort(values[:, 0], kind="stable")[: np.count_nonzero(~np.isnan(values[:, 0]))]
    scale = Scale.of(name, unit, values[order, 0], True)
    (mean, low, high), ranks = scale(values[order]).T, np.arange(1, len(order) + 1)
    marked = np.flatnonzero(atypical[order])
    named = len(order) <= MOST_NAMED
    if len(order) > MOST_LINES:
        _band(axes, mean, low, high)
    else:
        usual = ~atypical[order]
        width, size = (2.5, 4) if named else (1, 1.5)
        axes.hlines(ranks[usual], low[usual], high[usual], style.LIGHT, lw=width, label="Interval")
        axes.plot(mean[usual], ranks[usual], "o", color=style.BLUE, ms=size, label="Mean")
        axes.hlines(ranks[marked], low[marked], high[marked], style.RED, lw=1)
    if len(marked):
        most = MOST_NAMED if len(order) > MOST_LINES else MOST_LINES  # more would hide the band
        some = marked[np.unique(np.linspace(0, len(marked) - 1, most).round().astype(int))]
        label = f"Atypical ({atypical.sum():,}{', some drawn' * (len(some) < len(marked))})"
        axes.plot(mean[some], ranks[some], markersize=5 if named else 3, label=label, **_ATYPICAL)
    axes.set_xlabel(scale.label)
    axes.locator_params("x", nbins=5)
    if named:
        axes.set_yticks(ranks, map(style.plain, table.index[order]))
        axes.set(ylim=(0.3, len(order) + 0.7), ylabel=style.plain(table.index.name or ""))
    else:
        axes.set_ylabel("Rank")
        axes.yaxis.set_major_formatter("{x:,.0f}")


def _band(axes: "Axes", mean: FloatArray, low: FloatArray, high: FloatArray) -> None:
    """The means, and the median ends of the intervals among neighbours in rank."""
    count = len(mean)
    # Groups shrink towards the extremes, where the means change fastest.
    cuts = (1 - np.cos(np.linspace(0, np.pi, min(count // 10, MOST_LINES)))) / 2
    cuts = np.unique(np.r_[1, count - 1, (cuts * count).round()].astype(int))
    ranks, middle, left, right = (
        [np.median(group) for group in np.split(part, cuts[1:-1])]
        for part in (np.arange(1, count + 1), mean, low, high)
    )
    axes.fill_betweenx(ranks, left, right, color=style.LIGHT, alpha=0.6, label="Typical interval")
    axes.plot(middle, ranks, color=style.BLUE, label="Mean")


def _check(axes: "Axes", outputs: Mapping[str, Any]) -> None:
    name = min(outputs, key=lambda name: outputs[name]["p_value"])
    counts = outputs[name]["histogram"]
    axes.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=style.ORANGE)
    axes.axhline(np.mean(counts), color="black", linestyle="--", label="Under a right prior")
    axes.set_title("The fleet does not follow the prior", fontsize=10)
    axes.set(xlabel=f"Predictive quantile of {style.plain(name)}", ylabel="Readings tested")
