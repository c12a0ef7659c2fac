"""Slips in tables whose individuals have too few readings to show them alone."""

import numpy as np
import pytest
from scipy import stats

from tests.population.long_tables import DECAY, DECAYS, decay, line, prior_of, simulated


def bend(top, half, base, t):
    return {"y": base + top * t / (half + t)}


LINES = {"a": stats.norm(0, 0.3), "b": stats.norm(1, 0.05)}
LINE = {"a": stats.norm(0, 2), "b": stats.norm(1, 0.5)}
BENDS = {"top": stats.norm(5, 0.4), "half": stats.lognorm(0.2, scale=2), "base": stats.norm(1, 0.2)}
BEND = {"top": stats.uniform(1, 11), "half": stats.uniform(0.2, 8), "base": stats.uniform(-2, 6)}
CASES = {
    "line": (line, LINE, LINES, 0.06, 3),
    "decay": (decay, DECAY, DECAYS, 0.15, 8),
    "bend": (bend, BEND, BENDS, 0.06, 3),
}


def slipped(table, size, rng):
    """The table with one reading in each of ten individuals moved by about `size`; and its rows."""
    rows = np.sort(3 * rng.choice(np.arange(10, 150), 10, replace=False) + rng.integers(3, size=10))
    table = table.copy()
    table.iloc[rows, -1] += size * rng.choice([-1, 1], 10) * rng.uniform(1, 2, 10)
    return table, rows


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_slips_among_three_readings_each_are_named_and_leave_the_prior_as_it_was(case, seed):
    (function, initial, laws, sd, size), rng = CASES[case], np.random.default_rng(seed)
    table = simulated(function, laws, rng.uniform(0.2, 8, (150, 3)), sd, rng)
    dirty, rows = slipped(table, size, rng)
    clean, prior = (prior_of(function, initial, own, None) for own in (table, dirty))
    assert clean.outliers.empty
    assert sorted(prior.outliers["row"]) == rows.tolist()
    assert prior.noise["y"] == pytest.approx(clean.noise["y"], rel=0.1)
    for name in laws:
        assert prior.sd[name] == pytest.approx(clean.sd[name], rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_far_batch_stays_in_a_sparse_table_that_also_has_slips(seed):
    rng, steep = np.random.default_rng(seed), np.arange(150)[:, None] < 6
    times = rng.uniform([0.2, 3.5, 7], [1, 4.5, 8], (150, 3))
    table = simulated(line, LINES, times, 0.06, rng)
    table["y"] += (0.5 * steep * times).ravel()
    dirty, rows = slipped(table, 3, rng)
    prior = prior_of(line, LINE, dirty, None)
    assert sorted(prior.outliers["row"]) == rows.tolist()
    assert prior.probability("b", above=1.3) == pytest.approx(6 / 150, rel=0.25)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("noise", [None, 0.06])
def test_a_slip_leaves_a_rare_supplier_where_it_is(noise, seed):
    rng, rare = np.random.default_rng(seed), (np.arange(100) < 8).repeat(8)
    table = simulated(line, LINES, rng.uniform(0.2, 10, (100, 8)), 0.06, rng)
    table["y"] += 2 * rare * table["t"] + 4 * np.isin(np.arange(800), [20, 300])
    table["supplier"] = np.where(rare, "new", "old")
    prior = prior_of(line, LINE, table, noise, covariates=["supplier"])
    assert sorted(prior.outliers["row"]) == [20, 300]
    assert prior.given(supplier="new").mean["b"] == pytest.approx(3, abs=0.06)


def test_slipped_decimal_points_are_named_where_noise_is_a_share_of_outputs_over_decades():
    rng, times = np.random.default_rng(0), np.tile(np.arange(0.0, 25, 4), (40, 1))
    table = simulated(decay, DECAYS, times, 0, rng, share=0.1)
    table.iloc[(rows := [10, 101, 160, 251]), 1] *= 10
    prior = prior_of(decay, DECAY, table, None)
    assert sorted(prior.outliers["row"]) == rows
    assert prior.noise["y"].share == pytest.approx(0.1, rel=0.15)
