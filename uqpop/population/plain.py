"""A table with one row for each individual, all under the same conditions, as it stands."""

import numpy as np

from uqpop.arrays import BoolArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.likelihood.noise import Additive, Normal
from uqpop.likelihood.samples import Samples
from uqpop.population.fitting.table_noise import MOST_GROSS
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.probe import Probe
from uqpop.population.inversion.reach import extreme
from uqpop.population.reading.gaps import LEAST_ROWS, wide_gaps
from uqpop.population.reading.table import Table


def described(table: Table) -> Description | None:
    """The table's columns, if its readings are exact, unrepeated, and have one noise each."""
    measurements, model = table.measurements, table.model
    columns = np.flatnonzero(np.bincount(measurements.column))
    if (
        model.has_history
        or measurements.covariates
        or table.shared.any()
        or measurements.ranged.any()
    ):
        return None
    if (
        np.ptp(table.settings, axis=0).any()
        or len(columns) * len(table) > 8 * len(measurements.row) + 1000
    ):
        return None
    rows = np.full((len(table), len(columns)), np.nan)
    place = np.searchsorted(columns, measurements.column)
    rows[measurements.individual, place] = measurements.low
    if np.isfinite(rows).sum() < len(place):
        return None
    sds = np.zeros(len(columns))
    for position in range(len(columns)):
        mine = np.flatnonzero(place == position)
        if (group := measurements.group[mine[0]]) < 0:
            continue
        if isinstance(noise := measurements.noises[group].noise, Normal) and not np.ptp(
            measurements.sd[mine]
        ):
            sds[position] = measurements.sd[mine[0]]
        elif isinstance(noise, Additive):
            offset, sds[position] = _moments(noise)
            rows[:, position] -= offset
        else:
            return None
    probe = Probe(model, columns, table.settings[0])
    return Description(probe, rows, np.diag(sds**2), True, np.zeros(len(columns), np.intp))


def _moments(noise: Additive) -> tuple[float, float]:
    scores = np.linspace(-SCORE_LIMIT, SCORE_LIMIT, 1601)
    values, weights = noise.law.from_scores(scores[:, None])[:, 0], np.exp(-0.5 * scores**2)
    mean = np.average(values, weights=weights)
    return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))


def slips(description: Description, initial: Samples) -> BoolArray:
    """Which cells are gross errors: far from the rest, and alone or out of the model's reach."""
    rows, found = description.rows, np.zeros(description.rows.shape, bool)
    for position, values in enumerate(rows.T):
        if len(ordered := np.sort(values[np.isfinite(values)])) < LEAST_ROWS:
            continue
        most = max(1, int(MOST_GROSS * len(ordered)))
        for sign in 1, -1:
            own = ordered[::sign] * sign
            far = wide_gaps(own, most)
            if far.any():
                limit = sign * extreme(description.probe.subset([position]), initial, sign)
                tops = own[: -most - 1 : -1]
                for count in np.flatnonzero(far & ((np.arange(most) == 0) | (tops > limit))):
                    found[:, position] |= sign * values >= tops[count]
    return found
