"""A polynomial chaos expansion, evaluated in its orthonormal basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.files import Record
from uqpop.models import Initial
from uqpop.surrogate.axes import Coordinates
from uqpop.surrogate.indices import distinct

# Below this many linear factors in a batch, the cost is the number of NumPy calls, not the work.
FEW_FACTORS = 30_000
# Numbers in the working tables of one block of points: about what a core's own cache holds.
BLOCK_NUMBERS = 2**17
# A matrix product does about this many multiplications in the time of one elementwise product.
MATRIX_ADVANTAGE = 12


def tabulate(coordinates: Coordinates, t: FloatArray, degrees: Sequence[int]) -> list[FloatArray]:
    """Each input's polynomials at `t`, each of shape (its degree + 1, points)."""
    return [a.polynomials(x, n) for a, x, n in zip(coordinates.axes, t.T, degrees, strict=True)]


def basis_matrix(tables: Sequence[FloatArray], indices: IntArray) -> FloatArray:
    """The terms' values, shape (terms, points), from the tables of `tabulate`."""
    stacked = np.concatenate(tables)
    starts = np.cumsum([0, *map(len, tables[:-1])])
    depth = max(1, np.count_nonzero(indices, axis=1).max())
    # Row 0 holds ones, and stands in for the inputs that a term leaves out.
    rows = np.sort(np.where(indices > 0, indices + starts, 0), axis=1)[:, -depth:]
    matrix = stacked[rows[:, 0]]
    for factor in rows.T[1:]:
        matrix *= stacked[factor]
    return matrix


class _Products:
    """The distinct terms in some of the inputs, each one product away from an earlier term."""

    def __init__(self, indices: IntArray, first_input: int) -> None:
        self.steps: list[tuple[int, int, int]] = []  # the earlier term, the input, the degree
        known: dict[tuple[int, int, int], int] = {}
        self.rows = np.zeros(len(indices), np.intp)
        for term, column in zip(*np.nonzero(indices), strict=True):
            step = (int(self.rows[term]), first_input + int(column), int(indices[term, column]))
            if step not in known:
                self.steps.append(step)
                known[step] = len(self.steps)
            self.rows[term] = known[step]
        self.size = len(self.steps) + 1

    def fill(self, tables: list[FloatArray], space: FloatArray) -> FloatArray:
        """The terms' values, written into `space`, whose first row holds ones."""
        rows = list(space)
        for row, (earlier, column, degree) in zip(rows[1:], self.steps, strict=True):
            np.multiply(rows[earlier], tables[column][degree], row)
        return space


