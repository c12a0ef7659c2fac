"""The functions in which a table's model error is expanded, and their prior correlations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from uqpop.arrays import BoolArray, FloatArray
from uqpop.likelihood.learned_error import Basis, Interpolation
from uqpop.likelihood.noise.process import exponential, matern
from uqpop.population.reading.table import Table

# Anchors along one coordinate and along more; and functions in all, of which each costs every
# individual a row and a column of a dense matrix.
ANCHORS, ANCHORS_IN_MORE, MOST_FUNCTIONS = 16, 24, 48
# Anchors are spaced by the readings' ranks, and by this share by their values.
BY_VALUE = 1 / 3
# Interpolation is smooth over this many spacings of the anchors.
SPACINGS = 3.0
# The error is a sum of a rough and a smooth process, with these lengths as shares of the range.
ROUGH, SMOOTH = 0.5, 0.35
# Columns in no useful order can share up to this many patterns, which the residuals show.
MOST_PATTERNS = 4
# The 99% point of the Tracy-Widom law, which the largest eigenvalue of pure noise follows.
TRACY_WIDOM = 2.02


@dataclass(frozen=True)
class ErrorBasis:
    """The basis, and the correlations of its coefficients under each of the two processes."""

    table: Table
    basis: Basis
    beyond: FloatArray  # by column, the share of an error's variance that the basis cannot reach
    curves: list[tuple[slice, Interpolation, FloatArray]]  # each output's columns, and their places
    rough: FloatArray
    smooth: FloatArray
    profile: FloatArray  # for each function, the population's spread there over its usual one

    @classmethod
    def of(
        cls, table: Table, units: FloatArray, residuals: FloatArray, spreads: FloatArray
    ) -> "ErrorBasis":
        """For errors of about `units`, by output. The other two have a value for each reading."""
        layout, measurements = table.model.layout, table.measurements
        outputs, varying = np.unique(table.output), varying_conditions(table)
        curves = any(len(np.unique(measurements.column[table.output == o])) > 1 for o in outputs)
        room = max(3, MOST_FUNCTIONS // len(outputs))
        along = _interpolation(table.settings * varying, int(np.sqrt(room)) if curves else room)
        room, beyond = max(2, room // len(along.anchors)), np.zeros(layout.width)
        shapes, distances, each = [], [], []
        for output in outputs:
            (name, span), mine = list(layout.spans.items())[output], table.output == output
            places = (
                np.indices(layout.shapes[name] or (1,))
                .reshape(-1, span.stop - span.start)
                .T.astype(float)
            )
            read = measurements.column[mine] - span.start
            over = _interpolation(places[read], room)
            values, beyond[span] = over(places)
            each.append((span, over, places))
            if len(over.anchors) == 1:  # one point says nothing of the shape elsewhere
                beyond[span] = np.arange(len(places)) != read[0]
                values = values * (1 - beyond[span, None])
            patterns = _patterns(
                values, read, measurements.individual[mine], residuals[mine] / units[output]
            )
            shapes.append(np.zeros((layout.width, values.shape[1] + patterns.shape[1])))
            shapes[-1][span] = units[output] * np.hstack([values, patterns])
            distances += [
                cdist(over.anchors, over.anchors),
                *[np.zeros((1, 1))] * patterns.shape[1],
            ]
        basis, between = Basis(np.hstack(shapes), along), cdist(along.anchors, along.anchors)
        rough, smooth = (
            np.kron(
                linalg.block_diag(*(kernel(own / length) for own in distances)),
                kernel(between / length),
            )
            for kernel, length in ((exponential, ROUGH), (matern, SMOOTH))
        )
        weights = basis(measurements.column, table.settings)[0] ** 2
        usual = np.bincount(table.output, spreads**2) / np.bincount(table.output).clip(1)
        local = (
            spreads**2
            / usual[table.output].clip(1e-300)
            @ weights
            / weights.sum(axis=0).clip(1e-300)
        )
        return cls(table, basis, beyond, each, rough, smooth, np.sqrt(local))

    def unreached(self, mean: FloatArray, sizes: FloatArray) -> FloatArray:
        """`beyond`, with the runaway of an error that has this `mean`, over its `sizes` squared."""
        beyond, means = self.beyond.copy(), self.basis.by_column(mean).mean(axis=1)
        for span, over, places in self.curves:
            if beyond[span].any():
                values = np.linalg.lstsq(over(places)[0], means[span])[0]
                runaway = over.runaway(places, np.tile(values, (len(places), 1)))
                beyond[span] += (runaway / sizes[span].clip(1e-300)) ** 2
        return beyond

    @cached_property
    def functions(self) -> FloatArray:
        """The basis at each reading."""
        return self.basis(self.table.measurements.column, self.table.settings)[0]

    @cached_property
    def kernels(self) -> FloatArray:
        """Each process at one size throughout, and in proportion to the population's spread."""
        growth = np.outer(self.profile, self.profile)
        return np.array([self.rough, self.smooth, growth * self.rough, growth * self.smooth])


