"""The arguments of `infer`, as the measurements of one individual."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.data.measurements import Measurements, NoiseGroup
from uqpop.errors import UqpopError, quoted
from uqpop.likelihood.noise import Noise, Normal, Simulated
from uqpop.likelihood.noise.entries import by_instrument, noise_by_name, owners, positions_in
from uqpop.likelihood.noise.independent import as_noise, is_array
from uqpop.likelihood.samples import settings_of
from uqpop.models import Model

MOST_READINGS = 1_000_000


def read(
    model: Model, data: Mapping[str, Any], noise: Any, conditions: Mapping[str, Any] | None
) -> Measurements:
    """The data, each with its noise and conditions."""
    if not hasattr(data, "items") or not len(data):
        raise UqpopError(f"data must map at least one output to its measured value, not {data!r}.")
    settings, noises = settings_of(model, conditions), by_instrument(noise)
    groups: list[NoiseGroup] = []
    parts = []
    for instrument, part in by_instrument(data).items():
        if instrument is not None and instrument not in noises:
            raise UqpopError(
                f'No noise is given for the instrument "{instrument}". Write noise={{output: '
                "{instrument: noise}}, as for the data."
            )
        suffix = "" if instrument is None else f"_{instrument}"
        parts.append(
            _readings(model, part, noises.get(instrument, {}), len(settings), suffix, groups)
        )
    column, low, high, repeat, group, sd = map(np.concatenate, zip(*parts, strict=True))
    if len(column) > MOST_READINGS:
        raise UqpopError(f"There are {len(column):,} readings; the limit is {MOST_READINGS:,}.")
    rows = np.arange(len(settings))
    return Measurements(
        *(np.array([""], object), 0 * rows, settings, rows),
        *(repeat * (len(rows) > 1), column, low, high, group, sd, repeat),
        noises=tuple(groups),
    )


def as_simulated(model: Model) -> dict[str, Noise]:
    """The noise of a random simulator: none beyond its own."""
    return dict.fromkeys(model.layout.shapes, Simulated())


def _readings(
    model: Model,
    data: Mapping[str, Any],
    noise: Any,
    rows: int,
    suffix: str,
    groups: list[NoiseGroup],
) -> tuple[np.ndarray, ...]:
    """One instrument's columns, ends, repeats, groups and sds. It adds its own to `groups`."""
    parts = {name: _entry(model, name, given, rows) for name, given in data.items()}
    columns, low, high, repeats = map(np.concatenate, zip(*parts.values(), strict=True))
    # A single column may have a standard deviation for each of its repeats.
    each = {
        name: as_noise(noise[name], name, int(np.size(data[name])))
        for name, part in parts.items()
        if not model.layout.shapes.get(name) and isinstance(noise, Mapping)
        if is_array(noise.get(name)) and np.count_nonzero(columns == part[0][0]) == len(part[0])
    }
    entries = noise_by_name(model, dict(noise) | dict.fromkeys(each, 1.0) if each else noise)
    owner, sd = owners(model, entries)[columns], np.full(len(columns), np.nan)
    if (owner < 0).any():
        names = list(model.layout.columns)
        raise no_noise(dict.fromkeys(names[column] for column in columns[owner < 0]))
    for position, (name, (own, kind)) in enumerate(entries.items()):
        mine = owner == position
        if isinstance(kind, Normal):
            places = repeats[mine] if name in each else positions_in(own, columns[mine])
            sd[mine] = each.get(name, kind).at(places).sd  # type: ignore[attr-defined]
        elif (exact := mine & (low == high)).any():
            low[exact] = high[exact] = kind.accepted(low[exact], name)
    owner += len(groups)
    groups += [NoiseGroup(name + suffix, kind, own) for name, (own, kind) in entries.items()]
    return columns, low, high, repeats, owner, sd


def no_noise(names: Any) -> UqpopError:
    """The refusal of readings whose noise is neither stated nor known from a table."""
    return UqpopError(
        f"No noise is given for {quoted(names)}, and no population table showed it. Add its "
        "standard deviation to noise=; or leave it out, if it only restates another output."
    )


def ends(cells: np.ndarray) -> tuple[FloatArray, FloatArray]:
    """The two ends of each cell, which is a number or a `pd.Interval`."""
    return tuple(  # type: ignore[return-value]
        np.array([getattr(cell, side, cell) for cell in cells.flat], float).reshape(cells.shape)
        for side in ("left", "right")
    )


def _entry(
    model: Model, name: str, given: Any, rows: int
) -> tuple[IntArray, FloatArray, FloatArray, IntArray]:
    """The column, two ends and repeat of each reading under one name of the data."""
    columns, shape = model.layout.locate([name]), model.layout.shapes.get(name, ())
    try:
        cells = np.ma.asarray(given)
        if cells.dtype.kind == "c":
            raise TypeError
        low, high = ends(cells.data) if cells.dtype == object else [cells.data.astype(float)] * 2
    except (TypeError, ValueError, OverflowError):
        raise UqpopError(
            f'The data for "{name}" must be real numbers or pd.Interval, not {given!r:.80}.'
        ) from None
    if shape not in (low.shape, low.shape[1:]):
        wanted = f"an array of shape {shape}" if shape else "a number"
        raise UqpopError(
            f'The data for "{name}" must be {wanted} or a list of repeats, not of shape '
            f"{low.shape}."
        )
    low, high = (end.reshape(-1, len(columns)) for end in (low, high))
    masked = np.ma.getmaskarray(cells).reshape(low.shape)
    # Along a curve or down rows NaN marks a point that was not measured; elsewhere it is a mistake.
    measured = ~masked & ~(np.isnan(low) & bool(shape or model.has_history or rows > 1))
    sound = (np.isfinite(low) | np.isfinite(high)) & (low <= high)
    if not (measured.any() and sound[measured].all()):
        raise UqpopError(f'The data for "{name}" must be finite numbers, not {given!r:.200}.')
    if rows not in (1, len(low)):
        raise UqpopError(
            f'A condition has {rows} values, but "{name}" has {len(low)} readings. Give one value, '
            "or one for each reading."
        )
    repeat, point = np.nonzero(measured)
    return columns[point], low[measured], high[measured], repeat
