"""A small probability with its workings: its error, its design point, and what drives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from uqpop.analysis.refinement import refined
from uqpop.arrays import FloatArray, Seed, generator
from uqpop.display import ByName, Printable, number
from uqpop.errors import UqpopError, require_count
from uqpop.files import PathLike
from uqpop.inference import Prior
from uqpop.inference.construction import require_model
from uqpop.inference.quantities import Quantity, output_quantity
from uqpop.inference.refusals import trusted
from uqpop.inference.summary import Summary, limits_of, require_probability
from uqpop.likelihood.samples import Samples
from uqpop.models import Model
from uqpop.progress import showing
from uqpop.sampling.rare_events import Estimate, Event
from uqpop.sampling.weights import resample

# Importance is averaged over so many points of the event. Slopes are taken over this many standard
# deviations each way, which is wide enough to see a discrete input or a rough output.
SLOPED, SPAN = 64, 0.5
# The search for the design point starts from the best so many points, and takes slopes over this.
STARTS, STEP = 3, 1e-5
# A surrogate is distrusted if this share of the event lies where its runs failed or did not reach.
MOST_UNTRUSTED = 0.1


@dataclass(frozen=True, repr=False)
class Reliability(Printable):
    """The probability of an event, and how it comes about.

    Attributes
    ----------
    probability, error : float
        The estimate and its standard error.
    design_point : mapping
        The parameters and random conditions at the event's most probable point in normal scores.
    importance : Series
        Each input's share in the event, largest first. They sum to 1, and for a plane limit state
        are FORM's squared direction cosines. "model_error" and "noise" count as inputs.
    method : str
        "importance sampling", "subset simulation", or "not found" if `probability` is a bound.
    runs : int
        The runs of `model` that were used.
    notes : tuple of str
        What to know before relying on the figure.
    """

    event: str
    probability: float
    error: float
    design_point: ByName[Any]
    importance: pd.Series
    method: str
    runs: int
    notes: tuple[str, ...]

    @property
    def index(self) -> float:
        """The generalised reliability index, −Φ⁻¹(probability)."""
        return float(-special.ndtri(self.probability))

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [["", "design point", "importance"]]
        for name, share in self.importance.items():
            value = self.design_point.get(str(name), "")
            rows.append(
                [str(name), value if isinstance(value, str) else number(value), f"{share:.1%}"]
            )
        title = f"P({self.event}) = {self.probability:.3g} ± {self.error:.2g}, by {self.method}"
        return title, rows, self.notes


@showing("Finding the probability")
def reliability(
    result: Summary,
    name: str,
    above: float | None = None,
    below: float | None = None,
    *,
    conditions: Mapping[str, Any] | None = None,
    model: Model | None = None,
    tolerance: float = 0.05,
    budget: int = 500,
    store: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    seed: Seed = None,
) -> Reliability:
    """The probability that a quantity lies above one limit, below another, or between both.

    Parameters
    ----------
    result : Prior, Posterior or prediction
    name : str
        One of its quantities. For a prior or a posterior, also an output of its model.
    above, below : float, optional
    conditions : mapping, optional
        For an output of a prior or a posterior, as for `predict`.
    model : Model, optional
        An expensive model, which is run only where the event is in doubt. `result` may be built on
        its surrogate, which these runs correct, or on the model itself.
    tolerance : float
        Runs stop when the probability that is still in doubt is below this share of the whole.
    budget : int
        The most runs.
    store, workers, scheduler
        As for `uq.train`.
    seed : int or Generator, optional

    Returns
    -------
    Reliability

    Notes
    -----
    The search is subset simulation and a set of very wide draws, followed by importance sampling
    around every region that they found. It aims at a standard error of 2.5%, and evaluates the
    model about 100,000 times. An event that it does not find gets 6e-16, as a bound; only a value
    outside a parameter's range or a gauge's scale gets 0. A small island of failure to which no
    slope leads can be missed.

    With `model`, a Gaussian process follows the runs, and the probability that it could still
    misclassify is added to `error`. The posterior itself is not corrected; `validate` does that.

    A rare event is refused if the model is undefined next to it, if the posterior has no density
    ("abc", `Conjugate` noise), or if the result was loaded without its model.

    Examples
    --------
    At 10 years the initial depth is normal, with mean 1 and variance 1.04:

    >>> found = uq.reliability(uq.standard_prior(model), "depth", above=6, conditions={"years": 10})
    >>> round(float(found.index), 1), found.importance.idxmax()
    (4.9, 'rate')
    """
    low, high, rng = *limits_of(above, below), generator(seed)
    quantity, runs, notes = _quantity(result, name, conditions), 0, []
    if model is None:
        event, found = quantity.search(low, high, rng)
    else:
        require_model(model)
        tolerance = require_probability(tolerance, "tolerance")
        options = {"store": store, "workers": workers, "scheduler": scheduler}
        most = require_count(budget, "budget", 2, 5000)
        quantity, runs, doubt = refined(quantity, model, low, high, tolerance, most, options, rng)
        event, found = quantity.search(low, high, rng)
        notes.append(
            f"After {runs:,} runs of the model, {doubt:.1%} of the probability is in doubt."
        )
        notes += ["That is above the tolerance. Raise budget."] * (doubt > tolerance)
    error = float(np.hypot(found.error, doubt * found.probability if model else 0))
    limits = [f"{low:g} < "] * (above is not None) + [name] + [f" < {high:g}"] * (below is not None)
    point, importance = ByName[Any]({}), pd.Series(dtype=float, name="importance")
    if len(found.points):
        inside = found.points[resample(found.weights * (found.margins < 0), SLOPED, rng)]
        point = ByName(quantity.inputs(event.scores(_design_point(event, found)[None])))
        importance = _importance(event, inside, quantity.labels)
        notes += _cautions(quantity, event.scores(inside), found, model is not None)
    else:
        notes.append("No point of the event was found, so this is only an upper bound.")
    return Reliability(
        "".join(limits),
        float(found.probability),
        error,
        point,
        importance,
        found.method,
        runs,
        tuple(notes),
    )


def _quantity(result: Any, name: str, conditions: Mapping[str, Any] | None) -> Quantity:
    if not isinstance(result, Summary):
        raise UqpopError(
            f"result must be a prior, a posterior or a prediction, not {type(result).__name__}."
        )
    if not isinstance(name, str):
        raise UqpopError(f"name must be that of one quantity, not {name!r:.80}.")
    if isinstance(result, Prior) and name not in result.names:
        columns = _one(result.model.layout.locate([name]), name)
        sites = result.state.sites(columns, conditions, generator(None))
        _one(sites, name)
        return output_quantity(result._origin, name, sites, slice(None), None, conditions)
    if conditions is not None:
        raise UqpopError("conditions go with an output of a prior or a posterior, or to predict().")
    quantity = result._quantity(int(_one(result.layout.locate([name]), name)[0]))
    if quantity is None:
        raise UqpopError(f'"{name}" has no inputs to search over. Use its .probability().')
    return quantity


def _one(places: Any, name: str) -> Any:
    if len(places) != 1:
        raise UqpopError(
            f'"{name}" has {len(places)} points here. Name one, under one set of conditions.'
        )
    return places


def _slopes(event: Event, points: FloatArray, steps: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Central differences of the log density and the margin along each row of `steps`."""
    shifted = points[:, None, None] + np.array([1, -1])[:, None, None] * steps
    found = (part.reshape(len(points), 2, -1) for part in event.at(shifted.reshape(-1, len(steps))))
    with np.errstate(invalid="ignore"):
        level, margin = (
            np.nan_to_num(part[:, 0] - part[:, 1], posinf=0, neginf=0) / 2 for part in found
        )
    return level, margin


