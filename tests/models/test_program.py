import shutil
import sys
import time

import numpy as np
import psutil
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Program, fingerprint, run_points
from uqpop.models.program_outputs import read_outputs

INITIAL = {"E": stats.uniform(), "n": stats.randint(0, 9)}
COMMAND = [sys.executable, "-S", "solver.py", "input.json"]
SOLVER = """
import json, os, subprocess, sys, time
given = json.load(open(sys.argv[1]))
E, n = given["material"]["E"], given["n"]
assert type(n) is int
if n == 1:
    sys.exit("negative Jacobian")
if n == 2:
    wait = [sys.executable, "-Sc", "import time; time.sleep(100)"]
    child = subprocess.Popen(wait, start_new_session=True)  # out of the group, as under mpirun
    open("child", "w").write(str(child.pid))
    time.sleep(100)
if n == 3:
    os.kill(os.getpid(), 9)
if n != 4:
    json.dump({"E": E, "y": E, "u": [n, 2 * n], "status": "ok"}, open("outputs.json", "w"))
"""


@pytest.fixture
def folder(tmp_path):
    study = tmp_path / "my study"
    study.mkdir()
    (study / "solver.py").write_text(SOLVER)
    (study / "input.json.template").write_text('{"n": {{ n }}, "material": {"E": {{E}}}}')
    return study


def program(folder, **options):
    return Program(COMMAND, "input.json.template", INITIAL, directory=folder, **options)


def ended(pid):
    for _ in range(500):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def test_a_program_gets_every_digit_and_leaves_nothing_behind(folder):
    np.testing.assert_equal(program(folder)(E=0.1 + 0.2, n=5), {"y": 0.1 + 0.2, "u": [5, 10]})
    assert len(list(folder.iterdir())) == 2


def test_each_way_that_a_program_fails_is_kept_with_its_reason(folder):
    (folder / "outputs.json").write_text('{"y": 0, "u": [0, 0]}')
    model = program(folder, files=["outputs.json"])
    runs = run_points(model, [[0.5, n] for n in (0, 1, 3, 4, 5)], workers=2)
    assert runs.values[[0, 4]].tolist() == [[0.5, 0, 0], [0.5, 5, 10]]
    assert "exit code 1. negative Jacobian" in runs.errors[1]
    assert "signal 9" in runs.errors[2]
    assert "wrote no outputs.json" in runs.errors[3]


def test_the_time_limit_ends_the_program_and_what_it_started(folder):
    with pytest.raises(UqpopError, match="time limit of 2 s"):
        program(folder, timeout=2, keep="kept")(E=0.5, n=2)
    [child] = folder.glob("kept/*/child")
    assert ended(int(child.read_text()))


