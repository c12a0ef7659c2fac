"""All that is known before an individual is measured."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.model_error import ModelError
from uqpop.models import Model
from uqpop.population.ratio import Ratio
from uqpop.population.samples import Samples
from uqpop.sampling.target import Cloud, Target
from uqpop.storable import storable

Remembered = TypeVar("Remembered")
MOST_REMEMBERED = 64


@storable
@dataclass(frozen=True)
class Background:
    """The initial distribution, the ratio that updates it, and samples of each."""

    initial: Samples
    ratio: Ratio | None  # None for ordinary Bayes
    samples: Samples
    cloud: Cloud
    error: ModelError
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of_initial(cls, initial: Samples, error: ModelError) -> "Background":
        """The initial distribution alone."""
        return cls(initial, None, initial, Cloud.of_initial(initial.scores), error)

    @property
    def model(self) -> Model:
        """The model."""
        return self.initial.model

    @cached_property
    def standard(self) -> "Background":
        """The same without the ratio."""
        return self.of_initial(self.initial, self.error) if self.ratio else self

    def remember(self, key: Hashable, make: Callable[[], Remembered]) -> Remembered:
        """What `make` gives, kept for the next individual who needs it."""
        if key not in self._memory:
            if len(self._memory) >= MOST_REMEMBERED:
                del self._memory[next(iter(self._memory))]
            self._memory[key] = make()
        return self._memory[key]

    def extra_scores(self, count: int) -> FloatArray:
        """`count` more columns of scores, independent of the samples' own."""
        if not count:
            return np.zeros((len(self.samples), 0))
        # The samples may come from this many Sobol dimensions, and a dimension used twice is not
        # independent of itself, however it is scrambled.
        used = len(self.model.initial) + 1
        return self.remember(
            ("extra", count),
            lambda: sobol_normal(len(self.samples), used + count, generator(None))[:, used:],
        )

    def target(self, likelihood: Likelihood) -> Target:
        """The posterior's density, over the parameters' scores and then the likelihood's."""
        model, ratio, size = self.model, self.ratio, len(self.model.initial)

        def log_terms(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
            samples = Samples(model, scores)
            log_ratio = ratio(samples) if ratio else np.zeros(len(scores))
            return log_ratio, likelihood.over(likelihood.log_density, samples, scores[:, size:])

        def residuals(scores: FloatArray) -> FloatArray:
            samples = Samples(model, scores)
            own = likelihood.over(likelihood.residuals, samples, scores[:, size:])
            return np.hstack([own, ratio.residuals(samples)]) if ratio else own

        def quantities(scores: FloatArray) -> FloatArray:
            unknowns, parameters = likelihood.unknowns, Samples(model, scores).values
            own = scores[:, size : size + len(unknowns)]
            return np.hstack([parameters, unknowns.from_scores(own) if len(unknowns) else own])

        errors = np.zeros(likelihood.loadings.shape[1], bool)
        uniform = np.concatenate([model.initial.uniform, likelihood.unknowns.uniform, errors])
        return Target(log_terms, residuals, uniform, tuple(size + likelihood.levels), quantities)
