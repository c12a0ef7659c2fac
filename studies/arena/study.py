"""Predict late readings of public populations from early ones, beside a statistician's methods.

Usage: python studies/arena/study.py FOLDER [CASE ...] [--nuts] [--young]

With --nuts, the folder's `peers.py` is timed beside each case. That needs NumPyro. With --young,
readings past the end of the table are predicted too.
"""

import runpy
import sys
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from scipy import stats

import uqpop as uq

PEERS = ["nuts", "ridge"]
YOUNG = 0.55  # the share of the readings that a young table holds
MEAN_TARGET, WORST_TARGET = 0.95, 1.15  # of the better peer's CRPS


def model_of(case, table: pd.DataFrame) -> uq.Model:
    """The case's function, with uniform parameters, over the conditions that the table spans."""
    initial = {name: stats.uniform(low, high - low) for name, (low, high) in case.ranges.items()}
    conditions = {
        name: stats.uniform(column.min(), column.max() - column.min())
        for name, column in table[list(case.conditions)].items()
    }
    return uq.Model(case.function, initial, True, conditions, history=case.history)


def forecast(case, levels: list[float]) -> tuple[pd.DataFrame, dict[str, float]]:
    """Each target's reading `y`, status and quantiles, from the other folds; and the CPU times."""
    table = case.table().set_index("individual")
    model, columns = model_of(case, table), ["y", *case.conditions, *case.covariates]
    targets, learning, predicting = [], 0.0, 0.0
    for fold, own in table.groupby("fold"):
        others = table.loc[table["fold"] != fold, columns]
        early = own[columns].assign(y=own["y"].where(own["role"] == "given"))
        start = process_time()
        prior = uq.population_prior(model, others, covariates=case.covariates)
        learned = process_time()
        rows = prior.predict_fleet(early, outputs="y", predict_noise=prior.noise, quantiles=levels)
        learning, predicting = learning + learned - start, predicting + process_time() - learned
        targets.append(rows.assign(y=own["y"])[own["role"] == "target"])
    return pd.concat(targets), {
        "s/prior": learning / len(targets),
        "ms/individual": 1000 * predicting / table.index.nunique(),
    }


def compare(arena: dict, case, peers: pd.Series) -> dict[str, float]:
    """One case's CRPS, its ratio to each peer's, its coverage, refusals and times."""
    levels = arena["QUANTILES"]
    targets, times = forecast(case, levels)
    quantiles = targets[[f"y_q{level}" for level in levels]]
    crps, held = arena["score"](targets["y"].to_numpy(), quantiles.to_numpy())
    refused = targets.index[~targets["status"].isin(["ok", "atypical"])].nunique()
    ratios = crps / peers[PEERS]
    return {
        "CRPS": crps,
        **ratios,
        "better": ratios.max(),
        "held": held,
        "refused": refused,
    } | times


def held_beyond(case) -> float:
    """The share of late readings within their 90% intervals, if the table holds only early ones."""
    table = case.table().set_index("individual")
    model, columns = model_of(case, table), ["y", *case.conditions, *case.covariates]
    late, held = table["x"] > table["x"][table["y"].notna()].quantile(YOUNG), []
    for fold, own in table.assign(late=late).groupby("fold"):
        others = table.loc[(table["fold"] != fold) & ~late, columns]
        prior = uq.population_prior(model, others, covariates=case.covariates)
        early = own[columns].assign(y=own["y"].where((own["role"] == "given") & ~own["late"]))
        rows = prior.predict_fleet(early, outputs="y", predict_noise=prior.noise)
        held += (
            own["y"].between(rows["y_low"], rows["y_high"])[own["late"] & own["y"].notna()].tolist()
        )
    return float(np.mean(held))


def verdict(scores: pd.DataFrame) -> str:
    """The figures that have targets. A refusal leaves its case, and so the whole, with no score."""
    ratios = scores["better"]
    return (
        f"CRPS against the better peer: geometric mean {stats.gmean(ratios):.3f} "
        f"(target {MEAN_TARGET}), worst {ratios.max(skipna=False):.3f} (target {WORST_TARGET}).\n"
        f"90% intervals that hold: {scores['held'].mean():.1%} (target 87 to 93%)."
    )


def activation_energy(device) -> tuple[float, float]:
    """The mean and sd in eV of one activation energy for all of Device-B's units."""
    table = device.table().set_index("individual")[["y", *device.conditions]]
    prior = uq.population_prior(model_of(device, table), table, shared=["energy"])
    return prior.mean["energy"], prior.sd["energy"]


def load(folder: Path) -> tuple[dict, dict]:
    """What the folder's `cases.py` defines, and its cases by name."""
    arena = runpy.run_path(str(folder / "cases.py"))
    return arena, {case.function.__name__: case for case in arena["CASES"]}


def speed(folder: Path, name: str, case, levels: list[float]) -> float:
    """How many times as long NUTS takes, with uqpop timed before and after it."""
    sys.path.insert(0, str(folder))
    peers, marks = runpy.run_path(str(folder / "peers.py")), [process_time()]
    (theirs,) = (own for own in peers["cases"].CASES if own.function.__name__ == name)
    ours = partial(forecast, case, levels)
    for work in ours, partial(peers["nuts"], theirs, theirs.table()), ours:
        work()
        marks.append(process_time())
    before, nuts, after = np.diff(marks)
    return 2 * nuts / (before + after)


def main(folder: Path, names: list[str], options: set[str]) -> None:
    arena, cases = load(folder)
    if unknown := set(names) - set(cases):
        sys.exit(f"There is no case {', '.join(sorted(unknown))}. Choose from {', '.join(cases)}.")
    peers, rows = pd.read_csv(folder / "peers.csv", index_col=["case", "method"])["crps"], {}
    for name in names or cases:
        rows[name] = compare(arena, cases[name], peers[name])
        if "--young" in options:
            rows[name]["held beyond"] = held_beyond(cases[name])
        if "--nuts" in options:
            rows[name]["times as fast"] = speed(folder, name, cases[name], arena["QUANTILES"])
        print(f"{name:13}", *(f"{key} {x:<7.4g}" for key, x in rows[name].items()), flush=True)
    print(verdict(pd.DataFrame(rows).T))
    if "device" in rows:
        mean, sd = activation_energy(cases["device"])
        print(f"Device-B's activation energy: {mean:.3f} ± {sd:.3f} eV (published: 0.66 ± 0.04).")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1], "cases.py").is_file():
        sys.exit(__doc__)
    options = {"--nuts", "--young"} & set(sys.argv)
    main(Path(sys.argv[1]), [name for name in sys.argv[2:] if name not in options], options)
