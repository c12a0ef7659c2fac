"""The outputs under a prior or a posterior, with the model's error and any noise added."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError
from uqpop.inference.error_draws import Scores
from uqpop.inference.quantities import Origin, Quantity, predicted_quantity
from uqpop.inference.sources import Draws
from uqpop.inference.state import RandomSites
from uqpop.inference.summary import Summary
from uqpop.models import Layout, Model
from uqpop.sampling.weights import effective_size

if TYPE_CHECKING:
    import pandas as pd

# A wide prediction uses fewer samples, down to the least, to stay within this many numbers.
ROOM, LEAST_SAMPLES, MOST_COLUMNS = 2**23, 1000, 250_000


class Prediction(Summary):
    """The distribution of a model's outputs, or of new measurements of them.

    `setting` holds the conditions of its last row, and `readings` the data that went before.

    Examples
    --------
    >>> future = posterior.predict(prior.noise, conditions={"years": 10})
    >>> round(future.mean["depth"])
    1
    >>> future.variance_by_source.loc["depth"].idxmax()
    'parameters'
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
        quantities: "Callable[[int], Quantity] | None" = None,
        efficiency: float = 1.0,
    ) -> None:
        self._quantities, self._worth = quantities, efficiency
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
        totals = np.square([self.sd.get(name, np.nan) for name in self.names])
        return parts.mul(totals / parts.sum(axis=1).where(lambda total: total > 0, 1), axis=0)

    @property
    def values(self) -> FloatArray:
        return self._values

    @property
    def _efficiency(self) -> float:
        return self._worth

    def _quantity(self, column: int) -> "Quantity | None":
        return self._quantities(column) if self._quantities else None

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        return self.title, self._table(), []


def predict(
    origin: Origin,
    outputs: Sequence[str] | str | None,
    noise: Any,
    conditions: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Prediction:
    """These outputs. Under several rows of conditions, each becomes a curve over the rows."""
    state = origin.state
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
    draws = Draws(state, sites, noise, Scores.fresh(state.solution, rng))
    draws.add_noise()
    values, variances, rows = draws.values(), draws.variances(), len(sites) // len(columns)
    shapes = {name: (rows,) * (rows > 1) + model.layout.shapes.get(name, ()) for name in names}
    order = np.arange(len(sites))
    if rows > 1:  # from row after row to output after output
        ends = np.cumsum([len(model.layout.locate([name])) for name in names])
        parts = np.split(np.arange(len(sites)).reshape(rows, -1), ends[:-1], axis=1)
        order = np.concatenate([part.ravel() for part in parts])
        values, variances = values[:, order], {key: each[order] for key, each in variances.items()}
    weights = state.solution.weighted.weights
    title = "Predicted outputs" if noise is None else "Predicted measurements"
    return Prediction(
        *(model, Layout(shapes), values, weights, title, variances),
        *(sites.table[-1], likelihood.measurements if likelihood else None),
        partial(predicted_quantity, origin, Layout(shapes), sites, order, noise, conditions),
        min(1.0, origin.state.solution.weighted.effective_size / effective_size(weights)),
    )


def output_names(given: Any, argument: str) -> list[str]:
    """A user's name or names, each once."""
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise UqpopError(f"{argument} must name outputs, not {given!r:.80}.")
    return list(dict.fromkeys(names))
