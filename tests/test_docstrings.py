"""Every public call is described by its docstring, and the examples there run."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

import uqpop as uq
from uqpop.analysis.forecasting import Forecast
from uqpop.inference.life import Life
from uqpop.inference.prediction import Prediction
from uqpop.inference.summary import Summary

# These serve code that extends uqpop, and need no example.
PLUMBING = {
    *("Layout", "Noise", "Places", "Runs", "Study", "Summary", "UqpopError"),
    *("count_stored", "fingerprint", "parallel_map"),
    *("arguments", "error_covariance", "error_scale", "error_sd", "evaluate", "gradient"),
    *("named", "run_batch", "Model.run", "to_record", "trusted"),
}
MADE_BY_CALLS = (Summary, Forecast, uq.Surrogate)
MODULES = [uq, uq.noise, uq.dogbone, uq.linear_gaussian]
MODULES += [import_module(f"uqpop.{name}") for name in ("models", "tables", "report", "study")]


def public_calls():
    found = [getattr(module, name) for module in MODULES for name in module.__all__]
    found += [Forecast, Life, Prediction]
    for kind in uq.Model, uq.Surrogate, Summary, uq.Prior, uq.Posterior, uq.Fleet, Forecast, Life:
        for name, method in vars(kind).items():
            # An override with no docstring of its own is described by its base class.
            inherited = not method.__doc__ and inspect.getdoc(getattr(kind, name))
            if not inherited and (name == "__call__" or not name.startswith("_")):
                found.append(method)
    calls = [each for each in found if inspect.isfunction(each) or inspect.isclass(each)]
    return [c for c in dict.fromkeys(calls) if not {c.__name__, c.__qualname__} & PLUMBING]


def run_examples(owner, names):
    """The names after running an object's examples, starting from a copy of `names`."""
    text = inspect.getdoc(owner)
    test = doctest.DocTestParser().get_doctest(text, names, owner.__name__, None, 0)
    report = []
    failed = doctest.DocTestRunner().run(test, out=report.append, clear_globs=False).failed
    assert not failed, "".join(report)
    return test.globs


CALLS = public_calls()


def name_of(call):
    return f"{call.__module__.rpartition('.')[2]}.{call.__qualname__}"


@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_a_public_call_has_its_parameters_its_result_and_an_example(call):
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(call), flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert ">>>" in sections.get("Examples", "")
    if inspect.isclass(call) and issubclass(call, MADE_BY_CALLS):
        return
    signature = inspect.signature(call)
    described = set(re.findall(r"\w+", sections.get("Parameters", sections.get("Attributes", ""))))
    assert signature.parameters.keys() - {"self"} <= described
    if inspect.isfunction(call) and signature.return_annotation is not None:
        assert sections.keys() & {"Returns", "Yields"}


@pytest.fixture(scope="module")
def names():
    return run_examples(uq, {"__name__": "__main__"})


@pytest.mark.parametrize("call", [c for c in CALLS if "." not in c.__qualname__], ids=name_of)
def test_the_examples_of_a_call_and_its_methods_run(call, names, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if call in (uq.dogbone.model, uq.dogbone.mesh):
        request.getfixturevalue("finite_elements")
    names = run_examples(call, names)
    owners = {call.__name__, "Summary"} if call is uq.Posterior else {call.__name__}
    for method in CALLS:
        if method.__qualname__.rpartition(".")[0] in owners:
            run_examples(method, names)
