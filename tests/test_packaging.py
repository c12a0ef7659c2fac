"""What the wheel holds, what it declares, and how `./run` keeps its environment."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
FROM_CONDA = {"basix", "dolfinx", "gmsh", "mpi4py", "petsc4py", "ufl"}

FROM_THE_WHEEL = """
import sys
sys.modules["dolfinx"] = sys.modules["gmsh"] = None
import uqpop as uq
from uqpop.dogbone.shipped import GEOMETRY, SURROGATE

assert all(path.is_file() and path.is_relative_to(sys.argv[1]) for path in (GEOMETRY, SURROGATE))
print(uq.dogbone.surrogate()(E=195e9, nu=0.29)["axial"])
"""


def test_the_wheel_carries_the_geometry_and_the_surrogate(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path.resolve() / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["uqpop"]
    printed = subprocess.check_output([sys.executable, "-c", FROM_THE_WHEEL, site], cwd=site)
    assert float(printed) == pytest.approx(2.8008391e-04, rel=1e-6)


def imported_modules():
    for path in (ROOT / "uqpop").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_library_that_the_package_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for_users = [line for name in extras.keys() - {"dev", "docs", "test"} for line in extras[name]]
    declared = {
        canonicalize_name(Requirement(line).name) for line in project["dependencies"] + for_users
    }
    imported = {name.partition(".")[0] for name in imported_modules()}
    providers = packages_distributions()
    undeclared = {
        name
        for name in imported - sys.stdlib_module_names - FROM_CONDA - {"uqpop"}
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    }
    assert not undeclared


# Stands for each installer and for the programs of the environment that it makes.
STAND_IN = r"""#!/bin/sh
echo "$(basename "$0") $*" >>"$LOG"
case "$*" in
    *"pip install"*) exit "${PIP_STATUS:-0}" ;;
    "-m venv"*) prefix=$3 ;;
    *create*) while [ "$1" != --prefix ]; do shift; done; prefix=$2 ;;
    -c*) exit 0 ;;
    *) printf '%s\n' "$PWD" "$@"; exit "${STATUS:-0}" ;;
esac
mkdir -p "$prefix/bin" && cp "$0" "$prefix/bin/python" && cp "$0" "$prefix/bin/uqpop"
"""
TOOLS = "bash basename cat cksum cp cut dirname flock mkdir readlink rm sed"


class Checkout:
    """A copy of `./run`, on a PATH where `installer` is the only way to make an environment."""

    def __init__(self, folder, installer, name="checkout"):
        self.folder, self.root = folder, folder / name
        self.root.mkdir()
        for file in ("run", "pyproject.toml", "environment.yml"):
            shutil.copy(ROOT / file, self.root)
        (folder / "bin").mkdir()
        for tool in filter(None, map(shutil.which, TOOLS.split())):
            (folder / "bin" / Path(tool).name).symlink_to(tool)
        (folder / "bin" / installer).write_text(STAND_IN)
        (folder / "bin" / installer).chmod(0o755)

    def run(self, *arguments, **settings):
        home = self.folder
        settings |= {"PATH": str(home / "bin"), "HOME": str(home), "LOG": str(home / "log")}
        command = [self.root / "run", *arguments]
        return subprocess.run(command, cwd=home, env=settings, capture_output=True, text=True)

    @property
    def builds(self):
        return (self.folder / "log").read_text().count("pip install")


@pytest.mark.skipif(os.name != "posix", reason="./run is a bash script")
class TestRun:
    @pytest.mark.parametrize("name", ["checkout", "my checkout"])
    @pytest.mark.parametrize("installer", ["micromamba", "mamba", "conda", "python3"])
    def test_it_builds_once_and_passes_a_command_through(self, tmp_path, installer, name):
        checkout = Checkout(tmp_path, installer, name)
        assert checkout.run("demo").returncode == 0
        done = checkout.run("infer", "my study.toml", STATUS="3")
        assert done.stdout.splitlines() == [str(tmp_path), "infer", "my study.toml"]
        assert (done.returncode, checkout.builds) == (3, 1)
        assert len(done.stderr.splitlines()) == (installer == "python3")

    def test_conda_is_asked_for_the_environment_files_packages(self, tmp_path):
        Checkout(tmp_path, "conda").run("demo")
        asked = (tmp_path / "log").read_text().splitlines()[0]
        assert "--override-channels --channel conda-forge python=" in asked
        assert {"python-gmsh", "numpy>=2,<2.4", "pip"} <= set(asked.split())

    def test_the_tests_run_from_the_checkout(self, tmp_path):
        checkout = Checkout(tmp_path, "micromamba")
        printed = checkout.run("test", "-k", "a or b").stdout.splitlines()
        assert printed[:3] + printed[-2:] == [str(checkout.root), "-m", "pytest", "-k", "a or b"]

    @pytest.mark.parametrize("file", ["pyproject.toml", "environment.yml"])
    def test_a_changed_recipe_is_built_again(self, tmp_path, file):
        checkout = Checkout(tmp_path, "micromamba")
        checkout.run("demo")
        with (checkout.root / file).open("a") as recipe:
            recipe.write("# changed\n")
        assert (checkout.run("demo").returncode, checkout.builds) == (0, 2)

    @pytest.mark.parametrize("installer", ["micromamba", "python3"])
    def test_an_unfinished_build_is_started_again(self, tmp_path, installer):
        checkout = Checkout(tmp_path, installer)
        failed = checkout.run("demo", PIP_STATUS="130")
        assert (failed.returncode, failed.stdout) == (130, "")
        assert (checkout.run("demo").returncode, checkout.builds) == (0, 2)

    def test_an_environment_that_someone_else_made_is_left_alone(self, tmp_path):
        checkout = Checkout(tmp_path, "micromamba")
        (checkout.root / ".env").write_text("SETTING=1")
        assert "not made by this script" in checkout.run("demo").stderr
        assert (checkout.root / ".env").read_text() == "SETTING=1"
