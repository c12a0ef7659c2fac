"""Carry a function to other processes and machines, which load it once each."""

import ctypes
import io
import secrets
import sys
from _ctypes import CFuncPtr
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from uqpop.models.outputs import ShippingError, error_text
from uqpop.models.own_code import is_own_module

# A worker's latest function, by its token.
_loaded: dict[str, Callable[[Any], Any]] = {}


class PickledFunction:
    """A function of one argument, ready to send.

    The user's own modules travel whole where they can: a worker may not have them, or may have
    imported an older copy. Otherwise they travel by name.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.token, self._forms = secrets.token_hex(8), []
        with suppress(Exception):
            self._forms.append(_with_own_modules(function))
        try:
            by_name = _dumps(function)
        except Exception as error:
            if not self._forms:
                raise ShippingError(
                    f"The model cannot be sent to other processes ({error_text(error)}). Create "
                    "that object inside the function, or pass workers=1 and set no timeout."
                ) from error
        else:
            if by_name not in self._forms:
                self._forms.append(by_name)

    def __call__(self, item: Any) -> Any:
        function = _loaded.get(self.token)
        if function is None:
            function = self.load()
            _loaded.clear()
            _loaded[self.token] = function
        return function(item)

    def load(self) -> Callable[[Any], Any]:
        """The function itself."""
        for form in self._forms:
            try:
                return cloudpickle.loads(form)
            except Exception as error:
                reason = error_text(error)
        raise ShippingError(
            f"A worker cannot load the model ({reason}). Give the workers the same Python and "
            "packages as this process."
        )


def _with_own_modules(function: Callable[[Any], Any]) -> bytes:
    already = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if name not in already
        and getattr(module, "__dict__", {}).get("__name__") == name
        and str(vars(module).get("__file__")).endswith(".py")
        and is_own_module(name)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return _dumps(function)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _dumps(function: Callable[[Any], Any]) -> bytes:
    _Pickler(file := io.BytesIO()).dump(function)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    """Also sends a C library, as its path and the signatures that were declared for it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ctypes.CDLL):
            used = {n: f for n, f in vars(value).items() if isinstance(f, value._FuncPtr)}
            return _library, (type(value), value._name, {n: _declared(f) for n, f in used.items()})
        if isinstance(value, CFuncPtr) and hasattr(value, "__name__"):
            return getattr, (value._objects["0"], value.__name__)  # type: ignore[index]
        if isinstance(value, type) and issubclass(value, ctypes._Pointer):
            return ctypes.POINTER, (value._type_,)
        if isinstance(value, type) and value.__name__.startswith("ndpointer_"):
            parts = (getattr(value, f"_{name}_") for name in ("dtype", "ndim", "shape", "flags"))
            return np.ctypeslib.ndpointer, tuple(parts)
        return super().reducer_override(value)


def _declared(function: Any) -> dict[str, Any]:
    checked = {"errcheck": function.errcheck} if function.errcheck else {}
    return {"argtypes": function.argtypes, "restype": function.restype, **checked}


def _library(kind: type[ctypes.CDLL], path: str, declared: dict[str, dict[str, Any]]) -> Any:
    library = kind(path)
    for name, signature in declared.items():
        for key, value in signature.items():
            setattr(getattr(library, name), key, value)
    return library
