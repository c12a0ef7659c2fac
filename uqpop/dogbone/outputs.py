"""What is read off a displacement field: means over the gauge, strain gauges, and whole fields.

Each output is a linear map of the field, `features`, and then a cheap last step, `combine`. So the
mesh is visited once for each basis vector, not once for each sample.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.dogbone.meshing import Mesh
from uqpop.errors import UqpopError

CORNERS = np.array(list(product((0, 1), repeat=3)))[:, ::-1]  # of the unit cube, in a cell's order
GAUSS_POINTS = 0.5 + (CORNERS - 0.5) / np.sqrt(3)
CENTRE = np.full((1, 3), 0.5)
# Numbers held at once where a step needs a value per sample and per point of the mesh.
MOST_VALUES = 2**22
# Newton's method on a mildly distorted cell reaches rounding in fewer steps than this.
NEWTON_STEPS = 8


def _shape_functions(local: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Their values (points, 8) and derivatives (points, 8, 3) at these points of the unit cube."""
    factors = np.where(CORNERS, local[:, None], 1 - local[:, None])
    others = np.roll(factors, 1, axis=2) * np.roll(factors, 2, axis=2)
    return factors.prod(axis=2), others * (2 * CORNERS - 1)


class Output:
    """One named result. `fields` are scaled displacements μu, of shape (vectors, nodes, 3)."""

    unit = "m"
    is_field = False
    shape: tuple[int, ...] = ()

    def __init__(self, mesh: Mesh) -> None:
        """Prepare whatever depends on the mesh alone."""

    def features(self, fields: FloatArray) -> FloatArray:
        """All that `combine` needs of each field; the first axis is the vectors'."""
        raise NotImplementedError

    def combine(self, coefficients: FloatArray, features: FloatArray, mu: FloatArray) -> FloatArray:
        """The output of each sample, from its coefficients (samples, vectors) and shear modulus."""
        return np.tensordot(coefficients / mu[:, None], features, axes=1)


class Displacement(Output):
    """The displacement of every node, (nodes, 3)."""

    is_field = True

    def __init__(self, mesh: Mesh) -> None:
        self.shape = mesh.points.shape

    def features(self, fields: FloatArray) -> FloatArray:
        return fields


class _GaugeMean(Output):
    def __init__(self, mesh: Mesh) -> None:
        self._cells = mesh.gauge
        self._values, derivatives = _shape_functions(GAUSS_POINTS)
        jacobians = np.einsum("cni,qnj->cqij", mesh.points[mesh.gauge], derivatives, optimize=True)
        volumes = np.abs(np.linalg.det(jacobians))
        self._weights = volumes / volumes.sum()

    def _terms(self, fields: FloatArray, axis: int) -> FloatArray:
        """One component times the quadrature weight, shape (vectors, quadrature points)."""
        values = fields[:, self._cells, axis] @ self._values.T
        return (values * self._weights).reshape(len(fields), -1)


class Axial(_GaugeMean):
    """The mean of u_y over the gauge section."""

    def features(self, fields: FloatArray) -> FloatArray:
        return self._terms(fields, 1).sum(axis=1)


class Lateral(_GaugeMean):
    """The mean of |u_x| + |u_z| over the gauge section."""

    def features(self, fields: FloatArray) -> FloatArray:
        return np.hstack([self._terms(fields, 0), self._terms(fields, 2)])

    def combine(self, coefficients: FloatArray, features: FloatArray, mu: FloatArray) -> FloatArray:
        return absolute_sums(coefficients, features) / mu


