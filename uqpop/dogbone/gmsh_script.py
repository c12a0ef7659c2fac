"""Mesh a geometry into `FOLDER/mesh.npz`: `python gmsh_script.py GEOMETRY RESOLUTION FOLDER`.

This runs as a process of its own, because gmsh has one global model, rewrites `PATH` and the stack
limit, and saves preferences in the home folder.
"""

import os
import sys
from typing import Any

import numpy as np


def main(geometry: str, resolution: str, folder: str) -> None:
    """Save the nodes' `tags` and `points`, and each physical group's elements as rows of tags."""
    import gmsh

    os.environ["HOME"] = os.environ["XDG_CONFIG_HOME"] = folder
    gmsh.initialize(["gmsh", "-setnumber", "resolution", resolution], readConfigFiles=False)
    gmsh.open(geometry)
    model = gmsh.model
    model.mesh.generate(3)
    tags, points, _ = model.mesh.getNodes()
    arrays: dict[str, Any] = {"tags": tags, "points": points.reshape(-1, 3)}
    for dimension, group in model.getPhysicalGroups():
        entities = model.getEntitiesForPhysicalGroup(dimension, group)
        nodes = [model.mesh.getElements(dimension, entity)[2][0] for entity in entities]
        name = model.getPhysicalName(dimension, group)
        arrays[name] = np.concatenate(nodes).reshape(-1, 2**dimension)
    gmsh.finalize()
    np.savez(os.path.join(folder, "mesh.npz"), **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
