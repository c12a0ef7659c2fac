"""What is asked about every individual of a fleet, and how a posterior answers it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray, Seed, generator, seed_number
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.inference.density import PriorDensity
from uqpop.inference.engine import Answer
from uqpop.inference.error_draws import Scores
from uqpop.inference.methods import ENOUGH, METHODS
from uqpop.inference.prediction import output_names
from uqpop.inference.refusals import trusted
from uqpop.inference.solving import Request
from uqpop.inference.sources import Draws
from uqpop.inference.state import State
from uqpop.inference.summary import MOST_UNDEFINED, require_probability, undefined
from uqpop.likelihood.noise.entries import noise_by_name
from uqpop.likelihood.samples import completed
from uqpop.likelihood.sites import Sites
from uqpop.sampling.weights import statistics

MEASURES = ("log_evidence", "information_gain", "p_value")
# Predictions are drawn for so many numbers at a time.
ROOM = 2**18
# One individual's are drawn for this many times as many, since each time runs its readings again.
ALONE = 8


@dataclass(frozen=True)
class Options:
    """The keywords of a fleet call that shape each individual's answer."""

    level: float = 0.9
    quantiles: Sequence[float] = ()
    predict: Sequence[str] | str = ()
    predict_conditions: Mapping[str, Any] | None = None
    predict_noise: Mapping[Any, Any] | None = None
    method: str = "auto"
    seed: Seed = None


@dataclass
class Results:
    """Rows of numbers, each with its status; and by individual, the readings left out."""

    numbers: FloatArray
    status: np.ndarray  # of text
    discounted: list[tuple[IntArray, Measurements]] = field(default_factory=list)

    @classmethod
    def blank(cls, rows: int, columns: int) -> "Results":
        """Room for this many."""
        return cls(np.full((rows, columns), np.nan, order="F"), np.full(rows, "", object))


def statuses(atypical: Any) -> Any:
    """The status of one individual who has an answer, or that of each of many."""
    return np.array(["ok", "atypical"], object)[np.intp(atypical)]


@dataclass(frozen=True)
class Question:
    """A prior, any readings that every individual starts with, and the checked options."""

    density: PriorDensity
    earlier: Measurements | None
    inferred: tuple[str, ...]  # the parameters, and any unknowns of the noise
    predicted: tuple[str, ...]  # output columns
    predict_noise: Mapping[Any, Any] | None
    future: FloatArray  # the conditions to predict under; NaN for the individual's own
    level: float
    quantiles: tuple[float, ...]
    request: Request

    @classmethod
    def of(
        cls, density: PriorDensity, earlier: Measurements | None, options: Options
    ) -> "Question":
        """The options, checked before any row is read."""
        model, asked = density.model, options.predict
        require_known([options.method], METHODS, "method")
        names = [] if asked is None else output_names(asked, "predict")
        labels = list(model.layout.columns)
        predicted = tuple(dict.fromkeys(labels[column] for column in model.layout.locate(names)))
        given = {} if options.predict_conditions is None else options.predict_conditions
        if not predicted and (given or options.predict_noise):
            raise UqpopError("Name the outputs to predict in predict=.")
        if options.predict_noise is not None and not noise_by_name(model, options.predict_noise):
            raise UqpopError(
                "predict_noise is empty, as prior.noise is if the table could not show any. "
                "State it, or leave it out to predict the true outputs."
            )
        future = np.where(
            [name in given for name in model.conditions.names], completed(model, given), np.nan
        )
        quantiles = [
            require_probability(q, "Each of quantiles")
            for q in np.ravel(np.array(options.quantiles, object))
        ]
        return cls(
            *(density, earlier, model.initial.names, predicted, options.predict_noise, future),
            require_probability(options.level, "level"),
            tuple(dict.fromkeys(quantiles)),
            Request(options.method, seed=seed_number(options.seed)),
        )

    @cached_property
    def levels(self) -> FloatArray:
        """The probabilities of the interval's ends, and then of the quantiles."""
        return np.array([(1 - self.level) / 2, (1 + self.level) / 2, *self.quantiles])

    @cached_property
    def columns(self) -> IntArray:
        """The predicted columns among the model's."""
        return self.density.model.layout.locate(self.predicted)

    def header(self, names: Sequence[str]) -> list[str]:
        """The columns that describe these quantities."""
        kinds = "mean", "sd", "low", "high", *(f"q{level}" for level in self.quantiles)
        return [f"{name}_{kind}" for name in names for kind in kinds]

    def future_sites(self, seen: Sites) -> Sites:
        """The predicted columns under the given conditions, or else each individual's own."""
        model, first = self.density.model, seen.table[..., :1, :]
        differs = (seen.table != first).any(axis=tuple(range(first.ndim - 1)))
        if (varying := differs & np.isnan(self.future)).any():
            raise UqpopError(
                f"{quoted(np.array(model.conditions.names)[varying])} differs between readings. "
                "Give it in predict_conditions, or use predict_fleet."
            )
        sites = Sites.grid(self.columns, np.where(np.isnan(self.future), first, self.future))
        return sites.after(seen) if model.has_history else sites

    def predictions(self, answer: Answer, sites: Sites) -> FloatArray:
        """The statistics of the outputs at these sites, shape (..., sites, statistics)."""
        state = State(answer.solution, answer.likelihood, answer.likelihood.error)
        rng = generator(self.request.seed)
        if not np.ndim(answer.who):
            state = state.evened(rng, 2 * ENOUGH) if self.predict_noise else state
            state = state.within(sites, len(state.solution.samples), rng)
        weights, found = state.solution.weighted.weights, []
        if np.ndim(answer.who) and not trusted(state.solution.samples, sites.table).all():
            raise UqpopError("Some samples lie where the model's runs failed.")
        step = max(1, ALONE * ROOM // weights.size)
        for part in (sites.subset(slice(at, at + step)) for at in range(0, len(sites), step)):
            scores = Scores.fresh(state.solution, generator(self.request.seed), "marginal")
            draws = Draws(state, part, self.predict_noise, scores)
            draws.add_noise()
            values = draws.values()
            if (missing := np.isnan(values)).any():
                shares = np.vecdot(missing.mT, weights[..., None, :])
                if shares.max() > MOST_UNDEFINED:
                    labels = list(self.density.model.layout.columns)
                    column = part.columns.flat[shares.argmax()]
                    raise UqpopError(undefined(labels[column], shares.max()))
            found.append(statistics(values, weights, self.levels))
        return np.concatenate(found, axis=-2)

    def apart(self, answer: Answer, rows: int = 1) -> Iterator[Answer]:
        """The answer, in parts whose predictions at so many rows can be drawn together."""
        noises = noise_by_name(self.density.model, self.predict_noise or {}).values()
        together = all(kind.independent for _, kind in noises) and answer.likelihood.independent
        if not (together and np.ndim(answer.who)):
            return answer.singly()
        width = max(rows * len(self.columns), len(answer.likelihood.sites))
        step = max(1, ROOM // (width * len(answer.solution.samples)))
        if step >= len(answer.who):
            return iter([answer])
        return (answer[start : start + step] for start in range(0, len(answer.who), step))
