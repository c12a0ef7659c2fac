"""A normal population, fitted to what its individuals' readings say exactly."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, quoted
from uqpop.population.deconvolution.draws import Draws
from uqpop.population.deconvolution.fits import Fits
from uqpop.population.deconvolution.individuals import corrected, linear_fits
from uqpop.population.deconvolution.leaping import leap
from uqpop.population.fitting.fit import Fit
from uqpop.population.fitting.mixed import Linear, Mixed
from uqpop.population.fitting.rounds import STEPS_EACH, held, with_shared_at
from uqpop.population.fitting.shrinkage import Terms

# The fits are made exact under the population, and the population fitted to them, until its mean
# and spread move by less than this share of that spread.
MOST_ROUNDS, SETTLED = 10, 0.02
# Leaps come before those rounds, until one is this short.
MOST_LEAPS, LANDED = 8, 0.1
# Shared parameters move by steps of at most so many scores, until one is this share of their doubt.
MOST_SLIDES, LONGEST_SLIDE, SLID = 30, 0.5, 0.3
# One step may show their information to be up to this many times more or less than was thought.
SURPRISE = 4.0


@dataclass(frozen=True)
class Hierarchy:
    """Individuals' quadratics, and the mixed model that is fitted to them."""

    fits: Fits
    terms: Terms
    mixed: Mixed

    @classmethod
    def of(cls, fit: Fit) -> "Hierarchy":
        """The linear fit's, which starts where that was held, and then goes free."""
        size, fits = fit.size, linear_fits(fit)
        own = {
            key: replace(term, directions=term.directions[:size])
            for key, term in fit.terms.terms.items()
            if term.directions[:size].any() or key == "shared"
        }
        start, terms = (Terms(t.offset[:size], own, t.variances) for t in (fit.terms, held(fit, 0)))
        variances = replace(fit.mixed.variances, kernels=np.zeros((0, 0, 0)))
        theta = fit.mixed.theta[: variances.spread_size]
        return cls(fits, terms, Mixed(as_readings(fits), start.effects, variances, theta))

    def refitted(self, fits: Fits, theta: FloatArray, excess: FloatArray | None) -> "Hierarchy":
        """The same for other quadratics, from this θ."""
        terms = replace(self.terms, variances=self.terms.learned(self.mixed))
        variances = replace(self.mixed.variances, excess=excess)
        mixed = Mixed(as_readings(fits), terms.effects, variances, theta)
        return Hierarchy(fits, terms, mixed.maximised(STEPS_EACH))

    @property
    def shared(self) -> tuple[FloatArray, FloatArray]:
        """The shared parameters' scores, and the information about them."""
        (mean, root), span = self.mixed.estimates, self.terms.span("shared")
        return mean[span], np.linalg.inv(root[span] @ root[span].T)

    def centres_given(self, shared: FloatArray) -> FloatArray:
        """Each individual's prior mean, if the shared parameters have these scores."""
        (mean, root), (found, information) = self.mixed.estimates, self.shared
        mean = mean + root @ root[self.terms.span("shared")].T @ information @ (shared - found)
        effects = self.mixed.effects
        return effects.offset + effects.moves(mean / np.sqrt(effects.variances))


