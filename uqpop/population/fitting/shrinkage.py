"""Groups of fixed effects that are each kept or shrunk to nothing, as the table shows them.

Each group has a spike-and-slab prior. It is replaced by the normal prior that shrinks it as much.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray
from uqpop.population.fitting.fixed_effects import FixedEffects
from uqpop.population.fitting.mixed import Mixed
from uqpop.sampling.mixture import shares

# The slab's sds, in units of what the group could explain.
SLAB = np.array([0.125, 0.25, 0.5, 1.0, 2.0])
# The share of groups that matter is learned, from a uniform prior: one of this many did.
PRIOR_COUNT = 2


@dataclass(frozen=True)
class Term:
    """Effects in these latent `directions` for each of these `features`."""

    directions: FloatArray  # (latent, some)
    features: FloatArray  # (individuals, some)
    unit: float = 1.0
    family: str | None = None  # terms of one family learn together how many matter; None is fixed
    least: float = 1e-4  # its variance stays above this, so that its evidence can still be read
    cost: float = 0.0  # the nats of evidence that do not count

    @cached_property
    def size(self) -> int:
        """The number of effects: the directions for one feature, and then for the next."""
        return self.directions.shape[1] * self.features.shape[1]

    @cached_property
    def by_effect(self) -> tuple[FloatArray, FloatArray]:
        """Each effect's direction, and its feature."""
        features, directions = np.divmod(np.arange(self.size), max(self.directions.shape[1], 1))
        return self.directions[:, directions], self.features[:, features]


@dataclass(frozen=True)
class Terms:
    """The terms of a latent mean, each with its prior variance in its own unit."""

    offset: FloatArray
    terms: Mapping[Any, Term]
    variances: Mapping[Hashable, float]

    def span(self, key: Hashable) -> slice:
        """Where a term's effects lie among all."""
        return self._spans[key]

    @cached_property
    def _spans(self) -> dict[Hashable, slice]:
        ends = accumulate((term.size for term in self.terms.values()), initial=0)
        return dict(zip(self.terms, starmap(slice, pairwise(ends)), strict=True))

    def variance(self, key: Hashable) -> float:
        """A term's prior variance; wide, until it has been learned."""
        return self.variances.get(key, 0.5) * self.terms[key].unit ** 2

    @property
    def effects(self) -> FixedEffects:
        """All of them side by side."""
        terms = self.terms.values()
        directions, features = map(np.hstack, zip(*(term.by_effect for term in terms), strict=True))
        return FixedEffects(
            self.offset,
            directions,
            features,
            np.repeat([self.variance(key) for key in self.terms], [term.size for term in terms]),
        )

    def coefficients(self, key: Hashable, effects: FloatArray) -> FloatArray:
        """A term's latent move for each feature, shape (..., latent, features)."""
        term = self.terms[key]
        shape = *effects.shape[:-1], term.features.shape[1], term.directions.shape[1]
        own = effects[..., self.span(key)].reshape(shape)
        return term.directions @ own.mT

    def evidence(self, key: Hashable, mixed: Mixed) -> tuple[FloatArray, FloatArray, FloatArray]:
        """What the table says of a term, without its prior: precisions, slopes and their axes."""
        (mean, root), span, variance = mixed.estimates, self.span(key), self.variance(key)
        sizes, axes = np.linalg.eigh(root[span] @ root[span].T / variance)
        sizes = sizes.clip(1e-14, 1)
        return (1 / sizes - 1) / variance, mean[span] @ axes / sizes / variance, axes

    def _log_factors(self, key: Hashable, mixed: Mixed) -> tuple[FloatArray, float]:
        """The log Bayes factor of each sd in the slab, against none; and the mean precision."""
        (precisions, slopes, _), term = self.evidence(key, mixed), self.terms[key]
        variances = (SLAB[:, None] * term.unit) ** 2
        grown = 1 + variances * precisions
        factors = (variances * slopes**2 / grown - np.log(grown)).sum(axis=1) / 2
        return factors - term.cost, precisions.mean() * term.unit**2

    def learned(self, mixed: Mixed) -> dict[Hashable, float]:
        """Each term's variance, moved most of the way to what the table now shows."""
        variances = dict(self.variances)
        for family in {term.family for term in self.terms.values() if term.size} - {None}:
            keys = [key for key, term in self.terms.items() if term.family == family and term.size]
            each = (self._log_factors(key, mixed) for key in keys)
            factors, precisions = map(np.array, zip(*each, strict=True))
            (slab, odds), share = shares(factors.T - np.log(len(SLAB))), 1 / PRIOR_COUNT
            for _ in range(20):
                matter = special.expit(odds + special.logit(share))
                share = (matter.sum() + 1) / (len(keys) + PRIOR_COUNT)
            kept = matter * slab / (1 + np.outer(SLAB**2, precisions))
            for key, own in zip(
                keys, SLAB**2 @ kept / (kept.sum(axis=0) + 1 - matter), strict=True
            ):
                wanted = max(self.terms[key].least, own)
                variances[key] = wanted**0.75 * self.variances.get(key, wanted) ** 0.25
        return variances
