"""Many coarse dog-bones and a few fine ones, against the same few fine ones alone."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import uqpop as uq
from uqpop.arrays import generator, sobol_normal

COARSE, FINE = 6, 18
FINE_RUNS = [4, 6, 8, 12, 16, 24]
DESIGNS = 5
FRESH_SOLVES = 4096


def draw(errors: pd.DataFrame, coarse_errors: pd.Series) -> Figure:
    figure = Figure(figsize=(8, 3.3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), errors, strict=True):
        for way, marker in zip(errors.index.unique(0), "os", strict=True):
            axes.semilogy(errors[name][way], marker=marker, label=way)
        axes.axhline(coarse_errors[name], color="0.4", linestyle=":", label="coarse alone")
        axes.set(title=name, xlabel="fine runs", xticks=FINE_RUNS)
    figure.axes[0].set_ylabel("RMSE / standard deviation")
    axes.legend(frameon=False)
    return figure


def main() -> None:
    fine = uq.dogbone.model(FINE)
    points = fine.inputs.from_scores(sobol_normal(FRESH_SOLVES, 2, generator(100)))
    solved = fine.evaluate(points)

    def error(surrogate: uq.Surrogate) -> pd.Series:
        rmse = np.sqrt(np.mean((surrogate.evaluate(points) - solved) ** 2, axis=0))
        return pd.Series(rmse / solved.std(axis=0), list(fine.layout.shapes))

    coarse = uq.train(uq.dogbone.model(COARSE), seed=101)
    trials = {
        (way, runs, seed): error(uq.train(fine, runs, coarse=helper, seed=seed, progress=False))
        for way, helper in [("fine alone", None), ("coarse and fine", coarse)]
        for runs in FINE_RUNS
        for seed in range(DESIGNS)
    }
    errors = pd.DataFrame(trials).T.groupby(level=[0, 1], sort=False).median()

    print(f"{coarse.runs} coarse runs alone:", error(coarse).round(3).to_dict())
    print(errors.unstack(0).to_string(float_format="{:.1e}".format))
    draw(errors, error(coarse)).savefig(Path(__file__).with_name("multifidelity.png"), dpi=90)


if __name__ == "__main__":
    main()
