import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from openpyxl import Workbook

from uqpop.study import run_stage

MARKUP = "<img src=x onerror=document.title=1>&amp;</td>"
# The report is shown in a frame beside a script, since it holds no script and allows none.
INSPECTOR = """<iframe src="report.html" width="400" onload="
const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
document.body.textContent = JSON.stringify({
  title: page.title,
  sections: all('section').map(section => section.id),
  rows: all('#answer tbody tr').map(row => [...row.cells].map(cell => cell.innerText)),
  parts: all('#decision div:first-of-type tbody tr')
    .map(row => [...row.cells].map(cell => cell.innerText)),
  drawn: all('img').map(image => image.naturalWidth > 0),
  fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
})"></iframe>"""


def reported(folder):
    folder.edit("report = false", f'title = "{MARKUP}"').made()
    return folder.path / "results/study/report.html"


def checks(file):
    """What the report says of each check, by its subject."""
    pattern = r'<th scope="row">([^<]*)</th><td class="\w+">([^<]*)</td><td>([^<]*)'
    found = re.findall(pattern, file.read_text("utf-8").partition('id="trust"')[2])
    return {subject: (state, unescape(text)) for subject, state, text in found}


def inspected(report, profile):
    browser = shutil.which(os.environ.get("UQPOP_CHROMIUM", "chromium"))
    if not browser:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Chromium is not on PATH, and UQPOP_CHROMIUM does not name it.")
    page = report.with_name("inspector.html")
    page.write_text(INSPECTOR, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    words = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={profile}"]
    done = subprocess.run([*words, page.as_uri()], capture_output=True, check=True, timeout=120)
    return json.loads(unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1]))


def test_a_browser_shows_the_answer_first_and_users_text_as_text(folder, tmp_path_factory):
    folder.trained().with_table(f"id,y\n007,0.39\n{MARKUP},0.39\n试样,0.39\nempty,\n")
    seen = inspected(reported(folder), tmp_path_factory.mktemp("profile"))
    assert seen["title"] == MARKUP
    assert seen["sections"] == ["answer", "trust", "pictures", "provenance"]
    assert [row[0] for row in seen["rows"]] == ["007", MARKUP, "试样", "empty"]
    # The closed form: a is 0.216 ± 0.141, and b is −0.032 ± 0.149.
    assert seen["rows"][0][1:] == ["answered", "0.22\n-0.02 to 0.45", "-0.03\n-0.28 to 0.21"]
    assert seen["rows"][3][1:] == ["refused", "–", "–"]
    assert seen["drawn"] == [True] * 4
    assert (seen["fetched"], seen["overflow"]) == (0, 0)


def test_the_report_follows_the_title_and_the_data_and_repeats_exactly(folder):
    first = (file := reported(folder)).read_bytes()
    assert run_stage(folder.study, "report", force=True).summary == {"doubts": []}
    assert file.read_bytes() == first
    assert folder.edit(MARKUP, "Bars").made() == ["report"]
    assert folder.edit("y = 0.39", "y = 0.4").made() == ["infer", "report"]
    assert folder.made() == []


def test_a_large_fleet_that_defies_its_prior_gives_a_short_page_that_says_so(folder):
    readings = np.random.default_rng(0).normal(0.1, 0.7, 20_000)
    rows = "".join(f"s{i},{value:.3f}\n" for i, value in enumerate(readings))
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", "observed.y = { mean = 0.1, sd = 0.2 }")
    folder.with_table(f"id,y\n{rows}bad,high\n").edit(
        "[noise]", '[infer]\ntable = "a #1.parquet"\n[noise]'
    )
    found, page = checks(file := reported(folder)), file.read_text("utf-8")
    assert len(page) < 600_000
    assert "the first 200 of 20,001 individuals" in page
    assert set(re.findall('(?:href|src)="(?!data:)([^"]*)', page)) == {
        "#trust",
        "./a%20%231.parquet",
    }
    doubts = {subject for subject, (state, _) in found.items() if state == "Needs a look"}
    assert doubts == {"Atypical individuals", "Refused individuals", "The fleet against the prior"}
    assert "more scattered" in found["The fleet against the prior"][1]


