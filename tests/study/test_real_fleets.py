"""Covariates, shared parameters, learned noise, ranges and histories, from a study file."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.study import check, online, run_stage

LINE = "def model(a, b, t):\n    return {'y': a + b * t}\n"
STUDY = """
model = { file = "model.py", vectorized = true, cheap = true }
initial = { a = { mean = 0, sd = 3 }, b = { mean = 0, sd = 3 } }
conditions.t = { low = 0, high = 10 }
infer.quantiles = [0.25]
predict = { outputs = "y", conditions.t = 10, with_noise = true }
[individuals]
table = "parts.csv"
identifier = "id"
repeats = true
columns.lot = "Batch"
[population]
table = "others.csv"
identifier = "id"
repeats = true
covariates = "lot"
categories = "lot"
shared = "b"
samples = 4096
"""
PARTS = "id,Batch,t,y\none,1,0,1\ntwo,2,0,1\nbound,2,0,>2\n"


def lines():
    """Lot 1 has a about 0 and lot 2 about 2, with an sd of 0.2; b is 0.5 and the noise 0.2."""
    rng, who = np.random.default_rng(0), np.arange(80).repeat(6)
    starts = 2 * (np.arange(80) % 2) + 0.2 * stats.norm.ppf((np.arange(80) // 2 + 0.5) / 40)
    t = rng.uniform(0, 10, len(who))
    y = rng.normal(starts[who] + 0.5 * t, 0.2)
    return pd.DataFrame({"id": [f"s{i}" for i in who], "lot": 1 + who % 2, "t": t, "y": y})


def with_lines(folder, table, parts=PARTS):
    folder.write("model.py", LINE).write("study.toml", STUDY).write("parts.csv", parts)
    return folder.write("others.csv", table.to_csv(index=False))


def test_lots_a_shared_slope_the_noise_and_a_slip_are_found_and_reported(folder):
    table = lines()
    table.loc[100, "y"] += 30
    found = with_lines(
        folder, table, "id,Batch,t,y\none,1,0,0.4\ntwo,2,0,1.6\nbound,2,0,>2\n"
    ).results()
    # The prior and the reading weigh the same; and E[a | a + noise > 2] = 2 + 0.2 / √π.
    assert found.a_mean.tolist() == pytest.approx([0.2, 1.8, 2.113], abs=0.05)
    quartile = found.a_mean - 0.6745 * found.a_sd
    assert found["a_q0.25"].tolist() == pytest.approx(quartile.tolist(), abs=0.015)
    assert found.y_sd["one"] == pytest.approx(np.sqrt(0.02 + 0.04), rel=0.12)
    summary = run_stage(folder.study, "prior").summary
    assert [row["effect"] for row in summary["effects"]] == pytest.approx([-1, 1], abs=0.08)
    assert [(row["individual"], row["row"]) for row in summary["outliers"]["rows"]] == [
        ("s16", 102)
    ]
    page = (folder.path / "results/study/report.html").read_text("utf-8")
    assert "<td>Learned from the table</td><td>0.2" in page.replace("0.19", "0.2")
    assert "<td>lot = 2</td>" in page
    assert "b<small>shared</small>" in page
    assert '<th scope="row">s16</th><td>102</td>' in page
    assert f"“{summary['check']['estimator']}” estimator" in page


@pytest.mark.parametrize(
    ("rows", "column", "cell", "message"),
    [
        ([9], "lot", "north", 'others.csv, row 11, id "s1": The covariate "lot" changes'),
        (range(12, 18), "lot", "North", 'others.csv, row 14, id "s2".*"lot" is "North"'),
        ([9], "y", "5 to 3", 'others.csv, row 11, column "y".*swapped.*id "s1"'),
        ([9], "t", "11", 'others.csv, row 11, id "s1": The condition "t" is outside'),
    ],
)
def test_a_bad_cell_of_the_population_is_placed(folder, rows, column, cell, message):
    table = lines().astype(object)
    table["lot"] = table["lot"].map({1: "north", 2: "south"})
    table.loc[list(rows), column] = cell
    for command in check, lambda study: run_stage(study, "prior"):
        with pytest.raises(UqpopError, match=message):
            command(with_lines(folder, table).study)


def test_an_individual_whose_covariate_changes_is_placed_before_any_work(folder):
    with_lines(folder, lines(), "id,Batch,t,y\nA,1,0,1\nB,1,0,1\n\nA,2,1,1\nA,1,2,1\n")
    assert 'parts.csv, row 5, id "A": The covariate "lot" changes' in check(folder.study).text


def test_a_covariate_that_the_individuals_lack_is_not_passed_over(folder):
    with_lines(folder, lines(), "id,t,y\nA,0,1\n").edit('columns.lot = "Batch"', "")
    with pytest.raises(UqpopError, match=r'parts.csv.*"lot".*leave it empty'):
        check(folder.study)


def test_noise_that_the_population_cannot_show_is_asked_for(folder):
    rows = "".join(f"{i},{y}\n" for i, y in enumerate(np.linspace(0.2, 1.2, 20)))
    folder.write("others.csv", f"id,y\n{rows}").edit("[noise]\ny = 0.31622776601683794", "")
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", 'table = "others.csv"\nsamples = 4096')
    with pytest.raises(UqpopError, match=r'data on "y" but no noise.*\[noise\]'):
        folder.made()


def test_flagged_survivors_count_as_lower_bounds(folder):
    lives = stats.norm(0.5, 0.4).ppf((np.arange(150) + 0.5) / 150)
    rows = "".join(f"{min(life, 0.6)},{'yes' if life > 0.6 else 'no'}\n" for life in lives)
    section = 'table = "others.csv"\ncensored.p = "running"\nnoise.p = 0.01'
    folder.write("others.csv", f"p,running\n{rows}")
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", section).edit("report = false", "").made()
    found = online.saved_prior(folder.study).predict()
    assert [found.mean["p"], found.sd["p"]] == pytest.approx([0.5, 0.4], abs=0.04)


DOSES = """
import numpy as np
def model(a, t, dose):
    return {"y": a * np.cumsum(dose)}
