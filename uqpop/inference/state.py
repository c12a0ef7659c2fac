"""What a prediction starts from: samples of the parameters, and any readings they have seen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray, sobol_normal
from uqpop.distributions import as_law
from uqpop.errors import UqpopError
from uqpop.inference.methods import Solution
from uqpop.inference.refusals import trusted_part
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.samples import Samples, settings_of
from uqpop.likelihood.sites import Sites
from uqpop.models import Model
from uqpop.sampling.weights import resample

EVEN_SAMPLES = 2**15
# A history's function takes one future at a time, so a random one is drawn only this many times.
MOST_FUTURES = 1024


@dataclass(frozen=True)
class RandomSites(Sites):
    """Sites at which each sample has the conditions of one of the `futures`, in turn.

    `table` holds typical conditions, at which the model's error is taken.
    """

    futures: FloatArray  # (futures, rows, conditions)

    def at(self, samples: Samples) -> FloatArray:
        count = min(len(self.futures), len(samples))
        turns = np.resize(np.arange(len(samples)), (-(-len(samples) // count), count)).T
        each = (np.tile(part, (count, 1)) for part in (self.columns, self.rows))
        sites = Sites(*each, self.futures[:count], np.full(count, self.lengths))  # type: ignore[call-arg, arg-type]
        outputs = sites.at(Samples(samples.model, samples.scores[turns]))
        return outputs.swapaxes(0, 1).reshape(-1, len(self))[: len(samples)]


@dataclass(frozen=True)
class State:
    """One individual's, or with one more axis in front, those of many."""

    solution: Solution
    likelihood: Likelihood | None
    error: ModelError

    @property
    def model(self) -> Model:
        """The model."""
        return self.error.model

    def with_shared(self, conditions: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """The conditions given, and those that all of this individual's rows had in common."""
        if not self.likelihood or not (conditions is None or hasattr(conditions, "keys")):
            return conditions
        known, sites = self.model.conditions, self.likelihood.sites
        columns = zip(known.names, sites.table[: sites.lengths].T, strict=True)
        # A history's one dose so far is no reason to expect another.
        shared = {
            n: known.decode(n, v[0])
            for n, v in columns
            if np.ptp(v) == 0 and len(v) > self.model.has_history
        }
        return shared | dict({} if conditions is None else conditions)

    def sites(
        self, columns: IntArray, conditions: Mapping[str, Any] | None, rng: np.random.Generator
    ) -> Sites:
        """These columns in each row of the conditions, after any history so far.

        A condition that is a distribution is drawn afresh for each row of a history, and otherwise
        once for each sample.
        """
        conditions, model = self.with_shared(conditions), self.model
        items = conditions.items() if conditions is not None and hasattr(conditions, "keys") else ()
        laws = {
            n: as_law(v, f'the condition "{n}"') for n, v in dict(items).items() if is_random(v)
        }
        middles = {name: law.from_scores(np.zeros((1, 1)))[0, 0] for name, law in laws.items()}
        sites = Sites.grid(
            columns, settings_of(model, dict(items) | middles if laws else conditions)
        )
        count = len(sites.table)
        if model.has_history and self.likelihood:
            sites = sites.after(self.likelihood.sites)
        if not laws:
            return sites
        futures = np.tile(
            sites.table, (MOST_FUTURES if model.has_history or count > 1 else EVEN_SAMPLES, 1, 1)
        )
        width = count if model.has_history else 1
        scores = rng.permutation(sobol_normal(len(futures), len(laws) * width, rng))
        for (name, law), own in zip(laws.items(), np.split(scores, len(laws), axis=1), strict=True):
            place = model.conditions.names.index(name)
            values = law.from_scores(own.reshape(-1, 1)).reshape(own.shape)
            low, high = model.conditions.low[place], model.conditions.high[place]
            if (share := ((values < low) | (values > high)).mean()) > 0.001:
                raise UqpopError(
                    f'{share:.1%} of the distribution of "{name}" lies outside its range of '
                    f"{low:g} to {high:g}. Widen the range, or narrow the distribution."
                )
            futures[:, -count:, place] = values.clip(low, high)
        return RandomSites(sites.columns, sites.rows, sites.table, sites.lengths, futures)

    def evened(self, rng: np.random.Generator, count: int = EVEN_SAMPLES) -> "State":
        """With `count` equal weights, so that what is drawn for each sample adds little error."""
        weights = self.solution.weighted.weights
        if weights.max() <= 4 / count:
            return self
        return replace(self, solution=self.solution.subset(resample(weights, count, rng)))

    def within(self, sites: Sites, most: int, rng: np.random.Generator) -> "State":
        """With up to `most` samples, all where the model is known at these sites."""
        solution = self.solution
        weighted = trusted_part(solution.samples, solution.weighted, sites.table, "distribution")[0]
        solution = Solution(solution.samples, weighted, solution.method)
        if len(weighted.weights) > most:
            # The start of a Sobol sequence is as even as the whole.
            even = np.ptp(weighted.weights) == 0 and weighted.efficiency == 1
            solution = solution.subset(
                np.arange(most) if even else resample(weighted.weights, most, rng)
            )
        return replace(self, solution=solution)


def is_random(value: Any) -> bool:
    return any(hasattr(value, method) for method in ("ppf", "icdf", "inv"))
