"""Posterior predictive checks: would the fitted model have produced readings like these?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.display import Printable
from uqpop.errors import UqpopError
from uqpop.inference.methods import Solution
from uqpop.likelihood.likelihood import BATCH, Likelihood
from uqpop.sampling.weights import resample

if TYPE_CHECKING:
    import pandas as pd

REPLICATES, LEAST_REPLICATES = 4000, 200
# A check uses the data twice, which makes it lenient, so a p-value this small is a real fault.
FAILED = 0.01
FAULTS = {
    "scatter": "scatter more than the model and noise allow",
    "outlier": "hold an outlier",
    "pattern": "miss the model in runs, which suggests model error or correlated noise",
}


@dataclass(frozen=True, repr=False)
class PredictiveCheck(Printable):
    """The readings against replicates of them (Gelman, Meng and Stern, 1996).

    `p_values` has a row for each noise, with the share of replicates whose residuals have a larger
    mean square (`scatter`), largest size (`outlier`) and lag-one correlation (`pattern`).
    `readings` has a row for each reading, with its `quantile` among the replicates and their 90%
    interval.
    """

    p_values: "pd.DataFrame"
    readings: "pd.DataFrame"

    @property
    def faults(self) -> list[str]:
        """Each way in which the readings are unlike their replicates."""
        return [
            f'The readings of "{name}" {FAULTS[kind]} (p = {p:.2g}).'
            for name, row in self.p_values.iterrows()
            for kind, p in row.items()
            if p < FAILED
        ]

    @property
    def passed(self) -> bool:
        """Whether there are no `faults`."""
        return not self.faults

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [[name, *(f"{p:.2g}" for p in row)] for name, row in self.p_values.iterrows()]
        held = self.readings["value"].between(self.readings["low"], self.readings["high"])
        notes = [f"90% intervals hold {held.sum():,} of {len(held):,} readings.", *self.faults]
        return "Posterior predictive p-values", [["", *FAULTS], *rows], notes


# For each reading: its site, its value, and for each sample the truth and a replicate.
Replicated = tuple[IntArray, FloatArray, FloatArray, FloatArray]


def _replicates(
    solution: Solution, likelihood: Likelihood, rng: np.random.Generator
) -> Iterator[tuple[str, Replicated]]:
    count = int(np.clip(BATCH // likelihood.count, LEAST_REPLICATES, REPLICATES))
    rows = resample(solution.weighted.weights, count, rng)
    drawn, measurements = solution.subset(rows), likelihood.measurements
    outputs = likelihood.outputs(drawn.samples, drawn.extra)
    truth, error = likelihood.truth(outputs, drawn.extra), np.zeros((count, len(likelihood.sites)))
    if not likelihood.others:
        patterns = likelihood.at_sites.loadings
        error = rng.standard_normal((count, patterns.shape[1])) @ patterns.T
    error += rng.standard_normal(error.shape) * np.sqrt(likelihood.at_sites.variance)
    plain = ~(np.isnan(measurements.sd) | measurements.ranged)
    for number in np.unique(measurements.group[plain]):
        mine = plain & (measurements.group == number)
        place = likelihood.site[mine]
        noise = measurements.sd[mine] * rng.standard_normal((count, len(place)))
        own, name = truth[:, place], measurements.noises[number].name
        yield name, (place, measurements.low[mine], own, own + error[:, place] + noise)
    replicates = likelihood.replicate(outputs, drawn.extra, rng)[1]
    for group, values in zip(likelihood.others, replicates, strict=True):
        own = truth[:, group.site] if group.kind.has_density else np.zeros(values.shape)
        # A range has no residual to compare.
        if (exact := group.low == group.high).any():
            yield group.name, (group.site[exact], group.low[exact], own[:, exact], values[:, exact])


def _statistics(residuals: FloatArray) -> FloatArray:
    """Those of `FAULTS`, shape (3, samples)."""
    squares = (residuals**2).sum(axis=1)
    lagged = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=1) / np.where(squares, squares, 1)
    return np.array([squares, np.abs(residuals).max(axis=1), lagged])


def _p_values(values: FloatArray, truth: FloatArray, drawn: FloatArray) -> FloatArray:
    centre, scale = (drawn - truth).mean(axis=0), (drawn - truth).std(axis=0)
    scale = np.where(scale > 0, scale, 1.0)
    seen, replicated = (_statistics((y - truth - centre) / scale) for y in (values, drawn))
    return (replicated >= seen).mean(axis=1)


def predictive_check(
    solution: Solution, likelihood: Likelihood, rng: np.random.Generator
) -> PredictiveCheck:
    """The check of all the readings in `likelihood`."""
    import pandas as pd

    groups: dict[str, list[Replicated]] = {}
    for name, part in _replicates(solution, likelihood, rng):
        groups.setdefault(name, []).append(part)
    if not groups:
        raise UqpopError("Every reading is a range, so there are no residuals to check.")
    model, sites = solution.samples.model, likelihood.sites
    columns, p_values, tables = np.array(list(model.layout.columns)), {}, []
    for name, parts in groups.items():
        place, values, truth, drawn = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        order, defined = np.argsort(place, kind="stable"), np.isfinite(drawn).all(axis=1)
        place, values = place[order], values[order]
        truth, drawn = truth[defined][:, order], drawn[defined][:, order]
        p_values[name] = _p_values(values, truth, drawn)
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
        quantile = (drawn < values).mean(axis=0) + (drawn == values).mean(axis=0) / 2
        table = pd.DataFrame(sites.settings[place], columns=list(model.conditions.names))
        table.index = pd.Index(columns[sites.columns[place]], name="output")
        tables.append(table.assign(value=values, low=low, high=high, quantile=quantile))
    return PredictiveCheck(pd.DataFrame(p_values, list(FAULTS)).T, pd.concat(tables))
