"""A batch of individuals with their priors and likelihoods, ready to be sampled and judged."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.data.measurements import Measurements
from uqpop.inference.density import PriorDensity
from uqpop.likelihood.integers import are_few, over_integers
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import NEGLIGIBLE, ModelError
from uqpop.likelihood.outliers import LEAST_SPARE, MOST_GROSS, wildest
from uqpop.likelihood.posteriors import Posteriors, Priors
from uqpop.sampling.gauss_newton import Peaks
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.weights import resample

# The prior's samples are weighted first at up to this many sites; more would make them too few.
MOST_REWEIGHTED = 64
# A surrogate's local error is seldom over this many times its overall one.
LOCAL_REACH = 10
# It is averaged over the posterior at so many points, and the peaks are found again so many times.
AROUND, LOCAL_ROUNDS = 16, 2
# A climb that ends at this gain is within a third of a standard deviation of its peak.
ROUGH = 0.05


@dataclass(frozen=True)
class Problem:
    """The individuals at the positions `who` among those that the engine was given."""

    density: PriorDensity
    likelihood: Likelihood
    who: IntArray
    _priors: Callable[[], Priors]
    _climbed: list[tuple[Posteriors, Peaks]] = field(default_factory=list)
    starts: FloatArray | None = None  # of the climbs, if the posteriors are roughly known

    @classmethod
    def of(cls, density: PriorDensity, measurements: Measurements, who: IntArray) -> "Problem":
        """The problem, with a surrogate's error taken where each individual lies."""
        priors, error = density.of_many(measurements)
        return cls(density, Likelihood.of(measurements, error), who, priors)._located()

    def _located(self) -> "Problem":
        problem = last = self
        for _ in range(LOCAL_ROUNDS * self.has_local_error):
            last = problem._near(last)
            problem = last.with_error(replace(last.likelihood.error, around=last._around()))
        return problem

    def _near(self, other: "Problem") -> "Problem":
        """With rough peaks that are sought only from the `other`'s, if those are known."""
        if self._climbed or not (other._climbed and self.is_smooth):
            return self
        posteriors, peaks = other.climbed
        posteriors = posteriors if self.likelihood is other.likelihood else self._posteriors()
        found = replace(posteriors, priors=self.priors).climbed(peaks.points, peaks.step, ROUGH)
        return replace(self, _climbed=[found])

    def _posteriors(self) -> Posteriors:
        return Posteriors(self.priors, self.likelihood).condensed()

    def __len__(self) -> int:
        return len(self.who)

    def __getitem__(self, rows: IntArray) -> "Problem":
        if len(rows) == len(self):
            return self
        climbed = [(posteriors[rows], peaks[rows]) for posteriors, peaks in self._climbed]
        likelihood = self.likelihood[rows]
        who, starts = self.who[rows], None if self.starts is None else self.starts[rows]
        return Problem(self.density, likelihood, who, lambda: self.priors[rows], climbed, starts)

    @cached_property
    def priors(self) -> Priors:
        """Each individual's prior."""
        return self._priors()

    def with_error(self, error: ModelError) -> "Problem":
        """The same individuals under another model error."""
        likelihood = Likelihood.of(self.likelihood.measurements, error)
        return Problem(self.density, likelihood, self.who, self._priors)

    @cached_property
    def standard(self) -> "Problem":
        """The same under the initial distribution."""
        if not (density := self.density).ratio:
            return self
        priors = density.standard.of_many(self.likelihood.measurements)[0]
        return Problem(density.standard, self.likelihood, self.who, priors)

    def standard_nearby(self) -> "Problem":
        """The `standard` problem, with any peaks sought only from those that are known here."""
        # A surrogate's error is taken anew where that posterior lies, which moves its peaks again.
        return self.standard._near(self)._located()._near(self)

    def roughly_from(self, starts: FloatArray) -> "Problem":
        """The same with peaks that are good enough for a p-value, from starts that are near."""
        found = Posteriors(self.priors, self.likelihood).climbed(starts, None, ROUGH / 5)
        return replace(self, _climbed=[found])

    def alone(self, row: int) -> tuple[PriorDensity, Likelihood]:
        """One individual's own prior and likelihood."""
        likelihood = self.likelihood[row]
        if not likelihood.source.covariates:
            return self.density, likelihood
        return self.density.of_individual(likelihood.measurements), likelihood

    @property
    def has_local_error(self) -> bool:
        """Whether the surrogate's error varies from place to place, and may count somewhere."""
        likelihood, model = self.likelihood, self.density.model
        if not model.has_local_error:
            return False
        sd = model.error_sd(likelihood.sites.columns.ravel())
        return bool((LOCAL_REACH * sd > NEGLIGIBLE * likelihood.resolution.ravel()).any())

    @cached_property
    def shares_samples(self) -> bool:
        """Whether the outputs at the prior's own samples are known, or cheap and used again."""
        model, sites = self.density.model, self.likelihood.sites
        if not model.runnable:
            return True
        if len(model.conditions) or self.likelihood.source.covariates:
            return False
        return len(sites) <= MOST_REWEIGHTED and model.vectorized

    @property
    def can_climb(self) -> bool:
        """Whether the posteriors' peaks can be found by following slopes, and trying integers."""
        model = self.density.model
        affordable = self.is_smooth or (model.vectorized and are_few(model.initial))
        return model.runnable and affordable and self.likelihood.has_slopes

    @property
    def is_smooth(self) -> bool:
        """Whether no parameter is an integer."""
        return not self.density.model.initial.discrete.any()

    @property
    def climbed(self) -> tuple[Posteriors, Peaks]:
        """The posterior densities and their peaks."""
        if not self._climbed:
            posteriors = self._posteriors()
            found = posteriors.climbed(self.starts) if self.is_smooth else over_integers(posteriors)
            self._climbed.append(found)
        return self._climbed[0]

    def _around(self) -> Any:
        """Scores spread over each posterior."""
        if self.can_climb and not self.shares_samples:
            posteriors, peaks = self.climbed
            return peaks.laplace.draw_each(AROUND)[..., : posteriors.size]
        found, density = [], self.density
        for misfits in self._sample_misfits():
            weights = density.weighted.reweighted(-misfits / 2).weights + 1e-300
            found.append(density.samples.scores[resample(weights, AROUND, generator(None))])
        return np.array(found)

    def peak_misfits(self) -> FloatArray:
        """The chi-squared where each posterior is highest; NaN if that is not known cheaply."""
        if self.can_climb:
            posteriors, peaks = self.climbed
            return posteriors.misfit_at(peaks)
        if not (self.shares_samples and self.likelihood.has_density):
            return np.full(len(self), np.nan)
        heights = self.density.weighted.log_tilt + log_standard_normal(self.density.samples.scores)
        return np.array([own[np.argmax(heights - own / 2)] for own in self._sample_misfits()])

    def _sample_misfits(self) -> Iterator[FloatArray]:
        """Each individual's chi-squared at the prior's own samples."""
        extra = self.density.extra_scores(self.likelihood.extra_count)
        for own in (self.likelihood[row] for row in range(len(self))):
            yield own.over(own.misfit, self.density.samples, extra)


