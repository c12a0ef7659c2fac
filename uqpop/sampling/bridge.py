"""The evidence by bridge sampling (Meng and Wong, 1996), for targets on a thin, curved ridge.

Tempering adds an error at every stage, and a sharp likelihood takes dozens. A bridge from the
target's samples to a mixture fitted along the ridge has one error only, and it holds even where the
mixture covers just part of the target.
"""

import numpy as np
from scipy import optimize, special

from uqpop.arrays import FloatArray
from uqpop.sampling.coordinates import Ridge
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.target import Target

DRAWS = 8192
MOST_COMPONENTS = 4
LEAST_OVERLAP = 100  # samples on each side


def bridge(
    target: Target,
    fitted: FloatArray,
    samples: FloatArray,
    efficiency: float,
    rng: np.random.Generator,
) -> tuple[float, float] | None:
    """The log evidence and its standard error, or None if no ridge serves.

    `fitted` and `samples` are separate, equally weighted scores that follow the target.
    """
    if not (ridge := Ridge.near(target, fitted, rng)):
        return None
    coordinates = ridge.forward(fitted)[0]
    mixture = fit_mixture(coordinates, MOST_COMPONENTS)
    centre = coordinates.mean(axis=0)
    slopes = np.linalg.lstsq(coordinates - centre, fitted - fitted.mean(axis=0))[0]

    def place(coordinates: FloatArray) -> FloatArray:
        # The search starts from a function of the coordinates alone, so this map is one to one.
        return ridge.solve(coordinates, fitted.mean(axis=0) + (coordinates - centre) @ slopes)

    def log_ratio(scores: FloatArray) -> FloatArray:
        coordinates, log_jacobian = ridge.forward(scores)
        return target.log_density(scores) - mixture.log_density(coordinates) - log_jacobian

    drawn = place(mixture.draw(DRAWS, rng))
    placed = np.isfinite(drawn).all(axis=1)
    covered = np.abs(place(ridge.forward(samples)[0]) - samples).max(axis=1) < Ridge.SAME_POINT
    if min(placed.sum(), covered.sum()) < LEAST_OVERLAP:
        return None
    at_draws, at_samples = np.full(DRAWS, -np.inf), np.full(len(samples), np.inf)
    at_draws[placed], at_samples[covered] = log_ratio(drawn[placed]), log_ratio(samples[covered])

    def sides(log_evidence: float) -> tuple[FloatArray, FloatArray]:
        return special.expit(at_draws - log_evidence), special.expit(log_evidence - at_samples)

    def imbalance(log_evidence: float) -> float:
        one, other = sides(log_evidence)
        return float(one.mean() - other.mean())

    middle = float(np.median(at_samples[covered]))
    if not imbalance(middle - 30) > 0 > imbalance(middle + 30):
        return None
    log_evidence = optimize.brentq(imbalance, middle - 30, middle + 30)
    one, other = sides(log_evidence)
    variance = one.var() / DRAWS + other.var() / (efficiency * len(samples))
    return float(log_evidence), float(np.sqrt(variance) / one.mean())
