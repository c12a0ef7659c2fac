"""Pictures of results: the public calls of `uqpop.plots`."""

from uqpop.plots import plot, save_figure, three_panels

__all__ = ["plot", "save_figure", "three_panels"]
