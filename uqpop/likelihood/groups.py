"""Readings that share a noise model, other than exact ones with plain normal noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.measurements import Measurements, middles, offsets_of, padded
from uqpop.distributions import Initial, Law
from uqpop.errors import UqpopError
from uqpop.likelihood.noise import Correlated, Embedded, KennedyOHagan, Noise, Normal, Places
from uqpop.likelihood.noise.base import same
from uqpop.likelihood.noise.entries import positions_in
from uqpop.likelihood.noise.independent import Scaled
from uqpop.likelihood.noise.widened import equivalent_variance, widened
from uqpop.likelihood.ranges import log_between, moments_between
from uqpop.models import Model

# Normal scores are differenced over up to this many widths of the noise, so that tails count;
# and log densities over the second number, which rounds off a kink.
SLOPE_STEP, PULL_STEP = 3.0, 0.25


@dataclass(frozen=True)
class _Stated(Scaled):
    """Normal noise with a standard deviation for each reading of each individual."""

    sd: FloatArray

    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.sd


@dataclass(frozen=True)
class Group:
    """Arrays have shape (readings,), or (individuals, readings) with `taken` marking the real ones.

    `truth` has shape (..., samples, readings), and `unknowns` (..., samples, the noise's own).
    """

    name: str
    kind: Noise
    places: Places | None  # of one individual's readings, if the noise depends on them
    reading: IntArray  # the position among the measurements
    site: IntArray
    low: FloatArray
    high: FloatArray
    sd: FloatArray
    taken: BoolArray
    excess: FloatArray  # the variance of the model's error that the noise stands for too

    def __getitem__(self, individuals: Any) -> "Group":
        parts = self.reading, self.site, self.low, self.high, self.sd, self.taken, self.excess
        return Group(self.name, self.kind, self.places, *(part[individuals] for part in parts))

    @cached_property
    def noise(self) -> Noise:
        """The noise of these readings."""
        noise = _Stated(self._each(self.sd)) if isinstance(self.kind, Normal) else self.kind
        excess = self._each(self.excess) if self.places is None else np.atleast_2d(self.excess)[0]
        return widened(noise, excess) if excess.any() else noise

    @cached_property
    def ranged(self) -> bool:
        """Whether any reading is a range."""
        return bool((self.low != self.high).any())

    @cached_property
    def values(self) -> FloatArray:
        """The readings; for a range, its middle or its one finite end."""
        return middles(self.low, self.high) if self.ranged else self.low

    @property
    def variance_stated(self) -> Any:
        """How much of a table's unexplained scatter the noise accounts for, in each reading."""
        return (
            self.sd**2 if isinstance(self.kind, Normal) else self.kind.variance_stated(self.values)
        )

    def _each(self, array: np.ndarray) -> np.ndarray:
        return array if array.ndim == 1 else array[:, None]

    def _call(
        self, method: str, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> Any:
        call = getattr(self.noise, method)
        if self.places is None or truth.ndim == 2:
            return call(self._each(values), truth, unknowns)
        count = truth.shape[0] * truth.shape[1]  # all these rows are one individual's
        found = call(values[0], truth.reshape(count, -1), unknowns.reshape(count, -1))
        return found.reshape(*truth.shape[:2], *found.shape[1:])

    def _own(self, terms: FloatArray) -> FloatArray:
        return terms if self.taken.all() else np.where(self._each(self.taken), terms, 0.0)

    def _ends(self, truth: FloatArray, unknowns: FloatArray) -> list[FloatArray]:
        """The normal scores of each reading's two ends."""
        found = []
        for end, side in (self.low, -np.inf), (self.high, np.inf):
            scores = self._call(
                "to_scores", np.where(np.isinf(end), self.values, end), truth, unknowns
            )
            open_ended = self._each(np.isinf(end)) | (np.isnan(scores) & np.isfinite(truth))
            found.append(np.where(open_ended, side, scores))
        return found

    def log_likelihood(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The log density of the exact readings and probability of the ranges, (..., samples)."""
        if not self.noise.independent:
            return self._call("log_likelihood", self.values, truth, unknowns)
        return self._own(self._log_terms(truth, unknowns)).sum(axis=-1)

    def _log_terms(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        terms = self._call("log_densities", self.values, truth, unknowns)
        if self.ranged:
            ranged = np.broadcast_to(self._each(self.low != self.high), terms.shape)
            terms[ranged] = log_between(*(end[ranged] for end in self._ends(truth, unknowns)))
        return terms

    def residuals(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The readings' smooth departures, in units of their noise."""
        residuals = self._call("residuals", self.values, truth, unknowns)
        if self.ranged:
            ranged = np.broadcast_to(self._each(self.low != self.high), residuals.shape)
            ends = (end[ranged] for end in self._ends(truth, unknowns))
            residuals[ranged] = moments_between(*ends)[0]
        return self._own(residuals)

    def to_scores(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The readings as standard normal scores; for a range, the one in it nearest to zero."""
        if self.ranged:
            return self._own(np.clip(0, *self._ends(truth, unknowns)))
        return self._own(self._call("to_scores", self.values, truth, unknowns))

    def misses(self, truth: FloatArray, unknowns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """How far each reading lies from what the others foretell, over its sd; and that sd."""
        if isinstance(self.noise, Correlated):
            precision = np.linalg.inv(self.noise.covariance)
            sds = np.broadcast_to(precision.diagonal() ** -0.5, self.values.shape)
            return (self._each(self.values) - truth) @ precision * self._each(sds), sds
        sds = np.sqrt(self.variance_stated + self.excess)
        if isinstance(self.kind, Normal):
            return self.residuals(truth, unknowns), sds
        widths = np.sqrt(equivalent_variance(self.kind, self.values) + self.excess)
        return self.residuals(truth, unknowns) * self._each(widths / sds), sds

    def resolution(self, unknowns: FloatArray) -> FloatArray:
        """About one standard deviation of each reading, for one row of `unknowns`."""
        if isinstance(self.kind, Normal):
            return self.sd
        values = self.values if self.places is None else self.values.ravel()
        return np.broadcast_to(self.kind.resolution(values, unknowns), self.values.shape)

    def as_normal(
        self, truth: FloatArray, unknowns: FloatArray, patterns: int
    ) -> tuple[FloatArray, FloatArray]:
        """Values and precisions of normal readings that act as these do near one `truth`.

        The fewer `patterns` they have to fix, the nearer it will stay.
        """
        width = self.resolution(unknowns[(0,) * (unknowns.ndim - 2)])
        loose = np.sqrt((patterns / self.taken.sum(axis=-1, keepdims=True)).clip(max=1))
        near, step = PULL_STEP * width, SLOPE_STEP * loose * width
        with np.errstate(all="ignore"):
            mean, behind, ahead = (
                self._call("to_scores", self.values, truth + side * self._each(step), unknowns)
                for side in (0, -1, 1)
            )
            # Relative noise is all but infinitely steep towards zero, so the widths are averaged.
            widths = (np.fmax(step / own[..., 0, :], 0) for own in (behind - mean, mean - ahead))
            slope, variance = 2 / sum(widths), 0 * mean
            if self.ranged:
                mean, variance = moments_between(*self._ends(truth, unknowns))
            shown = 1 - variance[..., 0, :]
            values = truth[..., 0, :] + mean[..., 0, :] / shown / slope
            precisions = shown * slope**2
            # They must pull as hard too, or the peak of many amounts would lie beside the true one.
            less, more = (self._log_terms(truth + self._each(s), unknowns) for s in (-near, near))
            pulls = (more - less)[..., 0, :] / (2 * near)
            values = np.where(np.isfinite(pulls), truth[..., 0, :] + pulls / precisions, values)
        sound = self.taken & np.isfinite(values) & np.isfinite(precisions)
        return np.where(sound, values, self.values), np.where(sound, precisions, 0.0)


def groups_of(measurements: Measurements, site: IntArray, model: Model) -> Iterator[Group]:
    """The groups among these readings, which lie at the positions `site`."""
    special = np.isnan(measurements.sd) | measurements.ranged
    for number in np.unique(measurements.group[special]):
        entry, mine = measurements.noises[number], special & (measurements.group == number)
        index, taken = padded(offsets_of(measurements.individual[mine], len(measurements)))
        reading, noise, places = np.flatnonzero(mine), entry.noise, None
        if noise.elementwise:  # in the sites' order, outputs seldom need gathering
            reading = reading[np.lexsort((site[reading], measurements.individual[reading]))]
        reading = reading[index]
        if measurements.ranged[mine].any() and not noise.independent:
            raise UqpopError(
                f'A reading of "{entry.name}" is a range, which needs noise that is independent '
                f"between readings, and not {type(noise).__name__}."
            )
        if not (noise.elementwise or isinstance(noise, Normal)):
            (own,) = reading
            positions = positions_in(entry.own, measurements.column[own])
            settings = measurements.settings[measurements.row[own]]
            places = Places(
                entry.name, model, entry.own, positions, measurements.repeat[own], settings
            )
            noise = noise.placed(places)
        low, high, sd = (a[reading] for a in (measurements.low, measurements.high, measurements.sd))
        yield Group(
            entry.name,
            noise,
            places,
            reading,
            site[reading],
            low,
            high,
            sd,
            taken,
            np.zeros(sd.shape),
        )


def continued(earlier: Measurements, later: Measurements) -> Measurements:
    """Each of the `later` individuals, with one `earlier` individual's rows before its own.

    Readings with the same name and noise join one group. Those that add only new points, under the
    same conditions, continue its last repeat.
    """
    noises, group, repeat = list(earlier.noises), later.group.copy(), later.repeat.copy()
    for number, entry in enumerate(later.noises):
        mine = later.group == number
        alike = (i for i, known in enumerate(earlier.noises) if _alike(known, entry))
        group[mine] = place = next(alike, len(noises))
        if place == len(noises):
            noises.append(entry)
        elif (theirs := earlier.group == place).any():
            last = theirs & (earlier.repeat == earlier.repeat[theirs].max())
            moved = (later.settings[later.row] != earlier.settings[earlier.row[last][0]]).any(
                axis=1
            )
            again = mine & (moved | np.isin(later.column, earlier.column[last]))
            anew = np.bincount(later.individual[again], minlength=len(later)) > 0
            repeat[mine] += earlier.repeat[last][0] + anew[later.individual[mine]]
    before = earlier[np.zeros(len(later), np.intp)]
    return before.then(replace(later, noises=tuple(noises), group=group, repeat=repeat))


def _alike(one: Any, other: Any) -> bool:
    if isinstance(one.noise, Normal) and isinstance(other.noise, Normal):
        return one.name == other.name  # each reading has its own level
    if len(one.own) == 1 and one.noise.listed:
        return False  # its list is for these repeats alone
    return one.name == other.name and same(one.noise, other.noise) and same(one.own, other.own)


def unknowns_of(groups: Sequence[Group], taken: Sequence[str]) -> Initial:
    """The noise's own parameters. Readings that name the same one share it."""
    laws: dict[str, Law] = {}
    for group in groups:
        for name, law in group.kind.unknowns(group.name).items():
            if name in taken:
                raise UqpopError(f'"{name}" names both an input of the model and a noise level.')
            if not same(laws.setdefault(name, law), law):
                raise UqpopError(
                    f'"{name}" already has another prior from earlier data. Give the same one; '
                    "what was learned about it carries over."
                )
    return Initial(laws) if laws else _NONE


def embedding_of(noises: Sequence[Noise]) -> Embedded | None:
    """The error embedded in the parameters, of which a model has only one."""
    found = [noise for noise in noises if isinstance(noise, Embedded)]
    if any(not same(noise.parameters, found[0].parameters) for noise in found):
        raise UqpopError("Give every Embedded noise the same parameters and spreads.")
    return found[0] if found else None


def require_one_discrepancy(groups: Sequence[Group], measurements: Measurements) -> None:
    """Refuse readings of an output whose discrepancy they would not share."""
    for group in groups:
        if (
            isinstance(group.kind, KennedyOHagan)
            and group.places
            and np.isin(measurements.column, group.places.own).sum() > group.taken.size
        ):
            raise UqpopError(
                f'"{group.name}" has one discrepancy, so give all its readings the same '
                "KennedyOHagan, with the same noise."
            )


_NONE = Initial({})
