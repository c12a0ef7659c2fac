"""A solver as it is: its input files, its commands and its text."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from uqpop import UqpopError
from uqpop.models import Program, fingerprint, run_points
from uqpop.models.commands import split_line
from uqpop.models.templates import fill
from uqpop.models.text_outputs import TextOutput

UNIT = {"a": stats.uniform()}
LOG = """
 Iteration 1  residual = 1.5D-01
 Iteration 2  residual = 2.5D-03, done

 displacements (vx,vy,vz) for set TIP and time  0.1000000E+01

        11  1.000000E-03 -2.500000E-01  0.000000E+00
        12  2.000000E-03-3.500000E-01   1.234500-105
        13  ************  NaN
 displacements (vx,vy,vz) for set TIP2 and time  0.1000000E+01

        21  9.0 9.0 9.0
 force: (4 5 6)
 Masse: 1,25 kg
 peak,7,,8.5
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{x}}", "1.23456789012346e-05"),
        ("{{-x}}", "-1.2345678901235e-05"),
        ("{{x:10}}|{{r:10}}|", "1.2346e-05|       1.5|"),
        ("{{2 * r}} {{ r**2 / 4 :.3f}} {{n**2 + 1}} {{n // 2:3d}}", "3.0 0.562 10   1"),
        ("{{max(r, n)}} {{round(2 * pi * r)}} {{sqrt((n + 1) * 4)}}", "3 9 4.0"),
        ("{{tip load}} {{steel}}", "7.0 S 355; $HOME"),
        (
            '{{"a": 1}} {{1, 2}, {3, 4}} {{1, 2}} {"a": {{n}}}',
            '{{"a": 1}} {{1, 2}, {3, 4}} {{1, 2}} {"a": 3}',
        ),
    ],
)
def test_placeholders_are_filled(text, expected):
    inputs = {"x": np.float64(1.2345678901234568e-05), "r": np.float64(1.5), "n": 3}
    inputs |= {"tip load": 7.0, "steel": "S 355; $HOME"}
    assert fill(text.encode(), inputs).decode() == expected


@given(st.floats(-1e300, 1e300))
def test_a_solver_that_reads_twenty_characters_gets_the_number(x):
    assert math.isclose(float(fill(b"{{x}}", {"x": x})[:20]), x, rel_tol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{2 * b}}", 'Unknown placeholder "b"'),
        ("{{a^2}}", r"\*\* in place of \^"),
        ("{{a.real}}", "may hold inputs"),
        ("{{exec(a)}}", 'Unknown function "exec"'),
        ("{{sqrt(a, a)}}", "arguments is 1"),
        ("{{a +}}", "Unknown placeholder"),
        ("{{0}}", "Unknown placeholder"),
        ("{{a * 9**9**9}}", "no finite value"),
        ("{{-a:10.5e}}", "wider than its field of 10"),
        ("{{1000 + a:.3g}}", "too coarse"),
    ],
)
def test_a_placeholder_that_cannot_work_is_refused_before_any_run(text, message):
    with pytest.raises(UqpopError, match=message):
        Program(["echo", "{{a}}", text], None, UNIT)


def test_a_formula_without_a_value_fails_only_that_run():
    model = Program(
        "echo y = {{sqrt(a - 0.5)}} {{s}}", None, UNIT | {"s": ["x", "z"]}, {"y": r"= (\S+)"}
    )
    runs = run_points(model, [[0.25, 0], [0.75, 0]])
    assert "no finite value" in runs.errors[0]
    assert runs.values[1, 0] == 0.5


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (r"residual = ([^\s,]+)", 2.5e-3),
        ({"pattern": r"^ Iteration (\d)", "occurrence": "all"}, [1, 2]),
        ({"marker": "residual"}, 2.5e-3),
        ({"marker": "residual =", "occurrence": "first"}, 0.15),
        ({"marker": "Iteration 1 residual"}, 0.15),
        ({"marker": "set TIP", "row": 1, "column": 3}, -0.25),
        ({"marker": "set TIP", "row": 1, "column": 3, "rows": 2}, [-0.25, -0.35]),
        ({"marker": "set TIP", "row": 2, "column": 4}, 1.2345e-105),
        ({"marker": "set TIP", "row": 3, "column": 3}, np.nan),
        ({"marker": "displacements", "row": 1, "occurrence": 2}, 21),
        ({"marker": "force", "column": 3}, 6),
        ({"marker": "Masse", "decimal": ","}, 1.25),
        ({"marker": "peak", "separator": ",", "column": 3}, 8.5),
    ],
)
def test_a_number_is_found_by_a_pattern_or_by_a_marker(given, expected):
    np.testing.assert_equal(TextOutput.of(given).read(LOG), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"marker": "stress"}, "found nowhere"),
        ({"marker": "residual", "occurrence": 3}, "only 2 of 3"),
        ({"marker": "set TIP"}, '"and" is not a number'),
        ({"marker": "set TIP", "row": 3, "column": 2}, r'"\*+" is not a number'),
        ({"marker": "set TIP", "row": 1, "column": 5}, "no column 5"),
        ({"marker": "peak", "row": 1}, "ends before row 1"),
        ({"marker": "Masse"}, '"1,25" is not a number. Set "decimal"'),
        (r"residual = ([\d.]+)", 'takes only "2.5"'),
        (r"Masse: (\d+)", 'takes only "1"'),
        (r"(2\.500000E-01)", 'takes only "2.500000E-01"'),
    ],
)
def test_text_that_would_be_misread_is_an_error(given, message):
    with pytest.raises(ValueError, match=message):
        TextOutput.of(given).read(LOG)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("tip", "0 groups"),
        ("tip (", "not a regular expression"),
        ({"marker": "tip", "pattern": "(.)"}, "either"),
        ({"marker": "tip", "colum": 1}, 'Did you mean "column"'),
        ({"marker": "tip", "column": 0}, "column must be"),
        ({"marker": " "}, "some text"),
        ({"marker": "tip", "occurrence": "final"}, "Unknown occurrence"),
        ({"marker": "tip", "file": "../a.dat"}, "inside the run's folder"),
        ({"pattern": "(.)", "row": 1}, 'goes with "marker"'),
        (3, "Give a pattern"),
    ],
)
def test_an_output_that_cannot_be_found_is_refused_by_name(given, message):
    with pytest.raises(UqpopError, match=f'The output "y": .*{message}'):
        Program("echo {{a}}", None, UNIT, {"y": given})


