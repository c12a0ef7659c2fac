"""A surrogate plus what a few runs of the full model show of its error."""

from itertools import product

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.models import Model

# The process's length, in normal scores, and its nugget are chosen among these by leave-one-out.
LENGTHS = np.geomspace(0.1, 30, 12)
NUGGETS = (1e-10, 1e-6, 1e-3, 1e-1)
TUNING_COLUMNS = 32
BATCH = 2**14
# The local runs were each tested one gap from the next, so their errors hold that far from them,
# and say nothing of points several gaps away.
HANDOVER = (1.0, 4.0)


def _kernel(distances: FloatArray) -> FloatArray:
    """Matérn's kernel of order 5/2, plus a constant for an error that all points share."""
    r = np.sqrt(5) * distances
    return 1 + (1 + r + r * r / 3) * np.exp(-r)


class Corrected(Model):
    """`surrogate` plus a Gaussian process through its `misses` at `points`.

    `misses` has shape (runs, columns). The runs from `local` on lie where the answer does, and
    their leave-one-out errors are this model's own there. Elsewhere its error is the surrogate's
    local error times the kriging deviation, in the proportion that all the runs show.
    """

    def __init__(
        self, surrogate: Model, points: FloatArray, misses: FloatArray, local: int
    ) -> None:
        super().__init__(
            surrogate, surrogate.initial, True, surrogate.conditions, units=surrogate.units
        )
        self.surrogate, self.layout = surrogate, surrogate.layout
        self.centres = self.inputs.to_scores(points)
        distances = cdist(self.centres, self.centres)
        tried = misses[:, :: 1 + misses.shape[1] // TUNING_COLUMNS]

        def inverse(length: float, nugget: float) -> FloatArray:
            return np.linalg.inv(_kernel(distances / length) + nugget * np.eye(len(points)))

        def left_out(precision: FloatArray, values: FloatArray) -> FloatArray:
            return precision @ values / np.diag(precision)[:, None]

        def cost(setting: tuple[float, float]) -> float:
            squares = (left_out(inverse(*setting), tried)[local:] ** 2).sum(axis=0)
            return float(np.log(squares + np.finfo(float).tiny).sum())

        self.length, self.nugget = min(product(LENGTHS, NUGGETS), key=cost)
        self.precision = inverse(self.length, self.nugget)
        self.coefficients = self.precision @ misses
        errors = left_out(self.precision, misses)
        shapes = surrogate.error_scale(points, np.arange(misses.shape[1]))
        shapes /= np.sqrt(np.abs(np.diag(self.precision)))[:, None]
        # Two degrees of freedom went on the length and nugget, and two more make it Student's.
        self.errors = errors[local:] / np.sqrt(max(1, len(errors) - local - 4))
        size = np.sqrt(((errors / shapes) ** 2).sum(axis=0) / max(1, len(errors) - 4))
        own = np.linalg.norm(self.errors, axis=0)
        self.unit = size / np.where(own > 0, own, np.inf)
        self.local_runs = KDTree(self.centres[local:])
        self.gap = self.local_runs.query(self.centres[local:], 2)[0][:, 1].mean() + 1e-300

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        values = self.surrogate.evaluate(points, columns)
        coefficients = self.coefficients if columns is None else self.coefficients[:, columns]
        for rows in _batches(len(points)):
            values[rows] += self._covariances(points[rows]) @ coefficients
        return values

    def _covariances(self, points: FloatArray) -> FloatArray:
        return _kernel(cdist(self.inputs.to_scores(points), self.centres) / self.length)

    def error_covariance(self, columns: IntArray) -> FloatArray:
        return self.errors[:, columns].T @ self.errors[:, columns]

    def error_sd(self, columns: IntArray) -> FloatArray:
        return np.linalg.norm(self.errors[:, columns], axis=0)

    @property
    def has_local_error(self) -> bool:
        return True

    def error_scale(self, points: FloatArray, columns: IntArray) -> FloatArray:
        scales = self.surrogate.error_scale(points, columns) * self.unit[columns]
        for rows in _batches(len(points)):
            cross = self._covariances(points[rows])
            variances = (_kernel(np.zeros(1)) - np.vecdot(cross @ self.precision, cross)).clip(0)
            scales[rows] *= np.sqrt(variances + self.nugget)[:, None]
        gaps = self.local_runs.query(self.inputs.to_scores(points))[0] / self.gap
        return 1 + np.interp(gaps, HANDOVER, [0, 1])[:, None] * (scales - 1)

    def trusted(self, points: FloatArray) -> BoolArray:
        return self.surrogate.trusted(points)


def _batches(count: int) -> list[slice]:
    return [slice(start, start + BATCH) for start in range(0, count, BATCH)]
