"""Rejection sampling from the initial distribution (White and others, 2024, Algorithm 1).

Step 4 as printed leaves the ratio out of the acceptance probability, and so samples the ordinary
posterior. Here it is ratio × likelihood.
"""

import numpy as np
from scipy import special

from uqpop.arrays import sobol_normal
from uqpop.errors import UqpopError
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.weights import normalise

BATCH, MOST_BATCHES = 2**16, 16
WANTED, LEAST_KEPT = 10_000, 400


def rejection(target: Target, guide: WeightedSample, rng: np.random.Generator) -> WeightedSample:
    """Equally weighted samples. `guide` samples the target, and shows how high its peak is."""
    peak = float(guide.log_tilt.max())
    scores, log_tilts, log_totals = [], [], []
    for _ in range(MOST_BATCHES):
        draws = sobol_normal(BATCH, len(target.uniform) + 1, rng)
        log_tilt = target.evaluate(draws[:, 1:]).sum(axis=1)
        kept = special.log_ndtr(draws[:, 0]) < log_tilt - max(peak, log_tilt.max())
        scores.append(draws[kept, 1:])
        log_tilts.append(log_tilt[kept])
        log_totals.append(normalise(log_tilt)[1])
        if sum(map(len, scores)) >= WANTED:
            break
    count, drawn = sum(map(len, scores)), BATCH * len(scores)
    if count < LEAST_KEPT:
        raise UqpopError(
            f"Rejection kept {count} of {drawn:,} samples, too few for an answer. The data are too "
            'precise for it: use method="auto".'
        )
    log_evidence = float(special.logsumexp(log_totals) - np.log(drawn))
    weights = np.full(count, 1 / count)
    return WeightedSample(
        np.vstack(scores), weights, np.concatenate(log_tilts), log_evidence, count**-0.5
    )
