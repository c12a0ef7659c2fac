"""The model that a study names, what it is made from, and its surrogate."""

import ast
import os
from pathlib import Path
from typing import Any

from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.files import read_archive
from uqpop.models import Model, Program, UMBridge
from uqpop.models.commands import read_commands
from uqpop.models.program import OutputSource
from uqpop.models.store import deserves_retry
from uqpop.study import dependencies
from uqpop.study.content import data_files, digest, python_sources
from uqpop.study.file import Study
from uqpop.study.function import FileFunction
from uqpop.surrogate import Surrogate

# The options that shape a surrogate; the others say only where and how fast it is made.
FIT_OPTIONS = ("method", "transform", "order", "gradients")
TRAIN_OPTIONS = ("runs", "tolerance", "budget", "focus", "limit", *FIT_OPTIONS)
_NOT_CONTENT = {"file", "files", "depends", "parallel", "cheap", "keep", "timeout", "surrogate"}


def needs_training(study: Study) -> bool:
    """Whether the study makes a surrogate."""
    model = study.spec.model
    return not (model.cheap or model.kind == "surrogate" or model.builtin == "dogbone-surrogate")


def model_files(study: Study) -> list[Path]:
    """The files and folders whose content decides the model's results."""
    model = study.spec.model
    names = [*(model.depends or ()), *model.files]
    if model.file is not None:
        trees = python_sources(file := study.locate(model.file))
        guessed = data_files(trees.values(), {study.folder, file.parent})
        return [*trees, *(guessed if model.depends is None else map(study.locate, names))]
    if model.builtin:
        from uqpop.dogbone.shipped import GEOMETRY, SURROGATE

        return [GEOMETRY if model.builtin == "dogbone" else SURROGATE]
    if model.command is not None:
        template = model.template or []
        names += template.values() if isinstance(template, dict) else template
        words = [word for words in read_commands(model.command) for word in words]
        names += [word for word in words if word not in _written(study) and _is_local(study, word)]
    names += filter(None, [model.surrogate, model.runs and model.runs.table])
    return [*map(study.locate, names), *_python(study)]


def _python(study: Study) -> dict[Path, ast.Module]:
    """The Python sources of the model's function, or of the one that reads a program's outputs."""
    file = study.spec.model.file or study.spec.model.reader
    return python_sources(study.locate(file)) if file else {}


def _written(study: Study) -> list[object]:
    """The files from which a program's outputs are read."""
    model = study.spec.model
    if not isinstance(model.outputs, dict):
        return [model.output_file]
    return [place.get("file") for place in model.outputs.values() if isinstance(place, dict)]


def _is_local(study: Study, word: str) -> bool:
    return os.path.isfile(study.folder / word)


def model_digest(study: Study) -> str:
    """A digest of the model's settings and files. Comments in its Python do not count."""
    model = study.spec.model
    with study.about("model"):
        trees = _python(study)
        files = [ast.unparse(trees[path]) if path in trees else path for path in model_files(study)]
        # A function's or a program's list of `outputs` only declares what it returns.
        declares = model.kind in ("file", "command") and not isinstance(model.outputs, dict)
        declared = {"outputs"} if declares else set()
        return digest(
            model.model_dump(exclude=_NOT_CONTENT | declared, exclude_defaults=True), files
        )


def training_digest(study: Study) -> str:
    """A digest of everything that decides the model used for inference."""
    spec = study.spec
    options = spec.train.model_dump(include=set(TRAIN_OPTIONS), exclude_defaults=True)
    if isinstance(focus := spec.train.focus, str):
        options["focus"] = _focus_content(study, focus)
    ranges = [
        [(name, _plain(terms)) for name, terms in part.items()]
        for part in (spec.initial, spec.conditions)
    ]
    return digest(model_digest(study), ranges, spec.units, options, spec.seed)


def _focus_content(study: Study, focus: str) -> str:
    """A digest of the saved prior that `train.focus` names, or of the data that make one."""
    spec = study.spec
    with study.about("train.focus"):
        if focus not in ("prior", "posterior"):
            return digest(study.locate(focus))
        keys = {"population", *(("individuals", "individual", "noise") * (focus == "posterior"))}
        parts = [spec.population, spec.individuals if focus == "posterior" else None]
        tables = [study.locate(part.table) for part in parts if part and part.table]
        return digest(focus, spec.model_dump(include=keys), tables)


