"""The prior-predictive p-value: how usual an individual's data are under a prior."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.inference.background import Background
from uqpop.inference.likelihood import BATCH, Likelihood
from uqpop.inference.predictive import Predictive
from uqpop.inference.readings import Sites
from uqpop.population.samples import Samples
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.weights import resample

# Below this p-value an individual is answered under the initial distribution. One ordinary
# individual in a thousand then gets a wider interval than it needed.
ATYPICAL = 0.001
REPLICATES, FITTED = 16384, 4096
MOST_DIRECTIONS, MOST_COMPONENTS = 12, 8
# Up to this many readings are simulated for every sample of the prior.
FEW_READINGS = 4
# Sites are passed over while their squared ratios of spread to noise add up to less than this.
FAINT, SPREAD_SAMPLES = 0.1, 512
# Values that differ by less than this share are tied.
ROUNDING = 1e-11
# A sensor's gain counts from about this many standard errors.
CLEAR = 4


def p_value(background: Background, likelihood: Likelihood) -> float:
    """For one site, the two-sided tail probability; for more, that of a lower density.

    It is NaN if readings cannot be simulated.
    """
    if not likelihood.can_draw:
        return np.nan
    seen = (likelihood.site_means() - likelihood.bias)[None]
    if len(likelihood.sites) > 1:
        return float(by_density(background, likelihood, seen)[0])
    below, tied = _below_and_tied(background, likelihood)
    tail = min(1.0, 2 * min(below + tied, 1 - below))
    # A value between two peaks is in neither tail.
    if tail >= ATYPICAL and is_lonely(background, likelihood, seen[:, 0])[0]:
        return float(rarer(np.array([tail]), by_density(background, likelihood, seen))[0])
    return tail


def rarer(tails: FloatArray, ranks: FloatArray) -> FloatArray:
    """The exact tail probabilities, or the simulated ranks where those are clearly lower."""
    return np.where(ranks < tails / 2, ranks, tails)


def predictive(background: Background, sites: Sites) -> Predictive:
    """The prior's distribution of the output at one site."""
    return background.remember(
        ("predictive", sites.key),
        lambda: Predictive.of(sites.at(background.samples)[:, 0], background.cloud.weights),
    )


def _below_and_tied(background: Background, likelihood: Likelihood) -> tuple[float, float]:
    if not likelihood.others:
        seen = likelihood.means - likelihood.bias
        below = predictive(background, likelihood.sites).below(seen, likelihood.widths)
        return float(below[0].clip(0, 1)), 0.0
    outputs, weights = likelihood.sites.at(background.samples), background.cloud.weights
    rows = np.arange(len(weights))
    if likelihood.count > FEW_READINGS:
        rows = _rows(background, likelihood)
        outputs, weights = outputs[rows], np.ones(len(rows))
    simulated = _simulate(background, likelihood, outputs, rows)[:, 0]
    weights = weights * np.isfinite(outputs[:, 0])
    if not (total := weights.sum()):
        return 0.0, 0.0
    seen = likelihood.site_means()[0]
    ties = np.abs(simulated - seen) <= ROUNDING * abs(seen)
    lower = (simulated < seen) & ~ties
    return float(np.clip(weights @ lower / total, 0, 1)), float(weights @ ties / total)


