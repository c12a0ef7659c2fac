"""Many individuals' posterior densities: their values, and their peaks.

Both the fit of a population and the answers for a fleet are made with this.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, product, sobol_normal
from uqpop.data.measurements import padded
from uqpop.distributions import SCORE_LIMIT
from uqpop.likelihood.condensed import Condensed, is_quadratic, node_count
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.working import Working
from uqpop.sampling.gauss_newton import LEAST_GAIN, Peaks, Surface, climb, smooth_step
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.weights import pieces

# The prior is cut into this many cells, and a climb starts from the best of so many draws in each.
CELLS, CANDIDATES_EACH = 8, 16
# A search takes more cells if it has found so many peaks, and so has probably missed some; or
# if its climbs disagree, and the best has this mean square misfit.
MORE_CELLS, SEVERAL, POOR = (64, 256), 3, 4.0
# It takes more, and more again, until so many climbs have reached its highest peak. A twin of that
# peak, as when two labels can swap, is then missed in under 2% of searches.
HITS = 6
# Up to this many more climbs start so many standard deviations out.
MOST_OUTPOSTS, FAR_OUT = 16, 3.2
# The error given the parameters is nearly normal, so this many draws integrate it out.
MARGINAL_DRAWS = 64
# A condensed likelihood is checked at this many draws around the peaks.
CHECKED = 4
# Points are evaluated in a rectangle of up to so many times their number.
FILLING = 2


@dataclass(frozen=True)
class Priors:
    """A prior over the scores for each individual, or one for all.

    It is the `mixture`, unless there is a `ratio` to the initial density. The mixture then only
    guides the search.
    """

    mixture: Mixture
    ratio: Callable[[Samples], FloatArray] | None = None

    def __getitem__(self, individuals: Any) -> "Priors":
        if self.mixture.weights.ndim == 1:
            return self
        # Each step of a climb takes a part, and should not invert its covariances again.
        _ = self.mixture.whiteners, self.normal.whiteners
        part = Priors(self.mixture[individuals], self.ratio)
        vars(part)["normal"] = self.normal[individuals]
        return part

    @cached_property
    def normal(self) -> Mixture:
        """The normal with the same moments."""
        mean, covariance = self.mixture.moments
        weights = np.ones((*mean.shape[:-1], 1))
        return Mixture(weights, mean[..., None, :], covariance[..., None, :, :])

    def residuals(self, scores: FloatArray) -> FloatArray:
        """The scores' whitened deviations from the mean."""
        return product(scores - self.normal.means, self.normal.whiteners[..., 0, :, :].mT)

    def log_ratio(self, samples: Samples) -> FloatArray:
        """The log of the prior's density over the initial one, shape (individuals, samples)."""
        if self.ratio:
            return self.ratio(samples.flat).reshape(samples.scores.shape[:-1])
        return self.mixture.log_density(samples.scores) - log_standard_normal(samples.scores)


