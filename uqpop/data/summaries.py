"""Rows such as a mean or a maximum, which summarise a table and would pass for individuals.

Such a row equals a statistic of the rows above it. An individual can too, by coincidence, so each
match is weighed by its chance: the rounding of the cell, as a share of the column's range. A label
that is unlike the others needs little evidence beside it, and an ordinary one a great deal.
"""

from collections.abc import Sequence
from decimal import Decimal
from math import sqrt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.numbers import is_missing, matches

# Labels that mean a summary whatever its values, which may be stale or of only some rows.
CERTAIN = (
    r"((grand |sub)?totals?|sum|mean|average|avg\.?|median|std\.? ?dev\.?|st\.?dev\.?"
    r"|mittelwert|stabw|summe|gesamt|moyenne|promedio|平均值?):?"
)
# These mean one if the values agree at all. They may also be someone's name or initials.
_LIKELY = (
    r"(ave|min(imum)?|max(imum)?|s\.?d|std|sem|var(iance)?|c\.?o?v|range|count|[øμσ]"
    r"|mittel|m[eé]dia(na|ne)?)\.?:?"
)

# Roughly, the share of summary rows that hold each statistic. With so many to try, a row often
# equals one of them, so a match counts for only as much as its statistic is common.
SHARES = {
    "mean": 0.4,
    **dict.fromkeys(("standard deviation", "minimum", "maximum", "sum"), 0.12),
    "median": 0.04,
}
RARE_SHARE = 0.01
# The greatest odds of coincidence that mark a row whose label is unlike the others: at the table's
# end, and elsewhere.
UNLIKE_AT_END, UNLIKE_ELSEWHERE = 1.0, 0.05
# The greatest chance of coincidence that marks the last rows, whatever their labels.
ORDINARY = 1e-3
# A cell or a row that does not match undoes this much evidence.
MISMATCH = 100.0
# A row that is this likely to match by coincidence is no evidence.
WEAK = 0.05
# No sheet has more rows of statistics together, and more columns add nothing to the verdict.
MOST_ROWS, MOST_COLUMNS = 12, 6
# Among fewer rows than this, a match means nothing unless the label says so.
LEAST_ROWS = 3

# Labels, by their form.
_NUMBERED, _EMPTY, _LETTER, _WORD = range(4)


def find_summaries(labels: pa.Array, columns: Sequence[FloatArray]) -> dict[int, str]:
    """The rows that summarise others, by their place, each with what it was found to equal.

    `labels` is the text that names each row, and `columns` are the table's numbers.
    """
    count = len(labels)
    if count < LEAST_ROWS or not columns:
        return {}
    forms, likely = np.full(count, _NUMBERED), np.zeros(count, bool)
    if len(plain := np.flatnonzero(matches(labels, "[^0-9]*"))):
        text = labels.take(plain)
        sizes = pc.utf8_length(text).to_numpy()
        forms[plain] = np.where(is_missing(text), _EMPTY, np.minimum(_EMPTY + sizes, _WORD))
        likely[plain] = matches(text, f"{_LIKELY}|{CERTAIN}")
    usual = np.bincount(forms[~likely], minlength=1).argmax()
    odd = likely | ((forms != usual) & (forms != _NUMBERED))
    unlike, ordinary = np.flatnonzero(odd), np.flatnonzero(~odd)
    found: dict[int, str] = {}
    for row in np.union1d(unlike[:MOST_ROWS], unlike[-MOST_ROWS:]).tolist():
        # It may stand below the table, below a group of rows, or above them all.
        above = ordinary[ordinary < row]
        others, side = (above, "above") if len(above) else (ordinary, "below")
        chance, statistic = _match(row, others, columns, labelled=True)
        alone = labels[max(0, row - 1) : row + 2].to_pylist().count(labels[row].as_py()) == 1
        at_end = len(above) == len(ordinary) and forms[row] != _EMPTY and alone
        limit = UNLIKE_AT_END if at_end else UNLIKE_ELSEWHERE
        odds = chance / SHARES.get(statistic, RARE_SHARE)
        if chance <= 1 if likely[row] else odds < limit and len(others) >= LEAST_ROWS:
            found[row] = f"is the {statistic} of the rows {side}"
    if found:  # a table with one summary has others, of groups or statistics not tried here
        beside = unlike[(unlike > min(found)) | (unlike > ordinary[-1])].tolist()
        found = dict.fromkeys(beside, "is labelled like this table's summaries") | found
    rest = np.delete(np.arange(count), list(found))
    return _at_end(rest, forms == _WORD, columns) | found


