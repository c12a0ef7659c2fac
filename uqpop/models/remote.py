"""A UM-Bridge server as a model."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np

from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.models.external import External
from uqpop.models.model import Model
from uqpop.models.outputs import UnavailableError, error_text
from uqpop.models.parallel import MOST_WORKERS
from uqpop.models.request_queue import RequestQueue
from uqpop.models.timing import require_timeout

PROTOCOL_VERSION = 1.0
# Seconds to open a connection. Answers have no such limit: a load balancer on a cluster starts a
# batch job even to describe its model.
CONNECTION_TIMEOUT = 30.0
# Seconds to wait before each new attempt: in all, time for a container to restart.
BACK_OFF = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# What a proxy or a server answers while the model cannot be reached.
_TRY_AGAIN = {408, 429, 502, 503, 504}
# A password may hold any character, so it runs to the last @.
_LOGIN = re.compile(r"(\s*\w+://)?(.*)@(.*)", re.S)


class UMBridge(Model):
    """A model on a UM-Bridge server.

    Parameters
    ----------
    url : str
        The server's address. A user and password in it are sent to the server, and never shown.
    name : str
        The model's name there.
    initial : mapping
        As for `Model`. The parameters, then the conditions, fill the input vectors in order.
    outputs : str or sequence of str
        A name for each output vector, which is a curve if it is longer than one; or else for each
        number in them.
    config : mapping, optional
        The model's `config`.
    conditions : mapping, optional
        As for `Model`.
    timeout : float, optional
        Seconds after which a run fails, not counting its wait behind this model's other runs.
    units, parallel, version
        As for `Model`.

    Notes
    -----
    An error from the server's model fails that run. A wait behind other clients, or for a batch
    job, counts towards `timeout`. With a `timeout`, requests come from the calling process even if
    there is a `scheduler`. A server cannot be told to drop a late run: if one blocks it for ten
    time limits, and at least a minute, training stops.

    Examples
    --------
    This needs the `umbridge` package, and a server:

    >>> from uqpop.models import UMBridge
    >>> remote = UMBridge("http://localhost:4242", "forward", initial, ["depth"])  # doctest: +SKIP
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
        units: Mapping[str, str] | None = None,
        parallel: bool = True,
        version: str | None = None,
    ) -> None:
        client = Client(url, name, outputs, config, require_timeout(timeout))
        super().__init__(
            client,
            initial,
            conditions=conditions,
            units=units,
            parallel=parallel,
            version=version,
            timeout=timeout,
        )
        if self.inputs.categories:
            raise UqpopError(
                f"UM-Bridge takes only numbers, but {quoted(self.inputs.categories)} has "
                "categories. Give an integer distribution, such as stats.randint(0, 3)."
            )
        if sum(client.input_sizes) != len(self.inputs):
            raise UqpopError(
                f'"{name}" at {client.url} takes {sum(client.input_sizes)} numbers, but there are '
                f"{len(self.inputs)} inputs: {quoted(self.inputs.names)}."
            )


@dataclass(frozen=True)
class _Login:
    text: str = field(repr=False)  # user:password, as in the address


