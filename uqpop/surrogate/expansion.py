"""A polynomial chaos expansion, evaluated in its orthonormal basis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Initial
from uqpop.files import Record
from uqpop.surrogate.axes import Coordinates
from uqpop.surrogate.nested import NestedSum

# Below this many linear factors in a batch, the cost is the number of NumPy calls, not the work.
FEW_FACTORS = 30_000
# Numbers in the working tables of one block of points: about what a core's own cache holds.
BLOCK_NUMBERS = 2**17
# With more modes or fewer points, one matrix of terms is quicker than a nested sum per mode.
MOST_NESTED_MODES, LEAST_NESTED_POINTS = 3, 512

# From multi-indices to a row for each of those terms, with a column for each equation of a fit.
Basis = Callable[[IntArray], FloatArray]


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


def basis_slopes(
    coordinates: Coordinates,
    t: FloatArray,
    tables: Sequence[FloatArray],
    indices: IntArray,
    column: int,
) -> FloatArray:
    """The terms' derivatives by one coordinate, shape (terms, points)."""
    swapped = list(tables)
    swapped[column] = coordinates.axes[column].slopes(t[:, column], len(tables[column]) - 1)
    swapped[column][0] = 1.0  # `basis_matrix` pads with this row
    matrix = basis_matrix(swapped, indices)
    matrix[indices[:, column] == 0] = 0.0
    return matrix


@dataclass(frozen=True, eq=False)
class Expansion:
    """Σ coefficients[term] × Π p[indices[term, input]], with the constant term first."""

    coordinates: Coordinates
    indices: IntArray  # shape (terms, inputs)
    coefficients: FloatArray  # shape (terms, modes)

    def __call__(self, points: FloatArray) -> FloatArray:
        """The values at `points`, shape (points, modes)."""
        if len(points) * self._factor_count > FEW_FACTORS:
            return self._many(points, self.coefficients)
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
                roots[slots] = axis.roots(degree)[:, None] + axis.centre / axis.scale
                coefficients[terms] /= axis.b[1 : degree + 1].prod()
                filled[terms] += degree
        return columns, roots, slopes, coefficients

    @cached_property
    def _nested(self) -> NestedSum:
        return NestedSum(self.coordinates, self.indices)

    def combined(self, points: FloatArray, mix: FloatArray) -> FloatArray:
        """`self(points) @ mix`, without computing more modes than `mix` has columns."""
        if mix.shape[1] >= len(mix) or len(points) * self._factor_count <= FEW_FACTORS:
            return self(points) @ mix
        return self._many(points, self.coefficients @ mix)

    def _many(self, points: FloatArray, coefficients: FloatArray) -> FloatArray:
        if coefficients.shape[1] <= MOST_NESTED_MODES and len(points) >= LEAST_NESTED_POINTS:
            unscaled = self.coordinates.unscaled(points)
            sums = [self._nested(unscaled, mode) for mode in coefficients.T]
            return sums[0][:, None] if len(sums) == 1 else np.array(sums).T
        values = np.empty((len(points), coefficients.shape[1]))
        size = max(LEAST_NESTED_POINTS, BLOCK_NUMBERS // len(self.indices))
        for start in range(0, len(points), size):
            values[start : start + size] = self.basis(points[start : start + size]).T @ coefficients
        return values

    def gradient(self, points: FloatArray) -> FloatArray:
        """The derivatives by the inputs, shape (points, modes, inputs)."""
        return self.coordinates.chain(points, self.slopes(self.coordinates(points)))

    def slopes(self, t: FloatArray) -> FloatArray:
        """The derivatives by the standardised coordinates, shape (points, modes, inputs)."""
        tables = tabulate(self.coordinates, t, self._degrees)
        slopes = np.zeros((len(t), self.coefficients.shape[1], t.shape[1]))
        for column in np.flatnonzero(self._degrees).tolist():
            terms = self.indices[:, column] > 0
            matrix = basis_slopes(self.coordinates, t, tables, self.indices[terms], column)
            slopes[:, :, column] = matrix.T @ self.coefficients[terms]
        return slopes

    def basis(self, points: FloatArray) -> FloatArray:
        """The terms' values, shape (terms, points)."""
        tables = tabulate(self.coordinates, self.coordinates(points), self._degrees)
        return basis_matrix(tables, self.indices)

    @property
    def lengths(self) -> FloatArray:
        """The distance along each coordinate over which the expansion changes, shape (inputs,)."""
        return 1 / (0.5 + np.array(self._degrees))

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
