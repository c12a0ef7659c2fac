"""Individuals who are also rows of the population's table, and must not vouch for themselves."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from uqpop.study.file import Study
from uqpop.study.individuals import Fleet

# Each group that is left out costs a prior. Up to this many members are left out one at a time.
MOST_GROUPS = 25
# One row among more than this moves a prior by less than its sampling error does.
MOST_ROWS_THAT_MATTER = 1000


@dataclass(frozen=True)
class Overlap:
    """`members` gives each such individual's label in the population's table, by identifier."""

    members: pd.Series
    left_out: bool
    one_file: bool

    @classmethod
    def of(cls, study: Study, population: object, identifiers: pd.Index) -> "Overlap":
        """Those with the same identifier in both tables, or the same row of one file."""
        section, own = study.spec.population, study.spec.individuals
        members = pd.Series(index=identifiers[:0], dtype=object)
        if section is None or not isinstance(population, pd.DataFrame):
            return cls(members, False, False)
        labels, one_file = population.index.unique(), bool(own) and _one_file(study)
        if section.identifier and (own is None or own.identifier):
            # One that is written out without an id is only numbered.
            named = [str(entry.id) for entry in study.spec.individual if entry.id is not None]
            shared = identifiers[identifiers.isin(labels if own else labels.intersection(named))]
            members = pd.Series(shared, shared)
        elif one_file and len(labels) == len(identifiers):
            members = pd.Series(labels, identifiers)
        return cls(members, section.leave_out and len(labels) <= MOST_ROWS_THAT_MATTER, one_file)

    def divide(self, fleet: Fleet) -> Iterator[tuple[pd.Index, Fleet]]:
        """The fleet in parts, each with the population's rows that its prior must do without."""
        members = self.members if self.left_out else self.members[:0]
        if not (inside := fleet.data.index.isin(members.index)).all():
            yield pd.Index([]), fleet.only(~inside) if inside.any() else fleet
        for first in range(min(len(members), MOST_GROUPS)):
            group = members.iloc[first::MOST_GROUPS]
            if (own := fleet.data.index.isin(group.index)).any():
                yield pd.Index(group), fleet.only(own)

    @property
    def note(self) -> str:
        """What was done about the members, or "" if there are none."""
        count = len(self.members)
        if not count:
            return ""
        start = (
            f"{count:,} of the individuals {'are' if count > 1 else 'is'} also in the population"
        )
        start += "" if self.one_file else ", going by identifiers"
        if self.left_out:
            remedy = " If the tables only number them alike, set population.leave_out = false."
            done = "Each is answered under a prior made without its own readings."
            return f"{start}. {done}" + remedy * (not self.one_file)
        return f"{start}, and the prior includes their own readings."


def _one_file(study: Study) -> bool:
    sections = filter(None, [study.spec.population, study.spec.individuals])
    return len({(study.locate(each.table or "").resolve(), each.sheet) for each in sections}) == 1
