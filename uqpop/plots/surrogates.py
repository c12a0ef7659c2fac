"""A surrogate: its predictions of held-out runs, and its Sobol indices."""

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from uqpop.errors import UqpopError, require_known
from uqpop.plots import style
from uqpop.plots.style import Scale
from uqpop.surrogate import Surrogate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OUTPUTS_BY_DEFAULT, MOST_POINTS, MOST_BARS = 6, 2000, 12


def plot_surrogate(
    surrogate: Surrogate, outputs: Sequence[str] | str | None = None, kind: str | None = None
) -> "Figure":
    """A row for each output: parity on held-out runs, and Sobol indices. `kind` picks one."""
    kinds = {"parity": _parity, "sobol": _sobol}
    require_known([] if kind is None else [kind], kinds, "kind")
    drawn = list(kinds.values()) if kind is None else [kinds[kind]]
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


def _sobol(axes: "Axes", surrogate: Surrogate, name: str) -> None:
    try:
        every = surrogate.sobol(name)
    except UqpopError as error:
        _instead(axes, name, str(error))
        return
    indices = every.sort_values("total", ascending=False, kind="stable").head(MOST_BARS)
    places = np.arange(len(indices))
    axes.barh(places, indices["total"], 0.7, color=style.LIGHT, label="Total index")
    axes.barh(places, indices["first"], 0.35, color="#003f63", label="First-order index")
    axes.set_yticks(places, map(style.plain, indices.index))
    axes.set(xlim=(0, 1), ylim=(max(len(places), 3) - 0.5, -0.5))
    axes.set_xlabel(f"Share of the variance of {style.plain(name)}")
    cut = f": largest {len(indices)} of {len(every)}" if len(indices) < len(every) else ""
    axes.set_title(f"Sobol indices{cut}", fontsize=10)


def _instead(axes: "Axes", name: str, reason: str) -> None:
    axes.set_axis_off()
    axes.set_title(style.plain(name), fontsize=10)
    text = fill(style.visible(reason), 50, max_lines=10)
    axes.text(0.5, 0.5, text, ha="center", va="center", fontsize=9, parse_math=False)
