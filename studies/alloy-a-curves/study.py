"""Alloy-A with whole curves as the population: late lengths, and the time left until 1.60 in.

Usage: study.py FOLDER, where FOLDER holds alloy-a.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

TIMES = np.arange(1, 31) / 100  # megacycles; the tests ended at the twelfth
TESTED, LIMIT = TIMES[:12], 1.6
NOISE, EARLY = {"length": 0.007}, ["length[0]", "length[1]"]


def paris(k, m):
    """Crack length in inches. A crack that has run away is held at 2.5 in."""
    power = m[:, None] / 2 - 1
    growth = np.maximum(0, 1 - power * k[:, None] * TIMES) ** (-1 / power)
    return {"length": np.minimum(2.5, 0.9 * growth)}


MODEL = uq.Model(paris, {"k": stats.uniform(1, 5), "m": stats.uniform(2, 6)}, vectorized=True)


def specimens(folder: Path) -> pd.DataFrame:
    """One row per specimen, with gaps after its test was stopped."""
    at = {"crack_length_in": {f"length[{i}]": time for i, time in enumerate(TESTED)}}
    return uq.read_table(
        folder / "alloy-a.csv", identifier="specimen", position="megacycles", at=at
    )


def experiment(table: pd.DataFrame, **options):
    """Each specimen's length at 0.09 megacycles, from its first two readings."""
    return uq.cross_validate(MODEL, table, NOISE, given=EARLY, target="length[8]", **options)


def lives(table: pd.DataFrame) -> pd.DataFrame:
    """Each specimen's time from 0.02 megacycles to the limit; NaN if its test ended first."""
    rows = {}
    for specimen, lengths in table.iterrows():
        prior = uq.population_prior(MODEL, table.drop(specimen))
        posterior = prior.infer(lengths[EARLY].to_dict(), NOISE)
        life = posterior.remaining_life("length", LIMIT, TIMES, now=TIMES[1])
        read = lengths.dropna()
        truth = np.interp(LIMIT, read, TESTED[: len(read)], right=np.nan) - TIMES[1]
        rows[specimen] = (
            truth,
            *life.interval(0.9)["life"],
            life.probability("life", below=TESTED[-1] - TIMES[1]),
        )
    return pd.DataFrame.from_dict(rows, "index", columns=["truth", "low", "high", "failure"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    table = specimens(Path(sys.argv[1]))
    print(experiment(table))
    results, end = lives(table), TESTED[-1] - TIMES[1]
    failed, survived = results.dropna(), results[results["truth"].isna()]
    held = failed["truth"].between(failed["low"], failed["high"]).sum()
    print(f"Of {len(failed)} that reached {LIMIT} in, {held} did so within their 90% interval.")
    print(
        f"Of {len(survived)} that did not, {(survived['high'] > end).sum()} have one that agrees."
    )
    print(f"Failures expected by the end of the tests: {results['failure'].sum():.1f}")

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes, places = figure.subplots(), np.arange(1, len(results) + 1)
    axes.vlines(places, results["low"], results["high"], "#56B4E9", lw=5, label="90% interval")
    axes.plot(places, results["truth"], "o", color="#D55E00", label="measured")
    axes.axhline(end, color="0.5", linestyle="--", label="end of the tests")
    axes.set(xlabel="Specimen", ylabel="Remaining life (megacycles)", xticks=places)
    axes.legend(frameon=False)
    figure.savefig(Path(__file__).with_name("lives.png"), dpi=80)
