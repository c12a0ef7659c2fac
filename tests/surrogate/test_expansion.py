import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import legendre
from scipy import stats

import uqpop as uq
from tests.surrogate.cases import SQUARE, UNIT, draws, model_of
from uqpop.distributions import Initial
from uqpop.surrogate import nested
from uqpop.surrogate.axes import Coordinates, axis_choices
from uqpop.surrogate.expansion import Expansion


def random_expansion(seed, inputs, modes):
    """Some sparse Legendre terms on (3, 7), and their sum by NumPy's own polynomials."""
    rng = np.random.default_rng(seed)
    initial = Initial({f"x{i}": stats.uniform(3, 4) for i in range(inputs)})
    axes = [axis_choices(block.law)[0][0] for block in initial.blocks]
    indices = rng.integers(1, 14, (40, inputs)) * (rng.random((40, inputs)) < 0.5)
    indices = np.unique(np.vstack([np.zeros(inputs, int), indices[: rng.integers(40)]]), axis=0)
    coefficients = rng.normal(size=(len(indices), modes))

    def truth(points):
        tables = legendre.legvander((points - 5) / 2, 13) * np.sqrt(2 * np.arange(14) + 1)
        return tables[:, np.arange(inputs), indices].prod(axis=2) @ coefficients

    return Expansion(Coordinates(initial, axes), indices, coefficients), truth


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([1, 2, 5]), st.integers(0, 4))
def test_every_size_of_batch_gives_the_legendre_series(seed, inputs, modes, size):
    expansion, truth = random_expansion(seed, inputs, modes)
    points = np.random.default_rng(seed).uniform(3, 7, ([0, 1, 300, 2000, 9001][size], inputs))
    np.testing.assert_allclose(expansion(points), truth(points), rtol=0, atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_compiled_kernel_changes_no_bit_of_the_result(monkeypatch, order):
    assert nested._kernel() is not None
    for seed in range(12):
        expansion, _ = random_expansion(seed, 1 + seed % 5, 1)
        points = np.random.default_rng(seed).uniform(3, 7, (31_003, 1 + seed % 5)).copy(order)
        monkeypatch.setattr(nested, "WORTH_COMPILING", np.inf)
        plain = expansion(points)
        monkeypatch.setattr(nested, "WORTH_COMPILING", 0)
        assert np.array_equal(expansion(points), plain)


def test_gradients_are_exact_through_every_kind_of_axis():
    joint = stats.multivariate_normal([1, 2], [[1, 0.6], [0.6, 2]])
    initial = {("a", "b"): joint, "c": stats.lognorm(0.5), "d": stats.loguniform(1e-9, 1e-6)}
    model = model_of(lambda a, b, c, d: a * b + np.log(c) * np.log(d) + 3, initial)
    points = draws(model, 20)
    a, b, c, d = points.T
    slopes = np.column_stack([b, a, np.log(d) / c, np.log(c) / d])
    assert uq.train(model, 60).gradient(points)[:, 0] == pytest.approx(slopes, rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"transform": "log"},
        {"method": "gaussian_process"},
        {"coarse": model_of(lambda a, b: np.c_[4 + a, 5 + a * b], SQUARE)},
        {"coarse": model_of(lambda a, b: np.c_[np.exp(a * b), 2 + np.sin(3 * a)] * 0.9, SQUARE)},
    ],
)
def test_gradients_are_the_slopes_of_the_surrogate(options):
    model = model_of(
        lambda a, b: np.c_[np.exp(a * b), 2 + np.sin(3 * a)] * (9 + b[:, None]), SQUARE
    )
    surrogate, points, columns = uq.train(model, 16, **options), draws(model, 5), np.array([1, 0])
    ahead, behind = (
        np.stack([surrogate.evaluate(points + step, columns) for step in h * np.eye(2)], axis=-1)
        for h in (1e-4, -1e-4)
    )
    assert surrogate.gradient(points, columns) == pytest.approx((ahead - behind) / 2e-4, abs=1e-4)


def test_columns_come_in_the_order_asked_across_outputs():
    times = np.linspace(0, 1, 9)
    model = uq.Model(lambda a: {"u": np.cos(times * a), "v": a * a}, {"a": UNIT}, parallel=False)
    surrogate, columns = uq.train(model), np.array([7, 9, 2, 7])
    for count in (3, 70_000):
        a = np.linspace(0, 1, count)[:, None]
        truth = np.hstack([np.cos(times * a), a * a])[:, columns]
        np.testing.assert_allclose(surrogate.evaluate(a, columns), truth, atol=1e-7)
