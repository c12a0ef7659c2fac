"""The studies of forecasts. That of the turbofans needs UQPOP_DATA, the folder of their tables."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

STUDIES = Path(__file__).parents[2] / "studies"


def test_inspecting_by_risk_keeps_parts_longer_than_the_best_fixed_plan():
    study, rng = (
        runpy.run_path(str(STUDIES / "decisions" / "inspections.py")),
        np.random.default_rng(0),
    )
    own, expected = study["by_risk"](100, rng)
    assert own["failed"] < expected + 3 * np.sqrt(expected / 100)
    assert own["cost"] < 0.9 * study["fixed"](expected, rng, 1000)["cost"]


@pytest.mark.skipif("UQPOP_DATA" not in os.environ, reason="UQPOP_DATA is not set")
def test_the_intervals_of_turbofans_that_the_prior_has_not_seen_hold():
    study = runpy.run_path(str(STUDIES / "turbofan" / "study.py"))
    failed = study["engines"](Path(os.environ["UQPOP_DATA"]), "failed")
    test = study["experiment"](failed.loc[failed.index.unique()[:40]], folds=2)
    assert test.coverage == pytest.approx(0.9, abs=0.07)
    assert test.rmse < 14
