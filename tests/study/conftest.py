import pytest

from uqpop.data import read_table
from uqpop.study import read_study, run

LINEAR = """
def model(a, b):
    return {"p": a + 3 * b, "y": 2 * a - b}
"""
# Section 4.2 of the paper, whose posterior is known in closed form.
PAPER = """
report = false
[model]
file = "model.py"
vectorized = true
cheap = true
[initial]
a = { mean = 0.4, sd = 0.31622776601683794 }
b = { mean = 0, sd = 0.31622776601683794 }
[population]
observed.p = { mean = 0.1, sd = 0.5 }
[noise]
y = 0.31622776601683794
[[individual]]
id = "007"
data = { y = 0.39 }
"""


class Folder:
    """A study's folder, which starts with the paper's section 4.2."""

    def __init__(self, path):
        self.path = path
        self.write("model.py", LINEAR).write("study.toml", PAPER)

    def write(self, name, text):
        (self.path / name).write_text(text, encoding="utf-8")
        return self

    def edit(self, old, new, name="study.toml"):
        text = (self.path / name).read_text(encoding="utf-8")
        assert old in text
        return self.write(name, text.replace(old, new))

    def trained(self, options="runs = 16"):
        return self.edit("cheap = true", f"parallel = false\n[train]\n{options}")

    def with_table(self, text, options=""):
        inline = '[[individual]]\nid = "007"\ndata = { y = 0.39 }'
        section = f'[individuals]\ntable = "parts.csv"\nidentifier = "id"\n{options}'
        return self.write("parts.csv", text).edit(inline, section)

    @property
    def study(self):
        return read_study(self.path)

    def made(self):
        """Run the study, and name the stages that were made."""
        return [name for name, outcome in run(self.study) if not outcome.reused]

    def results(self, identifier="id"):
        self.made()
        return read_table(self.path / "results/study/individuals.csv", identifier=identifier)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
