"""The ratio for one continuous output, which gives sorted samples their observed mass."""

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.errors import UqpopError
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.atoms import WithAtoms, locate
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.flattening import Flattening
from uqpop.population.inversion.marginal import Curve, Marginal, stratified_scores
from uqpop.population.inversion.matching import match
from uqpop.population.inversion.observed import Observed, observe
from uqpop.population.inversion.probe import Probe
from uqpop.population.inversion.ratio import Ratio, Term, Updated, whitening
from uqpop.population.inversion.reach import (
    MOST_UNREACHABLE,
    extreme,
    out_of_range,
    widen,
    witnesses,
)
from uqpop.sampling.weights import normalise

# This much observed mass between two neighbouring samples is a hole. More samples will fill it,
# unless the model cannot produce those values.
HOLE = 0.002
MOST_ROUNDS = 6
# A normal density fitted to an exponential population spills this much over its edge.
EDGE_SPILL = 0.16


def continuous_ratio(
    description: Description,
    predicted: FloatArray,
    atoms: FloatArray,
    initial: Samples,
    rng: np.random.Generator,
    digit: float = 0.0,
) -> tuple[Updated, FloatArray, float]:
    """The updated density; draws of the observed one within reach; and the share out of reach.

    The population has no mass at `atoms`. The model rounds its output to steps of `digit`.
    """
    probe = description.probe
    flattening = None if description.marginals else Flattening.of_samples(predicted[:, None])
    observed = observe(description, flattening, rng)
    assert observed.marginal
    marginal, span = observed.marginal, _span(probe, initial, predicted, observed)
    spilled = 1 - float(np.diff(marginal.cdf(np.array(span)))[0])
    if spilled > HOLE and (description.is_table or description.centres is not None):
        _require_spill_explained(spilled, description, marginal, span, initial)
        # What smoothing carried over an edge came from just inside it.
        marginal = marginal.folded(*span)
    draws = marginal.from_scores(stratified_scores(DRAWS))
    fitter = _Fitter(Ratio(probe, *whitening(draws[8::16, None])), marginal, atoms, span, digit)
    updated, holes = fitter.fit(Updated.by_weighting(fitter.blank, initial))
    for _ in range(MOST_ROUNDS):
        missed = fitter.mass(holes).sum()
        if not missed and not updated.is_thin(initial):
            break
        was_thin = updated.is_thin(initial)
        updated, holes = fitter.fit(Updated.by_sampling(updated.ratio, initial, rng))
        if not was_thin and fitter.mass(holes).sum() > 0.8 * missed:
            break
    if len(holes):
        _require_few_in(holes, description, initial)
        updated = fitter.fit(updated, holes)[0]
    gaps = np.vstack([[-np.inf, span[0]], holes, [span[1], np.inf]])
    unreachable = float(np.diff(observed.marginal.cdf(gaps)).sum())
    return updated, draws[~_inside(gaps, draws), None], unreachable


def _require_spill_explained(
    spilled: float,
    description: Description,
    marginal: Marginal,
    span: tuple[float, float],
    initial: Samples,
) -> None:
    """Refuse a table whose noise hides that the population itself is out of reach."""
    values, noise = description.rows[:, 0], description.noise[0, 0]
    spread = max(values.var() - noise, noise / np.sqrt(len(values)))
    if noise and spilled > min(0.9, EDGE_SPILL + (1 + noise / spread) / np.sqrt(len(values))):
        below = float(marginal.cdf(np.array(span))[0])
        sign, share = (-1, below) if below > spilled / 2 else (1, spilled - below)
        draws = marginal.from_scores(stratified_scores(DRAWS))
        raise out_of_range(description.probe, initial, draws, sign, share)


