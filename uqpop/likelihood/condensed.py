"""A long curve's likelihood from the model at a few of its sites.

The curves that a model gives lie close to the span of a few of them, and so follow from their
values at as many sites: the empirical interpolation method. The misfit of any number of normal
readings is then a quadratic form in those. Whoever uses it checks it against the whole likelihood.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from uqpop.arrays import BoolArray, FloatArray, IntArray, upper_triangle
from uqpop.distributions import Initial
from uqpop.likelihood.likelihood import Likelihood, values_of
from uqpop.likelihood.link import linked
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import Sites
from uqpop.likelihood.trend import Trend
from uqpop.models import Model
from uqpop.sampling.mixture import LOG_ROOT_2PI

# The curves that are spanned number the first, plus the second for each parameter. That repays the
# work if there are so many times as many sites.
NODES, NODES_EACH, SITES_EACH = 8, 2, 3
# The log likelihood may be off by this much, which moves no mean by 0.01 standard deviations.
TOLERANCE = 0.02


@dataclass(frozen=True)
class Condensed:
    """The misses are `aims` − (outputs at the `nodes`, and the trend's terms) @ `slopes`.

    Each is in units of its noise, or else is divided by one of the `unknowns`.
    """

    nodes: Sites
    trend: Trend | None
    unknowns: Initial
    levels: IntArray  # for each miss, which unknown that is; −1 for none
    aims: FloatArray  # (individuals, 1, misses)
    slopes: FloatArray  # (individuals, outputs and terms, misses)
    constant: FloatArray
    counts: FloatArray  # (individuals, 1, unknowns): the readings that have each as their sd
    link: FloatArray | None  # (individuals, 1, nodes, 3, 2)

    @classmethod
    def of(cls, likelihood: Likelihood, scores: FloatArray) -> "Condensed":
        """For many individuals' normal readings, near the curves at their own `scores`."""
        normal, error, unknowns = likelihood.normal, likelihood.at_sites, likelihood.unknowns
        (chosen, through), own = _interpolation(likelihood, scores), np.arange(len(scores))[:, None]
        design = np.concatenate([through, error.slopes], axis=2) if error.trend else through
        counts, uppers, levels = np.zeros((len(own), 1, len(unknowns))), [], []
        if likelihood.has_normal:
            rows = np.dstack([design, normal.means - error.mean]).mT / normal.widths[:, None]
            uppers.append(upper_triangle(normal.whitened(rows).mT))
            levels += [-1] * uppers[-1].shape[1]
        for group in likelihood.others:
            (name,), where = group.kind.unknowns(group.name), (own, group.site)
            place = unknowns.names.index(name)
            rows = np.dstack([design[where], group.values - error.mean[where]])
            uppers.append(upper_triangle(rows * group.taken[..., None]))
            levels += [place] * uppers[-1].shape[1]
            counts[:, 0, place] += group.taken.sum(axis=1)
        if (nodes := likelihood.sites.picked(chosen)).table.shape[1] > (count := len(nodes)):
            each = 0 * chosen + np.arange(count)
            nodes = Sites(nodes.columns, each, nodes.settings, np.full(len(own), count))
        upper = np.concatenate(uppers, axis=1).mT
        return cls(
            nodes=nodes,
            trend=error.trend,
            unknowns=unknowns,
            levels=np.array(levels),
            aims=upper[:, -1:],
            slopes=upper[:, :-1].copy(),
            constant=likelihood.constant - LOG_ROOT_2PI * counts.sum(axis=(1, 2)),
            counts=counts,
            link=None if error.link is None else error.link[own, chosen][:, None],
        )

    def __getitem__(self, individuals: Any) -> "Condensed":
        return replace(
            self,
            nodes=self.nodes[individuals],
            aims=self.aims[individuals],
            slopes=self.slopes[individuals],
            constant=self.constant[individuals],
            counts=self.counts[individuals],
            link=None if self.link is None else self.link[individuals],
        )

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

    def _misses(self, outputs: FloatArray, extra: FloatArray) -> tuple[FloatArray, Any]:
        """In units of their noise; and the sum of the logs of all the unknown sds."""
        with np.errstate(all="ignore"):
            misses = outputs @ self.slopes
            np.subtract(self.aims, misses, out=misses)
            if not len(self.unknowns):
                return misses, 0.0
            sds = values_of(self.unknowns, extra)
            misses *= np.dstack([1 / sds, np.ones(sds.shape[:2])])[..., self.levels]
            return misses, np.vecdot(np.log(sds), self.counts)

    def residuals(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """As `Likelihood.residuals`, turned so that all but a few vanish."""
        return self._misses(outputs, extra)[0]

    def log_density(self, outputs: FloatArray, extra: FloatArray) -> FloatArray:
        """As `Likelihood.log_density`."""
        white, logs = self._misses(outputs, extra)
        total = self.constant[:, None] - logs - np.einsum("...j,...j", white, white) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    def agrees(self, likelihood: Likelihood, scores: FloatArray) -> BoolArray:
        """Whose likelihood it gives at these scores, as far as they could count."""
        model = likelihood.error.model
        samples, extra = Samples(model, scores), scores[..., len(model.initial) :]
        own, exact = (
            each.log_density(each.expected(samples), extra) for each in (self, likelihood)
        )
        with np.errstate(invalid="ignore"):
            depths = np.maximum(own, exact).max(axis=1, keepdims=True) - np.maximum(own, exact)
            return ((np.abs(own - exact) <= TOLERANCE * (1 + depths)) | (own == exact)).all(axis=1)


def _interpolation(likelihood: Likelihood, scores: FloatArray) -> tuple[IntArray, FloatArray]:
    """A site for each curve; and what gives all sites from those, (individuals, sites, curves)."""
    link, widths, count = likelihood.at_sites.link, likelihood.resolution, scores.shape[1]
    with np.errstate(all="ignore"):
        curves = likelihood.sites.at(Samples(likelihood.error.model, scores))
        curves = (curves if link is None else linked(link[:, None], curves)).mT / widths[..., None]
    # Gaussian elimination picks the sites, and its lower factor spans the same curves.
    places, lower, _ = linalg.lu(np.where(np.isfinite(curves), curves, 0), p_indices=True)
    chosen, own = places.argsort(axis=1)[:, :count], np.arange(len(places))[:, None]
    inverse = np.linalg.inv(lower[:, :count]) / widths[own, chosen][:, None]
    return chosen, np.where(np.isinf(widths), 0, widths)[..., None] * (lower[own, places] @ inverse)


def node_count(model: Model, sites: int) -> int:
    """How many would stand for so many sites; 0 if the model takes as long for a few as for all."""
    count = NODES + NODES_EACH * len(model.initial)
    spared = model.vectorized or len(model.conditions)
    return count * bool(sites >= SITES_EACH * count and spared and not model.has_history)


def is_quadratic(likelihood: Likelihood) -> bool:
    """Whether its log is that in the outputs, with no more than a noise's level left unknown."""
    return not likelihood.loadings.size and all(
        group.noise.only_level and not group.ranged for group in likelihood.others
    )
