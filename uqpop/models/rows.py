"""A model at many parameters for each of many individuals, down that individual's own rows."""

from contextlib import suppress
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.models.evaluation import NO_ANSWER
from uqpop.models.history import run_history
from uqpop.models.model import Model

# A function is given about this many points at once, so that its arrays stay in the cache.
CACHED_POINTS = 2**15
_BROADCASTS: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


def evaluate_rows(
    model: Model, values: FloatArray, table: FloatArray, lengths: IntArray, columns: IntArray
) -> FloatArray:
    """These output columns, shape (individuals, samples, rows, columns); NaN where undefined.

    `values` has shape (individuals, samples, parameters), and `table` (individuals, rows,
    conditions). An individual's rows past its `lengths` repeat its last.
    """
    outputs = np.empty((*values.shape[:2], table.shape[1], len(columns)))
    if _by_samples(values, table) and not model.has_history:
        outputs = np.empty(outputs.transpose(0, 2, 3, 1).shape).transpose(0, 3, 1, 2)
    if not outputs.size:
        return outputs
    if model.has_history:
        # Neighbours with one history, as the climbs of one individual are, share a call.
        changes = (table[1:] != table[:-1]).any(axis=(1, 2)) | (np.diff(lengths) != 0)
        for first, end in pairwise([0, *(1 + np.flatnonzero(changes)), len(table)]):
            own, length = outputs[first:end].reshape(-1, *outputs.shape[2:]), lengths[first]
            samples = values[first:end].reshape(-1, values.shape[2])
            own[:, :length] = _history(model, samples, table[first, :length])[:, :, columns]
            own[:, length:] = own[:, length - 1 : length]
    elif not (table.shape[1] > 1 and _broadcast(model, values, table, columns, outputs)):
        outputs = _flat(model, values, table, columns)
    if np.isinf(outputs).any():
        outputs[np.isinf(outputs)] = np.nan
    return outputs


def _by_samples(values: FloatArray, table: FloatArray) -> bool:
    """Whether samples outnumber rows. NumPy is quick if the more numerous lie side by side."""
    return values.shape[1] > table.shape[1]


def _history(model: Model, values: FloatArray, rows: FloatArray) -> FloatArray:
    """One individual's outputs, shape (samples, rows, width). Failing samples are sought out."""
    # A history's function commonly holds an array over pairs of rows for each sample.
    most = max(16, 8 * CACHED_POINTS // len(rows) ** 2) if model.vectorized else 1
    if len(values) <= most:
        with suppress(*NO_ANSWER):
            outputs = run_history(model, values, rows)
            parts = [
                outputs[name].reshape(len(values), len(rows), -1) for name in model.layout.shapes
            ]
            return np.concatenate(parts, axis=2)
        if len(values) == 1:
            return np.full((1, len(rows), model.layout.width), np.nan)
    parts = np.array_split(values, max(2, -(-len(values) // most)))
    return np.concatenate([_history(model, part, rows) for part in parts])


def _flat(model: Model, values: FloatArray, table: FloatArray, columns: IntArray) -> FloatArray:
    shape, size = (*values.shape[:2], table.shape[1]), values.shape[2]
    points = np.empty((len(model.inputs), *shape))
    points[:size] = np.moveaxis(values, 2, 0)[:, :, :, None]
    points[size:] = np.moveaxis(table, 2, 0)[:, :, None]
    return model.evaluate(points.reshape(len(points), -1).T, columns).reshape(*shape, len(columns))


def _broadcast(
    model: Model, values: FloatArray, table: FloatArray, columns: IntArray, outputs: FloatArray
) -> bool:
    """Fill `outputs` by broadcasting parameters against conditions, if the function allows.

    What depends on the parameters alone is then computed once for all rows.
    """
    if not (_broadcasts(model) and model.run_time.affords(outputs.size // len(columns))):
        return False
    names = list(model.layout.shapes)
    samples = max(1, CACHED_POINTS // table.shape[1])
    people = max(1, samples // values.shape[1])
    with suppress(*NO_ANSWER):
        for first in range(0, len(values), people):
            who = slice(first, first + people)
            for start in range(0, values.shape[1], samples):
                part = who, slice(start, start + samples)
                found = _called(model, values[part], table[who])
                for position, column in enumerate(columns):
                    outputs[*part, :, position] = found[names[column]]
        return True
    return False


def _called(model: Model, values: FloatArray, table: FloatArray) -> Any:
    """Each output, shape (individuals, samples, rows)."""
    inputs = [*values.transpose(2, 0, 1)[:, :, :, None], *table.transpose(2, 0, 1)[:, :, None]]
    order = (0, 2, 1) if _by_samples(values, table) else (0, 1, 2)
    with np.errstate(all="ignore"):
        found = model.function(**model.named([np.array(part.transpose(order)) for part in inputs]))
    return {
        name: np.array(found[name], copy=None, subok=True, ndmin=3).transpose(order)
        for name in model.layout.shapes
    }


def _broadcasts(model: Model) -> bool:
    """Whether a trial gives the same outputs by broadcasting as point by point."""
    if model not in _BROADCASTS:
        _BROADCASTS[model] = False
        plain = type(model).evaluate is Model.evaluate and not any(model.layout.shapes.values())
        if plain and model.vectorized:
            rng = generator(0)
            values = model.initial.from_scores(rng.standard_normal((6, len(model.initial))))
            table = model.conditions.from_scores(rng.standard_normal((8, len(model.conditions))))
            values, table = values.reshape(2, 3, -1), table.reshape(2, 4, -1)
            wanted = _flat(model, values, table, np.arange(model.layout.width))
            with suppress(Exception):
                # Two rows are fewer than the samples, and so take the other layout.
                each = [(_called(model, values, table[:, :rows]), rows) for rows in (2, 4)]
                _BROADCASTS[model] = bool(np.isfinite(wanted).any()) and all(
                    np.allclose(found[name], wanted[:, :, :rows, place], 1e-12, 0, equal_nan=True)
                    and not np.ma.isMaskedArray(found[name])
                    for found, rows in each
                    for place, name in enumerate(model.layout.shapes)
                )
    return bool(_BROADCASTS[model])
