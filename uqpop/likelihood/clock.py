"""Histories whose rows are out of order. Which condition is the time is learned from a table."""

from dataclasses import replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray
from uqpop.data.measurements import Measurements
from uqpop.models import Model

# A condition is a clock if it never falls in this share of the histories in which it changes...
IN_ORDER = 0.75
# ...and chance would put those in order less often than this.
CHANCE = 1e-6


def _falls(measurements: Measurements) -> tuple[BoolArray, np.ndarray]:
    """By individual and condition: whether it ever falls, and how often it rises."""
    steps, who = np.diff(measurements.settings, axis=0), measurements.owner[1:]
    steps[who != measurements.owner[:-1]] = 0
    counts = np.zeros((2, len(measurements), steps.shape[1]), int)
    np.add.at(counts[0], who, steps < 0)
    np.add.at(counts[1], who, steps > 0)
    return counts[0] > 0, counts[1]


def clocks(model: Model, measurements: Measurements) -> tuple[str, ...]:
    """The conditions that rise along these histories as a rule."""
    if not model.has_history:
        return ()
    falls, rises = _falls(measurements)
    ordered = ~falls & (rises > 0)
    clear = (special.gammaln(rises + 2) * ordered).sum(axis=0) > -np.log(CHANCE)
    usual = ordered.sum(axis=0) >= IN_ORDER * (ordered | falls).sum(axis=0)
    return tuple(np.array(model.conditions.names)[clear & usual].tolist())


def checked_order(model: Model, measurements: Measurements, known: tuple[str, ...]) -> Measurements:
    """The measurements, with a fault for each history in which a clock runs backwards."""
    if not model.has_history:
        return measurements
    faults, falls = measurements.faults.copy(), _falls(measurements)[0]
    for name in known or clocks(model, measurements):
        faults[falls[:, model.conditions.names.index(name)] & (faults == "")] = (
            f'Its history is out of order: "{name}" falls from one row to the next. Sort its rows.'
        )
    return replace(measurements, faults=faults)
