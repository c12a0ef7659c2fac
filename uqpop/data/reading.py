"""The one reader of population, individual and run tables."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.cells import Block, Source
from uqpop.data.columns import Parsed, Roles
from uqpop.data.dialect import Dialect
from uqpop.data.long import Positions, by_name, targets, widen
from uqpop.data.ranges import holds_ranges
from uqpop.data.summaries import find_summaries
from uqpop.errors import UqpopError
from uqpop.files import PathLike
from uqpop.progress import showing

# `read_chunks` keeps up to this many numbers, 32 MB, against which to test the table's last rows.
MOST_NUMBERS_KEPT = 2**22

REPEATED = (
    "Set the option repeats if an individual has several rows, or the options position and at to "
    "make them one."
)
APART = "Sort the file by this column, so that each individual's rows follow one another."


@showing("Reading the table")
def read_table(
    path: PathLike,
    columns: Collection[str] | None = None,
    *,
    optional: Collection[str] = (),
    text: Collection[str] = (),
    covariates: Collection[str] = (),
    censored: Mapping[str, str] | None = None,
    identifier: str | None = None,
    position: str | None = None,
    at: Mapping[str, Positions] | None = None,
    repeats: bool = False,
    units: Mapping[str, str] | None = None,
    faults: str | None = None,
    row_numbers: bool = False,
    keep_summaries: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    header: int | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or Dakota file as a DataFrame.

    Parameters
    ----------
    path
        The file. Its suffix tells Excel and Parquet from text.
    columns, optional
        Columns of readings that must, and that may, be there. They match in any letter case and
        come back spelled as asked. A curve `u` stands for `u[0]`, `u[1]`, ... With neither, every
        column is read: as readings if all its cells are, and as text otherwise.
    text
        Columns that must be there, and stay text even if they look like numbers.
    covariates
        Columns that must be there: as numbers if all their cells are, and as text otherwise.
    censored
        `{column of readings: column of flags}`. Where the flag says yes, the reading is only a
        lower bound. The flags are not returned.
    identifier
        The column that becomes the index, as text. A Dakota table read whole has its own.
    position, at
        For a long table, which has a row for each measurement: the column that says where each
        was taken, and the positions to use for each column of values. `{"u": [0.1, 0.2]}` gives
        `u[0]` and `u[1]`, and `{"u": {"early": 0.1}}` gives `early`.
    repeats
        Whether an individual may have several rows, such as one for each inspection.
    units
        `{column: unit}`. A file that states another unit is refused.
    faults
        The name of a new column for each row's fault, or "". Without it, a bad row is refused.
    row_numbers
        Whether a table without an identifier is indexed by its rows' numbers in the file.
    keep_summaries
        Whether a row that looks like a mean, a total or the like is data. Otherwise it is bad.
    separator, decimal, encoding, header, sheet
        How the file was saved; `header` is a row's number, from 1. All but `encoding` are found
        from the file, unless it is ambiguous.

    Returns
    -------
    pandas.DataFrame
        NaN stands where nothing was measured. A cell such as `>5000`, `<0.1` or `3 to 5` is a
        `pandas.Interval`, in a column of objects. `.attrs` holds the file's `units`, the `unread`
        columns, `notes` on percentages and hidden cells, and for a long table the number of values
        left `unplaced`.

    Examples
    --------
    >>> pd.DataFrame({"serial": ["A", "B"], "life": [4200, ">5000"]}).to_csv("lives.csv")
    >>> uq.read_table("lives.csv", ["life"], identifier="serial").loc["B", "life"].left
    5000.0
    """
    if (position is None) != (not at) or (position and identifier is None):
        raise UqpopError(f"{path}: a long table needs the options identifier, position and at.")
    every = columns is None and not optional and not at
    keys = [name for name in (identifier, position) if name]
    words = [name for name in (identifier, position if at and by_name(at) else None) if name]
    readings = [*_listed(columns), *(at or ())]
    text, covariates, censored = _listed(text), _listed(covariates), _flags(censored, keys, text)
    flagged = [*censored, *censored.values()]
    source = Source(
        path,
        Dialect(separator, decimal, encoding, header, sheet),
        [*keys, *readings, *flagged, *text, *covariates],
        _listed(optional),
        every=every,
        identifier=identifier,
        units=units or {},
        keep_summaries=keep_summaries,
    )
    if source.identifier and not identifier:  # Dakota counts anew in each study that is joined on
        identifier, repeats = source.identifier, True
        keys = words = [identifier]
    guessed = {*(source.places if every else covariates)} - {*keys, *readings, *flagged}
    block = _joined(list(source.blocks()))
    parsed = Parsed(source, block, Roles(keys, [*words, *text], guessed, censored), bool(faults))
    if block.labels is not None:
        parsed.faults |= _summaries(block.rows, block.labels, parsed.numbers, parsed.faults)
    table = _with_faults(parsed, faults, path)
    if identifier and (repeats or position):
        _require_one_spelling(table[identifier], path)
    if identifier and position and at:
        table = _widened(table, path, identifier, position, at, repeats, faults)
    elif identifier and not repeats:
        _require_new(table[identifier], set(), path)
    return _finished(table, identifier, None if row_numbers else 0, source, block.rows)