@pytest.mark.parametrize(
    "command",
    [
        "sh mesh.sh {{2 * a}} && cp mesh out.dat && echo steps 3",
        [["sh", "mesh.sh", "{{2 * a}}"], "cp mesh out.dat", ["echo", "steps", 3]],
    ],
)
def test_commands_run_in_turn_in_one_folder(command):
    Path("mesh.sh").write_text('echo "cells 8"; [ $1 = 0.0 ] || echo "size $1" > mesh')
    Path("out.dat").write_text("size 99")
    outputs = {"y": {"file": "out.dat", "marker": "size"}, "n": r"cells (\d+)", "m": r"steps (.+)"}
    runs = run_points(Program(command, None, UNIT, outputs), [[0.25], [0]])
    assert runs.values[0].tolist() == [0.5, 8, 3]
    assert "cp ended with exit code 1" in runs.errors[1]


def test_a_program_that_an_earlier_command_builds_is_run_and_not_an_old_build():
    Path("source").write_text("#!/bin/sh\necho y = {{a}}")
    for _ in "without an old build", "with one":
        model = Program("install source solve && ./solve", "source", UNIT, "stdout.txt")
        assert model(a=0.5) == {"y": 0.5}
        Path("solve").write_text("#!/bin/sh\necho y = 99")
        Path("solve").chmod(0o755)


def test_a_missing_output_fails_with_the_solvers_own_words():
    with pytest.raises(UqpopError, match=r'gave no "y" in stdout\.txt.* nowhere\. \*ERROR 0\.5'):
        Program("echo *ERROR {{a}}", None, UNIT, {"y": {"marker": "tip"}})(a=0.5)


def test_a_function_reads_the_folder_and_its_code_and_data_count():
    def model(power):
        def read(folder):
            return {"y": np.loadtxt("scale.txt") * np.loadtxt(folder / "stdout.txt") ** power}

        return Program("echo {{a}}", None, UNIT, read)

    for scale, power, reused in (2, 1, 0), (2, 1, 1), (2, 2, 0), (3, 2, 0):
        Path("scale.txt").write_text(str(scale))
        runs = run_points(model(power), [[0.5]], store="runs")
        assert (runs.values[0, 0], runs.reused) == (scale * 0.5**power, reused)


def test_where_an_output_is_read_counts_in_the_fingerprint():
    places = [{"marker": "tip"}, {"marker": "tip", "column": 1}, {"marker": "tip", "column": 2}]
    first, same, other = (fingerprint(Program("echo {{a}}", None, UNIT, {"y": p})) for p in places)
    assert first == same != other


@pytest.mark.parametrize(
    ("line", "windows", "words"),
    [
        (
            r'"C:\Program Files\ccx.exe" -i .\job',
            True,
            [r"C:\Program Files\ccx.exe", "-i", r".\job"],
        ),
        (r"run \\share\O" "'" r'Neil "D:\a b\"', True, ["run", r"\\share\O'Neil", "D:\\a b\\"]),
        (
            r"run C:\data\in.txt my\ file '\d \\' a\\b",
            False,
            ["run", r"C:\data\in.txt", "my file", r"\d \\", r"a\b"],
        ),
        ("run --d={{ 2 * r }} '{{r}} m'", False, ["run", "--d={{ 2 * r }}", "{{r}} m"]),
    ],
)
def test_a_line_is_split_without_losing_backslashes_or_formulas(line, windows, words):
    assert split_line(line, windows) == words
