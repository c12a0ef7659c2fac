"""The dog-bone's mesh, displacements and von Mises stress: the paper's Figures 7 and 8."""

from pathlib import Path

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

import uqpop as uq

RESOLUTION = 18
MATERIAL = {"E": 195e9, "nu": 0.3}
MILLIMETRE = 1e-3


def front(values: np.ndarray, across: int) -> np.ndarray:
    """The front face of values sorted by y, x and z, with `across` of them in x and in z."""
    return values.reshape(-1, across, across, *values.shape[1:])[:, :, -1]


def draw_mesh(axes, x: np.ndarray, y: np.ndarray, mesh) -> None:
    axes.plot(x, y, x.T, y.T, color="0.4", linewidth=0.15)
    for faces, colour, name in [(mesh.clamped, "C0", "clamped"), (mesh.loaded, "C1", "pulled up")]:
        marked = np.unique(mesh.points[faces, :2].reshape(-1, 2), axis=0) / MILLIMETRE
        axes.plot(*marked.T, "s", markersize=2, color=colour, label=name)
    axes.set(title=f"{len(mesh.cells):,} hexahedra", ylabel="y (mm)")
    axes.figure.legend(loc=(0.08, 0.04), frameon=False, markerscale=3)


def main() -> None:
    mesh = uq.dogbone.mesh(RESOLUTION)
    model = uq.dogbone.model(RESOLUTION, outputs=["axial", "lateral", "displacement", "von_mises"])
    result = model(**MATERIAL)
    x, y, _ = np.moveaxis(front(mesh.points, RESOLUTION + 1), -1, 0) / MILLIMETRE
    displacement = front(result["displacement"], RESOLUTION + 1) * 1e6
    stress = front(result["von_mises"], RESOLUTION) / 1e6

    figure = Figure(figsize=(9.5, 5.2), layout="constrained")
    panels = figure.subplots(1, 5, sharex=True, sharey=True)
    draw_mesh(panels[0], x, y, mesh)
    fields = [
        ("x displacement", "µm", displacement[..., 0], {"cmap": "RdBu_r", "norm": CenteredNorm()}),
        ("y displacement", "µm", displacement[..., 1], {"cmap": "viridis"}),
        ("z displacement", "µm", displacement[..., 2], {"cmap": "RdBu_r", "norm": CenteredNorm()}),
        ("von Mises stress", "MPa", stress, {"cmap": "magma"}),
    ]
    for axes, (title, unit, values, colours) in zip(panels[1:], fields, strict=True):
        shading = "gouraud" if values.shape == x.shape else "flat"
        image = axes.pcolormesh(x, y, values, shading=shading, **colours)
        figure.colorbar(image, label=unit, location="bottom", pad=0.02, aspect=12, shrink=0.9)
        axes.set_title(title)
    for axes in panels:
        axes.set(aspect="equal", xlabel="x (mm)", xlim=(-43, 43), ylim=(-118, 118))
    figure.savefig(Path(__file__).with_name("fields.png"), dpi=90)

    print(f"axial {result['axial']:.4e} m, lateral {result['lateral']:.4e} m")
    print(f"largest y displacement {result['displacement'][:, 1].max() * 1e6:.0f} µm")
    centre = stress[len(stress) // 2, RESOLUTION // 2]
    print(
        f"von Mises: {centre:.1f} MPa at the centre, {result['von_mises'].max() / 1e6:.0f} at most"
    )


if __name__ == "__main__":
    main()
