"""Tables whose individuals are read too little for the model to be linear over each one's doubt."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import uqpop as uq
from studies.calibration.fleets import oral_dose
from tests.population.long_tables import (
    DECAY,
    DECAYS,
    POWER,
    decay,
    power,
    prior_of,
    simulated,
    step,
)


def test_a_large_table_shows_the_spread_of_a_parameter_that_each_bounds_on_one_side():
    names, rng = ("log_ka", "log_ke", "log_v"), np.random.default_rng(0)
    initial = dict(zip(names, map(stats.norm, [0.75, -2.3, 2.5], [1, 0.6, 0.5]), strict=True))
    laws = dict(zip(names, map(stats.norm, [0.5, -2.3, 2.5], [0.5, 0.25, 0.2]), strict=True))
    table = simulated(oral_dose, laws, np.tile([3.0, 6, 12, 24], (2000, 1)), 0.3, rng)
    prior = prior_of(oral_dose, initial, table, 0.3)
    # Each figure scatters by 0.03 between such tables.
    assert (prior.mean["log_ka"], prior.sd["log_ka"]) == pytest.approx((0.5, 0.5), abs=0.09)


@pytest.mark.parametrize(("count", "readings", "width"), [(400, 1, 0.7), (300, 4, 0.3)])
def test_a_shared_parameter_has_the_peak_and_width_of_its_exact_likelihood(count, readings, width):
    rng = np.random.default_rng(0)
    times = rng.uniform(-3, 5, (count, readings))
    table = simulated(step, {"middle": stats.norm(1, 1), "width": width}, times, 0.05, rng)
    initial = {"middle": stats.norm(0, 3), "width": stats.lognorm(1)}
    prior = prior_of(step, initial, table, 0.05, shared=["width"])
    nodes, read = np.linspace(-5, 5, 301)[:, None], table["y"].to_numpy().reshape(times.shape)

    def cost(mean, log_sd, own):
        truth = step((mean + np.exp(log_sd) * nodes)[..., None], own, times)["y"]
        misfits = (((read - truth) / 0.05) ** 2).sum(axis=2) + nodes**2
        return -special.logsumexp(-misfits / 2, axis=0).sum()

    best = optimize.minimize(lambda x: cost(*x), [1, 0, width], method="L-BFGS-B")
    peak, sd = best.x[2], prior.sd["width"]
    sides = [optimize.minimize(lambda x, s=s: cost(*x, peak + s * sd), best.x[:2]) for s in (-1, 1)]
    assert prior.mean["width"] == pytest.approx(peak, abs=0.4 * sd)
    assert np.sqrt(sides[0].fun + sides[1].fun - 2 * best.fun) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_plateau_that_others_see_past_is_no_second_population(seed):
    def growth(start, rate, t):
        return {"y": rate * np.maximum(t - start, 0)}

    rng = np.random.default_rng(seed)
    laws = {"start": stats.norm(6, 1.5), "rate": stats.lognorm(0.3)}
    table = simulated(growth, laws, rng.uniform(0, 10, (300, 3)), 0.1, rng)
    prior = prior_of(growth, {"start": stats.uniform(0, 15), "rate": stats.lognorm(1)}, table, 0.1)
    assert prior.quantile(0.95)["start"] == pytest.approx(laws["start"].ppf(0.95), abs=0.5)


@pytest.mark.parametrize("seed", range(2))
def test_small_readings_under_relative_noise_are_no_slips(seed):
    rng = np.random.default_rng(seed)
    table = simulated(decay, DECAYS, rng.uniform(0, 8, (1000, 1)), 0, rng, 0.15)
    prior = prior_of(decay, DECAY, table, uq.noise.Relative(0.15))
    assert prior.outliers.empty
    assert prior.interval(0.9)["k"] == pytest.approx(DECAYS["k"].interval(0.9), rel=0.1)


def test_a_normal_population_with_few_noisy_readings_is_not_taken_for_a_mixture():
    rng = np.random.default_rng(0)
    prior = prior_of(
        decay, DECAY, simulated(decay, DECAYS, rng.uniform(0, 8, (1500, 3)), 1, rng), 1
    )
    assert prior.check.estimator == "hierarchical"
    assert prior.mean["a"] == pytest.approx(10, abs=0.25)


def test_the_rarer_labelling_of_two_rates_gets_its_share():
    def dose(ka, ke, volume, t):
        return oral_dose(np.log(ka), np.log(ke), np.log(volume), t)

    rng, rate = np.random.default_rng(0), stats.uniform(0.02, 3.98)
    medians, spreads = {"ka": 1.2, "ke": 0.15, "volume": 12}, (0.3, 0.3, 0.2)
    laws = {n: stats.lognorm(s, 0, m) for (n, m), s in zip(medians.items(), spreads, strict=True)}
    table = simulated(dose, laws, rng.uniform(0.2, 20, (200, 6)), 0.1, rng)
    prior = prior_of(dose, {"ka": rate, "ke": rate, "volume": stats.uniform(0.2, 29.8)}, table, 0.1)
    # The image has ke / ka times the volume, and so that many times the initial mass.
    odds = laws["ke"].rvs(10_000, rng) / laws["ka"].rvs(10_000, rng)
    swapped = prior.weights @ (prior.values[:, 0] < prior.values[:, 1])
    assert swapped == pytest.approx(np.mean(odds / (1 + odds)), abs=0.02)


@pytest.mark.parametrize("noise", [None, 1e-3])
def test_exact_readings_with_survivors_give_tobins_shared_exponent(noise):
    rng, laws = np.random.default_rng(0), {"a": stats.lognorm(0.3, scale=2), "p": 0.6}
    table = simulated(power, laws, rng.uniform(0.5, 8, (300, 1)), 0, rng)
    x, y = np.log(table[["t", "y"]].to_numpy().T)

    def cost(own):
        law = stats.norm(own[0] + own[1] * x, np.exp(own[2]))
        return -np.where(y > np.log(5), law.logsf(np.log(5)), law.logpdf(y)).sum()

    table["y"] = [pd.Interval(5, np.inf) if value > 5 else value for value in table["y"]]
    prior = prior_of(power, POWER, table, noise, shared=["p"])
    assert prior.mean["p"] == pytest.approx(optimize.minimize(cost, [0.7, 0.6, -1]).x[1], abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_detection_limit_leaves_a_shared_steepness_at_its_exact_likeliest(seed):
    def rise(middle, steepness, t):
        return {"y": 10 * special.expit(steepness * (np.log(t) - middle))}

    rng, laws = np.random.default_rng(seed), {"middle": stats.norm(1.2, 0.4), "steepness": 2.0}
    table = simulated(rise, laws, times := rng.uniform(0.3, 15, (300, 3)), 0.4, rng)
    read, nodes = table["y"].to_numpy().reshape(times.shape), np.linspace(-5, 5, 201)

    def cost(own):
        truth = rise(own[0] + np.exp(own[1]) * nodes[:, None, None], own[2], times)["y"]
        law = stats.norm(truth, 0.4)
        each = np.where(read < 7, law.logcdf(7), law.logpdf(read)).sum(axis=2)
        return -special.logsumexp(each - nodes[:, None] ** 2 / 2, axis=0).sum()

    best = optimize.minimize(cost, [1.2, -0.9, 2], method="Nelder-Mead", tol=5e-3).x[2]
    table["y"] = [pd.Interval(-np.inf, 7) if value < 7 else value for value in table["y"]]
    initial = {"middle": stats.norm(1, 1), "steepness": stats.uniform(0.5, 4.5)}
    prior = prior_of(rise, initial, table, 0.4, shared=["steepness"])
    assert prior.mean["steepness"] == pytest.approx(best, abs=prior.sd["steepness"] / 2)


def test_exact_curves_get_no_heavy_tails_and_no_slips():
    rng, laws = np.random.default_rng(0), {"a": stats.lognorm(0.3, scale=2), "p": 0.6}
    table = simulated(power, laws, rng.uniform(0.5, 8, (300, 3)), 0, rng)
    prior = prior_of(power, POWER, table, None, shared=["p"])
    assert prior.outliers.empty
    assert prior.mean["p"] == pytest.approx(0.6, abs=1e-4)


def test_readings_that_miss_their_own_parameter_leave_a_shared_one_its_doubt():
    def settling(level, start, t):
        return {"y": level + start * np.exp(-t)}

    rng, laws = np.random.default_rng(0), {"level": 5.0, "start": stats.norm(1, 0.5)}
    table = simulated(settling, laws, rng.uniform(0, 20, (50, 1)), 0.1, rng)
    initial = {"level": stats.norm(5, 3), "start": stats.norm(0, 2)}
    prior = prior_of(settling, initial, table, 0.1, shared=["level"])
    design = np.column_stack([np.ones(50), np.exp(-table["t"])])
    covariance = np.linalg.inv(design.T / (0.1**2 + (0.5 * design[:, 1]) ** 2) @ design)
    assert prior.sd["level"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_columns_with_their_stated_noise_get_no_error_in_place_of_a_spread(seed):
    def columns(a, k):
        return {f"at {t}": decay(a, k, t)["y"] for t in (1, 4, 8)}

    rng = np.random.default_rng(seed)
    table = pd.DataFrame(columns(*(law.rvs(500, rng) for law in DECAYS.values())))
    table += rng.normal(0, 0.7, table.shape)
    model = uq.Model(columns, {"a": stats.uniform(0, 20), "k": stats.loguniform(0.01, 10)}, True)
    prior = uq.population_prior(model, table, dict.fromkeys(table, 0.7), samples=8192)
    assert prior.sd["a"] == pytest.approx(1.5, rel=0.2)


@pytest.mark.parametrize("seed", range(2))
def test_a_small_group_of_fast_ones_is_kept(seed):
    rng = np.random.default_rng(seed)
    rates = np.where(np.arange(500) < 40, 0.8, 0.15) * rng.lognormal(0, 0.15, 500)
    laws = {"a": stats.norm(10, 1), "k": rates[:, None]}
    table = simulated(decay, laws, rng.uniform(0, 8, (500, 2)), 0.5, rng)
    assert prior_of(decay, DECAY, table, 0.5).probability("k", above=0.5) == pytest.approx(
        0.08, abs=0.025
    )


def test_a_column_that_sums_two_noisy_ones_changes_nothing():
    def outputs(a, b):
        return {"u": np.exp(a / 2), "v": a + b, "s": np.exp(a / 2) + a + b}

    rng, noise = np.random.default_rng(0), {"u": 0.2, "v": 0.2}
    table = pd.DataFrame(outputs(rng.normal(0.5, 0.7, 500), rng.normal(1, 0.4, 500)))[list(noise)]
    table += rng.normal(0, 0.2, table.shape)
    model = uq.Model(outputs, dict.fromkeys("ab", stats.norm(0, 2)), True)
    plain = uq.population_prior(model, table, noise)
    summed = uq.population_prior(model, table.assign(s=table.sum(axis=1)), noise | {"s": 0.283})
    assert dict(summed.sd) == pytest.approx(dict(plain.sd), rel=0.03)


def test_a_noisy_column_that_never_varies_is_no_sum():
    model = uq.Model(
        lambda a, b: {"u": a, "v": b, "s": a + b}, dict.fromkeys("ab", stats.norm()), True
    )
    table = pd.DataFrame({"u": np.random.default_rng(0).normal(0, 0.5, 200), "v": 0.3})
    prior = uq.population_prior(model, table.assign(s=table["u"] + 0.3), dict.fromkeys("uvs", 0.01))
    assert (prior.mean["b"], prior.sd["b"]) == pytest.approx((0.3, 0), abs=0.02)


def test_a_thin_component_on_lucky_draws_is_no_second_population():
    def crack(log_c, m, start, t):
        power = 1 - m / 2
        return {"y": np.maximum(start**power + power * np.exp(log_c) * t, 1e-3) ** (1 / power)}

    names = "log_c", "m", "start"
    initial = dict(zip(names, map(stats.uniform, [-5, 2.2, 0.5], [4, 1.8, 1.5]), strict=True))
    laws = dict(zip(names, map(stats.norm, [-2.8, 3, 1], [0.2, 0.1, 0.05]), strict=True))
    for rng in map(np.random.default_rng, range(5)):
        table = simulated(crack, laws, rng.uniform(0, 10, (50, 6)), 0.03, rng)
        assert prior_of(crack, initial, table, None).check.estimator == "hierarchical"


def test_a_fit_with_large_relative_noise_settles_before_its_last_round(monkeypatch):
    def dose(rate, volume, t, lag=0):
        t = np.clip(t - lag, 0, None)
        return {"y": 10 * np.exp(-volume) * (np.exp(-0.03 * t) - np.exp(-np.exp(rate) * t))}

    laws = {"rate": stats.norm(0, 0.7), "volume": stats.norm(0, 0.2), "lag": stats.uniform(0, 0.9)}
    times = np.tile([0.5, 1, 2, 6, 12, 24], (24, 1))
    table, sds = simulated(dose, laws, times, 0.05, np.random.default_rng(3), 0.35), []
    initial = {"rate": stats.uniform(-2.5, 4.5), "volume": stats.uniform(-1, 2)}
    for rounds in 11, 12:
        monkeypatch.setattr("uqpop.population.fitting.rounds.MOST_ROUNDS", rounds)
        sds.append(prior_of(dose, initial, table, None).sd["rate"])
    assert sds[0] == pytest.approx(sds[1], rel=0.01)


@pytest.mark.parametrize("seed", [1, 2])
def test_outputs_that_wind_round_with_a_frequency_do_not_widen_the_damping(seed):
    def ringing(a, w, z, t):
        return {"y": a * np.exp(-z * w * t) * np.cos(w * t)}

    rng = np.random.default_rng(seed)
    laws = {"a": stats.norm(1, 0.1), "w": stats.norm(40, 2), "z": stats.lognorm(0.2, scale=0.01)}
    initial = {"a": stats.uniform(0.2, 2.8), "w": stats.uniform(3, 57)}
    table = simulated(ringing, laws, rng.uniform(0, 3, (20, 20)), 0.03, rng)
    prior = prior_of(ringing, initial | {"z": stats.loguniform(0.003, 0.2)}, table, None)
    assert prior.interval(0.9)["z"] == pytest.approx(laws["z"].interval(0.9), rel=0.2)


def test_a_shared_parameter_that_does_not_settle_is_refused(monkeypatch):
    monkeypatch.setattr("uqpop.population.deconvolution.exact.SLID", 0.0)
    rng = np.random.default_rng(0)
    table = simulated(decay, DECAYS | {"k": 0.4}, rng.uniform(0, 5, (10, 3)), 0.3, rng)
    with pytest.raises(uq.UqpopError, match='settles on no one value of "k"'):
        prior_of(decay, DECAY, table, 0.3, shared=["k"])


def change_points(function, seed=0):
    laws = {"onset": stats.norm(5, 1), "size": stats.norm(2, 0.3)}
    rng, initial = (
        np.random.default_rng(seed),
        {"onset": stats.uniform(0, 10), "size": stats.norm(0, 3)},
    )
    table = simulated(function, laws, rng.uniform(0, 10, (60, 15)), 0.1, rng)
    return prior_of(function, initial, table, None)


@pytest.mark.parametrize("rate", [0, -1])
def test_a_change_point_that_only_its_jump_shows_is_refused_by_name(rate):
    with pytest.raises(uq.UqpopError, match='jump as "onset" changes'):
        change_points(lambda onset, size, t: {"y": size * (t > onset) * np.exp(rate * (t - onset))})


@pytest.mark.parametrize(
    "shape",
    [
        lambda since: special.expit(since / 0.03),
        lambda since: (since > 0) * (1 + 0.3 * since),
    ],
)
def test_a_change_point_that_slopes_show_is_fitted(shape):
    prior = change_points(lambda onset, size, t: {"y": size * shape(t - onset)})
    assert prior.sd == pytest.approx({"onset": 1, "size": 0.3}, rel=0.25)


def test_a_model_that_prints_few_digits_is_fitted():
    prior = change_points(lambda onset, size, t: {"y": (size * (t - onset).clip(0)).round(2)})
    assert prior.sd == pytest.approx({"onset": 1, "size": 0.3}, rel=0.25)
    assert prior.noise["y"] == pytest.approx(0.1, rel=0.1)


def test_the_edge_of_where_a_model_is_defined_is_no_jump():
    def root(a, b, end, t):
        return {"y": 10 + a * b * np.sqrt(np.where(t < end, end - t, np.nan))}

    laws = {"a": stats.norm(1, 0.1), "b": 1.0, "end": stats.uniform(10.05, 0.4)}
    rng, initial = np.random.default_rng(0), dict.fromkeys("ab", stats.lognorm(0.5))
    table = simulated(root, laws, np.tile(np.linspace(0, 10, 8), (40, 1)), 0.05, rng)
    prior = prior_of(root, initial | {"end": stats.norm(10, 2)}, table, None)
    assert prior.mean["end"] == pytest.approx(10.25, abs=0.1)
