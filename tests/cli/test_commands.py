import json
import subprocess
import sys

import pytest

import uqpop
from uqpop.cli import app


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a command in an empty folder, and give its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as end:
            app(list(words), prog_name="uqpop")
        return end.value.code, *capfd.readouterr()

    return run


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_the_first_study_runs_as_it_stands_and_is_never_overwritten(command, tmp_path):
    assert command("init", "new study")[0] == 0
    assert strict_json(command("check", "new study", "--json")[1])["runs_ahead"] == 256
    code, out, _ = command("run", "new study")
    assert code == 0
    assert "3 ok" in out
    stages = strict_json(command("run", "new study/study.toml", "--json")[1])["stages"]
    assert {name: stage["reused"] for name, stage in stages.items()} == dict.fromkeys(
        ["train", "prior", "infer", "report"], True
    )
    first = stages["infer"]["rows"][0]
    assert first["id"] == "007"
    assert first["nu_mean"] == pytest.approx(1.3e-5 * first["E_mean"] / 8.2e6, abs=1e-3)
    assert "as good as it claims" in command("validate", "new study")[1]
    report = tmp_path / "new study/results/study/report.html"
    assert "No fresh runs" in report.read_text("utf-8")
    assert "== report: done" in command("report", "new study")[1]
    assert "In 60 fresh runs" in report.read_text("utf-8")
    (tmp_path / "new study/study.toml").unlink()
    code, _, err = command("init", "new study")
    assert (code, '"model.py"' in err) == (1, True)
    assert not (tmp_path / "new study/study.toml").exists()


def test_the_demo_gives_the_papers_result_and_picture(command, tmp_path):
    result = strict_json(command("demo", "--json")[1])
    assert result["information_gain"] == pytest.approx(0.927, abs=0.02)
    assert result["standard"]["sd"]["E"] == pytest.approx(8.58e9, rel=0.02)
    assert result["posterior"]["sd"]["E"] == pytest.approx(2.871e9, rel=0.02)
    assert (tmp_path / "uqpop-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def bar(E, nu)\n", "model.py, line 1: SyntaxError"),
        ("\nimport absent_solver\n", "model.py, line 2: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)\n", "model.py, line 2: SystemExit"),
        ("def bar(E, nu):\n    return {'axial': G}\n", "NameError"),
        ("def bar(E, nu):\n    raise SystemExit(0)\n", "SystemExit"),
        ("def bar(E, nu):\n    return E\n", "return"),
        ("bar = 3\n", 'Unknown function "bar"'),
    ],
)
@pytest.mark.parametrize("setting", ["cheap = true", "parallel = false"])
def test_a_fault_in_the_model_file_is_a_refusal(command, tmp_path, source, cause, setting):
    command("init")
    edit(tmp_path / "study.toml", "# cheap = true", setting)
    (tmp_path / "model.py").write_text(source)
    code, out, err = command("run", "--json")
    assert code == strict_json(out)["exit_code"] == 1
    assert cause in strict_json(out)["error"]
    assert "Traceback" not in err


def test_json_stays_clean_and_strict_and_no_answer_at_all_is_exit_code_3(command, tmp_path):
    command("init")
    edit(tmp_path / "study.toml", "# cheap = true", "cheap = true\nvectorized = true")
    edit(tmp_path / "model.py", "def bar", "import os\nprint('hi')\nos.write(1, b'raw')\ndef bar")
    (tmp_path / "individuals.csv").write_text("specimen,lateral\nA,13\n")
    code, out, err = command("infer", "--json")
    assert code == 3
    assert strict_json(out)["stages"]["infer"]["rows"][0]["E_mean"] is None
    assert "raw" in err


def test_version_help_and_mistakes_in_the_command_line(command):
    assert command("--version")[:2] == (0, f"uqpop {uqpop.__version__}\n")
    assert "Exit codes" in command("--help")[1]
    assert command("rnu")[0] == 2
    code, _, err = command("run")
    assert (code, "uqpop init" in err) == (1, True)


def test_infer_imports_nothing_heavy_and_not_the_model(command, tmp_path):
    command("init")
    edit(tmp_path / "model.py", "def bar", "print('loaded')\ndef bar")
    command("train")
    words = [sys.executable, "-X", "importtime", "-m", "uqpop", "infer"]
    done = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "uqpop.inference" in imported
    heavy = {"matplotlib", "sklearn", "chaospy", "joblib", "emcee", "numba", "dolfinx", "openpyxl"}
    assert not imported & heavy
    assert "loaded" not in done.stdout


def test_a_refusal_does_not_pass_a_files_control_characters_to_the_terminal(command, tmp_path):
    command("init")
    edit(tmp_path / "population.csv", "2.815e-04", "\x1b[2J")
    assert '"\\x1b[2J" is not a number' in command("check")[2]
