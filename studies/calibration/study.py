"""The textbook recipe beside uqpop, on populations whose truth is known."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from studies.calibration.cases import INDIVIDUALS, SHAPES, TABLES
from studies.calibration.experiment import experiment

# Each group's cases, with the number of populations and of individuals in each.
PLAN = (SHAPES, 5, 200), (TABLES, 150, 12), (INDIVIDUALS, 20, 15)
STYLES = {"textbook": ("#D55E00", "x"), "uqpop": ("#0072B2", "o")}


def picture(results: pd.DataFrame) -> Figure:
    """Coverage for every case, and the prior's error where it has one right answer."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.axvspan(87, 93, color="0.9", label="87 to 93%")
    right.axvline(0.03, color="0.6", linestyle="--", label="0.03")
    for method, (colour, marker) in STYLES.items():
        style = {"color": colour, "marker": marker, "label": method}
        left.scatter(100 * results["coverage", method], results.index, **style)
        right.scatter(results["mean error", method][list(SHAPES)].clip(1e-4), list(SHAPES), **style)
    left.set(xlabel="90% intervals that hold the truth (%)")
    right.set(xlabel="Error in the prior's mean (true sd)", xscale="log")
    for axes in left, right:
        axes.invert_yaxis()
        axes.grid(axis="y", color="0.92")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    rows = {}
    for cases, populations, individuals in PLAN:
        for name, case in cases.items():
            rows[name] = experiment(case, populations, individuals).stack()
            print(
                f"{name:24}",
                *(f"{a} ({b}) {x:.3f}" for (a, b), x in rows[name].items()),
                flush=True,
            )
    picture(pd.DataFrame(rows).T).savefig(Path(__file__).with_name("calibration.png"), dpi=80)
