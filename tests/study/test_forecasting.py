"""Forecasts from a study file, against the closed form for y = a × load × t with a normal a."""

import re
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.study.test_report import MARKUP, checks, inspected
from uqpop import UqpopError
from uqpop.study import check, run_stage, start

MODEL = "def model(a, t, load):\n    return {'y': a * load * t}\n"
STUDY = """
report = false
model = { file = "model.py", vectorized = true, cheap = true }
initial.a = { mean = 1, sd = 0.2 }
conditions = { t = { low = 0, high = 20 }, load = { low = 0, high = 3 } }
individuals = { table = "parts.csv", identifier = "id", conditions.load = 1 }
noise.y = 0.2
limits.y = 5
[forecast]
time = "t"
within = 4
"""
PARTS = "id,t,y,own,next\nslow,1,0.8,4,1.5\nfast,1,1.3,6,0.8\n"
# One reading at t = 1 weighs as much as the prior.
SLOPES = {"slow": stats.norm(0.9, 0.02**0.5), "fast": stats.norm(1.15, 0.02**0.5)}


@pytest.fixture
def fleet(folder):
    return folder.write("model.py", MODEL).write("study.toml", STUDY).write("parts.csv", PARTS)


def forecasts(folder):
    folder.made()
    return pd.read_csv(folder.path / "results/study/forecast.csv", index_col=0)


def is_drawn(folder):
    """Whether the report's picture of the parts has their forecasts."""
    page = (folder.path / "results/study/report.html").read_text("utf-8")
    return b">Forecast<" in b64decode(re.findall('base64,([^"]*)', page)[1])


def test_the_table_has_the_part_most_at_risk_first_and_the_counts_add_up(fleet):
    table = forecasts(fleet.write("parts.csv", PARTS + "typo,1,O.9,,\n"))
    assert table.index.tolist() == ["fast", "slow", "typo"]
    assert 'row 4, column "y"' in table.status["typo"]
    for name, slope in SLOPES.items():
        assert table.probability[name] == pytest.approx(slope.sf(1), abs=0.01)
        lives = table.loc[name, ["inspect_by", "low", "median", "high"]].tolist()
        assert lives == pytest.approx(5 / slope.isf([0.01, 0.05, 0.5, 0.95]) - 1, rel=0.02)
    outcome = run_stage(fleet.study, "forecast")
    for row in outcome.summary["failures"]:
        exact = sum(slope.sf(5 / (1 + row["within"])) for slope in SLOPES.values())
        assert row["mean"] == pytest.approx(exact, abs=0.02)
    assert "expect 1.1 of the 2 parts" in outcome.text
    assert "not counted: 1 more" in outcome.text


@pytest.mark.parametrize(
    ("old", "new", "exact"),
    [
        ("y = 5", 'y = { column = "own" }', SLOPES["slow"].sf(4 / 5)),
        ("y = 5", "y = { mean = 5, sd = 1 }", stats.norm(4.5 - 5, 1.5**0.5).sf(0)),
        ("within = 4", 'within = 4\nconditions.load.column = "next"', SLOPES["slow"].sf(1 / 1.5)),
    ],
)
def test_a_limit_and_the_future_may_be_a_parts_own_or_uncertain(fleet, old, new, exact):
    table = forecasts(fleet.edit(old, new).edit("report = false", ""))
    assert table.probability["slow"] == pytest.approx(exact, abs=0.015)
    assert checks(fleet.path / "results/study/report.html")["The back-test"][0] == "Not checked"
    assert is_drawn(fleet)


@pytest.mark.parametrize(
    ("future", "load"),
    [("", 1), ('conditions.duty = "hard"', 1.5), ('conditions.duty.column = "plan"', 1.5)],
)
def test_a_condition_may_be_a_category_in_every_table_and_in_the_future(fleet, future, load):
    fleet.write(
        "model.py", "def model(a, t, duty):\n    return {'y': a * t * (1 + (duty == 'hard') / 2)}"
    )
    fleet.edit("load = { low = 0, high = 3 }", 'duty.categories = ["easy", "hard"]')
    fleet.edit("conditions.load = 1", 'conditions.duty = "easy", repeats = true')
    fleet.edit("within = 4", f"within = 4\n{future}").edit("report = false", "")
    fleet.edit(
        "noise.y", 'predict = { outputs = "y", conditions = { t = 2, duty = "hard" } }\nnoise.y'
    )
    rows = "slow,1,0.8,,hard\nslow,0.5,,,\nfast,1,1.3,hard,easy\ntypo,1,1,esay,easy\n"
    fleet.write("parts.csv", "id,t,y,duty,plan\n" + rows)
    assert 'must be one of "easy", "hard"' in check(fleet.study).text
    table = forecasts(fleet)
    assert table.probability["slow"] == pytest.approx(SLOPES["slow"].sf(1 / load), abs=0.015)
    assert "must be one of" in table.status["typo"]
    assert fleet.results().y_mean["slow"] == pytest.approx(3 * 0.9, abs=0.01)
    assert is_drawn(fleet)


