import base64
import json
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import UMBridge, fingerprint, remote, request_queue, run_points

INITIAL = {"a": stats.uniform(), "b": stats.uniform(), "c": stats.uniform()}
POINTS = np.arange(6.0)[:, None] / 8

SERVER = """
import socket, time, umbridge
from aiohttp import web

class Beam(umbridge.Model):
    def get_input_sizes(self, config): return [2, 1]
    def get_output_sizes(self, config): return [1, 2]
    def supports_evaluate(self): return True
    def __call__(self, vectors, config):
        (a, b), (c,) = vectors
        time.sleep(config.get("sleep", 0))
        return [[config.get("scale", 1) / a], [b, c if c >= 0 else float("nan")]]

# umbridge would listen on every interface.
listener = socket.create_server(("127.0.0.1", 0))
run_app = web.run_app
web.run_app = lambda app, port: run_app(app, sock=listener, print=None)
print(listener.getsockname()[1], flush=True)
umbridge.serve_models([Beam("beam")], max_workers=2)
"""


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch):
    monkeypatch.setattr(remote, "BACK_OFF", (0.01,) * 4)


class Handler(BaseHTTPRequestHandler):
    """Serves y = 2a. `server.script(a)` runs first, and may return a status or "drop" instead."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.answer(200, {"protocolVersion": 1.0, "models": ["line"]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/Evaluate":
            self.answer(200, {"support": {"Evaluate": True}, "inputSizes": [1], "outputSizes": [1]})
            return
        [[a]] = body["input"]
        status = self.server.slots.submit(self.server.script, a).result() or 200
        if status == "drop":
            self.close_connection = True
        else:
            self.answer(status, {"output": [[2 * a]]} if status == 200 else "Sorry")

    def answer(self, status, content):
        self.server.log.append((self.path, self.client_address, self.headers["Authorization"]))
        self.send_response(status)
        self.send_header("Content-Length", str(len(text := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.log, server.script, server.slots = [], lambda a: None, ThreadPoolExecutor(1)
        server.url, server.done = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.done.set()
        server.shutdown()


def line(url, **options):
    return UMBridge(url, "line", {"a": stats.uniform()}, "y", **options)


@pytest.fixture
def closed_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def test_outputs_name_the_servers_vectors_or_its_numbers(url):
    by_vector = UMBridge(f"{url}/", "beam", INITIAL, ["y", "u"], {"scale": 2})
    np.testing.assert_equal(by_vector(c=0.3, b=0.2, a=0.7), {"y": 2 / 0.7, "u": [0.2, 0.3]})
    by_number = UMBridge(url, "beam", INITIAL, ["x", "y", "z"])
    assert by_number(a=0.5, b=0.2, c=0.3) == {"x": 2, "y": 0.2, "z": 0.3}
    assert fingerprint(by_vector) != fingerprint(UMBridge(url, "beam", INITIAL, ["y", "u"]))


def test_a_crash_or_a_nan_on_the_server_fails_one_run(url):
    model = UMBridge(url, "beam", INITIAL, ["y", "u"])
    points = np.array([[0, 1, 1], [0.5, 1, 1], [1, 1, -1]])
    runs = run_points(model, points)
    assert list(runs.errors) == [0, 2]
    np.testing.assert_array_equal(model.evaluate(points), runs.values)
    assert runs.values[1].tolist() == [2, 1, 1]


def test_a_late_answer_is_a_failure(url):
    with pytest.raises(UqpopError, match=r"time limit of 0\.1 s"):
        UMBridge(url, "beam", INITIAL, ["y", "u"], {"sleep": 1}, timeout=0.1)(a=1, b=1, c=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bean", INITIAL, ["y", "u"]), 'Did you mean "beam"'),
        (("beam", {"a": stats.uniform()}, ["y", "u"]), "takes 3 numbers"),
        (("beam", INITIAL, "y"), r"lengths \[1, 2\]"),
        (("beam", INITIAL, ["y", "y"]), "once"),
        (("beam", INITIAL, ["y", "u"], {"mesh": object()}), "JSON"),
    ],
)
def test_a_model_that_does_not_match_its_server_is_refused(url, arguments, message):
    with pytest.raises(UqpopError, match=message):
        UMBridge(url, *arguments)


def test_a_server_that_is_down_stops_the_runs_and_fails_none(url, closed_url, tmp_path):
    with pytest.raises(UqpopError, match=f"No UM-Bridge server answers at {closed_url}"):
        UMBridge(closed_url, "beam", INITIAL, ["y", "u"])
    model = UMBridge(url, "beam", INITIAL, ["y", "u"])
    model.function.url = closed_url
    with pytest.raises(UqpopError, match="No UM-Bridge server"):
        run_points(model, np.ones((1, 3)), store=tmp_path)
    assert not list(tmp_path.glob("*/*.failed.json"))


@pytest.mark.parametrize("fault", [502, 503, 504, 429, "drop"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_passing_fault_of_the_server_costs_no_run(server, fault, timeout):
    faults = [fault] * 3
    server.script = lambda a: faults.pop() if a == 0.25 and faults else None
    runs = run_points(line(server.url, timeout=timeout), POINTS)
    assert not faults
    np.testing.assert_array_equal(runs.values, 2 * POINTS)


@pytest.mark.parametrize("fault", [503, 401, 404, "drop"])
def test_a_lasting_fault_stops_the_runs_and_keeps_the_finished_ones(server, fault, tmp_path):
    made = []
    server.script = lambda a: fault if a == 0.25 else made.append(a)
    with pytest.raises(UqpopError, match="No UM-Bridge server answers"):
        run_points(line(server.url), POINTS, store=tmp_path, workers=2)
    server.script = made.append
    assert not run_points(line(server.url), POINTS, store=tmp_path).errors
    assert sorted(made) == POINTS.ravel().tolist()


def test_runs_share_one_connection_and_ask_for_nothing_else(server):
    model = line(server.url)
    server.log.clear()
    run_points(model, POINTS, workers=1)
    assert server.log == [server.log[0]] * len(POINTS)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_late_run_does_not_make_those_queued_behind_it_late(server, workers):
    server.script = lambda a: server.done.wait(2 * (a == 0.125)) and None
    runs = run_points(line(server.url, timeout=0.6), POINTS, workers=workers)
    assert runs.errors == {1: "RuntimeError: The server passed its time limit of 0.6 s."}


def test_runs_that_never_end_are_each_late_on_a_server_with_room_for_them(server):
    server.slots = ThreadPoolExecutor(4)
    server.script = lambda a: server.done.wait(60 * (a in (0.125, 0.375))) and None
    assert list(run_points(line(server.url, timeout=0.5), POINTS, workers=1).errors) == [1, 3]


def test_a_server_that_hangs_for_good_stops_the_runs(server, monkeypatch):
    monkeypatch.setattr(request_queue, "PATIENCE_SECONDS", 0)
    server.script = lambda a: server.done.wait(60) and None
    with pytest.raises(UqpopError, match="still busy"):
        run_points(line(server.url, timeout=0.05), POINTS, workers=1)


@pytest.mark.parametrize("typed", ["s3cret/#@!", "s3cret%2F%23%40!"])
def test_a_password_reaches_the_server_and_nothing_else(server, closed_url, typed, tmp_path):
    url, closed = (u.replace("//", f"//ann:{typed}@") for u in (server.url, closed_url))
    server.script = lambda a: 500 if a == 0 else 503 if a == 0.5 else None
    shown = [repr(vars(line(url).function))]
    for refused in (
        lambda: line(closed),
        lambda: line(url.removeprefix("http://")),
        lambda: UMBridge(url, "line", INITIAL, "y"),
        lambda: UMBridge(url, "line", INITIAL, ["y", "z"]),
        lambda: run_points(line(url), POINTS, store=tmp_path),
    ):
        with pytest.raises(UqpopError) as error:
            refused()
        shown += traceback.format_exception(error.value)
    shown += [file.read_text("latin-1") for file in tmp_path.rglob("*.*")]
    assert "s3cret" not in "".join(shown)
    assert server.log[-1][2] == "Basic " + base64.b64encode(b"ann:s3cret/#@!").decode()
    assert fingerprint(line(url)) == fingerprint(line(server.url))
