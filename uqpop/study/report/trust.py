"""The report's second section: every check, and what it found."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from uqpop.inference.typicality import ATYPICAL
from uqpop.study.overlap import MOST_ROWS_THAT_MATTER
from uqpop.study.report import decision
from uqpop.study.report.answer import printed
from uqpop.study.report.page import Cell
from uqpop.study.report.results import Results
from uqpop.surrogate import Surrogate

# Past these, a figure is no longer small beside the widths of the answers: the surrogate's error
# and the sampling error in standard deviations, and a share of the prior's or population's mass.
SURROGATE_ERROR, SAMPLING_ERROR, MASS = 0.05, 0.1, 0.05
# The chance of a false alarm from a count: of intervals that hold, or of atypical individuals.
FALSE_ALARMS = 0.01
MOST_LISTED = 20


class Finding(NamedTuple):
    """One check. `sound` is None if it was not made."""

    subject: str
    sound: bool | None
    text: str


def findings(results: Results) -> list[Finding]:
    """Every check that applies to the study."""
    checks = [_surrogate, _prior] + [_sampling, _individuals, _fleet, _overlap] * (
        len(results.table) > 0
    )
    return [finding for check in [_forecast, *checks, _outliers] for finding in check(results)]


def content(results: Results, found: Sequence[Finding]) -> dict[str, Any]:
    """What `trust.html` shows: the checks, the tables' notes, and who was atypical or refused."""
    states = {
        True: Cell("Passed", kind="sound"),
        False: Cell("Needs a look", kind="doubt"),
        None: Cell("Not checked", kind="unknown"),
    }
    check = results.prior.check if results.prior else None
    return {
        "checks": [[each.subject, states[each.sound], each.text] for each in found],
        "notes": results.table_notes,
        "lists": list(_lists(results)),
        "prior": printed(check) if check else None,
    }


def _lists(results: Results) -> Iterator[dict[str, Any]]:
    for kind, column, heading in ("atypical", "p_value", "p-value"), ("refused", "status", "Why"):
        if len(rows := results.table[results.kinds == kind]):
            listed = rows[column]
            if kind == "atypical":
                listed = listed.nsmallest(MOST_LISTED).map("{:.2g}".format)
            yield {
                "title": f"{kind.capitalize()} individuals",
                "total": len(rows),
                "header": [str(rows.index.name), heading],
                "rows": [[str(name), text] for name, text in listed.head(MOST_LISTED).items()],
            }
    for title, found in _outliers_by_table(results).items():
        if rows := found["rows"][:MOST_LISTED]:
            yield {
                "title": f"Readings left out of {title}",
                "total": found["count"],
                "header": ["Individual", "Row", "Output", "Reading"],
                "rows": [
                    [row["individual"], str(row["row"] or ""), row["output"], f"{row['value']:.6g}"]
                    for row in rows
                ],
            }


def _outliers_by_table(results: Results) -> dict[str, Any]:
    titles = {"prior": "the population", "infer": "the individuals"}
    summaries = {titles[n]: each.summary for n, each in results.outcomes.items() if n in titles}
    return {title: each["outliers"] for title, each in summaries.items() if "outliers" in each}


def _outliers(results: Results) -> Iterator[Finding]:
    counts = {title: found["count"] for title, found in _outliers_by_table(results).items()}
    if parts := [f"{count:,} of {title}" for title, count in counts.items() if count]:
        text = (
            f"Readings that lie far from the rest were left out as gross errors: "
            f"{' and '.join(parts)}. They are listed below. Correct any slip, and inspect an "
            "individual whose reading was real."
        )
        yield Finding("Outliers", False, text)


def _forecast(results: Results) -> Iterator[Finding]:
    if not (outcome := results.outcomes.get("forecast")):
        return
    found = results.outcomes["backtest"].summary if "backtest" in results.outcomes else {}
    if "coverage" in found:
        # One part's forecasts err together, so the parts are counted and not the forecasts.
        count, level = found["parts"], results.study.spec.infer.interval
        held = stats.binom.cdf(round(count * found["coverage"]), count, level)
        sooner = stats.binom.sf(round(count * found["sooner"]) - 1, count, (1 - level) / 2)
        text = (
            f"On {count:,} finished histories, {found['coverage']:.0%} of the {100 * level:.4g}% "
            f"intervals held the true life, and in {found['sooner']:.0%} the part failed sooner."
        )
        yield Finding("The back-test", bool(min(held, sooner) >= FALSE_ALARMS), text)
    else:
        yield Finding("The back-test", None, decision.backtest(results)["text"])
    total = outcome.summary["individuals"]
    if missing := total - outcome.summary["answered"]:
        yield Finding("Parts with no forecast", False, f"{missing:,} of {total:,}.")


