"""The surrogate: a model that is cheap to evaluate, and knows its own error and limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from uqpop.arrays import BoolArray, FloatArray, IntArray
from uqpop.display import ByName, Printable, number
from uqpop.distributions import Initial
from uqpop.errors import UqpopError, quoted, require_count
from uqpop.files import PathLike, Record, write_archive
from uqpop.models import Layout, Model
from uqpop.progress import working
from uqpop.surrogate import export, moments, polynomials, sensitivity
from uqpop.surrogate.accuracy import Accuracy, root_mean_square
from uqpop.surrogate.design import widened_sobol
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.estimates import NINETY, Moments, Shares, moment_errors, share_error
from uqpop.surrogate.failures import FailedRegion
from uqpop.surrogate.local_error import LocalError
from uqpop.surrogate.response import ALL, Columns, Response

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Points are taken in blocks of this many, so that working memory does not grow with them.
BLOCK_POINTS, GRADIENT_POINTS = 2**16, 2**11
# An input with a smaller total index changes the output's spread by under 0.5% if it is fixed.
FIXABLE = 0.01
# `failures` has the rest.
FAILURES_SHOWN = 5
SHOWN_LEVELS = np.array([0.05, 0.5, 0.95])
# The error at fixed conditions is averaged over this many points.
SLICE_POINTS = 256
# Sampling the indices of every point holds this many columns of changes for each input: 65 MB.
MOST_SAMPLED_COLUMNS = 2000


@dataclass(frozen=True, eq=False)
class History:
    """How a surrogate was made, and how well it did."""

    points: FloatArray  # of every run, shape (runs, inputs)
    errors: dict[int, str]  # why each failed run failed, by its row
    error: dict[str, float]
    focus_error: dict[str, float] | None
    provenance: Record
    heavy_tailed: Sequence[str] = ()  # the outputs whose runs show no variance


class Surrogate(Printable, Model):
    """A fitted stand-in for a model, made by `train` or `fit`.

    Moments and Sobol indices are under the initial distribution of the parameters and conditions.
    They come from the coefficients of a plain orthonormal expansion, and otherwise from quasi-Monte
    Carlo samples. They are refused for an output whose tails are too heavy for a variance, or where
    an untrusted region would clearly move them.

    Attributes
    ----------
    error : dict
        By output, the RMSE on held-out runs over its standard deviation, both pooled over a curve's
        columns. `error_at` gives the error from place to place.
    focus_error : dict or None
        The same where the `focus` or the `limit` of `train` lies.
    runs : int
        The number of runs, with those that failed.
    converged : bool or None
        Whether training met its tolerance.
    provenance : dict
        The options, the model's name and version, and the libraries' versions.

    Examples
    --------
    >>> def beam(a, b):
    ...     return {"y": a + a * b, "u": a * np.arange(1, 4) + b}
    >>> surrogate = uq.train(uq.Model(beam, {"a": stats.norm(), "b": stats.norm()}), runs=16)
    >>> print(round(surrogate.sd["y"] ** 2, 6))
    2.0
    """

    def __init__(
        self,
        initial: Initial,
        conditions: Initial,
        units: Mapping[str, str],
        layout: Layout,
        responses: dict[str, Response],
        accuracy: Accuracy,
        domain: Domain,
        history: History,
        local_errors: dict[str, LocalError],
    ) -> None:
        super().__init__(self._outputs, initial, True, conditions, units=units, parallel=False)
        self.layout, self.responses, self.accuracy = layout, responses, accuracy
        self.domain, self.history, self.provenance = domain, history, history.provenance
        self.local_errors = local_errors
        self.runs, self.error = len(history.points), ByName(history.error)
        self.focus_error = history.focus_error and ByName(history.focus_error)
        self.converged: bool | None = self.provenance.get("converged")
        self._owners = np.repeat(
            np.arange(len(responses)), [len(r.offset) for r in responses.values()]
        )
        self._parts = list(zip(responses.values(), layout.spans.values(), strict=True))

    def _outputs(self, /, **inputs: Any) -> dict[str, Any]:
        return self(**inputs)

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        """Evaluate the surrogate.

        Parameters
        ----------
        **inputs : float, str or array
            A value for each parameter and condition. Arrays are broadcast together. A point where
            runs failed, or outside the trained range, is refused; an unbounded input's range ends
            at a normal score of 6.

        Returns
        -------
        dict
            Each output, with the inputs' shape followed by its own.

        Examples
        --------
        >>> surrogate(a=[0, 1], b=0.5)["u"].shape
        (2, 3)
        """
        return self._by_output(self.evaluate, inputs)

    def error_at(self, /, **inputs: Any) -> ByName[Any]:
        """The surrogate's error at these inputs, which inference carries.

        Parameters
        ----------
        **inputs : float, str or array
            A value for each parameter and condition, inside the trained range.

        Returns
        -------
        dict
            For each output, a standard deviation in its units and in the shape of its value.

        Notes
        -----
        Each held-out residual is divided by the kriging deviation of its gap. A Gaussian process
        smooths the logarithm of those ratios, along the directions that explain them best, and a
        kink is allowed for where the slope turns abruptly between two runs. A curve has up to 32
        such functions. Without `has_local_error`, one figure serves the whole range.

        Examples
        --------
        >>> surrogate.error_at(a=[0, 1], b=0.5)["y"].shape
        (2,)
        """
        columns = np.arange(self.layout.width)
        sd = self.error_sd(columns)
        return ByName(self._by_output(lambda at: sd * self.error_scale(at, columns), inputs))

    def _by_output(
        self, compute: Callable[[FloatArray], FloatArray], inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        points = self._points(inputs)
        rows = points.reshape(-1, len(self.inputs))
        self.domain.require_inside(rows)
        return self.layout.split(compute(rows).reshape(*points.shape[:-1], self.layout.width))

    def evaluate(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        """These columns (all by default) at `points`, shape (points, columns), unchecked."""
        if columns is None and len(self._parts) == 1 and len(points) <= BLOCK_POINTS:
            return self._parts[0][0](points)
        return self._gather(Response.__call__, points, columns, BLOCK_POINTS, ())

    def gradient(self, points: FloatArray, columns: IntArray | None = None) -> FloatArray:
        """The derivatives of `evaluate` by the inputs, shape (points, columns, inputs)."""
        return self._gather(Response.gradient, points, columns, GRADIENT_POINTS, points.shape[1:])

    def _gather(
        self,
        compute: Callable[[Response, FloatArray, Columns], FloatArray],
        points: FloatArray,
        columns: IntArray | None,
        block: int,
        trailing: tuple[int, ...],
    ) -> FloatArray:
        width = self.layout.width if columns is None else len(columns)
        result = np.empty((len(points), width, *trailing), order="F")
        for response, source, target in self._route(columns):
            for start in range(0, len(points), block):
                rows = slice(start, start + block)
                result[rows, target] = compute(response, points[rows], source)
        return result

    def _route(self, columns: IntArray | None) -> list[tuple[Response, Columns, Columns]]:
        """Each response that is needed, which of its columns, and where in the result they go."""
        if columns is None:
            return [(response, ALL, span) for response, span in self._parts]
        columns = np.asarray(columns, np.intp)
        owners, routes = self._owners[columns], []
        for owner in dict.fromkeys(owners.tolist()):
            (response, span), places = self._parts[owner], np.flatnonzero(owners == owner)
            target: Columns = slice(places[0], places[0] + 1) if len(places) == 1 else places
            source: Columns = columns[places] - span.start
            routes.append((response, source, target))
        return routes

    def error_covariance(self, columns: IntArray) -> FloatArray:
        """The covariance of the error on unseen inputs in these columns, in their units."""
        return self.accuracy.covariance(columns)

    def error_sd(self, columns: IntArray) -> FloatArray:
        """The root of that covariance's diagonal."""
        return self.accuracy.sd[columns]

    @property
    def has_local_error(self) -> bool:
        """False for a surrogate that is exact but for rounding, or was saved in format 1."""
        return bool(self.local_errors)

    def error_scale(self, points: FloatArray, columns: IntArray) -> FloatArray:
        """The error's local standard deviation over `error_sd`, shape (points, columns)."""
        columns = np.asarray(columns, np.intp)
        scales, sd = np.ones((len(points), len(columns)), order="F"), self.error_sd(columns)
        for name, local in self.local_errors.items():
            span = self.layout.spans[name]
            places = np.flatnonzero((columns >= span.start) & (columns < span.stop) & (sd > 0))
            if len(places):
                t = self.responses[name].core.coordinates(points)
                scales[:, places] = local(t, columns[places] - span.start) / sd[places]
        return scales

    def trusted(self, points: FloatArray) -> BoolArray:
        """False where runs failed, or where the runs of a table did not reach."""
        return self.domain.trusted(points)

    @cached_property
    def _moments(self) -> dict[str, moments.ColumnMoments]:
        return {name: moments.moments(r, self.domain) for name, r in self.responses.items()}

    @cached_property
    def _refusals(self) -> dict[str, str]:
        refusals = {}
        for name, found in self._moments.items():
            doubt = moments.HEAVY_TAILS if name in self.history.heavy_tailed else found.doubt
            if doubt == moments.HEAVY_TAILS:
                doubt += " Use `quantile`, or take its logarithm as the output."
                if not self.layout.shapes[name]:
                    ends = moments.quantiles(self.responses[name], self.domain, SHOWN_LEVELS)
                    doubt += " Its 5%, 50% and 95% quantiles are {:.3g}, {:.3g} and {:.3g}.".format(
                        *ends[:, 0]
                    )
            if doubt:
                refusals[name] = (
                    f'The moments and Sobol indices of "{name}" cannot be given: {doubt}'
                )
        return refusals

    @property
    def good_runs(self) -> int:
        """The number of runs that did not fail."""
        return self.runs - len(self.history.errors)

    def _moment(self, which: int) -> Moments:
        both = np.hstack([(found.mean, found.sd) for found in self._moments.values()])
        errors = moment_errors(both[1], self.accuracy.sd, self.good_runs)
        split = self.layout.split
        return Moments(split(both[which]), split(errors[which]), self._refusals)

    @property
    def mean(self) -> Moments:
        """Each output's mean, in its own shape. `mean.error` has half a 90% interval for each."""
        return self._moment(0)

    @property
    def sd(self) -> Moments:
        """Each output's standard deviation, in its own shape, with `sd.error` likewise."""
        return self._moment(1)

    def quantile(self, q: float | Sequence[float]) -> ByName[Any]:
        """Quantiles under the initial distribution, which exist even where moments do not.

        Parameters
        ----------
        q
            A probability between 0 and 1, or several.

        Returns
        -------
        dict
            For each output, an array of shape (*q's shape, *its own shape).

        Examples
        --------
        >>> surrogate.quantile([0.05, 0.95])["u"].shape
        (2, 3)
        """
        levels = np.asarray(q)
        if levels.dtype.kind != "f" or not ((levels > 0) & (levels < 1)).all():
            raise UqpopError(f"q must lie between 0 and 1, such as 0.95, not {q!r:.80}.")
        found = [moments.quantiles(r, self.domain, levels) for r in self.responses.values()]
        return ByName(self.layout.split(np.concatenate(found, axis=-1)))

    def _response(self, output: str) -> tuple[str, Response]:
        """The output that this name or column belongs to, and the response of just that."""
        if not isinstance(output, str):
            raise UqpopError(f"Give the name of one output or column, not {output!r:.80}.")
        if output in self.responses:
            return output, self.responses[output]
        ((response, source, _),) = self._route(self.layout.locate([output]))
        return output.rpartition("[")[0], response.restricted(source)

    def _indices(
        self, output: str, factors: sensitivity.Factors, together: bool = True
    ) -> tuple[sensitivity.Indices, Callable[[FloatArray], FloatArray]]:
        """An output's indices, and the function that gives the errors of any of them."""
        name, response = self._response(output)
        if name in self._refusals:
            raise UqpopError(self._refusals[name])
        columns = self.layout.locate([output])
        error = self.error_sd(columns)
        if not np.isnan(factors.fixed).all():
            points, weights = widened_sobol(self.inputs, SLICE_POINTS, 0)
            if not (trusted := self.trusted(points := factors.placed(points))).any():
                self.domain.require_inside(points)
            squares = self.error_scale(points[trusted], columns) ** 2
            error = error * np.sqrt(np.average(squares, 0, weights[trusted]))
        found = sensitivity.indices(response, self.inputs, factors, together)
        error = root_mean_square(error[:, None]) if together else error
        relative = error / np.maximum(found.sd, 1e-3 * error + np.finfo(float).tiny)

        def errors(shares: FloatArray) -> FloatArray:
            return np.hypot(share_error(shares, relative, self.good_runs), NINETY * found.sampling)

        return found, errors

    def _index_table(
        self, output: str, factors: sensitivity.Factors, together: bool
    ) -> dict[str, FloatArray]:
        found, errors = self._indices(output, factors, together)
        table = {"first": found.first, "total": found.total}
        table |= {f"{name}_error": errors(shares) for name, shares in table.items()}
        return {name: values.T.ravel() for name, values in table.items()}

    @working("Sharing out the variance")
    def sobol(
        self,
        output: str,
        groups: sensitivity.Groups | None = None,
        conditions: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The Sobol indices of an output, with their errors.

        Parameters
        ----------
        output
            An output, whose columns count by their variance, or one column such as "u[3]".
        groups
            `{label: inputs}`, or lists of inputs. Each group gets one row, and every other input
            its own. Dependent inputs always share a row, such as "a, b": see `uqpop.shapley`.
        conditions
            Values at which to hold some inputs. The others vary over their distributions.

        Returns
        -------
        DataFrame
            The columns `first` and `total`, and `first_error` and `total_error`: half the width
            of an interval that holds the model's own index 90% of the time.

        Notes
        -----
        The errors follow from the surrogate's, whose variance may belong to any input. So they are
        wide for an input that does little.

        Examples
        --------
        >>> surrogate.sobol("y")["total"].round(3).to_dict()
        {'a': 1.0, 'b': 0.5}
        """
        factors = sensitivity.read_factors(self.inputs, groups, conditions)
        index = pd.Index(factors.labels, name="parameter")
        return pd.DataFrame(self._index_table(output, factors, True), index)

    def sobol_along(
        self,
        output: str,
        groups: sensitivity.Groups | None = None,
        conditions: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The Sobol indices at each point of a curve.

        Parameters
        ----------
        output, groups, conditions
            As for `sobol`.

        Returns
        -------
        DataFrame
            The columns of `sobol`, with a row for each `column` of the output and `parameter`.

        Examples
        --------
        >>> surrogate.sobol_along("u")["first"].xs("a", level="parameter").round(3).tolist()
        [0.5, 0.8, 0.9]
        """
        factors = sensitivity.read_factors(self.inputs, groups, conditions)
        if self._response(output)[1].spectral is None:
            width = len(self.layout.locate([output]))
            require_count(width, f'The number of points of "{output}"', 1, MOST_SAMPLED_COLUMNS)
        names = np.array(list(self.layout.columns))[self.layout.locate([output])]
        index = pd.MultiIndex.from_product([names, factors.labels], names=["column", "parameter"])
        return pd.DataFrame(self._index_table(output, factors, False), index)

    def interactions(self, output: str) -> pd.Series:
        """The second-order Sobol index of each pair of inputs.

        Parameters
        ----------
        output
            An output, or one of its columns.

        Returns
        -------
        Series
            The largest first. It prints with its `error`, which is as for `sobol`.

        Examples
        --------
        >>> surrogate.interactions("y").round(3).to_dict()
        {('a', 'b'): 0.5}
        """
        factors = sensitivity.read_factors(self.inputs)
        found, errors = self._indices(output, factors)
        labels = list(combinations(factors.labels, 2))
        values = found.second[np.triu_indices(len(factors.labels), 1)]
        second = pd.Series(values, pd.MultiIndex.from_tuples(labels, names=["one", "other"]))
        second = second.rename("second").sort_values(ascending=False, kind="stable")
        return Shares.of(second, errors(second.to_numpy()))

    def screen(self, threshold: float = FIXABLE) -> list[str]:
        """The inputs that can all be fixed at once.

        Parameters
        ----------
        threshold
            In every output their total indices, and the surrogate's own squared error, sum to less.

        Returns
        -------
        list of str
            The least important first.

        Examples
        --------
        >>> surrogate.screen()
        []
        """
        if not isinstance(threshold, float | int) or not 0 < threshold < 1:
            raise UqpopError(f"threshold must be a share between 0 and 1, not {threshold!r}.")
        factors = sensitivity.read_factors(self.inputs)
        totals = np.array([self._indices(name, factors)[0].total[:, 0] for name in self.responses])
        ranked = np.argsort(totals.max(axis=0), kind="stable")
        lost = totals[:, ranked].cumsum(axis=1) + np.square(list(self.error.values()))[:, None]
        fixable = ranked[lost.max(axis=0) < threshold]
        return [name for block in fixable for name in self.inputs.blocks[block].names]

    def to_chaospy(
        self,
        output: str,
        centre: Mapping[str, float] | None = None,
        scale: Mapping[str, float] | None = None,
    ) -> Any:
        """An output as a chaospy polynomial.

        Parameters
        ----------
        output
            An output, or one of its columns.
        centre, scale
            Numbers by input. With them, the variables are (input − centre) / scale.

        Returns
        -------
        numpoly.ndpoly
            In the output's shape, and in the variables q0, q1, ...: the inputs, in order.

        Notes
        -----
        The polynomial is checked against the surrogate. Powers of an input whose range is narrow
        beside its size cancel, and then need `centre` and `scale`.

        Examples
        --------
        >>> round(float(surrogate.to_chaospy("y")(2, 1)), 6)
        4.0
        """
        name, response = self._response(output)
        polynomial = polynomials.to_chaospy(response, self.inputs, self.error[name], centre, scale)
        shape = self.layout.shapes.get(output)
        return polynomial.reshape(shape) if shape else polynomial[0]

    @property
    def failures(self) -> pd.DataFrame:
        """The failed runs: their inputs, and the `error` text of each."""
        rows = list(self.history.errors)
        table = pd.DataFrame(self.history.points[rows], rows, list(self.inputs.names))
        for name in self.inputs.categories:
            table[name] = self.inputs.decode(name, table[name].to_numpy())
        table.insert(table.shape[1], "error", list(self.history.errors.values()), True)
        return table

    def held_out(self, output: str) -> pd.DataFrame:
        """Held-out runs beside their predictions.

        Parameters
        ----------
        output
            An output, or one of its columns.

        Returns
        -------
        DataFrame
            `actual` and `predicted` by `run` and `column`, for at most 1,000 runs and 64 columns.

        Examples
        --------
        >>> list(surrogate.held_out("y").columns)
        ['actual', 'predicted']
        """
        kept, wanted = self.accuracy, self.layout.locate([output])
        places = np.flatnonzero(np.isin(kept.columns, wanted))
        names = np.array(list(self.layout.columns))[kept.columns[places]]
        return pd.DataFrame(
            {name: getattr(kept, name)[:, places].ravel() for name in ("actual", "predicted")},
            pd.MultiIndex.from_product([kept.rows, names], names=["run", "column"]),
        ).sort_index(level="run", sort_remaining=False)

    def _display(self) -> tuple[str, Sequence[Sequence[str]], Sequence[str]]:
        rows = [["output", "error", "method", "transform", "terms", "modes"]]
        for name, response in self.responses.items():
            terms, modes = map(str, response.core.coefficients.shape)
            error = f"{self.error[name]:.2g}"
            rows.append([name, error, response.method, response.transform, terms, modes])
        notes = ["The error is the RMSE on held-out runs over the output's standard deviation."]
        if self.focus_error:
            notes.append(
                f"Where the focus lies it is {max(self.focus_error.values()):.2g} or less."
            )
        if self.converged is False:
            tolerance = number(self.provenance["tolerance"])
            notes.append(f"The budget ran out before the tolerance of {tolerance} was met.")
        if labels := self.provenance.get("left_out"):
            notes.append(f"Left out of the table, as labels: {quoted(labels)}.")
        if errors := self.history.errors:
            count = f"{len(errors):,} run{'s' * (len(errors) > 1)}"
            first = list(dict.fromkeys(errors.values()))[:FAILURES_SHOWN]
            notes += [f"{count} failed. The first: {first[0]}", *first[1:]]
        notes += [f"Not trusted: {self.domain.describe(r)}." for r in self.domain.regions]
        return f"Surrogate from {self.runs:,} runs", rows, notes

    def plot(
        self,
        outputs: Sequence[str] | str | None = None,
        kind: Literal["parity", "sobol", "along"] | None = None,
        groups: sensitivity.Groups | None = None,
        conditions: Mapping[str, Any] | None = None,
    ) -> "Figure":
        """Draw the held-out runs against their predictions, and the Sobol indices.

        Parameters
        ----------
        outputs
            Outputs or columns; the first six by default.
        kind
            "parity" or "sobol" for just one of the two, or "along" for indices along a curve.
        groups, conditions
            As for `sobol`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = surrogate.plot("u", kind="along")
        """
        from uqpop.plots import plot

        return plot(self, outputs=outputs, kind=kind, groups=groups, conditions=conditions)

    def export(self, path: PathLike) -> None:
        """Write source code that evaluates this surrogate, and depends on nothing.

        Parameters
        ----------
        path
            A `.c` or `.py` file. Its first comment gives the inputs' ranges and the error.

        Notes
        -----
        The code is C99 with the maths library, or Python with its standard library. It refuses the
        points that the surrogate does, and has no local error. In C, a category is its position.

        Values agree to 1e-12 of the output's size, except far in a distribution's tail, and for a
        Gaussian process of a smooth output, whose large terms cancel to about 1e-9. Dependent
        inputs that enter by their Rosenblatt transform need a normal law or a Gaussian copula.

        Examples
        --------
        >>> surrogate.export("beam.c")  # int uqpop_beam(const double *inputs, double *outputs)
        >>> surrogate.export("beam.py")  # evaluate(a=2, b=1)
        """
        outputs = export.Outputs(self.layout, self.responses, self.error, self.accuracy.sd)
        export.write_source(path, self.domain, outputs, self.units, self.runs)

    def save(self, path: PathLike) -> None:
        """Write one versioned file, which `uqpop.load` reads.

        Parameters
        ----------
        path
            The file, by custom `.npz`.

        Examples
        --------
        >>> surrogate.save("beam.npz")
        >>> uq.load("beam.npz").runs
        16
        """
        write_archive(path, "surrogate", self.to_record())

    def to_record(self) -> Record:
        """What `from_record` needs to rebuild this surrogate."""
        return {
            "initial": self.initial.to_record(),
            "conditions": self.conditions.to_record(),
            "units": list(self.units.items()),
            "outputs": [
                {"name": name, "shape": self.layout.shapes[name], "response": response.to_record()}
                for name, response in self.responses.items()
            ],
            "accuracy": _entries(self.accuracy),
            "local_errors": [[name, _entries(local)] for name, local in self.local_errors.items()],
            "low": self.domain.low,
            "high": self.domain.high,
            "failed_regions": [_entries(region) for region in self.domain.regions],
            "history": _entries(self.history) | {"errors": list(self.history.errors.items())},
        }

    @classmethod
    def from_record(cls, record: Record) -> "Surrogate":
        """The surrogate that `to_record` described."""
        initial, conditions = (Initial.from_record(record[k]) for k in ("initial", "conditions"))
        inputs, outputs = Initial(initial.laws | conditions.laws), record["outputs"]
        regions = [FailedRegion(**region) for region in record["failed_regions"]]
        surrogate = cls(
            initial,
            conditions,
            dict(record["units"]),
            Layout({output["name"]: output["shape"] for output in outputs}),
            {out["name"]: Response.from_record(out["response"], inputs) for out in outputs},
            Accuracy(**record["accuracy"]),
            Domain(inputs, record["low"], record["high"], regions),
            History(**record["history"] | {"errors": dict(record["history"]["errors"])}),
            {name: LocalError(**local) for name, local in record.get("local_errors", ())},
        )
        # Arrays that disagree in shape fail here, while the file can still be blamed.
        surrogate.evaluate(surrogate.history.points[:1])
        surrogate.error_scale(surrogate.history.points[:1], np.arange(surrogate.layout.width))
        return surrogate


def _entries(instance: Any) -> Record:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
