"""The folder format-1 holds models, and the runs that uqpop 0.1.0 stored for them."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from uqpop import UqpopError
from uqpop.models import count_stored, run_points
from uqpop.study import read_study
from uqpop.study.models import full_model

FIXTURE = Path(__file__).parent / "format-1"
POINTS = np.array([[0.25], [0.5], [0.75]])
EXPECTED = {
    "function": [0.5, np.nan, 1.5],
    "program": [25, np.nan, 75],
    "function around a model": [1, np.nan, 3],
    "function around a program": [50, np.nan, 150],
    "function with a distribution": [3.5, 4, 4.5],
    "function that reads a table": [0.75, 1.5, 2.25],
    "function around a surrogate": [1.5, 3, 4.5],
    "function.toml": [0.5, 1, 1.5],
    "program.toml": [25, np.nan, 75],
}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "study"))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def build(name):
        if name.endswith(".toml"):
            return full_model(read_study(name))
        if name != "program" and sys.version_info[:2] != (3, 12):
            pytest.skip("The functions were compiled by Python 3.12.")
        return runpy.run_path("cases.py")["CASES"][name]()

    return build


@pytest.mark.parametrize("name", EXPECTED)
def test_no_run_that_the_first_release_stored_is_repeated(model, name):
    runs = run_points(model(name), POINTS, store="runs")
    assert runs.reused == 3
    np.testing.assert_allclose(runs.values[:, 0], EXPECTED[name], rtol=1e-14)


def test_new_runs_join_those_of_the_first_release(model):
    more, before = [*POINTS, [0.125]], set(Path("runs").glob("*/"))
    assert run_points(model("function around a program"), more, store="runs").reused == 3
    assert count_stored(model("function around a program"), more, "runs") == 4
    assert set(Path("runs").glob("*/")) == before


@pytest.mark.parametrize("name", ["function", "program", "function around a program"])
def test_a_changed_data_file_still_starts_afresh(model, name):
    Path("slope.txt").write_text("3")
    assert count_stored(model(name), POINTS, "runs") == 0


def test_runs_that_cannot_be_matched_to_a_surrogate_are_not_repeated_unasked(model):
    folder = Path("runs/adf033a26ee8c6e28c89").rename(f"runs/{'0' * 20}")  # as for other fields
    with pytest.raises(UqpopError, match=f'"{folder.name}".*rename') as refusal:
        run_points(model("function around a surrogate"), POINTS, store="runs")
    folder.rename(folder.with_name(re.search(r'folder to "(\w+)"', str(refusal.value))[1]))
    assert run_points(model("function around a surrogate"), POINTS, store="runs").reused == 3


def test_a_stored_failure_that_a_queue_caused_is_run_again(model):
    [failure] = Path("runs/b984559a8a25d4472b6e").glob("*.failed.json")
    ended = "was ended by signal 15 (Terminated)"
    failure.write_text(failure.read_text().replace("ended with exit code 3", ended))
    assert count_stored(model("program"), POINTS, "runs") == 2
