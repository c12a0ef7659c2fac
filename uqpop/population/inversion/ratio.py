"""The ratio r as a function of the parameters, and the samples that it weights."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from uqpop.arrays import FloatArray, generator
from uqpop.distributions import SCORE_LIMIT
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.probe import Probe
from uqpop.sampling.mixture import Mixture, log_standard_normal
from uqpop.sampling.smc import sequential_monte_carlo
from uqpop.sampling.target import Target, WeightedSample

# Arrays of shape (points, columns) on which terms act: "outputs", "scores", and from a flattening
# "residuals", "flat" and "log_slope".
Features: TypeAlias = dict[str, FloatArray]

# The samples say nothing of the predicted density further out, so it is held level there.
FLAT_LIMIT = 5.0
# More samples are drawn when fewer than this share of them is effective.
LEAST_SHARE = 0.125
# Where no sample has been, the ratio may exceed its largest sampled value by this log factor.
HEADROOM = 1.0


class Factor(Protocol):
    """A positive function, such as a density."""

    def log_density(self, points: FloatArray) -> FloatArray:
        """Its log at `points` of shape (points, columns)."""


@dataclass(frozen=True)
class Term:
    """One factor of the ratio, raised to `power`. No factor means that the feature is its log."""

    factor: Factor | None
    feature: str = "outputs"
    columns: tuple[int, ...] = (0,)
    power: float = 1.0

    def __call__(self, features: Features) -> FloatArray:
        points = features[self.feature][:, list(self.columns)]
        if self.factor is None:
            return self.power * points[:, 0]
        return self.power * self.factor.log_density(points)


@dataclass(frozen=True)
class Ratio:
    """log r, as a sum of terms. It is −∞ where the model has no output."""

    probe: Probe
    centre: FloatArray  # of the population's outputs
    whitener: FloatArray  # takes their deviations to unit covariance
    terms: tuple[Term, ...] = ()
    flattening: Flattening | None = None
    offset: float = 0.0
    ceiling: float = np.inf

    def features(self, outputs: FloatArray, scores: FloatArray) -> Features:
        """What the terms act on. Missing outputs are marked in "defined" and filled in."""
        defined = np.isfinite(outputs).all(axis=1, keepdims=True)
        outputs = outputs if defined.all() else np.where(defined, outputs, self.centre)
        features: dict[str, Any] = {"outputs": outputs, "scores": scores, "defined": defined}
        if self.flattening:
            with np.errstate(over="ignore", invalid="ignore"):
                residuals, flat, log_slope = self.flattening.forward(outputs)
            features["residuals"], features["log_slope"] = residuals, log_slope[:, None]
            features["flat"] = flat.clip(-FLAT_LIMIT, FLAT_LIMIT)
        return features

    def features_at(self, samples: Samples) -> Features:
        """The features of these samples."""
        return self.features(self.probe.at(samples), samples.scores)

    def of_features(self, features: Features) -> FloatArray:
        """log r, shape (points,)."""
        total = np.where(features["defined"][:, 0], self.offset, -np.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            for term in self.terms:
                total += term(features)
        return np.minimum(np.where(np.isnan(total), -np.inf, total), self.ceiling)

    def __call__(self, samples: Samples) -> FloatArray:
        return self.of_features(self.features_at(samples))

    def residuals(self, samples: Samples) -> FloatArray:
        """The outputs' whitened deviations from the population's centre."""
        return (self.probe.at(samples) - self.centre) @ self.whitener

    @property
    def setting(self) -> FloatArray:
        """The conditions under which the population was seen."""
        return self.probe.setting

    def drawn(self, initial: Samples) -> "Updated":
        """Samples of the updated density."""
        return Updated.by_sampling(self, initial, generator(None))

    def extended(self, *terms: Term) -> "Ratio":
        """The ratio times more factors."""
        return replace(self, terms=self.terms + terms)


@dataclass(frozen=True)
class MixtureRatio:
    """The ratio under which the scores follow a mixture. It needs no run of the model."""

    mixture: Mixture
    setting: FloatArray  # typical conditions of the population

    def __call__(self, samples: Samples) -> FloatArray:
        return self.mixture.log_density(samples.scores) - log_standard_normal(samples.scores)

    def residuals(self, samples: Samples) -> FloatArray:
        """The scores' whitened deviations from the population's centre."""
        mean, covariance = self.mixture.moments
        return (samples.scores - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T

    def drawn(self, initial: Samples) -> "Updated":
        """As many samples of the mixture as there are initial ones."""
        scores = self.mixture.draw(len(initial), generator(None))
        samples = Samples(initial.model, scores[(np.abs(scores) <= SCORE_LIMIT).all(axis=1)])
        weighted = replace(WeightedSample.of_initial(samples.scores), log_tilt=self(samples))
        return Updated(self, samples, weighted)


class AnyRatio(Protocol):
    """What inference needs of a ratio."""

    @property
    def setting(self) -> FloatArray:
        """Conditions under which the population was seen."""

    def __call__(self, samples: Samples) -> FloatArray:
        """log r, shape (samples,)."""

    def residuals(self, samples: Samples) -> FloatArray:
        """The quantities through which it acts, whitened, shape (samples, some)."""

    def drawn(self, initial: Samples) -> "Updated":
        """Weighted samples of the initial density times it."""


@dataclass(frozen=True)
class Updated:
    """A ratio, with weighted samples of the initial density times it."""

    ratio: Any
    samples: Samples
    weighted: WeightedSample

    @classmethod
    def by_weighting(cls, ratio: Ratio, initial: Samples) -> "Updated":
        """Samples of the initial distribution, weighted by the ratio."""
        return cls(
            ratio, initial, WeightedSample.of_initial(initial.scores).reweighted(ratio(initial))
        )

    @classmethod
    def by_sampling(cls, ratio: Ratio, initial: Samples, rng: np.random.Generator) -> "Updated":
        """New samples, drawn where the ratio has its mass."""
        model = initial.model
        target = Target(
            lambda scores: (np.zeros(len(scores)), ratio(Samples(model, scores))),
            lambda scores: ratio.residuals(Samples(model, scores)),
            model.initial.uniform,
        )
        size = int(1.25 * LEAST_SHARE * len(initial))
        start = WeightedSample.of_initial(initial.scores)
        weighted = sequential_monte_carlo(target, start, ratio(initial), size, rng)
        return cls(ratio, Samples(model, weighted.scores), weighted)

    def is_thin(self, initial: Samples) -> bool:
        """Whether too few of the samples count."""
        return self.weighted.effective_size < LEAST_SHARE * len(initial)

    def under(self, ratio: Ratio, log_ratio: FloatArray) -> "Updated":
        """The same samples, weighted by another ratio that has these values at them."""
        before = np.where(self.weighted.weights > 0, self.weighted.log_tilt, 0.0)
        weighted = replace(self.weighted.reweighted(log_ratio - before), log_tilt=log_ratio)
        return Updated(ratio, self.samples, weighted)

    def normalised(self) -> "Updated":
        """The same, with the ratio's mean under the initial distribution made 1."""
        log_tilt = self.weighted.log_tilt - self.weighted.log_evidence
        ratio = replace(
            self.ratio,
            offset=self.ratio.offset - self.weighted.log_evidence,
            ceiling=float(log_tilt.max()) + HEADROOM,
        )
        weighted = replace(
            self.weighted, log_tilt=log_tilt, log_evidence=0.0, log_evidence_error=0.0
        )
        return Updated(ratio, self.samples, weighted)


def whitening(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The centre of `points`, and a matrix that takes their deviations to about unit covariance.

    Outliers are drawn in first, so that a heavy tail does not set the scale.
    """
    inner = points.clip(*np.quantile(points, [0.02, 0.98], axis=0))
    centre, scale = inner.mean(axis=0), inner.std(axis=0)
    scale = np.where(scale > 0, scale, np.where(centre != 0, np.abs(centre), 1.0))
    standard = (points - centre) / scale
    standard /= np.maximum(1, np.abs(standard).max(axis=1, keepdims=True) / 4)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(points))
    return centre, axes / np.sqrt(np.maximum(variances, 1e-12)) / scale[:, None]
