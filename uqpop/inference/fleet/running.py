"""One pass over a fleet, piece by piece: its workers, its progress, and what it finds."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from uqpop.data.measurements import Measurements
from uqpop.errors import UqpopError, quoted
from uqpop.inference.density import PriorDensity
from uqpop.inference.fleet.copies import checked_copies
from uqpop.likelihood.arguments import no_noise
from uqpop.likelihood.clock import checked_order
from uqpop.likelihood.noise.entries import with_defaults
from uqpop.likelihood.table import from_table
from uqpop.models import parallel_map
from uqpop.models.parallel import worker_count
from uqpop.progress import showing
from uqpop.threads import one_thread

# A piece has at most this many individuals, and this many numbers in its readings and results.
PIECE_ROWS, PIECE_NUMBERS = 2**17, 2**22
# Pieces for each worker, so that all finish together; and for a cluster, whose size may change.
PIECES_PER_WORKER, CLUSTER_PIECES = 4, 64

Result = TypeVar("Result")
Part = tuple[Measurements, pd.Index]
Work = Callable[[Measurements, Callable[[int], None]], Result]


def read_fleet(
    density: PriorDensity,
    table: pd.DataFrame,
    noise: Mapping[Any, Any] | None,
    conditions: Mapping[str, Any] | None,
    faults: pd.Series | None = None,
) -> Part:
    """A table's individuals and their labels, with the prior's own noise and covariates."""
    if not isinstance(table, pd.DataFrame):
        raise UqpopError(
            f"table must be a DataFrame of readings, not {type(table).__name__}. uq.read_table "
            "reads one from a file, and uq.infer_file takes a file of any length."
        )
    model, findings = density.model, density.findings
    noise = with_defaults(model, noise, findings.noise)
    measurements, labels = from_table(
        model, table, noise, conditions, density.covariate_names, faults
    )
    if len(bare := np.unique(measurements.column[measurements.group < 0])):
        raise no_noise(np.array(list(model.layout.columns))[bare])
    return checked_copies(model, checked_order(model, measurements, findings.clocks)), labels


def requiring_readings(density: PriorDensity, measurements: Measurements) -> Measurements:
    """The measurements, with a fault for each individual who has none."""
    if not len(rows := np.flatnonzero(np.diff(measurements.offsets) == 0)):
        return measurements
    names = np.array(list(density.model.layout.columns))[np.unique(measurements.column)]
    faults, fault = measurements.faults.copy(), "Nothing was measured"
    faults[rows[faults[rows] == ""]] = (
        f"{fault}: it has no {quoted(names)}." if len(names) else f"{fault}."
    )
    return replace(measurements, faults=faults)


@dataclass(frozen=True)
class Spread:
    """Where a fleet is answered, and whether a bar shows how far."""

    progress: bool | None = None
    workers: int | None = 1
    scheduler: Any = None

    def __post_init__(self) -> None:
        worker_count(self.workers)

    def map(
        self, work: Work[Result], parts: Iterable[Part], total: int | None, width: int
    ) -> Iterator[tuple[Part, Result]]:
        """Each piece of these parts, in order, with what `work` makes of it.

        The fleet has `total` individuals, if that is known, and a row of results `width` numbers.
        """
        sent, workers, done = deque[Part](), worker_count(self.workers), 0
        count = PIECES_PER_WORKER * workers if workers > 1 else 1
        count = count if self.scheduler is None else max(count, CLUSTER_PIECES)

        def pieces() -> Iterator[Measurements]:
            for whole, labels in parts:
                numbers = (width * len(whole.owner) + 8 * len(whole.row)) / max(len(labels), 1)
                most = min(PIECE_ROWS, int(PIECE_NUMBERS / max(numbers, 1)))
                size = max(1, min(most, -(-(total or len(labels)) // count)))
                for start in range(0, max(len(labels), 1), size):
                    rows = np.arange(start, min(start + size, len(labels)))
                    piece = whole[rows] if len(rows) < len(labels) else whole
                    sent.append((piece, labels[start : start + size]))
                    yield piece

        with showing("Individuals", self.progress, 0, total) as job:
            here = workers == 1 and self.scheduler is None
            task = partial(_work, work, job.advance if here else _ignore)
            with closing(
                parallel_map(task, pieces(), workers=workers, scheduler=self.scheduler)
            ) as results:
                for result in results:
                    done += len(sent[0][1])
                    job.done = done
                    yield sent.popleft(), result


def _work(work: Work[Result], advance: Callable[[int], None], piece: Measurements) -> Result:
    with one_thread():
        return work(piece, advance)


def _ignore(count: int) -> None:
    pass
