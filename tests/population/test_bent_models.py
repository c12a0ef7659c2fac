"""Tables whose individuals are read too little for the model to be linear over each one's doubt."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import uqpop as uq
from studies.calibration.fleets import oral_dose

DECAY = {"a": stats.norm(10, 5), "k": stats.lognorm(1.5, scale=0.5)}
DECAYS = {"a": stats.norm(10, 1.5), "k": stats.lognorm(0.4, scale=0.4)}


def decay(a, k, t):
    return {"y": a * np.exp(-k * t)}


def step(middle, width, t):
    return {"y": special.expit((t - middle) / width)}


def simulated(function, laws, times, sd, rng, share=0.0):
    """A long table at `times` of shape (individuals, readings). A law may be one shared value."""
    shape = len(times), 1
    own = {n: law.rvs(shape, rng) if hasattr(law, "rvs") else law for n, law in laws.items()}
    truth = function(**own, t=times)["y"]
    rows = {"t": times.ravel(), "y": rng.normal(truth, np.hypot(sd, share * truth)).ravel()}
    return pd.DataFrame(rows, pd.Index(np.indices(times.shape)[0].ravel(), name="part"))


def prior_of(function, initial, table, noise, **options):
    model = uq.Model(function, initial, True, {"t": stats.uniform(-5, 30)})
    return uq.population_prior(model, table, noise and {"y": noise}, samples=8192, **options)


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
