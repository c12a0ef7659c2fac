"""Counts of failures, the costs of actions, and back-tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.analysis.forecasting import cases
from tests.analysis.forecasting.cases import LIMIT, NOISE, TIMES, simulated, table_of
from uqpop.analysis.forecasting import Backtest, counts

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
