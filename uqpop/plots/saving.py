"""Saving a figure."""

from pathlib import Path
from typing import TYPE_CHECKING

from uqpop.errors import require_known
from uqpop.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 110


def save_figure(figure: "Figure", path: PathLike) -> None:
    """Write a figure, replacing any file at `path` only once the new one is complete.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
    path : path
        A name that ends in `.png`, `.svg` or `.pdf`.

    Examples
    --------
    >>> from uqpop.report import save_figure
    >>> save_figure(posterior.plot(parameters=["rate"]), "rate.svg")
    """
    require_known([Path(path).suffix.lower()], [".png", ".svg", ".pdf"], "kind of picture")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=DOTS_PER_INCH)
