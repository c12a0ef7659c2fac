"""The model's error as a population showed it, at any output and any conditions."""

from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import quoted
from uqpop.models import Model
from uqpop.population.trend import Parts, Trend
from uqpop.storable import storable

# Past the population's conditions, the error's mean fades over this distance in normal scores.
# Its square moves into the variance: the size is still known there, but not the sign.
FADING = 0.5


@storable
@dataclass(frozen=True)
class LearnedError:
    """A normal error, interpolated between anchors. Arrays start with axes (anchors, columns)."""

    model: Model
    count: int  # the individuals that it was learned from
    anchors: FloatArray  # (anchors, conditions), in normal scores
    covered: FloatArray  # the least and greatest scores of the conditions, (2, conditions)
    mean: FloatArray
    loadings: FloatArray  # of the patterns that an individual's sites share
    trend: Trend | None
    slopes: FloatArray  # of the error on the trend's terms
    variance: FloatArray  # independent between sites
    unstated: FloatArray  # more such variance, which may have been the table's measurement noise
    allowed: FloatArray  # by column, the noise variance already allowed for; NaN if none is
    widening: float = 1.0  # of the standard deviations

    @property
    def summary(self) -> str:
        """The error's size in one line."""
        squares = self.mean**2 + (self.loadings**2).sum(axis=2) + self.variance + self.unstated
        squares += (self.slopes**2).sum(axis=2)
        sizes = {
            name: np.sqrt(squares[:, span].mean()) for name, span in self.model.layout.spans.items()
        }
        shown = [name for name in sizes if sizes[name]][:3]
        parts = ", ".join(f"{sizes[name]:.2g} in {quoted([name])}" for name in shown)
        noise = ", with any unstated noise" if self.unstated.any() else ""
        return f"Model error learned from {self.count:,} individuals (RMS{noise}): {parts}."

    def beside(self, columns: IntArray, variances: FloatArray) -> "LearnedError":
        """The error once noise of these variances is allowed for, and along the same curves."""
        if not self.unstated.any():
            return self
        allowed = np.full(len(self.allowed), np.nan)
        np.fmin.at(allowed, columns, variances)
        for span in self.model.layout.spans.values():
            if len(read := np.flatnonzero(~np.isnan(allowed[span]))):
                points = np.arange(span.stop - span.start)
                nearest = np.searchsorted((read[1:] + read[:-1]) / 2, points)
                allowed[span] = allowed[span][read[nearest]]
        return replace(self, allowed=np.where(np.isnan(self.allowed), allowed, self.allowed))

    def at(
        self, columns: IntArray, settings: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The mean, the loadings (sites, patterns) and the independent variance at these sites."""
        weights, reach = self._nearness(settings)
        mean, loadings, slopes, variance, unstated = (
            np.einsum("sa,as...->s...", weights, part[:, columns])
            for part in (self.mean, self.loadings, self.slopes, self.variance, self.unstated)
        )
        variance += (weights * (self.mean[:, columns].T - mean[:, None]) ** 2).sum(axis=1)
        variance += (unstated - np.nan_to_num(self.allowed[columns])).clip(0)
        faded = np.sqrt(1 - reach**2) * np.column_stack([mean, slopes])
        return (
            reach[:, 0] * mean,
            self.widening * np.hstack([loadings, faded]),
            self.widening**2 * variance,
        )

    def slopes_at(self, columns: IntArray, settings: FloatArray) -> FloatArray:
        """The slopes on the trend's terms at these sites, shape (sites, terms)."""
        weights, reach = self._nearness(settings)
        return reach * np.einsum("sa,ast->st", weights, self.slopes[:, columns])

    def _nearness(self, settings: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each anchor's weight, by inverse distance; and how much of the mean has not faded."""
        scores = self.model.conditions.to_scores(settings)
        distances = ((scores[:, None] - self.anchors) ** 2 * self._axes).sum(axis=2)
        weights = (distances + 1e-12) ** -2.0
        beyond = ((scores - scores.clip(*self.covered)) ** 2).sum(axis=1, keepdims=True)
        return weights / weights.sum(axis=1, keepdims=True), np.exp(-0.5 * beyond / FADING**2)

    @property
    def _axes(self) -> FloatArray:
        """Each condition's weight in a distance: little if the anchors hardly differ in it."""
        widths = np.ptp(self.covered, axis=0)
        return (np.ptp(self.anchors, axis=0) / np.where(widths > 0, widths, 1.0)) ** 2


def learned_error(parts: Parts) -> LearnedError | None:
    """What the parts hold beyond the stated noise, or None if that is nothing."""
    scatter, share, trend, slopes = parts
    cells, records = scatter.cells, scatter.cells.records
    model, count, terms = records.model, len(records), slopes.shape[1]
    # As in Student's predictive, an estimated mean and spread each widen what comes next.
    widening = 1 + 1 / count
    loadings = scatter.loadings * np.sqrt(widening * count / (count - 3 - terms))
    excess = (scatter.variance - cells.known) * widening * count / (count - 1)
    variance = (share + terms) * cells.known / np.maximum(cells.counts, 1)
    if not (share or terms or loadings.size or excess.any()):
        return None
    stated = cells.of_columns(records.noise) > 0
    layers = [scatter.mean, variance + excess * stated, excess * ~stated, *slopes.T, *loadings.T]
    table = np.zeros((len(cells.anchors), model.layout.width, len(layers)))
    table[:, records.columns] = np.array(layers).T.reshape(len(table), -1, len(layers))
    read = np.zeros(table.shape[:2], bool)
    read[:, records.columns] = cells.counts.reshape(len(table), -1) > 0
    _fill(table, read, cells.anchors, model)
    scores = model.conditions.to_scores(records.settings[records.taken])
    covered = np.array([scores.min(axis=0), scores.max(axis=0)])
    mean, variance, unstated = np.moveaxis(table[:, :, :3], 2, 0)
    slopes, loadings = np.split(table[:, :, 3:], [terms], axis=2)
    nothing = np.full(model.layout.width, np.nan)
    return LearnedError(
        model,
        count,
        cells.anchors,
        covered,
        mean,
        loadings,
        trend,
        slopes,
        variance,
        unstated,
        nothing,
    )


def _fill(table: FloatArray, read: BoolArray, anchors: FloatArray, model: Model) -> None:
    """Give an error to the cells without readings, in outputs that have some.

    `table` holds the mean, the two variances, the slopes and the loadings along its last axis.
    """
    distances = ((anchors[:, None] - anchors) ** 2).sum(axis=2)
    for anchor, own in enumerate(distances):
        nearest = np.where(read, own[:, None], np.inf).argmin(axis=0)
        table[anchor] = table[nearest, np.arange(table.shape[1])]
    for name, span in model.layout.spans.items():
        if (known := read[:, span].any(axis=0)).any() and not known.all():
            for rows in table[:, span]:
                (_along_curve if len(model.layout.shapes[name]) == 1 else _over_field)(rows, known)


def _along_curve(rows: FloatArray, known: BoolArray) -> None:
    """Interpolate between the known points, with the doubt of a random walk; fade past them."""
    places, gaps = np.flatnonzero(known), np.flatnonzero(~known)
    after = np.searchsorted(places, gaps)
    left, right = places[(after - 1).clip(0)], places[after.clip(0, len(places) - 1)]
    along = ((gaps - left) / np.maximum(right - left, 1) * (right > left))[:, None]
    filled = (1 - along) * rows[left] + along * rows[right]
    steps = np.delete(rows[right] - rows[left], [1, 2], axis=1)
    filled[:, 1] += (along * (1 - along) * steps**2).sum(axis=1)
    spacing = max(1.0, np.ptp(places) / max(1, len(places) - 1))
    reach = np.exp(-0.5 * ((gaps - gaps.clip(places[0], places[-1])) / spacing) ** 2)
    filled[:, 1] += (1 - reach**2) * filled[:, 0] ** 2
    filled[:, 0] *= reach
    rows[gaps] = filled


def _over_field(rows: FloatArray, known: BoolArray) -> None:
    """A field's order says nothing of nearness, so other points get only the typical size."""
    squares = (np.delete(rows[known], [1, 2], axis=1) ** 2).sum(axis=1)
    rows[~known, 1] = (squares + rows[known, 1]).mean()
    rows[~known, 2] = rows[known, 2].mean()
