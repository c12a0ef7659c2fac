"""Forecasts from the early readings of finished histories, against how those ended."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from uqpop.analysis.forecasting.course import Course, by_row
from uqpop.analysis.forecasting.criteria import Criterion, criteria_of
from uqpop.analysis.forecasting.limits import further_limits, read_limit
from uqpop.analysis.forecasting.result import forecast, read_parts
from uqpop.arrays import FloatArray, IntArray, Seed, generator, seed_number
from uqpop.data.measurements import Measurements
from uqpop.display import Printable, number
from uqpop.errors import UqpopError, require_count
from uqpop.inference import Prior, population_prior
from uqpop.inference.summary import require_probability
from uqpop.likelihood.noise.base import as_number
from uqpop.likelihood.table import individuals
from uqpop.models import Model
from uqpop.progress import working

# The shares of life at which α-λ accuracy is given.
LAMBDAS = (0.25, 0.5, 0.75, 0.9)
# More finished parts than this are sampled: they fix a coverage to about 1%.
MOST_PARTS = 500


@dataclass(frozen=True, repr=False)
class Backtest(Printable):
    """How forecasts did, by the measures of Saxena and others (2010).

    Attributes
    ----------
    table : DataFrame
        A row for each forecast, by part: its `age`, the `true` remaining life, `median`, `low`,
        `high`, `horizon` and `status`.
    held_out : bool
        Whether each prior was built without the parts that it forecast.
    unfinished : int
        The parts that were left out because their end is not known.
    level, alpha, cap
        As given to `backtest`.
    """

    table: pd.DataFrame
    held_out: bool
    unfinished: int
    level: float
    alpha: float
    cap: float

    @property
    def _answered(self) -> pd.DataFrame:
        return self.table[self.table["median"].notna()]

    @property
    def parts(self) -> int:
        """The number of parts that were forecast."""
        return self._answered.index.nunique()

    @property
    def _errors(self) -> pd.Series:
        """A median past the times counts as their end."""
        rows = self._answered
        return np.minimum(rows["median"], rows["horizon"]) - rows["true"]

    @property
    def _capped_errors(self) -> pd.Series:
        true = self._answered["true"]
        return (self._errors + true).clip(upper=self.cap) - true.clip(upper=self.cap)

    @property
    def rmse(self) -> float:
        """The root mean square error of the median, with it and the truth held to `cap`."""
        return float(np.sqrt((self._capped_errors**2).mean()))

    @property
    def bias(self) -> float:
        """The mean of that error: positive if parts failed sooner than forecast."""
        return float(self._capped_errors.mean())

    @property
    def coverage(self) -> float:
        """The share of the intervals that held the true life."""
        rows = self._answered
        return float(
            rows["true"].between(np.minimum(rows["low"], rows["horizon"]), rows["high"]).mean()
        )

    @property
    def alpha_lambda(self) -> pd.Series:
        """By share λ of life: the share of parts whose median was within ±α of the remaining life.

        Each part's forecast nearest to λ is taken.
        """
        rows, who = self._answered, self._answered.index.factorize()[0]
        good = (self._errors.abs() <= self.alpha * rows["true"]).to_numpy()
        used = pd.Series((rows["age"] / (rows["age"] + rows["true"])).to_numpy())
        shares = [good[(used - share).abs().groupby(who).idxmin()].mean() for share in LAMBDAS]
        return pd.Series(shares, pd.Index(LAMBDAS, name="lambda"), name="accuracy")

    @property
    def prognostic_horizon(self) -> float:
        """The median time left from which all of a part's errors stay within α × its whole life."""
        rows, who = self._answered, self._answered.index.factorize()[0]
        true = pd.Series(rows["true"].to_numpy())
        bad = (self._errors.abs() > self.alpha * (rows["age"] + rows["true"])).to_numpy()
        latest = true.where(bad, np.inf).groupby(who).transform("min")
        return float(true.where(true < latest, 0.0).groupby(who).max().median())

    @property
    def _capped(self) -> str:
        return f", with lives capped at {self.cap:g}" * bool(np.isfinite(self.cap))

    @property
    def verdict(self) -> str:
        """What was tested and how it did, in a few sentences."""
        rows, refused = self._answered, len(self.table) - len(self._answered)
        early = (rows["true"] < np.minimum(rows["low"], rows["horizon"])).mean()
        least, most = (number(end) for end in rows["true"].agg(["min", "max"]))
        seen = "had not seen them" if self.held_out else "may have seen them, which flatters it"
        return (
            f"{len(rows):,} forecasts of {self.parts:,} finished parts, made {least} to {most} "
            f"before their ends by a prior that {seen}. {self.coverage:.0%} of the "
            f"{self.level:.0%} intervals held the true life; in {early:.0%} the part failed "
            f"sooner. The RMS error was {number(self.rmse)}{self._capped}."
            + f" Forecasts refused: {refused:,}." * bool(refused)
            + f" Parts left out, with no known end: {self.unfinished:,}." * bool(self.unfinished)
        )

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [
            ["", "value"],
            [f"RMSE{self._capped}", number(self.rmse)],
            [f"Bias{self._capped}", number(self.bias)],
            [f"{self.level:.0%} intervals that hold", f"{self.coverage:.0%}"],
            *(
                [f"Within ±{self.alpha:.0%} at {share:.0%} of life", f"{good:.0%}"]
                for share, good in self.alpha_lambda.items()
            ),
            ["Prognostic horizon", number(self.prognostic_horizon)],
        ]
        return "Back-test", rows, [self.verdict]


