"""Pictures and pages of results. Figures are matplotlib's, made without pyplot's global state."""

from uqpop.report.panels import three_panels
from uqpop.report.plotting import plot
from uqpop.report.saving import save_figure

__all__ = ["plot", "save_figure", "three_panels"]
