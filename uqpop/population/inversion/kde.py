"""The paper's estimator: a Gaussian kernel density estimate with Scott's bandwidth, here binned."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from uqpop.arrays import FloatArray
from uqpop.errors import UqpopError
from uqpop.likelihood.samples import Samples
from uqpop.population.inversion.description import Description
from uqpop.population.inversion.ratio import Ratio, Term, Updated, whitening

MOST_OUTPUTS = 5
MOST_CELLS = 2**22
CELLS_PER_BANDWIDTH = 32
KERNEL_REACH = 6.0  # bandwidths


@dataclass(frozen=True)
class Grid:
    """A density on a regular grid, whose coordinates are (points − origin) @ to_cells."""

    origin: FloatArray
    to_cells: FloatArray
    density: FloatArray

    def log_density(self, points: FloatArray) -> FloatArray:
        """The log density at `points` of shape (points, columns)."""
        cells = ((points - self.origin) @ self.to_cells).T
        return np.log(np.maximum(ndimage.map_coordinates(self.density, cells, order=1), 1e-300))


def binned_kde(points: FloatArray) -> Grid:
    """What `scipy.stats.gaussian_kde` gives for `points`, in time linear in their number."""
    count, dimension = points.shape
    kernel = np.linalg.cholesky(np.atleast_2d(np.cov(points.T))) * count ** (-1 / (dimension + 4))
    to_bandwidths = np.linalg.inv(kernel).T
    white = (points - points[0]) @ to_bandwidths
    low, high = white.min(axis=0) - KERNEL_REACH, white.max(axis=0) + KERNEL_REACH
    fineness = min(CELLS_PER_BANDWIDTH, (MOST_CELLS / np.prod(high - low)) ** (1 / dimension))
    cells = (white - low) * fineness
    shape = tuple(np.ceil((high - low) * fineness).astype(int) + 2)
    corner, offset = np.divmod(cells, 1)
    masses = np.zeros(np.prod(shape))
    for step in product((0, 1), repeat=dimension):
        index = np.ravel_multi_index(tuple((corner.astype(int) + step).T), shape)
        np.add.at(masses, index, np.where(step, offset, 1 - offset).prod(axis=1))
    # Linear binning and linear interpolation each smooth by a variance of a sixth of a cell.
    width = np.sqrt(max(fineness**2 - 1 / 3, 0.0))
    smooth = ndimage.gaussian_filter(masses.reshape(shape), width, truncate=KERNEL_REACH)
    to_cells = to_bandwidths * fineness
    return Grid(points[0] + low @ kernel.T, to_cells, smooth * abs(np.linalg.det(to_cells)) / count)


def kde_ratio(description: Description, initial: Samples) -> Updated:
    """Observed over predicted, with no correction. Its sample's evidence is the paper's E[r]."""
    probe, rows = description.probe, description.rows
    rows = rows[np.isfinite(rows).all(axis=1)]
    if rows.shape[1] > MOST_OUTPUTS or len(rows) < rows.shape[1] + 2:
        raise UqpopError(
            f'The estimator "kde" takes up to {MOST_OUTPUTS} outputs, and more complete rows than '
            "outputs. Use the default estimator."
        )
    predicted = probe.at(initial)
    columns = tuple(range(rows.shape[1]))
    terms = [
        Term(binned_kde(predicted[np.isfinite(predicted).all(axis=1)]), "outputs", columns, -1)
    ]
    terms += [Term(table.density(), "outputs", (i,)) for i, table in description.marginals.items()]
    if rest := tuple(i for i in columns if i not in description.marginals):
        terms.append(Term(binned_kde(rows[:, rest]), "outputs", rest))
    return Updated.by_weighting(Ratio(probe, *whitening(rows), tuple(terms)), initial)