def _surrogate(results: Results) -> Iterator[Finding]:
    model = results.model
    if not isinstance(model, Surrogate):
        yield Finding("Surrogate error", True, "There is none: the model itself was used.")
        return
    worst = max(model.error, key=model.error.__getitem__)
    text = (
        f'On held-out runs the error is {model.error[worst]:.2g} of the spread of "{worst}"'
        + ", the worst output" * (len(model.error) > 1)
        + f", from {model.runs:,} runs. The intervals include it."
        + " The budget ran out before the tolerance was met." * (model.converged is False)
    )
    yield Finding("Surrogate error", model.error[worst] <= SURROGATE_ERROR, text)
    if errors := model.history.errors:
        text = (
            f"{len(errors):,} of the runs failed. The command uqpop train prints the first error."
        )
        yield Finding("Failed runs", False, text)
    if not (outcome := results.outcomes.get("validate")):
        runnable = results.study.spec.model.kind not in ("runs", "surrogate")
        remedy = " The command uqpop validate makes some." * runnable
        yield Finding("Validation", None, f"No fresh runs of the full model were made.{remedy}")
        return
    figures = outcome.summary
    shifts = [*figures["prior_shift"].values(), *figures["posterior_shift"].values()]
    error, shift = (
        max(abs(v or 0) for v in part) for part in (figures["error"].values(), [0, *shifts])
    )
    text = f"In {figures['runs']} fresh runs of the full model, the error is at most {error:.2g}."
    text += f" Correcting by them moves no mean by more than {shift:.2g} sd." * bool(shifts)
    yield Finding("Validation", not outcome.failed, " ".join([text, *figures["faults"]]))


def _prior(results: Results) -> Iterator[Finding]:
    if results.prior is None:
        return
    if (check := results.prior.check) is None:
        yield Finding("The prior", None, "There is no population, so this is ordinary Bayes.")
        return
    text = (
        f"Against the population, {check.misplaced:.1%} of the prior's mass is misplaced, and "
        f"{check.unreachable:.1%} of the population is out of the model's reach."
    )
    notes = results.prior.density.error.notes
    sound = max(check.misplaced, check.unreachable) <= MASS
    yield Finding("The prior", bool(sound), " ".join([text, *notes]))


def _sampling(results: Results) -> Iterator[Finding]:
    errors = {
        name: max(each.monte_carlo_error[n] / (each.sd.get(n) or np.inf) for n in each.names)
        for name, each in results.examples.items()
    }
    if not errors:
        yield Finding("Sampling error", None, "There is no posterior to measure it on.")
        return
    size = min(each.effective_size for each in results.examples.values())
    who = f"{results.table.index.name} {' and '.join(map(str, errors))}"
    who += " (the first and the least usual)" * (len(errors) > 1)
    text = (
        f"For {who}, the Monte Carlo error of a mean is at most {max(errors.values()):.2g} sd, "
        f"from at least {size:,.0f} effective samples."
    )
    yield Finding("Sampling error", bool(max(errors.values()) <= SAMPLING_ERROR), text)


def _individuals(results: Results) -> Iterator[Finding]:
    atypical, refused = (int((results.kinds == kind).sum()) for kind in ("atypical", "refused"))
    total = len(results.kinds)
    if results.prior and results.prior.check:
        text = (
            f"{atypical:,} of {total:,}. Their readings are unlike the population's (p below "
            "0.001), so they get ordinary Bayes. Chance alone marks one in a thousand."
            if atypical
            else "None. A difference that the readings cannot see would not show."
        )
        by_chance = (
            total * ATYPICAL >= 1 and stats.binom.sf(atypical - 1, total, ATYPICAL) >= FALSE_ALARMS
        )
        yield Finding("Atypical individuals", bool(by_chance or not atypical), text)
    text = f"{refused:,} of {total:,} have no answer, or no prediction." if refused else "None."
    yield Finding("Refused individuals", not refused, text)


def _fleet(results: Results) -> Iterator[Finding]:
    if check := results.outcomes["infer"].summary.get("check"):
        yield Finding("The fleet against the prior", check["passed"], check["verdict"])
    elif not results.overlap.members.empty:
        text = "The individuals come from the population's own table."
        yield Finding("The fleet against the prior", None, text)


def _overlap(results: Results) -> Iterator[Finding]:
    overlap = results.overlap
    if overlap.note:
        slight = results.population.index.nunique() > MOST_ROWS_THAT_MATTER
        text = overlap.note + " Among so many, one makes no difference." * slight
        if overlap.left_out and "forecast" in results.outcomes:
            text += " The forecast uses one prior for all, made from the whole table."
        yield Finding("Readings used twice", overlap.left_out or slight, text)
    for name in results.held_out.columns[::-1][:1]:
        parts = results.table[[f"{name}_{part}" for part in ("mean", "low", "high")]]
        both = parts.join(results.held_out[name], how="inner").dropna()
        if count := len(both):
            mean, low, high, read = both.to_numpy(float).T
            held, ask = int(((low <= read) & (read <= high)).sum()), results.study.spec
            text = (
                f"The population's table has {' at '.join(filter(None, results.label(name)))} for "
                f"{count:,} of the individuals, and their predictions did not see it. The RMSE is "
                f"{np.sqrt(np.mean((mean - read) ** 2)):.3g}, and {held:,} of the "
                f"{100 * ask.infer.interval:.4g}% intervals hold the reading."
            )
            if not (ask.predict and (ask.predict.noise or ask.predict.with_noise)):
                text += " Without predict.noise, the intervals leave out the reading's noise."
            sound = stats.binom.cdf(held, count, ask.infer.interval) >= FALSE_ALARMS
            yield Finding("Predictions against readings", bool(sound), text)
