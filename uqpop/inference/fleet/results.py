"""A fleet's results as tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqpop.arrays import generator
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError
from uqpop.inference.density import PriorDensity
from uqpop.inference.fleet.answering import answer_individuals, header
from uqpop.inference.fleet.calibration import Calibration
from uqpop.inference.fleet.predicting import predict_rows
from uqpop.inference.fleet.question import Options, Question, Results
from uqpop.inference.fleet.running import Part, Spread, read_fleet, requiring_readings
from uqpop.likelihood.groups import continued
from uqpop.population.reading.findings import Outlier, outlier_notes, outliers_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A result in memory; 2 GB of numbers at most. A file may be longer.
MOST_ROWS, MOST_NUMBERS = 10_000_000, 250_000_000


class FleetResult(pd.DataFrame):
    """A row of results for each individual. `attrs["check"]` is the fleet's check of the prior."""

    @property
    def _constructor(self) -> type["FleetResult"]:
        return FleetResult

    def plot(
        self,
        *,
        quantities: Sequence[str] | str | None = None,
        units: Mapping[str, str] | None = None,
    ) -> "Figure":
        """Each individual's estimates, and the check of the prior."""
        from uqpop.plots import plot

        return plot(self, quantities=quantities, units=units)

    @property
    def _warning(self) -> str:
        check = self.attrs.get("check", {})
        failed = [check["verdict"]] if check.get("passed") is False else []
        return "\n".join([*failed, *outlier_notes(self.attrs.get("outliers", ()))])

    def __repr__(self) -> str:
        return "\n".join(filter(None, [super().__repr__(), self._warning]))

    def _repr_html_(self) -> str | None:
        from html import escape

        page = super()._repr_html_()
        return f"{page}<p>{escape(self._warning)}</p>" if page and self._warning else page


class Run:
    """Answers a fleet's parts in turn, and keeps what its `attrs` need.

    The prior is checked on those parts, unless there is a `sample` of a larger fleet.
    """

    def __init__(
        self, question: Question, spread: Spread, sample: Measurements | None = None
    ) -> None:
        self.question, self.spread, self.sampled = question, spread, sample is not None
        self.calibration = Calibration(question.density, generator(question.request.seed))
        if sample is not None:
            self.calibration.add(sample)
        self.counts = dict.fromkeys(("ok", "atypical", "refused"), 0)
        self.outliers: list[Outlier] = []

    @property
    def attrs(self) -> dict[str, Any]:
        """The interval's level, the units, the count of each status, the check and any outliers."""
        level, units = self.question.level, dict(self.question.density.model.units)
        attrs = {"level": level, "units": units, "counts": dict(self.counts)}
        return attrs | {"check": self.calibration.result(), "outliers": list(self.outliers)}

    def result(self, measurements: Measurements, labels: pd.Index) -> FleetResult:
        """The results of a whole fleet."""
        result = FleetResult(pd.concat(self.tables([(measurements, labels)], len(labels))))
        result.index, result.attrs = labels, self.attrs
        return result

    def tables(self, parts: Iterable[Part], total: int | None) -> Iterator[pd.DataFrame]:
        """The results, in order, for each part of a fleet of `total`, if that is known."""
        question, density = self.question, self.question.density

        def prepared() -> Iterator[Part]:
            for measurements, labels in parts:
                measurements = requiring_readings(density, measurements)
                if not (question.earlier or self.sampled):
                    self.calibration.add(measurements)
                yield _continued(question, measurements), labels

        work, width = partial(_answer, question), len(header(question))
        for (measurements, labels), results in self.spread.map(work, prepared(), total, width):
            table = _table(results, labels, header(_with_unknowns(question, measurements)))
            for kind, count in status_counts(table).items():
                self.counts[kind] += count
            self.outliers += _outliers(density, results, labels)
            yield table


def status_counts(results: pd.DataFrame) -> dict[str, int]:
    """How many rows are "ok", "atypical" and "refused"."""
    counts = {kind: int((results["status"] == kind).sum()) for kind in ("ok", "atypical")}
    return counts | {"refused": len(results) - sum(counts.values())}


def _continued(question: Question, measurements: Measurements) -> Measurements:
    return (
        continued(replace(earlier, origin=0 * earlier.origin - 1), measurements)
        if (earlier := question.earlier)
        else measurements
    )


def _with_unknowns(question: Question, measurements: Measurements) -> Question:
    """The question, with whatever the noise leaves to be inferred."""
    unknowns = [name for entry in measurements.noises for name in entry.noise.unknowns(entry.name)]
    return replace(question, inferred=tuple(dict.fromkeys([*question.inferred, *unknowns])))


def _answer(question: Question, measurements: Measurements, advance: Any) -> Results:
    return answer_individuals(_with_unknowns(question, measurements), measurements, advance)


def _table(results: Results, index: pd.Index, columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(results.numbers, index, columns, copy=False)
    table["status"] = pd.array(results.status, dtype=str)
    return table


def _outliers(density: PriorDensity, results: Results, labels: pd.Index) -> list[Outlier]:
    found = (outliers_of(density.model, own, labels[who]) for who, own in results.discounted)
    return sorted((outlier for each in found for outlier in each), key=lambda outlier: outlier[2])


def require_room(table: Any, width: int) -> None:
    """Refuse a table whose results, with so many numbers a row, would not fit in memory."""
    if isinstance(table, pd.DataFrame) and len(table) > (
        most := min(MOST_ROWS, MOST_NUMBERS // width)
    ):
        raise UqpopError(
            f"The table has {len(table):,} rows; the limit in memory is {most:,}. uq.infer_file "
            "takes a file of any length."
        )


def infer_fleet(
    density: PriorDensity,
    earlier: Measurements | None,
    table: pd.DataFrame,
    noise: Mapping[Any, Any] | None,
    conditions: Mapping[str, Any] | None,
    options: Options,
    spread: Spread,
    faults: pd.Series | None = None,
) -> FleetResult:
    """The body of `Prior.infer_fleet`."""
    run = Run(Question.of(density, earlier, options), spread)
    require_room(table, len(header(run.question)))
    return run.result(*read_fleet(density, table, noise, conditions, faults))


def predict_fleet(
    density: PriorDensity,
    earlier: Measurements | None,
    table: pd.DataFrame,
    noise: Mapping[Any, Any] | None,
    conditions: Mapping[str, Any] | None,
    options: Options,
    spread: Spread,
) -> pd.DataFrame:
    """The body of `Prior.predict_fleet`."""
    question = Question.of(density, earlier, options)
    if not (columns := question.header(question.predicted)):
        raise UqpopError("outputs must name at least one output to predict.")
    require_room(table, len(columns))
    if isinstance(table, pd.DataFrame) and not any(
        name in density.model.layout.columns or name in density.model.layout.shapes
        for name in table
    ):
        table = table.assign(**{question.predicted[0]: np.nan})  # every row is a question
    measurements, labels = read_fleet(density, table, noise, conditions)
    whole, outliers = Results.blank(len(table), len(columns)), []
    parts = [(_continued(question, measurements), labels)]
    for (piece, own), results in spread.map(
        partial(predict_rows, question), parts, len(labels), len(columns)
    ):
        asked = piece.origin >= 0
        whole.numbers[piece.origin[asked]] = results.numbers[asked]
        whole.status[piece.origin[asked]] = results.status[asked]
        outliers += _outliers(density, results, own)
    result = _table(whole, table.index, columns)
    result.attrs = {
        "level": question.level,
        "units": dict(density.model.units),
        "outliers": outliers,
    }
    return result
