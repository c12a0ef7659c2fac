import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

from uqpop import UqpopError
from uqpop.data import cells, read_chunks, read_table

CLEAN = "id,length,load\n007,0.95,1250.5\nNA,1.234,12000\nB4,,-0.5\n"
EXPECTED = pd.DataFrame(
    {"length": [0.95, 1.234, np.nan], "load": [1250.5, 12000, -0.5]},
    pd.Index(["007", "NA", "B4"], name="id"),
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_NAMES = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "aligned": "id   length  load\n007  0.95    1250.5\nNA   1.234   12000\nB4   NaN     -0.5\n",
    "decimal commas": EUROPEAN,
    "grouped": EUROPEAN.replace("1250", "1.250").replace("12000", "12\u00a0000"),
    "separator line": "sep=;\n" + EUROPEAN,
    "title": "Tensile tests, 2024\nLoad,20.5\n\n" + CLEAN,
    "wide title": "Tests,by the lab,in May\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "units row": CLEAN.replace("load\n", "load\n,mm,kN/m^2\n"),
    "comments": "# made on Monday\n" + CLEAN + "# end\n",
    "joined files": CLEAN.replace("B4", "id,length,load\nB4"),
    "other spellings": CLEAN.replace("-0.5", "−5D-1").replace(",,", ",n/a,"),
}
OTHER_NAMES = {
    "case": CLEAN.replace("id,length,load", "ID, Length ,LOAD"),
    "units in header": CLEAN.replace("length,load", "length (mm),load [kN]"),
    "extra and moved": 'load,note,id,length\n1250.5,"a, b",007,0.95\n12000,,NA,1.234\n-0.5,?,B4,\n',
}


def read(path, **options):
    return read_table(path, ["length", "load"], identifier="id", **options)


@pytest.mark.parametrize("form", SAME_NAMES | OTHER_NAMES)
def test_ordinary_files_give_the_clean_table(saved, form):
    assert_frame_equal(read(saved((SAME_NAMES | OTHER_NAMES)[form])), EXPECTED)


