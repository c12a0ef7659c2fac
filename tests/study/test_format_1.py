"""A study and its results, as the first release saved them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from uqpop.study import read_study, run

SAVED = Path(__file__).parents[1] / "storage" / "format-1" / "study"


def test_a_released_study_keeps_its_surrogate_its_runs_and_its_answers(tmp_path):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    results = (tmp_path / "saved-results").rename(tmp_path / "results") / "study"
    before, runs = pd.read_csv(results / "individuals.csv"), sorted(results.glob("runs/*/*.npz"))
    outcomes = dict(run(read_study(tmp_path)))
    assert outcomes["train"].reused
    assert sorted(results.glob("runs/*/*.npz")) == runs
    after = pd.read_csv(results / "individuals.csv")
    assert list(after) == list(before)
    for name in "E", "nu", "axial":
        parts = [f"{name}_mean", f"{name}_sd"]
        gaps = (after[parts] - before[parts]).div(before[f"{name}_sd"], axis=0)
        assert np.abs(gaps.to_numpy()).max() < 0.05
    assert "007" in (results / "report.html").read_text("utf-8")
