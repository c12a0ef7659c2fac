"""The one reader of population, individual and run tables."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from uqpop.data.cells import Block, Source
from uqpop.data.dialect import Dialect
from uqpop.data.long import Positions, by_name, widen
from uqpop.data.numbers import ambiguity, is_missing, is_number, matches
from uqpop.errors import UqpopError, require_known
from uqpop.files import PathLike


def read_table(
    path: PathLike,
    columns: Collection[str] | None = None,
    *,
    optional: Collection[str] = (),
    identifier: str | None = None,
    position: str | None = None,
    at: Mapping[str, Positions] | None = None,
    repeats: bool = False,
    units: Mapping[str, str] | None = None,
    faults: str | None = None,
    row_numbers: bool = False,
    **dialect: Any,
) -> pd.DataFrame:
    """A CSV, TSV, Excel or Parquet file as a DataFrame, with NaN where nothing was measured.

    `columns` must be there and `optional` may be; both hold numbers, match in any letter case and
    come back spelled as asked. A curve `u` stands for `u[0]`, `u[1]`, ... With neither, every
    column is read, as numbers if all its cells are, and as text otherwise. The column
    `identifier` becomes the index, as typed; it may recur only with `repeats=True`. Without one,
    the index counts from 0, or with `row_numbers` is each row's number in the file. The names of
    the columns that were not read are in `.attrs["unread"]`.

    A long table has a row per measurement. `position` names the column that says where each was
    taken, and `at` maps a column of values to its positions: `{"u": [0.1, 0.2]}` gives `u[0]` and
    `u[1]`, and `{"u": {"early": 0.1}}` gives `early`. Values at other positions are left out, and
    counted in `.attrs["unplaced"]`.

    A unit stated in the file must agree with `units`, and is kept in `.attrs["units"]`. A bad row
    is refused, unless `faults` names a column to hold each row's fault ("" if it has none).
    `separator`, `decimal`, `encoding`, `header` (a row number) and `sheet` say how the file was
    saved, where it cannot be told from the file.
    """
    if (position is None) != (not at) or (position and identifier is None):
        raise UqpopError(f"{path}: a long table needs the options identifier, position and at.")
    every = columns is None and not optional and not at
    text = [name for name in (identifier, position if at and by_name(at) else None) if name]
    keys = [name for name in (identifier, position) if name]
    source = _open(
        path, [*keys, *_listed(columns), *(at or ())], optional, every, identifier, units, dialect
    )
    guessed = source.places.keys() - keys if every else set()
    table = _frame(source, _joined(list(source.blocks())), text, keys, guessed, faults)
    if identifier and position and at:
        table = widen(table, path, identifier, position, at, repeats, faults)
    elif identifier and not repeats:
        _require_new(table[identifier], set(), path)
    return _indexed(table, identifier, None if row_numbers else 0, source)


def read_chunks(
    path: PathLike,
    columns: Collection[str] = (),
    *,
    optional: Collection[str] = (),
    identifier: str | None = None,
    units: Mapping[str, str] | None = None,
    faults: str | None = None,
    **dialect: Any,
) -> Iterator[pd.DataFrame]:
    """`read_table` for a wide table, in pieces of about half a million cells."""
    if not columns and not optional:
        raise UqpopError(f"{path}: name the columns to read in pieces.")
    keys = [identifier] if identifier else []
    source = _open(path, [*keys, *_listed(columns)], optional, False, identifier, units, dialect)
    seen: set[str] = set()
    done = 0
    for block in source.blocks():
        table = _frame(source, block, keys, keys, (), faults)
        if identifier:
            _require_new(table[identifier], seen, path)
            seen.update(table[identifier].tolist())
        yield _indexed(table, identifier, done, source)
        done += len(table)


def _listed(names: Collection[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _open(
    path: PathLike,
    required: list[str],
    optional: Collection[str],
    every: bool,
    identifier: str | None,
    units: Mapping[str, str] | None,
    dialect: dict[str, Any],
) -> Source:
    require_known(dialect, Dialect.__dataclass_fields__, "table option")
    source = Source(path, Dialect(**dialect), required, _listed(optional), every, identifier)
    source.require_units(units or {})
    return source


def _joined(blocks: list[Block]) -> Block:
    return Block(
        np.concatenate([block.rows for block in blocks]),
        {name: pa.concat_arrays([b.columns[name] for b in blocks]) for name in blocks[0].columns},
        {row: fault for block in blocks for row, fault in block.faults.items()},
    )


def _holds_numbers(cells: pa.Array) -> bool:
    """Whether every cell is a number or missing. 007 and 17-digit serials are identifiers."""
    if cells.type != pa.large_string():
        return True
    numbers = is_number(cells, ".") | is_number(cells, ",")
    if not np.all(numbers | is_missing(cells)) or matches(cells, "0[0-9]+|[0-9]{17,}").any():
        return False
    return bool(numbers.any() or matches(cells, "").all())


def _frame(
    source: Source,
    block: Block,
    text: Collection[str],
    keys: Collection[str],
    guessed: Collection[str],
    faults: str | None,
) -> pd.DataFrame:
    """A block as numbers and text, indexed by row number. `keys` must be filled in every row."""
    text = {*text, *(name for name in guessed if not _holds_numbers(block.columns[name]))}
    typed = {
        n: c for n, c in block.columns.items() if n not in text and c.type == pa.large_string()
    }
    source.decimal = source.decimal.informed_by(typed.values())
    found = {row: f"row {row}: {fault}" for row, fault in block.faults.items()}
    data: dict[str, Any] = {}
    for name, cells in block.columns.items():
        if name in text:
            data[name] = cells.cast(pa.large_string()).fill_null("").to_pandas().array
        elif name in typed:
            data[name] = _numbers(source, block, name, found, most=None if faults else 1)
        else:
            data[name] = cells.to_numpy(zero_copy_only=False).astype(float)
    table = pd.DataFrame(data, index=block.rows)
    for name in keys:
        blank = table[name] == "" if name in text else table[name].isna()
        for row in table.index[blank]:
            found.setdefault(row, f'row {row}, column "{name}": it is empty. Fill it in.')
        if blank.any() and name == next(iter(keys)):
            raise UqpopError(f"{source.path}, {found[blank.idxmax()]}")
    if faults:
        table[faults] = pd.Series(found, dtype=str).reindex(table.index, fill_value="")
    elif found:
        raise UqpopError(f"{source.path}, {found[min(found)]}")
    return table


def _numbers(
    source: Source, block: Block, name: str, found: dict[int, str], most: int | None
) -> Any:
    """One column's values. The first `most` cells that are no numbers are added to `found`."""
    cells = block.columns[name]
    values, bad, ambiguous = source.decimal.parse(cells)
    if ambiguous.any():
        index = ambiguous.argmax()
        cause = ambiguity(cells[index].as_py())
        raise UqpopError(f'{source.path}, row {block.rows[index]}, column "{name}": {cause}')
    for index in np.flatnonzero(bad)[:most]:
        row, cause = block.rows[index], source.decimal.objection(cells[index].as_py())
        found.setdefault(row, f'row {row}, column "{name}": {cause}')
    return values


def _require_new(identifiers: pd.Series, seen: set[str], path: PathLike) -> None:
    again = identifiers.duplicated()
    if seen:
        again |= np.fromiter(map(seen.__contains__, identifiers.tolist()), bool)
    if again.any():
        row = again.idxmax()
        raise UqpopError(
            f'{path}, row {row}, column "{identifiers.name}": "{identifiers[row]}" is already '
            "above. Set the option repeats if these rows repeat a measurement, or the options "
            "position and at if the table is long."
        )


def _indexed(
    table: pd.DataFrame, identifier: str | None, first: int | None, source: Source
) -> pd.DataFrame:
    if first is not None:
        table.index = pd.RangeIndex(first, first + len(table))
    if identifier:
        table = table.set_index(identifier)
    table.attrs["units"] = {name: unit for name, unit in source.units.items() if unit}
    read = set(source.places.values())
    table.attrs["unread"] = [c for place, c in enumerate(source.header) if c and place not in read]
    return table
