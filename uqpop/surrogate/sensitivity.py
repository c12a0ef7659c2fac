"""An output's Sobol indices under the initial distribution.

A plain orthonormal expansion gives them exactly, from its coefficients. Any other response is
sampled, by quasi-Monte Carlo: its own coefficients describe a logarithm or a kernel instead.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, generator, sobol_normal, upper_triangle
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.surrogate.design import widened, widened_sobol
from uqpop.surrogate.expansion import Expansion
from uqpop.surrogate.moments import LEAST_SAMPLES, MOST_SAMPLED_VALUES
from uqpop.surrogate.response import Response, column_scales

INDEX_SAMPLES = 2**13
# Batches of samples are added until every index has this standard error, up to this many.
INDEX_ERROR, MOST_BATCHES = 1e-3, 64

Groups = Mapping[str, Sequence[str] | str] | Sequence[Sequence[str] | str]


@dataclass(frozen=True)
class Factors:
    """The sets of inputs that get an index, and the inputs that are held fixed."""

    labels: list[str]
    members: BoolArray  # shape (factors, inputs)
    fixed: FloatArray  # shape (inputs,); NaN for an input that varies

    def placed(self, points: FloatArray) -> FloatArray:
        """The points with the fixed inputs at their values."""
        return np.where(np.isnan(self.fixed), points, self.fixed)


@dataclass(frozen=True)
class Indices:
    """Shares of the variance, for each column or for all together, weighed by their variance."""

    first: FloatArray  # shape (factors, columns or 1)
    total: FloatArray
    second: FloatArray  # shape (factors, factors), of all columns together
    sd: FloatArray  # shape (columns or 1,); together, the root mean square
    sampling: float = 0.0  # the standard error of the indices of all columns together


def read_factors(
    inputs: Initial, groups: Groups | None = None, conditions: Mapping[str, Any] | None = None
) -> Factors:
    """The groups, then every other block of inputs that is not fixed."""
    if isinstance(groups, list | tuple):
        groups = {", ".join(map(str, _names(group))): group for group in groups}
    if not isinstance(groups, Mapping | None):
        raise UqpopError(f'groups must be like {{"size": ["a", "b"]}}, not {groups!r:.80}.')
    fixed = fixed_values(inputs, conditions)
    held = [name for name, value in zip(inputs.names, fixed, strict=True) if not np.isnan(value)]
    sets = {str(label): _names(group) for label, group in (groups or {}).items()}
    for names in (*sets.values(), held):
        require_known(names, inputs.names, "input")
        for block in inputs.blocks:
            if 0 < len(set(block.names) & set(names)) < len(block.names):
                raise UqpopError(
                    f"{quoted(block.names)} are dependent, so Sobol indices cannot separate them. "
                    "Keep them together, or use uqpop.shapley."
                )
    grouped = {name for names in sets.values() for name in names}
    if both := grouped.intersection(held):
        raise UqpopError(f"{quoted(sorted(both))} cannot be both fixed and in a group.")
    for block in inputs.blocks:
        if block.names[0] not in {*grouped, *held}:
            if (label := ", ".join(block.names)) in sets:
                raise UqpopError(f'The group "{label}" has the name of another input. Rename it.')
            sets[label] = list(block.names)
    return Factors([*sets], np.array([np.isin(inputs.names, s) for s in sets.values()]), fixed)


def _names(group: Any) -> list[str]:
    names = [group] if isinstance(group, str) else group
    if not isinstance(names, list | tuple | set) or not names:
        raise UqpopError(f"A group must list one or more inputs, not {group!r:.80}.")
    return list(names)


def fixed_values(inputs: Initial, conditions: Mapping[str, Any] | None) -> FloatArray:
    """The value of each input that `conditions` fixes, and NaN for the others."""
    if not isinstance(conditions, Mapping | None):
        raise UqpopError(f"conditions must map names to values, not {conditions!r:.80}.")
    require_known(conditions or {}, inputs.names, "condition")
    fixed = np.full(len(inputs), np.nan)
    for name, given in (conditions or {}).items():
        value, column = inputs.encode(name, given), inputs.names.index(name)
        low, high = inputs.low[column], inputs.high[column]
        if value.ndim or not (np.isfinite(value) and low <= value <= high):
            raise UqpopError(
                f'"{name}" needs one value from {low:g} to {high:g}, not {given!r:.80}.'
            )
        fixed[column] = value
    if not np.isnan(fixed).any():
        raise UqpopError("conditions fixes every input, so there is no variance to divide.")
    return fixed


def indices(response: Response, inputs: Initial, factors: Factors, together: bool) -> Indices:
    """First-order, total and second-order indices; all zero for a constant output."""
    if (core := response.spectral) is None:
        return _sampled_indices(
            response.sampled() if together else response, inputs, factors, together
        )
    size = np.abs(response.modes).max() or 1.0
    modes = response.modes / size
    if together:  # a rotation of the columns keeps every sum of squares
        modes = upper_triangle(modes.T).T / np.sqrt(modes.shape[1])
    used, coefficients = _with_fixed(core, factors)
    parts = (coefficients @ modes) ** 2
    parts = parts.sum(axis=1, keepdims=True) if together else parts
    variance = parts.sum(axis=0)
    inside = used.astype(int) @ factors.members.T  # how many of a term's inputs each factor has
    whole = inside == used.sum(axis=1, keepdims=True)
    touched, pooled = inside > 0, parts.sum(axis=1) / (variance.sum() or 1.0)
    second = (touched.T * (pooled * (touched.sum(axis=1) == 2))) @ touched
    np.fill_diagonal(second, 0.0)
    shares = parts / np.where(variance > 0, variance, 1.0)
    return Indices(whole.T @ shares, touched.T @ shares, second, size * np.sqrt(variance))


def _with_fixed(core: Expansion, factors: Factors) -> tuple[BoolArray, FloatArray]:
    """Which inputs each term that still varies has, and its coefficients."""
    held = ~np.isnan(factors.fixed)
    centre = core.coordinates.inputs.from_scores(np.zeros((1, len(held))))
    fixed_part = Expansion(core.coordinates, core.indices * held, core.coefficients)
    terms, place = np.unique(core.indices * ~held, axis=0, return_inverse=True)
    coefficients = np.zeros((len(terms), core.coefficients.shape[1]))
    np.add.at(coefficients, place, core.coefficients * fixed_part.basis(factors.placed(centre)))
    return terms[1:] > 0, coefficients[1:]


def _sampled_indices(
    response: Response, inputs: Initial, factors: Factors, together: bool
) -> Indices:
    """Pick-freeze estimates, from further batches of samples until they settle."""
    width, sets = len(response.offset), len(factors.labels)
    count = int(np.clip(2**22 >> (width * sets).bit_length(), LEAST_SAMPLES, INDEX_SAMPLES))
    values = response(factors.placed(widened_sobol(inputs, LEAST_SAMPLES, 0)[0]))
    varies, size = np.isfinite(column_scales(values)), np.abs(values - values[0]).max() or 1.0

    def scaled(points: FloatArray) -> FloatArray:
        return response(factors.placed(points)) / size * varies

    batches: list[tuple[FloatArray, ...]] = []
    most = np.clip(MOST_SAMPLED_VALUES // (2 * count * sets * max(width, sets)), 2, MOST_BATCHES)
    for seed in range(most):
        batches.append(_pick_freeze(scaled, inputs, factors.members, count, seed))
        variances, firsts, totals, pairs = map(np.array, zip(*batches, strict=True))
        pooled = np.maximum(variances.sum(axis=1), 1e-300)
        parts = np.hstack([firsts, totals]).sum(axis=2) / pooled[:, None]
        sampling = parts.std(axis=0).max() / np.sqrt(seed or 1)
        if seed and sampling < INDEX_ERROR:
            break
    variance, first, total = (part.mean(axis=0) for part in (variances, firsts, totals))
    overall = total.sum(axis=1) / pooled.mean()
    second = (pairs.mean(axis=0) / pooled.mean()).clip(0, np.minimum.outer(overall, overall))
    np.fill_diagonal(second, 0.0)
    if together:
        variance, first, total = (a.mean(axis=-1, keepdims=True) for a in (variance, first, total))
    total = (total / np.maximum(variance, 1e-300)).clip(0, 1)
    first = (first / np.maximum(variance, 1e-300)).clip(0, total)
    return Indices(first, total, second, size * np.sqrt(variance), float(sampling))


def _pick_freeze(
    function: Callable[[FloatArray], FloatArray],
    inputs: Initial,
    members: BoolArray,
    count: int,
    seed: int,
) -> tuple[FloatArray, ...]:
    """Each column's variance, and its first-order and total parts; the pairs' parts of their sum.

    Samples A and B serve both ways (Saltelli, 2002; Jansen, 1999). They reach wide into unbounded
    tails, where a skewed output has its variance, and are weighted back.
    """
    halves = np.hsplit(sobol_normal(count, 2 * len(inputs), generator(seed)), 2)
    scores, logs = widened(inputs, np.stack(halves))
    a, b = map(inputs.from_scores, scores)
    base, donor = np.vstack([a, b]), np.vstack([b, a])
    weights = special.softmax(np.tile(logs.sum(axis=0), 2))
    values, roots = function(base), np.sqrt(weights)[:, None]
    changes = np.array([(function(np.where(m, donor, base)) - values) * roots for m in members])
    swapped = np.roll(changes, count, axis=1)
    # Products of differences vanish with the effect, so small indices stay precise.
    first, total = (np.einsum("fsc,fsc->fc", changes, x) / 2 for x in (-swapped, changes))
    pairs = changes.reshape(len(members), -1) @ swapped.reshape(len(members), -1).T
    return weights @ (values - weights @ values) ** 2, first, total, pairs
