"""The stages that decide: when each part reaches its limit, and how such forecasts have done."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqpop.analysis.forecasting import Backtest, Forecast, backtest, forecast
from uqpop.analysis.forecasting.course import is_distribution
from uqpop.data import write_table
from uqpop.errors import UqpopError
from uqpop.inference import Prior
from uqpop.study import online
from uqpop.study.answers import workers_for
from uqpop.study.content import digest
from uqpop.study.file import Study
from uqpop.study.individuals import Fleet, read_fleet
from uqpop.study.outputs import Vocabulary
from uqpop.study.plan import Plan, planned_columns
from uqpop.study.population import read_population
from uqpop.study.state import Outcome

# Failures are counted at this many times, up to this multiple of the period if the times allow.
COUNTS, PERIODS = 16, 2
# The back-test is also summed up for this many ranges of age.
AGE_GROUPS = 3
# Chances beyond these are ties, which the order of the lives settles.
TIES = 1e-4, 0.999
RULES = ("auto", "last", "limit")


def table_path(study: Study) -> Path:
    """Where the forecasts are saved."""
    return study.results / "forecast.csv"


def forecast_digest(study: Study) -> str:
    """A digest of all that the forecasts depend on."""
    options = study.spec.model_dump(include={"forecast", "limits"})
    return digest(online.infer_digest(study), options, list(study.spec.limits))


def wants_backtest(study: Study) -> bool:
    """Whether the study forecasts, and has a table to test that on."""
    spec = study.spec
    return bool(
        spec.forecast and spec.forecast.backtest and spec.population and spec.population.table
    )


def backtest_digest(study: Study) -> str:
    """A digest of all that the back-test depends on, which the parts in service are not."""
    spec, unused = study.spec, {"forecast": {"within", "risk", "costs"}}
    options = spec.model_dump(include={"forecast", "limits"}, exclude=unused)
    positions = spec.individuals and spec.individuals.at
    return digest(online.prior_digest(study), options, spec.infer.interval, positions)


def forecast_fleet(study: Study) -> Outcome:
    """Forecast every individual, and write the table, with the part most at risk first."""
    spec, prior = study.spec, online.saved_prior(study)
    vocabulary = Vocabulary.of(prior.model, spec.units)
    plan = Plan.of(study, prior.model, vocabulary)
    if spec.population and spec.population.table:
        vocabulary = vocabulary.with_units_of(online.population(study, vocabulary)[0])
    fleet, within = read_fleet(study, vocabulary, planned_columns(spec)), plan.section.within
    faults = fleet.faults[fleet.faults != ""]
    faults = faults[~faults.index.duplicated()]
    with study.about("forecast"):
        if len(faults) == len(fleet):
            raise UqpopError(f"No part can be forecast. Part {faults.index[0]}: {faults.iloc[0]}")
        result = _forecast(study, plan, prior, fleet.only(~fleet.data.index.isin(faults.index)))
        table = pd.concat([_ranked(plan, result), faults.rename("status").to_frame()])
    table.index.name = fleet.data.index.name
    write_table(table, table_path(study))
    times = np.linspace(0, min(result.horizon, PERIODS * within), COUNTS + 1)
    failures = result.failures_over(sorted([*times[~np.isclose(times, within)], within]))
    answered = table[table["probability"].notna()]
    first = answered.head(online.MOST_ROWS_IN_SUMMARY)
    unanswered = table["status"][table["probability"].isna()].head(online.MOST_ROWS_IN_SUMMARY)
    summary = {
        "individuals": len(table),
        "answered": len(answered),
        "past_limit": int((answered["status"] == "past limit").sum()),
        "to_inspect": int((answered["probability"] > plan.section.risk).sum()),
        "actions": dict(answered["action"].value_counts()) if plan.section.costs else None,
        "limit": result.limit,
        "direction": result.direction,
        "other_limits": {name: list(words) for name, words in result.other_limits.items()},
        "expected": failures.loc[within].to_dict(),
        "failures": failures.reset_index().to_dict("records"),
        "rows": [{"id": str(name), **row} for name, row in first.to_dict("index").items()],
        "refused": [{"id": str(name), "status": why} for name, why in unanswered.items()],
    }
    lines = [repr(result), f"Not forecast, for a bad cell: {len(faults):,}." * bool(len(faults))]
    return Outcome(summary, "\n".join([*filter(None, lines), expectation(study, plan, summary)]))


def _forecast(study: Study, plan: Plan, prior: Prior, fleet: Fleet) -> Forecast:
    fleet.require_noise(prior.noise)
    limit, limit_noise = plan.limit, None
    if limit is None:
        finished, limit_noise = _finished(study, plan, prior)
        limit = _failed(plan, finished)
    result = forecast(
        *(prior, fleet.table, plan.output, limit, plan.times, fleet.stated_noise),
        other_limits=plan.other_limits,
        conditions=plan.conditions,
        direction=plan.section.direction,
        limit_noise=limit_noise,
        level=study.spec.infer.interval,
        workers=workers_for(study.spec, len(fleet), slow=True),
        seed=study.spec.seed,
    )
    if (within := plan.section.within) > result.horizon * (1 + 1e-9):
        part = (result.lives["horizon"] == result.horizon).idxmax()
        raise UqpopError(
            f"within is {within:g}, but the times end at {plan.grid[-1]:g}, only "
            f"{result.horizon:g} after the last reading of {part}. Shorten within; or extend the "
            "times, and the time's range in [conditions], to "
            f"{plan.grid[-1] + within - result.horizon:g}."
        )
    return result


def _ranked(plan: Plan, result: Forecast) -> pd.DataFrame:
    """The lives with each part's chance, inspection and action; by chance, and then by life."""
    section, lives = plan.section, result.lives
    parts = [result.probability(section.within), result.inspect_by(section.risk)]
    if section.costs:
        parts.append(result.actions(section.within, **section.costs.model_dump()))
    table = pd.concat([part.reindex(lives.index) for part in parts], axis=1).join(lives)
    order = np.argsort(-table["probability"].clip(*TIES).to_numpy(), kind="stable")
    return table.iloc[order]


