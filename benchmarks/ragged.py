"""A ragged fleet of wearing parts, beside a loop of least squares and importance sampling.

Each part has 60 to 200 readings at its own times. The loop is given the true population.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

import uqpop as uq
from benchmarks import commands
from benchmarks.timing import Ratio, checked, timed

NAMES, NOISE = ("start", "log_rate", "power"), {"wear": 0.05}
MEANS, SDS = np.array([0.1, -0.2, 1.6]), np.array([0.1, 0.25, 0.15])
PARTS, DRAWS = 100, 2048
# In standard deviations, from the loop, whose prior is the true one and not one from a table.
ALLOWED = 0.5
WHOLE_PROCESS = """
import sys, pandas as pd, uqpop as uq
from benchmarks.ragged import MODEL
prior = uq.load(f"{sys.argv[1]}/prior.npz", MODEL)
table = pd.read_parquet(f"{sys.argv[1]}/parts.parquet")
prior.infer_fleet(table).to_parquet(f"{sys.argv[1]}/answers.parquet")
"""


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


def loop(
    curve: Callable[..., np.ndarray],
    noise: float,
    mean: np.ndarray,
    covariance: np.ndarray,
    histories: list,
) -> np.ndarray:
    """Each part's posterior means under a normal prior."""
    root, means = np.linalg.cholesky(covariance), []
    steps = stats.t(8).ppf(stats.qmc.Sobol(len(mean), rng=0).random(DRAWS))
    log_proposal = stats.t(8).logpdf(steps).sum(axis=1)
    for t, readings in histories:

        def misses(z: np.ndarray, t: np.ndarray = t, readings: np.ndarray = readings) -> np.ndarray:
            return (curve(*(mean + z @ root.T).T[..., None], t) - readings) / noise

        fit = optimize.least_squares(lambda z, f=misses: np.r_[f(z), z], 0 * mean, method="lm")
        z = fit.x + steps @ np.linalg.cholesky(np.linalg.inv(fit.jac.T @ fit.jac)).T
        levels = -((misses(z) ** 2).sum(axis=1) + (z**2).sum(axis=1)) / 2 - log_proposal
        means.append(mean + root @ np.average(z, axis=0, weights=np.exp(levels - levels.max())))
    return np.array(means)


def with_loop(table: pd.DataFrame, repeats: int = 1) -> tuple[float, np.ndarray]:
    histories = [own.to_numpy().T for _, own in table.groupby("part")]
    given = lambda *inputs: wear(*inputs)["wear"], NOISE["wear"], MEANS, np.diag(SDS**2)
    return timed(partial(loop, *given, histories), repeats)


def error_of(result: pd.DataFrame, wanted: np.ndarray) -> float:
    means, sds = (result[[f"{n}_{kind}" for n in NAMES]].to_numpy() for kind in ("mean", "sd"))
    return checked("infer_fleet", np.abs((means - wanted) / sds).max(), ALLOWED)


def large_fleet(parts: int) -> tuple[float, float]:
    """The seconds and the peak megabytes for so many parts with 3 to 30 readings each."""
    rng = np.random.default_rng(0)
    prior = uq.population_prior(MODEL, fleet(rng.integers(10, 30, 1000), 1))
    table = fleet(rng.integers(3, 30, parts), 2)
    with tempfile.TemporaryDirectory() as name:
        prior.save(Path(name, "prior.npz"))
        table.to_parquet(Path(name, "parts.parquet"))
        usage = commands.run(Path(__file__).parents[1], "-c", WHOLE_PROCESS, name)
        result = pd.read_parquet(Path(name, "answers.parquet"))[:PARTS]
    usual = (result["p_value"] > 0.01).to_numpy()
    error_of(result[usual], with_loop(table.loc[: PARTS - 1])[1][usual])
    return usage


def measure() -> list[Ratio]:
    """A prior from such a table, a whole fleet, one part, and one more reading of it."""
    counts = np.random.default_rng(0).integers(60, 200, PARTS)
    building, prior = timed(partial(uq.population_prior, MODEL, fleet(counts, 1)))
    error = checked("The prior", np.abs([prior.mean[n] for n in NAMES] - MEANS) @ (1 / SDS), 1)
    rows = [
        Ratio(f"Prior from {PARTS} ragged parts", "", building, np.nan, None, f"{error:.2f} sd")
    ]
    table = fleet(counts, 2)
    theirs, wanted = with_loop(table, 3)
    seconds, result = timed(partial(prior.infer_fleet, table, NOISE), 3)
    check = f"{error_of(result, wanted):.2f} sd"
    rows.append(Ratio(f"{PARTS} ragged parts", "loop", seconds, theirs, 2, check))
    unknown = {"wear": uq.Unknown(stats.loguniform(0.01, 1))}
    for work, count, earlier, noise, parts in (
        ("One part with 150 readings", 150, 0, NOISE, 10),
        ("The same with unknown noise", 150, 0, unknown, 10),
        ("One more reading after 150", 151, 150, NOISE, 3),
        ("One more reading after 1,000", 1001, 1000, NOISE, 3),
    ):
        each = [
            _one_part(prior, fleet(np.array([count]), seed), earlier, noise) for seed in range(7)
        ]
        times, errors = np.transpose(each)
        peer, check = "one part of the loop", f"{checked(work, errors.max(), ALLOWED):.2f} sd"
        rows.append(Ratio(work, peer, np.median(times), theirs / PARTS, 1 / parts, check))
    return rows


def _one_part(
    prior: uq.Prior, part: pd.DataFrame, earlier: int, noise: dict
) -> tuple[float, float]:
    """The time for the rows after the `earlier` ones, and the error."""

    def infer(start: uq.Prior, rows: pd.DataFrame) -> Callable[[], uq.Posterior]:
        return partial(start.infer, {"wear": rows["wear"]}, noise, conditions=rows[["t"]])

    seconds, found = timed(
        infer(infer(prior, part[:earlier])() if earlier else prior, part[earlier:]), 3
    )
    gaps = with_loop(part)[1][0] - [found.mean[name] for name in NAMES]
    return seconds, np.abs(gaps / [found.sd[name] for name in NAMES]).max()
