"""A shortcut for many individuals who were read at the same sites: the prior's samples serve all.

It computes what reweighting does in the engine, and leaves to the engine every individual who is
unusual, is fitted poorly, or keeps too few samples.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.data.measurements import Measurements
from uqpop.distributions import SCORE_LIMIT
from uqpop.inference.density import PriorDensity
from uqpop.inference.engine import relative_gain
from uqpop.inference.fleet.pool import WORTH_COMPILING, Gauges, Pool
from uqpop.inference.fleet.question import Question
from uqpop.inference.methods import Solution, enough
from uqpop.inference.problem import MOST_REWEIGHTED, Problem
from uqpop.inference.refusals import FINEST, fit_probability, trusted
from uqpop.inference.sources import Draws
from uqpop.inference.state import State
from uqpop.inference.typicality import USUAL, p_values
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.population.ratio import Ratio, Updated
from uqpop.sampling.mixture import LOG_ROOT_2PI

BATCH = 2048
# The engine judges an individual with this much weight where the model is unknown or undefined.
MOST_SUSPECT = 5e-4
# Ordinary Bayes is needed only for its KL, which so many effective samples fix to about 1%. The
# first samples of the sequence usually give them.
ENOUGH_FOR_KL, FIRST_SAMPLES = 300, 2**14
# A predicted measurement has one draw of noise for each sample, and so needs more of them.
ENOUGH_WITH_NOISE = 24_000
# Interpolation solves about this many individuals of a fleet that differs in one reading.
KNOTS = 500
# If this many individuals keep too few samples, so many times as many are drawn, up to a limit.
WORTH_MORE, DENSER, MOST_SAMPLES = 64, 8, 2**19


@dataclass(frozen=True)
class Reweighting:
    """The individuals in `measurements`, with the likelihood of the `first` of them."""

    question: Question
    measurements: Measurements
    first: Likelihood

    @classmethod
    def of(cls, question: Question, measurements: Measurements) -> "Reweighting | None":
        """The shortcut, if it applies to these individuals, who share their sites."""
        model, sds = question.density.model, measurements.sd.reshape(len(measurements), -1)
        if np.isnan(sds).any() or max(sds.shape[1], len(question.predicted)) > MOST_REWEIGHTED:
            return None
        if question.request.method != "auto" or model.has_history:
            return None
        sharpest = np.array([sds.min(axis=1).argmin()])
        problem = Problem.of(question.density, measurements[sharpest], sharpest)
        # Predictions follow the readings through a shared error, by a gain that their noise sets.
        tied = (
            question.predicted
            and problem.likelihood.at_sites.sd.any()
            and np.ptp(sds, axis=0).any()
        )
        return (
            None
            if tied or problem.has_local_error
            else cls(question, measurements, problem.likelihood[0])
        )

    def answers(self, rows: IntArray) -> tuple[IntArray, FloatArray]:
        """The positions among these `rows` that the shortcut serves, and their numbers."""
        starts = range(0, len(rows), BATCH)
        found = [self._batch(rows[start : start + BATCH]) for start in starts]
        served = np.concatenate([served for served, _ in found])
        numbers = np.vstack([numbers for _, numbers in found])
        left = np.flatnonzero(~served & (numbers[:, -1] >= USUAL))
        if len(left) >= WORTH_MORE and self._denser:
            more, numbers[left[more]] = self._denser.answers(rows[left])
            served[left[more]] = True
        return np.flatnonzero(served), numbers[served]

    @cached_property
    def _denser(self) -> "Reweighting | None":
        """The same with more samples, for individuals whose readings are too precise for these."""
        density, model = self.question.density, self.question.density.model
        count = DENSER * len(density.initial)
        if count > MOST_SAMPLES or not (model.runnable and model.vectorized):
            return None
        initial = Samples(model, sobol_normal(count, len(model.initial), generator(None)))
        ratio = density.ratio
        drawn = Updated.by_weighting(ratio, initial) if isinstance(ratio, Ratio) else None
        question = replace(self.question, density=replace(density, initial=initial, drawn=drawn))
        return replace(self, question=question)

    def _batch(self, rows: IntArray) -> tuple[BoolArray, FloatArray]:
        question, density = self.question, self.question.density
        problem = Problem.of(density, self.measurements[rows], rows)
        likelihood, (pool, doubts), size = (
            problem.likelihood,
            self._pools,
            len(density.model.initial),
        )
        gauges = _gauges(likelihood)
        totals, statistics = pool.summarise(gauges, question.levels, self._compiled)
        if len(likelihood.sites) > 1:
            means = np.nan_to_num(density.model.initial.to_scores(statistics[:, :size, 0]))
            problem = replace(problem, starts=means[:, None])
        p = p_values(problem)
        if len(question.predicted):
            shifts = (gauges.readings - self.first.normal.means) @ self._gain
            statistics[:, size:] += shifts[:, :, None] * (np.arange(statistics.shape[2]) != 1)
        least = ENOUGH_WITH_NOISE if question.predict_noise else enough(size)
        served = (p >= USUAL) & (density.weighted.efficiency * totals.size >= least)
        # The best sample fits better than the average one by about one for each direction.
        served &= fit_probability(likelihood, (totals.misfit - 1).clip(0)) >= USUAL
        served &= (likelihood.normal.widths >= FINEST * np.abs(gauges.readings)).all(axis=1)
        if doubts:
            served &= (
                doubts.summarise(gauges, question.levels, self._compiled)[0].log_mass
                < totals.log_mass
            )
        standard_kl, short = totals.kl.copy(), np.flatnonzero(served) if density.ratio else rows[:0]
        for standard in self._standard_pools if len(short) else ():
            others = standard.summarise(gauges[short], question.levels, self._compiled)[0]
            standard_kl[short], short = others.kl, short[others.size < ENOUGH_FOR_KL]
        served[short] = False
        # Data that teach next to nothing have a KL below the sums' rounding.
        served &= standard_kl > 1e-3 if density.ratio else True
        evidence = totals.log_mass + (np.log(gauges.diagonals) - LOG_ROOT_2PI).sum(axis=1)
        gain, flat = relative_gain(totals.kl, standard_kl), statistics.reshape(len(rows), -1)
        return served, np.column_stack([flat, evidence, gain, p])

    @cached_property
    def _compiled(self) -> bool:
        """Whether the work repays loading the compiled kernel."""
        count, sds = len(self.measurements), self.measurements.sd
        count = min(count, KNOTS) if len(sds) == count and not np.ptp(sds) else count
        passes = 1 + len(self.question.inferred) + len(self.question.predicted)
        return count * passes * len(self.question.density.samples) > WORTH_COMPILING

    def _pool(
        self, density: PriorDensity, weights: FloatArray, quantities: FloatArray
    ) -> Pool | None:
        outputs, weighted = self.first.expected(density.samples), density.weighted
        if not len(rows := np.flatnonzero((weights > 0) & np.isfinite(outputs).all(axis=1))):
            return None
        outputs, quantities = (part.T.take(rows, axis=1).T for part in (outputs, quantities))
        log_weights = np.log(weights[rows]) + weighted.log_evidence
        return Pool(outputs, quantities, log_weights, weighted.log_tilt[rows])

    @cached_property
    def _standard_pools(self) -> list[Pool]:
        standard, pools = self.question.density.standard, []
        for count in sorted({min(FIRST_SAMPLES, len(standard.samples)), len(standard.samples)}):
            weights = (np.arange(len(standard.samples)) < count) / count
            pools.append(self._pool(standard, weights, standard.samples.scores[:, :0]))
        return list(filter(None, pools))

    @cached_property
    def _pools(self) -> tuple[Pool, Pool | None]:
        """The usable samples; and the suspect ones, weighted to outweigh them if they matter."""
        density = self.question.density
        samples, weights = density.samples, density.weighted.weights
        sound = trusted(samples, self.first.sites.table) & (
            np.abs(samples.scores) < SCORE_LIMIT - 0.5
        ).all(axis=1)
        quantities = samples.values
        if self.question.predicted:
            (draws := self._draws(self._prior, self.first)).add_noise()
            quantities = np.hstack([quantities, draws.values()])
            sound &= np.isfinite(quantities).all(axis=1) & trusted(samples, draws.sites.table)
        if not (pool := self._pool(density, weights * sound, quantities)):
            raise np.linalg.LinAlgError("no sample is usable")
        return pool, self._pool(density, weights * ~sound / MOST_SUSPECT, quantities[:, :0])

    def _draws(self, solution: Solution, likelihood: Likelihood) -> Draws:
        question, state = self.question, State(solution, likelihood, likelihood.error)
        sites, rng = question.future_sites(likelihood.sites), generator(question.request.seed)
        return Draws(state, sites, question.predict_noise, rng, jointly=False)

    @property
    def _prior(self) -> Solution:
        return Solution(self.question.density.samples, self.question.density.weighted, "reweight")

    @cached_property
    def _gain(self) -> FloatArray:
        """How each reading moves the predictions through the error that they share."""
        normal, one = self.first.normal, np.array([self.question.density.weighted.weights.argmax()])
        if not self.first.at_sites.sd.any():
            return np.zeros((len(normal.means), len(self.question.predicted)))
        steps = np.vstack([0 * normal.widths, np.diag(normal.widths)])
        moved = (
            replace(self.first, normal=replace(normal, means=normal.means + step)) for step in steps
        )
        centres = np.vstack(
            [self._draws(self._prior.subset(one), likelihood).centre for likelihood in moved]
        )
        return (centres[1:] - centres[0]) / normal.widths[:, None]


def _gauges(likelihood: Likelihood) -> Gauges:
    normal, loadings = likelihood.normal, likelihood.at_sites.loadings
    if not loadings.size or loadings.shape[1] == 1:
        return Gauges(normal.means, 1 / np.hypot(normal.widths, np.linalg.norm(loadings, axis=2)))
    scaled = loadings / normal.widths[..., None]
    factors = np.linalg.cholesky(scaled @ scaled.mT + np.eye(loadings.shape[1]))
    return Gauges(normal.means, np.tril(np.linalg.inv(factors)) / normal.widths[:, None, :])
