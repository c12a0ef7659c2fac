"""A surrogate as one C or Python file.

The surrogate is flattened into one array of numbers, which the fixed code in `templates` walks. A
user's names appear only in a comment, as plain ASCII, and in Python's string literals.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from textwrap import fill

import numpy as np

from uqpop.arrays import FloatArray
from uqpop.distributions import SCORE_LIMIT, Law, NormalLaw
from uqpop.distributions.copulas import CopulaLaw
from uqpop.distributions.initial import Block
from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike, atomic_path
from uqpop.models import Layout
from uqpop.surrogate.accuracy import root_mean_square
from uqpop.surrogate.axes import MOST_DEGREE, SCORED, Coordinates
from uqpop.surrogate.domain import Domain
from uqpop.surrogate.expansion import Expansion
from uqpop.surrogate.response import LARGEST_LOG, Response
from uqpop.surrogate.score_tables import TERMS, score_table
from uqpop.version import __version__

# The codes by which the templates know them.
TRANSFORMS, KINDS = ("none", "log", "difference", "ratio"), ("value", *SCORED, "root")


@dataclass(frozen=True)
class Outputs:
    """What a surrogate computes, and how well."""

    layout: Layout
    responses: Mapping[str, Response]
    errors: Mapping[str, float]  # relative
    sd: FloatArray  # of each column's error, in its units


def write_source(
    path: PathLike, domain: Domain, outputs: Outputs, units: Mapping[str, str], runs: int
) -> None:
    """Write the file, in the language that its suffix names."""
    if not isinstance(path, str | Path) or Path(path).suffix not in (".c", ".py"):
        raise UqpopError(f'A surrogate is exported to a ".c" or ".py" file, not {path!r:.80}.')
    inputs, suffix = domain.inputs, Path(path).suffix
    numbers = [*_domain(domain), len(outputs.responses)]
    for response in outputs.responses.values():
        numbers += _response(response)
    name = re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII)
    text = Template(
        files(__package__).joinpath(f"templates/surrogate{suffix}.txt").read_text("ascii")
    )
    source = text.substitute(
        comment="\n".join(
            f"{'//' if suffix == '.c' else '#'} {line}".rstrip()
            for line in _comment(domain, outputs, units, runs)
        ),
        numbers=fill(
            ", ".join(map(_literal, numbers)),
            100,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        ),
        name=f"uqpop_{name}",
        inputs=len(inputs),
        width=outputs.layout.width,
        degree=MOST_DEGREE,
        modes=max(map(_most_modes, outputs.responses.values())),
        terms=TERMS,
        score_limit=SCORE_LIMIT,
        largest_log=LARGEST_LOG,
        names=ascii([str(name) for name in inputs.names]),
        categories=ascii({str(n): [*map(str, known)] for n, known in inputs.categories.items()}),
        shapes=ascii({str(n): [*map(int, shape)] for n, shape in outputs.layout.shapes.items()}),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(source, "ascii")


def _literal(value: float) -> str:
    return repr(float(np.clip(value, -np.finfo(float).max, np.finfo(float).max)))


def _plain(text: object) -> str:
    """Text that cannot end a comment, continue its line, or declare a file's encoding."""
    return re.sub(r"[^A-Za-z0-9 _.,()\[\]%^/+-]", "_", str(text))


def _comment(
    domain: Domain, outputs: Outputs, units: Mapping[str, str], runs: int
) -> Iterable[str]:
    def label(name: str) -> str:
        return f'"{_plain(name)}"' + (f" in {_plain(units[name])}" if name in units else "")

    yield f"A surrogate from {runs:,} runs, exported by uqpop {__version__}."
    yield ""
    yield "Inputs, in order, and their trained ranges:"
    for column, (name, low, high) in enumerate(
        zip(domain.inputs.names, *domain.limits[:2], strict=True)
    ):
        codes = [
            f'{i} for "{_plain(c)}"' for i, c in enumerate(domain.inputs.categories.get(name, ()))
        ]
        yield f"  [{column}] {label(name)}: " + (", ".join(codes) or f"{low:.9g} to {high:.9g}")
    yield ""
    yield "Outputs, in order, and their root mean square error over the whole range:"
    for name, span in outputs.layout.spans.items():
        place = f"{span.start}" + f" to {span.stop - 1}" * (span.stop - span.start > 1)
        error = f"{root_mean_square(outputs.sd[span]):.2g}"
        yield f"  [{place}] {label(name)}: {error} ({outputs.errors[name]:.2g} of its spread)"
    for region in domain.regions:
        yield f"Refused, because runs failed there: {_plain(domain.describe(region))}."


