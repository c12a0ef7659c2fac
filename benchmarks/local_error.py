"""Whether 90% intervals from `error_at` hold, region by region, on functions that are not smooth.

    python -m benchmarks.local_error

Each function's range is cut into five regions by the distance from its feature. The share of fresh
points inside the interval, and its mean width over that of the narrowest constant interval that
holds 90% of the region, are medians over the designs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import uqpop as uq

DESIGNS, FRESH_POINTS = 25, 4000
LEAST_HELD, WIDEST = 0.75, 2.5


def jitter(x: np.ndarray) -> np.ndarray:
    """Noise of unit variance that repeats for the same inputs, as a solver's rounding does."""
    return stats.norm.ppf((1e4 * np.sin(1e3 * x.sum(axis=0) + 7e2 * x[0]) % 1).clip(1e-9))


class Case(NamedTuple):
    """A function of rows of uniform inputs, and the signed distance from its feature."""

    function: Callable[[np.ndarray], np.ndarray]
    distance: Callable[[np.ndarray], np.ndarray]
    inputs: int
    runs: int

    @property
    def model(self) -> uq.Model:
        initial = {f"x{i}": stats.uniform(0, 1) for i in range(self.inputs)}
        return uq.Model(
            lambda **x: {"y": self.function(np.array([*x.values()]))}, initial, True, parallel=False
        )

    def score(self, surrogate: uq.Surrogate) -> np.ndarray:
        """The share held and the relative width, shape (2, regions)."""
        x = np.random.default_rng(0).random((self.inputs, FRESH_POINTS))
        inputs = dict(zip(surrogate.inputs.names, x, strict=True))
        misses = np.abs(surrogate(**inputs)["y"] - self.function(x))
        widths = stats.norm.ppf(0.95) * surrogate.error_at(**inputs)["y"]
        regions = np.split(np.argsort(self.distance(x)), 5)
        held = [np.mean(misses[rows] <= widths[rows]) for rows in regions]
        return np.array([held, [widths[r].mean() / np.quantile(misses[r], 0.9) for r in regions]])


def diagonal(x: np.ndarray) -> np.ndarray:
    return x[0] + 0.6 * x[1] - 0.85


def ring(x: np.ndarray) -> np.ndarray:
    return np.hypot(x[0], x[1]) - 0.75


def first(x: np.ndarray) -> np.ndarray:
    return x[0]


CASES = {
    "Kink, 1 input": Case(lambda x: x[0] + 0.5 * np.abs(x[0] - 0.5), first, 1, 16),
    "Curved kink, 1": Case(lambda x: np.sin(2 * x[0]) + np.abs(x[0] - 0.33), first, 1, 40),
    "Kink, 2": Case(lambda x: np.exp(x[1]) + np.abs(diagonal(x)), diagonal, 2, 100),
    "Kink, 5": Case(lambda x: x[2] * x[3] + x[4] + np.abs(diagonal(x)), diagonal, 5, 150),
    "Front, 1": Case(lambda x: np.tanh(30 * (x[0] - 0.52)), first, 1, 32),
    "Front, 2": Case(lambda x: np.tanh(15 * ring(x)), ring, 2, 100),
    "Singular edge, 1": Case(lambda x: np.sqrt(x[0]), first, 1, 24),
    "Singular edge, 2": Case(lambda x: np.sqrt(x[0]) * (1 + x[1]) - x[1], first, 2, 64),
    "Noisy solver, 1": Case(lambda x: np.sin(3 * x[0]) + 0.02 * jitter(x), first, 1, 64),
    "Growing noise, 3": Case(
        lambda x: x[1] * x[2] + x[0] + (0.002 + 0.05 * x[0] ** 2) * jitter(x), first, 3, 128
    ),
}


def main() -> None:
    for name, case in CASES.items():
        scores = [case.score(uq.train(case.model, case.runs, seed=s)) for s in range(DESIGNS)]
        held, width = np.median(scores, axis=0)
        verdict = "met" if held.min() >= LEAST_HELD and width.max() <= WIDEST else "MISSED"
        print(
            f"{name:18} {case.runs:4} runs  held {held.round(2)}  width {width.round(1)} {verdict}"
        )


if __name__ == "__main__":
    main()
