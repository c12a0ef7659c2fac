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