@dataclass(frozen=True, eq=False)
class Expansion:
    """Σ coefficients[term] × Π p[indices[term, input]], with the constant term first."""

    coordinates: Coordinates
    indices: IntArray  # shape (terms, inputs)
    coefficients: FloatArray  # shape (terms, modes)

    def __call__(self, points: FloatArray) -> FloatArray:
        """The values at `points`, shape (points, modes)."""
        if len(points) * self._factor_count > FEW_FACTORS:
            return self._in_blocks(points)
        columns, roots, slopes, coefficients = self._factors
        factors = self.coordinates.unscaled(points).take(columns, axis=1)
        factors *= slopes
        factors -= roots
        return np.multiply.reduce(factors, axis=1).dot(coefficients)

    @cached_property
    def _degrees(self) -> list[int]:
        return self.indices.max(axis=0).tolist()

    @cached_property
    def _factor_count(self) -> int:
        return len(self.indices) * max(1, int(self.indices.sum(axis=1).max()))

    @cached_property
    def _factors(self) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
        """Each term as a product of linear factors, one per root: stable, and free of loops."""
        shape = (self._factor_count // len(self.indices), len(self.indices))
        columns, roots, slopes = np.zeros(shape, np.intp), np.full(shape, -1.0), np.zeros(shape)
        filled, coefficients = np.zeros(shape[1], np.intp), self.coefficients.copy()
        for column, axis in enumerate(self.coordinates.axes):
            for degree in set(self.indices[:, column].tolist()) - {0}:
                terms = np.flatnonzero(self.indices[:, column] == degree)
                slots = filled[terms] + np.arange(degree)[:, None], terms
                columns[slots], slopes[slots] = column, 1 / axis.scale
                roots[slots] = axis.gauss(degree)[0][:, None] + axis.centre / axis.scale
                coefficients[terms] /= axis.b[1 : degree + 1].prod()
                filled[terms] += degree
        return columns, roots, slopes, coefficients

    @cached_property
    def _split(self) -> tuple[_Products, _Products, FloatArray]:
        """The sum as leftᵀ C right over two groups of inputs, so that BLAS does most of it."""
        inputs, modes = self.indices.shape[1], self.coefficients.shape[1]

        def work(cut: int) -> float:
            left, right = (len(distinct(part)) for part in np.hsplit(self.indices, [cut]))
            return left + right + right * modes * (1 + left / MATRIX_ADVANTAGE)

        cut = min(range(1, inputs + 1), key=work)
        left, right = _Products(self.indices[:, :cut], 0), _Products(self.indices[:, cut:], cut)
        matrix = np.zeros((modes, right.size, left.size))
        matrix[:, right.rows, left.rows] = self.coefficients.T
        return left, right, matrix.reshape(-1, left.size)

    def _in_blocks(self, points: FloatArray) -> FloatArray:
        left, right, matrix = self._split
        values = np.empty((self.coefficients.shape[1], len(points)))
        size = int(np.clip(BLOCK_NUMBERS // (left.size + right.size + len(matrix)), 2048, 8192))
        size = min(size, len(points))
        lefts, rights = np.ones((left.size, size)), np.ones((right.size, size))
        sums = np.empty((len(matrix), size))
        for start in range(0, len(points), size):
            block = np.asfortranarray(points[start : start + size])
            count = len(block)
            tables = tabulate(self.coordinates, self.coordinates(block), self._degrees)
            np.matmul(matrix, left.fill(tables, lefts[:, :count]), out=sums[:, :count])
            np.einsum(
                "mrp,rp->mp",
                sums.reshape(-1, right.size, size)[:, :, :count],
                right.fill(tables, rights[:, :count]),
                out=values[:, start : start + count],
            )
        return values.T

    def gradient(self, points: FloatArray) -> FloatArray:
        """The derivatives by the inputs, shape (points, modes, inputs)."""
        t = self.coordinates(points)
        tables = tabulate(self.coordinates, t, self._degrees)
        slopes = np.zeros((len(points), self.coefficients.shape[1], t.shape[1]))
        for column in np.flatnonzero(self._degrees):
            swapped, terms = list(tables), self.indices[:, column] > 0
            swapped[column] = self.coordinates.axes[column].slopes(
                t[:, column], self._degrees[column]
            )
            swapped[column][0] = 1.0  # `basis_matrix` pads with this row; no term here uses it
            matrix = basis_matrix(swapped, self.indices[terms])
            slopes[:, :, column] = matrix.T @ self.coefficients[terms]
        return self.coordinates.chain(points, slopes)

    def leading(self, modes: int) -> "Expansion":
        """This expansion with only its first modes."""
        return Expansion(self.coordinates, self.indices, self.coefficients[:, :modes].copy())

    def to_record(self) -> Record:
        """What `from_record` needs, besides the inputs."""
        return {
            "form": "expansion",
            "axes": self.coordinates.to_record(),
            "indices": self.indices.astype(np.uint8),
            "coefficients": self.coefficients,
        }

    @classmethod
    def from_record(cls, record: Record, inputs: Initial) -> "Expansion":
        """The expansion that `to_record` described."""
        coordinates = Coordinates.from_record(record["axes"], inputs)
        return cls(coordinates, record["indices"].astype(np.intp), record["coefficients"])
