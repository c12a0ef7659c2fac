import numpy as np
import pytest
from scipy import stats

import uqpop as uq

INITIAL = {"a": stats.uniform(0, 1), "b": stats.uniform(0, 1)}
CASE = {"x": stats.norm(1.7, 0.15)}, {"y": 0.9}, {"y": 0.02}


def function(a, b):
    return {"x": np.exp(a) + 0.2 * b, "y": b + 0.5 * a + 0.1 * np.sin(9 * b + 4 * a)}


MODEL = uq.Model(function, INITIAL, vectorized=True)


def test_a_good_surrogate_passes_and_nothing_moves():
    result = uq.validate(uq.train(MODEL, runs=150), MODEL, *CASE)
    assert result.passed
    assert result.runs == 60
    assert max(map(abs, [*result.prior_shift.values(), *result.posterior_shift.values()])) < 0.02


def test_a_few_runs_correct_a_poor_surrogates_posterior_and_the_shift_is_reported():
    surrogate = uq.train(MODEL, runs=10)
    rough, truth = (uq.population_prior(m, CASE[0]).infer(*CASE[1:]) for m in (surrogate, MODEL))
    assert max(abs(rough.mean[n] - truth.mean[n]) / truth.sd[n] for n in "ab") > 0.2
    result = uq.validate(surrogate, MODEL, *CASE)
    for name in "ab":
        assert result.posterior.mean[name] == pytest.approx(
            truth.mean[name], abs=0.1 * truth.sd[name]
        )
        assert result.posterior.sd[name] == pytest.approx(truth.sd[name], rel=0.1)
        shift = (truth.mean[name] - rough.mean[name]) / rough.sd[name]
        assert result.posterior_shift[name] == pytest.approx(shift, abs=0.1)


def test_a_surrogate_of_another_model_fails_with_its_measured_error():
    surrogate = uq.train(MODEL, runs=100)
    shifted = uq.Model(
        lambda b, a: function(a, b) | {"x": function(a, b)["x"] + 0.1},
        dict(reversed(INITIAL.items())),
        True,
    )
    result = uq.validate(surrogate, shifted)
    assert result.error["x"] == pytest.approx(0.1 / surrogate.sd["x"], rel=0.01)
    assert len(result.faults) == 1
    assert 'error of "x"' in str(result)


def test_mistakes_cost_no_run():
    surrogate = uq.train(MODEL, runs=20)
    costly = uq.Model(lambda a, b: pytest.fail("the model was run"), INITIAL)
    with pytest.raises(uq.UqpopError, match="Unknown output"):
        uq.validate(surrogate, costly, data={"z": 1}, noise={"z": 1})
    with pytest.raises(uq.UqpopError, match="surrogate first"):
        uq.validate(costly, surrogate)


def test_the_prior_is_built_with_the_users_options():
    surrogate, options = uq.train(MODEL, runs=60), {"estimator": "kde", "samples": 4096}
    result = uq.validate(surrogate, MODEL, CASE[0], population_options=options, runs=6)
    assert result.prior.check.estimator == "kde"
    with pytest.raises(uq.UqpopError, match='Did you mean "samples"'):
        uq.validate(surrogate, MODEL, CASE[0], population_options={"sample": 4096})


def test_a_corrected_surrogate_keeps_out_of_failed_regions_and_doubts_itself_far_from_its_runs():
    def kinked(a, b):
        return np.where(b > 0.85, np.nan, a + np.abs(a - 0.75) + 0.01 * b)

    model = uq.Model(lambda a, b: {"y": kinked(a, b), "x": a}, INITIAL, vectorized=True)
    result = uq.validate(uq.train(model, runs=48), model, data={"x": 0.2}, noise={"x": 0.01})
    assert result.posterior.quantile(0.99)["b"] < 0.95
    corrected, first = result.posterior.model, np.array([0])
    points = np.random.default_rng(0).uniform([0.7, 0], [0.8, 0.8], (500, 2))
    misses = corrected.evaluate(points, first) - model.evaluate(points, first)
    sd = corrected.error_sd(first) * corrected.error_scale(points, first)
    assert np.mean(np.abs(misses) < 1.645 * sd) > 0.75
