"""Features in combination, each beside its plain neighbour, which it should not take ten times.

The parts wear by a power law, and a wave that the model lacks. Each row is checked by the RMS miss
of the parts' true wear at a later time, in the sds that were predicted.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq
from benchmarks.timing import Ratio, checked, timed

INITIAL = {
    "start": stats.norm(1, 0.3),
    "rate": stats.norm(0, 0.7),
    "power": stats.uniform(0.5, 1.5),
}
NOISE, LATER, PARTS, MOST, ALLOWED = 0.04, 14.0, 100, 10, 1.4
NOISES = {
    "a finer, heavy-tailed gauge": uq.noise.Student(NOISE / 2, 4),
    "unknown noise": uq.Unknown(stats.loguniform(NOISE / 10, NOISE * 10)),
    "an unknown bias": uq.noise.Biased(NOISE, stats.norm(0, NOISE)),
    "faintly autocorrelated noise": uq.noise.Autocorrelated(NOISE, 0.001),
}


def wear(start: Any, rate: Any, power: Any, t: Any) -> dict:
    return {"y": start + np.exp(rate) * (t / 10) ** power}


MODEL = uq.Model(wear, INITIAL, True, {"t": stats.uniform(0, 20)})


def fleet(t: np.ndarray, seed: int, wave: float = 0.0, lots: int = 1) -> tuple[pd.DataFrame, Any]:
    """A long table with a row of `t` for each part, and each part's true wear later."""
    rng, lot = np.random.default_rng(seed), np.arange(len(t)) % lots
    own = rng.normal([1, 0, 1.2, 1], [0.1, 0.2, 0.08, 0.5], (len(t), 4)).T[..., None]
    own[1, :, 0] += np.random.default_rng(0).normal(0, 0.2 * (lots > 1), lots)[lot]
    times = np.column_stack([t, np.full(len(t), LATER)])
    truth = wear(*own[:3], times)["y"] + wave * own[3] * np.sin(times / 2.5)
    cells = {"t": t, "y": rng.normal(truth[:, :-1], NOISE), "lot": lot.astype(str)[:, None]}
    columns = {name: np.broadcast_to(own, t.shape).ravel() for name, own in cells.items()}
    index = pd.Index(np.arange(len(t)).repeat(t.shape[1]), name="part")
    return pd.DataFrame(columns, index), truth[:, -1]


def ages(parts: int, readings: int, last: float) -> np.ndarray:
    return np.sort(np.random.default_rng(readings).uniform(0.5, last, (parts, readings)))


def answered(prior: uq.Prior, table: pd.DataFrame, truth: Any, noise: Any) -> tuple[float, str]:
    options = {"predict": "y", "predict_conditions": {"t": LATER}}
    seconds, found = timed(partial(prior.infer_fleet, table, {"y": noise}, **options), 2)
    miss = np.sqrt((((found["y_mean"] - truth) / found["y_sd"]) ** 2).mean(skipna=False))
    return seconds, f"{checked('infer_fleet', miss, ALLOWED):.2f} sd"


def measure() -> Iterator[Ratio]:
    for label, wave, readings, noises in (
        ("8 readings and a learned error", 0.15, 8, NOISES),
        ("200 readings and a learned error", 0.15, 200, dict(list(NOISES.items())[:3])),
        ("3 readings", 0.0, 3, {"unknown noise": NOISES["unknown noise"]}),
    ):
        prior = uq.population_prior(MODEL, fleet(ages(60, 10, 20), 1, wave)[0][["t", "y"]])
        table, truth = fleet(ages(PARTS, readings, 12), 2, wave)
        plain = answered(prior, table, truth, NOISE)[0]
        for name, noise in noises.items():
            seconds, check = answered(prior, table, truth, noise)
            work = f"{PARTS} parts with {label}: {name}"
            yield Ratio(work, "normal noise", seconds, plain, 1 / MOST, check)
    finished = fleet(ages(60, 10, 20), 1)[0]
    fleets = [fleet(ages(PARTS, readings, 12), 2) for readings in (100, 1000)]
    for name, model, noise in (
        ("normal noise", MODEL, NOISE),
        ("unknown noise", MODEL, NOISES["unknown noise"]),
        ("a surrogate", uq.train(MODEL, 200), NOISE),
    ):
        prior = uq.population_prior(model, finished[["t", "y"]])
        (short, _), (seconds, check) = (answered(prior, *own, noise) for own in fleets)
        work = f"{PARTS} parts with 1,000 readings: {name}"
        yield Ratio(work, "100 readings", seconds, short, 1 / MOST, check)
    times = []
    for lots in 20, 200:
        table = fleet(ages(1000, 6, 20), 1, lots=lots)[0]
        seconds, prior = timed(partial(uq.population_prior, MODEL, table, covariates=["lot"]))
        times.append(seconds)
    check = answered(prior, *fleet(ages(PARTS, 2, 6), 2, lots=200), NOISE)[1]
    yield Ratio("Prior from 1,000 parts in 200 lots", "20 lots", *times[::-1], 1 / MOST, check)
