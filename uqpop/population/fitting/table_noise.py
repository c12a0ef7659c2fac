"""A table's noise while it is being learned: its level, its growth, its tails and its gross errors.

A fit sees every reading as a normal one, whose value and variance follow from the last fit.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.data.measurements import Measurements, NoiseGroup
from uqpop.likelihood.noise import Lognormal, Noise, Normal, Relative, Student, Unknown
from uqpop.likelihood.ranges import moments_between
from uqpop.population.reading.table import Table

# Finite differences cannot fit an exact table closer than this share of its spread.
FLOOR = 1e-4
# An output below this share of its spread is fitted as if its noise were that of one so large.
LEAST = 1e-9
# Before anything is learned, the model is taken to miss by this share of the spread.
FIRST_GUESS = 0.1
# The tails that are tried, and the gain in log likelihood at which heavy ones are believed.
FREEDOMS, TAIL_MARGIN = np.array([3.0, 4.0, 6.0, 10.0, 20.0]), 3.0
# Standardised misses with less than this mean square lie under the floor, and are rounding.
EXACT = 0.1
# A reading is a gross error if chance would put one as far out in this share of tables. If over
# this share of the readings are, the fault is not in single ones.
CHANCE, MOST_GROSS = 1e-3, 0.05
# What is left out has this many times its output's spread as its sd.
VAGUE = 1e6
# Each step moves a range's normal stand-in by this share of the way.
DAMPING = 0.7


@dataclass(frozen=True)
class WorkingNoise:
    """Arrays over the table's readings, and over the `sizes` that are learned.

    A reading's variance is `known` + `slack` + the sum of its output's sizes squared.
    """

    table: Table
    values: FloatArray
    known: FloatArray  # stated, or a floor
    slack: FloatArray  # of a range's stand-in
    resting: FloatArray  # the variance of a reading that no size is learned from; else 0
    rounding: FloatArray  # the least sd that is learned
    gross: BoolArray
    unstated: BoolArray  # the readings whose noise is learned
    truth: FloatArray  # as last fitted
    outputs: IntArray  # of each size
    grows: BoolArray  # whether the size is a share of the true output
    units: FloatArray  # of each size
    tails: FloatArray  # by output: Student's degrees of freedom, and its scale over the sd
    # Whether a surrogate's error counts as noise. It is smooth and common to all individuals, so as
    # noise it would be taken out of their spread.
    lenient: bool = True

    @classmethod
    def of(cls, table: Table, shown: BoolArray | bool) -> "WorkingNoise":
        """The stated noise, with nothing learned. `shown` marks the outputs whose noise can be."""
        measurements, count = table.measurements, len(table.model.layout.shapes)
        can_learn = np.broadcast_to(shown, count)[table.output]
        open_level = np.array([_is_a_level(entry) for entry in measurements.noises] + [True])
        ones, none, values = np.ones(len(can_learn)), np.zeros(0, np.intp), measurements.values
        return cls(
            table,
            values,
            known=ones,
            slack=table.spread**2 * measurements.ranged,
            resting=0 * ones,
            rounding=0 * ones,
            gross=ones < 0,
            unstated=open_level[measurements.group] & can_learn,
            truth=values,
            outputs=none,
            grows=none > 0,
            units=np.zeros(0),
            tails=np.tile([np.inf, 1.0], (count, 1)),
        ).at(values)

    def at(self, truth: FloatArray) -> "WorkingNoise":
        """With the stated noise as it acts near this truth."""
        table, measurements = self.table, self.table.measurements
        values = np.where(measurements.ranged, self.values, measurements.values)
        known = np.nan_to_num(measurements.sd) ** 2
        for number, entry in enumerate(measurements.noises):
            mine = (measurements.group == number) & np.isnan(measurements.sd) & ~self.unstated
            if mine.any():
                shifted, known[mine] = _as_normal(
                    entry, measurements.values[mine], truth[mine], table.spread[mine]
                )
                values[mine] = np.where(measurements.ranged[mine], values[mine], shifted)
        known += self.lenient * table.error_sd**2 + self.resting
        # Rounding is a function of the truth, so a fit could explain it away.
        known += self.rounding**2
        return replace(
            self,
            values=values,
            truth=truth,
            known=np.where(
                known > 0, known.clip((FLOOR * LEAST * table.spread) ** 2), self._floors**2
            ),
        )

    @property
    def _floors(self) -> FloatArray:
        """The least sd of each reading, which is in proportion where its noise may be."""
        spread = self.table.spread
        growing = self.unstated & np.isin(self.table.output, self.outputs[self.grows])
        sizes = np.abs(self.table.measurements.values)
        return FLOOR * np.where(growing & (sizes > 0), sizes.clip(LEAST * spread, spread), spread)

    def with_sizes(self, scales: FloatArray, excess: BoolArray, grows: BoolArray) -> "WorkingNoise":
        """With sizes in these units for unstated noise, which may grow, and for any `excess`.

        All three are by output.
        """
        table, sizes = self.table, []
        for output in np.unique(table.output):
            mine = table.output == output
            learned = self.unstated[mine].any()
            sizes += [(output, False, scales[output])] * int(learned or excess[output])
            growing = learned and (grows[output] or self._stated_to_grow[mine].any())
            if growing and (size := np.sqrt(np.mean(self.truth[mine] ** 2))) > 0:
                sizes.append((output, True, scales[output] / size))
        outputs, growing, units = np.array(sizes, float).reshape(-1, 3).T
        return replace(self, outputs=outputs.astype(np.intp), grows=growing > 0, units=units)

    def beside(
        self, resting: BoolArray, scales: FloatArray, rounding: FloatArray
    ) -> "WorkingNoise":
        """With these readings kept out of what is learned, at their outputs' rough `scales`."""
        variances = (resting & self.unstated) * scales[self.table.output] ** 2
        return replace(self, resting=variances, rounding=rounding * self.unstated)

    @property
    def _stated_to_grow(self) -> BoolArray:
        """For each reading, whether its noise was stated as a share of the output."""
        measurements = self.table.measurements
        kinds = [isinstance(entry.noise, Relative | Lognormal) for entry in measurements.noises]
        return np.array([*kinds, False])[measurements.group]

    @property
    def optional(self) -> BoolArray:
        """Which sizes a fit may do without: an excess over stated noise, or a growth of its own."""
        learned, stated = (self.table.output[own] for own in (self.unstated, self._stated_to_grow))
        return ~np.isin(self.outputs, learned) | (self.grows & ~np.isin(self.outputs, stated))

    def keeping(self, sizes: BoolArray) -> "WorkingNoise":
        """With only these sizes."""
        return replace(
            self, outputs=self.outputs[sizes], grows=self.grows[sizes], units=self.units[sizes]
        )

    @property
    def fixed(self) -> FloatArray:
        """The part of each reading's variance that no size changes."""
        return np.where(self.gross, (VAGUE * self.table.spread) ** 2, self.known + self.slack)

    @property
    def parts(self) -> FloatArray:
        """What the square of each size adds to each reading's variance, shape (readings, sizes)."""
        growth = np.where(self.grows, (self.truth * self.unstated)[:, None], 1.0)
        own = (self.table.output[:, None] == self.outputs) & (self.resting == 0)[:, None]
        return own * (self.units * growth) ** 2

    def scatter(self, squares: FloatArray) -> FloatArray:
        """The variance of each reading's noise, given the squares of the sizes."""
        return self.known + self.parts @ squares

    def as_normal(self, squares: FloatArray) -> Measurements:
        """The table as normal readings, given the squares of the sizes."""
        sd = np.sqrt(self.fixed + self.parts @ squares)
        return replace(self.table.measurements, low=self.values, high=self.values, sd=sd)

    def updated(
        self, squares: FloatArray, fitted: FloatArray, doubts: FloatArray, ends: FloatArray
    ) -> "WorkingNoise":
        """After a fit that gave each reading's truth this mean and variance, and ranges `ends`."""
        table, measurements = self.table, self.table.measurements
        scatter = self.scatter(squares)
        # The truth as the other readings have it.
        variance = self.fixed + self.parts @ squares
        kept = (1 - doubts / variance).clip(1e-6)
        others, other_doubts = self.values - (self.values - fitted) / kept, doubts / kept
        values, slack = self.values.copy(), self.slack.copy()
        if (ranged := measurements.ranged).any():
            sd = np.sqrt(other_doubts + scatter)[ranged]
            mean, left = moments_between(*(ends - others[ranged]) / sd)
            shown = (1 - left).clip(1e-6)
            new, old = shown / (sd**2 * left.clip(1e-8)), 1 / slack[ranged]
            slack[ranged] = 1 / (precision := DAMPING * new + (1 - DAMPING) * old)
            values[ranged] += (
                DAMPING * new / precision * (others[ranged] + sd * mean / shown - values[ranged])
            )
        sizes = (self.values - others) / np.sqrt(other_doubts + scatter)
        usable = self.unstated & (self.resting == 0) & ~(self.gross | ranged)
        usable &= (np.abs(self.values) > LEAST * table.spread) | (self.values == 0)
        tails = self.tails.copy()
        for output in np.unique(table.output[usable]):
            tails[output] = _tails(sizes[usable & (table.output == output)])
        return replace(self, values=values, slack=slack, tails=tails)

    @property
    def student(self) -> tuple[FloatArray, FloatArray]:
        """Each reading's degrees of freedom, and its scale as a share of its sd."""
        freedom, scale = np.where(self.unstated, self.tails[self.table.output].T, [[np.inf], [1.0]])
        return freedom.clip(max=1e6), scale

    def learned(self, squares: FloatArray) -> dict[str, Any]:
        """The noise of each output for which none was stated, as `infer` takes it."""
        names, found = list(self.table.model.layout.shapes), dict[str, Any]()
        sizes, leasts = np.sqrt(squares) * self.units, np.maximum(self.rounding, self._floors)
        for output in np.unique(self.table.output[self.unstated]):
            floor, share = (
                sizes[(self.outputs == output) & (self.grows == grows)].sum()
                for grows in (False, True)
            )
            least = leasts[self.table.output == output].min()
            floor = float(np.hypot(floor, least))
            freedom, scale = self.tails[output].tolist()
            if np.isfinite(freedom):
                found[names[output]] = Student(
                    max(scale * floor, float(least)), freedom, scale * float(share)
                )
            else:
                found[names[output]] = Relative(float(share), floor) if share else floor
        return found

    def exact(self, squares: FloatArray, soft: FloatArray | float = 0.0) -> Measurements:
        """The table's own readings, less the gross errors, with the noise as stated or learned.

        A range has a normal noise of at least the sd `soft`.
        """
        table, measurements = self.table, self.table.measurements
        noises = list(measurements.noises)
        group = measurements.group.copy()
        sd = measurements.sd.copy()
        learned = self.learned(squares)
        for output, (name, span) in enumerate(table.model.layout.spans.items()):
            if (mine := (table.output == output) & (self.unstated | (group < 0))).any():
                noise = learned.get(name, FLOOR * table.spread[mine][0])
                group[mine], sd[mine] = len(noises), np.nan if isinstance(noise, Noise) else noise
                kind = noise if isinstance(noise, Noise) else Normal(np.ones(1))
                noises.append(NoiseGroup(name, kind, np.arange(span.start, span.stop)))
        if (sharp := measurements.ranged & (soft**2 > self.scatter(squares))).any():
            group[sharp], sd = len(noises), np.where(sharp, soft, sd)
            noises.append(NoiseGroup("", Normal(np.ones(1)), np.arange(table.model.layout.width)))
        return replace(measurements, noises=tuple(noises), group=group, sd=sd).only(~self.gross)


