import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uqpop as uq
from uqpop.dogbone import Gauge, outputs


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 30), st.integers(1, 6), st.sampled_from([0, 1e-3, 0.1, 10]), st.integers(0))
def test_absolute_sums_equal_the_plain_formula(samples, vectors, spread, seed):
    rng = np.random.default_rng(seed)
    coefficients = rng.normal(size=vectors) + spread * rng.normal(size=(samples, vectors))
    terms = rng.normal(size=(vectors, 200))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "MOST_VALUES", 100)
        sums = outputs.absolute_sums(coefficients, terms)
    assert sums == pytest.approx(np.abs(coefficients @ terms).sum(axis=1), rel=1e-12)


@pytest.mark.usefixtures("finite_elements")
def test_tapered_cells_read_a_uniform_strain_exactly():
    mesh = uq.dogbone.mesh(3)
    gradient = np.random.default_rng(0).normal(size=(3, 3))
    fields, one = (mesh.points @ gradient.T)[None], np.ones((1, 1))

    gauge = outputs.Strain(mesh, Gauge(0.015, 0.061, 60, length=0.01))
    direction = np.array([0.5, np.sqrt(0.75), 0])
    assert gauge.features(fields) == pytest.approx([direction @ gradient @ direction])

    principal = np.linalg.eigvalsh(gradient + gradient.T)
    expected = np.sqrt(((principal - np.roll(principal, 1)) ** 2).sum() / 2)
    stress = outputs.VonMises(mesh)
    assert stress.combine(one, stress.features(fields), one[0]) == pytest.approx(expected)