def _most_modes(response: Response) -> int:
    return max(len(response.modes), _most_modes(response.coarse) if response.coarse else 0)


def _domain(domain: Domain) -> list[float]:
    """The ranges; the values of discrete inputs; the failed regions, after their quantiles."""
    inputs, (low, high, slack) = domain.inputs, domain.limits
    numbers = [*np.column_stack([low - slack[0], high + slack[1], inputs.integer]).ravel()]
    numbers.append(len(domain.regions))
    for block in inputs.blocks if domain.regions else ():
        numbers += [KINDS.index("quantile"), *_scores(block)]
    for region in domain.regions:
        numbers += [region.view.shape[1], region.margin, *region.view.T.ravel()]
        for runs in region.failed, region.good:
            numbers += [len(runs), *runs.ravel()]
    return numbers


def _response(response: Response) -> list[float]:
    core = response.core
    numbers = [TRANSFORMS.index(response.transform), response.factor, *response.modes.shape]
    numbers += _response(response.coarse) if response.coarse else []
    numbers += _coordinates(core.coordinates)
    if isinstance(core, Expansion):
        numbers.append(0)
        for axis, degree in zip(core.coordinates.axes, core.indices.max(axis=0), strict=True):
            recurrence = axis.a[:degree], axis.b[:degree], axis.b[1 : degree + 1]
            numbers += [degree, *np.column_stack(recurrence).ravel()]
        rows = np.hstack([core.indices, core.coefficients])
    else:
        numbers += [core.smoothness, *core.lengths]
        rows = np.hstack([core.centres, core.coefficients])
    columns = np.column_stack([response.offset, response.modes.T])
    return [*numbers, len(rows), *rows.ravel(), *columns.ravel()]


def _coordinates(coordinates: Coordinates) -> list[float]:
    numbers: list[float] = []
    for block in coordinates.inputs.blocks:
        kind = coordinates.axes[block.columns.start].kind
        numbers += [KINDS.index(kind), *(_scores(block) if kind in SCORED else [len(block.names)])]
    return [*numbers, *np.column_stack([coordinates.centre, coordinates.scale]).ravel()]


def _scores(block: Block) -> list[float]:
    """The block's size; then each input's table, and its mean and row of the normal factor."""
    law, size = block.law, len(block.names)
    joint: Law = NormalLaw(np.zeros(1), np.eye(1))
    if size == 1:
        tables = [_table(law)]
    elif isinstance(law, CopulaLaw) and len(law.marginals.factors()) == size:
        tables, joint = [_table(part) for part in law.marginals.factors()], law.dependence
    else:
        tables, joint = [[0.0]] * size, law
    if not isinstance(joint, NormalLaw):
        raise UqpopError(
            f"This surrogate transforms {quoted(block.names)} by their joint distribution, which "
            "can be exported only if it is normal or has a Gaussian copula. To export it, train "
            "on independent ranges of them."
        )
    rows = [
        [mean, *row[: i + 1]]
        for i, (mean, row) in enumerate(zip(joint.mean, joint.factor, strict=True))
    ]
    return [
        size,
        *(number for pair in zip(tables, rows, strict=True) for part in pair for number in part),
    ]


def _table(law: Law) -> list[float]:
    """The number of pieces, their edges and their series. A discrete law has a piece per value."""
    if law.discrete:
        values = np.unique(law.from_scores(np.linspace(-SCORE_LIMIT, SCORE_LIMIT, 2**14)[:, None]))
        edges = np.r_[values[0] - 1, (values[1:] + values[:-1]) / 2, values[-1] + 1]
        series = law.to_scores(values[:, None]) * np.eye(1, TERMS)
    else:
        table = score_table(law, SCORE_LIMIT)
        edges, series = table.edges, table.series
    return [len(series), *edges, *series.ravel()]
