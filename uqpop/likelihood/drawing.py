"""Weighted draws of many posteriors around their peaks: straight, and bent where those fail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.likelihood.emulated import MOST_TERMS, Training
from uqpop.likelihood.posteriors import Posteriors
from uqpop.sampling.adaptive import Stream, adaptive_sample, importance_sample, joined
from uqpop.sampling.gauss_newton import Peaks
from uqpop.sampling.mixture import Mixture
from uqpop.sampling.newton import least_squares
from uqpop.sampling.patches import ONLY, patchwork
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.triangular import Triangular
from uqpop.sampling.walker import MANY
from uqpop.sampling.weights import pieces

# A proposal is good if this share of its draws is effective, or this many are.
GOOD_SHARE, PLENTY = 0.45, 8000
# A ridge keeps the first share of the prior's variance along it. Unless as many of its straight
# draws count as a normal's would, it may turn off at a kink.
LONG, AS_IF_NORMAL = 0.5, 0.7
# An unknown noise level makes a funnel, unless there are this many readings for each unknown.
FUNNEL = 10
# Bent draws are costly, so their outputs are held to this many, down to this many draws. A run of
# the model costs about as much as so many more outputs.
BENT_ROOM, LEAST_BENT, OVERHEAD = 2**22, 1280, 24
MOST_FITS = 6
# Bent draws fail if they lack this share of a variance, past so many standard deviations.
LOST, FAR = 0.25, 6.0
# A ridge is probed from so many draws, or fewer for a costly model, by so many steps each. One that
# lands within this depth of the peak, and this many standard deviations out, has been missed.
PROBES, COSTLY_PROBES, PROBE_STEPS, DEPTH, OUT_OF_REACH = 64, 12, 7, 4.0, 12.0
# Each parameter is tried so many scores from a peak, for a shoulder with this share of its mass.
STRIDE, SHOULDER = 0.25, 0.01
# A patchwork starts from, and is tested at, so many.
PATCH_PROBES = 192


@dataclass(frozen=True)
class Drawing:
    """Up to `count` draws for each individual.

    `step` serves for differences. Below 1, `ease` is content with that share of the usual
    effective size.
    """

    count: int
    step: float
    seed: int
    ease: float = 1.0
    probing: bool = False  # whether to look for parts of a ridge that the draws cannot reach
    apart: bool = False  # whether each individual gets numbers of its own

    def _stream(self, own: Posteriors, count: int) -> Stream:
        return Stream(count, own.likelihood.loadings.shape[-1], self.seed, self.apart)

    def __call__(self, own: Posteriors, peaks: Mixture) -> tuple[WeightedSample, FloatArray]:
        """The draws around a normal at each peak, and the share of them that is effective."""
        prior = own.whole(own.priors.normal)
        model, good = own.likelihood.error.model, self.ease * GOOD_SHARE
        if model.vectorized or model.initial.discrete.any() or own.size > MANY:
            drawn = importance_sample(own.weigh, peaks, prior, self._stream(own, self.count))[0]
            shares = drawn.effective_size / self.count
        else:  # each run counts, so none is spent on a proposal that may fail
            (drawn, shares), good = self._bent(own, peaks, prior, emulated=True), good / 2
        good = min(good, PLENTY / self.count) * (own.size <= MANY)
        wary = (good <= shares) & (shares < AS_IF_NORMAL) & self.probing & (own.size <= MANY)
        if model.vectorized and len(rows := np.flatnonzero(wary & _are_long(own, peaks))):
            shares[rows[_turns_off(own[rows], peaks[rows], prior[rows])]] = 0
        costly = model.has_history and own.likelihood.sites.table.shape[1] > 2 * MOST_TERMS
        shouldered = self.probing and own.size <= MANY and _have_shoulders(own, peaks)
        hopeful = ((shares > 0) | model.vectorized) & np.logical_not(shouldered)
        if len(poor := np.flatnonzero((shares < good) & hopeful)):
            # Straight draws that find only the middle of a bent ridge overstate their worth, so
            # they are not kept even if these seem worse.
            found, shares[poor] = self._bent(own[poor], peaks[poor], prior[poor], costly)
            shares[poor] *= ~_leave_out(found, drawn[poor], own.size)
            drawn.put(poor, found)
        if own.stand_in and len(wrong := own.misled(_outermost(drawn))):
            found, shares[wrong] = self(replace(own[wrong], stand_in=None), peaks[wrong])
            drawn.put(wrong, found)
        return drawn, np.where(shouldered, 0.0, shares)

    def _bent(
        self, whole: Posteriors, peaks: Mixture, prior: Mixture, emulated: bool
    ) -> tuple[WeightedSample, FloatArray]:
        """Draws that follow the ridge through each peak, as far as no other peak is nearer."""
        (each, size), likelihood, first = peaks.means.shape[1:], whole.likelihood, whole.size
        owners, model = np.arange(len(whole)).repeat(each), likelihood.error.model
        own, prior = whole[owners], prior[owners]
        centres = peaks.means.reshape(-1, 1, size)
        spreads = peaks.covariances.reshape(-1, size, size)
        noise = size - first, bool(likelihood.count.min() < FUNNEL * size)
        single = Mixture(prior.weights, centres, spreads[:, None])
        mapping = Triangular.of(own.residuals, single, prior, noise, self.step)
        guide = _emulated(own, mapping, spreads) if emulated else own
        mapping, emulated = replace(mapping, residuals=guide.residuals), guide is not own
        if model.initial.discrete.any():  # whose steps have no curvature
            mapping = replace(mapping, cuts=(0, size))
        cells = Mixture(peaks.weights[owners] ** 0, peaks.means[owners], prior.covariances)
        width = guide.quickest.width
        afforded = np.inf if emulated else BENT_ROOM / (mapping.cost * (width + OVERHEAD))
        # Adapting costs more than bending, so whoever is at ease does less of it still.
        made, good = int(min(self.count, max(LEAST_BENT, afforded))), self.ease**2 * GOOD_SHARE
        good = max(good, AS_IF_NORMAL * emulated)  # since adapting then takes no runs
        trial = partial(_weigh_bent, mapping, cells, width, guide)
        final = partial(_weigh_bent, mapping, cells, width, own) if emulated else trial
        folded = np.zeros(len(whole), bool)
        if self.probing and len(mapping.cuts) > 2:
            folded[owners[_folds_back(own, mapping, prior, cells)]] = True
        made, good = (each, 0.0) if folded.all() else (made, good)  # then no draw would be kept
        weighs, stream = (trial, final), self._stream(own, made // each)
        drawn = joined(adaptive_sample(weighs, mapping.reach, stream, good), each, self.count)
        return drawn, drawn.effective_size / made * ~folded


def _leave_out(bent: WeightedSample, straight: WeightedSample, size: int) -> BoolArray:
    """Whose bent draws lack a far part of the posterior that straight ones have found."""
    mean = np.vecdot(bent.scores[..., :size].mT, bent.weights[:, None])[..., None]
    squares = [(own.scores[..., :size].mT - mean) ** 2 for own in (bent, straight)]
    variances = np.vecdot(squares[0], bent.weights[:, None])
    held, found = (
        np.vecdot(part * (part > FAR**2 * variances[..., None]), own.weights[:, None])
        for part, own in zip(squares, (bent, straight), strict=True)
    )
    found *= np.exp(np.minimum(straight.log_evidence - bent.log_evidence, 0))[:, None]
    return (found - held > LOST * variances).any(axis=1)


def _have_shoulders(own: Posteriors, peaks: Mixture) -> BoolArray:
    """Whose density goes on, low but level, far past a peak, as where a reading meets a cap."""
    centres, size = peaks.means[:, :1], peaks.means.shape[2]
    moves = STRIDE * np.vstack([np.zeros(size), axes := np.eye(own.size, size), -axes])
    spare = np.zeros((len(moves), own.likelihood.loadings.shape[-1]))
    levels = own.weigh(centres + moves, spare, np.arange(len(own)))[2]
    widths = np.sqrt(2 * np.pi / peaks.precisions[:, 0].diagonal(0, 1, 2)[:, : own.size])
    heavy = levels[:, 1:] > levels[:, :1] + np.tile(np.log(SHOULDER * widths / STRIDE), 2)
    return (heavy & (peaks.distances(centres + moves[1:]).min(axis=1) > FAR**2)).any(axis=1)


def _are_long(own: Posteriors, peaks: Mixture) -> BoolArray:
    """Whose readings leave a direction of the parameters in which a ridge has room to turn."""
    spreads = peaks.covariances[:, 0, : own.size, : own.size]
    return np.einsum("...ij,...ij", spreads, own.priors.normal.precisions[..., 0, :, :]) > LONG


def patched(
    own: Posteriors, peaks: Peaks, wanted: int, rng: np.random.Generator, rough: bool
) -> Iterator[WeightedSample]:
    """Ever better samples of one posterior from a patchwork, aiming at this effective size."""
    own, prior = replace(own, stand_in=None), own.whole(own.priors.normal)

    def on_ridge() -> FloatArray:
        starts = prior.draw_apart(PATCH_PROBES, rng)
        return np.vstack([peaks.points[0], _on_ridges(own, starts, peaks.points[:, :1])[0]])

    def weigh(points: FloatArray) -> tuple[FloatArray, ...]:
        spare = rng.standard_normal((len(points), own.likelihood.loadings.shape[-1]))
        return own.weigh(points[None], spare, ONLY)

    return patchwork(own.surface(peaks.step), weigh, on_ridge, prior[0], wanted, rng, rough)


def _on_ridges(own: Posteriors, points: FloatArray, centres: FloatArray) -> FloatArray:
    """These `points`, moved straight to where they fit the readings under the peak's noise."""
    size, vectorized = own.size, own.likelihood.error.model.vectorized
    points[..., size:] = centres[..., size:]
    flat, owners = points.reshape(-1, points.shape[2]), np.arange(len(own)).repeat(points.shape[1])

    def misses(scores: FloatArray, rows: IntArray) -> FloatArray:
        whole = np.hstack([scores, flat[rows, size:]])[:, None]
        return own.reading_residuals(whole, owners[rows])[:, 0]

    steps = PROBE_STEPS - 2 * (not vectorized)
    flat[:, :size] = least_squares(misses, flat[:, :size], 1.0, steps)[0]
    return flat.reshape(points.shape)


