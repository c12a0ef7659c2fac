"""Model error as a Gaussian process added to the output (Kennedy and O'Hagan, 2001)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import Law
from uqpop.likelihood.noise.base import Places, Wrapping, as_quantity, priors, resolve, settle
from uqpop.likelihood.noise.correlated import ProcessNoise
from uqpop.likelihood.noise.independent import Normal, inner, normal_only
from uqpop.likelihood.noise.process import (
    Process,
    as_axis,
    by_length,
    matern,
    require_few,
    separations,
)

# A prediction rounds each sample's length to within 2.5%.
PREDICTION_SPACING = 0.05


@dataclass(frozen=True)
class KennedyOHagan(Wrapping, ProcessNoise):
    """Readings of the model plus a smooth unknown function (Kennedy and O'Hagan, 2001).

    The function is a Gaussian process with a Matérn 5/2 correlation. It is integrated out, and
    predictions condition it on the readings. All the readings of an output must have the same one:
    up to 2,000, or 500 if the length is unknown.

    Parameters
    ----------
    noise : float or Unknown
        That of the measurement.
    sd, length : float or distribution
        The function's size, in the output's units, and the distance over which it stays alike. If
        unknown, they are inferred as `discrepancy_<output>` and `discrepancy_length_<output>`.
    along : str, list of str or array, optional
        The conditions along which distance is measured, or the coordinates of a curve's points.
        By default, the model's one condition, or else the curve's index.

    Examples
    --------
    >>> noise = {"depth": uq.noise.KennedyOHagan(0.02, sd=0.05, length=5)}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    noise: Any
    sd: Any
    length: Any
    along: Any = None

    def __post_init__(self) -> None:
        settle(self, noise=normal_only(self.noise, "KennedyOHagan"), along=as_axis(self.along))
        settle(self, sd=as_quantity(self.sd, "sd"), length=as_quantity(self.length, "length"))

    def unknowns(self, name: str) -> dict[str, Law]:
        own = priors(name, discrepancy=self.sd, discrepancy_length=self.length)
        return self.noise.unknowns(name) | own

    def placed(self, places: Places) -> "KennedyOHagan":
        require_few(places, self.length)
        noise = replace(self, noise=inner(self.noise, places))
        sd = np.ones(len(places.positions)) * getattr(noise.noise, "sd", 1.0)
        settle(noise, process=Process(separations(places, self.along, False), matern, sd))
        return noise

    def shape(self, unknowns: FloatArray) -> tuple[Any, Any, Any]:
        level, (sd, length) = resolve(unknowns, self.sd, self.length)
        return 1.0 if isinstance(self.noise, Normal) else level, sd, length

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.process.sd * np.min(self.shape(unknowns)[0])

    def conditional(
        self,
        places: Places,
        misses: FloatArray,
        unknowns: FloatArray,
        scores: Callable[[int], FloatArray],
    ) -> tuple[FloatArray, FloatArray]:
        """The function's mean at new places, and draws of its deviation from that mean.

        `places` lists those of the readings and then the new ones. `misses` holds the readings less
        the model, shape (samples, readings), and `scores(columns)` gives normal scores.
        """
        count, seen = misses.shape
        distances = separations(places, self.along, False)
        white, size, length = self.shape(unknowns)
        white, size = (np.broadcast_to(part, (count, 1)) for part in (white, size))
        sd = self.process.sd if seen else np.ones(0)
        normal, errors = scores(len(distances)), scores(seen)
        mean, deviation = np.zeros((2, count, len(distances) - seen))
        for each, rows in by_length(length, count, PREDICTION_SPACING):
            correlation = matern(distances / each)
            # The leading axes come first, where the scores are most even.
            variances, axes = (part[..., ::-1] for part in np.linalg.eigh(correlation))
            drawn = size[rows] * (normal[rows] * np.sqrt(variances.clip(0))) @ axes.T
            variances, axes = np.linalg.eigh(correlation[:seen, :seen] / np.outer(sd, sd))
            gain = 1 / (variances.clip(0) + (white[rows] / size[rows]) ** 2)
            onward = axes.T / sd @ correlation[:seen, seen:]
            mean[rows] = (misses[rows] / sd @ axes * gain) @ onward
            # Matheron's rule: a free draw, less what its own readings would have predicted.
            read = drawn[:, :seen] / sd + white[rows] * errors[rows]
            deviation[rows] = drawn[:, seen:] - (read @ axes * gain) @ onward
        return mean, deviation
