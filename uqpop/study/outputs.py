"""What is known of a model's names before it runs, and the columns that a study's names cover."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from uqpop.errors import UqpopError, require_known
from uqpop.models import Layout, Model


@dataclass(frozen=True)
class Vocabulary:
    """A model's conditions, units and outputs. `None` means that only a run would tell."""

    conditions: Sequence[str]
    units: Mapping[str, str]
    outputs: Sequence[str] | None
    layout: Layout | None = None
    categories: Collection[str] = ()  # the conditions whose values are names

    @classmethod
    def of(cls, model: Model, units: Mapping[str, str]) -> "Vocabulary":
        """Everything about a model that is trained or cheap to run."""
        known = cls.before_a_run(model, units, list(model.layout.shapes))
        return replace(known, layout=model.layout)

    @classmethod
    def before_a_run(
        cls, model: Model, units: Mapping[str, str], outputs: Sequence[str] | None
    ) -> "Vocabulary":
        """What a model's inputs show, and the `outputs` that the study declares."""
        known = model.conditions
        return cls(known.names, {**units, **model.units}, outputs, None, list(known.categories))

    def with_units_of(self, table: object) -> "Vocabulary":
        """The units that one table states hold for the next, where the study has none."""
        return replace(self, units={**getattr(table, "attrs", {}).get("units", {}), **self.units})

    def require_outputs(self, names: Iterable[str]) -> None:
        """Refuse a name that is no output, and no column of one."""
        if self.layout is not None:
            self.layout.locate(names)
        elif self.outputs is not None:
            require_known(map(curve_of, names), self.outputs, "output")

    def columns(self, name: str) -> list[str]:
        """The columns that an output's name stands for, as far as they are known."""
        if self.layout is None or not self.layout.shapes.get(name):
            return [name]
        return list(self.layout.columns)[self.layout.spans[name]]


def curve_of(column: str) -> str:
    """`u` for the column `u[3]`; any other name as it is."""
    return column.partition("[")[0]


def covered(column: str, names: Collection[str]) -> bool:
    """Whether `names` has this column or its whole curve."""
    return column in names or curve_of(column) in names


def level(column: str, levels: Mapping[str, object], vocabulary: Vocabulary) -> object:
    """A column's entry in `levels`: its own, its curve's, or its place in its curve's list."""
    name = column if column in levels else curve_of(column)
    value = levels.get(name)
    if not isinstance(value, list):
        return value
    if vocabulary.layout is None:
        return value[0] if value else None  # the curve's length is checked once it is known
    columns = vocabulary.columns(name)
    if len(value) != len(columns) or column not in columns:
        raise UqpopError(f'"{name}" has {len(columns)} values, but its noise lists {len(value)}.')
    return value[columns.index(column)]
