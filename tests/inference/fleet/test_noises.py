"""A ragged fleet under each kind of noise: its rows against `infer`, and its check."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

MODEL = uq.Model(
    lambda a, t: {"y": a * t}, {"a": stats.norm(2, 0.2)}, True, {"t": stats.uniform(0, 9)}
)
NOISES = [
    uq.noise.Autocorrelated(0.1, 0.2),
    uq.noise.KennedyOHagan(0.1, 0.02, 3),
    uq.noise.Embedded(0.1, {"a": stats.loguniform(0.001, 0.01)}),
    uq.noise.Biased(0.1, stats.norm(0, 0.02)),
    uq.noise.Censored(0.1, high=12),
    uq.noise.Custom(
        lambda values, truth: stats.norm.logpdf(values, truth, 0.1),
        simulate=lambda truth, rng: rng.normal(truth, 0.1),
    ),
]


@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: type(noise).__name__)
@pytest.mark.parametrize("slope", [2, 2.4])
def test_a_ragged_fleet_is_answered_and_checked(noise, slope):
    rng = np.random.default_rng(0)
    t = rng.uniform(1, 5, (8, 3))
    y = rng.normal(stats.norm.ppf(np.arange(0.5, 8) / 8, slope, 0.2)[:, None] * t, 0.1)
    index = pd.Index(np.arange(8).repeat(3), name="part")
    prior = uq.standard_prior(MODEL, samples=4096)
    found = prior.infer_fleet(pd.DataFrame({"t": t.ravel(), "y": y.ravel()}, index), {"y": noise})
    one = prior.infer({"y": y[3]}, {"y": noise}, conditions={"t": t[3]})
    assert found["a_mean"][3] == pytest.approx(one.mean["a"], abs=0.1 * one.sd["a"])
    assert found.attrs["check"]["passed"] is (slope == 2)


@pytest.mark.parametrize("digits", [3, 6])
def test_rows_that_a_table_holds_twice_are_refused_and_true_repeats_are_not(digits):
    rng, t = np.random.default_rng(0), np.tile([1.0, 1, 3, 3], 60)
    y = rng.normal(rng.normal(2, 0.2, 60).repeat(4) * t, 0.1).round(digits).clip(max=6)
    table = pd.DataFrame({"t": t, "y": y}, pd.Index(np.arange(60).repeat(4), name="part"))
    prior, noise = uq.standard_prior(MODEL, samples=4096), {"y": uq.noise.Censored(0.1, high=6)}
    assert prior.infer_fleet(table, noise).attrs["counts"]["refused"] == 0
    status = prior.infer_fleet(pd.concat([table, table.loc[:29]]), noise)["status"]
    assert status[:30].str.contains('of "y" is there twice').mean() > 0.95
    assert (status[30:] == "ok").all() or digits < 6


@pytest.mark.parametrize("operation", [np.subtract, np.divide])
def test_repeats_that_tied_before_some_arithmetic_are_kept(operation):
    rng, t = np.random.default_rng(0), np.tile([1.0, 1, 3, 3], 100)
    own = rng.uniform(0.9, 1.1, 100).repeat(4)
    y = operation(
        rng.normal(2 * t * own if operation is np.divide else 2 * t + own, 0.01).round(2), own
    )
    table = pd.DataFrame({"t": t, "y": y}, pd.Index(np.arange(400) // 4, name="part"))
    assert uq.standard_prior(MODEL).infer_fleet(table, {"y": 0.01}).attrs["counts"]["refused"] == 0


@pytest.mark.parametrize("form", ["{:.2g}", "{:.3g}", "{:.2f}"])
def test_repeats_that_tie_by_their_few_digits_are_kept(form):
    rng, t = np.random.default_rng(0), np.geomspace(0.01, 9, 600).repeat(2)
    y = [float(form.format(value)) for value in 2 * t * rng.normal(1, 0.02, 1200)]
    table = pd.DataFrame({"t": t, "y": y}, pd.Index(np.arange(1200) // 2 % 50, name="part"))
    found = uq.standard_prior(MODEL).infer_fleet(table, {"y": uq.noise.Relative(0.025, 0.003)})
    assert found.attrs["counts"]["refused"] == 0