def _probes(
    own: Posteriors, prior: Mixture, centres: FloatArray, count: int
) -> tuple[FloatArray, BoolArray]:
    """So many draws of the prior moved onto the ridges, and which of them land high enough."""
    points = _on_ridges(own, prior.draw_each(count), centres)
    spare = np.zeros((count + 1, own.likelihood.loadings.shape[-1]))
    levels = own.weigh(np.hstack([centres, points]), spare, np.arange(len(own)))[2]
    return points, levels[:, 1:] > levels[:, :1] - DEPTH - own.size / 2


def _turns_off(own: Posteriors, peaks: Mixture, prior: Mixture) -> BoolArray:
    """Whose ridges lead out of the reach of straight draws."""
    points, counted = _probes(own, prior, peaks.means[:, :1], PROBES)
    return (counted & (peaks.distances(points).min(axis=1) > OUT_OF_REACH**2)).any(axis=1)


def _folds_back(own: Posteriors, mapping: Triangular, prior: Mixture, cells: Mixture) -> BoolArray:
    """Which peaks' ridges turn back over their tangents, where the map cannot follow.

    Each draw of the prior that lands high on the ridge must be in reach.
    """
    count = PROBES if own.likelihood.error.model.vectorized else COSTLY_PROBES
    points, counted = _probes(own, prior, mapping.centres, count)
    counted &= _in_own_cell(cells, points, np.arange(len(own)))
    if not len(rows := np.flatnonzero(counted.any(axis=1))):
        return counted[:, 0]
    base = np.zeros(points.shape)
    base[rows] = mapping.inverse(points[rows], rows)
    counted &= (np.abs(base) > OUT_OF_REACH * mapping.reach[:, None]).any(axis=2)
    return np.asarray(counted.any(axis=1))


