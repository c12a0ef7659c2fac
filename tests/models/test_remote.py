import socket
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from uqpop import UqpopError
from uqpop.models import UMBridge, fingerprint, run_points

INITIAL = {"a": stats.uniform(), "b": stats.uniform(), "c": stats.uniform()}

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
