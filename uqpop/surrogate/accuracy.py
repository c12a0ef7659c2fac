"""A surrogate's error on unseen inputs, estimated from runs that were held out."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator, upper_triangle
from uqpop.models import Layout

# Few held-out runs often miss the worst regions, so their error is raised by 1 + this / runs.
# With that, 90% intervals hold on average down to 5 runs.
SMALL_SAMPLE = 6.0
# The correlation between columns is kept as a few factors, within this many numbers.
MOST_FACTORS, FACTOR_NUMBERS, LEAST_FACTORS = 64, 1_000_000, 4
# A parity plot needs no more than this.
KEPT_RUNS, KEPT_COLUMNS = 1000, 64


@dataclass(frozen=True, eq=False)
class Accuracy:
    """The error's size and correlation by column, and some of the predictions behind them.

    The covariance is sd (factorsᵀ factors + the diagonal that makes it a correlation) sd.
    """

    sd: FloatArray  # shape (columns,), in the outputs' units
    factors: FloatArray  # shape (factors, columns)
    rows: IntArray  # the held-out runs that are kept, by their place among all runs
    columns: IntArray  # and the columns that are kept
    actual: FloatArray  # shape (rows, columns)
    predicted: FloatArray

    def covariance(self, columns: IntArray) -> FloatArray:
        """The error's covariance between these columns."""
        factors = self.factors[:, columns].astype(float)
        correlation = factors.T @ factors
        np.fill_diagonal(correlation, 1.0)
        correlation[np.equal.outer(columns, columns)] = 1.0
        return correlation * np.outer(self.sd[columns], self.sd[columns])


def root_mean_square(values: FloatArray) -> FloatArray:
    """Of each column, safe from overflow and underflow."""
    size = np.abs(values).max(axis=0)
    scaled = values / np.where(size > 0, size, 1.0)
    return size * np.sqrt(np.einsum("r...,r...->...", scaled, scaled) / len(values))


def relative_errors(errors: FloatArray, spreads: FloatArray, layout: Layout) -> dict[str, float]:
    """Each output's error over its spread, from those of its columns; 0 if it is constant."""
    return {
        name: float(root_mean_square(errors[span]) / (root_mean_square(spreads[span]) or np.inf))
        for name, span in layout.spans.items()
    }


def measure_accuracy(
    rows: IntArray, actual: FloatArray, predicted: FloatArray, rmse: FloatArray, layout: Layout
) -> Accuracy:
    """The accuracy shown by these held-out runs, given each column's error `rmse`.

    Bias is not subtracted: the surrogate is not corrected for it, so it is part of the error.
    """
    count, width = actual.shape
    unit = predicted - actual
    size = root_mean_square(unit)
    unit /= np.where(size > 0, size, 1.0) * np.sqrt(count)
    most = int(np.clip(FACTOR_NUMBERS // width, LEAST_FACTORS, MOST_FACTORS))
    if width < count:
        unit = upper_triangle(unit)
    directions = np.linalg.eigh(unit @ unit.T)[1][:, ::-1][:, :most]
    # A new error has a part outside the span of those seen; it gets one run's share, uncorrelated.
    factors = directions.T @ unit * np.sqrt(1 - max(1 / (count + 1), 1e-4))
    rounding = np.where(rmse > 0, 4 * np.spacing(np.abs(actual).max(axis=0)), 0.0)
    kept = np.sort(generator(0).permutation(count)[:KEPT_RUNS])
    columns = np.concatenate(
        [
            np.unique(np.linspace(span.start, span.stop - 1, KEPT_COLUMNS).round().astype(np.intp))
            for span in layout.spans.values()
        ]
    )
    return Accuracy(
        np.maximum(rmse * (1 + SMALL_SAMPLE / count), rounding),
        factors.astype(np.float32),
        rows[kept],
        columns,
        actual[np.ix_(kept, columns)],
        predicted[np.ix_(kept, columns)],
    )
