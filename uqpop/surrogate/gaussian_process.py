"""A Gaussian process with a Matérn kernel.

Choosing a method fits one for each fold. At these sizes scikit-learn's regressor spends most of its
time on its kernels' bookkeeping, so the likelihood is written out here, and tested against it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from uqpop.arrays import FloatArray, generator
from uqpop.distributions import Initial
from uqpop.files import Record
from uqpop.surrogate.axes import Coordinates

# Length scales are tuned on at most this many runs and this many leading modes.
TUNING_RUNS, TUNING_MODES = 200, 4
TUNING_STEPS = 40
# The ranges that are searched, for standardised inputs and targets. An idle input's length is
# the longest. The jitter keeps the smoothest kernel positive definite in spite of rounding.
VARIANCES, LENGTHS, NOISES, JITTER = (1e-2, 1e4), (1e-2, 1e3), (1e-9, 1.0), 1e-10
SQRT_2PI = np.sqrt(2 * np.pi)
# So many of the kernel's values at a time stay in a core's cache.
KERNEL_BLOCK = 2**14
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
        block = max(8, KERNEL_BLOCK // len(self.centres))
        for start in range(0, len(points), block):
            rows = slice(start, start + block)
            values[rows] = self.correlation(scaled[rows], self.centres) @ self.coefficients
        return values

    def correlation(self, one: FloatArray, other: FloatArray) -> FloatArray:
        """The kernel between two sets of coordinates over `lengths`, shape (one, other)."""
        return _matern(cdist(one, other), self.smoothness)

    def combined(self, points: FloatArray, mix: FloatArray) -> FloatArray:
        """`self(points) @ mix`."""
        return self(points) @ mix

    def gradient(self, points: FloatArray) -> FloatArray:
        """The derivatives by the inputs, shape (points, modes, inputs)."""
        return self.coordinates.chain(points, self.slopes(self.coordinates(points)))

    def slopes(self, t: FloatArray) -> FloatArray:
        """The derivatives by the standardised coordinates, shape (points, modes, inputs)."""
        scaled = t / self.lengths
        radial = _radial(cdist(scaled, self.centres), self.smoothness)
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
    t = coordinates(points)
    inputs, rows = t.shape[1], generator(0).permutation(len(t))[:TUNING_RUNS]
    tuned = optimize.minimize(
        _misfit,
        np.log([1.0, *[0.5 * np.sqrt(inputs)] * inputs, 1e-3]),
        ((t[rows, None] - t[rows]) ** 2, targets[rows, :TUNING_MODES], smoothness),
        jac=True,
        bounds=np.log([VARIANCES, *[LENGTHS] * inputs, NOISES]),
        options={"maxfun": TUNING_STEPS, "ftol": 1e-4},
    )
    variance, *lengths, noise = np.exp(tuned.x)
    centres, nugget = t / lengths, (noise + JITTER) / variance
    matrix = _matern(cdist(centres, centres), smoothness) + nugget * np.eye(len(t))
    coefficients = linalg.cho_solve(linalg.cho_factor(matrix), targets)
    return GaussianProcess(
        coordinates, np.array(lengths), centres, coefficients, smoothness, nugget
    )


def _misfit(
    logs: FloatArray, squares: FloatArray, targets: FloatArray, smoothness: float
) -> tuple[float, FloatArray]:
    """Minus the log marginal likelihood, and its gradient (Rasmussen and Williams, 2006, eq. 5.9).

    `logs` are those of the variance, each length and the noise's variance. `squares` are the runs'
    squared differences, shape (runs, runs, inputs). Both results are per run, because a search's
    first step has the gradient's length, and must not leap to a bound.
    """
    (runs, modes), (variance, noise) = targets.shape, np.exp(logs[[0, -1]])
    scales = np.exp(-2 * logs[1:-1])
    distances = np.sqrt(squares @ scales)
    signal = variance * _matern(distances, smoothness)
    root, failed = linalg.lapack.dpotrf(signal + (noise + JITTER) * np.eye(runs), lower=1)
    if failed:
        return np.inf, np.zeros(len(logs))
    weights = linalg.lapack.dpotrs(root, targets, lower=1)[0]
    misfit = np.vdot(targets, weights) / 2 + modes * np.log(SQRT_2PI * root.diagonal()).sum()
    pull = modes * linalg.lapack.dpotrs(root, np.eye(runs), lower=1)[0] - weights @ weights.T
    by_length = np.tensordot(pull * _radial(distances, smoothness), squares) * scales
    slopes = np.r_[np.vdot(pull, signal), -variance * by_length, noise * pull.trace()]
    return misfit / runs, slopes / (2 * runs)


def _matern(distances: FloatArray, smoothness: float) -> FloatArray:
    """(1 + r) exp(−r), or (1 + r + r² / 3) exp(−r). Fleets spend most of their time here."""
    minus = -np.sqrt(2 * smoothness) * distances
    factor = minus * (1 / 3) if smoothness > 2 else 0 * minus
    factor -= 1
    factor *= minus
    factor += 1
    return np.multiply(factor, np.exp(minus, out=minus), out=factor)


def _radial(distances: FloatArray, smoothness: float) -> FloatArray:
    """The kernel's derivative by the distance, over the distance."""
    r = np.sqrt(2 * smoothness) * distances
    return (-5 / 3 * (1 + r) if smoothness > 2 else -3) * np.exp(-r)
