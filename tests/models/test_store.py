import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Model, count_stored, run_points

UNIT = {"a": stats.uniform()}
POINTS = np.arange(12.0)[:, None] / 12

# Logs each finished run. While the file "hold" exists, runs past the fifth wait or crash.
STUDY = """
import os, sys, time
from pathlib import Path
import numpy as np
from scipy import stats
from uqpop.models import Model, run_points

def solve(a):
    while a > 0.4 and os.path.exists("hold"):
        Path(f"waiting-{os.getpid()}").touch()
        time.sleep(0.02)
    if a == 0.5 and os.path.exists("crash"):
        vars(os)["_exit"](9)  # in a way that cannot be foreseen
    with open("log", "a") as log:
        print(a, file=log)
    return {"y": 2 * a}

model, workers = Model(solve, {"a": stats.uniform()}), int(sys.argv[1]) or None
runs = run_points(model, np.arange(12)[:, None] / 12, store="runs", workers=workers)
print(runs.reused, round(np.nansum(runs.values), 9), *runs.errors)
"""


def start(folder, workers=0):
    (folder / "study.py").write_text(STUDY)
    return subprocess.Popen(
        [sys.executable, "study.py", str(workers)],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def printed(process):
    return process.communicate(timeout=120)[0].split()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def curve(a):
    if a == 0.25:
        raise RuntimeError("diverged")
    return {"y": a / 3, "u": [[a, 1], [2, 3]]}


def test_a_larger_budget_reuses_runs_and_failures_exactly(tmp_path):
    first = run_points(Model(curve, UNIT), POINTS[:5], store=tmp_path)
    assert count_stored(Model(curve, UNIT), POINTS, tmp_path) == 5
    second = run_points(Model(curve, UNIT), POINTS, store=tmp_path)
    assert (first.reused, second.reused, second.errors) == (0, 5, {3: "RuntimeError: diverged"})
    third = run_points(Model(curve, UNIT), POINTS, store=tmp_path)
    assert (third.reused, third.layout.shapes) == (12, {"y": (), "u": (2, 2)})
    np.testing.assert_array_equal(third.values, run_points(Model(curve, UNIT), POINTS).values)
    [failure] = tmp_path.glob("*/*.failed.json")
    assert json.loads(failure.read_text())["inputs"] == {"a": 0.25}


def test_counting_creates_nothing(tmp_path):
    assert count_stored(Model(curve, UNIT), POINTS, tmp_path / "runs") == 0
    assert not list(tmp_path.iterdir())


def test_a_changed_model_or_range_starts_afresh_and_the_old_runs_stay(tmp_path):
    def scaled(factor, initial=UNIT):
        return Model(lambda a: {"y": factor * a}, initial)

    run_points(scaled(1), POINTS, store=tmp_path)
    np.testing.assert_array_equal(run_points(scaled(2), POINTS, store=tmp_path).values, 2 * POINTS)
    assert run_points(scaled(1, {"a": stats.uniform(0, 2)}), POINTS, store=tmp_path).reused == 0
    assert run_points(scaled(1), POINTS, store=tmp_path).reused == 12


def test_a_model_that_fills_a_cache_as_it_runs_is_still_the_same_model(tmp_path):
    calls, setting = [], {"factor": 1}
    model = Model(lambda a: calls.append(a) or {"y": setting["factor"] * a}, UNIT)
    for count in (4, 8, 12):
        run_points(model, POINTS[:count], store=tmp_path)
    assert len(calls) == 12
    setting["factor"] = 2
    assert count_stored(model, POINTS, tmp_path) == 0


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_changed_data_file_starts_afresh_but_a_scratch_file_does_not(tmp_path, vectorized):
    data, scratch, store = tmp_path / "factor.txt", tmp_path / "scratch.txt", tmp_path / "runs"

    def solve(a):
        scratch.write_text(str(a))
        return {"y": np.loadtxt(data) * a, "length": len(scratch.read_text()) + 0 * a}

    for factor, reused in ((2, 0), (2, 12), (3, 0), (2, 12), (3, 12)):
        data.write_text(str(factor))
        runs = run_points(Model(solve, UNIT, vectorized), POINTS, store=store)
        assert (runs.reused, runs.values[6, 0]) == (reused, factor / 2)


def test_failures_are_retried_on_request_or_when_nothing_has_worked(tmp_path, monkeypatch):
    def limited(a):
        return {"y": np.sqrt(float(os.environ["UQPOP_TEST_LIMIT"]) - a)}

    model = Model(limited, UNIT, version="1")
    with pytest.raises(UqpopError, match="Every run failed"):
        run_points(model, POINTS, store=tmp_path)
    monkeypatch.setenv("UQPOP_TEST_LIMIT", "0.5")
    assert len(run_points(model, POINTS, store=tmp_path).errors) == 5
    monkeypatch.setenv("UQPOP_TEST_LIMIT", "1")
    assert len(run_points(model, POINTS, store=tmp_path).errors) == 5
    retried = run_points(model, POINTS, store=tmp_path, retry=True)
    assert (retried.reused, retried.errors) == (7, {})
    assert not run_points(model, POINTS, store=tmp_path).errors


def test_a_damaged_run_is_made_again_and_a_newer_store_is_refused(tmp_path):
    run_points(Model(curve, UNIT), POINTS, store=tmp_path)
    damaged = next(tmp_path.glob("*/*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:100])
    assert run_points(Model(curve, UNIT), POINTS, store=tmp_path).reused == 11
    (tmp_path / "store.json").write_text('{"format": 99}')
    with pytest.raises(UqpopError, match="Upgrade"):
        run_points(Model(curve, UNIT), POINTS, store=tmp_path)


@pytest.mark.parametrize(
    ("stop", "workers"), [(signal.SIGINT, 0), (signal.SIGINT, 2), (signal.SIGKILL, 2)]
)
def test_after_a_stop_the_same_command_goes_on_and_repeats_no_run(stop, workers, tmp_path):
    (tmp_path / "hold").touch()
    process = start(tmp_path, workers)
    try:
        wait_until(lambda: len(list(tmp_path.glob("waiting-*"))) == max(workers, 1))
    finally:
        process.send_signal(stop)
    assert printed(process) == []
    for mark in tmp_path.glob("waiting-*"):
        wait_until(lambda mark=mark: not alive(int(mark.name.removeprefix("waiting-"))))
    (tmp_path / "hold").unlink()
    assert printed(start(tmp_path, 1)) == ["5", "11.0"]
    assert list(Counter((tmp_path / "log").read_text().split()).values()) == [1] * 12


def test_a_model_that_killed_the_calling_process_is_next_run_in_workers(tmp_path):
    (tmp_path / "crash").touch()
    assert printed(start(tmp_path)) == []
    assert printed(start(tmp_path)) == ["6", "10.0", "6"]


def test_two_processes_share_a_store(tmp_path):
    (tmp_path / "hold").touch()
    processes = [start(tmp_path, 1), start(tmp_path, 1)]
    try:
        wait_until(lambda: len(list(tmp_path.glob("waiting-*"))) == 2)
    finally:
        (tmp_path / "hold").unlink()
    assert [printed(process)[1] for process in processes] == ["11.0", "11.0"]
    assert len(list(tmp_path.glob("runs/*/*"))) == 12


def test_a_changed_environment_variable_is_a_changed_model(tmp_path, monkeypatch):
    model = Model(lambda a: {"y": float(os.environ["STIFFNESS"])}, UNIT)
    for stiffness, reused in [(1, 0), (2, 0), (1, 12)]:
        monkeypatch.setenv("STIFFNESS", str(stiffness))
        runs = run_points(model, POINTS, store=tmp_path)
        assert (runs.values.max(), runs.reused) == (stiffness, reused)


@pytest.mark.parametrize("command", [["sh", "solve.sh"], "sh solve.sh"])
def test_a_changed_script_that_the_function_starts_is_a_changed_model(tmp_path, command):
    def solve(a):
        return {"y": float(subprocess.check_output(command, cwd=tmp_path, shell=shell))}

    shell = isinstance(command, str)
    for stiffness, reused in [(1, 0), (2, 0), (1, 2)]:
        (tmp_path / "solve.sh").write_text(f"echo {stiffness}")
        runs = run_points(Model(solve, UNIT), POINTS[:2], store=tmp_path / "runs")
        assert (runs.values.max(), runs.reused) == (stiffness, reused)
