"""Long tables, with a row per measurement, turned into wide ones, with a row per individual."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from uqpop.arrays import IntArray
from uqpop.data.header import fold
from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike

Positions: TypeAlias = Sequence[float] | Sequence[str] | Mapping[str, float | str]

# Positions typed to six or seven digits, or stored in single precision, still find their place.
POSITION_TOLERANCE = 1e-6


def targets(column: str, positions: Positions) -> dict[str, Any]:
    """The wide columns that a long `column` fills, each with its position."""
    if isinstance(positions, Mapping):
        return dict(positions)
    return {
        place if isinstance(place, str) else f"{column}[{index}]": place
        for index, place in enumerate(positions)
    }


def by_name(at: Mapping[str, Positions]) -> bool:
    """Whether the positions are words, such as the names of outputs, and not numbers."""
    kinds = {isinstance(place, str) for item in at.items() for place in targets(*item).values()}
    if len(kinds) != 1:
        raise UqpopError("The option at needs positions that are all numbers or all names.")
    return kinds.pop()


def _slots(found: pd.Series, places: list[Any]) -> IntArray:
    """For each row, the index of its position in `places`, or -1."""
    if isinstance(places[0], str):
        index = {fold(place): slot for slot, place in enumerate(places)}
        slots = {word: index.get(fold(word), -1) for word in found.unique()}
        return found.map(slots).to_numpy(np.intp)
    order = np.argsort(places)
    ordered, values = np.array(places, float)[order], found.to_numpy(float)
    nearest = np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)
    close = np.isclose(values, ordered[nearest], rtol=POSITION_TOLERANCE, atol=0)
    return np.where(close, order[nearest], -1)


def widen(
    table: pd.DataFrame,
    path: PathLike,
    identifier: str,
    position: str,
    at: Mapping[str, Positions],
    repeats: bool,
    faults: str | None,
) -> pd.DataFrame:
    """The wide form of `table`, whose index holds the row numbers in the file.

    The nth repeat of a measurement goes into the individual's nth row. Columns that are not in
    `at` describe the individual, and so must not change between its rows. The number of values
    at other positions is in `.attrs["unplaced"]`.
    """
    who, individuals = pd.factorize(table[identifier])
    depths = np.ones(len(individuals), np.intp)
    placed, unplaced = [], 0
    for column, positions in at.items():
        wide = targets(column, positions)
        if len(set(wide.values())) < len(wide):
            raise UqpopError(f'The option at lists a position of "{column}" twice.')
        slots = _slots(table[position], list(wide.values()))
        if len(table) and np.all(slots < 0):
            raise UqpopError(
                f'{path}: no row has "{position}" at {quoted(wide.values())}. It has '
                f"{quoted(table[position].unique())}. Correct the option at."
            )
        used = np.flatnonzero((slots >= 0) & table[column].notna())
        unplaced += int(table[column].count()) - len(used)
        turn = pd.Series(used).groupby(who[used] * len(wide) + slots[used]).cumcount().to_numpy()
        if turn.any() and not repeats:
            row = table.iloc[used[turn.argmax()]]
            raise UqpopError(
                f'{path}, row {row.name}: "{row[identifier]}" already has a "{column}" at '
                f"{position} = {row[position]}. If both are measurements, set the option repeats."
            )
        np.maximum.at(depths, who[used], turn + 1)
        placed.append((list(wide), used, slots[used], turn, table[column].to_numpy()))
    starts, parts = np.cumsum(depths) - depths, []
    for names, used, slots, turn, values in placed:
        part = np.full((depths.sum(), len(names)), np.nan)
        part[starts[who[used]] + turn, slots] = values[used]
        parts.append(pd.DataFrame(part, columns=names))
    others = _constants(table.drop(columns=[position, *at]), who, path, identifier, faults)
    others = others.iloc[np.repeat(others.index, depths)].reset_index(drop=True)
    joined = pd.concat([others, *parts], axis=1)
    joined.attrs["unplaced"] = unplaced
    return joined


def _constants(
    table: pd.DataFrame, who: IntArray, path: PathLike, identifier: str, faults: str | None
) -> pd.DataFrame:
    """Each individual's one value in every column; a column of `faults` gives its first."""
    filled = table.mask(table.eq(""))
    first = filled.groupby(who).first()
    for name in table.columns.drop([faults] if faults else []):
        differs = filled[name].notna() & (filled[name] != first[name].to_numpy()[who])
        if differs.any():
            row = differs.idxmax()
            raise UqpopError(
                f'{path}, row {row}, column "{name}": it changes within "{table[identifier][row]}"'
                ". List it in the option at, or leave it out of the columns to read."
            )
    return first.fillna({name: "" for name in table if table[name].dtype != float})
