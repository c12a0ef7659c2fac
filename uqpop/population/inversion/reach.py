"""Predictability: how much of a population the model cannot produce."""

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.display import number
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.probe import Probe

# Cutting this much from one tail of a normal population moves its mean by 0.05 sd.
MOST_UNREACHABLE = 0.02
# A measured individual is out of reach only past these many standard deviations of the population
# and of its noise. Rounding and slight model error are no reason to refuse.
SPREAD_SLACK, NOISE_SLACK = 0.25, 3.0
SEARCH_GRID = np.array([-SCORE_LIMIT, -5, -3, -2, -1, 0, 1, 2, 3, 5, SCORE_LIMIT])
SEARCH_NUDGES = np.array([-0.5, -0.15, -0.03, 0.03, 0.15, 0.5])
SEARCH_SWEEPS = 8


def extreme(probe: Probe, initial: Samples, sign: int) -> float:
    """The most (sign 1) or least (−1) that a probe of one column gives, by coordinate search."""
    heights = np.nan_to_num(sign * probe.at(initial)[:, 0], nan=-np.inf)
    best, height = initial.scores[heights.argmax()], heights.max()
    axes = np.arange(len(best))
    for _ in range(SEARCH_SWEEPS):
        options = np.hstack([np.tile(SEARCH_GRID, (len(best), 1)), best[:, None] + SEARCH_NUDGES])
        options = options.clip(-SCORE_LIMIT, SCORE_LIMIT)
        trials = np.tile(best, (*options.shape, 1))
        trials[axes, :, axes] = options
        heights = _heights(probe, trials.reshape(-1, len(best)), sign).reshape(options.shape)
        # Each coordinate's best move is tried with all the better ones.
        ranks = np.argsort(np.argsort(-heights.max(axis=1)))
        trials = np.where(ranks <= axes[:, None], options[axes, heights.argmax(axis=1)], best)
        heights = _heights(probe, trials, sign)
        if heights.max() <= height:
            break
        best, height = trials[heights.argmax()], heights.max()
    return float(sign * height)


def _heights(probe: Probe, scores: FloatArray, sign: int) -> FloatArray:
    return np.nan_to_num(sign * probe(scores)[:, 0], nan=-np.inf)


def witnesses(description: Description) -> tuple[FloatArray, FloatArray]:
    """The points that the model must reach, and how far short it may fall in each output."""
    slack = NOISE_SLACK * np.sqrt(np.diag(description.noise) + description.error_sd**2)
    if description.centres is None and not description.is_table:
        return description.rows, slack
    rows = description.rows if description.centres is None else description.centres
    low, high = np.nanquantile(rows[:100_000], [0.16, 0.84], axis=0)
    return rows, slack + SPREAD_SLACK * (high - low) / 2


def within_range(description: Description, initial: Samples) -> BoolArray:
    """Which witnesses lie within each output's range. Too many outside are refused."""
    rows, slack = witnesses(description)
    inside = np.ones(len(rows), bool)
    for position, label in enumerate(description.probe.labels):
        probe, values = description.probe.subset([position]), rows[:, position]
        predicted = probe.at(initial)[:, 0]
        if not np.isfinite(predicted).any():
            raise UqpopError(f'The model gives no finite "{label}" over the initial range.')
        for sign in (-1, 1):
            reach = sign * values - slack[position]
            if not (reach > np.nanmax(sign * predicted)).any():
                continue
            beyond = reach > sign * extreme(probe, initial, sign)
            if (share := beyond.sum() / np.isfinite(values).sum()) > MOST_UNREACHABLE:
                raise out_of_range(probe, initial, values, sign, share)
            inside &= ~beyond
    return inside


def out_of_range(
    probe: Probe, initial: Samples, values: FloatArray, sign: int, share: float
) -> UqpopError:
    """The refusal of a population with these values, `share` of it past the end on this side."""
    low, high = range_text(extreme(probe, initial, -1), extreme(probe, initial, 1))
    first, last = range_text(*np.nanquantile(values, [0.005, 0.995]))
    side = f"above {high}, the most" if sign > 0 else f"below {low}, the least"
    return UqpopError(
        f'{share:.0%} of the population\'s "{probe.labels[0]}" lies {side} the model can produce. '
        f"The model gives {low} to {high}, and the population spans {first} to {last}. "
        + widen(probe, initial)
    )


def range_text(low: float, high: float) -> tuple[str, str]:
    """Both ends, with the digits that tell them apart and without rounding dust near zero."""
    width = high - low
    first, last = (number(0.0 if abs(end) < 1e-12 * width else end, width) for end in (low, high))
    return first, last


def widen(probe: Probe, initial: Samples) -> str:
    """The advice to widen the parameters that these outputs depend on most."""
    outputs = probe.at(initial)[:4096]
    defined = np.isfinite(outputs).all(axis=1)
    ranks = np.argsort(np.argsort(outputs[defined], axis=0), axis=0) - (defined.sum() - 1) / 2
    scores = initial.scores[:4096][defined]
    influence = np.hypot(ranks.T @ scores, ranks.T @ np.abs(scores)).max(axis=0)
    order = [i for i in np.argsort(-influence) if influence[i] >= 0.3 * influence.max()]
    names = quoted(probe.model.initial.names[i] for i in order)
    return f"Widen the initial range of {names}, or check the units."