def _span(
    probe: Probe, initial: Samples, predicted: FloatArray, observed: Observed
) -> tuple[float, float]:
    """The model's range, sought past the samples only where the population goes."""
    low, high = float(predicted.min()), float(predicted.max())
    if (observed.draws < low).mean() > HOLE / 10:
        low = extreme(probe, initial, -1)
    if (observed.draws > high).mean() > HOLE / 10:
        high = extreme(probe, initial, 1)
    return low, high


def _inside(intervals: FloatArray, values: FloatArray) -> BoolArray:
    """Whether each value is in one of the rising `intervals`, of shape (intervals, 2)."""
    return np.searchsorted(intervals.ravel(), values) % 2 == 1


def _require_few_in(holes: FloatArray, description: Description, initial: Samples) -> None:
    rows, slack = witnesses(description)
    wide = holes[holes[:, 1] - holes[:, 0] > 2 * slack[0]] + [slack[0], -slack[0]]
    if (share := _inside(wide, rows[:, 0]).mean()) > MOST_UNREACHABLE:
        low, high = holes[np.diff(holes).argmax()]
        raise UqpopError(
            f'{share:.0%} of the population\'s "{description.probe.labels[0]}" lies where the '
            f"model gives no values, such as between {low:.4g} and {high:.4g}. "
            + widen(description.probe, initial)
        )


class _Fitter:
    """Fits the observed density times a smooth factor, which stands for 1 / predicted."""

    def __init__(
        self,
        blank: Ratio,
        marginal: Marginal,
        atoms: FloatArray,
        span: tuple[float, float],
        digit: float,
    ) -> None:
        self.blank, self.marginal, self.atoms, self.span = blank, marginal, atoms, span
        self.density, self.digit = marginal.density(), digit

    def mass(self, intervals: FloatArray) -> FloatArray:
        """The observed mass in each interval."""
        return np.diff(self.marginal.cdf(intervals))[:, 0]

    def fit(self, base: Updated, gaps: FloatArray | None = None) -> tuple[Updated, FloatArray]:
        """The same samples under a ratio fitted to them, and the holes between them.

        The mass in a hole goes to the samples beside it, unless `gaps` says that it is lost.
        """
        outputs = base.ratio.probe.at(base.samples)[:, 0]
        usable = (base.weighted.weights > 0) & (outputs >= self.density.knots[0])
        usable &= outputs <= self.density.knots[-1]
        if len(self.atoms):
            usable &= ~locate(self.atoms, outputs)[1]
        order = np.flatnonzero(usable)
        order = order[np.argsort(outputs[order])]
        values = outputs[order]
        edges = np.r_[min([self.span[0], *values[:1]]), values, max([self.span[1], *values[-1:]])]
        between = np.diff(self.marginal.cdf(edges))
        wide = np.flatnonzero((between > HOLE) & (np.diff(edges) > 1.5 * self.digit))
        curve = self.density
        if len(values):
            if gaps is not None:
                between[wide] = 0
            cumulative = np.r_[0, np.cumsum(between)[:-2] + between[1:-1] / 2, between.sum()]
            log_weights = np.log(base.weighted.weights[order]) - base.weighted.log_tilt[order]
            log_weights += curve.log_density(values[:, None])
            log_weights -= normalise(log_weights)[1]
            factor = match(values, log_weights, cumulative, efficiency=base.weighted.efficiency)
            inner = (factor.knots > curve.knots[0]) & (factor.knots < curve.knots[-1])
            knots = np.union1d(curve.knots, factor.knots[inner])[:, None]
            curve = Curve(knots[:, 0], curve.log_density(knots) + factor.log_density(knots), True)
        nothing = np.full(len(self.atoms), -np.inf)
        term = Term(WithAtoms(self.atoms, nothing, curve) if len(self.atoms) else curve)
        log_ratio = np.full(len(outputs), -np.inf)
        log_ratio[order] = curve.log_density(values[:, None])
        holes = np.column_stack([edges[wide], edges[wide + 1]])
        return base.under(self.blank.extended(term), log_ratio), holes
