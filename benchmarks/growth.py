"""Each piece of work at ten times its size, and the evaluation kernel against the processor."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import uqpop as uq
from benchmarks import commands, expansions, fleets, posteriors, priors, ragged, surrogate_accuracy
from benchmarks import dogbone_case as dogbone
from benchmarks.timing import checked, timed
from uqpop.dogbone import case
from uqpop.surrogate import nested

# A product of matrices this large runs at the processor's limit.
MATRIX = 1536


class Growth(NamedTuple):
    """The CPU seconds at `size` and at ten times that, and the peak memory of a whole process."""

    work: str
    size: int
    seconds: float
    tenfold_seconds: float
    tenfold_megabytes: float = np.nan


def _prior(samples: int) -> float:
    seconds, prior = timed(lambda: dogbone.prior(samples), 3)
    checked("uqpop's prior", dogbone.error(dogbone.moments_of(prior)), priors.ALLOWED)
    return seconds


def _dogbones(rows: int) -> float:
    return fleets.with_uqpop(dogbone.prior, fleets.dogbones(rows), case.NOISE, 2)[0]


def _three_outputs(rows: int) -> float:
    table = fleets.three_output_fleet(rows, fleets.NOISE_LEVELS[""])
    repeats = 2 if rows <= 10_000 else 1
    return fleets.with_uqpop(fleets.three_output_prior, table, fleets.OWN_NOISE, repeats)[0]


def _terms(inputs: int, order: int) -> np.ndarray:
    degrees = product(range(order + 1), repeat=inputs)
    return np.array(sorted((row for row in degrees if sum(row) <= order), key=sum))


def _expansion(inputs: int, order: int, count: int) -> float:
    indices, rng = _terms(inputs, order), np.random.default_rng(0)
    coefficients, points = rng.normal(size=len(indices)), rng.uniform(-1, 1, (count, inputs))
    evaluate = expansions.with_uqpop(indices, coefficients)
    parts = np.array_split(points, 1 + count // 10_000)
    truth = np.concatenate([expansions.reference(indices, coefficients, part) for part in parts])
    with patch.object(nested, "WORTH_COMPILING", 0):
        return expansions.seconds("uqpop", evaluate, points, truth)


def _fit(runs: int) -> float:
    borehole = surrogate_accuracy.CASES["Borehole"]._replace(runs=runs)
    seconds, surrogate = timed(partial(uq.fit, borehole.table(0), borehole.initial))
    checked("The fit", borehole.error(surrogate.evaluate), 0.01)
    return seconds


def _solves(count: int) -> float:
    points, outputs = dogbone.random_samples(count)
    seconds, solved = timed(uq.dogbone.model(6).evaluate, 1, lambda: (points,))
    # A mesh of resolution 6 is within 1% of the full one, which the surrogate stands for.
    if not np.abs(solved / outputs - 1).max() < 0.01:
        raise ArithmeticError("The coarse solves are not those of the dog-bone.")
    return seconds


def measure() -> Iterator[Growth]:
    """Everything that runs in this process."""
    works: list[tuple[str, int, Callable[[int], float]]] = [
        ("Population prior, samples", 40_000, _prior),
        ("One posterior, the prior's samples", 2**16, lambda n: posteriors.with_uqpop(n)[0]),
        ("Dog-bones", 100_000, _dogbones),
        ("Individuals with 3 outputs and own noise", 10_000, _three_outputs),
        ("Expansion in 2 inputs, points", 40_000, partial(_expansion, 2, 6)),
        ("Expansion in 8 inputs, points", 40_000, partial(_expansion, 8, 4)),
        ("Borehole fit, runs", 200, _fit),
    ]
    if find_spec("dolfinx"):
        _solves(10)
        works.append(("Finite-element solves at resolution 6", 40_000, _solves))
    for work, size, seconds in works:
        yield Growth(work, size, seconds(size), seconds(10 * size))


def measure_files() -> Iterator[Growth]:
    """Whole processes that answer a file."""
    for as_study, suffix in product((False, True), ("csv", "parquet")):
        small, large = (commands.measure_file(n, suffix, as_study) for n in (10**5, 10**6))
        work = f"{'uqpop infer' if as_study else 'uq.infer_file'}, {suffix} rows"
        yield Growth(work, 10**5, small.seconds, *large)
    small, large = map(ragged.large_fleet, (10**4, 10**5))
    yield Growth("Ragged parts with 3 to 30 readings", 10**4, small[0], *large)


def measure_arithmetic() -> Iterator[tuple[str, float, float]]:
    """Each expansion's rate of useful operations and a matrix product's, in Gflop/s.

    A term needs a product and a sum, and a step of the recurrence five operations.
    """
    matrix = np.random.default_rng(0).random((MATRIX, MATRIX))
    peak = 2 * MATRIX**3 / timed(lambda: matrix @ matrix, 5)[0] / 1e9
    for inputs, order in expansions.SIZES:
        operations = 40_000 * (2 * len(_terms(inputs, order)) + 5 * inputs * order)
        rate = operations / _expansion(inputs, order, 40_000) / 1e9
        yield f"{inputs} inputs, order {order}", rate, peak
