"""The report's section on what the population's table showed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from uqpop.display import number
from uqpop.inference import Prior
from uqpop.likelihood.noise import Relative, Student
from uqpop.plots import plot
from uqpop.plots.effects import effect_labels
from uqpop.plots.style import prefixed, unit_of
from uqpop.study.outputs import curve_of
from uqpop.study.report.page import Cell
from uqpop.study.report.results import Results

MOST_ROWS = 40
ESTIMATORS = {
    "direct": "The readings' distribution was carried back through the model as it stands.",
    "kde": "A kernel estimate of the readings' distribution was carried back through the model.",
    "hierarchical": "The model was fitted to each individual, and their parameters were taken to "
    "follow one bell-shaped distribution.",
    "mixture": "The model was fitted to each individual, and their parameters were found to need "
    "more than one bell-shaped distribution.",
}


def content(results: Results) -> dict[str, Any] | None:
    """What `population.html` shows, if the prior came from a table."""
    prior, section = results.prior, results.study.spec.population
    if not (prior and prior.check and section and section.table):
        return None
    effects = prior.effects
    clarity = (effects["effect"] / effects["sd"]).astype(float).abs()
    shown = effects[clarity.rank(method="first", ascending=False) <= MOST_ROWS]
    return {
        "file": section.table,
        "count": results.population.index.nunique(),
        "estimator": prior.check.estimator,
        "how": ESTIMATORS.get(prior.check.estimator, ""),
        "parameters": list(_parameters(results, prior, section.shared)),
        "shared": bool(section.shared),
        "noise": _noise(results, prior)[:MOST_ROWS],
        "effects": list(_effects(results, shown)),
        "effects_total": len(effects),
        "picture": None if effects.empty else plot(effects, units=results.vocabulary.units),
    }


def _heading(results: Results, name: str, size: float) -> tuple[str, float]:
    unit, factor = prefixed(unit_of(name, results.vocabulary.units), size)
    return name + f" ({unit})" * bool(unit), factor


def _parameters(results: Results, prior: Prior, shared: list[str]) -> Iterator[list[Cell | str]]:
    ends = prior.interval(0.9)
    for name in prior.names[:MOST_ROWS]:
        heading, factor = _heading(results, name, max(map(abs, ends[name])))
        sd = prior.sd.get(name, np.nan) / factor
        mean, low, high = (number(value / factor, sd) for value in (prior.mean[name], *ends[name]))
        yield [Cell(heading, "shared" * (name in shared)), mean, f"{sd:.2g}", f"{low} to {high}"]


def _noise(results: Results, prior: Prior) -> list[list[str]]:
    """A row for each output of the table. A curve whose points agree gets one."""
    model, learned, rows = results.model, prior.density.findings.learned, []
    stated = results.population_noise or {}
    for column in results.population:
        if column not in model.layout.columns:
            continue
        key = column if column in prior.noise else curve_of(column)
        if key in prior.noise:
            source = "Learned from the table" if key in learned else "Stated"
            text = _described(prior.noise[key], unit_of(key, results.vocabulary.units))
        elif column in stated:
            source, text = "Stated", "Differs along the curve"
        else:
            source, text = "Not known", "The readings were taken as exact"
        rows.append((curve_of(column), source, text))
    return [list(row) for row in dict.fromkeys(rows)]


def _described(noise: Any, unit: str) -> str:
    unit = f" {unit}" * bool(unit)
    if isinstance(noise, Student):
        growth = f", growing by {noise.share:.1%} of the output" * bool(noise.share)
        return f"{noise.sd:.2g}{unit}{growth}, with heavy tails (Student's t, {noise.freedom:.0f})"
    if isinstance(noise, Relative) and all(
        isinstance(v, float) for v in (noise.floor, noise.share)
    ):
        return f"{noise.floor:.2g}{unit}, growing by {noise.share:.1%} of the output"
    return f"{noise:.2g}{unit}" if isinstance(noise, float) else type(noise).__name__


def _effects(results: Results, table: Any) -> Iterator[list[str]]:
    labels = effect_labels(table) if len(table) else []
    for row, label in zip(table.itertuples(), labels, strict=True):
        heading, factor = _heading(results, row.parameter, max(abs(row.low), abs(row.high)))
        effect, low, high = (f"{value / factor:+.3g}" for value in (row.effect, row.low, row.high))
        yield [heading, label, effect, f"{low} to {high}", "yes" * (row.low * row.high > 0)]
