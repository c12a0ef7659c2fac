"""Remaining life: the time at which an individual's curve first crosses a limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, Seed, generator
from uqpop.display import ByName, number
from uqpop.errors import UqpopError, require_known
from uqpop.inference.error_draws import Scores
from uqpop.inference.prediction import ROOM
from uqpop.inference.quantities import Origin, Quantity, output_quantity
from uqpop.inference.sources import Draws
from uqpop.inference.state import State
from uqpop.inference.summary import LEAST_HITS, MOST_UNDEFINED, Summary, limits_of
from uqpop.likelihood.noise.base import as_number
from uqpop.likelihood.sites import Sites
from uqpop.models import Layout
from uqpop.sampling.rare_events import Estimate, Event

DIRECTIONS = {"auto": 0, "rising": 1, "falling": -1}
MOST_SAMPLES, MOST_TIMES = 2**15, 2000
# Fewer samples that outlive `now` cannot describe what is left of their lives.
LEAST_SURVIVORS = 100
# If a trend would put this share past the limit from the start, the limit may lie the other way.
MOST_PAST = 0.9


class Life(Summary):
    """The distribution of a time to a limit, under the name "life".

    Attributes
    ----------
    horizon : float
        The last of the times.
    beyond : float
        The share that has not crossed by then, whose life is infinite. If it is over 0.1%, life has
        quantiles and probabilities but no mean.

    Examples
    --------
    >>> life = posterior.remaining_life("depth", 1.0, {"years": np.arange(31)})
    >>> life.beyond < 0.001
    True
    """

    # A search follows whole curves, so it waits until the samples are too few for 10%.
    _enough_hits = LEAST_HITS

    def __init__(
        self,
        lives: FloatArray,
        weights: FloatArray,
        horizon: float,
        title: str,
        notes: list[str],
        crossing: "Crossing | None" = None,
    ) -> None:
        self._crossing = crossing
        self._lives, self.weights, self.horizon = lives, weights, horizon
        self.layout, self._title, self._notes = Layout({"life": ()}), title, notes
        self.beyond = float(weights[np.isinf(lives)].sum())
        if self.beyond > MOST_UNDEFINED:
            self.mean = self.sd = ByName({}, {"life": self._unfinished})
        elif self.beyond:
            finished = Life(np.minimum(lives, horizon), weights, horizon, title, notes)
            self.mean, self.sd = finished.mean, finished.sd

    @property
    def values(self) -> FloatArray:
        return self._lives[:, None]

    @property
    def _unfinished(self) -> str:
        return (
            f"{self.beyond:.1%} have not reached the limit by {self.horizon:.4g}, so life has no "
            "mean. Extend the times, or use interval() and probability()."
        )

    def probability(
        self, name: str, *, above: float | None = None, below: float | None = None
    ) -> Any:
        """The probability that life lies between two times, which the curve must reach.

        Parameters
        ----------
        name : str
            "life".
        above, below : float, optional
            At least one is needed.

        Returns
        -------
        float

        Examples
        --------
        >>> life.probability("life", below=10) > 0.5
        True
        """
        latest = max(time for time in limits_of(above, below) if time < np.inf)
        if self.beyond and latest > self.horizon + 1e-9 * abs(self.horizon):
            raise UqpopError(f"The curve ends at {self.horizon:.4g}, before {latest:g}. Extend it.")
        return super().probability(name, above=above, below=below)

    def _quantity(self, column: int) -> "Crossing | None":
        return self._crossing

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        low, high = self.interval(0.9)["life"]
        ends = low, self.interval(1e-9)["life"][0], high
        cells = [number(end) if np.isfinite(end) else f"> {number(self.horizon)}" for end in ends]
        known = "life" in self.mean
        moments = [number(part["life"]) if known else "" for part in (self.mean, self.sd)]
        rows = [["", "mean", "sd", "5%", "median", "95%"], ["life", *moments, *cells]]
        return self._title, rows, self._notes + [self._unfinished] * (not known)


@dataclass(frozen=True, kw_only=True)
class Crossing(Quantity):
    """Life from `start` as a function of normal scores. `survival` is the chance of reaching it."""

    times: FloatArray
    limit: float
    sign: int
    start: float
    survival: float | None  # None if life is not conditional

    def values(self, scores: FloatArray) -> FloatArray:
        pieces = np.array_split(scores, 1 + len(scores) * len(self.times) // ROOM)
        return np.concatenate([self._lives(piece) for piece in pieces]) - self.start

    def _lives(self, scores: FloatArray) -> FloatArray:
        margins = self.sign * (self.limit - self.draws(scores).values())
        lives = _crossings(margins, self.times)[0]
        # Curves that never cross are ranked by how close they come, so that a search has a slope.
        return np.where(np.isinf(lives), self.times[-1] + margins.min(axis=1), lives)

    def search(self, low: float, high: float, rng: np.random.Generator) -> tuple[Event, Estimate]:
        if self.survival is None:
            return super().search(low, high, rng)
        event, found = super().search(max(low, 0.0), high, rng)
        scaled = found.probability / self.survival, found.error / self.survival
        return event, replace(found, probability=scaled[0], error=scaled[1])

    def probability(self, low: float, high: float) -> float:
        earliest = self.times[0] if self.survival is None else self.start
        return 0.0 if self.start + high <= earliest else super().probability(low, high)


def remaining_life(
    origin: Origin,
    output: str,
    limit: float,
    times: Any,
    now: float | None,
    direction: str,
    conditions: Mapping[str, Any] | None,
    seed: Seed,
) -> Life:
    """The body of `Prior.remaining_life`."""
    limit, rng = as_number(limit, "limit", positive=False), generator(seed)
    require_known([direction], DIRECTIONS, "direction")
    sites, grid = _sites(origin.state, output, times, conditions, rng)
    state = origin.state.within(sites, min(MOST_SAMPLES, ROOM // len(sites)), rng)
    weights = state.solution.weighted.weights
    paths = Draws(state, sites, None, Scores.fresh(state.solution, rng, "paths")).values()[
        weights > 0
    ]
    weights = weights[weights > 0]
    if (undefined := weights[np.isnan(paths[:, 0])].sum()) > MOST_UNDEFINED:
        raise UqpopError(
            f'The model gives no finite "{output}" at the first time for {undefined:.1%} of this '
            "distribution. Start the times earlier."
        )
    if not (sign := DIRECTIONS[direction]):
        sign = trend(paths, weights, output)
        require_approach(paths[:, :1], weights, limit, sign, output)
    lives, lost = _crossings(sign * (limit - paths), grid)
    notes, title, start = [], f'Time at which "{output}" reaches {limit:g}', 0.0
    survival = None
    if now is not None:
        start = as_number(now, "now", positive=False)
        if not grid[0] <= start < grid[-1]:
            raise UqpopError(f"now is {now:g}, outside the times, {grid[0]:g} to {grid[-1]:g}.")
        alive = lives > start
        gone, survivors = weights[~alive].sum(), weights[alive]
        if survivors.sum() ** 2 <= LEAST_SURVIVORS * (survivors @ survivors):
            raise UqpopError(f'{gone:.1%} of this distribution has "{output}" past its limit now.')
        notes += [f"{gone:.1%} had already crossed, and is left out."] * bool(gone > MOST_UNDEFINED)
        survival = float(survivors.sum())
        lives, lost, weights = lives[alive], lost[alive], survivors / survival
        title = f'Time from {start:g} until "{output}" reaches {limit:g}'
    elif (early := weights[lives == grid[0]].sum()) > MOST_UNDEFINED:
        notes.append(f"{early:.1%} is past the limit at the first time, and counts as ending then.")
    if (share := weights[lost].sum()) > MOST_UNDEFINED:
        notes.append(f"{share:.1%} runs away between two times, and counts as ending midway.")
    curve = output_quantity(origin, output, sites, slice(None), None, conditions)
    crossing = Crossing(
        curve.origin,
        output,
        site=curve.site,
        times=grid,
        limit=limit,
        sign=sign,
        start=start,
        survival=survival,
    )
    return Life(lives - start, weights, grid[-1] - start, title, notes, crossing)


def _sites(
    state: State,
    output: str,
    times: Any,
    conditions: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> tuple[Sites, FloatArray]:
    """The sites along the curve, and their times."""
    columns = state.model.layout.locate([output])
    name, grid = time_grid(times, len(columns))
    if by_condition := name is not None:
        conditions = {**(conditions or {}), **times}
    sites = state.sites(columns, conditions, rng)
    if len(sites) != len(grid) or (not by_condition and len(sites) != len(columns)):
        raise UqpopError(
            f'"{output}" has {len(columns)} points, but there are {len(grid)} times. Give one for '
            "each point and one value of each condition, or times={condition: times}."
        )
    return sites, grid


def time_grid(times: Any, points: int) -> tuple[str | None, FloatArray]:
    """The condition that is the time, if one is, and the times, for an output of so many points."""
    name = None
    if isinstance(times, Mapping):
        if len(times) != 1 or points != 1:
            raise UqpopError("times={condition: times} takes one condition and a one-point output.")
        ((name, times),) = times.items()
    try:
        grid = np.array(times, float)
    except (TypeError, ValueError):
        grid = np.zeros(0)
    if not (grid.ndim == 1 and 2 <= len(grid) <= MOST_TIMES):
        raise UqpopError(f"times must be a list of 2 to {MOST_TIMES:,} numbers.")
    if not (np.isfinite(grid).all() and (np.diff(grid) > 0).all()):
        raise UqpopError("times must be finite and rising.")
    return name, grid


def trend(paths: FloatArray, weights: FloatArray, output: str) -> int:
    """1 if the paths rise on the whole, and −1 if they fall."""
    steps = np.nan_to_num(np.diff(paths, axis=1))
    net, travel = weights @ steps.sum(axis=1), np.abs(weights @ steps).sum()
    if not abs(net) > travel / 2:
        raise UqpopError(
            f'"{output}" both rises and falls over these times. Say which way it meets its limit, '
            'with direction="rising" or "falling".'
        )
    return int(np.sign(net))


def require_approach(
    past: FloatArray, weights: FloatArray, limit: float, sign: int, output: str
) -> None:
    """Refuse a trend that has led away from the limit throughout the `past`."""
    shares = weights @ (sign * (past - limit) > 0) / weights.sum()
    if shares[0] > MOST_PAST and shares.min() > 1 / 2:
        side, way, back = (
            ("above", "rising", "falling") if sign > 0 else ("below", "falling", "rising")
        )
        raise UqpopError(
            f'"{output}" starts {side} its limit of {limit:g}, and is {way} away from it. If that '
            f'is safe, pass direction="{back}"; if it has failed already, pass "{way}".'
        )


def _crossings(margins: FloatArray, times: FloatArray) -> tuple[FloatArray, BoolArray]:
    """When each row's margin first falls to zero, and whether it did so by becoming undefined."""
    over = ~(margins > 0)
    rows, after = np.arange(len(margins)), over.argmax(axis=1)
    before = np.maximum(after - 1, 0)
    left, right = margins[rows, before], margins[rows, after]
    lives = times[before] + crossing_share(left, right) * (times[after] - times[before])
    return np.where(over.any(axis=1), lives, np.inf), np.isnan(right)


def crossing_share(left: FloatArray, right: FloatArray) -> FloatArray:
    """How far between two margins the line through them is zero; midway if one is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        share = left / (left - right)
    return np.where(np.isfinite(share), share, 0.5)
