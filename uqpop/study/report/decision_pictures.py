"""A forecast's pictures: failures over time, and the parts most at risk against their limit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqpop.analysis.forecasting.course import is_distribution
from uqpop.arrays import FloatArray
from uqpop.data.measurements import middles
from uqpop.distributions import as_law
from uqpop.errors import UqpopError
from uqpop.likelihood.arguments import ends
from uqpop.plots import style
from uqpop.plots.style import Scale
from uqpop.sampling.weights import statistics
from uqpop.study.answers import posterior_of
from uqpop.study.individuals import Fleet
from uqpop.study.report.results import Results
from uqpop.study.schema import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PARTS, POINTS, MOST_READINGS = 12, 40, 300
# A panel reaches this share of its span beyond the readings, the limit and the life.
MARGIN = 0.25
# Predictions of times to come, shape (4, times): the times, and the low, median and high output.
Band = FloatArray


def failures(results: Results, rows: Sequence[Mapping[str, float]]) -> "Figure":
    """The expected number of parts that have reached the limit by each time, and its interval."""
    table, plan, share = pd.DataFrame(rows), results.plan, 100 * results.study.spec.infer.interval
    figure, (axes,) = style.grid(1, size=(7.0, 2.8))
    band = table["within"], table["low"], table["high"]
    axes.fill_between(*band, color=style.PALE, label=f"{share:.4g}% interval")
    axes.plot(table["within"], table["mean"], color=style.BLUE, label="Expected")
    axes.axvline(plan.section.within, color=style.GREY, linestyle=":", label="End of the period")
    axes.set_xlabel(f"Time from each part's last reading ({style.plain(plan.unit)})")
    axes.set(ylabel="Parts", xlim=(0, None), ylim=(0, 1.08 * max(table["high"].max(), 1)))
    axes.locator_params("y", integer=True)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    return style.finish(figure, "Parts that have reached the limit")


def parts(results: Results, rows: Sequence[Mapping[str, Any]], output: str) -> "Figure":
    """A panel for each of the first parts, with one output's readings, forecast and limit."""
    rows, plan, fleet = rows[:MOST_PARTS], results.plan, results.fleet
    labels = fleet.data.index.astype(str)
    figure, panels = style.grid(len(rows), 4 if len(rows) > 9 else 3, (2.5, 1.9))
    ones = [fleet.only(np.asarray(labels == row["id"])) for row in rows]
    if output != plan.output:
        limits = [_typical(plan.other_limits[output], one) for one in ones]
        rows = [{**row, "limit": limit} for row, limit in zip(rows, limits, strict=True)]
    unit = style.unit_of(output, results.vocabulary.units)
    scale = Scale.of(output, unit, [row["limit"] for row in rows])
    for axes, one, row in zip(panels, ones, rows, strict=True):
        _part(axes, results, output, one, row, scale)
    figure.supylabel(scale.label, fontsize=10)
    aged = plan.clock or not results.model.has_history
    for axes in panels[-figure.axes[0].get_gridspec().ncols :]:  # type: ignore[union-attr]
        axes.set_xlabel(f"{'Age' if aged else 'From now'} ({style.plain(plan.unit)})")
    answered = results.outcomes["forecast"].summary["answered"]
    return style.finish(figure, "The parts most at risk", len(rows), answered)


def _typical(limit: Any, one: Fleet) -> float:
    """One part's limit, from a number, a column or a distribution."""
    if is_distribution(limit):
        return float(as_law(limit, "the limit").from_scores(np.zeros((1, 1)))[0, 0])
    return float(one.table[limit].dropna().iloc[-1] if isinstance(limit, str) else limit)


