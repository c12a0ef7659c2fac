"""`typicality.p_value` for many individuals at once."""

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator
from uqpop.inference.background import Background
from uqpop.inference.fleet.group import Group, spread_out
from uqpop.inference.fleet.interpolation import Solved
from uqpop.inference.typicality import (
    ATYPICAL,
    Outline,
    by_density,
    is_lonely,
    outline,
    predictive,
    rarer,
    telling,
)
from uqpop.sampling.mixture import LOG_ROOT_2PI, shares

# Within these factors of the threshold, a shortcut may not decide who is atypical.
TAIL_MARGIN, RANK_MARGIN = 1.03, 1.75
# The ranks at which the distribution of a level is tabulated; closer together in the tails.
RANKS = special.ndtr(np.linspace(-3.9, 3.9, 96))
# The error allowed in a p-value that is taken from other rows' noise levels, and how many rows
# test it. The simulation behind every such p-value has an error of its own of up to 0.004.
RANK_TOLERANCE, TESTS = np.minimum(0.015, 0.25 * RANKS + 4e-4), 4
MOST_CROSSED, PROBES, BATCH = 5, 1024, 2048


def p_values(background: Background, group: Group) -> FloatArray:
    """How usual each row's readings are under the prior, shape (rows,)."""
    if len(group.sites) > 1:
        kept = telling(background, group.sites, group.sds)
        if (kept == kept[:1]).all():
            return _by_density(background, group)
        p, kinds = np.empty(len(group)), np.unique(kept, axis=0, return_inverse=True)[1]
        for kind in range(kinds.max() + 1):
            p[kinds == kind] = _by_density(background, group[kinds == kind])
        return p
    first = group.likelihood(group.values[0], group.sds[0])
    expected = predictive(background, first.sites)

    def solve(rows: IntArray) -> Solved:
        below = expected.below(group.centred[rows, 0], group.widths[rows, 0])
        return Solved(below[:, None], np.zeros(len(rows), bool))

    below = group.solve(solve, lambda below: np.minimum(below, 1 - below) / 4 + 1e-12).numbers[:, 0]
    near = np.flatnonzero(_is_near(2 * np.minimum(below, 1 - below), TAIL_MARGIN))
    below[near] = solve(near).numbers[:, 0]
    tails = 2 * np.minimum(below, 1 - below).clip(0)
    lonely = (tails >= ATYPICAL) & is_lonely(background, first, group.centred[:, 0])
    if lonely.any():
        tails[lonely] = rarer(tails[lonely], _by_density(background, group[lonely]))
    return tails


def _is_near(p: FloatArray, margin: float) -> BoolArray:
    return (p > ATYPICAL / margin) & (p < ATYPICAL * margin)


def _exactly(background: Background, group: Group, rows: IntArray) -> FloatArray:
    """The p-values of rows that have the same noise."""
    likelihood = group.likelihood(group.values[rows[0]], group.sds[rows[0]])
    return by_density(background, likelihood, group.centred[rows])


def _by_density(background: Background, group: Group) -> FloatArray:
    """The share of simulated individuals with each row's noise whose readings are less usual.

    A simulation for each noise level would cost more than all else. But the distribution of the
    log density, measured from its peak, changes slowly with the noise. So it is simulated for a
    few rows, fitted, and tested on others; where the test fails, the rows are split.
    """
    shape = outline(background, group.likelihood(group.values[0], group.sds[0]))
    if group.common or shape is None:
        return _exactly(background, group, np.arange(len(group)))
    p, logs = np.empty(len(group)), np.log(group.widths)
    kinds = np.unique(group.sds, axis=0, return_inverse=True)[1]
    along, terms = _terms(logs)
    simulated = terms.shape[1] + 2 * TESTS
    if kinds.max() < 2 * simulated:
        for kind in range(kinds.max() + 1):
            p[kinds == kind] = _exactly(background, group, np.flatnonzero(kinds == kind))
    elif (table := _fitted(background, shape, group, terms, spread_out(along, simulated))) is None:
        widest = logs[:, np.ptp(logs, axis=0).argmax()]
        lower = widest < (widest.min() + widest.max()) / 2
        lower = lower if lower.any() else kinds <= kinds.max() // 2
        p[lower], p[~lower] = (_by_density(background, group[half]) for half in (lower, ~lower))
    else:
        for start in range(0, len(group), BATCH):
            rows = np.arange(start, min(start + BATCH, len(group)))
            p[rows] = _ranked(shape, group, rows, np.sort(terms[rows] @ table))
        for row in np.flatnonzero(_is_near(p, RANK_MARGIN)):
            p[row] = _exactly(background, group, np.array([row]))[0]
    return p


