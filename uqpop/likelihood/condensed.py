"""A long curve's likelihood from the model at a few of its sites.

A smooth curve is a polynomial through those, so the misfit of any number of normal readings is a
quadratic form in a few outputs. Whoever uses it checks it against the whole likelihood.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from uqpop.arrays import BoolArray, FloatArray, IntArray, upper_triangle
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.link import linked
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites
from uqpop.likelihood.trend import Trend

# Fewer sites than the second would not repay the work, nor always have one near each node.
NODES, LEAST_SITES = 14, 42
# Every individual of the batch must have this many readings.
LEAST_READINGS = 2 * NODES
# The log likelihood may be off by this much, which moves no mean by 0.01 standard deviations.
TOLERANCE = 0.02


@dataclass(frozen=True)
class Condensed:
    """The residuals are `aims` − (outputs at the `nodes`, and the trend's terms) @ `slopes`."""

    nodes: Sites
    trend: Trend | None
    aims: FloatArray  # (individuals, 1, residuals)
    slopes: FloatArray  # (individuals, outputs and terms, residuals)
    constant: FloatArray
    link: FloatArray | None  # (individuals, 1, 1, 3, 2)

    @classmethod
    def of(cls, likelihood: Likelihood) -> "Condensed | None":
        """For many individuals' normal readings of one output along one condition; else None."""
        sites, normal, error = likelihood.sites, likelihood.normal, likelihood.at_sites
        if len(sites) < LEAST_SITES or likelihood.others or likelihood.error.model.has_history:
            return None
        varying = np.ptp(sites.settings, axis=1).any(axis=0)
        counts = np.isfinite(normal.widths).sum(1)
        if (
            varying.sum() != 1
            or np.ptp(sites.columns, axis=1).any()
            or counts.min() < LEAST_READINGS
        ):
            return None
        places = sites.settings[..., varying.argmax()]
        places = 2 * (places - places[:, :1]) / np.ptp(places, axis=1, keepdims=True) - 1
        chosen = _nearest(places, counts)
        powers = chebyshev.chebvander(places, NODES - 1)
        through = np.linalg.inv(np.take_along_axis(powers, chosen[..., None], axis=1))
        parts = [powers @ through, error.slopes, (normal.means - error.mean)[..., None]]
        parts = parts if error.trend else parts[::2]
        white = normal.whitened(np.concatenate(parts, axis=2).mT / normal.widths[:, None])
        upper = upper_triangle(white.mT)
        table = np.take_along_axis(sites.settings, chosen[..., None], axis=1)
        nodes = Sites(
            sites.columns[:, :NODES], 0 * chosen + np.arange(NODES), table, 0 * counts + NODES
        )
        slopes = np.ascontiguousarray(upper[..., :-1].mT)
        link = None if error.link is None else error.link[:, None, :1]
        return cls(nodes, error.trend, upper[:, None, :, -1], slopes, likelihood.constant, link)

    def __getitem__(self, individuals: Any) -> "Condensed":
        parts = self.aims[individuals], self.slopes[individuals], self.constant[individuals]
        link = None if self.link is None else self.link[individuals]
        return Condensed(self.nodes[individuals], self.trend, *parts, link)

    @property
    def width(self) -> int:
        """About how many numbers one sample takes."""
        return self.aims.shape[2]

    def expected(self, samples: Samples) -> FloatArray:
        """All that the residuals depend on, shape (individuals, samples, outputs and terms)."""
        outputs = self.nodes.at(samples)
        outputs = outputs if self.link is None else linked(self.link, outputs)
        if not self.trend:
            return outputs
        return np.concatenate([outputs, self.trend.terms(samples.scores)], axis=2)

    def residuals(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """As `Likelihood.residuals`, turned so that all but a few vanish."""
        with np.errstate(all="ignore"):
            residuals = outputs @ self.slopes
            return np.subtract(self.aims, residuals, out=residuals)

    def log_density(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """As `Likelihood.log_density`."""
        white = self.residuals(outputs, extra)
        total = self.constant[:, None] - np.einsum("...j,...j", white, white) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    def agrees(self, likelihood: Likelihood, scores: FloatArray) -> BoolArray:
        """Whose likelihood it gives at these scores, as far as they could count."""
        samples, extra = Samples(likelihood.error.model, scores), scores[..., :0]
        own, exact = (
            each.log_density(each.expected(samples), extra) for each in (self, likelihood)
        )
        with np.errstate(invalid="ignore"):
            depths = np.maximum(own, exact).max(axis=1, keepdims=True) - np.maximum(own, exact)
            return ((np.abs(own - exact) <= TOLERANCE * (1 + depths)) | (own == exact)).all(axis=1)


def _nearest(places: FloatArray, counts: IntArray) -> IntArray:
    """Distinct positions among each row's first `counts` rising places, near Chebyshev's points."""
    steps = np.arange(NODES)
    above = (places[:, None] < chebyshev.chebpts2(NODES)[:, None]).sum(axis=2)
    spare = np.maximum.accumulate(above - steps, axis=1)
    return np.minimum(spare, counts[:, None] - NODES) + steps