def made_exact(fit: Fit) -> tuple[Draws, Hierarchy]:
    """Individuals' draws, and the population under which the quadratics that it fits are exact.

    They give the slope of the shared parameters' likelihood, but not its curvature, which is
    learned from step to step as in the method of Broyden, Fletcher, Goldfarb and Shanno.
    """
    draws = Draws(fit, (population := Hierarchy.of(fit)).fits)
    if not fit.directions.axes.size:
        return draws, population
    shared, information = population.shared
    slope, step, cut, reach = 0 * shared, 0 * shared, 0.0, LONGEST_SLIDE
    for _ in range(MOST_SLIDES):
        population = _given_shared(draws, population, shared)
        if not draws.slides:
            return draws, population
        found, apparent = population.shared
        before, slope = slope, apparent @ (found - shared)
        # What was learned before a step that had to be cut short is out of date.
        information = apparent if cut > 1 else information
        information = _learned(information, step, before - slope) if step.any() else apparent
        passed = step @ slope < 0
        reach = np.abs(step).max() / 2 if passed else min(1.5 * reach, LONGEST_SLIDE)
        step = np.linalg.solve(information, slope)
        if step @ slope < SLID**2:
            break
        step /= max(1, cut := np.abs(step).max() / reach)
        shared = shared + step
        # With few readings each, the noise that a table shows depends on the shared parameters.
        if fit.squares.size and not fit.error:
            draws = Draws(fit := with_shared_at(fit, shared), linear_fits(fit))
    else:
        names = quoted(np.array(fit.table.model.initial.names)[fit.table.shared])
        raise UqpopError(f"The table settles on no one value of {names}. Leave it out of shared=.")
    # The quadratics are stretched along the shared parameters, to have that curvature.
    directions, fits = fit.directions.shared, population.fits
    stretch = np.linalg.solve(linalg.sqrtm(apparent), linalg.sqrtm(information)).real
    whole = np.eye(len(directions)) + directions @ (stretch - np.eye(len(step))) @ directions.T
    fits = Fits(fits.scores, fits.gradient @ whole, whole.T @ fits.information @ whole)
    mixed = population.mixed
    return draws, population.refitted(fits, mixed.theta, mixed.variances.excess)


def _learned(information: FloatArray, step: FloatArray, fall: FloatArray) -> FloatArray:
    """The information after a `step` over which the slope had this `fall`."""
    foreseen = information @ step
    ratio = (fall @ step) / (foreseen @ step)
    fall = fall + (np.clip(ratio, 1 / SURPRISE, SURPRISE) - ratio) * foreseen
    return (
        information
        + np.outer(fall, fall) / (fall @ step)
        - np.outer(foreseen, foreseen) / (foreseen @ step)
    )


def _given_shared(draws: Draws, population: Hierarchy, shared: FloatArray) -> Hierarchy:
    fits, terms, variances = population.fits, population.terms, population.mixed.variances
    axes, excess = draws.fit.directions.axes, None
    centres, theta = population.centres_given(shared), population.mixed.theta
    doubts = np.array([terms.variance(("mean", axis)) for axis in range(axes.shape[1])])
    for _ in range(MOST_LEAPS):
        drawn = draws.under(fits, centres, variances.spread(theta))
        if not len(drawn.rows):
            return population.refitted(fits, theta, None)
        fits = corrected(draws, drawn)[0]
        mean = (centres - terms.offset).mean(axis=0) @ axes
        shift, theta, length, _ = leap(*drawn.deviations(axes), variances, theta, (mean, doubts))
        centres = centres + axes @ shift
        if length < LANDED:
            break
    for _ in range(MOST_ROUNDS):
        spread = variances.spread(theta)
        new, lacking = corrected(draws, draws.under(fits, centres, spread))
        # Whole steps would swing to and fro where the readings say little.
        if excess is not None:
            new, lacking = new.halfway_to(fits), (lacking + excess) / 2
        fits, excess, before = new, lacking, (centres, theta)
        population = population.refitted(fits, theta, excess)
        centres, theta = population.centres_given(shared), population.mixed.theta
        moves = np.abs((centres - before[0]) @ axes).mean(axis=0) / np.sqrt(np.diag(spread))
        if np.r_[moves, np.abs(theta - before[1])[: len(moves)]].max() < SETTLED:
            break
    return population


def as_readings(fits: Fits) -> Linear:
    """Readings with unit noise whose log likelihoods are these quadratics."""
    sizes, axes = np.linalg.eigh(fits.information)
    seen = sizes > 1e-13 * sizes[:, -1:].clip(1e-100)
    roots = np.sqrt(np.where(seen, sizes, 1.0))
    design = (roots * seen)[..., None] * axes.mT
    values = (
        np.vecdot(design, fits.scores[:, None])
        + np.vecdot(axes.mT, fits.gradient[:, None]) / roots * seen
    )
    return Linear(values, design, np.ones(values.shape), design[..., :0])
