"""Simulated populations whose true parameters are known."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

UNIT, NORMAL = stats.uniform(0, 1), stats.norm(0, 1)


@dataclass(frozen=True)
class Case:
    """A model, the truth about its population, and what is measured."""

    function: Callable
    initial: dict
    truth: dict  # the quantile function of each parameter that differs from its initial one
    population: dict | list  # stated distributions, or the columns of a table
    measured: dict  # the noise of each output measured on an individual
    rows: int = 20_000
    noise: dict = field(default_factory=dict)  # of the table
    shift: dict = field(default_factory=dict)  # the individuals' departure from the population
    runs: int | None = None  # of a surrogate, if one stands in for the model

    @property
    def model(self) -> uq.Model:
        return uq.Model(self.function, self.initial, vectorized=True)

    def parameters(self, levels: np.ndarray) -> dict:
        """The true parameters at these probability levels, shape (individuals, parameters)."""
        pairs = zip(self.initial.items(), levels.T, strict=True)
        return {name: self.truth.get(name, law.ppf)(level) for (name, law), level in pairs}

    def draw(self, count: int, rng: np.random.Generator) -> dict:
        """The parameters of `count` random members of the population."""
        return self.parameters(rng.random((count, len(self.initial))))

    def moments(self) -> pd.DataFrame:
        """The true mean and standard deviation of each parameter."""
        levels = np.tile((np.arange(2**17) + 0.5) / 2**17, (len(self.initial), 1)).T
        return pd.DataFrame(self.parameters(levels)).agg(["mean", "std"])

    def observed(self, rng: np.random.Generator) -> dict | pd.DataFrame:
        """What the user would know of the population."""
        if isinstance(self.population, dict):
            return self.population
        table = pd.DataFrame(self.function(**self.draw(self.rows, rng)))[self.population]
        for name, sd in self.noise.items():
            table[name] += rng.normal(0, sd, self.rows)
        return table


def rippled(a):
    return a + 0.9 * np.sin(40 * np.pi * a) / (40 * np.pi)


def under_ripples(levels):
    grid = np.linspace(0, 1, 200_001)
    return np.interp(stats.norm.ppf(levels, 0.5, 0.1), rippled(grid), grid)


def arc(a, b, **_):
    radius, angle = 1 + 0.1 * b, 1.5 * np.pi * a
    return {"x": radius * np.cos(angle), "y": radius * np.sin(angle), "m": a + b}


def five(a, b, c, d, e):
    return {
        "q1": a + 0.3 * b,
        "q2": b + 0.3 * c**2,
        "q3": c * np.exp(0.5 * d),
        "q4": d + 0.2 * a * e,
        "q5": e + 0.5 * a,
        "m": a + b + c,
    }


def eight(**p):
    x = list(p.values())
    return {"q": x[0]} | {f"m{i}": x[i] + 0.5 * x[i + 1] - 0.3 * x[i + 2] for i in range(6)}


def two_peaks(levels):
    return np.sign(levels - 0.5) * 2 + stats.norm.ppf(2 * levels % 1, 0, 0.5)


def often_zero(levels):
    """A fifth of the population is below zero, where the output does not tell them apart."""
    above = stats.gamma.ppf((levels - 0.2).clip(0) / 0.8, 4, scale=0.2)
    return np.where(levels < 0.2, stats.norm.ppf(levels.clip(max=0.2) / 0.4), above)


def direct(a):
    return {"q": a, "m": a}


SQUARE, BETAS = {"a": UNIT, "b": UNIT}, {"a": stats.beta(4, 4).ppf, "b": stats.beta(2, 5).ppf}
WIDE = {"a": stats.uniform(-12, 24)}

# The predicted density is hard to estimate. Tables are long, so there is one right prior.
SHAPES = {
    "Skew": Case(
        lambda a: {"q": np.exp(a), "m": a},
        {"a": stats.norm(0, 2)},
        {"a": stats.norm(1.5, 0.7).ppf},
        {"q": stats.lognorm(0.7, scale=np.exp(1.5))},
        {"m": 1.0},
    ),
    "Edge": Case(
        direct, {"a": UNIT}, {"a": stats.beta(1, 20).ppf}, {"q": stats.beta(1, 20)}, {"m": 0.05}
    ),
    "Fine structure": Case(
        lambda a: {"q": rippled(a), "m": a},
        {"a": UNIT},
        {"a": under_ripples},
        {"q": stats.norm(0.5, 0.1)},
        {"m": 0.02},
    ),
    "Heavy tails": Case(
        lambda a: {"q": np.tan(np.pi * (a - 0.5)), "m": a},
        {"a": UNIT},
        {"a": lambda levels: 0.5 + np.arctan(stats.t.ppf(levels, 2, 1, 0.5)) / np.pi},
        {"q": stats.t(2, 1, 0.5)},
        {"m": 0.1},
    ),
    "Atom": Case(
        lambda a: {"q": np.maximum(a, 0), "m": a}, {"a": NORMAL}, {"a": often_zero}, ["q"], {"m": 1}
    ),
    "Far tail": Case(
        direct, {"a": NORMAL}, {"a": stats.norm(4, 0.5).ppf}, {"q": stats.norm(4, 0.5)}, {"m": 0.5}
    ),
    "Very narrow": Case(
        lambda a, b: {"q": a, "m": a + b},
        {"a": NORMAL, "b": NORMAL},
        {"a": stats.norm(0.3, 1e-4).ppf},
        {"q": stats.norm(0.3, 1e-4)},
        {"m": 0.3},
    ),
    "Curved band": Case(
        lambda a, b: {"x": a, "y": 4 * (a - 0.5) ** 2 + 0.05 * b, "m": a + b},
        *(SQUARE, BETAS, ["x", "y"], {"m": 0.2}),
    ),
    "Arc": Case(arc, SQUARE, BETAS, ["x", "y"], {"m": 0.2}),
    "Nearly collinear": Case(
        lambda a, b: {"x": np.exp(a), "y": np.exp(a) + 1e-3 * b, "m": a + b},
        *(SQUARE, BETAS, ["x", "y"], {"m": 0.2}),
    ),
    "Five outputs": Case(
        five,
        dict.fromkeys("abcde", UNIT),
        BETAS | {"c": stats.beta(3, 2).ppf, "d": stats.beta(5, 5).ppf, "e": stats.beta(2, 2).ppf},
        ["q1", "q2", "q3", "q4", "q5"],
        {"m": 0.2},
    ),
}

# The population is known only from a small or noisy table.
TABLES = {
    f"{rows:,} rows, noise {noise:g}": Case(
        direct, WIDE, {"a": NORMAL.ppf}, ["q"], {"m": 3.0}, rows, {"q": noise} if noise else {}
    )
    for rows in (10, 30, 1000)
    for noise in (0, 0.5, 1)
} | {"Two peaks, noisy": Case(direct, WIDE, {"a": two_peaks}, ["q"], {"m": 3.0}, 2000, {"q": 0.7})}

# The prior is easy, and the individual is not.
INDIVIDUALS = {
    "Atypical individual": Case(
        direct, WIDE, {"a": NORMAL.ppf}, {"q": NORMAL}, {"m": 0.5}, shift={"a": 5.0}
    ),
    "Sharp likelihood": Case(
        eight,
        {f"p{i}": NORMAL for i in range(8)},
        {"p0": stats.norm(0.5, 0.5).ppf},
        {"q": stats.norm(0.5, 0.5)},
        {f"m{i}": 0.02 for i in range(6)},
    ),
    "Poor surrogate": Case(
        lambda a, b: {"q": a, "m": b + 0.3 * a + 0.1 * np.sin(25 * a * b + 9 * b)},
        SQUARE,
        {"a": stats.beta(4, 4).ppf},
        {"q": stats.beta(4, 4)},
        {"m": 0.01},
        runs=20,
    ),
}
