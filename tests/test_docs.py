"""The manual builds, its examples run, and its references miss nothing."""

import inspect
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import uqpop as uq
from uqpop.cli import app
from uqpop.study import schema

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(page, language):
    """Each block that is to be run, padded so that its line numbers are the page's."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(3)) + found[3]
        for found in BLOCK.finditer(text)
        if found[2] == language and not found[1]
    ]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)
    return namespace


def run_command(line):
    with pytest.raises(SystemExit, match="0"):
        app(shlex.split(line, comments=True)[1:])


def quoted_words(name):
    spans = re.findall(r"`([^`\n]+)`", (DOCS / name).read_text("utf-8"))
    return {word for span in spans for word in re.findall(r"\w+", span)}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name != "tutorial.md"],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, request):
    if "uq.dogbone.model(" in "".join(blocks(page, "python")):
        request.getfixturevalue("finite_elements")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("uqpop init --forecast"):  # it writes the tables that the page reads
            run_command(line)
    run_examples(page)


def test_the_tutorial_finds_the_truth_in_python_and_by_its_commands():
    names = run_examples(page := DOCS / "tutorial.md")
    low, high = names["future"].interval(0.9)["capacity[9]"]
    assert low < 82 < high
    standard = names["posterior"].standard.predict()
    assert standard.sd["capacity[9]"] > 1.5 * names["future"].sd["capacity[9]"]
    for line in "".join(blocks(page, "sh")).strip().splitlines():
        run_command(line)
    table = uq.read_table("results/study/individuals.csv", identifier="battery")
    assert table.loc["B-07", "capacity[9]_low"] == pytest.approx(low, abs=0.1)
    assert "B-07" in Path("results/study/report.html").read_text("utf-8")


def test_the_manual_builds_with_every_page_and_link(tmp_path):
    words = ["mkdocs", "build", "--strict", "-f", ROOT / "mkdocs.yml", "-d", tmp_path / "site"]
    done = subprocess.run(
        [sys.executable, "-m", *words], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


def test_every_study_file_in_the_manual_is_toml_and_the_whole_ones_are_valid():
    contents = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    whole = [content for content in contents if {"model", "initial"} <= content.keys()]
    assert [schema.StudyFile.model_validate(content) for content in whole]


def test_the_references_name_every_key_and_command():
    sections = [c for c in vars(schema).values() if inspect.isclass(c) and issubclass(c, BaseModel)]
    keys = {field.alias or name for c in sections for name, field in c.model_fields.items()}
    assert keys - quoted_words("study-file.md") == set()
    commands = {command.callback.__name__ for command in app.registered_commands}
    assert commands - quoted_words("commands.md") == set()


def test_the_api_reference_misses_no_public_name():
    from uqpop.inference.prediction import Prediction

    modules = [uq, *(m for name in uq.__all__ if inspect.ismodule(m := getattr(uq, name)))]
    names = {name for module in modules for name in module.__all__}
    for kind in uq.Model, uq.Surrogate, uq.Posterior, Prediction:
        names |= {name for name in dir(kind) if not name.startswith("_")}
    functions = [f for name in uq.__all__ if inspect.isfunction(f := getattr(uq, name))]
    names |= {name for function in functions for name in inspect.signature(function).parameters}
    assert names - quoted_words("api.md") == set()


def test_the_citation_is_of_this_release():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == uq.__version__
