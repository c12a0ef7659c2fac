"""The covariance of parameters and model error together, moved towards the table's own.

A few smooth processes cannot describe every error. With the covariance free, a prediction can do
all that a regression on the early readings does. How far to free it is cross-validated.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, square_root
from uqpop.population.mixed import Mixed

# What is tried: the weight of the processes, as a number of individuals, and their error's variance
# as a share of the fitted one. A small share suits an error with a few strong patterns.
PULLS = ((40, 1.0), (10, 1.0), (10, 0.25), (3, 0.25), (3, 0.04))
# An estimated covariance is too narrow for a new individual. These factors on the error are tried.
WIDENINGS = (1.0, 1.25, 1.6, 2.0, 3.0)
FOLDS, MOST_TRIED = 5, 150
# Only so many shapes of the error are freed, of those whose variance the readings see this share of.
MOST_SHAPES, LEAST_SEEN = 20, 0.01
MOST_STEPS, LEAST_GAIN = 12, 0.002


@dataclass(frozen=True)
class _Readings:
    """Each individual's information and slope, in coordinates where the fitted covariance is I."""

    information: FloatArray
    slopes: FloatArray

    def __getitem__(self, rows: np.ndarray) -> "_Readings":
        return _Readings(self.information[rows], self.slopes[rows])

    def under(self, covariance: FloatArray) -> tuple["_Readings", float]:
        """The same under another covariance, and the total gain in log likelihood."""
        change = covariance - np.eye(len(covariance))
        spread = self.information @ change + np.eye(len(change))
        solved = np.linalg.solve(spread, np.dstack([self.information, self.slopes]))
        slopes = solved[..., -1]
        gain = np.sum(self.slopes @ change * slopes) - np.linalg.slogdet(spread)[1].sum()
        return _Readings(solved[..., :-1], slopes), float(gain) / 2

    def likeliest(self, target: FloatArray, weight: float) -> FloatArray:
        """The covariance, drawn to `target` as by `weight` individuals, by Fisher's scoring."""
        count, unit = len(self.slopes), np.eye(len(target))

        def level(covariance: FloatArray) -> tuple[_Readings, float]:
            seen, gain = self.under(covariance)
            cost = np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, target).trace()
            return seen, gain - weight * cost / 2

        best, (seen, height) = unit, level(unit)
        for _ in range(MOST_STEPS):
            root = np.linalg.cholesky(best)
            root = root @ np.linalg.eigh(root.T @ seen.information.mean(axis=0) @ root)[1]
            information, slopes, back = root.T @ seen.information @ root, seen.slopes @ root, np.linalg.inv(root)
            gradient = slopes.T @ slopes - information.sum(axis=0)
            gradient += weight * (back @ target @ back.T - unit)
            diagonals = information.diagonal(0, 1, 2)
            curvature = diagonals.T @ diagonals + (information**2).sum(axis=0) * (1 - unit) + weight
            # The second step is that of expectation-maximisation, which cannot fail.
            for step in gradient / curvature, gradient / (count + weight):
                sizes, axes = np.linalg.eigh(unit + step)
                trial = (root @ axes * sizes.clip(0.1)) @ (root @ axes).T
                if (found := level(trial))[1] > height:
                    break
            else:
                break
            gain, best, (seen, height) = found[1] - height, trial, found
            if gain < LEAST_GAIN * min(count, MOST_TRIED):
                break
        return best


def freed_covariance(mixed: Mixed, joint: bool) -> FloatArray:
    """The latent covariance. Unless `joint`, the error stays independent of the parameters."""
    size, (information, slopes) = len(mixed.variances.axes), mixed.marginal
    error = square_root(mixed.covariance[size:, size:])
    seen, shapes = np.linalg.eigh(error.T @ mixed.mean_information[size:, size:] @ error)
    error = error @ shapes[:, seen > LEAST_SEEN][:, -MOST_SHAPES:]
    if not error.size:
        return mixed.covariance
    scores = square_root(mixed.covariance[:size, :size])[:, : None if joint else 0]
    root, first = linalg.block_diag(scores, error), scores.shape[1]
    # The mean was fitted to these individuals, and so lies a little too near them.
    count, unit = len(slopes), np.eye(root.shape[1])
    readings = _Readings(root.T @ information @ root, slopes @ root * np.sqrt(count / (count - 1)))
    tried = np.unique(np.linspace(0, count - 1, MOST_TRIED).astype(np.intp))
    folds = [tried[fold::FOLDS] for fold in range(FOLDS)]

    def target(share: float) -> FloatArray:
        return np.diag(np.where(np.arange(len(unit)) < first, 1.0, share))

    def widened(covariance: FloatArray, factor: float) -> FloatArray:
        own = np.linalg.cholesky(covariance)[:, first:]
        return covariance + (factor - 1) * own @ own.T

    gains = np.zeros((len(PULLS), len(WIDENINGS)))
    for row, (weight, share) in zip(gains, PULLS, strict=True):
        for fold in folds:
            found = readings[np.setdiff1d(tried, fold)].likeliest(target(share), weight)
            row += [readings[fold].under(widened(found, factor))[1] for factor in WIDENINGS]
    pull, widening = np.unravel_index(gains.argmax(), gains.shape)
    (weight, share), shortfall = PULLS[pull], (1 - 1 / FOLDS) * len(tried) / count
    best = readings.likeliest(target(share), weight)
    best = widened(best, 1 + (WIDENINGS[widening] - 1) * shortfall)
    return mixed.covariance + root @ (best - unit) @ root.T
