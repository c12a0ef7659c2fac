"""The simulation behind `typicality.p_value`, kept so that it can rank many individuals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray
from uqpop.inference.background import Background
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.typicality import (
    ATYPICAL,
    FITTED,
    ROUNDING,
    _replicates,
    _simulate,
    outline,
)
from uqpop.sampling.mixture import Mixture


@dataclass(frozen=True)
class Ranking:
    """A smooth predictive density, and its log at simulated individuals, in rising order."""

    mixture: Mixture
    levels: FloatArray

    @classmethod
    def of(cls, background: Background, likelihood: Likelihood) -> "Ranking | None":
        """The ranking for this likelihood's sites and noise; None if the outputs do not vary."""
        if (shape := outline(background, likelihood)) is None:
            return None
        outputs, rows = _replicates(background, likelihood)
        simulated = _simulate(background, likelihood, outputs, rows) - likelihood.bias
        noise = (simulated - outputs)[:FITTED] @ shape.directions
        sizes = np.linalg.norm(noise, axis=1)
        noise = noise[sizes <= 5 * np.median(sizes)]
        mixture = shape.mixture.blurred(noise.T @ noise / len(noise))
        levels = mixture.log_density((simulated - shape.centre) @ shape.directions)
        return cls(mixture, np.sort(levels))


def by_density(background: Background, likelihood: Likelihood, seen: FloatArray) -> FloatArray:
    """The share of simulated individuals less usual than each of `seen`, shape (rows, sites)."""
    shape, ranking = outline(background, likelihood), Ranking.of(background, likelihood)
    if shape is None or ranking is None:
        return np.full(len(seen), float(len(_replicates(background, likelihood)[0]) > 0))
    mixture, count = ranking.mixture, len(ranking.levels)
    with np.errstate(all="ignore"):
        levels = np.nan_to_num(
            mixture.log_density((seen - shape.centre) @ shape.directions), nan=-1e300
        )
        rarer = np.searchsorted(ranking.levels, levels + ROUNDING * (1 + np.abs(levels)), "right")
        depths = 2 * (mixture.log_peaks - levels[rarer == 0, None]).clip(0)
    p = rarer / count
    tails = special.chdtrc(shape.directions.shape[1], depths) @ mixture.weights
    p[rarer == 0] = np.minimum(tails, 1 / count)
    return p


def is_lonely(background: Background, likelihood: Likelihood, seen: FloatArray) -> BoolArray:
    """Whether the prior has little mass near each reading, on the scale of its own spread."""
    ordered = np.sort(_replicates(background, likelihood)[0][:, 0])
    if not len(ordered):
        return np.zeros(len(seen), bool)
    reach = (ordered[-len(ordered) // 10] - ordered[len(ordered) // 10]) / 50
    low, high = np.searchsorted(ordered, [seen - reach, seen + reach], side="right")
    return (reach > 0) & (high - low < ATYPICAL * len(ordered))