@working("Back-testing")
def backtest(
    prior: Prior | Model | Callable[[pd.DataFrame], Prior],
    table: pd.DataFrame,
    output: str,
    limit: Any,
    times: Any,
    noise: Mapping[Any, Any] | None = None,
    *,
    ends: str | pd.Series = "auto",
    cuts: int = 10,
    folds: int = 5,
    alpha: float = 0.2,
    cap: float | None = None,
    other_limits: Mapping[str, Any] | None = None,
    conditions: Mapping[str, Any] | None = None,
    direction: str | Mapping[str, str] = "auto",
    level: float = 0.9,
    workers: int | None = 1,
    seed: Seed = None,
) -> Backtest:
    """Cut finished histories short, forecast them, and compare with how they ended.

    Parameters
    ----------
    prior : Model, callable or Prior
        A model, or a function from a table to a prior, is fitted anew without each of `folds` sets
        of parts. A prior is used as it is, which flatters it if it was built from this table.
    table : DataFrame
        The finished histories. Of more than 500 parts, that many are sampled.
    output, limit, times, noise, other_limits, conditions, direction, level, workers, seed
        As for `forecast`. A limit that is learned is also learned without the parts in question.
    ends : str or Series
        When each part failed: "last", at its last reading; "limit", where a monotone fit to its
        readings crosses; or a column of ages. "auto" is "limit" unless the limit is uncertain.
    cuts : int
        The number of forecasts in a median life. They are made at the same ages for all parts,
        since ages chosen by a part's own end would bias the coverage.
    folds : int
    alpha : float
        The tolerance of α-λ accuracy and of the prognostic horizon.
    cap : float, optional
        Lives above this count as this in `rmse` and `bias`.

    Returns
    -------
    Backtest

    Examples
    --------
    >>> test = uq.backtest(prior, table, "depth", 0.7, {"years": np.arange(0, 30, 0.25)}, cuts=3)
    >>> test.held_out, test.rmse < 2
    (False, True)
    """
    cuts, alpha = require_count(cuts, "cuts", 2, 1000), require_probability(alpha, "alpha")
    most, seed = np.inf if cap is None else as_number(cap, "cap"), seed_number(seed)
    if not (isinstance(prior, Prior) or callable(prior)):
        raise UqpopError("prior must be a prior, a model, or a function from a table to a prior.")
    if not isinstance(table, pd.DataFrame):
        raise UqpopError(
            f"table must be a DataFrame of finished histories, not {type(table).__name__}."
        )
    build = (
        partial(population_prior, prior, noise=noise, seed=seed)
        if isinstance(prior, Model)
        else prior
    )
    who, labels = individuals(table.index)
    count = (
        1 if isinstance(prior, Prior) else min(require_count(folds, "folds", 2, 1000), len(labels))
    )
    turns, found, unfinished = generator(seed).permutation(len(labels)), [], 0
    ages = None
    for fold in range(count):
        held = turns % count == fold
        own = build if isinstance(build, Prior) else build(table[~held[who]])
        course, measurements, _ = read_parts(own.density, table, output, times, noise, conditions)
        if ages is None:
            limits = further_limits(other_limits, own, table, course, times, conditions)
            uncertain = isinstance(limit, pd.DataFrame)
            limits += [] if uncertain else [(course, read_limit(limit, own, table, course, None))]
            criteria = criteria_of(own.density, limits, measurements, direction)
            uncertain |= any(criterion.limit.law for criterion in criteria)
            lives = _ends(ends, [] if uncertain else criteria, table, course, measurements)
            unfinished, ages = int(np.isnan(lives).sum()), _ages(course, lives, cuts)
        chosen = np.flatnonzero(held & np.isfinite(lives) & (turns < max(MOST_PARTS, count)))
        short, rows, parts = _cut(table, course, measurements, chosen, lives, ages)
        if not len(short):
            continue
        own_limit = _for_rows(limit, table, rows, short)
        if isinstance(limit, pd.DataFrame) and count > 1:
            own_limit = limit[~limit.index.isin(labels[held])]
        result = forecast(
            *(own, short, output, own_limit, times, _each_for_rows(noise, table, rows, short)),
            conditions=_each_for_rows(conditions, table, rows, short),
            other_limits=_each_for_rows(other_limits, table, rows, short),
            direction=direction,
            level=level,
            workers=workers,
            seed=seed,
        ).lives.sort_index()
        result = result.assign(true=lives[parts] - result["age"], part=parts)
        found.append(result)
    if not found:
        raise UqpopError("No finished part has a reading before its end, so none can be forecast.")
    result = pd.concat(found).sort_values(["part", "age"])
    result.index = labels[result["part"]]
    columns = ["age", "true", "median", "low", "high", "horizon", "status"]
    return Backtest(result[columns], not isinstance(prior, Prior), unfinished, level, alpha, most)


