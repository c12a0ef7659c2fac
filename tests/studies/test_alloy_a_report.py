"""From a spreadsheet of specimens to a report. UQPOP_DATA names the folder of alloy-a.csv."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from uqpop.cli import app

STUDY = Path(__file__).parents[2] / "studies" / "alloy-a-report"


def predicted(folder, long, name):
    """Save the spreadsheet, give the one command, and score the lengths at 90,000 cycles."""
    shutil.copy(STUDY / "paris.py", folder)
    (folder / "study.toml").write_text(
        (STUDY / "study.toml").read_text().replace("alloy-a.csv", name)
    )
    (long.to_excel if name.endswith("xlsx") else long.to_csv)(folder / name, index=False)
    with pytest.raises(SystemExit, match="0"):
        app(["run", str(folder)])
    table = pd.read_csv(folder / "results/study/individuals.csv", index_col="specimen")
    truth = long[long.megacycles == 0.09].set_index("specimen").crack_length_in
    rmse = np.sqrt(((table["length[8]_mean"] - truth) ** 2).mean())
    held = truth.between(table["length[8]_low"], table["length[8]_high"]).sum()
    report = (folder / "results/study/report.html").read_text("utf-8")
    assert f"The RMSE is {rmse:.3g}, and {held} of the 90% intervals hold" in report
    for specimen, mean in table["length[8]_mean"].items():
        shown = re.search(f'"row">{specimen}</th><td>answered</td><td>([0-9.]+)<small>', report)[1]
        assert shown in (f"{mean:.3f}", f"{mean:.2f}")  # by the width of its interval
    return rmse, held, truth.std()


def test_simulated_specimens_in_a_workbook_are_told_apart(tmp_path):
    rng, times, rows = np.random.default_rng(0), np.arange(11) / 100, []
    for specimen, (k, m) in enumerate(rng.normal([3.2, 4.8], [0.6, 0.2], (12, 2)), 1):
        growth = solve_ivp(
            lambda _, a, k=k, m=m: k * a ** (m / 2), (0, 0.1), [1], t_eval=times, rtol=1e-8
        )
        lengths = (0.9 * growth.y[0] + rng.normal(0, 0.007, len(times))).round(3)
        rows += [(specimen, *pair) for pair in zip(times, lengths, strict=True)]
    long = pd.DataFrame(rows, columns=["specimen", "megacycles", "crack_length_in"])
    rmse, held, spread = predicted(tmp_path, long, "alloy-a.xlsx")
    assert rmse < 0.7 * spread
    assert held >= 9


@pytest.mark.skipif("UQPOP_DATA" not in os.environ, reason="UQPOP_DATA is not set")
def test_the_real_specimens_are_predicted_as_well_as_by_fits_to_whole_curves(tmp_path):
    long = pd.read_csv(Path(os.environ["UQPOP_DATA"], "alloy-a.csv"))
    rmse, held, _ = predicted(tmp_path, long, "alloy-a.csv")
    assert rmse <= 0.046
    assert held >= 18
