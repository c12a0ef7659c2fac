"""Whole curves on public data. Set UQPOP_DATA to the folder that holds the three tables."""

import os
import runpy
from pathlib import Path

import pytest

STUDIES = Path(__file__).parents[2] / "studies"
pytestmark = pytest.mark.skipif("UQPOP_DATA" not in os.environ, reason="UQPOP_DATA is not set")


def scores(name, reader, **options):
    study = runpy.run_path(str(STUDIES / name / "study.py"))
    table = study[reader](Path(os.environ["UQPOP_DATA"]))
    return study["experiment"](table, priors={"curves": {}}, **options).scores


def test_virklers_panels_are_predicted_as_well_as_by_regression():
    result = scores("virkler", "panels").loc["curves"]
    assert result["rmse"] <= 13_500
    assert 57 <= result["held"] <= 66


def test_alloy_a_is_predicted_better_than_by_regression():
    result = scores("alloy-a-curves", "specimens").loc["curves"]
    assert result["rmse"] <= 0.046
    assert result["held"] >= 18


def test_theophylline_is_predicted_better_than_by_either_source_alone():
    result = scores("theophylline", "subjects")
    assert result["rmse"].idxmin() == "curves"
    assert result.loc["curves", "held"] >= 10
