import os
import signal
import socket
import time

import dask
import numpy as np
import pytest
from distributed import LocalCluster
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Model, parallel, parallel_map, run_points

UNIT = {"a": stats.uniform()}
POINTS = np.arange(20.0)[:, None] / 20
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
    assert runs.errors == {2: "Every Dask worker that tried it died."}


def test_losing_the_scheduler_is_a_refusal(monkeypatch):
    monkeypatch.setattr(parallel, "CONNECTION_TIMEOUT", 3)
    with local_cluster(n_workers=1, processes=False, protocol="tcp") as cluster:
        results = parallel_map(
            lambda x: time.sleep(0.05), range(200), scheduler=cluster.scheduler_address
        )
        next(results)
    with pytest.raises(UqpopError, match="was lost"):
        list(results)


def test_an_unreachable_scheduler_is_refused_by_its_address(monkeypatch):
    monkeypatch.setattr(parallel, "CONNECTION_TIMEOUT", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(UqpopError, match=f"Cannot reach a Dask scheduler at {closed}"):
            run_points(Model(lambda a: {"y": a}, UNIT), POINTS, scheduler=closed)
