import numpy as np
import pytest

from uqpop import UqpopError
from uqpop import linear_gaussian as lg
from uqpop.study import check, online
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


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("id,y (mm)\nA,1\n", '[units]\ny = "m"', '"y" is in mm, but m is expected'),
        ("id,y,p\nA,1,2\n", "", 'data on "p" but no noise'),
        ("id,z\nA,1\n", "", "no value of any output"),
        ("id,y\n", "", "no rows"),
        ("id,z\nA,1\n", 'columns = { yy = "z" }', 'Did you mean "y"'),
    ],
)
def test_a_table_that_does_not_fit_the_study_is_refused(folder, text, options, cause):
    with pytest.raises(UqpopError, match=cause):
        check(folder.with_table(text, options).study)


def test_a_populations_repeats_are_averaged_and_give_their_noise(folder):
    section = 'table = "others.csv"\nidentifier = "id"\nrepeats = true'
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", section)
    folder.write("others.csv", "id,p\nA,1\nB,5\nA,3\nB,7\n")
    table, noise = online.population(folder.study, Vocabulary((), {}, ["p", "y"]))
    assert table.p.tolist() == [2, 6]
    assert noise == pytest.approx({"p": 1.0})
