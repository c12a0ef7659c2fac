"""Tables whose stated noise is far from their true one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.population.long_tables import DECAY, DECAYS, decay, line, prior_of, simulated

LINES, WIDE = {"a": stats.norm(0, 0.5), "b": stats.norm(1, 0.1)}, stats.norm(0, 3)


@pytest.mark.parametrize("stated", [0.1, 5e-4])
def test_too_little_is_made_up_with_no_reading_to_spare(stated):
    rng = np.random.default_rng(0)
    table = simulated(line, LINES, rng.uniform(0, 8, (400, 2)), 0.5, rng)
    prior = prior_of(line, dict.fromkeys("ab", WIDE), table, stated)
    assert dict(prior.sd) == pytest.approx({"a": 0.5, "b": 0.1}, rel=0.25)
    design = np.array([[1, 1], [1, 2]])
    exact = np.linalg.inv(design.T @ design / 0.5**2 + np.diag([0.5**-2, 0.1**-2]))
    posterior = prior.infer({"y": [1.3, 1.8]}, conditions={"t": [1, 2]})
    assert list(posterior.sd.values()) == pytest.approx(np.sqrt(np.diag(exact)), rel=0.25)


@pytest.mark.parametrize("times", [3, 100])
def test_too_much_does_not_narrow_the_population(times):
    rng = np.random.default_rng(0)
    table = simulated(line, LINES, rng.uniform(0, 8, (400, 6)), 0.3, rng)
    right, prior = (prior_of(line, dict.fromkeys("ab", WIDE), table, n * 0.3) for n in (1, times))
    assert dict(prior.sd) == pytest.approx(dict(right.sd), rel=0.05)
    assert prior.noise == {"y": times * 0.3}
    assert "Model error" not in str(prior)


@pytest.mark.parametrize("kind", [uq.noise.Relative, uq.noise.Lognormal])
def test_nor_does_too_large_a_share(kind):
    rng = np.random.default_rng(0)
    table = simulated(decay, DECAYS, rng.uniform(0, 5, (200, 5)), 0, rng, 0.05)
    right, prior = (prior_of(decay, DECAY, table, kind(share)) for share in (0.05, 0.25))
    assert dict(prior.sd) == pytest.approx(dict(right.sd), rel=0.03)


def test_a_column_of_tolerances_keeps_its_proportions():
    rng = np.random.default_rng(0)
    sds = rng.choice([0.05, 1.0], (200, 6))
    table = simulated(line, LINES, rng.uniform(0, 8, sds.shape), sds, rng)
    right, prior = (
        prior_of(line, dict.fromkeys("ab", WIDE), table.assign(sd=n * sds.ravel()), "sd")
        for n in (1, 3)
    )
    assert dict(prior.sd) == pytest.approx(dict(right.sd), rel=0.03)


def test_copies_of_rows_count_once_under_stated_noise_too():
    rng = np.random.default_rng(0)
    table = simulated(line, LINES, rng.uniform(0, 8, (100, 2)), 0.5, rng)
    clean, doubled = (
        prior_of(line, dict.fromkeys("ab", WIDE), own, 0.5)
        for own in (table, pd.concat([table, table]))
    )
    assert doubled.sd == clean.sd
