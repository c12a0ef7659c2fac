"""The table of results: a row for each individual, with its parameters and predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Prior
from uqpop.inference.fleet import Options, Spread, infer_fleet
from uqpop.inference.fleet.results import MOST_NUMBERS, MOST_ROWS
from uqpop.models import Model
from uqpop.study.individuals import Fleet
from uqpop.study.noises import noise_models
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
    table, noise = fleet.table, fleet.stated_noise
    return infer_fleet(prior.density, None, table, noise, None, options, Spread(), fleet.faults)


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
    data, noise, normal = {}, dict[str, Any](fleet.laws), set(fleet.normal)
    for column in np.flatnonzero(measured.any(axis=0)):
        name, rows = fleet.data.columns[column], measured[:, column]
        data[name] = values[rows, column]
        if name in normal:
            noise[name] = levels[rows, column]
    known = fleet.conditions.iloc[places]
    read = measured.any(axis=1)
    return data, noise, {name: _condition(known[name].to_numpy()[read]) for name in known}


def _condition(values: FloatArray) -> FloatArray:
    """One value, or one for each row that was read."""
    return values[:1] if (values == values[0]).all() else values
