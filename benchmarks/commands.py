"""Whole processes: `uqpop infer` for one individual, and a million from one file to another."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import dogbone_case as dogbone
from benchmarks.fleets import dogbones
from benchmarks.timing import Ratio, checked
from uqpop.data import write_table

STUDY = """
[model]
builtin = "dogbone-surrogate"
[population.observed]
axial = { mean = 2.8e-4, sd = 4.2e-6 }
[noise]
lateral = 4.15e-7
"""
STREAM = """
import sys, uqpop as uq
uq.infer_file(uq.load("prior.npz"), *sys.argv[1:], {"lateral": 4.15e-7}, identifier="id")
"""
# A process inherits its parent's peak memory, so a small one in between starts it and reports.
WATCH = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(*(usage := resource.getrusage(resource.RUSAGE_CHILDREN))[:3])
"""
INFER = ("-m", "uqpop", "infer", "study.toml")
REPEATS, ALLOWED = 5, 0.01


class Usage(NamedTuple):
    """The CPU seconds and the peak megabytes of a process."""

    seconds: float
    megabytes: float


def run(folder: Path, *arguments: str) -> Usage:
    """Run Python on one thread, and with its bytecode kept, as an installed package has it."""
    settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", WATCH, *arguments]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | settings)
    user, system, peak = map(float, printed.split())
    return Usage(user + system, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def error_of(row: pd.Series, reading: float) -> float:
    found = np.array([[row[f"{n}_{kind}"] for n in ("E", "nu")] for kind in ("mean", "sd")])
    return checked("The table of results", dogbone.error(found, reading), ALLOWED)


def measure() -> list[Ratio]:
    """A new reading each time, under the prior that the study has already saved."""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for reading in np.linspace(1.2e-5, 1.3e-5, 1 + REPEATS):
            individual = f"[[individual]]\ndata = {{ lateral = {reading} }}\n"
            (folder / "study.toml").write_text(STUDY + individual)
            ours.append(run(folder, *INFER).seconds)
            theirs.append(run(folder, "-c", "import scipy.stats, pandas").seconds)
            results = pd.read_csv(folder / "results/study/individuals.csv")
            error = error_of(results.iloc[0], reading)
    work, peer = "uqpop infer, whole process", "import scipy.stats, pandas"
    return [Ratio(work, peer, min(ours[1:]), min(theirs), 1 / 1.5, f"{error:.4f} sd")]


def measure_file(rows: int, suffix: str, as_study: bool = False) -> Usage:
    """A file of dog-bones with identifiers, through `uq.infer_file` or through `uqpop infer`."""
    table = dogbones(rows).rename(index="part-{:07}".format).rename_axis("id")
    with tempfile.TemporaryDirectory() as name:
        folder, source, target = Path(name), f"parts.{suffix}", f"answers.{suffix}"
        write_table(table, folder / source)
        if as_study:
            section = f'[individuals]\ntable = "{source}"\nidentifier = "id"\n'
            (folder / "study.toml").write_text(f'{STUDY}{section}[infer]\ntable = "{target}"\n')
            usage, target = run(folder, *INFER), f"results/study/{target}"
        else:
            dogbone.prior().save(folder / "prior.npz")
            usage = run(folder, "-c", STREAM, source, target)
        results = (pd.read_csv if suffix == "csv" else pd.read_parquet)(folder / target)
    if not (results["id"] == table.index).all():
        raise ArithmeticError("The results are not those of the same individuals, in order.")
    last = np.flatnonzero(results["status"] == "ok")[-1]
    error_of(results.iloc[last], table["lateral"].iloc[last])
    return usage
