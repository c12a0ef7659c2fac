"""An individual's data, checked and grouped by their noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.errors import UqpopError, quoted
from uqpop.inference.noise import Noise, Simulated
from uqpop.inference.noise.entries import by_instrument, noise_by_name, owners, positions_in
from uqpop.inference.noise.independent import as_noise, is_array
from uqpop.models import Model
from uqpop.population.samples import Samples, condition_values
from uqpop.storable import storable

MOST_READINGS = 1_000_000


@storable
@dataclass(frozen=True)
class Sites:
    """Places where a model is read: an output column at one setting of the conditions."""

    columns: IntArray  # (sites,)
    settings: FloatArray  # (sites, conditions)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def key(self) -> tuple[bytes, bytes]:
        """Equal for equal sites, and hashable."""
        return self.columns.tobytes(), self.settings.tobytes()

    @classmethod
    def distinct(cls, groups: Sequence["Sites"]) -> tuple["Sites", list[IntArray]]:
        """The different sites among these groups, and where each group's are among them."""
        rows = np.vstack([np.column_stack([group.columns, group.settings]) for group in groups])
        unique, index = np.unique(rows, axis=0, return_inverse=True)
        ends = np.cumsum([len(group) for group in groups])
        return cls(unique[:, 0].astype(np.intp), unique[:, 1:]), np.split(index, ends[:-1])

    def at(self, samples: Samples) -> FloatArray:
        """The model's outputs here, shape (samples, sites)."""
        if (self.settings == self.settings[0]).all():
            return samples.outputs(self.columns, self.settings[0])
        outputs = np.empty((len(samples), len(self)), order="F")
        settings, index = np.unique(self.settings, axis=0, return_inverse=True)
        for position, setting in enumerate(settings):
            outputs[:, index == position] = samples.outputs(
                self.columns[index == position], setting
            )
        return outputs


@storable
@dataclass(frozen=True)
class Readings:
    """Readings that share one noise model, which was given under `name`."""

    name: str
    sites: Sites  # one per value
    values: FloatArray
    noise: Noise
    own: IntArray | None = None  # all the columns for which the noise was given
    repeats: IntArray | None = None  # which repeat each value belongs to


def read(
    model: Model, data: Mapping[str, Any], noise: Any, conditions: Mapping[str, Any] | None
) -> tuple[Readings, ...]:
    """The arguments of `infer` as groups of readings."""
    if not hasattr(data, "items") or not len(data):
        raise UqpopError(f"data must map at least one output to its measured value, not {data!r}.")
    settings, noises = condition_values(model, conditions), by_instrument(noise)
    groups: list[Readings] = []
    for instrument, part in by_instrument(data).items():
        if instrument is not None and instrument not in noises:
            raise UqpopError(
                f'No noise is given for the instrument "{instrument}". Write noise={{output: '
                "{instrument: noise}}, as for the data."
            )
        suffix = "" if instrument is None else f"_{instrument}"
        groups += _groups(model, part, noises.get(instrument, {}), settings, suffix)
    if (count := sum(len(group.values) for group in groups)) > MOST_READINGS:
        raise UqpopError(f"There are {count:,} readings; the limit is {MOST_READINGS:,}.")
    return tuple(groups)


def as_simulated(model: Model) -> dict[str, Noise]:
    """The noise of a random simulator: none beyond its own."""
    return dict.fromkeys(model.layout.shapes, Simulated())


def _groups(
    model: Model, data: Mapping[str, Any], noise: Any, settings: list[FloatArray], suffix: str
) -> list[Readings]:
    """One instrument's readings."""
    parts = {name: _entry(model, name, given, settings) for name, given in data.items()}
    columns, rows, values, repeats = map(np.concatenate, zip(*parts.values(), strict=True))
    # A single column may have a standard deviation for each of its repeats.
    each = {
        name: as_noise(noise[name], name, int(np.size(data[name])))
        for name, part in parts.items()
        if not model.layout.shapes.get(name) and _is_list(noise, name)
        if np.count_nonzero(columns == part[0][0]) == len(part[0])
    }
    entries = noise_by_name(model, dict(noise) | dict.fromkeys(each, 1.0) if each else noise)
    owner = owners(model, entries)[columns]
    if (owner < 0).any():
        names = list(model.layout.columns)
        bare = dict.fromkeys(names[column] for column in columns[owner < 0])
        raise UqpopError(f"No noise is given for {quoted(bare)}. Add its standard deviation.")
    groups = []
    for position, (name, (own, kind)) in enumerate(entries.items()):
        if (mine := owner == position).any():
            sites, accepted = Sites(columns[mine], rows[mine]), kind.accepted(values[mine], name)
            if name in each:
                kind = each[name].at(repeats[mine])
            else:
                kind = kind.at(positions_in(own, sites.columns))
            groups.append(Readings(name + suffix, sites, accepted, kind, own, repeats[mine]))
    return groups


def _is_list(noise: Any, name: str) -> bool:
    return isinstance(noise, Mapping) and is_array(noise.get(name))


def _entry(
    model: Model, name: str, given: Any, settings: list[FloatArray]
) -> tuple[IntArray, FloatArray, FloatArray, IntArray]:
    """The column, conditions, value and repeat of each reading under one name of the data."""
    columns, shape = model.layout.locate([name]), model.layout.shapes.get(name, ())
    try:
        if np.iscomplexobj(given):
            raise TypeError
        masked = np.ma.array(given, float)
    except (TypeError, ValueError, OverflowError):
        raise UqpopError(
            f'The data for "{name}" must be real numbers, not {given!r:.80}.'
        ) from None
    values = masked.filled(np.nan)
    if shape not in (values.shape, values.shape[1:]):
        wanted = f"an array of shape {shape}" if shape else "a number"
        raise UqpopError(
            f'The data for "{name}" must be {wanted} or a list of repeats, not of shape '
            f"{values.shape}."
        )
    values = values.reshape(-1, len(columns))
    # Along a curve NaN marks a point that was not measured; on its own it is a mistake.
    # A mask means not measured anywhere.
    measured = ~np.isnan(values) if shape else ~np.ma.getmaskarray(masked).reshape(-1, 1)
    if not (measured.any() and np.isfinite(values[measured]).all()):
        raise UqpopError(f'The data for "{name}" must be finite numbers, not {given!r}.')
    rows = np.empty((len(values), len(settings)))
    for position, (condition, value) in enumerate(
        zip(model.conditions.names, settings, strict=True)
    ):
        if len(value) not in (1, len(values)):
            raise UqpopError(
                f'The condition "{condition}" has {len(value)} values, but "{name}" has '
                f"{len(values)} readings. Give one value, or one for each reading."
            )
        rows[:, position] = value
    repeat, point = np.nonzero(measured)
    return columns[point], rows[repeat], values[measured], repeat
