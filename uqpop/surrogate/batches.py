"""A design that grows in batches: partly a Sobol sequence, and partly where the error is."""

import numpy as np

from uqpop.distributions import Initial
from uqpop.surrogate.design import Design, Sampling, widened_sobol
from uqpop.surrogate.focus import DRAWS, Focus
from uqpop.surrogate.refinement import Refiner
from uqpop.surrogate.surrogate import Surrogate

# One run in so many continues the Sobol sequence, to find what no run has shown yet. With a focus
# they also keep the whole range fitted, since a prior is itself computed over all of it.
SOBOL_EVERY, SOBOL_EVERY_WITH_FOCUS = 2, 4
# In choosing a method, a squared error in the focus counts this much more than one elsewhere.
FOCUS_EMPHASIS = 1e3


class GrowingDesign:
    """The points so far. A batch that is cut short starts like the whole one, so designs nest."""

    def __init__(self, inputs: Initial, design: Design, focus: Focus) -> None:
        self.inputs, self.design, self.focus = inputs, design, focus
        self.points = np.empty((0, len(inputs)))
        self.drawn = np.empty(0, bool)  # whether a point is of the Sobol sequence
        self.focused = np.empty(0, bool)

    def grow(self, surrogate: Surrogate | None, size: int, room: int) -> Sampling:
        """Add a batch of `size` points, or as many as there is `room` for; weigh all the points."""
        refiner, seed = Refiner(self.inputs, surrogate), self.design.seed + len(self.points) + 1
        pool = self.focus.draws(surrogate)
        if aimed := pool is not None:
            weights = np.ones(len(pool))
        else:
            pool, weights = widened_sobol(self.inputs, DRAWS, seed)
        every = SOBOL_EVERY_WITH_FOCUS if aimed and surrogate else SOBOL_EVERY
        drawn = np.arange(size) % (every if aimed or surrogate else 1) == 0
        before = int(self.drawn.sum())
        sequence, sampling = self.design.first(before + size)
        chosen, drawn, planned = pool[:0], drawn[:room], int(drawn.sum())
        if wanted := int((~drawn).sum()):
            made = np.vstack([self.points, sequence[before : before + planned]])
            chosen = refiner.choose(pool, weights, made, wanted, seed)
            drawn[np.flatnonzero(~drawn)[len(chosen) :]] = True  # discrete inputs run out of points
        batch = np.empty((len(drawn), len(self.inputs)))
        batch[drawn], batch[~drawn] = sequence[before : before + drawn.sum()], chosen
        self.points = np.vstack([self.points, batch])
        self.drawn, self.focused = np.r_[self.drawn, drawn], np.r_[self.focused, ~drawn & aimed]

        # A chosen run is no random draw: it stands for the points that are nearest to it.
        found = np.zeros(len(self.points))
        found[self.drawn] = sampling.weights[: self.drawn.sum()]
        if self.drawn.all():
            return Sampling(found, self.focused)
        shares = refiner.shares(pool, weights, self.points)
        focused = self.focused & aimed
        found[~self.drawn] = (shares * found.sum() * (focused | ~np.bool_(aimed)))[~self.drawn]
        emphasis = np.where(self.drawn, 1.0, np.minimum(shares * len(shares), 1.0))
        return Sampling(found + 1e-300, focused, None, emphasis * FOCUS_EMPHASIS**focused)
