"""The report's last section: what the results were made from."""

import platform
from importlib.metadata import version

from uqpop.errors import quoted
from uqpop.study import models
from uqpop.study.report.results import Results
from uqpop.surrogate import Surrogate
from uqpop.version import __version__

LIBRARIES = ("numpy", "scipy", "pandas", "chaospy", "scikit-learn", "matplotlib")


def rows(results: Results) -> list[list[str]]:
    """The study, its inputs, its seed and the releases that ran it."""
    study, spec = results.study, results.study.spec
    files = quoted(file.name for file in models.model_files(study))
    rows = [
        ["Study", study.path.name],
        ["Model", f"{files or spec.model.name}; digest {models.model_digest(study)[:12]}"],
    ]
    if isinstance(results.model, Surrogate):
        methods = {response.method for response in results.model.responses.values()}
        rows.append(["Surrogate", f"{', '.join(sorted(methods))}; {results.model.runs:,} runs"])
    if spec.population and spec.population.table:
        count = results.population.index.nunique()
        text = f"{spec.population.table}: {count:,} individuals, with {quoted(results.population)}"
        rows.append(["Population", text])
    elif spec.population:
        rows.append(["Population", f"The distribution of {quoted(spec.population.observed)}"])
    if not results.table.empty:
        source = spec.individuals.table if spec.individuals else study.path.name
        rows.append(["Individuals", f"{source}: {quoted(results.fleet.data)}"])
        rows.append(["Method", spec.infer.method])
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    rows += [
        ["Seed", str(spec.seed)],
        ["uqpop", __version__],
        ["Python", f"{platform.python_version()}, with {libraries}"],
    ]
    return rows
