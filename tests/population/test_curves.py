"""Priors from whole curves and from rows with different conditions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import uqpop as uq
from tests.population.curve_cases import (
    LAWS,
    NOISE,
    RANGES,
    assert_recovers,
    decay,
    prior_of,
    sampled_decay,
    simulate,
)
from uqpop.population.inversion.smoothing import SpillError

NORMAL, TIMES = stats.norm(), np.linspace(0.1, 1, 8)


@pytest.mark.parametrize(("sd", "noise"), [(0.02, NOISE), (0.02, None), (0, None)])
def test_curves_give_the_population_of_parameters(sd, noise):
    table, truth = simulate(decay(), 150, sd)
    prior = prior_of(decay(), table, noise)
    assert_recovers(prior, truth)
    assert prior.check.misplaced < 0.08


def test_noise_as_large_as_the_spread_is_taken_out():
    table, truth = simulate(decay(), 3000, 0.15)
    assert_recovers(prior_of(decay(), table, {"u": 0.15}), truth, mean=0.15, sd=0.12)


def test_a_noisy_population_in_a_corner_of_the_range_stays_there():
    laws = {"a": stats.halfnorm(0.5, 0.1), "k": stats.halfnorm(0.2, 0.1)}
    table, truth = simulate(decay(), 2000, 0.1, laws)
    assert_recovers(prior_of(decay(), table, {"u": 0.1}), truth, mean=0.08, sd=0.12)


@pytest.mark.parametrize(
    ("changed", "sd"),
    [
        ({}, 1),
        ({"idle": NORMAL}, 1),
        (
            {
                "limit": stats.uniform(10, 19990),
                "middle": stats.uniform(-60, 200),
                "scale": stats.uniform(1, 99),
            },
            5,
        ),
    ],
)
def test_parameters_on_a_bent_ridge_give_curves_like_the_populations(changed, sd):
    times, rng = np.linspace(0, 20, 11), np.random.default_rng(0)

    def growth(limit, middle, scale, idle=None):
        return {"u": limit[:, None] / (1 + np.exp((middle[:, None] - times) / scale[:, None]))}

    ranges = {"limit": (50, 950), "middle": (0, 40), "scale": (2, 18)}
    model = uq.Model(growth, {k: stats.uniform(*v) for k, v in ranges.items()} | changed, True)
    # All start at nearly one size, which ties the midpoint to the other two parameters.
    limit, scale = rng.lognormal(np.log([300, 7]), [0.45, 0.2], (60, 2)).T
    curves = growth(limit, scale * np.log(limit / rng.normal(40, 1, 60) - 1), scale)["u"]
    table = pd.DataFrame(rng.normal(curves, sd), columns=list(model.layout.columns))
    spread = prior_of(model, table, {"u": sd}).predict({"u": sd}).sd["u"]
    assert spread == pytest.approx(table.std().to_numpy(), rel=0.1, abs=sd)


def test_a_thousand_columns_with_most_cells_empty_serve():
    table, truth = simulate(decay(1000), 100)
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.97)
    assert_recovers(prior_of(decay(1000), table, NOISE), truth)


def test_three_peaks_stay_apart():
    peaks = LAWS | {"a": lambda rng, n: rng.normal(rng.choice([1, 1.5, 2.2], n), 0.03)}
    table, truth = simulate(decay(), 300, laws=peaks)
    a = prior_of(decay(), table, NOISE).sample(4000)["a"]
    for peak in 1, 1.5, 2.2:
        share = (abs(truth["a"] - peak) < 0.12).mean()
        assert (abs(a - peak) < 0.12).mean() == pytest.approx(share, abs=0.03)


def test_a_few_exact_curves_give_students_predictive():
    model = uq.Model(lambda a: {"u": a[:, None] * TIMES}, {"a": NORMAL}, True)
    table, truth = simulate(model, 8, 0, {"a": stats.norm(0.3, 0.05)})
    student = stats.t(7, truth["a"].mean(), truth["a"].std(ddof=1) * np.sqrt(1 + 1 / 8))
    interval = prior_of(model, table).interval(0.9)["a"]
    assert interval == pytest.approx(student.interval(0.9), abs=0.002)


def test_proportional_outputs_fix_one_direction_and_leave_the_other():
    model = uq.Model(lambda a, b: {"x": a + b, "y": 2 * (a + b)}, {"a": NORMAL, "b": NORMAL}, True)
    table, _ = simulate(model, 400, 0, dict.fromkeys("ab", stats.norm(0.5, 0.2)))
    a, b = prior_of(model, table).sample(50_000).to_numpy().T
    assert (a + b).std() == pytest.approx(table["x"].std(), rel=0.03)
    assert (a - b).std() == pytest.approx(np.sqrt(2), rel=0.02)


def test_a_curved_unseen_direction_keeps_its_initial_distribution():
    ranges = dict.fromkeys("bc", stats.uniform(0.5, 1))
    model = uq.Model(lambda b, c: {"u": (b * c)[:, None] * TIMES}, ranges, True)
    table, truth = simulate(model, 200, 0.001, dict.fromkeys("bc", stats.norm(1, 0.01)))
    prior = prior_of(model, table, {"u": 0.001})
    product = prior.sample(4000).prod(axis=1)
    assert product.std() == pytest.approx((truth["b"] * truth["c"]).std(), rel=0.1)
    # Along b c = 1, the density of b is 1 / b between 2/3 and 3/2.
    assert prior.mean["b"] == pytest.approx((1.5 - 2 / 3) / np.log(2.25), abs=0.01)


def test_a_curved_unseen_direction_that_cannot_be_inverted_is_left_open(monkeypatch):
    def spill(description, *_):
        raise SpillError(description)

    monkeypatch.setattr("uqpop.population.pullback.projection.invert", spill)
    ranges = dict.fromkeys("bc", stats.uniform(0.5, 1))
    model = uq.Model(lambda b, c: {"u": (b * c)[:, None] * TIMES}, ranges, True)
    table, _ = simulate(model, 100, 0.001, dict.fromkeys("bc", stats.norm(1, 0.03)))
    drawn = prior_of(model, table, {"u": 0.001}).sample(4000)
    assert drawn.prod(axis=1).quantile([0.05, 0.95]).tolist() == pytest.approx(
        stats.norm(1, 0.03 * np.sqrt(2)).interval(0.9), abs=0.04
    )
    assert drawn["b"].std() > 0.1  # along b c = 1 the initial distribution's is 0.24


def test_a_covariate_acts_on_a_product_whose_factors_are_unseen():
    ranges, rng = dict.fromkeys("bc", stats.uniform(0.5, 1)), np.random.default_rng(0)
    model = uq.Model(lambda b, c: {"u": (b * c)[:, None] * TIMES}, ranges, True)
    size = rng.uniform(-1, 1, 100)
    table, _ = simulate(model, 100, 0.001, dict.fromkeys("bc", stats.norm(1, 0.03)))
    table = table.mul(1 + 0.15 * size, axis=0).assign(size=size)
    prior = prior_of(model, table, {"u": 0.001}, covariates=["size"])
    for own in -0.8, 0.8:
        product = prior.given(size=own).sample(4000).prod(axis=1) / (1 + 0.15 * own)
        assert product.quantile([0.05, 0.95]).tolist() == pytest.approx(
            stats.norm(1, 0.03 * np.sqrt(2)).interval(0.9), abs=0.04
        )


def test_fits_that_the_curves_cannot_tell_apart_share_the_mass_as_the_initial_density_does():
    model = uq.Model(lambda a: {"u": a[:, None] ** 2 * TIMES}, {"a": stats.norm(0.3)}, True)
    table, _ = simulate(model, 100, 0.002, {"a": stats.norm(1, 0.03)})
    prior = prior_of(model, table, {"u": 0.002})
    odds = stats.norm(0.3).pdf(1) / stats.norm(0.3).pdf(-1)
    assert prior.weights @ (prior.values[:, 0] > 0) == pytest.approx(odds / (1 + odds), abs=0.01)


@pytest.mark.parametrize(("readings", "estimator"), [(1, "auto"), (4, "hierarchical")])
def test_hierarchical_bayes_keeps_both_of_two_distant_fits(readings, estimator):
    def folded(a, k, t):
        return {"u": np.maximum(a, -2 * a) * np.exp(-k * t)}

    ranges, rng = {"a": stats.norm(0.3), "k": stats.uniform(0.2, 2)}, np.random.default_rng(0)
    model = uq.Model(folded, ranges, True, {"t": stats.uniform(0, 1)})
    a, k = rng.normal([1, 1.2], 0.1, (200, 2)).repeat(readings, axis=0).T
    t = rng.random(len(a))
    table = pd.DataFrame({"t": t, "u": rng.normal(folded(a, k, t)["u"], 0.01)})
    table.index = np.arange(200).repeat(readings)
    prior = prior_of(model, table.rename_axis("part"), {"u": 0.01}, estimator=estimator)
    right, left = stats.norm(0.3).pdf(a), stats.norm(0.3).pdf(-a / 2) / 2
    share = np.mean(right / (right + left))
    assert prior.weights @ (prior.values[:, 0] > 0) == pytest.approx(share, abs=0.01)


def test_an_oscillation_is_fitted_at_its_own_frequency():
    times = np.linspace(0, 3, 60)
    model = uq.Model(lambda w: {"u": np.sin(w[:, None] * times)}, {"w": stats.uniform(1, 29)}, True)
    table, truth = simulate(model, 100, laws={"w": stats.norm(15, 3)})
    assert_recovers(prior_of(model, table, NOISE), truth)


def test_individuals_on_a_plateau_are_spread_over_it():
    model = uq.Model(lambda a: {"u": np.maximum(a, 0)[:, None] * TIMES}, {"a": NORMAL}, True)
    laws = {"a": lambda rng, n: np.where(rng.random(n) < 0.25, -1, rng.normal(1.5, 0.2, n))}
    table, truth = simulate(model, 200, 0, laws)
    prior = prior_of(model, table)
    below = prior.weights @ (prior.values[:, 0] < 0)
    assert below == pytest.approx((truth["a"] < 0).mean(), abs=0.04)


def test_an_integer_parameter_is_recovered():
    ranges = {"a": RANGES["a"], "k": stats.randint(1, 6)}
    model = uq.Model(lambda a, k: {"u": a[:, None] * TIMES ** k[:, None]}, ranges, True)
    table, truth = simulate(model, 270, 0.002, LAWS | {"k": stats.binom(2, 0.3, 2)})
    assert_recovers(prior_of(model, table, {"u": 0.002}), truth)


def test_a_load_that_differs_between_rows_is_allowed_for():
    ranges = {"E": stats.uniform(150, 100), "nu": stats.uniform(0.2, 0.2)}
    model = uq.Model(lambda E, nu, F: {"x": F / E}, ranges, True, {"F": stats.uniform(1, 9)})
    table, truth = simulate(model, 300, 1e-4, {"E": stats.norm(200, 5), "nu": ranges["nu"]})
    prior = prior_of(model, table, {"x": 1e-4})
    assert_recovers(prior, {"E": truth["E"]})
    assert prior.sd["nu"] == pytest.approx(ranges["nu"].std(), rel=0.01)


def test_rows_with_one_label_are_one_individual_in_any_order():
    table, truth = simulate(sampled_decay(), 120, turns=6)
    shuffled = table.sample(frac=0.9, random_state=0)
    assert_recovers(prior_of(sampled_decay(), shuffled, NOISE), truth, mean=0.15, sd=0.15)


def test_one_reading_of_each_member_of_a_fleet_teaches_the_prior():
    table, truth = simulate(sampled_decay(), 600, 0.005)
    prior = prior_of(sampled_decay(), table, {"u": 0.005})
    assert prior.check.estimator == "hierarchical"
    assert_recovers(prior, truth, mean=0.25, sd=0.25)


def test_one_exact_reading_of_each_member_gives_the_whole_spread():
    ratios = []
    for table, truth in (simulate(sampled_decay(), 600, 0, seed=seed) for seed in range(4)):
        prior = prior_of(sampled_decay(), table)
        ratios += [prior.sd[name] / values.std() for name, values in truth.items()]
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)


def test_hierarchical_bayes_agrees_with_quadrature():
    model = uq.Model(lambda a: {"y": a}, {"a": NORMAL}, True)
    y = np.random.default_rng(0).normal(0.6, 0.5, 10)
    mean, sd = np.meshgrid(np.linspace(-2, 3, 300), np.linspace(0.002, 3, 300))
    density = stats.norm(0, 0.5**0.5).pdf(mean) * stats.t(4, 0, 0.5).pdf(sd)
    density *= stats.norm.pdf(y[:, None, None], mean, np.hypot(sd, 0.2)).prod(axis=0)
    centre = np.average(mean, weights=density)
    spread = np.sqrt(np.average((mean - centre) ** 2 + sd**2, weights=density))
    prior = prior_of(model, pd.DataFrame({"y": y}), {"y": 0.2}, estimator="hierarchical")
    assert prior.mean["a"] == pytest.approx(centre, abs=0.1 * spread)
    assert prior.sd["a"] == pytest.approx(spread, rel=0.1)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(-12, 12), st.floats(-100, 100))
def test_no_result_depends_on_units_or_the_order_of_columns(power, offset):
    def scaled(a, k):
        return {"u": 10.0**power * (decay().function(a, k)["u"] + offset)}

    table, _ = simulate(decay(), 30)
    changed = 10.0**power * (table.iloc[:, ::-1] + offset)
    plain, other = prior_of(decay(), table), prior_of(uq.Model(scaled, RANGES, True), changed)
    assert other.mean["k"] == pytest.approx(plain.mean["k"], abs=0.002)
    assert other.sd["k"] == pytest.approx(plain.sd["k"], rel=0.01)


@pytest.mark.parametrize("law", [stats.norm(0.6, 0.1), stats.norm(0, 0.3)])
def test_an_output_with_the_wrong_factor_is_refused_unless_asked_for(law):
    model = uq.Model(lambda a: {"x": a, "y": 2 * a}, {"a": NORMAL}, True)
    table = simulate(model, 50, 0.002, {"a": law})[0] * [1, 1.5]
    with pytest.raises(uq.UqpopError, match="contradicts the model"):
        prior_of(model, table)
    prediction = prior_of(model, table, model_error="always").predict()
    assert prediction.sd["y"] / prediction.sd["x"] == pytest.approx(3, rel=0.03)


def test_two_batches_with_the_same_labels_are_not_taken_for_repeats():
    first, second = (simulate(decay(), 20, seed=seed)[0] for seed in range(2))
    with pytest.raises(uq.UqpopError, match="reset_index"):
        prior_of(decay(), pd.concat([first, second]), NOISE)


def test_identical_rows_without_noise_are_refused():
    with pytest.raises(uq.UqpopError, match="is the same"):
        prior_of(decay(), simulate(decay(), 1)[0].iloc[[0] * 8].reset_index(drop=True))


def test_curves_in_other_units_are_refused():
    with pytest.raises(uq.UqpopError, match="check the units"):
        prior_of(decay(), 25.4 * simulate(decay(), 30)[0])


@pytest.mark.parametrize(
    ("law", "sd"), [(stats.norm(2.45, 0.15), 0.02), (stats.norm(2.6, 0.05), 0.2)]
)
def test_a_population_past_the_initial_range_is_refused(law, sd):
    table, _ = simulate(decay(), 300, sd, LAWS | {"a": law})
    with pytest.raises(uq.UqpopError, match='Widen the initial range of "a"'):
        prior_of(decay(), table, {"u": sd})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.rename_axis(None), {}, "index repeats and has no name"),
        (lambda t: t.assign(t=t["t"].mask(t.index == 4)), {}, 'Individual 4 .* condition "t"'),
        (lambda t: t.assign(t=10 * t["t"]), {}, "outside 0 to 3"),
        (lambda t: t.drop(columns="t"), {}, 'needs the condition "t"'),
        (lambda t: t.loc[:2], {}, "has 3 individuals"),
        (lambda t: t, {"estimator": "kde"}, "same conditions"),
        (lambda t: t, {"model_error": "alwys"}, 'Did you mean "always"'),
        (lambda t: {"u": NORMAL}, {"estimator": "hierarchical"}, "needs a table"),
        (lambda t: {"u": t["u"].to_numpy()}, {}, "DataFrame"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(change, options, message):
    table, _ = simulate(sampled_decay(), 10, turns=3)
    with pytest.raises(uq.UqpopError, match=message):
        prior_of(sampled_decay(), change(table), **options)


@pytest.mark.parametrize("route", ["one reading each", "hierarchical", "surrogate"])
def test_a_product_leaves_its_factors_as_uncertain_as_inversion_does(route):
    def product(a, b, k, t):
        return {"u": a * b * np.exp(-k * t)}

    wide, timed = stats.uniform(0.5, 2), {"t": stats.uniform(0, 1)}
    ranges = {"a": wide, "b": wide, "k": stats.uniform(0.2, 2)}
    model, rng = uq.Model(product, ranges, True, timed), np.random.default_rng(0)
    if route != "one reading each":
        model = uq.Model(lambda a, b, t: product(a, b, 1, t), {"a": wide, "b": wide}, True, timed)
    t, (a, b, k) = rng.uniform(0, 1, 200), rng.normal([1, 1.5, 1], 0.05, (200, 3)).T
    table = pd.DataFrame({"t": t, "u": rng.normal(product(a, b, k, t)["u"], 0.01)})
    if route == "surrogate":
        model = uq.train(model, runs=20, transform="none")
    estimator = "hierarchical" if route == "hierarchical" else "auto"
    prior = prior_of(model, table, {"u": 0.01}, estimator=estimator)
    # Given ab = 1.5, a has the density 1/a on (0.6, 2.5).
    truth = stats.loguniform(0.6, 2.5)
    for name in "ab":
        assert prior.mean[name] == pytest.approx(truth.mean(), abs=0.05 * truth.std())
        assert prior.sd[name] == pytest.approx(truth.std(), rel=0.05)


@pytest.mark.parametrize("runs", [0, 60])
def test_an_integer_that_another_parameter_can_offset_stays_unknown(runs):
    def curve(a, b, n):
        return {"u": (a + n)[:, None] * np.exp(-b[:, None] * np.linspace(0, 2, 9))}

    ranges = {"a": stats.uniform(0, 4), "b": stats.uniform(0.5, 1), "n": stats.randint(1, 7)}
    model, rng = uq.Model(curve, ranges, True), np.random.default_rng(0)
    a, b = rng.normal([2.5, 1], 0.05, (80, 2)).T
    readings = rng.normal(curve(a, b, np.full(80, 3))["u"], 0.02)
    table = pd.DataFrame(readings, columns=list(model.layout.columns))
    prior = prior_of(uq.train(model, runs=runs) if runs else model, table, {"u": 0.02})
    # Each n from 2 to 5 gives a + n = 5.5 equally well.
    assert prior.mean["n"] == pytest.approx(3.5, abs=0.06)
    assert prior.sd["n"] == pytest.approx(np.std([2, 3, 4, 5]), rel=0.05)
    assert prior.predict().sd["u[0]"] == pytest.approx(a.std(), rel=0.15)
