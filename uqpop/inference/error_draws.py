"""The model's error at new sites, given what an individual's readings showed of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, generator, sobol_normal
from uqpop.inference.methods import Solution
from uqpop.inference.state import State
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.model_error import ModelError, SiteError
from uqpop.likelihood.normal import NormalReadings
from uqpop.likelihood.sites import Sites, gathered
from uqpop.sampling.weights import resample

MOST_QUASI_RANDOM = 32
# A prior's surrogate error is averaged over so many of its samples.
AROUND = 256
# A sampled error is known to within this share of its size.
EXACT = 1e-5


class Scores:
    """Fresh columns of normal scores for a solution's samples; quasi-random while they are few.

    Unless the draws must be right `jointly`, all sites share one column for what is their own.
    """

    def __init__(self, solution: Solution, rng: np.random.Generator, jointly: bool = True) -> None:
        self.count, self.used = solution.weighted.scores.shape[-2:]
        self.used += 2  # a mixture's draws take more Sobol dimensions than they have
        self.rng, self.jointly = rng, jointly

    def __call__(self, columns: int) -> FloatArray:
        first, self.used = self.used, self.used + columns
        if not columns or self.used > MOST_QUASI_RANDOM * (1 if self.jointly else 4):
            return self.rng.standard_normal((self.count, columns))
        return sobol_normal(self.count, self.used, self.rng, first)

    def each(self, sites: int) -> FloatArray:
        """Scores for something that is independent from site to site."""
        return self(sites) if self.jointly else np.broadcast_to(self(1), (self.count, sites))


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


def error_at(
    state: State, error: ModelError, sites: Sites, stated: Any, draw: Scores
) -> tuple[SiteError, Any, Any]:
    """The error at `sites`; its mean given the readings; and draws of the rest."""
    likelihood, count = state.likelihood, len(sites)
    if not likelihood or not likelihood.at_sites.sd.any():
        new = error.at(sites, stated)
        return new, 0.0, _drawn(new.loadings, draw(new.loadings.shape[-1]), new.variance, draw)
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
    if likelihood.others:
        widths = np.hypot(EXACT * old.sd + 1e-300, np.sqrt(old.variance))
        widths = np.where(np.isfinite(likelihood.resolution), widths, np.inf)
        scaled = likelihood.sampled_error(solution.extra) / widths[..., None, :]
    else:
        widths = likelihood.normal.widths
        scaled = np.nan_to_num(likelihood.normal.scaled(likelihood.expected(solution.samples)))
    readings = NormalReadings.of(0 * old.mean, widths, old.loadings)
    amounts, loadings, variance = readings.amounts(scaled), new.loadings, new.variance
    mean = amounts @ loadings.mT
    if old.variance.any():
        # At a site that was read, the readings also show the part that is that site's own.
        same = (sites.columns[..., None] == seen.columns[..., None, :]) & np.isfinite(
            widths[..., None, :]
        )
        same &= (sites.settings[..., None, :] == seen.settings[..., None, :, :]).all(axis=-1)
        place = same.argmax(axis=-1)
        gain = np.take_along_axis(old.variance / widths, same.argmax(axis=-1), -1) * same.any(
            axis=-1
        )
        patterns = np.take_along_axis(old.loadings / widths[..., None], place[..., None], axis=-2)
        mean += gain[..., None, :] * (gathered(scaled, place) - amounts @ patterns.mT)
        loadings = loadings - gain[..., None] * patterns
        variance = np.where(
            gain > 0, np.take_along_axis(old.variance, place, -1) - gain**2, variance
        )
    return new, mean, _drawn(loadings, readings.scatter(draw(loadings.shape[-1])), variance, draw)


def _drawn(loadings: FloatArray, amounts: FloatArray, variance: FloatArray, draw: Scores) -> Any:
    drawn = amounts @ loadings.mT if loadings.size else 0.0
    if variance.any():
        drawn = drawn + np.sqrt(variance.clip(0))[..., None, :] * draw.each(variance.shape[-1])
    return drawn
