"""Run uqpop beside the installed peers, on one thread, and print each ratio against its target.

    python -m benchmarks [PART ...] [--mud PYTHON] [--data FOLDER]

A wrong answer stops the run. The exit code is 1 if a target is missed.
"""

import argparse
import os
import platform
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import (
    combinations,
    commands,
    fleets,
    growth,
    hard_models,
    nist,
    posteriors,
    priors,
    ragged,
    sensitivity,
    surrogates,
    turbofans,
)
from benchmarks.timing import Ratio


def duration(seconds: float) -> str:
    if np.isnan(seconds):
        return ""
    unit, size = ("µs", 1e-6) if seconds < 1e-3 else ("ms", 1e-3) if seconds < 1 else ("s", 1)
    return f"{seconds / size:.3g} {unit}"


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


def show(row: Ratio) -> None:
    if row.target is not None and row.target < 1:
        ratio, target = f"{1 / row.ratio:.2f}× as long", f"at most {1 / row.target:g}×"
    else:
        ratio = f"{row.ratio:,.{int(row.ratio < 100)}f}× as fast"
        target = f"{row.target:g}×" if row.target else ""
    times = duration(row.seconds), duration(row.peer_seconds)
    ratio = "" if np.isnan(row.ratio) else ratio
    line(row.work, row.peer, *times, ratio, f"{target} {row.verdict}".strip(), row.check)


def show_growth(rows: Iterable[growth.Growth]) -> None:
    header("Work", "Size", "Time", "At ten times", "Growth", "Peak memory at ten times")
    for work, size, seconds, tenfold, megabytes in rows:
        memory = "" if np.isnan(megabytes) else f"{megabytes:.0f} MB"
        times = duration(seconds), duration(tenfold)
        line(work, f"{size:,}", *times, f"{tenfold / seconds:.1f}×", memory)


def show_arithmetic() -> None:
    header("Expansion", "Gflop/s", "Matrix product, Gflop/s", "Share")
    for name, rate, peak in growth.measure_arithmetic():
        line(name, f"{rate:.1f}", f"{peak:.0f}", f"{rate / peak:.0%}")


def main() -> int:
    comparisons = {
        "prior": priors.measure,
        "posterior": posteriors.measure,
        "fleet": fleets.measure,
        "ragged": ragged.measure,
        "turbofans": lambda: turbofans.measure(options.data) if options.data else (),
        "nist": lambda: nist.measure(options.data) if options.data else (),
        "hard": hard_models.measure,
        "combinations": combinations.measure,
        "expansion": surrogates.measure_expansions,
        "sobol": sensitivity.measure,
        "fit": surrogates.measure_fit,
        "finite-elements": surrogates.measure_finite_elements,
        "command": commands.measure,
    }
    others = {
        "growth": lambda: show_growth(growth.measure()),
        "files": lambda: show_growth(growth.measure_files()),
        "arithmetic": show_arithmetic,
    }
    every = [*comparisons, *others]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(every)}; all by default")
    parser.add_argument("--mud", help="the Python of an environment that has mud")
    parser.add_argument("--data", type=Path, help="the folder of the turbofans and of nist/")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(every):
        parser.error(f"no part is called {', '.join(unknown)}; choose from {', '.join(every)}")
    comparisons["prior"] = partial(priors.measure, options.mud)
    parts, missed = options.parts or every, False
    print(f"{platform.machine()}, {os.cpu_count()} cores; Python {platform.python_version()}")
    with threadpool_limits(1):
        if chosen := [measure for name, measure in comparisons.items() if name in parts]:
            header("Work", "Peer", "uqpop", "Peer's time", "Ratio", "Target", "Checked error")
        for row in (row for measure in chosen for row in measure()):
            show(row)
            missed |= row.verdict == "MISSED"
        for name in (name for name in others if name in parts):
            others[name]()
    return int(missed)


sys.exit(main())
