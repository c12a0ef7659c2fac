"""A study's individuals, from a table or written out, in one form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import BoolArray, IntArray
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.likelihood.noise import Noise
from uqpop.study.file import Study
from uqpop.study.noises import noise_models
from uqpop.study.outputs import Vocabulary, covered, curve_of, level
from uqpop.study.schema import Individual, Individuals, NoiseColumn
from uqpop.study.tables import (
    measured_columns,
    nothing_measured,
    output_columns,
    read_section,
    require_whole_curves,
)

_FAULT = " fault"  # no header can be called this, since headers lose their spaces


@dataclass(frozen=True)
class Fleet:
    """Tables with one index, of identifiers. An identifier recurs where a measurement does."""

    data: pd.DataFrame  # a column for each measured column of the model; NaN is not measured
    noise: pd.DataFrame  # the standard deviation of each value in `data`, unless it has a law
    conditions: pd.DataFrame
    faults: pd.Series  # why a row could not be read, or ""
    laws: dict[str, Noise]  # the noise models, each by its output or column

    def __len__(self) -> int:
        return self.data.index.nunique()

    @property
    def normal(self) -> list[str]:
        """The measured columns whose noise is a stated standard deviation."""
        stated = self.noise.notna().any()
        return [name for name in self.data if stated[name] or not covered(name, self.laws)]

    @property
    def table(self) -> pd.DataFrame:
        """Everything in one table, as the fleet calls take it."""
        return pd.concat([self.data, self.conditions], axis=1)

    @property
    def stated_noise(self) -> dict[str, Any]:
        """The `noise` that goes with `table`."""
        return self.laws | {name: self.noise[name] for name in self.normal}

    def only(self, rows: BoolArray) -> "Fleet":
        """The fleet of these rows."""
        parts = self.data[rows], self.noise[rows], self.conditions[rows], self.faults[rows]
        return Fleet(*parts, self.laws)

    def places(self) -> Iterator[IntArray]:
        """Each individual's rows, in the order of first appearance."""
        who, _ = pd.factorize(self.data.index)
        order, ends = np.argsort(who, kind="stable"), np.cumsum(np.bincount(who))
        return (order[start:end] for start, end in pairwise([0, *ends]))


def read_fleet(study: Study, vocabulary: Vocabulary) -> Fleet:
    """The individuals of the study."""
    spec = study.spec
    with study.about("noise"):
        vocabulary.require_outputs(spec.noise)
    if spec.individuals:
        with study.about("individuals"):
            return _from_table(study, spec.individuals, vocabulary)
    if not spec.individual:
        raise UqpopError(
            f"{study.path.name} has no one to infer. Add [individuals] with a table, or an "
            "[[individual]] with its data."
        )
    rows: list[tuple[str, dict[str, Any], dict[str, Any], dict[str, float]]] = []
    for number, entry in enumerate(spec.individual, 1):
        with study.about(f"individual #{number}"):
            name = str(number if entry.id is None else entry.id)
            if any(name == row[0] for row in rows):
                raise UqpopError(f'The id "{name}" is taken. Repeats go in one list under data.')
            data, noise = _written_out(entry, spec.noise, vocabulary)
            rows += [(name, repeat, noise, entry.conditions) for repeat in data]
    names, *parts = zip(*rows, strict=True)
    index = pd.Index(names, name="individual")
    values, levels, conditions = (pd.DataFrame(list(part), index, dtype=float) for part in parts)
    return Fleet(values, levels, conditions, pd.Series("", index), _laws(spec.noise, values))


def _laws(stated: Mapping[str, Any], data: pd.DataFrame) -> dict[str, Noise]:
    """The noise models that apply to a measured column."""
    used = {name if name in stated else curve_of(name) for name in data}
    laws = noise_models(stated, "noise").items()
    return {name: law for name, law in laws if name in used and isinstance(law, Noise)}


def require_conditions(given: Mapping[str, float], vocabulary: Vocabulary) -> None:
    """Refuse unless there is a value for each of the model's conditions, and no other."""
    require_known(given, vocabulary.conditions, "condition")
    if missing := [name for name in vocabulary.conditions if name not in given]:
        raise UqpopError(f"conditions needs a value for {quoted(missing)}.")


