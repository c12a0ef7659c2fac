"""What the user says about a population, checked and put in one form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray, IntArray, sobol_normal
from uqpop.distributions import as_law
from uqpop.errors import UqpopError, quoted
from uqpop.models import Model
from uqpop.population.marginal import Marginal, stratified_scores
from uqpop.population.samples import Probe, one_setting

if TYPE_CHECKING:
    import pandas as pd

DRAWS = 16384
# With fewer, the spread of the next individual has no finite variance worth reporting.
LEAST_ROWS = 5
MOST_ROWS = 20_000_000


@dataclass(frozen=True)
class Description:
    """A population's outputs: a table's rows, or draws from stated distributions."""

    probe: Probe
    rows: FloatArray  # (rows, outputs), with NaN in empty cells
    noise: FloatArray  # the covariance of the rows' measurement noise
    is_table: bool
    groups: IntArray  # outputs with different numbers here were stated to be independent
    marginals: dict[int, Marginal] = field(default_factory=dict)  # of continuous outputs alone
    centres: FloatArray | None = None  # the data behind a kernel density estimate

    def subset(self, kept: list[int]) -> "Description":
        """The description of some of the outputs."""
        rows = self.rows[:, kept]
        return replace(
            self,
            probe=self.probe.subset(kept),
            rows=rows[np.isfinite(rows).any(axis=1)],
            noise=self.noise[np.ix_(kept, kept)],
            groups=self.groups[kept],
            marginals={kept.index(old): m for old, m in self.marginals.items() if old in kept},
            centres=None if self.centres is None else self.centres[:, kept],
        )


def describe_distributions(
    model: Model,
    population: Mapping[Any, Any],
    conditions: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Description:
    """The description of `{output or tuple of outputs: distribution}`."""
    keys = [key if isinstance(key, tuple) else (key,) for key in population]
    blocks = [model.layout.locate(key) for key in keys]
    probe = Probe(model, np.concatenate(blocks), one_setting(model, conditions))
    if repeated := {label for label in probe.labels if probe.labels.count(label) > 1}:
        raise UqpopError(f"The population gives {quoted(sorted(repeated))} more than once.")
    width = len(probe.columns)
    scores = stratified_scores(DRAWS)[:, None] if width == 1 else sobol_normal(DRAWS, width, rng)
    rows, centres = np.empty_like(scores), np.empty_like(scores)
    marginals: dict[int, Marginal] = {}
    groups = np.repeat(np.arange(len(keys)), [len(block) for block in blocks])
    for group, (key, distribution) in enumerate(zip(keys, population.values(), strict=True)):
        span = np.flatnonzero(groups == group)
        label = f"the population's {quoted(key)}"
        drawn, bare, tables = _draw(distribution, scores[:, span], label, rng)
        if drawn.shape != (DRAWS, len(span)) or not np.isfinite(drawn).all():
            raise UqpopError(
                f"The distribution of {label} must give {len(span)} finite values for each "
                f"individual; it gives {drawn.shape[-1]}."
            )
        rows[:, span], centres[:, span] = drawn, bare
        marginals.update(zip(span.tolist(), tables, strict=False))
    smoothed = None if np.array_equal(rows, centres) else centres
    return Description(probe, rows, np.zeros((width, width)), False, groups, marginals, smoothed)


def _draw(
    distribution: Any, scores: FloatArray, label: str, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, list[Marginal]]:
    """Draws; the same without any kernel smoothing; and tables, if the values are independent."""
    if isinstance(distribution, stats.gaussian_kde):
        picked = np.searchsorted(np.cumsum(distribution.weights), (np.arange(DRAWS) + 0.5) / DRAWS)
        centres = distribution.dataset.T[rng.permutation(picked)]
        if centres.shape != scores.shape:
            return centres, centres, []
        return centres + scores @ np.linalg.cholesky(distribution.covariance).T, centres, []
    try:
        law = as_law(distribution, label)
    except UqpopError:
        # A joint distribution need not have a Rosenblatt transform here; drawing from it will do.
        if scores.shape[1] == 1 or not hasattr(distribution, "rvs"):
            raise
        drawn = np.asarray(distribution.rvs(size=DRAWS, random_state=rng), float)
        return drawn, drawn, []
    if law.dimension != scores.shape[1]:
        scores = np.zeros((DRAWS, law.dimension))
    if any(factor.dimension > 1 or factor.discrete for factor in law.factors()):
        drawn = law.from_scores(scores)
        return drawn, drawn, []
    tables = [Marginal.of_law(factor) for factor in law.factors()]
    drawn = np.column_stack([m.from_scores(z) for m, z in zip(tables, scores.T, strict=True)])
    return drawn, drawn, tables


def describe_table(
    model: Model,
    table: "pd.DataFrame",
    noise: Mapping[int, tuple[float, float]],
    conditions: Mapping[str, Any] | None,
) -> Description:
    """The description of a table with one row per individual, all under the same conditions.

    `noise` maps an output column to the mean and standard deviation of its measurement noise.
    """
    columns, rows, sds = table_outputs(model, table, noise)
    setting = dict(conditions or {})
    for name in table.columns.intersection(model.conditions.names):
        values = numeric_column(table, name)
        if np.nanmin(values) < np.nanmax(values):
            raise UqpopError(f'The condition "{name}" differs between rows of the population.')
        setting[name] = np.nanmin(values)
    probe = Probe(model, columns, one_setting(model, setting))
    rows = rows[np.isfinite(rows).any(axis=1)]
    return Description(probe, rows, np.diag(sds**2), True, np.zeros(len(columns), np.intp))


def output_names(model: Model, table: "pd.DataFrame") -> list[str]:
    """The names of a table's columns that are not conditions."""
    if len(table) > MOST_ROWS:
        raise UqpopError(f"The population has {len(table):,} rows; the limit is {MOST_ROWS:,}.")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()]
        raise UqpopError(f"The population table has more than one column {quoted(repeated)}.")
    names = [name for name in table.columns if name not in model.conditions.names]
    if not names:
        raise UqpopError("The population table has no output column.")
    if len(model.layout.locate(names)) != len(names):
        raise UqpopError('A curve takes one column of the table per point, such as "u[0]".')
    return names


