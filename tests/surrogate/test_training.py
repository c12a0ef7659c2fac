from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import FIRST, SQUARE, UNIT, draws, model_of, numbered, true_error

WAVY = model_of(lambda a, b: np.sin(5 * a * b), SQUARE)


def test_a_bar_is_trained_to_the_tolerance_in_the_first_round():
    def bar(E, nu):
        return {"axial": 5.46e7 / E * (1 - nu * nu / 9), "lateral": 8.2e6 * nu / E / (1 + nu / 7)}

    initial = {"E": stats.uniform(180e9, 30e9), "nu": stats.uniform(0.25, 0.1)}
    model = uq.Model(bar, initial, parallel=False)
    surrogate = uq.train(model)
    assert (surrogate.converged, surrogate.runs) == (True, 32 + 8)
    assert true_error(surrogate, model) < 1e-5


def test_runs_are_added_until_the_tolerance_is_met_and_none_is_repeated():
    seen = []
    model = uq.Model(
        lambda a, b: seen.append(a) or {"y": np.sin(5 * a * b)}, SQUARE, parallel=False
    )
    surrogate = uq.train(model, tolerance=1e-3)
    assert 32 < surrogate.runs == len(seen) == len(set(seen)) < 256
    assert true_error(surrogate, WAVY) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_stop_that_the_first_round_misses_is_found_at_the_extremes(seed):
    model = numbered(lambda x: np.minimum(x.sum(axis=0), 2.7), 3)  # 0.45% of the cube
    with pytest.warns(UserWarning, match="above the tolerance"):
        surrogate = uq.train(model, budget=56, seed=seed, method="omp")
    assert surrogate.error["y"] > true_error(surrogate, model) / 3


def test_a_rare_case_that_the_first_round_misses_is_found():
    model = model_of(lambda a, b: 10 * a + b, {"a": stats.bernoulli(0.01), "b": UNIT})
    assert uq.train(model).sd["y"] == pytest.approx(np.sqrt(0.99 + 1 / 12))


def test_a_spent_budget_is_said_plainly():
    with pytest.warns(UserWarning, match='After 40 runs the error of "y"'):
        surrogate = uq.train(WAVY, budget=40, tolerance=1e-12, method="omp")
    assert (surrogate.runs, surrogate.converged) == (40, False)
    assert "budget ran out" in repr(surrogate)


def test_designs_are_nested_repeatable_and_leave_the_global_generator_alone():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    small, large, other = (
        uq.train(WAVY, runs, seed=seed, order=1, method="omp").history.points
        for runs, seed in [(10, None), (25, None), (10, 3)]
    )
    assert np.array_equal(small, large[:10])
    assert not np.isin(other, small).any()
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_larger_budget_takes_earlier_runs_from_the_store(tmp_path):
    def logged(a, b):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{a}\n")
        return {"y": a * b}

    model = uq.Model(logged, SQUARE, parallel=False, version="1")
    for runs in (10, 16):
        uq.train(model, runs, tmp_path / "store")
    assert len((tmp_path / "log").read_text().split()) == 16


def test_the_tails_of_an_unbounded_input_are_fitted():
    model = model_of(lambda a, b: np.sin(a) + b, {"a": stats.norm(), "b": UNIT})
    assert uq.train(model)(a=3.5, b=0)["y"] == pytest.approx(np.sin(3.5), abs=2e-3)


def test_the_tolerance_holds_far_into_the_tails_of_a_saturating_output():
    model = model_of(lambda a, b: a / (1 + a) + b, {"a": stats.lognorm(1), "b": UNIT})
    assert true_error(uq.train(model), model, draws(model, 100_000)) < 1e-4


def narrow_sample(n, seed):
    values = np.random.default_rng(seed).normal(0.7, 0.03, (n, 2))
    return pd.DataFrame(values, columns=["a", "b"])


def test_a_focus_lowers_the_error_where_the_prior_is_and_hides_none_elsewhere():
    model = model_of(lambda a, b: np.sin(9 * a * b) / (0.2 + a), SQUARE)
    plain = uq.train(model, 64, method="omp")
    focused = uq.train(model, 64, method="omp", focus=SimpleNamespace(sample=narrow_sample))
    there = narrow_sample(1000, 5).to_numpy()
    assert true_error(focused, model, there) < true_error(plain, model, there) / 3
    assert focused.error["y"] > max(true_error(focused, model) / 2, 10 * focused.focus_error["y"])
    assert focused.error_sd(FIRST) > plain.error_sd(FIRST)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 3}, "runs must be"),
        ({"runs": 10**6}, "runs must be"),
        ({"runs": 5000, "method": "gaussian_process"}, "to 4,000"),
        ({"runs": 10, "budget": 20}, "Give runs"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"focus": 3}, "focus must be"),
        ({"runs": 10, "method": "projection"}, "Projection needs"),
    ],
)
def test_a_bad_option_is_refused_before_any_run(options, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.train(model_of(pytest.fail, SQUARE), **options)


def test_too_many_inputs_are_refused():
    with pytest.raises(uq.UqpopError, match=r"number of inputs must be .* to 100"):
        uq.train(numbered(pytest.fail, 101))
