"""A surrogate from a table of runs that are already made."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import FloatArray, Seed
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, unknown_name
from uqpop.models import Layout, Model, Runs
from uqpop.progress import showing
from uqpop.surrogate.building import (
    LEAST_RUNS,
    Builder,
    read_settings,
    require_size,
    with_provenance,
)
from uqpop.surrogate.coverage import table_sampling, trained_range
from uqpop.surrogate.gradients import derivative_names
from uqpop.surrogate.surrogate import Surrogate

# A value written with few digits may pass its bound by this share of the runs' range.
ROUNDED_BOUND = 1e-3
_ROW_NUMBER = re.compile(
    r"(run|case|sample|job|eval)?[ _]?(id|no\.?|number|index)?|unnamed: 0", re.I
)
# Text that starts like this may be a number gone wrong, such as "0,95" or "5 mm"; a date is not.
_NUMERIC = re.compile(r"\s*(?!\d{4}-\d\d-\d\d)[-+−<>.,]*\d")
_ELEMENT = re.compile(r"(.+)\[(\d+(?:, ?\d+)*)\]")


@showing("Fitting")
def fit(
    table: pd.DataFrame,
    initial: Mapping[Any, Any] | Initial,
    *,
    conditions: Mapping[Any, Any] | Initial | None = None,
    method: str = "auto",
    transform: str = "auto",
    order: int | None = None,
    coarse: Surrogate | None = None,
    units: Mapping[str, str] | None = None,
    gradients: bool = False,
    seed: Seed = None,
) -> Surrogate:
    """Fit a surrogate to runs that are already made.

    Parameters
    ----------
    table
        A row for each run. Every column of numbers that is no input is an output, and `u[0]`,
        `u[1]`, ... form a curve `u`. Columns of words, dates or run numbers are left out. A row
        whose output is empty, infinite or a gross error is a failed run.
    initial, conditions, units
        As for `Model`.
    method
        "auto", "least_squares", "ridge", "omp", "lars", "bcs" or "gaussian_process".
    transform
        "auto", "none" or "log".
    order
        The highest total degree.
    coarse
        The surrogate of a cheaper version of the model, which these runs correct.
    gradients
        Whether a column named `dy/da` is the derivative of the output `y` by the input `a`. It
        then helps to fit `y`, and is no output itself. Its cells may be empty.
    seed
        Deals the runs into folds.

    Returns
    -------
    Surrogate

    Notes
    -----
    By default each output starts with matching pursuit, or least squares for under 20 runs. The
    logarithm, other coordinates for the inputs and then the other methods are compared with that on
    held-out runs, the costlier ones only while the error is large.

    - "omp" is orthogonal matching pursuit. Its candidates grow around the terms kept, fastest in
      the inputs that matter, and unlikely terms pay a higher price.
    - "least_squares" takes every term up to the total order with the least leave-one-out error.
    - "ridge" learns how fast coefficients decay in each input. It suits smooth, dense outputs.
    - "bcs" is Bayesian compressive sensing, with weighted Laplace priors.
    - "lars" orders the terms by least angle regression, and fits them by least squares.
    - "gaussian_process" has a Matérn kernel with a length for each input. It suits fronts and
      kinks, uses no gradients, and is tried by default up to 12 inputs.

    Gradients are dropped if held-out runs are predicted better without them.

    Held-out runs say nothing of a region that no run visits. So a table is refused if it leaves
    over 10% of the initial distribution empty, lacks a category, or has a row outside an input's
    range. A smaller empty end is cut from the trained range. A hole that involves several of many
    inputs can pass unseen. Runs that crowd together, as an optimiser's do, count for less.

    A fit takes up to 100 inputs, degree 30, 100 million numbers, and 4 to 100,000 runs, or 4,000
    for "ridge" and "gaussian_process". It keeps up to 200 modes of a field and 500 terms (1,500 for
    "ridge"), chosen on at most 2,048 equations; what that loses shows in its error.

    Examples
    --------
    >>> runs = pd.DataFrame({"a": np.linspace(0, 1, 12)}).eval("q = a ** 2")
    >>> print(round(uq.fit(runs, {"a": stats.uniform(0, 1)})(a=0.5)["q"], 6))
    0.25
    """
    model = Model(lambda **_: {}, initial, conditions=conditions, units=units)
    settings = read_settings(method, transform, order, model.inputs, gradients)
    if method == "projection":
        raise UqpopError('Projection needs runs at its own nodes: use train(method="projection").')
    if not isinstance(table, pd.DataFrame):
        raise UqpopError(f"The runs must be a pandas DataFrame, not a {type(table).__name__}.")
    table = table.dropna(how="all")
    names = model.inputs.names
    labels = [name for name, cells in table.items() if name not in names and _is_label(name, cells)]
    layout, outputs = _outputs(table, names, labels)
    if len(table) < LEAST_RUNS:
        raise UqpopError(
            f"The table has {len(table)} runs, and it takes {LEAST_RUNS} to measure a surrogate's "
            "error. Add more."
        )
    require_size(len(table), layout.width, settings)
    table = table.assign(**{n: _codes(table, n, model.inputs) for n in model.inputs.categories})
    points, values = _numbers(table, list(names)), _numbers(table, outputs)
    _require_inside(points, model.inputs, table.index)
    finite, errors = np.isfinite(values), {}
    if len(empty := np.flatnonzero(~finite.any(axis=0))):
        raise UqpopError(f'The column "{outputs[empty[0]]}" has no finite value. Leave it out.')
    if gradients:  # a run without its derivatives still has its values
        finite[:, layout.locate(derivative_names(layout, model.inputs))] = True
    for row in np.flatnonzero(~finite.all(axis=1)).tolist():
        column = int(finite[row].argmin())
        errors[row] = f'Row {table.index[row]}: "{outputs[column]}" is {values[row, column]}.'
    trained = trained_range(model.inputs, points)
    builder = Builder(model, settings, coarse, seed, trained, lambda row: f"Row {table.index[row]}")
    runs = Runs(points, values, errors, layout, 0)
    surrogate = builder.build(runs, table_sampling(model.inputs, points))
    return with_provenance(surrogate, source="table", left_out=list(map(str, labels)))


def _is_label(name: Any, cells: pd.Series) -> bool:
    """Whether a column describes the runs, as their number, date or a remark does."""
    if cells.dtype.kind in "fb":
        return False
    if cells.dtype.kind in "iu":
        return cells.is_unique and _ROW_NUMBER.fullmatch(str(name).strip()) is not None
    filled = cells.dropna()
    words = (isinstance(cell, str) and not _NUMERIC.match(cell) for cell in filled)
    return cells.dtype.kind == "M" or (len(filled) > 0 and all(words))


def _outputs(
    table: pd.DataFrame, inputs: tuple[str, ...], labels: list[Any]
) -> tuple[Layout, list[Any]]:
    """The outputs' layout, and the table's columns in its order."""
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise UqpopError(f"The table has more than one column named {quoted(twice)}.")
    if missing := [name for name in inputs if name not in table.columns]:
        raise UqpopError(
            f"The table has no column for {quoted(missing)}. It has {quoted(table.columns)}."
        )
    elements: dict[str, dict[tuple[int, ...], Any]] = {}
    for column in table.columns.drop([*inputs, *labels]):
        match = _ELEMENT.fullmatch(str(column))
        name = match[1] if match else str(column)
        index = tuple(map(int, match[2].split(","))) if match else ()
        elements.setdefault(name, {})[index] = column
    if not elements:
        raise UqpopError("The table has no numbers but the inputs. Add a column for each output.")
    shapes = {}
    for name, found in elements.items():
        shapes[name] = tuple(max(along) + 1 for along in zip(*found, strict=False))
        if len({len(index) for index in found}) > 1 or len(found) != prod(shapes[name]):
            raise UqpopError(
                f'The columns of "{name}" must count from {name}[0] without gaps, but they are '
                f"{quoted(found.values())}."
            )
    return Layout(shapes), [found[i] for found in elements.values() for i in sorted(found)]


def _codes(table: pd.DataFrame, name: str, inputs: Initial) -> FloatArray:
    cells, known = table[name], inputs.categories[name]
    if len(odd := cells[~cells.isin(known)]):
        raise UqpopError(f"Row {odd.index[0]}: {unknown_name(odd.iloc[0], known, name)}")
    if unseen := [category for category in known if not (cells == category).any()]:
        raise UqpopError(
            f'No run has "{name}" = {quoted(unseen)}. Add some, or leave that category out.'
        )
    return inputs.encode(name, cells)


def _numbers(table: pd.DataFrame, columns: list[Any]) -> FloatArray:
    part = table[columns].copy()
    for name, kind in part.dtypes.items():
        if kind.kind in "fiub":
            continue
        cells = part[name].astype(object)
        part[name] = pd.to_numeric(cells, errors="coerce")
        if kind.kind == "c" or (wrong := (part[name].isna() & cells.notna()).to_numpy()).any():
            row = 0 if kind.kind == "c" else int(wrong.argmax())
            raise UqpopError(
                f'Row {table.index[row]}: "{name}" is {cells.iloc[row]!r}, not a real number. '
                "Leave the cell empty if the run failed, or drop the column if it is no output."
            )
    return part.to_numpy(float, copy=True, na_value=np.nan)


def _require_inside(points: FloatArray, inputs: Initial, index: pd.Index) -> None:
    for values, name, low, high in zip(
        points.T, inputs.names, inputs.low, inputs.high, strict=True
    ):
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            raise UqpopError(
                f'Row {index[row]}: "{name}" is {values[row]}. Fill it in, or drop the row.'
            )
        slack = ROUNDED_BOUND * np.ptp(values)
        if (outside := (values < low - slack) | (values > high + slack)).any():
            row = int(outside.argmax())
            raise UqpopError(
                f'Row {index[row]}: "{name}" is {values[row]:.6g}, outside its distribution\'s '
                f"range, {low:.6g} to {high:.6g} ({outside.sum():,} of {len(values):,} rows are). "
                "Check its units, widen the range or drop those rows."
            )
