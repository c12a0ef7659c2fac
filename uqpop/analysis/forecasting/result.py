"""`uq.forecast`, and what can be asked of its result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from uqpop.analysis.forecasting import lifetimes
from uqpop.analysis.forecasting.common import Common
from uqpop.analysis.forecasting.costs import SAMPLES, Costs
from uqpop.analysis.forecasting.counts import Failures, count_chances
from uqpop.analysis.forecasting.course import Course, fixed_conditions
from uqpop.analysis.forecasting.criteria import criteria_of
from uqpop.analysis.forecasting.fleet import PAST, Job, Parts
from uqpop.analysis.forecasting.limits import further_limits, read_limit
from uqpop.arrays import FloatArray, Seed, seed_number
from uqpop.data.measurements import Measurements
from uqpop.display import MOST_ROWS_SHOWN, Printable, number
from uqpop.errors import UqpopError, quoted
from uqpop.inference import Prior
from uqpop.inference.density import PriorDensity
from uqpop.inference.fleet.question import Results
from uqpop.inference.fleet.running import Part, Spread, read_fleet
from uqpop.inference.summary import MOST_UNDEFINED, require_probability
from uqpop.likelihood.groups import continued
from uqpop.likelihood.noise.base import as_number
from uqpop.likelihood.noise.entries import with_defaults
from uqpop.population.reading.findings import Outlier, outlier_notes, outlier_table, outliers_of

# A saving below this share of an inspection's cost is not worked out.
SLIGHT = 0.01


def forecast(
    prior: Prior,
    table: pd.DataFrame,
    output: str,
    limit: Any,
    times: Any,
    noise: Mapping[Any, Any] | None = None,
    *,
    other_limits: Mapping[str, Any] | None = None,
    conditions: Mapping[str, Any] | None = None,
    direction: str | Mapping[str, str] = "auto",
    limit_noise: Mapping[Any, Any] | None = None,
    level: float = 0.9,
    progress: bool | None = None,
    workers: int | None = 1,
    scheduler: Any = None,
    seed: Seed = None,
) -> "Forecast":
    """Each part's remaining life, counted from its last reading and given that it has not failed.

    Parameters
    ----------
    prior : Prior
    table : DataFrame
        The parts in service, as for `infer_fleet`. A part with no reading is forecast from its age.
    output : str
        A part fails when the true value of this output first reaches the limit.
    limit : float, str, Series, distribution or DataFrame
        One number; a column or Series with each part's own; a distribution, from which each part
        has its own draw; or a table of parts that failed at their last reading, to learn that from.
    times : mapping or list
        `{condition: ages}` if time is a condition, or the time of each point of a curve. For a
        history with no such condition, the times of its next rows, counted from the last.
    noise : mapping, optional
        As for `infer_fleet`; by default, `prior.noise`.
    other_limits : mapping, optional
        `{output: limit}`, for further ways to fail. A life ends at whichever limit comes first.
        These are not learned, and their outputs' errors are drawn independently. `actions` takes
        an inspection to read `output` alone.
    conditions : mapping, optional
        Future use. Each is a value, a list with one for each time, a column or Series with each
        part's own, or a distribution. By default a condition stays as it has been.
    direction : str or mapping
        "rising" or "falling" towards the limit, for all outputs or by name; by default, each one's
        overall trend. A trend that leads away from a limit from the first time on is refused.
    limit_noise : mapping, optional
        That of a table of failed parts. By default `prior.noise`, or where that has none, `noise`.
    level : float
        The probability of the intervals.
    progress, workers, scheduler, seed
        As for `infer_fleet`.

    Returns
    -------
    Forecast

    Notes
    -----
    A learned limit is a normal population, from at least 5 parts, without their readings' noise.

    A random condition is drawn afresh for each row of a history, and otherwise once for each part.
    A history's rows after its last reading are its planned use, and `times` follow them.

    Each part has 2,048 samples, half of them aimed at its earliest failure, so that a risk down to
    1e-7 is met to about 10%.

    Examples
    --------
    >>> running = table[table["years"] <= 4]
    >>> forecast = uq.forecast(prior, running, "depth", 1.0, {"years": np.arange(0, 30, 0.25)})
    >>> forecast.lives[["median", "low", "high"]].shape
    (12, 3)
    """
    if not isinstance(prior, Prior):
        raise UqpopError(f"prior must be a prior, not {type(prior).__name__}.")
    level, spread = require_probability(level, "level"), Spread(progress, workers, scheduler)
    density, seed = prior.density, seed_number(seed)
    course, measurements, labels = read_parts(density, table, output, times, noise, conditions)
    if earlier := prior.measurements:
        measurements = continued(replace(earlier, origin=0 * earlier.origin - 1), measurements)
    if limit_noise is None and noise:
        # Parts that have failed were read as the population was, not with the fleet's gauge.
        known = with_defaults(density.model, None, density.findings.noise)
        limit_noise = with_defaults(density.model, known, noise)
    if other_limits and isinstance(limit, pd.DataFrame):
        raise UqpopError("A limit is learned only if it is the one way to fail. State it.")
    limits = [
        (course, read_limit(limit, prior, table, course, limit_noise)),
        *further_limits(other_limits, prior, table, course, times, conditions),
    ]
    measurements = course.checked(measurements)
    faults, rows = measurements.faults, measurements.origin[course.present(measurements)]
    for _, own in limits:
        faults[~np.isfinite(own.of_rows(rows)) & (faults == "")] = (
            "Its limit is not a number in the row of its last reading. Fill it in."
        )
    if (faults != "").all():
        raise UqpopError(f"No part can be forecast. Part {labels[0]}: {faults[0]}")
    criteria = criteria_of(density, limits, measurements, direction)
    common = Common.of(density, criteria[0].limit, seed)
    job = Job(
        density, criteria, seed, partial(_describe, common), 1 + lifetimes.WIDTH + common.width
    )
    return Forecast(job, spread, measurements, labels, common, noise, level)


def read_parts(
    density: PriorDensity, table: Any, output: str, times: Any, noise: Any, conditions: Any
) -> tuple[Course, Measurements, pd.Index]:
    """What lies ahead, the readings, and each part's label."""
    if not isinstance(table, pd.DataFrame) or not len(table):
        raise UqpopError(
            "table must be a DataFrame with rows. uq.read_table reads one from a file."
        )
    if not density.model.runnable:
        raise UqpopError("A forecast runs the model. Load the prior with uq.load(path, model).")
    course = Course.of(density.model, table, output, times, conditions)
    return course, *read_fleet(density, table, noise, fixed_conditions(course, table))


