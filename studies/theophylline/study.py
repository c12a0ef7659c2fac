"""Theophylline: predict each subject's concentration near 24 h from samples near 1 and 2 h.

Usage: study.py FOLDER, where FOLDER holds theoph.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

COLUMNS = {"dose_mg_per_kg": "dose", "time_h": "time", "conc_mg_per_l": "level"}
NOISE = {"level": 0.7}  # mg/l


def one_compartment(log_ka, log_ke, log_volume, dose, time):
    """The concentration in mg/l, `time` hours after an oral `dose` in mg/kg."""
    ka, ke = np.exp(log_ka), np.exp(log_ke)
    shape = ka / (ka - ke) * (np.exp(-ke * time) - np.exp(-ka * time))
    return {"level": dose / np.exp(log_volume) * shape}


MODEL = uq.Model(
    one_compartment,
    {
        "log_ka": stats.uniform(-1.5, 4.5),
        "log_ke": stats.uniform(-3.5, 2),
        "log_volume": stats.uniform(-1.5, 1.5),
    },
    vectorized=True,
    conditions={"dose": stats.uniform(3, 3), "time": stats.uniform(0, 25)},
)


def subjects(folder: Path) -> pd.DataFrame:
    """One row per sample, indexed by subject."""
    table = uq.read_table(folder / "theoph.csv", COLUMNS, identifier="subject", repeats=True)
    return table.rename(columns=COLUMNS)


def early(table: pd.DataFrame) -> pd.Series:
    """Which rows are the samples planned for 1 and 2 h."""
    return table["time"].between(0.9, 2.5)


def experiment(table: pd.DataFrame, **options):
    """Each subject's last sample, predicted under priors from the other subjects."""
    rows = {"given_rows": early(table), "target_rows": table["time"] > 20}
    return uq.cross_validate(MODEL, table, NOISE, given="level", target="level", **rows, **options)


def draw(table: pd.DataFrame) -> None:
    """Each subject's predicted curve, with its samples."""
    figure, times = Figure(figsize=(10, 5.5), layout="constrained"), np.linspace(0, 5, 26) ** 2
    grid = figure.subplots(3, 4, sharex=True, sharey=True).flat
    for axes, (subject, own) in zip(grid, table.groupby(level=0), strict=False):
        given, prior = (
            own[early(own)],
            uq.population_prior(MODEL, table.drop(subject), samples=2**14),
        )
        conditions = {name: given[name] for name in ("dose", "time")}
        posterior = prior.infer({"level": given["level"]}, NOISE, conditions=conditions)
        bands = [
            posterior.predict(NOISE, conditions={"time": t}).interval()["level"] for t in times
        ]
        axes.fill_between(times, *np.transpose(bands), color="#56B4E9", alpha=0.5, linewidth=0)
        axes.plot(own["time"], own["level"], ".", color="0.2")
        axes.plot(given["time"], given["level"], "o", color="#D55E00", markersize=5)
        axes.set_title(f"{subject}, {own['dose'].iloc[0]:g} mg/kg", fontsize=10)
    figure.supxlabel("Time (h)")
    figure.supylabel("Concentration (mg/l)")
    figure.savefig(Path(__file__).with_name("predictions.png"), dpi=75)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    table = subjects(Path(sys.argv[1]))
    print(prior := uq.population_prior(MODEL, table))
    print(experiment(table))
    candidates = {"dose": 4.5, "time": [0.25, 0.5, 1, 2, 4, 8, 12, 24]}
    print(uq.rank_measurements(prior, NOISE, conditions=candidates, size=2).head(3))
    draw(table)
