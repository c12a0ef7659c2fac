"""The effects of covariates, in the parameters' own units."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from uqpop.arrays import generator
from uqpop.models import Model
from uqpop.population.deconvolution.law import PopulationLaw

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("parameter", "covariate", "level", "effect", "sd", "low", "high")
DRAWS = 2048
# A number's effect is the slope over this many of its standard deviations.
SPAN = 0.5


def effects(model: Model, law: PopulationLaw | None) -> "pd.DataFrame":
    """Each effect on the population's mean of each parameter, with its 90% interval."""
    from uqpop.population.effects_table import Effects

    rows = []
    if law and law.coding.width:
        scores, initial = law.mixture.draw(DRAWS, generator(0)), model.initial
        directions = np.linalg.inv(initial.mixing).T  # each moves one parameter alone
        codes = law.codes[generator(0).permutation(np.arange(DRAWS) % len(law.codes))]
        for code, owner in enumerate(law.coding.owners[law.coding.owners < len(law.coding.names)]):
            covariate = law.coding.covariates[owner]
            own = law.coding.owners == owner
            level = covariate.levels[code - own.argmax()] if covariate.levels else ""
            others = scores + (codes * ~own if level else codes) @ law.effects.T
            for place in np.flatnonzero(~law.shared):
                centre, sd = law.estimates[:, place, code]
                moves = centre + special.ndtri([0.05, 0.5, 0.95]) * sd
                steps = np.outer(moves, [0, 1] if level else [-SPAN / 2, SPAN / 2])
                moved = others + steps[..., None, None] * directions[place]
                values = initial.from_scores(moved.reshape(-1, len(initial)))[:, place]
                change = np.diff(values.reshape(3, 2, -1).mean(axis=2))[:, 0]
                low, middle, high = change if level else change / (SPAN * covariate.scale)
                sd = (high - low) / (2 * special.ndtri(0.95))
                rows.append((initial.names[place], covariate.name, level, middle, sd, low, high))
    rows.sort(key=lambda row: model.initial.names.index(row[0]))
    return Effects(rows, columns=list(COLUMNS))