def read_chunks(
    path: PathLike,
    columns: Collection[str] = (),
    *,
    optional: Collection[str] = (),
    text: Collection[str] = (),
    censored: Mapping[str, str] | None = None,
    identifier: str | None = None,
    repeats: bool = False,
    units: Mapping[str, str] | None = None,
    faults: str | None = None,
    keep_summaries: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    header: int | None = None,
    sheet: str | None = None,
) -> Iterator[pd.DataFrame]:
    """Read a wide table in pieces of about half a million cells.

    Parameters
    ----------
    path, columns, optional, text, censored, identifier, repeats, units, faults, keep_summaries
        As for `read_table`. At least one of `columns` and `optional` is needed. With `repeats`, an
        individual's rows must follow one another, and may lie in two pieces.
    separator, decimal, encoding, header, sheet
        How the file was saved, as for `read_table`.

    Returns
    -------
    Iterator[pandas.DataFrame]
        The pieces in order, each as `read_table` would give those rows. There is at least one.

    Examples
    --------
    >>> from uqpop.tables import read_chunks
    >>> table.to_csv("parts.csv")
    >>> sum(len(piece) for piece in read_chunks("parts.csv", ["depth"]))
    60
    """
    if not columns and not optional:
        raise UqpopError(f"{path}: name the columns to read in pieces.")
    keys = [identifier] if identifier else []
    text, censored = _listed(text), _flags(censored, keys, text)
    needed = [name for name in text if name not in _listed(optional)]
    source = Source(
        path,
        Dialect(separator, decimal, encoding, header, sheet),
        [*keys, *_listed(columns), *censored, *censored.values(), *needed],
        _listed(optional),
        every=False,
        identifier=identifier,
        units=units or {},
        keep_summaries=keep_summaries,
    )
    seen: set[str] = set()
    kept: list[tuple[IntArray, pa.Array, list[FloatArray]]] = []
    done, last = 0, ""
    for block, following in pairwise(chain(source.blocks(), [None])):
        assert block is not None
        parsed = Parsed(source, block, Roles(keys, [*keys, *text], (), censored), bool(faults))
        size = (done + len(block.rows)) * (len(parsed.numbers) + 1)
        if block.labels is None or size > MOST_NUMBERS_KEPT:
            kept.clear()
        else:
            kept.append((block.rows, block.labels, parsed.numbers))
        if kept and following is None:
            rows, labels, numbers = zip(*kept, strict=True)
            whole = list(map(np.concatenate, zip(*numbers, strict=True)))
            found = _summaries(np.concatenate(rows), pa.concat_arrays(labels), whole, parsed.faults)
            if given := np.setdiff1d(list(found), block.rows).tolist():  # too late to mark
                raise UqpopError(f"{path}, {found[given[0]]}")
            parsed.faults |= found
        table = _with_faults(parsed, faults, path)
        if identifier:
            names = table[identifier]
            if repeats and len(names):
                names, last = names[names != names.shift(fill_value=last)], names.iloc[-1]
            _require_new(names, seen, path, APART if repeats else REPEATED)
            seen.update(names.tolist())
        yield _finished(table, identifier, done, source, block.rows)
        done += len(table)