def expectation(study: Study, plan: Plan, summary: dict[str, Any]) -> str:
    """How many parts are expected to reach the limit, in a sentence or two."""
    count, total, found = summary["answered"], summary["individuals"], summary["expected"]
    mean = f"{found['mean']:,.0f}" if found["mean"] >= 100 else f"{found['mean']:.1f}"
    mean = "fewer than 0.1" if found["mean"] < 0.05 else mean
    return (
        f"Within {plan.section.within:,.7g} {plan.unit} of their last readings, expect {mean} of "
        f"the {count:,} part{'s' * (count > 1)} to reach the limit "
        f"({100 * study.spec.infer.interval:.4g}% interval: {found['low']:,.0f} to "
        f"{found['high']:,.0f})."
        + f" That includes {summary['past_limit']:,} already past it." * bool(summary["past_limit"])
        + f" Not forecast, and so not counted: {total - count:,} more." * (count < total)
    )


def _finished(
    study: Study, plan: Plan, prior: Prior, columns: Sequence[str] = ()
) -> tuple[pd.DataFrame, Any]:
    """The population's table with all its conditions, its ends and these `columns`; its noise."""
    section = study.spec.population
    assert section
    extra = [*columns, *[plan.section.ends] * (plan.section.ends not in RULES)]
    vocabulary = Vocabulary.of(prior.model, study.spec.units)
    table, noise = read_population(study, section, vocabulary, extra)
    shared = {name: value for name, value in section.conditions.items() if name not in table}
    return table.assign(**shared).fillna(section.conditions), noise


def _failed(plan: Plan, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the parts that failed: all, unless a column of ends leaves some empty."""
    if (ends := plan.section.ends) in RULES:
        return table
    return table[table.index.isin(table.index[table[ends].notna()])]


def try_forecasts(study: Study) -> Outcome:
    """Forecast the population's own histories from their early readings, each time without them.

    A table that does not allow it stops nothing: the outcome then has the `reason`.
    """
    spec, prior = study.spec, online.saved_prior(study)
    plan = Plan.of(study, prior.model, Vocabulary.of(prior.model, spec.units))
    try:
        result = _backtest(study, plan, prior)
    except UqpopError as error:
        reason = str(error).replace('pass ends="last"', 'set forecast.ends = "last"')
        return Outcome({"reason": reason}, f"The forecast could not be back-tested. {reason}")
    rows = result.table[result.table["median"].notna()]
    ages = pd.qcut(rows["age"].to_numpy(), AGE_GROUPS, labels=False, duplicates="drop")
    summary = _scores(result, rows) | {
        "reason": None,
        "refused": len(result.table) - len(rows),
        "unfinished": result.unfinished,
        "by_age": [_scores(result, own) for _, own in rows.groupby(np.nan_to_num(ages))],
    }
    return Outcome(summary, repr(result))


def _backtest(study: Study, plan: Plan, prior: Prior) -> Backtest:
    table, noise = _finished(
        study, plan, prior, [n for n in plan.limits.values() if isinstance(n, str)]
    )
    # A plan for the parts in service is not what the finished ones met. They keep their own
    # conditions, or where those vary, meet the same random use.
    conditions = {
        name: law
        for name, law in plan.conditions.items()
        if is_distribution(law) and (table[name].groupby(level=0).nunique() > 1).any()
    }
    return backtest(
        lambda rows: online.make_prior(study, prior.model, rows, noise),
        *(table, plan.output, _failed(plan, table) if plan.limit is None else plan.limit),
        *(plan.times, noise),
        ends=plan.section.ends,
        other_limits=plan.other_limits,
        conditions=conditions,
        direction=plan.section.direction,
        level=study.spec.infer.interval,
        seed=study.spec.seed,
    )


def _scores(whole: Backtest, rows: pd.DataFrame) -> dict[str, Any]:
    part = replace(whole, table=rows)
    return {
        "parts": part.parts,
        "forecasts": len(rows),
        "ages": [rows["age"].min(), rows["age"].max()],
        "ahead": [rows["true"].min(), rows["true"].max()],
        "coverage": part.coverage,
        "sooner": (rows["true"] < np.minimum(rows["low"], rows["horizon"])).mean(),
        "rmse": part.rmse,
        "bias": part.bias,
    }
