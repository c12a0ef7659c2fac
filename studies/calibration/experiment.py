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
    held: dict[str, list] = {"textbook": [], "uqpop": []}
    for _, truth in truths.iterrows():
        outputs = case.function(**truth)
        data = {name: rng.normal(outputs[name], sd) for name, sd in case.measured.items()}
        intervals = {
            "textbook": textbook.intervals(data, case.measured),
            "uqpop": np.array(list(prior.infer(data, case.measured).interval(0.9).values())),
        }
        for method, (low, high) in ((method, ends.T) for method, ends in intervals.items()):
            held[method].append(((low <= truth) & (truth <= high)).mean())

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
