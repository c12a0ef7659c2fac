"""Carry a function to other processes and machines, which load it once each."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle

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
            by_name = cloudpickle.dumps(function)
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
        return cloudpickle.dumps(function)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
