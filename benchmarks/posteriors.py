"""One dog-bone's posterior, worth at least 1,000 independent samples, beside vectorised emcee.

Each tool starts from a finished prior and ends with means and standard deviations. emcee has the
exact ratio as a table, and its time is scaled to 1,000 effective samples after its burn-in.
"""

from collections.abc import Callable

import emcee
import numpy as np
from numpy.polynomial import polynomial

from benchmarks import dogbone_case as dogbone
from benchmarks.timing import Ratio, checked, timed
from uqpop.dogbone import case

WORTH, WALKERS, BURN_IN, STEPS, ORDER = 1000, 32, 150, 1500, 6
# In standard deviations: 1,000 independent samples have a standard error of 0.03.
ALLOWED, ALLOWED_FOR_PEERS = 0.01, 0.12
READING = case.DATA["lateral"]
Polynomial = Callable[[np.ndarray], np.ndarray]


def polynomials() -> dict[str, Polynomial]:
    """Both outputs as polynomials on the unit square, from points (n, 2) to values (2, n)."""
    import chaospy

    points, outputs = dogbone.random_samples(500)
    powers = np.array([(i, j) for i in range(ORDER + 1) for j in range(ORDER + 1 - i)])
    matrix = np.prod(((points - dogbone.LOW) / dogbone.WIDTH)[:, None] ** powers, axis=2)
    fitted, table = np.linalg.lstsq(matrix, outputs)[0], np.zeros((ORDER + 1, ORDER + 1, 2))
    table[*powers.T] = fitted
    expansion = chaospy.polynomial_from_attributes(powers, list(fitted))
    return {
        "NumPy": lambda unit: polynomial.polyval2d(*unit.T, table),
        "chaospy": lambda unit: expansion(*unit.T),
    }


def with_emcee(model: Polynomial) -> tuple[float, np.ndarray]:
    """The time for `WORTH` effective samples, and the chain's moments."""

    def log_density(unit: np.ndarray) -> np.ndarray:
        axial, lateral = model(unit)
        total = np.log(dogbone.ratio(axial)) - 0.5 * ((lateral - READING) / dogbone.NOISE) ** 2
        return np.where(((unit > 0) & (unit < 1)).all(axis=1), total, -np.inf)

    dogbone.ratio_table()
    sampler = emcee.EnsembleSampler(WALKERS, 2, log_density, vectorize=True)
    starts = np.random.default_rng(0).uniform(0.4, 0.7, (WALKERS, 2))
    state = emcee.State(starts, random_state=np.random.RandomState(0).get_state())
    seconds, _ = timed(lambda: sampler.run_mcmc(state, BURN_IN + STEPS))
    steps = WORTH * sampler.get_autocorr_time(discard=BURN_IN, tol=0).max() / WALKERS
    points = dogbone.LOW + dogbone.WIDTH * sampler.get_chain(discard=BURN_IN, flat=True)
    return seconds * (BURN_IN + steps) / (BURN_IN + STEPS), dogbone.moments(points)


def with_uqpop(samples: int = 2**16) -> tuple[float, float]:
    """The time, and the checked error."""
    prior = dogbone.prior(samples)

    def infer() -> tuple[float, np.ndarray]:
        posterior = prior.infer(case.DATA, case.NOISE)
        return posterior.effective_size, dogbone.moments_of(posterior)

    seconds, (size, moments) = timed(infer, 15)
    if size < WORTH:
        raise ArithmeticError(f"uqpop's posterior is worth only {size:.0f} samples.")
    return seconds, checked("uqpop's posterior", dogbone.error(moments, READING), ALLOWED)


def measure() -> list[Ratio]:
    """One row for each kind of polynomial under emcee."""
    (seconds, ours), rows = with_uqpop(), []
    for name, model in polynomials().items():
        theirs, moments = with_emcee(model)
        error = checked("emcee", dogbone.error(moments, READING), ALLOWED_FOR_PEERS)
        peer, target = f"emcee on a {name} polynomial", 100 if name == "NumPy" else None
        check = f"{ours:.4f} sd; peer {error:.4f}"
        rows.append(Ratio("One posterior", peer, seconds, theirs, target, check))
    return rows
