"""A nonlinear population, against the fit of R's nlme.

The figures are those of nlme 3.1-170 on `growth_table().to_csv("growth.csv")`:

    library(nlme)
    fit <- nlme(y ~ top * (1 - exp(-exp(log_rate) * t)), read.csv("growth.csv"),
                fixed = top + log_rate ~ I(weight - 70) + I(celsius - 50),
                random = top + log_rate ~ 1 | part,
                start = c(10, 0, 0, -1, 0, 0), method = "REML")
    summary(fit)
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq

# The value and standard error of each slope; of each intercept, with the sd of its random effect.
SLOPES = {
    ("top", "weight"): (0.071339, 0.012750),
    ("top", "celsius"): (0.020049, 0.006712),
    ("log_rate", "weight"): (-0.005160, 0.002624),
    ("log_rate", "celsius"): (0.017673, 0.001382),
}
INTERCEPTS = {"top": (9.743575, 0.124592, 1.028735), "log_rate": (-1.019603, 0.025716, 0.202166)}
RESIDUAL_SD = 0.230592


def growth(top, log_rate, t):
    return {"y": top * -np.expm1(-np.exp(log_rate) * t)}


def growth_table():
    """80 parts, each read at 4 to 8 times of its own."""
    rng = np.random.default_rng(0)
    parts = pd.DataFrame({"weight": rng.normal(70, 10, 80), "celsius": rng.uniform(20, 80, 80)})
    parts["top"] = rng.normal(10 + 0.08 * (parts["weight"] - 70), 1)
    parts["log_rate"] = rng.normal(-1 + 0.015 * (parts["celsius"] - 50), 0.25)
    table = parts.loc[parts.index.repeat(rng.integers(4, 9, 80))].rename_axis("part")
    table["t"] = rng.uniform(0.3, 10, len(table))
    exact = growth(table.pop("top"), table.pop("log_rate"), table["t"])["y"]
    return table.assign(y=rng.normal(exact, 0.25))


@pytest.fixture(scope="module")
def prior():
    initial = {"top": stats.uniform(2, 18), "log_rate": stats.uniform(-4, 6)}
    model = uq.Model(growth, initial, True, {"t": stats.uniform(0, 10)})
    return uq.population_prior(model, growth_table(), None, ["weight", "celsius"], samples=8192)


@pytest.mark.parametrize("pair", SLOPES, ids="-".join)
def test_effects_and_their_errors_are_those_of_nlme(prior, pair):
    found = prior.effects.set_index(["parameter", "covariate"]).loc[pair]
    slope, error = SLOPES[pair]
    assert found["effect"] == pytest.approx(slope, abs=0.5 * error)
    assert found["sd"] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("name", INTERCEPTS)
def test_the_prior_at_the_reference_covariates_is_that_of_nlme(prior, name):
    given = prior.given(weight=70, celsius=50)
    intercept, error, spread = INTERCEPTS[name]
    assert given.mean[name] == pytest.approx(intercept, abs=0.5 * error)
    # A prior also carries the doubt about its mean. An sd from 80 parts is itself known to 8%.
    assert given.sd[name] == pytest.approx(np.hypot(spread, error), rel=0.1)


def test_the_learned_noise_is_the_residual_sd_of_nlme(prior):
    assert prior.noise["y"] == pytest.approx(RESIDUAL_SD, rel=0.03)
