"""A fitted population: the law of one more individual's scores, given its covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.likelihood.sites import ranks
from uqpop.population.reading.covariates import Coding
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.weights import resample

# Unknown covariates are averaged over in at most this many groups of the table's individuals, and
# in one if they move the scores by less than this share of their own variance.
MOST_GROUPS, SLIGHT = 6, 0.25
# A number's effect goes on for at most this many standard deviations past the table's range. For
# each one past it, the doubt grows by the second of these shares of the effect, and by the third
# of the population's own spread.
REACH, EFFECT_DOUBT, SPREAD_DOUBT = 2.0, 0.5, 0.3


@dataclass(frozen=True)
class PopulationLaw:
    """The scores follow `mixture`, moved by `effects` @ codes.

    The doubt about the population is in both, as a prediction needs. That doubt is common to all
    individuals, and `mean_draws` and `spread_draws` hold equally likely draws of it.
    """

    coding: Coding
    mixture: Mixture  # at the table's average covariates
    maps: FloatArray  # (components, parameters, parameters): how each follows a move of the first
    effects: FloatArray  # (parameters, codes), shrunk
    covariance: FloatArray  # of those, (parameters, codes, parameters, codes)
    estimates: FloatArray  # (2, parameters, codes): each effect without its shrinkage, and its sd
    between: FloatArray  # (covariates, parameters, parameters): the covariance between categories
    codes: FloatArray  # of some of the table's individuals
    shared: BoolArray  # the parameters that have one value for all
    mean_draws: FloatArray  # (draws, parameters, 1 + codes): the mean, and then the effects
    spread_draws: FloatArray  # (draws, parameters, parameters): the covariance about that
    scatter: FloatArray | None = None  # (codes, parameters): what each adds to a variance's factor

    def doubted_along(self, ridge: Mixture, rng: np.random.Generator) -> "PopulationLaw":
        """With as much of these moves of the mean as its doubt does not hold already."""
        sizes, axes = np.linalg.eigh(ridge.moments[1])
        share = max(1 - np.var(self.mean_draws[..., 0] @ axes[:, -1]) / (sizes[-1] + 1e-100), 0)
        if not share:
            return self
        own, size, draws = self.mixture, len(axes), self.mean_draws.copy()
        means, covariances = np.sqrt(share) * ridge.means, share * ridge.covariances
        draws[..., 0] += means[resample(ridge.weights, len(draws), rng)]
        mixture = Mixture(
            np.outer(ridge.weights, own.weights).ravel(),
            (means[:, None] + own.means).reshape(-1, size),
            (covariances[:, None] + own.covariances).reshape(-1, size, size),
        )
        maps = np.tile(self.maps, (len(means), 1, 1))
        return replace(self, mixture=mixture, maps=maps, mean_draws=draws)

    def at(
        self, values: Mapping[str, np.ndarray], count: int, known: Mapping[str, Any] | None = None
    ) -> tuple[Mixture, FloatArray]:
        """A mixture for each individual; and the mean and variance of its codes, (count, 2, codes).

        The `known` values stand in for those that are empty.
        """
        codes = self.coding.coded(values, count)
        if known:
            given = {name: np.array([value], object) for name, value in known.items()}
            codes = np.where(np.isnan(codes), self.coding.coded(given, 1), codes)
        codes, extra, variances = self._reached(codes)
        size = len(self.effects)
        scatter = np.zeros((codes.shape[1], size)) if self.scatter is None else self.scatter
        given = 1 + np.nan_to_num(codes) @ scatter
        patterns = self.coding.partners(codes)
        if (missing := np.isnan(codes)).any():
            patterns[self.coding.unmet(codes, self.codes)] = -np.inf
            patterns[missing] = np.inf
        patterns, kinds = np.unique(patterns, axis=0, return_inverse=True)
        averaged = [
            self._averaged(codes, kinds == kind, own, scatter) for kind, own in enumerate(patterns)
        ]
        groups = max(len(own.weights) for own, *_ in averaged)
        factors = given[:, None].repeat(groups, axis=1)
        weights, means = np.zeros((count, groups)), np.zeros((count, groups, size))
        covariances = np.zeros((count, groups, size, size))
        for kind, (own, added, variance) in enumerate(averaged):
            rows, used = kinds == kind, len(own.weights)
            weights[rows, :used], means[rows, :used] = own.weights, own.means
            covariances[rows, :used] = own.covariances
            factors[rows, :used] += added
            variances[rows] += variance
        means += (codes @ self.effects.T)[:, None]
        doubt = np.einsum("ic,acbd,id->iab", codes, self.covariance, codes, optimize=count > 8)
        covariances += (extra + doubt)[:, None]
        base, maps, widths = self.mixture, self.maps, np.sqrt(factors)[:, :, None]
        middles = base.means + (widths - 1) * (base.means - base.moments[0])
        spreads = widths[..., None] * base.covariances * widths[..., None, :]
        mixture = Mixture(
            (weights[:, :, None] * base.weights).reshape(count, -1),
            (middles + (maps @ means[:, :, None, :, None])[..., 0]).reshape(count, -1, size),
            (spreads + maps @ covariances[:, :, None] @ maps.mT).reshape(count, -1, size, size),
        )
        return mixture, np.stack([codes, variances], axis=1)

    def _reached(self, codes: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Codes held near the table's; the scores' added covariance; and the codes' variance."""
        codes, variances, size = codes.copy(), np.zeros(codes.shape), len(self.effects)
        extra = np.zeros((len(codes), size, size))
        within = self.spread_draws.mean(axis=0)
        # Where the table has not shown a departure, only its size is known.
        for place, departure in enumerate(self.coding.departures, len(self.coding.covariates)):
            own = self.coding.owners == place
            variances[:, own] = np.outer(np.nan_to_num(departure.doubt(codes)), departure.variances)
            extra += self.effects[:, own] * variances[:, None, own] @ self.effects[:, own].T
        for place, covariate in enumerate(self.coding.covariates):
            own = np.flatnonzero(self.coding.owners == place)
            if covariate.levels:
                new = (codes[:, own] == 0).all(axis=1) & (len(own) > 1)
                extra[new] += self.between[place]
                variances[np.ix_(new, own)] = covariate.centre
                continue
            inside = codes[:, own[0]].clip(*covariate.ends)
            beyond = np.nan_to_num(codes[:, own[0]] - inside)
            followed = REACH * np.tanh(beyond / REACH)
            codes[:, own[0]] = inside + followed
            variances[:, own[0]] = (
                np.minimum(np.hypot(beyond - followed, EFFECT_DOUBT * beyond), 2 * REACH) ** 2
            )
            effect = np.outer(*[self.effects[:, own[0]]] * 2)
            extra += (
                variances[:, own[0], None, None] * effect
                + (SPREAD_DOUBT * beyond[:, None, None]) ** 2 * within
            )
        # No doubt makes the prior much wider than the initial distribution.
        sizes, axes = np.linalg.eigh(extra)
        return codes, (axes * sizes.clip(0, 1)[:, None]) @ axes.mT, variances

    def _averaged(
        self, codes: FloatArray, rows: BoolArray, pattern: FloatArray, scatter: FloatArray
    ) -> tuple[Mixture, FloatArray, FloatArray]:
        """Fill in these rows' missing codes from their others, by regression over the table.

        The `pattern` is ∞ for those, −∞ for a new category, and holds any codes that the table's
        individuals must share to count. The results are the spread of the scores that is left, in
        groups; what each group adds to the factor on their own variance; and each code's variance.
        """
        size, variances, missing = len(self.effects), np.zeros(len(pattern)), pattern == np.inf
        if not missing.any():
            none = np.zeros((1, size))
            return Mixture(np.ones(1), none, np.zeros((1, size, size))), none, variances
        given, wanted = self.codes[:, known := np.isfinite(pattern)], self.codes[:, missing]
        slopes = _regressed(wanted, given)
        codes[np.ix_(rows, missing)] = codes[np.ix_(rows, known)] @ slopes
        left = wanted - given @ slopes
        alike = (np.isclose(self.codes, pattern) | ~known | (pattern == 0)).all(axis=1)
        left, wanted = (own[alike] if alike.any() else own for own in (left, wanted))
        variances[missing], moves = left.var(axis=0), left @ self.effects[:, missing].T
        white = moves @ np.linalg.inv(np.linalg.cholesky(self.mixture.moments[1])).T
        _, sizes, axes = np.linalg.svd(white, full_matrices=False)
        along, added = (white @ axes[0]).round(6), wanted @ scatter[missing]
        cuts = np.linspace(along.min(), along.max(), MOST_GROUPS + 1)[1:-1]
        by_mean = np.digitize(along, cuts) * (sizes[0] ** 2 > SLIGHT * len(moves))
        by_spread = np.log1p(added).sum(axis=1) // 1
        labels = ranks(by_mean, by_spread)[0]
        groups = labels == np.unique(labels)[:, None]
        spreads = [np.atleast_2d(np.cov(moves[own].T, bias=True)) for own in groups]
        shares = groups / groups.sum(axis=1, keepdims=True)
        mixture = Mixture(groups.mean(axis=1), shares @ moves, np.array(spreads))
        return mixture, shares @ added, variances


def _regressed(wanted: FloatArray, given: FloatArray) -> FloatArray:
    """The slopes of each column, with a ridge against a chance correlation in a short table.

    That shrinks with the share that is left unexplained, to none for a lot's own supplier.
    """
    left, sizes, right = np.linalg.svd(given, full_matrices=False)
    left *= sizes > 1e-9
    seen, totals, count = left.T @ wanted, (wanted**2).sum(axis=0) + 1e-300, len(given) - 1
    spare = count - left.any(axis=0).sum()
    shares = (1 - (seen**2).sum(axis=0) / totals) * count / spare if spare > 2 else 1 + 0 * totals
    ridges = (1 + given.shape[1]) * shares.clip(1e-9, 1)
    return right.T @ (seen * sizes[:, None] / (sizes[:, None] ** 2 + ridges))
