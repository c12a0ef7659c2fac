"""The surrogate that comes with the package."""

import numpy as np
import pytest

import uqpop as uq

# From an independent finite-element run at full resolution: nu, axial and lateral at 195 GPa.
INDEPENDENT = np.array(
    [
        [0.25, 2.8069313e-04, 1.0187941e-05],
        [0.31, 2.7974623e-04, 1.2751741e-05],
        [0.35, 2.7899536e-04, 1.4481777e-05],
    ]
)


@pytest.mark.parametrize("E", [180e9, 195e9, 210e9])
def test_the_surrogate_gives_an_independent_solvers_values(E):
    surrogate = uq.dogbone.surrogate()
    ours = surrogate(E=E, nu=INDEPENDENT[:, 0])
    for name, values in zip(["axial", "lateral"], INDEPENDENT.T[1:], strict=True):
        assert np.abs(ours[name] - values * 195e9 / E).max() < 1e-3 * surrogate.sd[name]


@pytest.mark.usefixtures("finite_elements")
def test_the_surrogate_matches_fresh_full_resolution_solves():
    model = uq.dogbone.model()
    assert uq.dogbone.surrogate().provenance["model_version"] == model.version
    points = np.random.default_rng(5).uniform([180e9, 0.25], [210e9, 0.35], (2000, 2))
    solved = model.evaluate(points)
    misses = uq.dogbone.surrogate().evaluate(points) - solved
    assert (np.sqrt(np.mean(misses**2, axis=0)) < 1e-4 * solved.std(axis=0)).all()
    ours = model(E=195e9, nu=INDEPENDENT[:, 0])
    assert np.c_[ours["axial"], ours["lateral"]] == pytest.approx(
        INDEPENDENT[:, 1:], rel=1e-6, abs=0
    )
