import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import SQUARE, draws, model_of, table_of, true_error

PLANE = model_of(lambda a, b: 10 + a + 2 * b, SQUARE)
WAVY = model_of(lambda a, b: np.sin(4 * a) * np.exp(b), SQUARE)


@pytest.mark.parametrize("seed", range(4))
def test_three_runs_recorded_as_minus_one_are_named_and_left_out(seed):
    table = table_of(PLANE, draws(PLANE, 30, seed)).rename(index=lambda row: row + 100)
    table.loc[[104, 111, 120], "y"] = -1
    surrogate = uq.fit(table, SQUARE)
    assert surrogate.mean["y"] == pytest.approx(11.5)
    assert all(f'Row {row}: "y" is -1 where' in repr(surrogate) for row in (104, 111, 120))


@pytest.mark.parametrize(
    "slips", [{3: -999, 9: -999}, {3: 0, 9: 0, 17: 0, 30: 0}, {5: 14.2}, {5: 1e30, 6: -25}]
)
def test_placeholders_and_slips_are_found_in_a_curved_function(slips):
    table = table_of(WAVY, draws(WAVY, 60))
    table.loc[list(slips), "y"] = list(slips.values())
    surrogate = uq.fit(table, SQUARE)
    assert surrogate.failures.index.tolist() == list(slips)
    assert true_error(surrogate, WAVY) < 0.01


def test_a_solver_that_returns_a_placeholder_in_a_region_has_failed_there():
    model = model_of(lambda a, b: np.where(a > 0.9, -999, a + b), SQUARE)
    surrogate = uq.train(model, 64)
    assert surrogate.trusted(np.array([[0.5, 0.5], [0.97, 0.5]])).tolist() == [True, False]
    assert surrogate(a=0.5, b=0.2)["y"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    "model",
    [
        model_of(lambda a, b: np.maximum(a + b - 0.5, 0), SQUARE),
        model_of(lambda a, b: b + 5 * (a > 0.85), SQUARE),
        model_of(lambda a, b: (1 + b) * (a < 0.85), SQUARE),
        model_of(lambda a, b: np.sign(a - 0.2), SQUARE),
        model_of(lambda a, b: np.round(3 * a + b, 1), SQUARE),
        model_of(lambda a, b: np.exp(2 * a) + b, dict.fromkeys("ab", stats.norm())),
    ],
    ids=["floor", "jump", "shut off", "sign", "rounded", "long tail"],
)
def test_a_models_own_features_are_no_gross_errors(model):
    for seed in range(3):
        table = table_of(model, draws(model, 40, seed))
        assert uq.fit(table, model.initial, method="omp").failures.empty
