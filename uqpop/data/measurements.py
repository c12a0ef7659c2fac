"""What was measured of one individual or of many. Every dictionary, table and file becomes this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray

ROW_FIELDS = ("owner", "settings", "origin")
READING_FIELDS = ("row", "column", "low", "high", "group", "sd", "repeat")


@dataclass(frozen=True)
class NoiseGroup:
    """One entry of a `noise=` argument: its name, its noise model, and the columns it covers."""

    name: str
    noise: Any
    own: IntArray


@dataclass(frozen=True)
class Measurements:
    """Flat arrays over rows and over readings, both in the order of their individuals.

    A row is one setting of the conditions. It need have no reading: it is then a step of a history,
    or a question. A reading lies between `low` and `high`, which are equal unless it is a range.
    """

    faults: np.ndarray  # (individuals,) of text: why one cannot be answered, or ""
    owner: IntArray  # (rows,)
    settings: FloatArray  # (rows, conditions)
    origin: IntArray  # (rows,), the row's position in the user's table
    row: IntArray  # (readings,), as are the next six
    column: IntArray  # among the model's outputs
    low: FloatArray
    high: FloatArray
    group: IntArray  # the position in `noises`, or −1 if no noise was stated
    sd: FloatArray  # of normal noise whose level is known; otherwise NaN
    repeat: IntArray  # the points of one measured curve share a number
    noises: tuple[NoiseGroup, ...] = ()
    covariates: Mapping[str, np.ndarray] = field(default_factory=dict)  # each (individuals,)

    def __len__(self) -> int:
        return len(self.faults)

    @cached_property
    def individual(self) -> IntArray:
        """Whose each reading is."""
        return self.owner[self.row]

    @cached_property
    def row_offsets(self) -> IntArray:
        """Where each individual's rows start, and where the last ones end."""
        return offsets_of(self.owner, len(self))

    @cached_property
    def offsets(self) -> IntArray:
        """The same for the readings."""
        return offsets_of(self.individual, len(self))

    @cached_property
    def ranged(self) -> BoolArray:
        """Which readings are ranges."""
        return self.low != self.high

    @cached_property
    def values(self) -> FloatArray:
        """Each reading's value; for a range, its middle or its one finite end."""
        return middles(self.low, self.high) if self.ranged.any() else self.low

    def __getitem__(self, individuals: IntArray) -> "Measurements":
        rows = _spans(self.row_offsets, individuals)
        readings = _spans(self.offsets, individuals)
        lengths = np.diff(self.row_offsets)[individuals]
        moves = np.cumsum(lengths) - lengths - self.row_offsets[individuals]
        parts = {name: getattr(self, name)[rows] for name in ROW_FIELDS}
        parts |= {name: getattr(self, name)[readings] for name in READING_FIELDS}
        parts["owner"] = np.arange(len(individuals)).repeat(lengths)
        parts["row"] += moves.repeat(np.diff(self.offsets)[individuals])
        covariates = {name: values[individuals] for name, values in self.covariates.items()}
        return replace(self, faults=self.faults[individuals], covariates=covariates, **parts)

    def only(self, readings: BoolArray | IntArray) -> "Measurements":
        """The same individuals and rows, with only these readings."""
        return replace(self, **{name: getattr(self, name)[readings] for name in READING_FIELDS})

    def then(self, later: "Measurements") -> "Measurements":
        """The same individuals with more rows. `later` has the noise groups of both."""
        order = np.argsort(np.r_[self.owner, later.owner], kind="stable")
        parts: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(later, name)])
            for name in (*ROW_FIELDS, *READING_FIELDS)
        }
        parts["row"] = np.argsort(order)[np.r_[self.row, later.row + len(self.owner)]]
        parts |= {name: parts[name][order] for name in ROW_FIELDS}
        readings = np.argsort(parts["owner"][parts["row"]], kind="stable")
        return replace(later, **parts).only(readings)


def middles(low: FloatArray, high: FloatArray) -> FloatArray:
    """The middle of each range, or its one finite end."""
    low, high = np.where(np.isinf(low), high, low), np.where(np.isinf(high), low, high)
    return low + (high - low) / 2


def offsets_of(owners: IntArray, count: int) -> IntArray:
    """Where each of `count` owners' items start among the sorted `owners`, and the last end."""
    return np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=count))])


def padded(offsets: IntArray) -> tuple[IntArray, BoolArray]:
    """Each owner's items as a row of positions, filled up with its last; and which are its own."""
    lengths = np.diff(offsets)[:, None]
    steps = np.arange(lengths.max(initial=0))
    return (offsets[:-1, None] + np.minimum(steps, lengths - 1)).clip(0), steps < lengths


def _spans(offsets: IntArray, chosen: IntArray) -> IntArray:
    lengths = offsets[chosen + 1] - offsets[chosen]
    starts = offsets[chosen] - (np.cumsum(lengths) - lengths)
    return starts.repeat(lengths) + np.arange(lengths.sum())
