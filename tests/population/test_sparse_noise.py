"""The noise of tables whose individuals have few readings, or some that say nothing of it."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import uqpop as uq
from tests.population.long_tables import (
    DECAY,
    DECAYS,
    POWER,
    decay,
    line,
    power,
    prior_of,
    simulated,
)


@pytest.mark.parametrize("noise", [3e-5, 3e-8])
def test_very_precise_readings_with_a_shared_parameter_get_no_slips_and_no_error(noise):
    rng, laws = np.random.default_rng(0), {"a": stats.lognorm(0.3, scale=2), "p": 0.6}
    table = simulated(power, laws, rng.uniform(0.5, 8, (100, 3)), noise, rng)
    prior = prior_of(power, POWER, table, noise, shared=["p"])
    assert prior.outliers.empty
    assert "Model error" not in str(prior)
    assert prior.mean["p"] == pytest.approx(0.6, abs=noise)


def test_two_readings_of_each_line_at_its_own_times_show_the_noise_of_maximum_likelihood():
    rng, laws = np.random.default_rng(0), {"a": stats.norm(0, 0.5), "b": stats.norm(1, 0.2)}
    table = simulated(line, laws, times := rng.uniform(0, 8, (300, 2)), 0.5, rng)
    prior = prior_of(line, {"a": stats.norm(0, 3), "b": stats.norm(0, 2)}, table, None)
    design, read = np.dstack([times**0, times]), table["y"].to_numpy().reshape(times.shape)

    def cost(x):
        root = design @ np.array([[x[2], 0], [x[3], x[4]]])
        covariances, misses = root @ root.mT + x[5] ** 2 * np.eye(2), read - design @ x[:2]
        squares = np.vecdot(misses, np.linalg.solve(covariances, misses[..., None])[..., 0])
        return (squares + np.linalg.slogdet(covariances)[1]).sum() / 2

    best = optimize.minimize(cost, [0, 1, 0.5, 0, 0.2, 0.5]).x
    assert prior.noise["y"] == pytest.approx(best[5], rel=0.02)
    assert prior.sd["b"] == pytest.approx(np.hypot(*best[3:5]), rel=0.1)
    assert prior.outliers.empty


@pytest.mark.parametrize("readings", [1, 2])
def test_a_curve_that_dies_away_shows_its_noise_with_no_reading_to_spare(readings):
    rng = np.random.default_rng(1)
    table = simulated(decay, DECAYS, rng.uniform(0, 8, (800 // readings, readings)), 0.7, rng)
    prior = prior_of(decay, DECAY, table, None)
    assert prior.noise["y"] == pytest.approx(0.7, rel=0.15)
    assert prior.interval(0.9)["k"] == pytest.approx(DECAYS["k"].interval(0.9), rel=0.15)


def test_two_exact_groups_with_one_reading_each_are_not_taken_for_noise():
    def root(a, t):
        return power(a, 0.5, t)

    rng = np.random.default_rng(0)
    truth = np.r_[rng.normal(2, 0.2, 90), rng.normal(6, 0.4, 210)]
    table = simulated(root, {"a": truth[:, None]}, rng.uniform(1, 8, (300, 1)), 0, rng)
    prior = prior_of(root, {"a": stats.uniform(0, 10)}, table, None)
    assert not prior.noise
    assert prior.interval(0.9)["a"] == pytest.approx(np.quantile(truth, [0.05, 0.95]), rel=0.05)


def test_stated_heavy_tails_on_precise_readings_leave_the_population_as_it_is():
    rng = np.random.default_rng(0)
    table = simulated(decay, DECAYS, rng.uniform(0, 8, (200, 2)), 6e-4, rng)
    heavy, plain = (prior_of(decay, DECAY, table, n) for n in (uq.noise.Student(6e-4, 10), 6e-4))
    assert dict(heavy.sd) == pytest.approx(dict(plain.sd), rel=0.02)


def test_relative_noise_is_learned_with_no_reading_to_spare():
    rng = np.random.default_rng(0)
    table = simulated(decay, DECAYS, rng.uniform(0, 10, (100, 2)), 0, rng, 0.1)
    prior = prior_of(decay, DECAY, table, None)
    assert prior.noise["y"].share == pytest.approx(0.1, rel=0.25)
    assert prior.sd["a"] == pytest.approx(1.5, rel=0.3)


@pytest.mark.parametrize("noise", [None, uq.noise.Relative(stats.loguniform(0.01, 1))])
def test_a_detection_limit_does_not_hide_relative_noise(noise):
    rng = np.random.default_rng(0)
    table = simulated(decay, DECAYS, rng.uniform(0, 10, (50, 5)), 0, rng, 0.2)
    table["y"] = [y if y > 2 else pd.Interval(-np.inf, 2) for y in table["y"]]
    assert prior_of(decay, DECAY, table, noise).noise["y"].share == pytest.approx(0.2, rel=0.25)


@pytest.mark.parametrize("start", [0.0, 1e-20])
def test_rows_that_hold_by_definition_change_nothing(start):
    rng, laws = np.random.default_rng(0), {"a": stats.norm(2, 0.3), "p": stats.norm(0.7, 0.07)}
    table = simulated(power, laws, rng.uniform(0, 10, (50, 3)), 0.3, rng)
    starts = pd.DataFrame({"t": 0.0, "y": start}, table.index.unique())
    plain, longer = (prior_of(power, POWER, t, None) for t in (table, pd.concat([starts, table])))
    assert longer.noise["y"] == pytest.approx(0.3, rel=0.2)
    assert dict(longer.sd) == pytest.approx(dict(plain.sd), rel=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_a_first_reading_that_is_set_to_its_nominal_value_does_not_pass_for_a_perfect_gauge(seed):
    rng, laws = np.random.default_rng(seed), {"a": stats.norm(2, 0.3), "p": stats.norm(0.7, 0.07)}
    table = simulated(power, laws, np.tile([0.002, 2, 5, 10], (40, 1)), 0.3, rng)
    table.loc[table["t"] < 1, "y"] = 0  # where the model gives a tenth of the noise
    prior = prior_of(power, POWER, table, None)
    assert prior.noise["y"] == pytest.approx(0.3, rel=0.25)
    assert prior.mean["p"] == pytest.approx(0.7, abs=0.05)


def test_whole_numbers_near_their_setpoint_are_not_taken_for_set_ones():
    rng, laws = np.random.default_rng(0), {"a": stats.norm(0, 0.4), "b": 1.0}
    table = simulated(line, laws, rng.integers(1, 25, (60, 6)) * 1.0, 0.8, rng).round()
    prior = prior_of(line, {"a": stats.norm(0, 2), "b": stats.norm(1, 0.1)}, table, None)
    assert prior.noise["y"] == pytest.approx(np.hypot(0.8, 12**-0.5), rel=0.1)


def test_two_slips_of_one_individual_do_not_hide_the_others():
    rng, laws = np.random.default_rng(0), {"a": stats.norm(1, 0.5), "b": stats.norm(1, 0.2)}
    table = simulated(line, laws, rng.uniform(1, 10, (45, 6)), 0.2, rng)
    slips = [0, 1, 6, 9, 20, 50, 100, 200]
    table.iloc[slips, 1] *= 10
    prior = prior_of(line, {"a": stats.norm(0, 3), "b": stats.norm(1, 2)}, table, None)
    assert sorted(prior.outliers["row"]) == slips
    assert prior.noise["y"] == pytest.approx(0.2, rel=0.15)


def test_a_column_that_holds_by_definition_changes_nothing():
    model = uq.Model(lambda b: {"y": np.outer(b, [0, 2])}, {"b": stats.norm(1, 1)}, True)
    table = pd.DataFrame({"y[0]": 0.0, "y[1]": np.random.default_rng(0).normal(2, 0.4, 100)})
    whole, plain = (uq.population_prior(model, t, samples=8192) for t in (table, table[["y[1]"]]))
    assert whole.sd["b"] == pytest.approx(plain.sd["b"], rel=0.01)


def test_a_reading_near_the_start_does_not_pin_a_shared_intercept():
    for rng in map(np.random.default_rng, range(6)):
        laws = {"a": 1.0, "b": stats.norm(1, 0.2)}
        table = simulated(line, laws, rng.uniform(0, 10, (40, 1)), 0.3, rng)
        prior = prior_of(line, dict.fromkeys("ab", stats.norm(1, 1)), table, None, shared=["a"])
        assert prior.mean["a"] == pytest.approx(1, abs=3 * prior.sd["a"])


@pytest.mark.parametrize("share", [0.4, 1])
def test_overlapping_exports_give_the_prior_of_the_clean_table(share):
    rng, laws = np.random.default_rng(0), {"a": stats.norm(1, 0.5), "b": stats.norm(1, 0.2)}
    table = simulated(line, laws, rng.uniform(0, 10, (60, 5)), 0.3, rng).round(2)
    clean, doubled = (
        prior_of(line, dict.fromkeys("ab", stats.norm(1, 2)), own, None)
        for own in (table, pd.concat([table, table.sample(frac=share, random_state=0)]))
    )
    assert (doubled.noise, doubled.sd) == (clean.noise, clean.sd)
    assert f"counted once: {share * 300:.0f}." in str(doubled)


@pytest.mark.parametrize(("repeats", "digits"), [(2, 1), (6, 1), (3, 0), (10, 2)])
def test_true_repeats_that_tie_by_rounding_are_kept(repeats, digits):
    rng, laws = np.random.default_rng(0), {"a": stats.norm(1, 0.5), "b": stats.norm(1, 0.2)}
    times = np.tile(np.repeat([1.0, 4, 9], repeats), (60, 1))
    table = simulated(line, laws, times, 0.3, rng).round(digits)
    prior = prior_of(line, dict.fromkeys("ab", stats.norm(1, 2)), table, None)
    assert "counted once" not in str(prior)
    assert prior.noise["y"] == pytest.approx(np.hypot(0.3, 0.1**digits / 12**0.5), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_zeros_that_are_recorded_before_a_crack_starts_do_not_pass_for_a_perfect_gauge(seed):
    def crack(start, rate, t):
        return {"y": rate * np.maximum(t - start, 0)}

    rng = np.random.default_rng(seed)
    laws = {"start": stats.norm(5, 1.5), "rate": stats.norm(0.2, 0.04)}
    table = simulated(crack, laws, np.arange(1, 16) + rng.uniform(-0.3, 0.3, (40, 1)), 0, rng)
    table["y"] += (table["y"] > 0) * rng.normal(0, 0.05, len(table))
    prior = prior_of(crack, {"start": stats.uniform(0, 15), "rate": stats.uniform()}, table, None)
    assert prior.noise["y"] == pytest.approx(0.05, rel=0.12)
    assert "Model error" not in str(prior)


@pytest.mark.parametrize(
    ("recorded", "sd"),
    [
        (lambda y: np.where(y < 4, 2, y), 0.5),
        (lambda y: y.clip(0), 0.5),
        (np.round, np.hypot(0.5, 12**-0.5)),
    ],
    ids=["half the limit", "clipped", "rounded"],
)
def test_however_a_plateau_is_recorded_the_noise_is_that_of_the_other_readings(recorded, sd):
    def crack(start, rate, t):
        return {"y": np.exp(rate) * np.maximum(t - start, 0)}

    rng = np.random.default_rng(0)
    laws = {"start": stats.norm(3, 0.8), "rate": stats.norm(2.8, 0.3)}
    table = simulated(crack, laws, np.tile(np.arange(13.0), (60, 1)), 0.5, rng)
    initial = {"start": stats.uniform(0, 10), "rate": stats.norm(2, 1)}
    prior = prior_of(crack, initial, table.assign(y=recorded(table["y"])), None)
    assert prior.noise["y"] == pytest.approx(sd, rel=0.15)


def test_noise_from_few_spare_readings_is_widened_towards_students():
    rng, laws = np.random.default_rng(0), {"a": stats.norm(1, 2), "b": stats.norm(1, 1)}
    times, ratios = np.tile([0.0, 1, 2], (8, 1)), []
    for _ in range(12):
        table = simulated(line, laws, times, 0.05, rng)
        prior = prior_of(line, dict.fromkeys("ab", stats.norm(1, 5)), table, None)
        squares = np.polyfit(times[0], table["y"].to_numpy().reshape(8, 3).T, 1, full=True)[1]
        ratios.append(prior.noise["y"] / squares.mean() ** 0.5)
    assert 1.03 < np.mean(ratios) < stats.t(8).std()


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 8])
def test_a_shared_baseline_and_the_noise_are_found_together_from_two_readings_each(seed):
    """The exact likelihood, by quadrature, fixes the baseline to about 0.07 in these tables."""

    def pulse(a, m, s, base, t):
        return {"y": base + a * np.exp(-(((t - m) / s) ** 2) / 2)}

    rng = np.random.default_rng(seed)
    laws = {"a": stats.norm(8, 1), "m": stats.norm(4, 0.5), "s": stats.norm(1.6, 0.2), "base": 1.0}
    table = simulated(pulse, laws, rng.uniform([0, 4.5], [4.5, 9], (150, 2)), 0.25, rng)
    ranges = {"a": (0, 20), "m": (0, 10), "s": (0.3, 4.7), "base": (-2, 7)}
    initial = {name: stats.uniform(*own) for name, own in ranges.items()}
    prior = prior_of(pulse, initial, table, None, shared=["base"])
    assert prior.mean["base"] == pytest.approx(1, abs=0.14)
    assert 0.05 < prior.sd["base"] < 2 * 0.07


def test_slips_that_inflate_a_sparse_tables_noise_do_not_make_it_count_as_exact():
    def rise(top, middle, h, t):
        return {"y": top * t**h / (np.exp(middle * h) + t**h)}

    rng = np.random.default_rng(0)
    laws = {"top": stats.norm(90, 10), "middle": stats.norm(1.2, 0.3), "h": stats.norm(2, 0.3)}
    times = rng.uniform([0.3, 5, 10], [5, 10, 15], (150, 3))
    table = simulated(rise, laws, times, rng.choice([3, 90], times.shape, p=[0.98, 0.02]), rng)
    ranges = {"top": (20, 180), "middle": (-1, 4), "h": (0.5, 4.5)}
    prior = prior_of(rise, {name: stats.uniform(*own) for name, own in ranges.items()}, table, None)
    assert prior.noise
    assert 0.87 < np.diff(laws["top"].cdf(prior.interval(0.9)["top"])) < 0.99


@pytest.mark.parametrize("seed", [23, 24, 29])
@pytest.mark.parametrize("noise", [0.2, None])
def test_two_shared_parameters_are_found_from_one_reading_each(noise, seed):
    def wear(start, log_rate, p, t):
        return {"y": start + np.exp(log_rate) * t**p}

    rng = np.random.default_rng(seed)
    laws = {"start": 0.5, "log_rate": stats.norm(0, 0.3), "p": 1.3}
    table = simulated(wear, laws, rng.uniform(0.2, 8, (100, 1)), 0.2, rng)
    initial = {"start": stats.norm(), "log_rate": stats.norm(), "p": stats.uniform(0.3, 2)}
    prior = prior_of(wear, initial, table, noise, shared=["start", "p"])
    for name in "start", "p":
        assert prior.sd[name] < 0.3
        assert prior.mean[name] == pytest.approx(laws[name], abs=2.5 * prior.sd[name])
