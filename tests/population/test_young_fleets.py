"""Tables that end before they show a parameter, and so leave the population's mean on a ridge."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import uqpop as uq
from tests.population.long_tables import decay, line, prior_of, simulated
from uqpop.population.replication import require_within_reach


def fade(start, slow, size, fast, t):
    return {"y": start * np.exp(-np.exp(slow) * t) - np.exp(size + fast * t)}


FADES = stats.multivariate_normal([1, -4.8, -6, 0.4], np.diag([0.01, 0.2, 0.4, 0.04]) ** 2)


def young_cells(count, noise, rng):
    """The prior from cells with up to four readings each, whose true noise is 0.012."""
    initial = {"start": stats.uniform(0.8, 0.4), "slow": stats.norm(-5, 1)}
    initial |= {"size": stats.norm(-6, 1.5), "fast": stats.uniform(0.1, 0.8)}
    times = rng.uniform(1.25, 3.75, (count, 4)).cumsum(axis=1)
    own = dict(zip(initial, FADES.rvs(count, rng).T[..., None], strict=True))
    table = simulated(fade, own, times, 0.012, rng)
    return prior_of(fade, initial, table[table["t"] < rng.uniform(4, 10, count).repeat(4)], noise)


def test_a_law_that_has_run_past_the_initial_distribution_is_refused():
    law = young_cells(10, 0.012, np.random.default_rng(0)).density.law
    with pytest.raises(uq.UqpopError, match="has run to the far ends"):
        require_within_reach(replace(law, mixture=law.mixture.blurred(100 * np.eye(4))))


@pytest.mark.parametrize("seed", [0, 5, 10])
def test_a_young_fleet_that_leaves_its_mean_on_a_bent_ridge_is_predicted(seed):
    prior = young_cells(100, None, rng := np.random.default_rng(seed))
    assert prior.noise["y"] == pytest.approx(0.012, rel=0.3)
    for t in 2, 7:
        low, high = np.quantile(fade(*FADES.rvs(10_000, rng).T, t)["y"], [0.05, 0.95])
        found = prior.predict(conditions={"t": t}).interval(0.9)["y"]
        assert found == pytest.approx((low, high), abs=0.4 * (high - low))


def test_a_noisy_population_far_from_the_initial_centre_is_reached():
    rng, laws = np.random.default_rng(0), {"a": stats.norm(10, 1), "k": stats.lognorm(0.2, 0, 0.5)}
    table = simulated(decay, laws, rng.uniform(0, 8, (400, 4)), 2, rng)
    prior = prior_of(decay, {"a": stats.norm(5, 2), "k": stats.lognorm(0.7, 0, 0.1)}, table, None)
    for t in 1, 4:  # each is known to about 0.1
        mean = 10 * laws["k"].expect(lambda k, t=t: np.exp(-k * t))
        assert prior.predict(conditions={"t": t}).mean["y"] == pytest.approx(mean, abs=0.25)
    assert prior.sd["a"] == pytest.approx(1, abs=0.5)


def test_the_final_size_of_a_fleet_that_has_just_begun_to_grow_is_left_open():
    def growth(top, rate, lag, t):
        return {"y": top * np.exp(-np.exp(rate * np.e / top * (lag - t) + 1))}

    initial = {"top": stats.loguniform(1, 100), "rate": stats.loguniform(0.05, 20)}
    initial["lag"] = stats.uniform(0, 10)
    laws = {"top": stats.norm(8, 0.8), "rate": stats.norm(1, 0.15), "lag": stats.norm(3, 0.6)}
    rng, held = np.random.default_rng(0), []
    truth = growth(*(law.rvs((4000, 1), rng) for law in laws.values()), np.array([3, 6, 14]))["y"]
    for _ in range(6):
        table = simulated(growth, laws, rng.uniform(0.1, 4, (60, 4)), 0.085, rng)
        prior = prior_of(growth, initial, table, None)
        ends = [prior.predict(conditions={"t": t}).interval(0.9)["y"] for t in (3, 6, 14)]
        low, high = np.transpose(ends)
        held.append(((low < truth) & (truth < high)).mean(axis=0))
    early, *later = np.mean(held, axis=0)
    assert 0.85 < early < 0.95
    assert min(later) > 0.85


def logistic(top, middle, width, t):
    return {"y": top * special.expit((t - middle) / width)}


def logistic_shares_held(count, seasons, seed):
    """The shares of the population in 90% intervals, inside the table's times and far beyond."""
    initial = {"top": stats.loguniform(2, 200), "middle": stats.uniform(0, 20)}
    initial["width"] = stats.loguniform(0.3, 8)
    laws = {"top": stats.lognorm(0.15, 0, 20), "middle": stats.norm(8, 0.8)}
    laws["width"], rng = stats.lognorm(0.12, 0, 2), np.random.default_rng(seed)
    table = simulated(logistic, laws, rng.uniform(0.16, 4.64, (count, 4)), 0.15, rng)
    table["y"] += seasons * np.sin(2 * table["t"] + (phase := rng.uniform(0, 2 * np.pi)))
    prior, times = prior_of(logistic, initial, table, None), np.array([4, 16])
    truth = logistic(*(law.rvs((4000, 1), rng) for law in laws.values()), times)["y"]
    truth += seasons * np.sin(2 * times + phase)
    low, high = np.transpose([prior.predict(conditions={"t": t}).interval(0.9)["y"] for t in times])
    return ((low < truth) & (truth < high)).mean(axis=0)


