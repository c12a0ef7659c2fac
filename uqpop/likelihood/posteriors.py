"""Many individuals' posterior densities: their peaks, and weighted draws around those.

Both the fit of a population and the answers for a fleet are made with this.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import SCORE_LIMIT
from uqpop.likelihood.condensed import Condensed
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.normal import NormalReadings
from uqpop.likelihood.samples import Samples
from uqpop.sampling.adaptive import (
    GOOD_SHARE,
    adaptive_sample,
    importance_sample,
    joined,
)
from uqpop.sampling.gauss_newton import Peaks, Surface, climb, smooth_step
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.target import EACH, WeightedSample
from uqpop.sampling.triangular import Triangular

# The prior is cut into this many cells, and a climb starts from the best of so many draws in each.
CELLS, CANDIDATES_EACH = 8, 16
# A search takes this many cells if it has found so many peaks, and so has probably missed some; or
# if its climbs disagree under unknown noise, where no misfit can show that a peak is the wrong one.
MORE_CELLS, SEVERAL = 64, 3
# So many effective draws need no better proposal.
PLENTY = 8000
# An unknown noise level makes a funnel, unless there are this many readings for each unknown.
FUNNEL = 10
# Bent draws are costly, so their outputs are held to this many, down to this many draws. A run of
# the model costs about as much as so many more outputs.
BENT_ROOM, LEAST_BENT, OVERHEAD = 2**22, 1280, 24
# Arrays of this many numbers stay in the cache.
CACHED = 2**17
# The error given the parameters is nearly normal, so this many draws integrate it out.
MARGINAL_DRAWS = 64
# A condensed likelihood is checked at this many draws around the peaks.
CHECKED = 4


@dataclass(frozen=True)
class Priors:
    """A prior over the scores for each individual, or one for all.

    It is the `mixture`, unless there is a `ratio` to the initial density. The mixture then only
    guides the search.
    """

    mixture: Mixture
    ratio: Callable[[Samples], FloatArray] | None = None

    def __getitem__(self, individuals: Any) -> "Priors":
        each = self.mixture.weights.ndim == 2
        return Priors(self.mixture[individuals], self.ratio) if each else self

    @cached_property
    def normal(self) -> Mixture:
        """The normal with the same moments."""
        mean, covariance = self.mixture.moments
        weights = np.ones((*mean.shape[:-1], 1))
        return Mixture(weights, mean[..., None, :], covariance[..., None, :, :])

    @cached_property
    def _whitener(self) -> FloatArray:
        return np.linalg.inv(self.normal.factors[..., 0, :, :]).mT

    def residuals(self, scores: FloatArray) -> FloatArray:
        """The scores' whitened deviations from the mean."""
        return (scores - self.normal.means) @ self._whitener

    def log_ratio(self, samples: Samples) -> FloatArray:
        """The log of the prior's density over the initial one, shape (individuals, samples)."""
        scores = samples.scores
        if not self.ratio:
            return self.mixture.log_density(scores) - log_standard_normal(scores)
        flat = Samples(samples.model, scores.reshape(-1, scores.shape[-1]))
        flat.values = samples.values.reshape(flat.scores.shape)
        return self.ratio(flat).reshape(scores.shape[:-1])


