"""Importance sampling of many targets at once, from mixtures of Student's t that adapt to them.

The adaptation is population Monte Carlo (Cappé and others, 2008).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import TypeAlias

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, IntArray, generator, sobol_normal
from uqpop.sampling.mixture import LOG_ROOT_2PI, Mixture, log_standard_normal, shares
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import effective_size, exponentials, pieces

# `weigh(points, spare, targets)` takes draws of shape (some, draws, dimension), and spare normal
# scores that all targets share. It gives the full scores, log tilts and log densities.
Weigh: TypeAlias = Callable[[FloatArray, FloatArray, IntArray], tuple[FloatArray, ...]]

# This share of the draws follows the prior, which bounds the weights wherever the peaks mislead.
DEFENSIVE = 1 / 16
# So many draws can spare a fifth for tails, with this many times the variance: a parameter near
# its bound has a long one.
AMPLE, WIDER = 4096, 6.0
ROUNDS, TRIAL_DRAWS, FITTING_STEPS, MOST_COMPONENTS = 3, (512, 2048), 4, 4
FLATTENING = 0.5
# The stretch from a normal to Student's t is smooth, so these knots give it to five digits.
KNOTS = 1024
EVERY = slice(None)


@dataclass(frozen=True)
class Stream:
    """`count` quasi-random draws for each target, with `spare` more scores than the mixtures have.

    Targets share their numbers, and so their errors. Drawn `apart`, they take successive runs of
    one sequence, so that the errors cancel in a sum over targets.
    """

    count: int
    spare: int
    seed: int
    apart: bool = False

    def numbers(self, targets: int, size: int, part: slice) -> tuple[FloatArray, ...]:
        """A uniform for the component, standard Student draws, and the spare normals."""
        choice, radial, normals = _base(self.count, size, self.spare, self.seed)
        if self.apart:
            shape = targets, 1 << (self.count - 1).bit_length()
            runs = _base(targets * shape[1], size, 0, self.seed)[:2]
            choice, radial = (a.reshape(*shape, *a.shape[1:])[:, : self.count] for a in runs)
        return choice[..., part], radial[..., part, :], normals[part]


def importance_sample(
    weigh: Weigh, proposal: Mixture, prior: Mixture, stream: Stream, part: slice = EVERY
) -> tuple[WeightedSample, FloatArray]:
    """Weighted draws for each target, and the points of its `proposal` that gave them.

    `prior` is one normal for each. Only a `part` of the draws may be made.
    """
    choice, radial, normals = stream.numbers(len(prior.means), prior.means.shape[-1], part)
    # Far peaks get more than their share, so that a slight one is still well drawn.
    flatter = proposal.weights**FLATTENING
    flatter /= flatter.sum(axis=1, keepdims=True)
    mixture = Mixture(flatter, proposal.means, proposal.covariances)
    if stream.count >= AMPLE:
        mean, spread = proposal.moments
        wider = Mixture(prior.weights, mean[:, None], WIDER * spread[:, None])
        mixture = mixture.beside(wider, 0.2)
    mixture = mixture.beside(prior, DEFENSIVE)
    points = mixture.placed(choice, radial)
    scores, log_tilt, log_density = weigh(points, normals, np.arange(len(points)))
    if normals.size:  # which `weigh` has taken for normal
        student = _log_density(Mixture.standard(stream.spare)[None], normals[None])
        log_density += log_standard_normal(normals) - student
    return weighted_by(scores, log_tilt, log_density - _log_density(mixture, points)), points


def adaptive_sample(
    weighs: tuple[Weigh, Weigh], reach: FloatArray, stream: Stream, good: float
) -> WeightedSample:
    """The same for targets that are roughly standard normal, and may `reach` so far on each axis.

    Each proposal adapts, by the first of the `weighs`, until the share `good` of its draws is
    effective. The second weighs the draws that are kept.
    """
    ones, unit = np.ones((len(reach), 1)), np.eye(reach.shape[1])
    wide = Mixture(ones, 0 * reach[:, None], (reach[..., None] ** 2 * unit)[:, None])
    proposal = replace(wide, covariances=unit + 0 * wide.covariances)
    targets, found, count = np.arange(len(reach)), [], stream.count
    trials, same = min(count, int(np.clip(count // 2, *TRIAL_DRAWS))), weighs[0] is weighs[1]
    for turn in range(ROUNDS + 1):
        ready, trial = np.ones(len(targets), bool), None
        own = replace(stream, seed=stream.seed + turn)
        if turn < ROUNDS:
            weigh = partial(_for_some, weighs[0], targets)
            trial, points = importance_sample(weigh, proposal, wide, own, slice(trials))
            ready = (trial.effective_size >= good * trials) | (trial.effective_size == 0)
        if ready.any():
            # A trial that passes is the first part of the draws.
            parts = [trial[ready]] if trial and same else []
            if (made := trials * len(parts)) < count:
                weigh, rest = partial(_for_some, weighs[1], targets[ready]), slice(made, None)
                parts.append(importance_sample(weigh, proposal[ready], wide[ready], own, rest)[0])
            found.append((targets[ready], _in_turn(parts)))
        if not trial or ready.all():
            break
        proposal = _refitted(proposal[~ready], points[~ready], trial.weights[~ready] + 1e-100)
        targets, wide = targets[~ready], wide[~ready]
    order, parts = zip(*found, strict=True)
    return WeightedSample.stacked(list(parts))[np.argsort(np.concatenate(order))]


def _in_turn(parts: list[WeightedSample]) -> WeightedSample:
    """The same targets' draws from the same proposals, one part after another."""
    with np.errstate(divide="ignore"):
        logs = [np.log(p.weights * p.weights.shape[1]) + p.log_evidence[:, None] for p in parts]
    scores, log_tilt = np.hstack([p.scores for p in parts]), np.hstack([p.log_tilt for p in parts])
    return weighted_by(scores, log_tilt, np.hstack(logs))


