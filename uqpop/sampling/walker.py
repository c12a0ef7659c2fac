"""Runs chains until they forget where they began, with costlier moves when cheap ones fail."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.coordinates import Coordinates, Ridge
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.moves import Chains, along_funnel, crank_nicolson, fit_in_cube
from uqpop.sampling.target import Target

LEAST_STEPS, SLOW_STEPS, MOST_STEPS = 4, 14, 40
# Chains have forgotten their start when no coordinate is more correlated with it than this.
FORGOTTEN = 0.2
NORMAL, MIXTURE, RIDGE = range(3)
# A mixture may grow by this factor from one fit to the next, so that few modes cost little.
GROWTH, MOST_COMPONENTS = 4, 32
# Past this many dimensions the examples cannot fix a mixture, and a ridge's slopes cost too much.
MANY = 30


class Walker:
    """Moves for one target. It remembers which kind of move, and which strides, were needed."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self.effort, self.components = NORMAL, 1
        self.strides = [1.0, 0.5]  # for the cube and for the ridge
        self.in_funnel = False  # whether to step along one too, which is for the full likelihood

    def walk(self, chains: Chains, power: float, examples: FloatArray) -> list[Chains]:
        """The states that the chains pass through. Moves are fitted to the scores `examples`."""
        proposals = self._proposals(examples)
        funnel = Ridge.near(self.target, examples, self.rng) if self.in_funnel else None
        start, states = _standardised(chains), []
        for step in range(MOST_STEPS):
            kind = step % len(proposals)
            chains, self.strides[kind] = crank_nicolson(
                self.target, power, chains, proposals[kind], self.strides[kind], self.rng
            )
            if funnel:
                chains = along_funnel(self.target, chains, funnel, self.rng)
            states.append(chains)
            memory = (start * _standardised(chains)).mean(axis=0).max()
            if len(states) >= LEAST_STEPS and memory < FORGOTTEN:
                break
            if len(states) % SLOW_STEPS == 0 and len(self.target.uniform) <= MANY:
                self.effort = min(RIDGE, self.effort + 1)
                proposals = self._proposals(examples)
        return states

    def _proposals(self, examples: FloatArray) -> list[tuple[Coordinates, Mixture]]:
        most = 1 if self.effort == NORMAL else min(GROWTH * self.components, MOST_COMPONENTS)
        proposals: list[tuple[Coordinates, Mixture]] = [fit_in_cube(self.target, examples, most)]
        self.components = len(proposals[0][1].weights)
        if self.effort == RIDGE and (ridge := Ridge.near(self.target, examples, self.rng)):
            proposals.append((ridge, fit_mixture(ridge.forward(examples)[0], 2, iterations=8)))
        return proposals


def _standardised(chains: Chains) -> FloatArray:
    deviations = chains.scores - chains.scores.mean(axis=0)
    watched = np.column_stack([deviations, deviations**2, chains.terms[:, 1]])
    watched -= watched.mean(axis=0)
    return watched / np.maximum(watched.std(axis=0), 1e-100)
