"""Models and simulated tables for the tests of whole curves."""

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

RANGES = {"a": stats.uniform(0.5, 2), "k": stats.uniform(0.2, 2)}
LAWS = {"a": stats.norm(1.5, 0.15), "k": stats.norm(1, 0.1)}
NOISE = {"u": 0.02}


def decay(points=12):
    times = np.linspace(0, 3, points)
    return uq.Model(lambda a, k: {"u": a[:, None] * np.exp(-k[:, None] * times)}, RANGES, True)


def sampled_decay():
    """The same law, with time as a condition."""
    return uq.Model(
        lambda a, k, t: {"u": a * np.exp(-k * t)}, RANGES, True, {"t": stats.uniform(0, 3)}
    )


def simulate(model, count, sd=0.02, laws=LAWS, turns=1, seed=0):
    """A table, and the parameters behind it. Conditions are drawn afresh for each row."""
    rng = np.random.default_rng(seed)
    truth = {
        name: law.rvs(count, rng) if hasattr(law, "rvs") else law(rng, count)
        for name, law in laws.items()
    }
    settings = model.conditions.from_scores(
        rng.standard_normal((count * turns, len(model.conditions)))
    )
    outputs = model.evaluate(
        np.column_stack([*(v.repeat(turns) for v in truth.values()), settings])
    )
    table = pd.DataFrame(
        np.hstack([rng.normal(outputs, sd), settings]),
        pd.Index(np.arange(count).repeat(turns), name="part"),
        [*model.layout.columns, *model.conditions.names],
    )
    return table, truth


def prior_of(model, table, noise=None, **options):
    return uq.population_prior(model, table, noise, samples=8192, **options)


def assert_recovers(prior, truth, mean=0.1, sd=0.1):
    """Each mean and sd agree with the simulated individuals', to these shares of their sd."""
    for name, values in truth.items():
        assert abs(prior.mean[name] - values.mean()) < mean * values.std(), name
        assert abs(prior.sd[name] / values.std() - 1) < sd, name
