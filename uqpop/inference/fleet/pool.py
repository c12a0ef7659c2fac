"""Weighted samples that many individuals share, laid out for sums under normal likelihoods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray

# Samples are summed in blocks of this many: in single precision within one, in double across.
BLOCK = 512
# A weight below this log counts as zero, so that no square of one is subnormal.
FLOOR = -40.0
# Standardised numbers are held below this, so that no square of a product overflows.
HUGE = 1e8
# Single precision keeps a residual to 0.002 only this many noise widths from the pool's centre.
SHARPEST = 2e4
# A jump in a quantity is wide at this many times the span of half a block beside it.
WIDE_JUMP, MOST_JUMPS = 10, 32
# Sorted copies of the samples are kept while they hold fewer numbers than this.
MOST_KEPT = 2**24
# Loading the compiled kernel takes as long as NumPy takes for about this many weights.
WORTH_COMPILING = 4e8


class View(NamedTuple):
    """The samples in rising order of one quantity. The last two axes are (blocks, `BLOCK`)."""

    outputs: np.ndarray  # (sites, ...), standardised
    log_weights: np.ndarray
    log_ratio: np.ndarray
    offsets: np.ndarray  # the quantity less its block's centre, in units of `scale`
    centres: FloatArray  # (blocks,), from `origin` in those units
    values: FloatArray  # (samples,), the quantity itself
    origin: float
    scale: float


class Totals(NamedTuple):
    """Each individual's posterior on a pool. Every field has shape (rows,)."""

    log_mass: FloatArray  # log of the mean of ratio × exp(−misfit / 2) under the initial density
    size: FloatArray  # the effective sample size
    misfit: FloatArray  # the posterior mean of the squared, whitened residual
    kl: FloatArray


@dataclass(frozen=True)
class Gauges:
    """Normal likelihoods. An individual's whitened residual is whitener @ (reading − output)."""

    readings: FloatArray  # (rows, sites)
    whiteners: FloatArray  # (rows, sites, sites) lower triangles, or (rows, sites) diagonals

    def __len__(self) -> int:
        return len(self.readings)

    def __getitem__(self, rows: IntArray | slice) -> "Gauges":
        return Gauges(self.readings[rows], self.whiteners[rows])

    @property
    def diagonals(self) -> FloatArray:
        """One over each site's noise, given the earlier sites; shape (rows, sites)."""
        return self.whiteners if self.whiteners.ndim == 2 else self.whiteners.diagonal(0, 1, 2)


