"""New samples for rows that a prior's own cannot serve, drawn once for each tile of neighbours."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.inference.background import Background
from uqpop.inference.fleet.group import Group, spread_out
from uqpop.inference.fleet.interpolation import Solved
from uqpop.inference.fleet.reweighting import LOG_EVIDENCE, LOG_SIZE, SHORT, Task, reweight
from uqpop.inference.methods import solve
from uqpop.population.samples import Samples
from uqpop.sampling.importance import importance_sample
from uqpop.sampling.target import Cloud, Target
from uqpop.sampling.weights import normalise, resample

# A tile is split until each row should find about this share of its samples useful.
# Samples placed by the rows' own posteriors do several times better than that estimate.
LEAST_SHARE, GUIDED_BONUS = 1 / 24, 3
# A tile gets this many times the samples that its rows should need.
SURPLUS, MOST_DRAWS = 3, 2**19
# Even rows that share no samples need only this many draws for each effective one.
APART = 2
# With this many effective samples, the prior's own show roughly where a posterior lies.
LEAST_GUIDING = 20
# This many of a tile's posteriors guide its samples, each raised to a power that widens it.
GUIDES, WIDENING, EXAMPLES = 48, 0.7, 2000
# Below this many rows, a tile without guidance costs more than SMC for each.
LEAST_UNGUIDED = 3
# Rows that are still short go into new tiles, with this many times the samples.
EFFORTS = (1, 1.5, 4)


def rescue(
    task: Task,
    group: Group,
    background: Background,
    first: Solved,
    least: float,
    rng: np.random.Generator,
) -> None:
    """Replace the `SHORT` rows of `first` wherever new samples give `least` effective ones."""
    sizes, rough = np.expm1(first.numbers[:, LOG_SIZE]), first.numbers[:, LOG_EVIDENCE].copy()
    dimension = len(background.model.initial)
    parts = [np.flatnonzero(first.verdicts == SHORT)]
    needed = max(LEAST_SHARE, SURPLUS * least / MOST_DRAWS)
    for effort in EFFORTS:
        tiles = [tile for part in parts for tile in _tiles(group, part, sizes, dimension, needed)]
        parts = []
        for rows, share, guided in tiles:
            if not guided and len(rows) < LEAST_UNGUIDED:
                continue
            tile, wanted = group[rows], SURPLUS * effort * least / share
            count = 2 ** round(np.log2(min(wanted, APART * effort * least * len(rows), MOST_DRAWS)))
            try:
                samples, cloud = _draw(tile, background, guided, count, rng)
            except UqpopError:
                continue
            found = reweight(task, tile, samples, cloud, least)
            # If the first samples saw more evidence than these, these have missed a peak.
            with np.errstate(invalid="ignore"):
                lost = rough[rows] - found.numbers[:, LOG_EVIDENCE]
            missed = (sizes[rows] >= LEAST_GUIDING) & (lost * np.sqrt(sizes[rows].clip(1)) > 3)
            served = (found.verdicts != SHORT) & ~missed
            first.numbers[rows[served]] = found.numbers[served]
            first.verdicts[rows[served]] = found.verdicts[served]
            if len(rows) > 1 and not served.all():
                parts += [rows[~served]] if served.mean() > 0.5 else _halves(group, rows[~served])


def _halves(group: Group, rows: IntArray) -> list[IntArray]:
    """The rows, cut across the reading or the noise level in which they differ most."""
    widths = group.widths[rows]
    features = np.hstack([group.centred[rows] / np.median(widths, axis=0), 3 * np.log(widths)])
    widest = features[:, np.ptp(features, axis=0).argmax()]
    lower = widest < widest.min() / 2 + widest.max() / 2
    return [half for half in (rows[lower], rows[~lower]) if len(half)]


def _tiles(
    group: Group, rows: IntArray, sizes: FloatArray, dimension: int, needed: float
) -> Iterator[tuple[IntArray, float, bool]]:
    """Sets of neighbours; the share of their samples that should serve each; and if guided."""
    pending = [rows] if len(rows) else []
    while pending:
        rows = pending.pop()
        guided = bool(np.median(sizes[rows]) >= LEAST_GUIDING)
        overlap = _overlap(group, rows, dimension) * (GUIDED_BONUS if guided else 1)
        share = float(np.clip(overlap, 1 / len(rows), 1))
        halves = _halves(group, rows) if share < needed else []
        if len(halves) > 1:
            pending += halves
        else:
            yield rows, share, guided


def _overlap(group: Group, rows: IntArray, dimension: int) -> float:
    """The volume of a narrow likelihood among these rows', over that of all of them together."""
    narrow, usual = np.quantile(group.widths[rows], [0.25, 0.75], axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        white = ((group.centred[rows] - group.centred[rows[0]]) / narrow).clip(-1e9, 1e9)
    white -= white.mean(axis=0)
    spread = white.T @ white / len(rows) + np.diag((usual / narrow).clip(1, 1e9) ** 2)
    # The outputs move in no more directions than there are parameters.
    return float(np.prod(np.linalg.eigvalsh(spread)[-dimension:].clip(1) ** -0.5))


def _draw(
    tile: Group, background: Background, guided: bool, count: int, rng: np.random.Generator
) -> tuple[Samples, Cloud]:
    """Weighted samples of the prior, placed where this tile's posteriors lie."""
    examples = (_from_posteriors if guided else _from_envelope)(tile, background, rng)
    model, ratio = background.model, background.ratio
    initial = Target(
        lambda scores: (np.zeros(len(scores)),) * 2, lambda scores: scores, model.initial.uniform
    )
    # Its efficiency is that for the whole prior, most of which these draws leave out on purpose.
    cloud = replace(importance_sample(initial, examples, count, rng), efficiency=1.0)
    samples = Samples(model, cloud.scores)
    return samples, cloud.reweighted(ratio(samples)) if ratio else cloud


def _from_posteriors(tile: Group, background: Background, rng: np.random.Generator) -> FloatArray:
    """Scores from some of the rows' posteriors, a little widened, by the prior's own samples."""
    outputs = tile.sites.at(background.samples)
    held = np.flatnonzero((background.cloud.weights > 0) & np.isfinite(outputs).all(axis=1))
    outputs, prior = outputs.T.take(held, axis=1), background.cloud.weights[held]
    gauges = tile.gauges(spread_out(tile.centred / np.median(tile.widths, axis=0), GUIDES))
    total, log_prior = np.zeros(len(held)), np.log(prior)
    for row in range(len(gauges)):
        total += normalise(WIDENING * (log_prior - gauges.misfits(row, outputs) / 2))[0]
    return background.cloud.scores[held[resample(total, 2 * EXAMPLES, rng)]]


def _from_envelope(tile: Group, background: Background, rng: np.random.Generator) -> FloatArray:
    """Scores from the posterior of one reading whose noise spans the whole tile, by SMC."""
    sds = 1.2 * np.hypot(tile.values.std(axis=0), np.quantile(tile.sds, 0.75, axis=0))
    cloud = solve(background, tile.likelihood(tile.values.mean(axis=0), sds), "auto", rng).cloud
    return cloud.scores[resample(cloud.weights, 2 * EXAMPLES, rng)]
