import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from uqpop.arrays import sobol_normal
from uqpop.inference.fleet.bins import Bins, Ranked
from uqpop.inference.fleet.interpolation import TOLERANCE, Solved, interpolate
from uqpop.inference.fleet.pool import Pool
from uqpop.inference.predictive import Predictive
from uqpop.likelihood.normal import NormalReadings
from uqpop.sampling.target import WeightedSample

LEVELS = np.array([0.05, 0.95])


@pytest.mark.parametrize("compiled", [False, True])
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 7), st.integers(0, 2), st.integers(50, 3000), st.integers(0, 99))
def test_pooled_sums_equal_plain_weighted_sums(compiled, sites, patterns, count, seed):
    rng = np.random.default_rng(seed)
    outputs, values = 5 + rng.normal(size=(count, sites)), rng.lognormal(size=(count, 2))
    log_weights, log_ratio = rng.normal(size=(2, count))
    widths, loadings = rng.uniform(1, 3, (40, sites)), rng.normal(size=(40, sites, patterns))
    readings = outputs[rng.integers(count, size=40)]
    weighted = WeightedSample(
        values, special.softmax(log_weights), log_ratio, special.logsumexp(log_weights)
    )
    bins, normal = (
        Bins.of(Ranked.of(values, np.ones(count, bool)), 8192),
        NormalReadings.of(readings, widths, loadings),
    )
    totals, masses = Pool(outputs, weighted, compiled).sums(normal, np.inf, bins.labels, bins.size)
    statistics = bins.statistics(masses, LEVELS)[0]
    for row in (0, 39):
        gaps, covariance = (
            readings[row] - outputs,
            np.diag(widths[row] ** 2) + loadings[row] @ loadings[row].T,
        )
        misfit = np.vecdot(gaps @ np.linalg.inv(covariance), gaps)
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


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_a_learned_proposal_keeps_few_samples_and_gives_the_closed_form(compiled, offset):
    rng = np.random.default_rng(0)
    scores = sobol_normal(2**17, 3, rng)
    # The smaller part lies so far from the centre that it needs double precision.
    far, scores = scores[:, 2:] > special.ndtri(0.6), scores[:, :2]
    share = 0.4 if offset else 1.0
    readings, sds = rng.normal(0.5, 0.1, (100, 2)), rng.uniform(0.3, 0.4, (100, 2))
    normal = NormalReadings.of(readings + offset, sds, np.zeros((100, 2, 0)))
    pool = Pool(scores + offset * far, WeightedSample.of_initial(scores), compiled)
    forecast, log_ranks = pool.forecast(normal), np.log((np.arange(2**17) + 0.5) / 2**17)
    kept = pool.proposed(normal, forecast, 1500 / forecast.size, log_ranks)
    bins = Bins.of(Ranked.of(scores, np.ones(2**17, bool)), 512)
    totals, masses = pool.sums(normal, np.inf, bins.labels, bins.size, kept=kept)
    assert len(kept.rows) < 2**17 / 10
    assert totals.size.min() > 1000
    means, spreads = readings / (1 + sds**2), sds / np.hypot(1, sds)
    wanted = np.stack([means, spreads, *(means + z * spreads for z in special.ndtri(LEVELS))], -1)
    assert (np.abs(bins.statistics(masses, LEVELS)[0] - wanted) < 0.03 * spreads[..., None]).all()
    log_mass = np.log(spreads * stats.norm.pdf(readings / np.hypot(1, sds)) * (2 * np.pi) ** 0.5)
    assert totals.log_mass == pytest.approx(np.log(share) + log_mass.sum(axis=1), abs=0.01)


@pytest.mark.parametrize("law", [stats.uniform(), stats.norm(), stats.lognorm(1.5)])
def test_bins_give_a_posterior_or_say_that_they_are_too_coarse(law):
    values = law.ppf((np.arange(2**16) + 0.5) / 2**16)
    bins = Bins.of(Ranked.of(values[:, None], np.ones(2**16, bool)), 512)
    centres, sds = np.meshgrid(law.ppf([0.02, 0.5, 0.98]), np.geomspace(0.003, 1, 12))
    weights = stats.norm.pdf(values, centres.reshape(-1, 1), sds.reshape(-1, 1))
    weights /= weights.sum(axis=1, keepdims=True)
    masses = np.array([np.bincount(bins.labels[:, 0], own, bins.size) for own in weights]).T
    found, fine = bins.statistics(masses, LEVELS)
    assert 5 < fine.sum() < len(fine)
    for own, (statistics,) in zip(weights[fine], found[fine], strict=True):
        mean, ends = own @ values, np.quantile(values, LEVELS, weights=own, method="inverted_cdf")
        sd = np.sqrt(own @ (values - mean) ** 2)
        assert statistics == pytest.approx([mean, sd, *ends], abs=0.01 * sd)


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
    pool = Pool(peaks[:, None], WeightedSample.of_initial(values), compiled)
    readings = np.tile([[0.0], [1.0]], (20, 1))
    normal = NormalReadings.of(readings, 0 * readings + 0.05, np.zeros((40, 1, 0)))
    bins = Bins.of(Ranked.of(values, peaks >= 0), 4096)
    sds = bins.statistics(pool.sums(normal, np.inf, bins.labels, bins.size)[1], LEVELS)[0][:2, 0, 1]
    assert sds == pytest.approx([values[:3000].std(), values[3000:].std()], rel=1e-4)
