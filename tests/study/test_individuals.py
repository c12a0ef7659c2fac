import numpy as np
import pytest

from uqpop import UqpopError
from uqpop import linear_gaussian as lg
from uqpop.study import check, online, run_stage
from uqpop.study.outputs import Vocabulary

PRIOR = lg.updated(lg.Gaussian([0.4, 0], 0.1), [1, 3], lg.Gaussian(0.1, 0.25))
NOISE = "y = 0.31622776601683794"


def require_closed_form(row, model, data, variance):
    truth = lg.posterior(PRIOR, model, data, noise_covariance=variance)
    assert np.abs(([row.a_mean, row.b_mean] - truth.mean) / truth.sd).max() < 0.03
    assert [row.a_sd, row.b_sd] == pytest.approx(truth.sd, rel=0.03)
    return truth


def test_a_bad_individual_gets_its_reason_and_stops_nothing(folder):
    rows = "007;0,39;\n=A1;0,5;0,1\nempty;;1\ntypo;O,4;1\nnegative;0,4;-1\nendless;inf;1\n"
    folder.with_table("ID;Y;Sigma\n" + rows).edit(NOISE, 'y = { column = "sigma", default = 0.5 }')
    table = folder.results()
    require_closed_form(table.loc["007"], [2, -1], 0.39, 0.25)
    require_closed_form(table.loc["=A1"], [2, -1], 0.5, 0.01)
    causes = ["ok", "ok", "Nothing was measured", 'row 5, column "y"', "positive", "finite"]
    assert all(cause in status for cause, status in zip(causes, table.status, strict=True))
    assert table.a_mean.notna().tolist() == [True, True, False, False, False, False]


CURVE = """
import numpy as np
def model(a, b):
    return {"p": a + 3 * b, "u": a[:, None] + b[:, None] * np.array([1.0, 2.0, 4.0])}
"""


def test_a_long_table_under_its_own_names_gives_a_prediction_of_the_curve(folder):
    rows = "id,cycles,Crack,sd\nA,20,0.5,0.2\nA,10,0.3,0.1\nA,40,9,1\n"
    options = """position = "cycles"
columns = { u = "crack" }
at = { u = [10, 20, 40], sd = [10, 20, 40] }
outputs = ["u[0]", "u[1]"]
[predict]
outputs = ["u[2]"]
noise = { u = [1, 1, 0.3] }"""
    folder.write("model.py", CURVE).with_table(rows, options).edit(NOISE, 'u = { column = "sd" }')
    row = folder.results().loc["A"]
    truth = require_closed_form(row, [[1, 1], [1, 2]], [0.3, 0.5], [0.01, 0.04])
    late = lg.predicted(truth, [1, 4])
    assert row["u[2]_mean"] == pytest.approx(late.mean[0], abs=0.01)
    assert row["u[2]_high"] == pytest.approx(
        late.mean[0] + 1.645 * np.hypot(late.sd[0], 0.3), abs=0.02
    )


def test_written_out_lists_are_a_curve_or_repeats(folder):
    folder.write("model.py", CURVE).edit(NOISE, "u = [0.2, 0.3, 0.4]\np = 0.5")
    folder.edit("y = 0.39", "u = [0.3, 0.2, 0.1], p = [0.1, 0.4]")
    model, data = [[1, 1], [1, 2], [1, 4], [1, 3], [1, 3]], [0.3, 0.2, 0.1, 0.1, 0.4]
    variances = [0.04, 0.09, 0.16, 0.25, 0.25]
    require_closed_form(folder.results("individual").loc["007"], model, data, variances)


def test_each_reading_may_have_its_own_conditions(folder):
    folder.edit("a, b)", "a, b, t)", "model.py").edit("2 * a", "t * a", "model.py")
    folder.edit("[population]", "[conditions]\nt = { low = 0, high = 5 }\n[population]")
    folder.edit("observed.p", "conditions = { t = 1 }\nobserved.p")
    options = 'repeats = true\n[predict]\noutputs = "y"\nconditions = { t = 5 }'
    table = folder.with_table("id,t,y\nA,1,0.3\nB,,0.2\nA,3,0.9\n", options).results()
    truth = require_closed_form(table.loc["A"], [[1, -1], [3, -1]], [0.3, 0.9], 0.1)
    assert table.y_mean["A"] == pytest.approx(truth.mean @ [5, -1], abs=0.01)
    assert '"t" is empty' in table.status["B"]


