"""The covariance of parameters and model error together, moved towards the table's own.

A few smooth processes cannot describe every error. With the covariance free, a prediction can do
all that a regression on the early readings does.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray, square_root
from uqpop.population.fitting.mixed import Mixed

# The processes weigh as much as this many individuals. Real tables are predicted about as well with
# twice that, and worse if it is chosen for each table by cross-validation or by its evidence.
PULL = 8
# Their size is fitted again as the parameters come to explain more of the error, until it changes
# by less than this share.
MOST_ROUNDS, SETTLED = 10, 0.02
# So many shapes of the error are freed, of those whose variance the readings see this share of.
MOST_SHAPES, LEAST_SEEN = 20, 0.01
MOST_STEPS, LEAST_GAIN = 12, 0.1


@dataclass(frozen=True)
class _Readings:
    """Each individual's information and slope, in coordinates where the fitted covariance is I."""

    information: FloatArray
    slopes: FloatArray

    def under(self, covariance: FloatArray) -> tuple["_Readings", float]:
        """The same under another covariance, and the total gain in log likelihood."""
        change = covariance - np.eye(len(covariance))
        spread = self.information @ change + np.eye(len(change))
        solved = np.linalg.solve(spread, np.dstack([self.information, self.slopes]))
        slopes = solved[..., -1]
        gain = np.sum(self.slopes @ change * slopes) - np.linalg.slogdet(spread)[1].sum()
        return _Readings(solved[..., :-1], slopes), float(gain) / 2

    def likeliest(self, target: FloatArray, start: FloatArray) -> FloatArray:
        """The covariance, drawn to `target` as by `PULL` individuals, by Fisher's scoring."""
        count, unit = len(self.slopes), np.eye(len(target))

        def level(covariance: FloatArray) -> tuple[_Readings, float]:
            seen, gain = self.under(covariance)
            cost = np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, target).trace()
            return seen, gain - PULL * cost / 2

        best, (seen, height) = start, level(start)
        for _ in range(MOST_STEPS):
            root = np.linalg.cholesky(best)
            root = root @ np.linalg.eigh(root.T @ seen.information.mean(axis=0) @ root)[1]
            information = root.T @ seen.information @ root
            slopes = seen.slopes @ root
            back = np.linalg.inv(root)
            gradient = slopes.T @ slopes - information.sum(axis=0)
            gradient += PULL * (back @ target @ back.T - unit)
            diagonals = information.diagonal(0, 1, 2)
            curvature = diagonals.T @ diagonals + (information**2).sum(axis=0) * (1 - unit) + PULL
            # The second step is that of expectation-maximisation, which cannot fail.
            for step in gradient / curvature, gradient / (count + PULL):
                sizes, axes = np.linalg.eigh(unit + step)
                trial = (root @ axes * sizes.clip(0.1)) @ (root @ axes).T
                if (found := level(trial))[1] > height:
                    break
            else:
                break
            gain, best, (seen, height) = found[1] - height, trial, found
            if gain < LEAST_GAIN:
                break
        return best


def _shapes(mixed: Mixed) -> FloatArray:
    """A root of the part of the error's covariance that the parameters cannot mimic.

    Freed too, the rest would take over their spread, and they would lose their meaning.
    """
    size = len(mixed.variances.axes)
    root = square_root(mixed.covariance[size:, size:])
    overlap = mixed.variances.axes.T @ mixed.sums[0][:, :size, size:].sum(axis=0) @ root
    overlap /= np.linalg.norm(overlap, axis=1, keepdims=True).clip(1e-300)
    own = root @ linalg.null_space(overlap, 1e-6)
    seen, shapes = np.linalg.eigh(own.T @ mixed.mean_information[size:, size:] @ own)
    return own @ shapes[:, seen > LEAST_SEEN][:, -MOST_SHAPES:]


def freed_covariance(mixed: Mixed, joint: bool) -> FloatArray:
    """The latent covariance. Unless `joint`, the error stays independent of the parameters."""
    size, (information, slopes), shapes = len(mixed.variances.axes), mixed.marginal, _shapes(mixed)
    if not shapes.size:
        return mixed.covariance
    scores = square_root(mixed.covariance[:size, :size])[:, : None if joint else 0]
    root, first, count = linalg.block_diag(scores, shapes), scores.shape[1], len(slopes)
    # The mean was fitted to these individuals, and so lies a little too near them.
    readings = _Readings(root.T @ information @ root, slopes @ root * np.sqrt(count / (count - 1)))
    best = target = unit = np.eye(root.shape[1])
    for _ in range(MOST_ROUNDS):
        best = readings.likeliest(target, best)
        # The share of the error's variance that the parameters leave, as a geometric mean.
        share = np.exp(2 * np.log(np.linalg.cholesky(best).diagonal()[first:]).mean())
        if abs(np.log(share / target[-1, -1])) < SETTLED:
            break
        target = linalg.block_diag(unit[:first, :first], share * unit[first:, first:])
    return mixed.covariance + root @ (best - unit) @ root.T
