"""The report as one HTML file that needs nothing else. The templates escape all text."""

import warnings
from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from uqpop.display import visible
from uqpop.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A cell of a user's table may be any length, and a page must stay short.
MOST_CHARACTERS = 1500


class Cell(NamedTuple):
    """A table's cell: its text, a smaller line below, and its class in the style sheet."""

    text: str
    below: str = ""
    kind: str = ""


def write_page(path: PathLike, content: dict[str, Any]) -> None:
    """Fill `templates/report.html` with this content, and save it atomically."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"svg": _svg, "thousands": "{:,}".format}
    text = environment.get_template("report.html").render(content)
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def _shown(value: object) -> object:
    """Any value that a template prints, without control characters and cut to length."""
    if hasattr(value, "__html__"):
        return value
    text = str(value)
    return visible(text[:MOST_CHARACTERS]) + "…" * (len(text) > MOST_CHARACTERS)


def _svg(figure: "Figure") -> str:
    """A figure as SVG in base 64. The browser draws its text, and so in any script."""
    from matplotlib import rc_context

    buffer = BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "uqpop", "svg.image_inline": True}
    with rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return b64encode(buffer.getvalue()).decode()
