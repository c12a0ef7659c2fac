"""A population whose readings fix only a curved set of parameters: its outputs are inverted."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.likelihood.samples import Samples
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.fitting.identification import Directions
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.directions import MOST_DIRECTIONS
from uqpop.population.inversion.invert import invert
from uqpop.population.inversion.probe import Probe
from uqpop.population.inversion.ratio import Term, Updated
from uqpop.population.reading.table import Table

GUARDS = 16
# A curve may stray this many times further from the population than its inverted outputs do.
LEVER = 4.0


@dataclass(frozen=True)
class Fence:
    """Rules out parameters that match the inverted outputs but not the rest of the curve."""

    probe: Probe
    inverted: int  # the first columns
    centre: FloatArray
    scale: FloatArray
    radius: float

    def log_density(self, points: FloatArray) -> FloatArray:
        """0 at the scores whose curves are like the population's, and −∞ at others."""
        distances = np.nan_to_num(np.abs(self.probe(points) - self.centre) / self.scale)
        allowed = self.radius + LEVER * distances[:, : self.inverted].max(axis=1)
        return np.where(distances.max(axis=1) <= allowed, 0.0, -np.inf)


def can_project(table: Table, directions: Directions) -> bool:
    """Whether there is a slice, and one distribution of a few outputs can stand for its law."""
    rank = directions.axes.shape[1] + directions.shared.shape[1]
    simple = not (table.coding.width or table.model.has_history)
    return directions.pinned is not None and rank <= MOST_DIRECTIONS and simple


def projected(
    law: PopulationLaw, sites: ReferenceSites, initial: Samples, rng: np.random.Generator
) -> Updated:
    """The updated density whose outputs are those of the `law`, which lies on one slice."""
    fit = sites.fit
    rank = fit.directions.axes.shape[1] + fit.directions.shared.shape[1]
    pivots, members = sites.pivots(rank), law.mixture.draw(DRAWS, rng)
    rows = sites.probe.subset(pivots)(members)
    rows, none = rows[np.isfinite(rows).all(axis=1)], np.zeros(len(pivots), np.intp)
    description = Description(sites.probe.subset(pivots), rows, np.diag(1.0 * none), False, none)
    updated = invert(description, initial, "auto", rng)[0]
    guards = np.r_[pivots, np.arange(len(sites.readings))[:: 1 + len(sites.readings) // GUARDS]]
    probe = sites.probe.subset(guards)
    outputs = probe(fit.scores)
    centre = np.nanmean(outputs, axis=0)
    scale = np.hypot(np.nanstd(outputs, axis=0), sites.sds[guards])
    fence = Fence(
        probe, len(pivots), centre, scale, float(np.nanmax(np.abs(outputs - centre) / scale))
    )
    log_factor = fence.log_density(updated.samples.scores)
    if updated.weighted.weights[np.isinf(log_factor)].sum() < 0.002:
        return updated
    ratio = updated.ratio.extended(Term(fence, "scores", tuple(range(fit.size))))
    fenced = updated.under(ratio, updated.weighted.log_tilt + log_factor)
    if fenced.is_thin(initial):
        fenced = Updated.by_sampling(ratio, initial, rng)
    return fenced.normalised()