@pytest.mark.parametrize(("later", "status"), [(1, "ok"), (3, '"t" is empty')])
def test_an_empty_condition_is_filled_in_only_if_it_is_steady_for_everyone(folder, later, status):
    folder.edit("a, b)", "a, b, t)", "model.py").edit("2 * a", "t * a", "model.py")
    folder.edit("[population]", "[conditions]\nt = { low = 0, high = 5 }\n[population]")
    folder.edit("observed.p", "conditions = { t = 1 }\nobserved.p")
    rows = f"id,t,y\nA,1,0.3\nA,{later},0.9\nB,2,0.2\nB,,0.4\n"
    assert status in folder.with_table(rows, "repeats = true").results().status["B"]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("id,y (mm)\nA,1\n", '[units]\ny = "m"', '"y" is in mm, but m is expected'),
        ("id,y,p\nA,1,2\n", "", 'data on "p" but no noise'),
        ("id,z\nA,1\n", "", 'no value of any output .*columns = { "y" = '),
        ("id,y\n", "", "no rows"),
        ("id,z\nA,1\n", 'columns = { yy = "z" }', 'Did you mean "y"'),
    ],
)
def test_a_table_that_does_not_fit_the_study_is_refused(folder, text, options, cause):
    with pytest.raises(UqpopError, match=cause):
        check(folder.with_table(text, options).study)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            'position = "x"\nat = { u = [2, 4], sd = [1, 2, 4] }',
            "at.u lists 2 positions.* 3 points",
        ),
        ('position = "x"\nat = { u = [1, 2, 4], sd = [2, 4] }', "at.sd lists 2 positions"),
        ("", '"u" is a curve of 3 points, but parts.csv has one column'),
    ],
)
def test_readings_whose_place_on_a_curve_is_not_certain_are_refused(folder, options, cause):
    folder.write("model.py", CURVE).edit(NOISE, 'u = { column = "sd" }')
    with pytest.raises(UqpopError, match=cause):
        check(folder.with_table("id,x,u,sd\nA,2,0.5,0.1\n", options).study)


def test_the_results_say_which_readings_were_used_and_how_many_were_not(folder):
    folder.write("model.py", CURVE).edit(NOISE, "u = 0.1")
    folder.with_table("id,x,u\nA,2,0.5\nA,4.1,0.6\nA,5,\n", 'position = "x"\nat.u = [1, 2, 4]')
    first = run_stage(folder.study, "infer").text.splitlines()[0]
    assert first.startswith('Individuals: 1, with "u[1]". Values left out')
    assert first.endswith(": 1.")


def with_population(folder, text, options=""):
    section = f'table = "others.csv"\nidentifier = "id"\n{options}'
    return folder.write("others.csv", text).edit("observed.p = { mean = 0.1, sd = 0.5 }", section)


def with_condition(folder):
    folder.edit("a, b)", "a, b, t)", "model.py")
    return folder.edit("[population]", "[conditions]\nt = { low = 0, high = 5 }\n[population]")


def test_uneven_repeats_give_the_spread_between_individuals_without_their_noise(folder):
    rng = np.random.default_rng(0)
    truths, who = rng.normal(0.1, 0.3, 400), np.arange(400).repeat(rng.integers(1, 5, 400))
    rows = "".join(f"{i},{rng.normal(truths[i], 0.3)}\n" for i in who)
    with_population(folder, f"id,p\n{rows}", "repeats = true").made()
    prior = online.saved_prior(folder.study)
    spread = prior.predict().sd["p"]
    assert prior.noise["p"] == pytest.approx(0.3, rel=0.1)
    assert spread == pytest.approx(truths.std(), rel=0.1)  # single readings spread 41% more


def test_a_table_is_not_blamed_for_outputs_that_only_a_run_can_name(folder):
    rows = "".join(f"{i},{i / 20}\n" for i in range(12))
    with_population(folder, f"id,Pull\n{rows}").trained()
    assert "Population: 12." in check(folder.study).text
    with pytest.raises(UqpopError, match="no value of any output"):
        check(folder.study, trial=True)
    assert 'with "p"' in check(folder.edit("[noise]", 'columns.p = "pull"\n[noise]').study).text


