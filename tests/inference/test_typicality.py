import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

WIDE = stats.uniform(-10, 20)
MODEL = uq.Model(
    lambda a, b: {"x": a, "y": b, "sum": a + b, "bent": a * a + b}, {"a": WIDE, "b": WIDE}, True
)


@pytest.fixture(scope="module")
def prior():
    return uq.population_prior(MODEL, {"x": stats.norm(0, 1), "y": stats.norm(0, 1)})


@pytest.mark.parametrize("value", [-2.5, 0.3, 3.0])
def test_one_output_has_the_two_sided_predictive_tail(prior, value):
    truth = 2 * stats.norm.sf(abs(value) / np.hypot(1, 0.5))
    assert prior.infer({"x": value}, {"x": 0.5}).p_value == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize("data", [(0.5, 0.0), (1.5, 0.5), (1.5, -2.0)])
def test_two_normal_outputs_have_the_chi_squared_tail(prior, data):
    distance = data @ np.linalg.solve(np.array([[1, 1], [1, 2]]) + 0.25 * np.eye(2), data)
    posterior = prior.infer({"x": data[0], "sum": data[1]}, {"x": 0.5, "sum": 0.5})
    assert posterior.p_value == pytest.approx(stats.chi2.sf(distance, 2), rel=0.25, abs=1e-3)


@pytest.mark.parametrize("data", [(0.5, 0.0), (-1.5, 1.0), (-2.5, -3.5)])
@pytest.mark.parametrize(("bias", "gain"), [(273, 1), (0, -1000)])
def test_a_sensors_known_bias_and_gain_leave_the_p_value_as_it_was(prior, data, bias, gain):
    distance = data @ np.linalg.solve(np.array([[1, 1], [1, 2]]) + 0.25 * np.eye(2), data)
    noise = {"x": uq.noise.Biased(0.5 * abs(gain), bias, gain), "sum": 0.5}
    posterior = prior.infer({"x": gain * data[0] + bias, "sum": data[1]}, noise, "reweight")
    assert posterior.p_value == pytest.approx(stats.chi2.sf(distance, 2), rel=0.25, abs=1e-3)


def test_under_heavy_tails_a_wild_repeat_neither_makes_nor_hides_an_atypical_individual(prior):
    repeats = np.array([0.1, -0.2, 0.3, 0.0, -0.1, 0.2, 0.05, 35.0])
    assert prior.infer({"x": repeats}, {"x": stats.t(4, 0, 0.2)}).p_value > 0.5
    repeats = 4.5 + stats.cauchy(0, 0.2).ppf(np.linspace(0.02, 0.98, 30))
    assert prior.infer({"x": repeats}, {"x": stats.cauchy(0, 0.2)}).status == "atypical"


def test_p_values_are_uniform_over_ordinary_individuals_on_a_curved_model(prior):
    rng, noise = np.random.default_rng(0), {"x": 0.7, "bent": 1.0}
    outputs = pd.DataFrame(MODEL(a=rng.normal(size=150), b=rng.normal(size=150)))[list(noise)]
    data = outputs + rng.normal(size=outputs.shape) * list(noise.values())
    found = [
        prior.infer(row, noise, "reweight", check=False).p_value
        for row in data.to_dict("records")
        if row["bent"] < 9
    ]
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_an_individual_five_deviations_out_is_answered_by_ordinary_bayes(prior):
    posterior = prior.infer({"x": 5.0}, {"x": 0.3})
    assert posterior.status == "atypical"
    assert posterior.p_value < 1e-4
    assert posterior.interval(0.9)["a"] == pytest.approx(stats.norm.interval(0.9, 5, 0.3), abs=0.02)
    assert posterior.information_gain == 0
    assert "Atypical" in str(posterior)


def test_an_individual_between_two_peaks_is_atypical():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.choice([-5, 5], 2000) + rng.normal(0, 0.7, 2000)})
    prior = uq.population_prior(MODEL, table)
    assert prior.infer({"x": 0.0}, {"x": 0.2}).status == "atypical"
    assert prior.infer({"x": 4.5}, {"x": 0.2}).status == "ok"


def test_an_individual_outside_a_bounded_population_is_atypical_not_refused():
    prior = uq.population_prior(MODEL, {"x": stats.uniform(0, 1)})
    posterior = prior.infer({"x": 3.0}, {"x": 0.01})
    assert (posterior.status, posterior.mean["a"]) == ("atypical", pytest.approx(3, abs=1e-3))


@pytest.mark.parametrize("useless", [1e3, 1e9, 1e30, 1e200])
def test_readings_that_say_nothing_do_not_hide_an_atypical_individual(prior, useless):
    data = {"x": 4.2, "y": 0.0, "sum": 0.0, "bent": 0.0}
    noise = dict.fromkeys(data, useless) | {"x": 0.5}
    for value in 2.0, 4.2:
        truth = 2 * stats.norm.sf(value / np.hypot(1, 0.5))
        alone = prior.infer(data | {"x": value}, noise)
        row = prior.infer_fleet(pd.DataFrame([data | {"x": value}]), noise).iloc[0]
        for found in alone, row:
            assert found.p_value == pytest.approx(truth, rel=0.1, abs=3e-4)
            assert (found.status == "atypical") == (truth < 0.001)


def test_many_faint_readings_count_together():
    model = uq.Model(lambda a: {"x": a, "u": a[:, None] * np.ones(400)}, {"a": WIDE}, True)
    prior = uq.population_prior(model, {"x": stats.norm(0, 1)})
    readings = 8 + 20 * stats.norm.ppf((np.arange(400) + 0.5) / 400)
    assert prior.infer({"u": readings}, {"u": 20.0}).status == "atypical"


def test_an_answer_moves_without_a_jump_from_usual_to_atypical():
    model = uq.Model(lambda a: {"q": a}, {"a": stats.uniform(-10, 20)}, True)
    prior, readings = uq.population_prior(model, {"q": stats.norm()}), np.arange(3, 5.2, 0.02)
    result = prior.infer_fleet(pd.DataFrame({"q": readings}), {"q": 1})
    means, usual = result["a_mean"].to_numpy(), readings < 3.9
    assert means[usual] == pytest.approx(readings[usual] / 2, abs=0.01)
    assert means[-1] == pytest.approx(readings[-1], abs=0.01)
    assert 0 < np.diff(means).min() < np.diff(means).max() < 0.12


@pytest.mark.parametrize("data", [(0.5, 0.0), (1.5, 0.5), (1.5, -1.0)])
def test_a_prior_without_its_model_has_the_same_chi_squared_tail(prior, data, tmp_path):
    prior.save(tmp_path / "prior.npz")
    distance = data @ np.linalg.solve(np.array([[1, 1], [1, 2]]) + np.eye(2), data)
    given = {"x": data[0], "sum": data[1]}, {"x": 1.0, "sum": 1.0}
    found = uq.load(tmp_path / "prior.npz").infer(*given).p_value
    assert found == pytest.approx(stats.chi2.sf(distance, 2), rel=0.1)
    assert found == pytest.approx(prior.infer(*given).p_value, rel=0.05)
