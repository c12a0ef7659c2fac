"""The answers for a group, by the same rules as `answer` and from the same samples."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import BoolArray, generator
from uqpop.inference.background import Background
from uqpop.inference.fleet.group import Group
from uqpop.inference.fleet.interpolation import Solved
from uqpop.inference.fleet.pool import WORTH_COMPILING
from uqpop.inference.fleet.question import Answers, Question
from uqpop.inference.fleet.rescue import rescue
from uqpop.inference.fleet.reweighting import DONE, KL, LOG_EVIDENCE, SHORT, Task, reweight
from uqpop.inference.fleet.usualness import p_values
from uqpop.inference.methods import FEW_DIMENSIONS, enough
from uqpop.inference.refusals import IMPOSSIBLE_SDS
from uqpop.inference.typicality import ATYPICAL

# Samples other than `infer`'s own must fix an interval's ends to about 0.01 standard deviations.
# That takes fewer of them in few dimensions, where Sobol points do better than their number says.
RESCUED_IN_FEW, RESCUED = 8000, 24_000
# Ordinary Bayes is needed only for its KL, which these many samples fix to about 1%.
ENOUGH_FOR_KL, FIRST_SAMPLES = 300, 2**14
# A row whose noise is this many times an output's range, or far less than it, is left to `infer`.
NOISE_RANGE = 1e3
# Interpolation solves about this many rows for each width of the noise that the readings span.
KNOTS_PER_WIDTH = 12


def answer_group(question: Question, group: Group) -> Answers:
    """Every row's answer. Those that only `infer` can answer, or refuse, have an empty status."""
    background, answers = question.prior.background, question.blank(len(group))
    rows = np.flatnonzero(_in_range(background, group))
    if not len(rows):
        return answers
    group, rng = group[rows], generator(question.seed)
    p = p_values(background, group)
    compiled = _work(question, group) > WORTH_COMPILING
    for atypical, status in ((False, "ok"), (True, "atypical")):
        chosen = np.flatnonzero((p < ATYPICAL) == atypical)
        # Whether a rare reading is the individual's doing or a learned error's is `infer`'s to say.
        if not len(chosen) or (atypical and background.error.learned):
            continue
        basis, part = background.standard if atypical else background, group[chosen]
        numbers, verdicts = _posteriors(Task(question, compiled), part, basis, rng)
        done, gain = verdicts == DONE, np.zeros(len(part))
        if basis.ratio and done.any():
            standard = _standard(Task(None, compiled), part[done], basis.standard, rng)
            standard_kl = standard.numbers[:, KL]
            with np.errstate(divide="ignore", invalid="ignore"):
                gain[done] = numbers[done, KL] / standard_kl - 1
            # Data that teach next to nothing have a KL below the sums' rounding.
            done[done] = (standard.verdicts == DONE) & (standard_kl > 1e-3)
        numbers[:, LOG_EVIDENCE + 1], numbers[:, LOG_EVIDENCE + 2] = gain, p[chosen]
        answers.put(rows[chosen], Answers(numbers, np.array(["", status], object)[1 * done]))
    return answers


def _posteriors(task: Task, group: Group, basis: Background, rng: np.random.Generator) -> Solved:
    own, new = ENOUGH_FOR_KL, 2 * ENOUGH_FOR_KL
    if task.question:
        dimension = len(basis.model.initial)
        own, new = enough(dimension), RESCUED_IN_FEW if dimension <= FEW_DIMENSIONS else RESCUED
        # Each sample carries one draw of a predicted measurement's noise.
        if task.question.predict_noise:
            own = new = RESCUED
    solved = reweight(task, group, basis.samples, basis.cloud, own)
    rescue(task, group, basis, solved, new, rng)
    return solved


def _standard(task: Task, group: Group, basis: Background, rng: np.random.Generator) -> Solved:
    """`_posteriors` for the KL alone, for which the first samples of the sequence often serve."""
    if group.is_line or len(basis.samples) <= FIRST_SAMPLES:
        return _posteriors(task, group, basis, rng)
    weights = np.where(np.arange(len(basis.samples)) < FIRST_SAMPLES, 1 / FIRST_SAMPLES, 0.0)
    least = enough(len(basis.model.initial)) / 2
    solved = reweight(task, group, basis.samples, replace(basis.cloud, weights=weights), least)
    if (short := solved.verdicts == SHORT).any():
        solved.numbers[short], solved.verdicts[short] = _posteriors(task, group[short], basis, rng)
    return solved


def _in_range(background: Background, group: Group) -> BoolArray:
    """Which rows `require_in_range` lets pass without a search, and have noise of a sane size."""
    outputs = group.sites.at(background.initial)
    low, high = np.fmin.reduce(outputs), np.fmax.reduce(outputs)
    slack = IMPOSSIBLE_SDS * group.widths
    inside = (group.centred >= low - slack) & (group.centred <= high + slack)
    span = np.where(high > low, high - low, np.median(group.widths, axis=0))
    sane = (group.widths < NOISE_RANGE * span) & (group.widths > span / NOISE_RANGE**3)
    return (inside & sane).all(axis=1)


def _work(question: Question, group: Group) -> float:
    """About how many weights the group's answers will take."""
    rows = float(len(group))
    if group.is_line:
        rows = min(rows, KNOTS_PER_WIDTH * (1 + np.ptp(group.values) / group.widths[0, 0]))
    passes = 1 + len(question.inferred) + len(question.predicted)
    return rows * passes * len(question.prior.background.samples)
