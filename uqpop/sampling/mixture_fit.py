"""Fitting a normal mixture by expectation-maximisation.

scikit-learn's mixtures take neither empty cells nor a floor of known noise, and importing them
would double the start-up time of the online stage.
"""

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.sampling.mixture import Mixture, shares

# Added to every variance, as a share of the overall one, so that ties cannot collapse a component.
RIDGE = 1e-10
# Sarle's coefficient is 5/9 for a uniform distribution; above that a direction has two peaks.
TWO_PEAKS = 0.6
# Iteration stops when the mean log density gains less than this.
TOLERANCE = 1e-4

Pattern = tuple[BoolArray, FloatArray]  # the columns that some rows have, and those rows' values


def fit_mixture(
    points: FloatArray,
    most: int,
    *,
    iterations: int = 15,
    floor: FloatArray | None = None,
    count: float | None = None,
) -> Mixture:
    """The mixture of up to `most` components with the best Bayesian information criterion.

    `points` has shape (points, dimension), with NaN in empty cells. Every covariance is at least
    `floor`. `count` is the number of independent points that they are worth, if not all of them.
    """
    centre, scale = np.nanmean(points, axis=0), np.nanstd(points, axis=0)
    scale = np.where(scale > 0, scale, 1.0 if floor is None else np.sqrt(np.diag(floor)))
    square = np.outer(scale, scale)
    standard = (points - centre) / scale
    floor = None if floor is None else floor / square
    patterns, filled = _patterns(standard), np.nan_to_num(standard)
    dimension, count = points.shape[1], count or len(points)
    penalty = (dimension + 1) * (dimension + 2) / 4 * np.log(count) / count

    mixture = Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
    best, fit = _iterate(mixture, patterns, floor, 10 * iterations if len(patterns) > 1 else 2)
    trial, failures = best, 0
    # Two components do nothing for three even peaks, so one split that does not pay ends nothing.
    while 2 * len(trial.weights) <= most and failures < 2:
        trial, trial_fit = _iterate(_split(trial, filled), patterns, floor, iterations)
        added = len(trial.weights) - len(best.weights)
        if added > 0 and trial_fit - fit > added * penalty:
            best, fit, failures = trial, trial_fit, 0
        else:
            failures += 1
    return Mixture(best.weights, centre + scale * best.means, square * best.covariances)


def _patterns(points: FloatArray) -> list[Pattern]:
    seen = np.isfinite(points)
    if seen.all():
        return [(seen[0], points)]
    masks, labels = np.unique(seen, axis=0, return_inverse=True)
    return [(mask, points[labels == i][:, mask]) for i, mask in enumerate(masks) if mask.any()]


def _iterate(
    mixture: Mixture, patterns: list[Pattern], floor: FloatArray | None, iterations: int
) -> tuple[Mixture, float]:
    """The mixture after some steps, and the mean log density before the last of them."""
    fit = -np.inf
    for step in range(iterations):
        previous = fit
        mixture, fit = _step(mixture, patterns, floor)
        # The first steps after a split gain little even where later ones gain much.
        if step > iterations // 3 and abs(fit - previous) < TOLERANCE:
            break
    return mixture, fit


def _step(
    mixture: Mixture, patterns: list[Pattern], floor: FloatArray | None
) -> tuple[Mixture, float]:
    """One step, with empty cells replaced by their conditional moments."""
    counts, fit = np.zeros_like(mixture.weights), 0.0
    first, second = np.zeros_like(mixture.means), np.zeros_like(mixture.covariances)
    for seen, rows in patterns:
        marginal = mixture if seen.all() else mixture.marginal(seen)
        share, log_density = shares(marginal.log_parts(rows))
        deviations = np.ascontiguousarray(rows.T) - marginal.means[:, :, None]
        if not seen.all():
            cross = mixture.covariances[:, seen]
            regression = np.linalg.solve(marginal.covariances, cross).mT
            deviations = regression @ deviations
            second += share.sum(axis=1)[:, None, None] * (mixture.covariances - regression @ cross)
        weighted = deviations * share[:, None, :]
        counts += share.sum(axis=1)
        first += weighted.sum(axis=2)
        second += weighted @ deviations.mT
        fit += float(log_density.sum())

    dimension = first.shape[1]
    kept = counts >= min(3 * dimension + 2, counts.max())
    shifts = first[kept] / counts[kept, None]
    covariances = second[kept] / counts[kept, None, None] - shifts[:, :, None] * shifts[:, None, :]
    covariances += RIDGE * np.eye(dimension)
    if floor is not None:
        covariances = _raised(covariances, floor)
    weights = counts[kept] / counts[kept].sum()
    return Mixture(weights, mixture.means[kept] + shifts, covariances), fit / counts.sum()


def relative_axes(covariance: FloatArray, other: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Axes A and rising ratios λ such that `covariance` is A Aᵀ and `other` is A diag(λ) Aᵀ."""
    factor = np.linalg.cholesky(covariance)
    ratios, rotation = np.linalg.eigh(np.linalg.solve(factor, np.linalg.solve(factor, other).mT))
    return factor @ rotation, ratios


def _raised(covariances: FloatArray, floor: FloatArray) -> FloatArray:
    """The most likely covariances that are at least `floor` in every direction."""
    axes, ratios = relative_axes(covariances, floor[None])
    return (axes * np.maximum(ratios, 1)[:, None, :]) @ axes.mT


def _split(mixture: Mixture, points: FloatArray) -> Mixture:
    """Each component cut in two: between its peaks if it shows two, else across its length."""
    means, covariances = [], []
    parts = zip(
        mixture.means, mixture.covariances, shares(mixture.log_parts(points))[0], strict=True
    )
    for mean, covariance, share in parts:
        directions = np.hstack([np.eye(len(mean)), np.linalg.eigh(covariance)[1]])
        along = (points - mean) @ directions
        squares, share = along * along, share / share.sum()
        variance = share @ squares + RIDGE
        third, fourth = share @ (squares * along), share @ (squares * squares) + RIDGE**2
        bimodality = (third**2 / variance + variance**2) / fourth
        direction = directions[:, bimodality.argmax() if bimodality.max() > TWO_PEAKS else -1]
        # A half-normal has its mean at 0.8 standard deviations.
        offset = 0.8 * covariance @ direction / np.sqrt(direction @ covariance @ direction)
        means += [mean - offset, mean + offset]
        covariances += 2 * [covariance - np.outer(offset, offset)]
    return Mixture(np.repeat(mixture.weights / 2, 2), np.array(means), np.array(covariances))
