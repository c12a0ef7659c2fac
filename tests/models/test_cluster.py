import ctypes
import os
import signal
import socket
import sys
import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Model, Program, count_stored, parallel_map, run_points, schedule
from uqpop.models import cluster as dask_calls

UNIT = {"a": stats.uniform()}
POINTS = np.arange(20.0)[:, None] / 20
TIME_TO_LIVE = {"worker-ttl": "1s", "allowed-failures": 0}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}


def local_cluster(**options):
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(threads_per_worker=1, scheduler_kwargs=http, **LOOPBACK, **options)


@pytest.fixture(scope="module")
def address():
    # One death is allowed for each call, in place of three, to save restarting workers.
    settings = {"distributed.scheduler.allowed-failures": 1}
    with dask.config.set(settings), local_cluster(n_workers=2) as cluster:
        yield cluster.scheduler_address


def test_a_worker_killed_part_way_loses_no_run(address, tmp_path):
    mark = tmp_path / "killed"

    def solve(a):
        time.sleep(0.02)
        if a == 0.5 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"y": 1 / a, "pid": os.getpid()}

    model = Model(solve, UNIT)
    runs = run_points(model, POINTS, scheduler=address, store=tmp_path / "runs")
    assert mark.exists()
    assert list(runs.errors) == [0]
    np.testing.assert_array_equal(runs.values[1:, 0], 1 / POINTS[1:, 0])
    assert os.getpid() not in runs.values[:, 1]
    assert run_points(model, POINTS, scheduler=address, store=tmp_path / "runs").reused == 20


def test_parallel_map_maps_over_a_cluster_in_order(address):
    items = [(sum, [n, 1]) for n in range(100)]  # which Dask would take for tasks
    assert list(parallel_map(lambda item: item[1][0], items, scheduler=address)) == list(range(100))


def test_a_run_that_kills_every_worker_is_the_only_failure(address):
    model = Model(lambda a: os._exit(1) if a == 0.1 else {"y": a}, UNIT)
    runs = run_points(model, POINTS[:6], scheduler=address)
    assert runs.errors == {2: "The worker process ended with exit code 1."}


def test_losing_the_scheduler_is_a_refusal(monkeypatch):
    monkeypatch.setattr(dask_calls, "CONNECTION_TIMEOUT", 3)
    with local_cluster(n_workers=1, processes=False, protocol="tcp") as cluster:
        results = parallel_map(
            lambda x: time.sleep(0.05), range(200), scheduler=cluster.scheduler_address
        )
        next(results)
    with pytest.raises(UqpopError, match="was lost"):
        list(results)


def test_an_unreachable_scheduler_is_refused_by_its_address(monkeypatch):
    monkeypatch.setattr(dask_calls, "CONNECTION_TIMEOUT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(UqpopError, match=f"Cannot reach a Dask scheduler at {closed}"):
            run_points(Model(lambda a: {"y": a}, UNIT), POINTS, scheduler=closed)


@pytest.fixture
def folders(address, tmp_path, monkeypatch):
    """A working directory for each of the two workers, as on two machines, and one for this."""
    places = [tmp_path / name for name in ("one", "other", "here")]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2)
        for place in places:
            place.mkdir()
        for worker, place in zip(client.nthreads(), places, strict=False):
            client.run(os.chdir, place, workers=[worker])
    monkeypatch.chdir(places[2])
    monkeypatch.setattr(schedule, "BACK_OFF", (0, 0))
    return places


def from_file():
    return Model(lambda a: time.sleep(0.02) or {"y": a * np.loadtxt("k.txt")}, UNIT)


@pytest.mark.parametrize("holders", [[0], [0, 2]], ids=["only a worker", "this machine too"])
def test_the_runs_of_a_worker_that_lacks_a_file_go_to_another(address, folders, holders):
    for holder in holders:
        (folders[holder] / "k.txt").write_text("2")
    runs = run_points(from_file(), POINTS, scheduler=address, store="runs")
    np.testing.assert_array_equal(runs.values, 2 * POINTS)


def test_a_file_that_all_workers_lack_stops_the_runs_and_fails_none(address, folders):
    (folders[2] / "k.txt").write_text("2")
    run_points(from_file(), POINTS[:2], store="runs")
    with pytest.raises(UqpopError, match=r"on the Dask worker tcp.*k\.txt not found"):
        run_points(from_file(), POINTS, scheduler=address, store="runs")
    assert count_stored(from_file(), POINTS, "runs") == 2


@pytest.mark.parametrize("slopes", ["23", "332"], ids=["from each other", "from this machine's"])
def test_copies_of_a_file_that_differ_are_refused(address, folders, slopes):
    for folder, slope in zip(folders, slopes, strict=False):
        (folder / "k.txt").write_text(slope)
    with pytest.raises(UqpopError, match=r'k\.txt" on the Dask worker .* differs'):
        run_points(from_file(), POINTS, scheduler=address)


def test_a_programs_file_that_the_workers_lack_fails_no_run(address, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "BACK_OFF", (0, 0))
    (script := tmp_path / "solve.sh").write_text('echo "y = $1"')
    model = Program(["sh", script, "{{a}}"], None, UNIT, "stdout.txt")
    connect = dask_calls._connect
    monkeypatch.setattr(dask_calls, "_connect", lambda s: script.unlink(True) or connect(s))
    with pytest.raises(UqpopError, match=r'solve\.sh" is missing'):
        run_points(model, POINTS[:2], scheduler=address)


def test_a_run_that_silences_its_worker_is_made_in_a_child_process():
    def silent(a):
        if "distributed" in sys.modules:  # as when compiled code keeps Python's lock
            ctypes.PyDLL(None).sleep(60)
        return {"y": 2 * a}

    settings = {f"distributed.scheduler.{key}": v for key, v in TIME_TO_LIVE.items()}
    with dask.config.set(settings), local_cluster(n_workers=1) as cluster:
        runs = run_points(Model(silent, UNIT), [[0.5]], scheduler=cluster.scheduler_address)
    assert runs.values.tolist() == [[1]]


def test_a_time_limit_holds_on_a_cluster(address):
    model = Model(lambda a: time.sleep(60 * (a == 0.05)) or {"y": a}, UNIT, timeout=1)
    runs = run_points(model, POINTS[:3], scheduler=address)
    assert runs.errors == {1: "The run passed its time limit of 1 s."}


def test_the_runs_of_a_worker_that_cannot_load_the_model_go_to_another(address, folders):
    class Slope:
        def __reduce__(self):
            return np.loadtxt, ("k.txt",)

    (folders[0] / "k.txt").write_text("2")
    model = Model(lambda a, slope=Slope(): {"y": a * slope}, UNIT)  # noqa: B008
    np.testing.assert_array_equal(run_points(model, POINTS, scheduler=address).values, 2 * POINTS)