"""
HISTORY = """
model = { file = "model.py", vectorized = true, cheap = true, history = true }
initial.a = { mean = 1, sd = 1 }
conditions = { t = { low = 0, high = 10 }, dose = { low = 0, high = 5 } }
individuals = { table = "parts.csv", identifier = "id", conditions.dose = 0 }
noise.y = 1
predict = { outputs = "y", conditions = { t = 9, dose = 2 } }
"""


def test_a_history_adds_up_its_doses_and_is_continued(folder):
    folder.write("model.py", DOSES).write("study.toml", HISTORY)
    row = (
        folder.write("parts.csv", "id,t,dose,y\nA,0,1,\nA,1,,3\nA,2,2,\nA,3,,5\n")
        .results()
        .loc["A"]
    )
    # Readings of a and of 3a: the precision is 1 + 1 + 9, and the mean (1 + 3 + 15) / 11.
    assert [row.a_mean, row.a_sd] == pytest.approx([19 / 11, 11**-0.5], abs=0.01)
    assert row.y_mean == pytest.approx(5 * 19 / 11, abs=0.05)


def test_a_history_out_of_order_is_placed(folder):
    times = np.tile(np.arange(6), 8)
    times[[14, 15]] = times[[15, 14]]
    rows = "".join(f"s{i // 6},{t},1,2\n" for i, t in enumerate(times))
    folder.write("model.py", DOSES).write("study.toml", HISTORY)
    text = check(folder.write("parts.csv", f"id,t,dose,y\n{rows}").study).text
    assert 'parts.csv, row 17, id "s2": Its history is out of order: "t"' in text
