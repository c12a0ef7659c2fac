"""One case's experiment: simulate populations and individuals, and score both methods."""

import numpy as np
import pandas as pd

import uqpop as uq
from studies.calibration.cases import Case
from studies.calibration.textbook import Textbook


def trial(case: Case, individuals: int, seed: int) -> pd.DataFrame:
    """For one population, by method: the prior's worst errors, and the intervals that hold."""
    rng = np.random.default_rng(seed)
    model = uq.train(case.model, runs=case.runs, seed=seed) if case.runs else case.model
    population = case.observed(rng)
    prior = uq.population_prior(model, population, case.noise, seed=seed)
    textbook = Textbook(model, population, rng)

    truths = pd.DataFrame(case.draw(individuals, rng))
    for name, value in case.shift.items():
        truths[name] = value
    exact = pd.DataFrame(case.function(**truths))[list(case.measured)]
    readings = exact + rng.normal(0, list(case.measured.values()), exact.shape)
    fleet = prior.infer_fleet(readings, case.measured, seed=seed)
    intervals = {
        "textbook": [textbook.intervals(row, case.measured) for row in readings.to_dict("records")],
        "uqpop": np.stack([fleet[[f"{name}_low", f"{name}_high"]] for name in truths], axis=1),
    }
    held = {}
    for method, ends in intervals.items():
        low, high = np.moveaxis(ends, -1, 0)
        held[method] = (low <= truths.to_numpy()) & (truths.to_numpy() <= high)

    mean, sd = case.moments().to_numpy()
    found = {"textbook": textbook.moments(), "uqpop": (pd.Series(prior.mean), pd.Series(prior.sd))}
    scores = {
        method: {
            "mean error": np.max(np.abs(means - mean) / sd),
            "sd error": np.max(np.abs(sds / sd - 1)),
            "coverage": np.mean(held[method]),
        }
        for method, (means, sds) in found.items()
    }
    return pd.DataFrame(scores)


def experiment(case: Case, populations: int, individuals: int) -> pd.DataFrame:
    """The mean of `trial` over seeded populations."""
    return sum(trial(case, individuals, seed) for seed in range(populations)) / populations
