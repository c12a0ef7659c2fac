"""What the user says about a population, checked and put in one form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from uqpop.arrays import FloatArray, IntArray, sobol_normal
from uqpop.distributions import as_law
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.samples import Samples, one_setting
from uqpop.models import Model
from uqpop.population.inversion.marginal import Marginal, stratified_scores
from uqpop.population.inversion.probe import Probe

DRAWS = 16384
# With fewer, the spread of the next individual has no finite variance worth reporting.
LEAST_ROWS = 5
# A surrogate's error is averaged over so many rows, unless it is under this share of their spread.
PLACES, FAINT = 128, 1e-3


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
    places: FloatArray | None = None  # scores that give outputs like the rows

    @cached_property
    def error_sd(self) -> FloatArray:
        """A surrogate's error in each output, where the population lies."""
        return ModelError(self.probe.model, around=self.places).surrogate_sd(self.probe.sites)

    def located(self, initial: Samples) -> "Description":
        """With the `places`, if a surrogate's error may count and varies over its range."""
        if self.places is not None or not self.probe.model.has_local_error:
            return self
        if not (self.error_sd > FAINT * (spreads := np.nanstd(self.rows[:DRAWS], axis=0))).any():
            return self
        rows = self.rows[np.linspace(0, len(self.rows) - 1, PLACES).astype(np.intp)]
        outputs = np.nan_to_num(self.probe.at(initial)[:DRAWS], nan=np.inf).T.copy()
        with np.errstate(all="ignore"):
            gaps = (np.nansum(((outputs.T - row) / spreads) ** 2, axis=1) for row in rows)
            return replace(self, places=initial.scores[[own.argmin() for own in gaps]])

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