def test_an_interruption_ends_the_programs_under_way(folder, monkeypatch):
    def interrupt(*_):
        while not any(mark.read_text() for mark in folder.glob("kept/*/child")):
            time.sleep(0.01)
        raise KeyboardInterrupt

    monkeypatch.setattr("uqpop.models.store.Store.put", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_points(program(folder, keep="kept"), [[0, 0], [0, 2]], workers=2, store=folder / "runs")
    assert ended(int(next(folder.glob("kept/*/child")).read_text()))


def test_arguments_take_placeholders_and_pass_through_no_shell(tmp_path):
    code = "import sys; print('E2,length'); print(sys.argv[1], len(sys.argv[2]), sep=',')"
    command = [sys.executable, "-Sc", code, "{{E:.2e}}", "$HOME; *"]
    model = Program(command, None, {"E": stats.uniform()}, "stdout.txt", directory=tmp_path)
    assert model(E=1 / 3) == {"E2": 0.333, "length": 8}


@pytest.mark.parametrize("name", ["solver.py", "input.json.template", "mesh/nodes"])
def test_a_programs_files_count_by_content_and_not_by_place(folder, name):
    (folder / "mesh").mkdir()
    (folder / "mesh/nodes").write_text("1 2 3")
    copy = shutil.copytree(folder, folder.parent / "copy")
    original = fingerprint(program(folder, files=["mesh"]))
    assert fingerprint(program(copy, files=["mesh"], timeout=5)) == original
    (copy / name).write_text((copy / name).read_text() + " ")
    assert fingerprint(program(copy, files=["mesh"])) != original


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"command": "no-such-solver input.json"}, "not an executable"),
        ({"command": f"{sys.executable} solver.py > out"}, "without a shell"),
        ({"command": []}, "empty"),
        ({"command": [*COMMAND, "{{e}}"]}, 'Did you mean "E"'),
        ({"command": [*COMMAND, "{{E:d}}"]}, "wrong format"),
        ({"command": [*COMMAND, "{{E:.0e}}"]}, 'too coarse for the spread of "E"'),
        ({"template": "missing"}, "Cannot read the template"),
        ({"template": None}, 'never see "E", "n"'),
        ({"outputs": "../outputs.json"}, "inside the run's folder"),
        ({"files": ["missing"]}, "does not exist"),
        ({"timeout": 0}, "timeout must be"),
    ],
)
def test_a_program_that_cannot_work_is_refused_before_any_run(folder, change, message):
    given = {"command": COMMAND, "template": "input.json.template", "initial": INITIAL}
    with pytest.raises(UqpopError, match=message):
        Program(**given | change, directory=folder)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("o.json", '\ufeff{"tip": {"x": 1.5}, "y": null}', {"tip.x": 1.5, "y": np.nan}),
        ("o.json", '{"y": "1e-3", "log": ["a", "b"], "notes": []}', {"y": 1e-3}),
        ("o.csv", "x,y\n0.30000000000000004,1.234\n", {"x": 0.1 + 0.2, "y": 1.234}),
        ("o.csv", "x;y\r\n1,5;2\r\n", {"x": 1.5, "y": 2}),
        ("o.csv", "t,u\n0,1\n1,3\n", {"t": [0, 1], "u": [1, 3]}),
        ("o.csv", "y\n2.5\n", {"y": 2.5}),
        ("o.csv", "status,y\nok,2.5\n", {"y": 2.5}),
        ("o.csv", "x,y\n1,nan\n", {"x": 1, "y": np.nan}),
        ("o.csv", "name,value\nx,1\ny,2\n", {"x": 1, "y": 2}),
        ("o.csv", "name,value\nx,1\n", {"x": 1}),
        ("o.csv", "unit,value,name\nm,1,x\nm,2,y\n", {"x": 1, "y": 2}),
        ("o.csv", "status,u\nok,1\nok,2\n", {"u": [1, 2]}),
        ("o.txt", "tip: 1.5\nmean = -2D-1\n", {"tip": 1.5, "mean": -0.2}),
        ("o.csv", "x,1.5\n", {"x": 1.5}),
        ("o.csv", "x;y\n1.234;2.500\n", {"x": 1.234, "y": 2.5}),
        ("o.csv", "name,value,error\nx,1,0.1\ny,2,0.1\n", {"x": 1, "y": 2}),
        ("o.csv", "x,1.5\ny,2.5\n", {"x": 1.5, "y": 2.5}),
    ],
)
def test_outputs_are_read_as_programs_write_them(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    np.testing.assert_equal(read_outputs(tmp_path / name), expected)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("o.json", '{"y": 1'),
        ("o.json", "[1, 2]"),
        ("o.json", '{"u": [1, "****"]}'),
        ("o.json", '{"u": [[1], [1, 2]]}'),
        ("o.csv", ""),
        ("o.csv", "x,y\n"),
        ("o.csv", "1.5,2.5\n3.5,4.5\n"),
        ("o.csv", "t,u\n0,1\n1,****\n"),
        ("o.csv", "x,y\n****,1\n"),
        ("o.csv", "name,value\nx,1\nx,2\n"),
    ],
)
def test_outputs_that_cannot_be_read_fail_the_run(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(ChildProcessError, match=f"Cannot read the program's {name}"):
        read_outputs(tmp_path / name)


def test_runs_of_a_script_that_is_edited_under_way_never_mix(tmp_path):
    script = tmp_path / "solve.sh"
    edited = 'echo "y = -$1"\n'
    (tmp_path / "edited.sh").write_text(edited)
    script.write_text(f'[ "$1" = 0.5 ] && cp "{tmp_path}/edited.sh" "{script}"\necho "y = $1"\n')
    initial, points = {"E": stats.uniform()}, np.linspace(0.1, 0.9, 9).round(1)[:, None]
    model = Program("sh solve.sh {{E}}", None, initial, "stdout.txt", directory=tmp_path)
    with pytest.raises(UqpopError, match=r'solve\.sh" changed while'):
        run_points(model, points, store=tmp_path / "runs", workers=1)
    assert run_points(model, points, store=tmp_path / "runs").values == pytest.approx(-points)
