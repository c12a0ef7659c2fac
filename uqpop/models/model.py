"""A function of named inputs, with their initial distribution."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from uqpop.arrays import BoolArray, FloatArray, IntArray, generator, sobol_normal
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_known, unknown_name
from uqpop.models.evaluation import NO_ANSWER, evaluate, failure
from uqpop.models.history import history_layout, run_history
from uqpop.models.layout import Layout
from uqpop.models.outputs import Outputs, checked, error_text, not_finite, shapes_of
from uqpop.models.timing import RunTime, require_timeout

# If the centre and this many points spread over the range all fail, the model is broken.
TRIAL_POINTS = 32


class Model:
    """A map from named parameters to named outputs.

    Parameters
    ----------
    function : callable
        Takes one keyword for each parameter and condition, and returns `{output: value}`.
    initial : mapping
        The distribution of each parameter, or of a tuple of them.
    vectorized : bool
        Whether `function` takes and returns arrays with a row for each point.
    conditions : mapping, optional
        As `initial`, for inputs that are known for each individual, such as a dose, and so are
        never inferred.
    history : bool
        Whether an output depends on an individual's earlier rows, as on its doses so far. The
        function then gets each condition as an array of shape (rows,), in row order, and returns
        a value for each row. If it is vectorised, each parameter has shape (samples, 1).
    units : mapping, optional
        The units of inputs and outputs, by name, for pictures.
    parallel : bool
        With False, runs are made one at a time, on this machine.
    version : str, optional
        Text to change when the results change but the function does not, as with a solver that it
        starts, so that stored runs are not reused.
    timeout : float, optional
        Seconds after which a run in `train`, `validate` or `run_points` is ended, and fails.
        Such runs are made in worker processes.

    Notes
    -----
    An output is a real number, or an array that has the same shape in every run. Where a model that
    is used without a surrogate raises `ArithmeticError`, `ValueError` or `RuntimeError`, it has no
    answer at that point; any other error is reported as a mistake in the function.

    A distribution is one of these:

    - Continuous: a frozen SciPy distribution; `stats.Normal`, `stats.truncate`, `stats.Mixture` and
      their kin; an `rv_histogram`; an `rv_continuous` with `_pdf` or `_cdf`; one from chaospy.
    - Integer: a discrete SciPy or chaospy distribution. The function receives an `int`.
    - Categories: a list of equally likely names, or a mapping of names to shares.
    - Dependent, for a tuple of names: SciPy's `multivariate_normal`, `multivariate_t` or
      `gaussian_kde`, or a chaospy joint distribution or copula. They go through the Rosenblatt
      transform. A kernel estimate costs time in proportion to its data points.

    Copulas follow their textbook definitions. chaospy's own samples from its t, Gumbel and Joe
    copulas differ, because they do not keep the stated marginals. Refused are a Dirichlet (give its
    stick-breaking fractions as betas), a singular covariance, an integer that depends on other
    inputs, and a hierarchy that holds a chaospy distribution of your own.

    Distributions are saved without pickle: one that has no quick formula becomes a table. Only
    chaospy's hierarchies and `MvStudentT` need chaospy to load.

    Examples
    --------
    >>> def decay(k):
    ...     return {"u": np.exp(-k * np.arange(3))}
    >>> curve = uq.Model(decay, {"k": stats.uniform(1, 2)})
    >>> list(curve.layout.columns)
    ['u[0]', 'u[1]', 'u[2]']
    """

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        initial: Mapping[Any, Any] | Initial,
        vectorized: bool = False,
        conditions: Mapping[Any, Any] | Initial | None = None,
        *,
        history: bool = False,
        units: Mapping[str, str] | None = None,
        parallel: bool = True,
        version: str | None = None,
        timeout: float | None = None,
    ) -> None:
        for name, flag in (
            ("vectorized", vectorized),
            ("parallel", parallel),
            ("history", history),
        ):
            if not isinstance(flag, bool | np.bool_):
                raise UqpopError(f"{name} must be True or False, not {flag!r:.80}.")
        if not isinstance(units or {}, Mapping):
            raise UqpopError(f'units must map names to text, such as {{"E": "Pa"}}, not {units!r}.')
        self.function, self.vectorized, self.has_history = function, bool(vectorized), bool(history)
        self.units, self.parallel, self.version = dict(units or {}), bool(parallel), version
        self.timeout = require_timeout(timeout)
        self.initial = Initial(initial)
        self.conditions = Initial({} if conditions is None else conditions)
        if not len(self.initial):
            raise UqpopError("initial is empty. Give at least one parameter and its distribution.")
        if history and not len(self.conditions):
            raise UqpopError("history=True needs conditions, such as the time and the dose.")
        if both := [name for name in self.conditions.names if name in self.initial.names]:
            raise UqpopError(
                f"{quoted(both)} cannot be both a parameter and a condition. Keep it in initial "
                "if it is to be inferred, or in conditions if it is known."
            )
        self.inputs = Initial(self.initial.laws | self.conditions.laws)
        self._integers = np.flatnonzero(self.inputs.integer).tolist()
        _require_signature(function, self.inputs.names)

    @cached_property
    def run_time(self) -> RunTime:
        """How long the latest runs took."""
        return RunTime()

    @cached_property
    def layout(self) -> Layout:
        """The outputs' names and shapes. Finding them costs one run, or more if that one fails."""
        if self.has_history:
            return history_layout(self)
        returned, errors = [], []
        for point in self._trial_points():
            start = perf_counter()
            try:
                outputs = self.run(point)
            except NO_ANSWER as error:
                errors.append(error)
                continue
            except UqpopError:
                raise
            except Exception as error:
                raise failure(self, point, error) from error
            self.run_time.seconds = perf_counter() - start
            if not not_finite(outputs):
                return Layout(shapes_of(outputs))
            returned.append(Layout(shapes_of(outputs)))
        if returned:
            return max(returned, key=lambda layout: layout.width)
        raise UqpopError(
            f"The model failed at all {len(errors)} points tried. At the centre of its range: "
            f"{error_text(errors[0])}"
        ) from errors[0]

    def _trial_points(self) -> Iterator[FloatArray]:
        yield self.inputs.from_scores(np.zeros((1, len(self.inputs))))[0]
        scores = sobol_normal(TRIAL_POINTS, len(self.inputs), generator(0))
        yield from self.inputs.from_scores(scores)

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        """Run the model.

        Parameters
        ----------
        **inputs : float or array
            A value for each parameter and condition. Arrays are broadcast together.

        Returns
        -------
        dict
            Each output, with the inputs' shape followed by its own.

        Examples
        --------
        >>> curve(k=[1.5, 2.5])["u"].shape
        (2, 3)
        """
        points = self._points(inputs)
        if self.has_history:
            return self._history(np.atleast_2d(points))
        # A single run of the function needs no layout, which would cost a second run.
        if points.ndim == 1 and type(self).evaluate is Model.evaluate:
            try:
                return {name: value[()] for name, value in self.run(points).items()}
            except UqpopError:
                raise
            except Exception as error:
                raise failure(self, points, error) from error
        values = self.evaluate(points.reshape(-1, len(self.inputs)))
        return self.layout.split(values.reshape(*points.shape[:-1], values.shape[1]))

    def _history(self, rows: FloatArray) -> dict[str, Any]:
        values, settings = np.split(rows, [len(self.initial)], axis=-1)
        if rows.ndim > 2 or np.ptp(values, axis=0).any():
            raise UqpopError(
                "A history takes one value of each parameter, and lists of conditions."
            )
        return {name: value[0] for name, value in run_history(self, values[:1], settings).items()}

    def _points(self, inputs: Mapping[str, Any]) -> FloatArray:
        """A user's arguments as an array of shape (..., inputs)."""
        names = self.inputs.names
        require_known(inputs, names, "parameter")
        if missing := [name for name in names if name not in inputs]:
            raise UqpopError(f"The model also needs a value for {quoted(missing)}.")
        coded = {name: self.inputs.encode(name, inputs[name]) for name in self.inputs.categories}
        columns = [_argument(name, coded.get(name, inputs[name])) for name in names]
        for index in self._integers:
            if (columns[index] != np.round(columns[index])).any():
                raise UqpopError(f'"{names[index]}" must be a whole number.')
        if not any(column.ndim for column in columns):
            return np.array(columns)
        try:
            return np.stack(np.broadcast_arrays(*columns), axis=-1)
        except ValueError:
            shapes = ", ".join(f'"{n}" {c.shape}' for n, c in zip(names, columns, strict=True))
            raise UqpopError(f"The arguments' shapes do not go together: {shapes}.") from None

    def arguments(self, points: FloatArray) -> dict[str, Any]:
        """The function's own copy of one point, shape (inputs,), or of many, (points, inputs)."""
        if self.has_history:
            raise UqpopError(
                "A model with history=True has no value at a single point, so it takes no "
                "surrogate. Use it as it is, or train one for a fixed history."
            )
        return self.named(
            list(points if points.ndim == 1 else np.array(points.T, float, order="C"))
        )

    def named(self, values: list[Any]) -> dict[str, Any]:
        """The function's keywords, from a number or an array for each input."""
        for index in self._integers:
            value = values[index]
            values[index] = np.rint(value).astype(np.int64) if np.ndim(value) else round(value)
        arguments = dict(zip(self.inputs.names, values, strict=True))
        for name in self.inputs.categories:
            arguments[name] = self.inputs.decode(name, arguments[name])
        return arguments

    def run(self, point: FloatArray) -> Outputs:
        """One run at a point of shape (inputs,). A crash is raised as it is."""
        if self.vectorized:
            return {name: value[0, ...] for name, value in self.run_batch(point[None]).items()}
        with np.errstate(all="ignore"):
            return checked(self.function(**self.arguments(point)), self.inputs.names)

    def run_batch(self, points: FloatArray) -> Outputs:
        """One call of a vectorised function. Each output's first axis is that of the points."""
        with np.errstate(all="ignore"):
            return checked(self.function(**self.arguments(points)), self.inputs.names, len(points))

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        """These columns of `layout` (all by default) at `points` of shape (points, inputs).

        The shape is (points, columns), with NaN or infinity where the model has no answer.
        """
        return evaluate(self, np.asarray(points, float), columns)

    def error_covariance(self, columns: IntArray) -> FloatArray:
        """The covariance of the error in these columns, in their units: zero for a full model."""
        return np.zeros((len(columns), len(columns)))

    def error_sd(self, columns: IntArray) -> FloatArray:
        """The root of that covariance's diagonal, without forming the matrix."""
        return np.zeros(len(columns))

    @property
    def runnable(self) -> bool:
        """False for a function of which a loaded file holds only some outputs."""
        return True

    @property
    def has_local_error(self) -> bool:
        """Whether `error_scale` is anything but 1."""
        return False

    def error_scale(self, points: FloatArray, columns: IntArray) -> FloatArray:
        """The error's local standard deviation over `error_sd`, shape (points, columns)."""
        return np.ones((len(points), len(columns)))

    def trusted(self, points: FloatArray) -> BoolArray:
        """Where `evaluate` can be believed, shape (points,): everywhere, for a full model."""
        return np.ones(len(points), bool)


def _argument(name: str, value: Any) -> FloatArray:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and np.isfinite(array := array.astype(float)).all():
            return array
    except (TypeError, ValueError):
        pass
    raise UqpopError(f'"{name}" must be a finite number or an array of them, not {value!r:.80}.')


def _require_signature(function: Any, names: tuple[str, ...]) -> None:
    """Refuse a function that cannot be called with just these keywords."""
    if not callable(function):
        raise UqpopError(f"A model's first argument must be a function, not {function!r:.80}.")
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):  # compiled code need not say
        return
    keywords = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    unknown = [name for name in names if name not in keywords]
    if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters):
        advice = unknown_name(unknown[0], keywords, "argument")
        raise UqpopError(f"The function must take each input as a keyword. {advice}")
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    if missing := [name for name in needed if name not in names]:
        raise UqpopError(
            f"The function also takes {quoted(missing)}. Give each a distribution, in initial or "
            "in conditions, or a default value."
        )
