"""A ragged fleet of wearing parts, beside a loop of least squares and importance sampling.

Each part has 60 to 200 readings at its own times. The loop is given the true population.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, stats

import uqpop as uq
from benchmarks.timing import Ratio, checked, timed

NAMES, NOISE = ("start", "log_rate", "power"), {"wear": 0.05}
MEANS, SDS = np.array([0.1, -0.2, 1.6]), np.array([0.1, 0.25, 0.15])
PARTS, DRAWS = 100, 2048
# In standard deviations, from the loop, whose prior is the true one and not one from a table.
ALLOWED = 0.5


def wear(start: np.ndarray, log_rate: np.ndarray, power: np.ndarray, t: np.ndarray) -> dict:
    return {"wear": start + np.exp(log_rate) * t**power}


MODEL = uq.Model(
    wear,
    {name: stats.norm(mean, 4 * sd) for name, mean, sd in zip(NAMES, MEANS, SDS, strict=True)},
    vectorized=True,
    conditions={"t": stats.uniform(0, 2)},
)


def fleet(counts: np.ndarray, seed: int) -> pd.DataFrame:
    rng, part = np.random.default_rng(seed), np.arange(len(counts)).repeat(counts)
    truth, t = rng.normal(MEANS, SDS, (len(counts), 3))[part].T, rng.uniform(0, 1.5, len(part))
    readings = rng.normal(wear(*truth, t)["wear"], NOISE["wear"])
    return pd.DataFrame({"t": t, "wear": readings}, pd.Index(part, name="part"))


def loop(histories: list[np.ndarray]) -> np.ndarray:
    """Each part's posterior means."""
    steps = stats.t(8).ppf(stats.qmc.Sobol(3, rng=0).random(DRAWS))
    log_proposal, means = stats.t(8).logpdf(steps).sum(axis=1), []
    for t, readings in histories:

        def misses(z: np.ndarray, t: np.ndarray = t, readings: np.ndarray = readings) -> np.ndarray:
            outputs = wear(*(MEANS + SDS * z).T[..., None], t)["wear"]
            return np.concatenate([(outputs - readings) / NOISE["wear"], z], axis=-1)

        fit = optimize.least_squares(misses, np.zeros(3), method="lm")
        z = fit.x + steps @ np.linalg.cholesky(np.linalg.inv(fit.jac.T @ fit.jac)).T
        levels = -(misses(z) ** 2).sum(axis=1) / 2 - log_proposal
        means.append(MEANS + SDS * np.average(z, axis=0, weights=np.exp(levels - levels.max())))
    return np.array(means)


def measure() -> list[Ratio]:
    """A prior from such a table, a whole fleet, one part, and one more reading of it."""
    counts = np.random.default_rng(0).integers(60, 200, PARTS)
    building, prior = timed(partial(uq.population_prior, MODEL, fleet(counts, 1)))
    error = checked("The prior", np.abs([prior.mean[n] for n in NAMES] - MEANS) @ (1 / SDS), 1)
    rows = [
        Ratio(f"Prior from {PARTS} ragged parts", "", building, np.nan, None, f"{error:.2f} sd")
    ]
    table = fleet(counts, 2)
    theirs, wanted = timed(partial(loop, [own.to_numpy().T for _, own in table.groupby("part")]), 3)
    seconds, result = timed(partial(prior.infer_fleet, table, NOISE), 3)
    means, sds = (
        result[[f"{name}_{kind}" for name in NAMES]].to_numpy() for kind in ("mean", "sd")
    )
    error = checked("infer_fleet", np.abs((means - wanted) / sds).max(), ALLOWED)
    rows.append(Ratio(f"{PARTS} ragged parts", "loop", seconds, theirs, 2, f"{error:.2f} sd"))
    one = fleet(np.array([151]), 3)
    first, last = one[:-1], one[-1:]
    unknown = {"wear": uq.Unknown(stats.loguniform(0.01, 1))}
    posterior = prior.infer({"wear": first["wear"]}, NOISE, conditions=first[["t"]])
    for work, start, own, noise, parts in (
        ("One part with 150 readings", prior, first, NOISE, 10),
        ("The same with unknown noise", prior, first, unknown, 10),
        ("One more reading", posterior, last, NOISE, 3),
    ):
        infer = partial(start.infer, {"wear": own["wear"]}, noise, conditions=own[["t"]])
        seconds, found = timed(infer, 3)
        gaps = loop([one.to_numpy().T])[0] - [found.mean[name] for name in NAMES]
        error = checked(work, np.abs(gaps / [found.sd[name] for name in NAMES]).max(), ALLOWED)
        rows.append(
            Ratio(
                work, "one part of the loop", seconds, theirs / PARTS, 1 / parts, f"{error:.2f} sd"
            )
        )
    return rows
