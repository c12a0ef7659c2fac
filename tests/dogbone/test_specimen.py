import pickle

import numpy as np
import pytest

import uqpop as uq
from uqpop.dogbone import GAUGES, meshing, specimen

pytestmark = pytest.mark.usefixtures("finite_elements")

EVERYTHING = {"outputs": ["axial", "lateral", "displacement", "von_mises"], "gauges": GAUGES}


@pytest.fixture(scope="module")
def coarse():
    return uq.dogbone.model(4, **EVERYTHING)


def test_reduced_and_direct_solves_agree_in_every_output(coarse):
    # Around nu = 0 the lateral displacements change sign.
    inputs = {"E": [180e9, 1e3, 210e9, 70e9, 2e11], "nu": [0.35, -0.3, 0.25, 0.0, 0.01]}
    reduced = coarse(**inputs)
    direct = uq.dogbone.model(4, solver="direct", **EVERYTHING)(**inputs)
    for name in direct:
        for ours, exact in zip(reduced[name], direct[name], strict=True):
            scale = np.abs(exact).max() if name in EVERYTHING["outputs"] else 1e-3
            assert ours == pytest.approx(exact, rel=1e-7, abs=1e-7 * scale)
    assert 0 < coarse.function.largest_residual <= 1e-10


def test_the_middle_of_the_gauge_section_carries_the_load_evenly(coarse):
    result, mesh = coarse(E=200e9, nu=0.3), uq.dogbone.mesh(4)
    stress = 4.27e5 / 0.0254**2
    middle = np.abs(mesh.points[mesh.cells, 1]).max(axis=1) < 0.006
    assert result["von_mises"][middle] == pytest.approx(stress, rel=1e-3)
    assert result["centre_along"] == pytest.approx(stress / 200e9, rel=1e-3)
    assert result["centre_across"] == pytest.approx(-0.3 * stress / 200e9, rel=1e-3)
    assert not result["displacement"][mesh.clamped].any()
    assert result["displacement"][mesh.gauge, 1].mean() == pytest.approx(result["axial"])


def test_the_layout_is_known_without_a_mesh_or_a_solve(monkeypatch):
    monkeypatch.setattr(specimen, "assemble", None)
    fields = uq.dogbone.model(2, outputs=["displacement", "von_mises"])
    assert fields.layout.shapes == {"displacement": (3 * 3 * 23, 3), "von_mises": (2 * 2 * 22,)}
    monkeypatch.setattr(meshing, "mesh", None)
    model = uq.dogbone.model(gauges={"mine": (0, 0, 90)})
    assert model.layout.shapes == {"axial": (), "lateral": (), "mine": ()}
    assert model.units == {"E": "Pa", "axial": "m", "lateral": "m"}


def test_the_version_changes_with_whatever_changes_the_results(monkeypatch, tmp_path):
    model = uq.dogbone.model
    models = [model(), model(6), model(gauges={"a": (0, 0, 0)}), model(gauges={"a": (0, 0, 90)})]
    assert model().version == models[0].version
    (tmp_path / "other.geo").write_text(specimen.GEOMETRY.read_text().replace("0.0127", "0.013"))
    monkeypatch.setattr(specimen, "GEOMETRY", tmp_path / "other.geo")
    assert len({item.version for item in [*models, model()]}) == 5


def test_a_solved_model_travels_to_another_process_without_its_factorisation(coarse):
    expected = coarse(E=2e11, nu=0.3)["lateral"]
    sent = pickle.dumps(coarse.function)
    assert len(sent) < 2000
    received = pickle.loads(sent)(np.array([2e11]), np.array([0.3]))
    assert received["lateral"] == pytest.approx([expected], rel=1e-8)


@pytest.mark.parametrize(
    ("E", "nu", "culprit"),
    [
        (0, 0.3, "E"),
        (-2e11, 0.3, "E"),
        (np.inf, 0.3, "E"),
        (2e11, 0.5, "nu"),
        (2e11, [0.3, -1], "nu"),
        (2e11, np.nan, "nu"),
    ],
)
def test_an_unphysical_material_is_refused(coarse, E, nu, culprit):
    with pytest.raises(uq.UqpopError, match=f'"{culprit}" must'):
        coarse(E=E, nu=nu)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": 0}, "resolution must be a whole number"),
        ({"resolution": 2.5}, "resolution must be a whole number"),
        ({"resolution": 1000}, "from 1 to 30"),
        ({"solver": "drect"}, 'Did you mean "direct"'),
        ({"outputs": "displacements"}, 'Did you mean "displacement"'),
        ({"outputs": []}, "at least one output"),
        ({"gauges": True}, "gauges must map names"),
        ({"gauges": {"axial": (0, 0, 0)}}, "rename that gauge"),
        ({"gauges": {"a": (0, 0)}}, 'Gauge "a" must be'),
        ({"gauges": {"a": (0, 0, 90, -1)}}, 'Gauge "a" must be'),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(uq.UqpopError, match=message):
        uq.dogbone.model(**options)


def test_a_gauge_beside_the_specimen_is_refused():
    with pytest.raises(uq.UqpopError, match="off the specimen"):
        uq.dogbone.model(2, gauges={"a": (0.02, 0.055, 0)})(E=2e11, nu=0.3)


def test_more_fields_than_fit_in_memory_are_refused(coarse):
    with pytest.raises(uq.UqpopError, match="train a surrogate"):
        coarse.function(np.full(10**6, 2e11), np.full(10**6, 0.3))
