"""The textbook recipe beside uqpop, on populations whose truth is known."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from studies.calibration.cases import INDIVIDUALS, SHAPES, TABLES
from studies.calibration.experiment import experiment
from studies.calibration.fleets import FLEETS, coverage

# Each group's cases, with the number of populations and of individuals in each.
PLAN = (SHAPES, 1, 1000), (TABLES, 40, 25), (INDIVIDUALS, 5, 100)
FLEET_TABLES = 40
STYLES = {"textbook": ("#D55E00", "x"), "uqpop": ("#0072B2", "o")}


def picture(results: pd.DataFrame, fleets: pd.DataFrame) -> Figure:
    """Coverage for every case, and the prior's error where it has one right answer."""
    figure = Figure(figsize=(14, 7), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes in left, right:
        axes.axvspan(87, 93, color="0.9", label="87 to 93%")
        axes.set(xlabel="90% intervals that hold (%)")
    middle.axvline(0.03, color="0.6", linestyle="--", label="0.03")
    for method, (colour, marker) in STYLES.items():
        style = {"color": colour, "marker": marker, "label": method}
        errors = results["mean error", method][list(SHAPES)].clip(1e-4)
        left.scatter(100 * results["coverage", method], results.index, **style)
        middle.scatter(errors, errors.index, **style)
    middle.set(xlabel="Error in the prior's mean (true sd)", xscale="log")
    labels, (held, error) = fleets.index.map(": ".join), 100 * fleets.to_numpy().T
    right.errorbar(held, labels, xerr=error, fmt="o", color=STYLES["uqpop"][0], label="± 1 s.e.")
    for axes in figure.axes:
        axes.invert_yaxis()
        axes.grid(axis="y", color="0.92")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
    return figure


def against_textbook() -> pd.DataFrame:
    """A row for each case of `PLAN`, printed as it is found."""
    rows = {}
    for cases, populations, individuals in PLAN:
        for name, case in cases.items():
            rows[name] = experiment(case, populations, individuals).stack()
            scores = (f"{a} ({b}) {x:.3f}" for (a, b), x in rows[name].items())
            print(f"{name:24}", *scores, flush=True)
    return pd.DataFrame(rows).T


def of_fleets() -> pd.DataFrame:
    """A row for each fleet and kind of interval."""
    return pd.concat({name: coverage(fleet, FLEET_TABLES) for name, fleet in FLEETS.items()})


if __name__ == "__main__":
    results, fleets = against_textbook(), of_fleets()
    print(fleets.round(3).to_string())
    picture(results, fleets).savefig(Path(__file__).with_name("calibration.png"), dpi=80)
