"""Readings that no ready-made noise describes: a user's own likelihood, or none at all."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.distributions import Initial, Law, as_law
from uqpop.errors import UqpopError
from uqpop.likelihood.noise.base import Noise, Places, as_quantity, settle
from uqpop.models.outputs import error_text

# A parabola through points this share of the readings apart finds a density's peak.
PEAK_STEP = 0.1


@dataclass(frozen=True)
class Custom(Noise):
    """A user's own likelihood. It is code, so a posterior that used it cannot be saved.

    Data are refused only if their density is zero, or they need a parameter at the end of its
    range. For an unknown gain write `Biased(Custom(...), gain=...)`: when the scale is unknown too
    and may be tiny, the sampler follows only a plain offset inside a density that is not normal.

    Parameters
    ----------
    log_density : callable
        `log_density(values, truth, **parameters)` gives the log density of each reading, shape
        (samples, readings), or of all of them, shape (samples,). `values` has shape (readings,) and
        `truth` (samples, readings). Include its constants if you will compare evidences.
    parameters : mapping, optional
        Further unknowns, each with its prior. Each arrives with shape (samples, 1).
    simulate : callable, optional
        `simulate(truth, rng, **parameters)` draws readings. Without it there is no p-value, no
        individual is atypical, and no measurement can be predicted or checked.

    Examples
    --------
    >>> def logistic(values, truth):
    ...     return stats.logistic.logpdf(values, truth, 0.02)
    >>> noise = {"depth": uq.noise.Custom(logistic)}
    >>> prior.infer({"depth": [0.11, 0.21]}, noise, conditions={"years": [1, 2]}).p_value
    nan
    """

    log_density: Callable[..., Any]
    parameters: Any = None
    simulate: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not (callable(self.log_density) and (self.simulate is None or callable(self.simulate))):
            raise UqpopError("Custom's log_density and simulate must be functions.")
        given = {} if self.parameters is None else self.parameters
        if not isinstance(given, Mapping):
            raise UqpopError(f"parameters must map names to their priors, not {given!r:.80}.")
        laws = {name: as_law(law, f'"{name}"') for name, law in given.items()}
        settle(self, parameters={n: as_quantity(law, f'"{n}"', False) for n, law in laws.items()})

    @property
    def has_slopes(self) -> bool:
        return False

    @property
    def can_draw(self) -> bool:
        return self.simulate is not None

    def unknowns(self, name: str) -> dict[str, Law]:
        return self.parameters

    def resolution(self, values: FloatArray, unknowns: FloatArray) -> float:
        return 0.0

    def _call(self, which: str, unknowns: FloatArray, *arguments: Any) -> FloatArray:
        keywords = dict(zip(self.parameters, unknowns.T[:, :, None].copy(), strict=True))
        try:
            return np.asarray(getattr(self, which)(*arguments, **keywords), float)
        except Exception as error:
            raise UqpopError(f"Custom's {which} failed: {error_text(error)}") from error

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        terms = self._call("log_density", unknowns, values.copy(), truth.copy())
        if terms.shape not in (truth.shape, truth.shape[:1]):
            raise UqpopError(
                f"Custom's log_density must give shape {truth.shape} or {truth.shape[:1]}, which "
                f"is (samples, readings) or (samples,), not {terms.shape}."
            )
        total = terms.reshape(len(truth), -1).sum(axis=1)
        return np.where(np.isfinite(truth).all(axis=1), total, -np.inf)

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        """Deviance residuals, if the density is defined at an exact fit.

        A summed density has one deviance, which the readings share in proportion to their misses.
        """
        with suppress(UqpopError):
            peak, best = self._peak(values, unknowns)
            if np.isfinite(best).all():
                terms, misses = self._terms(values, truth, unknowns), peak - truth
                sizes = np.sqrt(2 * np.where(np.isfinite(terms), best - terms, 0.0).clip(0))
                if terms.shape == truth.shape:
                    return np.sign(misses) * sizes
                return misses * np.nan_to_num(sizes / np.linalg.norm(misses, axis=1)[:, None])
        return np.zeros(truth.shape)

    def _terms(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        terms = self._call("log_density", unknowns, values.copy(), truth.copy())
        return terms.reshape(len(truth), -1)

    def _peak(self, values: FloatArray, unknowns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The likeliest outputs and their terms. An unknown offset moves them off the readings."""
        exact = np.tile(values, (len(unknowns), 1))
        best = self._terms(values, exact, unknowns)
        if len(self.parameters) < 2:
            return exact, best
        step = PEAK_STEP * (np.abs(values).max() or 1.0)
        low, high = (self._terms(values, exact + side, unknowns) for side in (-step, step))
        shift = step / 2 * (high - low) / (2 * best - high - low)
        # The parabola is exact for a normal density. For another, try each unknown as the offset.
        signed = unknowns.T[[law.low[0] < 0 for law in self.parameters.values()], :, None]
        peak = exact
        for offset in np.where(np.isfinite(shift), shift, 0.0), *signed, *-signed:
            terms = self._terms(values, exact + offset, unknowns)
            peak, best = np.where(terms > best, exact + offset, peak), np.fmax(terms, best)
        return peak, best

    def level_factors(self, values: FloatArray) -> dict[str, float]:
        """Each unknown's effect on the density's height: an offset has none, and a scale much."""
        if not self.parameters:
            return {}
        ends = np.eye(len(self.parameters))
        unknowns = Initial(self.parameters).from_scores(np.vstack([-2 * ends, 2 * ends]))
        with suppress(UqpopError), np.errstate(all="ignore"):
            low, high = np.split(self._peak(values, unknowns)[1].sum(axis=1) / len(values), 2)
            return dict(zip(self.parameters, np.exp(np.abs(high - low)).tolist(), strict=True))
        return {}

    def to_scores(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return np.zeros(truth.shape)

    def _possible(self, truth: FloatArray, unknowns: FloatArray) -> BoolArray:
        """Where the outputs have a density at all; a negative mean count, for one, has none."""
        typical = np.nanmedian(truth, axis=0).round()
        with np.errstate(all="ignore"):
            return ~np.any(np.isnan(self._terms(typical, truth, unknowns)), axis=1)

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        if not self.can_draw:
            raise UqpopError("This needs simulated readings. Give Custom a simulate= function.")
        rng = np.random.default_rng(np.frombuffer(scores[:4, 0].tobytes(), np.uint32))
        readings, known = np.full(truth.shape, np.nan), np.isfinite(truth).all(axis=1)
        try:
            drawn = self._call("simulate", unknowns[known], truth[known], rng)
        except UqpopError:
            known &= self._possible(truth, unknowns)
            drawn = self._call("simulate", unknowns[known], truth[known], rng)
        if drawn.shape != (wanted := truth[known].shape):
            raise UqpopError(f"Custom's simulate must give shape {wanted}, not {drawn.shape}.")
        readings[known] = drawn
        return readings


@dataclass(frozen=True)
class Simulated(Noise):
    """The output of a random simulator, which is itself a reading and has no likelihood.

    With `method="abc"` and no `noise`, every output is taken to be one. Name it only to mix such
    outputs with noisy ones.

    Examples
    --------
    >>> noise = {"count": uq.noise.Simulated(), "depth": 0.02}
    """

    @property
    def has_slopes(self) -> bool:
        return False

    @property
    def has_density(self) -> bool:
        return False

    def placed(self, places: Places) -> "Simulated":
        sites = np.column_stack([places.positions, places.settings])
        if len(np.unique(sites, axis=0)) < len(sites):
            raise UqpopError(
                f'One simulation gives "{places.name}" once, so it cannot have repeats. Make the '
                "model simulate them all and return summaries, such as their mean and spread."
            )
        return self

    def log_likelihood(
        self, values: FloatArray, truth: FloatArray, unknowns: FloatArray
    ) -> FloatArray:
        raise UqpopError('A simulated output has no likelihood. Use method="abc".')

    def residuals(self, values: FloatArray, truth: FloatArray, unknowns: FloatArray) -> FloatArray:
        return np.zeros(truth.shape)

    def draw(self, truth: FloatArray, unknowns: FloatArray, scores: FloatArray) -> FloatArray:
        return truth
