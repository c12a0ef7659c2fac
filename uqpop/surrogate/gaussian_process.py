"""A Gaussian process: fitted by scikit-learn, then kept and evaluated as plain arrays."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, generator
from uqpop.distributions import Initial
from uqpop.files import Record
from uqpop.surrogate.axes import Coordinates

# Length scales are tuned on at most this many runs and this many leading modes.
TUNING_RUNS, TUNING_MODES = 200, 4
TUNING_STEPS = 40
KERNEL_BLOCK = 2**17


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The posterior mean under a Matérn 5/2 kernel with one length scale per input."""

    coordinates: Coordinates
    lengths: FloatArray  # shape (inputs,), in standardised coordinates
    centres: FloatArray  # shape (runs, inputs): the runs' coordinates over `lengths`
    coefficients: FloatArray  # shape (runs, modes)

    def __call__(self, points: FloatArray) -> FloatArray:
        """The values at `points`, shape (points, modes)."""
        scaled = self.coordinates(points) / self.lengths
        values = np.empty((len(points), self.coefficients.shape[1]))
        block = KERNEL_BLOCK // len(self.centres)
        for start in range(0, len(points), block):
            r = np.sqrt(5) * cdist(scaled[start : start + block], self.centres)
            values[start : start + block] = (1 + r + r * r / 3) * np.exp(-r) @ self.coefficients
        return values

    def combined(self, points: FloatArray, mix: FloatArray) -> FloatArray:
        """`self(points) @ mix`."""
        return self(points) @ mix

    def gradient(self, points: FloatArray) -> FloatArray:
        """The derivatives by the inputs, shape (points, modes, inputs)."""
        scaled = self.coordinates(points) / self.lengths
        r = np.sqrt(5) * cdist(scaled, self.centres)
        radial = -5 / 3 * (1 + r) * np.exp(-r)
        slopes = [
            (radial * (here[:, None] - there)) @ self.coefficients
            for here, there in zip(scaled.T, self.centres.T, strict=True)
        ]
        return self.coordinates.chain(points, np.stack(slopes, axis=-1) / self.lengths)

    def leading(self, modes: int) -> "GaussianProcess":
        """This process with only its first modes."""
        return replace(self, coefficients=self.coefficients[:, :modes].copy())

    def to_record(self) -> Record:
        """What `from_record` needs, besides the inputs."""
        arrays = {name: getattr(self, name) for name in ("lengths", "centres", "coefficients")}
        return {"form": "matern52", "axes": self.coordinates.to_record(), **arrays}

    @classmethod
    def from_record(cls, record: Record, inputs: Initial) -> "GaussianProcess":
        """The process that `to_record` described."""
        coordinates = Coordinates.from_record(record["axes"], inputs)
        return cls(coordinates, record["lengths"], record["centres"], record["coefficients"])


def fit_process(
    coordinates: Coordinates, points: FloatArray, targets: FloatArray
) -> GaussianProcess:
    """The process through centred `targets`, shape (runs, modes), tuned by marginal likelihood."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def search(objective: Any, start: FloatArray, bounds: FloatArray) -> tuple[FloatArray, float]:
        def per_run(theta: FloatArray) -> tuple[float, FloatArray]:
            # The first step has the gradient's length, and must not leap to a bound.
            value, slope = objective(theta)
            return value / len(rows), slope / len(rows)

        options = {"maxfun": TUNING_STEPS, "ftol": 1e-4}
        found = optimize.minimize(per_run, start, jac=True, bounds=bounds, options=options)
        return found.x, found.fun

    t = coordinates(points)
    rows = generator(0).permutation(len(t))[:TUNING_RUNS]
    lengths = np.full(t.shape[1], 0.5 * np.sqrt(t.shape[1]))
    kernel = kernels.ConstantKernel(1.0, (1e-2, 1e4)) * kernels.Matern(lengths, (1e-2, 1e3), nu=2.5)
    kernel += kernels.WhiteKernel(1e-3, (1e-9, 1.0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an idle input's length hits a bound
        tuned = GaussianProcessRegressor(kernel, optimizer=search)
        kernel = tuned.fit(t[rows], targets[rows, :TUNING_MODES]).kernel_
    weights = GaussianProcessRegressor(kernel, optimizer=None).fit(t, targets).alpha_
    lengths = np.atleast_1d(kernel.k1.k2.length_scale)
    coefficients = kernel.k1.k1.constant_value * weights.reshape(targets.shape)
    return GaussianProcess(coordinates, lengths, t / lengths, coefficients)
