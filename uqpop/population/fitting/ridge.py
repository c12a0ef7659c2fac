"""A population's mean along a ridge that the table hardly sees, as a young fleet's final size.

A linear model cannot tell how far such a ridge runs, since the spread that suits the table changes
along it. So the mean is held at one place after another, and all else is fitted again at each.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from uqpop.distributions import SCORE_LIMIT
from uqpop.population.fitting.fit import PINNED, Fit
from uqpop.population.fitting.rounds import (
    STEPS_EACH,
    best_scores,
    held,
    log_posterior,
    refitted,
)
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.weights import normalise

# A mean is on a ridge if it has had to be held; or if one individual shows it less well than the
# initial distribution does, and to no better than so many times the population's spread.
WEAK = 4.0
# Places lie between so many scores apart, and each takes so many rounds.
STEPS, ROUNDS = (0.25, 0.5), 3
# A walk ends this many nats below its highest place. One with less of the mass is left out.
DEPTH, SLIGHT = 4.0, 0.01


class _Place(NamedTuple):
    level: float
    fit: Fit


def along_ridge(fit: Fit) -> tuple[Fit, Mixture | None]:
    """The fit at the middle of any ridge, and the moves of the mean scores that are left open."""
    if fit.error or not fit.directions.axes.size:
        return fit, None
    terms, mixed = held(fit, 0), fit.mixed
    free = replace(fit, terms=terms, mixed=replace(mixed, effects=terms.effects))
    sds = np.sqrt(free.mean[1])
    # A ridge that a shared parameter leads is followed when that is made exact.
    if (np.linalg.norm(free.mixed.estimates[1][terms.span("shared")], axis=1) > sds.max()).any():
        return fit, None
    spreads, axis = np.sqrt(np.diag(mixed.variances.spread(mixed.theta))), sds.argmax()
    weak = sds * np.sqrt(len(fit.table)) > np.maximum(WEAK * spreads, 1)
    if fit.hold < len(fit.table) and not weak.any():
        return fit, None
    step, middle = np.clip(sds[axis], *STEPS), _placed(fit, axis, fit.mean[0][axis])
    if len(places := _walk(middle, axis, -step)[:0:-1] + _walk(middle, axis, step)) < 2:
        return fit, None
    weights = normalise(np.array([place.level for place in places]))[0]
    weights = (weights := weights * (weights > SLIGHT)) / weights.sum()
    fits = [place.fit for place in places]
    positions = np.array([own.anchor[axis] for own in fits])
    fit = fits[np.abs(positions - weights @ positions).argmin()]
    moves = np.array([own.mixed.centres - fit.mixed.centres for own in fits]).mean(axis=1)
    # Each place stands for the stretch around it, as far as a linear model's doubt goes.
    stretches = np.gradient(moves, axis=0) * min(1 / 2, sds[axis] / step)
    ridge = Mixture(weights, moves, stretches[:, None] * stretches[..., None])
    return fit, ridge[weights > 0]


def _placed(fit: Fit, axis: Any, position: float) -> _Place:
    """The best of a few rounds. Each is judged at its own peaks, before anything moves on."""
    hold, rounds = (np.arange(len(fit.anchor)) == axis) / PINNED, []
    for turn in range(ROUNDS):
        fit = replace(fit, anchor=np.where(hold, position, fit.anchor), hold=hold)
        fit = refitted(fit, STEPS_EACH * bool(turn))
        fit = replace(fit, scores=best_scores(fit, False), anchor=fit.mean[0])
        rounds.append(_Place(log_posterior(fit), fit))
    level, fit = max(rounds, key=lambda place: place.level)
    return _Place(level, refitted(replace(fit, hold=1 / PINNED), 0))


def _walk(start: _Place, axis: Any, step: float) -> list[_Place]:
    """The start and the places beyond it, as far as they are likely and can be computed."""
    places = [start]
    with suppress(np.linalg.LinAlgError):
        while (last := places[-1]).level > max(place.level for place in places) - DEPTH:
            if np.sign(step) * (position := last.fit.anchor[axis] + step) > SCORE_LIMIT / 2:
                break
            if np.isinf((place := _placed(last.fit, axis, position)).level):
                break
            places.append(place)
    return places