def test_an_output_whose_noise_is_stated_must_be_in_the_populations_table(folder):
    with_population(folder, "id,p,Yield\nA,1,2\n", "noise = { p = 0.1, y = 0.1 }")
    with pytest.raises(UqpopError, match=r'Unknown column "y".*columns = { "y" = '):
        check(folder.study)


def test_conditions_out_of_range_show_before_any_run(folder):
    with_condition(with_population(folder, "id,t,p\nA,1,0\nB,4,1\n")).trained()
    folder.with_table("id,t,y\nin,5,0\nout,7,0\n")
    assert 'answer: 1.\n  out: The condition "t" is outside 0 to 5' in check(folder.study).text
    folder.edit("[noise]", '[predict]\noutputs = "y"\nconditions.t = 6\n[noise]')
    with pytest.raises(UqpopError, match='predict: The condition "t" is 6, outside'):
        check(folder.study)
    with pytest.raises(UqpopError, match='population: The condition "t" is 9, outside'):
        check(folder.edit("B,4", "B,9", "others.csv").study)


def test_results_too_large_for_memory_are_refused_before_any_is_computed(folder):
    folder.write("model.py", CURVE.replace("np.array([1.0, 2.0, 4.0])", "np.arange(7000)"))
    rows = "".join(f"{i},0\n" for i in range(10_000))
    folder.with_table(f"id,p\n{rows}", '[predict]\noutputs = "u"').edit(NOISE, "p = 1")
    with pytest.raises(UqpopError, match=r"10,000 individuals.* takes 8,926"):
        check(folder.study)


def test_a_curve_is_read_from_columns_headed_by_times_before_and_after_any_run(folder):
    options = 'columns = { "u[0]" = "1", "u[2]" = "4" }\nnoise.u = 0.1'
    with_population(folder.write("model.py", CURVE), "id,4,1\nA,0.5,0.25\n", options)
    for outputs in (None, ["p", "u"]):
        table, _ = online.population(folder.study, Vocabulary((), {}, outputs))
        assert table.loc["A"].to_dict() == {"u[0]": 0.25, "u[2]": 0.5}


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("tip (in)", 'columns = { p = "tip (in)" }'),
        ("6 h (in)", 'columns = { "u[1]" = "6 h" }'),
    ],
)
def test_a_renamed_column_is_held_to_its_unit(folder, header, options):
    folder.write("model.py", CURVE).with_table(f"id,{header}\nA,0.5\n", options)
    folder.edit(NOISE, 'p = 1\nu = 1\n[units]\np = "mm"\nu = "mm"')
    with pytest.raises(UqpopError, match="is in in, but mm"):
        check(folder.study)


def test_a_time_in_brackets_is_no_unit(folder):
    options = 'columns = { "u[0]" = "u (1 h)", "u[2]" = "u (4 h)" }'
    folder.write("model.py", CURVE).with_table("id,u (1 h),u (4 h),age\nA,0.5,1,7\n", options)
    notes = check(folder.edit(NOISE, 'u = 1\n[units]\nu = "mm"').study).summary["notes"]
    assert notes == ['Individuals: 1, with "u[0]", "u[2]". Columns not used: "age".']


def test_two_tables_must_agree_on_a_unit_that_the_study_leaves_open(folder):
    rows = "".join(f"{i},{y}\n" for i, y in enumerate(np.linspace(0.2, 1.2, 20)))
    with_population(folder, "id,y (mm)\n" + rows).with_table("id,y (in)\nA,0.39\n")
    for command in check, lambda study: run_stage(study, "infer"):
        with pytest.raises(UqpopError, match="is in in, but mm"):
            command(folder.study)


def test_a_shared_condition_cannot_overrule_the_populations_own_column(folder):
    with_condition(with_population(folder, "id,t,p\nA,1,0\nB,4,1\n", "conditions.t = 1"))
    folder.with_table("id,t,y\nC,1,0\n")
    with pytest.raises(UqpopError, match='gives everyone "t" = 1'):
        check(folder.study)
    assert 'Population: 2, with "p".' in check(folder.edit("B,4", "B,1", "others.csv").study).text
