"""The defining property of a population prior: its outputs follow the observed distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.display import Printable, number
from uqpop.sampling.target import WeightedSample

MOST_CELLS = 64
ROWS_PER_CELL = 50


def misplaced_mass(
    points: FloatArray,
    weighted: WeightedSample,
    reference: FloatArray,
    count: float,
    margin: float = 0,
) -> float:
    """The share of a weighted sample's mass that lies in the wrong cell, beyond chance.

    Cells hold equal shares of `reference`, which is worth `count` independent points. They cut
    across all coordinates at once, so matching marginals and moments does not make this small.
    Chance is taken to explain its mean plus `margin` standard deviations.
    """
    depth = int(np.log2(np.clip(min(count, len(reference)) / ROWS_PER_CELL, 2, MOST_CELLS)))
    cells, reference_cells = np.zeros(len(points), np.intp), np.zeros(len(reference), np.intp)
    for level in range(depth):
        column = level % points.shape[1]
        values = reference[:, column]
        groups = (values[reference_cells == cell] for cell in range(2**level))
        cuts = np.array([_middle(group) for group in groups])
        cells = 2 * cells + (points[:, column] > cuts[cells])
        reference_cells = 2 * reference_cells + (values > cuts[reference_cells])
    wanted = np.bincount(reference_cells, minlength=2**depth) / len(reference)
    distance = np.abs(np.bincount(cells, weighted.weights, 2**depth) - wanted).sum() / 2
    variances = wanted * (1 - wanted) * (1 / count + 1 / max(weighted.effective_size, 1))
    chance = np.sqrt(variances / (2 * np.pi)).sum()
    chance += margin * np.sqrt(variances.sum() * (1 - 2 / np.pi) / 2)
    return float(np.sqrt(max(0.0, distance**2 - chance**2)))


def _middle(values: FloatArray) -> float:
    """A cut near the median that passes between values, so that rounding cannot move a tie."""
    if not len(values):
        return 0.0
    median = np.partition(values, (len(values) - 1) // 2)[(len(values) - 1) // 2]
    above = values[values > median]
    return float((median + above.min()) / 2) if len(above) else np.inf


@dataclass(frozen=True, repr=False)
class Check(Printable):
    """How well a prior's outputs reproduce the population. Arrays have one column per output."""

    outputs: tuple[str, ...]
    observed: FloatArray  # equally weighted draws of the observed density
    updated: FloatArray  # equally weighted draws of the prior's outputs
    predicted: FloatArray  # the same under the initial distribution
    misplaced: float  # the share of the prior's mass in the wrong place
    unreachable: float  # the share of the observed density that the model cannot produce
    effective_size: float
    estimator: str  # "direct", "kde", "hierarchical" or "mixture"
    mean_ratio: float | None = None  # the paper's diagnostic E[r], for the estimator "kde"

    def __str__(self) -> str:
        return repr(self)

    @property
    def verdict(self) -> str:
        """The result in one line."""
        return (
            f"Check of the {self.estimator} estimate: {self.misplaced:.1%} of the mass misplaced, "
            f"{self.unreachable:.1%} out of the "
            f"model's reach; {self.effective_size:,.0f} effective samples."
        )

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [["", "observed mean", "prior mean", "observed sd", "prior sd"]]
        for name, seen, given in zip(self.outputs, self.observed.T, self.updated.T, strict=True):
            sds = float(np.nanstd(seen)), float(np.nanstd(given))
            means = (number(float(np.nanmean(values)), sds[0]) for values in (seen, given))
            rows.append([name, *means, *map(number, sds)])
        notes = [self.verdict]
        if self.mean_ratio is not None:
            notes.append(f"Mean ratio: {self.mean_ratio:.3f}.")
        return "The prior's outputs against the population", rows, notes
