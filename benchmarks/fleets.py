"""Whole fleets with every result column, beside a NumPy loop that reweights for the means alone.

Each run of `infer_fleet` has a new prior, so nothing is left over from the one before. The loop is
timed on some of the rows and scaled to all of them, and is given the ratio at its 40,000 samples.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq
from benchmarks import dogbone_case as dogbone
from benchmarks.timing import Ratio, checked, timed
from uqpop.dogbone import case
from uqpop.likelihood.samples import Samples

SAMPLES, LOOPED, CHECKED, SEEDS = 40_000, 500, 12, 4
# In standard deviations, from `infer` over so many seeds. The loop has a larger error.
ALLOWED, ALLOWED_FOR_PEERS = 0.02, 0.3
# Each individual's noise lies between half and one and a half times one of these. The outputs'
# standard deviations in the population are 0.25, 0.55 and 0.65.
NOISE_LEVELS = {"": 0.5, ", half the noise": 0.25}
OWN_NOISE = {name: f"{name}_sd" for name in "xyz"}


def three_outputs(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "x": a + 0.5 * b + 0.1 * c * c,
        "y": b * np.exp(0.2 * a) + 0.3 * c,
        "z": c - 0.4 * a + 0.2 * a * b,
    }


def three_output_prior() -> uq.Prior:
    model = uq.Model(three_outputs, dict.fromkeys("abc", stats.uniform(-1, 2)), vectorized=True)
    return uq.population_prior(model, {"x": stats.norm(0, 0.25)})


def dogbones(rows: int) -> pd.DataFrame:
    lateral = dogbone.prior().predict().sample(rows, seed=1)[["lateral"]]
    return lateral + np.random.default_rng(1).normal(0, dogbone.NOISE, (rows, 1))


def three_output_fleet(rows: int, level: float) -> pd.DataFrame:
    table, rng = three_output_prior().predict().sample(rows, seed=1), np.random.default_rng(1)
    for name, column in OWN_NOISE.items():
        table[column] = level * rng.uniform(0.5, 1.5, rows)
        table[name] += rng.normal(0, table[column])
    return table


def with_uqpop(
    make: Callable[[], uq.Prior], table: pd.DataFrame, noise: dict, repeats: int = 3
) -> tuple[float, pd.DataFrame, float]:
    """The time, the result, and the largest difference from `infer` among some of its rows."""
    seconds, result = timed(
        lambda prior: prior.infer_fleet(table, noise), repeats, lambda: (make(),)
    )
    if not result["status"].isin(["ok", "atypical"]).all():
        raise ArithmeticError(f"Some rows have no answer: {result['status'].unique()[:4]}")
    # From the least usual individual to the most, since the tails are the hardest.
    ranks = np.geomspace(1, len(table), CHECKED).astype(int) - 1
    prior, errors = make(), []
    for place in np.argsort(result["p_value"].to_numpy())[ranks]:
        cells, row = table.iloc[place], result.iloc[place]
        own = {name: cells[sd] if isinstance(sd, str) else sd for name, sd in noise.items()}
        each = [prior.infer(cells[list(noise)].to_dict(), own, seed=seed) for seed in range(SEEDS)]
        for name in prior.names:
            found = [row[f"{name}_{kind}"] for kind in ("mean", "sd", "low", "high")]
            wanted = np.mean(
                [[p.mean[name], p.sd[name], *p.interval()[name]] for p in each], axis=0
            )
            errors.append(np.abs(found - wanted).max() / wanted[1])
    return seconds, result, checked("infer_fleet", max(errors), ALLOWED)


def plain_loop(
    points: np.ndarray, outputs: np.ndarray, ratio: np.ndarray, data: np.ndarray, sds: np.ndarray
) -> np.ndarray:
    """Posterior means as one would first write them, with a row of `outputs` for each sample."""
    means = []
    for readings, sd in zip(data, sds, strict=True):
        weights = ratio * np.exp(-0.5 * (((outputs - readings) / sd) ** 2).sum(axis=1))
        means.append(weights @ points / weights.sum())
    return np.array(means)


def tuned_loop(
    points: np.ndarray, outputs: np.ndarray, ratio: np.ndarray, data: np.ndarray, sds: np.ndarray
) -> np.ndarray:
    """The same with each output contiguous in memory, and no temporary array that can be spared."""
    points, outputs, means = points.T.copy(), outputs.T.copy(), []
    for readings, sd in zip(data, sds * 2**0.5, strict=True):
        misfit = ((outputs[0] - readings[0]) * (1 / sd[0])) ** 2
        for output, reading, width in zip(outputs[1:], readings[1:], sd[1:], strict=True):
            misfit += ((output - reading) * (1 / width)) ** 2
        weights = ratio * np.exp(-misfit)
        means.append(points @ weights / weights.sum())
    return np.array(means)


def compare(
    work: str, target: float, make: Callable[[], uq.Prior], table: pd.DataFrame, noise: dict
) -> list[Ratio]:
    seconds, result, ours = with_uqpop(make, table, noise)
    prior = make()
    samples = uq.standard_prior(prior.model).sample(SAMPLES, seed=2).to_numpy()
    scores = prior.model.initial.to_scores(samples)
    ratio = np.exp(prior.density.ratio(Samples(prior.model, scores)))
    outputs = prior.model.evaluate(samples, prior.model.layout.locate(noise))
    usual = (result["status"] == "ok").to_numpy()
    some, found = table[usual][:LOOPED], result[usual][:LOOPED]
    sds = pd.DataFrame(
        {n: some[sd] if isinstance(sd, str) else sd for n, sd in noise.items()}, some.index
    )
    means, spreads = (found[[f"{n}_{k}" for n in prior.names]].to_numpy() for k in ("mean", "sd"))
    given = (
        samples,
        np.ascontiguousarray(outputs),
        ratio,
        some[list(noise)].to_numpy(),
        sds.to_numpy(),
    )
    rows = []
    for peer, loop in {"plain NumPy loop": plain_loop, "tuned NumPy loop": tuned_loop}.items():
        theirs, looped = timed(partial(loop, *given), 3)
        error = checked(peer, (np.abs(looped - means) / spreads).max(), ALLOWED_FOR_PEERS)
        check, goal = f"{ours:.4f} sd; peer {error:.4f}", target if loop is plain_loop else None
        rows.append(Ratio(work, peer, seconds, theirs * len(table) / len(some), goal, check))
    return rows


def measure() -> list[Ratio]:
    """The dog-bones, and the fleet with three outputs at two levels of noise."""
    rows = compare("100,000 dog-bones", 50, dogbone.prior, dogbones(100_000), case.NOISE)
    for label, level in NOISE_LEVELS.items():
        table = three_output_fleet(10_000, level)
        work = f"10,000 with 3 outputs and own noise{label}"
        rows += compare(work, 5, three_output_prior, table, OWN_NOISE)
    return rows
