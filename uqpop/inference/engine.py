"""From measurements to checked posteriors, for one individual or for many.

The rules for gross errors, atypical individuals and refusals are applied here, and only here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator
from uqpop.data.measurements import Measurements
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UnreachableError, UqpopError
from uqpop.inference.amortized import amortized
from uqpop.inference.density import PriorDensity
from uqpop.inference.dilution import blended, mixed
from uqpop.inference.linear import conjugate_noise
from uqpop.inference.methods import Solution, chosen
from uqpop.inference.problem import Problem, without_gross_errors
from uqpop.inference.refusals import (
    MOST_AT_LIMIT,
    at_limit,
    best_misfit,
    fit_probability,
    gap_probability,
    require_agreeing,
    require_few_sites,
    require_fit,
    require_in_range,
    require_latest_kept,
    require_proper,
    require_resolved,
    trusted,
    trusted_part,
)
from uqpop.inference.solving import Request, solutions
from uqpop.inference.typicality import ATYPICAL, USUAL, judged, ordinary_share, p_values
from uqpop.likelihood.batches import batches
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.samples import Samples
from uqpop.population.reading.covariates import is_empty
from uqpop.progress import working
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import resample

# A KL below this is rounding.
NOTHING = 1e-12


@dataclass(frozen=True)
class Answer:
    """The posterior of the individual at the position `who`, or those of an array of them."""

    who: Any
    likelihood: Likelihood
    solution: Solution
    p_value: Any
    atypical: Any
    odds: float = -np.inf  # the log odds of the initial distribution in the prior that was used
    untrusted: float = 0.0  # the share left out because the model is unknown there
    standard_kl: Any = np.nan  # that of ordinary Bayes, if it was asked for or found on the way

    def singly(self) -> Iterator["Answer"]:
        """An answer for each individual."""
        if not np.ndim(self.who):
            yield self
        for row in range(np.size(self.who) * np.ndim(self.who)):
            yield self[row]

    def __getitem__(self, rows: Any) -> "Answer":
        likelihood, solution = self.likelihood[rows], self.solution[rows]
        return Answer(self.who[rows], likelihood, solution, self.p_value[rows], self.atypical[rows])


@dataclass(frozen=True)
class Batch:
    """What became of some individuals."""

    who: IntArray
    answers: list[Answer]
    refusals: dict[int, UqpopError]
    discounted: Measurements  # of `who`, with only the readings that were gross errors


def answer(density: PriorDensity, measurements: Measurements, request: Request) -> Iterator[Batch]:
    """Every individual's posterior or refusal, batch by batch."""
    faults = measurements.faults
    request = replace(request, readings=request.readings or len(measurements.row))
    if density.law and measurements.covariates:
        faults = np.where(faults == "", density.law.coding.faults(measurements.covariates), faults)
    if len(faulty := np.flatnonzero(faults != "")):
        refusals = {who: UqpopError(faults[who]) for who in faulty.tolist()}
        yield Batch(faulty, [], refusals, measurements[faulty].only(faulty[:0]))
    # The prior of one who lacks a covariate has more components, which would slow the others.
    lacking = np.any([is_empty(own) for own in measurements.covariates.values()], axis=0)
    sound = np.flatnonzero(faults == "")
    pending = list(batches(measurements, sound, lacking, density.model))[::-1]
    while pending:
        who = pending.pop()
        part = measurements[who] if len(measurements) > 1 else measurements
        try:
            yield _batch(density, part, who, request)
        except (UqpopError, np.linalg.LinAlgError) as error:
            # What stops a batch is some individual's refusal, and halving finds whose.
            if len(who) > 1:
                pending += np.array_split(who, 2)
                continue
            if not isinstance(error, UqpopError):
                error = UqpopError(
                    "The readings or their noise differ too much in size to compute with."
                )
            yield Batch(who, [], {int(who[0]): error}, part.only(who[:0]))


def answer_one(
    density: PriorDensity, measurements: Measurements, request: Request
) -> tuple[Answer, Measurements]:
    """The answer for a fleet of one and its gross errors, or its refusal."""
    with working("Sampling the posterior"):
        (batch,) = answer(density, measurements, request)
    if batch.refusals:
        raise batch.refusals[0]
    return next(batch.answers[0].singly()), batch.discounted