def _simulate(
    background: Background, likelihood: Likelihood, outputs: FloatArray, rows: IntArray
) -> FloatArray:
    """The site means of new readings of the samples in these rows, which have these outputs."""
    extra, rng = background.extra_scores(likelihood.extra_count)[rows], generator(None)
    if likelihood.embedding:
        samples = Samples(background.model, background.samples.scores[rows])
        outputs = likelihood.outputs(samples, extra, outputs)
    size = len(outputs) * (likelihood.count if likelihood.others else 1)
    parts = np.array_split(np.arange(len(rows)), min(len(rows), 1 + size // (2 * BATCH)))
    return np.vstack([likelihood.simulate(outputs[part], extra[part], rng) for part in parts])


def is_lonely(background: Background, likelihood: Likelihood, seen: FloatArray) -> BoolArray:
    """Whether the prior has little mass near each reading, on the scale of its own spread."""
    ordered = background.remember(
        ("ordered", likelihood.sites.key),
        lambda: np.sort(_replicates(background, likelihood)[0][:, 0]),
    )
    if not len(ordered):
        return np.zeros(len(seen), bool)
    reach = (ordered[-len(ordered) // 10] - ordered[len(ordered) // 10]) / 50
    low, high = np.searchsorted(ordered, [seen - reach, seen + reach], side="right")
    return (reach > 0) & (high - low < ATYPICAL * len(ordered))


def _rows(background: Background, likelihood: Likelihood) -> IntArray:
    """The rows of equally weighted samples."""
    count = int(np.clip(BATCH // likelihood.count, FITTED, REPLICATES))
    return background.remember(
        ("rows", count), lambda: resample(background.cloud.weights, count, generator(None))
    )


def _replicates(background: Background, likelihood: Likelihood) -> tuple[FloatArray, IntArray]:
    """The finite outputs at the sites for equally weighted samples, and those samples' rows."""
    rows = _rows(background, likelihood)
    if len(likelihood.sites) * len(background.samples) <= BATCH:
        outputs = likelihood.sites.at(background.samples)[rows]
    else:
        outputs = likelihood.sites.at(Samples(background.model, background.samples.scores[rows]))
    defined = np.isfinite(outputs).all(axis=1)
    return outputs[defined], rows[defined]


@dataclass(frozen=True)
class Outline:
    """A mixture for a prior's noise-free outputs, along the directions in which they vary."""

    centre: FloatArray
    directions: FloatArray  # (sites, directions)
    mixture: Mixture

    @classmethod
    def of_outputs(cls, outputs: FloatArray) -> "Outline | None":
        """The outline of equally weighted outputs, or None if they are few or do not vary."""
        outputs = outputs[:FITTED]
        if len(outputs) < FITTED // 40 or not np.ptp(outputs, axis=0).any():
            return None
        centre = outputs.mean(axis=0)
        scale = np.where(np.ptp(outputs, axis=0) > 0, outputs.std(axis=0), np.inf)
        _, sizes, axes = np.linalg.svd((outputs - centre)[:512] / scale, full_matrices=False)
        kept = min(MOST_DIRECTIONS, max(1, int((sizes > 1e-6 * sizes[0]).sum())))
        directions = axes[:kept].T / scale[:, None]
        return cls(
            centre, directions, fit_mixture((outputs - centre) @ directions, MOST_COMPONENTS)
        )


def telling(background: Background, sites: Sites, noise: FloatArray) -> BoolArray:
    """Which sites say something of the parameters, for `noise` of shape (individuals, sites).

    The others cannot show that an individual is unusual, and their noise would hide it.
    """

    def spreads() -> FloatArray:
        rows = resample(background.cloud.weights, SPREAD_SAMPLES, generator(None))
        scores = [background.initial.scores[:SPREAD_SAMPLES], background.samples.scores[rows]]
        outputs = sites.at(Samples(background.model, np.vstack(scores)))
        return np.ma.masked_invalid(outputs).std(axis=0).filled(np.inf)

    with np.errstate(all="ignore"):
        ratios = background.remember(("spreads", sites.key), spreads) / noise
        signals = np.nan_to_num(ratios, nan=1.0).clip(max=1e100) ** 2
    ordered = np.sort(signals, axis=1)
    faint = (np.cumsum(ordered[:, :-1], axis=1) < FAINT).sum(axis=1, keepdims=True)
    return signals >= np.take_along_axis(ordered, faint, axis=1)


def outline(background: Background, likelihood: Likelihood) -> Outline | None:
    """The prior's outline at those of the likelihood's sites that are `telling`."""
    kept = telling(background, likelihood.sites, likelihood.resolutions()[None])
    return background.remember(
        ("outline", likelihood.sites.key, kept.tobytes()),
        lambda: Outline.of_outputs(_replicates(background, likelihood)[0] * kept),
    )


def _sensor(outputs: FloatArray, readings: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each site's offset and gain, from outputs and their readings of shape (samples, sites).

    The line is Tukey's, through the medians of the outer thirds, which no tail can move. A gain
    that cannot be told from 1, or from 0, is taken as 1.
    """
    order, third = np.argsort(outputs, axis=0), len(outputs) // 3
    pairs = np.take_along_axis(np.array([outputs, readings]), order[None], axis=1)
    run, rise = np.median(pairs[:, -third:], axis=1) - np.median(pairs[:, :third], axis=1)
    blur = CLEAR * np.ptp(np.quantile(readings, [0.25, 0.75], axis=0), axis=0) / np.sqrt(third)
    clear = (run > 0) & (np.abs(rise) > blur) & (np.abs(rise - run) > blur)
    gain = np.divide(rise, run, np.ones_like(run), where=clear)
    return np.median(readings - gain * outputs, axis=0), gain


def by_density(background: Background, likelihood: Likelihood, seen: FloatArray) -> FloatArray:
    """The share of simulated individuals whom a smooth predictive density finds less usual.

    `seen` holds site means less the error's mean, shape (individuals, sites). Since the share is a
    rank, it is a valid p-value however rough that density is.
    """
    outputs, rows = _replicates(background, likelihood)
    if (shape := outline(background, likelihood)) is None:
        return np.full(len(seen), float(len(outputs) > 0))
    simulated = _simulate(background, likelihood, outputs, rows) - likelihood.bias
    defined = np.isfinite(simulated).all(axis=1)
    outputs, simulated = outputs[defined], simulated[defined]
    if likelihood.others:
        offset, gain = _sensor(outputs[:FITTED], simulated[:FITTED])
        seen, simulated = ((means - offset) / gain for means in (seen, simulated))
    noise = (simulated - outputs)[:FITTED] @ shape.directions
    sizes = np.linalg.norm(noise, axis=1)
    noise = noise[sizes <= 5 * np.median(sizes)]
    mixture = shape.mixture.blurred(noise.T @ noise / len(noise))
    with np.errstate(all="ignore"):
        own, ranked = (
            np.nan_to_num(
                mixture.log_density((means - shape.centre) @ shape.directions), nan=-1e300
            )
            for means in (seen, simulated)
        )
        below = np.searchsorted(np.sort(ranked), own + ROUNDING * (1 + np.abs(own)), "right")
        depths = 2 * (mixture.log_peaks - own[below == 0, None]).clip(0)
    # Past every replicate, the mixture's own tails say how far past.
    tails = special.chdtrc(shape.directions.shape[1], depths) @ mixture.weights
    p = below / len(ranked)
    p[below == 0] = np.minimum(tails, 1 / len(ranked))
    return p
