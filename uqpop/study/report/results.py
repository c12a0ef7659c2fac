"""What a study's stages left behind, gathered for its report."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqpop.data.long import targets
from uqpop.errors import UqpopError
from uqpop.inference import Posterior, Prior
from uqpop.study import models, online
from uqpop.study.answers import posterior_of
from uqpop.study.file import Study
from uqpop.study.individuals import Fleet, read_fleet
from uqpop.study.outputs import Vocabulary, curve_of
from uqpop.study.overlap import Overlap
from uqpop.study.overview import kinds_of
from uqpop.study.plan import Plan, planned_columns
from uqpop.study.state import Outcome
from uqpop.study.tables import read_runs


class Results:
    """The model, the prior and the table of results. What a study lacks is None, or empty."""

    def __init__(self, study: Study, outcomes: Mapping[str, Outcome]) -> None:
        self.study, self.outcomes = study, outcomes
        self.prior: Prior | None = online.saved_prior(study) if "prior" in outcomes else None
        self.model = self.prior.model if self.prior else models.online_model(study)
        self.vocabulary = Vocabulary.of(self.model, study.spec.units)
        self.predicted = online.predicted_columns(study, self.vocabulary)
        self.table = pd.DataFrame({"status": pd.Series(dtype=str)})
        if "infer" in outcomes:
            self.table = _read_back(online.table_path(study))
            self.table.index = self.fleet.data.index.unique()
            self.table.attrs["check"] = outcomes["infer"].summary["check"]
        self.kinds = kinds_of(self.table)

    @cached_property
    def fleet(self) -> Fleet:
        """The individuals' readings."""
        return read_fleet(self.study, self.vocabulary, planned_columns(self.study.spec))

    @cached_property
    def plan(self) -> Plan:
        """What the study forecasts."""
        return Plan.of(self.study, self.model, self.vocabulary)

    @cached_property
    def _population(self) -> tuple[Any, Any]:
        wanted = self.study.spec.population
        return online.population(self.study, self.vocabulary) if wanted else (None, None)

    @property
    def population(self) -> Any:
        """The population's table or distributions."""
        return self._population[0]

    @property
    def population_noise(self) -> dict[str, Any] | None:
        """The noise that is stated for the population's table."""
        return self._population[1]

    @property
    def table_notes(self) -> list[tuple[str, str]]:
        """Each table's file, with each note on how it was read."""
        spec, tables = self.study.spec, []
        if spec.model.runs:
            tables.append((spec.model.runs.table, read_runs(self.study, self.model.inputs)))
        if spec.population and spec.population.table:
            tables.append((spec.population.table, self.population))
        if spec.individuals:
            tables.append((spec.individuals.table, self.fleet.data))
        notes = [
            (str(file), note) for file, table in tables for note in table.attrs.get("notes", ())
        ]
        return list(dict.fromkeys(notes))

    @cached_property
    def overlap(self) -> Overlap:
        """The individuals who are also in the population."""
        return Overlap.of(self.study, self.population, self.table.index)

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """Readings of predicted columns that the population has, and no answer has seen."""
        members = self.overlap.members
        if not self.overlap.left_out or members.empty or len(self.model.conditions):
            return pd.DataFrame()
        # A range is no reading to hold a prediction against.
        names = [name for name in self.population if name in self.model.layout.columns]
        people = self.population[names].apply(pd.to_numeric, errors="coerce").groupby(level=0)
        if not self.overlap.one_file:  # two tables may merely number different individuals alike
            early = self.fleet.data.apply(pd.to_numeric, errors="coerce")
            early = early.groupby(level=0).mean().loc[members.index]
            known = people.mean().loc[members].reindex(columns=early.columns)
            members = members[np.isclose(early, known, 1e-9, 0).any(axis=1)]
        unseen = [n for n in self.predicted if n in self.population and n not in self.fleet.data]
        # One reading of any repeats, since a mean would scatter less than the predicted noise.
        return people.first().loc[members, unseen].set_axis(members.index)

    @cached_property
    def examples(self) -> dict[Any, Posterior]:
        """The posteriors of the first individual with an answer, and of the least usual one."""
        answered, found = self.table[self.kinds != "refused"], {}
        if self.prior is None or answered.empty:
            return {}
        hardest = pd.to_numeric(answered["p_value"]).fillna(1.0).argmin()
        wanted, spec = answered.index[sorted({0, hardest})], self.study.spec
        for identifier in wanted:
            one = self.fleet.only(self.fleet.data.index == identifier)
            ((rows, _),) = self.overlap.divide(one)
            with suppress(UqpopError):
                prior = self.prior
                if len(rows):
                    observed, levels = self._population
                    prior = online.make_prior(self.study, self.model, observed.drop(rows), levels)
                found[identifier] = posterior_of(spec, prior, one)
        return found

    @cached_property
    def places(self) -> dict[str, tuple[str, Any]]:
        """For each column that a long table places: the name of the position, and its value."""
        sections = filter(None, [self.study.spec.population, self.study.spec.individuals])
        return {
            column: (section.position or "", place)
            for section in sections
            for item in section.at.items()
            for column, place in targets(*item).items()
        }

    def label(self, name: str) -> tuple[str, str]:
        """A column as its curve and where along it it lies, if that is known; else its name."""
        if name not in self.places:
            return name, ""
        position, place = self.places[name]
        return curve_of(name), f"{position} = {place if isinstance(place, str) else f'{place:.7g}'}"


def _read_back(path: Path) -> pd.DataFrame:
    """The table of results without its identifiers. Its digest shows that it is as written."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path).iloc[:, 1:]
    if path.suffix == ".xlsx":
        return pd.read_excel(path).iloc[:, 1:]
    separator = "\t" if path.suffix == ".tsv" else ","
    return pd.read_csv(path, sep=separator, dtype={0: str, "status": str}).iloc[:, 1:]
