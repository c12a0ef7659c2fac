"""A surrogate: its predictions of held-out runs, and its Sobol indices."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.errors import UqpopError, require_known
from uqpop.plots import style
from uqpop.plots.style import Scale
from uqpop.surrogate import Surrogate
from uqpop.surrogate.sensitivity import Groups, read_factors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OUTPUTS_BY_DEFAULT, MOST_POINTS, MOST_BARS, MOST_LINES = 6, 2000, 12, 6


def plot_surrogate(
    surrogate: Surrogate,
    outputs: Sequence[str] | str | None = None,
    kind: str | None = None,
    groups: Groups | None = None,
    conditions: Mapping[str, Any] | None = None,
) -> "Figure":
    """A row for each output: parity on held-out runs, and Sobol indices. See `Surrogate.plot`."""
    read_factors(surrogate.inputs, groups, conditions)  # a mistake in these is no caption
    kinds: dict[str, Callable[[Axes, Surrogate, str], None]] = {
        "parity": _parity,
        "sobol": partial(_sobol, groups=groups, conditions=conditions),
        "along": partial(_along, groups=groups, conditions=conditions),
    }
    require_known([] if kind is None else [kind], kinds, "kind")
    drawn = [kinds["parity"], kinds["sobol"]] if kind is None else [kinds[kind]]
    whole = list(surrogate.layout.shapes)
    known = whole if outputs is None else list(dict.fromkeys([*whole, *surrogate.layout.columns]))
    names = style.chosen(
        whole[:OUTPUTS_BY_DEFAULT] if outputs is None else outputs, known, "output"
    )
    figure, panels = style.grid(len(names) * len(drawn), 3 if kind else 2, (4.0, 2.9))
    jobs = ((name, draw) for name in names for draw in drawn)
    for axes, (name, draw) in zip(panels, jobs, strict=True):
        draw(axes, surrogate, name)
    title = f"Surrogate from {surrogate.runs:,} runs"
    return style.finish(figure, title, len(names), len(whole) * (outputs is None))


def _parity(axes: "Axes", surrogate: Surrogate, name: str) -> None:
    runs = surrogate.held_out(name).to_numpy()
    if not len(runs):
        _instead(axes, name, "The surrogate keeps no held-out runs of this column.")
        return
    if len(runs) > MOST_POINTS:  # the worst are what a reader looks for, so they all stay
        order = np.argsort(-np.abs(runs[:, 1] - runs[:, 0]))
        rest = np.linspace(MOST_POINTS // 10, len(runs) - 1, MOST_POINTS).astype(int)
        runs = runs[order[np.r_[: MOST_POINTS // 10, rest]]]
    scale = Scale.of(name, style.unit_of(name, surrogate.units), runs)
    shown = scale(runs)
    ends = [shown.min(), shown.max()]
    axes.plot(ends, ends, color=style.GREY, linestyle="--", linewidth=1)
    many = len(runs) > 300
    axes.plot(*shown.T, "o", color=style.BLUE, ms=2 if many else 4, alpha=0.7, rasterized=many)
    error = f": error {surrogate.error[name]:.2g} of the spread" if name in surrogate.error else ""
    axes.set_title(f"Held-out runs{error}", fontsize=10)
    axes.set(xlabel=f"Model: {scale.label}", ylabel="Surrogate")
    axes.locator_params(nbins=5)


def _sobol(axes: "Axes", surrogate: Surrogate, name: str, **factors: Any) -> None:
    try:
        every = surrogate.sobol(name, **factors)
    except UqpopError as error:
        _instead(axes, name, str(error))
        return
    indices = every.sort_values("total", ascending=False, kind="stable").head(MOST_BARS)
    places = np.arange(len(indices))
    axes.barh(places, indices["total"], 0.7, color=style.LIGHT, label="Total index")
    axes.barh(places, indices["first"], 0.35, color="#003f63", label="First-order index")
    for which, shift in ("total", -0.26), ("first", 0.0):
        errors = indices[f"{which}_error"]
        axes.errorbar(indices[which], places + shift, xerr=errors, fmt="none", color=style.GREY)
    axes.set_yticks(places, map(style.plain, indices.index))
    axes.set(xlim=(0, 1), ylim=(max(len(places), 3) - 0.5, -0.5))
    axes.set_xlabel(f"Share of the variance of {style.plain(name)}")
    cut = f": largest {len(indices)} of {len(every)}" if len(indices) < len(every) else ""
    axes.set_title(f"Sobol indices{cut}", fontsize=10)


def _along(axes: "Axes", surrogate: Surrogate, name: str, **factors: Any) -> None:
    if len(surrogate.layout.shapes.get(name, ())) != 1:
        _instead(axes, name, "Indices are drawn along curves, and this is no curve.")
        return
    try:
        table = surrogate.sobol_along(name, **factors)
    except UqpopError as error:
        _instead(axes, name, str(error))
        return
    largest = table["total"].groupby("parameter").max().nlargest(MOST_LINES)
    for label in largest.index:
        own = table.xs(label, level="parameter").reset_index()
        (line,) = axes.plot(own["total"], label=style.plain(label))
        axes.plot(own["first"], color=line.get_color(), linestyle="--", linewidth=1)
        band = own["total"] - own["total_error"], own["total"] + own["total_error"]
        axes.fill_between(own.index, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(ylim=(0, 1), xlabel=f"Point of {style.plain(name)}", ylabel="Share of the variance")
    axes.set_title("Total and first-order (dashed) indices", fontsize=10)


def _instead(axes: "Axes", name: str, reason: str) -> None:
    axes.set_axis_off()
    axes.set_title(style.plain(name), fontsize=10)
    text = fill(style.visible(reason), 50, max_lines=10)
    axes.text(0.5, 0.5, text, ha="center", va="center", fontsize=9, parse_math=False)