def _for_some(
    weigh: Weigh, some: IntArray, points: FloatArray, spare: FloatArray, targets: IntArray
) -> tuple[FloatArray, ...]:
    return weigh(points, spare, some[targets])


def joined(parts: WeightedSample, each: int, count: int) -> WeightedSample:
    """`count` draws of each target, from those of its `each` parts, which follow one another.

    The parts take turns, so that the first draws are as good a sample as all.
    """
    draw, part = np.divmod(np.arange(count), each)
    kept = draw < parts.weights.shape[1]
    part = part + np.arange(0, len(parts.weights), each)[:, None]
    places = part, draw * kept
    with np.errstate(divide="ignore"):
        log_weights = np.log(count * kept * parts.weights[places]) + parts.log_evidence[part]
    return weighted_by(parts.scores[places], parts.log_tilt[places], log_weights)


def _freedom(size: int) -> float:
    """Tails this heavy cost a normal target under a tenth of its draws, in any dimension."""
    return 8.0 + 2 * size


@lru_cache(maxsize=16)
def _base(count: int, size: int, spare: int, seed: int) -> tuple[FloatArray, ...]:
    scores = sobol_normal(count, size + 1 + spare, generator(seed))
    normals, choice, spares = np.split(scores, [size, size + 1], axis=1)
    return special.ndtr(choice[:, 0]), _stretched(normals), _stretched(spares) if spare else spares


def _stretched(normals: FloatArray) -> FloatArray:
    """As Student's t, each by its own length. A further random number would make them less even."""
    lengths = np.linalg.norm(normals, axis=1)
    return normals * np.interp(lengths, *_stretches(normals.shape[1]))[:, None]


@cache
def _stretches(size: int) -> tuple[FloatArray, FloatArray]:
    low, high = np.sqrt(special.chdtri(size, [1 - 1e-9, 1e-12]))
    knots = np.linspace(low, high, KNOTS)
    beta = special.betaincinv(_freedom(size) / 2, size / 2, special.chdtrc(size, knots**2))
    return knots, np.sqrt(_freedom(size) * (1 / beta - 1)) / knots


def _log_density(mixture: Mixture, points: FloatArray) -> FloatArray:
    size = points.shape[-1]
    freedom = _freedom(size)
    height = special.gammaln((freedom + size) / 2) - special.gammaln(freedom / 2)
    height += size * (LOG_ROOT_2PI - np.log(freedom * np.pi) / 2)
    found = np.empty(points.shape[:2])
    for some in pieces(len(points), points[0].size * mixture.weights.shape[1]):
        parts = np.log1p((own := mixture[some]).distances(points[some]) * (1 / freedom))
        parts *= -(freedom + size) / 2
        found[some] = shares(np.add(parts, own.log_peaks[..., None], out=parts))[1]
    return height + found


def weighted_by(
    scores: FloatArray, log_tilt: FloatArray, log_weights: FloatArray
) -> WeightedSample:
    """Each target's draws under `log_weights` of shape (targets, draws), with its evidence."""
    (weights, peak), count = exponentials(log_weights), log_weights.shape[1]
    total = weights.sum(axis=1).clip(1e-300)
    weights /= total[:, None]
    error = np.sqrt(np.maximum(np.vecdot(weights, weights) - 1 / count, 1 / count**2))
    log_evidence = peak.clip(-1e300) + np.log(total / count)
    return WeightedSample(scores, weights, log_tilt, log_evidence, error)


def _refitted(proposal: Mixture, points: FloatArray, weights: FloatArray) -> Mixture:
    """The proposal with each component cut in two, and all fitted to the weighted points."""
    size, count = points.shape[2], points.shape[1]
    # A few huge weights would shrink a component to those points.
    enough = count - int(np.sqrt(count))
    weights = np.minimum(weights, np.partition(weights, enough, axis=1)[:, enough, None] + 1e-200)
    weights /= weights.sum(axis=1, keepdims=True)
    worth = effective_size(weights)[:, None, None]
    for step in range(FITTING_STEPS):
        parts = shares(proposal.log_parts(points))[0] * weights[:, None]
        masses = parts.sum(axis=2).clip(1e-200)
        means = parts @ points / masses[..., None]
        gaps = points[:, None] - means[:, :, None]
        covariances = (gaps.mT * parts[:, :, None]) @ gaps / masses[..., None, None]
        # What rests on few draws stays near the component that it came from.
        trust = 1 / (1 + (size + 2) / (worth * masses[..., None]).clip(1e-9))
        means = trust * means + (1 - trust) * proposal.means
        trust = trust[..., None]
        covariances = trust * covariances + (1 - trust) * proposal.covariances
        covariances += 1e-12 * covariances * np.eye(size)
        proposal = Mixture(masses / masses.sum(axis=1, keepdims=True), means, covariances)
        if step == 0 and 2 * masses.shape[1] <= MOST_COMPONENTS:
            proposal = _halved(proposal)
    return Mixture(proposal.weights, proposal.means, 1.2 * proposal.covariances)


def _halved(mixture: Mixture) -> Mixture:
    sizes, axes = np.linalg.eigh(mixture.covariances)
    # A half-normal has its mean at 0.8 standard deviations.
    offsets = 0.8 * axes[..., -1] * np.sqrt(sizes[..., -1:])
    covariances = mixture.covariances - offsets[..., None] * offsets[..., None, :]
    one = Mixture(mixture.weights, mixture.means + offsets, covariances)
    return one.beside(replace(one, means=mixture.means - offsets), 0.5)
