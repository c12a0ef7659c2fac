"""A first study, which runs as it stands."""

import os
from pathlib import Path

from uqpop.errors import UqpopError, quoted
from uqpop.files import PathLike, atomic_path

STARTER = Path(__file__).with_name("starter")
FILES = ("study.toml", "model.py", "population.csv", "individuals.csv")
FORECAST_FILES = ("study.toml", "model.py", "retired.csv", "in-service.csv")


def start(folder: PathLike, forecast: bool = False) -> list[Path]:
    """Write a commented study, its model and two tables. If any of them exists, write nothing.

    Parameters
    ----------
    folder : path
    forecast : bool
        With True, it is a study of when a fleet's parts will reach a limit.

    Returns
    -------
    list of Path
        The files.

    Examples
    --------
    >>> from uqpop.study import start
    >>> len(start("demo"))
    4
    """
    source, names = (STARTER / "forecast", FORECAST_FILES) if forecast else (STARTER, FILES)
    files = [Path(folder, name) for name in names]
    if taken := [file.name for file in files if os.path.lexists(file)]:
        raise UqpopError(
            f"{Path(folder).absolute()} already has {quoted(taken)}, so nothing was written. Name "
            "a new folder, as in `uqpop init my-study`."
        )
    for file in files:
        with atomic_path(file) as scratch:
            scratch.write_bytes((source / file.name).read_bytes())
    return files
