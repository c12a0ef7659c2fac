"""Noise that is learned from a table, noise models that are stated for one, and gross errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from tests.population import long_tables
from tests.population.curve_cases import assert_recovers, decay, simulate
from tests.population.fleets import LINE, assert_same, lines, prior_of


def test_a_steady_level_is_learned_and_is_the_default():
    prior = prior_of(LINE, lines(200)[0])
    assert prior.noise["y"] == pytest.approx(0.1, rel=0.06)
    default, stated = (prior.infer({"y": 2}, n, conditions={"t": 1}) for n in (None, prior.noise))
    assert default.mean == stated.mean


def test_noise_that_grows_with_the_output_is_learned():
    noise = prior_of(LINE, lines(300, noise=lambda rng, y: rng.normal(0, 0.05 * y.abs()))[0]).noise
    sds = np.hypot(noise["y"].floor, noise["y"].share * np.array([1, 3.5]))
    assert sds == pytest.approx([0.05, 0.175], rel=0.15)


def test_heavy_tails_are_learned():
    table = lines(200, noise=lambda rng, y: 0.1 * rng.standard_t(3, len(y)), readings=(10, 14))[0]
    noise = prior_of(LINE, table).noise["y"]
    found = stats.t(noise.freedom, 0, noise.sd).ppf([0.75, 0.95, 0.99])
    assert found == pytest.approx(stats.t(3, 0, 0.1).ppf([0.75, 0.95, 0.99]), rel=0.15)


@pytest.mark.parametrize(
    ("stated", "draw"),
    [
        (uq.noise.Relative(0.1), lambda rng, y: rng.normal(0, 0.1 * y.abs())),
        (uq.noise.Lognormal(0.1), lambda rng, y: y * np.expm1(rng.normal(0, 0.1, len(y)))),
        (stats.laplace(0.3, 0.15), lambda rng, y: rng.laplace(0.3, 0.15, len(y))),
        (uq.Unknown(stats.loguniform(0.01, 1)), 0.2),
        (uq.noise.Autocorrelated(0.2, 1e-4, along="t"), 0.2),
        (uq.noise.Biased(0.2, bias=0.3), lambda rng, y: rng.normal(0.3, 0.2, len(y))),
    ],
)
def test_a_stated_noise_model_is_taken_out(stated, draw):
    table, people = lines(100, noise=draw)
    assert_recovers(prior_of(LINE, table, {"y": stated}), people[["a", "b"]], 0.25, 0.2)


@pytest.mark.parametrize("noise", [{"u": 0.01}, None])
@pytest.mark.parametrize(("column", "factor"), [(8, 10), (0, 10), (0, 0.1), (3, -1), (1, 1000)])
def test_a_mistyped_cell_changes_no_answer_and_is_named(column, factor, noise):
    table = simulate(decay(13), 40, 0.01)[0]
    slipped = table.copy()
    slipped.iloc[7, column] *= factor
    clean, prior = (prior_of(decay(13), each, noise) for each in (table, slipped))
    assert prior.outliers[["individual", "output"]].to_numpy().tolist() == [[7, f"u[{column}]"]]
    assert clean.outliers.empty
    assert_same(clean.predict(), prior.predict(), 0.05)


def test_one_bad_reading_in_a_long_history_changes_no_answer_and_is_named():
    prior, own = prior_of(LINE, lines(60)[0]), lines(1, 3, readings=(40, 41))[0]
    y = own["y"].to_numpy(copy=True)
    y[17] *= 10
    posterior = prior.infer({"y": y}, conditions=own[["t"]])
    rest = own[np.arange(40) != 17]
    assert_same(posterior, prior.infer({"y": rest["y"]}, conditions=rest[["t"]]), 0.01)
    assert posterior.outliers["row"].tolist() == [17]
    assert prior.infer_fleet(own.assign(y=y)).attrs["outliers"] == [(0, "y", 17, y[17])]


def test_a_second_population_is_not_thrown_away():
    table = lines(100)[0]
    table.loc[:7, "y"] += 2.5
    prior = prior_of(LINE, table)
    assert prior.outliers.empty
    assert prior.probability("a", above=2.4) == pytest.approx(0.08, abs=0.025)


def test_a_slip_in_a_table_of_single_readings_is_named():
    values = np.random.default_rng(0).normal(1, 0.1, 60)
    model = uq.Model(lambda a: {"y": a}, {"a": stats.uniform(0, 20)}, True)
    clean, prior = (prior_of(model, pd.DataFrame({"y": y})) for y in (values, [*values, 10.2]))
    assert prior.outliers["value"].tolist() == [10.2]
    assert_same(clean, prior, 0.01)


def test_wild_readings_side_by_side_are_not_taken_for_slips():
    t = np.linspace(0, 2, 12)
    with pytest.raises(uq.UqpopError, match="cannot produce"):
        prior_of(LINE, lines(60)[0]).infer({"y": 1 + t / 2 + 2 * (t > 1.7)}, conditions={"t": t})


@pytest.mark.parametrize("seed", [3, 5])
def test_a_coarse_gauges_rounding_is_noise_and_no_error_of_the_model(seed):
    rng = np.random.default_rng(seed)
    laws = {"a": stats.norm(12, 0.05), "b": stats.norm(-0.6, 0.25)}
    table = long_tables.simulated(long_tables.line, laws, rng.uniform(0, 3, (200, 3)), 0, rng)
    initial = {"a": stats.norm(12, 1), "b": stats.norm(0, 1)}
    prior = long_tables.prior_of(long_tables.line, initial, table.round({"y": 0}), None)
    assert prior.noise["y"] == pytest.approx(1 / np.sqrt(12), rel=0.12)
    assert prior.sd["b"] == pytest.approx(0.25, rel=0.2)


@pytest.mark.parametrize("restated", [lambda y: 5.55 * y, lambda y: -np.log(y + 5)])
def test_a_column_that_restates_another_changes_nothing(restated):
    def both(a, k, t):
        return {"y": (y := a * np.exp(-k * t)), "again": restated(y)}

    rng = np.random.default_rng(0)
    table = long_tables.simulated(both, long_tables.DECAYS, rng.uniform(0, 5, (40, 3)), 0.3, rng)
    once, twice = (
        long_tables.prior_of(both, long_tables.DECAY | {"a": stats.uniform(0, 20)}, own, None)
        for own in (table, table.assign(again=restated(table["y"])))
    )
    assert_same(once, twice, 0.01)
    assert twice.noise == pytest.approx(once.noise, rel=1e-3)
    assert "counted once: 120" in repr(twice)


@pytest.mark.parametrize("digits", [1, 4])
@pytest.mark.parametrize("second_gauge", [False, True])
def test_a_share_of_a_condition_is_a_copy_unless_another_gauge_read_it(digits, second_gauge):
    def loss(a, b, t, wall):
        return {"y": a + b * t, "percent": 100 * (a + b * t) / wall}

    rng, table = np.random.default_rng(0), lines(40, noise=0)[0][["t", "y"]]
    table["wall"] = rng.uniform(8, 12, 40)[table.index]
    first, second = (rng.normal(table["y"], 0.1).round(digits) for _ in range(2))
    table = table.assign(y=first, percent=100 * (second if second_gauge else first) / table["wall"])
    conditions = {"t": stats.uniform(0, 10), "wall": stats.uniform(8, 4)}
    prior = prior_of(uq.Model(loss, dict.fromkeys("ab", stats.norm(1, 1)), True, conditions), table)
    assert ("percent" in prior.noise) == second_gauge
    assert prior.noise["y"] == pytest.approx(0.1, rel=0.15)


def test_two_gauges_on_one_quantity_each_have_their_noise():
    def both(a, k, t):
        return dict.fromkeys(["y", "again"], a * np.exp(-k * t))

    rng = np.random.default_rng(0)
    table = long_tables.simulated(both, long_tables.DECAYS, rng.uniform(0, 5, (40, 4)), 0, rng)
    table = table.assign(again=rng.normal(table["y"], 0.1), y=rng.normal(table["y"], 0.3))
    noise = long_tables.prior_of(both, long_tables.DECAY, table, None).noise
    assert noise == pytest.approx({"y": 0.3, "again": 0.1}, rel=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_the_noise_of_a_few_large_readings_is_not_taken_for_a_wrong_factor(seed):
    def load(level, k, t):
        return {"y": 10**level * np.exp(-k * t)}

    rng, laws = np.random.default_rng(seed), {"level": stats.norm(5, 1), "k": stats.norm(0.5, 0.1)}
    table = long_tables.simulated(load, laws, np.tile(np.arange(8.0), (40, 1)), 0, rng)
    table["y"] *= rng.lognormal(0, 0.7, len(table))
    initial = {"level": stats.norm(5, 2), "k": stats.uniform(0, 1.5)}
    prior = long_tables.prior_of(load, initial, table, uq.noise.Lognormal(0.7))
    assert prior.mean["k"] == pytest.approx(0.5, abs=0.06)


def test_stated_lognormal_noise_leaves_no_error_in_outputs_that_are_next_to_nothing():
    rng, times = np.random.default_rng(0), np.tile(np.arange(0.0, 25, 3), (40, 1))
    table = long_tables.simulated(long_tables.decay, long_tables.DECAYS, times, 0, rng)
    table["y"] *= rng.lognormal(0, 0.2, len(table))
    noise = uq.noise.Lognormal(0.2)
    prior = long_tables.prior_of(long_tables.decay, long_tables.DECAY, table, noise)
    assert "Model error" not in repr(prior)


@pytest.mark.parametrize("rate", [-0.3, 0.4])
def test_noise_that_is_a_share_of_outputs_over_many_decades_is_learned(rate):
    rng, times = np.random.default_rng(0), np.tile([-5.0, -2, 1, 5, 10, 15, 20, 25], (40, 1))
    laws = {"a": stats.lognorm(0.4, scale=10), "k": stats.norm(1.5 * rate, 0.04)}
    table = long_tables.simulated(long_tables.decay, laws, times, 0, rng, share=0.1)
    initial = {"a": stats.lognorm(1, scale=10), "k": stats.norm(0, 0.5)}
    prior = long_tables.prior_of(long_tables.decay, initial, table, None)
    assert isinstance(prior.noise["y"], uq.noise.Relative)
    assert prior.noise["y"].share == pytest.approx(0.1, rel=0.12)
    assert prior.interval(0.9)["a"] == pytest.approx(laws["a"].interval(0.9), rel=0.2)


def doubled(a, k, t):
    return {"y": (y := a * np.exp(-k * t)), "again": 2 * y}


def test_a_column_in_the_wrong_unit_is_not_taken_for_a_restated_one():
    rng = np.random.default_rng(0)
    table = long_tables.simulated(doubled, long_tables.DECAYS, rng.uniform(0, 5, (40, 5)), 0.1, rng)
    with pytest.raises(uq.UqpopError, match="check the units"):
        long_tables.prior_of(doubled, long_tables.DECAY, table.assign(again=table["y"] / 10), None)


def test_two_gauges_so_precise_that_they_keep_each_others_order_are_no_copies():
    rng = np.random.default_rng(0)
    table = long_tables.simulated(doubled, long_tables.DECAYS, rng.uniform(0, 5, (10, 3)), 0, rng)
    table = table.assign(again=rng.normal(2 * table["y"], 0.003), y=rng.normal(table["y"], 0.003))
    assert set(long_tables.prior_of(doubled, long_tables.DECAY, table, None).noise) == {
        "y",
        "again",
    }


def test_relative_noise_on_readings_with_two_decimals_has_their_rounding_as_its_floor():
    rng, times = np.random.default_rng(0), np.tile(np.arange(0.0, 25, 3), (40, 1))
    table = long_tables.simulated(long_tables.decay, long_tables.DECAYS, times, 0, rng, share=0.1)
    noise = long_tables.prior_of(long_tables.decay, long_tables.DECAY, table.round(2), None).noise
    assert [noise["y"].share, noise["y"].floor] == pytest.approx([0.1, 0.01 / 12**0.5], rel=0.12)


def test_whole_numbers_that_the_model_gives_exactly_are_not_rounded_ones():
    laws = {"a": stats.randint(5, 15), "b": stats.randint(1, 5)}
    times, initial = np.tile(np.arange(5.0), (40, 1)), dict.fromkeys("ab", stats.norm(5, 5))
    table = long_tables.simulated(long_tables.line, laws, times, 0, np.random.default_rng(0))
    assert long_tables.prior_of(long_tables.line, initial, table, None).noise["y"] < 0.01


@pytest.mark.parametrize("noise", [None, uq.noise.Relative(0.1), uq.noise.Lognormal(0.1)])
def test_a_decay_over_more_decades_than_a_double_has_digits_is_fitted(noise):
    rng, times = np.random.default_rng(0), np.tile([0, 0.25, 0.5, 2.5, 12, 25], (40, 1))
    laws = {"a": stats.norm(10, 1.5), "k": stats.lognorm(0.4, scale=1.6)}
    table = long_tables.simulated(long_tables.decay, laws, times, 0, rng, share=0.1)
    prior = long_tables.prior_of(long_tables.decay, long_tables.DECAY, table, noise)
    assert prior.mean["a"] == pytest.approx(10, abs=0.7)


def test_a_wrong_law_whose_misses_grow_with_the_output_is_not_refused():
    def stretched(a, k, t):
        return {"y": a * np.exp(-((k * t) ** 0.8))}

    rng, times = np.random.default_rng(0), np.tile(np.arange(0.0, 25, 3), (40, 1))
    table = long_tables.simulated(stretched, long_tables.DECAYS, times, 0.01, rng)
    prior = long_tables.prior_of(long_tables.decay, long_tables.DECAY, table, 0.01)
    assert prior.predict(conditions={"t": 0}).mean["y"] == pytest.approx(10, abs=0.7)