@dataclass(frozen=True)
class Posteriors:
    """Prior times likelihood, over the scores of the parameters and of the noise's unknowns.

    An error that must be sampled is drawn given those, as if the readings were the normal ones in
    `working`, and the weights correct for that. So its amounts need no search and no proposal.
    """

    priors: Priors
    likelihood: Likelihood
    working: Working | None = None
    stand_in: Condensed | None = None  # stands for the likelihood in searches and draws

    def __len__(self) -> int:
        return len(self.likelihood.count)

    def __getitem__(self, individuals: Any) -> "Posteriors":
        working = self.working and self.working[individuals]
        stand_in = self.stand_in and self.stand_in[individuals]
        return Posteriors(self.priors[individuals], self.likelihood[individuals], working, stand_in)

    def _some(self, rows: IntArray) -> "Posteriors":
        """These rows, fit only to be evaluated."""
        if len(rows) == len(self) and (rows == np.arange(len(rows))).all():
            return self
        if self.working or not self.stand_in:
            return self[rows]
        return Posteriors(self.priors[rows], self.likelihood, None, self.stand_in[rows])

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.likelihood.error.model.initial)

    @property
    def quickest(self) -> Likelihood | Condensed:
        """What searches and draws evaluate."""
        return self.stand_in or self.likelihood

    def at(self, points: FloatArray) -> tuple[Samples, FloatArray, FloatArray]:
        """The samples, outputs and extra scores at `points` of shape (individuals, some, ...)."""
        samples = self._samples(points)
        return samples, *replace(self, stand_in=None)._at(samples, points)[:2]

    def _samples(self, points: FloatArray) -> Samples:
        return Samples(self.likelihood.error.model, points.clip(-SCORE_LIMIT, SCORE_LIMIT))

    def _at(
        self, samples: Samples, points: FloatArray, spare: Any = None
    ) -> tuple[FloatArray, FloatArray, Any]:
        """The outputs, the extra scores, and the log of the volume that a sampled error has."""
        outputs, extra = self.quickest.expected(samples), points[..., self.size :]
        if not self.working:
            return outputs, extra, 0.0
        amounts, log_volume = self.working.drawn(outputs, extra, spare)
        return outputs, np.concatenate([extra, amounts], axis=-1), log_volume

    def _levels(self, points: FloatArray, spare: Any = None) -> tuple[Any, ...]:
        """The log of ratio × likelihood, and of the whole density; then what `at` gives."""
        with np.errstate(all="ignore"):
            # The ratio comes first, since any runs of the model that it makes serve both.
            log_ratio = self.priors.log_ratio(samples := self._samples(points))
            outputs, extra, log_volume = self._at(samples, points, spare)
            log_tilt = self.quickest.log_density(outputs, extra) + log_ratio
            if max(points.max(), -points.min()) > SCORE_LIMIT:
                log_tilt[(np.abs(points) > SCORE_LIMIT).any(axis=-1)] = -np.inf
            log_tilt[np.isnan(log_tilt)] = -np.inf
            level = log_tilt + log_standard_normal(samples.scores)
            level += log_standard_normal(extra) + log_volume if extra.size else 0
        return log_tilt, level, samples, outputs, extra

    def _misses(self, samples: Samples, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        parts = self.quickest.residuals(outputs, extra), self.priors.residuals(samples.scores)
        # Each residual lies together in memory, whatever the layout of the parts.
        room = np.empty((sum(part.shape[2] for part in (*parts, extra)), *extra.shape[:2]))
        return np.concatenate([*parts, extra], axis=2, out=room.transpose(1, 2, 0))

    def residuals(self, points: FloatArray, rows: IntArray) -> FloatArray:
        """The whitened misses of the readings and the prior, for these `rows`."""
        own, laid, kept = self._laid(points, rows)
        samples = self._samples(laid)
        misses = own._misses(samples, *own._at(samples, laid)[:2])
        return misses.reshape(-1, points.shape[1], misses.shape[2])[kept]

    def reading_residuals(self, points: FloatArray, rows: IntArray) -> FloatArray:
        """Those of the readings alone."""
        return self.residuals(points, rows)[..., : -self.size - self.likelihood.extra_count]

    def _evaluate(self, points: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        own, laid, kept = self._laid(points, rows)
        _, level, *found = own._levels(laid)
        level = level.reshape(-1, points.shape[1])
        return level[kept], own._misses(*found).reshape(*level.shape, -1)[kept]

    def _laid(self, points: FloatArray, rows: IntArray) -> tuple["Posteriors", FloatArray, Any]:
        """These rows and their points, with runs of one individual's rows joined; and their places.

        Runs are filled to one length where that costs less than a likelihood for each row.
        """
        if len(self) == 1:
            return self, points.reshape(1, -1, points.shape[2]), slice(None)
        ends, kept = np.flatnonzero(np.append(rows[1:] != rows[:-1], True)) + 1, slice(None)
        each = np.gcd.reduce(ends)
        if len(ends) * each < len(rows) and self.likelihood.error.model.vectorized:
            index, own = padded(np.append(0, ends))
            if own.size < FILLING * len(rows):
                each, kept, index = own.shape[1], own.ravel(), index.ravel()
                points, rows = points[index], rows[index]
        return (
            self._some(rows[::each]),
            points.reshape(len(rows) // each, -1, points.shape[2]),
            kept,
        )

    def weigh(
        self, points: FloatArray, spare: FloatArray, rows: IntArray
    ) -> tuple[FloatArray, ...]:
        """The whole scores, log tilts and log densities. `spare` scores give a sampled error."""
        found = []
        for part in pieces(len(rows), points.shape[1] * self.quickest.width):
            own = self._some(rows[part])
            log_tilt, level, samples, _, extra = own._levels(points[part], spare)
            if own.working:
                level -= log_standard_normal(spare)
            scores = np.concatenate([samples.scores, extra], -1) if extra.size else samples.scores
            found.append((scores, log_tilt, level))
        return tuple(map(np.concatenate, zip(*found, strict=True))) if found[1:] else found[0]

    def log_marginal(self, points: FloatArray) -> FloatArray:
        """One individual's log of ratio × likelihood at `points`, with the error integrated out."""
        count = MARGINAL_DRAWS if self.working else 1
        spare = sobol_normal(count, self.likelihood.loadings.shape[-1] + 1, generator(0))[:, 1:]
        repeated, spare = points.repeat(count, axis=0), np.tile(spare, (len(points), 1))
        levels = self.weigh(repeated[None], spare, np.zeros(1, np.intp))[2].reshape(-1, count)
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
        levels = self.weigh(points, spare, np.arange(len(self)))[2].reshape(len(self), cells, -1)
        best = levels.argmax(axis=2) + CANDIDATES_EACH * np.arange(cells)
        return np.take_along_axis(points, best[..., None], axis=1)

    def _outposts(self) -> FloatArray:
        """Starts far out along each parameter, where a faint peak would lose to its cell's best."""
        normal, count = self.whole(self.priors.normal), min(self.size, MOST_OUTPOSTS // 2)
        count *= not self.likelihood.error.model.initial.discrete.any()  # no climb moves those
        sds = np.sqrt(normal.covariances[:, 0].diagonal(0, 1, 2))
        moves = (normal.covariances[:, 0] / sds[..., None])[:, :count]
        return normal.means + FAR_OUT * np.hstack([moves, -moves])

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
        return replace(self, working=Working.of(likelihood, truth, extra))

    def climbed(
        self,
        starts: FloatArray | None = None,
        step: float | None = None,
        gain: float = LEAST_GAIN,
        hits: int = HITS,
    ) -> tuple["Posteriors", Peaks]:
        """The peaks reached from these starts, or from all over the priors; and `near` them.

        A climb from given starts ends when its next step would `gain` less. A search goes on until
        the highest peak has so many `hits`.
        """
        own = self if self.working else self.near()
        searching = starts is None
        if searching and own.stand_in and len(own.likelihood.unknowns):
            # Under unknown noise every peak fits, so one that the stand-in hid would not be missed.
            return own._refitted(replace(own, stand_in=None).climbed(None, step, gain, hits)[1])
        starts = np.hstack([own.starts(), own._outposts()]) if starts is None else starts
        step = step or smooth_step(own.reading_residuals, starts, own.size)
        peaks = climb(own.surface(step), starts, gain)
        peaks = own._sought_further(peaks, hits) if searching else peaks
        for _ in range(2 * bool(own.working)):
            own = own.near(peaks.points[:, :1])
            peaks = climb(own.surface(peaks.step), peaks.points, gain)
        if not (own.stand_in and len(rows := own.misled(peaks.laplace.draw_each(CHECKED)))):
            return own, peaks
        exact = replace(own, stand_in=None)
        again = exact[rows].climbed(None if searching else starts[rows], peaks.step)[1]
        return own._refitted(peaks.replaced(rows, again))

    def _refitted(self, peaks: Peaks) -> tuple["Posteriors", Peaks]:
        """With a stand-in for these peaks. Draws check it again, so it need only serve most."""
        own = self.condensed(peaks.laplace)
        serves = 2 * len(own.misled(peaks.laplace.draw_each(CHECKED))) <= len(own)
        return own if serves else replace(own, stand_in=None), peaks

    def _sought_further(self, peaks: Peaks, hits: int) -> Peaks:
        doubtful = self._may_have_missed(peaks)
        for cells in MORE_CELLS:
            left = np.flatnonzero(doubtful | (peaks.hits < hits))
            for part in pieces(len(left), cells**2 // CELLS):  # each climb is compared with all
                own = self[rows := left[part]]
                starts = np.hstack([peaks.points[rows], own.starts(cells)])
                peaks = peaks.replaced(rows, climb(own.surface(peaks.step), starts))
            doubtful = self._are_several(peaks)
        for place, humps in self.likelihood.error.model.initial.humps.items():
            peaks = peaks.as_in([self._on_hump(peaks, place, *own) for own in humps.T])
        return peaks

    def _on_hump(self, peaks: Peaks, place: int, middle: float, sd: float) -> Peaks:
        """The peaks with a normal for this hump, whose own scores are likeliest at a cliff."""

        def evaluate(points: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray]:
            (levels, misses), own = self._evaluate(points, rows), points[..., place]
            white = (own - middle) / sd
            return levels + (own**2 - middle**2 - white**2) / 2, np.dstack([misses, white])

        starts = np.where(np.arange(peaks.points.shape[2]) == place, middle, peaks.points)
        return climb(replace(self.surface(peaks.step), evaluate=evaluate), starts)

    def condensed(self, around: Mixture | None = None) -> "Posteriors":
        """With a stand-in that suits this mixture, or else the priors, if that would repay."""
        likelihood = self.likelihood
        count = node_count(likelihood.error.model, len(likelihood.sites))
        if not (count and is_quadratic(likelihood)):
            return self
        around = around or self.whole(self.priors.normal)
        scores = around.draw_each(count, 1).clip(-SCORE_LIMIT, SCORE_LIMIT)
        return replace(self, stand_in=Condensed.of(likelihood, scores))

    def misled(self, scores: FloatArray) -> IntArray:
        """Those whose stand-in differs from their likelihood at these scores."""
        assert self.stand_in
        return np.flatnonzero(~self.stand_in.agrees(self.likelihood, scores))

    def misfit_at(self, peaks: Peaks) -> FloatArray:
        """The chi-squared of each individual's highest peak."""
        return self.likelihood.misfit(*self.at(peaks.points[:, :1])[1:])[:, 0]

    def _may_have_missed(self, peaks: Peaks) -> BoolArray:
        """Whose search found several peaks, or left a doubt that no good fit settles."""
        likelihood, disagree = self.likelihood, peaks.ends > 1
        if len(likelihood.levels):  # under unknown noise every peak fits
            return disagree
        # A plain function may not be tempered afterwards, so its search is always in doubt.
        doubted = disagree | (not likelihood.error.model.vectorized)
        if not doubted.any():
            return doubted
        poor = self.misfit_at(peaks) > POOR * likelihood.count
        return self._are_several(peaks) | (doubted & poor)

    def _are_several(self, peaks: Peaks) -> BoolArray:
        """Who has several peaks at the highest one's integers. Every other score has one too."""
        held = peaks.points[..., np.flatnonzero(self.likelihood.error.model.initial.discrete)]
        alike = (held == held[:, :1]).all(axis=2)
        return replace(peaks, levels=np.where(alike, peaks.levels, -np.inf)).count >= SEVERAL

    def surface(self, step: float) -> Surface:
        """The log densities, with this step for their slopes."""
        held = np.flatnonzero(self.likelihood.error.model.initial.discrete)
        levels = self.size + self.likelihood.levels
        return Surface(self._evaluate, held, levels, step, self.likelihood.count)


@cache
def _candidates(size: int, count: int) -> FloatArray:
    """Normal scores, cell after cell. Each cut halves a cell across an oblique direction."""
    # They spread wider than the prior, since an atypical individual's peak must be found too.
    cells = [1.25 * sobol_normal(count * CANDIDATES_EACH, size, generator(0))]
    for cut in range(int(np.log2(count))):
        across = special.cosdg(47.0 + 83 * cut + 61 * (cut + 1) * np.arange(size))
        cells = [half for cell in cells for half in np.split(cell[np.argsort(cell @ across)], 2)]
    return np.vstack(cells)
