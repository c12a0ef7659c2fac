import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from uqpop.inference.fleet.interpolation import TOLERANCE, Solved, interpolate
from uqpop.inference.fleet.pool import Gauges, Pool
from uqpop.inference.predictive import Predictive

LEVELS = np.array([0.05, 0.95])


@pytest.mark.parametrize("compiled", [False, True])
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 7), st.booleans(), st.integers(50, 3000), st.integers(0, 99))
def test_block_sums_equal_plain_weighted_sums(compiled, sites, correlated, count, seed):
    rng = np.random.default_rng(seed)
    outputs, values = 5 + rng.normal(size=(count, sites)), rng.lognormal(size=(count, 2))
    log_weights, log_ratio = rng.normal(size=(2, count))
    whiteners = rng.uniform(0.3, 1, (70, sites, sites)) * np.tri(sites)
    whiteners *= 1 if correlated else np.eye(sites)
    readings = outputs[rng.integers(count, size=70)]
    gauges = Gauges(readings, whiteners if correlated else whiteners.diagonal(0, 1, 2))
    pool = Pool(outputs, values, log_weights, log_ratio)
    totals, statistics = pool.summarise(gauges, LEVELS, compiled)
    for row in (0, 69):
        misfit = (((readings[row] - outputs) @ whiteners[row].T) ** 2).sum(axis=1)
        log_mass = special.logsumexp(log_weights - misfit / 2)
        weights = np.exp(log_weights - misfit / 2 - log_mass)
        kl = max(0, weights @ (log_ratio - misfit / 2) - log_mass)
        wanted = log_mass, 1 / (weights @ weights), weights @ misfit, kl
        assert [part[row] for part in totals] == pytest.approx(wanted, rel=1e-4, abs=1e-4)
        for column, (mean, sd, *ends) in zip(values.T, statistics[row], strict=True):
            assert mean == pytest.approx(weights @ column, rel=1e-4)
            assert sd == pytest.approx(np.sqrt(weights @ (column - mean) ** 2), rel=1e-3)
            for end, level in zip(ends, LEVELS, strict=True):
                assert weights[column < end - 1e-9].sum() < level + 1e-4
                assert weights[column < end + 1e-9].sum() > level - 1e-4


@pytest.mark.parametrize(
    "function",
    [np.sin, np.abs, np.floor, lambda x: np.tanh(40 * (x - 0.3)), lambda x: np.exp(-50 * x * x)],
)
def test_interpolation_meets_its_tolerance_from_few_rows(function):
    readings = np.sort(np.r_[np.random.default_rng(0).normal(size=50_000), 1e6].round(4))
    solved = []

    def solve(rows):
        solved.extend(rows)
        return Solved(function(readings[rows])[:, None], readings[rows] > 1.234)

    numbers, verdicts = interpolate(readings, 0.2, solve, np.ones_like)
    assert np.abs(numbers[:, 0] - function(readings)).max() < TOLERANCE
    assert (verdicts == (readings > 1.234)).all()
    assert len(solved) < 500


@pytest.mark.parametrize("sd", [1e-9, 1e-3, 0.1, 10])
def test_binned_predictive_quantiles_are_right_for_any_noise(sd):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 0.01, 3000), np.full(1000, 2.0), 5 + rng.lognormal(0, 1, 3000)]
    weights = rng.uniform(0.5, 1, len(values))
    readings = np.r_[values[::70], 1, 2 - sd, 2 + sd]
    wanted = special.ndtr((readings[:, None] - values) / sd) @ weights / weights.sum()
    found = Predictive.of(values, weights).below(readings, np.full(len(readings), sd))
    assert found == pytest.approx(wanted, abs=0.003)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_narrow_peak_keeps_its_width_beside_a_distant_one(compiled):
    rng = np.random.default_rng(0)
    peaks = np.repeat([0.0, 1.0], [3000, 3100])
    values = (peaks + 1e-6 * rng.normal(size=len(peaks)))[:, None]
    pool = Pool(peaks[:, None], values, np.zeros(len(peaks)), np.zeros(len(peaks)))
    gauges = Gauges(np.array([[0.0], [1.0]]), np.full((2, 1), 20.0))
    sds = pool.summarise(gauges, LEVELS, compiled)[1][:, 0, 1]
    assert sds == pytest.approx([values[:3000].std(), values[3000:].std()], rel=1e-4)
