"""Virkler's panels: predict each one's life from the cycles it took to reach 11 and 13 mm.

Usage: study.py FOLDER [all | few], where FOLDER holds virkler.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

LENGTHS = np.array([11, 13, 15, 17, 20, 26, 33, 39, 49.8])  # mm
NOISE = {"log_cycles": 0.01}
PRIORS = {
    "whole curves": {},
    "whole curves, no model error": {"model_error": "never"},
}

# Gauss-Legendre points on each stretch of the crack, from its first length of 9 mm.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_HALVES = np.diff(LENGTHS, prepend=9)[:, None] / 2
_POINTS = LENGTHS[:, None] + _HALVES * (_NODES - 1)


def intensity(length):
    """The stress intensity in a panel 152.4 mm wide, up to a constant."""
    return np.sqrt(length / np.cos(np.pi * length / 152.4))


def paris(c, m):
    """The log of the cycles to each length. The growth at 15 mm is 10^c mm a cycle."""
    slowness = np.exp(-m[:, None, None] * np.log(intensity(_POINTS) / intensity(15)))
    stretches = (slowness * _HALVES * _WEIGHTS).sum(axis=2)
    return {"log_cycles": np.log(stretches.cumsum(axis=1)) - np.log(10) * c[:, None]}


MODEL = uq.Model(paris, {"c": stats.uniform(-4.6, 1), "m": stats.uniform(2, 3)}, vectorized=True)


def panels(folder: Path) -> pd.DataFrame:
    """One row per panel, with the log of its cycles at each length."""
    table = uq.read_table(
        folder / "virkler.csv",
        identifier="specimen",
        position="crack_length_mm",
        at={"cycles": LENGTHS},
    )
    return np.log(table).add_prefix("log_")


def experiment(table: pd.DataFrame, **options):
    """Predictions of the cycles to 49.8 mm, for panels that the population leaves out."""
    early = ["log_cycles[0]", "log_cycles[1]"]
    return uq.cross_validate(
        MODEL, table, NOISE, given=early, target="log_cycles[8]", transform=np.exp, **options
    )


def draw(predictions: pd.DataFrame) -> None:
    """Each panel's predicted life against its true one, under three of the methods."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    methods = "whole curves, no model error", "whole curves", "regression"
    for axes, method in zip(figure.subplots(1, 3, sharey=True), methods, strict=True):
        own = predictions[predictions["method"] == method][["truth", "mean", "low", "high"]] / 1e3
        axes.vlines(own["truth"], own["low"], own["high"], color="#56B4E9")
        axes.plot(own["truth"], own["mean"], "o", color="#0072B2", markersize=3)
        axes.axline((250, 250), slope=1, color="0.5", linestyle="--")
        axes.set(title=method, xlabel="Measured life (1000 cycles)")
    figure.axes[0].set_ylabel("Predicted life, 90% interval")
    figure.savefig(Path(__file__).with_name("predictions.png"), dpi=80)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["all"], ["few"]):
        sys.exit(__doc__)
    table = panels(Path(sys.argv[1]))
    if sys.argv[2:] != ["few"]:
        print(uq.population_prior(MODEL, table))
        print(result := experiment(table, priors=PRIORS))
        draw(result.predictions)
    if sys.argv[2:] != ["all"]:
        print(experiment(table, population_size=6, draws=100, priors={"whole curves": {}}))
