"""One call that draws any result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from uqpop.errors import UqpopError, require_known
from uqpop.inference import Posterior, Prior
from uqpop.inference.life import Life
from uqpop.inference.prediction import Prediction
from uqpop.plots.corner import plot_posterior
from uqpop.plots.effects import plot_effects
from uqpop.plots.fleets import plot_fleet
from uqpop.plots.lives import plot_life
from uqpop.plots.predictions import plot_prediction
from uqpop.plots.priors import plot_prior
from uqpop.plots.surrogates import plot_surrogate
from uqpop.population.effects_table import Effects
from uqpop.surrogate import Surrogate
from uqpop.surrogate.sensitivity import Groups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names: TypeAlias = Sequence[str] | str

# A posterior is a prior, so it comes first.
PLOTS: dict[type, Callable[..., "Figure"]] = {
    Surrogate: plot_surrogate,
    Posterior: plot_posterior,
    Prior: plot_prior,
    Prediction: plot_prediction,
    Life: plot_life,
    Effects: plot_effects,
    pd.DataFrame: plot_fleet,
}


def plot(
    thing: Surrogate | Prior | Prediction | Life | pd.DataFrame,
    *,
    outputs: Names | None = None,
    parameters: Names | None = None,
    quantities: Names | None = None,
    kind: Literal["parity", "sobol", "along"] | None = None,
    groups: Groups | None = None,
    conditions: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    x: ArrayLike | Mapping[str, ArrayLike] | None = None,
    xlabel: str | None = None,
    level: float | None = None,
    units: Mapping[str, str] | None = None,
) -> "Figure":
    """Draw a result. An option that does not apply to it is refused.

    Parameters
    ----------
    thing
        A surrogate, prior, posterior, prediction or remaining life, a prior's effects, or a fleet's
        results.
    outputs
        The outputs or columns to show, of a surrogate, prior or prediction.
    parameters
        The parameters of a corner plot, of a prior or posterior; or those whose effects to show.
    quantities, units
        The parameters or predictions by which to rank a fleet, and their units by name. Effects
        take `units` too.
    kind
        For a surrogate, only its held-out runs or its Sobol indices, or those along a curve.
    groups, conditions
        For a surrogate's Sobol indices, as in `Surrogate.sobol`.
    data, x, level
        For a prediction: readings to draw, the positions along its curves, and the probability
        of the outer band, by default 0.9.
    xlabel
        The label of the axis along a prediction's curves, or of a life's time.

    Returns
    -------
    matplotlib.figure.Figure
        A figure that pyplot does not know of, so there is nothing to close.

    Notes
    -----
    Names are drawn as typed, with units and a prefix where that helps. The colours are Okabe and
    Ito's, and each difference in colour is also one of line, marker or lightness. A picture that
    leaves something out says so in its title.

    - A corner plot is full for up to six parameters. More get every density and the five most
      correlated pairs. A parameter that spans several decades is shown by its logarithm.
    - A prediction shows the readings taken under the same conditions, and an inner band of 50%.
      Three or more outputs with one unit and numbered names, such as `a10`, `a20` and `a50`, make
      one curve, as do those that `x={output: position}` joins. A field is drawn along its index.
    - An effect's mark is filled if its 90% interval leaves out zero. The clearest 40 are drawn.
    - A fleet names up to 40 individuals, and gives up to 300 a line each. Past that, a band gives
      the typical interval at each rank. A failed check of the prior adds a panel.

    Examples
    --------
    >>> from uqpop.report import plot
    >>> figure = plot(prior.effects, units={"rate": "mm/year"})
    """
    options = {
        "outputs": outputs,
        "parameters": parameters,
        "quantities": quantities,
        "kind": kind,
        "groups": groups,
        "conditions": conditions,
        "data": data,
        "x": x,
        "xlabel": xlabel,
        "level": level,
        "units": units,
    }
    given = {name: value for name, value in options.items() if value is not None}
    for result, draw in PLOTS.items():
        if isinstance(thing, result):
            require_known(given, list(inspect.signature(draw).parameters)[1:], "option")
            return draw(thing, **given)
    raise UqpopError(
        f"There is no picture of a {type(thing).__name__}. Plot a surrogate, a prior, a posterior, "
        "a prediction, a remaining life or the result of infer_fleet."
    )
