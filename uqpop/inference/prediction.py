"""The outputs under a prior or a posterior, with the model's error and any noise added."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray, generator
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError
from uqpop.inference.sources import Draws
from uqpop.inference.state import RandomSites, State
from uqpop.inference.summary import Summary
from uqpop.likelihood.sites import Sites
from uqpop.models import Layout, Model

if TYPE_CHECKING:
    import pandas as pd

# A wide prediction uses fewer samples, down to the least, to stay within this many numbers.
ROOM, LEAST_SAMPLES, MOST_COLUMNS = 2**23, 1000, 250_000


class Prediction(Summary):
    """The distribution of a model's outputs, or of new measurements of them.

    `setting` holds the conditions of its last row, and `readings` the data that went before.
    """

    def __init__(
        self,
        model: Model,
        layout: Layout,
        values: FloatArray,
        weights: FloatArray,
        title: str,
        variances: dict[str, FloatArray],
        setting: FloatArray,
        readings: Measurements | None,
    ) -> None:
        self.model, self.layout, self._values, self.weights = model, layout, values, weights
        self.title, self._variances = title, variances
        self.setting, self.readings = setting, readings

    @property
    def variance_by_source(self) -> "pd.DataFrame":
        """Each column's variance, split into `parameters`, `model_error`, `surrogate` and `noise`.

        `parameters` is the part that would go if every inferred quantity were known. The others
        are what each source would still add then.
        """
        import pandas as pd

        parts = pd.DataFrame(self._variances, list(self.names))
        # The sources are uncorrelated, but their draws are not quite, and the parts should add up.
        totals = np.square([self.sd[name] for name in self.names])
        return parts.mul(totals / parts.sum(axis=1).where(lambda total: total > 0, 1), axis=0)

    @property
    def values(self) -> FloatArray:
        return self._values

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        return self.title, self._table(), []


class GivenScores:
    """Normal scores for `count` samples, taken in turn from `columns(first, last)`.

    All sites share one score for what is each one's own, which is right for each site alone.
    """

    def __init__(self, columns: Callable[[int, int], FloatArray], count: int) -> None:
        self.columns, self.count, self.used = columns, count, 0
        self._taken: list[FloatArray] = []

    @classmethod
    def of(cls, scores: FloatArray) -> "GivenScores":
        """From an array of shape (..., samples, columns)."""
        return cls(lambda first, last: scores[..., first:last], scores.shape[-2])

    def __call__(self, columns: int) -> FloatArray:
        first, self.used = self.used, self.used + columns
        self._taken.append(self.columns(first, self.used)[..., :columns])
        return self._taken[-1]

    def each(self, sites: int) -> FloatArray:
        """The one score, at every site."""
        scores = self(1)
        return np.broadcast_to(scores, (*scores.shape[:-1], sites))

    @property
    def taken(self) -> FloatArray:
        """All the scores so far."""
        return np.concatenate(self._taken, axis=-1)


class ReplayedDraws(Draws):
    """Draws as a function of given scores, which a search or a sampler can steer."""

    def __init__(self, state: State, sites: Sites, noise: Any, scores: GivenScores) -> None:
        self._given: Any = scores
        super().__init__(state, sites, noise, generator(None))

    def _add_error(self, state: State) -> None:
        self.draw = self._given
        super()._add_error(state)


def predict(
    state: State,
    outputs: Sequence[str] | str | None,
    noise: Any,
    conditions: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Prediction:
    """These outputs. Under several rows of conditions, each becomes a curve over the rows."""
    model, likelihood = state.model, state.likelihood
    names = list(model.layout.shapes) if outputs is None else output_names(outputs, "outputs")
    columns = model.layout.locate(names)
    sites = state.sites(columns, conditions, rng)
    if not 0 < len(sites) <= MOST_COLUMNS:
        raise UqpopError(
            f"A prediction takes 1 to {MOST_COLUMNS:,} columns, not {len(sites):,}. Choose them "
            "with outputs=."
        )
    if noise is not None or (likelihood and likelihood.others) or isinstance(sites, RandomSites):
        state = state.evened(rng)
    width = len(sites) + Draws.readings_needed(likelihood)
    state = state.within(sites, max(LEAST_SAMPLES, ROOM // width), rng)
    draws = Draws(state, sites, noise, rng)
    draws.add_noise()
    values, variances, rows = draws.values(), draws.variances(), len(sites) // len(columns)
    shapes = {name: (rows,) * (rows > 1) + model.layout.shapes.get(name, ()) for name in names}
    if rows > 1:  # from row after row to output after output
        ends = np.cumsum([len(model.layout.locate([name])) for name in names])
        parts = np.split(np.arange(len(sites)).reshape(rows, -1), ends[:-1], axis=1)
        order = np.concatenate([part.ravel() for part in parts])
        values, variances = values[:, order], {key: each[order] for key, each in variances.items()}
    title = "Predicted outputs" if noise is None else "Predicted measurements"
    return Prediction(
        *(model, Layout(shapes), values, state.solution.weighted.weights, title, variances),
        *(sites.table[-1], likelihood.measurements if likelihood else None),
    )


def output_names(given: Any, argument: str) -> list[str]:
    """A user's name or names, each once."""
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise UqpopError(f"{argument} must name outputs, not {given!r:.80}.")
    return list(dict.fromkeys(names))
