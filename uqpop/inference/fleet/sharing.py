"""Many individuals' posteriors on the same samples, each on no more of them than it needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import SCORE_LIMIT
from uqpop.inference.density import PriorDensity
from uqpop.inference.dilution import mixed, odds_for
from uqpop.inference.error_draws import Scores
from uqpop.inference.fleet.bins import Bins, Ranked
from uqpop.inference.fleet.pool import FUSED, Pool, Totals
from uqpop.inference.fleet.question import Question
from uqpop.inference.methods import FEW_DIMENSIONS, SHARE_FOR_KL, Solution, enough
from uqpop.inference.refusals import trusted
from uqpop.inference.sources import Draws
from uqpop.inference.state import State
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.normal import NormalReadings
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.ratio import Ratio, Updated
from uqpop.sampling.weights import LEAST_LOG_WEIGHT

# The engine judges an individual with this much weight where the model is unknown or undefined.
MOST_SUSPECT = 5e-4
# A sum aims at this many times enough effective samples, with quantiles to about 0.004 sd. One
# that leaves less than this in its tail takes as many more.
MARGIN, TAIL = 1.5, 0.05
# Uneven samples are all wanted. A chance of this many times 1 thins only a posterior's far tails.
AMPLE = 8
# Fitting a proposal takes about as long as this many weights.
WORTH_FITTING = 2**20
# A predicted measurement has one draw of noise for each sample, and so needs more of them.
ENOUGH_WITH_NOISE = 24_000
# For individuals who keep too few samples, so many times as many are drawn, up to a limit. The
# engine takes as long over one of them as it takes to prepare the third number of samples.
DENSER, MOST_SAMPLES, WORTH_SAMPLES = 4, 2**19, 2**13
# It takes as long as so many products, of a sample's features and an individual's coefficients.
MOST_PRODUCTS = 2**23
# This many bins suit most posteriors, and the rest get so many times as many until they do.
FEW_BINS, FINER = 512, 8


def is_affordable(likelihood: Likelihood, samples: int) -> bool:
    """Whether one individual's weights at so many samples cost less than the engine would."""
    sites, patterns = likelihood.normal.left.shape
    return samples * (2 * sites + 2 - FUSED + (1 + sites) * patterns) <= MOST_PRODUCTS


class Found(NamedTuple):
    """Some individuals' posteriors. The fields after the first have shape (rows,)."""

    statistics: FloatArray  # (rows, quantities, some): the mean, sd and quantiles
    log_mass: FloatArray
    misfit: FloatArray
    kl: FloatArray
    standard_kl: FloatArray
    served: BoolArray

    def put(self, rows: IntArray, other: "Found") -> None:
        """Take the `other` ones in place of these rows."""
        for whole, part in zip(self, other, strict=True):
            whole[rows] = part


class _Drawn(NamedTuple):
    """What is reported of one prior's samples, and the effective size that is aimed at."""

    quantities: FloatArray
    counted: BoolArray  # which have weight, and lie where the model is known
    wanted: float
    log_ranks: FloatArray  # a proposal takes the lowest first


