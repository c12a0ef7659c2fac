"""Fleets whose individuals are read at their own conditions, with no noise stated."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

SAMPLES = 4096


@dataclass(frozen=True)
class Fleet:
    """A model with one output `y`, and how its individuals are made and read.

    A new individual is read at the rows `early`, and predicted at the other rows.
    """

    function: Callable
    ranges: dict  # of each parameter's uniform initial distribution
    truth: dict  # each parameter's mean and sd; with an sd of 0 it is the same for all
    readings: dict  # each condition's value in each of an individual's rows
    early: tuple
    noise: float
    individuals: int  # in the table
    tested: int = 12  # new individuals for each table
    levels: dict = field(default_factory=dict)  # conditions with one value for each individual
    effects: dict = field(default_factory=dict)  # slopes, by (parameter, covariate)
    shared: tuple = ()  # the parameters that uqpop is told are shared
    error: Callable | None = None  # what the model lacks, shape (individuals, rows)
    limit: float | None = None  # the table's readings below this are known only to be so

    @property
    def model(self) -> uq.Model:
        spans = {name: (min(x), max(x)) for name, x in (self.readings | self.levels).items()}
        return uq.Model(self.function, uniform(self.ranges), True, uniform(spans))

    @property
    def covariates(self) -> list[str]:
        return sorted({covariate for _, covariate in self.effects})

    def draw(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        """A long table of readings, with each individual's true parameters beside them."""
        own = pd.DataFrame({name: rng.normal(*law, count) for name, law in self.truth.items()})
        own = own.assign(**{name: np.resize(x, count) for name, x in self.levels.items()})
        own = own.assign(**{name: rng.standard_normal(count) for name in self.covariates})
        for (parameter, covariate), slope in self.effects.items():
            own[parameter] += slope * own[covariate]
        rows = pd.DataFrame(self.readings)
        table = own.reset_index(names="part").merge(rows, how="cross").set_index("part")
        inputs = {name: table[name].to_numpy() for name in (*self.truth, *rows, *self.levels)}
        y = self.function(**inputs)["y"]
        if self.error:
            y = y + self.error(rows["t"].to_numpy(), count, rng).ravel()
        return table.assign(y=rng.normal(y, self.noise))

    def observed(self, rng: np.random.Generator) -> pd.DataFrame:
        """What the user would know of the population."""
        table = self.draw(self.individuals, rng).drop(columns=list(self.truth))
        if self.limit is not None:
            below = pd.Interval(-np.inf, self.limit)
            table["y"] = [below if y < self.limit else y for y in table["y"]]
        return table


def uniform(ranges: dict) -> dict:
    return {name: stats.uniform(low, high - low) for name, (low, high) in ranges.items()}


def aged(level, power, energy, t, celsius):
    arrhenius = 11605 * energy * (1 / 403.15 - 1 / (celsius + 273.15))
    return {"y": level + power * np.log(t) + arrhenius}


def oral_dose(log_ka, log_ke, log_v, t):
    ka, ke = np.exp(log_ka), np.exp(log_ke)
    return {"y": 100 * ka / (np.exp(log_v) * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))}


def eigenvalue(k1, k2, mode):
    """Of three masses joined by springs, two of which also have a spring to the ground."""
    k1, k2, mode = np.broadcast_arrays(k1, k2, mode)
    ground = np.stack([k1, k2, np.full_like(k1, 5)], axis=-1)
    stiffness = (15 + ground[..., None]) * np.eye(3) - 5
    masses = np.array([0.7, 0.5, 0.3])
    values = np.linalg.eigvalsh(stiffness / np.sqrt(np.outer(masses, masses)))
    return {"y": np.take_along_axis(values, mode.round().astype(int)[..., None], -1)[..., 0]}


def line(start, rate, t):
    return {"y": start + rate * t}


def decay(start, log_rate, t):
    return {"y": start * np.exp(-np.exp(log_rate) * t)}


def wander(t, count, rng):
    """A random walk of each individual's own."""
    return rng.normal(0, 0.15 * np.sqrt(np.diff(t, prepend=0)), (count, len(t))).cumsum(axis=1)


def bend(t, count, rng):
    """A wave that all individuals have, each with its own height."""
    return rng.normal(0.4, 0.2, (count, 1)) * np.sin(0.7 * t)


