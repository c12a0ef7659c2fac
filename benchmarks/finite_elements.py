"""The cost of the finite-element dog-bone, in units of one direct solve from the same run.

    python benchmarks/finite_elements.py [--resolution 18]

The unit is one factorisation and back-substitution, on matrices already assembled. uqpop's own
times start from nothing: they include meshing, assembly and factorisation. Everything runs on one
thread and is timed in CPU seconds.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import uqpop as uq
from uqpop.arrays import generator, sobol_normal
from uqpop.dogbone.solvers import TOLERANCE
from uqpop.dogbone.toolchain import start_solver

SAMPLES = 40_000
# Allowed differences from a direct solve: as a share of the value, and of the output's spread.
REDUCED_ERROR = 1e-8
SURROGATE_ERROR = 1e-4


class Row(NamedTuple):
    """One piece of work. `ratio` is its time in direct solves, and should not pass `target`."""

    work: str
    seconds: float
    direct_seconds: float
    ratio: float
    target: float
    check: str


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The CPU seconds that `work` takes, those of gmsh's process included, and its result."""
    start = sum(os.times()[:4])
    result = work()
    return sum(os.times()[:4]) - start, result


def solve_directly(resolution: int, points: np.ndarray) -> tuple[float, np.ndarray]:
    """The time of one direct solve, and the outputs at `points`. The first also assembles."""
    model = uq.dogbone.model(resolution, solver="direct")
    runs = [timed(lambda point=point: model.evaluate(point[None])[0]) for point in points]
    return min(seconds for seconds, _ in runs[1:]), np.array([values for _, values in runs])


def solve_reduced(resolution: int, points: np.ndarray) -> tuple[np.ndarray, float]:
    """The outputs at `points`, and the largest residual among them."""
    model = uq.dogbone.model(resolution)
    return model.evaluate(points), model.function.largest_residual


def measure(resolution: int = 18) -> list[Row]:
    """Time training and the paper's 40,000 solves. A wrong answer raises `ArithmeticError`."""
    inputs = uq.dogbone.model(resolution).inputs
    points = inputs.from_scores(sobol_normal(SAMPLES, 2, generator(1)))
    # The ends of the range of nu are the furthest from where the basis is centred.
    spots = [points[:, 1].argmin(), points[:, 1].argmax()]
    start_solver()
    with threadpool_limits(1):
        uq.train(uq.dogbone.model(1))  # imports and compiles, which happens once for a user
        unit, direct = solve_directly(resolution, points[spots])
        solving, (values, residual) = timed(lambda: solve_reduced(resolution, points))
        training, surrogate = timed(lambda: uq.train(uq.dogbone.model(resolution)))

    reduced_error = np.abs(values[spots] / direct - 1).max()
    misses = (surrogate.evaluate(points) - values) / values.std(axis=0)
    surrogate_error = np.sqrt(np.mean(misses**2, axis=0)).max()
    trained = f"RMSE {surrogate_error:.0e} of the spread, on {SAMPLES:,} fresh solves"
    solved = f"residuals up to {residual:.0e}; {reduced_error:.0e} from direct solves"
    if not surrogate_error < SURROGATE_ERROR:
        raise ArithmeticError(f"The surrogate is wrong: {trained}.")
    if not (residual <= TOLERANCE and reduced_error < REDUCED_ERROR):
        raise ArithmeticError(f"The reduced solutions are wrong: {solved}.")
    return [
        Row("Training the surrogate", training, unit, training / unit, 3, trained),
        Row(f"{SAMPLES:,} solves", solving, unit, solving / unit, 50, solved),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--resolution", type=int, default=18)
    rows = measure(parser.parse_args().resolution)
    print(f"One direct solve: {rows[0].direct_seconds:.1f} s")
    for row in rows:
        print(
            f"{row.work}: {row.seconds:.1f} s = {row.ratio:.2f} direct solves "
            f"(target: at most {row.target:g}); {row.check}"
        )


if __name__ == "__main__":
    main()
