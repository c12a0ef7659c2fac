"""What the pictures share: colours, figures, and axes labelled with names and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.display import visible
from uqpop.errors import UqpopError, require_known

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart with any colour vision. Whatever differs in colour also
# differs in line style, marker or lightness, so that it can be read in grey.
BLUE, ORANGE, RED, GREY = "#0072b2", "#e69f00", "#d55e00", "#666666"
PALE, LIGHT = "#d3e3f3", "#79b0d8"

# More panels than this are too small to read, and slow to draw.
MOST_PANELS, PANELS_BY_DEFAULT = 36, 12
MOST_CHARACTERS = 36
# A positive quantity whose range spans more than this factor is shown by its logarithm.
WIDEST_LINEAR = 300.0
_PREFIXES = {3: "k", 6: "M", 9: "G", -3: "m", -6: "µ", -9: "n"}
_PREFIXED = ("Pa", "m", "N", "s", "V", "A", "W", "J", "Hz")


def plain(text: object) -> str:
    """A user's text, short enough for a label, in a form that matplotlib draws as typed."""
    shown, half = visible(text), MOST_CHARACTERS // 2
    if len(shown) > MOST_CHARACTERS:
        shown = f"{shown[:half]}…{shown[-half:]}"
    return shown.replace("$", r"\$")


def unit_of(name: str, units: Mapping[str, str]) -> str:
    """The unit of a quantity, or of the curve that it is a column of; "" if there is none."""
    return units.get(name) or units.get(name.rpartition("[")[0], "")


def prefixed(unit: str, size: float) -> tuple[str, float]:
    """The unit that suits values of this size, and its factor: GPa and 1e9 for 2e11 Pa."""
    power = 3 * int(np.floor(np.log10(size) / 3)) if 0 < size < np.inf else 0
    if unit in _PREFIXED and power in _PREFIXES:
        return _PREFIXES[power] + unit, 10.0**power
    return unit, 1.0


@dataclass(frozen=True)
class Scale:
    """How a quantity lies along an axis: in GPa if it is 2e11 Pa, or by its logarithm."""

    label: str
    factor: float = 1.0
    logarithmic: bool = False

    @classmethod
    def of(cls, name: str, unit: str, ends: Any, may_be_logarithmic: bool = False) -> "Scale":
        """The scale for values that reach as far as `ends`."""
        ends = np.asarray(ends, float)
        ends = ends[np.isfinite(ends)]
        size = np.abs(ends).max(initial=0.0) or 1.0
        wide = may_be_logarithmic and 0 < ends.min(initial=size) < size / WIDEST_LINEAR
        unit, factor = (unit, 1.0) if wide else prefixed(unit, size)
        label = "log₁₀ " * bool(wide) + plain(name) + (f" ({plain(unit)})" if unit else "")
        return cls(label, factor, bool(wide))

    def __call__(self, values: Any) -> FloatArray:
        if self.logarithmic:
            return np.log10(np.maximum(values, np.finfo(float).tiny))
        return np.asarray(values, float) / self.factor


def chosen(asked: Sequence[str] | str | None, known: Sequence[str], kind: str) -> list[str]:
    """The names that were asked for, checked; by default, the first of those known."""
    if asked is None:
        return list(known[:PANELS_BY_DEFAULT])
    names = list(asked) if np.iterable(asked) and not isinstance(asked, str) else [asked]
    require_known(names, known, kind)
    names = list(dict.fromkeys(names))
    if not 0 < len(names) <= MOST_PANELS:
        raise UqpopError(f"A picture takes 1 to {MOST_PANELS} {kind}s, not {len(names)}.")
    return list(map(str, names))


def new_figure(width: float, height: float) -> "Figure":
    """An empty figure of this size in inches, which shows itself in a notebook."""
    from uqpop.plots.picture import Picture

    return Picture(figsize=(width, height), layout="constrained")


def grid(
    count: int, columns: int = 3, size: tuple[float, float] = (3.4, 2.8)
) -> tuple["Figure", list["Axes"]]:
    """A figure of `count` panels in even rows, with room for a title and a legend."""
    rows = ceil(count / columns)
    columns = ceil(count / rows)
    figure = new_figure(max(size[0] * columns, 6.0), size[1] * rows + 0.8)
    places = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(places[index]) for index in range(count)]


def finish(figure: "Figure", title: str, shown: int = 0, known: int = 0) -> "Figure":
    """Tidy the axes, and add the title and one legend of all that is labelled in any panel."""
    keys: dict[str, Any] = {}
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            keys.setdefault(label, handle)
    figure.suptitle(title + f" ({shown} of {known:,} shown)" * (shown < known), fontsize=12)
    if keys:
        columns = max(2, int(figure.get_figwidth() / (0.5 + 0.07 * max(map(len, keys)))))
        figure.legend(
            keys.values(),
            keys,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=9,
        )
    return figure