def _reading_times(course: Course, measurements: Measurements) -> FloatArray:
    """The time of each reading; a curve's points have their own."""
    times, points = course.row_times(measurements)[measurements.row], course.points(measurements)
    return times if course.clock is not None else np.where(points >= 0, course.grid[points], times)


def _ends(
    ends: Any,
    criteria: Sequence[Criterion],
    table: pd.DataFrame,
    course: Course,
    measurements: Measurements,
) -> FloatArray:
    """Each part's age at failure, or NaN. With an uncertain limit, `criteria` is empty."""
    if course.model.has_history and course.clock is None:
        raise UqpopError("A back-test needs each row's age. Give times={condition: ages}.")
    present = course.present(measurements)
    rule = ends if isinstance(ends, str) and ends in ("auto", "last", "limit") else "column"
    uncertain = not criteria
    if rule == "column":
        given = pd.to_numeric(by_row(table, ends, "ends"), errors="coerce")[measurements.origin]
        lives = pd.Series(given, dtype=float).groupby(measurements.owner).last().to_numpy(copy=True)
    elif rule == "last" or (rule == "auto" and uncertain):
        lives = course.row_times(measurements)[present]
    elif uncertain:
        raise UqpopError(
            'An uncertain limit cannot show when a part failed. Use ends="last" or a column.'
        )
    else:
        rows = measurements.origin[present]
        lives = np.fmin.reduce(
            [
                _crossings(c.course, measurements, c.sign * c.limit.of_rows(rows), c.sign)
                for c in criteria
            ]
        )
    lives[measurements.faults != ""] = np.nan
    if np.isnan(lives).all():
        raise UqpopError(
            'No part has a known end. If each failed at its last reading, pass ends="last"; or '
            "name a column of ages at failure."
        )
    return lives


