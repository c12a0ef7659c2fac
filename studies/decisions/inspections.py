"""Inspecting each part by its own risk, against the best fixed interval with as few failures.

Usage: inspections.py
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

PARTS, LIMIT, NOISE, RISK = 5_000, 0.8, 0.02, 0.005
# A part is retired at its next due time, without another inspection, if that is this close.
SHORTEST = 1_000
INSPECTION, REPLACEMENT = 1, 10
POPULATION = {"start": stats.norm(0, 0.03), "log_rate": stats.norm(-9.6, 0.4)}


def wear(start, log_rate, hours):
    return {"depth": start + np.exp(log_rate) * hours}


def new_parts(count, rng):
    """Each one's start, log rate and age at failure."""
    start, log_rate = (law.rvs(count, random_state=rng) for law in POPULATION.values())
    return start, log_rate, (LIMIT - start) / np.exp(log_rate)


def outcome(failed, inspections, hours):
    cost = 1e4 * (INSPECTION * inspections + REPLACEMENT) / hours
    return {"failed": failed, "inspections": inspections, "hours": hours, "cost": cost}


def by_risk(count, rng):
    """The outcome for an average part, and the share of failures that the forecasts expected."""
    model = uq.Model(wear, POPULATION, True, {"hours": stats.uniform(0, 100_000)})
    prior, times = uq.standard_prior(model), {"hours": np.arange(0, 100_001, 100)}
    start, log_rate, ends = new_parts(count, rng)
    running, ages, inspections, expected = np.arange(count), np.zeros(count), 0, 0.0
    table = pd.DataFrame({"hours": 0.0, "depth": np.nan}, pd.Index(running, name="part"))
    while len(running):
        forecast = uq.forecast(prior, table.loc[running], "depth", LIMIT, times, {"depth": NOISE})
        steps = forecast.inspect_by(RISK).fillna(0).to_numpy()
        ages[running] += steps
        expected += RISK * (steps > 0).sum()
        running = running[(ages[running] < ends[running]) & (steps > SHORTEST)]
        depth = rng.normal(wear(start, log_rate, ages)["depth"], NOISE)[running]
        readings = pd.DataFrame(
            {"hours": ages[running], "depth": depth}, pd.Index(running, name="part")
        )
        table, inspections = pd.concat([table, readings]), inspections + len(running)
    found = outcome((ages >= ends).mean(), inspections / count, np.minimum(ages, ends).mean())
    return found, expected / count


def fixed(most_failed, rng, count=20_000):
    """The cheapest first age, interval and threshold for retirement with no more failures."""
    (start, log_rate, ends), found = new_parts(count, rng), []
    noise, ages = rng.normal(0, NOISE, (200, count)), range(1_000, 8_001, 500)
    for first, interval, threshold in product(ages, ages, np.arange(0.3, 0.8, 0.02)):
        running, served, inspections = np.arange(count), ends.copy(), 0
        for step, errors in enumerate(noise):
            age = first + step * interval
            running = running[ends[running] > age]
            depth = wear(start[running], log_rate[running], age)["depth"] + errors[running]
            served[running[depth >= threshold]], inspections = age, inspections + len(running)
            if not len(running := running[depth < threshold]):
                break
        plan = {"first": first, "interval": interval, "threshold": threshold}
        found.append(outcome((served == ends).mean(), inspections / count, served.mean()) | plan)
    return min((own for own in found if own["failed"] <= most_failed), key=lambda own: own["cost"])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    own, expected = by_risk(PARTS, rng)
    print(f"The forecasts expected {expected:.2%} to fail. Costs are for 10,000 hours of service.")
    rival = fixed(max(expected, own["failed"]), rng)
    print(pd.DataFrame({"by risk": own, "fixed": rival}).T.round(4))
