"""A shortcut for many individuals who were read at the same sites: the prior's samples serve all.

It computes what reweighting does in the engine, and leaves to the engine every individual who is
fitted poorly, or keeps too few samples.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements
from uqpop.inference.engine import relative_gain
from uqpop.inference.fleet.pool import WORTH_COMPILING
from uqpop.inference.fleet.question import Question
from uqpop.inference.fleet.sharing import Sharing, is_affordable
from uqpop.inference.methods import Solution
from uqpop.inference.problem import MOST_REWEIGHTED, Problem
from uqpop.inference.refusals import FINEST, IMPOSSIBLE, fit_probability, gap_probability
from uqpop.inference.typicality import USUAL, ordinary_share, p_values
from uqpop.sampling.weights import pieces

# Interpolation solves about this many individuals of a fleet that differs in one reading.
KNOTS = 500


@dataclass(frozen=True)
class Reweighting:
    """The individuals in `measurements`, and the samples that they share."""

    measurements: Measurements
    sharing: Sharing

    @classmethod
    def of(cls, question: Question, measurements: Measurements) -> "Reweighting | None":
        """The shortcut, if it applies to these individuals, who share their sites."""
        model, sds = question.density.model, measurements.sd.reshape(len(measurements), -1)
        if np.isnan(sds).any() or max(sds.shape[1], len(question.predicted)) > MOST_REWEIGHTED:
            return None
        if question.request.method not in ("auto", "amortized") or model.has_history:
            return None
        sharpest, alike = np.array([sds.min(axis=1).argmin()]), not np.ptp(sds, axis=0).any()
        problem = Problem.of(question.density, measurements[sharpest], sharpest)
        # Predictions follow the readings through a shared error, by a gain that their noise sets.
        tied = question.predicted and problem.likelihood.at_sites.sd.any() and not alike
        first, samples = problem.likelihood[0], len(question.density.samples)
        costly = model.vectorized and problem.can_climb and not is_affordable(first, samples)
        if tied or problem.has_local_error or costly:
            return None
        knots = alike and sds.shape[1] == 1
        work = min(len(sds), KNOTS if knots else len(sds)) * samples
        return cls(measurements, Sharing(question, first, work > WORTH_COMPILING))

    def answers(self, rows: IntArray) -> tuple[IntArray, FloatArray]:
        """The positions among these `rows` that the shortcut serves, and their numbers."""
        density = self.sharing.question.density
        problem = Problem.of(density, self.measurements[rows], rows)
        likelihood, normal = problem.likelihood, problem.likelihood.normal
        found, p = self.sharing.blank(len(rows)), np.full(len(rows), np.nan)
        # One site's p-value is known beforehand; that of more is sought from the posterior's mean.
        p = p_values(problem) if len(likelihood.sites) == 1 else p
        self.sharing.fill(found, np.flatnonzero(~(p < USUAL) | (not density.ratio)), normal)
        climbing = np.flatnonzero(found.served & (len(likelihood.sites) > 1))
        for part in pieces(len(climbing), len(density.model.initial) ** 2):
            some = climbing[part]
            p[some] = _p_values(problem[some], found.statistics[some, :, 0])
        if likelihood.error.notes:  # which the engine widens for each unusual individual
            found.served[p < USUAL] = False
        elif density.ratio:
            self.sharing.fill(found, np.flatnonzero(p < USUAL), normal, ordinary_share(p))
        # The best sample fits better than the average one by about one for each direction.
        best = (found.misfit - 1).clip(0)
        served = found.served & (normal.widths >= FINEST * np.abs(normal.means)).all(axis=1)
        served &= np.where(
            p >= USUAL,
            fit_probability(likelihood, best) >= USUAL,
            gap_probability(likelihood, best) >= np.maximum(p, IMPOSSIBLE),
        )
        # Data that teach next to nothing have a KL below the sums' rounding.
        served &= found.standard_kl > 1e-3 if density.ratio else True
        statistics = found.statistics
        if self.sharing.question.predicted:
            shifts = (normal.means - self.sharing.first.normal.means) @ self._gain
            moved = np.arange(statistics.shape[2]) != 1
            statistics[:, len(density.model.initial) :] += shifts[:, :, None] * moved
        evidence = found.log_mass + likelihood.constant
        gain, flat = relative_gain(found.kl, found.standard_kl), statistics.reshape(len(rows), -1)
        return np.flatnonzero(served), np.column_stack([flat, evidence, gain, p])[served]

    @cached_property
    def _gain(self) -> FloatArray:
        """How each reading moves the predictions through the error that they share."""
        sharing, first, normal = self.sharing, self.sharing.first, self.sharing.first.normal
        if not first.at_sites.sd.any():
            return np.zeros((len(normal.means), len(sharing.question.predicted)))
        prior = Solution.of_prior(sharing.question.density)
        one = prior.subset(np.array([prior.weighted.weights.argmax()]))
        steps = np.vstack([0 * normal.widths, np.diag(normal.widths)])
        moved = (replace(first, normal=replace(normal, means=normal.means + s)) for s in steps)
        centres = np.vstack([sharing.draws(one, likelihood).centre for likelihood in moved])
        return (centres[1:] - centres[0]) / normal.widths[:, None]


def _p_values(problem: Problem, means: FloatArray) -> FloatArray:
    initial = problem.density.model.initial
    starts = np.nan_to_num(initial.to_scores(means[:, : len(initial)]))[:, None]
    climbs = problem.can_climb and problem.is_smooth
    p = p_values(problem.roughly_from(starts) if climbs else problem)
    if len(rows := np.flatnonzero(p < USUAL)):  # a climb from the mean may miss the highest peak
        p[rows] = p_values(problem[rows])
    return p
