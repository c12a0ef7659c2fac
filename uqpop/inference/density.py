"""All that is known before an individual is measured."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError, require_known
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError
from uqpop.likelihood.posteriors import Priors
from uqpop.likelihood.samples import Samples
from uqpop.models import Model
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.inversion.ratio import AnyRatio, MixtureRatio, Updated
from uqpop.population.reading.findings import Findings
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.weights import resample

Remembered = TypeVar("Remembered")
MOST_REMEMBERED = 64
# A mixture that outlines a prior is fitted to so many samples, and has at most so many components.
OUTLINED, MOST_COMPONENTS = 8192, 8


@dataclass(frozen=True)
class PriorDensity:
    """The initial distribution, the ratio that updates it, and what else the population showed."""

    initial: Samples
    error: ModelError
    ratio: AnyRatio | None = None  # None for ordinary Bayes
    drawn: Updated | None = None  # samples under the ratio, unless they can be drawn when needed
    law: PopulationLaw | None = None  # if the ratio came from fits
    covariates: Mapping[str, Any] = field(default_factory=dict)  # those that are given
    findings: Findings = field(default_factory=Findings)
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False)

    @property
    def model(self) -> Model:
        """The model."""
        return self.initial.model

    @cached_property
    def _updated(self) -> tuple[Samples, WeightedSample]:
        if not self.ratio:
            return self.initial, WeightedSample.of_initial(self.initial.scores)
        drawn = self.drawn or self.ratio.drawn(self.initial)
        return drawn.samples, drawn.weighted

    @property
    def samples(self) -> Samples:
        """Samples of the prior, which `weighted` weights."""
        return self._updated[0]

    @property
    def weighted(self) -> WeightedSample:
        """The prior as a weighted sample."""
        return self._updated[1]

    @cached_property
    def standard(self) -> "PriorDensity":
        """The same without the ratio."""
        return replace(self, ratio=None, drawn=None) if self.ratio else self

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The covariates that the prior can be given."""
        return self.law.coding.names if self.law else ()

    def given(self, covariates: Mapping[str, Any] | None) -> "PriorDensity":
        """The prior of individuals with these covariates, and any that were given before."""
        if covariates is None or not hasattr(covariates, "keys"):
            if covariates is not None:
                raise UqpopError(f"covariates must map names to values, not {covariates!r:.80}.")
            return self
        require_known(covariates.keys(), self.covariate_names, "covariate")
        if not (self.law and (known := self.law.coding.known(dict(covariates)))):
            return self
        known = {**self.covariates, **known}
        mixture, codes = self.law.at({name: np.array([v], object) for name, v in known.items()}, 1)
        ratio = MixtureRatio(mixture[0], self.ratio.setting) if self.ratio else None
        error = replace(self.error, covariates=codes[0])
        return replace(self, ratio=ratio, drawn=None, error=error, covariates=known)

    def of_individual(self, measurements: Measurements) -> "PriorDensity":
        """The prior of the one individual who has these measurements."""
        return self.given({name: values[0] for name, values in measurements.covariates.items()})

    @cached_property
    def _priors(self) -> Priors:
        if isinstance(self.ratio, MixtureRatio):
            return Priors(self.ratio.mixture)
        if not self.ratio:
            return Priors(Mixture.standard(len(self.model.initial)))
        rows = resample(self.weighted.weights, OUTLINED, generator(None))
        return Priors(fit_mixture(self.samples.scores[rows], MOST_COMPONENTS), self.ratio)

    def of_many(self, measurements: Measurements) -> tuple[Callable[[], Priors], ModelError]:
        """These individuals' priors, which are made only if asked for, and their model error."""
        if not (self.law and measurements.covariates):
            return lambda: self._priors, self.error
        mixture, codes = self.law.at(measurements.covariates, len(measurements), self.covariates)
        priors = Priors(mixture) if self.ratio else self._priors
        return lambda: priors, replace(self.error, covariates=codes)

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

    def log_ratio(self, samples: Samples) -> FloatArray:
        """The log of the prior's density over the initial one."""
        return self.ratio(samples) if self.ratio else np.zeros(len(samples))

    def target(self, likelihood: Likelihood) -> Target:
        """One individual's posterior, over the parameters' scores and then the likelihood's."""
        model, ratio, size = self.model, self.ratio, len(self.model.initial)

        def log_terms(scores: FloatArray) -> tuple[FloatArray, FloatArray]:
            samples, extra = Samples(model, scores), scores[:, size:]
            return self.log_ratio(samples), likelihood.over(likelihood.log_density, samples, extra)

        def residuals(scores: FloatArray) -> FloatArray:
            samples = Samples(model, scores)
            own = likelihood.over(likelihood.residuals, samples, scores[:, size:])
            return np.hstack([own, ratio.residuals(samples)]) if ratio else own

        def quantities(scores: FloatArray) -> FloatArray:
            return likelihood.quantities(Samples(model, scores), scores[:, size:])

        errors = np.zeros(likelihood.loadings.shape[1], bool)
        uniform = np.concatenate([model.initial.uniform, likelihood.unknowns.uniform, errors])
        return Target(log_terms, residuals, uniform, tuple(size + likelihood.levels), quantities)
