"""A study's individuals, from a table or written out, in one form."""

from collections.abc import Collection, Iterator, Mapping, Sequence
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
from uqpop.study.plan import planned_names
from uqpop.study.schema import Individual, Individuals, NoiseColumn
from uqpop.study.tables import (
    FAULT,
    measured_columns,
    nothing_measured,
    output_columns,
    read_section,
    require_whole_curves,
)


@dataclass(frozen=True)
class Fleet:
    """Tables with one index, of identifiers. An identifier recurs where a measurement does."""

    data: pd.DataFrame  # a column for each measured column of the model; NaN is not measured
    noise: pd.DataFrame  # the standard deviations of those columns for which they are stated
    conditions: pd.DataFrame
    others: pd.DataFrame  # the covariates, and any further columns that were asked for
    faults: pd.Series  # why a row could not be read, or ""
    laws: dict[str, Noise]  # the noise models, each by its output or column
    origin: IntArray  # each row's position in the whole table

    def __len__(self) -> int:
        return self.data.index.nunique()

    @property
    def table(self) -> pd.DataFrame:
        """Everything in one table, as the fleet calls take it."""
        return pd.concat([self.data, self.conditions, self.others], axis=1)

    @property
    def stated_noise(self) -> dict[str, Any]:
        """The `noise` that goes with `table`."""
        return self.laws | {
            name: float(own.iloc[0]) if own.iloc[0] > 0 and (own == own.iloc[0]).all() else own
            for name, own in self.noise.items()
        }

    def require_noise(self, lent: Collection[str]) -> None:
        """Refuse readings whose noise is neither stated nor `lent` by the population's table."""
        known = {*self.noise, *self.laws, *lent}
        _require_noise([name for name in self.data if not covered(name, known)])

    def only(self, rows: BoolArray) -> "Fleet":
        """The fleet of these rows."""
        parts = self.data, self.noise, self.conditions, self.others, self.faults
        return Fleet(*(part[rows] for part in parts), self.laws, self.origin[rows])  # type: ignore[call-arg]

    def places(self) -> Iterator[IntArray]:
        """Each individual's rows, in the order of first appearance."""
        who, _ = pd.factorize(self.data.index)
        order, ends = np.argsort(who, kind="stable"), np.cumsum(np.bincount(who))
        return (order[start:end] for start, end in pairwise([0, *ends]))


def read_fleet(study: Study, vocabulary: Vocabulary, extra: Sequence[str] = ()) -> Fleet:
    """The individuals of the study, with any `extra` columns of numbers from their table."""
    spec = study.spec
    named = spec.population.covariates if spec.population else []
    covariates = [name for name in named if name not in vocabulary.conditions]
    with study.about("noise"):
        vocabulary.require_outputs(spec.noise)
    if spec.individuals:
        with study.about("individuals"):
            return _from_table(study, spec.individuals, vocabulary, covariates, extra)
    if not spec.individual:
        raise UqpopError(
            f"{study.path.name} has no one to infer. Add [individuals] with a table, or an "
            "[[individual]] with its data."
        )
    rows: list[tuple[str, dict[str, Any], dict[str, Any], dict[str, Any], dict[str, Any]]] = []
    for number, entry in enumerate(spec.individual, 1):
        with study.about(f"individual #{number}"):
            name = str(number if entry.id is None else entry.id)
            if any(name == row[0] for row in rows):
                raise UqpopError(f'The id "{name}" is taken. Repeats go in one list under data.')
            data, noise = _written_out(entry, spec.noise, vocabulary)
            if not (spec.population and spec.population.table):
                _require_noise([n for n in data[0] if not covered(n, [*noise, *spec.noise])])
            require_known(entry.covariates, covariates, "covariate")
            rows += [(name, repeat, noise, entry.conditions, entry.covariates) for repeat in data]
    names, *parts, settings, traits = zip(*rows, strict=True)
    index = pd.Index(names, name="individual")
    values, levels = (pd.DataFrame(list(part), index, dtype=float) for part in parts)
    conditions = pd.DataFrame(list(settings), index)
    with study.about("noise"):  # a level that some state, the others need too
        _require_noise(
            [name for name in levels if (levels[name].isna() & values[name].notna()).any()]
        )
    others, faults = pd.DataFrame(list(traits), index), pd.Series("", index)
    laws = _laws(spec.noise, values)
    return Fleet(values, levels, conditions, others, faults, laws, np.arange(len(index)))


