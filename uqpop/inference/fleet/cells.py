"""A DataFrame's cells as numbers, with the first fault of each row."""

from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, require_known


class Cells:
    """A table's columns as numbers. Each row keeps the first fault found in it."""

    def __init__(self, table: pd.DataFrame, faults: pd.Series | None) -> None:
        self.table, self.repeats = table, dict[int, dict[str, FloatArray]]()
        self.faults = np.full(len(table), "", object)
        if faults is not None and (found := (faults != "").to_numpy()).any():
            self.faults[found] = faults[found]

    def blame(self, rows: Any, fault: str) -> None:
        if len(places := np.flatnonzero(rows)):
            self.faults[places[self.faults[places] == ""]] = fault

    def blame_row(self, row: int, fault: str) -> None:
        self.faults[row] = self.faults[row] or fault

    def column(self, name: str) -> pd.Series:
        require_known([name], [c for c in self.table.columns if isinstance(c, str)], "column")
        if (column := self.table[name]).ndim > 1:
            raise UqpopError(f'The table has two columns named "{name}". Rename one of them.')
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
            self.blame_row(row, f'{what} must be a finite number, not "{column.iloc[row]!s:.60}".')
        return np.where(bad, np.nan, values)

    def output(self, name: str, shape: tuple[int, ...]) -> FloatArray:
        """An output's values, shape (rows, its columns). A cell may hold a curve, or repeats."""
        column, what = self.column(name), f'"{name}"'
        values = np.full((len(column), int(np.prod(shape))), np.nan)
        if column.dtype == object:
            listed = column.map(pd.api.types.is_list_like).to_numpy(bool)
            for row in np.flatnonzero(listed).tolist():
                self._unpack(row, name, shape, column.iloc[row], values)
            column = column.mask(listed)
        single = self.numbers(column, what)
        if shape:
            self.blame(~np.isnan(single), f"{what} must be an array of shape {shape}.")
            return values
        return single[:, None]

    def _unpack(
        self, row: int, name: str, shape: tuple[int, ...], cell: Any, values: FloatArray
    ) -> None:
        try:
            array = np.array(cell, float)
        except (TypeError, ValueError):
            array = np.array([np.inf])
        if np.isinf(array).any() or shape not in (array.shape, array.shape[1:]):
            each = f" in arrays of shape {shape}" if shape else ""
            self.blame_row(row, f'"{name}" must be finite numbers{each}, not "{cell!s:.60}".')
        elif array.shape == shape:
            values[row] = array.ravel()
        elif array.size:
            self.repeats.setdefault(row, {})[name] = array
