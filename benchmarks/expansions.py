"""The time to evaluate one full polynomial chaos expansion, beside the installed peers.

    python benchmarks/expansions.py

Every tool gets the same Legendre terms and coefficients, and its values are checked against NumPy's
own Legendre polynomials. The peers are chaospy, OpenTURNS and PyTUQ. uqpop is timed through
`Surrogate.evaluate`, both as a new process runs it, in NumPy, and as a busy one does, compiled by
numba. Times are the best of several, in CPU seconds on one thread.
"""

import time
import timeit
from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import uqpop as uq
from uqpop.surrogate import nested

SIZES = [(2, 6), (8, 4)]  # inputs and total order
# How many times as fast as the fastest peer uqpop should be, by the number of points.
TARGETS = {40_000: 5.0, 1: 1.0}
ALLOWED_ERROR = 1e-9
Evaluator = Callable[[np.ndarray], np.ndarray]


class Row(NamedTuple):
    """One evaluation. `ratio` is the peer's time over uqpop's, and should reach `target`."""

    inputs: int
    order: int
    points: int
    numpy_seconds: float
    seconds: float
    peer: str
    peer_seconds: float
    ratio: float
    target: float


def reference(indices: np.ndarray, coefficients: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Σ coefficient × Π P_degree(x), with the classical Legendre polynomials P."""
    terms = np.ones((len(points), len(indices)))
    for x, degrees in zip(points.T, indices.T, strict=True):
        terms *= np.polynomial.legendre.legvander(x, indices.max())[:, degrees]
    return terms @ coefficients


def with_uqpop(indices: np.ndarray, coefficients: np.ndarray) -> Evaluator:
    """The surrogate that least squares recovers from runs of the expansion."""
    names = [f"x{i}" for i in range(indices.shape[1])]
    points = np.random.default_rng(1).uniform(-1, 1, (1200, len(names)))
    table = pd.DataFrame(points, columns=names).assign(y=reference(indices, coefficients, points))
    initial = dict.fromkeys(names, stats.uniform(-1, 2))
    return uq.fit(table, initial, method="least_squares", transform="none").evaluate


def with_chaospy(indices: np.ndarray, coefficients: np.ndarray) -> Evaluator:
    import chaospy

    # The monomials of a total-order basis have the same powers as its terms have degrees.
    points = np.random.default_rng(1).uniform(-1, 1, (4 * len(indices), indices.shape[1]))
    powers = np.prod(points[:, None] ** indices, axis=2)
    monomials = np.linalg.lstsq(powers, reference(indices, coefficients, points))[0]
    polynomial = chaospy.polynomial_from_attributes(indices, list(monomials))
    return lambda points: polynomial(*points.T)


def with_openturns(indices: np.ndarray, coefficients: np.ndarray) -> Evaluator:
    import openturns as ot

    ot.TBB.Disable()
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * indices.shape[1])
    terms = [basis.build(basis.getEnumerateFunction().inverse(row)) for row in indices.tolist()]
    function = ot.LinearCombinationFunction(terms, coefficients / np.sqrt(2 * indices + 1).prod(1))
    return lambda points: function(points[0] if len(points) == 1 else points)


def with_pytuq(indices: np.ndarray, coefficients: np.ndarray) -> Evaluator:
    from pytuq.rv.pcrv import PCRV

    return PCRV(1, indices.shape[1], "LU", mi=indices, cfs=[coefficients]).evalPC


PEERS = {"chaospy": with_chaospy, "OpenTURNS": with_openturns, "PyTUQ": with_pytuq}


def seconds(name: str, evaluate: Evaluator, points: np.ndarray, truth: np.ndarray) -> float:
    """The time of one call. A wrong answer raises `ArithmeticError`."""
    evaluate(points)
    start = time.process_time()
    values = evaluate(points)
    first = time.process_time() - start
    if not (error := np.abs(np.ravel(values) - truth).max()) < ALLOWED_ERROR:
        raise ArithmeticError(f"{name} is off by {error:.1e}.")
    calls = max(1, int(0.02 / max(first, 1e-5)))
    repeats = 1 if first > 0.3 else 15
    timer = timeit.Timer(lambda: evaluate(points), timer=time.process_time)
    return min(timer.repeat(repeats, calls)) / calls


def measure() -> list[Row]:
    """One row for each size, number of points and installed peer."""
    rows, rng = [], np.random.default_rng(0)
    with threadpool_limits(1):
        for inputs, order in SIZES:
            degrees = product(range(order + 1), repeat=inputs)
            indices = np.array(sorted((row for row in degrees if sum(row) <= order), key=sum))
            coefficients = rng.normal(size=len(indices))
            installed = {name: make for name, make in PEERS.items() if find_spec(name.lower())}
            tools = {
                name: make(indices, coefficients)
                for name, make in {"uqpop": with_uqpop, **installed}.items()
            }
            for count, target in TARGETS.items():
                points = rng.uniform(-1, 1, (count, inputs))
                truth = reference(indices, coefficients, points)
                with patch.object(nested, "WORTH_COMPILING", np.inf):
                    plain = seconds("uqpop", tools["uqpop"], points, truth)
                with patch.object(nested, "WORTH_COMPILING", 0):
                    times = {name: seconds(name, f, points, truth) for name, f in tools.items()}
                ours = times.pop("uqpop")
                rows += [
                    Row(inputs, order, count, plain, ours, peer, theirs, theirs / ours, target)
                    for peer, theirs in times.items()
                ]
    return rows


if __name__ == "__main__":
    print(pd.DataFrame(measure()).to_string(index=False, float_format="{:.3g}".format))
