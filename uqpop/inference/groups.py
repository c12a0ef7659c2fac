"""Readings from several calls, joined where their noise is the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Initial, Law
from uqpop.errors import UqpopError
from uqpop.inference.noise import Embedded, KennedyOHagan, Noise, Places
from uqpop.inference.noise.base import same
from uqpop.inference.noise.entries import positions_in
from uqpop.inference.noise.independent import is_listed
from uqpop.inference.readings import Readings
from uqpop.models import Model


@dataclass(frozen=True)
class Group:
    """All the readings that have one name and one noise, which is placed at them."""

    name: str
    values: FloatArray
    noise: Noise
    places: Places


def joined(
    pairs: Sequence[tuple[Readings, IntArray]], model: Model
) -> list[tuple[Group, IntArray]]:
    """Readings, each with the positions of its sites, as few groups with the same."""
    batches: list[list[tuple[Readings, IntArray]]] = []
    for pair in pairs:
        alike = (b for b in batches if b[0][0].name == pair[0].name and _alike(b[0][0], pair[0]))
        if (batch := next(alike, None)) is None:
            batches.append(batch := [])
        batch.append(pair)
    return [
        (_group([part for part, _ in batch], model), np.concatenate([place for _, place in batch]))
        for batch in batches
    ]


def _alike(one: Readings, other: Readings) -> bool:
    if one.own is not None and len(one.own) == 1 and is_listed(one.noise):
        return False  # its list is for these repeats alone
    return same(one.noise, other.noise) and same(one.own, other.own)


def _group(parts: list[Readings], model: Model) -> Group:
    name, columns = parts[0].name, np.concatenate([part.sites.columns for part in parts])
    own = np.unique(columns) if parts[0].own is None else parts[0].own
    settings = np.vstack([part.sites.settings for part in parts])
    places = Places(name, model, own, positions_in(own, columns), _repeats(parts), settings)
    values = np.concatenate([part.values for part in parts])
    return Group(name, values, parts[0].noise.placed(places), places)


def _repeats(parts: list[Readings]) -> IntArray:
    """A call that adds only new points, under the same conditions, continues the last repeats."""
    numbers, first, end = [], 0, 0
    seen: set[int] = set()
    for earlier, part in zip([parts[0], *parts], parts, strict=False):
        columns = part.sites.columns.tolist()
        alike = np.array_equal(earlier.sites.settings[0], part.sites.settings[0])
        if not (alike and seen.isdisjoint(columns)):
            first, seen = end, set()
        seen.update(columns)
        numbers.append(first + (np.arange(len(columns)) if part.repeats is None else part.repeats))
        end = max(end, int(numbers[-1].max()) + 1)
    return np.concatenate(numbers)


def unknowns_of(groups: Sequence[Group], taken: Sequence[str]) -> Initial:
    """The noise's own parameters. Readings that name the same one share it."""
    laws: dict[str, Law] = {}
    for group in groups:
        for name, law in group.noise.unknowns(group.name).items():
            if name in taken:
                raise UqpopError(f'"{name}" names both an input of the model and a noise level.')
            if not same(laws.setdefault(name, law), law):
                raise UqpopError(
                    f'"{name}" already has another prior from earlier data. Give the same one; '
                    "what was learned about it carries over."
                )
    return Initial(laws)


def embedding_of(noises: Sequence[Noise]) -> Embedded | None:
    """The error embedded in the parameters, of which a model has only one."""
    found = [noise for noise in noises if isinstance(noise, Embedded)]
    if any(not same(noise.parameters, found[0].parameters) for noise in found):
        raise UqpopError("Give every Embedded noise the same parameters and spreads.")
    return found[0] if found else None


def require_one_discrepancy(groups: Sequence[Group], readings: Sequence[Readings]) -> None:
    """Refuse readings of an output whose discrepancy they would not share."""
    for group in groups:
        if isinstance(group.noise, KennedyOHagan):
            count = sum(np.isin(part.sites.columns, group.places.own).sum() for part in readings)
            if count > len(group.values):
                raise UqpopError(
                    f'"{group.name}" has one discrepancy, so give all its readings the same '
                    "KennedyOHagan, with the same noise."
                )