@dataclass(frozen=True)
class Sharing:
    """For individuals with the sites of the `first`."""

    question: Question
    first: Likelihood
    compiled: bool
    _bins: dict[tuple[int, bool], Bins] = field(default_factory=dict, init=False)

    def blank(self, count: int) -> Found:
        """Room for so many individuals, none of whom is served."""
        question = self.question
        shape = count, len(question.inferred + question.predicted), 2 + len(question.levels)
        log_mass, misfit, kl, standard_kl = np.zeros((4, count))
        return Found(np.zeros(shape), log_mass, misfit, kl, standard_kl, np.zeros(count, bool))

    def fill(
        self, found: Found, rows: IntArray, normal: NormalReadings, share: FloatArray | None = None
    ) -> None:
        """These rows' posteriors; or the blends in which ordinary Bayes has this `share`."""
        if not len(rows):
            return
        pool, count = self._pools[share is not None], len(self.question.density.samples)
        normal, share = normal[rows], None if share is None else share[rows]
        own, forecast = self.blank(len(rows)), pool.forecast(normal)
        # The share of enough samples that each would keep. This forecast is seldom off by half, so
        # those between are tried, unless more samples await them anyway.
        sizes = forecast.size / self._least
        denser = self._repay(int(((sizes < 1) & (sizes * DENSER > 1)).sum()))
        left = np.flatnonzero(sizes > (1 if denser else 1 / 2))
        bins, places = FEW_BINS, pool.places(normal)
        while len(left) and bins < count:
            coarse = [left[:0]]
            for some in pool.groups(places, left, bins * found.statistics.shape[1]):
                part, fine = (
                    self._plain(normal[some], forecast.of(some), bins)
                    if share is None
                    else self._blended(normal[some], forecast.of(some), bins, share[some])
                )
                own.put(some, part._replace(served=part.served & fine))
                coarse.append(some[part.served & ~fine])
            left, bins = np.concatenate(coarse), FINER * bins
        if share is None and self.question.density.ratio:
            least = SHARE_FOR_KL * enough(len(self.question.density.model.initial))
            for some in pool.groups(sizes[None], np.flatnonzero(own.served), 0):
                totals = self._pools[1].sums(normal[some], least)[0]
                own.standard_kl[some], own.served[some] = totals.kl, totals.size >= least
                sizes[some] = totals.size / least
        left = np.flatnonzero((sizes < 2) & (sizes * DENSER > 1) & ~own.served)
        if denser or self._repay(len(left)):
            self._denser.fill(own, left, normal, share)
        found.put(rows, own)

    def draws(self, solution: Solution, likelihood: Likelihood) -> Draws:
        """The predictions at these samples."""
        question, state = self.question, State(solution, likelihood, likelihood.error)
        sites, rng = question.future_sites(likelihood.sites), generator(question.request.seed)
        return Draws(state, sites, question.predict_noise, Scores.fresh(solution, rng, "marginal"))

    def _plain(
        self, normal: NormalReadings, forecast: Totals, count: int
    ) -> tuple[Found, BoolArray]:
        """The posteriors, and whether `count` bins are fine enough for them."""
        bins = self._binned(count, False)
        totals, masses, served = self._sums(False, normal, forecast, bins)
        statistics, fine = bins.statistics(masses, self.question.levels)
        return Found(statistics, totals.log_mass, totals.misfit, totals.kl, totals.kl, served), fine

    def _blended(
        self, normal: NormalReadings, forecast: Totals, count: int, share: FloatArray
    ) -> tuple[Found, BoolArray]:
        bins = self._binned(count, True)
        own = self._pools[0].forecast(normal)
        one, masses, usable = self._sums(False, normal, own, bins, share < 1)
        other, others, served = self._sums(True, normal, forecast, bins)
        masses = (1 - share) * masses + share * others
        statistics, fine = bins.statistics(masses, self.question.levels, 1)
        odds = odds_for(share, one.log_mass, other.log_mass)
        log_mass = mixed(one.log_mass, other.log_mass, odds)
        log_ratio = mixed(bins.means[-1], 0, odds)
        misfit = (1 - share) * one.misfit + share * other.misfit
        kl = np.vecdot(masses[-1 - count : -1].T, log_ratio.T) - misfit / 2 - log_mass
        worst = np.maximum(one.misfit * (share < 1), other.misfit)
        served &= usable | (share == 1)
        return Found(statistics, log_mass, worst, kl, other.kl, served), fine

    def _sums(
        self,
        standard: bool,
        normal: NormalReadings,
        forecast: Totals,
        bins: Bins,
        needed: BoolArray | bool = True,
    ) -> tuple[Totals, np.ndarray, BoolArray]:
        """The totals and the bins' masses under one of the priors, and whether they can be used."""
        density, pool = self._densities[standard], self._pools[standard]
        labels = bins.labels[-len(pool) :] if standard else bins.labels[: len(pool)]
        drawn = self._standard if standard else self._own
        tail = min(self.question.levels.min(), 1 - self.question.levels.max(), TAIL)
        wanted = np.where(needed, drawn.wanted * TAIL / tail, 0)
        shares = np.minimum(wanted / forecast.size.clip(1), AMPLE * TAIL / tail)
        if len(shares) * len(pool) * min(shares.max(), 1) > WORTH_FITTING:
            kept = pool.proposed(normal, forecast, shares, drawn.log_ranks)
            totals, masses = pool.sums(normal, np.inf, labels, bins.size, kept=kept)
        else:
            totals, masses = pool.sums(normal, wanted, labels, bins.size)
        usable = density.weighted.efficiency * totals.size >= self._least
        return totals, masses, usable & (masses[-1] < MOST_SUSPECT * labels.shape[1])

    def _binned(self, count: int, blending: bool) -> Bins:
        if (count, blending) not in self._bins:
            coarse = self._bins.get((FEW_BINS, blending))
            ranked = coarse.ranked if coarse else self._ranked(blending)
            self._bins[count, blending] = Bins.of(ranked, count)
        return self._bins[count, blending]

    def _ranked(self, blending: bool) -> Ranked:
        """For blending, both priors' samples, with the log ratio as one more quantity."""
        density, (quantities, counted, *_) = self.question.density, self._own
        if not blending:
            return Ranked.of(quantities, counted)
        log_ratio, (others, known, *_) = density.weighted.log_tilt, self._standard
        if density.samples is not density.initial:
            others, known = np.vstack([quantities, others]), np.r_[counted, known]
            log_ratio = np.r_[log_ratio, density.log_ratio(density.initial)]
        same = np.array_equal(known, counted)
        first = self._binned(FEW_BINS, False).ranked if same else Ranked.of(others, known)
        last = Ranked.of(log_ratio.clip(LEAST_LOG_WEIGHT)[:, None], known)
        return Ranked(np.r_[first.rows, last.rows], np.r_[first.values, last.values], len(known))

    @property
    def _least(self) -> int:
        """The effective size that serves."""
        size = len(self.question.density.model.initial)
        return ENOUGH_WITH_NOISE if self.question.predict_noise else enough(size)

    @property
    def _densities(self) -> tuple[PriorDensity, PriorDensity]:
        return self.question.density, self.question.density.standard

    @cached_property
    def _pools(self) -> list[Pool]:
        """The prior's, and that of ordinary Bayes if it differs."""
        return [
            Pool(self.first.expected(density.samples), density.weighted, self.compiled)
            for density in self._densities[: 1 + bool(self.question.density.ratio)]
        ]

    @cached_property
    def _own(self) -> _Drawn:
        return self._drawn(self.question.density)

    @cached_property
    def _standard(self) -> _Drawn:
        return self._drawn(self.question.density.standard)

    def _drawn(self, density: PriorDensity) -> _Drawn:
        samples, quantities = density.samples, density.samples.values
        counted = (density.weighted.weights > 0) & trusted(samples, self.first.sites.table)
        counted &= np.abs(samples.scores.T, order="C").max(axis=0) < SCORE_LIMIT - 0.5
        # Along its own few axes, a leading part of Sobol's sequence is nearly as good as the whole.
        initial = density.model.initial
        even = samples is density.initial and len(initial.blocks) == len(initial) <= FEW_DIMENSIONS
        if self.question.predicted:
            (draws := self.draws(Solution.of_prior(density), self.first)).add_noise()
            quantities = np.hstack([quantities, draws.values()])
            counted &= np.isfinite(quantities).all(axis=1) & trusted(samples, draws.sites.table)
            even = False
        if not counted.any():
            raise np.linalg.LinAlgError("no sample is usable")
        order = np.arange(len(samples)) if even else generator(None).permutation(len(samples))
        log_ranks = np.log((order + 0.5) / len(samples), dtype=np.float32)
        return _Drawn(quantities, counted, MARGIN * self._least if even else np.inf, log_ranks)

    def _repay(self, individuals: int) -> bool:
        """Whether more samples can be drawn, and cost less than the engine would for so many."""
        model, count = self.question.density.model, DENSER * len(self.question.density.initial)
        drawn = DENSER if "_denser" in vars(self) else 1  # then most of the cost has been paid
        possible = model.runnable and model.vectorized and count <= MOST_SAMPLES
        possible = possible and is_affordable(self.first, count)
        return possible and individuals * drawn * WORTH_SAMPLES >= count

    @cached_property
    def _denser(self) -> "Sharing":
        """The same with more samples, for individuals whose readings are too precise for these."""
        density, model = self.question.density, self.question.density.model
        count = DENSER * len(density.initial)
        initial = Samples(model, sobol_normal(count, len(model.initial), generator(None)))
        ratio = density.ratio
        drawn = Updated.by_weighting(ratio, initial) if isinstance(ratio, Ratio) else None
        question = replace(self.question, density=replace(density, initial=initial, drawn=drawn))
        return replace(self, question=question)
