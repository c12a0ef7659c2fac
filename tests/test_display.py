import copy

import pytest

from uqpop import UqpopError
from uqpop.display import ByName, Printable, number


class Table(Printable):
    def __init__(self, rows):
        self.rows = rows

    def _display(self):
        return "A <title>", [["name", "mean"], *self.rows], ["a & b"]


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (1.9497123e11, None, "1.95e+11"),
        (300.01234, 0.003, "300.0123"),
        (-300.01234, -0.003, "-300.0123"),
        (0.123456, 10, "0.1235"),
        (-0.0, 1, "0"),
        (1.5, float("nan"), "1.5"),
        (float("inf"), 1, "inf"),
    ],
)
def test_a_number_shows_the_digits_that_its_spread_warrants(value, spread, text):
    assert number(value, spread) == text


def test_a_missing_name_is_explained_and_is_still_a_key_error():
    means = copy.deepcopy(ByName({"axial": 1}, {"life": "It has no mean."}))
    with pytest.raises(KeyError, match='Did you mean "axial"'):
        means["Axial"]
    with pytest.raises(UqpopError, match="no mean"):
        means["life"]
    assert means.get("life") is None


def test_a_table_lines_up_its_columns():
    lines = repr(Table([["E", "1"], ["length", "12.25"]])).splitlines()
    assert lines == ["A <title>", "  name     mean", "  E           1", "  length  12.25", "a & b"]


def test_a_long_table_says_how_many_rows_it_leaves_out():
    lines = repr(Table([[f"u[{index}]", "0"] for index in range(2030)])).splitlines()
    assert lines[-3].split()[0] == "u[29]"
    assert lines[-2] == "... and 2,000 more rows"


def test_text_stays_text_in_a_notebook():
    page = Table([["<script>", "1"]])._repr_html_()
    assert all(text in page for text in ("&lt;script&gt;", "&lt;title&gt;", "a &amp; b"))
    assert "<script>" not in page


def test_a_printed_table_shows_control_characters_and_keeps_unusual_spaces():
    lines = repr(Table([["a\x1b[2J\nb", "1\u00a0000"]])).splitlines()
    assert lines[2] == "  a\\x1b[2J\\nb  1\u00a0000"
