import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import uqpop as uq
from tests.surrogate.cases import (
    CENTRED,
    SQUARE,
    UNIT,
    draws,
    model_of,
    numbered,
    table_of,
    true_error,
)
from uqpop.surrogate import gaussian_process

EXPANSIONS = ["least_squares", "ridge", "omp", "lars", "bcs", "projection"]


@pytest.mark.parametrize("method", [*EXPANSIONS, "gaussian_process"])
def test_every_method_finds_the_moments_of_a_smooth_function(method):
    model = model_of(lambda a, b: np.exp(a) * b, SQUARE)
    surrogate = uq.train(model, 60, method=method, transform="none")
    mean, square = (np.e - 1) / 2, (np.e**2 - 1) / 6
    assert surrogate.responses["y"].method == method
    assert surrogate.mean["y"] == pytest.approx(mean, rel=1e-3)
    assert surrogate.sd["y"] == pytest.approx(np.sqrt(square - mean**2), rel=1e-3)
    assert true_error(surrogate, model) < min(2e-3, 4 * surrogate.error["y"])


@pytest.mark.parametrize("method", ["omp", "lars", "bcs"])
def test_sparse_methods_find_a_few_terms_among_many_through_noise(method):
    model = numbered(lambda x: 2 * x[3] + x[7] * x[1] + x[10] ** 3, 12, CENTRED)
    table = table_of(model, draws(model, 70))
    table["y"] += np.random.default_rng(0).normal(scale=0.01, size=70)
    assert true_error(uq.fit(table, model.initial, method=method), model) < 0.01


@pytest.mark.parametrize("method", ["auto", "ridge", "bcs", "lars", "gaussian_process"])
def test_no_result_depends_on_units(method):
    def fitted(output_unit, input_unit):
        initial = {"a": stats.uniform(0, input_unit), "b": UNIT}
        model = model_of(lambda a, b: output_unit * (1 + np.tanh(4 * a / input_unit * b)), initial)
        surrogate = uq.train(model, 16, method=method)
        return surrogate(a=0.3 * input_unit, b=0.6)["y"] / output_unit, surrogate.error["y"]

    assert fitted(1e-12, 1e12) == pytest.approx(fitted(1, 1), rel=1e-4)
    assert fitted(1e12, 1e-12) == pytest.approx(fitted(1, 1), rel=1e-4)


@pytest.mark.parametrize("unit", [1e-200, 1e-6, 1, 1e9, 1e200])
def test_compressive_sensing_recovers_a_polynomial_at_any_size(unit):
    model = model_of(lambda a, b: unit * (1 + a + a * b / 2), {"a": CENTRED, "b": CENTRED})
    surrogate = uq.train(model, 30, method="bcs")
    assert surrogate(a=0.4, b=-0.5)["y"] / unit == pytest.approx(1.3)
    assert surrogate.sd["y"] / unit == pytest.approx(np.sqrt(1 / 3 + 1 / 36))


def test_fifty_inputs_with_a_few_that_matter_are_fitted_from_few_runs():
    weights = np.arange(1, 51) ** -3.0
    model = numbered(lambda x: np.sin(weights @ x) + 0.3 * x[20] * x[30], 50, CENTRED)
    surrogate = uq.train(model, 200)
    assert true_error(surrogate, model) < 0.01
    assert set(model.inputs.names) - set(surrogate.screen()) == {"x0", "x1", "x20", "x30"}


def test_a_smooth_output_that_is_not_sparse_gets_ridge_regression():
    model = numbered(lambda x: np.cos(np.array([2, 1.5, 1, 0.5]) @ x), 4)
    surrogate = uq.train(model, 150)
    assert surrogate.responses["y"].method == "ridge"
    assert true_error(surrogate, model) < true_error(uq.train(model, 150, method="omp"), model) / 4


def test_a_sharp_front_gets_a_gaussian_process():
    model = model_of(lambda x: np.tanh(25 * (x - 0.3)), {"x": UNIT})
    surrogate, polynomial = uq.train(model, 32), uq.train(model, 32, method="omp")
    assert surrogate.responses["y"].method == "gaussian_process"
    assert true_error(surrogate, model) < true_error(polynomial, model) / 3


def test_sparse_projection_is_exact_up_to_its_order():
    model = numbered(lambda x: x[0] ** 3 + x[1] * x[2] * x[4] - x[3] ** 2 * x[0], 5, stats.norm())
    surrogate = uq.train(model, method="projection", order=3)
    assert surrogate.runs < 4**5 / 3
    assert true_error(surrogate, model) < 1e-12


