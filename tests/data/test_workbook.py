import re
import zipfile

import pytest
from openpyxl import Workbook
from xlsxwriter import Workbook as Writer

from uqpop import UqpopError
from uqpop.data import read_table

ROWS = [["id", "celsius", "depth"], ["A1", 80, 0.11], ["A2", None, 0.12], ["A3", None, 0.17]]


@pytest.fixture
def sheet():
    sheet = Workbook().active
    for row in [*ROWS, ["B1", 130, 0.31], ["B2", None, None]]:
        sheet.append(row)
    return sheet


@pytest.fixture
def read(sheet, tmp_path):
    def save_and_read(*arguments, **options):
        sheet.parent.save(tmp_path / "book.xlsx")
        return read_table(tmp_path / "book.xlsx", *arguments, identifier="id", **options)

    return save_and_read


def test_a_merged_value_is_in_each_of_its_rows(sheet, read):
    sheet.merge_cells("B2:B4")
    sheet.merge_cells("B5:B6")
    assert read()["celsius"].tolist() == [80, 80, 80, 130, 130]
    sheet.merge_cells("A2:A4")
    assert read(repeats=True).index.tolist() == ["A1", "A1", "A1", "B1", "B2"]


def test_a_merged_title_or_header_is_not_taken_for_data(sheet, read):
    sheet.insert_rows(2)
    sheet.insert_rows(1)
    sheet["A1"], sheet["B3"], sheet["C3"] = "Wear tests", "°C", "mm"
    for cells in "A1:C1", "A2:A3", "B4:B6":
        sheet.merge_cells(cells)
    table = read(["celsius", "depth"])
    assert table["celsius"].tolist()[:4] == [80, 80, 80, 130]
    assert table.attrs["units"] == {"celsius": "°C", "depth": "mm"}


def test_percentages_and_hidden_cells_are_read_and_stated(sheet, read):
    sheet["B2"].number_format = '0"%"'  # only a label
    assert read().attrs["notes"] == []
    sheet["C3"].number_format = "0.0%"
    sheet.row_dimensions[3].hidden = sheet.row_dimensions[5].hidden = True
    sheet.row_dimensions[40].hidden = sheet.column_dimensions["B"].hidden = True
    percent, rows, columns = (table := read()).attrs["notes"]
    assert table["depth"].tolist()[:4] == [0.11, 0.12, 0.17, 0.31]
    assert percent.endswith('5% is 0.05: "depth".')
    assert "filtered rows were read too: rows 3, 5." in rows
    assert '"celsius"' in columns
    assert len(read(["depth"]).attrs["notes"]) == 2
    with pytest.raises(UqpopError, match='"depth" is expected in %'):
        read(units={"depth": "%"})


def with_formulas(path, results, calculation=None):
    """XlsxWriter cannot calculate. It saves the result that it is given, by default 0."""
    with Writer(path) as book:
        book.add_worksheet("Notes")
        sheet = book.add_worksheet("Data")
        sheet.write_row(0, 0, ["a", "b"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, 3 * row - 3)
            sheet.write_formula(row, 1, f"=2*A{row + 1}", None, result)
    if calculation:
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, re.sub(rb"<calcPr[^>]*>", calculation, content))
    return path


@pytest.mark.parametrize(
    "calculation", [None, b'<calcPr iterate="false"/>'], ids=["new", "resaved"]
)
@pytest.mark.parametrize("columns", [None, ["b"]])
def test_a_formula_saved_as_zero_without_being_calculated_is_bad(tmp_path, calculation, columns):
    path = with_formulas(tmp_path / "book.xlsx", [0, 0], calculation)
    with pytest.raises(UqpopError, match=r'row 2, column "b": "=2\*A2".*never calculated'):
        read_table(path, columns)
    assert read_table(path, ["a"])["a"].tolist() == [0, 3]


@pytest.mark.parametrize("calculation", [b'<calcPr calcId="191029"/>', b"<calcPr/>"])
def test_a_calculated_zero_is_a_reading(tmp_path, calculation):
    path = with_formulas(tmp_path / "book.xlsx", [0, 6], calculation)
    assert read_table(path)["b"].tolist() == [0, 6]
