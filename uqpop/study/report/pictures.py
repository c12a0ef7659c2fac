"""The report's third section: the fleet, its curves, one posterior, the prior and the surrogate."""

from collections.abc import Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqpop.plots import plot, style
from uqpop.plots.fleets import QUANTITIES_BY_DEFAULT
from uqpop.plots.style import Scale
from uqpop.study.outputs import curve_of
from uqpop.study.report.answer import shown_quantities
from uqpop.study.report.results import Results
from uqpop.surrogate import Surrogate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CURVES, MOST_INDIVIDUALS, MOST_POINTS = 2, 24, 200


def figures(results: Results) -> Iterator[tuple["Figure", str]]:
    """Every picture that the study has the results for, with its caption."""
    if (results.kinds != "refused").any():
        names = shown_quantities(results)
        # A curve is ranked by its last point alone.
        last = {curve_of(name): name for name in reversed(names)}
        ranked = [name for name in names if name in last.values()][:QUANTITIES_BY_DEFAULT]
        caption = "The individuals in rank order, each with its mean and interval." + "".join(
            f" {name} is at {where}." for name in ranked if (where := results.label(name)[1])
        )
        if len(results.table) > 1:
            yield plot(results.table, quantities=ranked, units=results.vocabulary.units), caption
        curves = [name for name in last if sum(curve_of(c) == name for c in results.predicted) > 1]
        for name in curves[:MOST_CURVES]:
            yield _curves(results, name), f"Each individual's predicted {name}."
    for name, posterior in list(results.examples.items())[:1]:
        yield plot(posterior), f"The parameters of {results.table.index.name} {name}."
    if results.prior and results.prior.check:
        caption = (
            "The prior's outputs against the population. The updated density should lie on the "
            "observed one, and within the predicted one, which is what the model can produce."
        )
        yield plot(results.prior), caption
    elif results.prior and not results.examples:
        yield plot(results.prior), "The prior."
    if isinstance(results.model, Surrogate):
        caption = (
            "The surrogate. Left: its predictions of runs that it was not fitted to. Right: the "
            "share of each output's variance that an input causes alone, and in all."
        )
        yield plot(results.model), caption


def _curves(results: Results, curve: str) -> "Figure":
    """A panel for each of the first individuals, drawn from the table of results."""
    answered = results.table[results.kinds != "refused"]
    table, (along, xlabel) = answered.head(MOST_INDIVIDUALS), _positions(results, curve)
    columns = sorted((c for c in results.predicted if c in along), key=along.__getitem__)
    columns = [
        columns[i]
        for i in np.unique(np.linspace(0, len(columns) - 1, MOST_POINTS).round().astype(int))
    ]
    mean, low, high = (
        table[[f"{column}_{part}" for column in columns]].to_numpy(float)
        for part in ("mean", "low", "high")
    )
    scale = Scale.of(curve, style.unit_of(curve, results.vocabulary.units), mean)
    # Readings under other conditions than those predicted lie on another curve.
    ask = results.study.spec.predict
    readings = {"Readings used": results.fleet.data} if not (ask and ask.conditions) else {}
    readings["Readings held out"] = results.held_out
    figure, panels = style.grid(len(table), 6 if len(table) > 12 else 4, (1.7, 1.6))
    x, share = [along[column] for column in columns], 100 * results.study.spec.infer.interval
    for row, (axes, name) in enumerate(zip(panels, table.index, strict=True)):
        band = scale(low[row]), scale(high[row])
        axes.fill_between(x, *band, color=style.LIGHT, alpha=0.6, label=f"{share:.4g}% interval")
        axes.plot(x, scale(mean[row]), color=style.BLUE, linewidth=1.2, label="Mean")
        for (label, data), face in zip(
            reversed(readings.items()), ("white", "black"), strict=False
        ):
            own = data.loc[data.index == name, [column for column in data if column in along]]
            own = own.apply(pd.to_numeric, errors="coerce")  # a range is no point to draw
            if own.notna().any(axis=None):
                points = np.tile([along[c] for c in own], len(own)), scale(own.to_numpy().ravel())
                axes.plot(*points, "o", mec="black", mfc=face, markersize=3, label=label)
        marked = table["status"].iloc[row] == "atypical"
        title = style.plain(name) + " (atypical)" * marked
        axes.set_title(title, fontsize=9, color=style.RED if marked else "black")
        axes.locator_params(nbins=3, steps=[1, 2, 5, 10])
        axes.sharey(panels[0])
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    figure.supylabel(scale.label, fontsize=10)
    for axes in panels[-figure.axes[0].get_gridspec().ncols :]:  # type: ignore[union-attr]
        axes.set_xlabel(xlabel)
    return style.finish(figure, f"Predicted {style.plain(curve)}", len(table), len(answered))


def _positions(results: Results, curve: str) -> tuple[dict[str, Any], str]:
    """Where a curve's columns lie, and that axis's label: as a long table says, or by index."""
    columns = results.vocabulary.columns(curve)
    known = {name: results.places[name] for name in columns if name in results.places}
    needed = [name for name in results.predicted if curve_of(name) == curve]
    labels = {label for label, _ in known.values()}
    numeric = all(isinstance(place, Real) for _, place in known.values())
    if numeric and len(labels) == 1 and known.keys() >= set(needed):
        return {name: place for name, (_, place) in known.items()}, style.plain(labels.pop())
    return {name: index for index, name in enumerate(columns)}, "Index"