def test_a_field_is_kept_as_its_few_modes():
    places = np.linspace(0, 1, 600).reshape(200, 3)
    model = uq.Model(lambda a, b: {"u": a * places + b * b * places**2}, SQUARE, parallel=False)
    surrogate = uq.train(model)
    assert surrogate.responses["u"].modes.shape == (2, 600)
    assert surrogate.mean["u"] == pytest.approx(places / 2 + places**2 / 3)
    assert surrogate.sd["u"] == pytest.approx(np.sqrt(places**2 / 12 + 4 * places**4 / 45))
    assert surrogate.sobol("u[199,2]")["first"]["a"] == pytest.approx(15 / 31)


def test_a_curves_small_values_are_as_accurate_as_its_large_ones():
    model = model_of(lambda a, b: np.c_[100 * np.sin(2 * a) - 50, np.cos(3 * b)], SQUARE)
    points = draws(model, 500)
    truth = model.evaluate(points)
    misses = uq.train(model, 40).evaluate(points) - truth
    assert (misses.std(axis=0) < 1e-5 * truth.std(axis=0)).all()


def test_many_runs_are_all_used():
    model = numbered(lambda x: x[0] + x[1] ** 2, 2)
    table = table_of(model, draws(model, 30_000))
    table["y"] += np.random.default_rng(0).normal(scale=0.1, size=len(table))
    # Four coefficients from 30,000 runs, against the 2,048 that choose the terms.
    assert true_error(uq.fit(table, model.initial, method="omp"), model) < 0.006


def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


@pytest.mark.parametrize(
    "cheap",
    [lambda x: (30 + forrester(x)) / 2 + 10 * x, lambda x: (30 + forrester(x)) / (2 + x)],
)
def test_a_coarse_model_lets_a_few_fine_runs_do(cheap):
    fine = model_of(lambda x: 30 + forrester(x), {"x": UNIT})
    surrogate = uq.train(fine, 6, coarse=model_of(cheap, {"x": UNIT}))
    assert true_error(surrogate, fine) < 1e-4
    assert true_error(uq.train(fine, 6), fine) > 0.3


@pytest.mark.parametrize("digits", [None, 6])
@pytest.mark.parametrize("link", [lambda y, x: 2 * y + x, lambda y, x: y * (2 + x)])
def test_fine_runs_at_the_coarse_runs_do_not_hide_the_coarse_error(link, digits):
    def cheap(x, z):
        return 3 + np.abs(z - 0.4) + np.sin(5 * x * z)

    initial = {"x": UNIT, "z": UNIT}
    fine = model_of(lambda x, z: link(cheap(x, z), x), initial)
    coarse = uq.train(model_of(cheap, initial), 80)
    if digits:
        table = pd.DataFrame(coarse.history.points[:20].round(digits), columns=["x", "z"])
        table["y"] = link(cheap(table["x"], table["z"]), table["x"])
        surrogate = uq.fit(table, initial, coarse=coarse)
    else:
        surrogate = uq.train(fine, 20, coarse=coarse)
    assert 0.5 < surrogate.error["y"] / true_error(surrogate, fine) < 3


def test_a_useless_coarse_model_does_no_harm_and_a_mismatched_one_is_refused():
    fine = model_of(lambda x: x * x, {"x": UNIT})
    useless = uq.train(model_of(forrester, {"x": UNIT}))
    assert true_error(uq.train(fine, 8, coarse=useless), fine) < 1e-9
    with pytest.raises(uq.UqpopError, match="same distributions"):
        uq.train(model_of(forrester, {"x": CENTRED}), 8, coarse=useless)


@pytest.mark.parametrize("smoothness", [1.5, 2.5])
def test_a_process_is_tuned_by_the_likelihood_that_scikit_learn_gives(smoothness):
    rng = np.random.default_rng(0)
    t, targets, logs = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.normal(size=5)
    kernel = kernels.ConstantKernel() * kernels.Matern([1] * 3, nu=smoothness)
    peer = GaussianProcessRegressor(kernel + kernels.WhiteKernel(), optimizer=None).fit(t, targets)
    value, slopes = peer.log_marginal_likelihood(logs, eval_gradient=True)
    found = gaussian_process._misfit(logs, (t[:, None] - t) ** 2, targets, smoothness)
    assert np.r_[found] == pytest.approx(-np.r_[value, slopes] / 20)
