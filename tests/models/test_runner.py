import ctypes
import os
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Model, dispatch, parallel_map, run_points, runner

UNIT = {"a": stats.uniform()}
POINTS = np.arange(40.0)[:, None] / 40


def process(a):
    return {"pid": os.getpid() + 0 * a}


def test_each_kind_of_failure_is_kept_with_its_reason_and_stops_nothing():
    def fragile(a):
        if a == 0:
            raise KeyError("mesh")
        if a == 0.1:
            sys.exit("no licence")
        odd = {0.2: {"u": [a, np.inf]}, 0.3: None, 0.4: {"u": [a]}}
        return odd.get(a, {"u": [a, 2 * a]})

    model = Model(fragile, UNIT)
    runs = run_points(model, POINTS)
    reasons = ["KeyError: 'mesh'", "no licence", 'infinity in "u"', "not None", "shape (1,)"]
    assert list(runs.errors) == [0, 4, 8, 12, 16]
    assert all(map(str.__contains__, runs.errors.values(), reasons))
    expected = POINTS * [1, 2]
    expected[list(runs.errors)] = np.nan
    np.testing.assert_array_equal(runs.values, expected)
    assert model.layout is runs.layout


def test_no_run_is_spent_on_the_layout_or_on_a_repeated_point():
    calls = []
    model = Model(lambda a: calls.append(a) or {"y": a}, UNIT)
    assert run_points(model, [[0.1], [0.2], [0.1]]).values.tolist() == [[0.1], [0.2], [0.1]]
    assert model.layout.width == 1
    assert calls == [0.1, 0.2]


