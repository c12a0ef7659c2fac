"""Weighted samples that many individuals share, and their sums under normal likelihoods."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from uqpop.arrays import FloatArray, IntArray
from uqpop.inference.fleet.proposals import FLATTENING, FLOOR, Proposal, cells, proposal
from uqpop.likelihood.normal import NormalReadings
from uqpop.sampling.target import WeightedSample
from uqpop.sampling.weights import CACHED

# So many individuals are summed together. The compiled kernel always does the work of that many, so
# NumPy is quicker for up to the second number.
GROUP, SMALL_GROUP = 128, 16
# One in so many samples, and no fewer than the second number, foretell what an individual needs.
PILOT, LEAST_PILOT = 32, 2048
# A group's bins hold no more numbers than this.
ROOM = 2**22
# The kernel takes this many features in its stride: the log weight, 1, and two for each of 3 sites.
FUSED = 8
# Standardised numbers are held below this, so that no product of their squares overflows.
HUGE = 1e8
# Single precision keeps a misfit to 0.001 only if the pool's centre has less than the first, and
# double precision the second.
SINGLE, DOUBLE = 1e4, 1e12
# Loading the compiled kernel takes as long as it saves on this many individuals times samples.
WORTH_COMPILING = 4e8


class Totals(NamedTuple):
    """Each individual's posterior on a pool. Every field has shape (rows,)."""

    log_mass: FloatArray  # log of the mean of ratio × exp(−misfit / 2) under the initial density
    size: FloatArray  # the effective sample size
    misfit: FloatArray  # the posterior mean of the squared, whitened residual
    kl: FloatArray

    def of(self, rows: IntArray) -> "Totals":
        """Those of some individuals."""
        return Totals(*(part[rows] for part in self))


