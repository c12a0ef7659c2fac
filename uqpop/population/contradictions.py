"""Tables that are too far from the model for its error to be learned."""

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError, quoted
from uqpop.population.fits import Fits, off_the_edge
from uqpop.population.reach import NOISE_SLACK, SPREAD_SLACK, range_text, widen
from uqpop.population.records import Records
from uqpop.population.samples import Samples
from uqpop.population.scatter import Scatter
from uqpop.sampling.newton import STEP

# A steady miss of this share of an output's size looks like a mistake, such as a wrong unit or
# factor. One along a curve may be larger, since a rough law can miss a curve's shape by more.
GROSS, GROSS_IN_CURVE, CURVE = 0.15, 0.3, 4
# A wrong model pushes a few fits to the ends of their ranges, so more are allowed than when
# outputs are inverted as they stand.
MOST_OUTSIDE = 0.05
FEW_SAMPLES = 4096


def require_distinct(records: Records) -> None:
    """Refuse individuals that are all the same, and repeats that look like different ones."""
    if not records.one_setting:
        return
    values = records.values.reshape(len(records), records.turns, -1)
    if not (records.noise.any() or (np.nanmax(values, (0, 1)) > np.nanmin(values, (0, 1))).any()):
        raise UqpopError(
            "Every row of the population is the same. State its noise or rounding with noise=."
        )
    stated = records.noise > 0
    white = np.ma.masked_invalid(values[:, :, stated] / records.noise[stated])
    freedom = (white.count(axis=1) - 1).clip(0).sum()
    squares = ((white - white.mean(axis=1, keepdims=True)) ** 2).sum() if freedom else 0
    if squares > NOISE_SLACK**2 * (freedom + 4):
        raise UqpopError(
            "Rows of the population that share a label of its index differ by "
            f"{np.sqrt(squares / freedom):.3g} times their noise. If they are different "
            "individuals, use reset_index(drop=True); if they are repeats, raise the noise."
        )


def require_agreement(scatter: Scatter, scores: FloatArray, initial: Samples) -> None:
    """Refuse a table that the best fits miss steadily, by much of an output's size."""
    cells, records = scatter.cells, scatter.cells.records
    misses = records.misses(scores, np.arange(len(records)))
    values, counts = np.nan_to_num(records.values), np.maximum(cells.counts, 1)
    fitted = values - misses
    fitted -= (cells.total(fitted) / counts)[cells.index]
    # The steady part is a line in the fitted value: an offset, a factor or both.
    steady = cells.total(misses) ** 2 / counts
    steady += cells.total(misses * fitted) ** 2 / (cells.total(fitted**2) + cells.known)
    rest, sizes = (cells.total(misses**2) - steady).clip(0), cells.total(values**2)
    chance = np.where(counts > 2, rest / np.maximum(counts - 2, 1), scatter.variance)
    worst, culprit = 1.0, None
    for own in cells.outputs:
        total = steady[own].sum() - 2 * chance[own].sum()
        # Noise carries readings past the end of a range, and there the fits cannot follow them.
        noise = cells.known[own] @ counts[own]
        if total > max(rest[own].sum(), 16 * chance[own].sum(), noise):
            share = np.sqrt(total / (sizes[own] + cells.known[own]).sum())
            if (excess := share / (GROSS_IN_CURVE if len(own) >= CURVE else GROSS)) > worst:
                worst, culprit = excess, own[steady[own].argmax()]
    if culprit is None:
        return
    who, readings = np.nonzero((cells.index == culprit) & records.seen)
    probe, seen = records.probe(who[:1], readings[:1]), records.values[who, readings]
    few = Samples(initial.model, initial.scores[:FEW_SAMPLES])
    spans = (
        " to ".join(range_text(np.nanmin(given), np.nanmax(given)))
        for given in (seen, seen - misses[who, readings], probe.at(few))
    )
    raise UqpopError(
        'The population contradicts the model. Its "{}" spans {}, but the parameters that best fit '
        "each individual give {}, and the whole initial range gives {}. {} If the model is just "
        'that rough, pass model_error="always".'.format(probe.labels[0], *spans, widen(probe, few))
    )


def share_outside(scatter: Scatter, scores: FloatArray) -> float:
    """The share of individuals who need a parameter past its range. Too many are refused."""
    model = scatter.cells.records.model
    initial, size = model.initial, scores.shape[1]
    fits = Fits.at(scatter, off_the_edge(model, scores))
    values = initial.from_scores(fits.scores)
    slopes = (initial.from_scores(fits.scores + STEP) - values) / STEP
    ridge = 1e-10 * np.diagonal(fits.information, 0, 1, 2)[:, None] + 1e-12
    spread = np.linalg.inv(fits.information + ridge * np.eye(size))
    wanted = values + slopes * (spread @ fits.gradient[:, :, None])[:, :, 0]
    errors = np.abs(slopes) * np.sqrt(np.abs(np.diagonal(spread, 0, 1, 2)))
    beyond = np.maximum(initial.low - wanted, wanted - initial.high)
    slack = SPREAD_SLACK * values.std(axis=0)
    # Noise can excuse any one individual for lying past an end, but not most of them.
    most = (beyond > slack).mean(axis=0) > 0.5 + NOISE_SLACK * 0.5 / np.sqrt(len(scores))
    outside = beyond > slack + NOISE_SLACK * errors
    outside = (outside & (np.abs(scores) > 2)) | (np.abs(scores) > SCORE_LIMIT - 0.5)
    outside |= most & (beyond > slack)
    count = int(outside.any(axis=1).sum())
    if count > max(1, MOST_OUTSIDE * len(scores)):
        worst = outside.sum(axis=0).argmax()
        name, needed = quoted([initial.names[worst]]), np.median(wanted[outside[:, worst], worst])
        raise UqpopError(
            f"{count / len(scores):.0%} of the population needs parameters outside the initial "
            f"range: {name} near {needed:.4g}, where the range is {initial.low[worst]:.4g} to "
            f"{initial.high[worst]:.4g}. Widen the initial range of {name}, or check the units."
        )
    return count / len(scores)