def _batch(
    density: PriorDensity, measurements: Measurements, who: IntArray, request: Request
) -> Batch:
    if not len(measurements.row):
        return Batch(who, [unmeasured(density, measurements, who, request.seed)], {}, measurements)
    problem, gross = Problem.of(density, measurements, who), np.zeros(len(measurements.row), bool)
    method = chosen(problem.likelihood, request.method)
    size = len(density.model.initial) + len(problem.likelihood.unknowns)
    if request.starts is not None and request.starts.shape[1] == size:
        problem = replace(problem, starts=request.starts[None])
    elif method == "linear":  # which has one peak
        problem = replace(problem, starts=np.zeros((len(problem), 1, size)))
    elif method == "amortized":
        problem = amortized(problem)
    require_few_sites(problem.likelihood)
    try:
        require_resolved(problem.likelihood)
    except UqpopError:
        require_in_range(*problem.alone(0))  # a likelier cause, if it is one
        raise
    for row in range(len(problem) * bool(len(problem.likelihood.levels))):
        require_proper(problem.likelihood[row])
    if request.check:
        problem, gross = without_gross_errors(problem)
        require_agreeing(problem.likelihood)
        if request.forecasting:
            require_latest_kept(measurements, gross, density.model)
    batch = Batch(who, [], {}, measurements.only(gross))
    for part, p in judged(problem) if request.check else [(problem, p_values(problem))]:
        answers, refusals = _answered(part, p, request)
        batch.answers.extend(answers)
        batch.refusals.update(refusals)
    return batch


def _answered(
    problem: Problem, p: FloatArray, request: Request
) -> tuple[list[Answer], dict[int, UqpopError]]:
    """The answers and the refusals, given each individual's p-value."""
    who, density, method = problem.who, problem.density, chosen(problem.likelihood, request.method)
    answers, refusals = list[Answer](), dict[int, UqpopError]()
    # These two refuse for themselves what they cannot reach.
    checked = request.check and not conjugate_noise(problem.likelihood) and method != "abc"
    mixes = request.check and density.ratio is not None
    ordinary = ordinary_share(p) * mixes
    usual, doubtful = np.flatnonzero(ordinary < 1), dict[int, Solution | UqpopError]()
    for rows, found in solutions(problem[usual], request) if len(usual) else ():
        rows = usual[rows]
        if isinstance(found, UqpopError):
            doubtful[int(rows)] = found
            continue
        likelihood = problem.likelihood[rows]
        sound = ordinary[rows] == 0
        sound = sound & _is_sound(likelihood, found, checked) if sound.any() else sound
        result = Answer(who[rows], likelihood, found, p[rows], request.check & (p[rows] < ATYPICAL))
        if np.all(sound):
            answers.append(result)
        elif np.ndim(rows):
            answers.extend([result[sound]] if sound.any() else [])
            doubtful |= {int(rows[i]): found[i] for i in np.flatnonzero(~sound)}
        else:
            doubtful[int(rows)] = found
    if request.gain and answers:
        answers = _with_standard_kl(problem, answers, request)
    if len(rest := np.union1d(list(doubtful), np.flatnonzero(ordinary == 1)).astype(np.intp)):
        standard = _each(problem[rest].standard, request) if mixes else [None] * len(rest)
        for row, other in zip(rest.tolist(), standard, strict=True):
            try:
                own = problem.alone(row)
                result = _weighed(*own, doubtful.get(row), other, float(p[row]), checked)
                atypical = request.check and result.p_value < ATYPICAL
                answers.append(replace(result, who=who[row], atypical=atypical))
            except UqpopError as refusal:
                refusals[int(who[row])] = refusal
    return answers, refusals


def _with_standard_kl(problem: Problem, answers: list[Answer], request: Request) -> list[Answer]:
    """The answers with the KL of the same posteriors under the initial distribution."""
    if not problem.density.ratio:
        return [replace(own, standard_kl=own.solution.weighted.kl) for own in answers]
    rows = np.flatnonzero(np.isin(problem.who, np.hstack([own.who for own in answers])))
    kl, request = np.full(problem.who.max() + 1, np.nan), replace(request, check=False, rough=True)
    for some, found in solutions(standard := problem[rows].standard_nearby(), request):
        kl[standard.who[some]] = found.weighted.kl if isinstance(found, Solution) else np.nan
    return [replace(own, standard_kl=kl[own.who]) for own in answers]


def _is_sound(likelihood: Likelihood, solution: Solution, checked: bool) -> Any:
    """Whether each posterior clearly needs none of the closer looks that `_weighed` takes."""
    unknown = ~trusted(solution.samples, likelihood.sites.table)
    sound = np.vecdot(solution.weighted.weights, unknown) == 0 if unknown.any() else np.True_
    if not checked:
        return sound
    fits = fit_probability(likelihood, best_misfit(likelihood, solution)) >= USUAL
    return sound & fits & (at_limit(solution.weighted).max(axis=-1) <= MOST_AT_LIMIT)


