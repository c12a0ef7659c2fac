"""Inference on 40,000 full-resolution solves, beside the surrogate's and beside quadrature."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import uqpop as uq
from uqpop.dogbone import DATA, INITIAL, NOISE, POPULATION

SAMPLES = 40_000
TRAINING_RUNS = [4, 6, 8, 12, 16, 24, 32]
DESIGNS = 5
GRID = 1000


def infer(model: uq.Model) -> pd.Series:
    """The population posterior's figures. The same seed gives every model the same samples."""
    posterior = uq.population_prior(model, POPULATION, samples=SAMPLES).infer(DATA, NOISE)
    moments = {f"{n} {m}": getattr(posterior, m)[n] for n in INITIAL for m in ("mean", "sd")}
    return pd.Series(moments | {"KL": posterior.kl, "log evidence": posterior.log_evidence})


def integrate(model: uq.Model) -> pd.Series:
    """The same by the midpoint rule. Outputs scale as 1/E, so the predicted density is known."""
    levels = (np.arange(GRID) + 0.5) / GRID
    grid = {"E": INITIAL["E"].ppf(levels)[:, None], "nu": INITIAL["nu"].ppf(levels)}
    unit = model(E=1.0, nu=grid["nu"])
    axial, lateral = unit["axial"] / grid["E"], unit["lateral"] / grid["E"]

    knots = np.linspace(axial.min(), axial.max(), 4 * GRID)
    moduli = unit["axial"] / knots[:, None]
    predicted = (INITIAL["E"].pdf(moduli) * moduli / knots[:, None]).mean(axis=1)
    ratio = POPULATION["axial"].pdf(axial) / np.interp(axial, knots, predicted)
    weights = ratio * stats.norm.pdf(DATA["lateral"], lateral, NOISE["lateral"])

    figures, evidence, shares = {}, weights.mean(), weights / weights.sum()
    for name, values in grid.items():
        figures[f"{name} mean"] = mean = np.sum(shares * values)
        figures[f"{name} sd"] = np.sqrt(np.sum(shares * (values - mean) ** 2))
    kl = np.log(shares.size) - stats.entropy(shares.ravel())
    return pd.Series(figures | {"KL": kl, "log evidence": np.log(evidence)})


def distance(found: pd.Series, truth: pd.Series) -> dict[str, float]:
    """The larger error of the two means, and of the two sds, in posterior standard deviations."""
    return {
        moment: max(
            abs(found - truth)[f"{name} {moment}"] / truth[f"{name} sd"] for name in INITIAL
        )
        for moment in ("mean", "sd")
    }


def draw(errors: pd.DataFrame, sampling: float) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for moment, label, marker in [("mean", "means", "o"), ("sd", "standard deviations", "s")]:
        spread = errors[moment].groupby(level=0)
        axes.semilogy(spread.median(), marker=marker, label=label)
        axes.fill_between(TRAINING_RUNS, spread.min(), spread.max(), alpha=0.2, linewidth=0)
    axes.axhline(sampling, color="0.4", linestyle=":", label=f"error of {SAMPLES:,} samples")
    axes.set(xlabel="training runs", ylabel="posterior error / posterior sd", xticks=TRAINING_RUNS)
    axes.legend(frameon=False)
    return figure


def main() -> None:
    model, answers, seconds = uq.dogbone.model(), {}, {}
    for name, source in [("full model", model), ("surrogate", uq.dogbone.surrogate())]:
        start = time.process_time()
        answers[name] = infer(source)
        seconds[name] = round(time.process_time() - start, 2)
    answers["quadrature"] = integrate(model)
    print(pd.DataFrame(answers).to_string(float_format="{:.6g}".format))
    print(f"CPU seconds: {seconds}; largest residual {model.function.largest_residual:.0e}")
    full = answers["full model"]
    sampling = max(distance(full, answers["quadrature"]).values())
    print(f"full model against quadrature: {sampling:.1e} sd")
    print(
        f"surrogate against full model: {max(distance(answers['surrogate'], full).values()):.1e} sd"
    )

    trials = {
        (runs, seed): distance(infer(uq.train(model, runs, seed=seed, progress=False)), full)
        for runs in TRAINING_RUNS
        for seed in range(DESIGNS)
    }
    errors = pd.DataFrame(trials).T
    print(errors.groupby(level=0).agg(["median", "max"]).to_string(float_format="{:.1e}".format))
    draw(errors, sampling).savefig(Path(__file__).with_name("error.png"), dpi=90)


if __name__ == "__main__":
    main()
