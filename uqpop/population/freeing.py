"""The covariance of parameters and model error together, moved towards the table's own.

A few smooth processes cannot describe every error. With the covariance free, a prediction can do
all that a regression on the early readings does. How far to free it is cross-validated.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from uqpop.arrays import FloatArray, square_root
from uqpop.population.mixed import Mixed

# What is tried: the weight of the processes, as a number of individuals, and their error's variance
# as a share of the fitted one. A small share suits an error with a few strong patterns.
PULLS = ((15, 1.0), (5, 0.5), (3, 0.04))
# An estimated covariance is too narrow for a new individual. These factors on the error are tried.
WIDENINGS = (1.2, 1.6, 2.0, 3.0)
# Each pull must beat the one before it by this many nats.
DOUBT = 3.0
FOLDS, MOST_TRIED = 5, 150
# So many shapes of the error are freed, of those whose variance the readings see this share of.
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
            information, slopes, back = (
                root.T @ seen.information @ root,
                seen.slopes @ root,
                np.linalg.inv(root),
            )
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


def _shapes(mixed: Mixed) -> tuple[FloatArray, FloatArray]:
    """Roots of the error's covariance: the part to be freed, and what the parameters can mimic.

    Freed too, that part would take over their spread, and they would lose their meaning.
    """
    size = len(mixed.variances.axes)
    root = square_root(mixed.covariance[size:, size:])
    overlap = mixed.variances.axes.T @ mixed.sums[0][:, :size, size:].sum(axis=0) @ root
    overlap /= np.linalg.norm(overlap, axis=1, keepdims=True).clip(1e-300)
    own, mimicked = root @ linalg.null_space(overlap, 1e-6), root @ linalg.orth(overlap.T, 1e-6)
    seen, shapes = np.linalg.eigh(own.T @ mixed.mean_information[size:, size:] @ own)
    return own @ shapes[:, seen > LEAST_SEEN][:, -MOST_SHAPES:], mimicked


def freed_covariance(mixed: Mixed, joint: bool) -> FloatArray:
    """The latent covariance. Unless `joint`, the error stays independent of the parameters."""
    size, (information, slopes), shapes = len(mixed.variances.axes), mixed.marginal, _shapes(mixed)
    scores = square_root(mixed.covariance[:size, :size])[:, : None if joint else 0]
    root, first = linalg.block_diag(scores, np.hstack(shapes)), scores.shape[1]
    count, unit, free = len(slopes), np.eye(root.shape[1]), slice(first + shapes[0].shape[1])
    if not shapes[0].size:
        return mixed.covariance
    # The mean was fitted to these individuals, and so lies a little too near them.
    readings = _Readings(root.T @ information @ root, slopes @ root * np.sqrt(count / (count - 1)))
    tried = np.unique(np.linspace(0, count - 1, MOST_TRIED).astype(np.intp))
    folds = [tried[fold::FOLDS] for fold in range(FOLDS)]

    def likeliest(rows: np.ndarray, weight: float, share: float) -> FloatArray:
        whole = np.diag(np.where(np.arange(len(unit)) < first, 1.0, share))
        target, whole[free, free] = whole[free, free].copy(), unit[free, free]
        seen = readings[rows].under(whole)[0]
        seen = _Readings(seen.information[:, free, free], seen.slopes[:, free])
        whole[free, free] = seen.likeliest(target, weight)
        return whole

    def widened(covariance: FloatArray, factor: float) -> FloatArray:
        own = np.linalg.cholesky(covariance)[:, first:]
        return covariance + (factor - 1) * own @ own.T

    gains = -DOUBT * np.arange(len(PULLS))[:, None] + np.zeros(len(WIDENINGS))
    for row, pull in zip(gains, PULLS, strict=True):
        for fold in folds:
            found = likeliest(np.setdiff1d(tried, fold), *pull)
            row += [readings[fold].under(widened(found, factor))[1] for factor in WIDENINGS]
    # Folds of one table overstate their evidence, so the choices are averaged by a half of it.
    shares, best = special.softmax(gains / 2), 0 * unit
    for own, pull in zip(shares, PULLS, strict=True):
        # The whole table leaves less in doubt than the folds did.
        excess = own @ np.subtract(WIDENINGS, 1) / own.sum().clip(1e-300) * (1 - 1 / FOLDS)
        if own.sum() > 1e-3:
            found = likeliest(np.arange(count), *pull)
            best += own.sum() * widened(found, 1 + excess * len(tried) / count)
    return mixed.covariance + root @ (best - unit) @ root.T