def test_a_population_and_a_written_individual_may_have_a_category_as_a_condition(folder):
    folder.write("model.py", "def model(a, b, metal):\n    return {'y': a + 5 * (metal == 'iron')}")
    folder.edit("[population]", '[conditions]\nmetal.categories = ["steel", "iron"]\n[population]')
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", 'table = "old.csv"')
    folder.edit("y = 0.39 }", 'y = 5.6 }\nconditions.metal = "iron"')
    a = stats.norm(0.2, 0.1**0.5).ppf((np.arange(60) + 0.5) / 60)
    old = pd.DataFrame({"metal": ["steel", "iron"] * 30, "y": a + [0, 5] * 30})
    folder.write("old.csv", old.to_csv(index=False))
    assert folder.results("individual").a_mean["007"] == pytest.approx(0.4, abs=0.03)
    folder.edit('"old.csv"', '"old.csv"\nconditions.metal = "iron"')
    with pytest.raises(UqpopError, match="a column of other values"):
        folder.made()
    folder.write("old.csv", old[1::2].y.to_csv(index=False))
    assert folder.results("individual").a_mean["007"] == pytest.approx(0.4, abs=0.03)


def test_a_part_fails_at_the_first_of_several_limits_and_each_is_drawn(fleet):
    fleet.edit("a * load * t}", "a * load * t, 'gap': 10 - 2 * a * t}", "model.py")
    fleet.edit("y = 5", 'y = 5\nlimits.gap.column = "own"').edit("report = false", "")
    fleet.write("parts.csv", "id,t,y,own\nslow,1,0.8,2\nfast,1,1.3,-9\n")
    exact = {"slow": SLOPES["slow"].sf(4 / 5), "fast": SLOPES["fast"].sf(1)}
    assert forecasts(fleet).probability.to_dict() == pytest.approx(exact, abs=0.01)
    page = (fleet.path / "results/study/report.html").read_text("utf-8")
    assert "when the true y rises to 5, or when the true gap falls to its limit." in page
    assert page.count("any of its limits.</figcaption>") == 2


def test_workers_give_the_same_forecast_and_make_nothing_out_of_date(fleet):
    fleet.edit("noise.y", "infer.workers = 2\nnoise.y")
    assert forecasts(fleet).probability["slow"] == pytest.approx(SLOPES["slow"].sf(1), abs=0.01)
    assert fleet.edit("workers = 2", "workers = 1").made() == []


def test_parts_that_are_past_the_limit_or_were_never_read_are_forecast_and_drawn(fleet):
    fleet.write("parts.csv", "id,t,y\nunread,1,\ngone,5,6.5\n").edit("report = false", "")
    table = forecasts(fleet)
    assert table.probability.to_dict() == pytest.approx({"gone": 1, "unread": 0.5}, abs=0.01)
    page = (fleet.path / "results/study/report.html").read_text("utf-8")
    assert "That includes 1 already past it." in page
    assert is_drawn(fleet)


def test_a_curve_takes_its_times_from_the_long_table(fleet):
    fleet.write("model.py", "def model(a):\n    return {'y': a[:, None] * range(1, 9)}\n")
    fleet.edit("conditions = { t", "# { t").edit('time = "t"', "").edit("report = false", "")
    fleet.edit("conditions.load = 1", 'position = "t", at.y = [1, 2, 3, 4, 5, 6, 7, 8]')
    assert forecasts(fleet).probability["slow"] == pytest.approx(SLOPES["slow"].sf(1), abs=0.01)
    assert is_drawn(fleet)


def test_a_history_meets_its_planned_load_at_every_step(fleet):
    fleet.edit("a * load * t", "a * load.cumsum()", "model.py").edit("report = false", "")
    fleet.edit("cheap = true", "cheap = true, history = true")
    table = forecasts(fleet.edit("within = 4", "within = 2\nstep = 1\nconditions.load = 2"))
    assert table.probability["slow"] == pytest.approx(SLOPES["slow"].sf(1), abs=0.01)
    assert is_drawn(fleet)


def with_finished(fleet, limit, scatter=0.0):
    """40 parts, each read until it fails at a normal limit, with a noise of 0.05."""
    scores, rng = stats.norm.ppf((np.arange(40) + 0.5) / 40), np.random.default_rng(0)
    parts = zip(1 + 0.15 * scores, limit + scatter * rng.permutation(scores), strict=True)
    rows = [
        f"F{i},{y / a},{rng.normal(y, 0.05)}\n"
        for i, (a, end) in enumerate(parts)
        for y in np.linspace(0.1, 1, 7) * end
    ]
    section = 'table = "done.csv", identifier = "id", repeats = true, conditions.load = 1'
    fleet.write("done.csv", "id,t,y\n" + "".join(rows))
    return fleet.edit("noise.y", f"population = {{ {section}, samples = 4096 }}\nnoise.y")


