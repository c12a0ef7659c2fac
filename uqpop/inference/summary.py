"""What priors, posteriors and predictions all offer: moments, intervals and samples by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray, Seed, generator
from uqpop.display import MOST_ROWS_SHOWN, ByName, Printable, number
from uqpop.errors import UqpopError, require_count
from uqpop.likelihood.noise.base import as_number
from uqpop.models import Layout
from uqpop.progress import working
from uqpop.sampling.weights import quantiles, resample
from uqpop.surrogate.tails import lacks_variance

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MOST_SAMPLED_NUMBERS = 200_000_000
# A summary leaves out undefined values while they hold no more than this share of the weight.
MOST_UNDEFINED = 0.001
# One sample that holds this share of a variance suggests a heavy tail.
HEAVY = 0.1
# So many effective samples in an event give its probability to 3%; the fewer, to 10%.
ENOUGH_HITS, LEAST_HITS = 1000, 100
# Each search takes a good part of a second.
MOST_SEARCHES = 256


class Summary(Printable):
    """A distribution of named quantities, held as weighted samples.

    `values` has shape (samples, columns), in the order of `names`, and `weights` sum to 1.
    """

    layout: Layout
    weights: FloatArray
    _enough_hits = ENOUGH_HITS

    @property
    def values(self) -> FloatArray:
        """The samples in the user's units."""
        raise NotImplementedError

    @property
    def names(self) -> tuple[str, ...]:
        """The quantities; a curve has one name per point."""
        return tuple(self.layout.columns)

    @cached_property
    def _undefined(self) -> FloatArray:
        missing = np.isnan(self.values)
        return self.weights @ missing if missing.any() else np.zeros(self.layout.width)

    def _by_name(
        self,
        compute: Callable[[FloatArray, FloatArray], Any],
        refused: Mapping[str, str] | None = None,
    ) -> ByName[Any]:
        """`compute(values, weights)` for each column, and as arrays for each whole curve."""
        results, refusals = {}, {}
        for name, column, share in zip(self.names, self.values.T, self._undefined, strict=True):
            if share > MOST_UNDEFINED:
                refusals[name] = undefined(name, share)
            elif refused and name in refused:
                refusals[name] = refused[name]
            elif (missing := np.isnan(column)).any():
                results[name] = compute(column[~missing], self.weights[~missing] / (1 - share))
            else:
                results[name] = compute(column, self.weights)
        for name, shape in self.layout.shapes.items():
            points = self.names[self.layout.spans[name]] if shape else ()
            if lacking := [point for point in points if point in refusals]:
                refusals[name] = refusals[lacking[0]]
            elif points:
                parts = np.array([results[point] for point in points]).T
                whole = parts.reshape(parts.shape[:-1] + shape)
                results[name] = tuple(whole) if parts.ndim > 1 else whole
        return ByName(results, refusals)

    @cached_property
    def mean(self) -> ByName[Any]:
        """Each quantity's mean, by name; an array for a curve."""
        return self._by_name(lambda values, weights: float(weights @ values))

    @cached_property
    def sd(self) -> ByName[Any]:
        """Each quantity's standard deviation, by name; an array for a curve."""

        def sd(values: FloatArray, weights: FloatArray) -> float:
            deviations = values - values[weights.argmax()]
            return float(np.sqrt(weights @ (deviations - weights @ deviations) ** 2))

        return self._by_name(sd, self._without_variance)

    @cached_property
    def _without_variance(self) -> dict[str, str]:
        """The quantities whose tails are so heavy that a standard deviation would be chance."""
        found, weights = {}, self.weights
        for name, column in zip(self.names, self.values.T, strict=True):
            with np.errstate(all="ignore"):
                squares = weights * (column - weights @ column) ** 2
            # Only where a few samples hold much of the variance is the tail worth a closer look.
            if squares.max() > HEAVY * squares.sum() and lacks_variance(column, weights, 5):
                found[name] = (
                    f'"{name}" has such heavy tails that it has no standard deviation. Use '
                    "interval() or quantile()."
                )
        return found

    def interval(self, level: float = 0.9) -> ByName[Any]:
        """Each quantity's central interval.

        Parameters
        ----------
        level : float
            The interval's probability.

        Returns
        -------
        dict
            `(low, high)` by name. For a curve, both are arrays in its shape.

        Examples
        --------
        >>> low, high = posterior.interval(0.9)["rate"]
        >>> low < posterior.mean["rate"] < high
        True
        """
        levels = np.array([1 - require_probability(level, "level"), 1 + level]) / 2
        return self._by_name(lambda values, w: tuple(quantiles(values, w, levels).tolist()))

    def quantile(self, q: float | Sequence[float]) -> ByName[Any]:
        """Each quantity's quantiles.

        Parameters
        ----------
        q : float or list of float
            Probabilities between 0 and 1.

        Returns
        -------
        dict
            By name, a value in the quantity's shape. A list of probabilities adds a first axis.

        Examples
        --------
        >>> posterior.quantile([0.05, 0.5, 0.95])["rate"].shape
        (3,)
        """
        levels = np.array(
            [require_probability(level, "q") for level in np.ravel(np.array(q, object))]
        )
        found = self._by_name(lambda values, w: tuple(quantiles(values, w, levels).tolist()))
        found.update(
            {name: np.array(each) if np.ndim(q) else each[0] for name, each in found.items()}
        )
        return found

    @working("Finding the probability")
    def probability(
        self, name: str, *, above: float | None = None, below: float | None = None
    ) -> Any:
        """The probability that a quantity lies above one limit, below another, or between both.

        For a curve it is that of each point. Where too few samples lie, the event is searched for,
        so that the figure is within 10% down to 1e-9. `uq.reliability` gives the workings.

        Parameters
        ----------
        name : str
            One of `names`, or a curve.
        above, below : float, optional
            At least one is needed.

        Returns
        -------
        float or array
            In the quantity's shape. Up to 256 rare points of a curve are searched.

        Examples
        --------
        >>> posterior.probability("rate", above=0.1, below=0.12) > 0.3
        True
        """
        (low, high), columns = limits_of(above, below), self.layout.locate([name])
        if (shares := self._undefined[columns]).max() > MOST_UNDEFINED:
            raise UqpopError(undefined(self.names[columns[shares.argmax()]], shares.max()))
        values = self.values[:, columns]
        inside = (values > low) & ((values < high) | (high == np.inf))
        found = np.minimum(self.weights @ inside / (1 - shares), 1.0)
        hits = self._efficiency * found**2 / (self.weights**2 @ inside).clip(1e-300)
        rare = np.flatnonzero(hits < self._enough_hits * (1 - found))
        if len(rare) and self._quantity(int(columns[0])):
            if len(rare) > MOST_SEARCHES:
                raise UqpopError(
                    f'At {len(rare):,} points of "{name}" the event is too rare to count, and '
                    f"up to {MOST_SEARCHES} are searched. Name single points."
                )
            for place in rare.tolist():
                quantity = self._quantity(int(columns[place]))
                assert quantity
                if not (quantity.origin.obstacle and hits[place] >= LEAST_HITS):
                    found[place] = quantity.probability(low, high)
        shape = self.layout.shapes.get(name, ())
        return found.reshape(shape) if shape else float(found[0])

    @property
    def _efficiency(self) -> float:
        """Below 1 if the samples are correlated or repeated."""
        return 1.0

    def _quantity(self, column: int) -> Any:
        """A column as a function of normal scores; None if the samples are the whole of it."""
        return None

    def plot(
        self,
        *,
        outputs: Sequence[str] | str | None = None,
        parameters: Sequence[str] | str | None = None,
        data: Mapping[str, Any] | None = None,
        x: Any = None,
        xlabel: str | None = None,
        level: float | None = None,
    ) -> "Figure":
        """A picture of this distribution.

        Parameters
        ----------
        outputs, parameters, data, x, xlabel, level
            As for `uqpop.report.plot`. One that does not apply is refused.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = posterior.plot(parameters=["rate"])
        """
        from uqpop.plots import plot

        return plot(
            self, outputs=outputs, parameters=parameters, data=data, x=x, xlabel=xlabel, level=level
        )

    def sample(self, n: int = 1000, seed: Seed = None) -> "pd.DataFrame":
        """Equally weighted samples.

        Parameters
        ----------
        n : int
            Their number. They are drawn from `values` by weight, so some may repeat.
        seed : int or Generator, optional

        Returns
        -------
        DataFrame
            Shape (n, len(names)).

        Examples
        --------
        >>> posterior.sample(100).shape
        (100, 2)
        """
        import pandas as pd

        count = require_count(n, "n", 1, MOST_SAMPLED_NUMBERS // self.layout.width)
        rows = resample(self.weights, count, generator(seed))
        return pd.DataFrame(self.values[rows], columns=list(self.names))

    def _table(self) -> Sequence[Sequence[str]]:
        rows, intervals = [["", "mean", "sd", "5%", "95%"]], self.interval(0.9)
        for position, name in enumerate(self.names):
            if name not in intervals or position > MOST_ROWS_SHOWN:
                rows.append([name, "undefined", "", "", ""])
                continue
            if name not in self.sd:
                rows.append([name, "", "none", *map(number, intervals[name])])
                continue
            sd = self.sd[name]
            low, high = (number(end, sd) for end in intervals[name])
            rows.append([name, number(self.mean[name], sd), number(sd), low, high])
        return rows


def limits_of(above: Any, below: Any) -> tuple[float, float]:
    """The ends of an event, of which one may be open."""
    low = -np.inf if above is None else as_number(above, "above", positive=False)
    high = np.inf if below is None else as_number(below, "below", positive=False)
    if above is below or not low < high:
        raise UqpopError("Give above=, below= or both, with above the smaller.")
    return low, high


def undefined(name: str, share: float) -> str:
    """Why a quantity has no summary."""
    return (
        f'The model gives no finite "{name}" for {share:.1%} of this distribution, so it has no '
        "summary. Cap the output in the model, or narrow the initial range."
    )


def require_probability(value: Any, name: str) -> float:
    """`value` if it lies strictly between 0 and 1, or a refusal naming the argument."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise UqpopError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)
