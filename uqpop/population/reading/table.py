"""A population's table, checked and put in an order that owes nothing to the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.measurements import Measurements, padded
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.likelihood.clock import checked_order, clocks
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.noise import Embedded, Normal
from uqpop.likelihood.sites import Sites
from uqpop.models import Model
from uqpop.population.inversion.description import LEAST_ROWS
from uqpop.population.reading.copies import copies
from uqpop.population.reading.covariates import Coding
from uqpop.population.reading.findings import Findings, Outlier
from uqpop.population.reading.gaps import lone_values

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS, MOST_READINGS_EACH = 20_000_000, 20_000
# A long table is thinned to about this many readings, within these numbers of individuals. With
# the most, a mean is known to 0.016 standard deviations.
ROOM, FEWEST_KEPT, MOST_KEPT = 250_000, 200, 4000


@dataclass(frozen=True)
class Table:
    """The individuals who have readings, with their `labels` and what is already known."""

    model: Model
    measurements: Measurements
    labels: Any
    coding: Coding
    shared: BoolArray
    findings: Findings
    places: FloatArray | None = None  # some scores among the population's, once those are known

    def __len__(self) -> int:
        return len(self.measurements)

    def __getitem__(self, individuals: IntArray) -> "Table":
        return replace(
            self, measurements=self.measurements[individuals], labels=self.labels[individuals]
        )

    def thinned(self, rng: np.random.Generator) -> "Table":
        """As many individuals as a fit needs."""
        if (most := np.diff(self.measurements.offsets).max()) > MOST_READINGS_EACH:
            raise UqpopError(
                f"An individual of the population has {most:,} readings; the limit is "
                f"{MOST_READINGS_EACH:,}. Thin or average them."
            )
        size = int(np.clip(ROOM // most, FEWEST_KEPT, MOST_KEPT))
        return (
            self if len(self) <= size else self[np.sort(rng.choice(len(self), size, replace=False))]
        )

    def spaced(self, count: int) -> IntArray:
        """The positions of up to so many individuals, evenly spread over the table."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(np.intp))

    @cached_property
    def output(self) -> IntArray:
        """For each reading, the position of its output among the model's."""
        ends = [span.stop for span in self.model.layout.spans.values()]
        return np.searchsorted(ends, self.measurements.column, side="right")

    @cached_property
    def settings(self) -> FloatArray:
        """Each reading's conditions."""
        return self.measurements.settings[self.measurements.row]

    @property
    def has_plain_noise(self) -> bool:
        """Whether every noise acts reading by reading, so that a normal one can stand for it."""
        return all(entry.noise.elementwise for entry in self.measurements.noises)

    @cached_property
    def spread(self) -> FloatArray:
        """For each reading, how much its output differs between readings, whatever a few say."""
        values, spread = self.measurements.values, np.ones(len(self.output))
        place = np.unique(self.measurements.column, return_inverse=True)[1]
        order = np.lexsort((values, place))
        counts = np.bincount(place)
        middles = values[order][np.cumsum(counts) - (counts + 1) // 2]
        for output in np.unique(self.output):
            mine = self.output == output
            gaps = np.abs(values[mine] - middles[place[mine]])
            # Most survivors share one bound, which says nothing of the scale.
            parts = gaps, gaps[~self.measurements.ranged[mine]]
            spread[mine] = (
                max(np.quantile(own, 0.8) for own in parts if len(own)) / 1.28
                or gaps.mean()
                or np.abs(values[mine]).max() * 1e-3
                or 1.0
            )
        return spread

    @cached_property
    def error_sd(self) -> FloatArray:
        """A surrogate's error at each reading, where the population lies."""
        return ModelError(self.model, around=self.places).surrogate_sd(self.sites)[self.rows[1]]

    @cached_property
    def codes(self) -> FloatArray:
        """Each individual's coded covariates; an empty one counts as average."""
        return np.nan_to_num(self.coding.coded(self.measurements.covariates, len(self)))

    @cached_property
    def rows(self) -> tuple[IntArray, BoolArray]:
        """Each individual's readings as a row of positions, and which are its own."""
        return padded(self.measurements.offsets)

    @cached_property
    def sites(self) -> Sites:
        """A site for each of those positions."""
        sites, site = Sites.of_readings(self.measurements, self.model.has_history)
        return sites.picked(site[self.rows[0]])

    @property
    def typical_setting(self) -> FloatArray:
        """The conditions of a reading in the middle of the table."""
        gaps = np.abs(self.settings - np.median(self.settings, axis=0)) / (
            self.settings.std(axis=0) + 1e-300
        )
        return self.settings[gaps.sum(axis=1).argmin()]


def read_population(
    model: Model,
    frame: "pd.DataFrame",
    noise: Any,
    conditions: Mapping[str, Any] | None,
    covariates: Sequence[str],
    shared: Sequence[str],
) -> Table:
    """The table, or a refusal that names its first fault."""
    from uqpop.likelihood.table import from_table, noise_columns

    if len(frame) > MOST_ROWS:
        raise UqpopError(f"The population has {len(frame):,} rows; the limit is {MOST_ROWS:,}.")
    require_known(
        covariates, [name for name in frame.columns if isinstance(name, str)], "covariate"
    )
    require_known(shared, model.initial.names, "shared parameter")
    for block in model.initial.blocks:
        if len(block.names) > 1 and (tied := [name for name in shared if name in block.names]):
            raise UqpopError(
                f"{quoted(tied)} is shared, but its initial distribution depends on that of other "
                "parameters. Give it one of its own."
            )
    if outputs := [
        name for name in covariates if name in model.layout.columns or name in model.layout.shapes
    ]:
        raise UqpopError(
            f"{quoted(outputs)} is an output of the model, and so cannot be a covariate."
        )
    stated = {} if noise is None else noise
    if hasattr(stated, "items"):  # zero is meaningful here: that column is exact
        stated = {
            name: given for name, given in stated.items() if not (np.isscalar(given) and given == 0)
        }
    measurements, labels = from_table(model, frame, stated, conditions, covariates)
    measurements = checked_order(model, measurements, ())
    if len(faulty := np.flatnonzero(measurements.faults != "")):
        word = "Row" if len(labels) == len(frame) else "Individual"
        raise UqpopError(
            f"{word} {labels[faulty[0]]} of the population: {measurements.faults[faulty[0]]}"
        )
    moving = np.ptp(np.nan_to_num(measurements.settings), axis=0).any() if len(frame) else False
    if len(labels) == len(frame) and moving and not frame.index.is_unique:
        raise UqpopError(
            "The population's index repeats and has no name. If rows with one label are one "
            'individual, name it, as in table.rename_axis("subject"); if not, use reset_index.'
        )
    _require_enough(model, measurements)
    known = {
        *model.layout.shapes,
        *model.layout.columns,
        *model.conditions.names,
        *covariates,
        *noise_columns(stated),
    }
    measurements, slips = _without_slips(measurements, labels)
    findings = Findings(
        _as_defaults(model, stated, measurements),
        outliers=slips,
        clocks=clocks(model, measurements),
        unused=tuple(str(name) for name in frame.columns if name not in known),
    )
    order = _order(measurements)
    measurements, labels = _without_embedding(measurements[order]), labels[order]
    keys = measurements.low, measurements.column, *measurements.settings[measurements.row].T[::-1]
    measurements = measurements.only(
        np.lexsort((*keys, measurements.row * model.has_history, measurements.individual))
    )
    if not model.has_history and (twice := copies(measurements)).any():
        measurements = measurements.only(~twice)
        findings = replace(findings, copies=int(twice.sum()))
    coding = Coding.of(measurements.covariates, labels)
    return Table(
        model, measurements, labels, coding, np.isin(model.initial.names, list(shared)), findings
    )


def _without_slips(
    measurements: Measurements, labels: Any
) -> tuple[Measurements, tuple[Outlier, ...]]:
    """With a covariate's lone wild number left empty, lest it erase the effect; and those."""
    covariates, slips = dict(measurements.covariates), list[Outlier]()
    for name, values in measurements.covariates.items():
        if values.dtype.kind == "f":
            for who in np.flatnonzero(lone_values(values)).tolist():
                row = int(measurements.origin[measurements.row_offsets[who]])
                slips.append((labels[who : who + 1].tolist()[0], name, row, float(values[who])))
                covariates[name] = np.where(np.arange(len(values)) == who, np.nan, covariates[name])
    return replace(measurements, covariates=covariates), tuple(slips)


def _require_enough(model: Model, measurements: Measurements) -> None:
    names = list(model.layout.columns)
    counts = np.bincount(measurements.column, minlength=model.layout.width)
    for number, entry in enumerate(measurements.noises):
        if not counts[entry.own].any():
            raise UqpopError(
                f"noise names {quoted([entry.name])}, which the population table lacks."
            )
        if not entry.noise.has_density and (measurements.group == number).any():
            raise UqpopError(
                f'A table needs a likelihood, and the noise of "{entry.name}" has none.'
            )
    # The far end of a curve may have been reached by only a few individuals.
    along = sum(
        counts[span].astype(bool).sum()
        for name, span in model.layout.spans.items()
        if model.layout.shapes[name]
    )
    for column in np.flatnonzero((counts > 0) & (counts < LEAST_ROWS)):
        if names[column] in model.layout.shapes or along <= len(model.initial):
            raise UqpopError(
                f'The population has {counts[column]} values of "{names[column]}", and needs at '
                f"least {LEAST_ROWS}. Add individuals, leave the column out, or state the "
                "population as a distribution."
            )
    if (count := np.count_nonzero(np.diff(measurements.offsets))) < LEAST_ROWS:
        raise UqpopError(
            f"The population has {count} individuals, and needs at least {LEAST_ROWS}."
        )
    if not (np.isfinite(measurements.low).any() and np.isfinite(measurements.high).any()):
        raise UqpopError(
            "Every reading of the population is a bound on the same side, so nothing fixes where "
            "it lies. Add individuals who were measured, or who have failed."
        )


def _order(measurements: Measurements) -> IntArray:
    """The individuals who have readings, in an order that follows from those alone."""
    who, count = measurements.individual, len(measurements)
    parts = (
        measurements.values,
        *measurements.settings[measurements.row].T,
        1.0 * measurements.ranged,
    )
    least, most = np.full((2, len(parts), count), np.inf)
    for part, low, high in zip(parts, least, most, strict=True):
        np.minimum.at(low, who, part)
        np.minimum.at(high, who, -part)
    codes = [
        np.unique(own.astype(str), return_inverse=True)[1]
        for _, own in sorted(measurements.covariates.items())
    ]
    counts = np.diff(measurements.offsets)
    keys = [key for key in (*codes, counts, *most[::-1], *least[::-1]) if (key != key[0]).any()]
    order = np.lexsort(keys or [counts])
    return order[counts[order] > 0]


def _as_defaults(
    model: Model, stated: Mapping[Any, Any], measurements: Measurements
) -> dict[Any, Any]:
    """The stated noise that can serve other individuals: all but levels that go row by row."""
    defaults = {}
    for key, given in stated.items():
        name = "_".join(key) if isinstance(key, tuple) else key
        number, entry = next((n, e) for n, e in enumerate(measurements.noises) if e.name == name)
        mine = measurements.group == number
        if not isinstance(entry.noise, Normal):
            defaults[key] = entry.noise
        elif mine.any() and not np.ptp(measurements.sd[mine]):
            defaults[key] = float(measurements.sd[mine][0])
        elif not isinstance(given, str) and np.shape(given) == entry.own.shape:
            defaults[key] = np.array(given, float)
    return defaults


def _without_embedding(measurements: Measurements) -> Measurements:
    """A table shows the model's error itself, so an embedded one leaves only its gauge's noise."""
    noises, sd = list(measurements.noises), measurements.sd.copy()
    for number, entry in enumerate(noises):
        if isinstance(entry.noise, Embedded):
            noises[number] = replace(entry, noise=(gauge := entry.noise.noise))
            sd[measurements.group == number] = (
                gauge.sd.mean() if isinstance(gauge, Normal) else np.nan
            )
    return replace(measurements, noises=tuple(noises), sd=sd)
