"""Noise that is independent from one reading to the next."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import SCORE_LIMIT, Law, as_law
from uqpop.errors import UqpopError
from uqpop.likelihood.noise.base import (
    Noise,
    Places,
    as_number,
    as_quantity,
    priors,
    resolve,
    settle,
)
from uqpop.sampling.mixture import LOG_ROOT_2PI

# Quantiles are slow, so many draws are looked up among this many equally likely cells. Only the
# outer cells, which are wide, are drawn from exactly.
CELLS, OUTER_CELLS = 2**14, 32
SCORE_GRID = np.linspace(0, SCORE_LIMIT, 257)


class Independent(Noise):
    """Noise under which each reading has a density of its own."""

    @property
    def independent(self) -> bool:
        return True

    def variance_stated(self, values: FloatArray) -> FloatArray | float:
        # A level that is inferred takes up all of it.
        return np.inf if self.unknowns("") else self.resolution(values, np.zeros((1, 0))) ** 2


class Scaled(Independent):
    """Normal noise with mean zero."""

    @abstractmethod
    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """The standard deviation, in a shape that broadcasts against `truth`."""

    def variance_stated(self, values: FloatArray) -> FloatArray | float:
        return np.inf if self.unknowns("") else self.scale(values, np.zeros((1, 0))) ** 2

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        scale = self.scale(truth, unknowns)
        terms = (values - truth) * (np.sqrt(0.5) / scale)
        terms *= terms
        return np.subtract(-np.log(scale) - LOG_ROOT_2PI, terms, out=terms)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return (values - truth) / self.scale(truth, unknowns)

    def as_normal(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray, step: FloatArray
    ) -> tuple[FloatArray, Any]:
        return values, self.scale(truth, unknowns) ** 2

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth + self.scale(truth, unknowns) * scores


@dataclass(frozen=True)
class Normal(Scaled):
    """Normal noise with a known standard deviation: what a plain number stands for.

    Parameters
    ----------
    sd : float or array
        In the output's units: one for all readings, or one for each point of a curve.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Normal(0.02)}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    sd: FloatArray

    def __post_init__(self) -> None:
        settle(self, sd=standard_deviations(self.sd, "The noise", None))

    @property
    def listed(self) -> bool:
        return len(self.sd) > 1

    def at(self, positions: IntArray) -> "Normal":
        return replace(self, sd=self.sd[positions]) if len(self.sd) > 1 else self

    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.sd


@dataclass(frozen=True)
class Unknown(Scaled):
    """Normal noise whose standard deviation is inferred, as `noise_<output>`.

    Parameters
    ----------
    distribution : distribution
        Its prior, which may span many decades. With no more readings than parameters, the answer
        rests on it. Identical repeats drive the level to its lower end, so keep that above 0.

    Examples
    --------
    >>> noise = {"depth": uq.Unknown(stats.loguniform(0.005, 0.1))}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).names[-1]
    'noise_depth'
    """

    distribution: Any

    def __post_init__(self) -> None:
        label = "an unknown noise level"
        settle(self, distribution=as_quantity(as_law(self.distribution, label), label))

    @property
    def only_level(self) -> bool:
        return self.independent

    def unknowns(self, name: str) -> dict[str, Law]:
        return priors(name, noise=self.distribution)

    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return unknowns


@dataclass(frozen=True)
class Conjugate(Unknown):
    """The unknown noise level σ of a linear model, under the normal-inverse-gamma prior.

    σ² is inverse-gamma with shape `freedom` / 2 and scale `freedom` × `sd`² / 2, as if `freedom`
    earlier readings had scattered by `sd`. Given σ, the initial distribution widens by σ / `sd`.

    It needs a standard prior. For a level that is independent of the parameters, use `Unknown`.

    Parameters
    ----------
    sd : float
        In the output's units.
    freedom : float

    Examples
    --------
    >>> noise, where = {"depth": uq.noise.Conjugate(0.02)}, {"years": [1, 2, 3]}
    >>> uq.standard_prior(model).infer({"depth": [0.1, 0.2, 0.33]}, noise, conditions=where).method
    'linear'
    """

    distribution: Any = field(init=False, repr=False)
    sd: float
    freedom: float = 2.0

    @property
    def has_slopes(self) -> bool:
        return False

    @property
    def independent(self) -> bool:
        return False  # its level widens the initial distribution too

    def __post_init__(self) -> None:
        sd, freedom = as_number(self.sd, "sd"), as_number(self.freedom, "freedom")
        if freedom < 1:
            raise UqpopError(f"freedom must be at least 1, not {freedom:g}.")
        level = stats.gengamma(freedom / 2, -2, scale=sd * np.sqrt(freedom / 2))
        settle(self, sd=sd, freedom=freedom, distribution=as_law(level, "the noise level"))


