"""Survivors, detection limits and failures between inspections, against SciPy's estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import uqpop as uq
from tests.population import long_tables
from tests.population.fleets import LINE, lines, prior_of

LIFE = uq.Model(lambda a: {"life": np.exp(a)}, {"a": stats.norm(2, 2)}, True)


def cells(low, high):
    return [a if a == b else pd.Interval(a, b) for a, b in zip(low, high, strict=True)]


def test_survivors_do_not_give_lives_the_tail_of_a_normal_in_the_scores():
    """A lognormal fitted to these Weibull lives has 0.05 too many past 13."""
    law, misses = stats.weibull_min(2.5, scale=10), []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        lives, ages = law.rvs(1000, random_state=rng), rng.uniform(3, 20, 1000)
        seen = np.minimum(lives, ages)
        table = pd.DataFrame({"life": cells(seen, np.where(ages < lives, np.inf, seen))})
        misses.append(prior_of(LIFE, table).predict().probability("life", above=13) - law.sf(13))
    assert abs(np.mean(misses)) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_lives_with_early_failures_and_mostly_survivors_are_answered(seed):
    rng = np.random.default_rng(seed)
    lives = rng.lognormal(np.where(rng.random(300) < 0.25, 0.5, 2.5), 0.3)
    table = pd.DataFrame({"life": cells(lives.clip(max=10), np.where(lives < 10, lives, np.inf))})
    prediction = prior_of(LIFE, table).predict()
    for age in 1.5, 4, 10:
        found = prediction.probability("life", below=age)
        assert found == pytest.approx((lives < age).mean(), abs=0.04)


def test_lives_with_survivors_follow_kaplan_and_meier():
    rng = np.random.default_rng(0)
    lives, ages = 10 * rng.weibull(2.5, 400), rng.uniform(3, 20, 400)
    seen, alive = np.minimum(lives, ages), ages < lives
    table = pd.DataFrame({"life": cells(seen, np.where(alive, np.inf, seen))})
    prediction = prior_of(LIFE, table).predict()
    estimate = stats.ecdf(stats.CensoredData.right_censored(seen, alive)).sf
    for age in 4, 7, 10, 13:
        found = prediction.probability("life", above=age)
        assert found == pytest.approx(estimate.evaluate(age), abs=0.04)


@pytest.mark.parametrize("kind", ["survivors", "detection limit", "inspections"])
def test_ranges_give_the_censored_fit(kind):
    lives = np.random.default_rng(1).lognormal(2, 0.5, 300)
    low, high = {
        "survivors": (lives.clip(max=9), np.where(lives > 9, np.inf, lives)),
        "detection limit": (np.where(lives < 6, 0, lives), lives.clip(6)),
        "inspections": (lives // 4 * 4, lives // 4 * 4 + 4),
    }[kind]
    with np.errstate(divide="ignore"):
        mean, sd = stats.norm.fit(stats.CensoredData(interval=np.log([low, high]).T))
    prior = prior_of(LIFE, pd.DataFrame({"life": cells(low, high)}))
    assert (prior.mean["a"], prior.sd["a"]) == pytest.approx((mean, sd), abs=0.05 * sd)


def test_curves_cut_by_a_detection_limit_keep_their_population_and_noise():
    table, people = lines(150)
    below = table["y"] < 1.8
    table["y"] = cells(table["y"].mask(below, -np.inf), table["y"].clip(1.8))
    prior = prior_of(LINE, table)
    assert prior.mean["a"] == pytest.approx(people["a"].mean(), abs=0.05)
    assert prior.sd["a"] == pytest.approx(people["a"].std(), rel=0.15)
    assert prior.noise["y"] == pytest.approx(0.1, rel=0.12)


def test_wear_and_failure_times_serve_together():
    model = uq.Model(
        lambda a, t: {"wear": np.exp(a) * t, "life": 10 / np.exp(a)},
        {"a": stats.norm(0, 2)},
        True,
        {"t": stats.uniform(0, 5)},
    )
    rng = np.random.default_rng(2)
    a = rng.normal(0.2, 0.3, 120)
    lives, t = 10 / np.exp(a[60:]), np.tile([1.0, 2, 4], 60)
    worn = {"t": t, "wear": rng.normal(np.exp(a[:60]).repeat(3) * t, 0.1)}
    failed = {"t": 0.0, "life": cells(lives.clip(max=8), np.where(lives > 8, np.inf, lives))}
    parts = pd.DataFrame(worn, np.arange(60).repeat(3)), pd.DataFrame(failed, range(60, 120))
    prior = prior_of(model, pd.concat(parts).rename_axis("part"))
    assert (prior.mean["a"], prior.sd["a"]) == pytest.approx((a.mean(), a.std()), abs=0.025)


@pytest.mark.parametrize("ends", [(0.5, np.inf), (-np.inf, -1), (0.2, 0.9)])
def test_an_individuals_range_gives_the_posterior_of_quadrature(ends):
    prior = uq.standard_prior(uq.Model(lambda a: {"y": a}, {"a": stats.norm()}, True))
    posterior, a = prior.infer({"y": pd.Interval(*ends)}, {"y": 0.3}), np.linspace(-8, 8, 4001)
    density = stats.norm.pdf(a) * np.diff(stats.norm.cdf(np.c_[list(ends)], a, 0.3), axis=0)[0]
    total, mean = np.trapezoid(density, a), np.average(a, weights=density)
    assert posterior.mean["a"] == pytest.approx(mean, abs=0.005)
    assert posterior.log_evidence == pytest.approx(np.log(total), abs=0.005)
    assert posterior.logpdf({"a": a[2200]}) == pytest.approx(
        np.log(density[2200] / total), abs=0.01
    )
    median = a[np.searchsorted(np.cumsum(density), density.sum() / 2)]
    assert posterior.quantile(0.5)["a"] == pytest.approx(median, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scale", [np.exp, np.positive])
def test_an_accelerated_test_that_most_survive_gives_tobins_estimates_and_errors(scale, seed):
    rng = np.random.default_rng(seed)
    x, v = rng.choice([0.0, 2, 4, 6], 400), rng.choice([0, 0.4, 0.8], 400)
    logs = rng.normal(6 + 0.6 * x - 2 * v, 0.6)
    end = np.quantile(logs, 0.2)

    def cost(own):
        law = stats.norm(own[0] + own[1] * x - own[2] * v, np.exp(own[3]))
        return -np.where(logs > end, law.logsf(end), law.logpdf(logs)).sum()

    best = optimize.minimize(cost, [6, 0.6, 2, -0.5]).x
    curvature = optimize.approx_fprime(
        best, lambda at: optimize.approx_fprime(at, cost, 1e-4), 1e-4
    )
    model = uq.Model(
        lambda a, e, m, x, v: {"life": scale(a + e * x - m * v)},
        {"a": stats.norm(6, 3), "e": stats.norm(0.5, 1), "m": stats.norm(2, 3)},
        True,
        {"x": stats.uniform(0, 10), "v": stats.uniform()},
    )
    lives = [pd.Interval(scale(end), np.inf) if own > end else scale(own) for own in logs]
    table = pd.DataFrame({"x": x, "v": v, "life": lives})
    prior = uq.population_prior(model, table, shared=["e", "m"], samples=8192)
    errors = np.sqrt(np.diag(np.linalg.inv(curvature)))[1:3]
    assert [prior.sd[name] for name in "em"] == pytest.approx(errors, rel=0.2)
    assert (np.abs([prior.mean[name] for name in "em"] - best[1:3]) < errors / 2).all()
    assert prior.check.misplaced < 0.05


def test_size_classes_that_no_curve_passes_through_show_their_noise():
    rng, laws = np.random.default_rng(0), {"a": stats.lognorm(0.3, scale=2), "p": 0.6}
    table = long_tables.simulated(long_tables.power, laws, rng.uniform(0.5, 8, (80, 6)), 0.3, rng)
    table["y"] = [pd.Interval(y // 1, y // 1 + 1) for y in table["y"]]
    prior = long_tables.prior_of(long_tables.power, long_tables.POWER, table, None, shared=["p"])
    assert prior.noise["y"] == pytest.approx(0.3, rel=0.2)
    assert prior.mean["p"] == pytest.approx(0.6, abs=3 * prior.sd["p"])
