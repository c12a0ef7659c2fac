"""An output's mean, standard deviation and quantiles under the initial distribution."""

from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import FloatArray, upper_triangle
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.design import widened_sobol
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.response import Response

SAMPLES = 2**16
# Fields get fewer samples, down to this many, to stay within about this many values.
LEAST_SAMPLES, MOST_SAMPLED_VALUES = 2**11, 2**27
# If one sample in tens of thousands holds this share of the variance, the sum has not settled.
DOMINANT_SAMPLE = 0.1
# Moments are refused if the untrusted region moves them by this many standard deviations.
SWAYED = 0.15
HEAVY_TAILS = "its tails are so heavy that it may have no variance at all."


@dataclass(frozen=True)
class ColumnMoments:
    """Each column's mean and standard deviation, and any reason not to believe them."""

    mean: FloatArray
    sd: FloatArray
    doubt: str = ""


def _samples(response: Response, domain: Domain) -> tuple[FloatArray, FloatArray]:
    count = MOST_SAMPLED_VALUES >> len(response.offset).bit_length()
    return widened_sobol(domain.inputs, int(np.clip(count, LEAST_SAMPLES, SAMPLES)), 0)


def quantiles(response: Response, domain: Domain, levels: FloatArray) -> FloatArray:
    """Each column's quantiles over the trusted region, shape (*levels, columns)."""
    points, weights = _samples(response, domain)
    points, weights = points[trusted := domain.trusted(points)], weights[trusted]
    step = 2**22 // len(points)
    parts = (response(points, slice(i, i + step)) for i in range(0, len(response.offset), step))
    found = [np.quantile(v, levels, axis=0, weights=weights, method="inverted_cdf") for v in parts]
    return np.concatenate(found, axis=-1)


def moments(response: Response, domain: Domain) -> ColumnMoments:
    """The mean and standard deviation of each column."""
    if (core := response.spectral) is None:
        found = _sampled_moments(response, *_samples(response, domain))
    else:
        root = upper_triangle(core.coefficients[1:])
        mean = response.offset + core.coefficients[0] @ response.modes
        found = ColumnMoments(mean, np.hypot.reduce(root @ response.modes, axis=0, initial=0.0))
    if domain.whole:
        return found
    points, weights = widened_sobol(domain.inputs, 4 * LEAST_SAMPLES, 0)
    trusted, part = domain.trusted(points), response.sampled()
    everywhere = _sampled_moments(part, points, weights)
    known = _sampled_moments(part, points[trusted], weights[trusted])
    moved = np.maximum(np.abs(everywhere.mean - known.mean), np.abs(everywhere.sd - known.sd))
    if np.hypot.reduce(moved) <= SWAYED * np.hypot.reduce(known.sd):
        return found
    share = 1 - weights[trusted].sum() / weights.sum()
    doubt = (
        f"they depend on the {share:.0%} of the initial distribution where runs failed or are "
        "missing. Narrow the range, or mend the model."
    )
    return replace(found, doubt=doubt)


def _sampled_moments(response: Response, points: FloatArray, weights: FloatArray) -> ColumnMoments:
    width, shares = len(response.offset), weights / weights.sum()
    mean, sd, doubt = np.empty(width), np.empty(width), ""
    for start in range(0, width, step := 2**22 // len(points)):
        span = slice(start, start + step)
        values = response(points, span)
        mean[span] = values[0] + shares @ (values - values[0])
        values = (values - mean[span]) * np.sqrt(shares)[:, None]
        sd[span] = root_mean_square(values) * np.sqrt(len(points))
        if (np.abs(values).max(axis=0) > np.sqrt(DOMINANT_SAMPLE) * sd[span]).any():
            doubt = HEAVY_TAILS
    return ColumnMoments(mean, sd, doubt)
