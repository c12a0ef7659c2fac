"""Keep a crash in compiled code from ending the user's own process.

Python, NumPy, SciPy and pandas raise errors and do not crash, so a function that uses nothing else
runs where it is called. Any other goes to a worker, which costs a second or two to start.
"""

import os
import weakref
from collections.abc import Callable

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.models.batch import Batch
from uqpop.models.external import External
from uqpop.models.faults import Failure
from uqpop.models.identity import STEADY, Digests
from uqpop.models.model import Model
from uqpop.models.outputs import ShippingError
from uqpop.models.pickling import PickledFunction
from uqpop.models.workers import WorkerPool

# The ways to a crash that lead through those libraries.
_HAZARDS = {"ctypes", "_ctypes", "ctypeslib", "faulthandler", "signal", "abort", "kill", "_exit"}
# A run that takes fewer seconds than this is worth making twice, to test the worker.
WORTH_REPEATING = 1.0
# A worker with fewer threads rounds differently, by far less than this share.
SAME = 1e-6

Call = Callable[[FloatArray], Batch]


class _Reach(Digests):
    """Notes whether anything that it digests could end the process."""

    def __init__(self, strict: bool = False) -> None:
        super().__init__(strict)
        self.may_crash = False

    def origin(self, module: str | None, name: str = "") -> tuple[str, str | None]:
        top = (module or "").partition(".")[0]
        self.may_crash |= top not in STEADY or top in _HAZARDS
        return module or "", None

    def note_own(self, names: set[str], file: str | None = None) -> None:
        self.may_crash |= bool(names & _HAZARDS) or not (file or ".py").endswith(".py")


def is_isolated(model: Model) -> bool:
    """Whether the function must never run in the calling process: a study's, or one to be timed."""
    timed = model.timeout is not None and not isinstance(model.function, External)
    return timed or getattr(type(model.function), "isolated", False) is True


class Guard:
    """Makes a model's runs in one worker, for as long as the model stays as it is.

    A worker lacks whatever a script has set inside a library. So unless the model is isolated, its
    first quick run is made here too, and it `stays_here` if the two differ, if it cannot be sent,
    or if it crashes there wherever it is tried.
    """

    def __init__(self, model: Model) -> None:
        self._model = weakref.ref(model)
        self._survived = self._tested = self.stays_here = False
        self._pool: WorkerPool | None = None
        self._state: object = None
        weakref.finalize(model, self.close)

    def close(self) -> None:
        """End the worker. The next run starts another."""
        if self._pool:
            self._pool.close()
        self._pool = None

    def renew(self, state: object) -> None:
        """Start afresh unless the worker was made in this state."""
        if state != self._state:
            self.close()
            self._state = state
            self._survived = self._tested = self.stays_here = False

    def run(self, call: Call, points: FloatArray) -> Batch | Failure:
        """`call(points)`, or the failure of the worker that made it."""
        if self.stays_here:
            return call(points)
        model = self._model()
        assert model
        isolated = is_isolated(model)
        try:
            self._pool = self._pool or WorkerPool(PickledFunction(call), model.timeout)
            there = self._pool(points)
        except ShippingError:
            if isolated:
                raise
            self.stays_here = True
            return call(points)
        if isolated or self._tested:
            return there
        if isinstance(there, Failure):
            # One that crashes at the centre of the range too is taken to lack something.
            centre = model.inputs.from_scores(np.zeros((1, len(model.inputs))))
            if self._survived or not isinstance(self._pool(centre), Failure):
                self._survived = True
                return there
            self.stays_here = True
            return call(points)
        self._survived = True
        if there.seconds > WORTH_REPEATING:
            return there
        here = call(points)
        self._tested = dict in map(type, here.results)
        # A model with noise of its own differs from itself too, and that says nothing.
        if not _agree(here, there) and _agree(here, call(points)):
            self.stays_here = True
            self.close()
        self._state = _survey(model)[1]  # a run may fill a cache
        return here


_guards: "weakref.WeakKeyDictionary[Model, Guard]" = weakref.WeakKeyDictionary()


def guard_of(model: Model, workers: int | None) -> Guard | None:
    """The model's guard, if it is isolated, or if it may crash and the user has left the choice."""
    if not (is_isolated(model) or (workers is None and model.parallel)):
        return None
    if isinstance(model.function, External):
        return None
    may_crash, state = _survey(model)
    if not (may_crash or is_isolated(model)):
        return None
    if model not in _guards:
        _guards[model] = Guard(model)
    _guards[model].renew(state)
    return _guards[model]


def _survey(model: Model) -> tuple[bool, object]:
    """Whether the model could crash, and all that a worker's copy of it depends on."""
    reach = _Reach()
    try:
        digest = reach.of_model(model)
    except Exception:  # a function that cannot be looked into may still run
        return True, object()
    return reach.may_crash, (digest, model.timeout, os.getcwd(), dict(os.environ))


def _agree(one: Batch, other: Batch) -> bool:
    for a, b in zip(one.results, other.results, strict=True):
        if isinstance(a, Failure) or isinstance(b, Failure):
            if type(a) is not type(b):
                return False
        elif a.keys() != b.keys() or not all(_close(a[name], b[name]) for name in a):
            return False
    return True


def _close(a: FloatArray, b: FloatArray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, 0, SAME * np.abs(a).max(initial=0))
