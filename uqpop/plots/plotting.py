"""One call that draws any result."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from uqpop.errors import UqpopError, require_known
from uqpop.inference import Posterior, Prior
from uqpop.inference.life import Life
from uqpop.inference.prediction import Prediction
from uqpop.plots.corner import plot_posterior
from uqpop.plots.fleets import plot_fleet
from uqpop.plots.lives import plot_life
from uqpop.plots.predictions import plot_prediction
from uqpop.plots.priors import plot_prior
from uqpop.plots.surrogates import plot_surrogate
from uqpop.surrogate import Surrogate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A posterior is a prior, so it comes first.
PLOTS: dict[type, Callable[..., "Figure"]] = {
    Surrogate: plot_surrogate,
    Posterior: plot_posterior,
    Prior: plot_prior,
    Prediction: plot_prediction,
    Life: plot_life,
    pd.DataFrame: plot_fleet,
}


def plot(thing: Any, **options: Any) -> "Figure":
    """The picture of a surrogate, prior, posterior, prediction, life or fleet's results."""
    for kind, draw in PLOTS.items():
        if isinstance(thing, kind):
            require_known(options, list(inspect.signature(draw).parameters)[1:], "option")
            return draw(thing, **options)
    raise UqpopError(
        f"There is no picture of a {type(thing).__name__}. Plot a surrogate, a prior, a posterior, "
        "a prediction, a remaining life or the result of infer_fleet."
    )
