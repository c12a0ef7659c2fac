"""Alloy-A fatigue cracks: predict each specimen's late length from two early readings.

Usage: study.py FOLDER, where FOLDER holds alloy-a.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

TIMES = {"a10": 0.01, "a20": 0.02, "a50": 0.05, "a90": 0.09}  # megacycles
NOISE = dict.fromkeys(TIMES, 0.007)  # in
PRIORS = {"Ordinary Bayes": [], "Late output": ["a90"], "Two outputs": ["a50", "a90"]}


def paris(k, m):
    """Crack length in inches. A crack that has run away is held at 2.5 in."""
    power = m / 2 - 1
    return {
        name: np.minimum(2.5, 0.9 * np.maximum(0, 1 - power * k * time) ** (-1 / power))
        for name, time in TIMES.items()
    }


MODEL = uq.Model(paris, {"k": stats.uniform(1, 5), "m": stats.uniform(2, 6)}, vectorized=True)


def specimens(folder: Path) -> pd.DataFrame:
    """One row per specimen, one column per time."""
    long = uq.read_table(folder / "alloy-a.csv")
    wide = long.pivot(index="specimen", columns="megacycles", values="crack_length_in")
    return pd.DataFrame({name: wide[time] for name, time in TIMES.items()})


def leave_one_out(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Each specimen's predicted reading at 0.09 megacycles, under a prior from the others."""
    rows = {}
    for specimen, row in table.iterrows():
        others = table.drop(specimen)[columns]
        prior = uq.population_prior(MODEL, others) if columns else uq.standard_prior(MODEL)
        prediction = prior.infer(row[["a10", "a20"]].to_dict(), NOISE).predict(NOISE)
        rows[specimen] = row["a90"], prediction.mean["a90"], *prediction.interval(0.9)["a90"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["truth", "mean", "low", "high"])


def score(results: pd.DataFrame) -> tuple[float, int]:
    """The RMSE, and the number of 90% intervals that hold."""
    rmse = np.sqrt(((results["mean"] - results["truth"]) ** 2).mean())
    return rmse, results["truth"].between(results["low"], results["high"]).sum()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    table = specimens(Path(sys.argv[1]))
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, columns) in zip(
        figure.subplots(1, 3, sharey=True), PRIORS.items(), strict=True
    ):
        results = leave_one_out(table, columns)
        summary = "RMSE {:.3f} in, {} of {} hold".format(*score(results), len(results))
        print(f"{name}: {summary}")
        axes.vlines(results["truth"], results["low"], results["high"], color="#56B4E9")
        axes.plot(results["truth"], results["mean"], "o", color="#0072B2", markersize=4)
        axes.axline((1.3, 1.3), slope=1, color="0.5", linestyle="--")
        axes.set(title=f"{name}\n{summary}", xlabel="Measured length (in)")
    figure.axes[0].set_ylabel("Predicted length, 90% interval (in)")
    figure.savefig(Path(__file__).with_name("predictions.png"), dpi=80)
