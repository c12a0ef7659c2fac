"""A specimen's hexahedral mesh, as arrays."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.dogbone import gmsh_script
from uqpop.dogbone.shipped import GEOMETRY
from uqpop.dogbone.toolchain import REMEDY, require_finite_elements
from uqpop.errors import UqpopError, require_count

FULL_RESOLUTION = 18
# The factorisation's memory grows as the fourth power: about 15 GB here, for a million unknowns.
MOST_RESOLUTION = 30
# gmsh numbers a hexahedron's corners around each face; dolfinx counts them in binary.
BINARY_ORDER = [0, 1, 3, 2, 4, 5, 7, 6]
# Coordinates that agree to a nanometre are equal, for the purpose of sorting.
SORTING_DECIMALS = 9


@dataclass(frozen=True)
class Mesh:
    """Nodes, in metres, and the cells and faces that join them, as rows of node numbers.

    Nodes are sorted by y, then x, then z, and cells likewise by their centres, so that a stored
    field means the same under any version of gmsh.
    """

    points: FloatArray  # (nodes, 3)
    cells: IntArray  # (cells, 8)
    gauge: IntArray  # the cells of the gauge section, (cells, 8)
    clamped: IntArray  # (faces, 4)
    loaded: IntArray  # (faces, 4)


def mesh(resolution: int = FULL_RESOLUTION) -> Mesh:
    """The dog-bone's mesh.

    Parameters
    ----------
    resolution : int
        The number of cells across its width and through its thickness.

    Returns
    -------
    Mesh
        With `points`, shape (nodes, 3), in metres, and `cells`, shape (cells, 8). Both are sorted
        by y, then x, then z, so a field reshapes to a grid.

    Examples
    --------
    >>> uq.dogbone.mesh(2).points.reshape(-1, 3, 3, 3).shape[1:]
    (3, 3, 3)
    """
    require_count(resolution, "resolution", 1, MOST_RESOLUTION)
    require_finite_elements()
    return mesh_geometry(GEOMETRY, resolution)


def mesh_geometry(geometry: Path, resolution: int) -> Mesh:
    """Mesh a gmsh file that has volumes "gauge" and "ends" and surfaces "clamped" and "loaded"."""
    raw = _run_gmsh(geometry, resolution)
    order = _sorted_by_place(raw["points"])
    points = raw["points"][order]
    number = np.empty(raw["tags"].max() + 1, np.intp)
    number[raw["tags"][order]] = np.arange(len(order))
    gauge, ends = (number[raw[name][:, BINARY_ORDER]] for name in ("gauge", "ends"))
    cells = np.vstack([gauge, ends])
    cells = cells[_sorted_by_place(points[cells].mean(axis=1))]
    return Mesh(points, cells, gauge, number[raw["clamped"]], number[raw["loaded"]])


def _run_gmsh(geometry: Path, resolution: int) -> dict[str, np.ndarray]:
    with TemporaryDirectory(prefix="uqpop-") as folder:
        script = [gmsh_script.__file__, str(geometry), str(resolution), folder]
        done = subprocess.run([sys.executable, "-P", *script], capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
            raise UqpopError(f"gmsh cannot mesh {geometry} ({cause}). {REMEDY}")
        with np.load(Path(folder, "mesh.npz")) as arrays:
            return dict(arrays)


def _sorted_by_place(points: FloatArray) -> IntArray:
    x, y, z = points.round(SORTING_DECIMALS).T
    return np.lexsort((z, x, y))
