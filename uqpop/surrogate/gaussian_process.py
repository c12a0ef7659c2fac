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
FORMS = {1.5: "matern32", 2.5: "matern52"}


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The posterior mean under a Matérn kernel with one length scale per input."""

    coordinates: Coordinates
    lengths: FloatArray  # shape (inputs,), in standardised coordinates
    centres: FloatArray  # shape (runs, inputs): the runs' coordinates over `lengths`
    coefficients: FloatArray  # shape (runs, modes)
    smoothness: float = 2.5  # Matérn's ν: 3/2 or 5/2
    nugget: float = 0.0  # the variance of the runs' noise over that of the process

    def __call__(self, points: FloatArray) -> FloatArray:
        """The values at `points`, shape (points, modes)."""
        scaled = self.coordinates(points) / self.lengths
        values = np.empty((len(points), self.coefficients.shape[1]))
        block = KERNEL_BLOCK // len(self.centres)
        for start in range(0, len(points), block):
            rows = slice(start, start + block)
            values[rows] = self.correlation(scaled[rows], self.centres) @ self.coefficients
        return values

    def correlation(self, one: FloatArray, other: FloatArray) -> FloatArray:
        """The kernel between two sets of coordinates over `lengths`, shape (one, other)."""
        r = np.sqrt(2 * self.smoothness) * cdist(one, other)
        return (1 + r + r * r / 3 if self.smoothness > 2 else 1 + r) * np.exp(-r)

    def combined(self, points: FloatArray, mix: FloatArray) -> FloatArray:
        """`self(points) @ mix`."""
        return self(points) @ mix

    def gradient(self, points: FloatArray) -> FloatArray:
        """The derivatives by the inputs, shape (points, modes, inputs)."""
        return self.coordinates.chain(points, self.slopes(self.coordinates(points)))

    def slopes(self, t: FloatArray) -> FloatArray:
        """The derivatives by the standardised coordinates, shape (points, modes, inputs)."""
        scaled = t / self.lengths
        r = np.sqrt(2 * self.smoothness) * cdist(scaled, self.centres)
        radial = (-5 / 3 * (1 + r) if self.smoothness > 2 else -3) * np.exp(-r)
        slopes = [
            (radial * (here[:, None] - there)) @ self.coefficients
            for here, there in zip(scaled.T, self.centres.T, strict=True)
        ]
        return np.stack(slopes, axis=-1) / self.lengths

    def leading(self, modes: int) -> "GaussianProcess":
        """This process with only its first modes."""
        return replace(self, coefficients=self.coefficients[:, :modes].copy())

    def to_record(self) -> Record:
        """What `from_record` needs, besides the inputs."""
        arrays = {name: getattr(self, name) for name in ("lengths", "centres", "coefficients")}
        axes = self.coordinates.to_record()
        return {"form": FORMS[self.smoothness], "axes": axes, "nugget": self.nugget, **arrays}

    @classmethod
    def from_record(cls, record: Record, inputs: Initial) -> "GaussianProcess":
        """The process that `to_record` described."""
        coordinates = Coordinates.from_record(record["axes"], inputs)
        arrays = record["lengths"], record["centres"], record["coefficients"]
        smoothness = {form: nu for nu, form in FORMS.items()}[record["form"]]
        return cls(coordinates, *arrays, smoothness, record.get("nugget", 0.0))


def fit_process(
    coordinates: Coordinates, points: FloatArray, targets: FloatArray, smoothness: float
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
    kernel = kernels.ConstantKernel(1.0, (1e-2, 1e4)) * kernels.Matern(
        lengths, (1e-2, 1e3), smoothness
    )
    kernel += kernels.WhiteKernel(1e-3, (1e-9, 1.0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an idle input's length hits a bound
        tuned = GaussianProcessRegressor(kernel, optimizer=search)
        kernel = tuned.fit(t[rows], targets[rows, :TUNING_MODES]).kernel_
    whole = GaussianProcessRegressor(kernel, optimizer=None).fit(t, targets)
    lengths = np.atleast_1d(kernel.k1.k2.length_scale)
    coefficients = kernel.k1.k1.constant_value * whole.alpha_.reshape(targets.shape)
    nugget = (kernel.k2.noise_level + whole.alpha) / kernel.k1.k1.constant_value
    return GaussianProcess(coordinates, lengths, t / lengths, coefficients, smoothness, nugget)
