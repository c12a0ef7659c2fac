"""Models off the beaten path: a costly, a large and a linear one; and small tables."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from scipy import integrate, stats

import uqpop as uq
from benchmarks.timing import Ratio, checked, timed

TIMES, SIZE, WORTH, MOST_RUNS = np.linspace(0, 12, 13), 100, 1000, 3000
# In standard deviations. Two estimates from 1,000 samples each differ by 0.045, as an RMS.
ALLOWED, ALLOWED_BETWEEN = 0.04, 0.07


def moments_of(posterior: uq.Prior) -> np.ndarray:
    return np.array(
        [[own[name] for name in posterior.names] for own in (posterior.mean, posterior.sd)]
    )


def predators(a: Any, b: Any, c: Any, d: Any) -> np.ndarray:
    """The prey of Lotka and Volterra's model, for numbers or for arrays."""

    def rates(state: np.ndarray, _: float) -> np.ndarray:
        prey, hunters = state.reshape(2, -1)
        return np.concatenate([(a - b * hunters) * prey, (d * prey - c) * hunters])

    start = np.repeat([1, 0.5], np.size(a))
    # A band spares the solver a dense Jacobian for many independent systems.
    return integrate.odeint(rates, start, TIMES, ml=0, mu=0)[1:, : np.size(a)].T


def costly() -> Ratio:
    """A plain function that calls `odeint`, against tempering on the vectorised one."""
    runs, initial = [], dict.fromkeys("abcd", stats.uniform(0.5, 1))

    def plain(a: float, b: float, c: float, d: float) -> dict:
        runs.append(a)
        return {"prey": predators(a, b, c, d)[0]}

    data = {"prey": np.random.default_rng(0).normal(predators(1.1, 0.8, 0.9, 1.2)[0], 0.05)}
    prior = uq.standard_prior(uq.Model(plain, initial))
    seconds, posterior = timed(partial(prior.infer, data, {"prey": 0.05}))
    whole = uq.Model(lambda a, b, c, d: {"prey": predators(a, b, c, d)}, initial, vectorized=True)
    wanted = moments_of(uq.standard_prior(whole).infer(data, {"prey": 0.05}, "smc"))
    error = checked("infer", np.abs((moments_of(posterior) - wanted) / wanted[1]).max(), ALLOWED)
    allowed, check = seconds * MOST_RUNS / len(runs), f"{error:.3f} sd; {len(runs):,} runs"
    return Ratio(
        "A plain `odeint` model, 4 parameters", f"{MOST_RUNS:,} runs", seconds, allowed, 1, check
    )


def with_nuts(matrix: np.ndarray, data: np.ndarray) -> tuple[float, np.ndarray]:
    """The time for `WORTH` effective samples of the slowest parameter, and the moments."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    jax.config.update("jax_enable_x64", True)

    def model() -> None:
        x = numpyro.sample("x", distributions.Normal().expand([SIZE]))
        numpyro.sample("y", distributions.Normal(jax.numpy.tanh(matrix @ x), 0.1), obs=data)

    def run() -> np.ndarray:
        sampler = infer.MCMC(
            infer.NUTS(model), num_warmup=500, num_samples=2000, progress_bar=False
        )
        sampler.run(jax.random.key(0))
        return np.asarray(sampler.get_samples()["x"])

    seconds, draws = timed(run)
    size = numpyro.diagnostics.effective_sample_size(draws[None]).min()
    return seconds * min(1, WORTH / size), np.array([draws.mean(axis=0), draws.std(axis=0)])


def many_parameters() -> Iterator[Ratio]:
    """150 saturating readings of 100 parameters, if NumPyro is there to check them."""
    if not find_spec("numpyro"):
        return
    rng, names = np.random.default_rng(0), [f"p{i}" for i in range(SIZE)]
    matrix = rng.normal(size=(150, SIZE)) / np.sqrt(SIZE)
    data = rng.normal(np.tanh(matrix @ rng.normal(size=SIZE)), 0.1)

    def function(**inputs: np.ndarray) -> dict:
        return {"y": np.tanh(matrix @ [inputs[name] for name in names]).T}

    model = uq.Model(function, dict.fromkeys(names, stats.norm()), vectorized=True)
    seconds, posterior = timed(lambda: uq.standard_prior(model).infer({"y": data}, {"y": 0.1}))
    theirs, wanted = with_nuts(matrix, data)
    error = np.sqrt(np.mean(((moments_of(posterior) - wanted) / wanted[1]) ** 2))
    check = f"{checked('infer', error, ALLOWED_BETWEEN):.3f} sd apart"
    yield Ratio("100 parameters", "NumPyro's NUTS", seconds, theirs, 1, check)


def linear(size: int, count: int) -> Ratio:
    """`count` readings that are linear in `size` parameters, against the normal equations."""
    rng, names = np.random.default_rng(0), [f"p{i}" for i in range(size)]
    design = rng.normal(size=(count, size))
    data = rng.normal(design @ rng.normal(0, 0.5, size), 0.1)

    def function(**inputs: np.ndarray) -> dict:
        return {"y": (design @ [inputs[name] for name in names]).T}

    prior = uq.standard_prior(uq.Model(function, dict.fromkeys(names, stats.norm()), True))
    seconds, found = timed(lambda: moments_of(prior.infer({"y": data}, {"y": 0.1}, "linear")), 20)
    covariance = np.linalg.inv(np.eye(size) + design.T @ design / 0.01)
    wanted = covariance @ design.T @ data / 0.01, np.sqrt(np.diag(covariance))
    error = checked("linear", np.abs((found - wanted) / wanted[1]).max(), 1e-6)
    work = f'`method="linear"`, {size} parameters and {count} readings'
    return Ratio(work, "", seconds, np.nan, None, f"{error:.0e} sd")


def small_tables() -> Iterator[Ratio]:
    """The tutorial's table, and the same with a third of one column below a detection limit."""

    def fade(loss: Any, power: Any) -> dict:
        return {"half": 100 - loss * 0.5**power, "whole": 100 - loss}

    initial, rng = (
        {"loss": stats.uniform(5, 25), "power": stats.uniform(0.4, 0.8)},
        np.random.default_rng(1),
    )
    model, loss = uq.Model(fade, initial, vectorized=True), rng.normal(16, 2.5, 30)
    table = pd.DataFrame(fade(loss, rng.normal(0.7, 0.04, 30))) + rng.normal(0, 0.2, (30, 2))
    censored = table.astype(object).mask(table < 83, pd.Interval(-np.inf, 83))
    for work, own in ("Prior from 30 rows", table), ("The same with a detection limit", censored):
        seconds, prior = timed(
            partial(uq.population_prior, model, own, dict.fromkeys(table, 0.2)), 3
        )
        error = checked(work, abs(prior.mean["loss"] - loss.mean()) / loss.std(), 0.1)
        yield Ratio(work, "", seconds, np.nan, None, f"{error:.3f} sd")


def measure() -> list[Ratio]:
    return [costly(), *many_parameters(), linear(3, 20), linear(5, 100), *small_tables()]
