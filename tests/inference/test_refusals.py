import numpy as np
import pytest
from scipy import stats

import uqpop as uq

MODEL = uq.Model(lambda a: {"x": a, "twice": 2 * a}, {"a": stats.uniform(0, 1)}, vectorized=True)
PRIOR = uq.population_prior(MODEL, {"x": stats.beta(3, 3)})


@pytest.mark.parametrize(
    ("data", "noise", "words"),
    [
        ({"X": 0.5}, {"x": 0.1}, 'Did you mean "x"'),
        ({"x": 0.5}, {"twise": 0.1}, 'Did you mean "twice"'),
        ({"x": 0.5}, {"twice": 0.1}, 'No noise is given for "x"'),
        *(
            ({"x": 0.5}, {"x": sd}, 'noise of "x"')
            for sd in (0, -1, np.nan, np.inf, "0.1", None, True)
        ),
        *(
            ({"x": value}, {"x": 0.1}, 'data for "x"')
            for value in (np.nan, np.inf, "big", None, [], [[1, 2]], np.array([1j]), 10**400)
        ),
        *(({"x": 0.5}, {"x": law}, "rounding swamps") for law in (1e-200, stats.t(4, 0, 1e-14))),
        ({}, {"x": 0.1}, "at least one output"),
        ({"x": 0.5}, 0.1, "noise must map"),
        ({"x": 2.0}, {"x": 0.1}, 'cannot produce "x" = 2: it gives .* to 1,.*Widen'),
        ({"x": 0.2, "twice": 1.6}, {"x": 0.01, "twice": 0.01}, "cannot produce these data"),
        ({"x": [0.2, 0.8]}, {"x": 0.01}, "Repeats .* scatter"),
        ({"x": 3.0}, {"x": stats.uniform(-0.1, 0.2)}, "produce these data"),
    ],
)
def test_bad_data_are_refused_with_their_cause(data, noise, words):
    with pytest.raises(uq.UqpopError, match=words):
        PRIOR.infer(data, noise)


@pytest.mark.parametrize(
    ("data", "noise", "words"),
    [
        (0.0, 2e-12, "rounding swamps"),
        (0.0, 1e-200, "Check their units and noise"),
        ([1.0] * 4, uq.Unknown(stats.loguniform(1e-15, 1)), "rounding swamps.*prior away from 0"),
    ],
)
def test_a_posterior_too_thin_for_any_chain_to_move_in_is_refused(data, noise, words):
    model = uq.Model(lambda a, b: {"x": a + b}, dict.fromkeys("ab", stats.norm()), True)
    with pytest.raises(uq.UqpopError, match=words):
        uq.standard_prior(model, samples=4096).infer({"x": data}, {"x": noise})


@pytest.mark.parametrize("law", [stats.uniform(0, 5), stats.halfnorm(0, 3)])
@pytest.mark.parametrize("kind", [uq.Unknown, uq.noise.Relative, uq.noise.Lognormal])
def test_identical_repeats_that_leave_no_posterior_are_refused(kind, law):
    prior = uq.standard_prior(uq.Model(lambda a: {"x": a}, {"a": stats.norm()}, True))
    with pytest.raises(uq.UqpopError, match=r"Identical repeats drive .*prior away from 0"):
        prior.infer({"x": [4.0, 4.0]}, {"x": kind(law)})


@pytest.mark.parametrize(
    ("data", "noise"),
    [
        ([0.5, 0.5], uq.Unknown(stats.uniform(0.01, 1))),
        ([0.5, 0.5], uq.Unknown(stats.gamma(2, 0, 0.1))),  # its density vanishes at 0
        ([0.5, 0.5, 0.6], uq.Unknown(stats.uniform(0, 1))),
        ([0.5, 0.5], uq.noise.Censored(uq.Unknown(stats.uniform(0, 1)), low=0.5)),
    ],
)
def test_identical_repeats_that_leave_a_posterior_are_answered(data, noise):
    assert PRIOR.infer({"x": data}, {"x": noise}).status == "ok"


def test_outputs_to_predict_must_be_names():
    with pytest.raises(uq.UqpopError, match="outputs must name"):
        PRIOR.predict(outputs=3)


def test_a_reading_just_past_the_range_is_answered():
    posterior = PRIOR.infer({"x": 1.02}, {"x": 0.01})
    truth = stats.truncnorm(-np.inf, -2, 1.02, 0.01)
    assert posterior.mean["a"] == pytest.approx(truth.mean(), abs=0.03 * truth.std())


def test_data_past_the_end_of_an_unbounded_distribution_are_refused():
    prior = uq.standard_prior(uq.Model(lambda a: {"x": a}, {"a": stats.norm(0, 1)}, True))
    with pytest.raises(uq.UqpopError, match='"a" at or past the very end'):
        prior.infer({"x": 8.2}, {"x": 0.1})


@pytest.mark.parametrize("method", ["reweight", "rejection"])
def test_a_method_that_keeps_too_few_samples_refuses(method):
    with pytest.raises(uq.UqpopError, match="too few"):
        PRIOR.infer({"x": 0.5}, {"x": 1e-5}, method)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: PRIOR.infer({"x": 0.5}, {"x": 0.1}, "gibbs"), "Unknown method"),
        (lambda: PRIOR.interval(90), "between 0 and 1"),
        (lambda: PRIOR.sample(0), "n must be"),
        (lambda: PRIOR.mean["A"], 'Did you mean "a"'),
        (lambda: uq.standard_prior(abs), "uq.Model"),
        (lambda: uq.standard_prior(MODEL, samples=10**9), "samples must be"),
        (lambda: uq.population_prior(MODEL, {"y": stats.norm()}), 'Unknown output "y"'),
        (lambda: uq.population_prior(MODEL, {"x": stats.norm(0.5, -1)}), '"x"'),
        (lambda: uq.population_prior(MODEL, {"x": 0.5}), '"x"'),
        (lambda: uq.population_prior(MODEL, "table.csv"), "read_table"),
        (lambda: uq.population_prior(MODEL, {("x", "twice"): stats.norm()}), "2 finite values"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, words):
    with pytest.raises(uq.UqpopError, match=words):
        call()
