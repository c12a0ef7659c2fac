import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from benchmarks.surrogate_accuracy import CASES
from tests.surrogate.cases import (
    CENTRED,
    FIRST,
    SQUARE,
    draws,
    model_of,
    numbered,
    table_of,
    true_error,
)


@pytest.mark.parametrize(
    ("name", "best_peer"), [("Ishigami", 5.0e-6), ("Borehole", 2.5e-3), ("Wing weight", 8.1e-3)]
)
def test_the_default_fit_halves_the_best_peers_error_and_knows_its_own(name, best_peer):
    case = CASES[name]
    surrogates = [uq.fit(case.table(design), case.initial) for design in range(5)]
    errors = np.array([case.error(surrogate.evaluate) for surrogate in surrogates])
    assert np.median(errors) < best_peer / 2
    assert 0.5 < np.median([surrogate.error["y"] for surrogate in surrogates] / errors) < 2


def test_terms_chosen_from_pure_noise_claim_nothing():
    model = numbered(lambda x: x[0], 10)
    table = table_of(model, draws(model, 60)).assign(y=np.random.default_rng(0).normal(size=60))
    assert uq.fit(table, model.initial, method="omp").error["y"] > 0.95


def test_ten_runs_for_twenty_eight_terms_give_a_small_basis_and_a_true_error():
    model = model_of(lambda a, b: np.exp(a * b) + np.sin(3 * a), {"a": CENTRED, "b": CENTRED})
    ratios = []
    for seed in range(7):
        surrogate = uq.fit(table_of(model, draws(model, 10, seed)), model.initial, order=6)
        assert len(surrogate.responses["y"].core.coefficients) < 10
        ratios.append(surrogate.error["y"] / true_error(surrogate, model))
    assert 0.5 < np.median(ratios) < 2


@pytest.mark.parametrize("runs", [5, 8, 14])
def test_intervals_from_a_poor_surrogates_error_hold(runs):
    model = numbered(lambda x: np.exp(2 * x[0] * x[1]) + np.sin(4 * x[2]), 3)
    points, held = draws(model, 500), []
    for seed in range(20):
        surrogate = uq.train(model, runs, seed=seed)
        misses = np.abs(surrogate.evaluate(points) - model.evaluate(points))
        held.append(np.mean(misses < stats.norm.ppf(0.95) * surrogate.error_sd(FIRST)))
    assert 0.87 < np.mean(held) < 0.98


def test_the_error_is_correlated_across_outputs_as_the_true_one_is():
    def outputs(a, b):
        ripple = np.sin(300 * a) / 10
        return {"p": b + ripple, "u": np.c_[b - 2 * ripple, a + np.sin(400 * b) / 10, 0 * a + 1]}

    model = uq.Model(outputs, SQUARE, True, parallel=False)
    surrogate, points, columns = uq.train(model, 200, order=1), draws(model, 5000), np.arange(4)
    truth = np.cov((surrogate.evaluate(points) - model.evaluate(points)).T)
    covariance = surrogate.error_covariance(columns)
    assert covariance == pytest.approx(truth, rel=0.25, abs=1e-3)
    assert np.sqrt(covariance.diagonal()) == pytest.approx(surrogate.error_sd(columns))
    assert np.linalg.eigvalsh(covariance[:3, :3]).min() > 0


def test_repeated_rows_do_not_flatter_the_error():
    model = model_of(lambda a, b: np.sin(9 * a * b), SQUARE)
    table = table_of(model, draws(model, 15))
    once, often = (uq.fit(table.loc[table.index.repeat(n)], SQUARE) for n in (1, 6))
    assert often.error["y"] == pytest.approx(once.error["y"])


def test_rows_that_nearly_repeat_do_not_flatter_the_error():
    model = model_of(lambda a, b: np.sin(9 * a * b), SQUARE)
    ratios = []
    for seed in range(5):
        points = draws(model, 14, seed)
        table = table_of(model, np.vstack([points, points.round(6)]))
        surrogate = uq.fit(table, SQUARE, method="omp")
        ratios.append(surrogate.error["y"] / true_error(surrogate, model))
    assert 0.5 < np.median(ratios) < 2


def test_runs_crowded_where_the_model_is_easy_do_not_flatter_the_error():
    model = model_of(lambda a, b: np.abs(a + b - 1.4), SQUARE)
    even = stats.qmc.Sobol(2, rng=0).random(64)
    points = np.vstack([even, 0.2 + 0.05 * draws(model, 600)])
    surrogate = uq.fit(table_of(model, points), SQUARE, method="omp")
    fresh = draws(model, 2000, seed=9)
    misses = surrogate.evaluate(fresh) - model.evaluate(fresh)
    assert 0.5 < surrogate.error_sd(FIRST) / np.sqrt(np.mean(misses**2)) < 2


def test_eight_runs_of_a_plane_give_the_plane():
    model = model_of(lambda a, b: 2 * a + b, SQUARE)
    assert true_error(uq.train(model, 8), model) < 1e-12


@pytest.mark.parametrize("seed", [3, 4, 5])
def test_a_fit_does_not_run_away_in_heavy_tails_that_its_runs_never_reach(seed):
    law = stats.t(3)
    model = model_of(lambda a, b: a + np.sin(b), {"a": law, "b": law})
    points = law.ppf(stats.qmc.LatinHypercube(2, rng=seed).random(50))
    surrogate = uq.fit(table_of(model, points), model.initial)
    assert true_error(surrogate, model, draws(model, 50_000)) < 0.5


def test_a_grid_with_few_levels_admits_its_error_between_them():
    model = model_of(lambda a, b: np.sin(5 * a) * np.exp(b), SQUARE)
    grid = np.array([(a, b) for a in (0, 0.5, 1) for b in np.linspace(0, 1, 30)])
    surrogate = uq.fit(table_of(model, grid), SQUARE)
    assert surrogate.error["y"] > true_error(surrogate, model) > 0.3


def test_held_out_predictions_pair_with_their_runs_and_stay_small_for_a_field():
    places = np.linspace(0, 1, 5000)
    model = model_of(lambda a, b: np.sin(np.outer(a, places) + b[:, None]), SQUARE)
    surrogate = uq.train(model, 12)
    pairs, last = surrogate.held_out("y"), surrogate.held_out("y[4999]")
    assert pairs.shape == (12 * 64, 2)
    assert last["actual"].to_numpy() == pytest.approx(np.sin(surrogate.history.points.sum(axis=1)))
    assert 0 < (last["actual"] - last["predicted"]).abs().max() < 0.2