AGEING = {
    "function": aged,
    "ranges": {"level": (-2, 2), "power": (0.1, 0.9), "energy": (0, 0.7)},
    "truth": {"level": (0, 0.25), "power": (0.4, 0.05), "energy": (0.3, 0)},
    "readings": {"t": [0.5, 1, 4, 8]},
    "levels": {"celsius": [80, 130, 170]},
    "early": (0,),
    "noise": 0.03,
    "individuals": 30,
}
WEAR = {
    "function": line,
    "ranges": {"start": (-3, 5), "rate": (-0.5, 1.5)},
    "truth": {"start": (1, 0.3), "rate": (0.5, 0.1)},
    "readings": {"t": np.arange(1.0, 11)},
    "early": (0, 1, 2),
    "noise": 0.05,
}
DECAY = {
    "function": decay,
    "ranges": {"start": (2, 20), "log_rate": (-3, 1)},
    "truth": {"start": (10, 1), "log_rate": (-1, 0.2)},
    "readings": {"t": [0.5, 1, 2, 3, 5, 7]},
    "early": (0,),
    "noise": 0.2,
    "individuals": 40,
}
EFFECTS = {
    ("start", "weight"): 0.8,
    ("start", "age"): 0.0,
    ("log_rate", "weight"): 0.05,
    ("log_rate", "age"): -0.15,
}

FLEETS = {
    "Own stress levels": Fleet(**AGEING),
    "Weakly seen parameter": Fleet(
        oral_dose,
        {"log_ka": (-1, 2.5), "log_ke": (-3.5, -1.2), "log_v": (1.5, 3.5)},
        {"log_ka": (0.5, 0.5), "log_ke": (-2.3, 0.25), "log_v": (2.5, 0.2)},
        {"t": [3, 6, 12, 24]},
        early=(0,),
        noise=0.3,
        individuals=60,
    ),
    "Several local fits": Fleet(
        eigenvalue,
        {"k1": (0.1, 60), "k2": (0.1, 60)},
        {"k1": (20, 5), "k2": (10, 3)},
        {"mode": [0, 1, 2]},
        early=(0,),
        noise=0.02,
        individuals=60,
        tested=3,  # one reading leaves a thin curved ridge, which is slow to sample
    ),
    "Wandering model error": Fleet(**WEAR, individuals=60, error=wander),
    "Model error from 25": Fleet(**WEAR, individuals=25, error=bend),
    "Covariates": Fleet(**DECAY, effects=EFFECTS),
    "Shared parameter": Fleet(**AGEING, shared=("energy",)),
    "Censored, covariates": Fleet(**DECAY, effects=EFFECTS, limit=2.5),
    "Censored, shared": Fleet(**AGEING, shared=("energy",), limit=-0.5),
}


def trial(fleet: Fleet, seed: int) -> dict[str, float]:
    """What one table's 90% intervals hold.

    That is the share of new individuals' later readings, where a refusal is a miss; of the
    population, for each parameter; and of the effects and shared parameters.
    """
    rng = np.random.default_rng(seed)
    table, new = fleet.observed(rng), fleet.draw(fleet.tested, rng)
    prior = uq.population_prior(
        fleet.model, table, None, fleet.covariates, fleet.shared, samples=SAMPLES, seed=seed
    )
    early = new.groupby("part").cumcount().isin(fleet.early)
    given = new.drop(columns=list(fleet.truth)).assign(y=new["y"].where(early))
    rows = prior.predict_fleet(given, outputs="y", predict_noise=prior.noise, seed=seed)
    held = {"predictions": new["y"].between(rows["y_low"], rows["y_high"])[~early].mean()}

    if not fleet.error:  # a wrong model's parameters have no true values
        intervals = prior.given(**dict.fromkeys(fleet.covariates, 0)).interval(0.9)
        for name, (mean, sd) in fleet.truth.items():
            low, high = intervals[name]
            if sd:
                held[name] = stats.norm.cdf(high, mean, sd) - stats.norm.cdf(low, mean, sd)
            elif name in fleet.shared:
                held["shared"] = float(low <= mean <= high)
    if fleet.effects:
        effects = prior.effects.set_index(["parameter", "covariate"]).loc[list(fleet.effects)]
        slopes = pd.Series(fleet.effects)
        held["effects"] = slopes.between(effects["low"], effects["high"]).mean()
    return held


def coverage(fleet: Fleet, tables: int) -> pd.DataFrame:
    """The mean of `trial` over seeded tables, and its standard error."""
    trials = pd.DataFrame([trial(fleet, seed) for seed in range(tables)])
    return trials.agg(["mean", "sem"]).T
