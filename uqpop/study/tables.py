"""A study's tables, read under the model's names."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from uqpop.data import read_table
from uqpop.data.cells import MissingColumnError
from uqpop.data.header import plain_unit, unit_in
from uqpop.data.long import targets
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.study.file import Study
from uqpop.study.outputs import Vocabulary, covered, curve_of
from uqpop.study.plan import columns_like
from uqpop.study.schema import Population, Table

DIALECT = ("separator", "decimal", "encoding", "header", "sheet")
_AS_GIVEN = ("identifier", "position", "keep_summaries", *DIALECT)
FAULT = " fault"  # no header can be called this, since headers lose their spaces


def read_section(
    study: Study,
    section: Table,
    required: Collection[str],
    optional: Collection[str],
    units: Mapping[str, str],
    covariates: Collection[str] = (),
    words: Collection[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """The `required` and `optional` columns of a table and its `covariates`, by the model's names.

    `.attrs["units"]` has the units that the file states, by input or output. Those of the
    columns that are in `words` stay text, with NaN for an empty cell.
    """
    wanted = [*required, *optional, *covariates]
    categories = study.spec.population.categories if study.spec.population else []
    words = [name for name in words if name in wanted]
    named = [*words, *(name for name in covariates if name in categories)]
    wide = [name for item in section.at.items() for name in targets(*item)]
    valid = [*wanted, *map(curve_of, wanted), *section.at]
    require_known([n for n in section.columns if not covered(n, valid)], valid, "name in columns")
    require_known(section.censored, valid, "name in censored")
    spread = {*wide, *map(curve_of, wide)}
    header, like = _Headers(section.columns), columns_like(study.spec)
    units = {column: units.get(name, "") for column, name in like.items()} | dict(units)
    # A curve whose columns are renamed one by one is asked for by those columns.
    split = [n for n in section.columns if n not in wanted and curve_of(n) in wanted]
    spread |= {curve_of(name) for name in split}
    expected = {header.typed(name): unit for name, unit in units.items()}
    expected |= {
        typed: units.get(name) or units.get(curve_of(name), "")
        for name, typed in section.columns.items()
        if name not in section.at
    }
    for name, positions in section.at.items():
        first = curve_of(next(iter(targets(name, positions)), name))
        expected.setdefault(header.typed(name), units.get(first, ""))
    try:
        table = read_table(
            study.locate(section.table or ""),
            [
                header.typed(name)
                for name in [*split, *(n for n in required if n not in {*spread, *words})]
            ],
            optional=[header.typed(name) for name in optional if name not in {*spread, *words}],
            text=[*map(header.typed, named)],
            covariates=[header.typed(name) for name in covariates if name not in categories],
            at={header.typed(name): positions for name, positions in section.at.items()} or None,
            censored={header.typed(name): flags for name, flags in section.censored.items()},
            units=expected,
            **section.given(*_AS_GIVEN),
            **options,
        )
    except MissingColumnError as error:
        if (absent_name := header.meant(error.name)) in {*optional} & {*words} - {*required}:
            optional = [name for name in optional if name != absent_name]
            return read_section(
                study, section, required, optional, units, covariates, words, **options
            )
        named = [*section.columns.values(), *section.censored.values()]
        if error.name in (section.identifier, section.position, *named):
            raise
        unknown = " If it is not known, add the column and leave it empty."
        unknown *= error.name in covariates and not isinstance(section, Population)
        raise UqpopError(f"{error} {_renaming(error.name)}{unknown}") from error
    stated = {typed: unit_in(typed) for typed in section.columns.values()} | table.attrs["units"]
    stated = {curve_of(header.meant(typed)): unit for typed, unit in stated.items() if unit}
    for column, name in like.items():
        if len(own := {plain_unit(stated[key]) for key in (column, name) if key in stated}) > 1:
            raise UqpopError(
                f'{section.table} has "{column}" and "{name}" in the units {quoted(sorted(own))}. '
                "Convert one of them."
            )
    table = table.rename(columns=header.meant)
    for name in words:
        table[name] = table[name].astype(object).mask(table[name] == "")
    kept = [name for name in table if covered(name, wanted) or name == options.get("faults")]
    found = {*kept, *map(curve_of, kept)}
    if absent := [name for name in required if name not in found]:
        raise UqpopError(f"{section.table} gives no {quoted(absent)}. It gives {quoted(table)}.")
    table.attrs["units"] = {name: unit for name, unit in stated.items() if name in found}
    if table.empty and not len(table.index):
        raise UqpopError(f"{section.table} has no rows below its header.")
    return table[kept]


def _renaming(name: str) -> str:
    return f'If the file has another name for it, add columns = {{ "{name}" = "that name" }}.'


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
    section: Table, vocabulary: Vocabulary, fallback: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """The outputs that a table must hold and those it may: any, unless the section lists them."""
    if section.outputs is not None:
        vocabulary.require_outputs(section.outputs)
        return section.outputs, []
    if vocabulary.outputs is not None:
        return [], list(vocabulary.outputs)
    placed = [name for item in section.at.items() for name in targets(*item)]
    return [], [*fallback, *map(curve_of, section.columns), *placed]


def require_whole_curves(section: Table, vocabulary: Vocabulary, gauges: Mapping[str, str]) -> None:
    """Refuse a list in `at` that is not as long as its curve, and so might start anywhere on it.

    `gauges` maps an output to the column that holds its noise.
    """
    for curve, name in [*((name, name) for name in section.at), *gauges.items()]:
        positions, columns = section.at.get(name), vocabulary.columns(curve)
        if not isinstance(positions, list) or columns == [curve] or len(positions) == len(columns):
            continue
        if not any(isinstance(place, str) for place in positions):
            raise UqpopError(
                f'at.{name} lists {len(positions)} positions, but the model\'s "{curve}" has '
                f"{len(columns)} points. List them all, in the model's order, even those that the "
                f'file lacks. To use only some, add outputs = ["{columns[0]}", ...].'
            )


def measured_columns(
    section: Table, table: pd.DataFrame, others: Collection[str], vocabulary: Vocabulary
) -> list[str]:
    """The table's columns of outputs that have any value. `others` are no outputs."""
    measured = [name for name in table if not covered(name, others) and table[name].notna().any()]
    vocabulary.require_outputs(measured)
    for name in measured:
        if (columns := vocabulary.columns(name)) != [name]:
            raise UqpopError(
                f'"{name}" is a curve of {len(columns)} points, but {section.table} has one column '
                "for it. If the table has a row for each point, set identifier, position and at. "
                f'If the column is one point, add columns = {{ "{columns[0]}" = "its name" }}.'
            )
    return measured


