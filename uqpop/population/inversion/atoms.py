"""Values that an output takes with positive probability, such as zero for a crack not yet begun."""

from dataclasses import dataclass, replace

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.errors import UqpopError
from uqpop.population.inversion.description import DRAWS, Description
from uqpop.population.inversion.ratio import Factor
from uqpop.population.inversion.reach import MOST_UNREACHABLE, NOISE_SLACK

# Continuous samples never tie, and rounding does not tie this many.
LEAST_TIES = 8
# A typed value is an atom's if it agrees to this relative precision.
PRECISION = 1e-9
# Steps below this share of the population's spread are rounding, and add under 1% to it.
ROUNDING = 0.4


@dataclass(frozen=True)
class WithAtoms:
    """A factor with its own log values at some points. Elsewhere it is `rest`, or zero."""

    atoms: FloatArray
    values: FloatArray
    rest: Factor | None

    def log_density(self, points: FloatArray) -> FloatArray:
        """The log factor at `points` of shape (points, 1)."""
        nearest, at_atom = locate(self.atoms, points[:, 0])
        rest = self.rest.log_density(points) if self.rest else -np.inf
        return np.where(at_atom, self.values[nearest], rest)


def find_atoms(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The atoms among equally weighted, finite values, and the share of them at each."""
    distinct, counts = np.unique(values, return_counts=True)
    tied = counts >= LEAST_TIES
    return distinct[tied], counts[tied] / len(values)


def locate(atoms: FloatArray, values: FloatArray) -> tuple[IntArray, BoolArray]:
    """The atom nearest each value, and whether the value is that atom."""
    nearest = np.searchsorted((atoms[1:] + atoms[:-1]) / 2, values)
    return nearest, np.abs(values - atoms[nearest]) <= PRECISION * np.abs(atoms[nearest])


def rounding_step(atoms: FloatArray, values: FloatArray) -> float:
    """The step to which the model rounds, if its atoms are only that to this population; or 0."""
    low, high = np.nanquantile(values[:DRAWS], [0.16, 0.84]) if len(atoms) else (0.0, 0.0)
    steps = np.diff(atoms[(atoms >= low) & (atoms <= high)])
    fine = len(steps) >= 2 / ROUNDING - 1 and steps.max() < ROUNDING * (high - low) / 2
    return float(steps.max()) if fine else 0.0


def split_off(
    description: Description, atoms: FloatArray, predicted: FloatArray
) -> tuple[FloatArray, Description]:
    """The population's share at each atom of one output, and the description of the rest."""
    values, noise = description.rows[:, 0], float(np.sqrt(description.noise[0, 0]))
    nearest, at_atom = locate(atoms, values)
    if noise:
        near = np.abs(values - atoms[nearest]) < NOISE_SLACK * noise
        if near.mean() > MOST_UNREACHABLE:
            raise UqpopError(
                f"The model often gives exactly {atoms[nearest[near][0]]:g} for "
                f'"{description.probe.labels[0]}", and noise hides which rows of the population '
                "have that value. Set those rows to it and leave out noise=."
            )
    counts = np.bincount(nearest[at_atom], minlength=len(atoms)).astype(float)
    # One imagined row that follows the prediction keeps a small table from ruling a value out.
    imagined = float(description.is_table and at_atom.any())
    rest = replace(description, rows=description.rows[~at_atom])
    return (counts + imagined * predicted) / (len(values) + imagined), rest
