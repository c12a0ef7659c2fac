"""What a study file may say. Defaults of `None` leave the choice to the library."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from uqpop.errors import quoted, unknown_name

# The key that selects each kind of model, and the other keys that it takes.
MODEL_KINDS = {
    "file": (
        *("function", "vectorized", "cheap", "history", "timeout"),
        *("parallel", "outputs", "depends", "version"),
    ),
    "builtin": ("resolution", "outputs"),
    "command": (
        *("template", "output_file", "reader", "function", "files", "timeout", "keep"),
        *("parallel", "outputs", "depends", "version"),
    ),
    "url": ("name", "outputs", "config", "timeout", "parallel", "depends", "version"),
    "runs": (),
    "surrogate": (),
}

LEARNED = "learned"

Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Distributions = dict[str, dict[str, Any]]  # checked by `distributions.distribution`
Conditions = dict[str, float | str]  # text names a category
Levels = dict[str, PositiveFloat | list[PositiveFloat]]
Noises = dict[str, PositiveFloat | list[PositiveFloat] | dict[str, Any]]
Probability = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    """A table of the file. An unknown key is refused with the nearest valid one."""

    model_config = ConfigDict(
        strict=True, frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, content: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in content if isinstance(content, dict) else ():
            if key not in known:
                raise ValueError(str(unknown_name(key, known, "key")))
        return content

    def given(self, *keys: str) -> dict[str, Any]:
        """Those of these keys that the file sets, with their values."""
        return {key: getattr(self, key) for key in keys if key in self.model_fields_set}


class Table(Section):
    """A table file. `columns` maps the model's names to the file's, where they differ."""

    table: str | None = None
    outputs: Names | None = None
    columns: dict[str, str] = {}
    identifier: str | None = None
    position: str | None = None
    at: dict[str, list[float] | list[str] | dict[str, float | str]] = {}
    censored: dict[str, str] = {}
    keep_summaries: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None


class ModelSection(Section):
    """The model: exactly one of the keys of `MODEL_KINDS`, and its options."""

    file: str | None = None
    function: str = "model"
    vectorized: bool = False
    cheap: bool = False
    history: bool = False
    builtin: Literal["dogbone", "dogbone-surrogate"] | None = None
    resolution: int | None = None
    command: str | list[str | list[str]] | None = None
    template: Names | dict[str, str] | None = None
    output_file: str = "outputs.json"
    reader: str | None = None
    files: Names = []
    timeout: PositiveFloat | None = None
    keep: str | None = None
    url: str | None = None
    name: str = "forward"
    config: dict[str, Any] | None = None
    runs: Table | None = None
    surrogate: str | None = None
    outputs: Names | dict[str, Any] | None = None  # a table is checked by `Program`
    parallel: bool = True
    depends: Names | None = None
    version: str | None = None

    @property
    def kind(self) -> str:
        """The key that says what sort of model this is."""
        return next(iter(self.given(*MODEL_KINDS)))

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.given(*MODEL_KINDS)) != 1:
            raise ValueError(f"Set exactly one of {quoted(MODEL_KINDS)}.")
        taken = () if self.builtin == "dogbone-surrogate" else MODEL_KINDS[self.kind]
        if foreign := sorted(self.model_fields_set - {self.kind, *taken}):
            raise ValueError(f'{quoted(foreign)} does not go with this "{self.kind}". Remove it.')
        if isinstance(self.outputs, dict) and self.kind != "command":
            raise ValueError('"outputs" must be a list of names. A table goes with "command".')
        ways = [*self.given("output_file", "reader"), *["outputs"] * isinstance(self.outputs, dict)]
        if len(ways) > 1:
            raise ValueError(f"{quoted(ways)} each say how to read the outputs. Keep one.")
        if self.kind == "command" and self.given("function") and self.reader is None:
            raise ValueError('"function" names a function in "reader". Add that, or remove it.')
        if self.cheap and self.timeout:
            raise ValueError('A cheap model has no time limit. Remove "timeout" or "cheap".')
        if self.history and not self.cheap:
            raise ValueError('A model of histories has no surrogate. Add "cheap = true".')
        if self.url is not None and not self.outputs:
            raise ValueError('List the names of what the server returns in "outputs".')
        if self.runs and not (self.runs.table and self.runs.outputs):
            raise ValueError('"runs" needs "table", the file, and "outputs", its output columns.')
        return self


class Training(Section):
    """Options of `uqpop.train` and `uqpop.fit`, and where runs and the surrogate are kept."""

    runs: int | None = None
    tolerance: PositiveFloat | None = None
    budget: int | None = None
    method: str = "auto"
    transform: str = "auto"
    order: int | None = None
    gradients: bool = False
    focus: str | Distributions | None = None
    limit: dict[str, float] | None = None
    retry: bool = False
    workers: PositiveInt | None = None
    scheduler: str | None = None
    save: str | None = None
    store: str | None = None


class Population(Table):
    """Distributions of outputs in `observed`, or a table of individuals with its noise."""

    observed: Distributions = {}
    noise: Noises = {}
    covariates: Names = []
    categories: Names = []
    shared: Names = []
    conditions: Conditions = {}
    repeats: bool = False
    leave_out: bool = True
    estimator: str | None = None
    model_error: Literal["auto", "always", "never"] = "auto"
    samples: int | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.table is None) == (not self.observed):
            raise ValueError('Set either "table", a file, or "observed", distributions of outputs.')
        own = "noise", "repeats", "leave_out", "covariates", "categories", "shared"
        if self.observed and (foreign := self.given(*Table.model_fields, *own)):
            raise ValueError(f'{quoted(foreign)} goes with "table", not with "observed".')
        if foreign_names := [name for name in self.categories if name not in self.covariates]:
            raise ValueError(f'{quoted(foreign_names)} is in "categories" but not in "covariates".')
        return self


class Individuals(Table):
    """A table of individuals. `conditions` holds those that all of them share."""

    table: str
    conditions: Conditions = {}
    repeats: bool = False


class Individual(Section):
    """One individual, written out. A list is repeats of a number, or the values of a curve."""

    id: str | int | None = None
    data: dict[str, float | list[float]]
    noise: Levels = {}
    conditions: Conditions = {}
    covariates: dict[str, float | str] = {}


class NoiseColumn(Section):
    """Noise that the table of individuals gives row by row; `default` fills its empty cells."""

    column: str
    default: PositiveFloat | None = None


def _form(entry: Any) -> str:
    if isinstance(entry, dict):
        return "<column>" if entry.keys() & {"column", "default"} else "<model>"
    return "<column>" if isinstance(entry, NoiseColumn) else "<level>"


def _not_text(entry: Any) -> Any:
    if isinstance(entry, str):
        raise ValueError(
            'It must be a number, without quotation marks. For a column, write {column = "sigma"}; '
            'for a share of the output, {kind = "relative", share = 0.02}.'
        )
    return entry


# A table of any other terms is a noise model, which `noises.noise_models` checks.
NoiseEntry = Annotated[
    Annotated[PositiveFloat | list[PositiveFloat], Tag("<level>")]
    | Annotated[NoiseColumn, Tag("<column>")]
    | Annotated[dict[str, Any], Tag("<model>")],
    Discriminator(_form),
    BeforeValidator(_not_text),
]


class Inference(Section):
    """How each individual is inferred, and the name of the table of results."""

    method: str = "auto"
    interval: Probability = 0.9
    quantiles: list[Probability] = []
    workers: PositiveInt | None = Field(default=None, exclude=True)  # it outdates nothing
    table: str = Field(default="individuals.csv", pattern=r"^[^/\\]+\.(csv|tsv|xlsx|parquet)$")


class Prediction(Section):
    """Outputs to predict for each individual; with `noise`, new measurements of them."""

    outputs: Names = Field(min_length=1)
    conditions: Conditions = {}
    noise: Noises = {}
    with_noise: bool = False


class Column(Section):
    """A value that a table gives for each individual."""

    column: str


def _source(entry: Any) -> str:
    if isinstance(entry, Column) or (isinstance(entry, dict) and "column" in entry):
        return "<column>"
    return "<distribution>" if isinstance(entry, dict) else "<value>"


def _limit(entry: Any) -> Any:
    if isinstance(entry, str) and entry != LEARNED:
        raise ValueError(
            'It must be a number, {column = "..."}, a distribution such as {mean = 1, sd = 0.1}, '
            f'or "{LEARNED}".'
        )
    return entry


_Sources = Annotated[Column, Tag("<column>")] | Annotated[dict[str, Any], Tag("<distribution>")]
Limit = Annotated[
    Annotated[float | Literal["learned"], Tag("<value>")] | _Sources,
    Discriminator(_source),
    BeforeValidator(_limit),
]
Future = Annotated[
    Annotated[float | str | Annotated[list[float | str], Field(min_length=1)], Tag("<value>")]
    | _Sources,
    Discriminator(_source),
]


class Costs(Section):
    """The cost of each event, in one currency."""

    inspection: float = Field(ge=0)
    replacement: PositiveFloat
    failure: PositiveFloat
    noise: PositiveFloat | None = None


Direction = Literal["auto", "rising", "falling"]


class Forecast(Section):
    """The period to plan for, the times and conditions that lie ahead, and the back-test."""

    within: PositiveFloat
    risk: Probability = 0.01
    time: str | None = None
    until: float | None = None
    step: PositiveFloat | None = None
    times: list[float] | None = None
    conditions: dict[str, Future] = {}
    direction: Direction | dict[str, Direction] = "auto"
    costs: Costs | None = None
    backtest: bool = True
    ends: str = "auto"

    @model_validator(mode="after")
    def _one_grid(self) -> Self:
        if (foreign := self.given("until", "step")) and (self.times or not self.time):
            raise ValueError(f'{quoted(foreign)} goes with "time", and without "times".')
        return self


class Validation(Section):
    """Fresh runs of the full model, to hold against the surrogate."""

    runs: PositiveInt = 20


class StudyFile(Section):
    """The whole file."""

    format: Literal[1] = 1
    title: str | None = None
    seed: int = Field(0, ge=0, lt=2**64)
    results: str | None = None
    report: bool = True
    model: ModelSection
    initial: Distributions = {}
    conditions: Distributions = {}
    units: dict[str, str] = {}
    train: Training = Field(default_factory=Training)
    population: Population | None = None
    individuals: Individuals | None = None
    individual: list[Individual] = []
    noise: dict[str, NoiseEntry] = {}
    infer: Inference = Field(default_factory=Inference)
    predict: Prediction | None = None
    limits: dict[str, Limit] = {}
    forecast: Forecast | None = None
    validation: Validation | None = Field(None, alias="validate")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        model = self.model
        trained = model.kind == "surrogate" or model.builtin == "dogbone-surrogate"
        if trained and (foreign := self.given("initial", "conditions", "train")):
            raise ValueError(f"A saved surrogate settles {quoted(foreign)}. Remove it.")
        if not (trained or model.builtin or self.initial):
            raise ValueError("Add [initial], with a distribution for each parameter.")
        if model.cheap and (foreign := self.given("train", "validation")):
            raise ValueError("A cheap model has no surrogate. Remove [train] and [validate].")
        if model.runs and (
            foreign := self.train.given(
                "runs", "tolerance", "budget", "focus", "limit", "store", "retry"
            )
        ):
            raise ValueError(f"The runs are already made. Remove {quoted(foreign)} from [train].")
        if model.history and (self.individual or not self.conditions):
            raise ValueError(
                "A model of histories needs [conditions], such as the time and the dose, and its "
                "individuals in a table, under [individuals]."
            )
        tables = filter(None, [self.population, self.individuals])
        if model.history and not all(section.identifier for section in tables):
            raise ValueError('A table of histories needs "identifier", the column that names them.')
        if self.individuals and self.individual:
            raise ValueError("Give [individuals], a table, or [[individual]] entries, not both.")
        return self

    @model_validator(mode="after")
    def _can_forecast(self) -> Self:
        if bool(self.forecast) != bool(self.limits):
            raise ValueError(
                "[forecast] and [limits] go together: the period to plan for, as in within = 5000, "
                "and the level at which an output fails, as in depth = 0.8."
            )
        if len(self.limits) > 1 and LEARNED in self.limits.values():
            raise ValueError("A limit is learned only if it is the one way to fail. State it.")
        if self.forecast and not (self.individuals or self.individual):
            raise ValueError("[forecast] needs the parts in service. Add [individuals].")
        if LEARNED in self.limits.values() and not (self.population and self.population.table):
            raise ValueError("A limit is learned from failed parts. Add their [population] table.")
        if self.forecast and self.model.history and not self.forecast.given("step", "times"):
            raise ValueError(
                'Each step of a history is a row. Add "step" or "times" to [forecast].'
            )
        return self
