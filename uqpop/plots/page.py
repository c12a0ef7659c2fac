"""One HTML file that needs nothing else. It is built as a tree, so all text stays text."""

import warnings
from base64 import b64encode
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from uqpop.display import visible
from uqpop.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE = Path(__file__).with_name("page.css")
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
MOST_CHARACTERS = 1500


class Cell(NamedTuple):
    """A table's cell: its text, a smaller line below, and its class in the style sheet."""

    text: str
    below: str = ""
    kind: str = ""


def add(parent: Element, tag: str, text: object = "", kind: str = "", **attributes: str) -> Element:
    """A new last child of `parent`, with this text and this class."""
    child = SubElement(parent, tag, attributes | ({"class": kind} if kind else {}))
    whole = str(text)
    child.text = visible(whole[:MOST_CHARACTERS]) + "…" * (len(whole) > MOST_CHARACTERS)
    return child


class Page:
    """A page with a title, to which sections are added in order."""

    def __init__(self, title: str) -> None:
        self.root = Element("html", lang="en")
        head = add(self.root, "head")
        add(head, "meta", charset="utf-8")
        SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": POLICY})
        add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
        add(head, "title", title)
        SubElement(head, "style").text = STYLE.read_text(encoding="utf-8")
        self.main = add(add(self.root, "body"), "main")
        add(self.main, "h1", title)

    def section(self, name: str, heading: str) -> Element:
        """A new last section, which `#name` links to."""
        section = add(self.main, "section", id=name)
        add(section, "h2", heading)
        return section

    def save(self, path: PathLike) -> None:
        """Write the page atomically."""
        text = "<!DOCTYPE html>\n" + tostring(self.root, "unicode", method="html") + "\n"
        with atomic_path(path) as scratch:
            scratch.write_text(text, encoding="utf-8")


def add_table(
    parent: Element,
    header: Sequence[Cell | str],
    rows: Iterable[Sequence[Cell | str]],
    kind: str = "",
) -> None:
    """A table whose first column names its rows. `header` may be empty."""
    table = add(add(parent, "div", kind="scroll"), "table", kind=kind)
    if header:
        line = add(add(table, "thead"), "tr")
        for cell in header:
            _add_cell(line, "th", cell, scope="col")
    body = add(table, "tbody")
    for first, *others in rows:
        _add_cell(line := add(body, "tr"), "th", first, scope="row")
        for cell in others:
            _add_cell(line, "td", cell)


def _add_cell(line: Element, tag: str, given: Cell | str, **attributes: str) -> None:
    cell = Cell(given) if isinstance(given, str) else given
    element = add(line, tag, cell.text, cell.kind, **attributes)
    if cell.below:
        add(element, "small", cell.below)


def add_figure(parent: Element, figure: "Figure", caption: str) -> None:
    """A figure as SVG inside the page. The browser draws its text, and so in any script."""
    from matplotlib import rc_context

    buffer = BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "uqpop", "svg.image_inline": True}
    with rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + b64encode(buffer.getvalue()).decode()
    holder = add(parent, "figure")
    add(holder, "img", src=source, alt=visible(caption.partition(". ")[0][:MOST_CHARACTERS]))
    add(holder, "figcaption", caption)
