"""A fault of the machine is tried again or stops the runs. It is never a stored failure."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Model, Program, count_stored, data_files, run_points, schedule

UNIT = {"a": stats.uniform()}
POINTS = np.arange(4.0)[:, None] / 4


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schedule, "BACK_OFF", (0, 0))


def program(action):
    """Does `action` at 0.25 while the file "fault" exists, and logs each finished run."""
    here = Path.cwd()
    Path("fault").touch()
    Path("solve.sh").write_text(
        f'FAULT="{here}/fault"\nif [ $1 = 0.25 -a -e "$FAULT" ]; then {action}; fi\n'
        f'echo $1 >> "{here}/log"; echo "y = $1"'
    )
    return Program("sh solve.sh {{a}}", None, UNIT, "stdout.txt")


FROM_OUTSIDE = ["kill -TERM $$", "kill -HUP $$", "exit 143", "exit 75", "exit 127"]
FROM_OUTSIDE += [f"echo {os.strerror(errno.ENOSPC)} >&2; exit 1"]


@pytest.mark.parametrize("action", [*FROM_OUTSIDE, "kill -KILL $$"])
def test_a_program_that_is_ended_once_is_run_again(action):
    runs = run_points(program(f'rm "$FAULT"; {action}'), POINTS)
    np.testing.assert_array_equal(runs.values, POINTS)


@pytest.mark.parametrize("action", FROM_OUTSIDE)
def test_a_fault_that_lasts_stops_the_runs_and_loses_none(action):
    model = program(action)
    with pytest.raises(UqpopError, match=r"machine stopped the run at a=0\.25 3 times: sh "):
        run_points(model, POINTS, store="runs")
    Path("fault").unlink()
    assert not run_points(model, POINTS, store="runs").errors
    assert sorted(Path("log").read_text().split()) == ["0.0", "0.25", "0.5", "0.75"]


@pytest.mark.parametrize(("action", "stored"), [("kill -KILL $$", 3), ("kill -SEGV $$", 4)])
def test_a_crash_is_stored_but_a_lack_of_memory_is_not(action, stored):
    model = program(action)
    assert list(run_points(model, POINTS, store="runs").errors) == [1]
    assert count_stored(model, POINTS, "runs") == stored


def wrapped_refusal():
    try:
        raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
    except OSError as error:
        raise URLError(error)  # noqa: B904


def raising(error):
    def act():
        raise error

    return act


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    "act",
    [
        raising(OSError(errno.ENOSPC, "No space left on device")),
        raising(ModuleNotFoundError("No module named 'solver'")),
        lambda: subprocess.run(["sh", "-c", "kill -TERM $$"], check=True),
        wrapped_refusal,
    ],
)
def test_a_fault_inside_a_function_is_no_failure_either(act, vectorized):
    model = Model(lambda a: act() if np.any(a == 0.5) else {"y": a}, UNIT, vectorized, version="1")
    with pytest.raises(UqpopError, match=r"machine stopped the run at a=0\.5"):
        run_points(model, POINTS, store="runs")
    assert len(list(Path("runs").glob("*/*.npz"))) == 3
    assert not list(Path("runs").glob("*/*.failed.json"))


def test_a_machine_that_fails_every_run_is_not_given_the_whole_design():
    calls = set()
    model = Model(lambda a: calls.add(a) or wrapped_refusal(), UNIT)
    with pytest.raises(UqpopError, match="Connection refused"):
        run_points(model, np.arange(500)[:, None] / 500)
    assert len(calls) == 16


def test_a_worker_that_a_queue_ends_costs_no_run():
    def solve(a):
        if a == 0.25 and not os.path.exists("ended"):
            os.mkdir("ended")
            os.kill(os.getpid(), signal.SIGTERM)
        return {"y": a}

    assert not run_points(Model(solve, UNIT), POINTS, workers=2).errors
    assert os.path.exists("ended")


def test_a_vanished_data_file_is_a_fault_but_an_unwritten_result_is_a_failure():
    def solve(a):
        if a == 0.5:
            os.system("rm -f k.txt")
        return {"y": np.loadtxt("result.txt" if a == 0.25 else "k.txt")}

    Path("k.txt").write_text("2")
    with pytest.raises(UqpopError, match=r"machine stopped .* k\.txt not found"):
        run_points(Model(solve, UNIT), POINTS, store="runs")
    [failure] = Path("runs").glob("*/*.failed.json")
    assert "result.txt" in failure.read_text()


def test_runs_from_before_and_after_an_edit_of_their_data_never_mix():
    def solve(a):
        if a == 0.5 and os.path.exists("new.txt"):
            os.replace("new.txt", "k.txt")
        return {"y": np.loadtxt("k.txt")}

    Path("k.txt").write_text("2")
    Path("new.txt").write_text("3")
    with pytest.raises(UqpopError, match=r'k\.txt" changed while'):
        run_points(Model(solve, UNIT), POINTS, store="runs")
    assert (run_points(Model(solve, UNIT), POINTS, store="runs").values == 3).all()
    Path("k.txt").write_text("2")
    assert count_stored(Model(solve, UNIT), POINTS, "runs") == 2


@pytest.mark.parametrize("command", ["echo {} > out.txt", "echo {} > o'ut'.txt"])
def test_what_a_quick_solver_writes_is_not_taken_for_data(command):
    def solve(a):
        os.system(command.format(a))
        return {"y": float(Path("out.txt").read_text())}

    points = np.arange(40)[:, None] / 40
    run_points(Model(solve, UNIT), points, store="runs")
    assert count_stored(Model(solve, UNIT), points, "runs") == 40


def test_an_old_result_that_a_failed_solver_leaves_in_place_costs_no_run():
    def solve(a):
        subprocess.run(["sh", "-c", f"[ {a} != 0.0 ] && echo {a} > out.txt"], check=True)
        return {"y": np.loadtxt("out.txt")}

    Path("out.txt").write_text("9")
    assert list(run_points(Model(solve, UNIT), POINTS, store="runs").errors) == [0]
    assert count_stored(Model(solve, UNIT), POINTS, "runs") == 4


@pytest.mark.parametrize(
    ("path", "own"),
    [
        *[(f"{place}/k.csv", True) for place in ("/usr/local/share", "/usr/share/steel", "/etc")],
        *[(f"{place}/k.csv", True) for place in ("/run/media/ann", "/dev/shm", "/usr/src/app")],
        *[(path, False) for path in ("/proc/meminfo", "/etc/localtime", "/usr/share/zoneinfo/UTC")],
    ],
)
def test_data_counts_wherever_it_is_but_the_systems_own_files_do_not(path, own):
    assert data_files.is_own_file(path) is own


def test_an_edit_shows_where_st_ctime_is_the_time_of_creation(monkeypatch):
    def windows_stat(path):
        status = os.stat(path)
        kept = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**kept | {"st_ctime_ns": 0})

    monkeypatch.setattr(data_files, "os", SimpleNamespace(**vars(os) | {"stat": windows_stat}))
    model = Model(lambda a: {"y": np.loadtxt("k.txt")}, UNIT)
    for slope in 2, 3:
        Path("k.txt").write_text(str(slope))
        assert (run_points(model, POINTS, store="runs").values == slope).all()


def test_failures_from_before_any_run_worked_do_not_come_back():
    model = Model(lambda a: {"y": a / os.path.exists("licence")}, UNIT)
    with pytest.raises(UqpopError, match="Every run failed"):
        run_points(model, POINTS, store="runs")
    Path("licence").touch()
    run_points(model, POINTS[:1], store="runs")
    assert not run_points(model, POINTS, store="runs").errors


@pytest.mark.parametrize(("vectorized", "workers"), [(False, None), (True, 1)])
def test_a_function_that_passes_its_time_limit_fails_until_it_is_given_longer(vectorized, workers):
    def solve(a):
        time.sleep(60 * np.any(a == 0.5))
        return {"y": a}

    model = Model(solve, UNIT, vectorized, timeout=0.5)
    runs = run_points(model, POINTS, store="runs", workers=workers)
    assert runs.errors == {2: "The run passed its time limit of 0.5 s."}
    assert count_stored(model, POINTS, "runs") == 4
    assert count_stored(Model(solve, UNIT, vectorized, timeout=90), POINTS, "runs") == 3
