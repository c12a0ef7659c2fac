"""Small probabilities, against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import uqpop as uq
from tests.analysis.limit_states import CASES

NORMALS = dict.fromkeys("xy", stats.norm())
sf = stats.norm.sf


def prior_of(function, initial=NORMALS, conditions=None):
    return uq.standard_prior(uq.Model(function, initial, True, conditions), samples=4096)


def strength():
    return prior_of(
        lambda r, s: {"g": r - s, "load": r}, {"r": stats.norm(10, 1), "s": stats.norm(3, 1)}
    )


def test_strength_less_stress_before_and_after_a_reading():
    prior = strength()
    posterior = prior.infer({"load": 9}, {"load": 1})
    assert prior.predict().probability("g", below=0) == pytest.approx(3.7e-7, rel=0.1)
    assert posterior.predict().probability("g", below=0) == pytest.approx(5.6e-8, rel=0.1)
    assert prior.probability("r", above=16) == pytest.approx(sf(6), rel=0.1)
    assert posterior.probability("r", below=5.5) == pytest.approx(sf(4 / 0.5**0.5), rel=0.1)
    noisy = posterior.predict({"g": 0.5}).probability("g", below=0)
    assert noisy == pytest.approx(sf(6.5 / 1.75**0.5), rel=0.1)


def test_the_workings_of_a_plane_limit_state_are_those_of_form():
    result = uq.reliability(strength().predict({"g": 0.5}), "g", below=0)
    assert result.probability == pytest.approx(sf(7 / 1.5), abs=4 * result.error)
    assert result.error < 0.03 * result.probability
    assert result.index == pytest.approx(7 / 1.5, abs=0.02)
    assert result.design_point == pytest.approx({"r": 10 - 7 / 2.25, "s": 3 + 7 / 2.25}, abs=0.01)
    assert result.importance.to_dict() == pytest.approx({"r": 4 / 9, "s": 4 / 9, "noise": 1 / 9})
    assert "44.4%" in repr(result)


@pytest.mark.parametrize("name", CASES)
def test_the_usual_benchmarks(name):
    function, initial, exact = CASES[name]
    found = prior_of(function, initial).predict().probability("g", below=0)
    assert found == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(
    ("function", "limits", "exact"),
    [
        # No slope leads to the second region, which holds nearly all of the probability.
        (lambda x, y: np.minimum(6 - x, 1e4 * (5 + y)), {"below": 0}, sf(6) + sf(5)),
        (lambda x, y: x * x + y * y, {"above": 40}, np.exp(-20)),
        (lambda x, y: 1.0 * (x + y > 7), {"above": 0.5}, sf(7 / 2**0.5)),
        (lambda x, y: np.floor(np.abs(x)), {"above": 4}, 2 * sf(5)),
        (lambda x, y: x * x + y * y, {"above": 2, "below": 2 + 1e-5}, 0.5e-5 / np.e),
    ],
    ids=["hidden region", "ring", "flat", "steps", "thin shell"],
)
def test_awkward_events(function, limits, exact):
    prediction = prior_of(lambda x, y: {"g": function(x, y)}).predict()
    assert prediction.probability("g", **limits) == pytest.approx(exact, rel=0.1)


def test_the_tail_is_that_of_the_population_and_of_a_posterior_with_two_peaks():
    model = uq.Model(lambda x: {"q": x, "square": x * x}, {"x": stats.norm(0, 2)}, True)
    population = uq.population_prior(model, {"q": stats.norm(1, 0.5)})
    assert population.probability("x", above=3.5) == pytest.approx(sf(5), rel=0.1)
    posterior = uq.standard_prior(model).infer({"square": 4}, {"square": 0.5})

    def mass(low, high):
        return integrate.quad(
            lambda x: np.exp(-x * x / 8 - 2 * (x * x - 4) ** 2), low, high, epsabs=0
        )[0]

    assert posterior.probability("x", below=-2.6) == pytest.approx(
        mass(2.6, 4) / mass(0, 4) / 2, rel=0.1
    )


def test_a_random_condition_a_curve_and_heavy_tailed_noise_are_searched_too():
    prior = prior_of(
        lambda x, y, load: {"g": x + load}, conditions={"load": stats.uniform(-20, 40)}
    )
    result = uq.reliability(prior, "g", above=12, conditions={"load": stats.norm(0, 2)})
    assert result.probability == pytest.approx(sf(12 / 5**0.5), rel=0.1)
    assert result.design_point["load"] == pytest.approx(9.6, abs=0.01)
    curve = prior.predict(conditions={"load": [0, 1, 5]}).probability("g", above=5)
    assert curve == pytest.approx(sf([5, 4, 0]), rel=0.1)
    noisy = prior.predict({"g": stats.laplace()}, conditions={"load": 0})
    assert noisy.probability("g", above=18) == pytest.approx(np.exp(-17.5) / 2, rel=0.1)


def test_a_surrogates_error_counts_and_runs_of_the_model_remove_it():
    model = uq.Model(lambda x, y: {"g": x + 0.1 * y * y}, NORMALS, True)
    surrogate = uq.train(model, runs=40, order=1, method="least_squares", workers=1)
    prior = uq.standard_prior(surrogate, samples=4096)
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-6, 6, 121)] * 2))
    chances = sf(5, surrogate(x=x, y=y)["g"], surrogate.error_at(x=x, y=y)["g"])
    carried = np.average(chances, weights=np.exp(-(x * x + y * y) / 2))
    assert prior.predict().probability("g", above=5) == pytest.approx(carried, rel=0.1)
    result = uq.reliability(prior, "g", above=5, model=model, workers=1)
    assert result.probability == pytest.approx(
        stats.norm.expect(lambda y: sf(5 - 0.1 * y * y)), rel=0.1
    )
    assert result.runs < 60


@pytest.mark.parametrize("seed", [0, 2])
def test_a_process_that_is_too_sure_of_a_surrogates_tail_is_not_believed(seed):
    laws = {"e": stats.lognorm(0.04), "d": stats.norm(15, 0.2), "p": stats.gumbel_r(100, 6)}
    model = uq.Model(lambda e, d, p: {"tip": 1000 * p / e / d**3}, laws, True)
    prior = uq.standard_prior(uq.train(model, 16, seed=seed))
    z, weights = np.polynomial.hermite_e.hermegauss(30)
    chances = laws["p"].sf(0.057 * np.exp(0.04 * z[:, None]) * (15 + 0.2 * z) ** 3)
    exact = weights @ chances @ weights / (2 * np.pi)
    found = uq.reliability(prior, "tip", above=57, model=model, seed=seed).probability
    assert found == pytest.approx(exact, rel=0.05)


def test_an_expensive_model_is_run_only_as_often_as_reported():
    (function, initial, exact), calls = CASES["rare oscillator"], []
    model = uq.Model(lambda **inputs: calls.append(1) or function(**inputs), initial)
    result = uq.reliability(uq.standard_prior(model), "g", below=0, model=model, workers=1)
    assert result.probability == pytest.approx(exact, rel=0.1)
    assert len(calls) - 1 <= result.runs < 150  # one more finds the outputs' names


def test_an_early_end_of_life_is_searched_for_given_survival():
    prior = prior_of(
        lambda x, t: {"wear": np.exp(0.3 * x) * t}, {"x": stats.norm()}, {"t": stats.uniform(0, 10)}
    )
    times, life = {"t": np.linspace(0, 10, 21)}, stats.lognorm(0.3, scale=2)
    new, old = (prior.remaining_life("wear", 2, times, now=now) for now in (None, 2))
    assert new.probability("life", below=0.4) == pytest.approx(life.cdf(0.4), rel=0.1)
    assert old.probability("life", above=7) == pytest.approx(2 * life.sf(9), rel=0.1)
    assert old.probability("life", below=0) == 0


def test_only_what_is_impossible_has_no_probability():
    prior = prior_of(lambda x: {"g": x}, {"x": stats.uniform(0, 1)})
    assert prior.probability("x", above=1) == 0
    assert prior.probability("x", above=1 - 1e-8) == pytest.approx(1e-8, rel=0.1)
    result = uq.reliability(strength(), "g", below=-20)
    assert 0 < result.probability < 1e-15
    assert "upper bound" in repr(result)


def test_a_tail_that_no_data_have_shown_is_named():
    model = uq.Model(lambda x: {"q": x}, {"x": stats.norm(0, 3)}, True)
    table = pd.DataFrame({"q": np.random.default_rng(0).normal(size=40)})
    result = uq.reliability(uq.population_prior(model, table, {"q": 0.1}), "x", above=4)
    assert "40 individuals" in repr(result)


def test_an_event_beside_undefined_outputs_is_refused():
    prediction = prior_of(lambda x, y: {"g": np.where(x < 5.1, x, np.nan)}).predict()
    with pytest.raises(uq.UqpopError, match='no finite "g" next to this event'):
        prediction.probability("g", above=5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": "gg", "below": 0}, 'Unknown output "gg"'),
        ({"name": "g"}, "Give above=, below= or both"),
        ({"name": "r", "below": 0, "model": strength().model}, "refines an output"),
        ({"name": "g", "below": 0, "model": strength().model, "budget": 3}, "at least 12 runs"),
    ],
)
def test_a_senseless_question_is_refused_by_name(arguments, words):
    with pytest.raises(uq.UqpopError, match=words):
        uq.reliability(strength(), **arguments)


@pytest.mark.parametrize("root", [2.5, 4])
def test_a_posteriors_faint_twin_has_its_probability(root):
    prior = prior_of(lambda a: {"y": a * a}, {"a": stats.norm(2, 1)})
    found = prior.infer({"y": root**2}, {"y": 0.1}).probability("a", below=0)
    assert found == pytest.approx(1 / (1 + np.exp(4 * root)), rel=0.1)


@pytest.mark.parametrize("far", [0.09, 0.5])
def test_a_posteriors_heavy_tail_has_its_probability(far):
    def density(x):
        return stats.t.pdf(x / 0.003, 3) / 0.003 * np.exp(-x * x / 2)

    prior = prior_of(lambda x, y: {"q": x, "r": y})
    posterior = prior.infer({"q": 0, "r": 1}, {"q": uq.noise.Student(0.003, 3), "r": 0.01})
    wanted = integrate.quad(density, far, 9, epsabs=0)[0]
    assert posterior.probability("x", above=far) == pytest.approx(wanted, rel=0.1)
