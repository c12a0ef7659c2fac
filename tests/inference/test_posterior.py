"""Posteriors against quadrature and closed forms."""

import numpy as np
import pytest
from scipy import stats

import uqpop as uq
from uqpop.dogbone import DATA, NOISE, POPULATION

METHODS = ["auto", "rejection", "emcee", "smc"]


@pytest.fixture(scope="module")
def prior():
    return uq.population_prior(uq.dogbone.surrogate(), POPULATION)


def assert_dogbone(found, modulus, ratio, kl, tolerance=0.02):
    for name, (mean, sd) in {"E": np.multiply(modulus, 1e9), "nu": ratio}.items():
        assert found.mean[name] == pytest.approx(mean, abs=tolerance * sd)
        assert found.sd[name] == pytest.approx(sd, rel=tolerance)
    assert found.kl == pytest.approx(kl, abs=tolerance)


def test_the_dogbone_matches_quadrature_on_independent_solves(prior):
    posterior = prior.infer(DATA, NOISE)
    assert_dogbone(prior, (194.97, 2.946), (0.29995, 0.02887), 0.909)
    assert_dogbone(posterior.standard, (195.16, 8.58), (0.31564, 0.01588), 0.9625)
    assert_dogbone(posterior, (194.83, 2.871), (0.31542, 0.01040), 1.8548)
    assert posterior.log_evidence == pytest.approx(12.333, abs=0.005)
    assert posterior.standard.log_evidence == pytest.approx(12.338, abs=0.005)
    assert posterior.information_gain == pytest.approx(0.927, abs=0.005)
    assert (posterior.status, posterior.method) == ("ok", "reweight")


@pytest.mark.parametrize("method", METHODS[1:])
def test_every_sampler_gives_the_population_posterior_and_leaves_numpys_state(prior, method):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    posterior = prior.infer(DATA, NOISE, method)
    assert_dogbone(posterior, (194.83, 2.871), (0.31542, 0.01040), 1.8548, tolerance=0.04)
    assert posterior.log_evidence == pytest.approx(12.333, abs=0.02)
    assert posterior.method == method
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def linear(row, variance):
    initial = {"a": stats.norm(0.4, variance**0.5), "b": stats.norm(0, variance**0.5)}
    return uq.Model(lambda a, b: {"p": row[0] * a + row[1] * b, "y": 2 * a - b}, initial, True)


@pytest.mark.parametrize(
    ("model", "variance", "updated", "covariance", "standard", "population", "precision"),
    [
        (
            linear((2, -1), 0.15),
            0.3,
            (0.12, 0.14),
            (0.078, 0.036, 0.132),
            (0.25529, 0.07235),
            (0.20700, 0.09650),
            (444.4, 73.3),
        ),
        (
            linear((1, 3), 0.1),
            0.25,
            (0.37, -0.09),
            (0.0925, -0.0225, 0.0325),
            (0.26333, 0.06833),
            (0.21591, -0.03245),
            (2370, 100),
        ),
    ],
)
def test_sampling_gives_the_papers_linear_examples(
    model, variance, updated, covariance, standard, population, precision
):
    prior = uq.population_prior(model, {"p": stats.norm(0.1, variance**0.5)})
    posterior = prior.infer({"y": 0.39}, {"y": 0.1**0.5})
    for found, means in (prior, updated), (posterior.standard, standard), (posterior, population):
        for name, mean in zip("ab", means, strict=True):
            assert found.mean[name] == pytest.approx(mean, abs=0.02 * found.sd[name])
    found = np.cov(prior.values.T, aweights=prior.weights)
    assert found[np.triu_indices(2)] == pytest.approx(covariance, rel=0.02)
    found = np.linalg.inv(np.cov(posterior.values.T, aweights=posterior.weights))
    assert (np.linalg.det(found), np.trace(found)) == pytest.approx(precision, rel=0.02)


