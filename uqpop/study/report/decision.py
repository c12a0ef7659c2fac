"""The section with which a forecast's report opens: which parts, how many, and how sure."""

from collections.abc import Iterator, Mapping
from typing import Any

from uqpop.plots.style import unit_of
from uqpop.study import forecasting
from uqpop.study.plan import Plan
from uqpop.study.report import decision_pictures
from uqpop.study.report.page import Cell
from uqpop.study.report.results import Results
from uqpop.study.schema import Column, Costs

MOST_PARTS, MOST_REFUSED = 25, 20
_NOTES = {"past limit": "already past the limit", "atypical": "unlike the population"}


def content(results: Results) -> dict[str, Any] | None:
    """What `decision.html` shows, if the study forecasts."""
    if "forecast" not in results.outcomes:
        return None
    plan, found = results.plan, results.outcomes["forecast"].summary
    rows, unit = found["rows"][:MOST_PARTS], f"({plan.unit})"
    limits = {plan.output: (found["limit"], found["direction"])} | found["other_limits"]
    header: list[Cell | str] = [
        str(results.table.index.name),
        Cell("Chance of reaching the limit", f"within {amount(plan.section.within)} {plan.unit}"),
        Cell("Remaining life", unit),
        Cell("Inspect within", unit),
        *[Cell("Cheapest action", "expected cost")] * bool(plan.section.costs),
        Cell("Age at last reading", unit),
    ]
    return {
        "headline": forecasting.expectation(results.study, plan, found),
        "limits": [
            {
                "output": name,
                "unit": unit_of(name, results.vocabulary.units),
                "limit": limit,
                "verb": "rises" if direction == "rising" else "falls",
            }
            for name, (limit, direction) in limits.items()
        ],
        "unit": plan.unit,
        "share": f"{100 * results.study.spec.infer.interval:.4g}",
        "risk": f"{100 * plan.section.risk:.3g}%",
        "to_inspect": found["to_inspect"],
        "actions": found["actions"],
        "future": list(_future(results, plan)),
        "header": header,
        "rows": [_row(row, plan.section.costs) for row in rows],
        "answered": found["answered"],
        "refused": [[row["id"], row["status"]] for row in found["refused"][:MOST_REFUSED]],
        "refused_total": found["individuals"] - found["answered"],
        "file": forecasting.table_path(results.study).name,
        "failures": decision_pictures.failures(results, found["failures"]),
        "counts": [
            [
                amount(row["within"]),
                f"{row['mean']:,.{int(row['mean'] < 100)}f}",
                f"{row['low']:,.0f} to {row['high']:,.0f}",
            ]
            for place, row in enumerate(found["failures"][::-1])
            if row["within"] == plan.section.within or (place % 4 == 0 and row["within"])
        ][::-1],
        "parts": [decision_pictures.parts(results, rows, name) for name in limits],
        "backtest": backtest(results),
    }


def amount(value: float) -> str:
    """A time or a cost, to three digits or to the unit."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"


def chance(value: float) -> str:
    """A probability that never reads as impossible, or as certain."""
    if not 1e-4 <= value <= 0.995:
        return "under 0.01%" if value < 1e-4 else "over 99%"
    return f"{value:.0%}" if value >= 0.1 else f"{100 * value:.2g}%"


def _row(row: Mapping[str, Any], costs: Costs | None) -> list[Cell | str]:
    """A life that lies past the times is None."""
    beyond = f"over {amount(row['horizon'])}"
    median, low, high = (
        beyond if row[k] is None else amount(row[k]) for k in ("median", "low", "high")
    )
    past = row["status"] == "past limit"
    cells: list[Cell | str] = [
        Cell(row["id"], _NOTES.get(row["status"], "")),
        Cell(chance(row["probability"]), kind="doubt" * (row["probability"] >= 0.5)),
        Cell("none") if past else Cell(median, f"{low} to {high}" * (row["low"] is not None)),
        "now" if past else amount(row["inspect_by"]),
    ]
    if costs:
        when = ""
        if row["action"] == "inspect":
            when = f" in {amount(row['inspect_at'])}" if row["inspect_at"] else " now"
        cells.append(
            Cell(row["action"].replace("run", "keep running") + when, _cost(row["cost"], costs))
        )
    return [*cells, amount(row["age"])]


def _cost(value: float, costs: Costs) -> str:
    least = costs.replacement / 1000
    return amount(value) if value >= least else f"under {amount(least)}"


def _future(results: Results, plan: Plan) -> Iterator[str]:
    """What is assumed of each condition."""
    for name in results.model.conditions.names:
        given = plan.section.conditions.get(name)
        if given is None:
            yield from [f"{name} stays as it has been"] * (name != plan.clock)
        elif isinstance(given, Column):
            yield f"{name} is as planned in the column {given.column}"
        elif isinstance(given, str):
            yield f"{name} is {given}"
        elif isinstance(given, list):
            yield f"{name} follows the study's schedule"
        elif isinstance(given, float | int):
            yield f"{name} is {given:g}"
        else:
            yield f"{name} is random, as the study describes it"


def backtest(results: Results) -> dict[str, Any]:
    """How far the forecast was tested and how it did, as `text`; with `rows` by age."""
    spec, plan = results.study.spec, results.plan
    if "backtest" not in results.outcomes:
        why = (
            "The study has no table of finished histories."
            if plan.section.backtest
            else "The study turns it off."
        )
        return {"text": f"This forecast was not back-tested. {why}", "rows": []}
    if (found := results.outcomes["backtest"].summary)["reason"]:
        return {"text": f"This forecast could not be back-tested. {found['reason']}", "rows": []}
    level, unit, (least, most) = spec.infer.interval, plan.unit, found["ahead"]
    way = "long" if found["bias"] > 0 else "short"
    text = (
        f"{found['parts']:,} finished histories of the population were cut short at earlier ages, "
        f"and each was forecast by a prior built without it. That made {found['forecasts']:,} "
        f"forecasts, from {amount(least)} to {amount(most)} {unit} before the end. The true life "
        f"lay within the {100 * level:.4g}% interval in {found['coverage']:.0%} of them. In "
        f"{found['sooner']:.0%} the part failed sooner than the interval allowed, where "
        f"{50 * (1 - level):.3g}% is expected. The typical error (RMS) was {amount(found['rmse'])} "
        f"{unit}; on average the forecast life was {amount(abs(found['bias']))} {unit} "
        f"too {way}."
        + f" Histories left out, since their end is not known: {found['unfinished']:,}."
        * bool(found["unfinished"])
        + f" Forecasts that could not be made: {found['refused']:,}." * bool(found["refused"])
        + " Nothing was tested as far ahead as this report looks." * (plan.section.within > most)
        + f" So few histories cannot confirm a chance as small as {100 * plan.section.risk:.3g}%."
        * (found["parts"] * plan.section.risk < 3)
    )
    rows = [
        [
            " to ".join(dict.fromkeys(map(amount, group["ages"]))),
            f"{group['forecasts']:,}",
            f"{group['coverage']:.0%}",
            f"{group['sooner']:.0%}",
            amount(group["rmse"]),
        ]
        for group in found["by_age"]
    ]
    return {"text": text, "rows": rows}
