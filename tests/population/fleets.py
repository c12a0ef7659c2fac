"""Ragged fleets with known parameters, covariates and noise."""

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

WIDE = stats.uniform(-5, 10)
LINE = uq.Model(
    lambda a, b, t: {"y": a + b * t}, {"a": WIDE, "b": WIDE}, True, {"t": stats.uniform(0, 10)}
)
LOTS = {"north": -0.4, "south": 0.0, "west": 0.4}


def lines(count, seed=0, noise=0.1, lot=0.0, weight=0.0, readings=(4, 8), useless=0):
    """A long table, and each individual's parameters. `lot` moves a, and `weight` moves b."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {"lot": np.resize(list(LOTS), count), "weight": rng.normal(70, 10, count)}
    )
    people[[f"c{i}" for i in range(useless)]] = rng.normal(size=(count, useless))
    people["a"] = rng.normal(1, 0.3, count) + lot * people["lot"].map(LOTS)
    people["b"] = rng.normal(0.5, 0.1, count) + weight * (people["weight"] - 70)
    table = people.loc[people.index.repeat(rng.integers(*readings, count))].rename_axis("part")
    table["t"] = rng.uniform(0, 5, len(table))
    truth = table.pop("a") + table.pop("b") * table["t"]
    errors = noise(rng, truth) if callable(noise) else rng.normal(0, noise, len(table))
    return table.assign(y=truth + errors), people


def prior_of(model, table, *arguments, **options):
    return uq.population_prior(model, table, *arguments, samples=8192, **options)


def moments(summary):
    return np.array([[summary.mean[name], summary.sd[name]] for name in sorted(summary.names)])


def assert_same(one, other, tolerance):
    """Means and sds agree to this share of the sds."""
    one, other = moments(one), moments(other)
    np.testing.assert_array_less(np.abs(one - other), tolerance * one[:, [1, 1]])