def _each(problem: Problem, request: Request) -> list[Any]:
    """The solution or the refusal of each row."""
    each: dict[int, Solution | UqpopError] = {}
    for rows, found in solutions(problem, request):
        if isinstance(found, UqpopError) or not np.ndim(rows):
            each[int(rows)] = found
        else:
            each |= {row: found[i] for i, row in enumerate(rows.tolist())}
    return [each[row] for row in range(len(problem))]


def _weighed(
    density: PriorDensity,
    likelihood: Likelihood,
    population: Solution | UqpopError | None,
    ordinary: Solution | UqpopError | None,
    p: float,
    checked: bool,
) -> Answer:
    """One doubtful individual's answer, from its posteriors under the prior and the initial one."""
    solution, odds = population, -np.inf
    comparable = checked and likelihood.can_draw
    if comparable and isinstance(ordinary, Solution) and isinstance(population, Solution):
        # What only the initial distribution can fit is unusual, whatever the p-value missed.
        # The misfit that called for this look bounds that, so that it sets in without a jump.
        misfit = best_misfit(likelihood, population)
        gap = gap_probability(likelihood, misfit - best_misfit(likelihood, ordinary))
        p = min(p, float(max(gap, fit_probability(likelihood, misfit))))
    share = 0.0 if ordinary is None else float(ordinary_share(np.array(p)))
    if share == 1 or (
        isinstance(ordinary, Solution) and _is_unreachable(likelihood, population, checked)
    ):
        solution, odds, p = ordinary, np.inf, ATYPICAL / 2 if p >= ATYPICAL else p
    elif share and isinstance(population, Solution):
        solution = ordinary
        if isinstance(ordinary, Solution):
            solution, odds = blended(density, population, ordinary, share)
    if not isinstance(solution, Solution):
        raise solution or UqpopError("These data have no posterior.")
    if checked:
        try:
            require_fit(likelihood, solution)
        except UqpopError:
            require_in_range(density, likelihood)  # which names the cause more closely, if it can
            raise
    weighted, untrusted = trusted_part(
        solution.samples, solution.weighted, likelihood.sites.table, "posterior"
    )
    kl = ordinary.weighted.kl if isinstance(ordinary, Solution) else np.nan
    kl = kl if density.ratio and odds < np.inf else weighted.kl
    return Answer(
        0, likelihood, replace(solution, weighted=weighted), p, False, odds, untrusted, kl
    )


def _is_unreachable(likelihood: Likelihood, population: Any, checked: bool) -> bool:
    """Whether nothing in the population produces the data."""
    if isinstance(population, UqpopError):
        return checked and isinstance(population, UnreachableError)
    return checked and bool(at_limit(population.weighted).max() > MOST_AT_LIMIT)


def unmeasured(
    density: PriorDensity, measurements: Measurements, who: IntArray, seed: int, count: int = 4096
) -> Answer:
    """The answer for individuals with no reading: `count` draws of each one's prior."""
    priors, error = density.of_many(measurements)
    if measurements.covariates and density.ratio:
        scores = priors().mixture.draw_each(count, seed).clip(-SCORE_LIMIT, SCORE_LIMIT)
    else:
        scores = density.samples.scores[:count]
        if np.ptp(weights := density.weighted.weights) or density.weighted.efficiency < 1:
            scores = density.samples.scores[resample(weights, count, generator(seed))]
        scores = np.broadcast_to(scores, (len(who), *scores.shape))
    even, none = np.full(scores.shape[:2], 1 / scores.shape[1]), np.zeros(len(who))
    weighted = WeightedSample(scores, even, 0 * even, none, none)
    solution = Solution(Samples(density.model, weighted.scores), weighted, "reweight")
    return Answer(who, Likelihood.of(measurements, error), solution, np.nan + none, none > 0)


def log_evidence(
    density: PriorDensity, measurements: Measurements, request: Request, odds: float
) -> float:
    """One individual's, under the prior diluted with the initial distribution at these log odds."""
    one, other = (
        answer_one(own, measurements, request)[0].solution.weighted.log_evidence if needed else 0.0
        for own, needed in ((density, odds < np.inf), (density.standard, odds > -np.inf))
    )
    return float(mixed(one, other, odds))


def relative_gain(kl: Any, standard_kl: Any) -> Any:
    """Equation 29 of White and others (2024); infinite if only the population taught anything."""
    gain = np.subtract(kl, standard_kl) / np.maximum(standard_kl, NOTHING)
    return np.where(standard_kl <= NOTHING, np.where(kl > NOTHING, np.inf, 0.0), gain)
