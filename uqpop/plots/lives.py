"""A remaining life: the probability that it has ended, against time."""

from typing import TYPE_CHECKING

import numpy as np

from uqpop.inference.life import Life
from uqpop.plots import style
from uqpop.plots.densities import LINE_BINS, TAIL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_life(life: Life, xlabel: str = "Time") -> "Figure":
    """The probability that the limit has been reached by each time, and the 90% interval."""
    low, high = np.minimum(life.interval(1 - 2 * TAIL)["life"], life.horizon)
    times = np.linspace(low if low < high else min(low, 0.0), high, LINE_BINS)
    figure, (axes,) = style.grid(1, size=(6.0, 3.0))
    ends = np.minimum(life.interval(0.9)["life"], life.horizon)
    axes.axvspan(*ends, color=style.PALE, label="90% interval")
    axes.plot(times, life.weights @ (life.values < times), color=style.BLUE)
    axes.set(xlabel=style.plain(xlabel), ylabel="Probability of having reached the limit")
    axes.set_ylim(0, 1.02)
    if life.beyond > TAIL:
        axes.set_title(f"{life.beyond:.1%} have not reached it by {life.horizon:.4g}", fontsize=10)
    return style.finish(figure, "Remaining life")
