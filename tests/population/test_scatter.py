"""Categories whose individuals scatter by different amounts."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from tests.population.long_tables import line, prior_of, simulated


def test_each_supplier_keeps_its_own_scatter(tmp_path):
    rng, careless = np.random.default_rng(0), np.arange(200) < 60
    rates = rng.normal(1, np.where(careless, 0.3, 0.05))
    laws = {"a": stats.norm(1, 0.3), "b": rates[:, None]}
    table = simulated(line, laws, rng.uniform(0, 10, (200, 4)), 0.2, rng)
    table["supplier"] = np.where(careless, "B", "A").repeat(4)
    initial = {"a": stats.norm(0, 3), "b": stats.norm(1, 2)}
    prior = prior_of(line, initial, table, None, covariates=["supplier"])
    prior.save(tmp_path / "prior.npz")
    loaded = uq.load(tmp_path / "prior.npz")
    for supplier, own in {"A": rates[~careless], "B": rates[careless], None: rates}.items():
        given = loaded.given(supplier=supplier)
        assert dict(given.sd) == pytest.approx({"a": 0.3, "b": own.std()}, rel=0.2)
    # A part of unknown make is one or the other, and not something in between.
    far = 0.3 * stats.norm.sf(0.5 / rates[careless].std())
    assert prior.probability("b", above=rates.mean() + 0.5) == pytest.approx(far, rel=0.4)


def test_suppliers_that_scatter_alike_keep_one_spread():
    rng, laws = np.random.default_rng(0), {"a": stats.t(3, 1, 0.3), "b": stats.norm(1, 0.2)}
    table = simulated(line, laws, rng.uniform(0, 10, (120, 4)), 0.2, rng)
    table["supplier"] = rng.choice(list("ABC"), 120).repeat(4)
    prior = prior_of(
        line, dict.fromkeys("ab", stats.norm(1, 3)), table, None, covariates=["supplier"]
    )
    sds = np.array([list(prior.given(supplier=name).sd.values()) for name in "ABC"])
    assert sds == pytest.approx(np.tile(sds[0], (3, 1)), rel=0.03)


def test_a_careless_supplier_that_is_read_early_is_not_taken_for_noise():
    def proportional(b, t):
        return line(0, b, t)

    rng, careless = np.random.default_rng(0), (np.arange(100) < 50)[:, None]
    rates = rng.normal(1, np.where(careless, 0.3, 0.1))
    times = np.where(careless, rng.uniform(2, 6, (100, 1)), rng.uniform(4, 10, (100, 1)))
    table = simulated(proportional, {"b": rates}, times, 0, rng).assign(careless=careless)
    table["supplier"] = table.pop("careless").map({True: "B", False: "A"})
    prior = prior_of(proportional, {"b": stats.norm(1, 1)}, table, None, covariates=["supplier"])
    assert not prior.noise
    assert prior.given(supplier="B").sd["b"] == pytest.approx(rates[careless].std(), rel=0.1)
