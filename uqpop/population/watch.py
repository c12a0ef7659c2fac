"""A few of a table's sites, at which a prior built from fits is held against the table itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.population.check import Check, misplaced_mass
from uqpop.population.directions import ERROR_MARGIN, RESOLUTION, slopes_at, without
from uqpop.population.inversion import MOST_MISPLACED, SHOWN_DRAWS
from uqpop.population.ratio import Updated
from uqpop.population.samples import Probe, Samples
from uqpop.population.scatter import Scatter
from uqpop.population.trend import Parts
from uqpop.sampling.target import Cloud
from uqpop.sampling.weights import resample

WATCHED, CANDIDATES = 6, 64
# Pivots are chosen by the slopes at about this many individuals' fits.
POINTS = 16


@dataclass(frozen=True)
class Watch:
    """Sites named by an individual and one of its readings."""

    parts: Parts
    who: IntArray
    readings: IntArray

    @classmethod
    def of_cells(cls, parts: Parts, most: int = WATCHED) -> "Watch":
        """A site in each of up to `most` well-read cells, spread evenly over the table."""
        cells, records = parts.scatter.cells, parts.scatter.cells.records
        full = np.flatnonzero(cells.counts >= cells.counts.max() / 2)
        if len(cells.anchors) > 1:
            anchors = cells.anchors[full // len(records.columns)]
            full = full[np.argsort(anchors[:, np.ptp(anchors, axis=0).argmax()], kind="stable")]
        chosen = full[np.unique(np.linspace(0, len(full) - 1, most).round().astype(np.intp))]
        places = np.flatnonzero(records.seen)
        read, first = np.unique(cells.index.ravel()[places], return_index=True)
        places = places[first[np.searchsorted(read, chosen)]]
        return cls(parts, *np.divmod(places, records.values.shape[1]))

    @property
    def scatter(self) -> Scatter:
        """The readings' scatter about the model and any trend in its error."""
        return self.parts.scatter

    @cached_property
    def probe(self) -> Probe:
        """The model at these sites."""
        return self.scatter.cells.records.probe(self.who, self.readings)

    @property
    def cells(self) -> IntArray:
        """Each site's cell."""
        return self.scatter.cells.index[self.who, self.readings]

    @property
    def mimicked(self) -> float:
        """The largest response, over the scatter, that a surrogate's error could pass for."""
        error = self.probe.model.error_sd(self.probe.columns)
        return ERROR_MARGIN * float((error / np.sqrt(self.scatter.variance[self.cells])).max())

    def pivots(self, scores: FloatArray, rank: int, floor: float = 0.0) -> IntArray:
        """The sites that respond most, and above `floor`, each given the earlier ones."""
        slopes = slopes_at(self.probe, scores[:: 1 + len(scores) // POINTS])
        slopes /= np.sqrt(self.scatter.variance[self.cells])[:, None]
        kept: list[int] = []
        while len(kept) < rank:
            # A low quantile prefers a site that responds in everyone, and so does not fold.
            sizes = np.linalg.norm(slopes, axis=2)
            sizes = np.quantile(sizes, 0.1, axis=0) + 0.01 * sizes.mean(axis=0)
            if kept and sizes.max() <= floor:
                break
            kept.append(int(sizes.argmax()))
            floor = max(floor, RESOLUTION * sizes.max())
            slopes = without(slopes, kept[-1])
        return np.array(sorted(kept))

    def simulated(self, scores: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Readings of individuals with these scores, with the model's error and the noise."""
        readings = self.probe(scores) + self.scatter.draw(self.cells, len(scores), rng)
        if trend := self.parts.trend:
            readings += trend.terms(scores) @ self.parts.slopes[self.cells].T
        return readings

    def observed(self, scores: FloatArray, rng: np.random.Generator) -> FloatArray:
        """The table's readings here; simulated from `scores` for those not read just here."""
        records = self.scatter.cells.records
        turns = self.readings // len(records.columns)
        here = (records.settings[:, turns] == records.settings[self.who, turns]).all(axis=2)
        here &= records.seen[:, self.readings]
        return np.where(here, records.values[:, self.readings], self.simulated(scores, rng))


def checked(
    watch: Watch,
    updated: Updated,
    scores: FloatArray,
    initial: Samples,
    unreachable: float,
    estimator: str,
    rng: np.random.Generator,
) -> Check:
    """The check of a prior against individuals with these `scores`."""
    observed = watch.observed(scores, rng)
    drawn = updated.cloud.scores[resample(updated.cloud.weights, SHOWN_DRAWS, rng)]
    shown = watch.simulated(drawn, rng)
    misplaced = 0.0
    # Cells are cut from the first columns, so each column takes a turn at the front.
    for turn in range(shown.shape[1]):
        points, rows = (np.roll(part, -turn, axis=1) for part in (shown, observed))
        points, rows = (np.nan_to_num(part, nan=np.finfo(float).max / 4) for part in (points, rows))
        share = misplaced_mass(points, Cloud.of_initial(drawn), rows, len(rows))
        misplaced += share / shown.shape[1]
    predicted = watch.probe(initial.scores[:SHOWN_DRAWS])
    labels, size = tuple(watch.probe.labels), updated.cloud.effective_size
    return Check(labels, observed, shown, predicted, misplaced, unreachable, size, estimator)


def require_fit(check: Check) -> None:
    """Refuse a prior that misplaces more of the table than its size can excuse."""
    if check.misplaced > MOST_MISPLACED + 1.5 / np.sqrt(len(check.observed)):
        raise UqpopError(
            f"No prior was found that reproduces the population's {quoted(check.outputs)}: the "
            f"best misplaces {check.misplaced:.0%} of it. Narrow the initial range, or measure "
            "more of each individual, so that each has one best fit; or pass "
            'estimator="hierarchical" to take the population as normal.'
        )
