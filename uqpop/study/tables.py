"""A study's tables, read under the model's names."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from uqpop.errors import UqpopError, quoted, require_known
from uqpop.study.file import Study
from uqpop.study.outputs import Vocabulary, covered, curve_of, level
from uqpop.study.schema import Population, Table
from uqpop.tables import read_table
from uqpop.tables.long import targets

_DIALECT = ("separator", "decimal", "encoding", "header", "sheet")


def read_section(
    study: Study,
    section: Table,
    required: Collection[str],
    optional: Collection[str],
    units: Mapping[str, str],
    **options: Any,
) -> pd.DataFrame:
    """The `required` and `optional` columns of a section's table, by the model's names."""
    wanted = [*required, *optional]
    wide = [name for item in section.at.items() for name in targets(*item)]
    valid = [*wanted, *map(curve_of, wanted), *section.at]
    require_known([n for n in section.columns if not covered(n, valid)], valid, "name in columns")
    spread = {*wide, *map(curve_of, wide)}
    header = _Headers(section.columns)
    # A curve whose columns are renamed one by one is asked for by those columns.
    split = [n for n in section.columns if n not in wanted and curve_of(n) in wanted]
    spread |= {curve_of(name) for name in split}
    expected = {header.typed(name): unit for name, unit in units.items()}
    for name, positions in section.at.items():
        first = curve_of(next(iter(targets(name, positions)), name))
        expected.setdefault(header.typed(name), units.get(first, ""))
    table = read_table(
        study.locate(section.table or ""),
        [header.typed(name) for name in [*split, *(n for n in required if n not in spread)]],
        optional=[header.typed(name) for name in optional if name not in spread],
        at={header.typed(name): positions for name, positions in section.at.items()} or None,
        units=expected,
        **section.given("identifier", "position", *_DIALECT),
        **options,
    )
    table = table.rename(columns=header.meant)
    kept = [name for name in table if covered(name, wanted) or name == options.get("faults")]
    found = {*kept, *map(curve_of, kept)}
    if absent := [name for name in required if name not in found]:
        raise UqpopError(f"{section.table} gives no {quoted(absent)}. It gives {quoted(table)}.")
    if table.empty and not len(table.index):
        raise UqpopError(f"{section.table} has no rows below its header.")
    return table[kept]


class _Headers:
    """The model's names as the file types them, and back."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self.forth, self.back = columns, {typed: name for name, typed in columns.items()}
        if len(self.back) < len(self.forth):
            raise UqpopError("columns gives two names the same column of the file.")

    def typed(self, name: str) -> str:
        return self._through(self.forth, name)

    def meant(self, name: str) -> str:
        return self._through(self.back, name)

    @staticmethod
    def _through(names: Mapping[str, str], name: str) -> str:
        curve, bracket, index = name.rpartition("[")
        return names.get(name) or (names[curve] + bracket + index if curve in names else name)


def output_columns(
    section: Table, vocabulary: Vocabulary, fallback: Collection[str]
) -> tuple[list[str], list[str]]:
    """The outputs that a table must hold and those it may: any, unless the section lists them."""
    if section.outputs is not None:
        vocabulary.require_outputs(section.outputs)
        return section.outputs, []
    if vocabulary.outputs is not None:
        return [], list(vocabulary.outputs)
    return [], [*fallback, *(name for item in section.at.items() for name in targets(*item))]


def read_runs(study: Study, inputs: Collection[str]) -> pd.DataFrame:
    """The table of finished runs: the inputs, then the outputs."""
    section = study.spec.model.runs or Table()
    with study.about("model.runs"):
        return read_section(
            study, section, [*inputs, *(section.outputs or ())], (), study.spec.units
        )


def read_population(
    study: Study, section: Population, vocabulary: Vocabulary
) -> tuple[pd.DataFrame, dict[str, float] | None]:
    """The population's table, a row for each individual, and the noise of its columns."""
    varying = [name for name in vocabulary.conditions if name not in section.conditions]
    vocabulary.require_outputs(section.noise)
    required, optional = output_columns(section, vocabulary, section.noise)
    table = read_section(
        study, section, [*varying, *required], optional, vocabulary.units, repeats=section.repeats
    )
    measured = [name for name in table if name not in varying and table[name].notna().any()]
    if not measured:
        raise UqpopError(
            f"{section.table} has no value of any output. Name its columns in columns."
        )
    vocabulary.require_outputs(measured)
    noise: dict[str, Any] = {name: level(name, section.noise, vocabulary) for name in measured}
    if section.noise and (silent := [name for name in measured if noise[name] is None]):
        raise UqpopError(f"noise has no value for {quoted(silent)}. Give one, or list outputs.")
    table = table[[*measured, *varying]]
    # Rows of one individual under different conditions are not repeats, and go on as they are.
    if table.index.has_duplicates and (table[varying].groupby(level=0).nunique() <= 1).all(
        axis=None
    ):
        return _averaged(table, noise)
    return table, noise if section.noise else None


def _averaged(
    table: pd.DataFrame, noise: dict[str, float | None]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Each individual's mean of its repeats, and that mean's noise: as stated, or from them."""
    groups, levels = table.groupby(level=0, sort=False), {}
    for name, stated in noise.items():
        counts = set(groups[name].count()) - {0}
        sd = stated or np.sqrt(groups[name].var().mean())
        if len(counts) > 1 or not sd > 0:
            raise UqpopError(
                f'Repeats of "{name}" must be as many for every individual, and must differ unless '
                "noise is given. Otherwise keep one row for each individual."
            )
        levels[name] = float(sd / np.sqrt(counts.pop()))
    return groups.mean(), levels
