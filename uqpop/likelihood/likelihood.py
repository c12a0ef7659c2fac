"""The likelihood of individuals' readings, with the model's error carried in it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, product, square_root
from uqpop.data.measurements import Measurements
from uqpop.distributions import Initial
from uqpop.likelihood.groups import (
    Group,
    embedding_of,
    groups_of,
    require_one_discrepancy,
    unknowns_of,
)
from uqpop.likelihood.model_error import NEGLIGIBLE, ModelError, SiteError
from uqpop.likelihood.noise import Biased, Custom, Embedded
from uqpop.likelihood.noise.widened import can_widen
from uqpop.likelihood.normal import NormalReadings
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites, gathered
from uqpop.sampling.mixture import LOG_ROOT_2PI

# Samples are taken in batches that keep an array of readings to this many numbers.
BATCH = 2**22
# A noise level that can vary by this factor makes a funnel of the posterior.
WIDE = 4


@dataclass(frozen=True)
class Likelihood:
    """The density of many individuals' readings, as a function of the outputs at their sites.

    Arrays have an axis over individuals in front; `likelihood[i]` is one individual's, without it.
    Exact readings with known normal noise reduce to one mean for each site. If all are such, the
    model's error is integrated out. Otherwise what readings share of it is sampled: its amounts
    follow the scores of the noise's own parameters in `extra`, of shape (..., samples,
    `extra_count`). `outputs` has shape (..., samples, sites); an embedded error needs the further
    columns that `outputs()` adds.
    """

    source: Measurements
    individuals: Any  # the positions in `source`
    error: ModelError
    sites: Sites
    site: IntArray  # of each reading in `source`
    at_sites: SiteError
    stated: FloatArray  # by site, the least variance that a reading's noise states
    resolution: FloatArray  # by site, about the least sd to which the readings could fix it
    normal: NormalReadings
    others: tuple[Group, ...]
    unknowns: Initial
    count: Any  # of the readings
    repeats: Any  # of the normal readings, less their sites
    scatter: Any  # their chi-squared about their means
    constant: Any
    has_normal: bool  # whether any in `source` has an exact reading with known normal noise

    @classmethod
    def of(cls, measurements: Measurements, error: ModelError) -> "Likelihood":
        """The likelihood of these individuals, who have readings in the same noise groups."""
        model, count = error.model, len(measurements)
        sites, site = Sites.of_readings(measurements, model.has_history)
        others = tuple(groups_of(measurements, site, model))
        require_one_discrepancy(others, measurements)
        unknowns = unknowns_of(others, model.inputs.names)
        means, sds, stated, repeats, scatter, constant = _merged(measurements, site, len(sites))
        resolution, cautious = sds.copy(), np.full((1, len(unknowns)), -2.0)
        # A site's own error is sampled if several readings share it, or one cannot carry it.
        readers, sampled = 1 * np.isfinite(sds), np.zeros(sds.shape, bool)
        for group in others:
            where = np.arange(count)[:, None], group.site
            width = group.resolution(_named(unknowns, group.kind.unknowns(group.name), cautious))
            np.minimum.at(resolution, where, width / np.sqrt(group.taken.shape[1]))
            if error.learned:
                np.fmin.at(stated, where, group.variance_stated)
            np.add.at(readers, where, group.taken)
            sampled[where] |= not can_widen(group.kind)
        at_sites = _resolved(
            error.at(sites, stated, resolution), resolution, sampled | (readers > 1)
        )
        if at_sites.variance.any():
            others = tuple(
                replace(group, excess=np.take_along_axis(at_sites.variance, group.site, 1))
                for group in others
            )
        loadings = at_sites.loadings[..., : 0 if others else None]
        normal = NormalReadings.of(means, np.hypot(sds, np.sqrt(at_sites.variance)), loadings)
        return cls(
            *(measurements, np.arange(count), error, sites, site, at_sites, stated, resolution),
            *(normal, others, unknowns, np.diff(measurements.offsets), repeats, scatter),
            *(constant + normal.log_peak, bool(np.isfinite(sds).any())),
        )

    def __getitem__(self, individuals: Any) -> "Likelihood":
        each = ("individuals", "error", "sites", "at_sites", "stated", "resolution", "normal")
        totals = ("count", "repeats", "scatter", "constant")
        parts = {name: getattr(self, name)[individuals] for name in (*each, *totals)}
        return replace(self, others=tuple(group[individuals] for group in self.others), **parts)

    @cached_property
    def measurements(self) -> Measurements:
        """These individuals' readings."""
        return self.source[np.atleast_1d(self.individuals)]

    @cached_property
    def embedding(self) -> Embedded | None:
        """The error embedded in the parameters, if there is one."""
        return embedding_of([group.kind for group in self.others])

    @property
    def has_density(self) -> bool:
        """Whether `log_density` means anything."""
        return all(group.kind.has_density for group in self.others)

    @property
    def can_draw(self) -> bool:
        """Whether readings can be simulated."""
        return all(group.kind.can_draw for group in self.others)

    @property
    def independent(self) -> bool:
        """Whether each reading's noise is independent of the others'."""
        return all(group.kind.independent for group in self.others)

    @property
    def has_slopes(self) -> bool:
        """Whether the density has residuals whose slopes lead to its peak."""
        return all(group.kind.has_slopes for group in self.others)

    @property
    def loadings(self) -> FloatArray:
        """From the sampled amounts of the error to its values, shape (..., sites, amounts)."""
        return self.at_sites.loadings[..., : None if self.others else 0]

    @property
    def extra_count(self) -> int:
        """The number of scores that follow the parameters'."""
        return len(self.unknowns) + self.loadings.shape[-1]

    @property
    def width(self) -> int:
        """About how many numbers one sample takes."""
        return len(self.sites) + sum(group.site.shape[-1] for group in self.others)

    @cached_property
    def levels(self) -> IntArray:
        """The positions of the unknowns that may be a noise's size, and have a wide prior."""
        if not len(self.unknowns):
            return np.zeros(0, np.intp)
        low, high = self.unknowns.from_scores(np.outer([-2, 2], np.ones(len(self.unknowns))))
        wide = (self.unknowns.low >= 0) & (high > WIDE * low)
        for group in self.others:
            noise = group.kind.noise if isinstance(group.kind, Biased) else group.kind
            if isinstance(noise, Custom):  # whose size may be given as its log
                for name, factor in noise.level_factors(group.values.ravel()).items():
                    wide[self.unknowns.names.index(name)] |= factor > WIDE
        return np.flatnonzero(wide)

    def own(self, group: Group, extra: FloatArray) -> FloatArray:
        """The values of one group's unknowns."""
        return _named(self.unknowns, group.kind.unknowns(group.name), extra)

    def quantities(self, samples: Samples, extra: FloatArray) -> FloatArray:
        """The parameters and then the noise's unknowns, in their units."""
        if not len(self.unknowns):
            return samples.values
        unknowns = values_of(self.unknowns, extra)
        return np.concatenate([samples.values, unknowns], axis=-1)

    def expected(self, samples: Samples) -> FloatArray:
        """The model's outputs, plus the error that is expected of them."""
        return self.at_sites.corrected(self.sites.at(samples), samples.scores)

    def outputs(self, samples: Samples, extra: FloatArray) -> FloatArray:
        """The `expected` outputs, and then the shift and spread that any embedded error adds."""
        plain = self.expected(samples)
        if not self.embedding:
            return plain
        spreads = _named(self.unknowns, self.embedding.spreads, extra)
        return np.hstack([plain, *self.embedding.moments(self.expected, samples, plain, spreads)])

    def sampled_error(self, extra: FloatArray) -> FloatArray:
        """The part of the error that `extra` holds, shape (..., samples, sites)."""
        return product(extra[..., len(self.unknowns) :], self.loadings.mT)

    def truth(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The outputs, plus whatever of the error is sampled."""
        truth = outputs[..., : len(self.sites)]
        return truth + self.sampled_error(extra) if self.loadings.size else truth

    def seen_by_others(
        self, outputs: FloatArray, truth: FloatArray, extra: FloatArray
    ) -> Iterator[tuple[Group, FloatArray, FloatArray]]:
        """Each group that is not plainly normal, with the `truth` and `unknowns` for its noise."""
        for group in self.others:
            own, unknowns = gathered(truth, group.site), self.own(group, extra)
            if isinstance(group.kind, Embedded):
                own = own + outputs[:, len(self.sites) + group.site]
                unknowns = np.hstack([unknowns, outputs[:, 2 * len(self.sites) + group.site]])
            yield group, own, unknowns

    def _whitened(self, truth: FloatArray) -> FloatArray:
        normal = self.normal
        return normal.whitened(normal.scaled(truth)) if self.has_normal else truth[..., :0]

    def log_density(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """The log likelihood, shape (..., samples); −∞ where an output is missing."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            white = self._whitened(truth)
            total = np.asarray(self.constant)[..., None] - np.einsum("...j,...j", white, white) / 2
            for group, own, unknowns in self.seen_by_others(outputs, truth, extra):
                total += group.log_likelihood(own, unknowns)
        return np.where(np.isfinite(total), total, -np.inf)

    def residuals(self, outputs: FloatArray, extra: FloatArray, scores: bool = False) -> FloatArray:
        """The readings' smooth departures in units of their noise, or their normal `scores`."""
        with np.errstate(all="ignore"):
            truth = self.truth(outputs, extra)
            parts = [self._whitened(truth)]
            for group, own, unknowns in self.seen_by_others(outputs, truth, extra):
                parts.append((group.to_scores if scores else group.residuals)(own, unknowns))
        return np.concatenate(parts, axis=-1) if self.others else parts[0]

    def misfit(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """A chi-squared with `count` degrees of freedom at the true parameters, (..., samples)."""
        scores, amounts = self.residuals(outputs, extra, True), extra[..., len(self.unknowns) :]
        with np.errstate(all="ignore"):
            total = np.vecdot(scores, scores) + np.vecdot(amounts, amounts)
        return np.nan_to_num(total + np.asarray(self.scatter)[..., None], nan=np.inf)

    def own_misses(self, samples: Samples, extra: FloatArray) -> tuple[FloatArray, FloatArray]:
        """At each site whose own error is not sampled, the misses over their sd, and that sd."""
        truth = self.truth(outputs := self.outputs(samples, extra), extra)
        misses, widths = self.normal.scaled(truth), self.normal.widths.copy()
        for group, own, unknowns in self.seen_by_others(outputs, truth, extra):
            # The places that fill a row repeat a site, and must not overwrite it.
            *who, _ = mine = np.nonzero(group.taken & (group.excess > 0))
            if len(mine[0]):
                with np.errstate(all="ignore"):
                    found, sds = group.misses(own, unknowns)
                where = *who, group.site[mine]
                misses.mT[where], widths[where] = found.mT[mine], sds[mine]
        return misses, widths

    def as_normal(self, truth: FloatArray, extra: FloatArray) -> NormalReadings:
        """Normal readings that act as these do near one sample's `truth`, with the whole error."""
        if not self.others:
            return self.normal
        precisions = self.normal.widths**-2.0
        totals = precisions * (self.normal.means - truth[..., 0, :])
        for group, own, unknowns in self.seen_by_others(truth, truth, extra):
            values, weights = group.as_normal(own, unknowns, self.loadings.shape[-1])
            where = np.arange(len(totals))[:, None], group.site
            np.add.at(precisions, where, weights)
            np.add.at(totals, where, np.nan_to_num(weights * (values - own[..., 0, :])))
        with np.errstate(all="ignore"):
            means = np.nan_to_num(truth[..., 0, :] + np.nan_to_num(totals / precisions))
            return NormalReadings.of(means, precisions**-0.5, self.at_sites.loadings)

    @property
    def observed(self) -> tuple[FloatArray, list[FloatArray]]:
        """One individual's own readings, in the form that `replicate` gives."""
        means = self.normal.means[None, np.isfinite(self.normal.widths)]
        return means, [group.values[None, group.taken] for group in self.others]

    def replicate(
        self, outputs: FloatArray, extra: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, list[FloatArray]]:
        """New readings of one individual: the normal ones' means, and the other groups' values."""
        truth, read = self.truth(outputs, extra), np.isfinite(self.normal.widths)
        noise = rng.standard_normal((len(truth), read.sum())) * self.normal.widths[read]
        if not self.others:
            loadings = self.at_sites.loadings[read]
            noise += rng.standard_normal((len(truth), loadings.shape[1])) @ loadings.T
        with np.errstate(all="ignore"):
            others = [
                group.noise.sample(own, unknowns, rng)[:, group.taken]
                for group, own, unknowns in self.seen_by_others(outputs, truth, extra)
            ]
        return truth[:, read] + noise, others

    def over(
        self,
        function: Callable[[FloatArray, FloatArray], FloatArray],
        samples: Samples,
        extra: FloatArray,
    ) -> FloatArray:
        """`function(outputs, extra)` at all of one individual's samples, in bounded memory."""
        step = max(1, BATCH // max(self.width, 1))
        if len(samples) <= step:
            return function(self.outputs(samples, extra), extra)
        if len(self.sites) * len(samples) <= BATCH:
            self.sites.at(samples)  # so that all are remembered
        pieces = (slice(start, start + step) for start in range(0, len(samples), step))
        return np.concatenate([self.over(function, samples[rows], extra[rows]) for rows in pieces])


def values_of(unknowns: Initial, extra: FloatArray) -> FloatArray:
    """The values of the noise's unknowns, from their scores at the front of `extra`."""
    scores = extra[..., : len(unknowns)]
    if not len(unknowns):
        return scores
    return unknowns.from_scores(scores.reshape(-1, len(unknowns))).reshape(scores.shape)


def _named(unknowns: Initial, names: Iterable[str], extra: FloatArray) -> FloatArray:
    """The same for these unknowns alone."""
    if not (positions := [unknowns.names.index(name) for name in names]):
        return extra[..., :0]
    return values_of(unknowns, extra)[..., positions]


def _merged(measurements: Measurements, site: IntArray, width: int) -> tuple[np.ndarray, ...]:
    """Exact normal readings as a mean for each site.

    The results are the means, their sds, and the least stated variance, each (individuals, sites);
    and for each individual the spare repeats, their chi-squared and their log density.
    """
    plain, count = ~(np.isnan(measurements.sd) | measurements.ranged), len(measurements)
    who, value, sd = measurements.individual[plain], measurements.low[plain], measurements.sd[plain]
    place, unit = who * width + site[plain], np.full(count * width, np.inf)
    # Each site's least noise is the unit, so that no square can overflow.
    np.minimum.at(unit, place, sd)
    relative = (unit[place] / sd) ** 2
    totals = np.bincount(place, relative, len(unit)).clip(1)
    means, sds = np.bincount(place, relative * value, len(unit)) / totals, unit / np.sqrt(totals)
    with np.errstate(over="ignore"):
        scatter = np.bincount(who, ((value - means[place]) / sd) ** 2, count)
        stated = np.where(np.isinf(unit), np.nan, unit**2)
    means, sds, stated = (part.reshape(count, width) for part in (means, sds, stated))
    read = np.isfinite(sds)
    repeats = np.bincount(who, minlength=count) - read.sum(axis=1)
    constant = np.log(np.where(read, sds, 1.0)).sum(axis=1) - np.bincount(who, np.log(sd), count)
    return means, sds, stated, repeats, scatter, constant - scatter / 2 - repeats * LOG_ROOT_2PI


def _resolved(error: SiteError, resolution: FloatArray, sampled: BoolArray) -> SiteError:
    """The error without what no reading could show. A `sampled` site's own becomes a loading."""
    counts = np.sqrt(error.variance) > NEGLIGIBLE * resolution
    loadings, variance = error.loadings, error.variance * counts
    if len(some := np.flatnonzero((sampled & counts).any(axis=0))):
        alone = np.sqrt(variance * sampled)[..., None] * (
            np.arange(sampled.shape[1])[:, None] == some
        )
        loadings, variance = np.concatenate([loadings, alone], axis=-1), variance * ~sampled
    with np.errstate(all="ignore"):
        reach = np.linalg.norm(np.nan_to_num(loadings / resolution[..., None]), axis=-2)
    loadings = loadings[..., (reach > 0).any(axis=0) & (reach > NEGLIGIBLE).any()]
    if loadings.shape[-1] > loadings.shape[-2]:
        loadings = square_root(loadings @ loadings.mT)
    return replace(error, loadings=loadings, variance=variance)
