"""Parameters that make the outputs jump, as the time of a sudden change does."""

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.population.reading.table import Table

# A stretch of so many scores about each of so many fits is halved so many times.
STRETCH, TRIED, HALVINGS = 0.5, 16, 16
# A jump keeps this share of the change over the whole stretch, and of its output's spread.
KEPT = 0.2


def require_no_jumps(table: Table, scores: FloatArray, chosen: BoolArray) -> None:
    """Refuse a table if one of the `chosen` parameters acts by jumps near these fits."""
    initial, rows = table.model.initial, table.spaced(TRIED)
    (index, own), sites = table.rows, table.sites[rows]
    weights, unit = (own / table.spread[index])[rows, None], np.eye(len(initial))

    def outputs(moves: FloatArray) -> FloatArray:
        points = scores[rows, None].clip(-3, 3) + moves[..., None] * unit
        return sites.at(Samples(table.model, points)) * weights

    start, width = np.full((len(rows), len(initial)), -STRETCH / 2), STRETCH
    low, high = outputs(start), outputs(start + width)
    whole = _change(low, high)
    moved = (whole > KEPT) & chosen & ~initial.discrete
    for _ in range(HALVINGS):
        middle = outputs(start + (width := width / 2))
        before, after = _change(low, middle), _change(middle, high)
        jumps = moved & (np.maximum(before, after) > KEPT * np.maximum(whole, 1))
        if not (found := jumps.sum(axis=0) > np.maximum(moved.sum(axis=0) / 2, 1)).any():
            return
        start, later = start + width * (after > before), (after > before)[..., None]
        low, high = np.where(later, middle, low), np.where(later, high, middle)
    raise UqpopError(
        f"The outputs jump as {quoted(np.array(initial.names)[found])} changes, and a fit cannot "
        "follow that. Spread the jump over a short time, as with scipy.special.expit; or make its "
        "time an output, and give that as a pd.Interval."
    )


def _change(one: FloatArray, other: FloatArray) -> FloatArray:
    """The greatest among the readings at which both are defined."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(one - other), posinf=0).max(axis=2)
