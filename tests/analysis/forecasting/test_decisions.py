"""Counts of failures, the costs of actions, and back-tests."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.analysis.forecasting import cases
from tests.analysis.forecasting.cases import LIMIT, NOISE, TIMES, simulated, table_of
from uqpop.analysis.forecasting import Backtest, counts
from uqpop.likelihood.model_error import ModelError, SiteError

PRIOR = cases.known_prior()


def test_with_a_known_population_the_count_of_like_parts_is_binomial():
    table = table_of({part: [(2, 2.0)] for part in range(30)})
    forecast = uq.forecast(PRIOR, table, "depth", LIMIT, TIMES, NOISE)
    exact = stats.binom(30, forecast.probability(7).iloc[0])
    failures = forecast.failures(7)
    assert failures.interval(0.9)["failures"] == exact.interval(0.9)
    assert failures.probability("failures", above=17) == pytest.approx(exact.sf(17), rel=0.01)
    assert forecast.failures_over([0, 7])["mean"].to_list() == pytest.approx([0, exact.mean()])


def test_doubt_about_a_small_population_does_not_average_out(monkeypatch):
    rng = np.random.default_rng(1)
    old, young = (
        simulated(12, np.linspace(1, 12, 8), rng)[0],
        simulated(300, np.array([1.0]), rng)[0],
    )
    prior = uq.population_prior(cases.wide_model(), old, NOISE, samples=4096)
    forecast = uq.forecast(prior, young, "depth", LIMIT, TIMES, NOISE)
    # Under each draw of the population, every part's posterior is normal.
    law, each = prior.density.law, []
    for mean, spread in zip(law.mean_draws[:, :, 0], law.spread_draws, strict=True):
        mean, spread = mean * [2, 1] + [0, 1], spread * np.outer([2, 1], [2, 1])
        gain = spread.sum(axis=1) / (spread.sum() + 0.2**2)
        means = (mean + np.outer(young["depth"] - mean.sum(), gain)) @ [1, 9]
        variance = [1, 9] @ (spread - np.outer(gain, spread.sum(axis=0))) @ [1, 9]
        each.append(stats.norm.sf(LIMIT, means, np.sqrt(variance)))
    each = np.array(each)
    alone = (each * (1 - each)).sum(axis=1).mean()
    failures = forecast.failures(8)
    assert failures.sd["failures"] == pytest.approx(
        np.sqrt(alone + each.sum(axis=1).var()), rel=0.12
    )
    assert failures.sd["failures"] > 3 * np.sqrt(alone)
    assert failures.mean["failures"] == pytest.approx(forecast.probability(8).sum(), rel=1e-3)
    monkeypatch.setattr(counts, "MOST_EXACT", 100)
    sampled = forecast.failures(8).interval(0.9)["failures"]
    assert sampled == pytest.approx(failures.interval(0.9)["failures"], abs=2)


def test_each_action_costs_what_it_does_in_a_simulation_and_the_cheapest_is_chosen():
    readings = {"safe": [(2, 1.7)], "doubtful": [(4, 4.0)], "spent": [(9, 9.6)]}
    forecast = uq.forecast(PRIOR, table_of(readings), "depth", LIMIT, TIMES, NOISE)
    actions = forecast.actions(5.3, inspection=1, replacement=10, failure=100)
    assert actions["action"].to_dict() == {"spent": "replace", "doubtful": "inspect", "safe": "run"}
    rng, plan = np.random.default_rng(0), actions.loc["doubtful"]
    start, rate = rng.multivariate_normal(*cases.posterior(readings["doubtful"]), 400_000).T
    lives = (LIMIT - start) / rate - 4

    def cost(time, threshold):
        pulled = start + rate * (4 + time) + rng.normal(0, 0.2, len(rate)) > threshold
        return np.where(lives <= time, 100, 1 + np.where(pulled, 10, 100 * (lives <= 5.3))).mean()

    assert plan["run_cost"] == pytest.approx(100 * (lives <= 5.3).mean(), rel=0.05)
    achieved = cost(plan["inspect_at"], plan["replace_past"])
    assert plan["cost"] == pytest.approx(achieved, rel=0.08)
    best = min(cost(t, 4 + t + step) for t in (1, 3, 4, 4.5) for step in (0.1, 0.25, 0.4, 0.55))
    assert achieved < 1.05 * best


def test_the_measures_of_a_back_test_are_those_of_the_field():
    table = pd.DataFrame(
        {"age": [20, 50, 80] * 2, "true": [80, 50, 20] * 2, "median": [110, 55, 21, 80, 20, 26]},
        index=list("aaabbb"),
    ).assign(low=18, high=75, horizon=500, status="ok")
    result = Backtest(table, True, 0, 0.9, 0.2, 100)
    assert result.rmse == pytest.approx(np.sqrt((400 + 25 + 1 + 0 + 900 + 36) / 6))
    assert result.coverage == pytest.approx(4 / 6)
    assert result.alpha_lambda.to_list() == [0.5, 0.5, 0.5, 0.5]
    assert result.prognostic_horizon == (50 + 20) / 2


def test_a_back_test_finds_the_ends_and_tells_a_right_prior_from_a_wrong_one():
    table, ends = simulated(100, np.arange(0.5, 20, 0.5), np.random.default_rng(0))
    table = table.assign(end=ends[table.index])
    right = uq.backtest(PRIOR, table, "depth", LIMIT, TIMES, NOISE, ends="end", cuts=4)
    assert right.coverage == pytest.approx(0.9, abs=0.05)
    assert "may have seen them" in right.verdict
    wrong = uq.backtest(PRIOR, table.loc[:19], "depth", 9, TIMES, NOISE, ends="end", cuts=4)
    assert wrong.coverage < 0.5
    assert wrong.bias == pytest.approx(-1, abs=0.3)
    found = uq.backtest(PRIOR, table.loc[:19], "depth", LIMIT, TIMES, NOISE, cuts=2).table
    assert (found["age"] + found["true"]).to_numpy() == pytest.approx(ends[found.index], abs=0.6)


def test_no_prior_of_a_back_test_sees_the_parts_that_it_forecasts():
    table, seen = simulated(6, np.arange(1.0, 20), np.random.default_rng(0))[0], []
    result = uq.backtest(
        lambda rest: seen.append(set(rest.index)) or PRIOR,
        table,
        "depth",
        LIMIT,
        TIMES,
        NOISE,
        folds=3,
    )
    assert sorted(part for own in seen for part in set(range(6)) - own) == list(range(6))
    assert (result.held_out, result.parts) == (True, 6)


class BentError:
    """An error of t²/100 times an amount that all parts share, and an offset that is each one's."""

    patterns_in_common, summary = 1, ""

    def at(self, columns, settings, covariates, stated):
        t = settings[..., 0]
        return SiteError(0 * t, settings[..., :0], np.stack([t * t / 100, 0.3 + 0 * t], -1), 0 * t)


