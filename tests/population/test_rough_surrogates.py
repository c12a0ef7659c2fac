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
        assert found.mean[name] == pytest.approx(wanted.mean[name], abs=0.4 * wanted.sd[name])
        assert found.sd[name] == pytest.approx(wanted.sd[name], rel=0.25)
    assert found.noise == pytest.approx(wanted.noise, rel=0.1)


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