def test_a_poor_surrogate_is_doubted_even_with_no_one_to_infer(folder):
    folder.edit("a + 3 * b", "abs(a - 0.4) + abs(b)", "model.py").trained("runs = 12\norder = 1")
    text = (folder.path / "study.toml").read_text().partition("[population]")[0]
    found = checks(reported(folder.write("study.toml", text)))
    assert [state for state, _ in found.values()] == ["Needs a look", "Not checked"]
    assert 'of the spread of "p"' in found["Surrogate error"][1]


def test_a_report_is_written_when_no_one_has_an_answer(folder):
    folder.with_table("id,y\nfar,1e6\n").edit("[noise]", '[predict]\noutputs = "p"\n[noise]')
    assert checks(reported(folder))["Refused individuals"][1].startswith("1 of 1 ")


@pytest.mark.parametrize(("reading", "scored"), [(0.3, True), (0.31, False)])
def test_a_namesake_in_the_population_is_not_taken_for_a_held_out_reading(folder, reading, scored):
    rows = "".join(f"{i},{0.2 * (i % 4)},{i / 10}\n" for i in range(10))
    folder.write("others.csv", f"id,p,y\n{rows}").with_table(f"id,y\n3,{reading}\n")
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", 'table = "others.csv"\nidentifier = "id"')
    folder.edit("[noise]", '[predict]\noutputs = "p"\n[noise]')
    assert ("Predictions against readings" in checks(reported(folder))) == scored


def test_a_member_with_repeats_is_scored_once_on_its_first_reading(folder):
    rows = "".join(f"{i},{0.2 * (i % 4) + k / 10},{i / 10}\n" for k in (0, 1) for i in range(10))
    section = 'table = "others.csv"\nidentifier = "id"\nrepeats = true'
    folder.write("others.csv", f"id,p,y\n{rows}").with_table("id,y\n3,0.3\n")
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", section)
    folder.edit("[noise]", '[predict]\noutputs = "p"\n[noise]')
    text = checks(reported(folder))["Predictions against readings"][1]
    assert "for 1 of the individuals" in text
    assert f"RMSE is {abs(folder.results().p_mean['3'] - 0.6):.3g}," in text


def test_the_fleets_extremes_are_called_estimates_and_stand_beside_the_intervals_ends(folder):
    rows = "".join(f"s{i},{0.39 + (i - 20) / 50}\n" for i in range(41))
    page = reported(folder.with_table(f"id,y\n{rows}")).read_text("utf-8")
    header, row = (re.findall(">([^<]+)</t[hd]>", line) for line in re.findall("<tr>.*", page)[:2])
    shown, table = dict(zip(header, row[1:], strict=True)), folder.results()
    assert shown["Lowest estimate"] == f"{table.a_mean.min():.2f}"
    assert shown["Lowest end of an interval"] == f"{table.a_low.min():.2f}"
    assert shown["Highest end of an interval"] == f"{table.a_high.max():.2f}"
    assert not re.search(">(ok|Least|Most)<", page)


def test_percentages_and_hidden_rows_of_every_table_are_stated(folder):
    def save(name, header, rows):
        sheet = Workbook().active
        for row in [header, *rows]:
            sheet.append(row)
        sheet["C2"].number_format, sheet.row_dimensions[3].hidden = "0%", True
        sheet.parent.save(folder.path / name)

    points = np.random.default_rng(0).normal([0.4, 0], 0.4, (30, 2)).tolist()
    save("runs.xlsx", ["a", "b", "p", "y"], [[a, b, a + 3 * b, 2 * a - b] for a, b in points])
    save("others.xlsx", ["n", "m", "p"], [[1, 2, a / 2] for a, _ in points])
    save("parts.xlsx", ["id", "n", "y"], [["A1", 1, 0.39], ["A2", 1, 0.41]])
    runs = 'runs = { table = "runs.xlsx", outputs = ["p", "y"] }'
    folder.edit('file = "model.py"\nvectorized = true\ncheap = true', runs)
    folder.edit("observed.p = { mean = 0.1, sd = 0.5 }", 'table = "others.xlsx"')
    page = reported(folder.with_table("").edit("parts.csv", "parts.xlsx")).read_text("utf-8")
    for name in "runs", "others", "parts":
        assert f"{name}.xlsx</th><td>Cells shown as percentages" in page
        assert f"{name}.xlsx</th><td>Hidden or filtered rows were read too: row 3." in page
