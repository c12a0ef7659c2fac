"""Bayesian linear regression and embedded model error, beside PyTUQ on the same data.

    python benchmarks/calibration.py

Both tools are measured against NumPy's linear algebra or a quadrature. uqpop is timed from the
model to the posterior's moments, through `standard_prior` and `infer`, which also draw samples and
check the data. Times are CPU seconds on one thread.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from threadpoolctl import threadpool_limits

import uqpop as uq

NOISE, PRIOR_SD = 0.1, 10.0
Moments = tuple[np.ndarray, np.ndarray]  # means and standard deviations


class Row(NamedTuple):
    """One tool on one task. `ratio` is PyTUQ's time over this row's.

    `mean_error` is in true standard deviations and `sd_error` is a share, each at its worst.
    """

    task: str
    tool: str
    seconds: float
    ratio: float
    mean_error: float
    sd_error: float


def prior_of(design: np.ndarray) -> uq.Prior:
    def linear(**coefficients: np.ndarray) -> dict[str, np.ndarray]:
        return {"y": np.column_stack(list(coefficients.values())) @ design.T}

    initial = {f"c{k}": stats.norm(0, PRIOR_SD) for k in range(design.shape[1])}
    return uq.standard_prior(uq.Model(linear, initial, vectorized=True), samples=4096)


def moments(posterior: uq.Posterior, count: int, units: np.ndarray | float = 1.0) -> Moments:
    return tuple(units * np.array(list(x.values())[:count]) for x in (posterior.mean, posterior.sd))


def compare(
    task: str, exact: Moments, ours: Callable[[], Moments], theirs: Callable[[], Moments]
) -> list[Row]:
    results = {}
    for tool, work in ("uqpop", ours), ("PyTUQ", theirs):
        work()  # imports happen once
        start = time.process_time()
        mean, sd = work()
        seconds = time.process_time() - start
        errors = np.abs((mean - exact[0]) / exact[1]).max(), np.abs(sd / exact[1] - 1).max()
        results[tool] = seconds, *map(float, errors)
    if max(results["uqpop"][1:]) > 0.05:
        raise ArithmeticError(f"uqpop's posterior is wrong: {task}, {results['uqpop'][1:]}.")
    peer = results["PyTUQ"][0]
    return [Row(task, tool, own, peer / own, *errors) for tool, (own, *errors) in results.items()]


def regression(order: int, known: bool) -> list[Row]:
    """A polynomial in monomials, through 50 readings of a cubic."""
    from pytuq.lreg.anl import anl

    x, size = np.linspace(-1, 1, 50), order + 1
    design = np.vander(x, size, increasing=True)
    y = 2 * x**3 + x**2 - x + NOISE * np.random.default_rng(0).standard_normal(len(x))
    stacked = np.vstack([design, NOISE / PRIOR_SD * np.eye(size)])
    inverse = np.linalg.pinv(stacked)
    mean = inverse[:, : len(y)] @ y
    misfit = ((np.r_[y, np.zeros(size)] - stacked @ mean) ** 2).sum()
    # With 2 degrees of freedom in its prior, this is the mean of the noise's variance.
    variance = NOISE**2 if known else (2 * NOISE**2 + misfit) / len(y)

    def ours() -> Moments:
        noise = NOISE if known else uq.noise.Conjugate(NOISE, freedom=2)
        return moments(prior_of(design).infer({"y": y}, {"y": noise}, "linear"), size)

    def theirs() -> Moments:
        fit = anl(NOISE**2, PRIOR_SD**2) if known else anl(cov_nugget=(NOISE / PRIOR_SD) ** 2)
        fit.fita(design, y)
        return fit.cf, np.sqrt(np.diag(fit.cf_cov))

    exact = mean, np.sqrt(variance) * np.linalg.norm(inverse, axis=1)
    return compare(f"Regression, {'known' if known else 'unknown'} noise", exact, ours, theirs)


def embedded() -> list[Row]:
    """A line through 50 readings of a parabola, with the error embedded in its slope."""
    from pytuq.lreg.merr import lreg_merr

    x = np.linspace(0.2, 4, 50)
    y = x - 0.1 * x**2 + NOISE * np.random.default_rng(0).standard_normal(len(x))
    grid = np.array(np.meshgrid(np.linspace(0.55, 0.95, 201), np.linspace(0, 0.3, 201)))
    slope, spread = grid.reshape(2, -1, 1)
    levels = stats.norm.logpdf(y, slope * x, np.hypot(NOISE, spread * x)).sum(axis=1)
    weights = special.softmax(levels + stats.norm.logpdf(slope[:, 0], 0, PRIOR_SD))
    mean = grid.reshape(2, -1) @ weights
    exact = mean, np.sqrt((grid.reshape(2, -1) - mean[:, None]) ** 2 @ weights)

    def ours() -> Moments:
        noise = uq.noise.Embedded(NOISE, {"c0": stats.uniform(0, 0.1)})
        return moments(prior_of(x[:, None]).infer({"y": y}, {"y": noise}), 2, np.r_[1, PRIOR_SD])

    def theirs() -> Moments:
        np.random.seed(0)  # noqa: NPY002 - PyTUQ draws from NumPy's global generator
        noise = {"fcn": lambda *_: NOISE**2, "npar": 0, "aux": None}
        fit = lreg_merr(dvinfo=noise, merr_method="iid", opt_method="mcmc")
        # It prints its progress, and leaves its chain in the current folder.
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            fit.fita(x[:, None], y)
            chain = np.abs(np.loadtxt("chn.txt")[5000:])  # a spread's sign means nothing
        return chain.mean(axis=0), chain.std(axis=0)

    return compare("Embedded model error", exact, ours, theirs)


def measure() -> list[Row]:
    """Every task, for both tools. A wrong answer from uqpop raises `ArithmeticError`."""
    with threadpool_limits(1):
        return [*regression(5, known=True), *regression(5, known=False), *embedded()]


def main() -> None:
    for row in measure():
        print(
            f"{row.task:27}{row.tool:7}{1e3 * row.seconds:9.2f} ms  means off by "
            f"{row.mean_error:.1e} sd, standard deviations by {row.sd_error:.2%}"
        )


if __name__ == "__main__":
    main()