def _part(
    axes: "Axes", results: Results, output: str, one: Fleet, row: Mapping[str, Any], scale: Scale
) -> None:
    age, share = row["age"], 100 * results.study.spec.infer.interval
    times, values, ranged = _readings(results, output, one)
    first, last = times.min(initial=age), row["horizon"] if row["high"] is None else row["high"]
    end = min(age + last + MARGIN * (age + last - first), age + row["horizon"])
    with suppress(UqpopError):  # the readings and the life are still worth seeing
        along, *band = _band(results, output, one, first, age, end)
        low, median, high = scale(np.array(band))
        axes.fill_between(along, low, high, color=style.PALE, label=f"{share:.4g}% interval")
        axes.plot(along, median, color=style.BLUE, linewidth=1.2, label="Forecast")
    for own, marker, label in (~ranged, "o", "Readings"), (ranged, "x", "Bounds"):
        if own.any():
            size = 3 if len(times) < POINTS else 1.2
            axes.plot(times[own], scale(values[own]), marker, color="black", ms=size, label=label)
    limit, given = scale(row["limit"]), results.plan.limits[output]
    name = "Typical limit" if given is None or is_distribution(given) else "Limit"
    axes.axhline(float(limit), color=style.RED, linestyle="--", linewidth=1, label=name)
    if row["low"] is not None and last:
        life = [age + row["low"], age + last], [limit, limit]
        when = "When any limit is reached" if results.plan.other_limits else "When it is reached"
        axes.plot(*life, color=style.RED, lw=4, solid_capstyle="butt", label=when)
    if span := np.ptp(shown := np.append(scale(values), limit)):
        axes.set_ylim(shown.min() - MARGIN * span, shown.max() + MARGIN * span)
    if end > first:
        axes.set_xlim(first - 0.03 * (end - first), end)
    axes.set_title(style.plain(row["id"]), fontsize=9)
    axes.locator_params(nbins=3, steps=[1, 2, 5, 10])


def _readings(
    results: Results, output: str, one: Fleet
) -> tuple[FloatArray, FloatArray, np.ndarray]:
    """The times and values of one part's readings of the output, and which are ranges."""
    plan, columns = results.plan, results.vocabulary.columns(output)
    low, high = ends(one.data.reindex(columns=columns).to_numpy(object))
    if plan.clock:
        times = one.conditions[[plan.clock]].to_numpy()
    else:  # the rows of a history without a clock have no times
        times = np.array(np.nan) if results.model.has_history else plan.grid
    times = np.broadcast_to(times, low.shape)
    known = np.flatnonzero(~np.isnan(low) & ~np.isnan(times))
    known = known[::-1][:: 1 + len(known) // MOST_READINGS]
    low, high = low.flat[known], high.flat[known]
    return times.flat[known], middles(low, high), low != high


def _band(results: Results, output: str, one: Fleet, first: float, age: float, end: float) -> Band:
    plan, spec, history = results.plan, results.study.spec, results.model.has_history
    assert results.prior
    # The past was under other conditions than those planned, and so lies on another curve.
    start, grid = age if plan.conditions else first, plan.grid
    future = one.conditions.ffill().iloc[-1].to_dict() | {
        name: one.table[given].dropna().iloc[-1]
        if isinstance(plan.section.conditions[name], Column)
        else given
        for name, given in plan.conditions.items()
    }
    if history or plan.clock:
        steps = np.flatnonzero((grid > age) & (np.r_[-np.inf, grid[:-1]] < end))
        along = grid[steps] if history else np.linspace(start, end, POINTS)
        places = np.searchsorted(grid, along).clip(0, len(grid) - 1)
        for name, given in future.items():
            if not is_distribution(given):
                future[name] = np.broadcast_to(given, grid.shape)[places]
        future |= {plan.clock: along} if plan.clock else {}
    else:
        along = grid
    posterior, level = posterior_of(spec, results.prior, one), spec.infer.interval
    if history and not len(posterior.measurements.row):
        raise UqpopError("A history is continued only from a reading.")
    source = posterior if len(posterior.measurements.row) else posterior.prior
    found = source.predict(outputs=output, conditions=future, seed=spec.seed)
    if found.values.shape[1] != len(along):
        raise UqpopError("The conditions do not give one output for each time.")
    levels = np.array([1 - level, 1, 1 + level]) / 2
    band = np.vstack([along, statistics(found.values, found.weights, levels)[:, 2:].T])
    band[1:, found.weights @ np.isnan(found.values) > levels[0]] = np.nan  # it has run away
    return band[:, along >= start]
