"""Pictures of results. They are matplotlib figures, made without pyplot's global state."""

from uqpop.report.panels import three_panels
from uqpop.report.saving import save_figure

__all__ = ["save_figure", "three_panels"]
