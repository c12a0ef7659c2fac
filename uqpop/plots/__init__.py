"""Pictures of results. Figures are matplotlib's, made without pyplot's global state."""

from uqpop.plots.panels import three_panels
from uqpop.plots.plotting import plot
from uqpop.plots.saving import save_figure

__all__ = ["plot", "save_figure", "three_panels"]