@dataclass(frozen=True)
class Posteriors:
    """Prior times likelihood, over the scores of the parameters and of the noise's unknowns.

    An error that must be sampled is drawn given those, as if the readings were the normal ones in
    `working`, and the weights correct for that. So its amounts need no search and no proposal.
    """

    priors: Priors
    likelihood: Likelihood
    working: NormalReadings | None = None
    condensed: Condensed | None = None  # stands for the likelihood in searches and draws

    def __len__(self) -> int:
        return len(self.likelihood.count)

    def __getitem__(self, individuals: Any) -> "Posteriors":
        working, condensed = (part and part[individuals] for part in (self.working, self.condensed))
        return Posteriors(
            self.priors[individuals], self.likelihood[individuals], working, condensed
        )

    def _some(self, rows: IntArray) -> "Posteriors":
        """These rows, fit only to be evaluated."""
        if not self.condensed:
            return self[rows]
        return Posteriors(self.priors[rows], self.likelihood, None, self.condensed[rows])

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.likelihood.error.model.initial)

    @property
    def _quickest(self) -> Likelihood | Condensed:
        return self.condensed or self.likelihood

    def at(self, points: FloatArray) -> tuple[Samples, FloatArray, FloatArray]:
        """The samples, outputs and extra scores at `points` of shape (individuals, some, ...)."""
        return replace(self, condensed=None)._at(points)

    def _at(self, points: FloatArray, spare: Any = None) -> tuple[Samples, FloatArray, FloatArray]:
        samples = Samples(self.likelihood.error.model, points.clip(-SCORE_LIMIT, SCORE_LIMIT))
        outputs, extra = self._quickest.expected(samples), points[..., self.size :]
        if self.working:
            amounts = self.working.amounts(np.nan_to_num(self.working.scaled(outputs)))
            amounts += 0 if spare is None else self.working.scatter(spare)
            extra = np.concatenate([extra, amounts], axis=-1)
        return samples, outputs, extra

    def _levels(
        self, points: FloatArray, samples: Samples, outputs: FloatArray, extra: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The log of ratio × likelihood, and of the whole density."""
        with np.errstate(all="ignore"):
            log_tilt = self._quickest.log_density(outputs, extra) + self.priors.log_ratio(samples)
            if max(points.max(), -points.min()) > SCORE_LIMIT:
                log_tilt[(np.abs(points) > SCORE_LIMIT).any(axis=-1)] = -np.inf
            log_tilt[np.isnan(log_tilt)] = -np.inf
            level = log_tilt + log_standard_normal(samples.scores)
            return log_tilt, level + log_standard_normal(extra) if extra.size else level

    def _misses(self, samples: Samples, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        parts = self._quickest.residuals(outputs, extra), self.priors.residuals(samples.scores)
        return np.concatenate([*parts, extra], axis=-1)

    def _residuals(self, points: FloatArray, rows: IntArray) -> FloatArray:
        return (own := self._some(rows))._misses(*own._at(points))

    def _evaluate(self, points: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        found = (own := self._some(rows))._at(points)
        return own._levels(points, *found)[1], own._misses(*found)

    def _weigh(
        self, points: FloatArray, spare: FloatArray, rows: IntArray
    ) -> tuple[FloatArray, ...]:
        found = []
        for part in _pieces(len(rows), points.shape[1] * self._quickest.width):
            own = self._some(rows[part])
            samples, outputs, extra = own._at(points[part], spare)
            log_tilt, level = own._levels(points[part], samples, outputs, extra)
            if own.working:
                level -= log_standard_normal(spare) + own.working.log_shrinkage[:, None]
            scores = (
                np.concatenate([samples.scores, extra], axis=-1) if extra.size else samples.scores
            )
            found.append((scores, log_tilt, level))
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def log_marginal(self, points: FloatArray) -> FloatArray:
        """One individual's log of ratio × likelihood at `points`, with the error integrated out."""
        count = MARGINAL_DRAWS if self.working else 1
        spare = sobol_normal(count, self.likelihood.loadings.shape[-1] + 1, generator(0))[:, 1:]
        repeated, spare = points.repeat(count, axis=0), np.tile(spare, (len(points), 1))
        levels = self._weigh(repeated[None], spare, np.zeros(1, np.intp))[2].reshape(-1, count)
        return special.logsumexp(levels, axis=1) - np.log(count) - log_standard_normal(points)

    def whole(self, normal: Mixture) -> Mixture:
        """A normal of the parameters, with the unknowns added, for each individual."""
        count, size = len(self), self.size + len(self.likelihood.unknowns)
        means, covariances = np.zeros((count, 1, size)), np.tile(np.eye(size), (count, 1, 1, 1))
        means[..., : self.size] = normal.means
        covariances[..., : self.size, : self.size] = normal.covariances
        return Mixture(np.ones((count, 1)), means, covariances)

    def starts(self, cells: int = CELLS) -> FloatArray:
        """The best draw in each cell of each prior, shape (individuals, cells, dimension)."""
        normal = self.whole(self.priors.normal)
        points = normal.means + _candidates(normal.means.shape[-1], cells) @ normal.factors[:, 0].mT
        spare = np.zeros((points.shape[1], self.likelihood.loadings.shape[-1]))
        levels = self._weigh(points, spare, np.arange(len(self)))[2].reshape(len(self), cells, -1)
        best = levels.argmax(axis=2) + CANDIDATES_EACH * np.arange(cells)
        return np.take_along_axis(points, best[..., None], axis=1)

    def near(self, points: FloatArray | None = None) -> "Posteriors":
        """The same with `working` readings that suit these points, or the readings themselves."""
        likelihood = self.likelihood
        if not likelihood.loadings.size:
            return self
        if points is None:
            truth = likelihood.normal.means.copy()
            for group in likelihood.others:
                truth[np.arange(len(truth))[:, None], group.site] = group.values
            truth, extra = truth[:, None], np.zeros((len(self), 1, likelihood.extra_count))
        else:
            _, outputs, extra = self.at(points)
            truth = likelihood.truth(outputs, extra)
        return replace(self, working=likelihood.as_normal(truth, extra))

    def climbed(
        self, starts: FloatArray | None = None, step: float | None = None
    ) -> tuple["Posteriors", Peaks]:
        """The peaks reached from these starts, or from all over the priors; and `near` them."""
        own = self if self.working else self.near()
        searching, starts = starts is None, own.starts() if starts is None else starts
        peaks = climb(own._surface(step or smooth_step(own._evaluate, starts)), starts)
        doubtful = peaks.ends > 1 if len(self.likelihood.levels) else peaks.count >= SEVERAL
        if searching and len(rows := np.flatnonzero(doubtful)):
            starts = np.hstack([peaks.points[rows], own[rows].starts(MORE_CELLS)])
            peaks = peaks.replaced(rows, climb(own[rows]._surface(peaks.step), starts))
        for _ in range(2 * bool(own.working)):
            own = own.near(peaks.points[:, :1])
            peaks = climb(own._surface(peaks.step), peaks.points)
        if own.condensed and not own.condensed.agrees(
            own.likelihood, peaks.laplace().draw_each(CHECKED)
        ):
            return replace(own, condensed=None).climbed(None if searching else starts, peaks.step)
        return own, peaks

    def _surface(self, step: float) -> Surface:
        held = np.flatnonzero(self.likelihood.error.model.initial.discrete)
        return Surface(self._evaluate, held, self.size + self.likelihood.levels, step)

    def sample(
        self, proposal: Mixture, step: float, count: int, seed: int, ease: float = 1
    ) -> tuple[WeightedSample, FloatArray]:
        """Up to `count` weighted draws for each individual, and the share that is effective.

        Where the `proposal` does poorly, it is bent and adapted; `step` serves for differences.
        Below 1, `ease` is content with that share of the usual effective size.
        """
        prior, spare = self.whole(self.priors.normal), self.likelihood.loadings.shape[-1]
        drawn = importance_sample(self._weigh, proposal, prior, count, spare, seed)[0]
        shares, good = drawn.effective_size / count, ease * GOOD_SHARE
        if len(poor := np.flatnonzero(shares < min(good, PLENTY / count))):
            found, made = self[poor]._bent(proposal[poor], prior[poor], count, seed, good, step)
            # Straight draws that find only the middle of a bent ridge overstate their worth.
            shares[poor] = found.effective_size / made
            for name in EACH:
                getattr(drawn, name)[poor] = getattr(found, name)
        if self.condensed and not self.condensed.agrees(self.likelihood, _outermost(drawn)):
            return replace(self, condensed=None).sample(proposal, step, count, seed, ease)
        return drawn, shares

    def _bent(
        self, peaks: Mixture, prior: Mixture, count: int, seed: int, good: float, step: float
    ) -> tuple[WeightedSample, int]:
        """Draws that follow the ridge through each peak, as far as no other peak is nearer."""
        (each, size), width = peaks.means.shape[1:], self._quickest.width
        owners, likelihood = np.arange(len(self)).repeat(each), self.likelihood
        own, prior = self[owners], prior[owners]
        centres = peaks.means.reshape(-1, 1, size)
        single = Mixture(prior.weights, centres, peaks.covariances.reshape(-1, 1, size, size))
        funnel = bool(likelihood.count.min() < FUNNEL * size)
        mapping = Triangular.of(own._residuals, single, prior, (size - self.size, funnel), step)
        if likelihood.error.model.initial.discrete.any():  # whose steps have no curvature
            mapping = replace(mapping, cuts=(0, size))
        cells = Mixture(peaks.weights[owners] ** 0, peaks.means[owners], prior.covariances)

        def weigh(base: FloatArray, spare: FloatArray, rows: IntArray) -> tuple[FloatArray, ...]:
            points, log_volume = np.empty(base.shape), np.empty(base.shape[:2])
            for part in _pieces(len(rows), base[0].size * width):
                for some in _pieces(base.shape[1], size * width):
                    points[part, some], log_volume[part, some] = mapping(
                        base[part, some], rows[part]
                    )
            if each > 1:
                nearest = cells[rows].distances(points).argmin(axis=1)
                log_volume[nearest != rows[:, None] % each] = -np.inf
            scores, log_tilt, level = own._weigh(points, spare, rows)
            return scores, log_tilt, level + log_volume

        spare = likelihood.loadings.shape[-1]
        afforded = BENT_ROOM // (mapping.cost * (width + OVERHEAD))
        made = min(count, max(LEAST_BENT, afforded))
        parts = adaptive_sample(weigh, mapping.reach, made // each, spare, seed, good)
        return joined(parts, each, count), made


def _outermost(drawn: WeightedSample) -> FloatArray:
    """The draws that count and have the least and the greatest value of each score."""
    counted = drawn.weights > drawn.weights.max(axis=1, keepdims=True) / 100
    scores = drawn.scores.mT
    ends = [np.where(counted[:, None], side * scores, -np.inf).argmax(axis=2) for side in (1, -1)]
    return np.take_along_axis(drawn.scores, np.hstack(ends)[..., None], axis=1)


def _pieces(count: int, width: int) -> list[slice]:
    step = max(1, CACHED // max(width, 1))
    return [slice(start, start + step) for start in range(0, count, step)]


@cache
def _candidates(size: int, count: int) -> FloatArray:
    """Normal scores, cell after cell. Each cut halves a cell across an oblique direction."""
    # They spread wider than the prior, since an atypical individual's peak must be found too.
    cells = [1.25 * sobol_normal(count * CANDIDATES_EACH, size, generator(0))]
    for cut in range(int(np.log2(count))):
        across = special.cosdg(47.0 + 83 * cut + 61 * (cut + 1) * np.arange(size))
        cells = [half for cell in cells for half in np.split(cell[np.argsort(cell @ across)], 2)]
    return np.vstack(cells)
