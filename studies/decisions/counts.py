"""How often the 90% interval of a fleet's failures holds, with 12 old parts and 300 young ones.

Usage: counts.py [FLEETS] [CASE ...]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

OLD, YOUNG, LIMIT, NOISE, WITHIN = 12, 300, 0.8, 0.02, (7_000, 10_000)
TIMES = {"hours": np.arange(0, 20_001, 100)}


def wear(start, log_rate, power, hours):
    return {"depth": start + np.exp(log_rate) * 1e4 * (hours / 1e4) ** power}


def steady(start, log_rate, hours):
    return wear(start, log_rate, 1, hours)


INITIAL, HOURS = (
    {"start": stats.norm(0, 0.2), "log_rate": stats.norm(-9, 1)},
    {"hours": stats.uniform(0, 20_000)},
)
# The model, its shared parameters, the true power of time, and the age to which old parts ran.
CASES = {
    "plain": (uq.Model(steady, INITIAL, True, HOURS), [], 1.0, 16_000),
    "shared": (
        uq.Model(wear, INITIAL | {"power": stats.norm(1.2, 0.2)}, True, HOURS),
        ["power"],
        1.2,
        4_000,
    ),
    "wrong": (uq.Model(steady, INITIAL, True, HOURS), [], 1.3, 16_000),
}


def parts(count, hours, power, rng):
    """A table of readings, and each part's life from the last of them."""
    start, log_rate = rng.normal([0, -9.6], [0.03, 0.25], (count, 2)).T[:, :, None]
    depth = rng.normal(wear(start, log_rate, power, hours)["depth"], NOISE)
    index = pd.Index(np.arange(count).repeat(len(hours)), name="part")
    ends = 1e4 * ((LIMIT - start) / np.exp(log_rate) / 1e4) ** (1 / power)
    table = pd.DataFrame({"hours": np.tile(hours, count), "depth": depth.ravel()}, index)
    return table, ends[:, 0] - hours[-1]


def one_fleet(case, seed):
    """For each horizon: the true count, and whether the interval holds it, and the naive one."""
    (model, shared, power, age), rng = CASES[case], np.random.default_rng(seed)
    old = parts(OLD, np.linspace(age / 8, age, 8), power, rng)[0]
    young, lives = parts(YOUNG, np.array([500.0, 1_000.0]), power, rng)
    prior = uq.population_prior(model, old, {"depth": NOISE}, shared=shared, samples=2**13)
    forecast = uq.forecast(prior, young, "depth", LIMIT, TIMES, seed=seed)
    for within in WITHIN:
        true, chances = (lives <= within).sum(), forecast.probability(within).dropna().to_numpy()
        low, high = forecast.failures(within).interval(0.9)["failures"]
        apart = np.quantile((rng.random((2000, len(chances))) < chances).sum(axis=1), [0.05, 0.95])
        yield case, within, true, low <= true <= high, apart[0] <= true <= apart[1]


if __name__ == "__main__":
    fleets, cases = int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or CASES
    for case in cases:
        rows = [row for seed in range(fleets) for row in one_fleet(case, seed)]
        table = pd.DataFrame(
            rows, columns=["case", "within", "failures", "holds", "if independent"]
        )
        print(table.groupby(["case", "within"]).mean().round(3), flush=True)
