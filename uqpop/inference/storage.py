"""Priors and posteriors as archives. Their parts are dataclasses marked `storable`."""

from dataclasses import fields
from typing import Any

import numpy as np

from uqpop.arrays import FloatArray, IntArray
from uqpop.distributions import Initial, Law, law_from_record
from uqpop.errors import UqpopError
from uqpop.files import PathLike, Record, write_archive
from uqpop.inference.background import Background
from uqpop.models import Layout, Model
from uqpop.population.samples import FEW_COLUMNS, Samples
from uqpop.storable import STORABLE
from uqpop.surrogate import Surrogate

CHECKED_SAMPLES = 8


def save(path: PathLike, kind: str, background: Background, parts: dict[str, Any]) -> None:
    """Write a background and other parts. A function is stored only by its outputs."""
    packer = _Packer()
    packed = {name: packer.pack(part) for name, part in {"background": background, **parts}.items()}
    record = {
        "model": _model_record(background.model),
        "samples": packer.records(),
        "parts": packed,
    }
    write_archive(path, kind, record)


def restore(record: Record, model: Model | None) -> dict[str, Any]:
    """The parts that `save` wrote, on the stored model or on `model`, which must agree with it."""
    stored = _stored_model(record["model"])
    samples = [_samples(item, stored) for item in record["samples"]]
    if model is not None:
        _require_same(model, stored, samples[0])
        samples = [Samples(model, each.scores) for each in samples]

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(unpack, value))
        if not isinstance(value, dict):
            return value
        match value["is"]:
            case "model":
                return samples[0].model
            case "samples":
                return samples[value["number"]]
            case "scores":
                return samples[value["number"]].scores
            case "law":
                return law_from_record(value["record"])
        return STORABLE[value["is"]](
            **{name: unpack(item) for name, item in value["fields"].items()}
        )

    return {name: unpack(part) for name, part in record["parts"].items()}


class _Packer:
    """Turns parts into records, and stores each set of samples once."""

    def __init__(self) -> None:
        self.samples: list[Samples] = []

    def pack(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self.pack(item) for item in value]
        if isinstance(value, Model):
            return {"is": "model"}
        if isinstance(value, Law):
            return {"is": "law", "record": value.to_record()}
        if isinstance(value, Samples):
            if value not in self.samples:
                self.samples.append(value)
            return {"is": "samples", "number": self.samples.index(value)}
        if isinstance(value, np.ndarray):
            same = (
                i for i, known in enumerate(self.samples) if np.array_equal(known.scores, value)
            )
            return next(({"is": "scores", "number": number} for number in same), value)
        if value is None or np.isscalar(value):
            return value
        if STORABLE.get(type(value).__name__) is not type(value):
            raise UqpopError(
                f"This cannot be saved: it holds a {type(value).__name__}, which is code."
            )
        own = {
            field.name: self.pack(getattr(value, field.name))
            for field in fields(value)
            if field.init
        }
        return {"is": type(value).__name__, "fields": own}

    def records(self) -> list[Record]:
        """The samples met so far, with the outputs that could not be computed again."""
        records = []
        for samples in self.samples:
            model, known = samples.model, {}
            if not isinstance(model, Surrogate):
                if model.layout.width <= FEW_COLUMNS and not len(model.conditions):
                    samples.outputs(np.arange(model.layout.width), np.zeros(0))
                known = samples.remembered
            outputs = [
                [np.frombuffer(key), column, values] for (key, column), values in known.items()
            ]
            records.append({"scores": samples.scores, "outputs": outputs})
        return records


def _samples(record: Record, model: Model) -> Samples:
    samples = Samples(model, record["scores"])
    for setting, column, values in record["outputs"]:
        samples.remembered[setting.tobytes(), column] = values
    return samples


def _model_record(model: Model) -> Record:
    if isinstance(model, Surrogate):
        return {"surrogate": model.to_record()}
    return {
        "initial": model.initial.to_record(),
        "conditions": model.conditions.to_record(),
        "shapes": list(model.layout.shapes.items()),
        "units": list(model.units.items()),
    }


def _stored_model(record: Record) -> Model:
    if "surrogate" in record:
        return Surrogate.from_record(record["surrogate"])
    initial, conditions = (Initial.from_record(record[key]) for key in ("initial", "conditions"))
    model = _Absent(dict, initial, conditions=conditions, units=dict(record["units"]))
    model.layout = Layout(dict(record["shapes"]))
    return model


class _Absent(Model):
    """Stands for a function, of which a file holds only the outputs at the stored samples."""

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        raise UqpopError(
            "This needs new runs of the model, and a saved file holds no code. Load it with "
            "uq.load(path, model=model), or build the prior on a surrogate, which is saved with it."
        )


def _require_same(model: Model, stored: Model, samples: Samples) -> None:
    """Refuse a model whose inputs or outputs differ from those that the file was made with."""
    same = model.inputs.names == stored.inputs.names and model.layout.shapes == stored.layout.shapes
    if same:
        few = Samples(model, samples.scores[:CHECKED_SAMPLES])
        if isinstance(stored, Surrogate):
            middle = stored.conditions.from_scores(np.zeros((1, len(stored.conditions))))[0]
            samples.outputs(np.arange(min(FEW_COLUMNS, stored.layout.width)), middle)
        pairs = [(few.values, samples.values)] + [
            (few.outputs(np.array([column]), np.frombuffer(key))[:, 0], values)
            for (key, column), values in samples.remembered.items()
        ]
        same = all(np.allclose(new, old[:CHECKED_SAMPLES], 1e-7, 0, True) for new, old in pairs)
    if not same:
        raise UqpopError(
            "This model's parameters or outputs differ from those that the file was made with. "
            "Pass the same model, or build the prior again."
        )
