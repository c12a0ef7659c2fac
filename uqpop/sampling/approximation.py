"""How good an approximate posterior is, and the importance weights that make it exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, sobol_normal
from uqpop.display import Printable
from uqpop.errors import UqpopError
from uqpop.sampling.adaptation import covariance_root
from uqpop.sampling.mixture import log_standard_normal
from uqpop.sampling.target import Target, WeightedSample
from uqpop.sampling.weights import effective_size, expectation, normalise, resample

DRAWS, LEAST_EFFECTIVE, EXAMPLES = 2**15, 4000, 4096
# This share of the draws is wider than the approximation, so that its weights stay bounded.
TAIL_SHARE = 0.25
# Two samplers disagree when they differ by this many standard deviations beyond their noise.
MOST_GAP, NOISE_SDS = 0.02, 4.0


@dataclass(frozen=True, repr=False)
class Approximation(Printable):
    """How far an approximate method was from the posterior, before any weights corrected it.

    Errors are the largest among the parameters' normal scores: `mean_error` in standard deviations,
    and `sd_error` as a share. `divergence` is the posterior's KL from the approximation, in nats,
    and `log_evidence` is the method's own estimate. Either is NaN if the method has none.
    """

    description: str
    mean_error: float
    sd_error: float
    divergence: float = np.nan
    log_evidence: float = np.nan

    @property
    def verdict(self) -> str:
        """The errors in one sentence."""
        mended = "" if np.isnan(self.divergence) else ", before weights corrected it"
        return (
            f"{self.description}: off by {self.mean_error:.2g} sd in a mean and "
            f"{self.sd_error:.1%} in a standard deviation{mended}."
        )

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        names = "mean_error", "sd_error", "divergence", "log_evidence"
        rows = [[name, f"{getattr(self, name):.4g}"] for name in names]
        return self.description, [["", "value"], *rows], []


def mean_and_sd(scores: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Those of each column, under normalised weights."""
    mean = weights @ scores
    return mean, np.sqrt(weights @ (scores - mean) ** 2)


def errors(scores: FloatArray, rough: FloatArray, exact: FloatArray) -> tuple[float, float]:
    """The largest errors in a mean and a standard deviation, of some weights against others."""
    (mean, sd), (true_mean, true_sd) = mean_and_sd(scores, rough), mean_and_sd(scores, exact)
    true_sd = true_sd.clip(1e-100)
    return float((np.abs(mean - true_mean) / true_sd).max()), float(np.abs(sd / true_sd - 1).max())


def standard_moments(standard: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The means of standardised points and of half their squares, with each estimate's variance.

    A change in the second is a relative change in the standard deviation.
    """
    watched = np.hstack([standard, standard**2 / 2])
    estimate = weights @ watched
    return estimate, weights**2 @ (watched - estimate) ** 2


def poor(method: str, reason: str) -> UqpopError:
    """The refusal of an approximation."""
    return UqpopError(f'The method "{method}" is too poor here: {reason}. Use method="auto".')


def frame(
    guide: WeightedSample, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Equally weighted samples from `guide`, their mean, and a root of their covariance."""
    examples = guide.scores[resample(guide.weights, EXAMPLES, rng)]
    return examples, examples.mean(axis=0), covariance_root(examples)


def mirrored(half: FloatArray) -> FloatArray:
    """Normal points and then their negatives, stretched to exactly unit covariance."""
    points = np.vstack([half, -half])
    return points @ np.linalg.inv(covariance_root(points)).T


def corrected(
    target: Target,
    guide: WeightedSample,
    push: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    names: tuple[str, str],
    log_evidence: float,
    rng: np.random.Generator,
) -> tuple[WeightedSample, Approximation]:
    """Weighted draws from an approximation, if it serves.

    `push` takes standard normal points to the approximation's scores, and gives the log Jacobian.
    `names` are the method's and its description. Weights cannot show a part of the posterior that
    the approximation misses, so the result must also agree with `guide`.
    """
    dimension = len(target.uniform)
    draws, widening = sobol_normal(DRAWS, dimension + 1, rng), 1 + 1.5 / np.sqrt(dimension)
    points = draws[:, 1:] * np.where(special.ndtr(draws[:, :1]) < TAIL_SHARE, widening, 1)
    log_own = log_standard_normal(points)
    log_wide = log_standard_normal(points / widening) - dimension * np.log(widening)
    log_proposal = np.logaddexp(np.log1p(-TAIL_SHARE) + log_own, np.log(TAIL_SHARE) + log_wide)
    scores, log_jacobian = push(points)
    scores = scores.clip(-1e3, 1e3)
    log_tilt = target.evaluate(scores).sum(axis=1)
    log_pulled = log_standard_normal(scores) + log_tilt + log_jacobian
    weights, log_total = normalise(log_pulled - log_proposal)
    if (size := effective_size(weights)) < LEAST_EFFECTIVE:
        raise poor(names[0], f"only {size:.0f} of its {DRAWS:,} draws count under the posterior")
    held, exact = weights > 0, log_total - float(np.log(DRAWS))
    error = float(np.sqrt(max(1 / size - 1 / DRAWS, DRAWS**-2)))
    weighted = WeightedSample(scores[held], weights[held], log_tilt[held], exact, error)
    _require_agreement(weighted, guide, names[0])
    rough = normalise(log_own - log_proposal)[0]
    divergence = max(0.0, expectation(log_pulled - log_own, weights) - exact)
    found = Approximation(names[1], *errors(scores, rough, weights), divergence, log_evidence)
    return weighted, found


def _require_agreement(weighted: WeightedSample, guide: WeightedSample, method: str) -> None:
    mean, sd = mean_and_sd(guide.scores, guide.weights)
    estimates, variances = [], []
    for each in weighted, guide:
        estimate, variance = standard_moments((each.scores - mean) / sd, each.weights)
        estimates.append(np.r_[estimate, each.log_evidence])
        variances.append(np.r_[variance / each.efficiency, each.log_evidence_error**2])
    gaps = np.abs(estimates[0] - estimates[1])
    allowed = MOST_GAP + NOISE_SDS * np.sqrt(variances[0] + variances[1])
    # A tail that rests on a few heavy weights is as good as missed, and would excuse any gap.
    if (gaps > allowed).any() or ((gaps > MOST_GAP) & (variances[0] > MOST_GAP**2)).any():
        raise poor(method, "it misses a part of the posterior, such as a tail or a second peak")
