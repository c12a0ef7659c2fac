"""The table of results: a row for each individual, with its parameters and predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, IntArray, seed_number
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Posterior, Prior
from uqpop.inference.engine import answer_one
from uqpop.inference.fleet import Options, Spread, infer_fleet
from uqpop.inference.fleet.results import MOST_NUMBERS, MOST_ROWS
from uqpop.inference.fleet.running import read_fleet
from uqpop.inference.solving import Request
from uqpop.likelihood.noise.entries import with_defaults
from uqpop.models import Model
from uqpop.study.individuals import Fleet
from uqpop.study.noises import noise_models
from uqpop.study.outputs import covered
from uqpop.study.schema import Prediction, StudyFile

# An individual who is sampled on its own takes a millisecond or two, so this many repay the
# seconds that it takes to start other processes.
WORTH_WORKERS = 4000


def workers_for(spec: StudyFile, individuals: int, slow: bool) -> int | None:
    """The number of processes for a fleet; None for one on each core."""
    if spec.infer.workers or not spec.model.parallel:
        return spec.infer.workers if spec.model.parallel else 1
    return None if slow and individuals >= WORTH_WORKERS else 1


def require_room(model: Model, fleet: Fleet, predicted: Sequence[str], quantiles: int) -> None:
    """Refuse a table of results that `infer_fleet` would not hold in memory either."""
    quantities = len(model.initial) + len(predicted)
    most = min(MOST_ROWS, MOST_NUMBERS // ((4 + quantiles) * quantities))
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
    fleet.require_noise(prior.noise)
    options = Options(
        level=spec.infer.interval,
        quantiles=spec.infer.quantiles,
        predict=predicted,
        predict_conditions=ask.conditions if ask else None,
        predict_noise=_predicted_noise(ask, prior, predicted) if ask else None,
        method=spec.infer.method,
        seed=spec.seed,
    )
    # Individuals without conditions or covariates share their samples, and take microseconds.
    slow = bool(len(prior.model.conditions) or prior.density.covariate_names)
    table, spread = fleet.table, Spread(workers=workers_for(spec, len(fleet), slow))
    return infer_fleet(
        prior.density, None, table, fleet.stated_noise, None, options, spread, fleet.faults
    )


def _predicted_noise(
    ask: Prediction, prior: Prior, columns: Sequence[str]
) -> dict[str, Any] | None:
    noise = noise_models(ask.noise, "predict.noise")
    if ask.with_noise:
        noise = with_defaults(prior.model, noise, prior.noise)
        if silent := [name for name in columns if not covered(name, noise)]:
            raise UqpopError(
                f"predict.with_noise needs the noise of {quoted(silent)}, which no table of the "
                "population shows. State it in predict.noise."
            )
    return noise or None


def posterior_of(spec: StudyFile, prior: Prior, one: Fleet) -> Posterior:
    """The posterior of a fleet of one."""
    read = read_fleet(prior.density, one.table, one.stated_noise, None, one.faults)[0]
    if read.faults[0]:
        raise UqpopError(read.faults[0])
    density, read = prior.density.of_individual(read), replace(read, covariates={})
    request = Request(spec.infer.method, seed=seed_number(spec.seed))
    return Posterior(density, prior.check, read, answer_one(density, read, request)[0], 0)


def measurements(
    fleet: Fleet, places: IntArray
) -> tuple[dict[str, FloatArray], dict[str, Any], dict[str, FloatArray]]:
    """The data, noise and conditions of the individual in these rows, as `infer` takes them."""
    if fault := next(filter(None, fleet.faults.iloc[places]), None):
        raise UqpopError(fault)
    values = fleet.data.iloc[places].to_numpy()
    measured = pd.notna(values)  # a cell may be a range
    if not measured.any():
        raise UqpopError(f"Nothing was measured: it has no {quoted(fleet.data)}.")
    data, noise, levels = {}, dict[str, Any](fleet.laws), fleet.noise.iloc[places]
    for column in np.flatnonzero(measured.any(axis=0)):
        name, rows = fleet.data.columns[column], measured[:, column]
        data[name] = values[rows, column]
        if name in levels:
            noise[name] = levels[name].to_numpy()[rows]
    known = fleet.conditions.iloc[places]
    read = measured.any(axis=1)
    return data, noise, {name: _condition(known[name].to_numpy()[read]) for name in known}


def _condition(values: FloatArray) -> FloatArray:
    """One value, or one for each row that was read."""
    return values[:1] if (values == values[0]).all() else values