class Pool:
    """A prior's `weighted` samples, with `outputs` of shape (samples, sites).

    An individual's log weights are a product of the samples' features and its own coefficients.
    """

    def __init__(self, outputs: FloatArray, weighted: WeightedSample, compiled: bool) -> None:
        weights, self.compiled = weighted.weights, compiled
        if not (usable := (weights > 0) & np.isfinite(outputs.T).all(axis=0)).any():
            raise np.linalg.LinAlgError("no sample is usable")
        some = outputs[np.flatnonzero(usable)[:: 1 + usable.sum() // 512]]
        self.centre = np.median(some, axis=0)
        reach, widest = np.quantile(np.abs(some - self.centre), [0.75, 1], axis=0)
        self.reach = np.where(reach > 0, reach, np.where(widest > 0, widest, 1.0))
        standard = ((outputs.T - self.centre[:, None]) / self.reach[:, None]).clip(-HUGE, HUGE)
        standard[:, ~usable] = 0
        # A misfit is about the number of sites, and this keeps its weight near 1.
        shift = len(self.centre) / 2 - np.log(weights.max())
        level = np.where(usable, np.log(weights.clip(1e-300)) + shift, -HUGE)
        self.log_scale = weighted.log_evidence - shift
        self.pilot = max(LEAST_PILOT, len(weights) // PILOT)
        self.log_ratio = np.where(usable, weighted.log_tilt, 0).astype(np.float32)
        self.features = _filled([level, 1 + 0 * level, *standard, *standard**2]).T
        self.single = self.features.astype(np.float32, order="C")

    def __len__(self) -> int:
        return len(self.features)

    def forecast(self, normal: NormalReadings) -> Totals:
        """About each individual's totals, from the first samples."""
        starts, pilot = range(0, len(normal.means), GROUP), self.pilot
        parts = [self.sums(normal[at : at + GROUP], 0, step=pilot)[0] for at in starts]
        totals = Totals(*map(np.concatenate, zip(*parts, strict=True)))
        return totals._replace(size=totals.size * max(1, len(self) / pilot))

    def places(self, normal: NormalReadings) -> FloatArray:
        """The readings in units of their usual noise, shape (sites, individuals)."""
        with np.errstate(over="ignore"):
            places = (normal.means - self.centre) / np.median(normal.widths, axis=0)
        return places.clip(-HUGE, HUGE).T.copy()

    def groups(self, places: FloatArray, rows: IntArray, bins: int) -> Iterator[IntArray]:
        """These rows, in sets that lie close together and have room for their `bins`."""
        return cells(places, rows, int(np.clip(ROOM // max(bins, 1), 1, GROUP)))

    def proposed(
        self, normal: NormalReadings, forecast: Totals, shares: FloatArray, log_ranks: FloatArray
    ) -> Proposal:
        """Samples that leave each of a few individuals these `shares` of its effective size."""
        plain, shared, sharpness = self._lines(normal)
        features = self.single if sharpness.max() < SINGLE else self.features
        first = features[: self.pilot // 2].T.copy()
        # Each one's weights are taken relative to their typical size.
        plain[1] += np.log(forecast.size.clip(1)) + self.log_scale - forecast.log_mass
        plain[1] += np.log(shares.clip(1e-9)) / FLATTENING
        levels = plain.T.astype(first.dtype) @ first
        for own in shared:
            levels += (own.T @ first[1 : 1 + len(own)]) ** 2
        return proposal(features.T, log_ranks, levels)

    def sums(
        self,
        normal: NormalReadings,
        wanted: FloatArray | float,
        labels: np.ndarray | None = None,
        size: int = 0,
        step: int = 0,
        kept: Proposal | None = None,
    ) -> tuple[Totals, FloatArray]:
        """A few individuals' totals, and the share of each posterior in each of `size` bins.

        `labels` has each sample's bins, shape (samples, some). The sums go on by `step` samples
        until all have the effective size that is `wanted`, or those that are `kept` run out.
        """
        count, add, (plain, shared, sharpness) = len(normal.means), add_weights, self._lines(normal)
        if self.compiled and count > SMALL_GROUP and size * GROUP <= ROOM:
            from uqpop.inference.fleet.kernel import add_weights as add

            plain, shared = (part[..., np.arange(GROUP) % count] for part in (plain, shared))
        labels = np.zeros((len(self), 0), np.uint32) if labels is None else labels
        features, width = self.single if sharpness.max() < SINGLE else self.features, plain.shape[1]
        single, log_ratio = self.single, self.log_ratio
        if kept:
            log_ratio, labels = log_ratio[kept.rows], labels.take(kept.rows, 0)
            features = features.take(kept.rows, 0) if features is single else features[kept.rows]
            features[:, 0] += kept.log_counts
            single = features.astype(np.float32, order="C", copy=False)
        plain, shared = plain.astype(features.dtype), shared.astype(features.dtype)
        # What the sums cannot take in their stride is worked out before them.
        fused, rest = _aligned(FUSED, width), _aligned(1, width)
        first = FUSED if features is single else 0
        fused[:first] = plain[:first]
        # Sobol's points are most even in runs whose length is a power of two.
        step = step or CACHED >> int(np.log2(max(width, SMALL_GROUP)))
        sums, more, masses = np.full((5, count), 1e-200), _aligned(6, width), _aligned(size, width)
        for end in range(step, max(len(single), 1) + step, step):
            some = slice(end - step, end)
            if first < len(plain) or len(shared):
                rest = features[some, first:] @ plain[first:]
                for own in shared:
                    rest += (features[some, 1 : 1 + len(own)] @ own) ** 2
                rest = rest.astype(np.float32, copy=False)
            add(single[some], fused, rest, log_ratio[some], labels[some], masses, more)
            sums += more[:5, :count]
            if (sums[0] ** 2 >= wanted * sums[1]).all():
                break
        mass, used = sums[0].clip(1e-30), min(end, len(single))
        exponent, level, log_ratio = sums[2:] / mass
        log_mass = np.log(mass * max(1, len(single) / end)) + self.log_scale
        # Near the floor, the weights that were dropped would count.
        resolved = (sharpness < DOUBLE) & (mass > 1e6 * used * np.exp(FLOOR))
        worth = np.where(resolved, mass**2 / sums[1], 0.0)
        kl = (log_ratio + exponent - level - log_mass).clip(0)
        masses[:, :count] *= (1 / mass).astype(np.float32)
        return Totals(log_mass, worth, 2 * (level - exponent), kl), masses[:, :count]

    def _lines(self, normal: NormalReadings) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The coefficients; those of the patterns of a shared error; and the centre's misfit.

        The square along each pattern is the part of the misfit that the error takes back.
        """
        with np.errstate(over="ignore"):
            slopes = (self.reach / normal.widths).clip(-HUGE, HUGE).T
            misses = ((normal.means - self.centre) / normal.widths).clip(-HUGE, HUGE).T
        misfit = (misses**2).sum(axis=0)
        sharpness = np.where(slopes.max(axis=0) < HUGE, misfit, np.inf)
        plain = _filled([1 + 0 * misfit, -misfit / 2, *slopes * misses, *-(slopes**2) / 2])
        shared = np.zeros((0, 0, len(misfit)))
        if normal.sizes.size:
            patterns = (normal.left / np.sqrt(2 + 2 / normal.sizes[:, None].clip(1e-100) ** 2)).T
            shared = np.hstack([-(patterns * misses).sum(axis=1)[:, None], patterns * slopes])
        return plain * (sharpness < DOUBLE), shared * (sharpness < DOUBLE), sharpness


def _filled(lines: list[FloatArray]) -> FloatArray:
    return np.array(lines + [0 * lines[0]] * (FUSED - len(lines)))


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros in single precision that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * columns + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def add_weights(
    features: np.ndarray,
    fused: np.ndarray,
    rest: np.ndarray,
    log_ratio: np.ndarray,
    labels: np.ndarray,
    masses: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add some samples' weights, shape (samples, rows), to the `masses` of their `labels`.

    Their logs are the first `features` @ `fused`, plus the `rest`, which may be one line of zeros.
    `sums` gets each row's totals of the weight times 1, itself, its log, the first feature and the
    `log_ratio`. Its sixth line is room to work in.
    """
    exponents = features[:, :FUSED] @ fused
    if len(rest) == len(exponents):
        exponents += rest
    weights, ones = exponents.clip(FLOOR, -FLOOR), np.ones(len(features), np.float32)
    np.exp(weights, out=weights)
    weights -= np.exp(np.float32(FLOOR))
    sums[0], sums[3], sums[4] = ones @ weights, features[:, 0].copy() @ weights, log_ratio @ weights
    sums[2] = ones @ np.multiply(weights, exponents, out=exponents)
    sums[1] = ones @ np.multiply(weights, weights, out=exponents)
    if labels.size:
        starts = np.arange(0, labels.size + 1, labels.shape[1], np.int32)
        entries = np.ones(labels.size, np.float32), labels.ravel().view(np.int32), starts
        masses += sparse.csc_array(entries, (len(masses), len(labels))) @ weights
