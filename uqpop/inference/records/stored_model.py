"""A model in a file: a surrogate whole, and a function only by its outputs at some samples."""

import numpy as np

from uqpop.arrays import FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError
from uqpop.files import Record
from uqpop.likelihood.samples import FEW_COLUMNS, Samples
from uqpop.likelihood.sites import Sites
from uqpop.models import Layout, Model
from uqpop.surrogate import Surrogate

CHECKED_SAMPLES = 8


def keeps_outputs(model: Model) -> bool:
    """Whether a file holds this function's outputs, and so can answer without it."""
    few = model.layout.width <= FEW_COLUMNS and not len(model.conditions)
    return few and not isinstance(model, Surrogate)


def samples_record(samples: Samples) -> Record:
    """The scores, with the outputs that could not be computed again."""
    model = samples.model
    if keeps_outputs(model):
        samples.outputs(np.arange(model.layout.width), np.zeros(0))
    known = {} if isinstance(model, Surrogate) else samples.remembered
    if samples.seed is not None and not known:
        return {"seed": samples.seed, "count": len(samples)}
    outputs = [[np.frombuffer(key), column, values] for (key, column), values in known.items()]
    return {"scores": samples.scores, "outputs": outputs}


def _samples(record: Record, model: Model, remember: bool) -> Samples:
    if "seed" in record:
        scores = sobol_normal(record["count"], len(model.initial), generator(record["seed"]))
        return Samples(model, scores, record["seed"])
    samples = Samples(model, record["scores"])
    for setting, column, values in record["outputs"] if remember else ():
        samples.remembered[setting.tobytes(), column] = values
    return samples


def model_record(model: Model) -> Record:
    """What identifies a model, and all of it if it is a surrogate."""
    if isinstance(model, Surrogate):
        return {"surrogate": model.to_record()}
    return {
        "initial": model.initial.to_record(),
        "conditions": model.conditions.to_record(),
        "shapes": list(model.layout.shapes.items()),
        "units": list(model.units.items()),
        "history": model.has_history,
        "trial": model.trial if isinstance(model, _Absent) else _trial(model),
    }


def _trial(model: Model) -> FloatArray:
    """A few outputs at fixed parameters and conditions, by which the function is recognised."""
    steps = np.arange(CHECKED_SAMPLES)[:, None]
    scores = np.cos(1 + steps * np.sqrt(2 + np.arange(len(model.inputs))))
    rows = model.conditions.from_scores(np.sort(scores[:2, len(model.initial) :], axis=0))
    columns = np.arange(model.layout.width)[:: 1 + model.layout.width // FEW_COLUMNS]
    return Sites.grid(columns, rows[: 1 + model.has_history]).at(Samples(model, scores))


def restored_samples(record: Record, model: Model | None) -> list[Samples]:
    """A record's samples, on its stored model or on `model`, which must agree with that."""
    stored = _stored_model(record["model"])
    if model is not None:
        _require_same(model, stored, _samples(record["samples"][0], stored, True))
    return [_samples(item, model or stored, model is None) for item in record["samples"]]


def _stored_model(record: Record) -> Model:
    if "surrogate" in record:
        return Surrogate.from_record(record["surrogate"])
    initial, conditions = (Initial.from_record(record[key]) for key in ("initial", "conditions"))
    units, history = dict(record["units"]), record.get("history", False)
    model = _Absent(dict, initial, conditions=conditions, units=units, history=history)
    model.layout, model.trial = Layout(dict(record["shapes"])), record.get("trial")
    return model


class _Absent(Model):
    """Stands for a function, of which a file holds only the outputs at the stored samples."""

    trial: FloatArray | None = None

    @property
    def runnable(self) -> bool:
        return False

    def named(self, columns: object) -> dict[str, object]:
        raise UqpopError(
            "This needs new runs of the model, and a saved file holds no code. Load it with "
            "uq.load(path, model=model), or build the prior on a surrogate, which is saved with it."
        )

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        return np.array(self.named(points))


def _require_same(model: Model, stored: Model, samples: Samples) -> None:
    """Refuse a model whose inputs or outputs differ from those that the file was made with."""
    same = model.inputs.names == stored.inputs.names and model.layout.shapes == stored.layout.shapes
    if same := same and model.has_history == stored.has_history:
        few, old = Samples(model, samples.scores[:CHECKED_SAMPLES]), samples[:CHECKED_SAMPLES]
        pairs = [(few.values, old.values)] + [
            (few.outputs(np.array([column]), np.frombuffer(key))[:, 0], values)
            for (key, column), values in old.remembered.items()
        ]
        trial = stored.trial if isinstance(stored, _Absent) else _trial(stored)
        pairs += [] if trial is None else [(_trial(model), trial)]
        same = all(np.allclose(new, known, 1e-7, 0, True) for new, known in pairs)
    if not same:
        raise UqpopError(
            "This model's parameters or outputs differ from those that the file was made with. "
            "Pass the same model, or build the prior again."
        )
