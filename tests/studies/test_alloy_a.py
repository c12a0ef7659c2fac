"""Alloy-A, leave one out. Set UQPOP_DATA to the folder that holds alloy-a.csv."""

import os
import runpy
from pathlib import Path

import pytest

STUDY = Path(__file__).parents[2] / "studies" / "alloy-a" / "study.py"


@pytest.mark.skipif("UQPOP_DATA" not in os.environ, reason="UQPOP_DATA is not set")
@pytest.mark.parametrize(
    ("prior", "low", "high"),
    [("Ordinary Bayes", 0.13, 0.14), ("Late output", 0, 0.06), ("Two outputs", 0, 0.048)],
)
def test_the_population_cuts_the_error_and_intervals_still_hold(prior, low, high):
    study = runpy.run_path(str(STUDY))
    table = study["specimens"](Path(os.environ["UQPOP_DATA"]))
    rmse, held = study["score"](study["leave_one_out"](table, study["PRIORS"][prior]))
    assert low < rmse <= high
    assert held >= 18