def _laws(stated: Mapping[str, Any], data: pd.DataFrame) -> dict[str, Noise]:
    """The noise models that apply to a measured column."""
    used = {name if name in stated else curve_of(name) for name in data}
    laws = noise_models(stated, "noise").items()
    return {name: law for name, law in laws if name in used and isinstance(law, Noise)}


def require_conditions(given: Mapping[str, Any], vocabulary: Vocabulary) -> None:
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
        elif found is not None:
            noise[name] = found.default if isinstance(found, NoiseColumn) else found
    depth = max(map(len, repeats.values()))
    return [{n: v[k] for n, v in repeats.items() if k < len(v)} for k in range(depth)], noise


def _require_noise(silent: Sequence[str]) -> None:
    if silent:
        raise UqpopError(
            f"There are data on {quoted(silent)} but no noise, and no table of the population "
            "shows it. Add it to [noise]; or, for a table, list the outputs to use in outputs."
        )


def _from_table(
    study: Study,
    section: Individuals,
    vocabulary: Vocabulary,
    covariates: Sequence[str],
    extra: Sequence[str],
) -> Fleet:
    require_known(section.conditions, vocabulary.conditions, "condition")
    stated = study.spec.noise
    varying = [name for name in vocabulary.conditions if name not in section.conditions]
    gauges = {name: item.column for name, item in stated.items() if isinstance(item, NoiseColumn)}
    history, taken = study.spec.model.history, [*covariates, *vocabulary.conditions]
    extra = [name for name in dict.fromkeys(extra) if name not in taken]
    require_whole_curves(section, vocabulary, gauges)
    required, optional = output_columns(section, vocabulary, stated)
    table = read_section(
        study,
        section,
        [*varying, *gauges.values(), *extra, *required],
        [*section.conditions, *optional],
        vocabulary.units,
        covariates,
        [*vocabulary.categories, *planned_names(study.spec, vocabulary)],
        repeats=section.repeats or history,
        faults=FAULT,
    )
    if section.identifier is None:
        table.index = pd.RangeIndex(1, len(table) + 1, name="individual")
    others = [*vocabulary.conditions, *gauges.values(), *covariates, *extra, FAULT]
    data = table[measured_columns(section, table, others, vocabulary)]
    if data.empty and (named := section.outputs or stated or vocabulary.outputs):
        fault = next(filter(None, table[FAULT]), "")
        raise nothing_measured(section, named, fault)
    noise = {name: level(name, stated, vocabulary) for name in data}
    levels = {
        name: _per_row(name, item, table)
        for name, item in noise.items()
        if not (item is None or isinstance(item, dict))
    }
    absent = {name: value for name, value in section.conditions.items() if name not in table}
    conditions = table.assign(**absent)[list(vocabulary.conditions)].fillna(section.conditions)
    time = study.spec.forecast.time if study.spec.forecast else None
    return Fleet(
        data,
        pd.DataFrame(levels, table.index),
        conditions if history else _spread(conditions, time),
        pd.concat([table[list(covariates)], _spread(table[extra])], axis=1),
        table[FAULT],
        _laws(stated, data),
        np.arange(len(table)),
    )


def _spread(table: pd.DataFrame, time: str | None = None) -> pd.DataFrame:
    """A column that is steady within every individual may stand in just one of its rows."""
    if table.index.is_unique or table.notna().all(axis=None):
        return table
    own = table.groupby(level=0)
    steady = table.columns[(own.nunique().max() <= 1) & (table.columns != time)]
    return table.assign(**{name: own[name].transform("first").to_numpy() for name in steady})


def _per_row(column: str, stated: Any, table: pd.DataFrame) -> Any:
    """A column's noise in each row. A long table may give it for each place on a curve."""
    if not isinstance(stated, NoiseColumn):
        return stated
    placed = stated.column + "".join(column.partition("[")[1:])
    if placed not in table and stated.column not in table:
        raise UqpopError(f'The noise of "{column}" needs a column "{placed}".')
    values = table[placed if placed in table else stated.column]
    return values.fillna(stated.default or np.nan).to_numpy()
