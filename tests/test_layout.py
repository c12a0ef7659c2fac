"""Imports point backwards, and the online stage stays light."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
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
        # The top level names everything, for editors; at run time it loads each on first use.
        allowed = ORDER[: ORDER.index(own) + 1] if own in ORDER else ORDER * (own == "__init__")
        assert imported(ast.parse(path.read_text("utf-8"))) <= set(allowed), path


def source(module, name):
    """The module that `from module import name` needs, which may be the one called `name`."""
    path = PACKAGE.parent.joinpath(*module.split("."), name)
    return f"{module}.{name}" if path.is_dir() or path.with_suffix(".py").exists() else module


def test_no_modules_import_each_other_in_a_circle():
    needs = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        lines = ast.parse(path.read_text("utf-8")).body
        needs[name.removesuffix(".__init__")] = {
            source(node.module, alias.name)
            for node in lines
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("uqpop.inference.engine") < order.index("uqpop.inference.prior")


def test_an_editor_sees_every_top_level_name():
    lines = ast.walk(ast.parse((PACKAGE / "__init__.py").read_text("utf-8")))
    seen = {each.name for node in lines if isinstance(node, ast.ImportFrom) for each in node.names}
    assert set(uqpop.__all__) <= seen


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
