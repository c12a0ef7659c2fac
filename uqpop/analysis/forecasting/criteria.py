"""The ways to fail: each limit, with the side that it is met from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uqpop.analysis.forecasting.course import Course
from uqpop.analysis.forecasting.limits import Limit
from uqpop.analysis.forecasting.paths import Track
from uqpop.arrays import FloatArray
from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError, require_known
from uqpop.inference.density import PriorDensity
from uqpop.inference.engine import unmeasured
from uqpop.inference.life import DIRECTIONS, require_approach, trend
from uqpop.likelihood.samples import Samples

# So many draws of the prior show whether the output rises or falls.
TREND_DRAWS = 64


@dataclass(frozen=True)
class Criterion:
    """One way to fail: an output's course, its limit, and 1 if that is reached from below."""

    course: Course
    limit: Limit
    sign: int

    def track(self, measurements: Measurements, samples: Samples, alone: bool) -> Track:
        """What lies ahead of these parts, or of the one part `alone`."""
        course = self.course
        sites, times = course.ahead(measurements)
        track = Track(
            *(course, sites, times, np.broadcast_to(np.arange(len(sites)), times.shape)),
            self.limit.of_rows(measurements.origin[course.present(measurements)]),
            *(self.limit.law, self.sign),
            len(measurements.owner) if course.model.has_history else 1,
            course.known_past(measurements),
        )
        return (track[0] if alone else track).thinned(samples)


def criteria_of(
    density: PriorDensity,
    limits: Sequence[tuple[Course, Limit]],
    measurements: Measurements,
    direction: str | Mapping[str, str],
) -> tuple[Criterion, ...]:
    """The limits, each met from the side that the user states, or else by the prior's trend."""
    ways = dict.fromkeys((course.output for course, _ in limits), "auto")
    given = direction if isinstance(direction, Mapping) else dict.fromkeys(ways, direction)
    require_known(given, ways, "output with a limit")
    require_known(given.values(), DIRECTIONS, "direction")
    ways, found = ways | dict(given), []
    for course, limit in limits:
        try:
            sign = DIRECTIONS[ways[course.output]] or _trend(density, course, limit, measurements)
        except UqpopError as refusal:
            words = [str(refusal)]
            if len(limits) > 1:
                words.append(f'For this output alone, write direction={{"{course.output}": ...}}.')
            if limit.values.ndim:
                words.append("Parts with limits on different sides need a forecast each.")
            raise UqpopError(" ".join(words)) from None
        found.append(Criterion(course, limit, sign))
    return tuple(found)


def _trend(density: PriorDensity, course: Course, limit: Limit, measurements: Measurements) -> int:
    """That of the youngest part whose output moves. It must suit the nearest limit too."""
    sound, rows = np.flatnonzero(measurements.faults == ""), course.present(measurements)
    levels = limit.of_rows(measurements.origin[rows])

    def drawn(part: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        one = measurements[who := np.array([part])]
        found = unmeasured(density, one.only(who[:0]), who, 0, TREND_DRAWS).solution
        ahead, past = (
            own.at(found.samples)[0] for own in (course.ahead(one)[0], course.so_far(one))
        )
        return ahead, past, found.weighted.weights[0]

    by_age = sound[np.argsort(course.row_times(measurements)[rows][sound], kind="stable")]
    for part in by_age[np.geomspace(1, len(by_age), 8).round().astype(np.intp) - 1]:
        ahead, past, weights = drawn(part)
        if np.nan_to_num(np.diff(ahead)).any():
            break
    sign = trend(ahead, weights, course.output)
    require_approach(past, weights, levels[part], sign, course.output)
    if levels[other := by_age[(sign * levels[by_age]).argmin()]] != levels[part]:
        require_approach(*drawn(other)[1:], levels[other], sign, course.output)
    return sign
