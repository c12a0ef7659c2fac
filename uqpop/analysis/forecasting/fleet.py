"""One pass of the engine over a fleet, which turns each part's futures into a row of numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from uqpop.analysis.forecasting.course import Course
from uqpop.analysis.forecasting.criteria import Criterion
from uqpop.analysis.forecasting.futures import BULK, Futures, sample_futures
from uqpop.analysis.forecasting.paths import Track
from uqpop.arrays import FloatArray, generator
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError
from uqpop.inference.density import PriorDensity
from uqpop.inference.dilution import diluted
from uqpop.inference.engine import Answer, answer
from uqpop.inference.error_draws import located
from uqpop.inference.fleet.question import Results
from uqpop.inference.linear import conjugate_noise
from uqpop.inference.methods import Solution
from uqpop.inference.refusals import trusted
from uqpop.inference.solving import FEW, SMALL, Request
from uqpop.inference.state import State
from uqpop.likelihood.noise.entries import noise_by_name
from uqpop.likelihood.samples import Samples
from uqpop.sampling.weights import resample

PAST = "past limit"
# Parts are followed together while their paths hold no more than this many numbers.
ROOM = 2**19


@dataclass(frozen=True)
class Parts:
    """Some parts with their futures: many, or one alone, whose arrays have no axis over parts."""

    measurements: Measurements
    answer: Answer
    track: Track
    futures: Futures


@dataclass(frozen=True)
class Job:
    """All that a worker needs. `describe` gives `width` numbers for each part."""

    density: PriorDensity
    criteria: tuple[Criterion, ...]
    seed: int
    describe: Callable[[Parts], FloatArray]
    width: int
    bulk: int = BULK  # the most samples to take from the engine
    inspection_noise: Any = None  # with it, the futures include readings

    @property
    def course(self) -> Course:
        """That of the first output, which gives the times and is the one to be inspected."""
        return self.criteria[0].course

    def __call__(self, measurements: Measurements, advance: Callable[[int], None]) -> Results:
        results = Results.blank(len(measurements), self.width)
        draws = self.bulk * (len(measurements.row) > SMALL)
        request = Request(seed=self.seed, draws=draws, forecasting=True)
        for batch in answer(self.density, measurements, request):
            for who, refusal in batch.refusals.items():
                results.status[who] = str(refusal)
            pending = [own for found in batch.answers for own in self._apart(found)]
            while pending:
                found = pending.pop()
                try:
                    for parts in self._followed(measurements, found):
                        status = np.where(parts.answer.atypical, "atypical", "ok")
                        results.numbers[parts.answer.who] = self.describe(parts)
                        status = np.where(parts.futures.is_past, PAST, status)
                        results.status[parts.answer.who] = status.tolist()
                except UqpopError as refusal:
                    pending += found.singly() if np.ndim(found.who) else ()
                    results.numbers[found.who], results.status[found.who] = np.nan, str(refusal)
            if len(batch.discounted.row):
                results.discounted.append((batch.who, batch.discounted))
            advance(len(batch.who))
        return results

    def _apart(self, found: Answer) -> Iterator[Answer]:
        noises = noise_by_name(self.course.model, self.inspection_noise or {}).items()
        alone = any(not kind.elementwise or kind.unknowns(name) for name, (_, kind) in noises)
        alone |= self.course.model.has_history or bool(self.course.random)
        return found.singly() if alone or not found.likelihood.independent else iter([found])

    def _followed(self, fleet: Measurements, found: Answer) -> Iterator[Parts]:
        measurements = fleet[np.atleast_1d(found.who)]
        samples, alone = found.solution.samples, not np.ndim(found.who)
        tracks = [criterion.track(measurements, samples, alone) for criterion in self.criteria]
        track = replace(tracks[0], others=tuple(tracks[1:]))
        if alone:
            yield self._sampled(measurements, found, track)
            return
        width = sum(own.knots.shape[-1] + len(own.earlier or ()) for own in tracks)
        step = max(1, ROOM // (self.bulk * width))
        for rows in np.array_split(np.arange(len(measurements)), -(-len(measurements) // step)):
            each: Any = found.who, found.likelihood, found.solution, found.p_value, found.atypical
            own = Answer(*(part[rows] for part in each))
            yield self._sampled(measurements[rows], own, track[rows])

    def _sampled(self, measurements: Measurements, found: Answer, track: Track) -> Parts:
        likelihood, rng = found.likelihood, generator(self.seed)
        state = State(found.solution, likelihood, likelihood.error)
        if not np.ndim(found.who):
            state = state.within(track.knot_sites, len(state.solution.samples), rng)
        weighted, log_tilt = state.solution.weighted, self._log_tilt(measurements, found)
        # The start of a Sobol sequence is as even as the whole. A part alone costs more anyway.
        rows: Any = slice(self.bulk * (1 if self.course.random or len(measurements) > FEW else 2))
        if not np.ndim(found.who) and found.solution.method != "importance":
            rows = resample(weighted.weights, self.bulk if self.course.random else 4 * BULK, rng)
            weighted = replace(weighted, weights=np.ones(len(weighted.weights)))
        scores, weights = weighted.scores[..., rows, :], weighted.weights[..., rows]
        weighted = replace(
            weighted,
            scores=scores,
            weights=weights / weights.sum(axis=-1, keepdims=True),
            log_tilt=weighted.log_tilt[..., rows] if len(measurements.row) else log_tilt(scores),
        )
        state = replace(
            state, solution=Solution(Samples(state.model, scores), weighted, "importance")
        )
        if np.ndim(found.who) and not trusted(state.solution.samples, track.knot_sites.table).all():
            raise UqpopError("Some samples lie where the model's runs failed.")
        # Conjugate noise changes the initial distribution itself, so its density is not this one.
        steered = None if conjugate_noise(likelihood) else log_tilt
        state = replace(state, error=located(state))
        futures = sample_futures(state, track, steered, self.seed, self.inspection_noise)
        return Parts(measurements, found, track, futures)

    def _log_tilt(
        self, measurements: Measurements, found: Answer
    ) -> Callable[[FloatArray], FloatArray]:
        if np.ndim(found.who):
            return partial(_log_tilt, self.density.of_many(measurements)[0]().log_ratio, found)
        density = diluted(self.density.of_individual(measurements), found.odds)
        return partial(_log_tilt, density.log_ratio, found)


def _log_tilt(
    log_ratio: Callable[[Samples], FloatArray], found: Answer, scores: FloatArray
) -> FloatArray:
    likelihood = found.likelihood
    samples = Samples(likelihood.error.model, scores)
    extra = scores[..., samples.scores.shape[-1] :]
    return log_ratio(samples) + likelihood.log_density(likelihood.outputs(samples, extra), extra)
