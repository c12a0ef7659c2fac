"""Metropolis moves for many chains at once, shaped by a mixture fitted to the chains."""

from dataclasses import dataclass

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.sampling.coordinates import Coordinates, Cube, Ridge
from uqpop.sampling.mixture import Mixture, log_standard_normal, shares
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.target import Map, Target

GOOD_ACCEPTANCE = 0.35
# This share of proposals ignores the present position, and so can reach another mode.
LEAP_SHARE = 0.2
# A short stride leaves a funnel's mouth, and a long one crosses its neck.
FUNNEL_STRIDES = (0.15, 0.5, 1.0)


@dataclass(frozen=True)
class Chains:
    """Where the chains are."""

    scores: FloatArray  # (chains, dimension)
    terms: FloatArray  # (chains, 2): log ratio and log likelihood

    def log_density(self, power: float) -> FloatArray:
        """The log of φ × ratio × likelihood^power."""
        return log_standard_normal(self.scores) + self.terms[:, 0] + power * self.terms[:, 1]


def fit_in_cube(target: Target, scores: FloatArray, most: int) -> tuple[Cube, Mixture]:
    """A mixture for equally weighted `scores`, on scores or on probabilities as fits better."""
    systems = [Cube(np.zeros_like(target.uniform))]
    if target.uniform.any():
        systems.append(Cube(target.uniform))

    def fit(system: Cube) -> float:
        coordinates, log_jacobian = system.forward(scores)
        return float((fit_mixture(coordinates, 1).log_density(coordinates) + log_jacobian).mean())

    system = max(systems, key=fit) if len(systems) > 1 else systems[0]
    return system, fit_mixture(system.forward(scores)[0], most, iterations=8)


def crank_nicolson(
    target: Target,
    power: float,
    chains: Chains,
    proposal: tuple[Coordinates, Mixture],
    stride: float,
    rng: np.random.Generator,
) -> tuple[Chains, float]:
    """One step of every chain, and the stride to try next.

    The proposal is the preconditioned Crank-Nicolson one (Cotter and others, 2013) within a
    component of the mixture. It leaves the mixture unchanged, so a good fit is always accepted,
    whatever the dimension. A stride of 1 is an independent draw.
    """
    system, mixture = proposal
    count = len(chains.scores)
    coordinates, log_jacobian = system.forward(chains.scores)
    share, log_mixture = shares(mixture.log_parts(coordinates))
    leaps = rng.random(count) < LEAP_SHARE
    share[:, leaps] = mixture.weights[:, None]
    components = (np.cumsum(share, axis=0)[:-1] < rng.random(count)).sum(axis=0)
    strides = np.where(leaps, 1.0, np.minimum(1, stride * rng.uniform(0.5, 1.5, count)))[:, None]
    centres = mixture.means[components]
    proposed = centres + np.sqrt(1 - strides**2) * (coordinates - centres)
    proposed += strides * mixture.colour(components, rng.standard_normal(coordinates.shape))

    before = log_mixture + log_jacobian
    moved, accepted = _judged(
        target, power, chains, system, proposed, mixture.log_density, before, rng
    )
    return moved, min(2.0, stride * float(np.exp(2 * (accepted[~leaps].mean() - GOOD_ACCEPTANCE))))


def along_funnel(target: Target, chains: Chains, ridge: Ridge, rng: np.random.Generator) -> Chains:
    """One step in the target's `levels`, with the other scores scaled to keep their residuals.

    This is the non-centred step of Papaspiliopoulos, Roberts and Sköld (2007). It needs no fitted
    mixture, so it reaches a neck in which no chain has been.
    """
    last = slice(-len(target.levels), None)

    def log_reference(coordinates: FloatArray) -> FloatArray:
        return log_standard_normal(coordinates[:, last])

    proposed, log_jacobian = ridge.forward(chains.scores)
    before, levels = log_reference(proposed) + log_jacobian, proposed[:, last]
    strides = rng.choice(FUNNEL_STRIDES, levels.shape)
    levels[:] = np.sqrt(1 - strides**2) * levels + strides * rng.standard_normal(levels.shape)
    return _judged(target, 1.0, chains, ridge, proposed, log_reference, before, rng)[0]


def _judged(
    target: Target,
    power: float,
    chains: Chains,
    system: Coordinates,
    proposed: FloatArray,
    log_reference: Map,
    log_present: FloatArray,
    rng: np.random.Generator,
) -> tuple[Chains, BoolArray]:
    """The chains after Metropolis's rule, and which of them accepted.

    The `proposed` coordinates come from a move that leaves a reference density unchanged.
    `log_present` is its log where the chains are, plus the coordinate system's log Jacobian.
    """
    scores = system.backward(proposed, chains.scores)
    trial = Chains(scores, target.evaluate(scores))
    accepted = np.all(np.isfinite(trial.terms), axis=1)
    if accepted.any():
        rows = np.flatnonzero(accepted)
        after = Chains(scores[rows], trial.terms[rows]).log_density(power)
        after -= log_reference(proposed[rows]) + system.forward(scores[rows])[1]
        before = (chains.log_density(power) - log_present)[rows]
        accepted[rows] = np.isfinite(after) & (after + rng.exponential(size=len(rows)) > before)
    moved = Chains(
        np.where(accepted[:, None], trial.scores, chains.scores),
        np.where(accepted[:, None], trial.terms, chains.terms),
    )
    return moved, accepted
