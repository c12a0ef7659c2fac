"""The accuracy and cost of default `uq.fit`, beside the sparse fits of the installed peers.

    python benchmarks/surrogate_accuracy.py

Every tool gets the same five Latin hypercube designs. The error is the RMSE on 10,000 fresh points
over the function's standard deviation, and each figure is the median over the designs. The peers
are OpenTURNS and PyTUQ. Everything runs on one thread and is timed in CPU seconds.
"""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import uqpop as uq

DESIGNS, FRESH_POINTS = 5, 10_000
Predictor = Callable[[np.ndarray], np.ndarray]


def ishigami(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Ishigami and Homma (1990), with the usual constants 7 and 0.1."""
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def borehole(*inputs: np.ndarray) -> np.ndarray:
    """The flow of water through a borehole (Harper and Gupta, 1983)."""
    radius, reach, upper, high, lower, low, length, conductivity = inputs
    log_ratio = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (high - low) / (log_ratio * resistance)


def wing_weight(*inputs: np.ndarray) -> np.ndarray:
    """The weight of a light aircraft's wing (Forrester, Sóbester and Keane, 2008)."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = inputs
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    duty = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * duty + area * paint


class Case(NamedTuple):
    """A function of uniform inputs, the runs allowed, and the total order that peers search."""

    function: Callable[..., np.ndarray]
    low: list[float]
    high: list[float]
    runs: int
    order: int

    def points(self, unit: np.ndarray) -> np.ndarray:
        return self.low + np.subtract(self.high, self.low) * unit

    @property
    def initial(self) -> dict[str, object]:
        bounds = enumerate(zip(self.low, self.high, strict=True))
        return {f"x{i}": stats.uniform(low, high - low) for i, (low, high) in bounds}

    def table(self, design: int) -> pd.DataFrame:
        """One Latin hypercube design and its output `y`."""
        points = self.points(stats.qmc.LatinHypercube(len(self.low), rng=design).random(self.runs))
        return pd.DataFrame(points, columns=list(self.initial)).assign(y=self.function(*points.T))

    def error(self, predict: Predictor) -> float:
        """The RMSE on fresh points over the function's standard deviation."""
        fresh = self.points(np.random.default_rng(DESIGNS).random((FRESH_POINTS, len(self.low))))
        truth = self.function(*fresh.T)
        return float(np.sqrt(np.mean((np.ravel(predict(fresh)) - truth) ** 2)) / truth.std())


CASES = {
    "Ishigami": Case(ishigami, [-np.pi] * 3, [np.pi] * 3, 100, 14),
    "Borehole": Case(
        borehole,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
        200,
        5,
    ),
    "Wing weight": Case(
        wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
        200,
        4,
    ),
}


class Row(NamedTuple):
    """One tool on one function. `claimed` is its own estimate of the error, over the true one."""

    function: str
    tool: str
    error: float
    claimed: float
    seconds: float


def fit_uqpop(case: Case, table: pd.DataFrame) -> tuple[Predictor, float]:
    surrogate = uq.fit(table, case.initial)
    return surrogate.evaluate, surrogate.error["y"]


def fit_openturns(case: Case, table: pd.DataFrame, selector: str) -> tuple[Predictor, float]:
    """A sparse fit at each total order, keeping the least corrected leave-one-out error."""
    import openturns as ot
    from openturns import experimental

    marginals = [ot.Uniform(low, high) for low, high in zip(case.low, case.high, strict=True)]
    families = [ot.LegendreFactory()] * len(marginals)
    basis, runs, fits = ot.OrthogonalProductPolynomialFactory(families), table.to_numpy(), []
    for order in range(1, case.order + 1):
        terms = basis.getEnumerateFunction().getBasisSizeFromTotalDegree(order)
        data = runs[:, :-1], runs[:, -1:], ot.JointDistribution(marginals)
        criterion = ot.CorrectedLeaveOneOut()
        if selector == "LARS":
            selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), criterion)
            strategies = ot.FixedStrategy(basis, terms), ot.LeastSquaresStrategy(selection)
            algorithm = ot.FunctionalChaosAlgorithm(*data, *strategies)
        else:
            algorithm = experimental.SparseExpansion(*data, basis, terms, "QR", criterion)
        algorithm.run()
        fits.append((min(algorithm.getResult().getErrorHistory()), algorithm.getResult()))
    squared, result = min(fits, key=lambda fit: fit[0])
    return result.getMetaModel(), float(np.sqrt(squared))


def fit_pytuq(case: Case, table: pd.DataFrame) -> tuple[Predictor, float]:
    """Bayesian compressive sensing on the full basis. It gives no estimate of its error."""
    from pytuq.lreg.bcs import bcs
    from pytuq.rv.pcrv import PCRV
    from pytuq.utils.mindex import get_mi

    basis = PCRV(1, len(case.low), "LU", mi=get_mi(case.order, len(case.low)))

    def matrix(points: np.ndarray) -> np.ndarray:
        return basis.evalBases(2 * (points - case.low) / np.subtract(case.high, case.low) - 1, 0)

    solver = bcs()
    solver.fita(matrix(table.to_numpy()[:, :-1]), table["y"].to_numpy())
    return lambda points: matrix(points)[:, solver.used] @ solver.cf, np.nan


def installed_tools() -> dict[str, Callable[[Case, pd.DataFrame], tuple[Predictor, float]]]:
    tools = {"uqpop": fit_uqpop}
    if find_spec("openturns"):
        import openturns as ot

        ot.TBB.Disable()
        tools["OpenTURNS LARS"] = partial(fit_openturns, selector="LARS")
        tools["OpenTURNS OMP"] = partial(fit_openturns, selector="OMP")
    if find_spec("pytuq"):
        tools["PyTUQ BCS"] = fit_pytuq
    return tools


def measure() -> list[Row]:
    """Every tool on every function. A fit no better than the mean raises `ArithmeticError`."""
    rows = []
    with threadpool_limits(1):
        for name, case in CASES.items():
            for tool, fit in installed_tools().items():
                results = []
                for design in range(DESIGNS):
                    table, start = case.table(design), time.process_time()
                    predict, claimed = fit(case, table)
                    seconds, error = time.process_time() - start, case.error(predict)
                    results.append((error, claimed / error, seconds))
                rows.append(Row(name, tool, *np.median(results, axis=0).tolist()))
                if not rows[-1].error < 1:
                    raise ArithmeticError(f"{tool} did not fit the {name} function: {rows[-1]}")
    return rows


if __name__ == "__main__":
    print(pd.DataFrame(measure()).to_string(index=False, float_format="{:.3g}".format))
