"""Turbofans: the remaining cycles of 100 engines, from 100 others that ran to failure.

Usage: study.py FOLDER, where FOLDER holds turbofan-failed.csv and turbofan-running.csv.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

TIMES, CAP = {"cycle": np.arange(0, 801, 2)}, 125
engine = runpy.run_path(str(Path(__file__).with_name("degradation.py")))["engine"]
INITIAL = {
    "start": stats.norm(0, 0.3),
    "log_bend": stats.norm(1.3, 0.7),
    "log_scale": stats.norm(5.4, 0.5),
}
MODEL = uq.Model(engine, INITIAL, vectorized=True, conditions={"cycle": stats.uniform(0, 800)})


def engines(folder, kind):
    return uq.read_table(folder / f"turbofan-{kind}.csv", identifier="engine", repeats=True)


def experiment(failed, folds=5):
    return uq.backtest(MODEL, failed, "health", failed, TIMES, folds=folds, cap=CAP)


def draw(test, forecast):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(test.table["true"], test.table["median"], ".", color="#0072B2", markersize=3)
    left.fill_between([0, 350], [0, 280], [0, 420], color="0.88", label="Within ±20%")
    left.set(xlabel="True remaining cycles", ylabel="Median forecast", title="Failed engines")
    left.set(xlim=(0, 350), ylim=(0, 350))
    counts = forecast.failures_over(np.arange(0, 151, 5))
    right.fill_between(
        counts.index,
        counts["low"],
        counts["high"],
        color="#56B4E9",
        alpha=0.5,
        label="90% interval",
    )
    right.plot(counts["mean"], color="#0072B2")
    right.set(xlabel="Cycles from now", ylabel="Failures", title="Running engines")
    for axes in left, right:
        axes.legend(loc="upper left", frameon=False)
    figure.savefig(Path(__file__).with_name("forecasts.png"), dpi=90)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    failed, running = (engines(Path(sys.argv[1]), kind) for kind in ("failed", "running"))
    print(prior := uq.population_prior(MODEL, failed))
    print(forecast := uq.forecast(prior, running, "health", limit=failed, times=TIMES))
    print(forecast.failures(within=30))
    print(test := experiment(failed))
    draw(test, forecast)
