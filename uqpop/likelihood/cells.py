"""A DataFrame's cells as numbers, with the first fault of each row."""

from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, require_known
from uqpop.likelihood.arguments import ends


class Cells:
    """A table's columns as numbers. Each row keeps the first fault found in it."""

    def __init__(self, table: pd.DataFrame, faults: pd.Series | None) -> None:
        self.table, self.faults = table, dict[int, str]()
        if faults is not None:
            rows = np.flatnonzero(faults != "")
            self.faults = dict(zip(rows.tolist(), faults.iloc[rows], strict=True))

    def blame(self, rows: Any, fault: str) -> None:
        """Note a fault in the rows that are marked, or listed."""
        for row in (
            np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
        ).tolist():
            self.faults.setdefault(row, fault)

    def column(self, name: str) -> pd.Series:
        """The one column of this name."""
        require_known([name], [c for c in self.table.columns if isinstance(c, str)], "column")
        if (column := self.table[name]).ndim > 1:
            raise UqpopError(f'The table has more than one column "{name}". Rename one of them.')
        return column

    def numbers(self, column: pd.Series, what: str) -> FloatArray:
        """The cells as finite numbers, with NaN for an empty or a faulty one."""
        if pd.api.types.is_any_real_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
            bad = np.isinf(values)
        else:
            text = column.astype(object).astype("string").str.strip().fillna("")
            values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
            bad = ~np.isfinite(values) & (text != "").to_numpy(bool)
        for row in np.flatnonzero(bad).tolist():
            self.blame([row], f'{what} must be a finite number, not "{column.iloc[row]!s:.60}".')
        return np.where(bad, np.nan, values)

    def readings(self, name: str, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """The row, point, repeat and two ends of each of an output's readings.

        A cell may hold a number, a range, a curve, or a list of repeats.
        """
        column, parts = self.column(name), []
        if column.dtype == object or isinstance(
            column.dtype, pd.IntervalDtype | pd.CategoricalDtype
        ):
            column = column.astype(object)
            special = column.map(_is_special).to_numpy(bool)
            parts = [
                self._unpacked(row, name, shape, column.iloc[row])
                for row in np.flatnonzero(special).tolist()
            ]
            column = column.mask(special)
        values = self.numbers(column, f'"{name}"')
        rows = np.flatnonzero(~np.isnan(values))
        if shape:
            self.blame(rows, f'"{name}" must be an array of shape {shape}.')
        plain = rows, 0 * rows, 0 * rows, values[rows], values[rows]
        return tuple(map(np.concatenate, zip(plain, *parts, strict=True)))

    def _unpacked(
        self, row: int, name: str, shape: tuple[int, ...], cell: Any
    ) -> tuple[np.ndarray, ...]:
        try:
            low, high = ends(np.array(cell, object))
        except (TypeError, ValueError):
            low = high = np.array([np.inf])
        if (np.isinf(low) & np.isinf(high)).any() or shape not in (low.shape, low.shape[1:]):
            each = f" in arrays of shape {shape}" if shape else ""
            self.blame([row], f'"{name}" must be finite numbers{each}, not "{cell!s:.60}".')
            low = high = np.zeros(0)
        low, high = (end.reshape(-1, int(np.prod(shape))) for end in (low, high))
        repeat, point = np.nonzero(~np.isnan(low))
        return np.full(len(point), row), point, repeat, low[repeat, point], high[repeat, point]


def _is_special(cell: Any) -> bool:
    return isinstance(cell, pd.Interval) or pd.api.types.is_list_like(cell)
