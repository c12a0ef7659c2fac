import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.distributions import Initial
from uqpop.study import check
from uqpop.study.distributions import distribution, distributions


@pytest.mark.parametrize(
    ("terms", "mean", "sd"),
    [
        ({"low": 2, "high": 8}, 5, 3**0.5),
        ({"mean": 3, "sd": 0.5}, 3, 0.5),
        ({"mean": 0, "sd": 1, "low": 0}, (2 / np.pi) ** 0.5, (1 - 2 / np.pi) ** 0.5),
        ({"distribution": "Lognormal", "mean": 4, "sd": 3}, 4, 3),
        ({"distribution": "lognormal", "median": 1, "log_sd": 1}, 1.6487213, 2.1611974),
        ({"distribution": "integer", "low": 1, "high": 6}, 3.5, (35 / 12) ** 0.5),
        ({"distribution": "gamma", "a": 4, "scale": 2}, 8, 4),
    ],
)
def test_distributions_have_the_moments_that_their_terms_say(terms, mean, sd):
    law = distribution(terms)
    assert (law.mean(), law.std()) == pytest.approx((mean, sd))


@pytest.mark.parametrize(
    ("terms", "whole"),
    [
        ({"distribution": "lognormal", "median": 2, "log_sd": 1}, stats.lognorm(1, scale=2)),
        ({"distribution": "weibull_min", "c": 2, "loc": 0.5}, stats.weibull_min(2, loc=0.5)),
    ],
)
def test_low_and_high_truncate_any_continuous_law(terms, whole):
    initial = Initial(distributions({"x": terms | {"low": 1, "high": 3}}, "initial"))
    median = whole.ppf(whole.cdf([1, 3]).mean())
    assert initial.from_scores(np.zeros((1, 1)))[0, 0] == pytest.approx(median, rel=1e-5)
    assert (initial.low[0], initial.high[0]) == pytest.approx((1, 3))


def test_a_joint_normal_takes_any_units():
    terms = {"mean": [2e11, 0.3], "sd": [1e10, 0.01], "correlation": 0.5}
    initial = Initial(distributions({"E, nu": terms}, "initial"))
    assert initial.names == ("E", "nu")
    assert initial.from_scores(np.array([[1.0, 0.0]]))[0] == pytest.approx([2.1e11, 0.305])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[population]", "[populaton]", 'Unknown key "populaton". Did you mean "population"'),
        ("vectorized", "vectorised", 'model: Unknown key "vectorised". Did you mean "vectorized"'),
        ("mean = 0.4", "maen = 0.4", 'initial.a: Unknown key "maen". Did you mean "mean"'),
        ("mean = 0.1, sd = 0.5", "low = 2, high = 1", r"observed.p: low \(2\) must be below"),
        ("sd = 0.5", "sd = -1", "sd must be positive"),
        ("sd = 0.5", 'sd = "0.5"', "sd must be a finite number"),
        ("mean = 0.1, sd = 0.5", 'distribution = "lognormel"', 'Did you mean "lognormal"'),
        ("y = 0.3162", "y = -0.3162", "noise.y: It should be greater than 0"),
        ("y = 0.31622776601683794", 'y = { colum = "s" }', 'noise.y: .*Did you mean "column"'),
        ("y = 0.39", "y = nan", r"individual #1.data.y: It should be a finite number"),
        ("y = 0.39", "y = 0,39", r"not valid TOML.*line 16"),
        ("data = { y = 0.39 }", "", "individual #1.data: It is required"),
        ("[[individual]]", "[individual]", "double brackets"),
        ("cheap = true", 'command = "solve"', "exactly one of"),
        ("cheap = true", "resolution = 3", '"resolution" does not go with this "file"'),
        ("[model]", "format = 2\n[model]", "Upgrade uqpop"),
        ('"model.py"', '"modle.py"', "model: Cannot read .*modle.py"),
        ("cheap = true", 'function = "modle"', 'Did you mean "model"'),
        ("b = {", "c = {", 'Unknown argument "c"'),
        ("observed.p", "observed.q", 'population: Unknown output "q"'),
        ("data = { y", "data = { p", 'individual #1: There are data on "p" but no noise'),
        ("[noise]", '[units]\nc = "m"\n[noise]', 'units: Unknown name "c"'),
        ("[noise]", '[infer]\nmethod = "emce"\n[noise]', 'Did you mean "emcee"'),
        ("[noise]", '[infer]\ntable = "../a.csv"\n[noise]', "infer.table: It must be a file name"),
        ("cheap = true", '[train]\nmethod = "lasr"', 'train: Unknown method "lasr"'),
        ("cheap = true", "[train]\nruns = 1", "train: runs must be a whole number"),
        ("cheap = true", "[validate]\nruns = 1", "validate: runs must be a whole number"),
    ],
)
def test_check_names_the_file_the_key_and_the_mistake(folder, old, new, message):
    with pytest.raises(UqpopError, match=rf"study\.toml.*{message}"):
        check(folder.edit(old, new).study)
    assert not (folder.path / "results").exists()


def test_a_study_saved_on_windows_reads_the_same(folder):
    clean, file = folder.study.spec, folder.path / "study.toml"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert folder.study.spec == clean


def test_check_lists_every_sections_mistake_and_never_runs_an_expensive_model(folder):
    folder.write("model.py", "def model(a, b):\n    raise SystemError('ran')\n")
    folder.trained("runs = 40\n[validate]\nruns = 10")
    assert check(folder.study).summary["runs_ahead"] == 40 + 3 * 10
    with pytest.raises(UqpopError, match="ran"):
        check(folder.study, trial=True)
    folder.edit("vectorized = true", 'outputs = ["u", "v"]')
    with pytest.raises(UqpopError, match=r'population: Unknown output "p".*\n.*Unknown output "y"'):
        check(folder.study)