@dataclass(frozen=True)
class Relative(Scaled):
    """Normal noise with standard deviation √((`share` × true output)² + `floor`²).

    If unknown, they are inferred as `relative_<output>` and `noise_<output>`.

    Parameters
    ----------
    share : float or distribution
        0.05 is 5%.
    floor : float or distribution
        In the output's units.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Relative(0.05, floor=0.01)}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    share: Any
    floor: Any = 0.0

    def __post_init__(self) -> None:
        no_floor = np.isscalar(self.floor) and self.floor == 0
        floor = 0.0 if no_floor else as_quantity(self.floor, "floor")
        settle(self, share=as_quantity(self.share, "share"), floor=floor)

    def unknowns(self, name: str) -> dict[str, Law]:
        return priors(name, relative=self.share, noise=self.floor)

    def accepted(self, values: FloatArray, name: str) -> FloatArray:
        if self.floor == 0 and not values.all():
            raise UqpopError(f'A reading of "{name}" is 0, so its relative noise needs a floor=.')
        return values

    def scale(self, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        share, floor = resolve(unknowns, self.share, self.floor)[1]
        if self.floor == 0:
            return np.abs(share * truth)
        return floor * np.sqrt(1 + (share / floor * truth) ** 2)  # np.hypot is ten times slower


@dataclass(frozen=True)
class Student(Independent):
    """Student's t with the scale √(`sd`² + (`share` × true output)²): what a table's noise can be.

    The fewer its degrees of `freedom`, the heavier its tails.

    Parameters
    ----------
    sd : float
        In the output's units.
    freedom : float
    share : float
        0.05 is 5%.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Student(0.02, freedom=4)}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    sd: float
    freedom: float
    share: float = 0.0

    def __post_init__(self) -> None:
        share = as_number(self.share, "share") if self.share != 0 else 0.0
        freedom = as_number(self.freedom, "freedom")
        settle(self, sd=as_number(self.sd, "sd"), freedom=freedom, share=share)

    def _scale(self, truth: FloatArray) -> Any:
        return np.sqrt(self.sd**2 + (self.share * truth) ** 2) if self.share else self.sd

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        scale, freedom = self._scale(truth), self.freedom
        peak = -special.betaln(freedom / 2, 0.5) - np.log(freedom) / 2 - np.log(scale)
        return peak - (freedom + 1) / 2 * np.log1p(((values - truth) / scale) ** 2 / freedom)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """Deviance residuals, under which a wild reading counts for little."""
        misses = (values - truth) / self._scale(truth)
        return np.sign(misses) * np.sqrt((self.freedom + 1) * np.log1p(misses**2 / self.freedom))

    def as_normal(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray, step: FloatArray
    ) -> tuple[FloatArray, Any]:
        """As in reweighted least squares. The residuals' tangent would overshoot from afar."""
        squares = self.freedom * self._scale(truth) ** 2 + (values - truth) ** 2
        return values, squares / (self.freedom + 1)

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        misses = (values - truth) / self._scale(truth)
        return -np.sign(misses) * special.ndtri(special.stdtr(self.freedom, -np.abs(misses)))

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        # Quantiles are slow, and smooth enough in their arcsinh to be interpolated.
        tail = special.stdtrit(self.freedom, special.ndtr(-SCORE_GRID))
        sizes = np.sinh(np.interp(np.abs(scores), SCORE_GRID, np.arcsinh(-tail)))
        return truth + self._scale(truth) * np.copysign(sizes, scores)

    def variance_stated(self, values: FloatArray) -> FloatArray | float:
        return self._scale(values) ** 2 * self.freedom / max(self.freedom - 2, 1)