def table_outputs(
    model: Model, table: "pd.DataFrame", noise: Mapping[int, tuple[float, float]]
) -> tuple[IntArray, FloatArray, FloatArray]:
    """A table's output columns in the model, their values less the noise's mean, and its sd."""
    names = output_names(model, table)
    columns = model.layout.locate(names)
    labels, present = list(model.layout.columns), set(columns.tolist())
    # The noise of a whole curve serves a table that has only some of its points.
    for span in model.layout.spans.values():
        points = range(span.start, span.stop)
        if not present.isdisjoint(points) and all(point in noise for point in points):
            present.update(points)
    if strays := [labels[column] for column in sorted(set(noise) - present)]:
        raise UqpopError(f"noise names {quoted(strays)}, which the population table lacks.")
    offsets, sds = np.array([noise.get(column, (0.0, 0.0)) for column in columns]).T
    # The far end of a curve may have been reached by only a few individuals.
    along = sum(name not in model.layout.shapes for name in names)
    least = 0 if along > len(model.initial) else LEAST_ROWS
    values = [
        numeric_column(table, name, LEAST_ROWS if name in model.layout.shapes else least)
        for name in names
    ]
    return columns, np.column_stack(values) - offsets, sds


def numeric_column(table: "pd.DataFrame", name: str, least: int = LEAST_ROWS) -> FloatArray:
    """A column of a population table, with NaN in empty cells."""
    import pandas as pd

    column = table[name]
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    for row in np.flatnonzero(~np.isfinite(values) & column.notna().to_numpy()):
        if str(column.iloc[row]).strip():
            raise UqpopError(
                f'Row {table.index[row]} of the population has "{column.iloc[row]}" for "{name}", '
                "which is not a finite number. Correct it or leave the cell empty."
            )
    if (count := int(np.isfinite(values).sum())) < least:
        raise UqpopError(
            f'The population has {count} values of "{name}", and needs at least {least}. Add '
            "individuals, leave the column out, or state the population as a distribution."
        )
    return values