@pytest.mark.parametrize("noise", [0.2, uq.noise.Student(0.2, 1000)])
def test_the_models_error_is_carried_along_and_the_doubt_about_its_mean_is_common(noise):
    prior = uq.Prior(replace(PRIOR.density, error=ModelError(PRIOR.model, BentError())), None)
    table = table_of({part: [(4, 4.0)] for part in range(100)})
    forecast = uq.forecast(prior, table, "depth", LIMIT, TIMES, {"depth": noise})
    # The depth at t = 4 and at t = 10, over the standard scores of start, rate and both amounts.
    # That is the median life, at which a part's one slope on what is common fits best.
    read, later = (np.array([0.3, 0.15 * t, t * t / 100, 0.3]) for t in (4, 10))
    covariance = np.eye(4) - np.outer(read, read) / (read @ read + 0.2**2)
    sd = np.sqrt(later @ covariance @ later)
    assert forecast.probability(6).iloc[0] == pytest.approx(0.5, abs=0.01)
    sooner = np.array([0.3, 0.15 * 9, 0.81, 0.3])
    early = stats.norm.cdf(-1 / np.sqrt(sooner @ covariance @ sooner))
    assert forecast.probability(5).iloc[0] == pytest.approx(early, abs=0.01)
    share, correlation = 0.5, ((covariance @ later)[2] / sd) ** 2
    both = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf([0, 0])
    exact = np.sqrt(100 * (share - both) + 100**2 * (both - share**2))
    assert forecast.failures(6).sd["failures"] == pytest.approx(exact, rel=0.03)


def test_an_inspection_that_cannot_be_simulated_is_refused_and_not_passed_over():
    table = table_of({"read": [(1, 1.1), (2, 2.0)], "new": [(4, np.nan)]})
    noise = {"depth": uq.noise.Autocorrelated(0.2, 1, "t")}
    forecast = uq.forecast(PRIOR, table, "depth", LIMIT, TIMES, noise)
    costs = {"inspection": 1, "replacement": 10, "failure": 100}
    with pytest.raises(uq.UqpopError, match="one reading in noise="):
        forecast.actions(5, **costs)
    assert forecast.actions(5, **costs, noise=0.2).loc["new", "action"] == "inspect"


def test_a_table_that_was_inverted_directly_is_as_doubtful_as_its_size():
    model = uq.Model(
        lambda rate: {"u": rate[:, None] * np.arange(20)}, {"rate": stats.norm(1, 1)}, True
    )
    old = pd.DataFrame({"u[10]": 10 + stats.norm.ppf((np.arange(40) + 0.5) / 40)})
    prior, new = (
        uq.population_prior(model, old, samples=4096),
        pd.DataFrame({"u[0]": np.zeros(200)}),
    )
    failures = uq.forecast(prior, new, "u", 10, np.arange(20), {"u": 0.1}).failures(10)
    assert failures.sd["failures"] == pytest.approx(np.sqrt(50 + 200**2 / 2 / np.pi / 41), rel=0.15)
