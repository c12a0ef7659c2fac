"""An output's moments and Sobol indices under the initial distribution.

A plain orthonormal expansion gives them exactly, from its coefficients. Any other response is
sampled, by quasi-Monte Carlo: its own coefficients describe a logarithm or a kernel instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.design import widened, widened_sobol
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.expansion import Expansion
from uqpop.surrogate.response import Response, column_scales

MOMENT_SAMPLES, INDEX_SAMPLES = 2**16, 2**13
# Batches of samples are added until every index has this standard error, up to this many.
INDEX_ERROR, MOST_BATCHES = 1e-3, 64
# Fields get fewer samples, down to this many, to stay within about this many values.
LEAST_SAMPLES, MOST_SAMPLED_VALUES = 2**11, 2**27
# A field's indices are sampled on this many of its columns.
INDEX_COLUMNS = 256
# If one sample in tens of thousands holds this share of the variance, the sum has not settled.
DOMINANT_SAMPLE = 0.1
# Moments are refused if the untrusted region moves them by this many standard deviations.
SWAYED = 0.15


@dataclass(frozen=True)
class Moments:
    """Each column's mean and standard deviation, and any reason not to believe them."""

    mean: FloatArray
    sd: FloatArray
    doubt: str = ""


@dataclass(frozen=True)
class Indices:
    """Shares of the variance by block of inputs. A curve's columns count by their variance."""

    first: FloatArray  # shape (blocks,)
    total: FloatArray
    second: FloatArray  # shape (blocks, blocks), zero on the diagonal


def _spectral(response: Response) -> Expansion | None:
    core = response.core
    plain = response.transform == "none" and core.coordinates.orthonormal
    return core if plain and isinstance(core, Expansion) else None


def moments(response: Response, domain: Domain) -> Moments:
    """The mean and standard deviation of each column."""
    if (core := _spectral(response)) is None:
        width = len(response.offset)
        count = np.clip(MOST_SAMPLED_VALUES >> width.bit_length(), LEAST_SAMPLES, MOMENT_SAMPLES)
        found = _sampled_moments(response, *widened_sobol(domain.inputs, int(count), 0))
    else:
        root = np.linalg.qr(core.coefficients[1:], mode="r")
        mean = response.offset + core.coefficients[0] @ response.modes
        found = Moments(mean, np.hypot.reduce(root @ response.modes, axis=0, initial=0.0))
    if domain.whole:
        return found
    points, weights = widened_sobol(domain.inputs, 4 * LEAST_SAMPLES, 0)
    trusted, part = domain.trusted(points), _some_columns(response)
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


def _sampled_moments(response: Response, points: FloatArray, weights: FloatArray) -> Moments:
    width, shares = len(response.offset), weights / weights.sum()
    mean, sd, doubt = np.empty(width), np.empty(width), ""
    for start in range(0, width, step := 2**22 // len(points)):
        span = slice(start, start + step)
        values = response(points, span)
        mean[span] = values[0] + shares @ (values - values[0])
        values = (values - mean[span]) * np.sqrt(shares)[:, None]
        sd[span] = root_mean_square(values) * np.sqrt(len(points))
        if (np.abs(values).max(axis=0) > np.sqrt(DOMINANT_SAMPLE) * sd[span]).any():
            doubt = (
                "its tails are so heavy that it may have no variance. Use quantiles of its "
                "samples, or take its logarithm as the output."
            )
    return Moments(mean, sd, doubt)


def _some_columns(response: Response) -> Response:
    columns = generator(0).permutation(len(response.offset))[:INDEX_COLUMNS]
    return response.restricted(np.sort(columns))


def indices(response: Response, inputs: Initial) -> Indices:
    """First-order, total and second-order indices; all zero for a constant output."""
    if (core := _spectral(response)) is None:
        return _sampled_indices(_some_columns(response), inputs)
    modes = response.modes / (np.abs(response.modes).max() or 1.0)
    variances = ((core.coefficients[1:] @ (modes @ modes.T)) * core.coefficients[1:]).sum(axis=1)
    shares = variances / (variances.sum() or 1.0)
    involved: BoolArray = np.column_stack(
        [core.indices[1:, block.columns].any(axis=1) for block in inputs.blocks]
    )
    count = involved.sum(axis=1)
    second = (involved.T * (shares * (count == 2))) @ involved
    np.fill_diagonal(second, 0.0)
    return Indices((shares * (count == 1)) @ involved, shares @ involved, second)


def _sampled_indices(response: Response, inputs: Initial) -> Indices:
    """Pick-freeze estimates, from further batches of samples until they settle."""
    width, blocks = len(response.offset), len(inputs.blocks)
    count = int(np.clip(2**22 >> (width * blocks).bit_length(), LEAST_SAMPLES, INDEX_SAMPLES))
    values = response(widened_sobol(inputs, LEAST_SAMPLES, 0)[0])
    if not np.isfinite(column_scales(values)).any():
        return Indices(np.zeros(blocks), np.zeros(blocks), np.zeros((blocks, blocks)))
    size = np.abs(values - values[0]).max()
    batches: list[tuple[float, FloatArray, FloatArray]] = []
    most = np.clip(
        MOST_SAMPLED_VALUES // (2 * count * blocks * max(width, blocks)), 1, MOST_BATCHES
    )
    for seed in range(most):
        batches.append(_pick_freeze(lambda at: response(at) / size, inputs, count, seed))
        variances, totals, pairs = map(np.array, zip(*batches, strict=True))
        parts = np.hstack([totals, pairs.diagonal(axis1=1, axis2=2)])
        scatter = (parts / variances[:, None]).std(axis=0).max()
        if seed and scatter < INDEX_ERROR * np.sqrt(seed):
            break
    total, products = (totals.sum(axis=0) / variances.sum()).clip(0, 1), pairs.sum(axis=0)
    products /= variances.sum()
    # Products of differences vanish with the effect, so small indices stay precise.
    first = np.clip(-products.diagonal() / 2, 0, total)
    second = products.clip(0, np.minimum.outer(total, total))
    np.fill_diagonal(second, 0.0)
    return Indices(first, total, second)


def _pick_freeze(
    function: Callable[[FloatArray], FloatArray], inputs: Initial, count: int, seed: int
) -> tuple[float, FloatArray, FloatArray]:
    """Sums for the variance, the total effects and the products of changes by pairs of blocks.

    Samples A and B serve both ways (Saltelli, 2002; Jansen, 1999). They reach wide into unbounded
    tails, where a skewed output has its variance, and are weighted back.
    """
    halves = np.hsplit(sobol_normal(count, 2 * len(inputs), generator(seed)), 2)
    scores, logs = widened(inputs, np.stack(halves))
    a, b = map(inputs.from_scores, scores)
    base, donor = np.vstack([a, b]), np.vstack([b, a])
    weights = special.softmax(np.tile(logs.sum(axis=0), 2))
    values, roots = function(base), np.sqrt(weights)[:, None]
    plain = ((values - weights @ values) * roots).ravel()
    changes = np.empty((len(inputs.blocks), len(plain)))
    for change, block in zip(changes, inputs.blocks, strict=True):
        mixed = base.copy()
        mixed[:, block.columns] = donor[:, block.columns]
        change[:] = ((function(mixed) - values) * roots).ravel()
    swapped = np.roll(changes, len(plain) // 2, axis=1)
    return float(plain @ plain), (changes**2).sum(axis=1) / 2, changes @ swapped.T
