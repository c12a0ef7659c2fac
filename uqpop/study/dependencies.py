"""The files that a model opens as it loads and runs, and whether they have changed."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from uqpop.arrays import generator, sobol_normal
from uqpop.errors import UqpopError
from uqpop.files import portable_name
from uqpop.models import Model, Program
from uqpop.models.data_files import is_own_file, recording_reads
from uqpop.models.store import Store
from uqpop.study.content import content_digest, without_caches
from uqpop.study.file import Study
from uqpop.study.function import FileFunction

# A cheap model has no store to note what it reads, so it is tried at this many points.
TRIAL_POINTS = 8
# Each function is tried once only, since it may cache its data.
_opened: dict[tuple[Path, str], list[Path]] = {}


def read_on_loading(study: Study, model: Model) -> dict[str, str | None]:
    """The digests of a function's modules and what it read as it loaded, or of an executable."""
    function: object = model.function
    executables = []
    if isinstance(model, Program):
        function, programs = model.launcher.outputs, [words[0] for words in model.launcher.commands]
        executables = [
            Path(p) for p in programs if os.path.isabs(p) and is_own_file(os.path.realpath(p))
        ]
    return _digests(
        study, executables + (function.read if isinstance(function, FileFunction) else [])
    )


def read_by_runs(study: Study, model: Model) -> dict[str, str | None] | None:
    """The digests of the files that the stored runs read, or None if one has changed since."""
    if study.spec.model.depends is not None:
        return {}
    store = Store(study.store, model)
    files = without_caches(store.data_files(), study.folder)
    return _digests(study, files) if store.has_runs else None


def read_by_cheap_model(study: Study, model: Model) -> list[str | None]:
    """The digests of all that a function uses as it loads, and at a few points."""
    function = model.function
    if not isinstance(function, FileFunction):
        return []
    if (key := (function.file, function.version)) not in _opened:
        scores = sobol_normal(TRIAL_POINTS, len(model.inputs), generator(0))
        with recording_reads() as opened, suppress(UqpopError):  # a stage will report the fault
            model.evaluate(model.inputs.from_scores(scores))
        _opened[key] = without_caches(opened.digests, study.folder)
    return [function.version, *map(content_digest, _opened[key] if function.follows_data else [])]


def unchanged(study: Study, digests: Mapping[str, str | None]) -> bool:
    """Whether the files are as they were. One that is not here, as on a laptop, may well be."""
    return all(content_digest(study.folder / name) in (None, was) for name, was in digests.items())


def _digests(study: Study, files: Iterable[Path]) -> dict[str, str | None]:
    """A file outside the study's folder may move with it or stay, so it goes by both paths."""
    digests: dict[str, str | None] = {}
    for file in files:
        inside = Path(os.path.abspath(file)).is_relative_to(os.path.abspath(study.folder))
        names = [] if inside else [str(file)]
        names.append(portable_name(file, study.folder))
        digests |= dict.fromkeys(names, content_digest(file))
    return digests
