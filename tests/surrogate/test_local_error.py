import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from benchmarks.local_error import CASES, LEAST_HELD, WIDEST, jitter
from tests.surrogate.cases import FIRST, SQUARE, UNIT, draws, model_of, reloaded, table_of


@pytest.mark.parametrize("name", ["Kink, 2", "Front, 1", "Singular edge, 2", "Noisy solver, 1"])
def test_intervals_hold_in_every_region_and_are_not_much_too_wide(name):
    case = CASES[name]
    scores = [case.score(uq.train(case.model, case.runs, seed=seed)) for seed in range(5)]
    held, width = np.median(scores, axis=0)
    assert held.min() >= LEAST_HELD
    assert width.max() <= WIDEST


@pytest.mark.parametrize("seed", [0, 5])
def test_a_kink_in_the_middle_of_a_gap_is_allowed_for_there_and_only_there(seed):
    case = CASES["Kink, 1 input"]
    surrogate, near = uq.train(case.model, 16, seed=seed), np.linspace(0.48, 0.52, 101)
    misses = surrogate(x0=near)["y"] - case.function(near[None])
    assert np.mean(np.abs(misses) < 1.645 * surrogate.error_at(x0=near)["y"]) > 0.85
    assert surrogate.error_at(x0=np.linspace(0.7, 0.9, 50))["y"].max() < np.abs(misses).max() / 8


def test_each_column_of_a_curve_has_its_own_error_in_its_own_units(tmp_path):
    def curve(a, b):
        noise = 0.03 * jitter(np.array([a, b]))
        return np.c_[b + (0.1 + a) * noise, 1e6 * (b + (1.1 - a) * noise), 0 * a]

    surrogate = reloaded(uq.train(model_of(curve, SQUARE), 256, method="omp"), tmp_path)
    found = surrogate.error_at(a=[0.1, 0.9], b=0.5)["y"]
    ratios = found[:, :2] / (0.03 * np.array([[0.2, 1e6], [1, 0.2e6]]))
    assert ((ratios > 0.7) & (ratios < 2)).all()
    assert not found[:, 2].any()


def test_the_error_grows_beyond_the_runs_of_an_unbounded_input():
    surrogate = uq.train(model_of(lambda a: np.sin(2 * a), {"a": stats.norm()}), 24, method="omp")
    for a in np.linspace(-1, 1, 21), np.linspace(4.5, 5.5, 21):
        misses = np.abs(surrogate(a=a)["y"] - np.sin(2 * a))
        assert 0.1 < surrogate.error_at(a=a)["y"].mean() / misses.mean() < 10


def test_a_grid_has_its_local_error_between_its_levels_too():
    model = model_of(lambda a, b: np.sin(5 * a) * np.exp(b), SQUARE)
    grid = np.array([(a, b) for a in (0, 0.5, 1) for b in np.linspace(0, 1, 30)])
    surrogate, points = uq.fit(table_of(model, grid), SQUARE), draws(model, 500)
    misses = np.abs(surrogate.evaluate(points) - model.evaluate(points))[:, 0]
    assert np.mean(misses < 1.645 * surrogate.error_at(a=points[:, 0], b=points[:, 1])["y"]) > 0.85


def test_a_model_an_exact_surrogate_and_one_of_format_1_have_no_local_error():
    model = model_of(lambda a: 2 * a, {"a": UNIT})
    for plain in model, uq.train(model, 8), uq.load("tests/surrogate/format-1.npz"):
        assert not plain.has_local_error
        assert plain.error_scale(draws(plain, 3), FIRST).tolist() == [[1], [1], [1]]


@pytest.mark.parametrize("name", ["Curved kink, 1", "Singular edge, 2"])
def test_a_projection_knows_where_it_is_wrong_too(name):
    case = CASES[name]
    fits = [uq.train(case.model, case.runs + 24, method="projection", seed=s) for s in range(3)]
    held, width = np.median([*map(case.score, fits)], axis=0)
    assert held.min() >= LEAST_HELD
    assert width.max() <= WIDEST