class Pool:
    """Samples of a prior, or of the part of it that some individuals need.

    `outputs` has shape (samples, sites) and `quantities` (samples, some), both finite.
    exp(`log_weights`) sums to the mass of the prior that the samples stand for.
    """

    def __init__(
        self,
        outputs: FloatArray,
        quantities: FloatArray,
        log_weights: FloatArray,
        log_ratio: FloatArray,
    ) -> None:
        self.outputs, self.quantities = outputs, quantities
        self.log_weights, self.log_ratio = log_weights, log_ratio
        self.peak = float(log_weights.max())
        some = outputs[:: 1 + len(outputs) // BLOCK]
        self.centre = np.median(some, axis=0)
        reach = np.quantile(np.abs(some - self.centre), 0.75, axis=0)
        widest = np.ptp(outputs, axis=0)
        self.reach = np.where(reach > 0, reach, np.where(widest > 0, widest, 1.0))
        self._views: dict[int | None, View] = {}

    @cached_property
    def _table(self) -> np.ndarray:
        standard = ((self.outputs - self.centre) / self.reach).T.clip(-HUGE, HUGE)
        # A misfit is about the number of sites, and this keeps its weight near 1.
        level = self.log_weights - self.peak + len(self.centre) / 2
        return np.vstack([standard, level, self.log_ratio]).astype(np.float32)

    def _view(self, quantity: int | None) -> View:
        if quantity in self._views:
            return self._views[quantity]
        count = len(self.outputs)
        values = np.zeros(count) if quantity is None else self.quantities[:, quantity]
        order = np.arange(count) if quantity is None else np.argsort(values)
        order, padding = _in_blocks(order, values[order])
        table, values = _aligned(len(self._table), len(order)), values[order]
        self._table.take(order, axis=1, out=table, mode="clip")
        table[-2, padding] = -HUGE
        table = table.reshape(len(table), -1, BLOCK)
        low, origin, high = values[np.arange(1, 4) * len(values) // 4].tolist()
        scale = (high - low) or float(values[-1] - values[0]) or 1.0
        blocks = ((values - origin) / scale).clip(-(HUGE**2), HUGE**2).reshape(-1, BLOCK)
        centres = blocks[:, BLOCK // 2].copy()
        offsets = np.subtract(blocks, centres[:, None], out=_aligned(*blocks.shape))
        view = View(table[:-2], table[-2], table[-1], offsets, centres, values, origin, scale)
        if (len(self._views) + 1) * table.size <= MOST_KEPT:
            self._views[quantity] = view
        return view

    def summarise(
        self, gauges: Gauges, levels: FloatArray, compiled: bool
    ) -> tuple[Totals, FloatArray]:
        """The totals, and each quantity's mean, sd and quantiles: (rows, quantities, some)."""
        block_sums: Callable[..., None] = _block_sums
        if compiled:
            from uqpop.inference.fleet import kernel

            block_sums = kernel.block_sums
        slopes, shifts = self._lines(gauges)
        count = self.quantities.shape[1]
        statistics, extras = (
            np.empty((len(gauges), count, 2 + len(levels))),
            np.zeros((len(gauges), 4)),
        )
        for quantity in range(count) if count else [None]:
            view = self._view(quantity)
            moments, ranks = (
                np.zeros((len(gauges), 2)),
                np.zeros((len(gauges), len(levels)), np.intp),
            )
            wanted = extras[: 0 if quantity else None], levels[: None if count else 0]
            block_sums(*view[:5], slopes, shifts, *wanted, moments, ranks)
            if quantity is not None:
                statistics[:, quantity, 0] = view.origin + view.scale * moments[:, 0]
                statistics[:, quantity, 1] = view.scale * np.sqrt(moments[:, 1].clip(0))
                statistics[:, quantity, 2:] = view.values[ranks]
        sizes = np.abs(shifts).max(axis=1) / SHARPEST, np.abs(slopes).max(axis=(1, 2)) / HUGE
        return self._totals(extras, np.maximum(*sizes) < 1), statistics

    def _lines(self, gauges: Gauges) -> list[np.ndarray]:
        """Slopes and shifts that take the standardised outputs to whitened residuals."""
        white, misses = gauges.whiteners, gauges.readings - self.centre
        with np.errstate(over="ignore", invalid="ignore"):
            if white.ndim == 3:
                lines = white * self.reach, np.vecdot(white, misses[:, None])
            else:
                lines = (white * self.reach)[:, :, None], white * misses
        return [np.ascontiguousarray(np.nan_to_num(a).clip(-HUGE, HUGE), np.float32) for a in lines]

    def _totals(self, extras: FloatArray, precise: BoolArray) -> Totals:
        mass, squares, misfit, log_ratio = extras.T
        mass, squares = mass.clip(1e-100), squares.clip(1e-100)
        log_mass = np.log(mass) + self.peak - len(self.centre) / 2
        # Near the floor, the weights that were dropped would count.
        resolved = precise & (mass > 1e6 * len(self.outputs) * np.exp(FLOOR))
        kl = ((log_ratio - misfit / 2) / mass - log_mass).clip(0)
        size = np.where(resolved, mass**2 / squares, 0.0)
        return Totals(np.where(resolved, log_mass, -np.inf), size, misfit / mass, kl)


def _in_blocks(order: IntArray, values: FloatArray) -> tuple[IntArray, BoolArray]:
    """`order` padded to whole blocks, none across a wide jump in `values`; and the padding.

    Within a block that held two atoms or peaks, rounding would swamp the variance of either.
    """
    gaps, spans = np.diff(values), values[BLOCK // 2 :] - values[: -BLOCK // 2]
    inner = gaps[BLOCK // 2 : -BLOCK // 2]
    beside = np.minimum(spans[: len(inner)], spans[len(spans) - len(inner) :])
    jumps = BLOCK // 2 + np.flatnonzero(inner > WIDE_JUMP * beside)
    runs = np.split(order, 1 + np.sort(jumps[np.argsort(gaps[jumps])[-MOST_JUMPS:]]))
    padded = [np.pad(run, (0, -len(run) % BLOCK), "edge") for run in runs]
    order = np.concatenate(padded)
    return order, np.r_[False, order[1:] == order[:-1]]


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Room in single precision that starts on a cache line, so that no vector straddles two."""
    room = np.empty(rows * columns + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def _block_sums(
    outputs: np.ndarray,
    log_weights: np.ndarray,
    log_ratio: np.ndarray,
    offsets: np.ndarray,
    centres: FloatArray,
    slopes: np.ndarray,
    shifts: np.ndarray,
    extras: FloatArray,
    levels: FloatArray,
    moments: FloatArray,
    ranks: IntArray,
) -> None:
    """`kernel.block_sums` in NumPy, for fleets too small to repay loading it."""
    flat, squared = outputs.reshape(len(outputs), -1), offsets * offsets
    white, weights = np.empty_like(flat), np.empty_like(offsets)
    ones, least = np.ones(BLOCK, np.float32), np.exp(np.float32(FLOOR))
    for row, (slope, shift) in enumerate(zip(slopes, shifts, strict=True)):
        (np.matmul if slope.shape[1] > 1 else np.multiply)(slope, flat, out=white)
        white -= shift[:, None]
        white *= white
        misfit = (white.sum(axis=0) if len(white) > 1 else white).reshape(-1, BLOCK)
        np.add(np.multiply(misfit, -0.5, out=weights), log_weights, out=weights)
        np.exp(np.maximum(weights, FLOOR, out=weights), out=weights)
        weights -= least
        masses = (weights @ ones).astype(float)
        total = max(masses.sum(), 1e-300)
        if len(extras):
            others = (weights, misfit, log_ratio)
            extras[row] = total, *(np.vecdot(weights, other).sum(dtype=float) for other in others)
        if not len(levels):
            continue
        first, second = np.vecdot(weights, offsets), np.vecdot(weights, squared)
        mean = (masses @ centres + first.sum(dtype=float)) / total
        away = centres - mean
        moments[row] = mean, (masses * away**2 + 2 * away * first + second).sum() / total
        cumulative = np.cumsum(masses)
        for end, level in enumerate(levels * cumulative[-1]):
            block = np.searchsorted(cumulative, level)
            inner = np.cumsum(weights[block], dtype=float) + (cumulative[block] - masses[block])
            ranks[row, end] = block * BLOCK + min(np.searchsorted(inner, level), BLOCK - 1)