class Client(External):
    """The function of a `UMBridge` model.

    It speaks the protocol itself, since the umbridge package hides the status of an answer, has
    no time limits and opens a new connection for each request.
    """

    def __init__(
        self,
        url: str,
        name: str,
        outputs: str | Sequence[str],
        config: Mapping[str, Any] | None,
        timeout: float | None,
    ) -> None:
        url, self._login = str(url).rstrip("/"), None
        if found := _LOGIN.fullmatch(url):
            url, self._login = (found[1] or "") + found[3], _Login(found[2])
        self.url, self.name, self.timeout = url, name, timeout
        self.distributable = timeout is None  # only one process can see the whole queue
        self.outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        try:
            self.config = json.loads(json.dumps(dict(config or {})))
        except (TypeError, ValueError) as error:
            raise UqpopError(f"config must be a mapping that JSON can hold: {error}.") from error
        self._reachable = False  # if not, a refused connection is more likely a wrong address
        self._open()
        self.input_sizes, self._sizes = self._describe()
        counts = len(self._sizes), sum(self._sizes)
        if len(set(self.outputs)) != len(self.outputs) or len(self.outputs) not in counts:
            raise UqpopError(
                f'"{name}" at {url} returns vectors of lengths {self._sizes}. outputs must name '
                f"each vector or each number once, not {quoted(self.outputs)}."
            )

    def _open(self) -> None:
        try:
            import requests
        except ImportError as error:
            raise UnavailableError("This model needs UM-Bridge: pip install umbridge") from error
        self._session, self._queue = requests.Session(), RequestQueue()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=MOST_WORKERS))
        if self._login:
            user, _, password = map(unquote_to_bytes, self._login.text.partition(":"))
            self._session.auth = requests.auth.HTTPBasicAuth(user, password)

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in ("_session", "_queue")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def fingerprint_parts(self) -> tuple[Any, ...]:
        """What decides the results, as far as a client can know."""
        return self.url, self.name, json.dumps(self.config, sort_keys=True), self.outputs

    def url_as_given(self) -> str:
        """The address with its password, which must never be shown."""
        return self.url.replace("://", f"://{self._login.text}@", 1) if self._login else self.url

    def _describe(self) -> tuple[list[int], list[int]]:
        def ask(endpoint: str, key: str, body: dict[str, Any] | None = None) -> Any:
            response = self._request(endpoint, body)
            try:
                return response.json()[key]
            except (LookupError, TypeError, ValueError):
                raise self._unusable(f"/{endpoint} answered {_summary(response)}") from None

        if (version := ask("Info", "protocolVersion")) != PROTOCOL_VERSION:
            raise UqpopError(f"{self.url} speaks version {version} of UM-Bridge, not 1.0.")
        require_known([self.name], ask("Info", "models"), "UM-Bridge model")
        if not ask("ModelInfo", "support", {"name": self.name}).get("Evaluate"):
            raise UqpopError(f'"{self.name}" at {self.url} does not support evaluation.')
        body = {"name": self.name, "config": self.config}
        return ask("InputSizes", "inputSizes", body), ask("OutputSizes", "outputSizes", body)

    def _request(self, endpoint: str, body: Any, timeout: float | None = None) -> Any:
        """The server's response, however many attempts it takes to reach it."""
        import requests

        send = partial(self._send, endpoint, body)
        for seconds in (*BACK_OFF, None):
            try:
                response = send() if timeout is None else self._queue.ask(send, timeout)
            except requests.RequestException as error:
                answered = isinstance(error, requests.HTTPError)
                if seconds is None or not (self._reachable or answered):
                    self._reachable = False  # so that the runs behind this one do not wait too
                    raise self._unusable(f"{error_text(error):.200}") from error
                time.sleep(seconds)
            else:
                self._reachable = True
                return response
        raise AssertionError("The last attempt returns or raises.")

    def _send(self, endpoint: str, body: Any) -> Any:
        method, limits = "GET" if body is None else "POST", (CONNECTION_TIMEOUT, None)
        address = f"{self.url}/{endpoint}"
        response = self._session.request(method, address, json=body, timeout=limits)
        if response.status_code in _TRY_AGAIN:
            response.raise_for_status()
        return response

    def _unusable(self, reason: str) -> UnavailableError:
        return UnavailableError(
            f"No UM-Bridge server answers at {self.url} ({reason}). Check that it is running, and "
            "its address."
        )

    def __call__(self, /, **inputs: float) -> dict[str, Any]:
        values, ends = list(map(float, inputs.values())), [0, *accumulate(self.input_sizes)]
        vectors = [values[start:stop] for start, stop in pairwise(ends)]
        body = {"name": self.name, "input": vectors, "config": self.config}
        numbers = self._numbers(self._request("Evaluate", body, self.timeout))
        sizes = self._sizes if len(self._sizes) == len(self.outputs) else [1] * len(numbers)
        pairs = zip(self.outputs, np.split(numbers, np.cumsum(sizes)[:-1]), strict=True)
        return {name: vector[0] if len(vector) == 1 else vector for name, vector in pairs}

    def _numbers(self, response: Any) -> Any:
        """All the outputs in one array. Only what the model itself answers fails the run."""
        text, status = response.content.decode(errors="replace"), response.status_code
        if status == 500 or re.search(r'"type"\s*:\s*"Invalid(Input|Output)"', text):
            raise RuntimeError(f"The server's model failed: {_summary(response)}")
        if status != 200 or not re.match(r'\s*\{\s*"(output|error)"', text):
            raise self._unusable(f"/Evaluate answered {_summary(response)}")
        try:  # servers spell NaN as they please, in or outside JSON
            numbers = np.concatenate([np.array(v, float) for v in json.loads(text)["output"]])
        except (LookupError, TypeError, ValueError):
            numbers = np.array([np.nan])
        if len(numbers) != sum(self._sizes) or not np.isfinite(numbers).all():
            raise RuntimeError(f"The server's model returned NaN or no numbers: {text:.200}")
        return numbers


def _summary(response: Any) -> str:
    return f"{response.status_code} {' '.join(response.text.split()) or response.reason:.300}"
