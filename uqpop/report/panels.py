"""Figure 9 of White and others (2024): the prior and both posteriors, on two parameters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError, require_known
from uqpop.inference import Posterior, Prior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The shares of probability inside the contours, and one hue from light to dark, which reads the
# same with any colour vision and in grey.
SHARES = (0.99, 0.9, 0.5)
COLOURS = ("#d3e3f3", "#79b0d8", "#11589d")
BINS = 160
_PREFIXES = {3: "k", 6: "M", 9: "G", -3: "m", -6: "µ", -9: "n"}
_PREFIXED = ("Pa", "m", "N", "s", "V", "A", "W", "J", "Hz")


def three_panels(posterior: Posterior, parameters: Sequence[str] | None = None) -> "Figure":
    """The population prior, the standard posterior and the population posterior, side by side.

    `parameters` names the two to show; the default is the first two.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    names = list(posterior.prior.names[:2] if parameters is None else parameters)
    require_known(names, posterior.prior.names, "parameter")
    if len(set(names)) != 2 or len(names) != 2:
        raise UqpopError(f"The picture needs two parameters, not {names}.")
    panels = {
        "Population prior": posterior.prior,
        "Standard posterior": posterior.standard,
        "Atypical: standard posterior"
        if posterior.status != "ok"
        else "Population posterior": posterior,
    }
    limits = np.array([_limits(list(panels.values()), name) for name in names])
    units = posterior.model.units
    labels, scales = zip(
        *(_axis(name, units.get(name), ends) for name, ends in zip(names, limits, strict=True)),
        strict=True,
    )
    shown = limits / np.array(scales)[:, None]
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    for axis, (title, result) in zip(axes, panels.items(), strict=True):
        mass = _mass(result, names, limits)
        grid = [np.linspace(low, high, BINS) for low, high in shown]
        axis.contourf(*grid, mass.T, _levels(mass), colors=COLOURS)
        axis.plot(*(result.mean[n] / s for n, s in zip(names, scales, strict=True)), **_MEAN)
        axis.set_title(f"{title}\nKL {result.kl:.2f} nats", fontsize=11)
        axis.set_xlabel(labels[0], parse_math=False)
    axes[0].set_ylabel(labels[1], parse_math=False)
    keys = [Patch(color=c, label=f"{s:.0%} region") for s, c in zip(SHARES, COLOURS, strict=True)]
    figure.legend(
        handles=[*keys[::-1], *axes[0].lines], loc="outside lower center", ncols=4, frameon=False
    )
    return figure


_MEAN: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "white", "mec": "black", "label": "mean"}


def _limits(results: Sequence[Prior], name: str) -> tuple[float, float]:
    """A range that holds nearly all of every result, and ends at a bound that is near."""
    ends = np.array([result.interval(0.999)[name] for result in results])
    initial = results[0].model.initial
    margin, column = 0.1 * np.ptp(ends) or 0.5, initial.names.index(name)
    return max(ends.min() - margin, initial.low[column]), min(
        ends.max() + margin, initial.high[column]
    )


def _axis(name: str, unit: str | None, ends: FloatArray) -> tuple[str, float]:
    """An axis's label, and the factor that its unit's prefix takes out: GPa for 2e11 Pa."""
    power = 3 * int(np.floor(np.log10(np.abs(ends).max()) / 3))
    if unit in _PREFIXED and power in _PREFIXES:
        return f"{name} ({_PREFIXES[power]}{unit})", 10.0**power
    return f"{name} ({unit})" if unit else name, 1.0


def _mass(result: Prior, names: Sequence[str], limits: FloatArray) -> FloatArray:
    """The probability in each cell of a grid: a kernel estimate, reflected at the edges."""
    from scipy.ndimage import gaussian_filter

    points = result.values[:, [result.names.index(name) for name in names]]
    mass, _ = np.histogramdd(points, BINS, limits.tolist(), weights=result.weights)
    cells = np.array([result.sd[name] for name in names]) / np.ptp(limits, axis=1) * BINS
    # Under Scott's bandwidth: the samples are evenly spread, and more would blur a narrow ridge.
    return gaussian_filter(mass, np.maximum(0.7 * cells * result.effective_size ** (-1 / 6), 1.0))


def _levels(mass: FloatArray) -> FloatArray:
    """The heights above which lie each of `SHARES`, and one above the peak."""
    ordered = np.sort(mass, axis=None)[::-1]
    heights = ordered[np.searchsorted(np.cumsum(ordered), np.array(SHARES) * ordered.sum())]
    return np.append(heights, ordered[0]) * (1 + 1e-9 * np.arange(len(SHARES) + 1))
