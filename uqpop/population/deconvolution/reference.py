"""A few of a table's sites, which stand for all of them when parameters are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites, ranks
from uqpop.population.fitting.fit import Fit
from uqpop.population.inversion.directions import RESOLUTION, slopes_at, without
from uqpop.population.inversion.probe import Probe, SiteProbe

CANDIDATES = 64
# Pivots are chosen by the slopes at about this many individuals' fits.
POINTS = 16


@dataclass(frozen=True)
class ReferenceSites:
    """Up to `CANDIDATES` of the table's readings, spread evenly over its distinct sites."""

    fit: Fit

    @cached_property
    def readings(self) -> IntArray:
        """Their positions in the table."""
        table = self.fit.table
        first = ranks(table.measurements.column, *table.settings.T)[1]
        return first[np.unique(np.linspace(0, len(first) - 1, CANDIDATES).astype(np.intp))]

    @cached_property
    def sds(self) -> FloatArray:
        """The noise there."""
        noise = self.fit.noise
        return np.sqrt(noise.scatter(self.fit.squares))[self.readings]

    @cached_property
    def _sites(self) -> Sites:
        table = self.fit.table
        return Sites.of(table.measurements.column[self.readings], table.settings[self.readings])

    @cached_property
    def probe(self) -> Probe:
        """The model there, if it is not one of histories."""
        table, columns, settings = self.fit.table, self._sites.columns, self._sites.settings
        if np.ptp(settings, axis=0).any():
            return SiteProbe(table.model, columns, settings[0], settings)
        return Probe(table.model, columns, settings[0])

    def __call__(self, scores: FloatArray) -> FloatArray:
        """The outputs there, shape (points, sites)."""
        table = self.fit.table
        if not table.model.has_history:
            return self._sites.at(Samples(table.model, scores))
        who = table.measurements.individual[self.readings]
        places, few = self.readings - table.measurements.offsets[who], np.unique(who)[:8]
        samples = Samples(table.model, np.broadcast_to(scores, (len(few), *scores.shape)))
        outputs = table.sites[few].at(samples)
        mine = np.isin(who, few)
        return np.pad(
            outputs[np.searchsorted(few, who[mine]), :, places[mine]].T,
            ((0, 0), (0, int((~mine).sum()))),
        )

    def pivots(self, rank: int) -> IntArray:
        """Up to `rank` sites that respond most, each given the earlier ones."""
        scores = self.fit.scores
        # Where the population is narrow, a site holds the parameters most tightly.
        widths = np.hypot(self.sds, np.nanstd(self(scores[:: 1 + len(scores) // 256]), axis=0))
        slopes = slopes_at(self.probe, scores[:: 1 + len(scores) // POINTS]) / widths[:, None]
        kept, floor = list[int](), 0.0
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