def nothing_measured(section: Table, outputs: Collection[str], fault: str = "") -> UqpopError:
    """The refusal of a table that has no value of these outputs; `fault` is a bad row's."""
    remedy = fault or _renaming(next(iter(outputs)))
    return UqpopError(f"{section.table} has no value of any output ({quoted(outputs)}). {remedy}")


def contents(title: str, table: pd.DataFrame) -> str:
    """One line on what was read from a table."""
    unplaced, unread = table.attrs.get("unplaced", 0), table.attrs.get("unread", ())
    return (
        f"{title}: {table.index.nunique():,}"
        + f", with {quoted(table)}" * bool(len(table.columns))
        + "."
        + f" Columns not used: {quoted(unread)}." * bool(unread)
        + f" Values left out, at positions not listed in at: {unplaced:,}." * bool(unplaced)
        + "".join(f" {note}" for note in table.attrs.get("notes", ()))
    )


def read_runs(study: Study, inputs: Initial) -> pd.DataFrame:
    """The table of finished runs: the inputs, then the outputs."""
    section = study.spec.model.runs or Table()
    names, text = [*inputs.names, *(section.outputs or ())], list(inputs.categories)
    with study.about("model.runs"):
        return read_section(
            study, section, names, (), study.spec.units, words=text, row_numbers=True
        )
