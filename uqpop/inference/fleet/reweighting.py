"""A group's posteriors from one set of weighted samples."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.distributions import SCORE_LIMIT
from uqpop.inference.fleet.group import Group
from uqpop.inference.fleet.interpolation import Solved
from uqpop.inference.fleet.pool import Pool
from uqpop.inference.fleet.question import STATISTICS, Question
from uqpop.inference.forecast import Forecast
from uqpop.inference.methods import Solution
from uqpop.inference.prediction import ROOM, predict
from uqpop.inference.readings import Sites
from uqpop.inference.refusals import IMPOSSIBLE, MOST_UNTRUSTED
from uqpop.population.samples import Samples
from uqpop.sampling.mixture import LOG_ROOT_2PI
from uqpop.sampling.target import Cloud

# The verdicts: answered; in need of other samples; or for `infer` to judge, since it may refuse.
DONE, SHORT, DOUBTFUL = range(3)
# The last columns of a result, which follow each quantity's statistics.
LOG_EVIDENCE, KL, LOG_SIZE = -3, -2, -1
# `infer` judges a row with this much weight where a prediction fails or a score is at its limit.
MOST_SUSPECT = 5e-4
# A quantity with less than this share of the samples' spread is as good as known.
CERTAIN = 1e-5
BATCH = 4096


@dataclass(frozen=True)
class Task:
    """What to compute for each row. With `question` None, that is only the evidence and the KL."""

    question: Question | None
    compiled: bool

    @property
    def width(self) -> int:
        """The number of columns in a result."""
        return len(self.question.header) if self.question else 3


def reweight(task: Task, group: Group, samples: Samples, cloud: Cloud, least: float) -> Solved:
    """Each row's result, and its verdict: `SHORT` below `least` effective samples."""
    pool, doubts = _pools(task.question, group, samples, cloud)
    if pool is None:
        return Solved(np.full((len(group), task.width), -np.inf), np.full(len(group), SHORT))
    level = task.question.level if task.question else 0.0
    levels, gain = np.array([1 - level, 1 + level]) / 2, _gain(task.question, group)

    def solve_batch(rows: IntArray) -> Solved:
        gauges = group.gauges(rows)
        totals, statistics = pool.summarise(gauges, levels, task.compiled)
        if gain is not None:
            shifts = (group.values[rows] - group.values[0]) @ gain.T
            statistics[:, -len(gain) :] += shifts[:, :, None] * [1, 0, 1, 1]
        # The best sample fits no worse than the average one.
        doubtful = special.chdtrc(len(group.sites), totals.misfit) < IMPOSSIBLE
        if doubts:
            doubtful |= (
                doubts.summarise(gauges, levels, task.compiled)[0].log_mass > totals.log_mass
            )
        size = cloud.efficiency * totals.size
        verdicts = np.where(size >= least, np.where(doubtful, DOUBTFUL, DONE), SHORT)
        log_evidence = totals.log_mass + (np.log(gauges.diagonals) - LOG_ROOT_2PI).sum(axis=1)
        # A short row's statistics are never used, so they need not be interpolated well.
        statistics[verdicts != DONE] = np.nan
        flat = statistics.reshape(len(rows), task.width - 3)
        return Solved(np.column_stack([flat, log_evidence, totals.kl, np.log1p(size)]), verdicts)

    def solve(rows: IntArray) -> Solved:
        parts = map(solve_batch, np.array_split(rows, 1 + len(rows) // BATCH))
        return Solved(*map(np.concatenate, zip(*parts, strict=True)))

    spreads = np.ptp(np.quantile(pool.quantities[::64], [0.1, 0.9], axis=0), axis=0)
    return group.solve(solve, partial(_scales, CERTAIN * spreads))


def _scales(least: FloatArray, numbers: FloatArray) -> FloatArray:
    """What each column's error is measured against. The effective size need only be rough."""
    sds = np.maximum(numbers[:, 1 : LOG_EVIDENCE : len(STATISTICS)], least)
    ones = np.ones(len(numbers))
    return np.column_stack([sds.repeat(len(STATISTICS), 1), ones, numbers[:, KL] / 2, 30 * ones])


def _pools(
    question: Question | None, group: Group, samples: Samples, cloud: Cloud
) -> tuple[Pool | None, Pool | None]:
    """The usable samples; and the doubtful ones, weighted to outweigh those where they matter."""
    outputs = group.sites.at(samples)
    alive = (cloud.weights > 0) & np.isfinite(outputs).all(axis=1)
    quantities, doubt = outputs[:, :0], np.zeros(len(samples))
    usable = alive
    if question:
        setting, model = group.sites.settings[0], samples.model
        trusted = model.trusted(samples.points(setting))
        quantities, sound = _quantities(question, group, samples, cloud)
        usable = alive & trusted & sound
        extreme = np.abs(samples.scores) > SCORE_LIMIT - 0.5
        suspect = ~sound | extreme.any(axis=1) if extreme.any() else ~sound
        doubt = np.where(trusted, suspect / MOST_SUSPECT, 1 / MOST_UNTRUSTED)

    def pool(kept: BoolArray, weights: FloatArray, columns: FloatArray) -> Pool | None:
        if not len(rows := np.flatnonzero(kept)):
            return None
        log_weights = np.log(weights[rows]) + cloud.log_evidence
        kept_outputs, kept_columns = (part.T.take(rows, axis=1).T for part in (outputs, columns))
        return Pool(kept_outputs, kept_columns, log_weights, cloud.log_tilt[rows])

    return (
        pool(usable, cloud.weights, quantities),
        pool(alive & (doubt > 0), cloud.weights * doubt, outputs[:, :0]),
    )


def _future(question: Question, group: Group) -> Sites:
    """Where the outputs are predicted."""
    model = question.prior.model
    own = dict(zip(model.conditions.names, group.sites.settings[0], strict=True))
    setting = np.array(list((own | dict(question.predict_conditions)).values()), float)
    columns = model.layout.locate(question.predicted)
    return Sites(columns, np.tile(setting, (len(columns), 1)))


def _quantities(
    question: Question, group: Group, samples: Samples, cloud: Cloud
) -> tuple[FloatArray, BoolArray]:
    """The parameters and the first row's predictions at each sample, and where all are known."""
    if not question.predicted:
        return samples.values, np.ones(len(samples), bool)
    setting = _future(question, group).settings[0]
    sound = samples.model.trusted(samples.points(setting))
    if not sound.any():
        return np.zeros((len(samples), len(question.inferred) + len(question.predicted))), sound
    solution = Solution(samples, replace(cloud, weights=sound / sound.sum()), "reweight")
    first = None if group.shared is None else group.likelihood(group.values[0], group.sds[0])
    parts, step = [samples.values], max(1, ROOM // len(samples) - Forecast.readings_needed(first))
    for start in range(0, len(question.predicted), step):
        names, rng = question.predicted[start : start + step], generator(question.seed)
        noise = question.predict_noise
        parts.append(predict(solution, first, group.error, names, noise, setting, rng).values)
    quantities = np.hstack(parts)
    return quantities, sound & np.isfinite(quantities).all(axis=1)


def _gain(question: Question | None, group: Group) -> FloatArray | None:
    """How the readings move the predictions through the model's error, which they share."""
    if not (question and question.predicted) or group.shared is None:
        return None
    future, seen, widths = _future(question, group), group.sites, group.widths[0]
    both = Sites(np.r_[future.columns, seen.columns], np.vstack([future.settings, seen.settings]))
    cross = group.error.covariance(both)[: len(future), len(future) :] / widths
    spread = (group.shared + np.diag(group.sds[0] ** 2)) / np.outer(widths, widths)
    return cross @ np.linalg.pinv(spread, 1e-10, hermitian=True) / widths
