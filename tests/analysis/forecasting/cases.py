"""Wear that is linear in normal parameters, so that every forecast has a closed form."""

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

MEAN, SD, NOISE, LIMIT = np.array([0.0, 1.0]), np.array([0.3, 0.15]), {"depth": 0.2}, 10.0
INITIAL = {"start": stats.norm(MEAN[0], SD[0]), "rate": stats.norm(MEAN[1], SD[1])}
AGES, TIMES = {"t": stats.uniform(0, 40)}, {"t": np.linspace(0, 40, 401)}


def wear(start, rate, t):
    return {"depth": start + rate * t}


def known_prior():
    return uq.standard_prior(uq.Model(wear, INITIAL, True, AGES), samples=4096)


def wide_model():
    initial = {"start": stats.norm(0, 2), "rate": stats.norm(1, 1)}
    return uq.Model(wear, initial, True, AGES)


def table_of(readings):
    """From {part: [(t, depth), ...]}."""
    rows = [(part, *row) for part, own in readings.items() for row in own]
    return pd.DataFrame(rows, columns=["part", "t", "depth"]).set_index("part")


def simulated(count, times, rng):
    """A table, and the age at which each part fails."""
    start, rate = rng.normal(MEAN, SD, (count, 2)).T
    depth = start[:, None] + rate[:, None] * times + rng.normal(0, 0.2, (count, len(times)))
    index = pd.Index(np.arange(count).repeat(len(times)), name="part")
    table = pd.DataFrame({"t": np.tile(times, count), "depth": depth.ravel()}, index)
    return table, (LIMIT - start) / rate


def posterior(rows):
    t, depth = np.array(rows, float).T
    design = np.column_stack([np.ones(len(t)), t])[np.isfinite(depth)]
    covariance = np.linalg.inv(np.diag(SD**-2) + design.T @ design / 0.2**2)
    return covariance @ (MEAN / SD**2 + design.T @ depth[np.isfinite(depth)] / 0.2**2), covariance


def chance(rows, within, limit=LIMIT, limit_sd=0.0):
    """The chance of failure within this time of the last row, given survival until then."""
    mean, covariance = posterior(rows)

    def over(t):
        sd = np.sqrt([1, t] @ covariance @ [1, t] + limit_sd**2)
        return stats.norm.sf(limit, mean @ [1, t], sd)

    now = rows[-1][0]
    return (over(now + within) - over(now)) / (1 - over(now))