def _emulated(own: Posteriors, mapping: Triangular, spreads: FloatArray) -> Posteriors:
    """The same with a polynomial for the model, once one foresees new runs along the ridges."""
    likelihood, everyone = own.likelihood, np.arange(len(own))
    peaks = np.pad(mapping.centres, ((0, 0), (0, 0), (0, likelihood.loadings.shape[-1])))
    training = Training(own.quickest, likelihood.error.model, peaks, spreads)
    for _ in range(MOST_FITS):
        guide = replace(own, stand_in=training.emulated)  # type: ignore[arg-type]
        base = np.tile(training.design(spreads.shape[1]), (len(own), 1, 1))
        if training.add(replace(mapping, residuals=guide.residuals)(base, everyone)[0]).all():
            return replace(own, stand_in=training.emulated)  # type: ignore[arg-type]
    return own


def _weigh_bent(
    mapping: Triangular,
    cells: Mixture,
    width: int,
    own: Posteriors,
    base: FloatArray,
    spare: FloatArray,
    rows: IntArray,
) -> tuple[FloatArray, ...]:
    """`Posteriors.weigh` for standard points, of which each row is for one peak."""
    points, log_volume = np.empty_like(base), np.empty(base.shape[:2])
    for part in pieces(len(rows), base[0].size * width):
        for some in pieces(base.shape[1], base.shape[2] * width):
            points[part, some], log_volume[part, some] = mapping(base[part, some], rows[part])
    if cells.weights.shape[1] > 1:
        log_volume[~_in_own_cell(cells, points, rows)] = -np.inf
    scores, log_tilt, level = own.weigh(points, spare, rows)
    return scores, log_tilt, level + log_volume


def _in_own_cell(cells: Mixture, points: FloatArray, rows: IntArray) -> BoolArray:
    """Which points are nearer to their row's peak than to any other of its individual's."""
    return cells[rows].distances(points).argmin(axis=1) == rows[:, None] % cells.weights.shape[1]


def _outermost(drawn: WeightedSample) -> FloatArray:
    """The draws that count and have the least and the greatest value of each score."""
    counted = drawn.weights > drawn.weights.max(axis=1, keepdims=True) / 100
    mean = np.vecdot(drawn.scores.mT, drawn.weights[:, None])[..., None]
    scores = np.where(counted[:, None], drawn.scores.mT, mean)
    ends = np.hstack([scores.argmin(axis=2), scores.argmax(axis=2)])
    return np.take_along_axis(drawn.scores, ends[..., None], axis=1)
