"""Individuals with few readings under a wide prior, whose ridges turn off, fan out or break."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqpop as uq
from uqpop.inference.solving import Request


def capped(rate, cap, t):
    return {"y": np.minimum(rate * t, cap)}


def gompertz(top, lag, rate, t):
    return {"y": top * np.exp(-lag * np.exp(-rate * t))}


CAPPED = {"rate": stats.uniform(0.1, 2.9), "cap": stats.uniform(1, 9)}
GOMPERTZ = {
    "top": stats.uniform(1, 9),
    "lag": stats.lognorm(0.7, scale=3),
    "rate": stats.lognorm(0.7, scale=0.4),
}


@pytest.fixture(autouse=True)
def with_the_draws_of_a_fleet(monkeypatch):
    monkeypatch.setattr(Request, "count", lambda request, width: 4096)


def in_a_fleet(function, initial, times, readings, noise):
    table = pd.DataFrame({"t": times, "y": readings}, pd.Index([0] * len(times), name="part"))
    prior = uq.standard_prior(uq.Model(function, initial, True, {"t": stats.uniform(0, 10)}))
    return prior.infer_fleet(table, {"y": noise}).iloc[0]


@pytest.mark.parametrize(("time", "reading"), [(8.33, 6.88), (6.5, 7.6), (9.5, 8.1)])
def test_a_ridge_is_followed_round_its_corner(time, reading):
    row = in_a_fleet(capped, CAPPED, [time], [reading], 0.01)
    # Either the cap is the reading, with any faster rate; or the rate is fixed, with a higher cap.
    masses = 3 - reading / time, (10 - reading) / time
    mean = np.average([reading, (reading + 10) / 2], weights=masses)
    assert row["cap_mean"] - reading == pytest.approx(mean - reading, rel=0.2)


@pytest.mark.parametrize(
    ("times", "readings"),
    [
        ([3.86, 6.14, 2.5, 1.0], [2.02, 3.24, 1.56, 0.83]),
        ([2.55, 7.46, 3.59, 0.87, 3.7, 3.27], [0.67, 2.21, 0.87, -0.22, 0.79, 0.97]),
        ([6.02, 2.88, 7.83], [3.68, 2.98, 3.77]),
    ],
)
def test_a_ridge_that_fans_out_keeps_its_tail(times, readings):
    row = in_a_fleet(gompertz, GOMPERTZ, times, readings, uq.noise.Student(0.1, 3))
    unit = stats.qmc.Sobol(3, rng=0).random(2**20).T
    own = {name: law.ppf(u) for (name, law), u in zip(GOMPERTZ.items(), unit, strict=True)}
    misses = (np.c_[readings] - gompertz(**own, t=np.c_[times])["y"]) / 0.1
    weights = ((1 + misses**2 / 3) ** -2).prod(axis=0)
    low, high = np.quantile(own["top"], [0.05, 0.95], weights=weights, method="inverted_cdf")
    assert row["top_high"] == pytest.approx(high, abs=0.08 * (high - low))


@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_integers_and_categories_get_the_probabilities_of_their_closed_form(noise):
    shapes = np.array([[1.0, 2, 4], [1, 1.9, 3.7], [2, 2, 2]])

    def curve(kind, count, size, t):
        return {"y": size * shapes[kind.astype(int), t.round().astype(int)] + 0.3 * count}

    laws = {"kind": stats.randint(0, 3), "count": stats.binom(5, 0.3), "size": stats.norm(1, 0.5)}
    prior = uq.standard_prior(uq.Model(curve, laws, True, {"t": stats.uniform(0, 2)}))
    readings = 1.2 * shapes[0] + 0.6
    posterior = prior.infer({"y": readings}, {"y": noise}, conditions={"t": [0, 1, 2]})
    masses = np.zeros((3, 6))
    for kind, count in np.ndindex(masses.shape):
        covariance = 0.25 * np.outer(shapes[kind], shapes[kind]) + noise**2 * np.eye(3)
        law = stats.multivariate_normal(shapes[kind] + 0.3 * count, covariance)
        masses[kind, count] = law.pdf(readings) * laws["count"].pmf(count) / 3
    assert posterior.method == "importance"
    assert posterior.log_evidence == pytest.approx(np.log(masses.sum()), abs=0.02)
    masses /= masses.sum()
    assert posterior.mean["kind"] == pytest.approx(masses.sum(axis=1) @ range(3), abs=0.01)
    assert posterior.mean["count"] == pytest.approx(masses.sum(axis=0) @ range(6), abs=0.02)


def test_a_plateau_that_heavy_tails_keep_open_is_not_lost_beside_a_bent_ridge(monkeypatch):
    def crack(start, rate, t):
        return {"y": rate * np.maximum(t - start, 0)}

    monkeypatch.setattr(Request, "count", lambda request, width: 2677)
    times, readings = np.array([3, 5.1, 6.3, 7.02]), np.array([0, 0, 0, 0.017])
    initial = {"start": stats.norm(5, 1.5), "rate": stats.norm(0.22, 0.045)}
    start, rate = np.linspace(6, 12, 12_000)[:, None], np.linspace(0.01, 0.45, 200)
    weights = initial["start"].pdf(start) * initial["rate"].pdf(rate)
    for time, reading in zip(times, readings, strict=True):
        weights = weights * stats.t.pdf(reading, 4, crack(start, rate, time)["y"], 0.003)
    sd = np.sqrt(np.cov(start[:, 0], aweights=weights.sum(axis=1), bias=True))
    found = in_a_fleet(crack, initial, times, readings, uq.noise.Student(0.003, 4))
    assert found["start_sd"] == pytest.approx(sd, rel=0.15)