@pytest.mark.parametrize(("quick_seconds", "tried"), [(30, 64), (0, 16)])
def test_a_model_that_always_fails_is_refused_early_with_its_error(
    quick_seconds, tried, monkeypatch
):
    monkeypatch.setattr(runner, "QUICK_SECONDS", quick_seconds)
    calls = []
    with pytest.raises(UqpopError, match=r"Every run failed.*ZeroDivisionError"):
        run_points(Model(lambda a: calls.append(a) or 1 // 0, UNIT), np.arange(99)[:, None] / 99)
    assert len(calls) == tried


def test_a_model_that_works_in_one_narrow_band_is_not_refused_wherever_that_lies():
    for point in POINTS[::4, 0]:
        model = Model(lambda a, point=point: {"y": 1 / int(a == point)}, UNIT)
        assert len(run_points(model, POINTS).errors) == 39


def test_one_odd_run_in_a_small_later_batch_is_only_a_failure():
    model = Model(lambda a: {"u": np.ones(1 if a == 0.1 else 2)}, UNIT)
    run_points(model, POINTS[20:])
    assert list(run_points(model, POINTS[:8]).errors) == [4]


def test_a_grid_that_starts_in_a_failing_corner_is_not_refused():
    runs = run_points(Model(lambda a: {"y": np.sqrt(a - 0.5)}, UNIT), POINTS)
    assert list(runs.errors) == list(range(20))


def test_curves_whose_length_keeps_changing_are_refused():
    with pytest.raises(UqpopError, match="outputs change"):
        run_points(Model(lambda a: {"u": np.ones(2 + int(4 * a))}, UNIT), POINTS)


def test_a_vectorized_model_runs_in_batches_and_its_failures_are_single_runs():
    sizes = []

    def fragile(a):
        sizes.append(len(a))
        assert 0.5 not in a
        return {"y": a}

    points = np.arange(1000.0)[:, None] / 1000
    runs = run_points(Model(fragile, UNIT, True), points)
    assert list(runs.errors) == [500]
    np.testing.assert_array_equal(np.delete(runs.values, 500), np.delete(points, 500))
    assert len(sizes) < 30


@pytest.mark.parametrize(("parallel", "workers"), [(True, None), (True, 1), (False, 2)])
def test_a_cheap_or_serial_model_starts_no_process(parallel, workers):
    runs = run_points(Model(process, UNIT, parallel=parallel), POINTS, workers=workers)
    assert (runs.values == os.getpid()).all()


def test_a_slow_model_moves_to_other_processes_unless_it_cannot_be_sent(monkeypatch):
    monkeypatch.setattr(dispatch, "WORTH_PROCESSES", 0.05)
    lock = threading.Lock()

    def locked(a):
        with lock:
            return slow(a)

    def slow(a):
        time.sleep(0.01)
        return process(a)

    assert (run_points(Model(slow, UNIT), POINTS).values == os.getpid()).sum() <= 2
    assert (run_points(Model(locked, UNIT), POINTS).values == os.getpid()).all()
    with pytest.raises(UqpopError, match="workers=1"):
        run_points(Model(locked, UNIT), POINTS, workers=2)


def test_a_run_that_kills_its_worker_is_the_only_failure():
    def deadly(a):
        if a == 0.25:
            os._exit(3)
        if a == 0.5:
            sys.modules["faulthandler"].disable()
            ctypes.string_at(0)
        return {"y": a}

    runs = run_points(Model(deadly, UNIT), POINTS, workers=2)
    assert list(runs.errors) == [10, 20]
    assert "exit code 3" in runs.errors[10]
    assert "SIGSEGV" in runs.errors[20]
    assert np.nansum(runs.values) == pytest.approx(POINTS.sum() - 0.75)


def test_by_default_a_crash_in_compiled_code_fails_one_run_and_a_changed_model_is_sent_anew():
    factor = [1]

    def deadly(a):
        if a == 0.5:
            os.abort()
        return {"y": factor[0] * a}

    model = Model(deadly, UNIT)
    assert list(run_points(model, POINTS).errors) == [20]
    factor[0] = 3
    assert run_points(model, POINTS[:8]).values.tolist() == (3 * POINTS[:8]).tolist()


def test_a_model_that_needs_what_the_script_set_in_a_library_stays_in_this_process(monkeypatch):
    monkeypatch.setattr(dispatch, "WORTH_PROCESSES", 0.0)
    monkeypatch.setattr(ctypes, "stiffness", 7, raising=False)

    def solver(a):
        time.sleep(0.003)
        return {"y": getattr(ctypes, "stiffness", 1) * a}

    assert run_points(Model(solver, UNIT), POINTS).values.tolist() == (7 * POINTS).tolist()


C_SOLVER = """
static double *scale;
void prepare(void) { static double three = 3; scale = &three; }
double plain(double a, double *b, double *c) { return a == 0.5 ? *scale : a + *b + *c; }
double scaled(double a) { return *scale * a; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_library_that_the_script_loaded_goes_to_the_worker_unless_it_needs_preparing(tmp_path):
    (tmp_path / "solver.c").write_text(C_SOLVER)
    subprocess.run(["cc", "-shared", "-fPIC", "solver.c", "-o", "s.so"], cwd=tmp_path, check=True)
    library, number = ctypes.CDLL(str(tmp_path / "s.so")), ctypes.c_double
    plain = library.plain
    plain.argtypes = number, ctypes.POINTER(number), np.ctypeslib.ndpointer(float, flags="C")
    plain.restype = library.scaled.restype = number
    runs = run_points(Model(lambda a: {"y": plain(a, number(1), np.ones(1))}, UNIT), POINTS)
    assert "SIGSEGV" in runs.errors[20]
    assert np.delete(runs.values, 20).tolist() == np.delete(POINTS + 1 + 1, 20).tolist()
    library.prepare()
    runs = run_points(Model(lambda a: {"y": library.scaled(number(a))}, UNIT), POINTS)
    assert runs.values.tolist() == (3 * POINTS).tolist()


def test_a_batch_that_kills_its_worker_loses_only_the_culprit():
    model = Model(lambda a: os._exit(1) if 0.5 in a else {"y": a}, UNIT, True)
    assert list(run_points(model, POINTS, workers=2).errors) == [20]


def test_parallel_map_keeps_the_order_of_its_items_and_raises_their_errors():
    results = parallel_map(lambda x: time.sleep(0.2 * (x == 1)) or 6 // x, [1, 2, 3, 6], workers=2)
    assert list(results) == [6, 3, 2, 1]
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda x: 6 // x, [0], workers=2))


def test_progress_is_drawn_on_standard_error_only_when_asked_for(capsys):
    model = Model(lambda a: {"y": 1 / a}, UNIT)
    run_points(model, POINTS)
    assert capsys.readouterr() == ("", "")
    run_points(model, POINTS, progress=True)
    out, err = capsys.readouterr()
    assert (out, "40/40" in err, "1 failed" in err) == ("", True, True)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (POINTS.T, {}, 'columns "a"'),
        (POINTS * np.nan, {}, "finite"),
        (POINTS, {"workers": 0}, "workers must be"),
        (POINTS, {"store": __file__}, "is a file"),
        (POINTS, {"store": True}, "path of a folder"),
        (POINTS, {"store": f"{__file__}/runs"}, "Cannot write"),
    ],
)
def test_wrong_options_are_refused_before_any_run(points, options, message):
    calls = []
    with pytest.raises(UqpopError, match=message):
        run_points(Model(lambda a: calls.append(a), UNIT), points, **options)
    assert not calls
