"""Tables that are too far from the model for its error to be learned."""

import numpy as np

from uqpop.arrays import BoolArray
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.samples import Samples
from uqpop.likelihood.sites import ranks
from uqpop.population.fitting.first_fits import EDGE, FirstFits
from uqpop.population.fitting.table_noise import FLOOR, MOST_GROSS
from uqpop.population.inversion.reach import NOISE_SLACK, SPREAD_SLACK, range_text
from uqpop.population.reading.table import Table
from uqpop.sampling.newton import STEP

# A steady miss of this share of an output's size looks like a mistake, such as a wrong unit or
# factor. One along a curve may be larger, since a rough law can miss a curve's shape by more.
GROSS, GROSS_IN_CURVE, CURVE = 0.15, 0.3, 4
# A wrong model pushes a few fits to the ends of their ranges, so more are allowed than when
# outputs are inverted as they stand.
MOST_OUTSIDE = 0.05
# The stated noise explains a scatter up to this many times its variance.
EXPLAINED = 1.5
FEW_SAMPLES = 4096


def require_distinct(table: Table) -> None:
    """Refuse individuals that are all the same, and repeats that look like different ones."""
    measurements = table.measurements
    if np.ptp(table.settings, axis=0).any() or table.model.has_history:
        return
    if (measurements.group < 0).all() and len(
        ranks(measurements.column, measurements.values)[1]
    ) == len(np.unique(measurements.column)):
        raise UqpopError(
            "Every row of the population is the same. State its noise or rounding with noise=."
        )
    plain = measurements.only(~(np.isnan(measurements.sd) | measurements.ranged))
    site, first = ranks(plain.individual, plain.column)
    if freedom := len(site) - len(first):
        means = np.bincount(site, plain.low) / np.bincount(site)
        squares = np.sort(((plain.low - means[site]) / plain.sd) ** 2)
        # A few mistyped repeats are no reason to refuse.
        total = squares[: -max(2, int(MOST_GROSS * 2 * freedom))].sum()
        if total > NOISE_SLACK**2 * (freedom + 4) / 2:
            ratio = np.sqrt(squares.sum() / freedom)
            raise UqpopError(
                f"Rows of the population that share a label of its index differ by {ratio:.3g} "
                "times their noise. If they are different individuals, use reset_index(drop=True); "
                "if they are repeats, raise the noise."
            )


def _usual(fits: FirstFits) -> np.ndarray:
    """The exact readings that are not far wilder than the rest."""
    return (np.abs(fits.residuals) < 8 * fits.sds) & ~fits.table.measurements.ranged


def contradiction(fits: FirstFits, initial: Samples) -> str:
    """The refusal, if the best fits miss the table steadily, by much of an output's size."""
    table, measurements = fits.table, fits.table.measurements
    for output, name in enumerate(table.model.layout.shapes):
        # With nothing to spare, only a range could cause a miss, and `share_outside` tells that.
        mine = (table.output == output) & ~measurements.ranged
        if mine.sum() < 3 or not fits.spare[mine].any():
            continue
        cell = np.unique(measurements.column[mine], return_inverse=True)[1]
        counts, weights = np.bincount(cell), 1 / fits.profile[mine]
        misses, fitted = fits.residuals[mine] * weights, fits.truth[mine] * weights
        stated = np.nan_to_num(measurements.sd[mine]) ** 2 + (FLOOR * table.spread[mine]) ** 2
        stated *= weights**2
        # The steady part is a line in the fitted value: an offset, a factor or both.
        level = weights / np.sqrt(np.bincount(cell, weights**2))[cell]
        rise = fitted - level * np.bincount(cell, level * fitted)[cell]
        rise /= np.sqrt(np.bincount(cell, rise**2 + stated / counts[cell]))[cell]
        offsets, slopes = (np.bincount(cell, own * misses) for own in (level, rise))
        steady, leverages = offsets**2 + slopes**2, level**2 + rise**2
        rest = (np.bincount(cell, misses**2) - steady).clip(0)
        # Each reading is left out in turn, lest the noise of the largest pass for a factor.
        apart = (misses - offsets[cell] * level - slopes[cell] * rise) / (1 - leverages).clip(1e-9)
        chance = np.where(counts > 2, np.bincount(cell, leverages * apart**2) / 2, steady).sum()
        total, size = steady.sum() - 2 * chance, ((fits.values[mine] * weights) ** 2 + stated).sum()
        along = len(counts) >= CURVE or np.ptp(table.settings[mine], axis=0).any()
        # Noise carries readings past the end of a range, and there the fits cannot follow them.
        if total > max(
            rest.sum(), 16 * chance, stated.sum(), (GROSS_IN_CURVE if along else GROSS) ** 2 * size
        ):
            worst = np.flatnonzero(mine)[cell == steady.argmax()]
            who = measurements.individual[worst[0]]
            sites = table.sites[who].subset([worst[0] - measurements.offsets[who]])
            reach = sites.at(initial[:FEW_SAMPLES])
            spans = (
                " to ".join(range_text(float(np.nanmin(v)), float(np.nanmax(v))))
                for v in (fits.values[worst], fits.truth[worst], reach)
            )
            label = list(table.model.layout.columns)[measurements.column[worst[0]]]
            return (
                'The population contradicts the model. Its "{}" spans {}, but the parameters that '
                "best fit each individual give {}, and the whole initial range gives {}. Widen the "
                "initial ranges, or check the units. If the model is just that rough, pass "
                'model_error="always".'.format(label or name, *spans)
            )
    return ""


