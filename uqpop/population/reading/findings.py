"""What a table showed besides the population: its noise, its gross errors, and its layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.data.measurements import Measurements
from uqpop.errors import quoted
from uqpop.likelihood.noise import Relative, Student
from uqpop.models import Model

if TYPE_CHECKING:
    import pandas as pd

OUTLIER_COLUMNS = ("individual", "output", "row", "value")
MOST_NAMED = 3

Outlier = tuple[Any, str, int, float]


@dataclass(frozen=True)
class Findings:
    """`noise` is as `infer` takes it. An outlier's row is its position in the table, from 0."""

    noise: Mapping[Any, Any] = field(default_factory=dict)
    learned: tuple[str, ...] = ()  # the outputs whose noise was not stated
    outliers: tuple[Outlier, ...] = ()
    count: int = 0  # of its individuals
    clocks: tuple[str, ...] = ()  # the conditions that rise along every history
    unused: tuple[str, ...] = ()  # columns of the table
    copies: int = 0  # readings that it held twice

    @property
    def notes(self) -> list[str]:
        """A line on each finding that a user should know of."""
        shown = [f"{quoted([name])} {_described(self.noise[name])}" for name in self.learned]
        notes = [f"Noise learned from the table: {'; '.join(shown[:MOST_NAMED])}."] * bool(shown)
        notes += [
            "No common noise was stated or could be learned. Readings with none count as exact."
        ] * bool(self.count and not self.noise)
        notes += [f"Columns not used: {quoted(self.unused)}."] * bool(self.unused)
        notes += [f"Exact copies of a reading, counted once: {self.copies:,}."] * bool(self.copies)
        return notes + outlier_notes(self.outliers)


def _described(noise: Any) -> str:
    if isinstance(noise, Student):
        growth = f" and {noise.share:.1%} of the output" * bool(noise.share)
        return f"{noise.sd:.2g}{growth}, with the tails of Student's t({noise.freedom:.0f})"
    if isinstance(noise, Relative):
        return f"{noise.floor:.2g} and {noise.share:.1%} of the output"
    return f"{noise:.2g}"


def outliers_of(model: Model, discounted: Measurements, labels: Any) -> tuple[Outlier, ...]:
    """These readings, each with the label of its individual."""
    if not len(discounted.row):
        return ()
    names, rows = list(model.layout.columns), discounted.origin[discounted.row]
    who = [_plain(labels[i]) for i in discounted.individual]
    found = zip(
        who,
        [names[c] for c in discounted.column],
        rows.tolist(),
        discounted.values.tolist(),
        strict=True,
    )
    return tuple(sorted(found, key=lambda outlier: (outlier[2], outlier[1])))


def _plain(label: Any) -> Any:
    """A label as a file can hold it."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.generic) else label
    return label if label is None or isinstance(label, str | int | float) else str(label)


def outlier_table(outliers: tuple[Outlier, ...]) -> "pd.DataFrame":
    """A row for each."""
    import pandas as pd

    return pd.DataFrame(list(outliers), columns=list(OUTLIER_COLUMNS))


def outlier_notes(outliers: Any) -> list[str]:
    """A line that names the first few, if there are any."""
    named = [
        f'"{output}" = {value:.4g}' + (f" of {who}" if who is not None else f" in row {row}")
        for who, output, row, value in outliers[:MOST_NAMED]
    ]
    more = f", and {len(outliers) - MOST_NAMED:,} more" * (len(outliers) > MOST_NAMED)
    return [f"Outliers, left out as gross errors: {', '.join(named)}{more}."] * bool(outliers)
