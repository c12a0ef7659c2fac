import numpy as np
import pytest

import uqpop as uq
from tests.surrogate.cases import SQUARE, draws, numbered, reloaded, table_of, true_error

REGIONS = {
    "edge": lambda x: x[0] > 0.95,
    "corner": lambda x: (x[0] > 0.78) & (x[-1] > 0.78),
    "band": lambda x: np.abs(x[0] - 0.4) < 0.025,
    "both ends": lambda x: (x[0] < 0.04) | (x[-1] > 0.96),
}


def failing(where, inputs):
    return numbered(lambda x: np.where(where(x), np.nan, x.sum(axis=0) + x[0] ** 2), inputs)


@pytest.mark.parametrize("inputs", [2, 8])
@pytest.mark.parametrize("region", REGIONS)
def test_a_region_of_failures_is_found_and_the_rest_is_fitted(region, inputs):
    model = failing(REGIONS[region], inputs)
    surrogate, points = uq.train(model, 256), draws(model, 5000)
    bad, trusted = REGIONS[region](points.T), surrogate.trusted(points)
    assert trusted[bad].mean() < 0.1
    assert trusted[~bad].mean() > 0.96
    assert true_error(surrogate, model, points[~bad]) < 1e-9


@pytest.mark.parametrize("inputs", [1, 2, 8])
def test_scattered_crashes_cost_almost_no_trust(inputs):
    model, shares = numbered(lambda x: x.sum(axis=0), inputs), []
    for seed in range(10):
        table = table_of(model, draws(model, 200, seed))
        table.loc[:4, "y"], table.loc[5:9, "y"] = np.nan, np.inf
        surrogate = uq.fit(table, model.initial)
        shares.append(surrogate.trusted(draws(model, 1000, 99)).mean())
        assert surrogate.mean["y"] == pytest.approx(inputs / 2)
    assert np.mean(shares) > 0.995
    assert surrogate.failures["error"][7] == 'Row 7: "y" is inf.'


def test_crashes_are_kept_shown_and_never_answered_for(tmp_path):
    def solver(a, b):
        if a > 0.95:
            raise RuntimeError("the mesh tangled")
        return {"y": a + b}

    model = uq.Model(solver, SQUARE, parallel=False)
    surrogate = reloaded(uq.train(model), tmp_path)
    assert (surrogate.failures["a"] > 0.95).all()
    assert surrogate.failures["error"].str.contains("the mesh tangled").sum() >= 6
    assert 'with "a" from 0.9' in repr(surrogate)
    assert surrogate(a=0.9, b=0.5)["y"] == pytest.approx(1.4)
    with pytest.raises(uq.UqpopError, match=r'unknown at a = 0\.98.*"a" from 0\.9'):
        surrogate(a=[0.5, 0.98], b=0.5)


def test_one_failure_past_every_success_is_not_forgiven():
    model = failing(lambda x: x[0] > 0.95, 3)
    surrogate = uq.train(model, 32)
    assert not surrogate.trusted(np.array([[0.999, 0.1, 0.9], [0.999, 0.9, 0.1]])).any()


def test_moments_that_rest_on_the_failed_region_are_refused():
    surrogate = uq.train(failing(lambda x: x[0] > 0.7, 2), 64)
    for ask in (lambda: surrogate.mean["y"], lambda: surrogate.sobol("y")):
        with pytest.raises(uq.UqpopError, match="where runs failed"):
            ask()


def test_too_few_good_runs_are_refused_with_the_first_error():
    with pytest.raises(uq.UqpopError, match=r"at least 4 good runs.*first failure"):
        uq.train(failing(lambda x: x[0] > 0.125, 2), 16)
    with pytest.raises(uq.UqpopError, match="Projection needs every run"):
        uq.train(failing(lambda x: x[0] > 0.8, 2), method="projection")


def test_training_goes_on_after_a_batch_in_which_every_run_fails():
    # Only the first round's points work, so every later batch fails whole.
    first = uq.train(numbered(lambda x: x[0], 1), 32).history.points[:, 0]
    model = numbered(lambda x: np.where(np.isin(x[0], first), np.abs(x[0] - 0.5), np.nan), 1)
    with pytest.warns(UserWarning, match="After 41 runs"):
        assert uq.train(model, budget=41, method="omp").failures.index.tolist() == [*range(32, 41)]
