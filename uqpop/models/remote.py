"""A UM-Bridge server as a model."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import accumulate, pairwise
from typing import Any

from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models.model import Model
from uqpop.models.outputs import UnavailableError, error_text
from uqpop.models.timing import overdue, require_timeout

# Seconds for a server to describe itself.
CONNECTION_TIMEOUT = 30.0


class UMBridge(Model):
    """The model `name` on the UM-Bridge server at `url`, with its `config`.

    The parameters, then the conditions, fill the server's input vectors in order. `outputs` names
    each output vector, which becomes a curve if it is longer than one, or else each number in
    them. A run fails after `timeout` seconds. Other options are those of `Model`.
    """

    def __init__(
        self,
        url: str,
        name: str,
        initial: Mapping[Any, Any] | Initial,
        outputs: str | Sequence[str],
        config: Mapping[str, Any] | None = None,
        conditions: Mapping[Any, Any] | Initial | None = None,
        *,
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        client = Client(url, name, outputs, config, timeout)
        super().__init__(client, initial, False, conditions, **options)
        if sum(client.input_sizes) != len(self.inputs):
            raise UqpopError(
                f'"{name}" at {url} takes {sum(client.input_sizes)} numbers, but there are '
                f"{len(self.inputs)} inputs: {quoted(self.inputs.names)}."
            )


class Client:
    """The function of a `UMBridge` model."""

    def __init__(
        self,
        url: str,
        name: str,
        outputs: str | Sequence[str],
        config: Mapping[str, Any] | None,
        timeout: float | None,
    ) -> None:
        self.url, self.name, self.timeout = str(url).rstrip("/"), name, require_timeout(timeout)
        self.outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        try:
            self.config = json.loads(json.dumps(dict(config or {})))
        except (TypeError, ValueError) as error:
            raise UqpopError(f"config must be a mapping that JSON can hold: {error}.") from error
        self.input_sizes, sizes = self._ask(self._sizes)
        if len(set(self.outputs)) != len(self.outputs) or (
            len(self.outputs) not in (len(sizes), sum(sizes))
        ):
            raise UqpopError(
                f'"{name}" at {url} returns vectors of lengths {sizes}. outputs must name each '
                f"vector or each number once, not {quoted(self.outputs)}."
            )

    def fingerprint_parts(self) -> object:
        """What decides the results, as far as a client can know."""
        return self.url, self.name, json.dumps(self.config, sort_keys=True), self.outputs

    def _connect(self) -> Any:
        try:
            import umbridge
        except ImportError as error:
            raise UnavailableError("This model needs UM-Bridge: pip install umbridge") from error
        require_known([self.name], umbridge.supported_models(self.url), "UM-Bridge model")
        return umbridge.HTTPModel(self.url, self.name)

    def _sizes(self) -> tuple[list[int], list[int]]:
        server = self._connect()
        if not server.supports_evaluate():
            raise UqpopError(f'"{self.name}" at {self.url} does not support evaluation.')
        return server.get_input_sizes(self.config), server.get_output_sizes(self.config)

    def _ask(self, question: Callable[[], Any], seconds: float | None = CONNECTION_TIMEOUT) -> Any:
        """A server that cannot describe itself stops all runs, rather than failing each."""
        try:
            return _within(seconds, question)
        except UqpopError:
            raise
        except Exception as error:
            raise UnavailableError(
                f"No UM-Bridge server answers at {self.url} ({error_text(error):.200}). Check "
                "that it is running, and its address."
            ) from error

    def __call__(self, /, **inputs: float) -> dict[str, Any]:
        # A server that is busy with other runs may be slow to answer even this.
        server = self._ask(self._connect, self.timeout and self.timeout + CONNECTION_TIMEOUT)
        values, ends = list(map(float, inputs.values())), [0, *accumulate(self.input_sizes)]
        request = [values[start:stop] for start, stop in pairwise(ends)]
        try:
            vectors = _within(self.timeout, lambda: server(request, self.config))
        except ValueError as error:
            raise RuntimeError("The server's model crashed, or returned NaN.") from error
        except Exception as error:  # the umbridge package raises plain Exceptions
            raise RuntimeError(str(error)) from error
        if len(vectors) != len(self.outputs):
            vectors = [[number] for vector in vectors for number in vector]
        pairs = zip(self.outputs, vectors, strict=True)
        return {name: vector[0] if len(vector) == 1 else vector for name, vector in pairs}


def _within(seconds: float | None, call: Callable[[], Any]) -> Any:
    """The umbridge package has no time limits, so a late request is left behind on its thread."""
    if seconds is None:
        return call()
    answer: Future[Any] = Future()

    def work() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    if not wait([answer], seconds).done:
        raise TimeoutError(f"The server {overdue(seconds)}.")
    return answer.result()
