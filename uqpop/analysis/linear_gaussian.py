"""Closed forms for linear models with Gaussian densities.

Equation numbers are those of White, Jakeman, Wildey and Butler (2024). A model is a matrix of
shape (outputs, parameters), or one row of it. Spreads are covariances, never standard deviations.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from uqpop.arrays import FloatArray
from uqpop.display import Printable, number
from uqpop.errors import UqpopError

# Relative differences below this are rounding: in symmetry, in rank and in predictability.
ROUNDING = 1e-12

__all__ = [
    "Gaussian",
    "expected_information_gain",
    "information_gain",
    "kl",
    "log_evidence",
    "posterior",
    "predictability",
    "predicted",
    "updated",
]


class Gaussian(Printable):
    """A normal density.

    Parameters
    ----------
    mean : array of shape (n,)
    covariance : array
        A matrix of shape (n, n), its diagonal, or one variance for all.

    Examples
    --------
    >>> uq.linear_gaussian.Gaussian([0, 0], [4, 9]).sd.tolist()
    [2.0, 3.0]
    """

    def __init__(self, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.mean = np.atleast_1d(_finite(mean, "mean"))
        if self.mean.ndim != 1:
            raise UqpopError(f"mean must be a vector, not of shape {self.mean.shape}.")
        self.covariance = _covariance(covariance, len(self.mean), "covariance")

    @property
    def sd(self) -> FloatArray:
        """The standard deviations."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def precision(self) -> FloatArray:
        """The inverse of the covariance."""
        return _solve(self.covariance, np.eye(len(self.mean)))

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [
            [str(index), number(mean, sd), number(sd)]
            for index, (mean, sd) in enumerate(zip(self.mean, self.sd, strict=True))
        ]
        return "Gaussian", [["", "mean", "sd"], *rows], []


def predicted(density: Gaussian, model: ArrayLike) -> Gaussian:
    """`density` pushed through `model`.

    Parameters
    ----------
    density : Gaussian
    model : array of shape (outputs, parameters)

    Returns
    -------
    Gaussian
        Of the outputs.

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> lg.predicted(lg.Gaussian([0, 0], 1), [3, 4]).sd.tolist()
    [5.0]
    """
    matrix = _matrix(model, density)
    covariance = matrix @ density.covariance @ matrix.T
    sd = np.sqrt(np.diag(covariance))
    if not sd.all() or linalg.eigvalsh(covariance / np.outer(sd, sd))[0] < ROUNDING:
        raise UqpopError(
            "The model's outputs have no joint density, since one is constant or follows from the "
            "others. Leave out the redundant rows."
        )
    return Gaussian(matrix @ density.mean, (covariance + covariance.T) / 2)


def predictability(initial: Gaussian, model: ArrayLike, observed: Gaussian) -> FloatArray:
    """The singular values of the paper's Q, smallest first. The method needs all to be at least 1.

    Each is the predicted over the observed standard deviation along one direction of the outputs.

    Parameters
    ----------
    initial : Gaussian
        Of the parameters, before any data.
    model : array of shape (outputs, parameters)
    observed : Gaussian
        Of the population's outputs.

    Returns
    -------
    array of shape (outputs,)

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> lg.predictability(lg.Gaussian([0, 0], 1), [3, 4], lg.Gaussian(0, 1)).tolist()
    [5.0]
    """
    prediction = predicted(initial, model)
    if len(observed.mean) != len(prediction.mean):
        raise UqpopError(
            f"observed has {len(observed.mean)} outputs, but the model has {len(prediction.mean)}."
        )
    return linalg.svdvals(_whiten(observed.covariance, _root(prediction.covariance)))[::-1]


def updated(initial: Gaussian, model: ArrayLike, observed: Gaussian) -> Gaussian:
    """The population-informed prior: the update of `initial` that predicts `observed` (12, 13).

    Parameters
    ----------
    initial : Gaussian
        Of the parameters, before any data.
    model : array of shape (outputs, parameters)
    observed : Gaussian
        Of the population's outputs.

    Returns
    -------
    Gaussian
        Of the parameters.

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> lg.updated(lg.Gaussian([0, 0], 1), [1, 0], lg.Gaussian(1, 0.25)).sd.tolist()
    [0.5, 1.0]
    """
    least = predictability(initial, model, observed)[0]
    if least < 1 - ROUNDING:
        raise UqpopError(
            f"The population is {1 / least:.6g} times as wide as the model's prediction in one "
            "direction, so predictability fails. Widen the initial density."
        )
    matrix, prediction = _matrix(model, initial), predicted(initial, model)
    gain = _solve(prediction.covariance, matrix @ initial.covariance).T
    mean = initial.mean + gain @ (observed.mean - prediction.mean)
    return Gaussian(mean, _conditioned(initial, matrix, gain, observed.covariance))


