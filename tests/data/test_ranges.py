import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook
from pandas.testing import assert_frame_equal

from uqpop import UqpopError
from uqpop.data import read_chunks, read_table, write_chunks, write_table

ABOVE, BELOW, BETWEEN = pd.Interval(5000, np.inf), pd.Interval(-np.inf, 0.1), pd.Interval(-1.5, 2)


@pytest.mark.parametrize("columns", [None, ["y"]])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, ABOVE) for cell in (">5000", "> 5 000", ">=5e3", "≥ 5000,0", "(5000, inf]")),
        *((cell, BELOW) for cell in ("<0.1", "< 0,1", "<=.1", "≤0,1")),
        *(
            (cell, BETWEEN)
            for cell in (
                "-1.5 to 2",
                "−1,5 – 2",
                "-1.5..2",
                "-1.5\xa0to\xa02",
                "[-1.5,2]",
                "[-1,5; 2]",
            )
        ),
        ("2 to 2", 2),
    ],
)
def test_a_range_is_read_as_an_interval(saved, columns, cell, expected):
    table = read_table(saved(f'id;y\nA;"{cell}"\nB;7\nC;\n'), columns, identifier="id")
    assert table["y"].tolist()[:2] == [expected, 7]
    assert np.isnan(table["y"]["C"])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("5 to 3", "has its ends swapped"),
        ("[5, 3]", "has its ends swapped"),
        (">5,000", "is ambiguous"),
        ("<0,1", "has a decimal comma"),
        ("<LOD", "is not a number"),
        ("3-5", "is not a number"),
    ],
)
def test_a_bad_range_is_refused_by_row_and_column(saved, cell, message):
    with pytest.raises(UqpopError, match=f'row 4, column "y": .*{message}'):
        read_table(saved(f'y\n1.5\n2.5\n"{cell}"\n'), ["y"])


@pytest.mark.parametrize("flag", ["TRUE", "yes", "1", "1.0", "x", "Running"])
def test_a_flag_makes_a_reading_a_lower_bound(saved, flag):
    path = saved(f"life,running\n5000,{flag}\n>5000,{flag}\n31,no\n42,\n53,0\n,{flag}\n")
    options = {"censored": {"life": "running"}}
    for table in read_table(path, **options), next(read_chunks(path, ["life"], **options)):
        assert list(table) == ["life"]
        assert table["life"].tolist()[:5] == [ABOVE, ABOVE, 31, 42, 53]
        assert np.isnan(table["life"][5])


@pytest.mark.parametrize(
    ("row", "censored", "message"),
    [
        ("5,maybe", {"life": "running"}, 'row 2, column "running": "maybe" is neither yes nor no'),
        ("<5,yes", {"life": "running"}, 'row 2, column "life": it has an upper end'),
        ("5,yes", {"life": "alive"}, 'Unknown column "alive"'),
        ("5,yes", {"life": "life"}, "censored must map"),
        ("5,yes", "running", "censored must map"),
    ],
)
def test_bad_flags_are_refused(saved, row, censored, message):
    with pytest.raises(UqpopError, match=message):
        read_table(saved(f"life,running\n{row}\n"), censored=censored)


def test_flags_in_parquet_may_be_booleans(tmp_path):
    pd.DataFrame({"life": [5000, 9], "on": [True, False]}).to_parquet(
        path := tmp_path / "t.parquet"
    )
    assert read_table(path, censored={"life": "on"})["life"].tolist() == [ABOVE, 9]


def test_a_long_table_carries_its_ranges_to_their_columns(saved):
    path = saved("id,t,c\nA,1,4\nA,2,<0.1\nB,1,5\n")
    table = read_table(path, identifier="id", position="t", at={"c": [1, 2]})
    assert table.loc["A"].tolist() == [4, BELOW]
    assert table.dtypes.tolist() == [float, object]


numbers = st.floats(allow_nan=False, allow_infinity=False)
ends = st.lists(numbers | st.sampled_from([-np.inf, np.inf]), min_size=2, max_size=2, unique=True)
intervals = ends.map(lambda pair: pd.Interval(*sorted(pair)))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(first=intervals, rest=st.lists(intervals | numbers | st.just(np.nan), max_size=2))
def test_ranges_read_back_as_they_were_written(tmp_path_factory, suffix, first, rest):
    index = pd.Index(list("123")[: len(rest) + 1], name="id")
    table = pd.DataFrame({"y": [first, *rest]}, index, dtype=object)
    write_table(table, path := tmp_path_factory.mktemp("t") / f"table.{suffix}")
    assert read_table(path, identifier="id")["y"].fillna("").equals(table["y"].fillna(""))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_ranges_may_first_appear_in_a_later_piece(tmp_path, suffix):
    pieces = [pd.DataFrame({"y": cells}) for cells in ([1.5], [ABOVE, -2.0], [3.5])]
    write_chunks(pieces, path := tmp_path / f"t.{suffix}")
    assert_frame_equal(read_table(path), pd.concat(pieces, ignore_index=True))


def test_a_spreadsheet_gets_numbers_as_numbers_and_no_formula(tmp_path):
    table = pd.DataFrame({"y": [ABOVE, -2.5, BETWEEN]})
    write_table(table, tmp_path / "t.xlsx")
    column = load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [cell.value for cell in column] == ["y", ">5000", -2.5, "-1.5 to 2"]
    write_table(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[2:] == ['"-2.5"', '"\'-1.5 to 2"']
