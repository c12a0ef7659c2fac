"""Each individual's best parameters under the initial distribution, and what they leave."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.likelihood.samples import Samples
from uqpop.population.fitting.integers import neighbours
from uqpop.population.fitting.table_noise import FIRST_GUESS, FLOOR
from uqpop.population.inversion.directions import RESOLUTION
from uqpop.population.reading.baselines import HEAP, heaped
from uqpop.population.reading.gaps import gauge_step, on_grid
from uqpop.population.reading.table import Table

# The tails under which a first fit ignores a wild reading.
FREEDOM = 4.0
# This score lies 0.02% of a uniform range from its end.
EDGE = 3.5
# An output's noise can be learned from this many readings that the parameters do not take up.
LEAST_SPARE = 4


def slopes_of(table: Table, scores: FloatArray, step: float) -> tuple[FloatArray, FloatArray]:
    """The model's tangent at each individual's readings: its values, and its slopes last."""
    size, (here, above, below) = scores.shape[1], neighbours(table.model.initial, scores, step)
    ends = (
        np.where(np.eye(size, dtype=bool), end[:, None], here[:, None]) for end in (above, below)
    )
    outputs = table.sites.at(Samples(table.model, np.hstack([here[:, None], *ends])))
    with np.errstate(invalid="ignore"):
        ahead = (outputs[:, 1 : size + 1] - outputs[:, :1]) / (above - here)[..., None]
        behind = (outputs[:, :1] - outputs[:, size + 1 :]) / (here - below)[..., None]
    # Beside a place where the model is undefined, one side serves.
    slopes = np.where(
        np.isnan(ahead), behind, np.where(np.isnan(behind), ahead, (ahead + behind) / 2)
    )
    slopes = np.nan_to_num(slopes.mT) * table.rows[1][..., None]
    return outputs[:, 0] + np.vecdot(slopes, (scores - here)[:, None]), slopes


@dataclass(frozen=True)
class FirstFits:
    """Arrays over readings are flat, in the table's order."""

    table: Table
    scores: FloatArray
    step: float  # that serves for finite differences
    values: FloatArray  # the readings, less any known bias
    growths: FloatArray  # by output, one over the size from which the scatter is a share of it

    @cached_property
    def linear(self) -> tuple[FloatArray, FloatArray]:
        """The outputs and their slopes, short of the ends of uniform ranges; integers are held."""
        initial = self.table.model.initial
        scores = np.where(initial.uniform, self.scores.clip(-EDGE, EDGE), self.scores)
        outputs, slopes = slopes_of(self.table, neighbours(initial, scores, 0)[0], self.step)
        return outputs, slopes * ~initial.discrete

    @cached_property
    def truth(self) -> FloatArray:
        """The fitted value of each reading."""
        samples = Samples(self.table.model, self.scores[:, None])
        return self.table.sites.at(samples)[:, 0][self.table.rows[1]]

    @property
    def residuals(self) -> FloatArray:
        """The readings less their fits; 0 for a range."""
        return (self.values - self.truth) * ~self.table.measurements.ranged

    @cached_property
    def resting(self) -> BoolArray:
        """The readings that were set and not measured, and so show no noise.

        Those are a heaped minority, as 100% at the first test; and all on a plateau of the model
        where many are one value, as 0 before a crack starts.
        """
        table = self.table
        level = ~(self.linear[1][table.rows[1]].any(axis=1) | table.measurements.ranged)
        for output in np.unique(table.output[level]):
            mine = level & (table.output == output)
            ties = np.unique(self.values[mine], return_counts=True)[1].max()
            level[mine] = ties > max(2, HEAP * mine.sum())
        heaps = heaped(table)
        return level | (heaps & (np.bincount(table.output, 2 * heaps - 1) <= 0)[table.output])

    @property
    def rounding(self) -> FloatArray:
        """Each reading's sd from its gauge's steps; 0 if it has none, or the fits lie on them."""
        table, found = self.table, np.zeros(len(self.values))
        for output in np.unique(table.output):
            mine = table.output == output
            step = gauge_step(table.measurements.values[mine & ~table.measurements.ranged])
            found[mine] = step / np.sqrt(12) * (step and not on_grid(self.residuals[mine] / step))
        return found

    def left_over(self, weights: FloatArray, own: Any = True) -> tuple[FloatArray, FloatArray]:
        """The share of each weighted reading that the `own` parameters do not take up.

        Second comes its weighted residual, once the initial distribution's pull is undone.
        """
        index, read = self.table.rows
        slopes = self.linear[1] * own * weights[index][..., None]
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-300)
        left, sizes, _ = np.linalg.svd(slopes, full_matrices=False)
        left *= (sizes > RESOLUTION)[:, None]
        misses = (self.residuals * weights)[index] * read
        misses -= np.vecdot(left, misses[:, None] @ left)
        return (1 - np.vecdot(left, left)[read]).clip(0).round(9) * (weights > 0), misses[read]

    @cached_property
    def spare(self) -> FloatArray:
        """That share of each exact reading, for these fits, in which even shared ones are free."""
        weights = ~self.table.measurements.ranged / self.table.spread / self.profile
        return self.left_over(weights)[0] * ~self.resting

    def spare_among(self, readings: Any) -> np.ndarray:
        """By output, how many of these readings the individuals' own parameters do not take up."""
        table = self.table
        spare = self.left_over((readings & ~self.resting) / table.spread, ~table.shared)[0]
        return np.bincount(table.output, spare, len(table.model.layout.shapes))

    @cached_property
    def exact_spare(self) -> np.ndarray:
        """The same for the readings that are not ranges."""
        return self.spare_among(~self.table.measurements.ranged)

    def scales(self, share: float = 0.8, at_zero: bool = False) -> FloatArray:
        """By output, the scatter of this share about the fits; about the spread if none shows.

        A scatter that grows may be taken `at_zero`.
        """
        table, scales = self.table, np.ones(len(self.growths))
        sizes = np.abs(self.residuals) / np.sqrt(self.spare.clip(0.02)) / self.profile**at_zero
        for output in np.unique(table.output):
            mine = (table.output == output) & (self.spare > 0.02)
            spread = table.spread[table.output == output][0]
            spread /= np.hypot(1, at_zero * self.growths[output] * spread)
            scales[output] = (
                max(
                    np.quantile(sizes[mine], share) / special.ndtri((1 + share) / 2), FLOOR * spread
                )
                if mine.any()
                else FIRST_GUESS * spread
            )
        return scales

    @cached_property
    def profile(self) -> FloatArray:
        """How many times as much each reading scatters as one of zero would."""
        return np.hypot(1, self.growths[self.table.output] * self.truth)

    @cached_property
    def sds(self) -> FloatArray:
        """The scatter of each reading about its fit."""
        return self.scales(at_zero=True)[self.table.output] * self.profile
