"""A model known to be wrong: what more data do to the plain posterior, and to two remedies.

The model leaves out a machine's friction, after an example of Brynjarsdóttir and O'Hagan (2014).
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq

HERE = Path(__file__).parent
EFFICIENCY, NOISE, RANGE = 0.65, 0.01, (0.2, 4.0)
SIZES, DATA_SETS = (5, 20, 50, 100), 6
GRID = np.linspace(*RANGE, 39)


def machine(effort):
    return EFFICIENCY * effort / (1 + effort / 20)


def treatments(effort):
    size, length = stats.loguniform(0.01, 3), stats.loguniform(1, 30)
    return {
        "Plain": NOISE,
        "Kennedy-O'Hagan": uq.noise.KennedyOHagan(NOISE, size, length, along=effort),
        "Embedded": uq.noise.Embedded(NOISE, "efficiency"),
    }


def calibrate(size, rng):
    """Each treatment's posterior from `size` readings, and its prediction of new ones on `GRID`."""
    measured = np.linspace(*RANGE, size)
    effort = np.r_[measured, GRID]
    model = uq.Model(
        lambda efficiency: {"work": np.outer(efficiency, effort)},
        {"efficiency": stats.norm(0.5, 0.25)},
        vectorized=True,
    )
    prior = uq.standard_prior(model, samples=2**13)
    work = np.r_[machine(measured) + NOISE * rng.standard_normal(size), GRID * np.nan]
    future = list(model.layout.columns)[size:]
    for name, noise in treatments(effort).items():
        # By default the plain model is refused, as it cannot produce these readings.
        posterior = prior.infer({"work": work}, {"work": noise}, check=name != "Plain")
        yield name, posterior, posterior.predict({"work": noise}, outputs=future)


def study():
    """A row for each size, data set and treatment, and the last data set's 90% bands."""
    rng, rows, bands = np.random.default_rng(0), [], {}
    new = stats.norm(machine(GRID), NOISE)
    for size in np.repeat(SIZES, DATA_SETS):
        for name, posterior, future in calibrate(size, rng):
            low, high = bands[name] = np.array(list(future.interval(0.9).values())).T
            parts = future.variance_by_source.sum()
            row = {"treatment": name, "readings": size}
            row |= {"mean": posterior.mean["efficiency"], "sd": posterior.sd["efficiency"]}
            row |= {"coverage": (new.cdf(high) - new.cdf(low)).mean(), "width": (high - low).mean()}
            rows.append(row | dict(parts.drop("surrogate") / parts.sum()))
    return pd.DataFrame(rows), bands


def picture(table, bands):
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    estimate, coverage, misses = figure.subplots(1, 3)
    for (name, (low, high)), colour in zip(
        bands.items(), ("#d55e00", "#0072b2", "#009e73"), strict=True
    ):
        own = table.loc[name]
        estimate.errorbar(own.index, own["mean"], 1.645 * own["sd"], color=colour, capsize=3)
        coverage.plot(own["coverage"], "o-", color=colour, label=name)
        misses.fill_between(
            GRID, low - machine(GRID), high - machine(GRID), color=colour, alpha=0.4
        )
    for axis, level in (estimate, EFFICIENCY), (coverage, 0.9), (misses, 0):
        axis.axhline(level, color="black", linestyle="--", linewidth=1)
    estimate.set(title="Efficiency, with 90% interval", xlabel="readings")
    coverage.set(title="New readings inside 90% intervals", xlabel="readings", ylim=(0, 1))
    misses.set(title=f"Intervals less the truth, {SIZES[-1]} readings", xlabel="effort")
    coverage.legend(frameon=False)
    return figure


if __name__ == "__main__":
    results, last_bands = study()
    means = results.groupby(["treatment", "readings"]).mean()
    print(means.round(4).to_string())
    picture(means, last_bands).savefig(HERE / "coverage.png", dpi=80)