def test_a_limit_is_learned_and_the_back_test_is_redone_only_when_it_must_be(fleet):
    with_finished(fleet, 5, 0.15).edit("y = 5", 'y = "learned"').edit("y = 0.2", "y = 0.3").made()
    ends = re.findall(r"\d\.\d+", run_stage(fleet.study, "forecast").summary["limit"])
    assert list(map(float, ends)) == pytest.approx(stats.norm(5, 0.15).interval(0.9), abs=0.04)
    found = run_stage(fleet.study, "backtest").summary
    assert found["parts"] == 40
    assert 0.78 <= found["coverage"] <= 1  # 2.5 standard errors of 40 parts
    assert fleet.edit("within = 4", "within = 3").made() == ["forecast"]
    assert fleet.edit("0.8,4", "0.7,4", "parts.csv").made() == ["infer", "forecast"]


def test_the_report_says_when_parts_failed_sooner_than_forecast_or_it_cannot_tell(fleet):
    with_finished(fleet, 3.3).edit("report = false", "").made()
    state, text = checks(page := fleet.path / "results/study/report.html")["The back-test"]
    assert state == "Not checked"
    assert 'set forecast.ends = "last"' in text
    fleet.edit("within = 4", 'within = 4\nends = "last"').made()
    state, text = checks(page)["The back-test"]
    assert state == "Needs a look"
    assert "in 100% the part failed sooner" in text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("limits.y", "limits.z", 'limits.z: Unknown output "z"'),
        ("y = 5", 'y = "5"', "limits.y: It must be a number"),
        ("y = 5", 'y = "learned"', "learned from failed parts"),
        ("y = 5", 'y = { column = "allowed" }', 'parts.csv.*"allowed"'),
        ("y = 5", 'y = 5\nlimits.z = "learned"', "the one way to fail"),
        ("limits.y = 5", "", "go together"),
        ("within = 4", "within = 4\nrisk = 5", "forecast.risk: It should be less than 1"),
        ("within = 4", "within = 4\nuntil = 30", 'forecast: The condition "t" is 30, outside'),
        ("within = 4", "within = 4\nconditions.lod = 1", 'Did you mean "load"'),
        ('time = "t"', "", "Name the condition that is the time"),
    ],
)
def test_a_mistaken_forecast_is_refused_before_any_work(fleet, old, new, cause):
    with pytest.raises(UqpopError, match=cause):
        check(fleet.edit(old, new).study)


def test_a_period_beyond_the_times_is_refused_with_the_remedy(fleet):
    with pytest.raises(UqpopError, match=r"within is 4, but the times end at 4.* to 5\."):
        fleet.edit("within = 4", "within = 4\nuntil = 4").made()


def test_the_starters_report_opens_with_the_decision_in_a_browser(folder, tmp_path_factory):
    folder.path = start(folder.path / "seals", forecast=True)[0].parent
    folder.edit("# costs", "costs").edit("S-214", MARKUP, "in-service.csv")
    table, page = forecasts(folder), folder.path / "results/study/report.html"
    seen = inspected(page, tmp_path_factory.mktemp("profile"))
    assert seen["sections"][:2] == ["decision", "trust"]
    assert [row[0] for row in seen["parts"]] == table.index.tolist()
    # It was last read at 0.78 of a limit of 0.8, and wears 0.3 in the period.
    assert seen["parts"][0][:2] == [MARKUP, "over 99%"]
    assert seen["parts"][0][4] == "replace\n3,000"
    assert all(seen["drawn"])
    assert (seen["fetched"], seen["overflow"]) == (0, 0)
    assert {state for state, _ in checks(page).values()} == {"Passed"}


@pytest.mark.parametrize("units", ['units.y = "mm"\n', ""])
def test_a_column_of_limits_must_have_its_outputs_unit(fleet, units):
    fleet.edit("limits.y = 5", units + 'limits.y.column = "own"')
    fleet.write("parts.csv", PARTS.replace("y,own", "y (mm),own (um)"))
    with pytest.raises(UqpopError, match=r'"own".* um|"um"'):
        fleet.made()
    table = forecasts(fleet.write("parts.csv", PARTS.replace("y,own", "y (mm),own (mm)")))
    assert table.probability["slow"] == pytest.approx(SLOPES["slow"].sf(4 / 5), abs=0.015)


def test_an_inspection_has_its_own_noise_where_the_readings_have_many(fleet):
    costs = "costs = { inspection = 1, replacement = 30, failure = 60, noise = 1e-4 }"
    fleet.edit("noise.y = 0.2", 'noise.y.column = "next"').edit("within", costs + "\nwithin")
    table = forecasts(fleet)  # an exact inspection replaces just those that would fail
    assert table.cost.tolist() == pytest.approx((1 + 30 * table.probability).tolist(), rel=0.02)
