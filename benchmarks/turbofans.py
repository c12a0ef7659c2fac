"""The running turbofans, beside a loop of least squares and importance sampling, and ProgPy.

The folder holds the two files that `studies/turbofan` describes. The peers are given the normal
with the prior's moments and no model error, so they are checked only roughly.
"""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq
from benchmarks.ragged import loop
from benchmarks.timing import Ratio, checked, timed
from uqpop.sampling.weights import moments

RANGES = {"start": (-0.6, 0.6), "end": (0.7, 1.4), "log_bend": (0, 2.6), "log_life": (4.5, 6.3)}
NOISE, PARTICLES, FILTERED, CHECKED = 0.06, 1000, 5, 20
# The RMS error of a mean from 1,000 independent samples, in sds; and that allowed to the peers.
ALLOWED, ALLOWED_FOR_PEERS = 0.032, 3.0


def engine(start: Any, end: Any, log_bend: Any, log_life: Any, cycle: Any) -> dict:
    bend, life = np.exp(log_bend), np.exp(log_life)
    health = start + (end - start) * np.expm1(bend * cycle / life) / np.expm1(bend)
    return {"health": health, "life": life + 0 * cycle}


def with_progpy(mean: np.ndarray, covariance: np.ndarray, histories: list) -> np.ndarray:
    """Each engine's posterior means, from a particle filter whose state is its parameters."""
    from progpy import PrognosticsModel
    from progpy.state_estimators import ParticleFilter
    from progpy.uncertain_data import MultivariateNormalDist

    class Engine(PrognosticsModel):
        is_vectorized, inputs, outputs, states = True, (), ("health",), (*RANGES, "cycle")

        def dx(self, x: Any, u: Any) -> Any:
            return self.StateContainer({n: 0 * x[n] + (n == "cycle") for n in self.states})

        def output(self, x: Any) -> Any:
            return self.OutputContainer({"health": engine(*(x[n] for n in self.states))["health"]})

    model, means = Engine(), []
    start = MultivariateNormalDist(list(model.states), np.r_[mean, 0], np.pad(covariance, (0, 1)))
    for cycles, readings in histories:
        tracker = ParticleFilter(
            model, start, num_particles=PARTICLES, measurement_noise={"health": NOISE}
        )
        for cycle, reading in zip(cycles, readings, strict=True):
            tracker.estimate(cycle, {}, {"health": reading})
        means.append([np.mean(tracker.particles[name]) for name in RANGES])
    return np.array(means)


def measure(folder: Path) -> Iterator[Ratio]:
    """The prior from the failed engines, and the posteriors of the running ones."""
    failed, running = (
        pd.read_csv(folder / f"turbofan-{kind}.csv", index_col="engine")
        for kind in ("failed", "running")
    )
    last = failed["cycle"] == failed.groupby("engine")["cycle"].transform("max")
    initial = {name: stats.uniform(low, high - low) for name, (low, high) in RANGES.items()}
    model = uq.Model(engine, initial, True, {"cycle": stats.uniform(0, 600)})
    table, noise = failed.assign(life=failed["cycle"].where(last)), {"health": NOISE, "life": 1.0}
    seconds, prior = timed(partial(uq.population_prior, model, table, noise))
    yield Ratio(
        "Prior from 100 turbofans",
        "",
        seconds,
        np.nan,
        None,
        f"{prior.check.misplaced:.1%} misplaced",
    )
    seconds, result = timed(partial(prior.infer_fleet, running), 3)
    means, sds = (result[[f"{n}_{kind}" for n in RANGES]].to_numpy() for kind in ("mean", "sd"))
    histories = [own[["cycle", "health"]].to_numpy().T for _, own in running.groupby("engine")]
    tempered = (
        prior.infer({"health": y}, None, "smc", conditions={"cycle": t})
        for t, y in histories[:CHECKED]
    )
    wanted = np.array([[each.mean[name] for name in RANGES] for each in tempered])

    def error(found: np.ndarray) -> float:
        rows = slice(min(len(found), CHECKED))
        return float(np.sqrt(np.mean(((found[rows] - wanted[rows]) / sds[rows]) ** 2)))

    ours, normal = (
        checked("infer_fleet", error(means), ALLOWED),
        moments(prior.values, prior.weights),
    )

    def health(*inputs: np.ndarray) -> np.ndarray:
        return engine(*inputs)["health"]

    peers = {"loop": (partial(loop, health, NOISE, *normal, histories), 3)}
    if find_spec("progpy"):
        peers["ProgPy's particle filter"] = partial(with_progpy, *normal, histories[:FILTERED]), 1
    for peer, (work, repeats) in peers.items():
        theirs, found = timed(work, repeats)
        theirs *= len(running) / sum(own.shape[1] for own in histories[: len(found)])
        check = f"{ours:.3f} sd; peer {checked(peer, error(found), ALLOWED_FOR_PEERS):.2f}"
        yield Ratio("100 turbofans", peer, seconds, theirs, 2, check)
