"""One pass over a fleet, piece by piece: its options, its workers and its progress."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from uqpop.arrays import Seed, generator
from uqpop.errors import UqpopError, require_known
from uqpop.inference.fleet.answering import answer_rows
from uqpop.inference.fleet.calibration import Calibration
from uqpop.inference.fleet.individuals import Individuals, completed
from uqpop.inference.fleet.question import Answers, Question
from uqpop.inference.methods import METHODS
from uqpop.inference.noise.entries import noise_by_name
from uqpop.inference.prediction import output_names
from uqpop.inference.prior import Prior
from uqpop.inference.summary import require_probability
from uqpop.models import parallel_map
from uqpop.models.parallel import worker_count

# A piece has at most this many rows, and this many numbers in its readings and its results.
PIECE_ROWS, PIECE_NUMBERS = 2**17, 2**22
# Pieces for each worker, so that all finish together; and for a cluster, whose size may change.
PIECES_PER_WORKER, CLUSTER_PIECES = 4, 64


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `infer_fleet` and `infer_file`."""

    level: float = 0.9
    conditions: Mapping[str, float] | None = None
    predict: Sequence[str] | str = ()
    predict_conditions: Mapping[str, float] | None = None
    predict_noise: Mapping[str, Any] | None = None
    method: str = "auto"
    progress: bool | None = None
    workers: int | None = 1
    scheduler: Any = None
    seed: Seed = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """The options, or a refusal of one that does not exist."""
        require_known(given, cls.__dataclass_fields__, "option")
        return cls(**given)


class Run:
    """Answers a fleet's pieces in turn, and keeps what its `attrs` need."""

    def __init__(self, prior: Prior, options: Options) -> None:
        self.options, self.question = options, _question(prior, options)
        self.calibration = Calibration(prior, generator(self.question.seed))
        self.counts = dict.fromkeys(("ok", "atypical", "refused"), 0)
        self.workers = worker_count(options.workers)

    @property
    def attrs(self) -> dict[str, Any]:
        """The interval's level, the units, the rows of each status, and the check of the prior."""
        check = self.calibration.result()
        level, units = self.question.level, dict(self.question.prior.model.units)
        return {"level": level, "units": units, "counts": dict(self.counts), "check": check}

    def tables(
        self, parts: Iterable[tuple[Individuals, pd.Index]], total: int | None
    ) -> Iterator[pd.DataFrame]:
        """The results, in order, for each part of a fleet of `total` rows, if that is known."""
        indexes: deque[pd.Index] = deque()

        def pieces() -> Iterator[tuple[tuple[str, ...], Individuals]]:
            for individuals, index in parts:
                self.question = _with_unknowns(self.question, individuals)
                self.calibration.add(individuals)
                size = self._piece_size(individuals, total or len(individuals))
                for start in range(0, max(len(individuals), 1), size):
                    indexes.append(index[start : start + size])
                    yield self.question.inferred, individuals.part(start, start + size)

        here = self.workers == 1 and self.options.scheduler is None
        with _progress_bar(self.options.progress, total) as advance:
            work = partial(_answer, self.question, advance if here else None)
            results = parallel_map(
                work, pieces(), workers=self.workers, scheduler=self.options.scheduler
            )
            with closing(results):
                for answers in results:
                    advance(0 if here else len(answers.status))
                    yield self._table(answers, indexes.popleft())

    def _piece_size(self, individuals: Individuals, total: int) -> int:
        width = len(self.question.header) + 2 * len(individuals.columns)
        count = CLUSTER_PIECES if self.options.scheduler is not None else 1
        count = max(count, PIECES_PER_WORKER * self.workers if self.workers > 1 else 1)
        return max(1, min(PIECE_ROWS, PIECE_NUMBERS // width, -(-total // count)))

    def _table(self, answers: Answers, index: pd.Index) -> pd.DataFrame:
        table = pd.DataFrame(answers.numbers, index, self.question.header, copy=False)
        table["status"] = pd.array(answers.status, dtype=str)
        found = {kind: int((table["status"] == kind).sum()) for kind in ("ok", "atypical")}
        for kind, count in (found | {"refused": len(table) - sum(found.values())}).items():
            self.counts[kind] += count
        return table


def _answer(
    question: Question,
    advance: Callable[[int], None] | None,
    piece: tuple[tuple[str, ...], Individuals],
) -> Answers:
    inferred, individuals = piece
    return answer_rows(replace(question, inferred=inferred), individuals, advance or _ignore)


def _ignore(count: int) -> None:
    pass


def _question(prior: Prior, options: Options) -> Question:
    """The options that shape each row, checked before any row is read."""
    model, seed, asked = prior.model, options.seed, options.predict
    require_known([options.method], METHODS, "method")
    if isinstance(seed, np.random.Generator):
        seed = int(seed.integers(2**63))
    names = [] if asked is None else output_names(asked, "predict")
    labels = list(model.layout.columns)
    predicted = tuple(dict.fromkeys(labels[column] for column in model.layout.locate(names)))
    future = {} if options.predict_conditions is None else options.predict_conditions
    if not predicted and (future or options.predict_noise):
        raise UqpopError("Name the outputs to predict in predict=.")
    if options.predict_noise is not None:
        noise_by_name(model, options.predict_noise)
    setting = dict(zip(model.conditions.names, completed(model, future), strict=True))
    return Question(
        prior,
        prior.names,
        predicted,
        options.predict_noise,
        {name: float(setting[name]) for name in future},
        require_probability(options.level, "level"),
        options.method,
        seed,
    )


def _with_unknowns(question: Question, individuals: Individuals) -> Question:
    """The question, with whatever the noise leaves to be inferred."""
    entries = noise_by_name(question.prior.model, individuals.laws).items()
    unknowns = [unknown for name, (_, law) in entries for unknown in law.unknowns(name)]
    return replace(question, inferred=tuple(dict.fromkeys([*question.prior.names, *unknowns])))


@contextmanager
def _progress_bar(wanted: bool | None, total: int | None) -> Iterator[Callable[[int], None]]:
    """A function that adds finished rows to a bar on standard error; by default, on a terminal."""
    if wanted is None:
        wanted = sys.stderr is not None and sys.stderr.isatty() and total != 1
    if not wanted:
        yield _ignore
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    console = Console(stderr=True)
    with progress.Progress("Individuals", *columns, console=console, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task("", total=total))
