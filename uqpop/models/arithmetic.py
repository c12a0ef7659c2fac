"""Arithmetic on a model's inputs, worked out from its syntax tree. No code is run."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from uqpop.errors import UqpopError, require_known, unknown_name

Formula = Callable[[Mapping[str, Any]], Any]


def _power(base: float, exponent: float) -> float:
    """In floating point, so that no power is complex or takes long."""
    result = math.pow(base, exponent)
    whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return round(result) if whole and abs(result) <= 2**53 else result


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_OF_ONE = "sqrt exp log log10 log2 sin cos tan asin acos atan sinh cosh tanh radians degrees"
# Each function, and the number of its arguments; 0 stands for two or more.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(math, name), 1) for name in (*_OF_ONE.split(), "floor", "ceil")},
    **{"abs": (abs, 1), "round": (round, 1), "int": (int, 1), "atan2": (math.atan2, 2)},
    **{"min": (min, 0), "max": (max, 0), "hypot": (math.hypot, 0)},
}


def parse(text: str, names: Collection[str]) -> tuple[Formula, set[str]]:
    """A function of the inputs' values, and those of `names` that it uses."""
    if text in names:  # which need not be an identifier
        return operator.itemgetter(text), {text}
    used: set[str] = set()

    def build(node: ast.expr) -> Formula:
        match node:
            case ast.Constant(value=number) if type(number) in (int, float):
                return lambda values: number
            case ast.Name(id="pi") if "pi" not in names:
                return lambda values: math.pi
            case ast.Name(id=name):
                require_known([name], names, "placeholder")
                used.add(name)
                return operator.itemgetter(name)
            case ast.BinOp(op=ast.BitXor()):
                raise UqpopError("Write a power with ** in place of ^.")
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [node.left, node.right]
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [node.operand]
            case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
                require_known([name], _FUNCTIONS, "function")
                function, count = _FUNCTIONS[name]
                if len(operands) != (count or max(len(operands), 2)):
                    raise UqpopError(f"The number of {name}'s arguments is {count or '2 or more'}.")
            case _:
                raise UqpopError("It may hold inputs, numbers, + - * / // % ** and functions.")
        parts = list(map(build, operands))
        return lambda values: function(*(part(values) for part in parts))

    try:
        tree = ast.parse(text, mode="eval").body
        formula = None if isinstance(tree, ast.Constant) else build(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        formula = None
    if formula is None:
        raise unknown_name(text, names, "placeholder")
    return formula, used
