"""The model's error at new sites, given what an individual's readings showed of it."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from uqpop.arrays import FloatArray, finite, generator, product, seed_number, sobol_normal
from uqpop.inference.methods import Solution
from uqpop.inference.state import State
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError, SiteError
from uqpop.likelihood.normal import NormalReadings
from uqpop.likelihood.sites import Sites, gathered
from uqpop.sampling.weights import resample

MOST_QUASI_RANDOM = 32
# Columns of up to this many scores are kept for the next part of a fleet, which draws the same.
MOST_KEPT = 2**16
# A prior's surrogate error is averaged over so many of its samples.
AROUND = 256
# A sampled error is known to within this share of its size.
EXACT = 1e-5

# What draws must get right: all the sites together; the patterns along a path; or each site alone.
Dependence = Literal["joint", "paths", "marginal"]


class Scores:
    """Normal scores for `count` samples, taken in turn from `columns(first, last)`.

    Sites share one column for whatever the `dependence` leaves free.
    """

    def __init__(
        self,
        columns: Callable[[int, int], FloatArray],
        count: int,
        dependence: Dependence = "paths",
    ) -> None:
        self.columns, self.count, self.dependence, self.used = columns, count, dependence, 0
        self._taken: list[FloatArray] = []

    @classmethod
    def of(cls, scores: FloatArray) -> "Scores":
        """From an array of shape (..., samples, columns), which a search or a sampler can steer."""
        return cls(lambda first, last: scores[..., first:last], scores.shape[-2])

    @classmethod
    def fresh(
        cls, solution: Solution, rng: np.random.Generator, dependence: Dependence = "joint"
    ) -> "Scores":
        """New ones for a solution's samples; quasi-random while they are few."""
        count, used = solution.weighted.scores.shape[-2:]
        used += 2  # a mixture's draws take more Sobol dimensions than they have
        most = MOST_QUASI_RANDOM * (1 if dependence == "joint" else 4)

        def columns(first: int, last: int) -> FloatArray:
            if first == last or used + last > most:
                return rng.standard_normal((count, last - first))
            if last - first == 1 and count <= MOST_KEPT:
                return _column(count, used + first, seed_number(rng))
            return sobol_normal(count, used + last, rng, used + first)

        return cls(columns, count, dependence)

    def __call__(self, columns: int) -> FloatArray:
        first, self.used = self.used, self.used + columns
        self._taken.append(self.columns(first, self.used)[..., :columns])
        return self._taken[-1]

    @property
    def taken(self) -> FloatArray:
        """All the scores so far."""
        return np.concatenate(self._taken, axis=-1)

    def each(self, sites: int) -> FloatArray:
        """Scores for something that is independent from site to site."""
        scores = self(sites if self.dependence == "joint" else 1)
        return np.broadcast_to(scores, (*scores.shape[:-1], sites))

    def normal(self, loadings: FloatArray, variance: FloatArray) -> Any:
        """Draws with the covariance `loadings` loadingsᵀ + diag(`variance`), or 0 if that is 0."""
        if self.dependence == "marginal":
            loadings, variance = loadings[..., :0], variance + np.vecdot(loadings, loadings)
        drawn = product(self(loadings.shape[-1]), loadings.mT) if loadings.size else 0.0
        if variance.any():
            own = np.sqrt(variance.clip(0))[..., None] * self.each(variance.shape[-1]).mT
            drawn = own.mT + drawn if loadings.size else own.mT
        return drawn


@lru_cache(maxsize=16)
def _column(count: int, place: int, seed: int) -> FloatArray:
    return sobol_normal(count, place + 1, generator(seed), place)


def located(state: State) -> ModelError:
    """The state's error, with a surrogate's part taken where its samples lie."""
    error, solution = state.error, state.solution
    if error.around is not None or not error.model.has_local_error:
        return error
    weights, scores = solution.weighted.weights, solution.samples.scores
    rows = [resample(own, AROUND, generator(None)) for own in np.atleast_2d(weights)]
    rows = np.reshape(rows, (*weights.shape[:-1], AROUND, 1))
    return replace(error, around=np.take_along_axis(scores, rows, axis=-2))


