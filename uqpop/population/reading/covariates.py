"""What is known of each individual, such as its lot or its weight, coded as numbers."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC
from itertools import combinations
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray
from uqpop.data.labels import label, moment
from uqpop.errors import UqpopError
from uqpop.population.reading.departures import Bend, Departure, Interaction, explains

# Each category has its own effect on every parameter, which must fit in a dense matrix.
MOST_CODES = 300
# A word of at least this many letters that differs from another by one slip is a misspelling.
LEAST_LETTERS = 4
# Dates name lots if so many individuals share each, on average.
LEAST_IN_LOT = 4


def is_empty(values: np.ndarray) -> BoolArray:
    """Which of a covariate's values are missing."""
    if values.dtype == float:
        return np.isnan(values)
    return np.array([label(value) == "" for value in values], bool)


def _are_alike(one: str, other: str) -> bool:
    """Whether two names differ only in case, spacing, leading zeros or one slip in a word."""
    words = [re.findall(r"[^\s_]+", name.casefold().lstrip("0")) for name in (one, other)]
    if "".join(words[0]) == "".join(words[1]):
        return True
    pairs = [(a, b) for a, b in zip(*words, strict=False) if a != b]
    if len(words[0]) != len(words[1]) or len(pairs) != 1:
        return False
    a, b = pairs[0]
    if not (a.isalpha() and b.isalpha() and min(len(a), len(b)) >= LEAST_LETTERS):
        return False
    same = next(i for i, (x, y) in enumerate(zip(a + " ", b + " ", strict=False)) if x != y)
    a, b = a[same:], b[same:]
    # A last letter that is changed is a label, as in "lotA" and "lotB".
    changed = a[1:] == b[1:] != ""
    return changed or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


