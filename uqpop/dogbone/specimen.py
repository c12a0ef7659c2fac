"""The dog-bone as a model: Young's modulus and Poisson's ratio in, readings out."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from threading import Lock
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.dogbone import meshing
from uqpop.dogbone.case import INITIAL
from uqpop.dogbone.elasticity import assemble
from uqpop.dogbone.outputs import Axial, Displacement, Gauge, Lateral, Output, Strain, VonMises
from uqpop.dogbone.shipped import GEOMETRY
from uqpop.dogbone.solvers import DirectSolver, ReducedSolver
from uqpop.dogbone.toolchain import require_finite_elements
from uqpop.errors import UqpopError, require_count, require_known
from uqpop.models import Layout, Model

# In N. The paper states no load; this one gives its mean `axial`, 2.8e-4 m, for a central steel.
FORCE = 4.27e5
OUTPUTS: dict[str, type[Output]] = {
    "axial": Axial,
    "lateral": Lateral,
    "displacement": Displacement,
    "von_mises": VonMises,
}
SOLVERS: dict[str, type[ReducedSolver | DirectSolver]] = {
    "reduced": ReducedSolver,
    "direct": DirectSolver,
}
# 2 GB of results in one call: over a thousand full-resolution displacement fields.
MOST_RESULTS = 250_000_000

# On the front face: the middle of the gauge section, beside the corner where it meets the shoulder,
# and the middle of the upper shoulder and of each grip.
_SPOTS = {
    "centre": (0.0, 0.0),
    "corner": (0.009, 0.05),
    "shoulder": (0.0, 0.063),
    "loaded_grip": (0.0, 0.094),
    "clamped_grip": (0.0, -0.094),
}
GAUGES = {
    f"{spot}_{way}": Gauge(x, y, angle)
    for spot, (x, y) in _SPOTS.items()
    for way, angle in (("along", 90.0), ("across", 0.0))
}


def model(
    resolution: int = meshing.FULL_RESOLUTION,
    *,
    outputs: Iterable[str] = ("axial", "lateral"),
    gauges: Mapping[str, Iterable[float]] | None = None,
    solver: str = "reduced",
) -> "DogBone":
    """The finite-element dog-bone, a model of `E` (Pa) and `nu`. Nothing is solved until it is run.

    Parameters
    ----------
    resolution : int
        The number of cells across the width and through the thickness, from 1 to 30.
    outputs : list of str
        Any of "axial", the mean of u_y over the gauge section (m); "lateral", that of |u_x| + |u_z|
        (m); "displacement", shape (nodes, 3), at the points of `mesh(resolution)` (m); and
        "von_mises", shape (cells,), at its cells' centres (Pa).
    gauges : mapping, optional
        `{name: Gauge}`. Each adds an output, a strain. `GAUGES` is a ready set.
    solver : str
        "reduced", or "direct" to factorise afresh for every sample.

    Returns
    -------
    Model
        Its first run meshes, assembles and factorises. It holds the factor for as long as it lives,
        and runs in the calling process. One call returns at most 250 million numbers.

    Examples
    --------
    >>> uq.dogbone.model(resolution=2)(E=195e9, nu=[0.25, 0.35])["axial"].shape
    (2,)
    """
    resolution = require_count(resolution, "resolution", 1, meshing.MOST_RESOLUTION)
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    require_known(names, OUTPUTS, "output")
    require_known([solver], SOLVERS, "solver")
    if not isinstance(gauges, Mapping | None):
        raise UqpopError("gauges must map names to positions, as uqpop.dogbone.GAUGES does.")
    placed = {name: _as_gauge(name, gauge) for name, gauge in (gauges or {}).items()}
    if not names and not placed:
        raise UqpopError("The dog-bone needs at least one output or gauge.")
    require_finite_elements()
    return DogBone(Specimen(resolution, names, placed, solver))


def _as_gauge(name: str, position: Any) -> Gauge:
    if name in OUTPUTS or name in INITIAL:
        raise UqpopError(f'"{name}" already names an input or output; rename that gauge.')
    try:
        gauge = Gauge(*map(float, position))
    except (TypeError, ValueError):
        gauge = None
    if gauge is None or not np.isfinite(gauge).all() or gauge.length <= 0:
        raise UqpopError(
            f'Gauge "{name}" must be x, y, an angle and optionally a positive length, '
            f"not {position!r}."
        )
    return gauge


class Specimen:
    """The model's function. It meshes, assembles and factorises once, on first use.

    `largest_residual` is the largest relative residual of any solution that it has used.
    """

    def __init__(
        self, resolution: int, names: tuple[str, ...], gauges: dict[str, Gauge], solver: str
    ) -> None:
        self.resolution, self.names, self.gauges, self.solver = resolution, names, gauges, solver
        self.largest_residual = 0.0
        self._vectors: np.ndarray = np.empty(0)
        self._features: dict[str, FloatArray] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # A copy sent to another process makes its own factorisation.
        return Specimen, (self.resolution, self.names, self.gauges, self.solver)

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """Each output, by name."""
        chosen = {name: OUTPUTS[name](self._mesh) for name in self.names}
        return chosen | {name: Strain(self._mesh, gauge) for name, gauge in self.gauges.items()}

    @cached_property
    def _mesh(self) -> meshing.Mesh:
        return meshing.mesh(self.resolution)

    @cached_property
    def _solver(self) -> ReducedSolver | DirectSolver:
        return SOLVERS[self.solver](assemble(self._mesh, FORCE))

    def __call__(self, E: FloatArray, nu: FloatArray) -> dict[str, FloatArray]:
        """Each output for these materials; `E` and `nu` have shape (samples,)."""
        _require_physical(E, nu)
        mu, ratios = E / (2 + 2 * nu), 2 * nu / (1 - 2 * nu)
        with self._lock:
            results = self._allocate(len(E))
            for batch in self._solver.solve(ratios):
                self.largest_residual = max(self.largest_residual, batch.residuals.max())
                for name, features in self._features_of(batch.vectors).items():
                    values = self.outputs[name].combine(
                        batch.coefficients, features, mu[batch.rows]
                    )
                    results[name][batch.rows] = values
        return results

    def _allocate(self, samples: int) -> dict[str, FloatArray]:
        width = sum(np.prod(output.shape, dtype=int) for output in self.outputs.values())
        if samples * width > MOST_RESULTS:
            raise UqpopError(
                f"{samples:,} samples of {width:,} values each are more than the {MOST_RESULTS:,} "
                "that one call may return. Ask for fewer outputs, or train a surrogate."
            )
        return {name: np.empty((samples, *output.shape)) for name, output in self.outputs.items()}

    def _features_of(self, vectors: FloatArray) -> dict[str, FloatArray]:
        if vectors is not self._vectors:
            fields = vectors[:, self._solver.system.unknowns]
            self._features = {name: item.features(fields) for name, item in self.outputs.items()}
            self._vectors = vectors
        return self._features


def _require_physical(E: FloatArray, nu: FloatArray) -> None:
    if len(wrong := E[~((E > 0) & np.isfinite(E))]):
        raise UqpopError(f'"E" must be a positive number of pascals, not {wrong[0]:g}.')
    if len(wrong := nu[~((nu > -1) & (nu < 0.5))]):
        raise UqpopError(f'"nu" must lie strictly between -1 and 0.5, not {wrong[0]:g}.')


class DogBone(Model):
    """The model that `model()` returns. It knows its outputs' shapes without a solve."""

    function: Specimen

    def __init__(self, specimen: Specimen) -> None:
        units = {"E": "Pa"} | {name: OUTPUTS[name].unit for name in specimen.names}
        setting = repr((GEOMETRY.read_text(), FORCE, specimen.names, specimen.gauges))
        digest = sha256(setting.encode()).hexdigest()[:12]
        version = f"dog-bone at resolution {specimen.resolution}, geometry and outputs {digest}"
        # Every process would hold a factorisation of gigabytes, and one serves all the samples.
        super().__init__(specimen, INITIAL, True, units=units, parallel=False, version=version)

    @cached_property
    def layout(self) -> Layout:
        """The outputs' names and shapes. A field's size takes a mesh."""
        specimen = self.function
        if any(OUTPUTS[name].is_field for name in specimen.names):
            return Layout({name: output.shape for name, output in specimen.outputs.items()})
        return Layout(dict.fromkeys([*specimen.names, *specimen.gauges], ()))
