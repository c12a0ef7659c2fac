"""A mixed model's fixed effects, and their sums over individuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqpop.arrays import FloatArray, IntArray


class _Pairs(NamedTuple):
    """The pairs of features that some individual has together, with the first no later.

    Each feature is taken less its median, so that few categories meet. The medians move the mean
    through the `usual` directions, as further effects under a first feature that is 1.
    """

    products: FloatArray  # (individuals, pairs); halved for a feature with itself
    left: FloatArray  # (pairs, latent, some): the directions of the first's effects, then zeros
    right: FloatArray
    places: IntArray  # (pairs, some, some), in a flat square of those, the effects and a spare
    usual: FloatArray  # (latent, effects)


@dataclass(frozen=True)
class FixedEffects:
    """The latent mean is `offset` + `directions` @ (`features`_i × effects).

    The methods take effects in units of their prior.
    """

    offset: FloatArray  # (latent,)
    directions: FloatArray  # (latent, effects)
    features: FloatArray  # (individuals, effects)
    variances: FloatArray  # of each effect's normal prior

    @cached_property
    def _distinct(self) -> tuple[FloatArray, IntArray, FloatArray]:
        """The distinct features, which of them each effect has, and the directions in its unit."""
        seen: dict[bytes, int] = {}
        which = np.array(
            [seen.setdefault(c.tobytes(), len(seen)) for c in self.features.T], np.intp
        )
        features = self.features[:, np.unique(which, return_index=True)[1]]
        return features, which, self.directions * np.sqrt(self.variances)

    @cached_property
    def _pairs(self) -> _Pairs:
        (features, which, directions), size = self._distinct, len(self.offset)
        middles = np.sort(features, axis=0)[len(features) // 2]
        features = np.hstack([np.ones((len(features), 1)), features - middles])
        first, second = np.nonzero(np.triu(np.abs(features.T) @ np.abs(features)))
        owners = np.concatenate([np.zeros(size, np.intp), 1 + which])
        ranks = np.tril(owners[:, None] == owners, -1).sum(axis=1)
        slots = np.full((features.shape[1], ranks.max() + 1), len(owners))
        slots[owners, ranks] = np.arange(len(owners))
        slots = slots[:, : ranks[np.isin(owners, second)].max() + 1]
        every = np.vstack([np.eye(size), directions.T, np.zeros(size)])[slots].mT
        return _Pairs(
            features[:, first] * features[:, second] / (1 + (first == second)),
            *(every[first], every[second]),
            slots[first, :, None] * (len(owners) + 1) + slots[second, None],
            directions * middles[which],
        )

    def moves(self, effects: FloatArray) -> FloatArray:
        """Each individual's latent move."""
        features, which, directions = self._distinct
        under = np.arange(features.shape[1])[:, None] == which
        return features @ (under @ (effects[..., None] * directions.T))

    def pooled_slope(self, slope: FloatArray) -> FloatArray:
        """The log likelihood's slope in the effects, from each individual's in its latent mean."""
        features, which, directions = self._distinct
        return np.vecdot((features.T @ slope)[..., which, :], directions.T)

    def pooled(self, information: FloatArray) -> FloatArray:
        """The information about the effects, from each individual's about its latent mean."""
        (*draws, count, size, _), pairs = information.shape, self._pairs
        side = size + len(self.variances) + 1
        sums = pairs.products.T @ information.reshape(*draws, count, -1)
        half = np.zeros((*draws, side**2))
        half[..., pairs.places] = pairs.left.mT @ sums.reshape(*draws, -1, size, size) @ pairs.right
        half = half.reshape(*draws, side, side)
        own, top = half[..., size:-1, size:-1], half[..., :size, :-1]
        own += pairs.usual.T @ (top[..., size:] + top[..., :size] @ pairs.usual)
        return own + own.mT

    def doubts(self, root: FloatArray) -> FloatArray:
        """The covariance of each individual's latent move, from a root of that of the effects."""
        pairs, size = self._pairs, len(self.offset)
        root = np.vstack([pairs.usual @ root, root, np.zeros(len(root))])
        blocks = pairs.left @ (root @ root.T).take(pairs.places) @ pairs.right.mT
        return (pairs.products @ (blocks + blocks.mT).reshape(-1, size**2)).reshape(-1, size, size)
