"""A DataFrame as JSON values and numeric arrays, and back."""

from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from uqpop.errors import UqpopError
from uqpop.files import Record


def frame_record(table: pd.DataFrame) -> Record:
    """The index and the columns, with their types."""
    levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    columns = [column for _, column in table.items()]
    return {"index": list(map(_column, levels)), "columns": list(map(_column, columns))}


def restored_frame(record: Record) -> pd.DataFrame:
    """The table that `frame_record` was given."""
    levels, columns = ([_series(part) for part in record[key]] for key in ("index", "columns"))
    table = pd.concat(columns, axis=1)
    levels = [own.map(_label) if own.dtype == object else own for own in levels]
    table.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0])
    return table


def _column(column: pd.Series | pd.Index) -> Record:
    name, dtype = _cell(column.name, column.name), column.dtype
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return {"name": name, "values": column.to_numpy()}
    kind = "object" if isinstance(dtype, pd.IntervalDtype) else str(dtype)
    return {"name": name, "type": kind, "cells": [_cell(cell, name) for cell in column.tolist()]}


def _cell(cell: Any, column: Any) -> Any:
    if isinstance(cell, pd.Interval):
        return {"range": [float(cell.left), float(cell.right), cell.closed]}
    if isinstance(cell, list | tuple | np.ndarray):
        return [_cell(part, column) for part in cell]
    if isinstance(cell, str | Real | np.bool_):
        return cell
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, date):
        return {"time": cell.isoformat()}
    raise UqpopError(f'The column "{column}" holds a {type(cell).__name__}, which cannot be saved.')


def _series(record: Record) -> pd.Series:
    if "values" in record:
        return pd.Series(record["values"], name=record["name"])
    cells = pd.Series(list(map(_value, record["cells"])), dtype=object, name=record["name"])
    return cells.astype(record["type"])


def _label(cell: Any) -> Any:
    return tuple(map(_label, cell)) if isinstance(cell, list) else cell


def _value(cell: Any) -> Any:
    if isinstance(cell, list):
        return list(map(_value, cell))
    if not isinstance(cell, dict):
        return cell
    if "range" in cell:
        return pd.Interval(*cell["range"])
    return pd.Timestamp(cell["time"]) if "T" in cell["time"] else date.fromisoformat(cell["time"])