def _design_point(event: Event, found: Estimate) -> FloatArray:
    """The whitened point of highest density in the event: the best sample, polished by SLSQP."""
    inside = found.points[found.margins < 0]
    levels, steps = event.at(inside)[0], STEP * np.eye(inside.shape[1])
    # In many dimensions the samples' mean lies far closer to it than any one of them.
    mean = np.average(inside, axis=0, weights=found.weights[found.margins < 0])
    starts = [*inside[np.argsort(-levels)[:STARTS]], mean]
    best, level = starts[0], levels.max()
    for start in starts:
        scale = np.linalg.norm(_slopes(event, start[None], steps)[1]) / STEP or 1.0
        constraint = {
            "type": "ineq",
            "fun": lambda point, scale=scale: -event.at(point[None])[1][0] / scale,
            "jac": lambda point, scale=scale: (
                -_slopes(event, point[None], steps)[1][0] / STEP / scale
            ),
        }
        point = optimize.minimize(
            lambda point: -max(event.at(point[None])[0][0], -1e6),
            start,
            jac=lambda point: -_slopes(event, point[None], steps)[0][0] / STEP,
            method="SLSQP",
            constraints=constraint,
            options={"maxiter": 40},
        ).x
        if np.isfinite(point).all():
            height, margin = (part[0] for part in event.at(point[None]))
            if height > level and margin < 1e-4 * scale:
                best, level = point, height
    return best


def _importance(event: Event, inside: FloatArray, labels: Sequence[str]) -> pd.Series:
    """Der Kiureghian's γ², the squared slopes by standardised inputs, averaged over the event."""
    root = event.normal[1]
    steps = SPAN * np.linalg.solve(root, np.diag(np.linalg.norm(root, axis=1))).T
    squares = _slopes(event, inside, steps)[1] ** 2
    if not squares.any():  # a flat output: how far each input must move is all there is to see
        squares = (inside @ root.T / np.linalg.norm(root, axis=1)) ** 2
    shares = (squares / squares.sum(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
    series = pd.Series(shares / shares.sum(), list(labels), name="importance")
    return series.groupby(level=0, sort=False).sum().sort_values(ascending=False, kind="stable")


def _cautions(quantity: Quantity, scores: FloatArray, found: Estimate, refined: bool) -> list[str]:
    density, notes = quantity.origin.density, []
    if 0 < density.findings.count * found.probability < 1:
        notes.append(
            f"The population had {density.findings.count:,} individuals, so this figure rests on a "
            "tail that no data have shown."
        )
    if quantity.site and not refined:
        known = trusted(Samples(density.model, scores), quantity.site.sites.table)
        if 1 - known.mean() > MOST_UNTRUSTED:
            notes.append(
                f"{1 - known.mean():.0%} of the event lies where the surrogate's runs failed or "
                "did not reach. Pass the full model as model=."
            )
    return notes
