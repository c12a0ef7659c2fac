"""Each part's remaining life, against closed forms and brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.analysis.forecasting import cases
from tests.analysis.forecasting.cases import LIMIT, NOISE, TIMES, chance, table_of

READINGS = {
    "young": [(1, 1.1), (2, 2.0)],
    "old": [(3, 3.3), (6, 6.4), (9, 9.8)],
    "middling": [(5, 4.6)],
    "unread": [(4, np.nan)],
}
TABLE, PRIOR = table_of(READINGS), cases.known_prior()


@pytest.fixture(scope="module")
def forecast():
    return uq.forecast(PRIOR, TABLE, "depth", LIMIT, TIMES, NOISE)


def test_lives_are_counted_from_the_last_reading_given_survival_and_come_worst_first(forecast):
    assert list(forecast.lives.index) == ["old", "unread", "middling", "young"]
    for part, rows in READINGS.items():
        found = [chance(rows, forecast.lives.loc[part, end]) for end in ("low", "median", "high")]
        assert found == pytest.approx([0.05, 0.5, 0.95], abs=0.01)
    exact = [chance(rows, 5.5) for rows in READINGS.values()]
    assert forecast.probability(5.5).to_list() == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("risk", [1e-2, 1e-4, 1e-7])
def test_the_chance_of_failure_by_the_inspection_is_the_risk(forecast, risk):
    for part in ("young", "middling", "unread"):
        time = forecast.inspect_by(risk)[part]
        assert chance(READINGS[part], time) == pytest.approx(risk, rel=0.15)
        assert forecast.probability(time)[part] == pytest.approx(risk, rel=1e-6)


def test_a_limit_may_be_uncertain_or_each_parts_own():
    uncertain = uq.forecast(PRIOR, TABLE, "depth", stats.norm(LIMIT, 0.5), TIMES, NOISE)
    exact = [chance(rows, 4, limit_sd=0.5) for rows in READINGS.values()]
    assert uncertain.probability(4).to_list() == pytest.approx(exact, rel=0.1)
    limits = pd.Series({"young": 6.0, "old": 14.0, "middling": 9.0, "unread": np.nan})
    for limit in limits, "most":
        own = uq.forecast(PRIOR, TABLE.assign(most=limits), "depth", limit, TIMES, NOISE)
        exact = [chance(READINGS[part], 4, limits[part]) for part in limits.index[:3]]
        assert own.probability(4).iloc[:3].to_list() == pytest.approx(exact, abs=0.01)
        assert "limit is not a number" in own.lives.loc["unread", "status"]


def test_a_limit_learned_from_failed_parts_leaves_out_the_noise_of_their_readings():
    scores = stats.norm.ppf(stats.qmc.Sobol(6, rng=0).random(256))
    start, rate = (cases.MEAN + cases.SD * scores[:, :2]).T
    limits = LIMIT + 0.15 * scores[:, 2]
    t = ((limits - start) / rate)[:, None] * np.array([0.3, 0.6, 1])
    depth = start[:, None] + rate[:, None] * t + 0.2 * scores[:, 3:]
    index = pd.Index(np.arange(256).repeat(3), name="part")
    failed = pd.DataFrame({"t": t.ravel(), "depth": depth.ravel()}, index)
    # The fleet's own gauge is a finer one, unless the failed parts' is known from nowhere.
    fine, old = {"depth": 0.02}, cases.simulated(100, np.arange(1, 9), np.random.default_rng(0))[0]
    population = uq.population_prior(cases.wide_model(), old, NOISE, samples=4096)
    for prior, noise, own in (PRIOR, NOISE, None), (PRIOR, fine, NOISE), (population, fine, None):
        found = uq.forecast(prior, TABLE, "depth", failed, TIMES, noise, limit_noise=own)
        words = found.limit.split()
        # With the noise left in, the interval would be ±0.37.
        assert [float(words[3]), float(words[5])] == pytest.approx([9.75, 10.25], abs=0.06)


def test_parts_past_the_limit_and_parts_that_may_never_reach_it():
    model = uq.Model(cases.wear, {**cases.INITIAL, "rate": stats.norm(0.5, 1)}, True, cases.AGES)
    table = table_of({"idle": [(10, 2.5)], "healing": [(10, -5)], "gone": [(10, 12)]})
    forecast = uq.forecast(uq.standard_prior(model), table, "depth", LIMIT, TIMES, NOISE)
    lives = forecast.lives
    assert lives.loc["gone", ["high", "status"]].to_list() == [0, "past limit"]
    assert lives.loc["idle", "beyond"] == pytest.approx(0.5, abs=0.03)
    assert np.isinf([lives.loc["idle", "high"], lives.loc["healing", "low"]]).all()
    assert 0 < forecast.probability(30)["healing"] < 1e-8
    assert forecast.inspect_by(1e-3)[["healing", "gone"]].to_list() == [30, 0]
    assert forecast.failures(1).mean["failures"] == pytest.approx(1)
    assert "> 30" in repr(forecast)


def test_a_falling_curve_is_forecast_from_its_last_point_read():
    t = np.linspace(0, 20, 21)
    model = uq.Model(
        lambda start, rate: {"h": -start[:, None] - rate[:, None] * t}, cases.INITIAL, True
    )
    table = pd.DataFrame({"h[1]": [-1.1, np.nan], "h[2]": [-2.0, np.nan], "h[5]": [np.nan, -4.6]})
    forecast = uq.forecast(uq.standard_prior(model), table, "h", -LIMIT, t, {"h": 0.2})
    exact = [chance(READINGS[part], 6.5) for part in ("young", "middling")]
    assert forecast.probability(6.5).to_list() == pytest.approx(exact, abs=0.01)


def test_a_limit_that_the_trend_leads_away_from_is_not_taken_as_passed():
    model = uq.Model(
        lambda a, k, t: {"y": a + k * t},
        {"a": stats.norm(0, 0.1), "k": stats.norm(-0.03, 0.1)},
        True,
        {"t": stats.uniform(0, 50)},
    )
    prior, times = uq.standard_prior(model, samples=4096), {"t": np.arange(50)}
    table = pd.DataFrame(
        {"t": [4, 8] * 2, "y": [0.8, 1.6, -0.2, -0.4]}, pd.Index([*"aabb"], name="n")
    )
    with pytest.raises(uq.UqpopError, match=r'starts below its limit of 1.*direction="rising"'):
        uq.forecast(prior, table, "y", 1, times, {"y": 0.02})
    with pytest.raises(uq.UqpopError, match="starts below its limit of 1"):
        prior.remaining_life("y", 1, times)
    lives = uq.forecast(prior, table, "y", 1, times, {"y": 0.02}, direction="rising").lives
    assert lives["status"].to_dict() == {"a": "past limit", "b": "ok"}


def test_a_brief_excursion_past_the_limit_is_a_failure():
    def spiked(start, rate, t):
        return {"depth": start + rate * t + 20 * np.exp(-(((t - 6.3) / 0.1) ** 2))}

    prior = uq.standard_prior(uq.Model(spiked, cases.INITIAL, True, cases.AGES), samples=4096)
    forecast = uq.forecast(
        prior, TABLE.loc[["young"]], "depth", LIMIT, TIMES, NOISE, direction="rising"
    )
    assert forecast.lives.loc["young", "high"] == pytest.approx(4.2, abs=0.1)


def test_a_curved_law_with_student_noise_agrees_with_brute_force():
    def crack(start, rate, t):
        return {"depth": np.where(rate * t < 12, start + 2 / (1 - rate * t / 12), np.nan)}

    prior = uq.standard_prior(uq.Model(crack, cases.INITIAL, True, cases.AGES), samples=4096)
    noise = {"depth": uq.noise.Student(0.2, 4)}
    forecast = uq.forecast(
        prior, table_of({"a": [(2, 2.5), (5, 3.6)]}), "depth", LIMIT, TIMES, noise
    )
    start, rate = np.meshgrid(
        *np.linspace(cases.MEAN - 7 * cases.SD, cases.MEAN + 7 * cases.SD, 900).T
    )
    weights = cases.INITIAL["start"].pdf(start) * cases.INITIAL["rate"].pdf(rate)
    for t, depth in (2, 2.5), (5, 3.6):
        weights *= np.nan_to_num(stats.t(4, depth, 0.2).pdf(crack(start, rate, t)["depth"]))
    lives = np.where(rate > 0, 12 / rate * (1 - 2 / (LIMIT - start)) - 5, np.inf)
    for risk in 0.5, 1e-3:
        found = weights[lives < forecast.inspect_by(risk)["a"]].sum() / weights.sum()
        assert found == pytest.approx(risk, rel=0.1)


def loaded(history):
    def steady(start, rate, t, load):
        return {"depth": start + rate * t * load}

    def summed(start, rate, t, load):
        return {"depth": start + rate * np.cumsum(load * np.diff(t, prepend=0))}

    conditions = cases.AGES | {"load": stats.uniform(-3, 9)}
    model = uq.Model(
        summed if history else steady, cases.INITIAL, True, conditions, history=history
    )
    return uq.standard_prior(model, samples=4096)


@pytest.mark.parametrize("load", [2.0, "next", pd.Series({"young": 2.0}), np.full(41, 2.0)])
def test_a_history_continues_under_planned_use(load):
    table, times = TABLE.loc[["young"]].assign(load=1.0, next=2.0), {"t": np.arange(41)}
    found = uq.forecast(
        loaded(True), table, "depth", LIMIT, times, NOISE, conditions={"load": load}
    )
    assert found.probability(3.8)["young"] == pytest.approx(
        chance(READINGS["young"], 7.6), abs=0.01
    )


@pytest.mark.parametrize("history", [False, True])
def test_random_use_is_drawn_for_each_row_of_a_history_and_otherwise_once(history):
    table, load = TABLE.loc[["young"]].assign(load=1.0), stats.norm(1, 0.2)
    times = {"t": np.arange(21) if history else TIMES["t"]}
    found = uq.forecast(
        loaded(history), table, "depth", LIMIT, times, NOISE, conditions={"load": load}
    )
    mean, covariance = cases.posterior(READINGS["young"])
    for within in 5, 8:
        use = stats.norm(2 + within, 0.2 * (np.sqrt(within) if history else 2 + within))
        exact = use.expect(
            lambda u: stats.norm.sf(LIMIT, mean @ [1, u], np.sqrt([1, u] @ covariance @ [1, u]))
        )
        assert found.probability(within)["young"] == pytest.approx(exact, rel=0.1)


def test_a_posterior_passes_its_readings_on():
    posterior = PRIOR.infer({"depth": 1.1}, NOISE, conditions={"t": 1})
    found = uq.forecast(posterior, table_of({"a": [(2, 2.0)]}), "depth", LIMIT, TIMES, NOISE)
    assert found.probability(7)["a"] == pytest.approx(chance(READINGS["young"], 7), abs=0.01)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda f: f.inspect_by(0), "risk must lie between 0 and 1"),
        (lambda f: f.inspect_by(1.5), "risk must lie between 0 and 1"),
        (lambda f: f.probability(-1), "within must not be negative"),
        (lambda f: f.actions(1, inspection=1, replacement=-1, failure=9), "replacement must be"),
    ],
)
def test_a_senseless_question_is_refused_by_name(forecast, ask, words):
    with pytest.raises(uq.UqpopError, match=words):
        ask(forecast)


def test_a_horizon_beyond_the_times_is_refused_unless_the_part_is_sure_to_have_failed():
    short = uq.forecast(PRIOR, TABLE, "depth", LIMIT, {"t": np.linspace(0, 11, 50)}, NOISE)
    assert short.horizon == 6
    assert short.probability(6)["old"] == pytest.approx(1, abs=1e-3)
    with pytest.raises(uq.UqpopError, match=r"beyond the times.*middling.*Extend times to 13"):
        short.failures(8)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"output": "dept"}, 'Unknown output "dept". Did you mean "depth"'),
        ({"limit": "most"}, 'Unknown column "most"'),
        ({"limit": TABLE}, "at least 5 failed parts"),
        ({"times": {"hours": [0, 1]}}, 'Unknown condition "hours"'),
        ({"times": {"t": [0, 50]}}, "outside its range"),
        ({"times": {"t": [0, 1]}}, "past the last time"),
        ({"times": [0, 1]}, "times={condition: times}"),
        ({"table": TABLE.iloc[:0]}, "DataFrame with rows"),
        (
            {"prior": loaded(True), "table": TABLE.loc["young"].assign(load=[1, 2])},
            "future is not known",
        ),
    ],
)
def test_a_senseless_forecast_is_refused_by_name(change, words):
    arguments = {"prior": PRIOR, "table": TABLE, "output": "depth", "limit": LIMIT, "times": TIMES}
    with pytest.raises(uq.UqpopError, match=words):
        uq.forecast(**arguments | change, noise=NOISE)


def worn(a, b, t, load=1.0):
    return {"depth": a * load * t, "wall": 10 - b * load * t}


def test_a_life_ends_at_the_first_of_two_limits_and_both_count_in_the_tail():
    model = uq.Model(worn, {"a": stats.norm(1, 0.1), "b": stats.norm(1, 0.1)}, True, cases.AGES)
    prior, table = uq.standard_prior(model, samples=4096), pd.DataFrame({"t": [1.0, 2.0]})
    table["depth"], others = np.nan, {"wall": stats.norm(0, 0.2)}
    found = uq.forecast(prior, table, "depth", 10, TIMES, NOISE, other_limits=others)
    for age in 6.7, 7.3, 10:
        ways = stats.norm.sf(10, age, [0.1 * age, np.hypot(0.1 * age, 0.2)])
        assert found.probability(age - 1)[0] == pytest.approx(1 - np.prod(1 - ways), rel=0.1)
    assert 'or "wall" reaches' in repr(found)


def test_two_outputs_meet_the_same_random_use():
    conditions = cases.AGES | {"load": stats.uniform(0, 3)}
    model = uq.Model(worn, dict.fromkeys("ab", stats.norm(1, 1e-3)), True, conditions)
    table = pd.DataFrame({"t": [1.0], "load": 1.0, "depth": np.nan})
    found = uq.forecast(
        *(uq.standard_prior(model, samples=4096), table, "depth", 10, TIMES, NOISE),
        other_limits={"wall": 0},
        conditions={"load": stats.uniform(0.5, 1)},
    )
    assert found.probability(9)[0] == pytest.approx(0.5, abs=0.02)  # 0.75 if each had its own


def test_a_back_test_ends_each_life_at_the_first_limit_that_its_readings_cross():
    model = uq.Model(worn, dict.fromkeys("ab", stats.norm(1, 0.2)), True, cases.AGES)
    t, rates = np.arange(1.0, 15), {"A": (1.25, 0.8), "B": (0.8, 1.25), "C": (0.5, 1.0)}
    rows = {name: pd.DataFrame(worn(a, b, t) | {"t": t}) for name, (a, b) in rates.items()}
    table, noise = pd.concat(rows, names=["part"]).droplevel(1), {"depth": 0.2, "wall": 0.2}
    prior = uq.standard_prior(model, samples=4096)
    test = uq.backtest(prior, table, "depth", 10, TIMES, noise, other_limits={"wall": 0}, cuts=2)
    ends = (test.table["age"] + test.table["true"]).groupby(level=0).mean()
    assert ends.to_dict() == pytest.approx({"A": 8, "B": 8, "C": 10})
    assert test.coverage == 1


def test_a_curve_that_has_risen_past_its_limit_and_is_falling_back_ends_there():
    def dose(size, t):
        return {"y": size * t * np.exp(-t)}

    model = uq.Model(dose, {"size": stats.norm(20, 2)}, True, {"t": stats.uniform(0, 12)})
    table, times = pd.DataFrame({"t": [2.0], **dose(20, 2.0)}), {"t": np.linspace(0, 12, 121)}
    limit, prior = dose(20, 5.0)["y"], uq.standard_prior(model, samples=4096)
    lives = uq.forecast(prior, table, "y", limit, times, {"y": 0.01}).lives
    assert lives["median"].iloc[0] == pytest.approx(3, abs=0.02)


def forecast_of(function, initial, table, limit=1, **options):
    conditions = {name: stats.uniform(0, 120) for name in table if name in ("t", "load")}
    prior = uq.standard_prior(uq.Model(function, initial, True, conditions), samples=4096)
    times = {"t": np.linspace(0, 120, 481)}
    return uq.forecast(prior, table, "x", limit, times, {"x": 0.01}, **options)


@pytest.mark.parametrize("side", [1, -1])
def test_a_passing_hump_that_few_parts_have_is_not_stepped_over(side):
    def hump(size, t):
        return {"x": t / 200 + np.maximum(side * size, 0) * np.exp(-(((t - 40) / 2) ** 2))}

    table = pd.DataFrame({"t": [1.0, 8, 15], "x": [0.005, 0.04, 0.075]})
    found = forecast_of(hump, {"size": stats.norm(-4 * side, 3)}, table).probability(60)
    assert found.to_list() == pytest.approx([stats.norm(-4, 3).sf(0.8)] * 3, rel=0.1)


def test_rounding_that_differs_between_runs_is_not_taken_for_a_turn():
    def runs_with(rounding):
        counts, rng = [], np.random.default_rng(0)

        def line(rate, t):
            x = np.exp(rate) * t / 60
            counts.append(x.size)
            return {"x": x + rounding * rng.normal(size=x.shape)}

        table = pd.DataFrame({"t": [6.0, 15, 30], "x": [0.1, 0.25, 0.5]})
        forecast_of(line, {"rate": stats.norm(0, 0.3)}, table)
        return sum(counts)

    assert runs_with(1e-14) == pytest.approx(runs_with(0), rel=0.1)


def test_survival_counts_from_the_start_where_the_output_comes_back():
    def seasonal(rate, t):
        return {"x": rate * t + 0.3 * np.sin(np.pi * t / 6) + 2 * np.exp(-t)}  # and runs in

    law, t = stats.norm(0.025, 0.004), np.linspace(2, 41, 1561)
    table = pd.DataFrame({"t": [33.0, 33], "x": [np.nan, seasonal(0.031, 33)["x"]]})
    found = forecast_of(seasonal, {"rate": law}, table, direction="rising")
    fatal = (1 - seasonal(0, t)["x"]) / t
    past, ever = law.sf([fatal[t <= 33].min(), fatal.min()])
    assert found.lives.loc[0, "past"] == pytest.approx(past, abs=0.01)
    assert found.probability(8)[0] == pytest.approx((ever - past) / (1 - past), abs=0.01)
    assert found.lives.loc[1, "status"] == "past limit"


def test_each_limit_is_met_from_its_own_side():
    def drift(rate, t):
        return {"x": rate * t, "again": rate * t}

    law, table = stats.norm(0.01, 0.05), pd.DataFrame({"t": [3.0, 3], "x": np.nan, "own": [1, -1]})
    band = {"other_limits": {"again": -1}}
    found = forecast_of(drift, {"rate": law}, table, **band, direction={"again": "falling"})
    assert found.probability(7)[0] == pytest.approx(law.sf(0.1) + law.cdf(-0.1), rel=0.1)
    with pytest.raises(uq.UqpopError, match=r'write direction=\{"again": '):
        forecast_of(drift, {"rate": law}, table, **band)
    with pytest.raises(uq.UqpopError, match="different sides need a forecast each"):
        forecast_of(drift, {"rate": law}, table, "own")


def test_an_idle_spare_does_not_hide_the_trend():
    table, law = pd.DataFrame({"t": [1.0, 5], "load": [0, 1], "x": np.nan}), stats.norm(0.05, 0.01)
    found = forecast_of(lambda rate, t, load: {"x": rate * t * load}, {"rate": law}, table)
    assert found.probability(15).to_list() == pytest.approx([0, 0.5], abs=0.01)


def test_the_past_is_not_run_again_under_a_new_load():
    def seasonal(height, t, load):
        return {"x": load * height * (1 + np.sin(np.pi * t / 6))}

    table = pd.DataFrame(
        {"t": [3.0, 9], "load": [1, 2], "x": [0.6, 0]}, pd.Index([0, 0], name="id")
    )
    options = {"direction": "rising", "conditions": {"load": 1}}
    found = forecast_of(seasonal, {"height": stats.norm(0.3, 0.05)}, table, **options)
    assert found.lives["status"].item() == "ok"
    assert found.probability(12).item() < 1e-6