def _plain(terms: dict[str, Any]) -> list[tuple[str, Any]]:
    """Terms in a form that neither their order nor 1 for 1.0 changes."""
    return sorted((k, float(v) if isinstance(v, int) else v) for k, v in terms.items())


def full_model(study: Study) -> Model:
    """The model itself, ready to run."""
    model = study.spec.model
    options: dict[str, Any] = {
        "conditions": study.conditions,
        "units": study.spec.units,
        "parallel": model.parallel,
        "timeout": model.timeout,
    }
    with study.about("model"):
        if model.file is not None:
            function = _function(study, model.file, model.function)
            options |= {"version": model.version, "history": model.history}
            return Model(function, study.initial, model.vectorized, **options)
        if model.builtin:
            return _dogbone(study)
        if model.depends or model.version:
            options["version"] = digest(model.version, [*map(study.locate, model.depends or ())])
        if model.command is not None:
            options |= model.given("files", "keep") | {"directory": study.folder}
            return Program(
                model.command, model.template, study.initial, _output_source(study), **options
            )
        if model.url is not None and model.outputs:
            return UMBridge(
                model.url, model.name, study.initial, list(model.outputs), model.config, **options
            )
        raise UqpopError(f'A model given by "{model.kind}" cannot be run at new points.')


def _function(study: Study, file: str, name: str) -> FileFunction:
    follows_data = study.spec.model.depends is None
    return FileFunction(study.locate(file), name, model_digest(study), follows_data)


def _output_source(study: Study) -> OutputSource:
    model = study.spec.model
    if model.reader is not None:
        return _function(study, model.reader, model.given("function").get("function", "read"))
    return model.outputs if isinstance(model.outputs, dict) else model.output_file


def _dogbone(study: Study) -> Model:
    from uqpop import dogbone

    model = dogbone.model(**study.spec.model.given("resolution", "outputs"))
    if not (study.initial or study.conditions or study.spec.units):
        return model
    initial = Initial(study.initial or model.initial)
    if sorted([*initial.names, *Initial(study.conditions).names]) != sorted(model.inputs.names):
        raise UqpopError('The dog-bone takes "E" and "nu". Give both, or leave [initial] out.')
    options: dict[str, Any] = {"units": study.spec.units | model.units, "version": model.version}
    changed = Model(model.function, initial, True, study.conditions, parallel=False, **options)
    changed.layout = model.layout  # which the dog-bone knows without a solve
    return changed


def read_surrogate(path: Path) -> Surrogate:
    """The surrogate in a file."""
    return read_archive(path, {"surrogate": Surrogate.from_record})


def current_surrogate(study: Study) -> Surrogate | None:
    """The saved surrogate, if it was trained from the study as it now stands."""
    try:
        surrogate = read_surrogate(study.surrogate_path)
    except UqpopError:
        return None
    made, limit = surrogate.provenance, study.spec.model.timeout
    if made.get("study") != training_digest(study):
        return None
    if not dependencies.unchanged(study, made.get("seen", {})):
        return None
    errors = surrogate.history.errors.values()
    return None if any(deserves_retry(error, limit) for error in errors) else surrogate


def online_model(study: Study) -> Model:
    """The model to infer with: a cheap one itself, or a surrogate that is up to date."""
    if study.spec.model.cheap:
        return full_model(study)
    if not needs_training(study):
        with study.about("model"):
            return read_surrogate(model_files(study)[0])
    if surrogate := current_surrogate(study):
        return surrogate
    remedy = "Run `uqpop train`, or `uqpop run` for every stage."
    if not study.surrogate_path.exists():
        raise UqpopError(f"There is no surrogate yet at {study.surrogate_path}. {remedy}")
    read_surrogate(study.surrogate_path)  # a damaged file says so
    raise UqpopError(
        f"{study.surrogate_path} is out of date: the model, its files or ranges, the units, the "
        f"seed or the training options have changed since it was made. {remedy}"
    )
