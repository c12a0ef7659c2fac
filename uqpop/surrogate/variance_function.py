"""How the variance of residuals changes from place to place.

The residuals are normal, and the logarithm of their variance is a Gaussian process in one of a few
projections of the inputs (Goldberg, Williams and Bishop, 1998). Laplace's approximation gives its
posterior, and the evidence weighs the projections, lengths and amplitudes against a constant.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, IntArray, generator

# Lengths, in standard deviations of the runs' ranks: from a few runs to the whole range.
LENGTHS = (0.08, 0.25, 0.6, 1.5)
# Prior variances of the log variance: from a factor of 2 in the error to one of 100 and more.
AMPLITUDES = np.array([1.0, 4.0, 16.0, 64.0])
# The overall level is all but free.
LEVEL_VARIANCE = 25.0
# The process is represented by its values at this many runs, which the shortest length needs.
INDUCING_RUNS = 64
# Fisher scoring takes at most this many damped steps, and stops at a 3% change in the error.
STEPS, SETTLED = 16, 0.06
# One projection cannot follow both a kink and an edge, so what it leaves is fitted again.
STAGES = 2


def local_variance(
    squares: FloatArray, projections: Sequence[tuple[FloatArray, FloatArray]]
) -> FloatArray:
    """The variance at some new points, shape (points, columns).

    `squares` has shape (runs, columns). Each projection is the runs and the new points, of shapes
    (runs, k) and (points, k).
    """
    ranked = [_ranks(*projection) for projection in projections]
    chosen = generator(0).permutation(len(squares))[:INDUCING_RUNS]
    kernels = [_Kernel(*ranked[0], chosen, np.inf)]
    kernels += [_Kernel(*pair, chosen, length) for pair in ranked for length in LENGTHS]
    level = squares.mean(axis=0)
    # A residual below 1e-8 of the usual one is rounding, and its logarithm means nothing.
    left = np.maximum(squares / np.where(level > 0, level, 1.0), 1e-16)
    logs = np.zeros((len(ranked[0][1]), squares.shape[1]))
    for _ in range(STAGES):
        fitted, predicted, constant = _average(left, kernels)
        left, logs = left * np.exp(-fitted), logs + predicted
        if constant:
            break
    return level * np.exp(logs)


def _ranks(runs: FloatArray, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Both as ranks among the runs, so that lengths shrink where the runs crowd."""
    both = np.vstack([runs, points])
    for column, seen in zip(both.T, runs.T, strict=True):
        values, counts = np.unique(seen, return_counts=True)
        column[:] = np.interp(column, values, np.cumsum(counts) - counts / 2)
    both /= np.sqrt(both[: len(runs)].var(axis=0).sum()) or 1.0
    return both[: len(runs)], both[len(runs) :]


class _Kernel:
    """A Matérn 3/2 kernel, as features that are orthogonal over the runs. The first is constant."""

    def __init__(self, runs: FloatArray, points: FloatArray, chosen: IntArray, length: float):
        self.points, self.inducing, self.length = points, runs[chosen], length
        sizes, vectors = np.linalg.eigh(self._values(self.inducing))
        kept = sizes > 1e-9 * sizes[-1]
        whitening, values = vectors[:, kept] / np.sqrt(sizes[kept]), self._values(runs)
        self.centre = values.mean(axis=0)
        white = (values - self.centre) @ whitening
        sizes, rotation = np.linalg.eigh(white.T @ white)
        felt = sizes * AMPLITUDES.max() > 0.02  # the runs cannot move the others from their prior
        self.projection, self.sizes = whitening @ rotation[:, felt], np.r_[len(runs), sizes[felt]]
        self.at_runs = self.features(runs)

    def _values(self, points: FloatArray) -> FloatArray:
        r = cdist(points, self.inducing) / self.length
        return (1 + r) * np.exp(-r)

    def features(self, points: FloatArray) -> FloatArray:
        """Their values, shape (points, features)."""
        varying = (self._values(points) - self.centre) @ self.projection
        return np.column_stack([np.ones(len(points)), varying])


def _average(squares: FloatArray, kernels: list[_Kernel]) -> tuple[FloatArray, FloatArray, bool]:
    """The log variance at the runs and at the points, and whether a constant explains most."""
    weights, evidence = zip(*(_posterior(kernel, squares) for kernel in kernels), strict=True)
    odds = np.array(evidence)
    odds[0] += np.log(len(kernels) - 1)  # a constant is as likely as all the others together
    shares = special.softmax(odds, axis=(0, 1))
    shares[shares < 0.1 * shares.max(axis=(0, 1))] = 0.0  # too light to be worth predicting with
    shares /= shares.sum(axis=(0, 1))
    fitted = np.zeros(squares.shape)
    predicted = np.zeros((len(kernels[0].points), squares.shape[1]))
    for kernel, own, share in zip(kernels, weights, shares, strict=True):
        if share.any():
            mean = (own * share).sum(axis=1)
            fitted += kernel.at_runs @ mean
            predicted += kernel.features(kernel.points) @ mean
    return fitted, predicted, bool(shares[0].sum(axis=0).mean() > 0.5)


def _posterior(kernel: _Kernel, squares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The features' likeliest weights, shape (features, amplitudes, columns), and the evidence."""
    features, width = kernel.at_runs, squares.shape[1]
    prior = np.tile(AMPLITUDES, (len(kernel.sizes), 1))
    prior[0] = LEVEL_VARIANCE
    variances = 1 / (1 / prior + kernel.sizes[:, None] / 2)  # each run's Fisher information is 1/2
    precision, spread = (np.repeat(a, width, axis=1) for a in (1 / prior, variances))
    squares = np.tile(squares, len(AMPLITUDES))
    # The start is a regression on the logarithms, less the mean of log χ².
    weights = spread * (features.T @ (np.log(squares) + np.log(2) + np.euler_gamma)) / 2
    logs = features @ weights
    for _ in range(STEPS):
        step = spread * (features.T @ (squares * np.exp(-logs) - 1) / 2 - precision * weights)
        change = features @ step
        largest = np.abs(change).max(axis=0)
        weights += step / (1.25 + largest / 2)
        logs += change / (1.25 + largest / 2)
        if largest.max() < SETTLED:
            break
    misfit = (logs + squares * np.exp(-logs)).sum(axis=0) + (precision * weights**2).sum(axis=0)
    occam = np.log(variances / prior).sum(axis=0)
    return weights.reshape(len(weights), -1, width), (
        occam[:, None] - misfit.reshape(-1, width)
    ) / 2
