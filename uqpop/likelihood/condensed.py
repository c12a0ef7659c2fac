"""A long curve's likelihood from the model at a few of its sites.

The curves that a model gives lie close to the span of a few of them, and so follow from their
values at as many sites (Barrault and others, 2004). The misfit of any number of normal readings is
then a quadratic form in those. Whoever uses it checks it against the whole likelihood.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from uqpop.arrays import BoolArray, FloatArray, upper_triangle
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.link import linked
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites
from uqpop.likelihood.trend import Trend
from uqpop.models import Model

# Fewer sites than the second would not repay the work.
NODES, LEAST_SITES = 14, 42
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
    link: FloatArray | None  # (individuals, 1, nodes, 3, 2)

    @classmethod
    def of(cls, likelihood: Likelihood, scores: FloatArray) -> "Condensed":
        """For many individuals' normal readings, near the curves at their `NODES` `scores`."""
        sites, normal, error = likelihood.sites, likelihood.normal, likelihood.at_sites
        with np.errstate(all="ignore"):
            curves = sites.at(Samples(likelihood.error.model, scores))
            curves = curves if error.link is None else linked(error.link[:, None], curves)
            curves = curves.mT / normal.widths[..., None]
        # Gaussian elimination picks the sites, and its lower factor spans the same curves.
        places, lower, _ = linalg.lu(np.where(np.isfinite(curves), curves, 0), p_indices=True)
        chosen, own = places.argsort(axis=1)[:, :NODES], np.arange(len(places))[:, None]
        through = lower[own, places] @ (
            np.linalg.inv(lower[:, :NODES]) / normal.widths[own, chosen][:, None]
        )
        others = [error.slopes, (normal.means - error.mean)[..., None]][not error.trend :]
        parts = [through, *(part / normal.widths[..., None] for part in others)]
        upper = upper_triangle(normal.whitened(np.concatenate(parts, axis=2).mT).mT)
        if (nodes := sites.picked(chosen)).table.shape[1] > NODES:
            rows = 0 * chosen + np.arange(NODES)
            nodes = Sites(nodes.columns, rows, nodes.settings, np.full(len(rows), NODES))
        slopes = np.ascontiguousarray(upper[..., :-1].mT)
        link = None if error.link is None else error.link[own, chosen][:, None]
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


def repays(model: Model, sites: int) -> bool:
    """Whether so many sites are worth condensing. Some models take as long for a few as for all."""
    spared = model.vectorized or len(model.conditions)
    return sites >= LEAST_SITES and bool(spared) and not model.has_history