@pytest.mark.parametrize("form", SAME_NAMES)
def test_the_header_and_the_numbers_are_found_without_any_names(saved, form):
    assert_frame_equal(read_table(saved(SAME_NAMES[form])).set_index("id"), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.95", "about 1"), 'row 2, column "length": "about 1" is not a number'),
        (CLEAN.replace("0.95", "0,95"), "row 2: the header has 3 cells, but this row has 4"),
        (CLEAN.replace("B4,,", "B4,"), "row 4: the header has 3 cells, but this row has 2"),
        (CLEAN.replace("0.95", '"0,95"'), 'row 2, column "length": "0,95" has a decimal comma'),
        (CLEAN.replace("12000", '"12,000"'), 'row 3, column "load": "12,000" is ambiguous'),
        ("id;length;load\nA;1.234;5\n", 'row 2, column "length": "1.234" is ambiguous'),
        ("id;length;load\nA;0,5;1.234\n", '"1.234" is ambiguous'),
        (CLEAN.replace("length", "lenght"), 'Unknown column "length". Did you mean "lenght"'),
        ("id,Length,LENGTH,load\nA,1,2,3\n", 'columns 2 and 3 are both "length"'),
        (CLEAN.replace("NA,", "007,"), 'row 3, column "id": "007" is already above'),
        (CLEAN.replace("NA,", ","), 'row 3, column "id": it is empty'),
        (CLEAN + "Total,2.184,13250\n", 'row 5: "Total" looks like a summary'),
        (CLEAN.replace("NA,", '"NA,'), "stray quotation mark"),
        ("id,length,load\nA,failed,failed\n", 'row 2, column "length": "failed"'),
        ("1,2,3\n4,5,6\n", "no row of column names"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_row_and_column(saved, text, message):
    with pytest.raises(UqpopError, match=rf"table\.csv.*{message}"):
        read(saved(text))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_option_settles_an_ambiguous_number(saved, decimal, value):
    assert read_table(saved("x;y\n1,234;5\n"), decimal=decimal)["x"][0] == value


def test_one_column_with_decimal_commas_is_one_column(saved):
    for columns in (None, ["x"]):
        assert read_table(saved("x\n1,5\n2,25\n"), columns)["x"].tolist() == [1.5, 2.25]


def test_another_encoding_must_be_named(saved):
    path = saved(CLEAN.replace("B4", "Bé"), "cp1252")
    with pytest.raises(UqpopError, match="option encoding"):
        read(path)
    assert read(path, encoding="cp1252").index[-1] == "Bé"


def test_a_stated_unit_must_be_the_expected_one(saved):
    for form in (SAME_NAMES["units row"], OTHER_NAMES["units in header"]):
        assert read(saved(form), units={"length": "mm"}).attrs["units"]["length"] == "mm"
        with pytest.raises(UqpopError, match='"length" is in mm, but m is expected'):
            read(saved(form), units={"length": "m"})


def test_an_unmeasured_individual_named_like_a_unit_is_no_row_of_units(saved):
    assert read(saved("id,length,load\nA,-,\n7,1,2\n")).index.tolist() == ["A", "7"]
    assert read_table(saved("id,length\nA,\nB,1\n"))["id"].tolist() == ["A", "B"]


def test_names_that_differ_only_in_case_stay_apart_and_a_curve_names_its_columns(saved):
    table = read_table(saved("U[10],K,u[2],k\n1,2,3,4\n"), ["k", "K", "u"], optional=["v"])
    assert list(table.iloc[0].items()) == [("k", 4), ("K", 2), ("u[2]", 3), ("u[10]", 1)]


def test_faults_can_be_kept_beside_the_good_rows(saved):
    table = read(saved(CLEAN.replace("1.234", "#DIV/0!")), faults="fault")
    assert table["fault"].str[:22].tolist() == ["", 'row 3, column "length"', ""]
    assert table["load"].tolist() == EXPECTED["load"].tolist()


def test_pieces_join_to_the_whole_and_faults_keep_their_row_numbers(saved, monkeypatch):
    monkeypatch.setattr(cells, "CELLS_PER_BLOCK", 3)
    pieces = list(read_chunks(saved(EUROPEAN), ["length", "load"], identifier="id"))
    assert len(pieces) == 3
    assert_frame_equal(pd.concat(pieces), EXPECTED)
    with pytest.raises(UqpopError, match='row 5, column "id": "NA" is already above'):
        list(read_chunks(saved(CLEAN + "NA,1,2\n"), ["load"], identifier="id"))


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    book = Workbook()
    book.active.append(["Notes", "none"])
    sheet = book.create_sheet("Data")
    rows = [["Tests"], [], ["ID", "Length", "Load"], [7, 0.95, 1250.5], ["NA", 1.234, "12000"]]
    for row in [*rows, ["B4", None, -0.5]]:
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.save(path := tmp_path / "book.xlsx")
    assert_frame_equal(read(path), EXPECTED)
    assert_frame_equal(read(path, decimal=","), EXPECTED)
    book.copy_worksheet(sheet)["C4"] = "=1+1"
    book.save(path)
    with pytest.raises(UqpopError, match="option sheet"):
        read(path)
    with pytest.raises(UqpopError, match=r'row 4, column "length": "=1\+1" is not a number'):
        read(path, sheet="Data Copy")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.xls", "a.csv"])
def test_a_damaged_or_absent_file_is_refused_by_name(tmp_path, name):
    for _ in range(2):
        with pytest.raises(UqpopError, match=name):
            read(tmp_path / name)
        (tmp_path / name).write_bytes(b"PK\x03\x04\xff\xfe")


LONG = "id,t,u,dose\nB,0.2,4,9\nA,0.1,1,8\nA,0.30000001,3,\nA,0.7,7,8\n"


def read_long(path, at, **options):
    return read_table(path, ["dose"], identifier="id", position="t", at={"u": at}, **options)


def test_a_long_table_fills_a_curve_or_named_outputs(saved):
    curve = read_long(saved(LONG), [0.3, 0.1, 0.2])
    assert list(curve) == ["dose", "u[0]", "u[1]", "u[2]"]
    assert curve.index.tolist() == ["B", "A"]
    np.testing.assert_equal(curve.to_numpy(), [[9, np.nan, np.nan, 4], [8, 3, 1, np.nan]])
    assert read_long(saved(LONG), {"late": 0.7}).loc["A"].to_dict() == {"dose": 8, "late": 7}
    named = read_long(saved("id,t,u,dose\nA,Axial,1,8\nA,lateral,2,8\n"), ["lateral", "axial"])
    assert named.loc["A"].to_dict() == {"dose": 8, "lateral": 2, "axial": 1}


def test_repeats_become_further_rows_only_when_declared(saved):
    path = saved(LONG + "A,0.1,1.5,8\n")
    with pytest.raises(UqpopError, match=r"row 6.*option repeats"):
        read_long(path, [0.1, 0.3])
    table = read_long(path, [0.1, 0.3], repeats=True)
    np.testing.assert_equal(table.loc["A"].to_numpy(), [[8, 1, 3], [8, 1.5, np.nan]])


def test_an_identifier_in_another_case_does_not_split_its_individual(saved):
    with pytest.raises(UqpopError, match='row 6, column "id": "b" is written "B" above'):
        read_long(saved(LONG + "b,0.1,1,4\n"), [0.1])


def test_a_long_table_refuses_a_changing_condition_and_positions_that_it_lacks(saved):
    with pytest.raises(UqpopError, match='row 6, column "dose": it changes within "B"'):
        read_long(saved(LONG + "B,0.1,1,5\n"), [0.1])
    with pytest.raises(UqpopError, match='no row has "t" at "100"'):
        read_long(saved(LONG), [100])


DAKOTA = """%eval_id interface              a              b              y 
1            NO_ID   0.1234567891   1.234e-05   10.12348147 
2            NO_ID          -0.75         0.5         10.25 
"""  # noqa: W291


@pytest.mark.parametrize("counter", ["%eval_id", "%mcmc_id"])
@pytest.mark.parametrize("interface", ["NO_ID", "1"])
def test_a_dakota_table_is_named_by_its_counter_and_has_only_its_variables(
    saved, counter, interface
):
    path = saved(DAKOTA.replace("%eval_id", counter).replace("NO_ID", interface))
    table = read_table(path)
    assert (table.index.name, table.index.tolist()) == (counter, ["1", "2"])
    assert table.loc["2"].to_dict() == {"a": -0.75, "b": 0.5, "y": 10.25}
    for name in counter, counter[1:]:
        assert_frame_equal(read_table(path, identifier=name), table.rename_axis(name))


def test_dakotas_shorter_headers_are_read_too(saved):
    assert read_table(saved("%a b y\n1 2 3\n"), ["a", "y"]).loc[0].to_dict() == {"a": 1, "y": 3}
    assert list(read_table(saved("%interface a y\nNO_ID 2 3\n"))) == ["a", "y"]
    assert list(read_table(saved("%eval_id a y\n1 2 3\n1 4 5\n"))) == ["a", "y"]


INSPECTIONS = "serial,supplier,lot,hours,depth\n007,Acme,1,100,0.1\n007,Acme,1,250,0.3\n8,,2,90,\n"


def test_inspections_keep_a_row_each_under_their_serial_with_their_categories(saved):
    table = read_table(saved(INSPECTIONS), identifier="serial", repeats=True)
    assert (table.index.name, table.index.tolist()) == ("serial", ["007", "007", "8"])
    assert table["supplier"].tolist() == ["Acme", "Acme", ""]
    np.testing.assert_equal(table["depth"].to_numpy(), [0.1, 0.3, np.nan])


def test_covariates_are_numbers_or_categories_and_text_is_always_text(saved):
    table = read_table(saved(INSPECTIONS), ["depth"], covariates=["Supplier", "hours"], text="lot")
    assert table.loc[0].to_dict() == {"depth": 0.1, "lot": "1", "Supplier": "Acme", "hours": 100}
