"""The commands. Each imports what it needs when it runs, so that help and mistakes are instant."""

import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uqpop.cli.console import Console, Exit, console
from uqpop.version import __version__

if TYPE_CHECKING:
    from uqpop.study import Study
    from uqpop.study.state import Outcome

app = typer.Typer(
    help="Infer one individual's parameters, with a prior learned from its population.\n\n"
    "Try `uqpop demo`. For your own problem: `uqpop init my-study`, then `uqpop run my-study`.",
    epilog="Exit codes: 0 done; 1 refused, with the cause; 2 a mistake in the command line; 3 ran, "
    "but no individual has an answer or validation failed; 4 a fault in uqpop; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyPath = Annotated[
    Path, typer.Argument(metavar="STUDY", help="The study file, or the folder of its study.toml.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Force = Annotated[
    bool, typer.Option("--force", help="Do it even if it is up to date. Stored runs are reused.")
]
HERE = Path("study.toml")


def _version(asked: bool) -> None:
    if asked:
        print(f"uqpop {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    picture: Annotated[Path, typer.Option(help="Where the picture goes.")] = Path("uqpop-demo.png"),
    as_json: Json = False,
) -> None:
    """Infer a steel dog-bone, with and without its population.

    This is section 4.3 of White, Jakeman, Wildey and Butler (2024), on a shipped surrogate.
    """
    with console("demo", as_json) as out:
        from uqpop.cli.demo import show_demo

        show_demo(out, picture)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("."),
    forecast: Annotated[
        bool, typer.Option("--forecast", help="A study of when a fleet's parts will reach a limit.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a commented study that runs as it stands.

    It comes with a model and two small tables. No file is ever overwritten.
    """
    with console("init", as_json) as out:
        from shlex import join
        from subprocess import list2cmdline

        from uqpop.study import start

        files = start(folder, forecast)
        typed = (list2cmdline if sys.platform == "win32" else join)(["uqpop", "run", str(files[0])])
        lines = [*(f"Wrote {file}" for file in files), f"Next: {typed}"]
        out.tell("\n".join(lines), files=[file.absolute() for file in files])


@app.command()
def check(
    study: StudyPath = HERE,
    trial: Annotated[
        bool, typer.Option("--trial", help="Run the model once, to test it and its outputs' names.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find mistakes, and count the runs that lie ahead.

    It reads the study, the model's files and the tables, and writes nothing.
    """
    with _opened("check", study, as_json) as (out, loaded):
        from uqpop.study import check

        outcome = check(loaded, trial)
        out.tell(outcome.text, **outcome.summary)


@app.command()
def train(study: StudyPath = HERE, force: Force = False, as_json: Json = False) -> None:
    """Run the model and save its surrogate.

    Each finished run is stored, so after an interruption the same command goes on.
    """
    _one_stage("train", study, force, as_json)


@app.command()
def infer(study: StudyPath = HERE, force: Force = False, as_json: Json = False) -> None:
    """Infer each individual, and write the table of results.

    It never trains, and it refuses a surrogate that is out of date.
    """
    _one_stage("infer", study, force, as_json)


@app.command()
def forecast(study: StudyPath = HERE, force: Force = False, as_json: Json = False) -> None:
    """Forecast when each part reaches its limit, and write the table, worst first.

    It needs [forecast] and [limits]. `uqpop run` also back-tests it, and writes the report.
    """
    _one_stage("forecast", study, force, as_json)


@app.command()
def validate(study: StudyPath = HERE, force: Force = False, as_json: Json = False) -> None:
    """Hold the surrogate against fresh runs of the model.

    It compares the outputs, the prior, and the posterior of the first individual.
    """
    _one_stage("validate", study, force, as_json)


@app.command()
def report(study: StudyPath = HERE, force: Force = False, as_json: Json = False) -> None:
    """Write the report: one HTML file with the answer, its checks and pictures.

    It infers first if that is out of date, and never trains or validates.
    """
    _one_stage("report", study, force, as_json)


@app.command()
def run(study: StudyPath = HERE, force: Force = False, as_json: Json = False) -> None:
    """Check the study, then do the stages that are out of date.

    The stages are train, prior, infer, forecast, backtest, validate and report, as far as the
    study asks for them.
    """
    with _opened("run", study, as_json) as (out, loaded):
        from uqpop.study import check, run, up_to_date

        if not all(up_to_date(loaded).values()):
            found = check(loaded).summary
            if found["runs_ahead"]:  # while there is still time to stop them
                ahead = f"Runs of the model ahead: at most {found['runs_ahead']:,}."
                out.tell("\n".join(["== check", *found["notes"], ahead, ""]))
        for name, outcome in run(loaded, force):
            _show(out, loaded, name, outcome)
        if "stages" not in out.findings:
            out.tell("There is nothing to do. Add [population] or [individuals].", stages={})


def _one_stage(name: str, path: Path, force: bool, as_json: bool) -> None:
    with _opened(name, path, as_json) as (out, study):
        from uqpop.study import run_stage

        _show(out, study, name, run_stage(study, name, force))


@contextmanager
def _opened(command: str, path: Path, as_json: bool) -> Iterator[tuple[Console, "Study"]]:
    """A console and the study. The model's own relative paths start from the study too."""
    with console(command, as_json) as out:
        with _without_collection():
            from uqpop.study import read_study

        study = read_study(path)
        out.folder, out.findings["study"] = study.folder, study.path
        with chdir(study.folder):
            yield out, study


@contextmanager
def _without_collection() -> Iterator[None]:
    """Imports make no garbage, and searching their objects for it is a fifth of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _show(out: Console, study: "Study", name: str, outcome: "Outcome") -> None:
    from uqpop.study import STAGES

    files = [os.path.normpath(file) for file in STAGES[name].files(study)]
    state = "up to date" if outcome.reused else "done"
    lines = [f"== {name}: {state}", outcome.text, *(f"Saved in {file}" for file in files)]
    stages = out.findings.get("stages", {})
    entry = {"reused": outcome.reused, "failed": outcome.failed, "files": files, **outcome.summary}
    out.tell("\n" * bool(stages) + "\n".join(lines), stages=stages | {name: entry})
    if outcome.failed:
        out.code = Exit.UNUSABLE


def main() -> None:
    """The entry point of the `uqpop` program."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has ± or ν
    try:
        app(prog_name="uqpop")
    finally:
        if "--json" in sys.argv:
            os.dup2(2, 1)  # a compiled model empties its own buffers as the process ends
