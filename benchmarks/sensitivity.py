"""Whether the errors of Sobol indices cover closed forms, and their cost beside the peers'.

    python -m benchmarks.sensitivity

Coverage is over random designs and every index. The peers are SALib and OpenTURNS.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq
from benchmarks.surrogate_accuracy import ishigami
from benchmarks.timing import Ratio, timed

DESIGNS, PEER_SAMPLES = 20, 2**14


class Problem(NamedTuple):
    """A function of rows of inputs that are uniform from 0 to 1, and its closed forms."""

    function: Callable[[np.ndarray], np.ndarray]
    indices: np.ndarray  # first and total, shape (inputs, 2)
    mean: float
    sd: float

    def fit(self, runs: int, seed: int) -> uq.Surrogate:
        x = np.random.default_rng(seed).random((len(self.indices), runs))
        table = pd.DataFrame(x.T).add_prefix("x")
        return uq.fit(table.assign(y=self.function(x)), dict.fromkeys(table, stats.uniform(0, 1)))

    def covered(self, surrogate: uq.Surrogate) -> list[float]:
        """The share of the indices within their errors; whether the mean is, and the sd."""
        found, errors = np.hsplit(surrogate.sobol("y").to_numpy(), 2)
        moments = (surrogate.mean, self.mean), (surrogate.sd, self.sd)
        held = [abs(figure["y"] - truth) <= figure.error["y"] for figure, truth in moments]
        return [np.mean(np.abs(found - self.indices) <= errors), *held]


def _ishigami() -> Problem:
    a, b, c = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 8 * 0.01 * np.pi**8 / 225
    indices = np.array([[a, a + c], [b, b], [0, c]]) / (a + b + c)
    return Problem(lambda x: ishigami(*np.pi * (2 * x - 1)), indices, 3.5, np.sqrt(a + b + c))


def sobol_g(a: np.ndarray) -> Problem:
    """Sobol's g function, Π (|4x − 2| + a) / (1 + a)."""
    parts = 1 / 3 / (1 + a) ** 2
    variance = np.prod(1 + parts) - 1
    indices = np.column_stack([parts, parts * (variance + 1) / (1 + parts)]) / variance
    return Problem(
        lambda x: np.prod((np.abs(4 * x.T - 2) + a) / (1 + a), axis=1), indices, 1, variance**0.5
    )


ISHIGAMI, G4 = _ishigami(), sobol_g(np.array([0, 1, 4.5, 9]))
STUDIES = [
    ("Ishigami", ISHIGAMI, (25, 40, 60)),
    ("g, 4 inputs", G4, (40, 120)),
    ("g, 8 inputs", sobol_g(np.array([0, 1, 4.5, 9, 99, 99, 99, 99])), (80,)),
]


def salib(problem: Problem, runs: int) -> np.ndarray:
    from SALib.analyze import sobol
    from SALib.sample.sobol import sample

    count = len(problem.indices)
    space = {"num_vars": count, "names": [*map(str, range(count))], "bounds": [[0, 1]] * count}
    x = sample(space, runs, calc_second_order=False, seed=0)
    found = sobol.analyze(space, problem.function(x.T), calc_second_order=False, seed=0)
    return np.column_stack([found["S1"], found["ST"]])


def openturns(problem: Problem, runs: int) -> np.ndarray:
    import openturns as ot

    ot.RandomGenerator.SetSeed(0)
    law = ot.JointDistribution([ot.Uniform(0, 1)] * len(problem.indices))
    x = ot.SobolIndicesExperiment(law, runs).generate()
    found = ot.SaltelliSensitivityAlgorithm(x, problem.function(np.array(x).T)[:, None], runs)
    found.setUseAsymptoticDistribution(True)
    found.getFirstOrderIndicesInterval()
    return np.column_stack([found.getFirstOrderIndices(), found.getTotalOrderIndices()])


def measure() -> list[Ratio]:
    """Indices with errors for Ishigami's function: from 100 runs, and from the peers' samples."""
    ISHIGAMI.fit(20, 0)  # loads the libraries
    fitting, surrogate = timed(partial(ISHIGAMI.fit, 100, 0))
    asking, table = timed(partial(surrogate.sobol, "y"))
    own, rows = np.abs(table.to_numpy()[:, :2] - ISHIGAMI.indices).max(), []
    for peer, work in ("SALib", salib), ("openturns", openturns):
        seconds, found = np.nan, np.nan
        if find_spec(peer):
            seconds, found = timed(partial(work, ISHIGAMI, PEER_SAMPLES), 2)
        theirs = np.abs(found - ISHIGAMI.indices).max()
        check = f"{own:.0e} from 100 runs; peer {theirs:.0e} from {5 * PEER_SAMPLES:,}"
        rows.append(Ratio("Sobol indices of a surrogate", peer, asking, seconds, 1, check))
        rows.append(Ratio("The same, with its fit", peer, fitting + asking, seconds, None, check))
    return rows


def main() -> None:
    for name, problem, sizes in STUDIES:
        for runs in sizes:
            held = []
            for seed in range(DESIGNS):
                try:
                    held.append(problem.covered(problem.fit(runs, seed)))
                except uq.UqpopError as refusal:
                    print(f"  design {seed}: {refusal}")
            indices, mean, sd = np.mean(held, axis=0)
            print(f"{name}, {runs} runs: indices {indices:.0%}, mean {mean:.0%}, sd {sd:.0%}")
    for row in measure():
        print(f"{row.work}: {row.ratio:.3g}× as fast as {row.peer}; {row.check}")


if __name__ == "__main__":
    main()
