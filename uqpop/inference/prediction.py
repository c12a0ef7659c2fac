"""The outputs under a prior or a posterior, with the model's error and any noise added."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uqpop.arrays import FloatArray, sobol_normal
from uqpop.errors import UqpopError
from uqpop.inference.forecast import Forecast
from uqpop.inference.likelihood import Likelihood
from uqpop.inference.methods import Solution
from uqpop.inference.model_error import ModelError, square_root
from uqpop.inference.noise.entries import by_instrument, noise_by_name
from uqpop.inference.readings import Readings, Sites
from uqpop.inference.refusals import trusted_part
from uqpop.inference.summary import Summary
from uqpop.models import Layout, Model
from uqpop.population.samples import MOST_REMEMBERED, Samples
from uqpop.sampling.target import Cloud
from uqpop.sampling.weights import resample

if TYPE_CHECKING:
    import pandas as pd

# A wide prediction uses fewer samples, down to the least, to stay within this many numbers.
ROOM, LEAST_SAMPLES, MOST_COLUMNS = 2**23, 1000, 250_000
# Past this many columns the error is drawn column by column, which is right for each alone.
MOST_CORRELATED = 2000
MOST_QUASI_RANDOM = 32
EVEN_SAMPLES = 2**15


class Prediction(Summary):
    """The distribution of a model's outputs, or of new measurements of them.

    `setting` holds the conditions, and `readings` the data that went before.
    """

    def __init__(
        self,
        model: Model,
        layout: Layout,
        values: FloatArray,
        weights: FloatArray,
        title: str,
        variances: dict[str, FloatArray],
        setting: FloatArray,
        readings: tuple[Readings, ...],
    ) -> None:
        self.model, self.layout, self._values, self.weights = model, layout, values, weights
        self.title, self._variances = title, variances
        self.setting, self.readings = setting, readings

    @property
    def variance_by_source(self) -> "pd.DataFrame":
        """Each column's variance, split into `parameters`, `model_error`, `surrogate` and `noise`.

        `parameters` is the part that would go if every inferred quantity were known. The others
        are what each source would still add then.
        """
        import pandas as pd

        parts = pd.DataFrame(self._variances, list(self.names))
        # The sources are uncorrelated, but their draws are not quite, and the parts should add up.
        totals = np.square([self.sd[name] for name in self.names])
        return parts.mul(totals / parts.sum(axis=1).where(lambda total: total > 0, 1), axis=0)

    @property
    def values(self) -> FloatArray:
        return self._values

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        return self.title, self._table(), []


def predict(
    solution: Solution,
    likelihood: Likelihood | None,
    error: ModelError,
    outputs: Sequence[str] | str | None,
    noise: Any,
    setting: FloatArray,
    rng: np.random.Generator,
) -> Prediction:
    """These outputs at one setting. `likelihood` holds the data that `solution` has seen."""
    model = error.model
    names = list(model.layout.shapes) if outputs is None else output_names(outputs, "outputs")
    columns = model.layout.locate(names)
    if not 0 < len(columns) <= MOST_COLUMNS:
        raise UqpopError(
            f"A prediction takes 1 to {MOST_COLUMNS:,} columns, not {len(columns):,}. Choose them "
            "with outputs=."
        )
    cloud = trusted_part(solution.samples, solution.cloud, setting[None], "distribution")[0]
    width = len(columns) + Forecast.readings_needed(likelihood)
    solution = _within_room(Solution(solution.samples, cloud, solution.method), width, rng)
    sites = Sites(columns, np.tile(setting, (len(columns), 1)))
    forecast = forecast_at(solution, likelihood, error, sites, noise, rng)
    forecast.add_noise()
    layout = Layout({name: model.layout.shapes.get(name, ()) for name in names})
    title = "Predicted outputs" if noise is None else "Predicted measurements"
    values, weights = forecast.values(), solution.cloud.weights
    readings = likelihood.readings if likelihood else ()
    return Prediction(
        model, layout, values, weights, title, forecast.variances(), setting, readings
    )


def output_names(given: Any, argument: str) -> list[str]:
    """A user's name or names, each once."""
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise UqpopError(f"{argument} must name outputs, not {given!r:.80}.")
    return list(dict.fromkeys(names))