def posterior(
    prior: Gaussian, model: ArrayLike, data: ArrayLike, *, noise_covariance: ArrayLike
) -> Gaussian:
    """Bayes' rule for one measurement of the outputs.

    The initial density as `prior` gives the standard posterior (14, 15), and the updated density
    gives the population-informed one (16, 18).

    Parameters
    ----------
    prior : Gaussian
        Of the parameters.
    model : array of shape (outputs, parameters)
    data : array of shape (outputs,)
    noise_covariance : array
        A matrix of shape (outputs, outputs), its diagonal, or one variance for all.

    Returns
    -------
    Gaussian
        Of the parameters.

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> lg.posterior(lg.Gaussian(0, 1), [1], [2], noise_covariance=3).mean.tolist()
    [0.5]
    """
    means, covariance = _posteriors(prior, model, data, noise_covariance)
    if means.ndim > 1:
        raise UqpopError("data must hold one value for each row of the model.")
    return Gaussian(means, covariance)


def log_evidence(
    prior: Gaussian, model: ArrayLike, data: ArrayLike, *, noise_covariance: ArrayLike
) -> float | FloatArray:
    """The log density of `data` under `prior` (11). Many data have shape (individuals, outputs).

    Parameters
    ----------
    prior : Gaussian
        Of the parameters.
    model : array of shape (outputs, parameters)
    data : array of shape (outputs,) or (individuals, outputs)
    noise_covariance : array
        A matrix of shape (outputs, outputs), its diagonal, or one variance for all.

    Returns
    -------
    float or array of shape (individuals,)

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> lg.log_evidence(lg.Gaussian(0, 1), [1], [[0], [2]], noise_covariance=1).round(2).tolist()
    [-1.27, -2.27]
    """
    matrix, _, total = _measurement(prior, model, noise_covariance)
    distance = _squared_distance(_data(data, matrix) - matrix @ prior.mean, total)
    return -0.5 * (distance + _log_det(total) + len(matrix) * np.log(2 * np.pi))


def kl(density: Gaussian, reference: Gaussian) -> float:
    """The Kullback-Leibler divergence of `density` from `reference`, in nats (30).

    Parameters
    ----------
    density : Gaussian
    reference : Gaussian

    Returns
    -------
    float

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> lg.kl(lg.Gaussian(1, 1), lg.Gaussian(0, 1))
    0.5
    """
    return float(_kl(density.mean, density.covariance, reference))


def information_gain(
    initial: Gaussian,
    prior: Gaussian,
    model: ArrayLike,
    data: ArrayLike,
    *,
    noise_covariance: ArrayLike,
) -> float | FloatArray:
    """The relative gain in KL from `initial` that `prior` brings over ordinary Bayes (29).

    0.9 is 90%. Many data have shape (individuals, outputs).

    Parameters
    ----------
    initial : Gaussian
        Of the parameters, before any data.
    prior : Gaussian
        Of the parameters.
    model : array of shape (outputs, parameters)
    data : array of shape (outputs,) or (individuals, outputs)
    noise_covariance : array
        A matrix of shape (outputs, outputs), its diagonal, or one variance for all.

    Returns
    -------
    float or array of shape (individuals,)

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> wide, narrow = lg.Gaussian(0, 1), lg.Gaussian(0, 0.1)
    >>> bool(lg.information_gain(wide, narrow, [1], [0.2], noise_covariance=1) > 0)
    True
    """
    standard, informed = (
        _kl(*_posteriors(density, model, data, noise_covariance), initial)
        for density in (initial, prior)
    )
    if not np.all(standard > 0):
        raise UqpopError("The measurement says nothing of the parameters, so no gain is defined.")
    return informed / standard - 1


def expected_information_gain(
    prior: Gaussian, model: ArrayLike, *, noise_covariance: ArrayLike
) -> float:
    """The mean KL of the posterior from `prior`, in nats, over the data that `prior` predicts.

    Parameters
    ----------
    prior : Gaussian
        Of the parameters.
    model : array of shape (outputs, parameters)
    noise_covariance : array
        A matrix of shape (outputs, outputs), its diagonal, or one variance for all.

    Returns
    -------
    float

    Examples
    --------
    >>> lg = uq.linear_gaussian
    >>> round(lg.expected_information_gain(lg.Gaussian(0, 3), [1], noise_covariance=1), 3)
    0.693
    """
    _, noise, total = _measurement(prior, model, noise_covariance)
    return 0.5 * (_log_det(total) - _log_det(noise))


