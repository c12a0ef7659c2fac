"""A fleet that is followed from month to month: its prior, its readings and their results."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import generator
from uqpop.data.labels import label
from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike, Record, write_archive
from uqpop.inference.fleet.answering import header
from uqpop.inference.fleet.calibration import MOST_READINGS
from uqpop.inference.fleet.question import Options, Question
from uqpop.inference.fleet.results import FleetResult, Run, require_room, status_counts
from uqpop.inference.fleet.running import Spread, read_fleet
from uqpop.inference.prior import Prior
from uqpop.inference.records.archive import prior_record, restore
from uqpop.inference.records.frames import frame_record, restored_frame
from uqpop.inference.records.packing import BUILDERS, pack, unpack
from uqpop.likelihood.noise.independent import as_noise, is_array
from uqpop.models import Model


class Fleet:
    """A fleet's whole state, which one file holds and new readings update.

    Parameters
    ----------
    prior : Prior
    readings : DataFrame
        As for `Prior.infer_fleet`, with the individuals' identifiers as a named index.
    noise, quantiles, level, conditions
        As for `Prior.infer_fleet`. They hold for every update, so noise that differs between rows
        must be a column.
    workers : int, optional
        The number of processes; None for one on each core.

    Attributes
    ----------
    prior : Prior
    readings : DataFrame
        Every row so far, as `uq.forecast` and `Prior.predict_fleet` take them.
    results : DataFrame
        What `Prior.infer_fleet` gives for them.

    Examples
    --------
    >>> uq.Fleet(prior, table[table["years"] < 10]).save("fleet.npz")
    >>> fleet = uq.load("fleet.npz", model).update(table[table["years"] == 10])
    >>> len(fleet.readings), len(fleet.results)
    (60, 12)
    """

    def __init__(
        self,
        prior: Prior,
        readings: pd.DataFrame,
        noise: Mapping[Any, Any] | None = None,
        quantiles: Sequence[float] = (),
        *,
        level: float = 0.9,
        conditions: Mapping[str, Any] | None = None,
        workers: int | None = 1,
    ) -> None:
        if not isinstance(prior, Prior) or prior.measurements:
            raise UqpopError(
                f"prior must be a population's or a standard prior, not {prior!r:.60}."
            )
        _require_identifiers(readings)
        if listed := [
            name for name, own in _items(noise) if is_array(own) and len(own) == len(readings)
        ]:
            raise UqpopError(
                f"Put the noise of {quoted(listed)} in a column, and name that column."
            )
        self.prior, self.readings = prior, readings.copy()
        self._options = {"noise": noise, "quantiles": quantiles, "level": level}
        self._options["conditions"] = conditions
        self.results = self._answered(readings, workers)

    def _answered(
        self, readings: pd.DataFrame, workers: int | None, sample: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """The results for these `readings`. The prior is checked on them, or else on a `sample`."""
        density, options = self.prior.density, dict[str, Any](self._options)
        noise, conditions = options.pop("noise"), options.pop("conditions")
        question = Question.of(density, None, Options(**options))
        require_room(readings, len(header(question)))
        measurements, labels = read_fleet(density, readings, noise, conditions)
        if len(faulty := np.flatnonzero(measurements.faults != "")):  # which would stay for good
            raise UqpopError(f"{labels[faulty[0]]!r}: {measurements.faults[faulty[0]]}")
        checked = None if sample is None else read_fleet(density, sample, noise, conditions)[0]
        return Run(question, Spread(workers=workers), checked).result(measurements, labels)

    def update(self, readings: pd.DataFrame, *, workers: int | None = 1) -> "Fleet":
        """The fleet with more rows. Only the individuals who have any are answered again.

        Parameters
        ----------
        readings : DataFrame
            New rows of known individuals or of new ones. A bad cell, or a row that is already
            held, is refused.
        workers : int, optional

        Returns
        -------
        Fleet
            A new one; this one stays as it was.

        Examples
        --------
        >>> new = pd.DataFrame({"years": [12], "depth": [1.2]}, pd.Index([0], name="serial"))
        >>> len(uq.Fleet(prior, table).update(new).readings)
        61
        """
        _require_identifiers(readings)
        readings = _aligned(self.readings, readings)
        _require_continuation(self.readings, readings, self.prior.model)
        if not self.prior.model.runnable:
            raise UqpopError("An update runs the model. Load the file with uq.load(path, model).")
        fleet, old = copy(self), self.results
        fleet.readings = whole = pd.concat([self.readings, readings])
        if not len(rows := np.flatnonzero(whole.index.isin(readings.index))):
            return self
        labels = whole.index.unique()
        sample = labels[generator(None).permutation(len(labels))[:MOST_READINGS]]
        new = self._answered(whole.iloc[rows], workers, whole[whole.index.isin(sample)])
        results = pd.concat([old[~old.index.isin(new.index)], new]).loc[labels]
        outliers = [own for own in old.attrs["outliers"] if own[0] not in new.index]
        outliers += [(*own[:2], int(rows[own[2]]), own[3]) for own in new.attrs["outliers"]]
        fleet.results = FleetResult(results)
        fleet.results.attrs = new.attrs | {"counts": status_counts(results), "outliers": outliers}
        return fleet

    def save(self, path: PathLike) -> None:
        """Write one versioned file for `uq.load`.

        Parameters
        ----------
        path : path

        Examples
        --------
        >>> uq.Fleet(prior, table).save("fleet.npz")
        """
        options = self._options | {"noise": _storable(self._options["noise"])}
        record = prior_record(self.prior.density, self.prior.check)
        record["options"], record["notes"] = pack(options, []), pack(self.results.attrs, [])
        record |= {"readings": frame_record(self.readings), "results": frame_record(self.results)}
        write_archive(path, "fleet", record)

    def __repr__(self) -> str:
        size = f"{len(self.results):,} individuals and {len(self.readings):,} rows"
        return f"Fleet of {size}\n{self.results!r}"


def restored_fleet(record: Record, model: Model | None) -> Fleet:
    """The fleet that `Fleet.save` recorded."""
    fleet = Fleet.__new__(Fleet)
    fleet.prior = Prior(**restore(record, model))
    fleet.readings = restored_frame(record["readings"])
    fleet._options = unpack(record["options"], [], BUILDERS)
    fleet.results = FleetResult(restored_frame(record["results"]))
    fleet.results.attrs = unpack(record["notes"], [], BUILDERS)
    return fleet


def _items(noise: Any) -> Any:
    return noise.items() if isinstance(noise, Mapping) else ()


def _storable(noise: Any) -> Any:
    """The noise with each of SciPy's distributions as the noise model that it stands for."""
    if isinstance(noise, Mapping):
        return {name: _storable(own) for name, own in noise.items()}
    return noise if noise is None or np.isscalar(noise) or is_array(noise) else as_noise(noise)


