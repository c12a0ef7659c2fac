import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import uqpop
from uqpop import UqpopError
from uqpop.study import check, read_study, run_stage, up_to_date

ALL = ["train", "prior", "infer"]


def require_papers_posterior(folder):
    row = folder.results("individual").loc["007"]
    assert [row.a_mean, row.b_mean] == pytest.approx([0.21591, -0.03245], abs=0.003)
    assert [row.a_sd, row.b_sd] == pytest.approx(np.sqrt([0.0198, 0.0223]), rel=0.02)


def test_a_cheap_model_gives_the_closed_form_without_training(folder):
    assert folder.made() == ["prior", "infer"]
    require_papers_posterior(folder)


def test_only_what_a_change_affects_is_made_again(folder):
    assert folder.trained().made() == ALL
    require_papers_posterior(folder)
    folder.edit("def model", "# a remark\ndef model", "model.py")
    assert folder.edit("runs = 16", "runs = 16\nworkers = 1").made() == []
    assert folder.edit("y = 0.39", "y = 0.4").made() == ["infer"]
    assert folder.edit("sd = 0.5", "sd = 0.4").made() == ["prior", "infer"]
    (folder.path / "results/study/individuals.csv").unlink()
    assert folder.made() == ["infer"]
    moved = shutil.copytree(folder.path, folder.path / "moved")
    assert all(up_to_date(read_study(moved)).values())


SPREAD_OVER_FILES = """
from pathlib import Path
import numpy as np
from study_neighbour import scale
HERE = Path(__file__).parent
TABLE, LOG = HERE / "data" / "k.txt", HERE / "calls.txt"
def model(a, b):
    with open(LOG, "a") as log:
        log.write("run")
    return {"p": a + np.loadtxt(TABLE) * b, "y": scale * a - b}
"""


def test_infer_refuses_a_surrogate_once_anything_behind_it_changes(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder.path / "data").mkdir()
    folder.write("model.py", SPREAD_OVER_FILES).write("data/k.txt", "3")
    folder.write("study_neighbour.py", "scale = 2").trained()
    with pytest.raises(UqpopError, match="no surrogate yet"):
        run_stage(folder.study, "infer")
    require_papers_posterior(folder)
    for change in [
        ("scale * a", "-scale * a", "model.py"),
        ("= 2", "= 5", "study_neighbour.py"),
        ("3", "4", "data/k.txt"),
        ("mean = 0.4", "mean = 0.45", "study.toml"),
        ("runs = 16", "runs = 17", "study.toml"),
    ]:
        with pytest.raises(UqpopError, match="out of date"):
            run_stage(folder.edit(*change).study, "infer")
        assert folder.edit(change[1], change[0], change[2]).made() == []


def test_check_counts_only_the_runs_that_the_store_lacks(folder):
    folder.trained().made()
    summary = check(folder.edit("runs = 16", "runs = 26").study).summary
    assert (summary["runs_ahead"], summary["runs_stored"]) == (10, 16)
    assert check(folder.edit("3 * b", "4 * b", "model.py").study).summary["runs_ahead"] == 26


