"""A study's table of the population, and its noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqpop.data.header import Names
from uqpop.data.long import POSITION_TOLERANCE
from uqpop.errors import UqpopError, quoted
from uqpop.study.file import Study
from uqpop.study.noises import noise_models
from uqpop.study.outputs import Vocabulary, curve_of, level
from uqpop.study.plan import planned_columns
from uqpop.study.schema import Population
from uqpop.study.tables import (
    FAULT,
    measured_columns,
    nothing_measured,
    output_columns,
    read_section,
    require_whole_curves,
)


def read_population(
    study: Study, section: Population, vocabulary: Vocabulary, extra: Sequence[str] = ()
) -> tuple[pd.DataFrame, dict[str, Any] | None]:
    """The population's table, with any `extra` columns of numbers, and the noise that is stated."""
    history = study.spec.model.history
    varying = [name for name in vocabulary.conditions if name not in section.conditions]
    vocabulary.require_outputs(section.noise)
    require_whole_curves(section, vocabulary, {})
    if outputs := [name for name in section.covariates if name in (vocabulary.outputs or ())]:
        raise UqpopError(f"{quoted(outputs)} is an output of the model, and so no covariate.")
    required, optional = output_columns(section, vocabulary)
    # An output whose noise is stated is meant to be there, and must not be missed unnoticed.
    required = [*varying, *extra, *(required or section.noise)]
    if required or optional:  # with neither, only a run will tell what to look for
        optional = [*section.conditions, *optional]
    covariates = [name for name in section.covariates if name not in varying]
    table = read_section(
        study,
        section,
        required,
        optional,
        vocabulary.units,
        covariates,
        vocabulary.categories,
        repeats=section.repeats or history,
        faults=FAULT,
        row_numbers=True,
    )
    if (plan := study.spec.forecast) and not extra:  # the back-test will read these
        later = Names(
            [section.columns.get(name, name) for name in [plan.ends, *planned_columns(study.spec)]]
        )
        table.attrs["unread"] = [
            n for n in table.attrs.get("unread", ()) if not later.count_in([n])
        ]
    if len(bad := np.flatnonzero(table[FAULT] != "")):
        who = f' This is {section.identifier} "{table.index[bad[0]]}".' * bool(section.identifier)
        raise UqpopError(f"{section.table}, {table[FAULT].iloc[bad[0]]}{who}")
    for name in table.columns.intersection(list(section.conditions)):
        shared = section.conditions[name]
        if history:  # the value fills the empty cells, as between two doses
            varying.append(name)
        elif not _agrees(table[name].dropna(), shared):
            raise UqpopError(
                f'conditions gives everyone "{name}" = {shared!r}, but {section.table} has a '
                "column of other values for it. Take it out of conditions to use the column."
            )
    others = [*vocabulary.conditions, *covariates, *extra, FAULT]
    measured = measured_columns(section, table, others, vocabulary)
    if not measured and (named := section.outputs or vocabulary.outputs or section.noise):
        raise nothing_measured(section, named)
    table = table[list(dict.fromkeys([*measured, *varying, *covariates, *extra]))]
    stated, noise = noise_models(section.noise, "noise"), {}
    for name in measured:
        key = name if name in stated else curve_of(name)
        if isinstance(section.noise.get(key), dict):
            noise[key] = stated[key]
        elif key in stated:
            noise[name] = level(name, stated, vocabulary)
    return table, noise or None


def _agrees(column: pd.Series, value: float | str) -> bool:
    if isinstance(value, str) or column.dtype == object:
        return bool((column == value).all())
    return np.allclose(column, value, rtol=POSITION_TOLERANCE, atol=0)
