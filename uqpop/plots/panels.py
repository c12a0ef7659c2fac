"""Figure 9 of White and others (2024): the prior and both posteriors, on two parameters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from uqpop.errors import UqpopError
from uqpop.inference import Posterior
from uqpop.plots import style
from uqpop.plots.corner import Quantity
from uqpop.plots.densities import plane

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The shares of probability inside the contours, and one hue from light to dark.
SHARES = (0.99, 0.9, 0.5)
COLOURS = (style.PALE, style.LIGHT, style.BLUE)
_MEAN: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "white", "mec": "black", "label": "mean"}


def three_panels(posterior: Posterior, parameters: Sequence[str] | None = None) -> "Figure":
    """The population prior, the standard posterior and the population posterior, side by side.

    Parameters
    ----------
    posterior : Posterior
    parameters : list of str, optional
        The two to show; by default, the first two.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from uqpop.report import three_panels
    >>> figure = three_panels(posterior)
    """
    from matplotlib.patches import Patch

    known = posterior.prior.names
    names = style.chosen(known[:2] if parameters is None else parameters, known, "parameter")
    if len(names) != 2:
        raise UqpopError(f"The picture needs two parameters, not {names}.")
    last = "Population posterior" if posterior.status == "ok" else "Atypical: standard posterior"
    panels = {
        "Population prior": posterior.prior,
        "Standard posterior": posterior.standard,
        last: posterior,
    }
    across, up = (Quantity.of(name, panels) for name in names)
    figure = style.new_figure(10, 3.8)
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    for axis, (title, result) in zip(axes, panels.items(), strict=True):
        regions = plane(across.marginals[title], up.marginals[title], SHARES)
        axis.contourf(*regions, colors=COLOURS)
        axis.plot(across.scale(result.mean[names[0]]), up.scale(result.mean[names[1]]), **_MEAN)
        axis.set_title(f"{title}\nKL {result.kl:.2f} nats", fontsize=11)
        axis.set(xlabel=across.scale.label, xlim=across.limits, ylim=up.limits)
    axes[0].set_ylabel(up.scale.label)
    keys = [Patch(color=c, label=f"{s:.0%} region") for s, c in zip(SHARES, COLOURS, strict=True)]
    figure.legend(
        handles=[*keys[::-1], *axes[0].lines], loc="outside lower center", ncols=4, frameon=False
    )
    return figure
