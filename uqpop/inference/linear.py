"""A model that is linear in normally distributed parameters, solved in closed form."""

from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError
from uqpop.inference.density import PriorDensity
from uqpop.likelihood.likelihood import Likelihood
from uqpop.likelihood.noise import Conjugate
from uqpop.likelihood.samples import Samples
from uqpop.sampling.conjugate import Regression
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.target import WeightedSample

DRAWS, CHECKED, LEAST_EFFECTIVE = 2**14, 64, 1000
# A model counts as linear to within this share of the noise, plus this share of its own range.
SLACK, ROUNDING = 1e-3, 1e-9


def conjugate_noise(likelihood: Likelihood) -> Conjugate | None:
    """The readings' noise, if any of it is `Conjugate`."""
    noises = (group.kind for group in likelihood.others)
    return next((noise for noise in noises if isinstance(noise, Conjugate)), None)


class Linear:
    """The regression that a likelihood amounts to under the initial distribution."""

    def __init__(self, density: PriorDensity, likelihood: Likelihood) -> None:
        self.density, self.likelihood = density, likelihood
        self.target = density.standard.target(likelihood)
        self.noise = conjugate_noise(likelihood)
        alone = len(likelihood.others) == likelihood.extra_count == 1 and not likelihood.has_normal
        if self.noise and (density.ratio or not alone):
            raise UqpopError(
                "Conjugate noise widens the initial distribution with its level. So it needs a "
                "standard prior, a model without error, and one noise for all readings. Use "
                "uq.Unknown instead."
            )
        size = len(self.target.uniform) - bool(self.noise)
        probes = 3 * np.cos(np.arange(1.0, 1 + CHECKED * size) ** 2).reshape(-1, size)
        found = self._residuals(np.vstack([np.zeros(size), np.eye(size), probes]))
        at_axes, at_probes = np.split(found, [1 + size])
        self.origin, self.design = at_axes[0], (at_axes[0] - at_axes[1:]).T
        self._require_linear(probes, at_probes)
        freedom = self.noise.freedom if self.noise else np.inf
        self.regression = Regression(self.design, self.origin, freedom)

    def _residuals(self, scores: FloatArray) -> FloatArray:
        if not self.noise:
            return self.target.residuals(scores)
        (group,) = self.likelihood.others
        outputs = self.likelihood.expected(Samples(self.density.model, scores))
        return (group.values - outputs[:, group.site]) / self.noise.sd

    def _require_linear(self, scores: FloatArray, residuals: FloatArray) -> None:
        with np.errstate(all="ignore"):
            misses = residuals - (self.origin - scores @ self.design.T)
            slack = SLACK + ROUNDING * (np.abs(self.origin) + np.abs(self.design).sum(axis=1))
        if not (np.abs(misses) <= slack).all():
            raise _not_linear()

    def weighted(self, rng: np.random.Generator) -> WeightedSample:
        """Samples of the posterior, with the exact evidence under an ordinary prior."""
        scores, level, log_likelihood = self.regression.draw(DRAWS, rng)
        few = scores[:CHECKED]
        self._require_linear(few, residuals := self._residuals(few))
        if self.noise:
            units = -self.likelihood.count * float(np.log(self.noise.sd))
            scores = np.hstack([scores, self._level_scores(self.noise.sd * level)])
        else:
            gaps = self.target.log_terms(few)[1] - log_standard_normal(residuals)
            if not np.ptp(gaps) <= SLACK:
                raise _not_linear()
            units = float(gaps[0])
        log_evidence = self.regression.log_evidence + units
        weighted = replace(
            WeightedSample.of_initial(scores),
            log_tilt=log_likelihood + units,
            log_evidence=log_evidence,
        )
        if ratio := self.density.ratio:
            weighted = weighted.reweighted(ratio(Samples(self.density.model, scores)))
        if weighted.effective_size < LEAST_EFFECTIVE:
            raise UqpopError(
                f"The population leaves {weighted.effective_size:.0f} effective samples of the "
                'closed form, too few for an answer. Use method="auto".'
            )
        return weighted

    def _level_scores(self, levels: FloatArray) -> FloatArray:
        scores = self.likelihood.unknowns.to_scores(levels[:, None])
        if (np.abs(scores) >= SCORE_LIMIT).mean() > 0.001:
            raise UqpopError(
                f"The noise level is about {np.median(levels):.3g} or further still from "
                "Conjugate's sd, which its prior all but rules out. Give an sd nearer to it."
            )
        return scores


def _not_linear() -> UqpopError:
    return UqpopError(
        "The closed form needs a model that is linear in its parameters, a normal initial "
        "distribution, and normal noise whose level is known or uq.noise.Conjugate. Otherwise use "
        'method="auto", with uq.Unknown for an unknown level.'
    )
