"""Small models of one output over time, and long tables simulated from them."""

import numpy as np
import pandas as pd
from scipy import special, stats

import uqpop as uq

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


def power(a, p, t):
    return {"y": a * np.abs(t) ** p}


POWER = {"a": stats.lognorm(1.5), "p": stats.uniform(0.1, 1.5)}


def line(a, b, t):
    return {"y": a + b * t}