def absolute_sums(coefficients: FloatArray, terms: FloatArray) -> FloatArray:
    """`abs(coefficients @ terms).sum(axis=1)`, without forming that matrix.

    Most terms provably keep one sign over the box that holds the coefficients. Their sum is
    linear, so only the few others are visited for each sample.
    """
    low, high = coefficients.min(axis=0), coefficients.max(axis=0)
    middle = (low + high) / 2 @ terms
    if len(coefficients) == 1:
        return np.abs(middle).sum(keepdims=True)
    settled = np.abs(middle) >= (high - low) / 2 @ np.abs(terms)
    sums = coefficients @ (terms @ (np.sign(middle) * settled))
    unsettled, step = terms[:, ~settled], max(1, MOST_VALUES // len(coefficients))
    for start in range(0, unsettled.shape[1], step):
        sums += np.abs(coefficients @ unsettled[:, start : start + step]).sum(axis=1)
    return sums


class VonMises(Output):
    """The von Mises stress at the centre of every cell, (cells,): √6 μ ‖dev ε‖, free of λ."""

    unit = "Pa"
    is_field = True

    def __init__(self, mesh: Mesh) -> None:
        self.shape, self._cells = (len(mesh.cells),), mesh.cells
        derivatives = _shape_functions(CENTRE)[1][0]
        self._gradients = derivatives @ np.linalg.inv(mesh.points[mesh.cells].mT @ derivatives)

    def features(self, fields: FloatArray) -> FloatArray:
        gradient = np.stack([field[self._cells].mT @ self._gradients for field in fields])
        mean = np.trace(gradient, axis1=-2, axis2=-1)[..., None, None] / 3
        return (gradient + gradient.mT) / 2 - mean * np.eye(3)

    def combine(self, coefficients: FloatArray, features: FloatArray, mu: FloatArray) -> FloatArray:
        deviators = (np.tensordot(row, features, axes=1) for row in coefficients)
        return np.array([np.sqrt(6 * np.einsum("cij,cij->c", part, part)) for part in deviators])


class Gauge(NamedTuple):
    """A strain gauge on the front face, which reads the mean strain over its length.

    Attributes
    ----------
    x, y : float
        Its centre, in metres from that of the face.
    angle : float
        In degrees from the x axis, so 90 is along the load.
    length : float
        In metres.

    Examples
    --------
    >>> gauges = uq.dogbone.GAUGES | {"diagonal": uq.dogbone.Gauge(0.0, 0.02, angle=45)}
    """

    x: float
    y: float
    angle: float
    length: float = 0.006

    @property
    def direction(self) -> FloatArray:
        """The unit vector along the gauge, in the x-y plane."""
        return np.array([np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle))])

    @property
    def ends(self) -> FloatArray:
        """The x and y of its two ends, shape (2, 2)."""
        return np.array([self.x, self.y]) + np.outer([-0.5, 0.5], self.length * self.direction)


class Strain(Output):
    """A gauge's reading: how far its ends move apart, divided by its length."""

    unit = ""

    def __init__(self, mesh: Mesh, gauge: Gauge) -> None:
        self._gauge = gauge
        nodes, weights = zip(*(_locate(mesh, end, gauge) for end in gauge.ends), strict=True)
        self._nodes, self._weights = np.array(nodes), np.array(weights)

    def features(self, fields: FloatArray) -> FloatArray:
        ends = np.einsum("en,veni->vei", self._weights, fields[:, self._nodes, :2])
        return (ends[:, 1] - ends[:, 0]) @ self._gauge.direction / self._gauge.length


def _locate(mesh: Mesh, place: FloatArray, gauge: Gauge) -> tuple[IntArray, FloatArray]:
    """The 8 nodes and weights that interpolate at (x, y) on the front face."""
    point = np.append(place, mesh.points[:, 2].max())
    corners, slack = mesh.points[mesh.cells], 1e-9
    boxed = (corners.min(axis=1) - slack <= point) & (point <= corners.max(axis=1) + slack)
    for cell in mesh.cells[boxed.all(axis=1)]:
        local = CENTRE.copy()
        for _ in range(NEWTON_STEPS):
            values, derivatives = _shape_functions(local)
            miss = values[0] @ mesh.points[cell] - point
            local -= np.linalg.solve(mesh.points[cell].T @ derivatives[0], miss)
        if np.abs(local - 0.5).max() <= 0.5 + slack:
            return cell, _shape_functions(local)[0][0]
    raise UqpopError(
        f"{gauge} has an end at x = {place[0]:.4g}, y = {place[1]:.4g}, off the specimen. "
        "Give its position in metres from the centre of the front face."
    )
