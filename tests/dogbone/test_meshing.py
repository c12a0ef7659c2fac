import numpy as np
import pytest

import uqpop as uq
from uqpop.dogbone.meshing import mesh_geometry

pytestmark = pytest.mark.usefixtures("finite_elements")


def test_the_full_mesh_has_the_specified_size():
    mesh = uq.dogbone.mesh()
    assert len(mesh.cells) == 18 * 18 * (27 + 26 + 90 + 26 + 27)
    assert len(mesh.gauge) == 18 * 18 * 90
    assert mesh.points.size == 213_351


@pytest.mark.parametrize("resolution", [1, 4])
def test_the_mesh_follows_the_outline_in_rows_along_y(resolution):
    mesh = uq.dogbone.mesh(resolution)
    x, y, z = mesh.points.reshape(-1, resolution + 1, resolution + 1, 3).T
    across = np.linspace(-1, 1, resolution + 1)
    half_width = np.interp(np.abs(y), [0.05, 0.0754], [0.0127, 0.0381])
    assert np.diff(y).min() > 0
    assert np.abs(x / half_width - across[:, None]).max() < 1e-9
    assert np.abs(z / 0.0127 - across[:, None, None]).max() < 1e-9

    assert np.abs(mesh.points[mesh.gauge, 1]).max() == pytest.approx(0.05)
    assert mesh.points[mesh.clamped, 1] == pytest.approx(-0.1135)
    assert np.abs(mesh.points[mesh.loaded, 0]) == pytest.approx(0.0381)
    assert mesh.points[mesh.loaded, 0].mean() == pytest.approx(0)
    assert mesh.points[mesh.loaded, 1].min() == pytest.approx(0.0754)


def test_a_geometry_that_gmsh_rejects_is_named(tmp_path):
    (tmp_path / "broken.geo").write_text("Point(1) = {0, 0;\n")
    with pytest.raises(uq.UqpopError, match=r"gmsh cannot mesh .*broken\.geo"):
        mesh_geometry(tmp_path / "broken.geo", 2)
