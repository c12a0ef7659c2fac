"""The two ways in: a DataFrame, or a file of any length."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.inference.fleet.individuals import read_individuals
from uqpop.inference.fleet.run import Options, Run
from uqpop.inference.noise.independent import as_noise
from uqpop.inference.prior import Prior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A result in memory; 2 GB of numbers at most. A file may be longer.
MOST_ROWS, MOST_NUMBERS = 10_000_000, 250_000_000
_FAULT = " fault"  # no header can be called this, since headers lose their spaces


class FleetResult(pd.DataFrame):
    """A row of results for each individual. `attrs["check"]` is the fleet's check of the prior."""

    @property
    def _constructor(self) -> type["FleetResult"]:
        return FleetResult

    def plot(self, **options: Any) -> "Figure":
        """Each individual's estimates, and the check of the prior."""
        from uqpop.plots import plot

        return plot(self, **options)

    @property
    def _warning(self) -> str:
        check = self.attrs.get("check", {})
        return check["verdict"] if check.get("passed") is False else ""

    def __repr__(self) -> str:
        return "\n".join(filter(None, [super().__repr__(), self._warning]))

    def _repr_html_(self) -> str | None:
        from html import escape

        page = super()._repr_html_()
        return f"{page}<p>{escape(self._warning)}</p>" if page and self._warning else page


def infer_fleet(
    prior: Prior, table: pd.DataFrame, noise: Mapping[str, Any], **options: Any
) -> FleetResult:
    """What `prior.infer` gives for each row of `table`, with the table's index.

    `table` has a column for each measured output, and for each condition that differs between
    rows. An empty cell is not measured, and other columns are ignored. `noise` maps an output to
    anything that `infer` takes, to the name of a column, or to an array or Series with a value for
    each row.

    The result has `<parameter>_mean`, `_sd`, `_low` and `_high`, `log_evidence`,
    `information_gain`, `p_value`, and `status`: "ok", "atypical" or why there is no answer.

    level: the probability of each interval, 0.9.
    conditions: values for conditions that have no column, or an empty cell.
    predict: outputs that get the same four columns. `predict_conditions` replace the row's own,
        and `predict_noise` makes it the prediction of a measurement.
    method, seed: as for `infer`.
    progress: whether to show a bar; by default, on a terminal.
    workers, scheduler: the number of processes, 1; or the address of a Dask scheduler.
    """
    if not isinstance(table, pd.DataFrame):
        raise UqpopError(
            f"table must be a DataFrame with one row per individual, not {type(table).__name__}. "
            "uq.read_table reads one from a file, and uq.infer_file takes a file of any length."
        )
    run = Run(prior, Options.of(options))
    most = min(MOST_ROWS, MOST_NUMBERS // len(run.question.header))
    if len(table) > most:
        raise UqpopError(
            f"The table has {len(table):,} rows; the limit in memory is {most:,}. uq.infer_file "
            "takes a file of any length."
        )
    individuals = read_individuals(prior.model, table, noise, run.options.conditions)
    result = FleetResult(pd.concat(run.tables([(individuals, table.index)], len(table))))
    result.index, result.attrs = table.index, run.attrs
    return result


def infer_file(
    prior: Prior,
    source: PathLike,
    target: PathLike,
    noise: Mapping[str, Any],
    *,
    identifier: str | None = None,
    dialect: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """`infer_fleet` from one table file to another, a piece at a time. It returns the `attrs`.

    Each result starts with the `identifier` column, or else with its place in the table, from 1.
    `dialect` has `read_table`'s options on how the file was saved. `target` changes only once
    every row is answered.
    """
    from uqpop.data import read_chunks, write_chunks

    model, run = prior.model, Run(prior, Options.of(options))
    if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
        raise UqpopError(f"The results would replace the readings in {source}. Name another file.")
    entries = list(noise.values()) if hasattr(noise, "values") else []
    if any(isinstance(entry, pd.Series) for entry in entries):
        raise UqpopError("A file's noise for each row must be in the file: name its column.")
    gauges = [entry for entry in entries if isinstance(entry, str)]
    if entries:  # here a list is never one value for each row, however long a piece is
        lists = {n: e for n, e in noise.items() if isinstance(e, list | tuple | np.ndarray)}
        noise = {**noise, **{name: as_noise(entry) for name, entry in lists.items()}}
    chunks = read_chunks(
        source,
        list(dict.fromkeys(gauges)),
        optional=[*model.layout.shapes, *model.conditions.names],
        identifier=identifier,
        units=model.units,
        faults=_FAULT,
        **(dialect or {}),
    )
    parts = (
        (
            read_individuals(model, chunk, noise, run.options.conditions, chunk[_FAULT]),
            chunk.index if identifier else (chunk.index + 1).rename("individual"),
        )
        for chunk in chunks
    )
    write_chunks(run.tables(parts, None), target)
    return run.attrs