def stated_beside(likelihood: Likelihood | None, sites: Sites) -> Any:
    """For each site, the least noise variance that was stated for its output so far; or NaN."""
    if not likelihood or not likelihood.error.learned:
        return np.nan
    ends = [span.stop for span in likelihood.error.model.layout.spans.values()]
    seen, new = (np.searchsorted(ends, own.columns, "right") for own in (likelihood.sites, sites))
    stated = np.full(new.shape, np.nan)
    for output in np.unique(seen):
        least = np.fmin.reduce(np.where(seen == output, likelihood.stated, np.nan), axis=-1)
        stated = np.where(new == output, least[..., None], stated)
    return stated


def sampled_widths(likelihood: Likelihood, error: SiteError) -> FloatArray:
    """How far the error that is sampled at each site may lie from what its patterns give."""
    own = error.variance * (likelihood.at_sites.variance == 0)
    widths = np.hypot(EXACT * error.sd + 1e-300, np.sqrt(own))
    return np.where(np.isfinite(likelihood.resolution), widths, np.inf)


def error_at(
    state: State, error: ModelError, sites: Sites, stated: Any, draw: Scores
) -> tuple[SiteError, Any, Any]:
    """The error at `sites`; its mean given the readings; and draws of the rest."""
    likelihood, count = state.likelihood, len(sites)
    if not likelihood or not likelihood.at_sites.sd.any():
        new = error.at(sites, stated)
        return new, 0.0, draw.normal(new.loadings, new.variance)
    seen, solution = likelihood.sites, state.solution
    both = Sites(
        np.concatenate([sites.columns, seen.columns], axis=-1),
        np.concatenate([sites.rows, seen.rows + sites.table.shape[-2]], axis=-1),
        np.concatenate([sites.table, seen.table], axis=-2),
        sites.lengths,
    )
    stated = np.concatenate([np.broadcast_to(stated, sites.columns.shape), likelihood.stated], -1)
    joint = error.at(both, stated)
    new, old = joint.subset(slice(count)), joint.subset(slice(count, None))
    same = np.zeros((), bool)
    if old.variance.any():  # at a site that was read, the readings show that site's own part too
        same = sites.columns[..., None] == seen.columns[..., None, :]
        same &= np.isfinite(likelihood.resolution[..., None, :])
        same &= (sites.settings[..., None, :] == seen.settings[..., None, :, :]).all(axis=-1)
    if not (old.loadings.size or same.any()):
        return new, 0.0, draw.normal(new.loadings, new.variance)
    if likelihood.others:
        widths = sampled_widths(likelihood, old)
        scaled = likelihood.sampled_error(solution.extra) / widths[..., None, :]
    else:
        widths = likelihood.normal.widths
        scaled = likelihood.normal.scaled(likelihood.expected(solution.samples))
    readings = NormalReadings.of(0 * old.mean, widths, old.loadings)
    loadings, variance, mean = new.loadings, new.variance, 0.0
    amounts = readings.amounts(scaled)
    if same.any():
        place, patterns = same.argmax(axis=-1), old.loadings / widths[..., None]
        if likelihood.others and (alone := likelihood.at_sites.variance > 0).any():
            misses, wider = likelihood.own_misses(solution.samples, solution.extra)
            scaled = np.where(alone[..., None, :], misses, scaled)
            widths, patterns = np.where(alone, wider, widths), patterns * ~alone[..., None]
        own = np.take_along_axis(old.variance, place, -1)
        gain = own / np.take_along_axis(widths, place, -1) * same.any(axis=-1)
        patterns = np.take_along_axis(patterns, place[..., None], axis=-2)
        mean = gain[..., None, :] * finite(gathered(scaled, place))
        loadings = loadings - gain[..., None] * patterns
        variance = np.where(gain > 0, own - gain**2, variance)
    mean += product(amounts, loadings.mT)
    return new, mean, draw.normal(readings.scatter(loadings), variance)
