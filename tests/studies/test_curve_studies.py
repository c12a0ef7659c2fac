"""Whole curves on public data. Set UQPOP_DATA to the folder that holds the three tables."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import uqpop as uq

STUDIES = Path(__file__).parents[2] / "studies"
pytestmark = pytest.mark.skipif("UQPOP_DATA" not in os.environ, reason="UQPOP_DATA is not set")


def scores(name, reader):
    study = runpy.run_path(str(STUDIES / name / "study.py"))
    table = study[reader](Path(os.environ["UQPOP_DATA"]))
    return study["experiment"](table, priors={"curves": {}}).scores


def test_virklers_panels_are_predicted_as_well_as_by_regression():
    study = runpy.run_path(str(STUDIES / "virkler" / "study.py"))
    table, noise = study["panels"](Path(os.environ["UQPOP_DATA"])), study["NOISE"]
    misses, held = [], 0
    for panel, row in table.iterrows():  # the study's ordinary Bayes would triple the time
        prior = uq.population_prior(study["MODEL"], table.drop(panel), samples=2**14)
        life = prior.infer(row[:2].to_dict(), noise).predict(noise, outputs=row.index[-1])
        misses.append(life.weights @ np.exp(life.values[:, 0]) - np.exp(row.iloc[-1]))
        low, high = life.interval(0.9)[row.index[-1]]
        held += low <= row.iloc[-1] <= high
    assert np.sqrt(np.mean(np.square(misses))) <= 13_500
    assert 57 <= held <= 66


def test_alloy_a_is_predicted_better_than_by_regression():
    result = scores("alloy-a-curves", "specimens").loc["curves"]
    assert result["rmse"] <= 0.046
    assert result["held"] >= 18


def test_theophylline_is_predicted_better_than_by_either_source_alone():
    result = scores("theophylline", "subjects")
    assert result["rmse"].idxmin() == "curves"
    assert result.loc["curves", "held"] >= 10
