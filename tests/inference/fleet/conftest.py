import pytest

from uqpop.inference.fleet.question import Question


@pytest.fixture
def singly(monkeypatch):
    """The rows that went to `infer` one by one."""
    rows, answer = [], Question.answer

    def counted(self, individuals, row):
        rows.append(row)
        return answer(self, individuals, row)

    monkeypatch.setattr(Question, "answer", counted)
    return rows
