"""A surrogate plus what a few runs of the full model show of its error."""

import numpy as np
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, IntArray
from uqpop.models import Model

# The process's length, in normal scores, and its nugget are chosen among these by leave-one-out.
LENGTHS = np.geomspace(0.1, 30, 12)
NUGGETS = (1e-10, 1e-6, 1e-3, 1e-1)
TUNING_COLUMNS = 32
BATCH = 2**14


def _kernel(distances: FloatArray) -> FloatArray:
    """Matérn's kernel of order 5/2, plus a constant for an error that all points share."""
    r = np.sqrt(5) * distances
    return 1 + (1 + r + r * r / 3) * np.exp(-r)


class Corrected(Model):
    """`surrogate` plus a Gaussian process through its `misses` at `points`.

    `misses` has shape (runs, columns). The runs from `local` on lie where the answer does, and
    their leave-one-out errors are this model's own.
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
            return (precision @ values / np.diag(precision)[:, None])[local:]

        def cost(setting: tuple[float, float]) -> float:
            squares = (left_out(inverse(*setting), tried) ** 2).sum(axis=0)
            return float(np.log(squares + np.finfo(float).tiny).sum())

        self.length, nugget = min(((a, b) for a in LENGTHS for b in NUGGETS), key=cost)
        precision = inverse(self.length, nugget)
        self.coefficients = precision @ misses
        errors = left_out(precision, misses)
        # Two degrees of freedom went on the length and nugget, and two more make it Student's.
        self.errors = errors / np.sqrt(max(1, len(errors) - 4))

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        values = self.surrogate.evaluate(points, columns)
        coefficients = self.coefficients if columns is None else self.coefficients[:, columns]
        for rows in (slice(start, start + BATCH) for start in range(0, len(points), BATCH)):
            distances = cdist(self.inputs.to_scores(points[rows]), self.centres)
            values[rows] += _kernel(distances / self.length) @ coefficients
        return values

    def error_covariance(self, columns: IntArray) -> FloatArray:
        return self.errors[:, columns].T @ self.errors[:, columns]

    def error_sd(self, columns: IntArray) -> FloatArray:
        return np.linalg.norm(self.errors[:, columns], axis=0)