LINE = uq.standard_prior(uq.Model(lambda a: {"q": a}, {"a": stats.norm(0, 1)}, vectorized=True))


def test_repeats_give_the_conjugate_posterior_and_evidence():
    data, sd = np.array([0.3, 0.9, 0.5, 0.1]), 0.5
    posterior, variance = LINE.infer({"q": data}, {"q": sd}), 1 / (1 + 4 / sd**2)
    exact = stats.norm(variance * data.sum() / sd**2, variance**0.5)
    assert posterior.interval(0.9)["a"] == pytest.approx(exact.interval(0.9), abs=1e-3)
    joint = stats.multivariate_normal(cov=1 + sd**2 * np.eye(4))
    assert posterior.log_evidence == pytest.approx(joint.logpdf(data), abs=1e-3)
    assert stats.kstest(posterior.sample(5000)["a"], exact.cdf).statistic < 0.02


def test_a_second_update_equals_both_at_once_and_the_evidences_add():
    first = LINE.infer({"q": 0.3}, {"q": 0.5})
    second, both = first.infer({"q": 0.9}, {"q": 0.5}), LINE.infer({"q": [0.3, 0.9]}, {"q": 0.5})
    assert second.mean["a"] == pytest.approx(both.mean["a"])
    assert second.log_evidence == pytest.approx(
        stats.norm.logpdf(0.9, 0.24, np.sqrt(0.2 + 0.25)), abs=1e-3
    )
    assert first.log_evidence + second.log_evidence == pytest.approx(both.log_evidence)


def test_each_reading_may_have_its_own_conditions():
    model = uq.Model(
        lambda a, dose, t: {"c": a * dose * t},
        {"a": stats.norm(0, 1)},
        True,
        {"dose": stats.uniform(0, 5), "t": stats.uniform(0, 9)},
    )
    posterior = uq.standard_prior(model).infer(
        {"c": [1.1, 2.9]}, {"c": 1}, conditions={"dose": 2, "t": [1, 3]}
    )
    mean, sd = (2 * 1.1 + 6 * 2.9) / 41, 41**-0.5
    assert (posterior.mean["a"], posterior.sd["a"]) == pytest.approx((mean, sd), abs=1e-3)
    assert posterior.predict(conditions={"t": 5}).mean["c"] == pytest.approx(10 * mean, abs=1e-2)


def test_results_repeat_without_a_seed_and_differ_with_one(prior):
    again = uq.population_prior(prior.model, POPULATION)
    assert again.infer(DATA, NOISE).sample(5).equals(prior.infer(DATA, NOISE).sample(5))
    assert uq.population_prior(prior.model, POPULATION, seed=1).mean["E"] != prior.mean["E"]


def test_a_posterior_prints_its_answer_and_how_far_to_trust_it(prior):
    text = str(prior.infer(DATA, NOISE))
    for words in ("Population posterior", "0.3154", "gain 92.7%", "Monte Carlo error"):
        assert words in text


def test_the_most_probable_whole_numbers_are_found_with_the_rest():
    initial = {"n": stats.poisson(3000), "k": stats.binom(2000, 0.4), "b": stats.norm(0, 30)}
    model = uq.Model(lambda n, k, b: {"y": n + b, "z": k + 0.1 * n}, initial, vectorized=True)
    peak = uq.standard_prior(model).infer({"y": 3060, "z": 1090}, {"y": 10, "z": 20}).map
    n, k = np.meshgrid(np.arange(2900, 3200), np.arange(700, 900))
    levels = initial["n"].logpmf(n) + initial["k"].logpmf(k)
    levels += stats.norm.logpdf(3060, n, 1000**0.5) + stats.norm.logpdf(1090, k + 0.1 * n, 20)
    assert (peak["n"], peak["k"]) == (n.flat[levels.argmax()], k.flat[levels.argmax()])
    assert peak["b"] == pytest.approx(0.9 * (3060 - peak["n"]), abs=0.01)