def varying_conditions(table: Table) -> BoolArray:
    """Which conditions differ between the readings of one individual."""
    measurements = table.measurements
    return (table.settings != table.settings[measurements.offsets[measurements.individual]]).any(
        axis=0
    )


def _interpolation(points: FloatArray, room: int) -> Interpolation:
    """With anchors at the distinct points if they are few, and else spread evenly among them."""
    used = np.ptp(points, axis=0) > 0
    most = min(room, ANCHORS if used.sum() == 1 else ANCHORS_IN_MORE)
    marks = []
    for values in points.T:
        distinct = np.unique(values)
        # Marks are dense where the readings are, yet a long and sparse tail gets some too.
        ordered = np.sort(values)
        places = (1 - BY_VALUE) * np.linspace(0, 1, len(values))
        places += BY_VALUE * (ordered - ordered[0]) / (np.ptp(ordered) or 1.0)
        even = ordered[
            np.searchsorted(places, np.linspace(0, places[-1], most)).clip(max=len(values) - 1)
        ]
        marks.append(distinct if len(distinct) <= most else np.unique(even))
    ranks = (
        np.unique(Interpolation(tuple(marks), points[:0], 1.0).ranked(points), axis=0)
        if used.any()
        else 0 * points[:1]
    )
    if used.sum() == 1:
        anchors = np.outer(np.linspace(0, 1, len(marks[used.argmax()])), used)
    else:
        chosen, gaps = [0], np.linalg.norm(ranks - ranks[0], axis=1)
        while len(chosen) < most and gaps.max() > 0.5 / most:
            chosen.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, np.linalg.norm(ranks - ranks[chosen[-1]], axis=1))
        anchors = ranks[chosen]
    nearest = np.sort(cdist(anchors, anchors), axis=1)[:, min(1, len(anchors) - 1)]
    return Interpolation(tuple(marks), anchors, SPACINGS * float(np.median(nearest)) or 1.0)


def _patterns(
    smooth: FloatArray, read: np.ndarray, who: np.ndarray, residuals: FloatArray
) -> FloatArray:
    """Shapes over the columns that the smooth ones miss, and that stand above the noise."""
    columns, place = np.unique(read, return_inverse=True)
    rows, width = len(np.unique(who)), len(columns) - smooth.shape[1]
    if width < 2:
        return smooth[:, :0]
    table, counts = np.zeros((2, who.max() + 1, len(columns)))
    np.add.at(counts, (who, place), 1)
    np.add.at(
        table,
        (who, place),
        residuals - (smooth[read] @ np.linalg.lstsq(smooth[read], residuals)[0]),
    )
    table /= np.sqrt(counts.clip(1))
    axes = np.linalg.qr(smooth[columns])[0]
    table -= table @ axes @ axes.T
    # Columns are scaled alike, so that one with much noise is not taken for a pattern.
    scales = np.sqrt((table**2).sum(axis=0) / rows).clip(1e-150)
    _, sizes, shapes = np.linalg.svd(table / scales, full_matrices=False)
    edge = (np.sqrt(rows) + np.sqrt(width)) * np.sqrt(len(columns) / width)
    # Gaps make the noise's own largest pattern larger.
    edge *= 1 + np.sqrt(np.log(len(columns)) * (1 / (counts > 0).mean() - 1) / min(rows, width))
    kept = np.flatnonzero(
        sizes**2 > edge**2 + TRACY_WIDOM * edge * (rows**-0.5 + width**-0.5) ** (1 / 3)
    )[:MOST_PATTERNS]
    patterns = np.zeros((len(smooth), len(kept)))
    patterns[columns] = (
        shapes[kept].T * scales[:, None] * sizes[kept] / np.sqrt(rows * (counts > 0).mean())
    )
    return patterns
