"""A population whose readings fix only a curved set of parameters: its outputs are inverted."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.likelihood.samples import Samples
from uqpop.population.deconvolution.law import PopulationLaw
from uqpop.population.deconvolution.reference import ReferenceSites
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.directions import MOST_DIRECTIONS
from uqpop.population.inversion.invert import invert
from uqpop.population.inversion.probe import Probe
from uqpop.population.inversion.ratio import Term, Updated

GUARDS = 16
# A curve may stray this many times further from the population than its inverted outputs do.
LEVER = 4.0
MERGE = "Fix or merge the parameters that offset each other"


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


def projected(
    law: PopulationLaw, sites: ReferenceSites, initial: Samples, rng: np.random.Generator
) -> Updated:
    """The updated density whose outputs are those of the `law`, which lies on one slice."""
    fit = sites.fit
    rank = fit.directions.axes.shape[1] + fit.directions.shared.shape[1]
    if rank > MOST_DIRECTIONS or law.coding.width or initial.model.has_history:
        raise UqpopError(
            "Different parameters give the same readings. The population can be shared among them "
            f"in up to {MOST_DIRECTIONS} directions, without covariates or histories. {MERGE}."
        )
    pivots, members = sites.pivots(rank), law.mixture.draw(DRAWS, rng)
    rows = sites.probe.subset(pivots)(members)
    rows, none = rows[np.isfinite(rows).all(axis=1)], np.zeros(len(pivots), np.intp)
    try:
        description = Description(
            sites.probe.subset(pivots), rows, np.diag(1.0 * none), False, none
        )
        updated = invert(description, initial, "auto", rng)[0]
    except UqpopError:
        raise UqpopError(
            "Different parameters give the same readings, and those lie in a region too thin to "
            f"share the population among them. {MERGE}."
        ) from None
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
