"""Approximate Bayesian computation, for a simulator with no likelihood.

Rounds of importance sampling close in on the data (Beaumont and others, 2009), with distances
scaled anew in each (Prangle, 2017). A local linear regression then moves the kept parameters to
where they would be had their simulations matched exactly (Beaumont, Zhang and Balding, 2002).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError
from uqpop.sampling.approximation import Approximation, mean_and_sd, standard_moments
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import effective_size, normalise, resample

# Simulations come in batches. Each round takes one, and the answer takes `LAST_BATCHES`.
BATCH, LAST_BATCHES, EXAMPLES = 2**14, 16, 4096
KEPT, LAST_KEPT = 1024, 8192  # in effective samples
LEAST_EFFECTIVE = 2000
# If a mean or spread is noisier than this, as under a long tail, four times as many are simulated.
MOST_NOISE = 0.015
# A proposal is the kept parameters' shape, widened, and partly widened again, with some of the
# prior. One as narrow as the posterior would leave its tails to a few heavy weights.
WIDENING, WIDE_SHARE, PRIOR_SHARE = 2.0, 0.3, 0.1
MOST_ROUNDS, MOST_COMPONENTS = 12, 16
# Rounds stop once the kept parameters' entropy falls by less than this, in nats.
SETTLED = 0.05
# An answer is refused if its error, less twice the noise of that estimate, passes this.
MOST_ERROR = 0.05
# The data are out of reach if a normal fitted to the kept simulations gives them this p-value.
UNREACHED = 1e-4


@dataclass(frozen=True)
class Kept:
    """Simulations near the data. `misses` are their scaled departures from it."""

    scores: FloatArray
    weights: FloatArray
    misses: FloatArray

    def part(self, rows: BoolArray) -> "Kept":
        """Some of them."""
        weights = self.weights[rows]
        return Kept(self.scores[rows], weights / weights.sum(), self.misses[rows])

    @property
    def squares(self) -> FloatArray:
        """The squared distances from the data."""
        return (self.misses**2).sum(axis=1)

    def adjusted(self) -> FloatArray:
        """The scores less their linear trend in the misses."""
        root = np.sqrt(self.weights)[:, None]
        centred = self.misses - self.weights @ self.misses
        trend = np.linalg.lstsq(root * centred, root * self.scores, rcond=1e-8)[0]
        return (self.scores - self.misses @ trend).clip(-SCORE_LIMIT, SCORE_LIMIT)

    def noise(self) -> float:
        """The largest Monte Carlo error of a mean or a spread, in standard deviations."""
        adjusted = self.adjusted()
        mean, sd = mean_and_sd(adjusted, self.weights)
        return float(np.sqrt(standard_moments((adjusted - mean) / sd, self.weights)[1].max()))


def _nearest(scores: FloatArray, log_weights: FloatArray, misses: FloatArray, wanted: int) -> Kept:
    """The closest simulations that together are worth `wanted`."""
    valid = np.isfinite(log_weights) & np.isfinite(misses).all(axis=1)
    if valid.sum() < EXAMPLES // 4:
        raise UqpopError("Almost every simulation failed. Check the model over its initial range.")
    scores, misses, weights = scores[valid], misses[valid], normalise(log_weights[valid])[0]
    deviations = np.abs(misses - np.median(misses, axis=0))
    candidates = np.median(deviations, axis=0), deviations.mean(axis=0), np.abs(misses[0])
    misses = misses / np.select([scale > 0 for scale in candidates], candidates, 1.0)
    squares = (misses**2).sum(axis=1)
    order = np.argsort(squares)
    sizes = weights[order].cumsum() ** 2 / ((weights[order] ** 2).cumsum() + 1e-300)
    last = np.argmax(sizes >= min(wanted, sizes.max() / 2))
    # Exact matches carry no error, so fewer of them serve.
    if sizes[max(0, np.count_nonzero(squares == 0) - 1)] >= wanted / 2:
        last = np.intp(0)
    return Kept(scores, weights, misses).part((squares <= squares[order[last]]) & (weights > 0))


def _shape(scores: FloatArray) -> tuple[Mixture, float]:
    """A mixture for equally weighted scores, and their entropy."""
    mixture = fit_mixture(scores, MOST_COMPONENTS)
    return mixture, -float(mixture.log_density(scores).mean())


def _require_reached(kept: Kept) -> None:
    centre = kept.weights @ kept.misses
    deviations = kept.misses - centre
    covariance = (deviations.T * kept.weights) @ deviations + 1e-12 * np.eye(len(centre))
    if centre @ np.linalg.solve(covariance, centre) > special.chdtri(len(centre), UNREACHED):
        raise UqpopError(
            "The model cannot produce these data: no simulation comes near them. Check the units, "
            "or widen the initial ranges."
        )


def _errors(kept: Kept) -> tuple[FloatArray, FloatArray]:
    """The errors that the tolerance leaves in the means and spreads, and their own noise.

    They come from the trend between near and far simulations.
    """
    squares = kept.squares
    near = squares <= np.median(squares)
    near = squares < squares.max() if near.all() else near
    if not near.any():
        return np.zeros(2), np.zeros(2)
    mean, sd = mean_and_sd(kept.adjusted(), kept.weights)
    halves = kept.part(near), kept.part(~near)
    moments = (standard_moments((half.adjusted() - mean) / sd, half.weights) for half in halves)
    estimates, variances = zip(*moments, strict=True)
    levels = [half.weights @ half.squares for half in halves]
    # To leading order the error is proportional to the mean squared distance.
    reach = kept.weights @ squares / (levels[1] - levels[0])
    return reach * np.abs(estimates[1] - estimates[0]), reach * np.sqrt(sum(variances))


def _judged(kept: Kept) -> Approximation:
    (error, noise), description = _errors(kept), "Approximate Bayesian computation"
    found = Approximation(description, *(float(part.max()) for part in np.split(error, 2)))
    if (error - 2 * noise).max() > MOST_ERROR:
        raise UqpopError(
            f"No simulations come close enough to the data. {found.verdict} Compare fewer outputs: "
            "about one well-chosen summary for each parameter."
        )
    return found


def approximate_bayes(
    simulate: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    start: WeightedSample,
    rng: np.random.Generator,
) -> tuple[WeightedSample, Approximation]:
    """Samples of the posterior. The sample holds their KL, but no evidence.

    `simulate(scores)` gives the log ratio, and one simulation less the data, (points, summaries).
    `start` samples the prior.
    """
    prior, entropy = _shape(start.scores[resample(start.weights, EXAMPLES, rng)])

    def closest(shape: Mixture, batches: int, wanted: int) -> Kept:
        near = replace(shape, covariances=WIDENING**2 * shape.covariances)
        proposal = near.with_tails(WIDE_SHARE, WIDENING).beside(prior, PRIOR_SHARE)
        scores = proposal.draw(batches * BATCH, rng)
        scores = scores[(np.abs(scores) <= SCORE_LIMIT).all(axis=1)]
        parts = zip(*map(simulate, np.array_split(scores, batches)), strict=True)
        log_ratio, misses = map(np.concatenate, parts)
        log_weights = log_standard_normal(scores) + log_ratio - proposal.log_density(scores)
        return _nearest(scores, log_weights, misses, wanted)

    shape = prior
    for _ in range(MOST_ROUNDS):
        kept = closest(shape, 1, KEPT)
        before = entropy
        shape, entropy = _shape(kept.scores[resample(kept.weights, KEPT, rng)])
        if entropy > before - SETTLED:
            break
    kept = closest(shape, LAST_BATCHES, LAST_KEPT)
    _require_reached(kept)
    if kept.noise() > MOST_NOISE:
        kept = closest(shape, 4 * LAST_BATCHES, 4 * LAST_KEPT)
    elif _errors(kept)[0].max() > MOST_ERROR / 2:
        kept = closest(shape, 4 * LAST_BATCHES, LAST_KEPT)
    if (size := effective_size(kept.weights)) < LEAST_EFFECTIVE:
        raise UqpopError(
            f"Only {size:.0f} simulations come near the data, which lie far in the prior's tail. "
            "Check the units, or widen the initial ranges."
        )
    adjusted = kept.adjusted()
    found = _judged(kept)
    shape = _shape(adjusted[resample(kept.weights, EXAMPLES, rng)])[0]
    log_tilt = shape.log_density(adjusted) - log_standard_normal(adjusted)
    return WeightedSample(adjusted, kept.weights, log_tilt), found
