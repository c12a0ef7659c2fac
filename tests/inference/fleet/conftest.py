import pytest

from uqpop.inference import solving


@pytest.fixture
def singly(monkeypatch):
    """The rows that no batch served, and that were sampled one by one."""
    rows, alone = [], solving._alone

    def counted(problem, row, *rest):
        rows.append(problem.who[row])
        return alone(problem, row, *rest)

    monkeypatch.setattr(solving, "_alone", counted)
    return rows