def _at_end(rows: IntArray, worded: BoolArray, columns: Sequence[FloatArray]) -> dict[int, str]:
    """Summaries by their values alone, among the last of these rows."""
    for start in range(max(LEAST_ROWS, len(rows) - MOST_ROWS), len(rows)):
        total, found = 1.0, {}
        for row in rows[start:].tolist():
            chance, statistic = _match(row, rows[:start], columns, bool(worded[row]))
            # In coarse readings most rows equal some statistic, and that must not add up.
            total *= chance if chance < WEAK else min(max(1.0, chance), MISMATCH)
            if chance < 1:
                found[row] = f"is the {statistic} of the rows above"
            elif not found:
                break
        if total < ORDINARY:
            return found
    return {}


def _match(
    row: int, others: IntArray, columns: Sequence[FloatArray], labelled: bool
) -> tuple[float, str]:
    """The statistic of `others` that `row` is most like, and the chance of that by coincidence."""
    chances: dict[str, float] = {}
    tried = 0
    for column in columns:
        if not np.isfinite(value := float(column[row])):
            continue
        values = column[others]
        values = values[np.isfinite(values)]
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        if not low < high:
            continue
        by_chance = {
            tolerance: _coincidence(value, tolerance, values, labelled)
            for tolerance in _roundings(value, values)
        }
        for name, figure in _statistics(values, low, high, labelled).items():
            met = (chance for reach, chance in by_chance.items() if abs(value - figure) <= reach)
            chances[name] = chances.get(name, 1.0) * min(met, default=MISMATCH)
        if (tried := tried + 1) == MOST_COLUMNS or min(chances.values()) >= MISMATCH:
            break
    matched = [name for name, chance in chances.items() if chance <= 1] or chances
    best = min(matched, key=lambda name: chances[name] / SHARES.get(name, RARE_SHARE), default="")
    return chances.get(best, MISMATCH), best


def _coincidence(value: float, tolerance: float, others: FloatArray, labelled: bool) -> float:
    """The chance that an individual would lie within `tolerance` of a figure near `value`."""
    low, high = float(others.min()), float(others.max())
    # Any small statistic rounds to 0, which is also what a new part reads. And the centre of a
    # symmetric design of runs is their mean, and yet a run.
    if not value or (not labelled and abs(value - (low / 2 + high / 2)) <= tolerance):
        return 1.0
    # Where values crowd, as at a floor, a match is likelier. An extreme always has one equal.
    equal = int(((value - tolerance <= others) & (others <= value + tolerance)).sum())
    share = 2 * tolerance / (max(high, value) - min(low, value))
    return min(1.0, max(share, (equal - labelled) / len(others)))


@np.errstate(all="ignore")
def _statistics(values: FloatArray, low: float, high: float, labelled: bool) -> dict[str, float]:
    count = len(values)
    total = float(values.sum())
    deviations = values - (mean := total / count)
    squares = float(deviations @ deviations)
    sd = sqrt(squares / (count - 1))
    figures = {
        "mean": mean,
        "standard deviation": sd,
        "population standard deviation": sqrt(squares / count),
        "variance": squares / (count - 1),
        "standard error": sd / sqrt(count),
    }
    if not labelled:  # the rest are natural in repeated readings, plateaus and simple series
        return figures
    variation = sd / mean if mean else np.nan
    return figures | {
        "median": float(np.median(values)),
        "minimum": low,
        "maximum": high,
        "sum": total,
        "count": count,
        "range": high - low,
        "population variance": squares / count,
        "coefficient of variation": variation,
        "percent coefficient of variation": 100 * variation,
    }


def _roundings(value: float, others: FloatArray) -> set[float]:
    """How far a statistic may be from `value`, if that has the others' digits, or only its own."""

    def last_digit(number: float) -> float:
        return 10.0 ** int(Decimal(repr(number)).normalize().as_tuple().exponent)

    step, finest = last_digit(value), min(map(last_digit, others[:MOST_ROWS].tolist()))
    if step >= 1:  # the zeros of 1200, and 0 itself, may or may not be rounding
        step = min(step, max(1.0, finest) if value else 100 * finest)
    return {0.75 * each + 1e-12 * abs(value) for each in (step, min(step, finest))}
