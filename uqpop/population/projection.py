"""Curves that fix only some directions of the parameters: a few fitted outputs are inverted.

Those outputs are read off each individual's fit, so they hold what the whole curve says, without
the model's error and under the same conditions for everyone.
"""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.population.description import Description
from uqpop.population.directions import MOST_DIRECTIONS, RESOLUTION
from uqpop.population.fits import Fits
from uqpop.population.inversion import invert
from uqpop.population.ratio import Term, Updated
from uqpop.population.samples import Probe, Samples
from uqpop.population.trend import Parts
from uqpop.population.watch import CANDIDATES, Watch
from uqpop.sampling.newton import jacobian
from uqpop.storable import storable

GUARDS = 16
# A fitted output is left out if its variance is this many times the usual one, and not slight.
VAGUE = 25.0
# A curve may stray this many times further from the population than its inverted outputs do.
LEVER = 4.0


@storable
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
    parts: Parts, fits: Fits, rank: int, initial: Samples, rng: np.random.Generator
) -> tuple[Updated, float]:
    """The updated density for curves with `rank` directions, and the share out of reach."""
    if rank > MOST_DIRECTIONS:
        raise UqpopError(
            f"The population fixes {rank} directions of the parameters, yet different parameters "
            f"fit it equally well; the limit is then {MOST_DIRECTIONS}. Fix or merge those that "
            "offset each other, or narrow their ranges to one solution."
        )
    sites = Watch.of_cells(parts, CANDIDATES)
    pivots = sites.pivots(fits.scores, rank)
    updated, check = invert(_fitted(sites.probe.subset(pivots), fits, rank), initial, "auto", rng)
    guards = np.r_[pivots, np.arange(len(sites.who))[:: 1 + len(sites.who) // GUARDS]]
    probe = sites.probe.subset(guards)
    outputs = probe(fits.scores)
    centre = np.nanmean(outputs, axis=0)
    scale = np.sqrt(np.nanvar(outputs, axis=0) + parts.scatter.variance[sites.cells[guards]])
    radius = float(np.nanmax(np.abs(outputs - centre) / scale))
    fence = Fence(probe, len(pivots), centre, scale, radius)
    log_factor = fence.log_density(updated.samples.scores)
    if updated.cloud.weights[np.isinf(log_factor)].sum() < 0.002:
        return updated, check.unreachable
    ratio = updated.ratio.extended(Term(fence, "scores", tuple(range(fits.scores.shape[1]))))
    fenced = updated.under(ratio, updated.cloud.log_tilt + log_factor)
    if fenced.is_thin(initial):
        fenced = Updated.by_sampling(ratio, initial, rng)
    return fenced.normalised(), check.unreachable


def _fitted(probe: Probe, fits: Fits, rank: int) -> Description:
    """The table of these outputs at each individual's fit, without the initial density's pull."""
    outputs = probe(fits.scores)
    slopes = jacobian(probe, fits.scores, outputs)
    sizes, axes = np.linalg.eigh(fits.information)
    along = slopes @ axes
    seen = (np.arange(sizes.shape[1])[::-1] < rank) & (sizes > RESOLUTION**4 * sizes[:, -1:])
    inverse = np.divide(1, sizes, out=np.zeros_like(sizes), where=seen)
    steps = inverse * (fits.gradient[:, None] @ axes)[:, 0]
    rows = outputs + (along @ steps[:, :, None])[:, :, 0]
    noise = (along * inverse[:, None]) @ along.mT
    variances = (along**2 * np.where(seen, inverse, 1 / (1 + sizes.clip(0)))[:, None]).sum(axis=2)
    spread = np.nanvar(outputs, axis=0)
    clear = (variances <= np.maximum(VAGUE * np.median(variances, axis=0), 0.1 * spread)).all(
        axis=1
    )
    clear &= np.isfinite(rows).all(axis=1)
    common = noise[clear].mean(axis=0)
    if (np.diag(common) < 1e-6 * spread).all():
        common = 0 * common
    return Description(probe, rows[clear], common, True, np.zeros(len(common), np.intp))
