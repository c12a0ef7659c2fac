"""The `noise=` argument: which noise belongs to which output and instrument."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqpop.arrays import IntArray
from uqpop.distributions import SCORE_LIMIT
from uqpop.errors import UqpopError
from uqpop.inference.noise.base import Noise
from uqpop.inference.noise.independent import Additive, Normal, as_noise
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


def noise_moments(model: Model, noise: Any) -> dict[int, tuple[float, float]]:
    """The mean and standard deviation of a population table's noise, by output column."""
    result: dict[int, tuple[float, float]] = {}
    # Zero is meaningful here: that column is exact.
    if hasattr(noise, "items"):
        noise = {
            name: given for name, given in noise.items() if not (np.isscalar(given) and given == 0)
        }
    for name, (columns, kind) in noise_by_name(model, noise).items():
        if isinstance(kind, Normal):
            means, sds = np.zeros(len(columns)), np.broadcast_to(kind.sd, len(columns))
        elif isinstance(kind, Additive):
            scores = np.linspace(-SCORE_LIMIT, SCORE_LIMIT, 1601)
            weights = np.exp(-0.5 * scores**2) / np.exp(-0.5 * scores**2).sum()
            values = kind.law.from_scores(scores[:, None])[:, 0]
            means = np.full(len(columns), weights @ values)
            sds = np.full(len(columns), np.sqrt(weights @ (values - means[0]) ** 2))
        else:
            raise UqpopError(
                f'The noise of the population\'s "{name}" must be a standard deviation or a '
                "distribution: a table cannot tell other noise from its own spread."
            )
        result.update(zip(columns.tolist(), zip(means, sds, strict=True), strict=True))
    return result
