"""Nested parts as JSON values and numeric arrays, and back."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uqpop.distributions import Law, law_from_record
from uqpop.errors import UqpopError
from uqpop.inference.records.kinds import KINDS
from uqpop.likelihood.samples import Samples
from uqpop.models import Model

_NAMES = {kind: name for name, (kind, _) in KINDS.items()}
BUILDERS: dict[str, Callable[..., Any]] = {name: kind for name, (kind, _) in KINDS.items()}


def pack(value: Any, samples: list[Samples]) -> Any:
    """The record of a part. Sets of samples are stored once, by their place in `samples`."""
    if isinstance(value, tuple | list):
        return [pack(item, samples) for item in value]
    if isinstance(value, Mapping):
        return {"is": "mapping", "items": pack(list(value.items()), samples)}
    if isinstance(value, Model):
        return {"is": "model"}
    if isinstance(value, Law):
        return {"is": "law", "record": value.to_record()}
    if isinstance(value, Samples):
        samples += [value] * (value not in samples)
        return {"is": "samples", "number": samples.index(value)}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"is": "objects", "items": pack(value.tolist(), samples)}
        for number, known in enumerate(samples if value.ndim == 2 else ()):
            if np.array_equal(known.scores, value[:, : (size := known.scores.shape[1])]):
                more = {"more": value[:, size:]} if value.shape[1] > size else {}
                return {"is": "scores", "number": number} | more
        return value
    if value is None or np.isscalar(value):
        return value
    if not (name := _NAMES.get(type(value))):
        raise UqpopError(f"This cannot be saved: it holds a {type(value).__name__}, which is code.")
    fields = KINDS[name][1].split()
    return {"is": name, "fields": {key: pack(getattr(value, key), samples) for key in fields}}


def unpack(value: Any, samples: list[Samples], builders: Mapping[str, Callable[..., Any]]) -> Any:
    """The part that a record holds. Only the `builders` are ever called."""
    if isinstance(value, list):
        return tuple(unpack(item, samples, builders) for item in value)
    if not isinstance(value, dict):
        return value
    match value["is"]:
        case "mapping":
            return dict(unpack(value["items"], samples, builders))
        case "objects":
            return np.array(value["items"], object)
        case "model":
            return samples[0].model
        case "samples":
            return samples[value["number"]]
        case "scores":
            scores = samples[value["number"]].scores
            return np.hstack([scores, value["more"]]) if "more" in value else scores
        case "law":
            return law_from_record(value["record"])
    fields = {name: unpack(item, samples, builders) for name, item in value["fields"].items()}
    return builders[value["is"]](**fields)
