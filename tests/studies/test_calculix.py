"""CalculiX, driven by a study file alone, against Euler and Bernoulli's beam."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqpop as uq
from uqpop.cli import app

STUDY = Path(__file__).parents[2] / "studies" / "calculix"
# The solid elements that CalculiX makes of a beam are stiffer at the clamp, by about 1%.
AGREEMENT = 0.02


def beam_theory(E, depth, density):
    stiffness, mass = 1e3 * E * 20 * depth**3 / 12, 1e-12 * density * 20 * depth
    frequency = 1.875104**2 / (2 * np.pi) * np.sqrt(stiffness / mass) / 1000**2
    return {"deflection": 100 * 1000**3 / (3 * stiffness), "frequency": frequency}


@pytest.mark.skipif(
    not shutil.which("ccx") and os.environ.get("CI", "").lower() != "true",
    reason="CalculiX's ccx is not on the PATH",
)
def test_the_study_needs_no_wrapper_and_agrees_with_beam_theory(tmp_path):
    folder = shutil.copytree(STUDY, tmp_path / "study", ignore=shutil.ignore_patterns("results"))
    with pytest.raises(SystemExit, match="0"):
        app(["run", str(folder)])
    surrogate = uq.load(folder / "results/study/surrogate.npz")
    assert surrogate.failures.empty
    for point in (
        {"E": 185, "depth": 14.2, "density": 7900},
        {"E": 215, "depth": 15.8, "density": 7800},
    ):
        assert surrogate(**point) == pytest.approx(beam_theory(**point), rel=AGREEMENT)
    [beam] = pd.read_csv(folder / "results/study/individuals.csv").itertuples()
    found = beam_theory(beam.E_mean, beam.depth_mean, beam.density_mean)
    assert found["deflection"] == pytest.approx(29.0, rel=AGREEMENT)
