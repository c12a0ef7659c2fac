"""emcee's ensemble sampler (Foreman-Mackey and others, 2013), started from weighted samples."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.sampling.chains import converged, starts
from uqpop.sampling.target import Target, WeightedSample

MOST_STEPS = 25_600


def ensemble(target: Target, guide: WeightedSample, rng: np.random.Generator) -> WeightedSample:
    """Converged samples, from walkers that start at samples of the target in `guide`."""
    import emcee

    walkers = starts(guide, rng)
    # A whole difference between two walkers can carry a third from one mode to another.
    moves = [(emcee.moves.DEMove(), 0.9), (emcee.moves.DEMove(gamma0=1.0), 0.1)]
    sampler = emcee.EnsembleSampler(*walkers.shape, target.log_density, moves=moves, vectorize=True)
    state = emcee.State(
        walkers, random_state=np.random.RandomState(rng.integers(2**32)).get_state()
    )

    def advance(steps: int) -> FloatArray:
        nonlocal state
        sampler.reset()
        state = sampler.run_mcmc(state, steps)
        return sampler.get_chain()

    return converged(advance, target, guide, MOST_STEPS, "emcee")