def peaks_of(density: PriorDensity, likelihood: Likelihood, known: FloatArray | None) -> FloatArray:
    """One individual's peaks, which are sought unless they are `known` or cannot be."""
    if known is not None:
        return known
    problem = Problem.of(density, likelihood.measurements, np.zeros(1, np.intp))
    return problem.climbed[1].points[0] if problem.can_climb else np.zeros((0, 0))


def without_gross_errors(problem: Problem) -> tuple[Problem, BoolArray]:
    """The problem without the readings that are gross errors, and which readings those are.

    The wildest reading is set aside and the rest are fitted again, until none is wild. If that
    takes more than a few, the fault is not in single readings, and all are kept.
    """
    measurements, size = problem.likelihood.source, len(problem.density.model.initial)
    gross, counts = np.zeros(len(measurements.row), bool), problem.likelihood.count
    allowed = np.where(counts >= size + LEAST_SPARE, np.ceil(MOST_GROSS * counts), 0)
    if not (allowed.any() and problem.can_climb and problem.likelihood.independent):
        return problem, gross
    rows, part = np.arange(len(problem)), problem
    while True:
        worst = wildest(*part.climbed)
        rows, worst = rows[worst >= 0], worst[worst >= 0]
        spent = allowed[rows] < 1
        gross[np.isin(measurements.individual, rows[spent])] = False
        if not len(rows := rows[~spent]):
            break
        kept = np.flatnonzero(~gross)
        gross[kept[measurements.only(kept).offsets[rows] + worst[~spent]]] = True
        allowed[rows] -= 1
        part = Problem.of(problem.density, measurements.only(~gross)[rows], rows)
    # Wild readings side by side are an event, such as a crack that has begun to run.
    who, site = measurements.individual[gross], problem.likelihood.site[gross]
    order = np.lexsort((site, who))
    beside = (np.diff(who[order]) == 0) & (np.diff(site[order]) == 1)
    gross[np.isin(measurements.individual, who[order][1:][beside])] = False
    if gross.any():
        problem = Problem.of(problem.density, measurements.only(~gross), problem.who)
    return problem, gross
