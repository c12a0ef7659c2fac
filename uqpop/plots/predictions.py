"""A prediction: bands along curves and intervals for single outputs, with the data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, require_known
from uqpop.inference.prediction import Prediction
from uqpop.inference.summary import MOST_UNDEFINED, require_probability
from uqpop.plots import style
from uqpop.plots.style import Scale
from uqpop.sampling.weights import quantiles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A page shows no more points than this along a curve.
MOST_POINTS = 1000
# Outputs such as a10, a20, a50 are points on one curve, if there are this many with one unit.
LEAST_IN_FAMILY = 3
_NUMBERED = re.compile(r"(.*?[^\d.])(\d+(?:\.\d+)?)(\D*)")
_DATA: dict[str, Any] = {"color": "black", "markersize": 5, "label": "Data", "zorder": 5}


@dataclass(frozen=True)
class Series:
    """The columns of one panel. `positions` is None for a single output."""

    name: str
    columns: list[str]
    positions: FloatArray | None = None
    along: str = ""


def plot_prediction(
    prediction: Prediction,
    outputs: Sequence[str] | str | None = None,
    data: Mapping[str, Any] | None = None,
    x: Any = None,
    xlabel: str | None = None,
    level: float = 0.9,
) -> "Figure":
    """The median, and the central 50% and `level` intervals, of each output.

    `data` are readings to draw, by default the individual's own. `x` gives the positions along a
    curve: a list, or `{output or column: positions}`, which also joins single outputs in one curve.
    """
    require_probability(level, "level")
    every = _series(prediction, outputs, x)
    shown = every[: style.PANELS_BY_DEFAULT if outputs is None else style.MOST_PANELS]
    readings = _own_data(prediction) if data is None else _given_data(prediction, data)
    curves = any(series.positions is not None for series in shown)
    figure, panels = style.grid(len(shown), *((2, (5.0, 3.2)) if curves else (3, (3.4, 1.3))))
    for axes, series in zip(panels, shown, strict=True):
        draw_series(axes, prediction, series, readings, level)
        if xlabel is not None and series.positions is not None:
            axes.set_xlabel(style.plain(xlabel))
    return style.finish(figure, prediction.title, len(shown), len(every))


def _series(prediction: Prediction, outputs: Sequence[str] | str | None, x: Any) -> list[Series]:
    layout, units = prediction.layout, prediction.model.units
    names = list(layout.shapes) if outputs is None else outputs
    columns = np.array(prediction.names)[
        layout.locate([names] if isinstance(names, str) else names)
    ]
    placed = _placed(prediction, x)
    groups: dict[tuple[str, str, str], dict[str, float]] = {}
    for column in columns.tolist():
        curve, unit = column.rpartition("[")[0], style.unit_of(column, units)
        numbered = _NUMBERED.fullmatch(column)
        if curve in prediction.model.layout.spans:
            start = prediction.model.layout.spans[curve].start
            key, place = (curve, unit, "index"), prediction.model.layout.columns[column] - start
        elif column in placed:
            key, place = ("outputs", unit, "position"), 0
        elif numbered:
            key, place = (f"{numbered[1]}…{numbered[3]}", unit, "number"), float(numbered[2])
        else:
            key, place = (column, unit, ""), 0
        groups.setdefault(key, {})[column] = place
    if not groups:
        raise UqpopError("outputs is empty. Name at least one.")
    return [series for key, group in groups.items() for series in _split(key, group, placed)]


def _split(
    key: tuple[str, str, str], group: dict[str, float], placed: Mapping[str, float]
) -> list[Series]:
    name, _, along = key
    if len(group) < (LEAST_IN_FAMILY if along == "number" else 2):
        return [Series(column, [column]) for column in group]
    if all(column in placed for column in group):
        group, along = {column: placed[column] for column in group}, "position"
    columns = sorted(group, key=group.__getitem__)
    label = {"index": f"Index in {name}", "number": "Number in the output's name"}.get(along)
    return [Series(name, columns, np.array([group[c] for c in columns]), label or "Position")]


def _placed(prediction: Prediction, x: Any) -> dict[str, float]:
    """The position of each column that `x` gives one."""
    if x is None:
        return {}
    layout = prediction.model.layout
    if not hasattr(x, "items"):
        curves = [name for name, shape in prediction.layout.shapes.items() if shape]
        if not curves:
            return dict(zip(prediction.names, _numbers(x, "x", len(prediction.names)), strict=True))
        x = dict.fromkeys(curves, x)
    names, placed = list(layout.columns), dict[str, float]()
    for name, positions in x.items():
        columns = [names[place] for place in layout.locate([name])]
        placed |= dict(
            zip(columns, _numbers(positions, f'x for "{name}"', len(columns)), strict=True)
        )
    return placed


def _numbers(given: Any, what: str, count: int | None = None) -> FloatArray:
    try:
        values = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        raise UqpopError(f"{what} must be numbers, not {given!r:.80}.") from None
    if count is not None and (len(values) != count or not np.isfinite(values).all()):
        raise UqpopError(f"{what} needs {count:,} finite numbers, not {given!r:.80}.")
    return values


def _own_data(prediction: Prediction) -> dict[str, list[float]]:
    """The individual's readings by column, of those taken under the conditions predicted."""
    names, found = list(prediction.model.layout.columns), dict[str, list[float]]()
    if readings := prediction.readings:
        same = (readings.settings[readings.row] == prediction.setting).all(axis=1)
        for column, value in zip(readings.column[same], readings.values[same], strict=True):
            found.setdefault(names[column], []).append(value)
    return found