def _is_a_level(entry: NoiseGroup) -> bool:
    """Whether this noise leaves only its size unknown, which a table shows for all at once."""
    names = entry.noise.unknowns("")
    return bool(names) and isinstance(entry.noise, Unknown | Relative | Lognormal)


def _as_normal(
    entry: NoiseGroup, values: FloatArray, truth: FloatArray, spread: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Values and variances of normal readings that say about what these do."""
    if not (noise := entry.noise).elementwise:
        # Only their exact likelihood can tell what such readings say, so they start as rough ones.
        return values, (FIRST_GUESS * spread) ** 2
    laws = noise.unknowns(entry.name).values()
    unknowns = np.array([[law.from_scores(np.zeros((1, 1)))[0, 0] for law in laws]])
    # Noise that is a share of the output bends over a distance as small as that output.
    step = FLOOR * np.where(values == 0, spread, np.fmin(spread, np.abs(values) + np.abs(truth)))
    with np.errstate(all="ignore"):
        shifted, variance = noise.as_normal(values, truth[None], unknowns, step)
    shifted, variance = (np.broadcast_to(own, (1, len(values)))[0] for own in (shifted, variance))
    sound = np.isfinite(shifted) & np.isfinite(variance)
    return np.where(sound, shifted, values), np.where(sound, variance, spread**2)


def _tails(sizes: FloatArray) -> tuple[float, float]:
    """Student's degrees of freedom and scale for these standardised misses; ∞ and 1 if normal."""
    squares, freedom = sizes[:: 1 + len(sizes) // 20_000] ** 2, FREEDOMS[:, None]
    if squares.mean() < EXACT:
        return np.inf, 1.0
    scales = np.full(freedom.shape, squares.mean() + 1e-300)
    for _ in range(12):
        scales = ((freedom + 1) * squares / (freedom + squares / scales)).mean(
            axis=1, keepdims=True
        ) + 1e-300
    heights = -special.betaln(freedom / 2, 0.5) - np.log(freedom * scales) / 2
    levels = (heights - (freedom + 1) / 2 * np.log1p(squares / scales / freedom)).sum(axis=1)
    normal = -len(squares) * (np.log(2 * np.pi * (squares.mean() + 1e-300)) + 1) / 2
    if levels[best := levels.argmax()] <= normal + TAIL_MARGIN:
        return np.inf, 1.0
    return float(FREEDOMS[best]), float(np.sqrt(scales[best, 0]))
