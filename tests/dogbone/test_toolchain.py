import os
import subprocess
import sys
from pathlib import Path

import pytest

import uqpop as uq
from uqpop.dogbone.toolchain import require_finite_elements

WATCHED_SOLVE = """
import subprocess
from pathlib import Path
import uqpop as uq

def state():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    standard = [int(status[key], 16) % 2**31 for key in ("SigCgt", "SigIgn")]
    return standard, subprocess.check_output(["printenv", "PATH"])

before = state()
assert uq.dogbone.model(2)(E=2e11, nu=0.3)["axial"] > 0
assert state() == before
"""


@pytest.mark.parametrize("name", ["dolfinx", "gmsh"])
@pytest.mark.parametrize("call", ["model", "mesh"])
def test_a_missing_library_gets_one_line_on_how_to_install_it(monkeypatch, name, call):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(uq.UqpopError, match=f'"{name}".*conda install') as refusal:
        getattr(uq.dogbone, call)()
    assert "\n" not in str(refusal.value)


@pytest.mark.usefixtures("finite_elements")
@pytest.mark.parametrize("version", ["0.9.0", "0.110.0", "1.11.0"])
def test_another_dolfinx_is_refused_and_the_supported_one_named(monkeypatch, tmp_path, version):
    (record := tmp_path / f"fenics_dolfinx-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: fenics-dolfinx\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    recipe = (Path(__file__).parents[2] / "environment.yml").read_text()
    supported = recipe.partition("fenics-dolfinx=")[2].split()[0]
    with pytest.raises(uq.UqpopError, match=f"need dolfinx {supported}, not {version}"):
        uq.dogbone.model()


def test_windows_is_told_to_use_wsl_or_the_surrogate(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(uq.UqpopError, match="WSL"):
        require_finite_elements()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the signal masks from /proc")
@pytest.mark.usefixtures("finite_elements")
def test_a_solve_prints_nothing_takes_no_signal_and_leaves_no_file(tmp_path):
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    settings = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": cache}
    command = [sys.executable, "-c", WATCHED_SOLVE]
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("finite_elements")
def test_a_missing_compiler_is_named(tmp_path):
    settings = os.environ | {"CC": str(tmp_path / "no-compiler"), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", "import uqpop; uqpop.dogbone.model(1)(E=2e11, nu=0.3)"]
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert "UqpopError: dolfinx cannot compile" in done.stderr.splitlines()[-1]