def _given_data(prediction: Prediction, data: Mapping[str, Any]) -> dict[str, list[float]]:
    if not hasattr(data, "items"):
        raise UqpopError(f"data must map outputs to their readings, not {data!r:.80}.")
    layout, found = prediction.model.layout, dict[str, list[float]]()
    require_known(data.keys(), layout.shapes | layout.columns, "output")
    names = list(layout.columns)
    for name, given in data.items():
        places, values = layout.locate([name]), _numbers(given, f'The data of "{name}"')
        if len(values) % len(places):
            raise UqpopError(f'"{name}" has {len(places):,} values, not {len(values):,}.')
        for place, repeats in zip(places, values.reshape(-1, len(places)).T, strict=True):
            found.setdefault(names[place], []).extend(repeats)
    return found


def draw_series(
    axes: "Axes",
    prediction: Prediction,
    series: Series,
    readings: Mapping[str, Sequence[float]],
    level: float,
) -> None:
    """One panel: a band or an interval, and the readings of its columns."""
    count = len(series.columns)
    kept = np.unique(np.linspace(0, count - 1, MOST_POINTS).round().astype(int))
    ends = np.array([_ends(prediction, series.columns[place], level) for place in kept]).T
    scale = Scale.of(series.name, style.unit_of(series.columns[0], prediction.model.units), ends)
    low, lower, median, upper, high = scale(ends)
    seen = [(i, value) for i, c in enumerate(series.columns) for value in readings.get(c, ())]
    places, values = np.array(seen).reshape(-1, 2).T
    outer: dict[str, Any] = {"color": style.PALE, "label": f"{100 * level:.4g}% interval"}
    inner: dict[str, Any] = {"color": style.LIGHT, "label": "50% interval"}
    line: dict[str, Any] = {"color": style.BLUE, "label": "Median"}
    if series.positions is None:
        axes.fill_betweenx([-0.5, 0.5], low, high, **outer)
        axes.fill_betweenx([-0.5, 0.5], lower, upper, **inner)
        axes.plot(np.repeat(median, 2), [-0.5, 0.5], **line)
        axes.set(xlabel=scale.label, yticks=[], ylim=(-1, 1))
        axes.spines["left"].set_visible(False)
        points = scale(values), np.zeros(len(values))
    else:
        along = series.positions[kept]
        axes.fill_between(along, low, high, **outer)
        axes.fill_between(along, lower, upper, **inner)
        axes.plot(along, median, **line)
        axes.set(xlabel=style.plain(series.along), ylabel=scale.label)
        points = series.positions[places.astype(int)], scale(values)
    if seen:
        axes.plot(*points, "o" if len(seen) < 100 else ".", **_DATA)
    if undefined := np.isnan(median).mean():
        axes.set_title(f"Left out: the {undefined:.0%} where the model fails", fontsize=9)
    axes.locator_params(nbins=5)


def _ends(prediction: Prediction, column: str, level: float) -> FloatArray:
    """The ends of the outer and inner intervals around the median; NaN if there are none."""
    values, weights = prediction.values[:, prediction.layout.columns[column]], prediction.weights
    defined = weights * np.isfinite(values)
    if defined.sum() < 1 - MOST_UNDEFINED:
        return np.full(5, np.nan)
    return quantiles(values, defined, np.array([1 - level, 0.5, 1, 1.5, 1 + level]) / 2)