def _crossings(
    course: Course, measurements: Measurements, limits: FloatArray, sign: int
) -> FloatArray:
    lives = np.full(len(measurements), np.nan)
    own = measurements.only(course.points(measurements) >= 0)
    times = _reading_times(course, own)
    for part in np.flatnonzero((np.diff(own.offsets) > 1) & (own.faults == "")):
        mine = own.offsets[part] + np.argsort(times[own.offsets[part] : own.offsets[part + 1]])
        fitted = isotonic_regression(sign * own.values[mine]).x
        if 0 < (after := np.searchsorted(fitted, limits[part])) < len(mine):
            pair = slice(after - 1, after + 1)
            lives[part] = np.interp(limits[part], fitted[pair], times[mine[pair]])
    return lives


def _ages(course: Course, lives: FloatArray, cuts: int) -> FloatArray:
    start = min(course.grid[0], 0.0)
    step = (np.nanmedian(lives) - start) / cuts
    return np.arange(
        start + step / 2, np.nanmax(lives), max(step, (np.nanmax(lives) - start) / cuts / 20)
    )


def _cut(
    table: pd.DataFrame,
    course: Course,
    measurements: Measurements,
    chosen: IntArray,
    lives: FloatArray,
    ages: FloatArray,
) -> tuple[pd.DataFrame, IntArray, IntArray]:
    """A table with an individual for each part and age; its rows in `table`; and their parts."""
    times, row_times = _reading_times(course, measurements), course.row_times(measurements)
    rows, parts, nows = [], [], []
    for part in chosen:
        read = np.unique(times[measurements.offsets[part] : measurements.offsets[part + 1]])
        own = np.arange(*measurements.row_offsets[part : part + 2])
        # The last reading by each age is taken, if the part was still running after it.
        latest = np.unique(np.searchsorted(read, ages, "right")) - 1
        for now in read[latest[latest >= 0]]:
            if now < lives[part]:
                kept = own if course.clock is None else own[row_times[own] <= now]
                rows.append(measurements.origin[kept])
                parts.append(part)
                nows.append(now)
    cases = np.arange(len(rows)).repeat([len(own) for own in rows])
    places = np.concatenate([np.zeros(0, np.intp), *rows])
    short = table.iloc[places].set_axis(pd.Index(cases, name="forecast"))
    if course.clock is None:
        short = _without_later_points(short, course, np.array(nows)[cases])
    return short, places, np.array(parts, np.intp)


def _without_later_points(table: pd.DataFrame, course: Course, now: FloatArray) -> pd.DataFrame:
    """A table of curves, without the other outputs, whose times are not known."""
    layout = course.model.layout
    if course.output in table:
        raise UqpopError(f'A back-test needs a column for each point of "{course.output}".')
    times = dict(zip(np.array(list(layout.columns))[course.columns], course.grid, strict=True))
    others = [
        name
        for name in table
        if name not in times and (name in layout.columns or name in layout.shapes)
    ]
    kept = {name: table[name].where(time <= now) for name, time in times.items() if name in table}
    return table.drop(columns=others).assign(**kept)


def _for_rows(value: Any, table: pd.DataFrame, rows: IntArray, short: pd.DataFrame) -> Any:
    """An argument that goes by the rows of `table`, for those of the `short` one."""
    if not isinstance(value, pd.Series):
        return value
    return pd.Series(by_row(table, value, "A Series")[rows], short.index)


def _each_for_rows(values: Any, table: pd.DataFrame, rows: IntArray, short: pd.DataFrame) -> Any:
    if not isinstance(values, Mapping):
        return values
    return {name: _for_rows(value, table, rows, short) for name, value in values.items()}