def forecast_at(
    solution: Solution,
    likelihood: Likelihood | None,
    error: ModelError,
    sites: Sites,
    noise: Any,
    rng: np.random.Generator,
) -> Forecast:
    """The outputs at any sites, with every error added, and ready for `noise`."""
    model, error = error.model, likelihood.error if likelihood else error
    for part in () if noise is None else by_instrument(noise).values():
        error = error.beside_noise(noise_by_name(model, part))
    draw = _Scores(solution, rng)
    forecast = Forecast(solution, likelihood, error.corrected(sites), noise, draw)
    forecast.centre += error.mean(sites)
    if (sd := error.sd(sites)).any():
        mean, deviation = _error(sites, error, solution, likelihood, draw)
        share = (model.error_sd(sites.columns) / np.where(sd > 0, sd, 1)).clip(max=1) ** 2
        forecast.add(mean, deviation, surrogate=share, model_error=1 - share)
    forecast.add_model_error()
    return forecast


def evened(solution: Solution, rng: np.random.Generator) -> Solution:
    """Many equally weighted samples, so that the noise drawn for each adds little error."""
    if solution.cloud.weights.max() <= 4 / EVEN_SAMPLES:
        return solution
    return _resampled(solution, EVEN_SAMPLES, rng)


def _resampled(solution: Solution, count: int, rng: np.random.Generator) -> Solution:
    rows = resample(solution.cloud.weights, count, rng)
    cloud = Cloud.of_initial(solution.cloud.scores[rows])
    samples = Samples(solution.samples.model, cloud.scores)
    # A loaded function cannot be run again.
    if len(known := solution.samples.remembered) * count <= MOST_REMEMBERED:
        samples.remembered = {key: outputs[rows] for key, outputs in known.items()}
    return Solution(samples, cloud, solution.method)


def _within_room(solution: Solution, width: int, rng: np.random.Generator) -> Solution:
    count = max(LEAST_SAMPLES, ROOM // width)
    return solution if len(solution.samples) <= count else _resampled(solution, count, rng)


class _Scores:
    """Fresh columns of normal scores for a solution's samples; quasi-random while they are few."""

    def __init__(self, solution: Solution, rng: np.random.Generator) -> None:
        self.count, self.used = solution.cloud.scores.shape
        self.used += 1  # a mixture's draws take one more Sobol dimension than they have
        self.rng = rng

    def __call__(self, columns: int) -> FloatArray:
        first, self.used = self.used, self.used + columns
        if not columns or self.used > MOST_QUASI_RANDOM:
            return self.rng.standard_normal((self.count, columns))
        return sobol_normal(self.count, self.used, self.rng)[:, first:]


def _error(
    sites: Sites,
    error: ModelError,
    solution: Solution,
    likelihood: Likelihood | None,
    draw: _Scores,
) -> tuple[FloatArray | float, FloatArray]:
    """The error's mean at `sites`, given what the readings showed of it, and draws of the rest."""
    if len(sites) > MOST_CORRELATED:
        return 0.0, error.sd(sites) * draw(len(sites))
    if likelihood is None or (likelihood.covariance is None and not likelihood.loadings.size):
        root = square_root(error.covariance(sites))
        return 0.0, draw(root.shape[1]) @ root.T
    seen, count = likelihood.sites, len(sites)
    both = Sites(np.r_[sites.columns, seen.columns], np.vstack([sites.settings, seen.settings]))
    joint = error.covariance(both)
    if likelihood.covariance is None:
        shown, spread = likelihood.sampled_error(solution.extra), joint[count:, count:]
    else:
        shown = likelihood.means - likelihood.bias - seen.at(solution.samples)
        spread = likelihood.covariance
    scale = np.where(np.diag(spread) > 0, np.sqrt(np.diag(spread)), 1.0)
    inverse = np.linalg.pinv(spread / np.outer(scale, scale), 1e-10, hermitian=True)
    gain = (joint[:count, count:] / scale) @ inverse / scale
    root = square_root(joint[:count, :count] - gain @ joint[count:, :count])
    return np.nan_to_num(shown) @ gain.T, draw(root.shape[1]) @ root.T