def test_workers_run_the_file_and_an_edited_neighbour_is_imported_afresh(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder.write("study_slope.py", "slope = 20").edit("2 * a", "slope * a", "model.py")
    folder.edit("def model", "from study_slope import slope\ndef model", "model.py")
    folder.trained("runs = 16\nworkers = 2").edit("parallel = false", "")
    run_stage(folder.edit("vectorized = true", "").study, "train")
    folder.write("study_slope.py", "slope = 2")
    require_papers_posterior(folder)


SERVER = """
import socket, umbridge
from aiohttp import web
class Linear(umbridge.Model):
    def get_input_sizes(self, config): return [2]
    def get_output_sizes(self, config): return [2]
    def supports_evaluate(self): return True
    def __call__(self, vectors, config):
        ((a, b),) = vectors
        return [[a + config["slope"] * b, 2 * a - b]]
listener, run_app = socket.create_server(("127.0.0.1", 0)), web.run_app
web.run_app = lambda app, port: run_app(app, sock=listener, print=None)
print(listener.getsockname()[1], flush=True)
umbridge.serve_models([Linear("forward")])
"""


def test_a_server_is_needed_only_for_training(folder):
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            model = f'url = "{url}"\noutputs = ["p", "y"]\nconfig = {{ slope = 3 }}'
            folder.trained().edit('file = "model.py"\nvectorized = true', model)
            run_stage(folder.study, "train")
        finally:
            server.kill()
    require_papers_posterior(folder)


def test_a_changed_model_is_run_afresh(folder):
    folder.trained().made()
    folder.edit("2 * a - b", "b - 2 * a", "model.py").edit("y = 0.39", "y = -0.39")
    require_papers_posterior(folder)


def test_a_table_of_runs_and_then_its_saved_surrogate_give_the_closed_form(folder):
    points = np.random.default_rng(0).normal([0.4, 0], 0.6, (200, 2))
    rows = "".join(f"r,{a},{b},{a + 3 * b},{2 * a - b}\n" for a, b in points)
    function = 'file = "model.py"\nvectorized = true\ncheap = true'
    table = (
        'runs = { table = "runs.csv", outputs = ["p", "y"] }\n[train]\nsave = "kept.npz"\norder = 1'
    )
    folder.write("runs.csv", "note,A,B,p,y\n" + rows).edit(function, table)
    assert check(folder.study).summary["runs_ahead"] == 0
    require_papers_posterior(folder)
    online = (folder.path / "study.toml").read_text().partition("[population]")
    folder.write(
        "study.toml", 'report = false\n[model]\nsurrogate = "kept.npz"\n' + "".join(online[1:])
    )
    assert folder.made() == ["prior", "infer"]
    require_papers_posterior(folder)


def test_a_table_of_runs_is_quoted_by_its_own_rows_and_gives_its_units(folder):
    points = np.random.default_rng(0).normal([0.4, 0], 0.6, (200, 2))
    rows = "".join(f"{a},{b},{a + 3 * b},{2 * a - b}\n" for a, b in points)
    table = 'runs = { table = "runs.csv", outputs = ["p", "y"] }\n[train]\norder = 1'
    folder.edit('file = "model.py"\nvectorized = true\ncheap = true', table)
    folder.write("runs.csv", "May\n\na,b,p,y (mm)\n0,0,,\n" + rows).with_table("id,y (m)\nA,0\n")
    assert "1 run failed. The first: Row 4:" in run_stage(folder.study, "train").text
    with pytest.raises(UqpopError, match="is in m, but mm"):
        run_stage(folder.study, "infer")


def test_an_external_program_is_trained_and_its_script_is_watched(folder):
    script = (
        'BEGIN { printf "{\\"p\\": %.17g, \\"y\\": %.17g}", a + 3 * b, 2 * a - b > "outputs.json" }'
    )
    command = 'command = "awk -v a={{a}} -v b={{b}} -f solve.awk"'
    folder.write("solve.awk", script).trained().edit(
        'file = "model.py"\nvectorized = true', command
    )
    require_papers_posterior(folder)
    assert not up_to_date(folder.edit("3 * b", "4 * b", "solve.awk").study)["train"]


def test_the_built_in_dog_bone_trains_on_the_studys_own_ranges(folder, finite_elements):
    ranges = "nu = { low = 0.2, high = 0.4 }\nE = { low = 1e11, high = 3e11 }"
    text = f'[model]\nbuiltin = "dogbone"\nresolution = 2\n[initial]\n{ranges}\n[train]\nruns = 24'
    study = folder.write("study.toml", text).study
    run_stage(study, "train")
    expected = uqpop.dogbone.model(2)(E=np.array([1.2e11]), nu=np.array([0.22]))["lateral"]
    found = uqpop.load(study.surrogate_path)(E=1.2e11, nu=0.22)["lateral"]
    assert found == pytest.approx(expected[0], rel=1e-3)


def test_validation_fails_when_the_model_has_drifted_unseen(folder, monkeypatch):
    drifting = "import os\ndef model(a, b):\n    a = a + float(os.environ['DRIFT'])"
    folder.edit("def model(a, b):", drifting, "model.py").trained("runs = 16\n[validate]\nruns = 6")
    monkeypatch.setenv("DRIFT", "0")
    assert folder.made() == [*ALL, "validate"]
    assert not run_stage(folder.study, "validate").failed
    shutil.rmtree(folder.study.store, ignore_errors=True)
    monkeypatch.setenv("DRIFT", "0.1")
    outcome = run_stage(folder.study, "validate", force=True)
    assert outcome.failed
    assert outcome.summary["error"]["y"] == pytest.approx(0.2 / 0.5**0.5, rel=0.05)


@pytest.mark.parametrize(
    ("setting", "victim"),
    [
        ('results = "."\ninfer.table = "parts.csv"\n[model]', "parts.csv"),
        ('results = "."\ninfer.table = "notes.csv"\n[model]', "notes.csv"),
        ('train.save = "notes.csv"\n[model]', "notes.csv"),
        ('train.save = "model.py"\n[model]', "model.py"),
    ],
)
def test_no_file_of_the_users_is_replaced(folder, setting, victim):
    folder.with_table("id,y\nA,0.39\n").write("notes.csv", "mine").edit("cheap = true", "")
    before = (folder.path / victim).read_bytes()
    with pytest.raises(UqpopError, match=victim):
        folder.edit("[model]", setting).made()
    assert (folder.path / victim).read_bytes() == before


def test_the_state_is_versioned_and_a_newer_or_damaged_one_is_left_alone(folder):
    folder.made()
    assert json.loads((folder.path / "results/study/state.json").read_text())["format"] == 1
    for text, cause in ('{"format": 2}', "Upgrade"), ("[", "damaged"):
        with pytest.raises(UqpopError, match=cause):
            folder.write("results/study/state.json", text).made()


def test_failed_runs_are_made_again_only_with_retry(folder, monkeypatch):
    flaky = "import os\ndef model(a, b):\n    assert a < 0.7 or 'LICENCE' in os.environ"
    folder.edit("def model(a, b):", flaky, "model.py").trained("runs = 32").edit(
        "vectorized = true", ""
    )
    failed = run_stage(folder.study, "train").summary["failed_runs"]
    monkeypatch.setenv("LICENCE", "free")
    assert run_stage(folder.study, "train", force=True).summary["failed_runs"] == failed > 0
    assert (
        check(folder.edit("runs = 32", "runs = 32\nretry = true").study).summary["runs_ahead"]
        == failed
    )
    assert run_stage(folder.study, "train").summary["failed_runs"] == 0
    assert run_stage(folder.study, "train").reused
