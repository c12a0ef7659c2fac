"""Normal noise that is correlated between readings."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Law
from uqpop.errors import UqpopError
from uqpop.likelihood.noise.base import Noise, Places, as_quantity, priors, resolve, settle
from uqpop.likelihood.noise.process import Process, as_axis, exponential, require_few, separations
from uqpop.sampling.mixture import log_standard_normal


@dataclass(frozen=True)
class Correlated(Noise):
    """Normal noise with this covariance over a curve's points, or over a tuple of outputs.

    Repeats are independent of each other.

    Parameters
    ----------
    covariance : array of shape (points, points)
        In the outputs' units, squared. Its rows follow the curve or the tuple.

    Examples
    --------
    >>> bar = uq.standard_prior(uq.dogbone.surrogate())
    >>> noise = {("axial", "lateral"): uq.noise.Correlated([[4e-12, 2e-13], [2e-13, 2e-13]])}
    >>> bar.infer({"axial": 2.8e-4, "lateral": 1.3e-5}, noise).status
    'ok'
    """

    covariance: Any
    # For each pattern of measured points: its readings, (repeats, points), and Cholesky factor.
    _blocks: tuple[tuple[IntArray, FloatArray], ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        try:
            covariance = np.array(self.covariance, float)
            with np.errstate(all="ignore"):
                sd = np.sqrt(np.diagonal(covariance))
                correlation = covariance / np.outer(sd, sd)
            valid = np.allclose(correlation, correlation.T) and linalg.eigvalsh(correlation)[0] > 0
        except (TypeError, ValueError, IndexError):
            valid = False
        if not valid:
            raise UqpopError("covariance must be a symmetric, positive definite matrix.")
        settle(self, covariance=covariance)

    def placed(self, places: Places) -> "Correlated":
        if len(self.covariance) != len(places.own):
            raise UqpopError(
                f'The covariance has {len(self.covariance)} rows, but "{places.name}" has '
                f"{len(places.own)} columns. For noise that is correlated along a condition, use "
                "uq.noise.Autocorrelated."
            )
        order = np.lexsort((places.positions, places.repeats))
        patterns: dict[tuple[int, ...], list[IntArray]] = {}
        for readings in np.split(order, np.flatnonzero(np.diff(places.repeats[order])) + 1):
            patterns.setdefault(tuple(places.positions[readings]), []).append(readings)
        if any(len(set(points)) < len(points) for points in patterns):
            raise UqpopError(f'The data name a point of "{places.name}" twice. Give it once.')
        noise = replace(self)
        blocks = [
            (np.array(readings), np.linalg.cholesky(self.covariance[np.ix_(points, points)]))
            for points, readings in patterns.items()
        ]
        settle(noise, _blocks=tuple(blocks))
        return noise

    def as_one_curve(self) -> "Correlated":
        """The noise of one reading of each point, in their order."""
        noise, readings = copy(self), np.arange(len(self.covariance))[None]
        settle(noise, _blocks=((readings, np.linalg.cholesky(self.covariance)),))
        return noise

    def variance_stated(self, values: FloatArray) -> FloatArray:
        variances = np.zeros(values.shape[-1])
        for readings, factor in self._blocks:
            variances[readings] = np.vecdot(factor, factor)
        return variances

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        widths = sum(len(rows) * np.log(np.diag(factor)).sum() for rows, factor in self._blocks)
        return log_standard_normal(self.residuals(values, truth, unknowns)) - widths

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> float:
        return float(min(np.diag(factor).min() for _, factor in self._blocks))

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        white = values - truth
        for readings, factor in self._blocks:
            flat = white[:, readings].reshape(-1, len(factor)).T
            solved = linalg.solve_triangular(factor, flat, lower=True, check_finite=False)
            white[:, readings] = solved.T.reshape(-1, *readings.shape)
        return white

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        drawn = truth.copy()
        for readings, factor in self._blocks:
            flat = scores[:, readings].reshape(-1, len(factor))
            drawn[:, readings] += (flat @ factor.T).reshape(-1, *readings.shape)
        return drawn


class ProcessNoise(Noise):
    """Noise that follows a `Process`, which `placed` provides."""

    process: Process

    @property
    def has_slopes(self) -> bool:
        return not isinstance(getattr(self, "length", None), Law)  # its residuals go in steps

    def shape(self, unknowns: FloatArray) -> tuple[Any, Any, Any]:
        """The process's white noise, size and length."""
        raise NotImplementedError

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        return self.process.log_density(values - truth, *self.shape(unknowns))

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.process.whiten(values - truth, *self.shape(unknowns))

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth + self.process.colour(scores, *self.shape(unknowns))


@dataclass(frozen=True)
class Autocorrelated(ProcessNoise):
    """Normal noise whose correlation falls as exp(−distance / `length`).

    Along conditions, different columns are independent; along a curve, different repeats are. It
    takes up to 2,000 readings, or 500 if the length is unknown. A predicted measurement gets fresh
    noise, unrelated to that of the readings.

    Parameters
    ----------
    sd, length : float or distribution
        If unknown, they are inferred as `noise_<output>` and `noise_length_<output>`.
    along : str, list of str or array, optional
        The conditions along which distance is measured, or the coordinates of a curve's points.
        By default, the model's one condition, or else the curve's index. With neither, repeats
        are one unit apart.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Autocorrelated(0.02, length=3, along="years")}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    sd: Any
    length: Any
    along: Any = None

    def __post_init__(self) -> None:
        sd, length = as_quantity(self.sd, "sd"), as_quantity(self.length, "length")
        settle(self, sd=sd, length=length, along=as_axis(self.along))

    def unknowns(self, name: str) -> dict[str, Law]:
        return priors(name, noise=self.sd, noise_length=self.length)

    def placed(self, places: Places) -> "Autocorrelated":
        require_few(places, self.length)
        distances, noise = separations(places, self.along, by_repeat=True), replace(self)
        if np.count_nonzero(distances == 0) > len(distances):
            raise UqpopError(
                f'Two readings of "{places.name}" lie at the same place, where autocorrelated '
                "noise would make them equal. Keep one of them."
            )
        settle(noise, process=Process(distances, exponential, np.ones(len(distances))))
        return noise

    def variance_stated(self, values: FloatArray) -> float:
        return np.inf if isinstance(self.sd, Law) else self.sd**2

    def shape(self, unknowns: FloatArray) -> tuple[Any, Any, Any]:
        sd, length = resolve(unknowns, self.sd, self.length)[1]
        return 0.0, sd, length

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> float:
        _, sd, length = self.shape(unknowns)
        nearest = self.process.distances[self.process.distances > 0].min(initial=np.inf)
        return float(np.min(sd * np.sqrt(-np.expm1(-2 * nearest / length))))