def _describe(common: Common, parts: Parts) -> FloatArray:
    rows = lifetimes.quantile_rows(parts.futures, parts.track.times[..., -1])
    return np.concatenate([parts.futures.past[..., None], rows, common.slopes(parts)], axis=-1)


class Forecast(Printable):
    """The remaining lives of a fleet's parts. All times are counted from each one's last reading.

    Attributes
    ----------
    output : str
    limit : str
        The limit in words.
    direction : str
        "rising" or "falling".
    other_limits : dict
        Those two, for each further output.
    level : float
        The probability of the intervals.

    Examples
    --------
    >>> running = table[table["years"] <= 4]
    >>> forecast = uq.forecast(prior, running, "depth", 1.0, {"years": np.arange(0, 30, 0.25)})
    >>> forecast.direction, set(forecast.lives["age"])
    ('rising', {4.0})
    """

    def __init__(
        self,
        job: Job,
        spread: Spread,
        measurements: Measurements,
        labels: pd.Index,
        common: Common,
        noise: Mapping[Any, Any] | None,
        level: float,
    ) -> None:
        self._job, self._spread, self._measurements = job, spread, measurements
        self._labels, self._common, self._noise, self.level = labels, common, noise, level
        (self.output, (self.limit, self.direction)), *others = (
            (own.course.output, (own.limit.description, "rising" if own.sign > 0 else "falling"))
            for own in job.criteria
        )
        self.other_limits = dict(others)
        results, self._outliers = self._run(job, (measurements, labels))
        self._past, rows, self._slopes = np.split(results.numbers, [1, 1 + lifetimes.WIDTH], axis=1)
        self._lifetimes, self._status = lifetimes.Lifetimes(rows), results.status
        self._answered = np.isfinite(self._lifetimes.horizon)
        if not self._answered.any():
            raise UqpopError(f"No part can be forecast. Part {labels[0]}: {self._status[0]}")

    def _run(self, job: Job, fleet: Part) -> tuple[Results, list[Outlier]]:
        found, outliers = [], list[Outlier]()
        for (_, labels), results in self._spread.map(job, [fleet], len(fleet[1]), job.width):
            found.append(results)
            for who, readings in results.discounted:
                outliers += outliers_of(job.course.model, readings, labels[who])
        numbers = np.vstack([results.numbers for results in found])
        return Results(numbers, np.concatenate([results.status for results in found])), outliers

    @cached_property
    def lives(self) -> pd.DataFrame:
        """A row for each part, worst first: by `low`, the early end of its interval.

        `median`, `low` and `high` are infinite if they lie past the times. `age` is the time of the
        last reading, and `horizon` the time from then to the last of the times. `beyond` is the
        chance of lasting that long, and `past` the chance, by the readings alone, that the `limit`
        has been passed already. `status` is "ok", "atypical", "past limit", or a refusal.
        """
        own, course, measurements = self._lifetimes, self._job.course, self._measurements
        levels = {"median": 0.5, "low": (1 - self.level) / 2, "high": (1 + self.level) / 2}
        rows = course.present(measurements)
        columns = {name: own.quantile(level) for name, level in levels.items()} | {
            "age": course.row_times(measurements)[rows],
            "horizon": own.horizon,
            "beyond": 1 - own.reached,
            "past": self._past[:, 0],
            "limit": self._job.criteria[0].limit.of_rows(measurements.origin[rows]),
        }
        table = pd.DataFrame(columns, self._labels).assign(status=pd.array(self._status, dtype=str))
        return table.iloc[np.lexsort((columns["beyond"], columns["median"], columns["low"]))]

    @property
    def outliers(self) -> pd.DataFrame:
        """The readings that were left out as gross errors, as in `prior.outliers`."""
        return outlier_table(tuple(self._outliers))

    @property
    def horizon(self) -> float:
        """The longest `within` that the times allow; infinite if every part fails within them."""
        own = self._lifetimes
        return float(own.horizon[own.reached < 1 - MOST_UNDEFINED].min(initial=np.inf))

    def _period(self, within: Any) -> float:
        if (period := as_number(within, "within", positive=False)) < 0:
            raise UqpopError(f"within must not be negative, but is {period:g}.")
        if period > self.horizon * (1 + 1e-9):
            label = self._labels[np.argmax(self._lifetimes.horizon == self.horizon)]
            last = self._job.course.grid[-1]
            raise UqpopError(
                f"within={period:g} is a horizon beyond the times, which end {self.horizon:g} "
                f"after the last reading of part {label}. Extend times to "
                f"{last + period - self.horizon:g}."
            )
        return period

    def probability(self, within: float) -> pd.Series:
        """Each part's chance of failing within a time.

        Parameters
        ----------
        within : float
            In the units of the times, and at most `horizon`.

        Returns
        -------
        Series
            By part, in the table's order.

        Examples
        --------
        >>> forecast.probability(within=5).shape
        (12,)
        """
        chances = self._lifetimes.probability(self._period(within))
        return pd.Series(chances, self._labels, name="probability")

    def inspect_by(self, risk: float) -> pd.Series:
        """The time by which each part's chance of failure reaches a risk.

        Parameters
        ----------
        risk : float
            A probability, such as 1e-4.

        Returns
        -------
        Series
            By part, in the table's order. A part whose chance stays lower gets the end of the
            times, as nothing is known past them.

        Examples
        --------
        >>> all(forecast.inspect_by(risk=1e-4) < forecast.inspect_by(risk=0.01))
        True
        """
        times = self._lifetimes.quantile(require_probability(risk, "risk"))
        return pd.Series(
            np.minimum(times, self._lifetimes.horizon), self._labels, name="inspect_by"
        )

    def failures(self, within: float) -> Failures:
        """The number of parts that fail within a time. Parts past their limit are counted.

        What is unknown about the population, shared parameters, the model's error and a learned
        limit is common to all parts, and does not average out. Each part's life follows what is
        common by one slope, which suits its median best. A surrogate's error is in each part's own
        chance, but is not treated as common.

        Parameters
        ----------
        within : float
            As for `probability`.

        Returns
        -------
        Failures
            A summary with the one name "failures". Its mean is the sum of `probability`.

        Examples
        --------
        >>> round(forecast.failures(within=20).mean["failures"])
        12
        """
        chances, known = self.probability(within).to_numpy(), self._answered
        counts = count_chances(chances[known], self._slopes[known], self._common)
        return Failures(
            counts, f"Failures among {known.sum():,} parts within {within:g}", self._notes
        )

    def failures_over(self, times: Sequence[float]) -> pd.DataFrame:
        """The number of failures within each of several times.

        Parameters
        ----------
        times : list of float
            Each as `within`.

        Returns
        -------
        DataFrame
            A row for each time, with `mean`, `median`, `low` and `high`.

        Examples
        --------
        >>> forecast.failures_over([4, 6]).shape
        (2, 4)
        """
        rows, levels = [], [0.5, (1 - self.level) / 2, (1 + self.level) / 2]
        for failures in map(self.failures, within := np.ravel(times).tolist()):
            rows.append([failures.mean["failures"], *failures.quantile(levels)["failures"]])
        return pd.DataFrame(
            rows, pd.Index(within, name="within"), ["mean", "median", "low", "high"]
        )

    def actions(
        self,
        within: float,
        *,
        inspection: float,
        replacement: float,
        failure: float,
        noise: Any = None,
    ) -> pd.DataFrame:
        """The action of least expected cost for each part, over the coming period.

        Parameters
        ----------
        within : float
            The period, such as the time to the next overhaul. A new part is taken to outlast it.
        inspection, replacement, failure : float
            The cost of each. That of a failure includes the part that it makes necessary.
        noise : float or noise model, optional
            That of an inspection's reading of the output; by default, as for the readings so far.

        Returns
        -------
        DataFrame
            A row for each part, dearest first. `action` is "run", "inspect" or "replace", and
            `cost` the least of `run_cost`, `inspect_cost` and `replace_cost`. The best inspection
            is at `inspect_at`, and leads to a replacement if its reading is past `replace_past`.

        Examples
        --------
        >>> plan = forecast.actions(within=1, inspection=1, replacement=10, failure=200)
        >>> set(plan["action"])
        {'run'}
        """
        costs = Costs(
            self._period(within),
            as_number(inspection, "inspection", positive=False),
            as_number(replacement, "replacement"),
            as_number(failure, "failure"),
        )
        if costs.inspection < 0:
            raise UqpopError(f"inspection must not be negative, but is {inspection:g}.")
        noise = self._inspection_noise(noise)
        job = replace(
            self._job, describe=costs.best_inspection, width=3, bulk=SAMPLES, inspection_noise=noise
        )
        past, chances = self._status == PAST, self.probability(within).to_numpy()
        # An inspection saves at most the cost of running, so most parts need no simulation.
        found = np.full((len(chances), 3), np.nan)
        found[:, 0] = costs.inspection + costs.failure * chances
        if len(who := np.flatnonzero(costs.failure * chances >= SLIGHT * costs.inspection)):
            found[who] = self._run(job, (self._measurements[who], self._labels[who]))[0].numbers
        inspect, time, threshold = found.T
        if (lost := self._answered & np.isnan(inspect)).any():
            raise UqpopError(
                f"An inspection of part {self._labels[lost.argmax()]} cannot be simulated with "
                "this noise. Give the standard deviation of one reading in noise=."
            )
        inspect = np.where(past, costs.failure + costs.inspection, inspect)
        options = np.array([costs.failure * chances, inspect, costs.replacement + 0 * chances])
        # An inspection that could change nothing is never chosen, however cheap.
        useful = np.array([options[0], np.where(np.isnan(threshold), np.inf, inspect), options[2]])
        action = np.array(["run", "inspect", "replace"], object)[useful.argmin(axis=0)]
        table = pd.DataFrame(
            {"action": np.where(self._answered, action, ""), "cost": useful.min(axis=0)}
            | dict(zip(("run_cost", "inspect_cost", "replace_cost"), options, strict=True))
            | {
                "inspect_at": np.where(np.isnan(threshold), np.nan, time),
                "replace_past": threshold,
            },
            self._labels,
        )
        return table.sort_values(["cost", "run_cost"], ascending=False, kind="stable")

    def _inspection_noise(self, given: Any) -> dict[str, Any]:
        density = self._job.density
        if given is None:
            given = (with_defaults(density.model, self._noise, density.findings.noise) or {}).get(
                self.output
            )
        if given is None or isinstance(given, str | pd.Series | np.ndarray | Mapping):
            raise UqpopError(
                f"The readings give no one noise for {quoted([self.output])}. State that of an "
                "inspection in noise=."
            )
        return {self.output: given}

    @property
    def _notes(self) -> list[str]:
        counts = {
            "Past the limit already, and counted as failing now": (self._status == PAST).sum(),
            "Atypical, and so forecast without the population": (self._status == "atypical").sum(),
            "Not forecast, and left out of counts; see lives.status": (~self._answered).sum(),
        }
        notes = [
            f"{what}: {count:,} of {len(self._labels):,}."
            for what, count in counts.items()
            if count
        ]
        return notes + outlier_notes(self._outliers)

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [["", "age", f"{(1 - self.level) / 2:.3g}", "median", f"{(1 + self.level) / 2:.3g}"]]
        rows[0][2::2] = [f"{100 * float(level):g}%" for level in rows[0][2::2]]
        for label, part in self.lives.head(MOST_ROWS_SHOWN).iterrows():
            ends = (part[name] for name in ("low", "median", "high"))
            cells = [
                f"> {number(part['horizon'])}" if np.isinf(end) else number(end) for end in ends
            ]
            rows.append(
                [str(label), *(cell.replace("nan", "") for cell in [number(part["age"]), *cells])]
            )
        more = len(self._labels) - MOST_ROWS_SHOWN
        ends = (
            f'"{own.course.output}" reaches {own.limit.description}' for own in self._job.criteria
        )
        title = f"Time until {' or '.join(ends)}, worst first"
        return title, rows, [f"... and {more:,} more parts"] * (more > 0) + self._notes
