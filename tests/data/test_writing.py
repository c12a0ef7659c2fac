import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook
from pandas.testing import assert_frame_equal

from uqpop import UqpopError
from uqpop.data import read_table, write_chunks, write_table

SUFFIXES = ["csv", "tsv", "xlsx", "parquet"]
TEXTS = ["007", "=1+1", "+A1", "-A1", "@SUM(1)", "'=kept", "NA", "1e5"]
identifiers = st.text("=+-@'\",;|\t\n 07eNA#é.", min_size=1, max_size=6).map(str.strip).filter(bool)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(rows=st.dictionaries(identifiers, st.tuples(st.floats(), st.floats()), max_size=5))
def test_what_is_written_reads_back_the_same(tmp_path_factory, suffix, rows):
    index = pd.Index(list(rows), dtype=str, name="id")
    table = pd.DataFrame(list(rows.values()), index, ["u[0,1]", "=b"], dtype=float)
    write_table(table, path := tmp_path_factory.mktemp("t") / f"table.{suffix}")
    # Among all tables are those whose last row is the others' mean or maximum.
    back = read_table(path, identifier="id", keep_summaries=True)
    assert_frame_equal(back, table, check_exact=True)


def test_no_text_becomes_a_formula_or_a_number(tmp_path):
    table = pd.DataFrame({"=name": TEXTS, "x": -1.5})
    write_table(table, tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows[1] == ["007", -1.5]
    assert not any(row[0].startswith(("=", "+", "-", "@")) for row in rows)
    write_table(table, tmp_path / "t.xlsx")
    column = load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [
        (t, "s") for t in ["=name", *TEXTS]
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pieces_are_joined_and_a_failure_leaves_the_old_file(tmp_path, suffix):
    path, piece = tmp_path / f"t.{suffix}", pd.DataFrame({"x": [1.5, 2.5]})
    write_chunks([piece, piece + 2], path)
    with pytest.raises(UqpopError, match="pieces differ"):
        write_chunks([piece, piece.rename(columns={"x": "y"})], path)
    assert read_table(path)["x"].tolist() == [1.5, 2.5, 3.5, 4.5]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize(
    ("name", "last", "marked"),
    [("gap (µm)", "B", True), ("gap", "80 °C", True), ("gap", "B", False)],
)
def test_a_file_beyond_ascii_has_the_mark_by_which_excel_knows_utf8(
    tmp_path, suffix, name, last, marked
):
    pieces = [pd.DataFrame({name: [1.5], "lot": [lot]}) for lot in ("A", last)]
    write_chunks(pieces, path := tmp_path / f"t.{suffix}")
    assert path.read_bytes().startswith(b'\xef\xbb\xbf"' if marked else b'"')
    assert_frame_equal(read_table(path), pd.concat(pieces, ignore_index=True))
    assert list(tmp_path.iterdir()) == [path]