def share_outside(fits: FirstFits) -> float:
    """The share of individuals who need a parameter past its range.

    Too many are refused if the ranges are what keeps the model from fitting. Where it misses by as
    much anyway, its parameters are only the best that fit, and the learned error does the rest.
    """
    table, initial, (index, own) = fits.table, fits.table.model.initial, fits.table.rows
    measurements = table.measurements
    scores = np.where(initial.uniform, fits.scores.clip(-EDGE, EDGE), fits.scores)
    values = initial.from_scores(scores)
    rates = (initial.from_scores(scores + STEP) - values) / STEP
    stated = np.hypot(np.nan_to_num(measurements.sd), FLOOR * table.spread)
    unit = np.maximum(stated, fits.sds)
    used = (
        (~measurements.ranged & ((fits.spare < 0.5) | _usual(fits) | _many_wild(fits)))[index]
        * own
        / unit[index]
    )
    outputs, slopes = fits.linear
    slopes, misses = slopes * used[..., None], np.nan_to_num((fits.values[index] - outputs) * used)
    information = slopes.mT @ slopes
    ridge = 1e-10 * information.diagonal(0, 1, 2)[:, None] + 1e-12
    spread = np.linalg.inv(information + ridge * np.eye(len(initial)))
    steps = np.vecdot(spread, np.vecdot(slopes.mT, misses[:, None])[:, None])
    left = ((misses - np.vecdot(slopes, steps[:, None])) ** 2).sum()
    # The scatter that would be left with no ranges, as a share of the unit.
    least = np.mean((stated / unit) ** 2)
    scatter = max(least, left / fits.spare.sum()) if fits.spare.sum() >= 1 else least
    wanted = values + rates * steps
    errors = np.abs(rates) * np.sqrt(scatter * np.abs(spread.diagonal(0, 1, 2)))
    beyond = np.maximum(initial.low - wanted, wanted - initial.high)
    slack = SPREAD_SLACK * values.std(axis=0)
    # Noise can excuse any one individual for lying past an end, but not most of them.
    most = ((beyond > slack) & (np.abs(fits.scores) > 1)).mean(
        axis=0
    ) > 0.5 + NOISE_SLACK * 0.5 / np.sqrt(len(scores))
    outside = (beyond > slack + NOISE_SLACK * errors) & (np.abs(fits.scores) > 2)
    outside |= (np.abs(fits.scores) > 6.5) | (most & (beyond > slack))
    count = int(outside.any(axis=1).sum())
    otherwise_right = (
        scatter < EXPLAINED * least
        or (misses**2).sum() > 3 * left
        or (most.any() and np.median(beyond / errors.clip(1e-300), axis=0).max() > NOISE_SLACK)
    )
    if count > max(1, MOST_OUTSIDE * len(scores)) and otherwise_right:
        worst = outside.sum(axis=0).argmax()
        name, needed = quoted([initial.names[worst]]), np.median(wanted[outside[:, worst], worst])
        raise UqpopError(
            f"{count / len(scores):.0%} of the population needs parameters outside the initial "
            f"range: {name} near {needed:.4g}, where the range is {initial.low[worst]:.4g} to "
            f"{initial.high[worst]:.4g}. Widen the initial range of {name}, or check the units."
        )
    return count / len(scores)


def _many_wild(fits: FirstFits) -> BoolArray:
    """For each reading, whether its individual has several wild ones, and so no single slip."""
    who = fits.table.measurements.individual
    return (np.bincount(who, ~_usual(fits) & ~fits.table.measurements.ranged) > 1)[who]
