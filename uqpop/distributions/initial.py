"""The initial distribution of a model's named inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import FloatArray, seeded_sobol
from uqpop.distributions.base import SCORE_LIMIT, Law
from uqpop.distributions.convert import as_law, law_from_record
from uqpop.errors import UqpopError, quoted, require_known
from uqpop.files import Record

# The steps of a discrete input are found on this grid of scores.
GRID = np.linspace(-6, 6, 2401)
# A valley parts two humps of a density if it is under this share of the height of both, and holds
# less than either.
VALLEY = 0.1


@dataclass(frozen=True)
class Block:
    """Inputs that share one law, and their columns among all the inputs."""

    names: tuple[str, ...]
    law: Law
    columns: slice


class Initial:
    """Independent blocks of named inputs.

    Designs and samplers work on independent standard normal *scores*, which have no units and no
    bounds. Arrays have shape (points, inputs), in the order of `names`.
    """

    def __init__(self, distributions: "Mapping[Any, Any] | Initial") -> None:
        if isinstance(distributions, Initial):
            distributions = distributions.laws
        if not isinstance(distributions, Mapping):
            raise UqpopError(
                f"Expected a mapping of names to distributions, not {distributions!r}."
            )
        self.names: tuple[str, ...] = ()
        self.blocks: list[Block] = []
        for key, distribution in distributions.items():
            names = key if isinstance(key, tuple) else (key,)
            for law in _checked_law(names, distribution).factors():
                columns = slice(len(self.names), len(self.names) + law.dimension)
                self.names += names[: law.dimension]
                self.blocks.append(Block(self.names[columns], law, columns))
                names = names[law.dimension :]
        _require_names(self.names)
        self.low = np.array([end for block in self.blocks for end in block.law.low])
        self.high = np.array([end for block in self.blocks for end in block.law.high])
        self.discrete = np.array([b.law.discrete for b in self.blocks for _ in b.names], bool)
        self.integer = np.array([b.law.integer for b in self.blocks for _ in b.names], bool)
        self.uniform = np.array([b.law.uniform for b in self.blocks for _ in b.names], bool)
        self.categories = {b.names[0]: b.law.categories for b in self.blocks if b.law.categories}

    def __len__(self) -> int:
        return len(self.names)

    @property
    def laws(self) -> dict[tuple[str, ...], Law]:
        """Each block's law, by its names."""
        return {block.names: block.law for block in self.blocks}

    @cached_property
    def steps(self) -> dict[int, FloatArray]:
        """By the position of each discrete input, the rising scores that bound its values."""
        places = np.flatnonzero(self.discrete).tolist()
        values = self.from_scores(np.outer(GRID, np.ones(len(self)))) if places else GRID
        between = (GRID[1:] + GRID[:-1]) / 2
        return {i: np.r_[-np.inf, between[np.diff(values[:, i]) != 0], np.inf] for i in places}

    @cached_property
    def humps(self) -> dict[int, FloatArray]:
        """By the position of each input whose density has several, their middle scores and sds."""
        laws = {own.columns.start: own.law for own in self.blocks if len(own.names) == 1}
        each = {i: _humps(law) for i, law in laws.items() if not (law.discrete or law.uniform)}
        return {place: own for place, own in each.items() if own.shape[1] > 1}

    @cached_property
    def mixing(self) -> FloatArray:
        """Rows of unit length that take the scores most nearly to each input's own normal score."""
        mixing = np.eye(len(self))
        for block in self.blocks:
            if (size := len(block.names)) > 1:
                scores = seeded_sobol(4096, size, 0)
                ranks = block.law.from_scores(scores).argsort(axis=0).argsort(axis=0)
                slopes = np.tril(special.ndtri((ranks + 0.5) / len(ranks)).T @ scores)
                # An input that the earlier ones fix keeps a little of its own score.
                np.fill_diagonal(slopes, slopes.diagonal().clip(0.02 * len(scores)))
                mixing[block.columns, block.columns] = slopes
        return mixing / np.linalg.norm(mixing, axis=1, keepdims=True)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        """The inputs, in the user's units, at these scores."""
        values = np.empty(scores.shape, order="F")
        if self.uniform.all():  # as ranges are; a climb's few points cost only the calls
            special.ndtr(scores.T, out=values.T)
            return np.add(np.multiply(values, self.high - self.low, values), self.low, values)
        for block in self.blocks:
            values[:, block.columns] = block.law.from_scores(scores[:, block.columns])
        return values

    def to_scores(self, values: FloatArray) -> FloatArray:
        """The scores of these inputs, within ±`SCORE_LIMIT`."""
        scores = np.empty(values.shape, order="F")
        for block in self.blocks:
            scores[:, block.columns] = block.law.to_scores(values[:, block.columns])
        return np.clip(scores, -SCORE_LIMIT, SCORE_LIMIT)

    def encode(self, name: str, values: Any) -> FloatArray:
        """A user's values of one input as floats of the same shape: a category as its position."""
        if name not in self.categories:
            try:
                return np.asarray(values, float)
            except (TypeError, ValueError):
                raise UqpopError(f'"{name}" takes numbers, not {values!r:.80}.') from None
        codes = {category: float(code) for code, category in enumerate(self.categories[name])}
        cells = np.asarray(values, object)
        require_known(cells.flat, codes, f'"{name}" category')
        return np.array([codes[cell] for cell in cells.flat]).reshape(cells.shape)

    def decode(self, name: str, floats: Any) -> Any:
        """The inverse of `encode`: a category's name, an array of them, or the numbers as given."""
        if name not in self.categories:
            return floats
        names = np.array(self.categories[name])[np.rint(floats).astype(np.intp)]
        return names if np.ndim(floats) else str(names)

    def to_record(self) -> list[Record]:
        """What `from_record` needs to rebuild this distribution."""
        return [{"names": block.names, **block.law.to_record()} for block in self.blocks]

    @classmethod
    def from_record(cls, record: list[Record]) -> "Initial":
        """The distribution that `to_record` described."""
        return cls({tuple(block["names"]): law_from_record(block) for block in record})


