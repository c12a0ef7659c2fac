"""Runs Markov chains until they have converged, or refuses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.sampling.target import Target, WeightedSample

FIRST_STEPS = 400
WANTED = 4000  # effective samples
# The limit of Vehtari and others (2021) on split R-hat.
MOST_R_HAT = 1.01
MOST_STORED = 2**16
LEAST_CHAINS = 64
# Chains are given up once their states take this many numbers (256 MB).
MOST_HELD = 2**25


@dataclass(frozen=True)
class Trace(WeightedSample):
    """Samples that are the states of `chains` chains, step after step."""

    chains: int = 1


def starts(guide: WeightedSample, rng: np.random.Generator) -> FloatArray:
    """Different samples from `guide`: enough for their covariance to have full rank."""
    count = max(LEAST_CHAINS, 4 * guide.scores.shape[1])
    return guide.scores[rng.choice(len(guide.scores), count, replace=False, p=guide.weights)]


def split_r_hat(draws: FloatArray) -> float:
    """The worst split R-hat of the values and of their spread, for (steps, chains, dimension)."""
    half = len(draws) // 2
    halves = np.concatenate([draws[:half], draws[half : 2 * half]], axis=1)
    watched = np.concatenate([halves, np.abs(halves - np.median(halves, axis=(0, 1)))], axis=2)
    within = watched.var(axis=0, ddof=1).mean(axis=0) + np.finfo(float).tiny
    with np.errstate(over="ignore"):
        return float(np.sqrt((half - 1) / half + watched.mean(axis=0).var(axis=0) / within).max())


def converged(
    advance: Callable[[int], FloatArray],
    target: Target,
    guide: WeightedSample,
    most_steps: int,
    name: str,
) -> WeightedSample:
    """The chains' states once they agree and are worth `WANTED` samples, with the guide's evidence.

    `advance(steps)` continues the chains and gives the new states, (steps, chains, dimension).
    """
    from emcee.autocorr import integrated_time

    states = advance(FIRST_STEPS)
    most_steps = min(most_steps, MOST_HELD // states[0].size)
    while True:
        draws = states[len(states) // 5 :]
        r_hat = split_r_hat(draws)
        if r_hat <= MOST_R_HAT:
            time = max(1.0, float(integrated_time(draws, tol=0).max()))
            size = draws.shape[0] * draws.shape[1] / time
            if size >= WANTED:
                break
        if len(states) >= most_steps:
            raise UqpopError(
                f'The method "{name}" did not converge in {len(states):,} steps (R-hat '
                f'{r_hat:.3f}; at most {MOST_R_HAT} is needed). Use method="smc".'
            )
        states = np.concatenate([states, advance(min(len(states), most_steps - len(states)))])
    draws = draws[:: 1 + draws.shape[0] * draws.shape[1] // MOST_STORED]
    scores = draws.reshape(-1, draws.shape[2])
    return Trace(
        scores,
        np.full(len(scores), 1 / len(scores)),
        target.evaluate(scores).sum(axis=1),
        guide.log_evidence,
        guide.log_evidence_error,
        min(1.0, size / len(scores)),
        draws.shape[1],
    )
