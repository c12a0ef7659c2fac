"""The models whose runs uqpop 0.1.0 saved in `runs`. Any edit to their code loses those runs."""

from pathlib import Path

import numpy as np
from scipy import stats

import uqpop as uq
from uqpop import read_table
from uqpop.models import Model, Program

INITIAL = {"a": stats.uniform()}
POINTS = np.array([[0.25], [0.5], [0.75]])


def function(a):
    if a == 0.5:
        raise RuntimeError("diverged")
    return {"y": a * float(Path("slope.txt").read_text())}


def program():
    return Program("./solve.sh", "input.template", INITIAL, "stdout.txt", files=["slope.txt"])


def around(inner):
    return Model(lambda a: {"z": 2 * inner(a=a)["y"]}, INITIAL)


def with_distribution():
    law = Model(function, {"a": stats.norm(3, 2)}).initial
    return Model(lambda a: {"y": law.from_scores(np.array([[a]]))[0, 0]}, INITIAL)


def with_table(a):
    return {"y": a * read_table("table.csv")["k"].sum()}


CASES = {
    "function": lambda: Model(function, INITIAL),
    "program": program,
    "function around a model": lambda: around(Model(function, INITIAL)),
    "function around a program": lambda: around(program()),
    "function with a distribution": with_distribution,
    "function that reads a table": lambda: Model(with_table, INITIAL),
    "function around a surrogate": lambda: around(uq.load("surrogate.npz")),
}