def _require_names(names: tuple[object, ...]) -> None:
    for name in names:
        if not isinstance(name, str) or not name.strip() or names.count(name) > 1:
            raise UqpopError(f"Each name must be text and appear once; check {name!r}.")


def _humps(law: Law) -> FloatArray:
    """The median score of each hump of the density, and then the sd of its scores."""
    shares = special.ndtr(grid := GRID[np.abs(GRID) < 5][::8])
    heights = np.diff(shares) / np.diff(law.from_scores(grid[:, None])[:, 0]).clip(1e-300)
    sides = (np.maximum.accumulate(heights[::way])[::way] for way in (1, -1))
    edges = np.r_[0, shares[np.flatnonzero(np.diff(heights < VALLEY * np.minimum(*sides))) + 1], 1]
    masses = np.diff(edges)  # of humps and valleys in turn
    gaps = masses[1::2] < np.minimum(masses[:-1:2], masses[2::2])
    edges = np.r_[0, edges[1:-1].reshape(-1, 2).mean(axis=1)[gaps], 1]
    low, middle, high = special.ndtri(edges[:-1] + special.ndtr([[-1], [0], [1]]) * np.diff(edges))
    return np.array([middle, (high - low) / 2])


def _checked_law(names: tuple[str, ...], distribution: Any) -> Law:
    label = quoted(names)
    law = as_law(distribution, label)
    if law.dimension != len(names):
        raise UqpopError(
            f"The distribution of {label} describes {law.dimension} quantities, not {len(names)}. "
            "Give a joint distribution a tuple with one name for each."
        )
    if law is not distribution:
        with np.errstate(all="ignore"):
            ends = law.from_scores(SCORE_LIMIT * np.outer([-1.0, 1.0], np.ones(len(names))))
        if not np.isfinite(ends).all():
            raise UqpopError(
                f"The distribution of {label} reaches values too large to compute with. Narrow it; "
                "a lognormal's spread, for one, is that of the logarithm."
            )
    return law