def _listed(names: Collection[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _flags(
    censored: Mapping[str, str] | None, keys: list[str], text: Collection[str]
) -> Mapping[str, str]:
    if censored is None:
        return {}
    others = {*keys, *_listed(text)}
    if (
        not isinstance(censored, Mapping)
        or not all(isinstance(name, str) for pair in censored.items() for name in pair)
        or not others.isdisjoint([*censored, *censored.values()])
        or not censored.keys().isdisjoint(censored.values())
    ):
        raise UqpopError(
            'censored must map a column of readings to its own column of flags, as in {"life": '
            f'"running"}}, not {censored!r}.'
        )
    return censored


def _joined(blocks: list[Block]) -> Block:
    return Block(
        np.concatenate([block.rows for block in blocks]),
        {name: pa.concat_arrays([b.columns[name] for b in blocks]) for name in blocks[0].columns},
        {row: fault for block in blocks for row, fault in block.faults.items()},
        None if blocks[0].labels is None else pa.concat_arrays([b.labels for b in blocks]),
    )


def _summaries(
    rows: IntArray, labels: pa.Array, numbers: list[FloatArray], known: Collection[int]
) -> dict[int, str]:
    """The faults of the rows that summarise others, unless they are `known` to be bad."""
    found = {}
    for index, cause in find_summaries(labels, numbers).items():
        if (row := int(rows[index])) not in known:
            label = f'"{labels[index]}"' if labels[index].as_py() else "it"
            found[row] = (
                f"row {row}: {label} looks like a summary, since it {cause}. Delete it; if it is "
                "data, set the option keep_summaries."
            )
    return found


def _with_faults(parsed: Parsed, column: str | None, path: PathLike) -> pd.DataFrame:
    table, found = parsed.table, parsed.faults
    if column:
        table[column] = pd.Series(found, dtype=str).reindex(table.index, fill_value="")
    elif found:
        raise UqpopError(f"{path}, {found[min(found)]}")
    return table


def _widened(
    table: pd.DataFrame,
    path: PathLike,
    identifier: str,
    position: str,
    at: Mapping[str, Positions],
    repeats: bool,
    faults: str | None,
) -> pd.DataFrame:
    """`widen` moves only numbers, so a column with ranges goes through it as their codes."""
    distinct = {}
    for name in [name for name, column in table.items() if holds_ranges(column)]:
        codes, distinct[name] = pd.factorize(table[name])
        table[name] = np.where(codes < 0, np.nan, codes)
    wide = widen(table, path, identifier, position, at, repeats, faults)
    for name, values in distinct.items():
        for column in targets(name, at[name]) if name in at else [name]:
            codes = wide[column].fillna(-1).to_numpy(int)
            cells = pd.Series(np.append(values, np.nan)[codes], wide.index, object)
            wide[column] = cells if holds_ranges(cells) else cells.astype(float)
    return wide


def _require_new(
    identifiers: pd.Series, seen: set[str], path: PathLike, remedy: str = REPEATED
) -> None:
    again = identifiers.duplicated()
    if seen:
        again |= np.fromiter(map(seen.__contains__, identifiers.tolist()), bool)
    if again.any():
        row = again.idxmax()
        raise UqpopError(
            f'{path}, row {row}, column "{identifiers.name}": "{identifiers[row]}" is already '
            f"above. {remedy}"
        )


def _require_one_spelling(identifiers: pd.Series, path: PathLike) -> None:
    """Refuse what would split an individual's rows in two."""
    names = identifiers.drop_duplicates()
    if (again := (folded := names.astype(str).str.casefold()).duplicated()).any():
        row = again.idxmax()
        raise UqpopError(
            f'{path}, row {row}, column "{names.name}": "{names[row]}" is written '
            f'"{names[folded == folded[row]].iloc[0]}" above. Write it alike, or rename one.'
        )


def _finished(
    table: pd.DataFrame, identifier: str | None, first: int | None, source: Source, rows: IntArray
) -> pd.DataFrame:
    if first is not None:
        table.index = pd.RangeIndex(first, first + len(table))
    if identifier:
        table = table.set_index(identifier)
    table.attrs["units"] = {name: unit for name, unit in source.units.items() if unit}
    read = set(source.places.values())
    table.attrs["unread"] = [c for place, c in enumerate(source.header) if c and place not in read]
    table.attrs["notes"] = source.file.markup.notes(source.places, rows)
    return table
