"""A study's table of the population, and its noise."""

from typing import Any

import numpy as np
import pandas as pd

from uqpop.data.long import POSITION_TOLERANCE
from uqpop.errors import UqpopError, quoted
from uqpop.study.file import Study
from uqpop.study.outputs import Vocabulary, level
from uqpop.study.schema import Population
from uqpop.study.tables import (
    measured_columns,
    nothing_measured,
    output_columns,
    read_section,
    require_whole_curves,
)


def read_population(
    study: Study, section: Population, vocabulary: Vocabulary
) -> tuple[pd.DataFrame, dict[str, float] | None]:
    """The population's table and the noise of its columns. An identifier recurs with repeats."""
    varying = [name for name in vocabulary.conditions if name not in section.conditions]
    vocabulary.require_outputs(section.noise)
    require_whole_curves(section, vocabulary, {})
    required, optional = output_columns(section, vocabulary)
    # An output whose noise is stated is meant to be there, and must not be missed unnoticed.
    required = [*varying, *(required or section.noise)]
    if required or optional:  # with neither, only a run will tell what to look for
        optional = [*section.conditions, *optional]
    table = read_section(
        study, section, required, optional, vocabulary.units, repeats=section.repeats
    )
    for name in table.columns.intersection(list(section.conditions)):
        shared = section.conditions[name]
        if not np.allclose(table[name].dropna(), shared, rtol=POSITION_TOLERANCE, atol=0):
            raise UqpopError(
                f'conditions gives everyone "{name}" = {shared:g}, but {section.table} has a '
                "column of other values for it. Take it out of conditions to use the column."
            )
    measured = measured_columns(section, table, vocabulary.conditions, vocabulary)
    if not measured and (outputs := section.outputs or vocabulary.outputs or section.noise):
        raise nothing_measured(section, outputs)
    table = table[[*measured, *varying]]
    if not section.noise:
        return table, _scatter_of_repeats(table, varying) or None
    noise: dict[str, Any] = {name: level(name, section.noise, vocabulary) for name in measured}
    if silent := [name for name in measured if noise[name] is None]:
        raise UqpopError(f"noise has no value for {quoted(silent)}. Give one, or list outputs.")
    return table, noise


def _scatter_of_repeats(table: pd.DataFrame, conditions: list[str]) -> dict[str, float]:
    """Each column's pooled sd among rows that share an individual and its conditions, if any."""
    if table.index.is_unique:
        return {}
    keys = [table.index, *(table[name].to_numpy() for name in conditions)]
    groups = table.drop(columns=conditions).groupby(keys)
    freedom = (groups.count() - 1).clip(lower=0)
    variances = (groups.var() * freedom).sum() / freedom.sum()
    return dict(np.sqrt(variances[variances > 0]).items())
