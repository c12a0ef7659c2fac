"""Noise that is learned from a table, noise models that are stated for one, and gross errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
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