@pytest.mark.parametrize("seed", [0, 1])
def test_hundreds_of_young_individuals_do_not_settle_their_final_size(seed):
    near, far = logistic_shares_held(300, 0, seed)
    assert 0.8 < near < 0.96
    assert far > 0.8


def test_a_models_error_does_not_settle_a_final_size():
    # Far out, a table's doubt is common to all, so an interval holds nearly everyone or no one.
    near, far = np.mean([logistic_shares_held(100, 0.3, seed) for seed in range(4)], axis=0)
    assert 0.8 < near < 0.96
    assert far > 0.5


LINE = {"a": stats.norm(0, 3), "b": stats.norm(1, 3)}
BOWS = {"a": stats.norm(0, 0.1), "b": stats.norm(1, 0.05)}


def bowed(a, b, t):
    return {"y": a + b * t + 0.5 * t**2}


@pytest.mark.parametrize("wide", [False, True])
def test_a_law_that_is_wrong_within_the_table_is_doubted_more_the_further_past_it(wide):
    times = np.linspace(0, 2, 21)
    table = simulated(bowed, BOWS, np.tile(times[:11], (40, 1)), 0.01, np.random.default_rng(0))
    if wide:
        model = uq.Model(lambda a, b: line(a[:, None], b[:, None], times), LINE, True)
        rows = pd.DataFrame(table["y"].to_numpy().reshape(40, -1)).add_prefix("y[").add_suffix("]")
        curve = uq.population_prior(model, rows, {"y": 0.01}, samples=8192).predict()
        found = [(curve.mean[f"y[{i}]"], curve.sd[f"y[{i}]"]) for i in (10, 15, 20)]
    else:
        prior = prior_of(line, LINE, table, 0.01)
        each = (prior.predict(conditions={"t": t}) for t in times[10::5])
        found = [(own.mean["y"], own.sd["y"]) for own in each]
    (means, sds), truth = np.transpose(found), bowed(0, 1, times[10::5])["y"]
    assert sds[0] == pytest.approx(np.hypot(0.1, 0.05), rel=0.3)
    assert np.abs(means - truth)[1:] / sds[1:] == pytest.approx(1, abs=0.7)


def test_a_wrong_laws_error_past_the_table_is_common_to_a_fleets_failures():
    rng, times = np.random.default_rng(0), np.tile(np.linspace(0, 1, 11), (100, 1))
    prior = prior_of(line, LINE, simulated(bowed, BOWS, times[:40], 0.01, rng), 0.01)
    fleet = simulated(bowed, BOWS, times[:, :6], 0.01, rng)
    forecast = uq.forecast(prior, fleet, "y", 3.2, {"t": np.linspace(0, 3, 61)})
    # At t = 2 a line has reached 2.9, and every part has reached 4, to within 0.15.
    assert forecast.failures(within=1.5).interval(0.9)["failures"] == pytest.approx((0, 100), abs=2)
