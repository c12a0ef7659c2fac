"""Expected information gains, against closed forms and quadrature."""

from itertools import combinations

import numpy as np
import pytest
from scipy import integrate, stats

import uqpop as uq

ROWS = {"p": [2, -1, 0], "q": [1, 3, 0.5], "r": [0, 0.2, 1], "s": [2, -1, 0.1]}
NOISE = {"p": 0.3, "q": 1e-4, "r": 2.0, "s": 0.5}
SPREAD = np.diag([1.0, 0.25, 0.64])
MODEL = uq.Model(
    lambda a, b, c: {name: np.dot(row, [a, b, c]) for name, row in ROWS.items()},
    {name: stats.norm(0, sd) for name, sd in zip("abc", np.diag(SPREAD) ** 0.5, strict=True)},
    True,
)
PRIOR = uq.standard_prior(MODEL, samples=2**14)


def after(names, spread=SPREAD):
    """The posterior covariance once these outputs are read."""
    rows = np.array([np.divide(ROWS[name], NOISE[name]) for name in names])
    return np.linalg.inv(np.linalg.inv(spread) + rows.T @ rows)


def gain(before, later, view=None):
    view = np.eye(3) if view is None else np.atleast_2d(view)
    first, second = (np.linalg.slogdet(view @ part @ view.T)[1] for part in (before, later))
    return (first - second) / 2


@pytest.mark.parametrize(("target", "view"), [(None, None), ("a", [1, 0, 0]), ("s", ROWS["s"])])
def test_gains_are_within_3_percent_of_the_linear_gaussian_closed_form(target, view):
    ranking = uq.rank_measurements(PRIOR, NOISE, target=target)
    assert ranking.is_monotonic_decreasing
    exact = {name: gain(SPREAD, after([name]), view) for name in ROWS}
    assert ranking.to_dict() == pytest.approx(exact, rel=0.03, abs=3e-4)


def test_the_best_set_avoids_two_gauges_that_say_the_same():
    noise = {name: NOISE[name] for name in "prs"}
    exact = {pair: gain(SPREAD, after(pair)) for pair in combinations(noise, 2)}
    assert uq.rank_measurements(PRIOR, noise, size=2).to_dict() == pytest.approx(exact, rel=0.03)


def test_a_posterior_ranks_by_what_is_still_unknown():
    posterior = uq.standard_prior(MODEL).infer({"p": 0.4}, NOISE)
    ranking = uq.rank_measurements(posterior, {"s": 0.5, "q": 1e-4})
    exact = {name: gain(after("p"), after(["p", name])) for name in "sq"}
    assert ranking.to_dict() == pytest.approx(exact, rel=0.03)


def test_population_measurements_are_ranked_by_what_they_add_to_an_individuals():
    spreads, exact = {"q": 0.3, "s": 0.3, "r": 5.0}, {"r": 0.0}
    initial = uq.linear_gaussian.Gaussian([0, 0, 0], SPREAD)
    for name in "qs":
        observed = uq.linear_gaussian.Gaussian(0, spreads[name] ** 2)
        updated = uq.linear_gaussian.updated(initial, ROWS[name], observed).covariance
        exact[name] = gain(after("p"), after("p", updated))
    ranking = uq.rank_measurements(PRIOR, {"p": NOISE["p"]}, population=spreads)
    assert ranking.to_dict() == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("relative", [False, True])
def test_a_skewed_output_gains_what_quadrature_says(relative):
    model = uq.Model(lambda a: {"y": np.exp(3 * a)}, {"a": stats.uniform()}, True)
    outputs, readings = np.exp(3 * (np.arange(1000) + 0.5) / 1000), np.linspace(-3, 32, 3000)
    sds = 0.1 * outputs if relative else np.full(1000, 0.5)
    density = stats.norm.pdf(readings[:, None], outputs, sds).mean(axis=1)
    exact = -integrate.trapezoid(density * np.log(density + 1e-300), readings)
    exact -= stats.norm.entropy(0, sds).mean()
    noise = {"y": uq.noise.Relative(0.1) if relative else 0.5}
    assert uq.rank_measurements(uq.standard_prior(model), noise)["y"] == pytest.approx(
        exact, rel=0.03
    )


@pytest.mark.parametrize("target", [None, "k"])
def test_a_precise_gauge_gains_the_whole_entropy_of_an_integer(target):
    model = uq.Model(lambda k: {"y": 1.0 * k}, {"k": stats.randint(0, 4)}, True)
    ranking = uq.rank_measurements(
        uq.standard_prior(model, samples=8192), {"y": 0.01}, target=target
    )
    assert ranking["y"] == pytest.approx(np.log(4), rel=0.03)


def test_the_best_time_to_read_a_decay_is_its_time_constant():
    ranges, times = {"k": stats.norm(0.5, 0.02)}, {"t": stats.uniform(0, 10)}
    model = uq.Model(lambda k, t: {"u": np.exp(-k * t)}, ranges, True, times)
    prior = uq.standard_prior(model, samples=4096)
    ranking = uq.rank_measurements(prior, {"u": 0.01}, conditions={"t": [0, 1, 2, 4, 8]})
    assert ranking.index[0] == "u at t = 2"
    assert ranking["u at t = 0"] < 0.005


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        ({}, {}, "at least one output"),
        ({"p": -1}, {}, "positive"),
        (NOISE, {"size": 5}, "size must be"),
        (NOISE, {"target": "d"}, 'Unknown target "d"'),
        (NOISE, {"population": {"q": 0}}, "spread"),
        ({"p": uq.noise.Censored(0.3, low=0)}, {}, "continuous noise"),
    ],
)
def test_bad_arguments_are_refused(noise, options, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.rank_measurements(PRIOR, noise, **options)


def test_a_historys_candidates_continue_what_it_has_had():
    model = uq.Model(
        lambda a, dose: {"y": a * np.cumsum(dose)},
        {"a": stats.norm()},
        True,
        {"dose": stats.uniform(0, 5)},
        history=True,
    )
    posterior = uq.standard_prior(model).infer({"y": 0.0}, {"y": 1.0}, conditions={"dose": 1})
    ranking = uq.rank_measurements(posterior, {"y": 1.0}, conditions={"dose": [1, 2]})
    # The doses so far come to 2 and then 4, and a has the variance 1/2.
    assert ranking.tolist() == pytest.approx(np.log([1 + 16 / 2, 1 + 4 / 2]) / 2, abs=0.03)