def _written_out(
    entry: Individual, shared: Mapping[str, Any], vocabulary: Vocabulary
) -> tuple[list[dict[str, float]], dict[str, Any]]:
    """An individual's data, a row for each repeat, and the noise of each column."""
    vocabulary.require_outputs([*entry.data, *entry.noise])
    require_conditions(entry.conditions, vocabulary)
    repeats: dict[str, list[float]] = {}
    for name, value in entry.data.items():
        values, columns = value if isinstance(value, list) else [value], vocabulary.columns(name)
        if columns != [name] and len(values) != len(columns):
            raise UqpopError(
                f'"{name}" has {len(columns)} values, not {len(values)}. To give only some, name '
                f'them, as in "{columns[0]}" = 1.0.'
            )
        for column, reading in zip(columns * len(values), values, strict=False):
            repeats.setdefault(column, []).append(reading)
    if not repeats:
        raise UqpopError("data is empty. Give at least one measurement.")
    noise = {}
    for name in repeats:
        found = level(name, entry.noise, vocabulary) or level(name, shared, vocabulary)
        if isinstance(level(name, shared, vocabulary), dict):
            if not isinstance(found, dict):
                raise UqpopError(f'"{name}" has a noise model in [noise], which all must share.')
            found = np.nan
        noise[name] = found.default if isinstance(found, NoiseColumn) else found
    _require_noise(noise)
    depth = max(map(len, repeats.values()))
    return [{n: v[k] for n, v in repeats.items() if k < len(v)} for k in range(depth)], noise


def _require_noise(noise: Mapping[str, object]) -> None:
    if silent := [name for name, value in noise.items() if value is None]:
        raise UqpopError(
            f"There are data on {quoted(silent)} but no noise. Add it to [noise]; or, for a table, "
            "list the outputs to use in outputs."
        )


def _from_table(study: Study, section: Individuals, vocabulary: Vocabulary) -> Fleet:
    require_known(section.conditions, vocabulary.conditions, "condition")
    stated = study.spec.noise
    varying = [name for name in vocabulary.conditions if name not in section.conditions]
    gauges = {name: item.column for name, item in stated.items() if isinstance(item, NoiseColumn)}
    units = {column: vocabulary.units.get(curve_of(name), "") for name, column in gauges.items()}
    if not stated:
        raise UqpopError("Add [noise], with the standard deviation of each output's readings.")
    require_whole_curves(section, vocabulary, gauges)
    required, optional = output_columns(section, vocabulary, stated)
    table = read_section(
        study,
        section,
        [*varying, *gauges.values(), *required],
        [*section.conditions, *optional],
        units | dict(vocabulary.units),
        repeats=section.repeats,
        faults=_FAULT,
    )
    if section.identifier is None:
        table.index = pd.RangeIndex(1, len(table) + 1, name="individual")
    others = [*vocabulary.conditions, *gauges.values(), _FAULT]
    data = table[measured_columns(section, table, others, vocabulary)]
    if data.empty:
        fault = next(filter(None, table[_FAULT]), "")
        raise nothing_measured(section, section.outputs or stated, fault)
    noise = {name: level(name, stated, vocabulary) for name in data}
    _require_noise(noise)
    levels = {name: _per_row(name, item, table) for name, item in noise.items()}
    conditions = _spread(table.reindex(columns=vocabulary.conditions).fillna(section.conditions))
    return Fleet(
        data, pd.DataFrame(levels, table.index), conditions, table[_FAULT], _laws(stated, data)
    )


def _spread(conditions: pd.DataFrame) -> pd.DataFrame:
    """A condition that has one value for an individual may stand in just one of its rows."""
    if conditions.index.is_unique or conditions.notna().all(axis=None):
        return conditions
    own = conditions.groupby(level=0)
    least, most = own.transform("min").to_numpy(), own.transform("max").to_numpy()
    return conditions.mask(least == most, least)


def _per_row(column: str, stated: Any, table: pd.DataFrame) -> Any:
    """A column's noise in each row. A long table may give it for each place on a curve."""
    if not isinstance(stated, NoiseColumn):
        return np.nan if isinstance(stated, dict) else stated
    placed = stated.column + "".join(column.partition("[")[1:])
    if placed not in table and stated.column not in table:
        raise UqpopError(f'The noise of "{column}" needs a column "{placed}".')
    values = table[placed if placed in table else stated.column]
    return values.fillna(stated.default or np.nan).to_numpy()
