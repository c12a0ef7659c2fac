"""The effects of covariates: a forest plot, with a panel for each parameter."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from uqpop.errors import UqpopError
from uqpop.plots import style
from uqpop.plots.style import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# More rows than this cannot be read on a page, so the clearest effects are kept.
MOST_ROWS = 40
COLUMNS = ["parameter", "covariate", "level", "effect", "sd", "low", "high"]


def effect_labels(table: pd.DataFrame) -> pd.Series:
    """What each row of a table of effects is the effect of."""
    levels = table["level"].astype(str)
    return table["covariate"] + (" = " + levels).where(levels != "", ", per unit")


def plot_effects(
    table: pd.DataFrame,
    parameters: Sequence[str] | str | None = None,
    units: Mapping[str, str] | None = None,
) -> "Figure":
    """Each effect with its 90% interval. One whose interval leaves out zero is filled."""
    if table.empty:
        raise UqpopError("There are no effects to draw. Pass covariates= to population_prior.")
    if not set(COLUMNS) <= set(table.columns):
        raise UqpopError(f"A picture of effects needs the columns {', '.join(COLUMNS)}.")
    known = list(dict.fromkeys(table["parameter"]))
    names = style.chosen(parameters, known, "parameter")
    table = table[table["parameter"].isin(names)].assign(label=effect_labels)
    clarity = (table["effect"] / table["sd"]).abs().groupby(table["label"], sort=False).max()
    labels = clarity.index[clarity.rank(method="first", ascending=False).fillna(0) <= MOST_ROWS]
    units = table.attrs.get("units", {}) if units is None else units
    figure, panels = style.grid(len(names), 3, (3.4, 0.24 * len(labels) + 1.0))
    for axes, name in zip(panels, names, strict=True):
        own = table[table["parameter"] == name].set_index("label").reindex(labels)
        _forest(axes, own, name, style.unit_of(name, units))
    title = "Effects of the covariates"
    title += f", the clearest {len(labels)} of {len(clarity):,}" * (len(labels) < len(clarity))
    return style.finish(figure, title, len(names), len(known) * (parameters is None))


def _forest(axes: "Axes", table: pd.DataFrame, name: str, unit: str) -> None:
    values, rows = table[["effect", "low", "high"]].to_numpy(float), np.arange(len(table))
    scale = Scale.of(name, unit, values)
    effect, low, high = scale(values).T
    clear = (low > 0) | (high < 0)
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    axes.hlines(rows, low, high, style.LIGHT, linewidth=2.5, label="90% interval")
    for own, face, label in (clear, style.BLUE, "Clear of zero"), (~clear, "white", "May be zero"):
        if own.any():
            axes.plot(effect[own], rows[own], "o", color=style.BLUE, mfc=face, ms=5, label=label)
    axes.set_yticks(rows, map(style.plain, table.index))
    axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    axes.set(xlabel=f"Change in {scale.label}", ylim=(len(rows) - 0.4, -0.6))
    axes.locator_params("x", nbins=4)
