"""A prior: whether its outputs reproduce the population, or its parameters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.inference import Prior
from uqpop.plots import style
from uqpop.plots.corner import MAIN, PRIOR, ZOOM, corner
from uqpop.plots.densities import Marginal, is_skewed
from uqpop.plots.style import Scale
from uqpop.population.inversion.check import Check

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# So few distinct values are a table's own rows, which a smooth curve would misrepresent.
FEW_ROWS = 300


def plot_prior(
    prior: Prior,
    outputs: Sequence[str] | str | None = None,
    parameters: Sequence[str] | str | None = None,
) -> "Figure":
    """The predicted, observed and updated densities of a population's `outputs`.

    With `parameters`, or for a prior that has no population, it is a corner plot of those.
    """
    check = prior.check
    if outputs is not None and (check is None or parameters is not None):
        raise UqpopError(
            "outputs= goes with a population prior, and without parameters=. For any prior's "
            "outputs, use prior.predict().plot()."
        )
    if check is None:
        return corner({"Prior": (prior, MAIN)}, parameters, "Prior")
    if parameters is not None:
        initial = Prior(prior.density.standard, None)
        results = {"Initial distribution": (initial, PRIOR), "Population prior": (prior, MAIN)}
        return corner(results, parameters, "Population prior")
    places = np.linspace(0, len(check.outputs) - 1, style.PANELS_BY_DEFAULT).round().astype(int)
    spaced = [check.outputs[place] for place in places]
    names = style.chosen(spaced if outputs is None else outputs, check.outputs, "output")
    figure, panels = style.grid(len(names), 3 if len(names) < 10 else 4, (3.2, 2.3))
    for axes, name in zip(panels, names, strict=True):
        _output(axes, check, name, style.unit_of(name.partition(" at ")[0], prior.model.units))
    known = len(check.outputs) * (outputs is None)
    return style.finish(figure, "The prior's outputs against the population", len(names), known)


def _output(axes: "Axes", check: Check, name: str, unit: str) -> None:
    column = check.outputs.index(name)
    draws = [part[:, column] for part in (check.observed, check.updated, check.predicted)]
    rows = draws[0][np.isfinite(draws[0])]
    middle = np.quantile(rows, [0.01, 0.99])
    scale = Scale.of(name, unit, middle, is_skewed(rows, np.full(len(rows), 1 / len(rows))))
    observed, updated, predicted = (Marginal.of(scale(values)) for values in draws)
    axes.plot(*predicted.line(), label="Predicted (initial)", **PRIOR)
    seen = scale(rows)
    outline = observed.line() if observed.whole or len(np.unique(seen)) > FEW_ROWS else _bars(seen)
    axes.fill_between(*outline, color=style.ORANGE, alpha=0.4, lw=0, label="Observed")
    axes.plot(*updated.line(), label="Updated (prior)", **MAIN)
    low, high = min(outline[0][0], updated.low), max(outline[0][-1], updated.high)
    reach = ZOOM / 2 * (high - low)
    limits = np.clip(predicted.low, low - reach, low), np.clip(predicted.high, high, high + reach)
    # A pile-up of the initial outputs, as at a cap, must not flatten the two that matter.
    top = max(outline[1].max(), updated.line()[1].max())
    axes.set(xlim=limits, ylim=(0, min(axes.get_ylim()[1], 2 * top)), xlabel=scale.label, yticks=[])
    axes.spines["left"].set_visible(False)
    axes.locator_params(nbins=5)


def _bars(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The outline of a histogram whose first and last bars are centred on the extremes."""
    count = min(len(np.unique(values)), int(1.5 * np.sqrt(min(len(values), FEW_ROWS))))
    half = np.ptp(values) / (2 * max(count - 1, 1)) or 0.01 * abs(values[0]) or 0.5
    ends = values.min() - half, values.max() + half
    density, edges = np.histogram(values, count, ends, density=True)
    return np.repeat(edges, 2), np.r_[0, np.repeat(density, 2), 0]
