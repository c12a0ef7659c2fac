"""However a model comes by its data, a study answers from the data as they now are."""

import shutil
import sys

import pytest

from uqpop import UqpopError
from uqpop.study import check, read_study, run, run_stage

STUDY = """
report = false
[model]
{model}
[initial]
a = {{ low = 0, high = 10 }}
[noise]
y = 0.01
[[individual]]
data = {{ y = 6 }}
"""
TRAINED = 'file = "model.py"\nparallel = false\n[train]\nruns = 8'
CHEAP = 'file = "model.py"\ncheap = true\nvectorized = true'
START = "import os, sys\nimport numpy as np\nHERE = os.path.dirname(__file__)\n"
READ = 'np.loadtxt(os.path.join(HERE, "data", "k.txt"))'
SLOPES = {
    "in each run": (f"def k(): return {READ}", "data/k.txt", "{}"),
    "on loading": (f"K = {READ}\ndef k(): return K", "data/k.txt", "{}"),
    "from elsewhere": (
        'sys.path.insert(0, HERE + "/../lib")\nfrom stale_slope import k',
        "../lib/stale_slope.py",
        "def k(): return {}",
    ),
}


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "study/data", "lib":
        (tmp_path / name).mkdir(parents=True)
    yield tmp_path / "study"
    sys.modules.pop("stale_slope", None)


def write(place, model, slope=""):
    (place / "study.toml").write_text(STUDY.format(model=model))
    (place / "model.py").write_text(f'{START}{slope}\ndef model(a): return {{"y": a * k()}}')


def answer(place):
    return dict(run(read_study(place)))["infer"].summary["rows"][0]["a_mean"]


@pytest.mark.parametrize("model", [TRAINED, CHEAP], ids=["trained", "cheap"])
@pytest.mark.parametrize("way", SLOPES)
def test_the_answer_follows_a_file_that_the_models_text_does_not_show(place, model, way):
    slope, name, content = SLOPES[way]
    write(place, model, slope)
    (place / name).write_text(content.format(2))
    assert answer(place) == pytest.approx(3, abs=0.01)
    assert all(outcome.reused for _, outcome in run(read_study(place)))
    (place / name).write_text(content.format(3.0))
    if model == TRAINED:
        with pytest.raises(UqpopError, match="out of date"):
            run_stage(read_study(place), "infer")
    assert answer(place) == pytest.approx(2, abs=0.01)
    (place / name).write_text(content.format(2))
    assert check(read_study(place)).summary["runs_ahead"] == 0


def test_a_moved_study_still_follows_a_file_that_stayed_behind(place):
    data = place.parent / "lib/k.txt"
    write(
        place, TRAINED, f'def k(): return np.loadtxt(os.path.join({str(data.parent)!r}, "k.txt"))'
    )
    data.write_text("2")
    assert answer(place) == pytest.approx(3, abs=0.01)
    moved = shutil.copytree(place, place.parent / "deeper/down")
    assert run_stage(read_study(moved), "train").reused
    data.write_text("3")
    assert answer(moved) == pytest.approx(2, abs=0.01)


def test_a_rebuilt_solver_on_the_path_is_run_afresh(place, monkeypatch):
    solver = place.parent / "lib/solver"
    monkeypatch.setenv("PATH", str(solver.parent), prepend=":")
    write(place, 'command = "solver {{a}}"\noutput_file = "stdout.txt"\n[train]\nruns = 8')
    for slope in 2, 3:
        script = f"import sys\nprint('y =', {slope} * float(sys.argv[1]))"
        solver.write_text(f"#!{sys.executable}\n{script}")
        solver.chmod(0o755)
        assert answer(place) == pytest.approx(6 / slope, abs=0.01)


def test_a_longer_time_limit_makes_only_the_runs_that_it_cut_short(place, monkeypatch):
    (place / "solve.sh").write_text('case $1 in 9.*) sleep "$DELAY";; esac; echo "y = $1"')
    program = 'command = "sh solve.sh {{a}}"\noutput_file = "stdout.txt"\ntimeout = %d'
    monkeypatch.setenv("DELAY", "60")
    write(place, program % 2 + "\n[train]\nruns = 16")
    failed = run_stage(read_study(place), "train").summary["failed_runs"]
    assert run_stage(read_study(place), "train").reused
    monkeypatch.setenv("DELAY", "0")
    write(place, program % 30 + "\n[train]\nruns = 16")
    assert check(read_study(place)).summary["runs_ahead"] == failed > 0
    assert run_stage(read_study(place), "train").summary["failed_runs"] == 0


def test_notes_in_the_table_of_results_are_not_written_over(folder):
    folder.made()
    table = folder.path / "results/study/individuals.csv"
    table.write_text(edited := table.read_text() + "checked on Monday\n")
    with pytest.raises(UqpopError, match="has been edited"):
        folder.made()
    assert table.read_text() == edited
