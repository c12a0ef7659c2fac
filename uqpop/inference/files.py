"""A fleet of any length, from one table file to another."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import Seed
from uqpop.data import read_chunks, write_chunks
from uqpop.errors import UqpopError, require_known
from uqpop.files import PathLike
from uqpop.inference.fleet.question import Options, Question
from uqpop.inference.fleet.results import Run
from uqpop.inference.fleet.running import Part, Spread, read_fleet
from uqpop.inference.prior import Prior
from uqpop.likelihood.noise.independent import as_noise
from uqpop.likelihood.table import noise_columns

DIALECT = ("separator", "decimal", "encoding", "header", "sheet", "censored", "keep_summaries")
_FAULT = " fault"  # no header can be called this, since headers lose their spaces


def infer_file(
    prior: Prior,
    source: PathLike,
    target: PathLike,
    noise: Mapping[Any, Any] | None = None,
    quantiles: Sequence[float] = (),
    *,
    identifier: str | None = None,
    dialect: Mapping[str, Any] | None = None,
    level: float = 0.9,
    conditions: Mapping[str, Any] | None = None,
    predict: Sequence[str] | str = (),
    predict_conditions: Mapping[str, Any] | None = None,
    predict_noise: Mapping[Any, Any] | None = None,
    method: str = "auto",
    progress: bool | None = None,
    workers: int | None = 1,
    scheduler: Any = None,
    seed: Seed = None,
) -> dict[str, Any]:
    """`infer_fleet` from one table file to another, a piece at a time.

    Parameters
    ----------
    prior : Prior
    source, target : path
        The readings and the results. `target` changes only once every row is answered.
    identifier : str, optional
        The column that names each individual, whose rows must follow one another. Without it,
        each row is an individual, named by its place in the table, from 1.
    dialect : mapping, optional
        `read_table`'s options on how the file was saved, and `censored`.
    noise, quantiles, level, conditions, predict, predict_conditions, predict_noise
        As for `infer_fleet`, but a noise for each row must be a column of the file.
    method, progress, workers, scheduler, seed
        As for `infer_fleet`.

    Returns
    -------
    dict
        The `attrs` of `infer_fleet`'s result.

    Examples
    --------
    >>> table.to_csv("parts.csv")
    >>> attrs = uq.infer_file(prior, "parts.csv", "answers.csv", identifier="serial")
    >>> attrs["counts"]["ok"]
    12
    """
    if not isinstance(prior, Prior):
        raise UqpopError(f"prior must be a prior or a posterior, not {type(prior).__name__}.")
    options = Options(level, quantiles, predict, predict_conditions, predict_noise, method, seed)
    density, model = prior.density, prior.model
    run = Run(
        Question.of(density, prior.measurements, options), Spread(progress, workers, scheduler)
    )
    require_known(dialect or {}, DIALECT, "option of dialect")
    if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
        raise UqpopError(f"The results would replace the readings in {source}. Name another file.")
    if noise is not None and hasattr(noise, "items"):
        noise = {name: _for_any_rows(entry) for name, entry in noise.items()}
    covariates = density.law.coding.covariates if density.law else ()
    named = [each.name for each in covariates if each.levels or each.dated]
    chunks = read_chunks(
        source,
        list(dict.fromkeys(noise_columns(noise))),
        optional=[*model.layout.shapes, *model.conditions.names, *density.covariate_names],
        text=[*model.conditions.categories, *named],
        identifier=identifier,
        repeats=True,
        units=model.units,
        faults=_FAULT,
        **(dialect or {}),
    )

    def parts() -> Iterator[Part]:
        for chunk in _whole_individuals(chunks) if identifier else chunks:
            measurements, labels = read_fleet(density, chunk, noise, conditions, chunk[_FAULT])
            yield measurements, labels if identifier else (labels + 1).rename("individual")

    write_chunks(run.tables(parts(), None), target)
    return run.attrs


def _for_any_rows(noise: Any) -> Any:
    """Here a list is never one value for each row, however long a piece is."""
    if isinstance(noise, pd.Series):
        raise UqpopError("A file's noise for each row must be in the file: name its column.")
    return as_noise(noise) if isinstance(noise, list | tuple | np.ndarray) else noise


def _whole_individuals(chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The pieces, with the rows of an individual that two of them share moved to the later one."""
    held = None
    for chunk in chunks:
        if held is not None and len(chunk):
            shared = held.index == chunk.index[0]
            chunk, held = pd.concat([held[shared], chunk]), held[~shared]
            yield from [held] * bool(len(held))
        held = chunk if held is None or len(chunk) else held
    assert held is not None
    yield held
