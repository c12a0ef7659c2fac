"""Solvers in study files: their text, their crashes and their time limits."""

import subprocess
import sys

import pytest

from uqpop import UqpopError
from uqpop.study import check, read_study, run_stage
from uqpop.study.models import online_model

RANGE = "\n[initial]\na = { low = 0, high = 1 }\n[train]\nruns = 16\n"
STEPS = 'command = ["sh solve.sh {{2 * a}}", ["cp", "raw.txt", "out.txt"]]\n'
FRAGILE = """
import ctypes, time
def model(a):
    if a < 1 / 16:
        ctypes.string_at(0)
    time.sleep(60 * (a > 15 / 16))
    return {"y": a}
"""


def write(folder, model):
    folder.write("solve.sh", 'echo "result $1 7" > raw.txt')
    return folder.write("study.toml", f"[model]\n{model}{RANGE}")


def at_a_quarter(folder):
    run_stage(folder.study, "train")
    return online_model(folder.study)(a=0.25)["y"]


def test_a_table_of_outputs_reads_a_solvers_text_and_counts_as_the_model(folder):
    write(folder, STEPS + 'outputs.y = { file = "out.txt", marker = "result", column = 1 }')
    assert check(folder.study).summary["notes"] == []
    assert at_a_quarter(folder) == pytest.approx(0.5)
    assert run_stage(folder.write("out.txt", "left by a trial").study, "train").reused
    assert at_a_quarter(folder.edit("column = 1", "column = 2")) == pytest.approx(7)


def test_a_reader_reads_the_runs_folder_and_counts_as_the_model(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    read = 'def read(folder): return {"y": 3 * float((folder / "out.txt").read_text().split()[1])}'
    write(folder, STEPS + 'reader = "post.py"').write("post.py", read)
    assert at_a_quarter(folder) == pytest.approx(1.5)
    assert run_stage(folder.edit("def", "# a remark\ndef", "post.py").study, "train").reused
    assert at_a_quarter(folder.edit("3 *", "4 *", "post.py")) == pytest.approx(2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (STEPS + 'outputs.y = { marker = "result", colum = 1 }', 'output "y": Unknown key "colum"'),
        (STEPS + 'outputs.y = "(.)"\nreader = "model.py"', "Keep one"),
        (STEPS + 'reader = "model.py"', 'Unknown function "read"'),
        (STEPS + 'function = "read"', 'names a function in "reader"'),
        ('file = "model.py"\noutputs.y = "(.)"', 'A table goes with "command"'),
        ('url = "http://ann:s3cret@127.0.0.1', "not valid TOML"),
        ('url = ["http://ann:s3cret@127.0.0.1"]', "must be text"),
    ],
)
def test_mistakes_are_named_and_show_no_password(folder, model, message):
    with pytest.raises(UqpopError, match=message) as refusal:
        check(read_study(write(folder, model).path))
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("parallel", ["true", "false"])
def test_a_crash_or_a_hang_fails_one_run_of_the_first_command(folder, parallel):
    limit = "timeout = 1" if parallel == "true" else ""
    write(folder, f'file = "model.py"\nparallel = {parallel}\n{limit}')
    folder.write("model.py", FRAGILE if limit else FRAGILE.replace("60", "0"))
    subprocess.run([sys.executable, "-m", "uqpop", "train", folder.path], check=True)
    errors = sorted(online_model(folder.study).failures["error"])
    assert errors.pop() == "The worker process was ended by signal 11 (SIGSEGV)."
    assert errors == ["The run passed its time limit of 1 s."] * bool(limit)
