"""The solver against closed forms."""

import numpy as np
import pytest

import uqpop as uq
from uqpop.dogbone.elasticity import Factorisation, assemble
from uqpop.dogbone.meshing import mesh_geometry
from uqpop.dogbone.outputs import Axial, Gauge, Lateral, Strain, VonMises

pytestmark = pytest.mark.usefixtures("finite_elements")

# 0.02 wide, 0.01 thick and 0.6 long, pulled by its end face. The middle third is the gauge.
BAR = """
Point(1) = {-0.01, 0, -0.005};
edge[] = Extrude {0, 0, 0.01} { Point{1}; Layers{resolution}; };
end[] = Extrude {0.02, 0, 0} { Curve{edge[1]}; Layers{resolution}; Recombine; };
low[] = Extrude {0, 0.2, 0} { Surface{end[1]}; Layers{25}; Recombine; };
middle[] = Extrude {0, 0.2, 0} { Surface{low[0]}; Layers{7}; Recombine; };
high[] = Extrude {0, 0.2, 0} { Surface{middle[0]}; Layers{4}; Recombine; };
Physical Volume("gauge") = {middle[1]};
Physical Volume("ends") = {low[1], high[1]};
Physical Surface("clamped") = {end[1]};
Physical Surface("loaded") = {high[0]};
"""
E, FORCE, STRESS = 70e9, 2e4, 2e4 / (0.02 * 0.01)
STRAIN = STRESS / E


@pytest.fixture(scope="module")
def bar(tmp_path_factory):
    geometry = tmp_path_factory.mktemp("bar") / "bar.geo"
    geometry.write_text(BAR)
    mesh = mesh_geometry(geometry, 4)
    return mesh, assemble(mesh, FORCE)


def read(system, nu, output):
    scaled = Factorisation(system, 2 * nu / (1 - 2 * nu)).solve(system.load)[system.unknowns]
    mu = np.array([E / (2 + 2 * nu)])
    return output.combine(np.ones((1, 1)), output.features(scaled[None]), mu)[0]


def test_a_bar_that_does_not_contract_stretches_by_hookes_law_everywhere(bar):
    mesh, system = bar
    assert read(system, 0.0, Axial(mesh)) == pytest.approx(STRAIN * 0.3, rel=1e-9)
    assert read(system, 0.0, VonMises(mesh)) == pytest.approx(STRESS, rel=1e-9)


@pytest.mark.parametrize("nu", [-0.4, 0.3, 0.45])
def test_away_from_its_clamp_a_bar_is_in_uniaxial_stress(bar, nu):
    mesh, system = bar
    contraction = abs(nu) * STRAIN * (0.02 + 0.01) / 4
    assert read(system, nu, Lateral(mesh)) == pytest.approx(contraction, rel=1e-5)
    far = mesh.points[mesh.cells, 1].min(axis=1) > 0.19
    assert read(system, nu, VonMises(mesh))[far] == pytest.approx(STRESS, rel=1e-6)
    for angle, share in [(90, 1), (0, -nu), (30, 0.25 - 0.75 * nu)]:
        gauge = Strain(mesh, Gauge(0.0013, 0.31, angle))
        assert read(system, nu, gauge) == pytest.approx(share * STRAIN, rel=1e-6)


def test_the_dog_bone_converges_as_its_mesh_is_refined():
    # From an independent finite-element run at resolution 18, for E = 195 GPa and nu = 0.29.
    fine = np.array([2.8008391e-04, 1.1892764e-05])
    runs = [uq.dogbone.model(size).evaluate(np.array([[195e9, 0.29]]))[0] for size in (2, 4, 8)]
    errors = np.abs(runs / fine - 1)
    assert (errors[1:] < errors[:-1]).all()
    assert (errors[1:, 0] < errors[:-1, 0] / 2).all()
    assert (errors[-1] < 0.005).all()
