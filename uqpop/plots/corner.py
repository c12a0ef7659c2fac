"""A posterior's parameters, against its prior and against ordinary Bayes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.inference import Posterior, Prior
from uqpop.plots import style
from uqpop.plots.densities import Marginal, correlation, is_skewed, plane
from uqpop.plots.style import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The panels of a corner grow as the square. Past this many parameters, only a few pairs are shown.
MOST_IN_CORNER, PAIRS_SHOWN = 6, 5
SHARES = (0.9, 0.5)
# The axes reach at most this many of the posterior's widths beyond it, so that it stays visible.
ZOOM = 2.0
# A flat density has no region of highest density worth drawing.
FLAT = 0.8
TICKS: dict[str, Any] = {"nbins": 4, "steps": [1, 2, 5, 10]}
PRIOR: dict[str, Any] = {"color": style.GREY, "linestyle": ":", "linewidth": 1.6}
STANDARD: dict[str, Any] = {"color": style.ORANGE, "linestyle": "--", "linewidth": 1.6}
MAIN: dict[str, Any] = {"color": style.BLUE, "linestyle": "-", "linewidth": 1.8}


@dataclass(frozen=True)
class Quantity:
    """One parameter's axis, and its marginal under each distribution that has it, by label."""

    scale: Scale
    marginals: dict[str, Marginal]
    limits: tuple[float, float]

    @classmethod
    def of(cls, name: str, results: Mapping[str, Prior]) -> "Quantity":
        """The axis that suits these results, of which the last matters most."""
        columns = {
            label: (result.values[:, result.names.index(name)], result.weights)
            for label, result in results.items()
            if name in result.names
        }
        values, weights = list(columns.values())[-1]
        ends = values[weights > 1e-3 * weights.max()]
        unit = style.unit_of(name.removeprefix("noise_"), next(iter(results.values())).model.units)
        scale = Scale.of(name, unit, ends, is_skewed(values, weights))
        marginals = {label: Marginal.of(scale(v), w) for label, (v, w) in columns.items()}
        main = list(marginals.values())[-1]
        reach = ZOOM * (main.high - main.low)
        low = max(min(each.low for each in marginals.values()), main.low - reach)
        high = min(max(each.high for each in marginals.values()), main.high + reach)
        return cls(scale, marginals, (low, high))


def plot_posterior(posterior: Posterior, parameters: Sequence[str] | str | None = None) -> "Figure":
    """A corner plot: each parameter's density, and the 50% and 90% regions of each pair.

    The prior and ordinary Bayes are drawn by their 90% regions. Past six `parameters`, the picture
    has every density and the five most correlated pairs.
    """
    informed = posterior.density.ratio is not None
    results = {"Population prior" if informed else "Prior": (posterior.prior, PRIOR)}
    if posterior.standard is not posterior:
        results["Ordinary Bayes"] = posterior.standard, STANDARD
    results["Posterior"] = posterior, MAIN
    title = "Posterior" if posterior.status == "ok" else "Atypical individual: ordinary Bayes"
    return corner(results, parameters, title)


def corner(
    results: Mapping[str, tuple[Prior, dict[str, Any]]],
    parameters: Sequence[str] | str | None,
    title: str,
) -> "Figure":
    """The corner plot of several distributions, each with its line style. The last is filled."""
    lines = {label: line for label, (_, line) in results.items()}
    beliefs = {label: belief for label, (belief, _) in results.items()}
    known = list(beliefs.values())[-1].names
    asked = known[: style.MOST_PANELS] if parameters is None else parameters
    quantities = [Quantity.of(name, beliefs) for name in style.chosen(asked, known, "parameter")]
    count = len(quantities)
    if count > MOST_IN_CORNER:
        pairs = sorted(combinations(quantities, 2), key=_independence)[:PAIRS_SHOWN]
        figure, panels = style.grid(count + len(pairs), 5, (2.3, 1.8))
        for axes, quantity in zip(panels, quantities, strict=False):
            _density(axes, quantity, lines)
        for axes, pair in zip(panels[count:], pairs, strict=True):
            _regions(axes, *pair, lines)
        title += ", and its most correlated pairs"
    else:
        figure = _triangle(quantities, lines)
    return style.finish(figure, title, count, len(known) * (parameters is None))


def _triangle(quantities: Sequence[Quantity], lines: Mapping[str, dict[str, Any]]) -> "Figure":
    count = len(quantities)
    side = max(6.0, 1.9 * count)
    figure = style.new_figure(side, side + 0.4 if count > 1 else 3.8)
    places = figure.add_gridspec(count, count)
    for row, up in enumerate(quantities):
        for column, across in enumerate(quantities[: row + 1]):
            axes = figure.add_subplot(places[row, column])
            if row == column:
                _density(axes, across, lines)
            else:
                _regions(axes, across, up, lines)
            if row < count - 1:
                axes.set_xlabel("")
                axes.tick_params(labelbottom=False)
                axes.xaxis.get_offset_text().set_visible(False)
            if column:
                axes.set_ylabel("")
                axes.tick_params(labelleft=False)
                axes.yaxis.get_offset_text().set_visible(False)
    if count > 1:
        note = "Shaded: 50% and 90% regions\nLines: 90% regions"
        figure.text(0.97, 0.9, note, ha="right", va="top", fontsize=9, color=style.GREY)
    return figure


def _independence(pair: tuple[Quantity, Quantity]) -> float:
    one, other = (list(quantity.marginals.values())[-1] for quantity in pair)
    return -abs(correlation(one.values, other.values, one.weights))


def _density(axes: "Axes", quantity: Quantity, lines: Mapping[str, dict[str, Any]]) -> None:
    for label, marginal in quantity.marginals.items():
        curve = marginal.line()
        axes.plot(*curve, label=label, **lines[label])
    axes.fill_between(*curve, color=style.PALE, linewidth=0)
    axes.set(xlim=quantity.limits, xlabel=quantity.scale.label, yticks=[], ylim=(0, None))
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", **TICKS)


def _regions(
    axes: "Axes", across: Quantity, up: Quantity, lines: Mapping[str, dict[str, Any]]
) -> None:
    *others, main = (label for label in across.marginals if label in up.marginals)
    x, y, mass, levels = plane(across.marginals[main], up.marginals[main], SHARES)
    if _is_flat(levels):
        axes.contourf(x, y, mass, [0, levels[-1]], colors=[style.PALE])
    else:
        axes.contourf(x, y, mass, levels, colors=[style.LIGHT, style.BLUE], alpha=0.8)
    for label in others:
        x, y, mass, levels = plane(across.marginals[label], up.marginals[label], SHARES)
        if not _is_flat(levels):
            line: dict[str, Any] = {f"{key}s": [value] for key, value in lines[label].items()}
            axes.contour(x, y, mass, levels[:1], **line)
    axes.set(xlim=across.limits, ylim=up.limits, xlabel=across.scale.label, ylabel=up.scale.label)
    axes.locator_params(**TICKS)


def _is_flat(levels: Any) -> bool:
    return bool(levels[0] > FLAT * np.mean(levels[1:]))