def _require_identifiers(readings: Any) -> None:
    if not isinstance(readings, pd.DataFrame) or None in readings.index.names:
        raise UqpopError(
            "readings must be a DataFrame with the identifiers as a named index, so that later "
            "rows can be matched. Use set_index, or uq.read_table with identifier=."
        )
    if len(twice := readings.columns[readings.columns.duplicated()]):
        raise UqpopError(f"The table has more than one column {quoted(twice)}. Rename one.")


def _aligned(held: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The new rows with the held ones' index. Several levels are matched by name."""
    names = held.index.names
    if len(names) == new.index.nlevels == 1:
        return new.rename_axis(names)
    if set(new.index.names) != set(names):
        raise UqpopError(f"The new rows need {quoted(names)} as their index.")
    return new.reorder_levels(names)


def _spelling(name: Any) -> str:
    """The same for "007", 7 and 7.0, and for any case."""
    return label(name).casefold().lstrip("0")


def _require_continuation(held: pd.DataFrame, new: pd.DataFrame, model: Model) -> None:
    """Refuse new rows that would be misread, or counted twice."""
    names = [
        ("identifier", held.index.unique(level), new.index.unique(level))
        for level in range(held.index.nlevels)
    ]
    for kind, known, given in *names, ("column", held.columns, new.columns):
        unknown = given[~given.isin(known)]
        spellings = {_spelling(name): name for name in known} if len(unknown) else {}
        for name in unknown:
            if (other := spellings.get(_spelling(name))) is not None:
                raise UqpopError(
                    f"The {kind} {name!r} is {other!r} in earlier rows. Write it alike."
                )
    every = [*model.layout.columns, *model.layout.shapes]
    outputs = [name for name in held if name in every]
    lacking = [name for name in model.conditions.names if name in held and name not in new]
    if lacking := lacking or outputs * (not (new.columns.isin(every).any() or model.has_history)):
        raise UqpopError(f"The new rows have no column {quoted(lacking)}.")
    earlier = held[held.index.isin(new.index)]
    if model.has_history and (own := [name for name in model.conditions.names if name in held]):
        _require_later(earlier, new, own, outputs)
    both = pd.concat([earlier, new], join="inner").apply(_comparable)
    codes = pd.util.hash_pandas_object(both).to_numpy()
    read = new.loc[:, new.columns.isin(every)].notna()
    first_of_kind = read.any(axis=1) & ~read.filter(outputs).any(axis=1)
    again = np.isin(codes[len(earlier) :], codes[: len(earlier)]) & ~first_of_kind.to_numpy()
    if again.any():
        raise UqpopError(
            f"{again.sum():,} of the new rows are already held, the first for "
            f"{new.index[again.argmax()]!r}. Pass only new ones; a column of dates tells true "
            "repeats apart."
        )


def _comparable(column: pd.Series) -> pd.Series:
    """Numbers in single precision, which a file may have cut them to; and all else as labels."""
    if pd.api.types.is_any_real_numeric_dtype(column):
        return column.astype(np.float32).astype(str)
    return column.astype(object).map(label)


def _require_later(held: pd.DataFrame, new: pd.DataFrame, conditions: list, outputs: list) -> None:
    """Refuse the reading for a history's last row as a row of its own, whose load would count."""
    last, first = held[~held.index.duplicated("last")], new[~new.index.duplicated()]
    first = first.reindex(last.index, columns=last.columns)
    late = last[outputs].isna().all(axis=1) & first[outputs].notna().any(axis=1)
    late &= (last[conditions] == first[conditions]).all(axis=1)
    # Without a time among the conditions, the next row may well be like the last.
    steps = held[conditions].select_dtypes("number").groupby(level=held.index.names).diff()
    if late.any() and ((steps.min() >= 0) & (steps.max() > 0)).any():
        raise UqpopError(
            f"A new row of {late.idxmax()!r} has the conditions of its last one, which would count "
            "twice. Fill the reading in in fleet.readings, and make a new Fleet from those."
        )
