"""The level at which a part fails: known, its own, uncertain, or learned from failed parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from uqpop.analysis.forecasting.course import Course, by_row, fixed_conditions, is_distribution
from uqpop.arrays import FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import Law, as_law
from uqpop.errors import UqpopError
from uqpop.inference import Prior
from uqpop.inference.fleet.running import read_fleet
from uqpop.likelihood.noise.base import as_number
from uqpop.sampling.weights import comb, normalise

# With fewer failed parts, the limit of one more has no variance.
LEAST_FAILED = 5
DRAWS, SPREADS = 256, 2000


@dataclass(frozen=True)
class Limit:
    """`values` has one number, or one for each row of the table; with a `law`, its median.

    `doubt` holds draws of the mean and the variance of all parts' limits, as normal scores.
    """

    values: FloatArray
    description: str
    law: Law | None = None
    doubt: FloatArray | None = None  # (draws, 2)

    def of_rows(self, rows: IntArray) -> FloatArray:
        """The typical limit in these rows of the table."""
        return self.values[rows] if self.values.ndim else np.full(rows.shape, self.values)


def read_limit(
    given: Any, prior: Prior, table: pd.DataFrame, course: Course, noise: Mapping[Any, Any] | None
) -> Limit:
    """The user's argument, checked."""
    if isinstance(given, pd.DataFrame):
        return _learned(*_at_failure(prior, given, course, noise))
    if isinstance(given, str | pd.Series):
        values = pd.to_numeric(by_row(table, given, "limit"), errors="coerce")
        return Limit(np.asarray(values, float), "its limit")
    if not is_distribution(given):
        value = as_number(given, "limit", positive=False)
        return Limit(np.array(value), f"{value:g}")
    if (law := as_law(given, "the limit")).dimension != 1:
        raise UqpopError("The distribution of the limit must describe one quantity.")
    return _uncertain(law, "", None)


def further_limits(
    given: Any, prior: Prior, table: pd.DataFrame, first: Course, times: Any, conditions: Any
) -> list[tuple[Course, Limit]]:
    """The argument `other_limits`, checked, with the course of each of its outputs."""
    if not isinstance(given := {} if given is None else given, Mapping) or first.output in given:
        raise UqpopError(f'other_limits must map outputs other than "{first.output}" to limits.')
    if any(isinstance(limit, pd.DataFrame) for limit in given.values()):
        raise UqpopError("A limit is learned only if it is the one way to fail. State it.")
    if given and first.clock is None and not first.model.has_history:
        raise UqpopError("Limits on several outputs need the time as a condition, or a history.")
    courses = [Course.of(first.model, table, name, times, conditions) for name in given]
    return [(own, read_limit(given[own.output], prior, table, own, None)) for own in courses]


def _uncertain(law: Law, source: str, doubt: FloatArray | None) -> Limit:
    low, median, high = law.from_scores(stats.norm.ppf([[0.05], [0.5], [0.95]]))[:, 0]
    return Limit(np.array(median), f"a limit of {low:.4g} to {high:.4g} (90%{source})", law, doubt)


def _at_failure(
    prior: Prior, failed: pd.DataFrame, course: Course, noise: Mapping[Any, Any] | None
) -> tuple[FloatArray, FloatArray]:
    """The mean and sd of each failed part's true output at its last reading."""
    conditions = fixed_conditions(course, failed)
    measurements = read_fleet(prior.density, failed, noise, conditions)[0]
    rows = course.present(measurements)
    found = prior.predict_fleet(failed, noise, outputs=course.output, conditions=conditions)
    points = np.searchsorted(course.grid, course.row_times(measurements)[rows])
    points = points if len(course.columns) > 1 else 0 * points
    means, sds = (
        found.filter(regex=f"_{kind}$").to_numpy()[measurements.origin[rows], points]
        for kind in ("mean", "sd")
    )
    if (known := np.isfinite(means)).sum() < LEAST_FAILED:
        raise UqpopError(
            f"A limit is learned from at least {LEAST_FAILED} failed parts, but only {known.sum()} "
            "could be answered. Give more, or state the limit as a distribution."
        )
    return means[known], sds[known]


def _learned(means: FloatArray, sds: FloatArray) -> Limit:
    """A normal population of limits seen through these errors, with flat priors on its mean and sd.

    This is the hierarchical model of Gelman and others, Bayesian Data Analysis, section 5.4.
    """
    count, scale = len(means), float(np.hypot(means.std(ddof=1), np.median(sds)))
    spreads = (np.arange(SPREADS) + 0.5) / SPREADS * scale * (1 + 12 / np.sqrt(count))
    precisions = 1 / (spreads[:, None] ** 2 + sds**2)
    totals = precisions.sum(axis=1)
    centres = precisions @ means / totals
    misfits = np.log(precisions) - precisions * (means - centres[:, None]) ** 2
    weights, rng = normalise((misfits.sum(axis=1) - np.log(totals)) / 2)[0], generator(None)
    picks = rng.permutation(comb(weights, np.arange(SPREADS), DRAWS, rng))
    drawn = centres[picks] + sobol_normal(DRAWS, 1, rng)[:, 0] / np.sqrt(totals[picks])
    centre, variance = drawn.mean(), drawn.var() + np.mean(spreads[picks] ** 2)
    student = stats.t(count - 1, centre, np.sqrt(variance * (count - 3) / (count - 1)))
    doubt = np.column_stack([(drawn - centre) / np.sqrt(variance), spreads[picks] ** 2 / variance])
    return _uncertain(as_law(student, "the limit"), f", from {count:,} failed parts", doubt)
