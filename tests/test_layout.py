"""Imports point backwards, and the online stage stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import uqpop

PACKAGE = Path(uqpop.__file__).parent
ORDER = [
    *("data", "tables", "distributions", "models", "surrogate", "sampling", "likelihood"),
    *("population", "inference", "analysis", "plots", "report", "dogbone", "study", "cli"),
    "__main__",
]


def imported(node):
    """The sub-packages of uqpop imported under `node`, other than by a `plot` method."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    elif isinstance(node, ast.FunctionDef) and node.name == "plot":
        return set()
    else:
        return set().union(*map(imported, ast.iter_child_nodes(node)))
    return {name.split(".")[1] for name in names if name.startswith("uqpop.")} & set(ORDER)


def test_every_sub_package_imports_only_earlier_ones():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} < set(ORDER)
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = ORDER[: ORDER.index(own) + 1] if own in ORDER else []
        assert imported(ast.parse(path.read_text("utf-8"))) <= set(allowed), path


def test_the_online_stage_imports_nothing_heavy():
    program = """
import sys, uqpop as uq
bone = uq.dogbone
print(uq.population_prior(bone.surrogate(), bone.POPULATION).infer(bone.DATA, bone.NOISE).predict())
print(*sys.modules)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    heavy = {"dolfinx", "gmsh", "matplotlib", "chaospy", "sklearn", "emcee", "joblib", "numba"}
    assert not heavy & set(run.stdout.split())


def test_every_top_level_name_exists():
    for name in uqpop.__all__:
        assert getattr(uqpop, name) is not None