def _measurement(
    prior: Gaussian, model: ArrayLike, noise_covariance: ArrayLike
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The model's matrix, the covariance of the noise, and that of the data."""
    matrix = _matrix(model, prior)
    noise = _covariance(noise_covariance, len(matrix), "noise_covariance")
    return matrix, noise, matrix @ prior.covariance @ matrix.T + noise


def _posteriors(
    prior: Gaussian, model: ArrayLike, data: ArrayLike, noise_covariance: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """The posterior mean for each row of `data`, and the covariance that they share."""
    matrix, noise, total = _measurement(prior, model, noise_covariance)
    gain = _solve(total, matrix @ prior.covariance).T
    means = prior.mean + (_data(data, matrix) - matrix @ prior.mean) @ gain.T
    return means, _conditioned(prior, matrix, gain, noise)


def _conditioned(
    prior: Gaussian, matrix: FloatArray, gain: FloatArray, spread: FloatArray
) -> FloatArray:
    """Joseph's form of the new covariance: a sum of squares, which rounding keeps positive."""
    kept = np.eye(len(prior.mean)) - gain @ matrix
    root = np.hstack([kept @ _root(prior.covariance), gain @ _root(spread)])
    return root @ root.T


def _kl(means: FloatArray, covariance: FloatArray, reference: Gaussian) -> FloatArray:
    if len(covariance) != len(reference.mean):
        raise UqpopError(
            f"The densities have {len(covariance)} and {len(reference.mean)} parameters."
        )
    trace = np.sum(_whiten(reference.covariance, _root(covariance)) ** 2)
    volume = _log_det(reference.covariance) - _log_det(covariance)
    distance = _squared_distance(means - reference.mean, reference.covariance)
    return 0.5 * (volume - len(covariance) + trace + distance)


def _root(covariance: FloatArray) -> FloatArray:
    try:
        return linalg.cholesky(covariance, lower=True)
    except linalg.LinAlgError:
        raise UqpopError(
            "A covariance is not positive definite: every direction needs a positive variance."
        ) from None


def _whiten(covariance: FloatArray, columns: FloatArray) -> FloatArray:
    return linalg.solve_triangular(_root(covariance), columns, lower=True)


def _solve(covariance: FloatArray, columns: FloatArray) -> FloatArray:
    return linalg.cho_solve((_root(covariance), True), columns)


def _squared_distance(offsets: FloatArray, covariance: FloatArray) -> FloatArray:
    return np.sum(_whiten(covariance, offsets.T) ** 2, axis=0)


def _log_det(covariance: FloatArray) -> float:
    return float(2 * np.log(np.diag(_root(covariance))).sum())


def _finite(values: ArrayLike, name: str) -> FloatArray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if not array.size or not np.isfinite(array).all():
        raise UqpopError(f"{name} must hold finite numbers, not {values!r}.")
    return array


def _covariance(values: ArrayLike, size: int, name: str) -> FloatArray:
    matrix = _finite(values, name)
    if matrix.shape in ((), (size,)):
        matrix = np.eye(size) * matrix
    if matrix.shape != (size, size):
        raise UqpopError(f"{name} must have shape {(size, size)}, not {matrix.shape}.")
    if np.any(np.diag(matrix) <= 0):
        raise UqpopError(f"{name} must have positive variances, not {np.diag(matrix)}.")
    sd = np.sqrt(np.diag(matrix))
    if np.abs((matrix - matrix.T) / np.outer(sd, sd)).max() > np.sqrt(ROUNDING):
        raise UqpopError(f"{name} must be symmetric.")
    _root(matrix)
    return matrix


def _matrix(model: ArrayLike, density: Gaussian) -> FloatArray:
    if not isinstance(density, Gaussian):
        raise UqpopError(f"Expected a linear_gaussian.Gaussian, not {density!r}.")
    matrix = np.atleast_2d(_finite(model, "model"))
    if matrix.shape[1:] != density.mean.shape:
        raise UqpopError(
            f"model must have a column for each of {len(density.mean)} parameters, but its shape "
            f"is {matrix.shape}."
        )
    return matrix


def _data(data: ArrayLike, matrix: FloatArray) -> FloatArray:
    values = np.atleast_1d(_finite(data, "data"))
    if values.ndim > 2 or values.shape[-1] != len(matrix):
        raise UqpopError(
            f"data must have shape ({len(matrix)},) or (individuals, {len(matrix)}), "
            f"not {values.shape}."
        )
    return values
