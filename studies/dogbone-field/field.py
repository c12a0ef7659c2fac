"""Train, save and check a Karhunen-Loève surrogate of the dog-bone's displacement field."""

import time
from pathlib import Path

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

import uqpop as uq
from uqpop.arrays import generator, sobol_normal

HERE = Path(__file__).parent
SAVED = HERE / "results" / "displacement.npz"
RESOLUTION = 18
FRESH_SOLVES = 64


def draw(points: np.ndarray, spread: np.ndarray, miss: np.ndarray) -> Figure:
    """Each component's standard deviation, and the error on one fresh solve, on the front face."""

    def front(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, RESOLUTION + 1, RESOLUTION + 1, 3)[:, :, -1].T

    x, y, _ = front(points) * 1e3
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    rows = figure.subplots(3, 2, sharex=True, sharey=True)
    for axes, name, sd, error in zip(rows, "xyz", front(spread), front(miss), strict=True):
        image = axes[0].pcolormesh(y, x, sd * 1e6, shading="gouraud", cmap="viridis")
        figure.colorbar(image, label=f"$u_{name}$ (µm)", aspect=8)
        colours = {"cmap": "RdBu_r", "norm": CenteredNorm()}
        image = axes[1].pcolormesh(y, x, error * 1e9, shading="gouraud", **colours)
        figure.colorbar(image, label=f"$u_{name}$ (nm)", aspect=8)
        axes[0].set_ylabel("x (mm)")
    rows[0, 0].set_title("Standard deviation, from the coefficients")
    rows[0, 1].set_title("Error on the worst fresh solve")
    for axes in rows[-1]:
        axes.set_xlabel("y (mm)")
    return figure


def main() -> None:
    model = uq.dogbone.model(RESOLUTION, outputs="displacement")
    uq.train(model).save(SAVED)
    surrogate = uq.load(SAVED)
    print(surrogate)
    print(f"{surrogate.layout.width:,} values in {SAVED.stat().st_size / 1e6:.1f} MB")

    points = model.inputs.from_scores(sobol_normal(FRESH_SOLVES, 2, generator(1)))
    solved = model.evaluate(points)
    predicted = surrogate.evaluate(points)
    start = time.process_time()  # of a second call, since the first also maps its memory
    surrogate.evaluate(points)
    print(f"{(time.process_time() - start) / FRESH_SOLVES * 1e3:.1f} ms for each field")
    misses = predicted - solved
    error = np.sqrt(np.mean(misses**2) / solved.var(axis=0).mean())
    print(
        f"On {FRESH_SOLVES} fresh solves: error {error:.1e}, at most {np.abs(misses).max():.1e} m"
    )

    worst = misses[np.linalg.norm(misses, axis=1).argmax()]
    figure = draw(uq.dogbone.mesh(RESOLUTION).points, surrogate.sd["displacement"], worst)
    figure.savefig(HERE / "field.png", dpi=90)


if __name__ == "__main__":
    main()