def _terms(logs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The directions in which the rows' log noise varies, and the terms of a quadratic in them."""
    left, sizes, _ = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)
    along = left[:, sizes > 1e-6 * np.sqrt(len(logs))] * np.sqrt(len(logs))
    first, second = np.triu_indices(min(along.shape[1], MOST_CROSSED), 1)
    crossed = along[:, first] * along[:, second]
    return along, np.column_stack([np.ones(len(logs)), along, along**2, crossed])


def _fitted(
    background: Background, shape: Outline, group: Group, terms: FloatArray, chosen: IntArray
) -> FloatArray | None:
    """Coefficients that give the depth at each of `RANKS`, or None if they fail their test."""
    depths = np.array([_table(background, shape, group, row) for row in chosen])
    trial = np.linalg.lstsq(terms[chosen[:-TESTS]], depths[:-TESTS])[0]
    for fitted, true in zip(terms[chosen] @ trial, depths, strict=True):
        if not (np.abs(np.interp(fitted, true, RANKS) - RANKS) <= RANK_TOLERANCE).all():
            return None
    return np.linalg.lstsq(terms[chosen], depths)[0]


def _table(background: Background, shape: Outline, group: Group, row: int) -> FloatArray:
    """The depth at each of `RANKS` for one row's noise, from the p-values of made-up readings."""
    noise = _noise(shape, group, np.array([row]))
    probes = shape.mixture.blurred(noise[0]).with_tails(0.4, 1.8).draw(PROBES, generator(None))
    readings = shape.centre + probes @ np.linalg.pinv(shape.directions, 0)
    p = by_density(background, group.likelihood(group.values[row], group.sds[row]), readings)
    level, peaks = _levels(shape, probes, noise)
    return np.interp(RANKS, np.sort(p), np.sort(level - shares(peaks)[1]))


def _noise(shape: Outline, group: Group, rows: IntArray) -> FloatArray:
    """The covariance of these rows' noise and the model's error, along the outline's directions."""
    scaled = group.sds[rows, :, None] * shape.directions
    shared = 0 if group.shared is None else shape.directions.T @ group.shared @ shape.directions
    return scaled.mT @ scaled + shared


def _levels(shape: Outline, points: FloatArray, noise: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The log density at each point under its own noise, and each component's log peak there."""
    mixture = shape.mixture
    factors = np.linalg.cholesky(mixture.covariances[:, None] + noise)
    white = points - mixture.means[:, None]
    for axis in range(white.shape[2]):
        known = np.vecdot(factors[:, :, axis, :axis], white[:, :, :axis])
        white[:, :, axis] = (white[:, :, axis] - known) / factors[:, :, axis, axis]
    widths = (np.log(factors.diagonal(0, 2, 3)) + LOG_ROOT_2PI).sum(axis=2)
    peaks = np.log(mixture.weights)[:, None] - widths
    return shares(peaks - np.vecdot(white, white) / 2)[1], peaks


def _ranked(shape: Outline, group: Group, rows: IntArray, tables: FloatArray) -> FloatArray:
    """These rows' p-values, given each one's depths at `RANKS`."""
    points = (group.centred[rows] - shape.centre) @ shape.directions
    level, peaks = _levels(shape, points, _noise(shape, group, rows))
    depth = level - shares(peaks)[1]
    above = (tables < depth[:, None]).sum(axis=1).clip(1, len(RANKS) - 1)
    low, high = (tables[np.arange(len(rows)), above + step] for step in (-1, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        within = np.nan_to_num((depth - low) / (high - low)).clip(0, 1)
    p = np.interp(above - 1 + within, np.arange(len(RANKS)), RANKS)
    far = depth < tables[:, 0]
    tails = special.chdtrc(points.shape[1], 2 * (peaks[:, far] - level[far]).clip(0))
    p[far] = np.minimum(shape.mixture.weights @ tails, RANKS[0])
    return p
