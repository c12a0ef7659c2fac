"""Leaving individuals out, and the scores that judge the predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import uqpop as uq
from tests.population.curve_cases import LAWS, decay, sampled_decay, simulate
from uqpop.analysis.scoring import regression, scores

NOISE = {"u": 0.1}
QUICK = {"priors": {"curves": {}}, "samples": 2**15}
QUESTION = {"given": ["u[0]", "u[1]"], "target": "u[5]"}


def test_the_crps_of_a_normal_has_its_closed_form():
    values, z = stats.norm(1, 2).ppf((np.arange(4000) + 0.5) / 4000), 0.75
    exact = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert scores(values, (2.5, 2.5), 0.9)["crps"] == pytest.approx(exact, rel=1e-3)


def test_a_range_is_charged_only_for_the_probability_outside_it():
    law = stats.norm(1, 2)
    values = law.ppf((np.arange(4000) + 0.5) / 4000)
    below = integrate.quad(lambda x: law.cdf(x) ** 2, -np.inf, 2)[0]
    above = integrate.quad(lambda x: law.sf(x) ** 2, 3, np.inf)[0]
    assert scores(values, (2, 3), 0.9)["crps"] == pytest.approx(below + above, rel=1e-3)
    assert scores(values, (2, np.inf), 0.9)["crps"] == pytest.approx(below, rel=1e-3)
    assert [scores(values, (end, np.inf), 0.9)["held"] for end in (4.2, 4.4)] == [True, False]


def dosed():
    """120 histories of a × the doses so far + 0.5, where a is 1 or 2 by lot, give or take 0.1."""
    model = uq.Model(
        lambda a, b, dose: {"y": a * np.cumsum(dose) + b},
        {"a": stats.norm(1, 2), "b": stats.norm(0, 2)},
        True,
        {"dose": stats.uniform(0, 2)},
        history=True,
    )
    rng, doses = np.random.default_rng(0), np.array([0.1, 0.9, 1, 1, 1])
    slopes = rng.normal(1 + np.arange(120) % 2, 0.1)
    readings = rng.normal(np.outer(slopes, doses.cumsum()) + 0.5, 0.2)
    readings[:, 2] = np.nan  # a dose alone
    who = pd.Index(np.arange(120).repeat(5), name="part")
    columns = {
        "dose": np.tile(doses, 120),
        "y": readings.ravel(),
        "lot": np.where(who % 2, "B", "A"),
    }
    return model, pd.DataFrame(columns, who), np.tile(np.arange(5), 120)


def test_histories_with_covariates_and_learned_noise_reach_the_best_possible_interval():
    model, table, turn = dosed()
    result = uq.cross_validate(
        *(model, table),
        **{"given": "y", "target": "y", "given_rows": turn == 0, "target_rows": turn == 4},
        **{"covariates": "lot", "shared": "b", "population_size": 60, "draws": 1, "samples": 4096},
        priors={"lots": {}, "no lots": {"covariates": ()}},
    ).scores
    best = np.hypot(4 * 0.1, 0.2)  # the first reading says next to nothing of a
    for method in "lots", "population alone", "regression":
        assert result.loc[method, "width"] == pytest.approx(2 * 1.645 * best, rel=0.2)
        assert result.loc[method, "rmse"] == pytest.approx(best, rel=0.25)
    assert result.loc["no lots", "rmse"] > 3 * best
    assert result["answered"].tolist() == [60] * 5


def test_targets_that_are_ranges_are_scored_but_left_out_of_the_rmse():
    model, table, turn = dosed()
    beyond = table["y"] > 8.5
    table["y"] = table["y"].astype(object).mask(beyond, pd.Interval(8.5, np.inf))
    result = uq.cross_validate(
        *(model, table),
        **{"given": "y", "target": "y", "given_rows": turn < 2, "target_rows": turn == 4},
        **{"covariates": "lot", "shared": "b", "population_size": 60, "draws": 1, "samples": 4096},
        priors={"lots": {}},
    )
    own = result.predictions.query("method == 'lots'")
    assert own["truth"].isna().tolist() == beyond.iloc[own["row"]].tolist()
    assert result.scores.loc["lots", "held"] >= 47  # three standard errors below 90% of 60
    assert result.scores.loc["lots", "rmse"] < 0.55
    assert f"{own['truth'].isna().sum()} of the targets are ranges" in repr(result)


def test_regression_gives_the_textbook_prediction_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=9)
    y = 2 * x + rng.normal(size=9)
    line = stats.linregress(x, y)
    error = line.stderr * np.sqrt(9 * x.var() * (1 + 1 / 9) + (1.5 - x.mean()) ** 2)
    exact = stats.t(7, line.intercept + 1.5 * line.slope, error).interval(0.9)
    found = np.quantile(regression(x[:, None], y, np.array([1.5])), [0.05, 0.95])
    assert found == pytest.approx(exact, abs=0.01)


def test_under_a_right_model_the_prior_beats_its_parts_and_its_intervals_hold():
    table, _ = simulate(decay(), 110, 0.1, LAWS | {"a": stats.norm(1.5, 0.25)})
    options = QUESTION | QUICK | {"target": "u[2]", "population_size": 30, "draws": 1}
    result = uq.cross_validate(decay(), table, NOISE, **options).scores
    assert (
        result.loc["curves", "crps"]
        < result.loc[["ordinary Bayes", "population alone"], "crps"].min()
    )
    assert result.loc["curves", "answered"] == 80
    assert 0.8 <= result.loc["curves", "held"] / 80 <= 0.98  # three standard errors


def test_an_individuals_own_target_never_reaches_its_prediction():
    table, _ = simulate(decay(), 7)
    changed = table.copy()
    changed.iloc[0, 2:] += 0.05
    first, second = (
        uq.cross_validate(decay(), t, NOISE, **QUESTION, **QUICK).predictions
        for t in (table, changed)
    )
    own = first["individual"] == 0
    assert own.sum() == 4
    assert first["mean"][own].tolist() == second["mean"][own].tolist()
    assert first["mean"][~own].tolist() != second["mean"][~own].tolist()


def test_a_long_table_is_split_by_rows_and_scored_in_other_units():
    table, _ = simulate(sampled_decay(), 7, turns=6)
    turn = table.groupby(level=0).cumcount()
    rows = {"given_rows": turn < 2, "target_rows": turn == 5}
    result = uq.cross_validate(
        sampled_decay(),
        table,
        NOISE,
        given="u",
        target="u",
        transform=lambda u: 1e3 * u,
        **rows,
        **QUICK,
    )
    own = result.predictions.query("method == 'curves'")
    assert own["truth"].tolist() == (1e3 * table["u"][turn == 5]).tolist()
    assert result.scores.loc["curves", "rmse"] < result.scores.loc["population alone", "rmse"]


def test_a_method_that_refuses_is_counted_and_explained():
    table, _ = simulate(decay(), 6)
    table["u[11]"] += 50
    result = uq.cross_validate(decay(), table, NOISE, **QUESTION, **QUICK)
    assert result.scores["refused"].to_dict() == {
        "ordinary Bayes": 0,
        "population alone": 6,
        "curves": 6,
        "regression": 0,
    }
    assert "curves: 6 refused. The population contradicts the model" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "u"}, "both given and the target"),
        ({"given": "v"}, 'Unknown output "v"'),
        ({"target": "u[11]"}, "which the table lacks"),
        ({"given_rows": [True]}, "True or False for each row"),
        ({"population_size": 8}, "from 5 to 7"),
        ({"priors": {"mine": {"estimater": "kde"}}}, 'Did you mean "estimator"'),
        ({"noise": {"u[0]": 0.02}, "priors": {}}, "No noise is given"),
        ({"covariates": "lot"}, 'Unknown covariate "lot"'),
        ({"shared": "c"}, 'Unknown shared parameter "c"'),
        ({"level": 90}, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    table = simulate(decay(), 8)[0].drop(columns="u[11]")
    with pytest.raises(uq.UqpopError, match=message):
        uq.cross_validate(decay(), table, **QUESTION | {"noise": NOISE} | options)
