"""What the user says about a population, checked and put in one form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray, IntArray, sobol_normal
from uqpop.errors import UqpopError, quoted
from uqpop.models import Model
from uqpop.models.laws import as_law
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
    rows, centres, marginals = np.empty_like(scores), np.empty_like(scores), {}
    groups = np.repeat(np.arange(len(keys)), [len(block) for block in blocks])
    for group, (key, distribution) in enumerate(zip(keys, population.values(), strict=True)):
        span = np.flatnonzero(groups == group)
        label = f"the population's {quoted(key)}"
        drawn, bare, marginal = _draw(distribution, scores[:, span], label, rng)
        if drawn.shape != (DRAWS, len(span)) or not np.isfinite(drawn).all():
            raise UqpopError(
                f"The distribution of {label} must give {len(span)} finite values for each "
                f"individual; it gives {drawn.shape[-1]}."
            )
        rows[:, span], centres[:, span] = drawn, bare
        if marginal:
            marginals[int(span[0])] = marginal
    smoothed = None if np.array_equal(rows, centres) else centres
    return Description(probe, rows, np.zeros((width, width)), False, groups, marginals, smoothed)


def _draw(
    distribution: Any, scores: FloatArray, label: str, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, Marginal | None]:
    """Draws; the same without any kernel smoothing; and the table of one continuous quantity."""
    if isinstance(distribution, stats.gaussian_kde):
        picked = np.searchsorted(np.cumsum(distribution.weights), (np.arange(DRAWS) + 0.5) / DRAWS)
        centres = distribution.dataset.T[rng.permutation(picked)]
        if centres.shape != scores.shape:
            return centres, centres, None
        return centres + scores @ np.linalg.cholesky(distribution.covariance).T, centres, None
    try:
        law = as_law(distribution, label)
    except UqpopError:
        # A joint distribution need not have a Rosenblatt transform here; drawing from it will do.
        if scores.shape[1] == 1 or not hasattr(distribution, "rvs"):
            raise
        drawn = np.asarray(distribution.rvs(size=DRAWS, random_state=rng), float)
        return drawn, drawn, None
    if law.dimension != scores.shape[1]:
        scores = np.zeros((DRAWS, law.dimension))
    if law.dimension > 1 or law.discrete:
        drawn = law.from_scores(scores)
        return drawn, drawn, None
    marginal = Marginal.of_law(law)
    drawn = marginal.from_scores(scores)
    return drawn, drawn, marginal


def describe_table(
    model: Model,
    table: "pd.DataFrame",
    noise: Mapping[int, tuple[float, float]],
    conditions: Mapping[str, Any] | None,
) -> Description:
    """The description of a table with one row per individual.

    `noise` maps an output column to the mean and standard deviation of its measurement noise.
    """
    if len(table) > MOST_ROWS:
        raise UqpopError(f"The population has {len(table):,} rows; the limit is {MOST_ROWS:,}.")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()]
        raise UqpopError(f"The population table has more than one column {quoted(repeated)}.")
    setting = dict(conditions or {})
    for name in table.columns.intersection(model.conditions.names):
        values = np.unique(numeric_column(table, name))
        if len(values) > 1:
            raise UqpopError(f'The condition "{name}" differs between rows of the population.')
        setting[name] = values[0]
    names = [name for name in table.columns if name not in model.conditions.names]
    if not names:
        raise UqpopError("The population table has no output column.")
    probe = Probe(model, model.layout.locate(names), one_setting(model, setting))
    if len(probe.columns) != len(names):
        raise UqpopError('A curve takes one column of the table per point, such as "u[0]".')
    if strays := sorted(set(noise) - set(probe.columns.tolist())):
        labels = replace(probe, columns=np.array(strays)).labels
        raise UqpopError(f"noise names {quoted(labels)}, which the population table lacks.")
    offsets, sds = np.array([noise.get(column, (0.0, 0.0)) for column in probe.columns]).T
    rows = np.column_stack([numeric_column(table, name) for name in names]) - offsets
    rows = rows[np.isfinite(rows).any(axis=1)]
    return Description(probe, rows, np.diag(sds**2), True, np.zeros(len(names), np.intp))


def numeric_column(table: "pd.DataFrame", name: str) -> FloatArray:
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
    if (count := int(np.isfinite(values).sum())) < LEAST_ROWS:
        raise UqpopError(
            f'The population has {count} values of "{name}", and needs at least {LEAST_ROWS}. Add '
            "individuals, leave the column out, or state the population as a distribution."
        )
    return values
