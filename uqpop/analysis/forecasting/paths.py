"""Where samples of parts' futures meet their limit.

Arrays have an axis over parts in front, or none for a part that is taken alone.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import fft

from uqpop.analysis.forecasting.course import Course
from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.distributions import SCORE_LIMIT, Law
from uqpop.inference.error_draws import Scores
from uqpop.inference.life import crossing_share
from uqpop.inference.sources import Draws
from uqpop.inference.state import RandomSites, State
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites

# A curve that never turns back from its limit is bracketed by so many knots, and then bisected.
# They also carry the model's error, which is smooth.
KNOTS = 16
# So many samples of each part, and its outermost, are followed through every time to see whether
# any turns back.
PILOTS = 4
# Of a history's random conditions, the slowest so many cosines can be steered towards failure.
SLOW_MODES = 16


@dataclass(frozen=True)
class Paths:
    """Each field has the shape (..., samples), and `readings` one more axis over the knots."""

    lives: FloatArray  # infinite if the limit is not reached by the last time
    order: FloatArray  # rises with the life, and also ranks those that are past it or never end
    past: BoolArray
    # For each limit, on one more axis in front: the margin at the knot where the worst sample
    # fails, or comes closest.
    early: FloatArray
    readings: FloatArray | None


@dataclass(frozen=True)
class Track:
    """Some parts' `sites` and `times` from now, and the `knots` among them that all visit."""

    course: Course
    sites: Sites
    times: FloatArray
    knots: IntArray
    limits: FloatArray
    limit_law: Law | None
    sign: int  # 1 if the limit is reached from below
    known_rows: int  # the leading rows of the sites' table, whose conditions are not random
    earlier: Sites | None  # until now, if a curve may have crossed its limit there and come back
    others: tuple["Track", ...] = ()  # of further outputs, whose limits also end a life

    def __getitem__(self, parts: Any) -> "Track":
        each = ("sites", "times", "knots", "limits")
        own = {name: getattr(self, name)[parts] for name in each}
        others = tuple(other[parts] for other in self.others)
        return replace(self, others=others, earlier=self.earlier and self.earlier[parts], **own)

    def thinned(self, samples: Samples) -> "Track":
        """With few knots and no earlier sites, as far as that cannot hide a first crossing."""
        count, scores = self.times.shape[-1], samples.scores
        ends = np.concatenate([scores.argmin(axis=-2), scores.argmax(axis=-2)], axis=-1)
        outermost = np.take_along_axis(scores, ends[..., None], -2)
        pilots = Samples(samples.model, np.concatenate([scores[..., :PILOTS, :], outermost], -2))

        def turned(sites: Sites) -> tuple[FloatArray, BoolArray]:
            """The pilots' outputs but the last, less that; and where they fall after a rise."""
            outputs = self.sign * sites.at(pilots)
            # A site that is repeated may get another rounding, which is no turn.
            moves = np.diff(sites.settings, axis=-2).any(axis=-1) | (np.diff(sites.columns) != 0)
            steps = np.diff(outputs) * moves[..., None, :]
            falls = np.logical_or.accumulate(steps > 0, axis=-1) & (steps < 0)
            return outputs[..., :-1] - outputs[..., -1:], falls

        heights, falls = turned(self.earlier) if self.earlier else (0, np.False_)
        own = self if (falls & (heights > 0)).any() else replace(self, earlier=None)
        if not self.course.is_pointwise or count <= 2 * KNOTS or turned(self.sites)[1].any():
            return own
        # The near future matters most, so the knots are densest there.
        first = (self.times == 0).sum(axis=-1, keepdims=True) - 1
        later = first + np.ceil((count - 1 - first) * np.linspace(0, 1, KNOTS - 1) ** 1.5)
        return replace(own, knots=np.concatenate([0 * first, later], axis=-1).astype(np.intp))

    @property
    def knot_times(self) -> FloatArray:
        """The knots' times from now."""
        return np.take_along_axis(self.times, self.knots, -1)

    @property
    def knot_sites(self) -> Sites:
        """The knots, under typical conditions."""
        if self.knots.shape == self.times.shape:
            return self.sites
        table = np.take_along_axis(self.sites.table, self.knots[..., None], -2)
        return Sites.grid(self.course.columns, table)

    def follow(self, state: State, draw: Scores, noise: Any = None) -> Paths:
        """The state's samples, with all else that is random taken from `draw`.

        The limit takes the first score, any random conditions the next, and the error the rest.
        Each other output then takes its own, but meets the same conditions.
        """

        def shared(first: int, last: int) -> FloatArray:
            of_conditions = first > 0 and last <= self.own_scores
            return draw.taken[..., first:last] if of_conditions else draw(last - first)

        own = self._crossings(state, draw, noise)
        each = [own, *(o._crossings(state, Scores(shared, draw.count)) for o in self.others)]
        return Paths(
            reduce(np.minimum, (paths.lives for paths in each)),
            reduce(np.minimum, (paths.order for paths in each)),
            reduce(np.logical_or, (paths.past for paths in each)),
            np.concatenate([paths.early for paths in each]),
            own.readings,
        )

    def _crossings(self, state: State, draw: Scores, noise: Any = None) -> Paths:
        samples, sites, limits = state.solution.samples, self.knot_sites, self.limits[..., None]
        scores = draw(1).clip(-SCORE_LIMIT, SCORE_LIMIT)
        if self.limit_law:
            limits = self.limit_law.from_scores(scores.reshape(-1, 1)).reshape(scores.shape[:-1])
        if self.course.random:
            sites = self._with_random_conditions(sites, draw)
        draws = Draws(state, sites, noise, draw)
        margins = self.sign * (limits[..., None] - draws.values())
        over = ~(margins > 0)
        after = over.argmax(axis=-1)
        ends, before = _picked(over, after), np.maximum(after - 1, 0)
        low, high = (np.take_along_axis(self.knots, end, -1) for end in (before, after))
        left, right = _picked(margins, before), _picked(margins, after)
        if (high - low > 1).any():
            low, high, left, right = self._bisected(samples, sites, low, high, left, right)
        start, stop = (np.take_along_axis(self.times, end, -1) for end in (low, high))
        lives = np.where(ends, start + crossing_share(left, right) * (stop - start), np.inf)
        horizon, least = self.times[..., -1:], self._least_so_far(samples, margins[..., 0])
        order = np.where(past := ~(least > 0), np.nan_to_num(least, nan=-np.inf), lives)
        if not ends.all():
            closest = np.where(ends, 0.0, margins[..., 1:].min(axis=-1))
            beyond = horizon * (1 + closest / closest.max(axis=-1, keepdims=True).clip(1e-300))
            order = np.where(ends | past, order, beyond)
        worst = np.take_along_axis(margins, order.argmin(axis=-1)[..., None, None], -2)
        knot = np.where(worst > 0, worst, 0.0).argmin(axis=-1)
        early = np.nan_to_num(_picked(margins, knot), nan=-np.inf)
        if noise is not None:
            draws.add_noise()
        return Paths(lives, order, past, early[None], None if noise is None else draws.values())

    def _least_so_far(self, samples: Samples, now: FloatArray) -> FloatArray:
        """The least margin since it first was positive, which leaves out a part's running in."""
        if not self.earlier:
            return now
        outputs = self.sign * self.earlier.at(samples)
        margins = now[..., None] + outputs[..., -1:] - outputs
        counted = np.logical_or.accumulate(margins > 0, axis=-1) & np.isfinite(margins)
        return np.minimum(now, np.where(counted, margins, np.inf).min(axis=-1))

    @property
    def own_scores(self) -> int:
        """How many scores come before those of the model's error."""
        return 1 + len(self.course.random) * self._modes

    @property
    def _modes(self) -> int:
        rows = self.sites.table.shape[-2] - self.known_rows
        return min(SLOW_MODES, rows) if self.course.model.has_history else 1

    def _with_random_conditions(self, sites: Sites, draw: Scores) -> RandomSites:
        """A history's are drawn afresh for each row, and others once for each sample."""
        known, futures = self.course.model.conditions, np.tile(sites.table, (draw.count, 1, 1))
        for place, law in self.course.random.items():
            scores = draw(self._modes)
            if self.course.model.has_history:
                shape = draw.count, len(sites.table) - self.known_rows
                fast = generator(place).standard_normal((shape[0], shape[1] - self._modes))
                scores = fft.idct(np.hstack([scores, fast]), norm="ortho")
            values = law.from_scores(scores.clip(-SCORE_LIMIT, SCORE_LIMIT).reshape(-1, 1))
            values = values.reshape(scores.shape).clip(known.low[place], known.high[place])
            futures[:, self.known_rows :, place] = values
        return RandomSites(sites.columns, sites.rows, sites.table, sites.lengths, futures)

    def _bisected(
        self,
        samples: Samples,
        knots: Sites,
        low: IntArray,
        high: IntArray,
        left: FloatArray,
        right: FloatArray,
    ) -> tuple[Any, ...]:
        """Each bracket narrowed to neighbouring times, with the margins at its ends."""
        model, size, shape = samples.model, samples.values.shape[-1], low.shape
        low, high, left, right = low.flatten(), high.flatten(), left.flatten(), right.flatten()
        open_ = np.flatnonzero(high - low > 1)
        offsets = open_ // shape[-1] * self.times.shape[-1]
        table, times = self.sites.table.reshape(self.times.size, -1), self.times.ravel()
        points = np.empty((len(open_), len(model.inputs)), order="F")
        points[:, :size] = samples.values.reshape(-1, size)[open_]
        for place in self.course.random if isinstance(knots, RandomSites) else ():
            points[:, size + place] = knots.futures[open_, -1, place]  # type: ignore[attr-defined]

        def plain(steps: IntArray) -> FloatArray:
            for place in set(range(table.shape[1])) - set(self.course.random):
                points[:, size + place] = table[:, place].take(offsets + steps)
            values = model.evaluate(points, self.course.columns)[:, 0]
            return np.where(np.isfinite(values), -self.sign * values, np.nan)

        lower, upper, near, far = low[open_], high[open_], left[open_], right[open_]
        # What the margin holds besides the model, the limit and the error, is interpolated.
        rest, start = near - plain(lower), times[offsets + lower]
        slope = np.nan_to_num((far - plain(upper) - rest) / (times[offsets + upper] - start))
        while (upper - lower).max() > 1:
            middle = (lower + upper) // 2
            margin = plain(middle) + rest + slope * (times[offsets + middle] - start)
            safe = (margin > 0) | (middle == lower)
            lower, near = np.where(safe, middle, lower), np.where(safe, margin, near)
            upper, far = np.where(safe, upper, middle), np.where(safe, far, margin)
        low[open_], high[open_], left[open_], right[open_] = lower, upper, near, far
        return tuple(part.reshape(shape) for part in (low, high, left, right))


def _picked(values: np.ndarray, places: IntArray) -> np.ndarray:
    return np.take_along_axis(values, places[..., None], -1)[..., 0]
