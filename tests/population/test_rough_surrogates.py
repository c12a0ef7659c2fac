"""A surrogate that errs much over its whole range, and little where the population lies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

INITIAL = {"a": stats.norm(1, 0.3), "rate": stats.norm(0, 0.7), "power": stats.uniform(0.5, 1.5)}


def wear(a, rate, power, t):
    return {"y": a + np.exp(rate) * (t / 10) ** power}


MODEL = uq.Model(wear, INITIAL, True, {"t": stats.uniform(0, 40)})


@pytest.fixture(scope="module")
def surrogate():
    return uq.train(MODEL, runs=150, method="gaussian_process", transform="log")


@pytest.mark.parametrize("noise", [None, {"y": 0.04}])
def test_a_table_gets_about_the_prior_that_an_exact_surrogate_gives(surrogate, noise):
    assert surrogate.error_sd(np.array([0])) > 0.2
    rng = np.random.default_rng(0)
    t, truth = rng.uniform(0.5, 20, (40, 9)), rng.normal([1, 0, 1.2], [0.1, 0.2, 0.08], (40, 3))
    table = {"t": t.ravel(), "y": rng.normal(wear(*truth.T[..., None], t)["y"], 0.04).ravel()}
    table = pd.DataFrame(table, pd.Index(np.arange(40).repeat(9), name="part"))
    exact = uq.Model(lambda **inputs: surrogate(**inputs), INITIAL, True, MODEL.conditions)
    wanted, found = (uq.population_prior(own, table, noise) for own in (exact, surrogate))
    for name in INITIAL:
        assert found.mean[name] == pytest.approx(wanted.mean[name], abs=0.05 * wanted.sd[name])
        assert 0.9 < found.sd[name] / wanted.sd[name] < 1.5  # the error's own doubt is added
    assert found.noise == pytest.approx(wanted.noise, rel=0.1)


@pytest.mark.parametrize("notch", [np.zeros(40), np.linspace(0, 1, 40)])
def test_rows_that_hold_by_definition_change_nothing_under_a_surrogate(notch):
    initial = {name: INITIAL[name] for name in ("rate", "power")}
    rough = uq.train(
        uq.Model(wear, initial, True, {"t": stats.uniform(0, 40), "a": stats.uniform()}), 100
    )
    rng, index = np.random.default_rng(0), pd.Index(np.arange(40).repeat(6), name="part")
    t, truth = rng.uniform(5, 30, (40, 6)) * (np.arange(6) > 0), rng.normal([0, 1.2], 0.1, (40, 2))
    y = wear(notch[:, None], *truth.T[..., None], t)["y"] + rng.normal(0, 0.1, t.shape) * (t > 0)
    y[0, 0] += 1e-15
    table = pd.DataFrame({"t": t.ravel(), "a": notch[index], "y": y.ravel()}, index)
    wanted, found = (uq.population_prior(rough, own) for own in (table[table["t"] > 0], table))
    assert found.noise == pytest.approx(wanted.noise, rel=0.01)


@pytest.mark.parametrize("population", [stats.norm(2, 0.23), stats.norm(2, 0.23).rvs(200, 0)])
def test_one_output_is_not_blurred_by_errors_that_lie_elsewhere(surrogate, population):
    given = {"y": population} if hasattr(population, "rvs") else pd.DataFrame({"y": population})
    wanted, found = (
        uq.population_prior(own, given, conditions={"t": 10}).predict(conditions={"t": 10})
        for own in (MODEL, surrogate)
    )
    assert found.sd["y"] == pytest.approx(wanted.sd["y"], rel=0.03)


def test_every_output_of_a_plain_table_counts():
    def three(a, rate, power):
        return {f"y{t}": wear(a, 2 * rate, power, t)["y"] for t in (2, 10, 25)}

    rough = uq.train(uq.Model(three, INITIAL, True), 80, method="gaussian_process", transform="log")
    truth = np.random.default_rng(0).normal([1, 0, 1.2], [0.1, 0.2, 0.08], (200, 3))
    found = uq.population_prior(rough, pd.DataFrame(three(*truth.T)))
    assert [found.sd[name] for name in INITIAL] == pytest.approx(truth.std(axis=0), rel=0.1)


def test_one_error_for_all_neither_narrows_the_spread_nor_averages_out():
    def aged(rate, energy, t, heat):
        return {"y": 0.05 + np.exp(rate + 11605 * energy * (1 / 333 - 1 / heat)) * t**0.7}

    initial = {"rate": stats.norm(-7.5, 0.6), "energy": stats.uniform(0.1, 0.6)}
    conditions = {"t": stats.uniform(500, 15_000), "heat": stats.uniform(308, 50)}
    model, rng = uq.Model(aged, initial, True, conditions), np.random.default_rng(0)
    index = pd.Index(np.arange(900) // 6, name="part")
    table = {"t": rng.uniform(500, 15_000, 900), "heat": rng.uniform(313, 353, 150)[index]}
    table["y"] = rng.normal(aged(rng.normal(-7.5, 0.03, 150)[index], 0.4, **table)["y"], 0.005)
    misses = []
    for seed in range(6):
        rough = uq.train(model, runs=40, seed=seed)
        found = uq.population_prior(rough, pd.DataFrame(table, index), shared=["energy"])
        assert found.sd["rate"] > 0.027
        misses.append((found.mean["energy"] - 0.4) / found.sd["energy"])
    assert 0.3 < np.sqrt(np.mean(np.square(misses))) < 1.6