@dataclass(frozen=True)
class Lognormal(Independent):
    """The true output times exp(normal noise with this `sd`), which if unknown is `noise_<output>`.

    The true output is the readings' median.

    Parameters
    ----------
    sd : float or distribution
        Of the reading's natural logarithm.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Lognormal(0.1)}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    sd: Any

    def __post_init__(self) -> None:
        settle(self, sd=as_quantity(self.sd, "sd"))

    def unknowns(self, name: str) -> dict[str, Law]:
        return priors(name, noise=self.sd)

    def accepted(self, values: FloatArray, name: str) -> FloatArray:
        if (values <= 0).any():
            raise UqpopError(
                f'Lognormal noise gives only positive readings, but one of "{name}" is '
                f"{values.min():g}. Use uq.noise.Relative, or censor at the detection limit."
            )
        return values

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        (sd,) = resolve(unknowns, self.sd)[1]
        squares = self.residuals(values, truth, unknowns) ** 2
        return -0.5 * squares - np.log(sd) - (np.log(values) + LOG_ROOT_2PI)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return (np.log(values) - np.log(truth.clip(0))) / resolve(unknowns, self.sd)[1][0]

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth * np.exp(resolve(unknowns, self.sd)[1][0] * scores)


@dataclass(frozen=True)
class Additive(Independent):
    """Noise with any continuous law, added to the output: what a plain distribution stands for.

    Parameters
    ----------
    law : distribution
        In the output's units.

    Examples
    --------
    >>> noise = {"depth": uq.noise.Additive(stats.laplace(0, 0.02))}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).status
    'ok'
    """

    law: Law

    def __post_init__(self) -> None:
        settle(self, law=as_quantity(as_law(self.law, "the noise"), "the noise", positive=False))

    def log_densities(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        return self.law.log_density((values - truth).reshape(-1, 1)).reshape(truth.shape)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return (values - truth - self.centre) / self.width

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth + self.law.from_scores(scores.reshape(-1, 1)).reshape(truth.shape)

    def sample(
        self, truth: FloatArray, unknowns: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        if truth.size <= 8 * CELLS:
            return super().sample(truth, unknowns, rng)
        middles = self.law.from_scores(special.ndtri((np.arange(CELLS)[:, None] + 0.5) / CELLS))
        cells = rng.integers(CELLS, size=truth.shape, dtype=np.int16)
        noise, outer = middles[cells, 0], (cells < OUTER_CELLS) | (cells >= CELLS - OUTER_CELLS)
        levels = (cells[outer] + rng.random(np.count_nonzero(outer))) / CELLS
        noise[outer] = self.law.from_scores(special.ndtri(levels)[:, None])[:, 0]
        return truth + noise

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return self.law.to_scores((values - truth).reshape(-1, 1)).reshape(truth.shape)

    def variance_stated(self, values: FloatArray) -> FloatArray | float:
        return float(self.quantiles.var())

    @cached_property
    def centre(self) -> float:
        """The median."""
        return float(self.law.from_scores(np.zeros((1, 1)))[0, 0])

    @cached_property
    def width(self) -> float:
        """Half of the range that holds as much as a normal's two middle standard deviations."""
        return float(np.ptp(self.law.from_scores(np.array([[-1.0], [1.0]]))) / 2)

    @cached_property
    def quantiles(self) -> FloatArray:
        """Some hundred even ones, which have moments even where the law has none."""
        return self.law.from_scores(special.ndtri(np.arange(0.5, 512)[:, None] / 512))


def standard_deviations(given: Any, label: str, width: int | None) -> FloatArray:
    """One positive number or `width` of them; any number of them if `width` is None."""
    try:
        sd = np.asarray(given).ravel()
    except ValueError:
        sd = np.array([])
    fits = len(sd) in (1, width or len(sd) or 1)
    if not (fits and sd.dtype.kind in "iuf" and (np.isfinite(sd) & (sd > 0)).all()):
        each = f", or {width} of them" if width and width > 1 else ""
        raise UqpopError(f"{label} must be a positive standard deviation{each}, not {given!r:.80}.")
    return sd.astype(float)


def is_array(given: Any) -> bool:
    """Whether a user's noise is a list, an array or a column of a table."""
    return isinstance(given, list | tuple | np.ndarray) or hasattr(given, "to_numpy")


def as_noise(given: Any, name: str | None = None, width: int | None = None) -> Noise:
    """A user's noise for `name`, which has `width` columns, as a `Noise`."""
    label = "noise" if name is None else f'noise of "{name}"'
    if isinstance(given, Normal):
        given = given.sd
    if isinstance(given, Noise):
        return given
    if given is None or np.isscalar(given) or is_array(given):
        return Normal(standard_deviations(given, f"The {label}", width))
    law = as_law(given, f"the {label}")
    if law.dimension != 1 or law.discrete:
        raise UqpopError(
            f"The {label} must be one continuous quantity. uq.noise has correlated noise, and "
            "takes a likelihood for counts."
        )
    return Additive(law)


def inner(noise: Noise, places: Places) -> Noise:
    """The noise inside another, for the readings at these places."""
    # As in a bare list, a number's repeats take the place of a curve's points.
    each = places.positions if len(places.own) > 1 else places.repeats
    width = len(places.own) if len(places.own) > 1 else int(each.max()) + 1
    return as_noise(noise, places.name, width).at(each).placed(places)


def normal_only(given: Any, user: str) -> Normal | Unknown:
    """The measurement noise under a model of the model's error."""
    noise = as_noise(given)
    if type(noise) is not Normal and type(noise) is not Unknown:
        raise UqpopError(
            f"The noise inside {user} must be a standard deviation or uq.Unknown, not "
            f"{type(noise).__name__}."
        )
    return noise
