"""The `noise=` argument: which noise belongs to which output and instrument."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqpop.arrays import IntArray
from uqpop.errors import UqpopError
from uqpop.likelihood.noise.base import Noise
from uqpop.likelihood.noise.independent import as_noise
from uqpop.models import Model


def by_instrument(given: Any) -> dict[str | None, Any]:
    """`{output: {instrument: entry}}` as `{instrument: {output: entry}}`; None holds the rest."""
    if not hasattr(given, "items") or not any(isinstance(e, Mapping) for _, e in given.items()):
        return {None: given}
    parts: dict[str | None, Any] = {}
    for name, entry in given.items():
        named = isinstance(entry, Mapping)
        if named and not (entry and all(isinstance(key, str) for key in entry)):
            raise UqpopError(f'The instruments of "{name}" need names, not {entry!r:.80}.')
        for instrument, part in entry.items() if named else [(None, entry)]:
            parts.setdefault(instrument, {})[name] = part
    return parts


def noise_by_name(model: Model, noise: Any) -> dict[str, tuple[IntArray, Noise]]:
    """Each entry of `{output: noise}` with its columns. A column's entry overrides its curve's.

    A tuple of outputs shares one noise, under their names joined by underscores.
    """
    if not hasattr(noise, "items"):
        example = next(iter(model.layout.shapes))
        raise UqpopError(
            f'noise must map each output to its noise, as in {{"{example}": 0.1}}, not {noise!r}.'
        )
    entries = {}
    for key, given in sorted(noise.items(), key=lambda entry: entry[0] not in model.layout.spans):
        names = key if isinstance(key, tuple) and key else (key,)
        columns, name = model.layout.locate(names), "_".join(names)
        if name in entries or len(set(columns.tolist())) < len(columns):
            raise UqpopError(f'The noise of "{name}" is given twice.')
        entries[name] = columns, as_noise(given, name, len(columns))
    return entries


def positions_in(own: IntArray, columns: IntArray) -> IntArray:
    """Where each of `columns` is among `own`."""
    order = np.argsort(own)
    return order[np.searchsorted(own, columns, sorter=order)]


def owners(model: Model, entries: Mapping[str, tuple[IntArray, Noise]]) -> IntArray:
    """For each output column, the position of the entry that gives its noise, or −1."""
    owner = np.full(model.layout.width, -1)
    for position, (columns, _) in enumerate(entries.values()):
        owner[columns] = position
    return owner


def with_defaults(model: Model, noise: Any, defaults: Mapping[Any, Any]) -> Any:
    """A user's noise, and these defaults for the outputs that it leaves out."""
    if noise is None or not hasattr(noise, "items"):
        return dict(defaults) if noise is None else noise
    if not defaults:
        return noise
    covered = {column for key in noise for column in _columns(model, key)}
    return {k: v for k, v in defaults.items() if not covered >= set(_columns(model, k))} | dict(
        noise
    )


def _columns(model: Model, key: Any) -> list[int]:
    return model.layout.locate(key if isinstance(key, tuple) else [key]).tolist()