@dataclass(frozen=True)
class Covariate:
    """A number, coded in standard deviations; or a category, with a code for each level."""

    name: str
    levels: tuple[str, ...]
    centre: FloatArray  # the number's mean, or each level's share
    scale: float = 1.0
    ends: tuple[float, float] = (0.0, 0.0)  # of the number in the table, as codes
    dated: bool = False  # whether the number is a date, in days

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(map(label, self.levels)))  # also a saved file's

    @classmethod
    def of(cls, name: str, values: np.ndarray, labels: Any) -> "Covariate":
        """The coding of a table's values. A category with two spellings is refused."""
        if (empty := is_empty(values)).all():
            raise UqpopError(f'The covariate "{name}" is empty for every individual.')
        dated = values.dtype != float and _are_days({*map(label, values[~empty])}, (~empty).sum())
        if dated:
            values = np.array([_number(value) for value in values], float)
        if values.dtype == float:
            known = values[~empty]
            centre, scale = known.mean(), known.std() if np.ptp(known) else abs(known[0]) or 1.0
            ends = (np.array([known.min(), known.max()]) - centre) / scale
            return cls(name, (), np.array([centre]), float(scale), tuple(ends.tolist()), dated)
        keys = list(map(label, values))
        counts = Counter(filter(None, keys))
        levels = sorted(counts, key=lambda level: (-counts[level], level))
        numbers = [level for level in levels if _number(level) is not None]
        if len(levels) > 2 * (len(levels) - len(numbers)) > 0 and len(numbers) > 5:
            text = next(level for level in levels if level not in numbers)
            raise UqpopError(
                f'The covariate "{name}" of {labels[keys.index(text)]} is "{text}", among numbers. '
                "Correct it, or leave the cell empty."
            )
        for place, level in enumerate(levels[:MOST_CODES]):
            for usual in levels[:place]:
                folded = level.casefold().split() == usual.casefold().split()
                if (folded or counts[level] <= max(1, counts[usual] // 4)) and _are_alike(
                    level, usual
                ):
                    raise UqpopError(
                        f"Individual {labels[keys.index(level)]}: " + _respell(name, level, usual)
                    )
        levels.sort()
        return cls(
            name, tuple(levels), np.array([counts[level] for level in levels]) / counts.total()
        )

    def coded(self, values: np.ndarray) -> FloatArray:
        """Shape (individuals, codes). A row is NaN for an empty value, and 0 for a new category."""
        if not self.levels:
            numbers = (
                values if values.dtype == float else np.array([_number(v) for v in values], float)
            )
            return (numbers[:, None] - self.centre) / self.scale
        keys = np.array(list(map(label, values)))
        marks = keys[:, None] == np.array(self.levels)
        return np.where(
            keys[:, None] == "", np.nan, (marks - self.centre) * marks.any(axis=1)[:, None]
        )

    def fault(self, value: Any) -> str:
        """What is wrong with a new individual's value, if anything."""
        if (key := label(value)) == "" or key in self.levels:
            return ""
        if not self.levels:
            sound = (number := _number(key)) is not None and np.isfinite(number)
            return (
                "" if sound else f'The covariate "{self.name}" must be a number, not "{key:.60}".'
            )
        usual = next((level for level in self.levels if _are_alike(key, level)), None)
        # Among dates or flags, anything else is one of them in another spelling.
        dates = all(map(moment, self.levels))
        if (dates and not moment(key)) or self.levels == ("False", "True"):
            usual = self.levels[-1]
        return _respell(self.name, key, usual) if usual else ""


def _number(value: Any) -> float | None:
    with suppress(ValueError):
        return float(label(value))
    return _days(label(value))


def _days(key: str) -> float | None:
    """A date as days since 1970."""
    date = moment(key)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() / 86400 if date else None


def _are_days(levels: set[str], count: int) -> bool:
    """Whether these are dates, with too few of so many individuals on each to make it a lot."""
    lots = len(levels) <= min(count / LEAST_IN_LOT, MOST_CODES)
    return not lots and all(_days(level) is not None for level in levels)


def _respell(name: str, level: str, usual: str) -> str:
    return (
        f'The covariate "{name}" is "{level}", where the population has "{usual}". Spell them '
        "alike, or make them differ more if they are different categories."
    )


@dataclass(frozen=True)
class Coding:
    """The covariates of a table. Their codes lie side by side, and then the departures'."""

    covariates: tuple[Covariate, ...] = ()
    departures: tuple[Departure, ...] = ()

    @classmethod
    def of(cls, values: Mapping[str, np.ndarray], labels: Any) -> "Coding":
        """The coding of these columns, in the order of their names."""
        coding = cls(tuple(Covariate.of(name, values[name], labels) for name in sorted(values)))
        if coding.width > MOST_CODES:
            name = max(coding.covariates, key=lambda covariate: len(covariate.levels)).name
            raise UqpopError(
                f"The covariates have {coding.width:,} categories and numbers; the limit is "
                f'{MOST_CODES}. Merge some categories of "{name}", or leave it out.'
            )
        return coding

    def with_departures(self, codes: FloatArray, scores: FloatArray) -> "Coding":
        """With the bends and interactions that individuals with these codes and fits show."""
        each = [(np.flatnonzero(self.owners == i), c.levels) for i, c in enumerate(self.covariates)]
        found: list[Departure | None] = [
            Bend.of(int(own[0]), codes[:, own[0]]) for own, levels in each if not levels
        ]
        pairs = combinations([own for own, levels in each if len(levels) > 1], 2)
        found += [Interaction.of(one, other, codes) for one, other in pairs]
        tried = list(filter(None, found))
        shown = (own for own in tried if explains(own(codes), codes, scores, len(tried)))
        return replace(self, departures=tuple(shown))

    def lacking(self, codes: FloatArray, scores: FloatArray) -> BoolArray:
        """Which individuals have an empty covariate that the fits show to matter."""
        found, owners = np.zeros(len(codes), bool), self.owners
        for place in np.unique(owners[np.isnan(codes).any(axis=0)]):
            own, others = codes[:, owners == place], codes[:, owners != place]
            if explains(own, others, scores, len(self.families)):
                found |= np.isnan(own[:, 0])
        return found

    @property
    def names(self) -> tuple[str, ...]:
        """The covariates' columns."""
        return tuple(covariate.name for covariate in self.covariates)

    @property
    def owners(self) -> np.ndarray:
        """For each code, the position of its covariate, or of its departure after those."""
        widths = [len(covariate.centre) for covariate in self.covariates]
        widths += [len(departure.variances) for departure in self.departures]
        return np.arange(len(widths)).repeat(widths)

    @property
    def families(self) -> list[str]:
        """Whether each owner of codes is one of the "covariates" or of the "departures"."""
        return ["covariates"] * len(self.covariates) + ["departures"] * len(self.departures)

    def unmet(self, codes: FloatArray, others: FloatArray) -> BoolArray:
        """The codes of each category that none of the individuals with the `others` has."""
        found = np.zeros(codes.shape, bool)
        for place, covariate in enumerate(self.covariates):
            if covariate.levels:
                own = np.flatnonzero(self.owners == place)
                mine, theirs = (
                    np.isclose(c[:, own] + covariate.centre, 1) for c in (codes, others)
                )
                found[:, own] = ~(mine & theirs.any(axis=0)).any(axis=1, keepdims=True)
        return found

    def partners(self, codes: FloatArray) -> FloatArray:
        """Only the codes of known categories that interact with an unknown one; the rest are 0."""
        found = np.zeros(codes.shape)
        for own in self.departures:
            if isinstance(own, Interaction):
                both = np.r_[own.one, own.other]
                found[:, both] += np.isnan(codes[:, both].sum(axis=1, keepdims=True))
        return np.nan_to_num(codes) * (found > 0)

    @property
    def width(self) -> int:
        """The number of codes."""
        return len(self.owners)

    def coded(self, values: Mapping[str, np.ndarray], count: int) -> FloatArray:
        """Shape (individuals, codes), with NaN for a covariate that is empty or absent."""
        nothing = np.full(count, np.nan)
        codes = [
            covariate.coded(values.get(covariate.name, nothing)) for covariate in self.covariates
        ]
        plain = np.hstack([np.zeros((count, 0)), *codes])
        return np.hstack([plain, *(departure(plain) for departure in self.departures)])

    def faults(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """For each individual, what is wrong with its covariates, or ""."""
        faults = np.full(len(next(iter(values.values()))), "", object)
        for covariate in self.covariates:
            if (own := values.get(covariate.name)) is not None and (
                covariate.levels or own.dtype != float
            ):
                found = {key: covariate.fault(key) for key in set(map(label, own))}
                if any(found.values()):
                    faults = np.where(faults == "", [found[label(value)] for value in own], faults)
        return faults

    def known(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """One individual's covariates that are not empty, or a refusal of one that is wrong."""
        known = {}
        for covariate in self.covariates:
            if np.ndim(value := given.get(covariate.name, "")):
                raise UqpopError(
                    f'The covariate "{covariate.name}" takes one value, not {value!r:.60}.'
                )
            if fault := covariate.fault(value):
                raise UqpopError(fault)
            if key := label(value):
                known[covariate.name] = key if covariate.levels else _number(key)
        return known
