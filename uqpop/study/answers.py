"""The table of results: a row for each individual, with its parameters and predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Prior
from uqpop.inference.fleet import FleetResult
from uqpop.inference.fleet.individuals import Individuals, read_individuals
from uqpop.inference.fleet.run import Options, Run
from uqpop.inference.fleet.tables import MOST_NUMBERS, MOST_ROWS
from uqpop.models import Model
from uqpop.study.individuals import Fleet
from uqpop.study.noises import noise_models
from uqpop.study.outputs import covered
from uqpop.study.schema import StudyFile


def require_room(model: Model, fleet: Fleet, predicted: Sequence[str]) -> None:
    """Refuse a table of results that `infer_fleet` would not hold in memory either."""
    quantities = len(model.initial) + len(predicted)
    most = min(MOST_ROWS, MOST_NUMBERS // (4 * quantities))
    if len(fleet) > most:
        raise UqpopError(
            f"There are {len(fleet):,} individuals; with {quantities:,} quantities for each, "
            f"a study takes {most:,}. Predict fewer columns, or split the table. In Python, "
            "uq.infer_file takes a file of any length."
        )


def answer_fleet(
    spec: StudyFile, prior: Prior, fleet: Fleet, predicted: Sequence[str]
) -> pd.DataFrame:
    """Every individual's row. One that has no answer, or no prediction, says why in `status`."""
    ask = spec.predict
    options = Options(
        level=spec.infer.interval,
        predict=predicted,
        predict_conditions=ask.conditions if ask else None,
        predict_noise=noise_models(ask.noise, "predict.noise") if ask and ask.noise else None,
        method=spec.infer.method,
        seed=spec.seed,
    )
    run = Run(prior, options)
    individuals, identifiers = _individuals(prior.model, fleet)
    table = FleetResult(pd.concat(run.tables([(individuals, identifiers)], len(identifiers))))
    table.attrs = run.attrs
    return table


def _individuals(model: Model, fleet: Fleet) -> tuple[Individuals, pd.Index]:
    """One row for each individual. Those who have several keep them all as their repeats."""
    first = ~fleet.data.index.duplicated() if fleet.data.index.has_duplicates else slice(None)
    table = pd.concat([part[first] for part in (fleet.data, fleet.conditions)], axis=1)
    noise = fleet.laws | {name: fleet.noise[name].to_numpy()[first] for name in _normal(fleet)}
    individuals = read_individuals(model, table, noise, None, fleet.faults[first])
    for row, places in enumerate(fleet.places() if len(table) < len(fleet.data) else ()):
        if len(places) > 1:
            try:
                individuals.repeats[row], individuals.faults[row] = measurements(fleet, places), ""
            except UqpopError as error:
                individuals.faults[row] = str(error)
    return individuals, table.index


def _normal(fleet: Fleet) -> list[str]:
    """The measured columns whose noise is a standard deviation."""
    return [n for n in fleet.data if not covered(n, fleet.laws) or fleet.noise[n].notna().any()]


def measurements(
    fleet: Fleet, places: IntArray
) -> tuple[dict[str, FloatArray], dict[str, Any], dict[str, FloatArray]]:
    """The data, noise and conditions of the individual in these rows, as `infer` takes them."""
    if fault := next(filter(None, fleet.faults.iloc[places]), None):
        raise UqpopError(fault)
    values, levels = (part.iloc[places].to_numpy() for part in (fleet.data, fleet.noise))
    measured = pd.notna(values)  # a cell may be a range
    if not measured.any():
        raise UqpopError(f"Nothing was measured: it has no {quoted(fleet.data)}.")
    data, noise, normal = {}, dict[str, Any](fleet.laws), set(_normal(fleet))
    for column in np.flatnonzero(measured.any(axis=0)):
        name, rows = fleet.data.columns[column], measured[:, column]
        data[name], stated = values[rows, column], np.unique(levels[rows, column])
        if name not in normal:
            continue
        if len(stated) > 1 or np.isnan(stated[0]):
            raise UqpopError(f'The noise of "{name}" needs one value, the same for its repeats.')
        noise[name] = float(stated[0])
    known = fleet.conditions.iloc[places]
    read = measured.any(axis=1)
    return data, noise, {name: _condition(name, known[name].to_numpy(), read) for name in known}


def _condition(name: str, values: FloatArray, read: Any) -> FloatArray:
    """One value, which may stand in just one of the rows; or one for each row that was read."""
    if len(stated := np.unique(values[~np.isnan(values)])) == 1:
        return stated
    if np.isnan(values[read]).any():
        raise UqpopError(f'The condition "{name}" is empty. Fill it in.')
    return values[read]
