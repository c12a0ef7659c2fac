"""Posteriors that are known independently of uqpop, and the tolerances to which it is held."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats


@dataclass
class Known:
    mean: dict
    sd: dict
    log_evidence: float
    peak: dict | None = None
    grid: dict | None = None
    weights: np.ndarray | None = None

    def average(self, values):
        return float((self.weights * values).sum())


def by_quadrature(log_density, points=201, **ranges):
    """The midpoint rule on `log_density(**grid)`, which is log(prior × likelihood)."""
    axes = [
        low + (high - low) * (np.arange(points) + 0.5) / points for low, high in ranges.values()
    ]
    grid = dict(zip(ranges, np.meshgrid(*axes, indexing="ij"), strict=True))
    levels = log_density(**grid)
    weights = special.softmax(levels)
    mean = {name: (weights * x).sum() for name, x in grid.items()}
    sd = {name: np.sqrt((weights * (x - mean[name]) ** 2).sum()) for name, x in grid.items()}
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    peak = {name: x.flat[levels.argmax()] for name, x in grid.items()}
    return Known(mean, sd, special.logsumexp(levels) + np.log(cell), peak, grid, weights)


def by_algebra(names, design, values, noise_covariance, mean=0.0, variance=1.0):
    """The posterior of a linear model whose parameters are independent normals."""
    mean, prior = np.full(len(names), mean, float), np.eye(len(names)) * variance
    predicted = design @ prior @ design.T + noise_covariance
    gain = prior @ design.T @ np.linalg.inv(predicted)
    centre, covariance = mean + gain @ (values - design @ mean), prior - gain @ design @ prior
    return Known(
        dict(zip(names, centre, strict=True)),
        dict(zip(names, np.sqrt(np.diag(covariance)), strict=True)),
        stats.multivariate_normal(design @ mean, predicted).logpdf(values),
    )


def assert_matches(posterior, known, evidence=True):
    """Means within 0.05 sd, standard deviations within 5% and the log evidence within 0.1."""
    for name, sd in known.sd.items():
        assert posterior.mean[name] == pytest.approx(known.mean[name], abs=0.05 * sd), name
        assert posterior.sd[name] == pytest.approx(sd, rel=0.05), name
    if evidence:
        assert posterior.total_log_evidence == pytest.approx(known.log_evidence, abs=0.1)
