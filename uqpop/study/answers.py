"""The table of results: a row for each individual, with its parameters and predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Prior
from uqpop.study.individuals import Fleet
from uqpop.study.schema import StudyFile

STATISTICS = ("mean", "sd", "low", "high")
MEASURES = ("log_evidence", "information_gain", "p_value")


def answer_fleet(
    spec: StudyFile, prior: Prior, fleet: Fleet, predicted: Sequence[str]
) -> pd.DataFrame:
    """Every individual's row. One that has no answer, or no prediction, says why in `status`."""
    rows: list[dict[str, Any]] = []
    for places in fleet.places():
        row: dict[str, Any] = {}
        rows.append(row)
        try:
            data, noise, conditions = measurements(fleet, places)
            posterior = prior.infer(
                data, noise, spec.infer.method, conditions=conditions, seed=spec.seed
            )
            row |= {name: getattr(posterior, name) for name in (*MEASURES, "status")}
            row |= _summary(posterior, prior.names, spec.infer.interval)
            if ask := spec.predict:
                future = posterior.predict(
                    ask.noise or None,
                    outputs=ask.outputs,
                    conditions=ask.conditions,
                    seed=spec.seed,
                )
                row |= _summary(future, predicted, spec.infer.interval)
        except UqpopError as error:
            row["status"] = str(error)
    names = [f"{name}_{kind}" for name in (*prior.names, *predicted) for kind in STATISTICS]
    return pd.DataFrame(rows, fleet.data.index.unique(), [*names, *MEASURES, "status"])


def measurements(
    fleet: Fleet, places: IntArray
) -> tuple[dict[str, FloatArray], dict[str, float], dict[str, FloatArray]]:
    """The data, noise and conditions of the individual in these rows, as `infer` takes them."""
    if fault := next(filter(None, fleet.faults.iloc[places]), None):
        raise UqpopError(fault)
    values, levels = (part.iloc[places].to_numpy() for part in (fleet.data, fleet.noise))
    measured = ~np.isnan(values)
    if not measured.any():
        raise UqpopError(f"Nothing was measured: it has no {quoted(fleet.data)}.")
    data, noise = {}, {}
    for column in np.flatnonzero(measured.any(axis=0)):
        name, rows = fleet.data.columns[column], measured[:, column]
        stated = np.unique(levels[rows, column])
        if len(stated) > 1 or np.isnan(stated[0]):
            raise UqpopError(f'The noise of "{name}" needs one value, the same for its repeats.')
        data[name], noise[name] = values[rows, column], float(stated[0])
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


def _summary(result: Any, names: Sequence[str], share: float) -> dict[str, float]:
    interval = result.interval(share)
    row: dict[str, float] = {}
    for name in names:
        values = (result.mean[name], result.sd[name], *interval[name])
        row |= {f"{name}_{kind}": float(v) for kind, v in zip(STATISTICS, values, strict=True)}
    return row
