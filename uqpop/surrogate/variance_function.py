"""How the variance of residuals changes from place to place.

The residuals are normal, and the logarithm of their variance is a Gaussian process in one of a few
projections of the inputs (Goldberg, Williams and Bishop, 1998). Laplace's approximation gives its
posterior, and the evidence weighs the projections, lengths and amplitudes against a constant.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, generator

# Lengths, in standard deviations of the runs' ranks: from a few runs to the whole range.
LENGTHS = (0.08, 0.25, 0.6, 1.5)
# Prior variances of the log variance: from a factor of 2 in the error to one of 100 and more.
AMPLITUDES = np.array([1.0, 4.0, 16.0, 64.0])
# The overall level is all but free.
LEVEL_VARIANCE = 25.0
# The process is represented by its values at this many runs, which the shortest length needs.
INDUCING_RUNS = 64
# Fisher scoring settles to a few percent in this many damped steps.
STEPS = 16
# One projection cannot follow both a kink and an edge, so what it leaves is fitted again.
STAGES = 2


def local_variance(
    squares: FloatArray, projections: Sequence[tuple[FloatArray, FloatArray]]
) -> FloatArray:
    """The expected square at some new points, shape (points, columns).

    `squares` has shape (runs, columns). Each projection is the runs and the new points, of shapes
    (runs, k) and (points, k).
    """
    ranked = [_ranks(*projection) for projection in projections]
    level = squares.mean(axis=0)
    # A residual below 1e-8 of the usual one is rounding, and its logarithm means nothing.
    left = np.maximum(squares / np.where(level > 0, level, 1.0), 1e-16)
    logs = np.zeros((len(ranked[0][1]), squares.shape[1]))
    for _ in range(STAGES):
        fitted, predicted, constant = _average(left, ranked)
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


def _average(
    squares: FloatArray, projections: Sequence[tuple[FloatArray, FloatArray]]
) -> tuple[FloatArray, FloatArray, bool]:
    """The log variance at the runs and at the points, and whether a constant explains most."""
    chosen = generator(0).permutation(len(squares))[:INDUCING_RUNS]
    kernels = [(*projections[0], np.inf)] + [(*p, size) for p in projections for size in LENGTHS]
    fits = [_Process(runs, runs[chosen], length, squares) for runs, _, length in kernels]
    evidence = np.array([fit.evidence for fit in fits])
    evidence[0] += np.log(len(fits) - 1)  # a constant is as likely as all the others together
    shares = special.softmax(evidence, axis=(0, 1))
    shares[shares < 0.1 * shares.max(axis=(0, 1))] = 0.0  # too light to be worth predicting with
    shares /= shares.sum(axis=(0, 1))
    fitted, predicted = np.zeros(squares.shape), np.zeros((len(kernels[0][1]), squares.shape[1]))
    for fit, share, (_, points, _) in zip(fits, shares, kernels, strict=True):
        if share.any():
            fitted += (fit.logs * share).sum(axis=1)
            predicted += fit.predict(points, share)
    return fitted, predicted, bool(shares[0].sum(axis=0).mean() > 0.5)


class _Process:
    """The posterior under one Matérn 3/2 kernel, for each amplitude and column at once."""

    def __init__(
        self, runs: FloatArray, inducing: FloatArray, length: float, squares: FloatArray
    ) -> None:
        self.inducing, self.length = inducing, length
        sizes, vectors = np.linalg.eigh(self._kernel(inducing))
        kept = sizes > 1e-9 * sizes[-1]
        whitening = vectors[:, kept] / np.sqrt(sizes[kept])
        features = self._kernel(runs) @ whitening
        self.centre = features.mean(axis=0)
        sizes, self.rotation = np.linalg.eigh((features - self.centre).T @ (features - self.centre))
        self.whitening, features = whitening, self._features(runs, whitening)
        # The features are orthogonal, and each residual has a Fisher information of 1/2.
        prior = np.vstack([np.full(len(AMPLITUDES), LEVEL_VARIANCE), *[AMPLITUDES] * len(sizes)])
        self.variances = 1 / (1 / prior + np.r_[len(runs), sizes][:, None] / 2)
        width = squares.shape[1]
        precision, spread = (np.repeat(a, width, axis=1) for a in (1 / prior, self.variances))
        squares = np.tile(squares, len(AMPLITUDES))
        weights = spread * (features.T @ (np.log(squares) + np.log(2) + np.euler_gamma)) / 2
        logs = features @ weights
        for _ in range(STEPS):
            step = spread * (features.T @ (squares * np.exp(-logs) - 1) / 2 - precision * weights)
            change = features @ step
            damping = 1 / (1.25 + np.abs(change).max(axis=0) / 2)
            weights += damping * step
            logs += damping * change
        misfit = (logs + squares * np.exp(-logs)).sum(axis=0) + (precision * weights**2).sum(axis=0)
        occam = np.log(self.variances / prior).sum(axis=0)
        self.evidence = (occam[:, None] - misfit.reshape(-1, width)) / 2
        self.weights = weights.reshape(len(weights), -1, width)
        self.logs = logs.reshape(len(runs), -1, width)

    def _kernel(self, points: FloatArray) -> FloatArray:
        r = cdist(points, self.inducing) / self.length
        return (1 + r) * np.exp(-r)

    def _features(self, points: FloatArray, whitening: FloatArray) -> FloatArray:
        varying = (self._kernel(points) @ whitening - self.centre) @ self.rotation
        return np.column_stack([np.ones(len(points)), varying])

    def predict(self, points: FloatArray, shares: FloatArray) -> FloatArray:
        """The log of the expected variance, summed with `shares` of shape (amplitudes, columns)."""
        features = self._features(points, self.whitening)
        mean = features @ (self.weights * shares).sum(axis=1)
        return mean + features**2 @ self.variances @ shares / 2
