"""NIST's certified nonlinear fits, with unknown noise, beside emcee started at the answer.

The folder holds files of the Statistical Reference Datasets, such as `nist/Misra1a.dat`. Each range
spans both starting points and the certified value, and a quarter of its width more on each side.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import emcee
import numpy as np
from numpy import cos, exp, pi, sin
from scipy import stats

import uqpop as uq
from benchmarks.timing import Ratio, checked, timed

WALKERS, STEPS, ALLOWED = 64, 2000, 0.1
Formula = Callable[[np.ndarray, list[np.ndarray]], np.ndarray]


def _rational(x: np.ndarray, b: list[np.ndarray]) -> np.ndarray:
    above, below = 0, 0
    for term in b[len(b) // 2 :: -1]:
        above = above * x + term
    for term in b[: len(b) // 2 : -1]:
        below = (below + term) * x
    return above / (1 + below)


def _bells(x: np.ndarray, b: list[np.ndarray]) -> np.ndarray:
    return b[0] * exp(-b[1] * x) + sum(
        b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5)
    )


def _decays(x: np.ndarray, b: list[np.ndarray]) -> np.ndarray:
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def _cycles(x: np.ndarray, b: list[np.ndarray]) -> np.ndarray:
    waves = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(u * cos(2 * pi * x / t) + v * sin(2 * pi * x / t) for t, u, v in waves)


FORMULAS: dict[str, Formula] = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda x, b: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda x, b: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanielWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": _cycles,
    "Eckerle4": lambda x, b: b[0] / b[1] * exp(-(((x - b[2]) / b[1]) ** 2) / 2),
    "Gauss1 Gauss2 Gauss3": _bells,
    "Hahn1 Kirby2 Thurber": _rational,
    "Lanczos2 Lanczos3": _decays,
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Ratkowsky2": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / pi,
}


class Fit:
    """One file's readings, certified values and ranges."""

    def __init__(self, path: Path, formula: Formula, margin: float = 0.25) -> None:
        text, self.formula = path.read_text(), formula
        rows = np.array([row.split() for row in re.findall(r"^ +b\d+ *=(.*)", text, re.M)], float)
        self.names = [f"b{place + 1}" for place in range(len(rows))]
        self.best, self.sds = rows[:, 2:].T
        low = np.minimum(rows[:, :2].min(axis=1), self.best - 3 * self.sds)
        high = np.maximum(rows[:, :2].max(axis=1), self.best + 3 * self.sds)
        self.low, self.high = low - margin * (high - low), high + margin * (high - low)
        self.y, self.x = np.loadtxt(text.splitlines()[60:]).T
        self.noise = float(re.findall(r"Residual Standard Deviation: *(\S+)", text)[0])
        self.noises = self.noise / 100, self.noise * 100

    def with_uqpop(self) -> uq.Posterior:
        def curve(x: np.ndarray, **b: np.ndarray) -> dict:
            return {"y": self.formula(x, [b[name] for name in self.names])}

        initial = dict(
            zip(self.names, map(stats.uniform, self.low, self.high - self.low), strict=True)
        )
        conditions = {"x": stats.uniform(self.x.min() - 1e-9, np.ptp(self.x) + 2e-9)}
        prior = uq.standard_prior(uq.Model(curve, initial, vectorized=True, conditions=conditions))
        noise = {"y": uq.Unknown(stats.loguniform(*self.noises))}
        posterior = prior.infer({"y": self.y}, noise, conditions={"x": self.x})
        _ = posterior.map, posterior.sd
        return posterior

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Over the parameters and the log of the noise."""
        b, level = points[:, :-1], points[:, -1]
        with np.errstate(all="ignore"):
            squares = ((self.formula(self.x, list(b.T[..., None])) - self.y) ** 2).sum(axis=1)
            total = -squares * exp(-2 * level) / 2 - len(self.y) * level
        inside = ((b > self.low) & (b < self.high)).all(axis=1) & np.isfinite(total)
        return np.where(inside, total, -np.inf)

    def with_emcee(self, steps: int = STEPS) -> emcee.EnsembleSampler:
        size, rng = len(self.best) + 1, np.random.default_rng(0)
        widths = 1e-4 * np.r_[self.sds, 1]
        starts = rng.normal(np.r_[self.best, np.log(self.noise)], widths, (WALKERS, size))
        sampler = emcee.EnsembleSampler(WALKERS, size, self.log_density, vectorize=True)
        sampler.run_mcmc(
            emcee.State(starts, random_state=np.random.RandomState(0).get_state()), steps
        )
        return sampler

    def error(self, posterior: uq.Posterior) -> float:
        """That of the peak, in certified sds; or 0 for other values that give the same curve."""
        peak = np.array([posterior.map[name] for name in self.names])
        gaps = self.formula(self.x, list(peak)) - self.formula(self.x, list(self.best))
        return float(
            min(np.abs((peak - self.best) / self.sds).max(), np.linalg.norm(gaps) / self.noise)
        )


def fits(folder: Path) -> Iterator[tuple[str, Fit]]:
    for names, formula in FORMULAS.items():
        for name in names.split():
            if (path := folder / "nist" / f"{name}.dat").exists():
                yield name, Fit(path, formula)


def measure(folder: Path) -> Iterator[Ratio]:
    """A row for each file in the folder."""
    for name, fit in fits(folder):
        seconds, posterior = timed(fit.with_uqpop, 2)
        error = checked(name, fit.error(posterior), ALLOWED)
        yield Ratio(
            f"NIST {name}",
            "emcee",
            seconds,
            timed(partial(fit.with_emcee))[0],
            2,
            f"{error:.3f} sd",
        )
