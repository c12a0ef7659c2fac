import os
import subprocess
import sys

import pytest
from scipy import stats

import uqpop as uq
from uqpop import UqpopError
from uqpop.models import Model, fingerprint

UNIT = {"a": stats.uniform()}

HELPER = """
OFFSET = 101
UNUSED = 901
def shift(x):
    return x + OFFSET
"""
LATE = "def late(x):\n    return x + 102\n"
STUDY = '''
import dataclasses, enum, functools, logging, threading
import numpy as np, pandas as pd
from scipy import interpolate, stats
import uqpop_test_helper

TABLE = pd.DataFrame({"k": [103.0], "label": ["steel"]})
CURVE = interpolate.CubicSpline([0, 1, 2], [0, 104, 0])
LAW, NAMES = stats.gamma(105), {"alpha", "beta", "gamma", "x106"}
LOG, LOCK, ARRAY = logging.getLogger("solver"), threading.Lock(), np.full(5000, 107)
UNRELATED = 902

class Mode(enum.Enum):
    FAST = 108

@functools.cache
def cached(n):
    return 109 if n == 0 else cached(n - 1)

@np.vectorize
def elementwise(x):
    return x + 110

class Base:
    LIMIT = 111
    @property
    def scale(self):
        return 112
    @staticmethod
    def constant():
        return 113

@dataclasses.dataclass
class Solver(Base):
    stiffness: float
    inner: object
    def __call__(self, a, load, order=114, *, steps=115):
        """A docstring, 903."""
        from uqpop_test_late import late  # a comment, 904
        with LOCK:
            LOG.debug("running")
        parts = [uqpop_test_helper.shift(a), late(a), TABLE.k[0], CURVE(a), LAW.mean(), len(NAMES)]
        parts += [ARRAY[0], Mode.FAST.value, cached(2), elementwise(a), self.inner(a)]
        return {"y": sum(part * 116 for part in parts) * self.scale * np.sin(a)}

def closure(value):
    return lambda x: x + value

function = functools.partial(Solver(117, closure(118)), load=119)
'''
PRINT = """
from uqpop.models import Model, fingerprint
model = Model(function, {"a": stats.uniform()})
before = fingerprint(model)
model(a=[0.1, 0.2])
print(before, fingerprint(model))
"""


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """The study's fingerprint once `old` is replaced by `new` in all its files."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    modules = {"uqpop_test_helper": HELPER, "uqpop_test_late": LATE, "uqpop_test_study": STUDY}

    def compute(old="", new=""):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        try:
            return fingerprint(Model(__import__("uqpop_test_study").function, UNIT))
        finally:
            for name in modules:
                sys.modules.pop(name, None)

    return compute


@pytest.mark.parametrize(
    ("old", "new"), [*((str(n), str(n + 100)) for n in range(101, 120)), ("np.sin", "np.cos")]
)
def test_a_change_to_anything_that_the_function_uses_changes_the_fingerprint(edited, old, new):
    assert edited(old, new) != edited()


@pytest.mark.parametrize("old", ["901", "902", "903", "904", "\nclass Mode"])
def test_comments_and_unused_names_do_not_count(edited, old):
    assert edited(old, f"\n\n{old}" if "class" in old else "999") == edited()


def test_another_process_finds_the_same_fingerprint_before_and_after_runs(edited, tmp_path):
    expected = edited()
    (tmp_path / "script.py").write_text(STUDY + PRINT)
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)
    assert printed.decode().split() == [expected, expected]


def test_the_version_the_range_and_the_order_of_inputs_count():
    def function(**inputs):
        return {"y": 0}

    models = [
        Model(function, UNIT),
        Model(function, UNIT, version="2"),
        Model(function, {"a": stats.uniform(0, 2)}),
        Model(function, UNIT | {"b": stats.uniform()}),
        Model(function, {"b": stats.uniform()} | UNIT),
    ]
    assert len(set(map(fingerprint, models))) == 5
    assert fingerprint(Model(function, {"a": stats.uniform(loc=0.0)})) == fingerprint(models[0])


def test_an_object_that_cannot_be_looked_into_needs_a_version():
    counter = (n for n in range(3))
    with pytest.raises(UqpopError, match=r"generator.*version"):
        fingerprint(Model(lambda a: {"y": next(counter)}, UNIT))
    assert fingerprint(Model(lambda a: {"y": next(counter)}, UNIT, version="1"))


def around(inner):
    return fingerprint(Model(lambda a: inner(a=a), UNIT))


def test_uqpops_own_objects_count_by_content_and_not_by_their_inner_layout(tmp_path, monkeypatch):
    inner = Model(lambda a: {"y": 2 * a}, UNIT)
    surrogate = uq.train(inner, runs=8)
    surrogate.save(tmp_path / "saved.npz")
    used = [inner, inner.initial, surrogate, uq.read_table]
    before = list(map(around, used))
    assert around(uq.load(tmp_path / "saved.npz")) == before[2]
    assert around(uq.train(Model(lambda a: {"y": 3 * a}, UNIT), runs=8)) != before[2]
    assert around(Model(inner.function, UNIT, version="2")) != before[0]
    for item in used[:3]:
        monkeypatch.setattr(type(item), "__module__", "uqpop.errors")
        item.field_of_a_later_release = 1
    monkeypatch.setitem(uq.read_table.__globals__, "__name__", "uqpop.errors")
    assert list(map(around, used)) == before


def test_the_attributes_of_a_users_own_kind_of_model_count():
    class Spring(Model):
        def __init__(self, stiffness):
            self.stiffness = stiffness
            super().__init__(self.force, UNIT)

        def force(self, a):
            return {"y": self.stiffness * a}

    assert fingerprint(Spring(1)) == fingerprint(Spring(1)) != fingerprint(Spring(2))
