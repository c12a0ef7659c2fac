"""A population's mean along a ridge that the table hardly sees, as a young fleet's final size.

A linear model cannot tell how far such a ridge runs: its error, summed over the individuals, is
more than the table says. So the mean is held at one place after another, and at each the rest of
the population is fitted to draws of the individuals, which give the exact likelihood.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uqpop.distributions import SCORE_LIMIT
from uqpop.population.deconvolution.individuals import drawn_under
from uqpop.population.deconvolution.leaping import REACH, leap
from uqpop.population.fitting.error_fitting import with_trend
from uqpop.population.fitting.fit import PINNED, Fit
from uqpop.population.fitting.rounds import HOLD_FACTOR, best_scores, held, log_mean_prior, refitted
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.weights import normalise

# So many individuals judge the places. What more would add comes from the population's exact
# shape, which no real one shares with a normal in the scores.
JUDGES = 200
# Places lie between so many scores apart. Each takes so many rounds, and up to so many leaps.
STEPS, ROUNDS, MOST_LEAPS = (0.25, 0.5), 2, 6
# A walk ends this many nats below its highest place. One with less of the mass is left out.
DEPTH, SLIGHT = 4.0, 0.01


class _Place(NamedTuple):
    level: float
    fit: Fit


def along_ridge(fit: Fit) -> tuple[Fit, Mixture | None]:
    """The fit at the middle of any ridge, and the moves of the mean scores that are left open.

    A mean is on a ridge if it was still being held in the last round, or if one individual's
    readings show it less well than the initial distribution does.
    """
    if not fit.directions.axes.size:
        return fit, None
    # Slopes at the individuals' own peaks differ by their noise, which would pass for information.
    mixed, count = fit.mixed, len(fit.table)
    free = refitted(replace(fit, scores=mixed.centres[:, : fit.size], hold=0.0), 0)
    sds, terms = np.sqrt(free.mean[1]), free.terms
    # A ridge that a shared parameter leads is followed when that is made exact.
    if (np.linalg.norm(free.mixed.estimates[1][terms.span("shared")], axis=1) > sds.max()).any():
        return fit, None
    doubts = count * sds**2 - np.diag(mixed.variances.spread(mixed.theta))
    if fit.hold < count / HOLD_FACTOR**2 and doubts.max() < 1:
        return fit, None
    axis = int(doubts.argmax())
    step, start = np.clip(sds[axis], *STEPS), _placed(fit, axis, fit.mean[0][axis])
    places = _walk(start, axis, -step)[:0:-1] + _walk(start, axis, step)
    if len(places) < 2:
        return fit, None
    weights = normalise(np.array([place.level for place in places]))[0]
    weights = (weights := weights * (weights > SLIGHT)) / weights.sum()
    fits = [place.fit for place in places]
    positions = np.array([own.anchor[axis] for own in fits])
    fit = fits[np.abs(positions - weights @ positions).argmin()]
    moves = np.array([own.mixed.centres - fit.mixed.centres for own in fits]).mean(axis=1)
    moves = moves[:, : fit.size]
    # Each place stands for the stretch around it, as far as a linear model's doubt goes.
    stretches = np.gradient(moves, axis=0) * min(1 / 2, sds[axis] / step)
    ridge = Mixture(weights, moves, stretches[:, None] * stretches[..., None])
    return _round(fit), ridge[weights > 0]


def _walk(start: _Place, axis: int, step: float) -> list[_Place]:
    """The start and the places beyond it, as far as they are likely and can be computed.

    The ends of a range hold false peaks, so a walk goes on while it nears the range's middle.
    """
    places = [start]
    with suppress(np.linalg.LinAlgError):
        while np.isfinite((last := places[-1]).level):
            out = np.sign(step) * (position := last.fit.anchor[axis] + step)
            low = last.level < max(place.level for place in places) - DEPTH
            if out > (0 if low else SCORE_LIMIT / 2):
                break
            places.append(_placed(last.fit, axis, position))
    return [place for place in places if np.isfinite(place.level)]


def _round(fit: Fit) -> Fit:
    """With the peaks under the present population, and the means that are not held fitted again."""
    fit = replace(fit, scores=best_scores(fit, False))
    return refitted(with_trend(fit) if fit.trend else fit, 0)


def _placed(fit: Fit, axis: int, position: float) -> _Place:
    """The likeliest population whose mean has this position on the axis."""
    hold = (np.arange(len(fit.anchor)) == axis) / PINNED
    fit = refitted(replace(fit, anchor=np.where(hold, position, fit.anchor), hold=hold), 0)
    for _ in range(ROUNDS):
        fit = _round(fit)
    fit = refitted(replace(fit, anchor=fit.mean[0], hold=1 / PINNED), 0)
    for _ in range(MOST_LEAPS):
        level, fit, length = _leapt(fit, axis)
        if length < 3 / 4 * REACH:
            break
    return _Place(level, fit)


def _leapt(fit: Fit, axis: int) -> tuple[float, Fit, float]:
    """The log posterior density after one leap, the fit there, and the leap's length."""
    mixed, axes, terms = fit.mixed, fit.directions.axes, held(fit, 0)
    theta, rest = np.split(mixed.theta, [mixed.variances.spread_size])
    parts = list(drawn_under(fit, mixed.variances.spread(theta), fit.table.spaced(JUDGES)))
    if not np.isfinite(level := sum(own.log_evidence.sum() for _, own in parts)):
        return -np.inf, fit, 0.0
    gaps = [
        own.scores[..., : fit.size] - mixed.centres[rows, None, : fit.size] for rows, own in parts
    ]
    weights = np.vstack([own.weights for _, own in parts])
    doubts = np.array([terms.variance(("mean", own)) for own in range(axes.shape[1])])
    found = leap(
        np.vstack(gaps) @ axes, weights, mixed.variances, theta, (fit.anchor, doubts), axis
    )
    mean, mixed = fit.anchor + found.shift, mixed.at(np.r_[found.theta, rest])
    # The leap took the mean's prior as a normal.
    level += found.level + mean**2 @ (1 / doubts) / 2 + log_mean_prior(mean)
    level -= fit.mixed.cost_of_effects
    return level, refitted(replace(fit, anchor=mean, mixed=mixed), 0), found.length
