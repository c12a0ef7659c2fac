"""Mutual information from weighted samples, as a difference of entropies.

Nested Monte Carlo cannot show more than the log of its sample size, which a precise gauge exceeds.
Entropies have no such ceiling, and those of normal samples come out exact.
"""

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, upper_triangle
from uqpop.population.inversion.flattening import Flattening
from uqpop.sampling.mixture import LOG_ROOT_2PI
from uqpop.sampling.mixture_fit import fit_mixture
from uqpop.sampling.weights import effective_size, moments, resample

FITTED, MOST_COMPONENTS = 8192, 16
SAMPLES_PER_BIN, MOST_BINS, SCALE_BINS = 100, 256, 32
# A flexible density must better the normal one by this many nats for each column, and by what
# this many coefficients would gain by chance.
MARGIN, COEFFICIENTS = 0.002, 200
# Samples this many nats from normal may have narrow peaks, which a mixture fits better unflattened.
PEAKED = 0.5
# A target with no more values than this is taken one value at a time.
MOST_VALUES = 64
# Noise whose size changes by less than this factor along an output is taken to be level.
LEVEL = 1.3


def _normal_entropy(points: FloatArray, weights: FloatArray) -> float:
    """That of the normal with the covariance of these centred points."""
    # A QR factor keeps the thin directions that the covariance loses to rounding.
    root = upper_triangle(points * np.sqrt(weights)[:, None])
    return float(np.log(np.abs(np.diag(root))).sum() + len(root) * (LOG_ROOT_2PI + 0.5))


def entropy(points: FloatArray, weights: FloatArray, rng: np.random.Generator) -> float:
    """The differential entropy in nats of `points`, shape (samples, columns).

    It is the least cross-entropy among a few fitted densities, and so errs high.
    """
    if not points.shape[1]:
        return 0.0
    mean, covariance = moments(points, weights)
    scale = np.sqrt(np.diag(covariance))
    normal = _normal_entropy(points := (points - mean) / scale, weights)
    rows = resample(weights, FITTED * 4, rng)
    _, flat, log_slope = Flattening.of_samples(points[rows]).forward(points, exact=True)
    if len(mean) == 1:
        flexible = _entropy_of_scores(flat[:, 0], weights)
    else:
        mixture = fit_mixture(flat[rows[:FITTED]], MOST_COMPONENTS)
        flexible = float(-weights @ mixture.log_density(flat))
    flexible -= float(weights @ log_slope)
    chance = len(mean) * (MARGIN + COEFFICIENTS / (2 * effective_size(weights)))
    if flexible < normal - PEAKED:
        mixture = fit_mixture(points[rows[:FITTED]], MOST_COMPONENTS)
        flexible = min(flexible, float(-weights @ mixture.log_density(points)))
    least = flexible if flexible < normal - chance else normal
    return float(least + np.log(scale).sum())


def _entropy_of_scores(scores: FloatArray, weights: FloatArray) -> float:
    """The entropy of nearly normal scores, with any fine peaks found by bins of equal weight."""
    bins = int(np.clip(effective_size(weights) / SAMPLES_PER_BIN, 2, MOST_BINS))
    order = np.argsort(scores)
    levels = np.cumsum(weights[order]) - weights[order] / 2
    cuts = special.ndtr(np.interp(np.arange(1, bins) / bins, levels, scores[order]))
    widths = np.diff(np.r_[0, cuts, 1]).clip(1e-300)
    return float(weights @ scores**2 / 2 + LOG_ROOT_2PI + np.log(bins * widths).mean())


def noise_entropy(
    misses: FloatArray,
    outputs: FloatArray,
    scores: FloatArray,
    weights: FloatArray,
    rng: np.random.Generator,
    normal: bool,
) -> float:
    """The entropy, given the parameters' `scores`, of readings that miss `outputs` by `misses`.

    Those may be known to be `normal`, with the same size everywhere.
    """
    known = np.hstack([outputs, scores])
    known -= weights @ known
    known /= np.sqrt(weights @ known**2) + np.finfo(float).tiny
    misses, root = misses - weights @ misses, np.sqrt(weights)[:, None]
    misses = misses - known @ np.linalg.lstsq(known * root, misses * root, 1e-8)[0]
    if normal:
        return _normal_entropy(misses, weights)
    pairs = zip(misses.T, outputs.T, strict=True)
    scales = np.column_stack([_scale(miss, output, weights) for miss, output in pairs])
    return entropy(misses / scales, weights, rng) + float(weights @ np.log(scales).sum(axis=1))


def _scale(misses: FloatArray, outputs: FloatArray, weights: FloatArray) -> FloatArray:
    """The size of the misses as a function of the output, as for relative noise."""
    order = np.argsort(outputs)
    bins = np.empty(len(order), np.intp)
    bins[order] = np.minimum(np.cumsum(weights[order]) * SCALE_BINS, SCALE_BINS - 1)
    mass = np.bincount(bins, weights)
    logs, places = (
        np.bincount(bins, weights * values)[mass > 0] / mass[mass > 0]
        for values in (np.log(np.abs(misses) + np.finfo(float).tiny), outputs)
    )
    chance = 6 * np.sqrt(SCALE_BINS / effective_size(weights))
    if np.ptp(logs) < np.log(LEVEL) + chance:
        return np.ones(len(misses))
    return np.exp(np.interp(outputs, places, logs))


def conditional_entropy(
    points: FloatArray, goals: FloatArray, weights: FloatArray, rng: np.random.Generator
) -> float:
    """The entropy of `points` once `goals` are known."""
    if len(np.unique(goals[:FITTED], axis=0)) > min(
        MOST_VALUES, effective_size(weights) / (2 * SAMPLES_PER_BIN)
    ):
        goals = _normal_scores(goals, weights, rng)
        return entropy(np.hstack([goals, points]), weights, rng) - entropy(goals, weights, rng)
    labels = np.unique(goals, axis=0, return_inverse=True)[1]
    masses = np.bincount(labels, weights)
    common = np.flatnonzero(masses * effective_size(weights) > SAMPLES_PER_BIN)
    parts = [entropy(points[labels == i], weights[labels == i] / masses[i], rng) for i in common]
    return float(np.average(parts, weights=masses[common]))


def _normal_scores(values: FloatArray, weights: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Each column's ranks as normal scores, with ties in random order."""
    scores = np.empty(values.shape)
    for column, own in zip(values.T, scores.T, strict=True):
        order = np.lexsort((rng.random(len(column)), column))
        levels = np.cumsum(weights[order]) - weights[order] / 2
        own[order] = special.ndtri(levels.clip(1e-12, 1 - 1e-12))
    return scores
